"""The evaluation report of a tree or a rule set, as a page with no script or external resource."""

from typing import Any

import polars as pl

from id3_polars._evaluation.evaluate import Evaluation
from id3_polars._export.html import build_tree_context, render_template
from id3_polars._export.plots import (
    build_calibration_plot,
    build_gains_plot,
    build_size_plot,
    list_importance_bars,
)
from id3_polars._rules.formatting import format_rule_values, quote_text
from id3_polars._rules.rule_list import RuleList
from id3_polars._rules.statistics import RuleStatistics
from id3_polars._tree.model import TreeModel

_MAX_CONFUSION_CLASSES = 12
_MAX_REPORT_RULES = 500


def render_tree_report(
    model: TreeModel,
    evaluation: Evaluation,
    *,
    rules: RuleList,
    sizes: pl.DataFrame,
    training_sizes: pl.DataFrame,
    importances: pl.DataFrame,
    max_nodes: int | None,
) -> str:
    rule_table = evaluation.rules.filter((pl.col("support") > 0) | ~pl.col("fallback"))
    largest_first = rule_table.sort("support", descending=True, maintain_order=True)
    context = {
        **_build_report_context(evaluation, rules, model.statistics, largest_first),
        **build_tree_context(model, max_nodes),
        "is_tree": True,
        "importance_bars": list_importance_bars(importances),
        "size_plot": build_size_plot(sizes, training_sizes),
    }
    return render_template("report.html", context)


def render_rule_set_report(
    evaluation: Evaluation, rules: RuleList, statistics: RuleStatistics
) -> str:
    # The rules stay in their order, which determines the rows that each of them decides.
    context = _build_report_context(evaluation, rules, statistics, evaluation.rules)
    title = f"Predicting {context['target']}"
    return render_template("report.html", {**context, "is_tree": False, "title": title})


def _build_report_context(
    evaluation: Evaluation, rules: RuleList, statistics: RuleStatistics, rule_table: pl.DataFrame
) -> dict[str, object]:
    """Build the variables of the sections that every report has."""
    conditions = rules.group_by_rule(rules.conditions.display_table["text"])
    conditions_by_id = pl.DataFrame(
        {"rule_id": evaluation.rules["rule_id"], "condition_texts": conditions}
    ).unique("rule_id")

    def list_first_rules(table: pl.DataFrame) -> list[dict[str, Any]]:
        first_rules = table.head(_MAX_REPORT_RULES)
        return first_rules.join(
            conditions_by_id, "rule_id", "left", maintain_order="left"
        ).to_dicts()

    class_names = format_rule_values(statistics.classes)
    labels = {name: label for label, name in enumerate(class_names)}
    rule_table = rule_table.with_columns(format_rule_values(rule_table["prediction"]))
    context = {
        "target": quote_text(statistics.target),
        "evaluation": evaluation,
        "confusion_rows": _list_confusion_rows(evaluation),
        "rules": [
            rule | {"label": labels[rule["prediction"]]} for rule in list_first_rules(rule_table)
        ],
        "rule_count": rule_table.height,
        "positive_class": None,
    }
    if evaluation.gains is None or evaluation.calibration is None:
        return context
    return context | {
        "positive_class": format_rule_values(evaluation._positive_class).item(),
        "gains": list_first_rules(evaluation.gains),
        "gains_plot": build_gains_plot(evaluation.gains),
        "calibration_plot": build_calibration_plot(evaluation.calibration),
    }


def _list_confusion_rows(evaluation: Evaluation) -> list[dict[str, Any]]:
    """List the largest classes, each with its `name` and its `counts` by predicted class."""
    support_rank = pl.col("support").rank("ordinal", descending=True)
    classes = evaluation.classes.filter(support_rank <= _MAX_CONFUSION_CLASSES)
    names = format_rule_values(classes["class"]).to_list()
    pairs = zip(
        format_rule_values(evaluation.confusion["actual"]),
        format_rule_values(evaluation.confusion["predicted"]),
        strict=True,
    )
    counts = dict(zip(pairs, evaluation.confusion["count"], strict=True))
    return [
        row | {"name": actual, "counts": [counts.get((actual, name), 0) for name in names]}
        for actual, row in zip(names, classes.iter_rows(named=True), strict=True)
    ]
