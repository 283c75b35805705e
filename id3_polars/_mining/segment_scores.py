"""Scoring segments, and all their refinements by one more condition.

A segment's *evidence* is its row count times the Kullback-Leibler divergence of its rate from a
baseline rate, in bits: a log-likelihood ratio. By chance it reaches `b` bits with a probability
below 2^-b. Each condition has an MDL *penalty*, the bits that identify it among all the conditions
tried, which corrects for multiple testing. A segment's *score* is its evidence less its penalty.
"""

import math
from collections.abc import Sequence

import polars as pl

from id3_polars._core.entropy import compute_entropy_term
from id3_polars._data.encoding import ColumnEncoding, TableEncoding
from id3_polars._mining.segment_counts import Segment, SegmentCounter, SegmentCounts, make_segment
from id3_polars._rules.conditions import OP, Condition
from id3_polars._rules.features import NULL_CODE

type SegmentScores = dict[Segment, float]

#: Added to each condition's penalty, so that fewer than 1 in 2^this searches find a false segment.
SIGNIFICANCE_BITS = 4
#: Adjacent thresholds select almost the same rows, so more than this add no independent tests.
MAX_INDEPENDENT_THRESHOLDS = 64
#: In a large table a negligible effect is significant, so each condition also costs this
#: proportion of the evidence.
RELATIVE_PENALTY = 0.02
#: Scores are rounded, so that ties are broken by feature and value and not by rounding error.
_SCORE_DECIMALS = 6

#: A `segment` index with one more condition, or unchanged where `feature` is null. `support` and
#: `hits` are numbers of observations.
_CANDIDATE_SCHEMA = pl.Schema(
    {
        "segment": pl.UInt32(),
        "feature": pl.UInt32(),
        "op": OP,
        "code": pl.UInt32(),
        "support": pl.Float64(),
        "hits": pl.Float64(),
    }
)
#: Candidates with equal values in these columns differ only in their threshold or category.
_CANDIDATE_GROUP = ["segment", "feature", "op"]


def build_evidence_expr(baseline: float) -> pl.Expr:
    """Return the evidence that `hits` / `support` differs from `baseline`, in either direction."""
    rate = pl.col("hits") / pl.col("support")
    cross_entropy = -rate.x_log_y(baseline, base=2) - (1 - rate).x_log_y(1 - baseline, base=2)
    return pl.col("support") * (
        cross_entropy - compute_entropy_term(rate) - compute_entropy_term(1 - rate)
    )


def compute_total_evidence(
    counts: Sequence[SegmentCounts], baseline: float, encoding: TableEncoding
) -> float:
    schema = dict.fromkeys(SegmentCounts._fields, pl.Float64)
    observations = pl.DataFrame(counts, schema, orient="row") / encoding.scale.observation_count
    return float(observations.select(build_evidence_expr(baseline).sum()).item())


def compute_penalties(encoding: TableEncoding) -> list[float]:
    """Return, for each feature, the penalty in bits of one threshold or one listed category."""
    feature_bits = SIGNIFICANCE_BITS + math.log2(len(encoding.features))
    return [
        feature_bits + math.log2(_count_possible_conditions(feature))
        for feature in encoding.features
    ]


def _count_possible_conditions(feature: ColumnEncoding) -> int:
    if feature.numeric:
        return 2 * min(feature.width, MAX_INDEPENDENT_THRESHOLDS)
    return 2 * max(len(feature.codes), 1)


