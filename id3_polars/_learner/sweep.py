"""The gain of every binary split of ordered values, as one lazy query.

The input is a count table in which each ordering lists the values of one histogram. A split can
follow any value. Running sums give the class counts on its left, the node's totals less those give
the counts on its right, and the gain is the formula of `_core.entropy` on both.
"""

from collections.abc import Mapping
from dataclasses import dataclass

import polars as pl

from id3_polars._core.entropy import TIE_TOLERANCE, compute_entropy_term, compute_gain
from id3_polars._learner.context import FitContext
from id3_polars._learner.frontier import Frontier, gather_by_node

_MAX_WIDE_CLASSES = 8  # with more, most entries of a column for each class would be zero
_FIXED_POINT = 2.0**61

_ordering = pl.col("ordering")
_node_weight = pl.col("node_weight")
_is_null_value = pl.col("code") == 0


@dataclass(frozen=True, kw_only=True)
class Sweep:
    frontier: Frontier
    context: FitContext
    #: Whether null, which then comes first in an ordering, is a third branch of every split.
    has_null_branch: bool = False
    #: Whether a value is a code and an `ordinal`, and not only a code.
    has_ordinals: bool = False
    #: For each histogram, its direction under `monotone`. None if all are categorical.
    directions: pl.Series | None = None

    def score_splits(self, counts: pl.LazyFrame) -> pl.LazyFrame:
        """Return one row for each value, for the split that follows it.

        It has the value's last `row`, the index `start` of the ordering's first value, the
        proportions `left` and `right`, `gain`, `branch_entropy`, and whether it `is_allowed`.
        """
        if self.context.encoding.class_count <= _MAX_WIDE_CLASSES:
            splits = self._compute_entropy_by_class_columns(counts)
        else:
            splits = self._compute_entropy_by_changes(counts)
        branch_entropy = pl.sum_horizontal(compute_entropy_term(pl.col(self._sides)))
        class_entropy = gather_by_node(self.frontier.entropies)
        return splits.with_columns(
            branch_entropy=branch_entropy, is_allowed=self._is_allowed()
        ).with_columns(
            gain=compute_gain(class_entropy, pl.col("branch_entropy"), pl.col("joint_entropy"))
        )

    def add_class_sums(self, counts: pl.LazyFrame) -> pl.LazyFrame:
        """Add to each row its `weight`, and its own class's weight on each side of the split."""
        frontier = self.frontier
        class_count = self.context.encoding.class_count
        weight = pl.col("weight")
        class_key = _ordering.cast(pl.UInt64) * class_count + pl.col("label")
        class_total = pl.lit(frontier.get_class_weights(class_count)).gather(
            pl.col("label") * len(frontier) + pl.col("node")
        )
        counts = (
            counts.with_columns(
                weight=frontier.scale.weighted_count, node_weight=gather_by_node(frontier.weights)
            )
            .with_columns(class_left=weight.cum_sum().over(class_key))
            .with_columns(class_right=class_total - pl.col("class_left"))
        )
        if not self.has_null_branch:
            return counts
        # A row of nulls keeps its own weight here, since it is alone in its branch.
        class_null = pl.when(_is_null_value).then(weight).otherwise(0).sum().over(class_key)
        left_without_null = pl.col("class_left") - class_null
        return counts.with_columns(
            class_left=pl.when(_is_null_value).then(weight).otherwise(left_without_null)
        )

    @property
    def _sides(self) -> list[str]:
        return ["left", "right", "null"] if self.has_null_branch else ["left", "right"]

    def _compute_entropy_by_class_columns(self, counts: pl.LazyFrame) -> pl.LazyFrame:
        """Use a column for each side and class, so that the joint entropy is a sum of columns."""
        frontier = self.frontier
        labels = range(self.context.encoding.class_count)
        class_totals = frontier.get_class_weights(len(labels))
        weight = frontier.scale.weighted_count
        amounts = {
            f"class_{label}": pl.when(pl.col("label") == label).then(weight).otherwise(0)
            for label in labels
        }
        proportions = {}
        for label in labels:
            total = gather_by_node(class_totals.slice(label * len(frontier), len(frontier)))
            for side, side_weight in self._split_sum(f"class_{label}", total).items():
                proportions[f"{side}_{label}"] = _to_proportion(side_weight)
        side_totals = {
            side: pl.sum_horizontal(f"{side}_{label}" for label in labels) for side in self._sides
        }
        joint_entropy = pl.sum_horizontal(compute_entropy_term(pl.col(proportions)))
        return (
            self._add_running_sums(counts, amounts)
            .with_columns(**proportions)
            .with_columns(joint_entropy=joint_entropy, **side_totals)
        )

    def _compute_entropy_by_changes(self, counts: pl.LazyFrame) -> pl.LazyFrame:
        """Add up the changes in the joint entropy, at a cost that is independent of the classes.

        Each row moves from the right side to the left, which changes two terms: those of its class.
        """
        weight = pl.col("weight")
        left = pl.col("class_left")
        right = pl.col("class_right")
        change = (
            compute_entropy_term(_to_proportion(left))
            - compute_entropy_term(_to_proportion(left - weight))
            + compute_entropy_term(_to_proportion(right))
            - compute_entropy_term(_to_proportion(right + weight))
        )
        # Summed as integers, so that no ordering inherits rounding errors from those before it.
        fixed_point_change = (change * _FIXED_POINT).cast(pl.Int64, wrap_numerical=True)
        amounts = {"all_classes": weight, "change": fixed_point_change}
        total = gather_by_node(self.frontier.sum_by_node(self.frontier.weighted_class_counts))
        sides = self._split_sum("all_classes", total)
        return self._add_running_sums(self.add_class_sums(counts), amounts).with_columns(
            joint_entropy=gather_by_node(self.frontier.entropies) + pl.col("change") / _FIXED_POINT,
            **{side: _to_proportion(side_weight) for side, side_weight in sides.items()},
        )

    def _add_running_sums(
        self, counts: pl.LazyFrame, amounts: Mapping[str, pl.Expr]
    ) -> pl.LazyFrame:
        """Return a row for each value, with the running sums of `amounts` within its ordering."""
        constraints = self.context.constraints
        if self.context.limits_leaves or constraints.directions is not None:
            amounts = {**amounts, "count": pl.col("count")}
        if constraints.directions is not None:
            is_positive = pl.col("label") == constraints.positive_label
            amounts = {**amounts, "positive": pl.when(is_positive).then("count").otherwise(0)}
        value_keys = ["ordering", "code", "ordinal"] if self.has_ordinals else ["ordering", "code"]
        is_value_end = pl.any_horizontal(
            pl.col(key).ne_missing(pl.col(key).shift(-1)) for key in value_keys
        )
        is_ordering_start = _ordering.ne_missing(_ordering.shift())
        start = pl.when(is_ordering_start).then(pl.int_range(pl.len(), dtype=pl.UInt32))
        # One sum over the whole table, less its value where the ordering starts, is several times
        # faster than `cum_sum().over("ordering")`. The sums are integers, so this is exact.
        table_sums = {name: amount.cum_sum() for name, amount in amounts.items()}
        ordering_sums = pl.col(amounts) - pl.col(amounts).shift(fill_value=0).gather("start")
        return (
            counts.select(
                "row", "ordering", "node", "code", is_value_end=is_value_end, **table_sums
            )
            .filter("is_value_end")
            .with_columns(
                start=start.forward_fill(), node_weight=gather_by_node(self.frontier.weights)
            )
            .with_columns(ordering_sums)
        )

    def _split_sum(self, name: str, total: pl.Expr) -> dict[str, pl.Expr]:
        """Return the part of `total` on each side, from its running sum in the column `name`."""
        running_sum = pl.col(name)
        if not self.has_null_branch:
            return {"left": running_sum, "right": total - running_sum}
        has_nulls = _is_null_value.gather("start")
        null = pl.when(has_nulls).then(running_sum.gather("start")).otherwise(0)
        return {"left": running_sum - null, "right": total - running_sum, "null": null}

    def _is_allowed(self) -> pl.Expr:
        if self.context.constraints.directions is None:
            return self._has_enough_rows()
        return self._has_enough_rows() & self._is_monotone()

    def _is_monotone(self) -> pl.Expr:
        """Both sides must lie within the node's bounds, and in the feature's direction."""
        frontier = self.frontier
        positive_label = self.context.constraints.positive_label
        assert positive_label is not None
        counts = self._split_sum("count", gather_by_node(frontier.exact_counts))
        positives = self._split_sum(
            "positive", gather_by_node(frontier.get_class_counts(positive_label))
        )
        left, right = (
            positives[side].cast(pl.Float64) / counts[side].cast(pl.Float64) for side in self._sides
        )
        minimum = gather_by_node(frontier.min_proportions - TIE_TOLERANCE)
        maximum = gather_by_node(frontier.max_proportions + TIE_TOLERANCE)
        is_in_bounds = left.is_between(minimum, maximum) & right.is_between(minimum, maximum)
        if self.directions is None:
            return is_in_bounds
        direction = pl.lit(self.directions).gather(_ordering % len(self.directions))
        return is_in_bounds & (_is_null_value | (direction * (right - left) >= -TIE_TOLERANCE))

    def _has_enough_rows(self) -> pl.Expr:
        if not self.context.limits_leaves:
            return pl.col("right") > 0
        scale = self.frontier.scale
        sides = self._split_sum("count", gather_by_node(self.frontier.exact_counts))
        first_side = pl.when(_is_null_value).then("count").otherwise(sides["left"])
        return scale.has_enough_rows(first_side) & scale.has_enough_rows(sides["right"])


def _to_proportion(weight: pl.Expr) -> pl.Expr:
    return weight.cast(pl.Float64) / _node_weight
