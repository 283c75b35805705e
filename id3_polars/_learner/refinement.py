"""Exact thresholds inside bins, at about the cost of thresholds between bins.

A second pass counts the rows of a few bins by their exact values. For an exact search, those are
the bins whose upper bound on the gain reaches the best known gain, as in the CLOUDS learner. The
default strategy looks only on either side of a sharp threshold.
"""

from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np
import polars as pl

from id3_polars._core.entropy import TIE_TOLERANCE, compute_entropy_term
from id3_polars._core.parallel import run_in_parallel
from id3_polars._core.series import (
    collect_in_memory,
    filter_rows,
    get_common_integer_dtype,
    indices_to_mask,
    make_indices,
)
from id3_polars._data.encoding import NODE, ColumnEncoding
from id3_polars._data.row_weights import WEIGHT
from id3_polars._data.selection import LABEL
from id3_polars._learner.binary_split import prepare_threshold_sweep, score_thresholds
from id3_polars._learner.candidates import CandidateSet, find_first_best, map_orderings
from id3_polars._learner.context import FitContext
from id3_polars._learner.frontier import gather_by_node, make_index_series
from id3_polars._learner.histograms import HistogramLayout, Histograms
from id3_polars._learner.sweep import Sweep

#: A threshold is sharp if it removes this fraction of the entropy of a node with enough rows.
#: Elsewhere, noise moves the best threshold by more than a bin.
SHARP_GAIN_FRACTION = 0.2
MIN_SHARP_OBSERVATIONS = 200

_MARGIN = 4 * TIE_TOLERANCE  # for ties within a feature, ties between features, and rounding
_BIN_KEYS = ["histogram", "code"]


