"""Splits in two: a threshold on a numeric feature, or two groups of a feature's categories.

Both are found by putting a histogram's values in order and sweeping them. Numbers have their own
order. Categories are sorted by their proportion of one class: with two classes, the best split of
that order is the best of all groupings, as in CART.
"""

from functools import partial

import numpy as np
import polars as pl

from id3_polars._core.entropy import TIE_TOLERANCE
from id3_polars._core.routing import HIGH, LOW, MISSING
from id3_polars._core.series import collect_in_memory, make_frame, scatter_values
from id3_polars._learner.candidates import (
    CANDIDATES,
    NULL_RANK,
    Branches,
    CandidateSet,
    SplitRows,
    concat_ranges,
    gather_rows,
    make_null_bounds,
    map_orderings,
)
from id3_polars._learner.context import FitContext
from id3_polars._learner.frontier import Frontier, gather_by_node, make_index_series
from id3_polars._learner.histograms import Histograms
from id3_polars._learner.sweep import Sweep

_MAX_CATEGORY_ORDERINGS = 8  # one for each of a node's largest classes
_PROPORTION_STEPS = 1e12  # proportions that differ only by the rounding of weights are equal
_PROPORTION_KEYS = 2**40


def score_thresholds(histograms: Histograms, context: FitContext) -> CandidateSet:
    """Score the best threshold of each ordering, and each split of null against not null."""
    frontier = histograms.frontier
    counts, sweep = prepare_threshold_sweep(histograms, context)
    is_threshold = pl.col("is_threshold")
    group = (pl.col("ordering").cast(pl.UInt64) * 2 + is_threshold).set_sorted()
    penalty = context.strategy.compute_threshold_penalty(_count_thresholds(histograms, context))
    net_gain = pl.col("gain")
    if penalty is not None:  # there is only one split of null against not null, so that is free
        net_gain -= is_threshold * penalty / gather_by_node(frontier.observations)
    has_nulls = bool(counts["code"].min() == 0)

    def score_slice(rows: pl.LazyFrame) -> pl.DataFrame:
        splits = sweep.score_splits(rows)
        if has_nulls:  # with null last, the split before it repeats the one with null first
            splits = splits.with_columns(pl.col("is_allowed") & (pl.col("code").shift(-1) > 0))
        splits = splits.with_columns(is_threshold=pl.col("code") > 0).with_columns(group=group)
        if penalty is not None:
            splits = splits.with_columns(allowed_count=pl.col("is_allowed").sum().over("group"))
        best = _keep_best(splits, "group", pl.col("gain"))
        return collect_in_memory(best.with_columns(net_gain=net_gain).select(*CANDIDATES))

    assign_branches = partial(_assign_threshold_branches, has_null_branch=sweep.has_null_branch)
    return CandidateSet(pl.concat(map_orderings(score_slice, counts)), counts, assign_branches)


def prepare_threshold_sweep(
    histograms: Histograms, context: FitContext
) -> tuple[pl.DataFrame, Sweep]:
    """Return the orderings of numeric histograms, and the sweep that scores them.

    An ordering's number is its histogram's, with null first. Where nulls join a side, a histogram
    with nulls has a second ordering with null last.
    """
    counts = histograms.counts
    counts = counts.hstack([counts["histogram"].alias("ordering")])
    has_nulls = bool(counts["code"].min() == 0)
    sweep = Sweep(
        frontier=histograms.frontier,
        context=context,
        has_null_branch=has_nulls and not context.strategy.is_binary,
        has_ordinals="ordinal" in counts.columns,
        directions=_get_directions(histograms, context),
    )
    if not has_nulls or sweep.has_null_branch:
        return counts, sweep
    row_histograms = counts["histogram"].to_numpy()
    null_histograms = row_histograms[counts["code"].to_numpy() == 0]
    with_nulls, null_row_counts = np.unique(null_histograms, return_counts=True)
    starts = row_histograms.searchsorted(with_nulls)
    stops = row_histograms.searchsorted(with_nulls, side="right")
    first_values = starts + null_row_counts
    rows = concat_ranges(
        np.column_stack([first_values, starts]).ravel(),
        np.column_stack([stops, first_values]).ravel(),
    )
    nulls_last = gather_rows(counts, rows)
    offset = len(histograms.layout.histogram_features)
    nulls_last = nulls_last.with_columns(nulls_last["ordering"] + offset)
    return pl.concat([counts, nulls_last], rechunk=True), sweep


def _get_directions(histograms: Histograms, context: FitContext) -> pl.Series | None:
    directions = context.constraints.directions
    if directions is None:
        return None
    return pl.Series(directions[histograms.layout.histogram_features])