class Refinements:
    """Some segments, unchanged and with each added condition, scored against each baseline."""

    def __init__(
        self, counter: SegmentCounter, segments: Sequence[Segment], baselines: Sequence[float]
    ) -> None:
        self._segments = segments
        self._penalties = compute_penalties(counter.encoding)
        self._strongest: dict[float, list[pl.DataFrame]] = {baseline: [] for baseline in baselines}
        # Each batch is reduced before the next is counted, which bounds memory on wide tables.
        for features in counter.batch_features(len(segments)):
            histograms = counter.compute_histograms(segments, features)
            candidates = _list_candidates(histograms, counter.encoding, features.start)
            for baseline, batches in self._strongest.items():
                batches.append(_select_strongest(candidates, baseline))

    def select_best(self, baseline: float, per_segment: int) -> SegmentScores:
        """Return the scores of the `per_segment` best refinements of each segment."""
        penalty = pl.lit(pl.Series(self._penalties)).gather("feature").fill_null(0.0)
        best = (
            pl.concat(self._strongest[baseline])
            .lazy()
            .unique(_CANDIDATE_GROUP)  # every batch has the unchanged segments
            .sort(penalty - pl.col("evidence"), *_CANDIDATE_GROUP)
            .filter(pl.int_range(pl.len()).over("segment") < per_segment)
            .collect(engine="in-memory")
        )
        scores = {}
        for row in best.iter_rows(named=True):
            segment = self._segments[row["segment"]]
            if row["feature"] is not None:
                condition = Condition(row["feature"], row["op"], (row["code"],))
                segment = _add_condition(segment, condition)
            scores[segment] = self._compute_score(segment, row["evidence"])
        return scores

    def _compute_score(self, segment: Segment, evidence: float) -> float:
        penalty = sum(
            self._penalties[condition.feature] * len(condition.codes) for condition in segment
        )
        return round(evidence * (1 - RELATIVE_PENALTY) ** len(segment) - penalty, _SCORE_DECIMALS)


def _add_condition(segment: Segment, added: Condition) -> Segment:
    """Return the segment with `added`, and without the conditions that `added` implies."""
    retained = []
    for condition in segment:
        if condition.feature != added.feature or {condition.op, added.op} == {">", "<="}:
            retained.append(condition)
        elif condition.op == added.op == "not in":
            added = added.intersect_with(condition)
    return make_segment([*retained, added])


def _select_strongest(candidates: pl.DataFrame, baseline: float) -> pl.DataFrame:
    """Keep the candidate with the most evidence for each segment, feature and operator.

    Otherwise the best refinements would all be adjacent thresholds of one feature.
    """
    return (
        candidates.lazy()
        .filter(pl.col("hits") > 0, pl.col("hits") >= baseline * pl.col("support"))
        .with_columns(evidence=build_evidence_expr(baseline).round(_SCORE_DECIMALS))
        .group_by(_CANDIDATE_GROUP)
        .agg(pl.col("code", "evidence").get(pl.col("evidence").arg_max()))
        .collect(engine="in-memory")
    )


def _list_candidates(
    histograms: pl.DataFrame, encoding: TableEncoding, any_feature: int
) -> pl.DataFrame:
    """Return a table of `_CANDIDATE_SCHEMA`, with each group's rows in the order of their codes.

    `any_feature` is one of the features in `histograms`; its sums are the segments' totals.
    """
    numeric_flags = pl.Series([feature.numeric for feature in encoding.features])
    is_threshold = numeric_flags[histograms["feature"]] & (histograms["code"] != NULL_CODE)
    counts = pl.col("support", "hits")
    code = pl.col("code")

    totals = histograms.lazy().filter(feature=any_feature).group_by("segment").agg(counts.sum())
    equal = histograms.filter(~is_threshold).lazy()
    unequal = equal.join(totals, on="segment", suffix="_total", maintain_order="left").with_columns(
        support=pl.col("support_total") - pl.col("support"),
        hits=pl.col("hits_total") - pl.col("hits"),
    )
    # The best threshold is next to a bin with hits. If hits are rare, that eliminates most bins.
    bins = histograms.filter(is_threshold).lazy().with_columns(has_hits=pl.col("hits") > 0)
    # One integer key is faster to partition by than two columns.
    histogram = pl.col("feature").cast(pl.UInt64) * 2**32 + pl.col("segment")
    at_most = bins.with_columns(counts.cum_sum().over(histogram))
    above = bins.with_columns(counts.cum_sum(reverse=True).over(histogram), code=code - 1)
    max_codes = pl.Series([feature.width - 1 for feature in encoding.features])
    by_operator = {
        "in": equal,
        "not in": unequal,
        ">": above.filter("has_hits", code != NULL_CODE),
        "<=": at_most.filter("has_hits", code != pl.lit(max_codes).gather("feature")),
    }
    refined = [frame.with_columns(op=pl.lit(op, OP)) for op, frame in by_operator.items()]
    return (
        pl.concat([*refined, totals], how="diagonal")
        .select(_CANDIDATE_SCHEMA.names())
        .cast(_CANDIDATE_SCHEMA)
        .with_columns(counts / encoding.scale.observation_count)
        .collect(engine="in-memory")
    )
