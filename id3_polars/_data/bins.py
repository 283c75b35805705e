"""Bin edges for numeric features with many values: the quantiles of a sample of the rows.

The sample is the rows whose values have the lowest hashes, with equal rows merged. It is therefore
the same for any order or layout of the rows, and for a table and its summary with frequencies.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import Literal, Self

import polars as pl

from id3_polars._core.options import Options
from id3_polars._core.parallel import map_slices
from id3_polars._core.tuning import TUNING
from id3_polars._data.blocks import BlockDataset
from id3_polars._data.profile import DataProfile, filter_usable_rows
from id3_polars._data.row_weights import FREQUENCY, WEIGHT
from id3_polars._data.weights import WeightScale

#: A numeric feature with more distinct values has high cardinality. The default strategy bins it,
#: and the threshold penalty counts each of its rows as a distinct value.
HIGH_CARDINALITY = 1_024
APPROXIMATE_BIN_COUNT = 127
#: For dates and timestamps. With more, the tree would memorize single days of the past.
INSTANT_BIN_COUNT = 4

_DEEP_TREE = 12  # bins save time at large nodes, and most nodes below this depth are small

# The sample determines the edges, so a change to its size changes the trees.
_SAMPLE_ROWS_PER_BIN = 8
_MIN_SAMPLE_ROWS = 2**14
_OVERSAMPLING = 1.2  # so that one pass nearly always finds enough rows
# 2^64 divided by the golden ratio, as in Fibonacci hashing.
_HASH_MULTIPLIER = pl.Series([0x9E3779B97F4A7C15], dtype=pl.UInt64)
_NULL_HASH = 2**61 - 1


@dataclass(frozen=True, kw_only=True)
class Binning:
    """Which numeric features are binned, and what the bins are for.

    The `mode` is one of:

    - "exact": the bins only speed up the search for the best threshold of all.
    - "approximate": the edges are the candidate thresholds, and a sharp one is refined.
    - "fixed": the edges are the only thresholds.
    """

    mode: Literal["exact", "approximate", "fixed"]
    max_unbinned_values: int
    bin_count: int

    def is_coarse_instant(self, dtype: pl.DataType) -> bool:
        """Return whether a feature of this dtype gets only INSTANT_BIN_COUNT bins."""
        return self.mode == "approximate" and isinstance(dtype, pl.Date | pl.Datetime)

    @classmethod
    def from_options(cls, options: Options, row_count: int, *, is_exact: bool) -> Self:
        if options.max_bins:
            return cls(
                mode="fixed", max_unbinned_values=options.max_bins, bin_count=options.max_bins
            )
        if not is_exact:
            return cls(
                mode="approximate",
                max_unbinned_values=HIGH_CARDINALITY,
                bin_count=APPROXIMATE_BIN_COUNT,
            )
        return cls(
            mode="exact",
            max_unbinned_values=_choose_max_unbinned_values(options, row_count),
            bin_count=_choose_exact_bin_count(options, row_count),
        )


def _choose_max_unbinned_values(options: Options, row_count: int) -> int:
    if row_count <= TUNING.max_unbinned_rows:
        return TUNING.max_unbinned_rows
    is_deep = options.max_depth is None or options.max_depth > _DEEP_TREE
    return TUNING.max_unbinned_values_if_deep if is_deep else TUNING.max_unbinned_values


def _choose_exact_bin_count(options: Options, row_count: int) -> int:
    """More bins cost more at every node, and leave fewer values to count at the large nodes."""
    if options.max_depth == 1:  # there is only the root
        factor = 6.0
    elif options.criterion == "gain_ratio":  # it needs the exact threshold of every feature
        factor = 1.0
    else:
        factor = 1 / 6
    bin_count = int(max(factor * math.isqrt(row_count), row_count / 8_000))
    minimum, maximum = TUNING.exact_bin_count_range
    return min(max(bin_count, minimum), maximum)


def draw_sample(
    dataset: BlockDataset, key_factors: Mapping[str, int], bin_count: int, profile: DataProfile
) -> pl.DataFrame:
    """Return enough distinct rows, with their frequencies, to place `bin_count` bins.

    `key_factors` has the columns to sample, each with a factor that is applied before hashing.
    """
    sample_size = max(_SAMPLE_ROWS_PER_BIN * bin_count, _MIN_SAMPLE_ROWS)
    fraction = _OVERSAMPLING * sample_size / profile.row_count
    while True:
        sample_block = partial(
            _sample_block,
            key_factors=key_factors,
            fraction=fraction,
            sample_size=sample_size,
            scale=WeightScale.from_weights(profile.frequencies, profile.row_count),
        )
        merge = partial(_merge_samples, sample_size=sample_size)
        sample: pl.DataFrame = dataset.map_reduce(sample_block, merge)
        if sample.height == sample_size or fraction >= 1:
            return sample
        fraction *= 16  # many rows are duplicates


def find_quantile_gaps(
    sample: pl.DataFrame, key: str, bin_count: int, *, finer_tails: bool
) -> pl.LazyFrame:
    """Return the values `low` and `high` on either side of each edge between two bins."""
    value = pl.col("value")
    weight = pl.col(WEIGHT)
    # A value that outweighs a bin gets one bin, and the other values share the remaining bins.
    heaviest = weight.top_k(bin_count).sort(descending=True)
    remaining = (weight.sum() - heaviest.cum_sum() + heaviest).cast(pl.Float64)
    bin_weight = (remaining / (bin_count - pl.int_range(remaining.len()))).min()
    rank = (weight.cast(pl.Float64) / bin_weight).clip(upper_bound=1.0).cum_sum()
    if finer_tails:  # rare causes lie at the extremes; this is the scale function of t-digest
        rank = ((2 * rank / rank.max() - 1).arcsin() / math.pi + 0.5) * bin_count
    middle_rank = (pl.col("rank") + pl.col("rank").shift(fill_value=0.0)) / 2
    return (
        sample.lazy()
        .select(value=pl.col(key), weight=weight)
        .drop_nulls()
        .sort("value")
        .group_by("value", maintain_order=True)
        .agg(weight.sum())
        .with_columns(rank=rank)
        .with_columns(bin=middle_rank.floor().clip(upper_bound=bin_count - 1))
        .select(low=value, high=value.shift(-1), is_edge=pl.col("bin").shift(-1) > pl.col("bin"))
        .filter("is_edge")
    )


def hash_rows(rows: pl.DataFrame) -> pl.Series:
    """Hash integer columns. Polars' own hash changes between versions, and the trees must not."""
    # A row of zeros, the likeliest to be frequent, hashes to zero and so is in every sample.
    hashes = pl.zeros(rows.height, pl.UInt64, eager=True)
    for column in rows:
        values = column.cast(pl.UInt64, wrap_numerical=True)
        if values.has_nulls():
            values = values.fill_null(_NULL_HASH)
        hashes = _mix_bits(hashes + values)
    return _mix_bits(hashes)