def _count_thresholds(histograms: Histograms, context: FitContext) -> pl.Expr:
    """Return the number of thresholds that a candidate was chosen from."""
    threshold_count = pl.col("allowed_count").cast(pl.Float64)
    features = context.encoding.features
    is_high_cardinality = np.array([feature.is_high_cardinality for feature in features])
    if not is_high_cardinality.any():
        return threshold_count
    # Bins hide how many distinct values a node has, so each of its rows counts as one.
    observation = context.encoding.scale.observation_count
    count = (pl.col("left") + pl.col("right")) * gather_by_node(histograms.frontier.counts)
    row_gaps = (
        count - 2 * max(observation, context.encoding.scale.min_leaf_count)
    ) / observation + 1
    by_histogram = pl.Series(is_high_cardinality[histograms.layout.histogram_features])
    uses_rows = pl.lit(by_histogram).gather(pl.col("ordering") % len(by_histogram))
    return pl.when(uses_rows).then(row_gaps.clip(lower_bound=1)).otherwise(threshold_count)


def score_groupings(counts: pl.DataFrame, frontier: Frontier, context: FitContext) -> CandidateSet:
    """Score the best two groups of each ordering of categorical histograms."""
    counts = _sort_by_class_proportion(counts, frontier)
    sweep = Sweep(frontier=frontier, context=context)
    value_count = pl.col("value_count")
    left_size = (pl.int_range(1, pl.len() + 1) - pl.col("start")).cast(pl.Float64)
    smaller_size = pl.min_horizontal(left_size, value_count - left_size)
    penalty = context.strategy.compute_grouping_penalty(value_count, smaller_size)

    def score_slice(rows: pl.LazyFrame) -> pl.DataFrame:
        splits = sweep.score_splits(rows).with_columns(pl.col("ordering").set_sorted())
        net_gain = pl.col("gain")
        if penalty is not None:
            splits = splits.with_columns(value_count=pl.len().over("ordering").cast(pl.Float64))
            net_gain -= penalty / gather_by_node(frontier.observations)
        best = _keep_best(splits.with_columns(net_gain=net_gain), "ordering", pl.col("net_gain"))
        return collect_in_memory(best.select(*CANDIDATES))

    table = pl.concat(map_orderings(score_slice, counts))
    return CandidateSet(table, counts, _assign_group_branches)


