"""The first pass over the loaded rows: their number, their weights and their distinct values."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self, cast

import polars as pl

from id3_polars._data import blocks
from id3_polars._data.row_weights import FREQUENCY, WEIGHT, compute_effective_row_count
from id3_polars._data.selection import LABEL


def filter_usable_rows(block: pl.DataFrame) -> pl.DataFrame:
    """Keep the rows that have a class and a positive weight."""
    if block[LABEL].has_nulls():
        block = block.filter(block[LABEL].is_not_null())
    if WEIGHT in block.columns:
        has_weight = block[WEIGHT].cast(pl.Float64) > 0
        if not has_weight.all():
            block = block.filter(has_weight)
    return block


@dataclass(frozen=True, kw_only=True)
class WeightSummary:
    """Statistics of a column of positive numbers."""

    total: float
    maximum: float
    is_float: bool = False  #: whether the dtype is a float
    is_whole: bool = True  #: whether every value is a whole number

    @classmethod
    def from_values(cls, values: pl.Series) -> Self:
        floats = values.cast(pl.Float64)
        is_float = values.dtype.is_float()
        return cls(
            total=float(floats.sum()),
            maximum=cast(float | None, floats.max()) or 0.0,
            is_float=is_float,
            is_whole=not is_float or (floats == floats.floor()).all(),
        )

    @classmethod
    def merge_summaries(cls, summaries: list[Self]) -> Self:
        return cls(
            total=sum(summary.total for summary in summaries),
            maximum=max(summary.maximum for summary in summaries),
            is_float=summaries[0].is_float,
            is_whole=all(summary.is_whole for summary in summaries),
        )

    def count_total_bits(self, row_count: int) -> int:
        """Bound the bits of the total. Unlike `total`, this does not depend on the row order."""
        return math.frexp(self.maximum)[1] + row_count.bit_length()


@dataclass(frozen=True, kw_only=True)
class DataProfile:
    """Statistics of the usable rows. Mappings are indexed by `SourceColumn.key`."""

    row_count: int
    null_target_count: int
    invalid_weight_count: int  #: the number of weights that are negative, null or not finite
    weights: WeightSummary  #: of weight times frequency
    frequencies: WeightSummary
    has_importance: bool  #: whether the option `weight` is given
    caps: Mapping[str, int]  #: the maximum number of distinct values to collect for a column
    distinct_values: Mapping[str, pl.Series | None]  #: None for a column that exceeds its cap
    value_ranges: Mapping[str, range]  #: from the minimum to the maximum of each column in `caps`
    nullable_keys: frozenset[str]

    @property
    def effective_row_count(self) -> float:
        """The total frequency or the row count, whichever is greater."""
        return compute_effective_row_count(self.row_count, self.frequencies.total)

    @classmethod
    def from_block(cls, block: pl.DataFrame, caps: Mapping[str, int]) -> Self:
        usable_rows = filter_usable_rows(block)
        columns = usable_rows.to_dict()
        invalid_weight_count = 0
        weight_summary = WeightSummary(total=float(usable_rows.height), maximum=1.0)
        if WEIGHT in block.columns:
            weights = block[WEIGHT].filter(block[LABEL].is_not_null()).cast(pl.Float64)
            invalid_weight_count = len(weights) - int((weights.is_finite() & (weights >= 0)).sum())
            weight_summary = WeightSummary.from_values(usable_rows[WEIGHT])
        frequency_summary = weight_summary
        if FREQUENCY in block.columns:
            frequency_summary = WeightSummary.from_values(usable_rows[FREQUENCY])
        return cls(
            row_count=usable_rows.height,
            null_target_count=block[LABEL].null_count(),
            invalid_weight_count=invalid_weight_count,
            weights=weight_summary,
            frequencies=frequency_summary,
            has_importance=FREQUENCY in block.columns,
            caps=caps,
            distinct_values={
                key: blocks.find_distinct_values(columns[key], cap) for key, cap in caps.items()
            },
            value_ranges={key: _get_value_range(columns[key]) for key in caps},
            nullable_keys=frozenset(key for key, values in columns.items() if values.has_nulls()),
        )

    @classmethod
    def merge_profiles(cls, profiles: list[Self]) -> Self:
        caps = profiles[0].caps
        distinct_values = {
            key: blocks.merge_distinct_values(
                [profile.distinct_values[key] for profile in profiles], cap
            )
            for key, cap in caps.items()
        }
        value_ranges = {
            key: _merge_ranges([profile.value_ranges[key] for profile in profiles]) for key in caps
        }
        return cls(
            row_count=sum(profile.row_count for profile in profiles),
            null_target_count=sum(profile.null_target_count for profile in profiles),
            invalid_weight_count=sum(profile.invalid_weight_count for profile in profiles),
            weights=WeightSummary.merge_summaries([profile.weights for profile in profiles]),
            frequencies=WeightSummary.merge_summaries(
                [profile.frequencies for profile in profiles]
            ),
            has_importance=profiles[0].has_importance,
            caps=caps,
            distinct_values=distinct_values,
            value_ranges=value_ranges,
            nullable_keys=frozenset().union(*(profile.nullable_keys for profile in profiles)),
        )


def _get_value_range(values: pl.Series) -> range:
    minimum = cast(int | None, values.min())
    return range(0) if minimum is None else range(minimum, cast(int, values.max()) + 1)


def _merge_ranges(ranges: list[range]) -> range:
    """Return the smallest range that contains all of `ranges`."""
    nonempty_ranges = list(filter(None, ranges))
    return range(
        min((value_range.start for value_range in nonempty_ranges), default=0),
        max((value_range.stop for value_range in nonempty_ranges), default=0),
    )
