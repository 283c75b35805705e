"""The view of a tree that text, DOT and HTML share: the nodes to show, and their class colors."""

from bisect import bisect_left, bisect_right
from collections import Counter, defaultdict
from colorsys import hls_to_rgb
from dataclasses import dataclass
from functools import cached_property
from heapq import heappop, heappush

import polars as pl

from id3_polars._core.errors import require_positive_integer
from id3_polars._core.series import add_index_column
from id3_polars._rules.conditions import CONDITIONS, ConditionTable
from id3_polars._rules.formatting import (
    format_count,
    format_rule_values,
    quote_text,
    truncate_value_lists,
)
from id3_polars._rules.statistics import RuleStatistics
from id3_polars._tree.model import TreeModel

# This many siblings are shown all or none. The rest of a wider split are added one by one.
_MAX_SIBLING_GROUP = 12
_MAX_BAR_CLASSES = 6
_MAX_LEGEND_CLASSES = 30
_MAX_CLASS_NAME_LENGTH = 32

# Mid tones are visible on light and on dark backgrounds. Orange and blue come first, because they
# are distinct under color blindness.
_PALETTE = (
    *("#e8892b", "#3b82d0", "#3aa67c", "#d1495b", "#9468c9"),
    *("#d9bf35", "#4cc3d9", "#e884bd", "#96664a", "#8fbf3f"),
)
_OTHER_CLASSES_COLOR = "#a9aeb6"
_GOLDEN_ANGLE = 0.381966  # in turns; each new hue falls in the widest gap between the earlier ones


@dataclass(frozen=True, kw_only=True)
class OutlineNode:
    """A node that is shown. Its text has no control characters, but is not escaped."""

    index: int
    parent: int | None
    depth: int
    condition: str  #: the branch that leads here, such as "outlook = sunny"; empty at the root
    edge_label: str  #: the condition without the feature, such as "= sunny"
    split_feature: str | None  #: None at a leaf
    label: int
    prediction: str
    support: float
    support_text: str  #: such as "5 rows"
    confidence: float | None  #: None at a node with no rows
    rate: float | None  #: the proportion of the positive class; None without that class or rows
    statistics_text: str  #: such as "5 rows, 80%", or with a positive class "5 rows, 20.0% bad"
    class_counts: dict[int, float]  #: by label
    children: list[int]  #: the indices of the children that are shown
    hidden_branch_count: int
    hidden_leaf_count: int  #: the leaves below the hidden branches

    @property
    def hidden_text(self) -> str:
        branches = format_quantity(self.hidden_branch_count, "branch", "branches")
        leaves = format_quantity(self.hidden_leaf_count, "leaf", "leaves")
        return f"{branches} with {leaves} not shown"


@dataclass(frozen=True)
class BarSegment:
    """One class in a bar or a legend, or all the rarer classes together."""

    name: str
    color: str
    proportion: float

    @property
    def caption(self) -> str:
        return f"{self.name} ({format_percent(self.proportion)})"


class TreeOutline:
    """Up to `max_nodes` nodes of a tree: the branches of the splits with the most support."""

    def __init__(self, model: TreeModel, max_nodes: int | None) -> None:
        if max_nodes is not None:
            require_positive_integer("max_nodes", max_nodes)
        self._model = model
        self.nodes = _sort_depth_first(_build_nodes(model, max_nodes))
        self.root = self.nodes[0]
        self.positive_class = format_positive_class(model.statistics)

    @property
    def title(self) -> str:
        return f"{quote_text(self._model.target)}: {self.size_text}"

    @property
    def size_text(self) -> str:
        leaves = format_quantity(self._model.subtree_leaf_counts[0], "leaf", "leaves")
        return f"{leaves}, depth {self._model.depth:,}, learned from {self.root.support_text}"

    @property
    def notes(self) -> list[str]:
        """Sentences on the nodes and the classes that a picture omits."""
        notes = []
        node_count = self._model.nodes.height
        if len(self.nodes) < node_count:
            notes.append(
                f"The heaviest {len(self.nodes):,} of {node_count:,} nodes; "
                "max_nodes sets how many."
            )
        if len(self._model.classes) > _MAX_BAR_CLASSES:
            notes.append(
                f"A bar has its {_MAX_BAR_CLASSES} largest classes in color, and the rest in gray."
            )
        return notes

    @property
    def legend(self) -> list[BarSegment]:
        return self.build_bar(self.root, _MAX_LEGEND_CLASSES)

    def build_bar(self, node: OutlineNode, max_classes: int = _MAX_BAR_CLASSES) -> list[BarSegment]:
        """List the `max_classes` largest classes in class order, then the others as one segment."""
        counts = node.class_counts
        other_labels = sorted(counts, key=lambda label: -counts[label])[max_classes:]
        segments = [
            BarSegment(
                self._class_names[label], get_class_color(label), counts[label] / node.support
            )
            for label in sorted(counts.keys() - other_labels)
        ]
        if other_labels:
            name = format_quantity(len(other_labels), "other class", "other classes")
            other_count = sum(counts[label] for label in other_labels)
            segments.append(BarSegment(name, _OTHER_CLASSES_COLOR, other_count / node.support))
        return segments

    @cached_property
    def _class_names(self) -> list[str]:
        names = format_rule_values(self._model.classes)
        return [truncate_middle(name, _MAX_CLASS_NAME_LENGTH) for name in names]


