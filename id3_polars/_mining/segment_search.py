"""Subgroup discovery by sequential covering: find the best segment, exclude its rows, and repeat.

Each segment must be significant among the rows that the earlier ones do not cover. A cause is
therefore listed once, and not again with every irrelevant condition that could be added to it.
One segment is found by a beam search that adds conditions, and then by hill climbing.
"""

from typing import NamedTuple

import polars as pl

from id3_polars._core.progress import ProgressReporter
from id3_polars._mining.segment_counts import Segment, SegmentCounter, SegmentCounts, make_segment
from id3_polars._mining.segment_scores import (
    SIGNIFICANCE_BITS,
    Refinements,
    SegmentScores,
    build_evidence_expr,
    compute_penalties,
    compute_total_evidence,
)
from id3_polars._rules.conditions import Condition

#: The number of segments that are refined at each depth. The time is proportional to it.
BEAM_WIDTH = 8
#: Longer segments are hard to read.
MAX_CONDITIONS = 5
#: Conditions can be uninformative alone and informative together, so the beam search reaches this
#: depth even if the score does not improve.
LOOKAHEAD_DEPTH = 2
#: A search can end in a duplicate or a merge, and then adds no result. This bounds the time.
MAX_SEARCHES_PER_RESULT = 3
#: Two segments are duplicates if each has more than this proportion of its hits in the other.
MAX_HIT_OVERLAP = 0.5


class CountedSegment(NamedTuple):
    segment: Segment
    counts: SegmentCounts  #: over the whole table


def find_segments(
    counter: SegmentCounter, top: int, progress: ProgressReporter
) -> list[CountedSegment]:
    """Return up to `top` segments, in descending order of evidence."""
    results: list[CountedSegment] = []
    uncovered = counter
    base_rate = counter.count_rows().rate
    for _ in range(MAX_SEARCHES_PER_RESULT * top):
        progress.report_segments(len(results), top)
        segment = _find_best_segment(uncovered, base_rate)
        if segment is None:
            break
        candidate = CountedSegment(segment, counter.count_rows(segment))
        uncovered = uncovered.exclude_segment(segment)
        if any(_is_duplicate(candidate, earlier, counter) for earlier in results):
            continue
        for index, earlier in enumerate(results):
            if merged := _merge_segments(earlier, candidate, uncovered, base_rate):
                results[index] = CountedSegment(merged, counter.count_rows(merged))
                uncovered = uncovered.exclude_segment(merged)
                break
        else:
            if len(results) == top:
                break
            results.append(candidate)
    return results


def _find_best_segment(uncovered: SegmentCounter, base_rate: float) -> Segment | None:
    """Return the best segment against `base_rate`, the whole table's rate, if one is significant.

    Strong segments raise that rate, and can mask a weak one. So the second choice is the best
    segment against the rate of the uncovered rows, provided that its rate exceeds `base_rate`.
    """
    totals = uncovered.count_rows()
    if not totals.hits:
        return None
    base_scores, uncovered_scores = _run_beam_search(uncovered, base_rate, totals.rate)
    if best := _run_hill_climbing(uncovered, base_scores, base_rate):
        return best
    if not uncovered.excluded:
        return None
    best = _run_hill_climbing(uncovered, uncovered_scores, totals.rate)
    if best is None:
        return None
    counts = uncovered.count_rows(best)
    evidence = compute_total_evidence([counts], base_rate, uncovered.encoding)
    return best if counts.rate > base_rate and evidence > SIGNIFICANCE_BITS else None


def _run_beam_search(
    counter: SegmentCounter, base_rate: float, uncovered_rate: float
) -> tuple[SegmentScores, SegmentScores]:
    """Return the best segments visited, scored against `base_rate` and against `uncovered_rate`."""
    base_scores: SegmentScores = {}
    uncovered_scores: SegmentScores = {}
    beam: list[Segment] = [()]
    expanded: set[Segment] = set()
    for depth in range(1, MAX_CONDITIONS + 1):
        refinements = Refinements(counter, beam, [base_rate, uncovered_rate])
        expanded.update(beam)
        previous_best = max(uncovered_scores.values(), default=0.0)
        # The lower rate guides the beam, because the first condition of a narrow segment has more
        # evidence against it.
        scores = refinements.select_best(uncovered_rate, per_segment=BEAM_WIDTH)
        uncovered_scores |= scores
        base_scores |= refinements.select_best(base_rate, per_segment=2)
        beam = [segment for segment in _rank_segments(scores) if segment not in expanded]
        beam = beam[:BEAM_WIDTH]
        if not beam or (depth > LOOKAHEAD_DEPTH and scores[beam[0]] <= previous_best):
            break
    return base_scores, uncovered_scores


