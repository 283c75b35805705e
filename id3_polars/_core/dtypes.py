"""The dtypes that a tree can test, and their conversion to integers and to text.

Every value that is not text has an *ordinal*: an integer that sorts as the value does. Comparing
ordinals is exact for every dtype, so the same code handles floats, decimals and dates.
"""

from decimal import Decimal

import polars as pl

from id3_polars._core.columns import get_column_expr
from id3_polars._core.series import collect_in_memory

_MAX_INT64_DIGITS = 18
_TICKS_PER_SECOND = {"ms": 10**3, "us": 10**6, "ns": 10**9}
_SECONDS_PER_DAY = 86_400
_MAX_CALENDAR_DAYS = 95_000_000  # Polars' calendar ends about 260,000 years from 1970
_TIME_FORMAT = "%H:%M:%S%.f"
_DATETIME_FORMAT = f"%Y-%m-%d {_TIME_FORMAT}"
_ZONED_DATETIME_FORMAT = f"{_DATETIME_FORMAT}%:z"


def is_text(dtype: pl.DataType) -> bool:
    """Return whether the values are strings. The Null dtype is treated as text."""
    return isinstance(dtype, pl.String | pl.Categorical | pl.Enum | pl.Null)


def is_ordered(dtype: pl.DataType) -> bool:
    """Return whether a column of `dtype` can be split by a threshold."""
    return (dtype.is_numeric() or dtype.is_temporal()) and dtype != pl.UInt128


def is_supported(dtype: pl.DataType) -> bool:
    """Return whether a column of `dtype` can be a feature or the target."""
    return is_text(dtype) or is_ordered(dtype) or dtype == pl.Boolean


def to_ordinal_expr(value: pl.Expr, dtype: pl.DataType) -> pl.Expr:
    """Convert `value` to its ordinal. NaN becomes null, and -0.0 equals 0.0."""
    if dtype == pl.Float64:
        return _convert_sign_magnitude(value.fill_nan(None).reinterpret(dtype=pl.Int64), pl.Int64())
    if dtype.is_float():
        bits = value.cast(pl.Float32).fill_nan(None).reinterpret(dtype=pl.Int32)
        return _convert_sign_magnitude(bits, pl.Int32())
    if dtype == pl.Boolean:
        return value.cast(pl.UInt8)
    if isinstance(dtype, pl.Decimal) and dtype.precision <= _MAX_INT64_DIGITS:
        return value.to_physical().cast(pl.Int64)
    return value.to_physical()


def to_ordinals(values: pl.Series) -> pl.Series:
    ordinal = to_ordinal_expr(pl.col("value"), values.dtype)
    return collect_in_memory(values.to_frame("value").lazy().select(ordinal)).to_series()


def from_ordinals(ordinals: pl.Series, dtype: pl.DataType) -> pl.Series:
    """Return the values of `dtype` that have these `ordinals`."""
    if dtype.is_float():
        integer_dtype = pl.Int64() if dtype == pl.Float64 else pl.Int32()
        float_dtype = pl.Float64 if dtype == pl.Float64 else pl.Float32
        bits = _convert_sign_magnitude(pl.first(), integer_dtype)
        query = ordinals.cast(integer_dtype).to_frame().lazy()
        values = bits.reinterpret(dtype=float_dtype).cast(dtype)
        return collect_in_memory(query.select(values)).to_series()
    if isinstance(dtype, pl.Decimal):
        decimals = [
            None if ordinal is None else Decimal(f"{ordinal}e-{dtype.scale}")
            for ordinal in ordinals
        ]
        return pl.Series(decimals, dtype=dtype)
    return (ordinals.cast(pl.Int64) if dtype.is_temporal() else ordinals).cast(dtype)