def _build_nodes(model: TreeModel, max_nodes: int | None) -> dict[int, OutlineNode]:
    table = add_index_column(model.nodes, "node")
    if max_nodes is not None and max_nodes < table.height:
        table = table[_select_node_indices(model, max_nodes)]
    conditions = ConditionTable(model.features, table.select(*CONDITIONS)).display_table
    feature_names = pl.Series(
        [quote_text(feature.name) for feature in model.features], dtype=pl.String
    )
    table = table.with_columns(
        condition=conditions["text"].fill_null(""),
        edge_label=conditions["phrase"].fill_null(""),
        split_feature=feature_names[model.split_feature[table["node"]]],
        prediction=format_rule_values(model.classes)[table["label"]],
    )

    children = defaultdict(list)
    for index, parent in table["node", "parent"].iter_rows():
        children[parent].append(index)
    shown_indices = table["node"].implode()
    class_counts = defaultdict[int, dict[int, float]](dict)
    counts = model.counts.filter(pl.col("node").is_in(shown_indices), pl.col("count") > 0)
    for index, label, count in counts["node", "label", "count"].iter_rows():
        class_counts[index][label] = count
    branch_counts = Counter(model.branches.filter(pl.col("parent").is_in(shown_indices))["parent"])

    positive_class = format_positive_class(model.statistics)
    nodes = {}
    for row in table.drop(*CONDITIONS).iter_rows(named=True):
        index = row["node"]
        hidden_branch_count = branch_counts[index] - len(children[index])
        hidden_leaf_count = 0
        if hidden_branch_count:
            shown_leaf_count = sum(model.subtree_leaf_counts[child] for child in children[index])
            hidden_leaf_count = model.subtree_leaf_counts[index] - shown_leaf_count
        support_text = format_support(row["support"], weighted=model.weighted)
        rate = None
        proportion_text = format_percent(row["confidence"])
        if model.positive_label is not None and row["support"]:
            rate = class_counts[index].get(model.positive_label, 0) / row["support"]
            proportion_text = f"{format_rate(rate)} {positive_class}"
        nodes[index] = OutlineNode(
            index=index,
            parent=row["parent"],
            depth=row["depth"],
            condition=truncate_value_lists(row["condition"]),
            edge_label=truncate_value_lists(row["edge_label"]),
            split_feature=row["split_feature"],
            label=row["label"],
            prediction=row["prediction"],
            support=row["support"],
            support_text=support_text,
            confidence=row["confidence"],
            rate=rate,
            statistics_text=f"{support_text}, {proportion_text}",
            class_counts=class_counts[index],
            children=children[index],
            hidden_branch_count=hidden_branch_count,
            hidden_leaf_count=hidden_leaf_count,
        )
    return nodes


def _sort_depth_first(nodes: dict[int, OutlineNode]) -> list[OutlineNode]:
    sorted_nodes = []
    stack = [0]
    while stack:
        node = nodes[stack.pop()]
        sorted_nodes.append(node)
        stack += reversed(node.children)
    return sorted_nodes


def _select_node_indices(model: TreeModel, max_nodes: int) -> list[int]:
    """Select siblings together, since a branch with few rows may be the reason for its split."""
    parents = model.branches["parent"].to_list()
    support = model.nodes["support"].to_list()
    selected: list[int] = []
    # An entry is a priority, a group of siblings, and their remaining siblings.
    queue: list[tuple[float, list[int], list[int]]] = [(-support[0], [0], [])]
    while queue and len(selected) < max_nodes:
        _, group, remaining_siblings = heappop(queue)
        if selected == [0]:  # part of the root's split is better than none of it
            group = group[: max_nodes - 1]
        if len(selected) + len(group) > max_nodes:
            continue
        selected += group
        for node in remaining_siblings:
            heappush(queue, (-support[node], [node], []))
        for node in group:
            child_range = range(bisect_left(parents, node) + 1, bisect_right(parents, node) + 1)
            children = sorted(child_range, key=lambda child: -support[child])
            if children:
                heappush(
                    queue,
                    (-support[node], children[:_MAX_SIBLING_GROUP], children[_MAX_SIBLING_GROUP:]),
                )
    return sorted(selected)


def get_class_color(label: int) -> str:
    if label < len(_PALETTE):
        return _PALETTE[label]
    lightness = 0.76 if label % 2 else 0.36  # lighter or darker than the palette
    channels = hls_to_rgb(label * _GOLDEN_ANGLE % 1, lightness, 0.55)
    return "#" + bytes(round(255 * channel) for channel in channels).hex()


def truncate_middle(text: str, max_length: int) -> str:
    """Remove the middle of long text, since paths and ids tend to differ at their ends."""
    end_length = (max_length - 1) // 2
    return text if len(text) <= max_length else f"{text[:end_length]}…{text[-end_length:]}"


def format_support(support: float, *, weighted: bool) -> str:
    if weighted:
        return f"weight {format_count(support)}"
    return f"{format_count(support)} {'row' if support == 1 else 'rows'}"


def format_percent(proportion: float | None) -> str:
    """Format a whole percentage, without rounding to 0% or 100%."""
    if proportion is None:
        return "-"
    if 0 < proportion < 0.005:
        return "<1%"
    return ">99%" if 0.995 <= proportion < 1 - 1e-12 else f"{proportion:.0%}"


def format_rate(rate: float | None) -> str:
    """Format a percentage with one decimal, as a class of interest is often rare."""
    if rate is None:
        return "-"
    if 0 < rate < 0.0005:
        return "<0.1%"
    return ">99.9%" if 0.9995 <= rate < 1 - 1e-12 else f"{rate:.1%}"


def format_positive_class(statistics: RuleStatistics) -> str | None:
    """Format the name of the positive class, or return None if the model has none."""
    if statistics.positive_label is None:
        return None
    name = format_rule_values(statistics.classes)[statistics.positive_label]
    return truncate_middle(name, _MAX_CLASS_NAME_LENGTH)


def format_quantity(count: int, singular: str, plural: str) -> str:
    return f"{count:,} {singular if count == 1 else plural}"
