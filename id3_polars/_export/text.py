"""Trees and rule lists as text for a terminal."""

from collections.abc import Mapping
from typing import Any

from id3_polars._core.errors import require_positive_integer
from id3_polars._export.outline import (
    TreeOutline,
    format_percent,
    format_positive_class,
    format_quantity,
    format_rate,
    format_support,
)
from id3_polars._rules.formatting import format_rule_values, quote_text, truncate_value_lists
from id3_polars._rules.rule_list import RuleList
from id3_polars._rules.statistics import RuleStatistics
from id3_polars._tree.model import TreeModel

_MAX_INDENT_DEPTH = 24  # a deeper node has its depth printed as a number


def format_tree(model: TreeModel, max_nodes: int | None) -> str:
    outline = TreeOutline(model, max_nodes)
    last_children = {node.children[-1] for node in outline.nodes if node.children}
    lines = [outline.title]
    child_indents = {0: ""}
    for node in outline.nodes:
        prediction = f"→ {node.prediction} ({node.statistics_text})"
        if node.parent is not None:
            indent = child_indents[node.parent]
            if node.depth > _MAX_INDENT_DEPTH:
                connector = f"[{node.depth}] "
                child_indents[node.index] = indent
            elif node.index in last_children:
                connector = "└─ "
                child_indents[node.index] = indent + "   "
            else:
                connector = "├─ "
                child_indents[node.index] = indent + "│  "
            line = indent + connector + node.condition
            lines.append(line if node.children else f"{line} {prediction}")
        elif not node.children:
            lines.append(f"always {prediction}" if model.depth == 0 else prediction)
        if node.hidden_branch_count:
            lines[-1] += f" … {node.hidden_text}"
    if len(outline.nodes) < model.nodes.height:
        lines.append(
            f"{len(outline.nodes):,} of {model.nodes.height:,} nodes shown; "
            "to_text() gives them all"
        )
    return "\n".join(lines)


def format_rule_list(rules: RuleList, statistics: RuleStatistics, max_rules: int | None) -> str:
    table = statistics.table.with_columns(
        rule=rules.group_by_rule(rules.conditions.display_table["text"]).list.join(" and "),
        prediction=format_rule_values(statistics.classes)[statistics.table["label"]],
        name=rules.extra_columns.get_column("rule_name", default=None),
    )
    positive_class = format_positive_class(statistics)
    if positive_class is not None:
        table = table.with_columns(statistics.positive_rates)
    rule_count = table.height
    if max_rules is not None:
        require_positive_integer("max_rules", max_rules)
        table = table.head(max_rules)
    quantity = format_quantity(rule_count, "rule", "rules")
    lines = [f"{quote_text(statistics.target)}: {quantity}; the first that matches decides"]
    number_width = len(str(table.height))
    for number, row in enumerate(table.iter_rows(named=True), start=1):
        rule = truncate_value_lists(row["rule"]) or ("otherwise" if number > 1 else "always")
        suffix = _format_statistics(row, positive_class, weighted=statistics.weighted)
        name = "" if row["name"] is None else f"[{quote_text(row['name'])}] "
        lines.append(f"{number:>{number_width}}. {name}{rule} → {row['prediction']}{suffix}")
    if table.height < rule_count:
        lines.append(f"{table.height:,} of {rule_count:,} rules shown; to_text() gives them all")
    return "\n".join(lines)


def _format_statistics(
    row: Mapping[str, Any], positive_class: str | None, *, weighted: bool
) -> str:
    """Format the statistics of a rule that are known; a new or edited rule may have none."""
    parts = []
    if row["support"] is not None:
        parts.append(format_support(row["support"], weighted=weighted))
    if positive_class is None:
        if row["confidence"] is not None:
            parts.append(format_percent(row["confidence"]))
    elif row["rate"] is not None:
        parts.append(f"{format_rate(row['rate'])} {positive_class}")
    return f" ({', '.join(parts)})" if parts else ""