def _convert_sign_magnitude(bits: pl.Expr, dtype: pl.DataType) -> pl.Expr:
    """Convert a float's sign-magnitude bits to two's complement. This is its own inverse."""
    minimum = -(2**63) if dtype == pl.Int64 else -(2**31)
    return pl.when(bits < 0).then(pl.lit(minimum, dtype) - bits).otherwise(bits)


def increment_ordinals(ordinals: pl.Series) -> pl.Series:
    return ordinals + pl.Series([1], dtype=ordinals.dtype)  # an Int128 Series rejects a plain int


def prepend_null(values: pl.Series) -> pl.Series:
    """Return null followed by `values`, so that a code is an index into the result."""
    return pl.concat([pl.Series([None], dtype=values.dtype), values], rechunk=True)


def format_values(values: pl.Series) -> pl.Series:
    """Format `values` as short, lossless strings. Temporal values follow ISO 8601."""
    dtype = values.dtype
    if isinstance(dtype, pl.Datetime | pl.Date):
        return _format_dates(values)
    if dtype == pl.Time:
        return values.dt.to_string(_TIME_FORMAT)
    return values.dt.to_string("iso") if dtype == pl.Duration else values.cast(pl.String)


def _format_dates(values: pl.Series) -> pl.Series:
    """Format Date or Datetime `values`, including the infinite ones."""
    dtype = values.dtype
    ticks = pl.col("value").to_physical()
    is_infinite = ticks.cast(pl.Float64).abs() > get_max_finite_ticks(dtype)
    finite_value = pl.when(~is_infinite).then(pl.col("value"))
    if not isinstance(dtype, pl.Datetime):
        finite_text = finite_value.cast(pl.String)
    elif dtype.time_zone is None:
        finite_text = finite_value.dt.to_string(_DATETIME_FORMAT)
    else:
        # An ISO 8601 offset has no seconds, so historical local times that do are written in UTC.
        offset = finite_value.dt.base_utc_offset() + finite_value.dt.dst_offset()
        finite_text = (
            pl.when(offset.dt.total_seconds() % 60 == 0)
            .then(finite_value.dt.to_string(_ZONED_DATETIME_FORMAT))
            .otherwise(
                finite_value.dt.convert_time_zone("UTC").dt.to_string(_ZONED_DATETIME_FORMAT)
            )
        )
    infinite_text = pl.when(ticks > 0).then(pl.lit("infinity")).otherwise(pl.lit("-infinity"))
    text = pl.when(is_infinite).then(infinite_text).otherwise(finite_text)
    return values.to_frame("value").select(text.alias(values.name)).to_series()


def get_ticks_per_day(dtype: pl.DataType) -> int:
    """Return the length of a day in the ordinals of the temporal `dtype`."""
    if dtype == pl.Date:
        return 1
    return _SECONDS_PER_DAY * _TICKS_PER_SECOND[getattr(dtype, "time_unit", "ns")]


def get_max_finite_ticks(dtype: pl.DataType) -> float:
    """Return the largest finite ordinal of a date or timestamp; beyond it lies infinity."""
    return float(_MAX_CALENDAR_DAYS * get_ticks_per_day(dtype))


def find_class_index(label: object, classes: pl.Series) -> int | None:
    """Return the index of the class that equals `label`, or else is formatted as `label` is."""
    class_values = classes.to_list()
    if label in class_values:
        return class_values.index(label)
    label_text = str(label).lower() if classes.dtype == pl.Boolean else str(label)
    class_texts = format_values(classes).to_list()
    return class_texts.index(label_text) if label_text in class_texts else None


def nan_to_null(value: str | pl.Expr) -> pl.Expr:
    """Replace NaN by null in a column or an expression of any dtype."""
    expr = get_column_expr(value) if isinstance(value, str) else value
    return expr.pipe_with_dtype(_fill_nan_if_float)


def _fill_nan_if_float(expr: pl.Expr, dtype: pl.DataType) -> pl.Expr:
    return expr.fill_nan(None) if dtype.is_float() else expr
