"""Reducing the root's histograms to the small profile that `drift` compares new rows with.

A model file may be shared more widely than its training data, so a profile has no rare value. A
category is listed only if it is frequent. A bin edge either encloses a frequent value, or is a
round number within a range of several rows. The minimum and the maximum are not stored.
"""

from functools import partial

import numpy as np
import polars as pl

from id3_polars._data.encoding import ColumnEncoding
from id3_polars._data.key_counts import merge_key_counts
from id3_polars._data.row_weights import FREQUENCY, WEIGHT
from id3_polars._learner.context import FitContext
from id3_polars._learner.histograms import HistogramLayout, Histograms, count_block
from id3_polars._rules.provenance import FeatureProfile

_MIN_FREQUENT_ROWS = 10
_MAX_CATEGORIES = 20
_DECILE_COUNT = 10
#: The deciles, and two tail quantiles that expose a change to only the extreme values.
_QUANTILES = np.array([0.02, *np.arange(1, _DECILE_COUNT) / _DECILE_COUNT, 0.98])
_ROUNDING_PROPORTION = 0.012  # rounding an edge moves it past at most this proportion of the rows
_MIN_ROUNDING_ROWS = 2
_RELATIVE_MARGIN = 1e-6  # around a frequent float; wider than the rounding error of Float32
_ZERO_MARGIN = 1e-30
_INTEGER_MARGIN = 1e-3


def build_feature_profiles(
    root_histograms: Histograms, context: FitContext
) -> dict[str, FeatureProfile]:
    encoding = context.encoding
    layout = root_histograms.layout
    table = root_histograms.counts
    codes = table["code"].to_numpy()
    counts = table["count"].cast(pl.Float64).to_numpy()
    row_counts = _count_rows(layout, context) if encoding.has_importance else None
    # With several roots, each has a copy of the rows, so only the first is read.
    first_histograms = np.arange(len(layout.features), dtype=np.uint32) * len(layout.nodes)
    starts, stops = (
        table["histogram"].to_numpy().searchsorted([first_histograms, first_histograms + 1])
    )
    profiles = {}
    for index, start, stop in sorted(zip(layout.features, starts, stops, strict=True)):
        feature = encoding.features[index]
        code_counts = np.bincount(codes[start:stop], counts[start:stop], feature.width)
        code_counts /= encoding.scale.observation_count
        capped_counts = code_counts
        if row_counts is not None:  # a large weight must not make a rare value frequent
            code_rows = np.bincount(codes[start:stop], row_counts[start:stop], feature.width)
            caps = np.where(code_rows < _MIN_FREQUENT_ROWS, code_rows, np.inf)
            capped_counts = np.minimum(code_counts, caps)
        is_numeric = feature.numeric and not feature.column.enum_dtype
        summarize = _summarize_numbers if is_numeric else _summarize_categories
        values, value_counts = summarize(feature, code_counts[1:], capped_counts[1:])
        all_counts = np.concat([code_counts[:1], value_counts])
        profiles[feature.column.name] = FeatureProfile(
            numeric=is_numeric, values=values, counts=all_counts.round(6).tolist()
        )
    return profiles


def _count_rows(layout: HistogramLayout, context: FitContext) -> np.ndarray:
    """Return the root's counts without `weight`. They are exact below _MIN_FREQUENT_ROWS."""
    count = partial(_count_block_rows, layout=layout)
    key_counts = context.dataset.map_reduce(count, merge_key_counts)
    return key_counts["count"].to_numpy()


def _count_block_rows(block: pl.DataFrame, layout: HistogramLayout) -> pl.DataFrame:
    if FREQUENCY not in block.columns:
        return count_block(block.drop(WEIGHT), layout)
    row_count = pl.col(FREQUENCY).clip(1, _MIN_FREQUENT_ROWS).cast(pl.Int64)
    return count_block(block.with_columns(row_count.alias(WEIGHT)), layout)


def _summarize_categories(
    feature: ColumnEncoding, counts: np.ndarray, capped_counts: np.ndarray
) -> tuple[list[object], np.ndarray]:
    """Return the most frequent categories, and the count of each and of all the others."""
    if feature.binned:  # an Enum with more levels than bins
        return [], counts.sum(keepdims=True)
    frequent = np.flatnonzero(capped_counts >= _MIN_FREQUENT_ROWS)
    indices = np.sort(frequent[np.argsort(-counts[frequent], kind="stable")[:_MAX_CATEGORIES]])
    values = [feature.sorted_values[index] for index in indices.tolist()]
    if enum_dtype := feature.column.enum_dtype:
        values = [enum_dtype.categories[level] for level in values]
    return values, np.append(counts[indices], np.delete(counts, indices).sum())


