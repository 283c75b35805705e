"""Choosing a readable threshold among those that split the training rows identically."""

import math
from collections.abc import Iterable

import polars as pl

from id3_polars._core.dtypes import (
    from_ordinals,
    get_max_finite_ticks,
    get_ticks_per_day,
    to_ordinals,
)

_MAX_MIDPOINT_DIGITS = 4  # significant digits
_UNITS_PER_DAY = (1, 24, 1_440, 86_400, 86_400_000)  # days, hours, minutes, seconds, milliseconds


def choose_thresholds(low: pl.Series, high: pl.Series, dtype: pl.DataType) -> pl.Series:
    """For ordinals `low < high`, return the ordinal of a readable `t` with `low <= t < high`.

    That is the midpoint if it has few digits, and otherwise the roundest value in the interval.
    """
    if dtype.is_float():
        # Through text, Float32 1.9 becomes the decimal 1.9 and not 1.899999976.
        bounds = (
            from_ordinals(ordinals, dtype).cast(pl.String).cast(pl.Float64)
            for ordinals in (low, high)
        )
        values = [_choose_float(*interval) for interval in zip(*bounds, strict=True)]
        thresholds = to_ordinals(pl.Series(values, dtype=pl.Float64).cast(dtype)).cast(low.dtype)
        return thresholds.zip_with((low <= thresholds) & (thresholds < high), low)
    intervals = list(zip(low.to_list(), high.to_list(), strict=True))
    if not dtype.is_temporal():
        return pl.Series([_choose_integer(*interval) for interval in intervals], dtype=low.dtype)
    day_ticks = get_ticks_per_day(dtype)
    if isinstance(dtype, pl.Datetime | pl.Date):
        max_ticks = get_max_finite_ticks(dtype)
        intervals = [_clamp_infinite_bounds(*bounds, max_ticks, day_ticks) for bounds in intervals]
    steps = [day_ticks // units for units in _UNITS_PER_DAY if day_ticks >= units] + [1]
    return pl.Series(
        [_choose_multiple(*interval, steps) for interval in intervals], dtype=low.dtype
    )


def _clamp_infinite_bounds(
    low: int, high: int, max_ticks: float, day_ticks: int
) -> tuple[int, int]:
    """Replace an infinite date or timestamp by the one a day from the other bound."""
    if low < -max_ticks and high > max_ticks:
        return 0, day_ticks
    if low < -max_ticks <= high:
        return high - day_ticks, high
    if low <= max_ticks < high:
        return low, low + day_ticks
    return low, high


def _choose_float(low: float, high: float) -> float:
    if high == math.inf:
        return low if low > -math.inf else 0.0
    if low == -math.inf:
        low = high - max(abs(high), 1.0)
    midpoint = low / 2 + high / 2
    width = high - low
    if not 0 < width < 1e300:
        return midpoint if width < math.inf else 0.0
    rounded_midpoint = float(f"{midpoint:.{_MAX_MIDPOINT_DIGITS}g}")
    if abs(rounded_midpoint - midpoint) <= width * 1e-9:
        return rounded_midpoint
    # The interval holds at most one multiple of a wider step, and some of the next smaller step.
    decimals = -math.ceil(math.log10(width))
    candidates = (round(midpoint, decimals + extra_decimals) for extra_decimals in range(3))
    return next((value for value in candidates if low <= value < high), low)


def _choose_integer(low: int, high: int) -> int:
    midpoint = (low + high) // 2
    if len(str(abs(midpoint)).rstrip("0")) <= _MAX_MIDPOINT_DIGITS:
        return midpoint
    exponents = range(len(str(high - low)), -1, -1)
    return _choose_multiple(low, high, (10**exponent for exponent in exponents))


def _choose_multiple(low: int, high: int, steps: Iterable[int]) -> int:
    """Return the multiple nearest the midpoint, of the first step that has one in the interval."""
    candidates = ((low + high - 1 + step) // (2 * step) * step for step in steps)
    return next(value for value in candidates if low <= value < high)
