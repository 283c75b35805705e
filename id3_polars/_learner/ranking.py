"""Every feature's gain at the root, as a table."""

from dataclasses import replace

import polars as pl

from id3_polars._core.dtypes import format_values, from_ordinals
from id3_polars._core.entropy import TIE_TOLERANCE, compute_gain_ratio
from id3_polars._data.encoding import ColumnEncoding
from id3_polars._learner.candidates import THRESHOLD_BOUNDS
from id3_polars._learner.context import FitContext
from id3_polars._learner.histogram_cache import HistogramCounter
from id3_polars._learner.histograms import Histograms
from id3_polars._learner.split_selection import score_features
from id3_polars._learner.strategy import choose_strategy

_SCORES = pl.Schema(
    {
        "feature": pl.String,
        "kind": pl.String,
        "threshold": pl.String,
        "gain": pl.Float64,
        "net_gain": pl.Float64,
        "branch_entropy": pl.Float64,
    }
)


def build_ranking(context: FitContext) -> pl.DataFrame:
    """`context` has the textbook strategy; `net_gain` is that of the default strategy."""
    splits = {}
    net_gains = {}
    if context.feature_count:
        counter = HistogramCounter(context)
        (histograms,) = counter.count_frontier(counter.roots)
        splits = _find_best_splits(histograms, context).partition_by("feature", as_dict=True)
        default = choose_strategy(replace(context.options, prune="auto", group_values=None))
        default_context = replace(
            context, strategy=default.adapt_to_table(context.encoding.effective_row_count)
        )
        net_gains = dict(
            _find_best_splits(histograms, default_context)["feature", "net_gain"].rows()
        )

    rows = []
    for index, feature in enumerate(context.encoding.features):
        split = splits.get((index,))
        rows.append(
            {
                "feature": feature.column.name,
                "kind": "numeric" if feature.numeric else "categorical",
                "threshold": None if split is None else _format_threshold(feature, split),
                "gain": 0.0 if split is None else split["gain"].item(),
                "net_gain": net_gains.get(index, 0.0),
                "branch_entropy": 0.0 if split is None else split["branch_entropy"].item(),
            }
        )
    gain = pl.col("gain")
    separates = pl.col("branch_entropy") > 0
    tie_group = (gain.shift() - gain > TIE_TOLERANCE).fill_null(False).cum_sum()
    return (
        pl.DataFrame(rows, _SCORES)
        .with_row_index("position")
        .sort(gain, descending=True)
        # As in `fit`, the earlier of equal features comes first, if it can split the rows at all.
        .sort(tie_group, ~separates, "position")
        .select(
            "feature",
            gain,
            gain_ratio=compute_gain_ratio(gain, pl.col("branch_entropy")),
            kind="kind",
            threshold="threshold",
            separates=separates,
            net_gain="net_gain",
        )
    )


def _find_best_splits(histograms: Histograms, context: FitContext) -> pl.DataFrame:
    scores = score_features(histograms, context, refines_every_feature=True)
    if not len(scores.best_by_feature):
        return pl.DataFrame(schema=["feature", "net_gain"])
    return scores.build_splits(scores.best_by_feature).table


def _format_threshold(feature: ColumnEncoding, split: pl.DataFrame) -> str | None:
    if split["low_code"].has_nulls():
        return None
    ordinal = feature.choose_thresholds(*split[THRESHOLD_BOUNDS.names()])
    threshold = from_ordinals(ordinal, feature.column.dtype)
    levels = feature.column.enum_dtype
    return str((levels.categories[threshold] if levels else format_values(threshold)).item())
