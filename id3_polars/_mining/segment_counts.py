"""Counting the rows of segments: the only part of subgroup discovery that reads rows.

A *hit* is a row of the class that the caller asked for.
"""

import operator
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce
from typing import NamedTuple, Self

import polars as pl

from id3_polars._data.blocks import BlockDataset
from id3_polars._data.encoding import NODE, TableEncoding
from id3_polars._data.key_counts import count_labels, merge_key_counts
from id3_polars._data.row_weights import WEIGHT
from id3_polars._data.selection import LABEL
from id3_polars._learner.context import FitContext
from id3_polars._learner.histograms import HistogramLayout, count_block
from id3_polars._rules.conditions import Condition

#: A conjunction. Its conditions are sorted, so that equal segments compare equal and ties between
#: segments are broken by feature and value.
type Segment = tuple[Condition, ...]

#: The label of a hit after `_binarize_labels`. All other rows have label 0.
_HIT_LABEL = 1
_LABEL_COUNT = 2


def make_segment(conditions: Iterable[Condition]) -> Segment:
    return tuple(sorted(conditions))


class SegmentCounts(NamedTuple):
    """Counts in the integer units of the encoding's `WeightScale`."""

    support: int
    hits: int

    @property
    def rate(self) -> float:
        return self.hits / self.support


@dataclass(frozen=True, eq=False, kw_only=True)
class SegmentCounter:
    """Counts the rows of a dataset that belong to none of the `excluded` segments."""

    dataset: BlockDataset
    encoding: TableEncoding
    max_histogram_rows: int
    excluded: tuple[Segment, ...] = ()

    @classmethod
    def from_context(cls, context: FitContext, label: int) -> Self:
        """Create a counter whose hits are the rows of class `label`. This relabels the dataset."""
        context.dataset.map_blocks(partial(_binarize_labels, label=label))
        return cls(
            dataset=context.dataset,
            encoding=context.encoding,
            max_histogram_rows=context.budget.max_count_table_rows,
        )

    def exclude_segment(self, segment: Segment) -> Self:
        return replace(self, excluded=(*self.excluded, segment))

    def count_rows(self, segment: Segment = ()) -> SegmentCounts:
        """Count the rows of `segment`. The empty segment matches every row."""
        count_block_labels = partial(_count_segment_labels, matcher=self._make_matcher([segment]))
        counts = self.dataset.map_reduce(count_block_labels, merge_key_counts)
        return SegmentCounts(
            support=int(counts["count"].sum()),
            hits=int(counts.filter(key=_HIT_LABEL)["count"].sum()),
        )

    def batch_features(self, segment_count: int) -> Iterator[range]:
        """Split the feature indices so that the histograms of one batch fit the memory limit."""
        start = 0
        batch_rows = 0
        for index, feature in enumerate(self.encoding.features):
            feature_rows = segment_count * min(
                feature.width * _LABEL_COUNT, self.encoding.row_count
            )
            if index > start and batch_rows + feature_rows > self.max_histogram_rows:
                yield range(start, index)
                start = index
                batch_rows = 0
            batch_rows += feature_rows
        yield range(start, len(self.encoding.features))

    def compute_histograms(
        self, segments: Sequence[Segment], features: Sequence[int]
    ) -> pl.DataFrame:
        """Return the `support` and `hits` of each `segment` index, `feature` and occurring `code`.

        The rows of one segment and feature are adjacent, in the order of their codes.
        """
        counts = _count_codes(self.dataset, self.encoding, self._make_matcher(segments), features)
        keys = ("segment", "feature", "code")
        count = pl.col("count")
        # A code has one row for label 0 and then one for the hits. Either can be absent.
        repeats_code = pl.all_horizontal(pl.col(keys) == pl.col(keys).shift()).fill_null(False)
        return (
            counts.lazy()
            .with_columns(repeats_code=repeats_code)
            .with_columns(
                support=count + count.shift(fill_value=0) * pl.col("repeats_code"),
                hits=count * (pl.col("label") == _HIT_LABEL),
            )
            .filter(~pl.col("repeats_code").shift(-1, fill_value=False))
            .select(*keys, "support", "hits")
            .collect(engine="in-memory")
        )

    def _make_matcher(self, segments: Sequence[Segment]) -> _SegmentMatcher:
        column_keys = [feature.column.key for feature in self.encoding.features]
        return _SegmentMatcher(column_keys, segments, self.excluded)


@dataclass(frozen=True)
class _SegmentMatcher:
    """Selects each segment's rows in a block. It holds no rows, so Spark can serialize it."""

    column_keys: Sequence[str]
    segments: Sequence[Segment]
    excluded: Sequence[Segment]

    def compute_masks(self, block: pl.DataFrame) -> list[pl.Series]:
        all_rows = block[LABEL].is_not_null()
        conditions = {
            condition for segment in (*self.segments, *self.excluded) for condition in segment
        }
        condition_masks = {
            condition: condition.match_codes(block[self.column_keys[condition.feature]])
            for condition in conditions
        }

        def match_segment(segment: Segment) -> pl.Series:
            masks = (condition_masks[condition] for condition in segment)
            return reduce(operator.and_, masks, all_rows)

        exclusions = (~match_segment(segment) for segment in self.excluded)
        remaining = reduce(operator.and_, exclusions, all_rows)
        return [remaining & match_segment(segment) for segment in self.segments]


def _binarize_labels(block: pl.DataFrame, label: int) -> pl.DataFrame:
    return block.with_columns((block[LABEL] == label).cast(pl.UInt8))


def _count_segment_labels(block: pl.DataFrame, matcher: _SegmentMatcher) -> pl.DataFrame:
    (mask,) = matcher.compute_masks(block)
    return count_labels(_select_counted_columns(block, []).filter(mask))


def _select_counted_columns(block: pl.DataFrame, column_keys: Sequence[str]) -> pl.DataFrame:
    """Keep only these features, the label and the weight, so that a filter copies no others."""
    weight = [WEIGHT] if WEIGHT in block.columns else []
    return block[[*column_keys, LABEL, *weight]]


def _count_codes(
    dataset: BlockDataset,
    encoding: TableEncoding,
    matcher: _SegmentMatcher,
    features: Sequence[int],
) -> pl.DataFrame:
    """Return the `count` of each `segment`, `feature`, `code` and `label` that occurs.

    The rows of one segment and feature are adjacent, and sorted by code and then by label.
    """
    layout = HistogramLayout.from_encoding(encoding, features, len(matcher.segments))
    layout = replace(layout, class_count=_LABEL_COUNT)
    column_keys = [matcher.column_keys[index] for index in features]

    def count_segments(block: pl.DataFrame) -> pl.DataFrame:
        # Segments overlap. Counting one at a time keeps only one filtered copy in memory.
        rows = _select_counted_columns(block, column_keys)
        counts = [
            count_block(
                rows.filter(mask).with_columns(pl.lit(index, pl.UInt32).alias(NODE)), layout
            )
            for index, mask in enumerate(matcher.compute_masks(block))
        ]
        return pl.concat(counts).sort("key")

    counts = layout.decode_keys(dataset.map_reduce(count_segments, merge_key_counts))
    feature = pl.Series(layout.histogram_features, dtype=pl.UInt32)[counts["histogram"]]
    return counts.select("code", "label", "count", segment="node", feature=feature)