def _run_hill_climbing(
    counter: SegmentCounter, scores: SegmentScores, baseline: float
) -> Segment | None:
    """Improve the best segment in `scores`, and return it if its score is positive.

    The beam search chose each condition before it knew the later ones. Here one condition at a
    time is removed or replaced, until the score stops improving.
    """
    previous = None
    while (best := next(iter(_rank_segments(scores)), None)) and best != previous:
        refinements = Refinements(counter, _list_generalizations(best), [baseline])
        scores = scores | refinements.select_best(baseline, per_segment=2)
        previous = best
    return best if best and scores[best] > 0 else None


def _rank_segments(scores: SegmentScores) -> list[Segment]:
    return sorted(scores, key=lambda segment: (-scores[segment], segment))


def _list_generalizations(segment: Segment) -> list[Segment]:
    """List the segments that lack one condition of `segment`, or one value of a "not in"."""
    generalizations = []
    for condition in segment:
        others = [other for other in segment if other != condition]
        generalizations.append(make_segment(others))
        if condition.op == "not in" and len(condition.codes) > 1:
            for removed_code in condition.codes:
                codes = tuple(code for code in condition.codes if code != removed_code)
                generalizations.append(make_segment([*others, condition._replace(codes=codes)]))
    return generalizations


def _is_duplicate(
    candidate: CountedSegment, earlier: CountedSegment, counter: SegmentCounter
) -> bool:
    """Test whether the segments overlap and differ only in thresholds, or share most hits."""
    shared_hits = counter.count_rows(candidate.segment + earlier.segment).hits
    if shared_hits and _strip_thresholds(candidate.segment) == _strip_thresholds(earlier.segment):
        return True
    return shared_hits > MAX_HIT_OVERLAP * max(candidate.counts.hits, earlier.counts.hits)


def _strip_thresholds(segment: Segment) -> list[Condition]:
    return [
        condition._replace(codes=()) if condition.operator.is_comparison else condition
        for condition in segment
    ]


def _merge_segments(
    earlier: CountedSegment, candidate: CountedSegment, uncovered: SegmentCounter, base_rate: float
) -> Segment | None:
    """Merge two segments that differ in one category and not in rate, or return None.

    The search itself tests single categories. If it tested sets, it would group a category whose
    rate is always high with one whose rate is high only under another condition, and miss that
    condition.
    """
    differing = set(earlier.segment) ^ set(candidate.segment)
    if len(differing) != 2:
        return None
    first, second = differing
    if first.feature != second.feature or {first.op, second.op} != {"in"}:
        return None
    encoding = uncovered.encoding
    penalty = compute_penalties(encoding)[first.feature]
    pooled_rate = SegmentCounts(
        support=earlier.counts.support + candidate.counts.support,
        hits=earlier.counts.hits + candidate.counts.hits,
    ).rate
    if compute_total_evidence([earlier.counts, candidate.counts], pooled_rate, encoding) > penalty:
        return None

    # Add every other category with a similar rate now, since each would take a search of its own.
    shared = make_segment(set(earlier.segment) & set(candidate.segment))
    similar = (
        uncovered.compute_histograms([shared], [first.feature])
        .with_columns(pl.col("support", "hits").cast(pl.Float64) / encoding.scale.observation_count)
        .filter(
            pl.col("hits") > base_rate * pl.col("support"),
            build_evidence_expr(base_rate) > penalty,
            build_evidence_expr(pooled_rate) <= penalty,
        )
    )
    codes = sorted({*first.codes, *second.codes, *similar["code"]})
    return make_segment([*shared, Condition(first.feature, "in", tuple(codes))])
