"""Features partitioned into *cells*: ranges of values that no condition distinguishes.

Cell 0 is null, and cell 2n is the value whose code is n. The odd cells lie between the values, and
the last one holds unseen categories. A condition therefore rejects a few spans of cells. The cells
of all features are numbered consecutively, so that one table serves them all.
"""

from itertools import accumulate, pairwise

import polars as pl

from id3_polars._core.columns import get_column_expr
from id3_polars._core.dtypes import to_ordinals
from id3_polars._core.series import add_index_column
from id3_polars._rules.conditions import (
    COMPARISON_OPS,
    LEFT_CLOSED_OPS,
    LOWER_BOUND_OPS,
    OR_NULL_OPS,
    UPPER_BOUND_OPS,
    ConditionTable,
)
from id3_polars._rules.dtype_dispatch import dispatch_on_dtype
from id3_polars._rules.features import (
    NULL_CODE,
    Feature,
    build_category_code_expr,
    build_ordinal_expr,
)
from id3_polars._rules.rule_list import RuleList

#: Each `rule` rejects the cells from `start` up to `stop`. Sorted; a rule's spans do not overlap.
SPANS = pl.Schema({"rule": pl.UInt32, "start": pl.UInt32, "stop": pl.UInt32})


class ValueIntervals:
    """The cells of the features that some rules test, and those that each rule rejects."""

    def __init__(self, rules: RuleList) -> None:
        conditions = rules.conditions
        self.features = conditions.used_features
        widths = [2 * len(feature.values) + 1 for feature in self.features.values()]
        offsets = list(accumulate(widths, initial=0))
        self.count = offsets[-1]
        #: The cells of each feature, by its index among all the features.
        self.ranges = {
            index: range(start, stop)
            for index, (start, stop) in zip(self.features, pairwise(offsets), strict=True)
        }
        table = conditions.table
        is_comparison = pl.col("op").is_in(COMPARISON_OPS)
        lists_values = ~is_comparison & (pl.col("codes").list.last() != NULL_CODE)
        self._compared_features = set(table.filter(is_comparison)["feature"])
        self._membership_features = set(table.filter(lists_values)["feature"])
        self._left_closed_features = set(
            table.filter(pl.col("op").is_in(LEFT_CLOSED_OPS))["feature"]
        )
        spans = rules.members.join(self._build_rejected_spans(conditions), on="condition")
        self.rejected = _remove_overlaps(spans, self.count)

    def build_interval_expr(self, index: int, dtype: pl.DataType | None) -> pl.Expr:
        """Build each row's cell within one feature, whose column has this `dtype`, if known."""
        feature = self.features[index]
        is_compared = index in self._compared_features
        separate_thresholds = index in self._left_closed_features

        def build_cell(value: pl.Expr, dtype: pl.DataType) -> pl.Expr:
            if index not in self._membership_features and (feature.numeric or is_compared):
                return _build_bin_expr(feature, value, dtype, separate_thresholds)
            code = build_category_code_expr(feature, value, dtype).cast(pl.UInt32)
            if not is_compared:
                return code * 2
            between_values = _build_bin_expr(feature, value, dtype, separate_thresholds)
            return pl.when(code < len(feature.values)).then(code * 2).otherwise(between_values)

        if dtype is None:
            return dispatch_on_dtype(feature, build_cell)
        return build_cell(get_column_expr(feature.name), dtype)

    def _build_rejected_spans(self, conditions: ConditionTable) -> pl.DataFrame:
        """List the spans that each `condition` rejects, some of which are empty."""
        bounds = pl.DataFrame(
            [(index, cells.start, cells.stop) for index, cells in self.ranges.items()],
            dict.fromkeys(["feature", "null_cell", "end"], pl.UInt32),
            orient="row",
        )
        exploded = (
            add_index_column(conditions.table, "condition")
            .join(bounds, on="feature", maintain_order="left")
            .explode("codes")
            .with_columns(cell=pl.col("null_cell") + 2 * pl.col("codes"))
        )
        condition = pl.col("condition")
        op = pl.col("op")
        null_cell = pl.col("null_cell")
        cell = pl.col("cell")
        end = pl.col("end")
        # The first cell on the upper side of a threshold.
        boundary = pl.when(op.is_in(LEFT_CLOSED_OPS)).then(cell).otherwise(cell + 1)
        has_previous = condition == condition.shift()
        after_previous = pl.when(has_previous).then(cell.shift() + 1).otherwise(null_cell)
        rejects_null = ~op.is_in(OR_NULL_OPS)
        spans = [
            (op.is_in(UPPER_BOUND_OPS) & rejects_null, null_cell, null_cell + 1),
            (op.is_in(UPPER_BOUND_OPS), boundary, end),
            (op.is_in(LOWER_BOUND_OPS), null_cell + (~rejects_null).cast(pl.UInt32), boundary),
            (op == "not in", cell, cell + 1),
            (op == "in", after_previous, cell),
            ((op == "in") & condition.is_last_distinct(), cell + 1, end),
        ]
        return pl.concat(
            exploded.select(condition, start=start, stop=stop, applies=applies).filter("applies")
            for applies, start, stop in spans
        )


def _build_bin_expr(
    feature: Feature, value: pl.Expr, dtype: pl.DataType, separate_thresholds: bool
) -> pl.Expr:
    """Build the cell of an ordered value.

    Without `separate_thresholds`, a threshold falls in the cell below it, which saves a search.
    """
    ordinal, is_exact = build_ordinal_expr(feature, value, dtype)
    thresholds = to_ordinals(feature.values.slice(1))
    if thresholds.is_empty():
        return ordinal.is_not_null().cast(pl.UInt32)
    if dtype != feature.dtype:
        ordinal = ordinal.cast(pl.Int128)
        thresholds = thresholds.cast(pl.Int128)
    # Rebuilt, because an unused null mask slows the search.
    thresholds = pl.Series(thresholds.to_list(), dtype=thresholds.dtype)
    cell = ordinal.bin_intervals(thresholds, labels=False, right_closed=True) * 2 + 1
    if separate_thresholds:
        cell += (ordinal.is_in(thresholds.implode()) & is_exact).cast(pl.UInt32)
    return cell.fill_null(0)


def _remove_overlaps(spans: pl.DataFrame, cell_count: int) -> pl.DataFrame:
    # Each rule is offset past the one before it, so that one running maximum serves them all.
    offset = pl.col("rule").cast(pl.Int64) * cell_count
    covered_until = (offset + pl.col("stop")).cum_max().shift(fill_value=0) - offset
    clipped = spans.sort("rule", "start").with_columns(
        start=pl.max_horizontal("start", covered_until)
    )
    return clipped.filter(pl.col("start") < pl.col("stop")).select(*SPANS).cast(SPANS)