@dataclass(frozen=True, kw_only=True)
class Refiner:
    histograms: Histograms  #: of the features that can be refined
    context: FitContext
    #: Whether each feature needs its exact threshold, and not only the best feature of each node.
    refines_every_feature: bool

    def refine_thresholds(self, known: list[CandidateSet]) -> CandidateSet | None:
        """Return exact candidates for the histograms in which they may beat those `known`.

        The last of the `known` sets has the thresholds between bins.
        """
        histograms = np.concat([candidates.get_histograms() for candidates in known])
        scores = pl.concat([candidates.table for candidates in known], rechunk=True)
        if self.context.strategy.has_exact_thresholds:
            return self._search_bins(self._compute_bounds(), histograms, scores)
        bins = self._list_sharp_bins(histograms, scores, known[-1].counts)
        refined = self._search_bins(bins, histograms, scores)
        if refined is None:
            return None
        # Within one bin of an instant, any lesser threshold would memorize single days.
        histograms = refined.get_histograms()
        is_kept = ~self._is_instant[histograms] | self._is_sharp(histograms, refined.table["gain"])
        return replace(refined, table=refined.table.filter(is_kept))

    def _search_bins(
        self, bins: pl.DataFrame, histograms: np.ndarray, scores: pl.DataFrame
    ) -> CandidateSet | None:
        """Search the `bins` whose bound reaches the known `scores`, which are of `histograms`."""
        if bins.is_empty():
            return None
        best_gains = np.zeros(len(self.histograms.layout.histogram_features))
        np.maximum.at(best_gains, histograms, scores["gain"].to_numpy())

        max_count = (
            self.context.budget.max_count_table_rows * self.context.encoding.scale.mean_count
        )
        bins = bins.with_columns(is_exact=False)
        while True:
            required_gain = pl.lit(self._get_required_gains(best_gains)).gather("histogram")
            bins = bins.filter(pl.col("bound") >= required_gain - _MARGIN)
            if bins.is_empty():
                return None
            if bins["count"].sum() <= max_count or bins["is_exact"].all():
                return score_thresholds(self._count_by_value(bins), self.context)
            # There are too many values to hold at once, so tighten some bounds and filter again.
            pending_count = bins["count"] * ~bins["is_exact"]
            in_batch = ~bins["is_exact"] & (pending_count.cum_sum() - pending_count < max_count)
            batch = self._compute_exact_bounds(bins.filter(in_batch))
            np.maximum.at(best_gains, batch["histogram"].to_numpy(), batch["bound"].to_numpy())
            bins = pl.concat([bins.filter(~in_batch), batch]).sort(_BIN_KEYS)

    def _get_required_gains(self, best_gains: np.ndarray) -> pl.Series:
        """Return for each histogram the gain that a threshold must reach to matter."""
        if self.refines_every_feature:
            return pl.Series(best_gains)
        by_feature = best_gains.reshape(-1, len(self.histograms.frontier))
        by_node = by_feature.max(axis=0).clip(min=self.context.strategy.min_net_gain)
        return pl.Series(np.tile(by_node, len(by_feature)))

    @cached_property
    def _is_instant(self) -> np.ndarray:
        """For each histogram, whether its feature is a date or a timestamp."""
        dtypes = [feature.column.dtype for feature in self.context.encoding.features]
        is_instant = np.array([isinstance(dtype, pl.Date | pl.Datetime) for dtype in dtypes])
        return is_instant[self.histograms.layout.histogram_features]

    def _is_sharp(self, histograms: np.ndarray, gains: pl.Series) -> np.ndarray:
        """Return whether thresholds of these histograms, with these gains, should be exact."""
        frontier = self.histograms.frontier
        nodes = histograms % len(frontier)
        has_high_gain = gains.to_numpy() >= SHARP_GAIN_FRACTION * frontier.entropies[nodes]
        is_large = frontier.observations[nodes] >= MIN_SHARP_OBSERVATIONS
        # An instant has few bins, so a real change in time seldom falls on an edge.
        is_top_node = frontier.counts[nodes] > self.context.encoding.total_count / 2
        return (has_high_gain & is_large) | (self._is_instant[histograms] & is_top_node)

    def _list_sharp_bins(
        self, histograms: np.ndarray, scores: pl.DataFrame, threshold_counts: pl.DataFrame
    ) -> pl.DataFrame:
        """Return the bins next to each node's best split if it is sharp, and any lone bin."""
        frontier = self.histograms.frontier
        counts = self.histograms.counts
        row_histograms = counts["histogram"].to_numpy()
        best = find_first_best(histograms % len(frontier), scores["net_gain"].to_numpy())
        is_refinable = histograms >= row_histograms[0]  # these come last in the layout
        best = best[(is_refinable & self._is_sharp(histograms, scores["gain"]))[best]]
        threshold_codes = threshold_counts["code"].to_numpy()
        best = best[threshold_codes[scores["row"].to_numpy()[best]] > 0]
        low_rows = scores["row"].to_numpy()[best]

        # A node whose values all lie in one bin has no edge to split at.
        candidates = np.arange(row_histograms[0], row_histograms[-1] + 1, dtype=np.uint32)
        is_large = frontier.observations[candidates % len(frontier)] >= MIN_SHARP_OBSERVATIONS
        starts = row_histograms.searchsorted(candidates[is_large])
        stops = row_histograms.searchsorted(candidates[is_large], side="right")
        codes = counts["code"].to_numpy()
        lone_rows = starts[(stops > starts) & (codes[starts] == codes[stops - 1])]
        lone_rows = lone_rows[codes[lone_rows] > 0]
        if not len(best) and not len(lone_rows):
            return pl.DataFrame()

        bin_histograms = [histograms[best], histograms[best], row_histograms[lone_rows]]
        bin_codes = [threshold_codes[low_rows], threshold_codes[low_rows + 1], codes[lone_rows]]
        bins = pl.LazyFrame({"histogram": np.concat(bin_histograms), "code": np.concat(bin_codes)})
        return collect_in_memory(
            counts.lazy()
            .join(bins, on=_BIN_KEYS, how="semi", maintain_order="left")
            .group_by(_BIN_KEYS, maintain_order=True)
            .agg(pl.sum("count").cast(pl.Float64), bound=np.inf)
        )

    def _compute_bounds(self) -> pl.DataFrame:
        """Return each bin's `count`, and a `bound` on the gain of the thresholds that touch it.

        Take the bin's rows out of the split before it, and return each to the side where it can
        add the least entropy: that of its class's proportion if no other class is added.
        """
        counts, sweep = prepare_threshold_sweep(self.histograms, self.context)
        bounds = pl.concat(map_orderings(partial(self._bound_slice, sweep), counts))
        return self._merge_orderings(bounds, counts)

    def _bound_slice(self, sweep: Sweep, rows: pl.LazyFrame) -> pl.DataFrame:
        value = (pl.col("ordering").cast(pl.UInt64) * 2**32 + pl.col("code")).set_sorted()
        splits = collect_in_memory(sweep.score_splits(rows))
        moved = pl.col("weight").cast(pl.Float64) / pl.col("node_weight")
        class_left = pl.col("class_left").cast(pl.Float64) / pl.col("node_weight")
        class_right = pl.col("class_right").cast(pl.Float64) / pl.col("node_weight")
        is_start = splits["start"] == make_indices(splits.height)
        left_before = pl.lit(splits["left"].shift().set(is_start, 0.0)).gather("value")
        right_after = pl.lit(splits["right"]).gather("value")
        best_proportion = pl.max_horizontal(
            class_left / (left_before + moved), (class_right + moved) / (right_after + moved)
        )
        slack = (
            compute_entropy_term(class_right + moved)
            - compute_entropy_term(class_right)
            + moved * best_proportion.log(2)
        )
        bins = collect_in_memory(
            sweep.add_class_sums(rows)
            .with_columns(value=value.rle_id().set_sorted())
            .with_columns(moved=moved, slack=slack)
            .group_by("value", maintain_order=True)
            .agg(pl.sum("moved", "slack"), bin_count=pl.sum("count"))
        )
        right = pl.col("right")
        removed = compute_entropy_term(right + pl.col("moved")) - compute_entropy_term(right)
        gain_before = pl.when(is_start).then(0.0).otherwise(pl.col("gain").shift())
        bounds = splits.hstack(bins).lazy()
        bounds = bounds.with_columns(bound=gain_before + pl.col("slack") - removed)
        if self.context.limits_leaves:
            # `count` is the running sum, so both tests are generous by up to one bin.
            scale = sweep.frontier.scale
            passed = pl.col("count")
            remaining = gather_by_node(sweep.frontier.exact_counts) - passed + pl.col("bin_count")
            bounds = bounds.filter(scale.has_enough_rows(passed), scale.has_enough_rows(remaining))
        return collect_in_memory(
            bounds.select("row", "bound", count=pl.col("bin_count").cast(pl.Float64))
        )

    def _compute_exact_bounds(self, bins: pl.DataFrame) -> pl.DataFrame:
        """Return `bins`, each with the true best gain of the thresholds that touch it."""
        counts, sweep = prepare_threshold_sweep(self._count_by_value(bins), self.context)
        gain = pl.when("is_allowed").then("gain")
        bound = pl.max_horizontal(gain, gain.shift(), -1.0)  # an ordering's last is not allowed

        def bound_slice(rows: pl.LazyFrame) -> pl.DataFrame:
            return collect_in_memory(sweep.score_splits(rows).select("row", bound=bound, count=0.0))

        bounds = self._merge_orderings(pl.concat(map_orderings(bound_slice, counts)), counts)
        tightened = bins.update(bounds.drop("count"), on=_BIN_KEYS)
        return tightened.with_columns(is_exact=True)

    def _merge_orderings(self, bounds: pl.DataFrame, counts: pl.DataFrame) -> pl.DataFrame:
        """Return one row for each bin, with its highest bound in any ordering."""
        return collect_in_memory(
            bounds.hstack(counts[_BIN_KEYS][bounds["row"]])
            .lazy()
            .filter(pl.col("code") > 0)
            .group_by(_BIN_KEYS)
            .agg(pl.max("count", "bound"))
            .sort(_BIN_KEYS)
        )

    def _count_by_value(self, bins: pl.DataFrame) -> Histograms:
        """Return the histograms of `bins`, with those bins' rows counted by their `ordinal`."""
        layout = self.histograms.layout
        node_count = len(layout.nodes)
        selections = []
        coarse_counts = []
        for position in (bins["histogram"] // node_count).unique(maintain_order=True):
            feature = self.context.encoding.features[layout.features[position]]
            feature_bins = layout.slice_features(bins, position, position + 1)
            nodes = feature_bins["histogram"] % node_count
            bin_mask = indices_to_mask(
                node_count * feature.width, nodes * feature.width + feature_bins["code"]
            )
            selections.append(_BinSelection(feature, position * node_count, bin_mask))
            counts = layout.slice_features(self.histograms.counts, position, position + 1)
            is_selected = bin_mask[counts["node"] * feature.width + counts["code"]]
            at_selected_node = indices_to_mask(node_count, nodes)[counts["node"]]
            coarse_counts.append(counts.filter(at_selected_node & ~is_selected))

        dtypes = (selection.feature.sorted_values.dtype for selection in selections)
        dtype = get_common_integer_dtype([pl.Int64(), *dtypes])
        selected_nodes = make_index_series(bins["histogram"].to_numpy() % node_count)
        count = partial(
            _count_selected_bins,
            selections=selections,
            layout=layout,
            node_mask=indices_to_mask(node_count, selected_nodes),
            dtype=dtype,
        )
        exact_counts = self.context.dataset.map_reduce(count, _merge_exact_counts)
        coarse = pl.concat(coarse_counts).with_columns(ordinal=pl.lit(None, dtype))
        counts = pl.concat([coarse, exact_counts]).sort("histogram", "code", "ordinal", "label")
        return replace(self.histograms, counts=counts)


class _BinSelection(NamedTuple):
    feature: ColumnEncoding
    first_histogram: int
    bin_mask: pl.Series  #: for each node and bin, whether its rows are counted by value

    def extract_rows(self, block: pl.DataFrame, dtype: pl.DataType) -> pl.DataFrame:
        codes = block[self.feature.column.key]
        is_selected = self.bin_mask[block[NODE] * self.feature.width + codes]
        rows = make_indices(block.height).filter(is_selected)
        nodes = block[NODE][rows]
        if WEIGHT in block.columns:
            counts = block[WEIGHT][rows]
        else:
            counts = pl.ones(len(rows), pl.Int64, eager=True)
        return pl.DataFrame(
            {
                "histogram": nodes + self.first_histogram,
                "node": nodes,
                "code": codes[rows].cast(pl.UInt32),
                "label": block[LABEL][rows].cast(pl.UInt32),
                "count": counts,
                "ordinal": block[self.feature.ordinal_key][rows].cast(dtype),
            }
        )


def _count_selected_bins(
    block: pl.DataFrame,
    selections: list[_BinSelection],
    layout: HistogramLayout,
    node_mask: pl.Series,
    dtype: pl.DataType,
) -> pl.DataFrame:
    block = layout.filter_block(block)
    if len(selections) > 2 and node_mask.sum() < len(node_mask) / 2:  # or it costs what it saves
        block = filter_rows(block, node_mask[block[NODE]])
    tasks = [partial(selection.extract_rows, block, dtype) for selection in selections]
    return _merge_exact_counts(run_in_parallel(tasks, block.height))


def _merge_exact_counts(tables: list[pl.DataFrame]) -> pl.DataFrame:
    by_value = pl.concat(tables).lazy().group_by("histogram", "ordinal", "label")
    merged = by_value.agg(pl.first("node", "code"), pl.sum("count"))
    return merged.select(tables[0].columns).collect()
