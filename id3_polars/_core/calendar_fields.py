"""The calendar fields of dates and timestamps: `ts.hour`, `ts.weekday`, `ts.month` and `ts.day`."""

from collections.abc import Iterable, Mapping

import polars as pl

from id3_polars._core.columns import CalendarPart, Field
from id3_polars._core.dtypes import get_max_finite_ticks

CALENDAR_DTYPE = pl.Int8()
#: A year of rows has each month once, so a split on the month would memorize the past.
DEFAULT_PART_NAMES = ("hour", "weekday")

_DATE_PART_NAMES = ("weekday", "month", "day")
_DATETIME_PART_NAMES = ("hour", *_DATE_PART_NAMES)


def list_part_names(dtype: pl.DataType) -> tuple[str, ...]:
    if isinstance(dtype, pl.Datetime):
        return _DATETIME_PART_NAMES
    return _DATE_PART_NAMES if isinstance(dtype, pl.Date) else ()


def list_calendar_fields(fields: Mapping[str, Field]) -> dict[str, Field]:
    """Map dotted names to the calendar fields of `fields`. A stored field hides one of its name."""
    calendar_fields = {}
    for name, field in fields.items():
        for part_name in list_part_names(field.dtype):
            part = CalendarPart(part_name, field.dtype)
            calendar_fields[f"{name}.{part_name}"] = Field(field.path, CALENDAR_DTYPE, part)
    return {name: field for name, field in calendar_fields.items() if name not in fields}


def list_timestamp_names(names: Iterable[str]) -> list[str]:
    """List `ts` for each of `names` that has the form of a calendar field, such as `ts.hour`."""
    name_parts = (name.rpartition(".") for name in names)
    return [
        prefix
        for prefix, dot, suffix in name_parts
        if dot and suffix.lower() in _DATETIME_PART_NAMES
    ]


def build_calendar_expr(part: CalendarPart, timestamp: pl.Expr, dtype: pl.DataType) -> pl.Expr:
    """Extract `part` from `timestamp`, whose dtype is `dtype`. An infinite value gives null."""
    if dtype == pl.Null:
        return timestamp.cast(CALENDAR_DTYPE)
    is_finite = timestamp.to_physical().cast(pl.Float64).abs() <= get_max_finite_ticks(dtype)
    local_time: pl.Expr = pl.when(is_finite).then(timestamp)
    if part.time_zone:
        local_time = local_time.dt.convert_time_zone(part.time_zone)
    elif dtype == pl.Date and part.name == "hour":
        local_time = local_time.cast(pl.Datetime("ms"))
    values: pl.Expr = getattr(local_time.dt, part.name)()
    return values.cast(CALENDAR_DTYPE)
