"""Expressions that adapt to a column's dtype without calling Python.

An expression is built before its query, so the column's dtype is unknown. It has a branch for each
kind of dtype that the feature accepts, and Polars removes all but one when it plans the query.
"""

from collections.abc import Callable, Iterator
from contextlib import suppress
from decimal import Decimal
from typing import Literal, NamedTuple

import polars as pl
import polars.selectors as cs

from id3_polars._core.columns import get_field_expr
from id3_polars._core.dtypes import is_text
from id3_polars._core.errors import ID3Error
from id3_polars._rules.features import Feature

_MAX_DECIMAL_DIGITS = 38
_TIME_UNITS: tuple[Literal["ms", "us", "ns"], ...] = ("ms", "us", "ns")


class _Branch(NamedTuple):
    selector: cs.Selector  #: the column dtypes that take this branch
    dtype: pl.DataType  #: the dtype that represents them all
    convert: Callable[[pl.Expr, pl.DataType], pl.Expr] = pl.Expr.cast


def dispatch_on_dtype(
    feature: Feature, build_expr: Callable[[pl.Expr, pl.DataType], pl.Expr]
) -> pl.Expr:
    """Build `build_expr(value, dtype)`, as UInt32, for whichever dtype the feature's column has.

    `build_expr` raises `ID3Error` for a dtype that it rejects. A query on such a column then fails.
    """
    column = get_field_expr(feature.path)
    results = []
    for selector, dtype, convert in _list_branches(feature.input_dtype):
        is_selected = pl.dtype_of(column).matches(selector)
        # Without the optimizer every branch runs, and its cast must not fail on another's values.
        stored = convert(pl.when(is_selected).then(column), dtype)
        with suppress(ID3Error):
            value = feature.build_value_expr(stored, dtype)
            result = build_expr(value, feature.dtype if feature.calendar else dtype)
            results.append((is_selected, result.cast(pl.UInt32)))

    # Polars has no expression that raises an error, but a failed cast quotes its input.
    trained = "text" if is_text(feature.input_dtype) else feature.input_dtype
    message = pl.lit(
        f"column {feature.input_name!r} is not {trained} as in training, and no cast is safe; "
        f"convert the column to {trained} first"
    )
    for is_selected, _ in results:
        message = pl.when(is_selected).then(pl.lit("0")).otherwise(message)
    dispatched = message.cast(pl.UInt32)
    for is_selected, result in reversed(results):
        dispatched = pl.when(is_selected).then(result).otherwise(dispatched)
    return dispatched


def _list_branches(trained: pl.DataType) -> Iterator[_Branch]:
    """List the dtypes that may be comparable with `trained`. The first that matches is used."""
    if is_text(trained):
        text_dtypes = cs.by_dtype(pl.String, pl.Binary, pl.Null) | cs.categorical() | cs.enum()
        yield _Branch(text_dtypes, pl.String())
        return
    yield _Branch(cs.by_dtype(trained, pl.Null), trained)
    if trained.is_numeric():
        for dtype in (pl.Float16(), pl.Float32(), pl.Float64()):
            if dtype != trained:
                yield _Branch(cs.by_dtype(dtype), dtype)
        if trained.is_float():
            yield _Branch(cs.numeric() - cs.float(), trained)
            return
        yield _Branch(cs.integer(), pl.Int128())
        if (scale := getattr(trained, "scale", 0) + 1) <= _MAX_DECIMAL_DIGITS:
            yield _Branch(cs.decimal(), pl.Decimal(_MAX_DECIMAL_DIGITS, scale), _rescale_decimal)
    elif isinstance(trained, pl.Duration):
        for unit in _TIME_UNITS:
            yield _Branch(cs.duration(unit), pl.Duration(unit))
    elif isinstance(trained, pl.Date | pl.Datetime):
        yield _Branch(cs.date(), pl.Date())
        time_zone = getattr(trained, "time_zone", None)
        for unit in _TIME_UNITS:
            selector = cs.datetime(unit, time_zone="*" if time_zone else None)
            yield _Branch(selector, pl.Datetime(unit, time_zone))


def _rescale_decimal(value: pl.Expr, dtype: pl.DataType) -> pl.Expr:
    """Convert a decimal of any scale to `dtype`, whose last digit shows the rounding direction.

    The result compares with every value that has one digit less just as `value` does.
    """
    assert isinstance(dtype, pl.Decimal)
    rounded = value.cast(pl.Decimal(dtype.precision, dtype.scale - 1))
    # Null if the value was rounded away from zero, and out of the range of its own dtype.
    round_trip = rounded.cast(pl.dtype_of(value), strict=False)
    last_digit = pl.lit(Decimal(1).scaleb(-dtype.scale), dtype)
    correction = (
        pl.when(round_trip == value)
        .then(pl.lit(0, dtype))
        .when((round_trip < value).fill_null(rounded < 0))
        .then(last_digit)
        .otherwise(-last_digit)
    )
    return rounded.cast(dtype) + correction