def _sort_by_class_proportion(counts: pl.DataFrame, frontier: Frontier) -> pl.DataFrame:
    """Return one ordering of each histogram for each of its node's largest classes."""
    ordering_labels = _list_ordering_labels(frontier)
    value = (pl.col("histogram").cast(pl.UInt64) * 2**32 + pl.col("code")).set_sorted()
    weight = frontier.scale.weighted_count
    class_weights = {
        f"class_{index}": pl.when(pl.col("label") == gather_by_node(labels)).then(weight)
        for index, labels in enumerate(ordering_labels)
    }

    def build_sort_key(index: int) -> pl.Expr:
        """One integer sorts much faster than two columns: the ordering, then the proportion."""
        proportion = pl.col(f"class_{index}").cast(pl.Float64) / pl.col("weight").cast(pl.Float64)
        step = (proportion * _PROPORTION_STEPS + 0.5).cast(pl.UInt64, wrap_numerical=True)
        ordering = pl.col("value") // 2**32 * len(ordering_labels) + index
        return (ordering * _PROPORTION_KEYS + step).alias(str(index))

    def sort_slice(rows: pl.LazyFrame) -> pl.DataFrame:
        values = collect_in_memory(
            rows.select("row", "node", value=value, weight=weight, **class_weights)
            .group_by("value", maintain_order=True)
            .agg(pl.first("row", "node"), pl.sum("weight", *class_weights), length=pl.len())
            .select("row", "node", "length", *map(build_sort_key, range(len(ordering_labels))))
        )
        is_used = (ordering_labels[:, values["node"].to_numpy()] >= 0).ravel()
        keys = pl.concat(values.get_columns()[3:]).to_numpy()[is_used]
        order = np.argsort(keys, stable=True)  # ties keep the order of the codes
        sorted_values = np.flatnonzero(is_used)[order] % values.height
        starts = values["row"].to_numpy()[sorted_values].astype(np.int64)
        lengths = values["length"].to_numpy()[sorted_values].astype(np.int64)
        ordering = make_index_series(np.repeat(keys[order] // _PROPORTION_KEYS, lengths))
        sorted_counts = gather_rows(counts, concat_ranges(starts, starts + lengths))
        return sorted_counts.hstack([ordering.alias("ordering")])

    return pl.concat(map_orderings(sort_slice, counts, "histogram"), rechunk=True)


def _list_ordering_labels(frontier: Frontier) -> np.ndarray:
    """Return the class that each ordering sorts by at each node; -1 where a node has no more."""
    nodes = frontier.class_counts["node"].to_numpy()
    weights = frontier.weighted_class_counts.cast(pl.Float64).to_numpy()
    labels = frontier.class_counts["label"].to_numpy()[np.lexsort((-weights, nodes))]
    ranks = np.arange(len(nodes)) - nodes.searchsorted(nodes)
    # The second of two classes would only reverse the order of the first.
    has_many_classes = frontier.distinct_classes[nodes] > 2
    is_used = (ranks == 0) | (has_many_classes & (ranks < _MAX_CATEGORY_ORDERINGS))
    ordering_labels = np.full((ranks[is_used].max() + 1, len(frontier)), -1, dtype=np.int32)
    ordering_labels[ranks[is_used], nodes[is_used]] = labels[is_used]
    return ordering_labels


def score_fixed_split(
    histogram: Histograms, is_left: np.ndarray, context: FitContext, *, is_numeric: bool
) -> CandidateSet:
    """Score the split of one histogram that has the rows `is_left` on its left, with no penalty."""
    counts = gather_rows(histogram.counts, np.argsort(~is_left, stable=True))
    counts = counts.with_columns(ordering="histogram")
    directions = _get_directions(histogram, context)
    sweep = Sweep(frontier=histogram.frontier, context=context, directions=directions)
    splits = sweep.score_splits(counts.lazy().with_row_index("row"))
    split = splits.filter("is_allowed", pl.col("row") == is_left.sum() - 1)
    table = collect_in_memory(split.with_columns(net_gain="gain").select(*CANDIDATES))
    if is_numeric:
        return CandidateSet(
            table, counts, partial(_assign_threshold_branches, has_null_branch=False)
        )
    return CandidateSet(table, counts, _assign_group_branches)


def _keep_best(splits: pl.LazyFrame, group: str, score: pl.Expr) -> pl.LazyFrame:
    """Keep the first allowed split of each group whose score ties with the group's highest."""
    allowed_score = pl.when("is_allowed").then(score)
    best_score = pl.col("score").max().over(pl.col(group).set_sorted())
    return (
        splits.with_columns(score=allowed_score)
        .filter(pl.col("score") >= best_score - TIE_TOLERANCE)
        .filter(pl.col(group).ne_missing(pl.col(group).shift()))
    )


def _assign_threshold_branches(rows: SplitRows, *, has_null_branch: bool) -> Branches:
    counts = rows.counts
    is_null = counts["code"].to_numpy() == 0
    last_left_rows = np.flatnonzero(rows.is_left[:-1] & ~rows.is_left[1:])
    is_threshold = ~is_null[last_left_rows]
    branches = np.where(rows.is_left, LOW, HIGH)
    is_null_branch = is_null & (has_null_branch | ~is_threshold[rows.splits])
    ranks = np.where(is_null_branch, NULL_RANK, branches)
    branches[is_null] = MISSING

    low_rows = scatter_values(
        len(is_threshold),
        make_index_series(np.flatnonzero(is_threshold)),
        make_index_series(last_left_rows[is_threshold]),
    )
    high_rows = low_rows + 1
    bounds = make_null_bounds(len(is_threshold)).to_dict()
    for name in {"code", "ordinal"}.intersection(counts.columns):
        dtype = bounds[f"low_{name}"].dtype
        bounds[f"low_{name}"] = counts[name][low_rows].cast(dtype)
        bounds[f"high_{name}"] = counts[name][high_rows].cast(dtype)
    return Branches(_make_branch_counts(counts, branches, ranks), make_frame(**bounds))


def _assign_group_branches(rows: SplitRows) -> Branches:
    codes = rows.counts["code"].to_numpy()
    groups = rows.splits * 2 + ~rows.is_left
    first_codes = np.minimum.reduceat(codes, np.flatnonzero(np.diff(groups, prepend=-1)))
    ranks = np.where(first_codes == 0, NULL_RANK, first_codes)[groups]
    return Branches(
        counts=_make_branch_counts(rows.counts, codes, ranks),
        bounds=make_null_bounds(int(rows.splits[-1]) + 1),
    )


def _make_branch_counts(
    counts: pl.DataFrame, branches: np.ndarray, ranks: np.ndarray
) -> pl.DataFrame:
    return make_frame(
        node=counts["node"],
        branch=make_index_series(branches),
        rank=make_index_series(ranks),
        label=counts["label"],
        count=counts["count"],
    )
