"""Weights as fixed-point integers, so that sums are exact in any order and on any engine.

The learner has one integer, the *count*, for each group of rows. `min_samples_leaf` limits rows
and not importance, so with both options the low bits of a count hold the frequency. They add up
along with the weight above them, and change it by less than its own rounding to fixed point.
"""

import math
from dataclasses import dataclass, replace
from typing import Self

import polars as pl

from id3_polars._core.entropy import TIE_TOLERANCE
from id3_polars._data.profile import DataProfile, WeightSummary
from id3_polars._data.row_weights import FREQUENCY, WEIGHT, compute_row_weight

CLASS_WEIGHT_BITS = 48  #: counts leave this many bits free for class weights to multiply them
_PACKED_CLASS_WEIGHT_BITS = 32  # the same, if the counts also hold frequencies
_COUNT_BITS = 125
_MAX_FREQUENCY_PRECISION = 32  # in bits, relative to the largest frequency
_MAX_EXACT_FLOAT_BITS = 53


@dataclass(frozen=True, kw_only=True)
class WeightScale:
    """The conversion between the user's weights and the learner's integer counts."""

    dtype: pl.DataType  #: of counts
    support_dtype: pl.DataType  #: of the user's sums of weights
    fractional: bool  #: whether the weights are scaled by `unit`
    unit: float  #: the weight of a count of 1; a power of two, so that scaling is exact
    row_weight: float  #: the weight that penalties take for one independent observation
    mean_count: float  #: the count of an average row of the table
    class_multipliers: pl.Series | None = None  #: by label, the class weights as integers

    frequency_bits: int = 0  #: the number of low bits of a count that hold the frequency
    frequency_unit: float = 1.0  #: the frequency of a 1 in those bits; a power of two
    #: `min_samples_leaf`, to compare with `extract_frequency`; 1 if it restricts nothing.
    min_leaf_frequency: int = 1
    min_leaf_count: float = 1.0  #: the count of that many average rows

    @classmethod
    def from_weights(cls, weights: WeightSummary, row_count: int, reserved_bits: int = 0) -> Self:
        """Choose the scale for `row_count` rows, whose counts leave `reserved_bits` unused."""
        total_bits = weights.count_total_bits(row_count)
        is_wide = weights.is_float or total_bits > 62
        unit = _choose_unit(total_bits + reserved_bits) if weights.is_float else 1.0
        return cls(
            dtype=pl.Int128() if is_wide else pl.Int64(),
            support_dtype=pl.Float64() if is_wide else pl.Int64(),
            fractional=weights.is_float,
            unit=unit,
            row_weight=1.0,
            mean_count=weights.total / row_count / unit,
        )

    @classmethod
    def from_profile(
        cls,
        profile: DataProfile,
        *,
        has_class_weights: bool = False,
        min_samples_leaf: float | None = None,
    ) -> Self:
        scale = replace(
            cls.from_weights(
                profile.weights, profile.row_count, CLASS_WEIGHT_BITS * has_class_weights
            ),
            row_weight=compute_row_weight(profile.weights.total, profile.effective_row_count),
        )
        if min_samples_leaf is None:
            return scale
        frequencies = profile.frequencies
        min_rows = min_samples_leaf
        if min_samples_leaf < 1:
            min_rows *= frequencies.total
        if frequencies.is_float or min_samples_leaf < 1:
            min_rows *= 1 - TIE_TOLERANCE  # as 0.1 + 0.2 reaches 0.3
        if min_rows <= 1 and not frequencies.is_float:
            return scale
        if profile.has_importance:
            scale = scale._pack_frequencies(profile, _PACKED_CLASS_WEIGHT_BITS * has_class_weights)
        return scale._limit_leaves(min_rows, profile)

    @property
    def observation_count(self) -> float:
        """The count of one independent observation."""
        return self.row_weight / self.unit

    @property
    def weighted_count(self) -> pl.Expr:
        """The column `count`, multiplied by the class weight of the column `label`."""
        if self.class_multipliers is None:
            return pl.col("count")
        multiplier = pl.lit(self.class_multipliers).gather("label")
        return pl.col("count").cast(self.class_multipliers.dtype) * multiplier

    def to_counts(self, weights: pl.Series) -> pl.Series:
        return ((weights / self.unit).ceil() if self.fractional else weights).cast(self.dtype)

    def encode_weights(self, block: pl.DataFrame) -> pl.Series:
        """Return the count of each row of a block that has the column WEIGHT."""
        if not self.frequency_bits:
            return self.to_counts(block[WEIGHT])
        high_bits = _to_fixed_point(WEIGHT, self._packed_weight_unit) * self._frequency_modulus
        return block.select(high_bits + _to_fixed_point(FREQUENCY, self.frequency_unit)).to_series()

    def to_weight(self, count: pl.Expr) -> pl.Expr:
        """Convert counts back to the user's weights."""
        if self.frequency_bits:
            weight = (count // self._frequency_modulus).cast(pl.Float64) * self._packed_weight_unit
        else:
            weight = count.cast(pl.Float64) * self.unit if self.dtype == pl.Int128 else count
        return weight.cast(self.support_dtype)

    def extract_frequency(self, count: pl.Expr) -> pl.Expr:
        """Return the part of `count` that `min_samples_leaf` limits."""
        return count % self._frequency_modulus if self.frequency_bits else count

    def has_enough_rows(self, count: pl.Expr, leaf_count: int = 1) -> pl.Expr:
        """Return whether `count` has the rows that `leaf_count` leaves need."""
        minimum = pl.lit(leaf_count * self.min_leaf_frequency, self.dtype)
        return self.extract_frequency(count) >= minimum

    @property
    def _frequency_modulus(self) -> pl.Expr:
        return pl.lit(2**self.frequency_bits, pl.Int128)

    @property
    def _packed_weight_unit(self) -> float:
        return math.ldexp(self.unit, self.frequency_bits)

    def _pack_frequencies(self, profile: DataProfile, reserved_bits: int) -> Self:
        row_bits = profile.row_count.bit_length()
        magnitude_bits = math.frexp(profile.frequencies.maximum)[1]
        # The weight keeps at least half of the bits that the two sums leave.
        precision = min(_MAX_FREQUENCY_PRECISION, (_COUNT_BITS - reserved_bits) // 2 - row_bits)
        if not profile.frequencies.is_float:
            precision = min(precision, magnitude_bits)
        total_bits = profile.weights.count_total_bits(profile.row_count)
        unit = _choose_unit(total_bits + reserved_bits)
        return replace(
            self,
            dtype=pl.Int128(),
            support_dtype=pl.Float64()
            if total_bits > _MAX_EXACT_FLOAT_BITS
            else self.support_dtype,
            fractional=True,
            unit=unit,
            mean_count=profile.weights.total / profile.row_count / unit,
            frequency_bits=row_bits + precision,
            frequency_unit=math.ldexp(1.0, magnitude_bits - precision),
        )

    def _limit_leaves(self, min_rows: float, profile: DataProfile) -> Self:
        unit = self.frequency_unit if self.frequency_bits else self.unit
        max_frequency = 2**_COUNT_BITS if self.dtype == pl.Int128 else 2**62 - 1
        min_frequency = max(math.ceil(min(min_rows / unit, max_frequency)), 1)
        mean_weight = profile.weights.total / profile.frequencies.total
        return replace(
            self,
            min_leaf_frequency=min_frequency,
            min_leaf_count=min_frequency * unit * mean_weight / self.unit,
        )


def _choose_unit(required_bits: int) -> float:
    return math.ldexp(1.0, max(required_bits - _COUNT_BITS, -1000))


def _to_fixed_point(key: str, unit: float) -> pl.Expr:
    return (pl.col(key).cast(pl.Float64) / unit).ceil().cast(pl.Int128)