def is_sampled(hashes: pl.Series, fraction: float) -> pl.Series:
    """Return a mask that selects about `fraction` of the distinct hashes."""
    return hashes <= pl.Series([min(int(fraction * 2**64), 2**64 - 1)], dtype=pl.UInt64)


def _mix_bits(hashes: pl.Series) -> pl.Series:
    # A product carries bits only upward, and round floats have no low bits.
    return (hashes ^ (hashes // 2**32)) * _HASH_MULTIPLIER


def _sample_block(
    block: pl.DataFrame,
    key_factors: Mapping[str, int],
    fraction: float,
    sample_size: int,
    scale: WeightScale,
) -> pl.DataFrame:
    block = filter_usable_rows(block)
    hashed_columns = [
        block[key] if factor == 1 else block[key].cast(pl.Int64) * factor
        for key, factor in key_factors.items()
    ]
    hashes = map_slices(hash_rows, pl.DataFrame(hashed_columns))
    rows = block.with_columns(hash=hashes).filter(is_sampled(hashes, fraction))
    key = FREQUENCY if FREQUENCY in block.columns else WEIGHT
    weight = scale.to_counts(rows[key]) if key in block.columns else pl.lit(1, pl.Int64)
    sample = rows.select("hash", *key_factors).with_columns(weight=weight)
    return _merge_samples([sample], sample_size)


def _merge_samples(samples: list[pl.DataFrame], sample_size: int) -> pl.DataFrame:
    merged = pl.concat(samples).with_columns(pl.col(WEIGHT).sum().over("hash"))
    return merged.filter(merged["hash"].is_first_distinct()).sort("hash").head(sample_size)
