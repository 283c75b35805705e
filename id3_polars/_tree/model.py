"""The tree as two tables, its shape and its counts, from which all else is derived.

Nodes are numbered breadth first, so a parent comes before its children and siblings are adjacent.
A row stops at a leaf, or at an inner node that has no branch for it. So a node's number also names
a rule: a leaf's own, or an inner node's fallback.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property

import polars as pl

from id3_polars._core.series import add_index_column, make_indices, scatter_values
from id3_polars._rules.conditions import CONDITIONS, Condition, ConditionTable
from id3_polars._rules.features import Feature
from id3_polars._rules.provenance import Provenance
from id3_polars._rules.statistics import (
    RuleStatistics,
    build_rule_statistics,
    compute_node_statistics,
)

#: A row for each node: the branch that leads to it, null at the root, and its own split's `gain`.
#: One branch of a categorical split may be `not in` all the values that its siblings list. A
#: numeric split has `<=` and `>`, with "or null" on one of them, a third branch `is null`, or
#: neither; or it has `is null` and `is not null`. Its threshold lies within the bounds above it.
SHAPE = pl.Schema({"parent": pl.UInt32(), **CONDITIONS, "depth": pl.UInt32(), "gain": pl.Float64()})
#: A row for each class at each node, in order. `stopped` is the part of `count` that goes no
#: further; both are Float64 for fractional weights. A class may be absent everywhere. A node with
#: no rows still has one entry, with a count of 0, for the class that it predicts.
COUNTS = pl.Schema({"node": pl.UInt32, "label": pl.UInt32, "count": pl.Int64, "stopped": pl.Int64})


@dataclass(frozen=True, eq=False, kw_only=True)
class TreeModel:
    """The complete state of a fitted tree."""

    target: str
    classes: pl.Series  #: a label is an index into this
    features: tuple[Feature, ...]
    shape: pl.DataFrame  #: as `SHAPE` declares
    counts: pl.DataFrame  #: as `COUNTS` declares
    class_weights: pl.Series | None = None  #: by label, the cost of misclassifying that class
    weighted: bool = False  #: whether the counts are sums of a weight, and not numbers of rows
    row_weight: float = 1.0  #: the count of one observation: the mean importance weight
    positive_label: int | None = None  #: the label of `positive_class`
    options: Mapping[str, object] = field(default_factory=dict)
    identifiers: tuple[str, ...] = ()
    null_targets: int = 0
    provenance: Provenance = field(default_factory=Provenance)

    @cached_property
    def nodes(self) -> pl.DataFrame:
        """The shape, the columns of `compute_node_statistics`, and the class as `prediction`."""
        nodes = self.shape.hstack(compute_node_statistics(self.counts, self.class_weights))
        return nodes.with_columns(prediction=self.classes[nodes["label"]])

    @cached_property
    def branches(self) -> pl.DataFrame:
        """Every node but the root, with its number."""
        return add_index_column(self.shape, "node").slice(1)

    @cached_property
    def split_feature(self) -> pl.Series:
        """The feature that each node splits on; null at a leaf."""
        return scatter_values(self.shape.height, self.branches["parent"], self.branches["feature"])

    @cached_property
    def conditions(self) -> ConditionTable:
        """For each node, the condition of the branch that leads to it; null at the root."""
        return ConditionTable(self.features, self.shape.select(*CONDITIONS))

    @cached_property
    def statistics(self) -> RuleStatistics:
        """The statistics of each node's rule, which covers the rows that stop at the node."""
        return build_rule_statistics(
            self.counts.select(number="node", label="label", count="stopped"),
            target=self.target,
            classes=self.classes,
            labels=self.nodes["label"],
            fixed_labels=True,
            class_weights=self.class_weights,
            weighted=self.weighted,
            row_weight=self.row_weight,
            provenance=self.provenance,
            positive_label=self.positive_label,
            fallback=self.split_feature.is_not_null(),
            support=self.nodes["stopped"],
            confidence=self.nodes["confidence"],
        )

    @cached_property
    def is_numeric(self) -> pl.Series:
        """Whether each feature is split by thresholds."""
        return pl.Series([feature.numeric for feature in self.features], dtype=pl.Boolean)

    @cached_property
    def negated_branches(self) -> pl.DataFrame:
        """The `branches` that take every category which their siblings do not list."""
        is_numeric = self.is_numeric[self.branches["feature"]]
        return self.branches.filter(pl.col("op") == "not in", ~is_numeric)

    def get_inherited_condition(self, node: int, merged: Mapping[int, Condition]) -> Condition:
        """Return the categories that can reach the split which has the branch to `node`.

        `merged` has the categories that pass each negated branch above it.
        """
        parents, features = self._parents_and_features
        ancestor = parents[node]
        while ancestor and features[ancestor] != features[node]:
            ancestor = parents[ancestor]
        if not ancestor:
            return Condition(features[node], "not in", ())
        return merged[ancestor] if ancestor in merged else self.conditions.get_condition(ancestor)

    @cached_property
    def _parents_and_features(self) -> tuple[list[int], list[int]]:
        return self.shape["parent"].to_list(), self.shape["feature"].to_list()

    @cached_property
    def depth(self) -> int:
        return int(self.shape["depth"][-1])

    @cached_property
    def subtree_leaf_counts(self) -> list[int]:
        """The number of leaves in each node's subtree."""
        return self._sum_over_subtrees(self.split_feature.is_null().cast(pl.Int64).to_list())

    @cached_property
    def postorder(self) -> pl.Series:
        """The nodes depth first, each after its subtree: the order in which rules are listed."""
        node_count = self.shape.height
        subtree_sizes = self._sum_over_subtrees([1] * node_count)
        next_index = [0] * node_count  # the first unassigned index within each node's subtree
        for node, parent in enumerate(self.branches["parent"].to_list(), start=1):
            next_index[node] = next_index[parent]
            next_index[parent] += subtree_sizes[node]
        indices = pl.Series(next_index, dtype=pl.UInt32)
        return scatter_values(node_count, indices, make_indices(node_count))

    def _sum_over_subtrees(self, amounts: list[int]) -> list[int]:
        parents = self.shape["parent"].to_list()
        for node in range(len(parents) - 1, 0, -1):
            amounts[parents[node]] += amounts[node]
        return amounts
