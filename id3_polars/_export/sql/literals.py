"""Values as SQL literals that an engine reads back exactly, or else an error."""

import math
import re
from decimal import Decimal
from itertools import count

import polars as pl
from sqlglot import exp

from id3_polars._core.dtypes import format_values, is_text
from id3_polars._export.sql.dialects import Dialect

_INT64_RANGE = range(-(2**63), 2**63)
_DOUBLE_DIGITS = 15
_DECIMAL_DIGITS = 38
_MANTISSA_BITS = 53
_MAX_SHIFT = 62
_NEEDS_BACKSLASH = re.compile(r"[\\\x00-\x1f]")


class _UnsupportedValueError(Exception):
    """The arguments are a description of the value that the engine cannot hold, and a remedy."""


def build_literals(values: pl.Series, column: str, dialect: Dialect) -> list[exp.Expr]:
    """Build a literal for each of `values`. Errors name `column` as their origin."""
    try:
        literals = iter(_build_non_null_literals(values.drop_nulls(), dialect))
    except _UnsupportedValueError as error:
        subject, remedy = error.args
        raise dialect.build_error(
            f"{subject} in column {column!r}", f"{remedy} and fit again"
        ) from None
    return [exp.Null() if is_null else next(literals) for is_null in values.is_null()]


def floor_to_engine_precision(values: pl.Series, dialect: Dialect) -> pl.Series:
    """Round times down to the engine's finest unit; other dtypes are unchanged."""
    if not _is_finer_than_engine(values.dtype, dialect):
        return values
    return (values.to_physical() // 1000 * 1000).cast(values.dtype)


def build_cast(value: exp.Expr, type_name: str) -> exp.Expr:
    """Cast to `type_name` verbatim, as sqlglot's translations of types can lose a precision."""
    verbatim = exp.DataType(this=exp.DType.USERDEFINED, kind=type_name, nullable=False)
    return exp.Cast(this=value, to=verbatim)


def build_float_literal(value: float, dtype: pl.DataType, dialect: Dialect) -> exp.Expr:
    if not dialect.is_typed:
        return _build_exact_double(value)
    if math.isinf(value) and not dialect.supports_infinity:
        raise _UnsupportedValueError("infinity", "replace it with null or a finite number")
    type_name = dialect.types.double if dtype == pl.Float64 else dialect.types.single
    if dialect.name == "clickhouse":  # it parses a bare number exactly, but not a string
        return build_cast(_build_number(repr(value)), type_name)
    # A bare 0.1 is a decimal to most engines.
    text = repr(value).replace("inf", "Infinity").replace("nan", "NaN")
    return _build_typed_literal(text, type_name, dialect)


def _build_non_null_literals(values: pl.Series, dialect: Dialect) -> list[exp.Expr]:
    dtype = values.dtype
    if dtype.base_type().__name__ in dialect.unsupported_dtypes:
        raise _UnsupportedValueError(f"the type {dtype}", "cast the column to an integer")
    if is_text(dtype):
        return [_build_text_literal(value, dialect) for value in values]
    if dtype == pl.Boolean and dialect.is_typed:
        return [exp.Boolean(this=value) for value in values]
    if dtype == pl.Boolean or dtype.is_integer():
        return [_build_integer_literal(int(value), dialect) for value in values]
    if dtype.is_float():
        return [build_float_literal(value, dtype, dialect) for value in values]
    if isinstance(dtype, pl.Decimal):
        return [_build_decimal_literal(value, dtype, dialect) for value in values]
    if not floor_to_engine_precision(values, dialect).equals(values):
        raise _UnsupportedValueError(
            "fractions of a microsecond", "round the column to microseconds"
        )
    if isinstance(dtype, pl.Duration):
        return _build_duration_literals(values, dialect)
    return _build_temporal_literals(values, dialect)


def _get_nanosecond_type(dtype: pl.DataType, dialect: Dialect) -> str | None:
    types = dialect.types
    if dtype == pl.Time:
        return types.nanosecond_time
    if not isinstance(dtype, pl.Datetime) or dtype.time_unit != "ns":
        return None
    return types.nanosecond_zoned_timestamp if dtype.time_zone else types.nanosecond_timestamp


def _is_finer_than_engine(dtype: pl.DataType, dialect: Dialect) -> bool:
    if not dialect.is_typed or _get_nanosecond_type(dtype, dialect):
        return False
    return dtype == pl.Time or getattr(dtype, "time_unit", None) == "ns"


def _build_typed_literal(text: str, type_name: str, dialect: Dialect) -> exp.Expr:
    string = exp.Literal.string(text)
    return build_cast(string, type_name) if dialect.is_typed else string


def _build_number(value: int | str) -> exp.Expr:
    return exp.Literal(this=str(value), is_string=False)


def _build_text_literal(value: str, dialect: Dialect) -> exp.Expr:
    if "\0" in value and not dialect.supports_nul:
        raise _UnsupportedValueError(f"the NUL character of {value!r}", "remove it")
    if dialect.name == "mysql" and _NEEDS_BACKSLASH.search(value):
        # The meaning of a backslash depends on the setting NO_BACKSLASH_ESCAPES.
        return build_cast(exp.HexString(this=value.encode().hex()), dialect.types.text)
    unsafe = next((char for char in dialect.unsafe_characters if char in value), None)
    if unsafe is None:
        return exp.Literal.string(value)
    candidates = map(chr, count(ord("^")))
    placeholder = next(char for char in candidates if char not in value and char.isprintable())
    return exp.Replace(
        this=_build_text_literal(value.replace(unsafe, placeholder), dialect),
        expression=exp.Literal.string(placeholder),
        replacement=exp.Chr(expressions=[_build_number(ord(unsafe))]),
    )


def _build_integer_literal(value: int, dialect: Dialect) -> exp.Expr:
    if value in _INT64_RANGE:
        return _build_number(value)
    type_name = dialect.types.wide_integer
    overflows = type_name == f"DECIMAL({_DECIMAL_DIGITS}, 0)" and abs(value) >= 10**_DECIMAL_DIGITS
    if overflows or not dialect.is_typed:
        raise _UnsupportedValueError(f"the integer {value}", "cast the column to String or Float64")
    return _build_typed_literal(str(value), type_name, dialect)


def _build_decimal_literal(value: Decimal, dtype: pl.Decimal, dialect: Dialect) -> exp.Expr:
    if dialect.is_typed:
        type_name = dialect.types.decimal.format(precision=dtype.precision, scale=dtype.scale)
        return _build_typed_literal(f"{value:f}", type_name, dialect)
    if abs(value.scaleb(dtype.scale)) >= 10**_DOUBLE_DIGITS:  # adjacent values may be one double
        raise _UnsupportedValueError(f"all the digits of {value}", "cast the column to Float64")
    return _build_exact_double(float(value))


def _build_exact_double(value: float) -> exp.Expr:
    """Compute a double from integers, as SQLite can parse a decimal with its last bit wrong."""
    if math.isinf(value):
        return _build_number("9e999" if value > 0 else "-9e999")
    decimal = Decimal(repr(value))
    scale = max(0, -int(decimal.as_tuple().exponent))
    digits = int(decimal.scaleb(scale))
    if abs(digits) <= 2**_MANTISSA_BITS and 10**scale in _INT64_RANGE:
        # Both operands are exact as doubles, so their quotient is correctly rounded.
        return _build_division(_build_number(f"{digits}.0"), 10**scale)
    fraction, exponent = math.frexp(value)
    result = _build_number(f"{int(fraction * 2**_MANTISSA_BITS)}.0")
    exponent -= _MANTISSA_BITS
    while exponent:
        shift = max(-_MAX_SHIFT, min(exponent, _MAX_SHIFT))
        if shift > 0:
            result = exp.Mul(this=result, expression=_build_number(2**shift))
        else:
            result = _build_division(result, 2**-shift)
        exponent -= shift
    return result


def _build_division(dividend: exp.Expr, divisor: int) -> exp.Expr:
    return exp.Div(this=dividend, expression=_build_number(divisor), typed=True, safe=True)


def _build_duration_literals(values: pl.Series, dialect: Dialect) -> list[exp.Expr]:
    if not dialect.is_typed:
        return [_build_number(ticks) for ticks in values.to_physical()]
    return [
        exp.Interval(this=exp.Literal.string(f"{microseconds} microseconds"))
        for microseconds in values.dt.total_microseconds()
    ]


def _build_temporal_literals(values: pl.Series, dialect: Dialect) -> list[exp.Expr]:
    """Build dates, times of day or timestamps; those with a time zone are written in UTC."""
    dtype = values.dtype
    if dtype == pl.Time:
        type_name = dialect.types.time
    elif dtype == pl.Date:
        type_name = dialect.types.date
    elif isinstance(dtype, pl.Datetime) and dtype.time_zone:
        type_name = dialect.types.zoned_timestamp
        values = values.dt.convert_time_zone("UTC")
        if not dialect.parses_offsets:
            values = values.dt.replace_time_zone(None)
    else:
        type_name = dialect.types.timestamp
    finite = values
    if dialect.name in ("duckdb", "postgres"):
        finite = values.filter(~format_values(values).str.ends_with("infinity"))
    if dtype != pl.Time and not finite.dt.year().is_between(1, 9999).fill_null(False).all():
        raise _UnsupportedValueError("a year outside 1 to 9999", "cast the column to an integer")
    type_name = _get_nanosecond_type(dtype, dialect) or type_name
    return [_build_typed_literal(text, type_name, dialect) for text in format_values(values)]