def _summarize_numbers(
    feature: ColumnEncoding, counts: np.ndarray, capped_counts: np.ndarray
) -> tuple[list[float], np.ndarray]:
    """Return the edges, which `capped_counts` determine, and the count of each bin."""
    points = _convert_to_floats(feature.sorted_values, feature.column.dtype)
    cumulative = counts.cumsum()
    if len(points) == 0 or not cumulative[-1]:
        return [], counts.sum(keepdims=True)
    # A frequent value counts as one decile, so that the other values still get several bins.
    largest = np.sort(capped_counts)[: -_DECILE_COUNT - 1 : -1]
    remaining = capped_counts.sum() - largest.cumsum() + largest
    decile_counts = remaining / (_DECILE_COUNT - np.arange(len(largest)))
    decile_count = max(decile_counts[largest > 0].min(), _MIN_FREQUENT_ROWS)
    ranks = np.minimum(capped_counts, decile_count).cumsum()

    with np.errstate(all="ignore"):  # infinite values give edges that are dropped below
        edges = _choose_round_edges(points, ranks, is_binned=feature.binned)
        if not feature.binned:
            edges = _enclose_frequent_values(edges, points, capped_counts >= decile_count, feature)
    edges = np.array(sorted(set(edges[np.isfinite(edges)].tolist())))
    if feature.binned:
        counts_below = np.interp(edges, points, cumulative[:-1])
    else:
        counts_below = np.concat([[0], cumulative])[points.searchsorted(edges, side="right")]
    bounds = np.concat([[0], counts_below, cumulative[-1:]])
    return edges.tolist(), bounds[1:] - bounds[:-1]


def _choose_round_edges(points: np.ndarray, ranks: np.ndarray, *, is_binned: bool) -> np.ndarray:
    """Return a round number near each quantile.

    `points` has the upper bound of each code, and `ranks` the cumulative count up to that bound.
    """
    total = ranks[-1]
    ranks = ranks[:-1]  # an edge lies between two codes
    if len(ranks) == 0:
        return ranks
    nearest = ((ranks[1:] + ranks[:-1]) / 2).searchsorted(_QUANTILES * total)
    edge_ranks = ranks[nearest]
    edge_ranks = edge_ranks[np.minimum(edge_ranks, total - edge_ranks) >= _MIN_FREQUENT_ROWS]
    tolerance = max(_ROUNDING_PROPORTION * total, _MIN_ROUNDING_ROWS)
    low = points[ranks.searchsorted(edge_ranks - tolerance)]
    high = points[ranks.searchsorted(edge_ranks + tolerance, side="right") - is_binned]
    step = 10 ** (np.ceil(np.log10(high - low)) - 1)
    return np.where(low < high, np.rint((low / 2 + high / 2) / step) * step, low)


def _enclose_frequent_values(
    edges: np.ndarray, points: np.ndarray, is_frequent: np.ndarray, feature: ColumnEncoding
) -> np.ndarray:
    """Give each frequent value a bin of its own, so that any shift moves its rows out."""
    values = points[is_frequent]
    if len(values) == 0:
        return edges
    if feature.column.dtype.is_float() or feature.column.dtype.is_decimal():
        margins = np.abs(values) * _RELATIVE_MARGIN + _ZERO_MARGIN
    else:
        margins = np.maximum(_INTEGER_MARGIN, np.spacing(np.abs(values)))
    above = points.searchsorted(edges, side="right").clip(1, len(points) - 1)
    is_redundant = is_frequent[above - 1] | is_frequent[above]
    return np.concat([edges[~is_redundant], values - margins, values + margins])


def _convert_to_floats(ordinals: pl.Series, dtype: pl.DataType) -> np.ndarray:
    """Return the values as Float64, and temporal values as ticks.

    `from_ordinals` runs a query, which would take longer than the rest of the profile.
    """
    if not dtype.is_float():
        return ordinals.cast(pl.Float64).to_numpy() / 10.0 ** getattr(dtype, "scale", 0)
    is_double = dtype == pl.Float64
    integers: np.ndarray = ordinals.to_numpy().astype(np.int64 if is_double else np.int32)
    magnitudes: np.ndarray = np.abs(integers).view(np.float64 if is_double else np.float32)
    return np.copysign(magnitudes, integers, dtype=np.float64)
