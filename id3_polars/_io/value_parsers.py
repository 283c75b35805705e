"""Parsers from text to Booleans, numbers and temporal values, for files and for rule tables."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache, cached_property, partial
from typing import NamedTuple

import polars as pl

from id3_polars._core.dtypes import format_values

NULL_MARKERS = [
    *["NA", "N/A", "n/a", "NULL", "null", "NaN", "nan", "\\N", "?"],
    *["#N/A", "#DIV/0!", "#VALUE!", "#REF!", "#NAME?", "#NUM!", "#NULL!"],
]
NUMBER_PATTERN = r"^[-+\u2212(]?\p{Sc}?\s?[-+]?[.,]?\d[\d.,'\u2019\s]*([eE][-+]?\d+)?[%\p{Sc})-]?$"
_MONTH = r"\b(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*[-/ .,]+\d"
DATE_PATTERN = rf"(?i)^\d{{1,4}}[-/.]\d\d?[-/.]\d|^\d\d?:\d\d|{_MONTH}.*\d\d|^\d.{{1,5}}{_MONTH}"

_INFERRED_DTYPES = [pl.Boolean(), pl.Int64(), pl.Float64(), pl.Date(), pl.Datetime("us"), pl.Time()]
_SPACES = " \u00a0\u202f'\u2019"
#: The decimal mark and the marks between thousands; the first needs only a cast.
_NUMBER_MARKS = [(".", ""), (".", "," + _SPACES), (",", "." + _SPACES)]
_DATE_FORMATS = [
    *["%Y-%m-%d", "%Y/%m/%d", "%Y.%m.%d", "%d.%m.%Y", "%d/%m/%Y", "%m/%d/%Y", "%d-%m-%Y"],
    *["%m-%d-%Y", "%d %B %Y", "%d-%B-%Y", "%B %d, %Y"],
]
_FIELD_PATTERNS = {
    "%Y": r"\d{4}",
    "%m": r"\d\d?",
    "%d": r"\d\d?",
    "%B": "[A-Za-z]{3,9}",
    ".": r"\.",
}
_TIME_PATTERN = r"\d\d?:\d\d(:\d\d(\.\d+)?)?"
_TIME_FORMATS = ["%H:%M:%S%.f", "%H:%M"]


@dataclass(frozen=True, eq=False)
class ValueParser:
    """One text format of a dtype: the pattern of a cell, and the expression that converts it."""

    dtype: pl.DataType
    pattern: str
    convert: Callable[[pl.Expr], pl.Expr]
    decimal_comma: bool = False
    is_explicit: bool = False  #: set by the user, so it takes precedence over the others

    @property
    def is_wide_number(self) -> bool:
        """Whether it accepts every integer of 15 digits."""
        return self.dtype in (pl.Int64, pl.Float64)

    def parse_cells(self, cells: pl.Series) -> pl.Series:
        """Convert cells; those in another format become null."""
        is_match = pl.first().str.contains(f"^(?:{self.pattern})$")
        return cells.to_frame().select(pl.when(is_match).then(self.convert(pl.first()))).to_series()

    @cached_property
    def _regex(self) -> re.Pattern[str]:
        return re.compile(self.pattern)

    def matches_pattern(self, cell: str) -> bool:
        return self._regex.fullmatch(cell) is not None


class Ambiguity(NamedTuple):
    """A cell that two parsers read differently, with both values as text."""

    position: int
    first: str
    second: str


def find_ambiguity(results: list[pl.Series]) -> Ambiguity | None:
    """Find a cell on which the first result differs from that of another parser."""
    best, *others = results
    for other in others:
        comparable = other if best.dtype.is_numeric() else other.cast(best.dtype)
        for index in (best != comparable).arg_true():
            return Ambiguity(index, format_values(best)[index], format_values(other)[index])
    return None


def parse_text_values(
    texts: pl.Series, dtype: pl.DataType, *, decimal_comma: bool | None
) -> tuple[pl.Series, Ambiguity | None]:
    """Parse `texts` as `dtype`, with null where no format fits, and find any ambiguous cell."""
    parsers = list_value_parsers(dtype, decimal_comma, None, False)
    results = [parser.parse_cells(texts) for parser in parsers]
    # A format that fits every cell wins: 13/02/2024 decides what 01/02/2024 means.
    results = [result for result in results if not result.has_nulls()] or results
    values = pl.select(pl.coalesce(map(pl.lit, results))).to_series()
    return values, find_ambiguity([values, *results])


@cache
def list_value_parsers(
    dtype: pl.DataType | None, decimal_comma: bool | None, date_format: str | None, is_number: bool
) -> list[ValueParser]:
    """List the parsers of `dtype`, or of every inferred dtype, the most likely first."""
    parsers = []
    for target_dtype in _INFERRED_DTYPES if dtype is None else [dtype]:
        if target_dtype == pl.Boolean:
            pattern = "(?i:true|false)" if dtype is None else "(?i:true|false|t|f|0|1)"
            parsers.append(
                ValueParser(target_dtype, pattern, lambda cell: cell.str.contains("^[tT1]"))
            )
        elif target_dtype.is_numeric():
            parsers += [
                _build_number_parser(
                    target_dtype, marks, is_requested=dtype is not None, is_number=is_number
                )
                for marks in _NUMBER_MARKS
                if decimal_comma in (None, marks[0] == ",")
            ]
        elif target_dtype == pl.Time:
            parsers.append(
                ValueParser(
                    target_dtype,
                    _TIME_PATTERN,
                    partial(_parse_temporal, _TIME_FORMATS, target_dtype),
                )
            )
        elif isinstance(target_dtype, pl.Duration):
            parsers.append(_build_duration_parser(target_dtype))
        elif target_dtype.is_temporal():
            parsers += _build_date_parsers(
                target_dtype, date_format, is_requested=dtype is not None
            )
    # 1.234 is more likely a fraction than a thousand.
    return sorted(parsers, key=lambda parser: (not parser.is_explicit, parser.decimal_comma))


def _build_number_parser(
    dtype: pl.DataType, marks: tuple[str, str], *, is_requested: bool, is_number: bool
) -> ValueParser:
    point, groups = marks
    # Unless a number is asked for, 007 is a code, and so is a run of digits too long to hold.
    integer = (
        r"\d+"
        if is_requested or is_number
        else rf"0|[1-9]\d{{0,{18 if dtype.is_integer() else 16}}}"
    )
    integer = rf"({integer}|[1-9]\d{{0,2}}([{groups}]\d{{3}})+)" if groups else f"({integer})"
    if dtype.is_float():
        pattern = rf"({integer}([{point}]\d*)?|[{point}]\d+)([eE][-+]?\d+)?|(?i:inf|infinity)"
    else:  # pandas writes 3.0 in a column of integers with nulls.
        scale = getattr(dtype, "scale", 0)
        pattern = rf"{integer}([{point}]\d{{0,{scale}}}0*)?" if is_requested else integer

    def convert_cell(cell: pl.Expr) -> pl.Expr:
        if groups:
            cell = cell.str.replace_many(dict.fromkeys(groups, "") | {point: "."})
        if dtype.is_integer() and is_requested:
            cell = cell.str.replace(r"\.0*$", "")
        return cell.cast(dtype, strict=False)

    return ValueParser(dtype, f"[-+]?({pattern})", convert_cell, decimal_comma=point == ",")


def _build_date_parsers(
    dtype: pl.DataType, date_format: str | None, *, is_requested: bool
) -> Iterator[ValueParser]:
    def list_formats(date: str) -> list[str]:
        datetimes = [
            f"{date}{delimiter}{time_format}" for time_format in _TIME_FORMATS for delimiter in " T"
        ]
        return [date] if dtype == pl.Date or re.search("%-?[HIkRTs]", date) else [*datetimes, date]

    zoned_dtype = dtype if is_requested else pl.Datetime("us", "UTC")
    if date_format and (
        is_requested or dtype != pl.Date or not re.search("%-?[HIkRTs]", date_format)
    ):
        target_dtype = zoned_dtype if re.search("%[:#]*z", date_format) else dtype
        pattern = r".*\b\d{4}.*" if "%Y" in date_format else ".*"  # or 1/2/24 is in the year 24
        yield ValueParser(
            target_dtype,
            pattern,
            partial(_parse_temporal, list_formats(date_format), target_dtype),
            is_explicit=True,
        )
    for text_format in _DATE_FORMATS:
        pattern = re.sub(r"%\w|\.", lambda field: _FIELD_PATTERNS[field[0]], text_format)
        time_pattern = "" if dtype == pl.Date else f"([ T]{_TIME_PATTERN})?"
        yield ValueParser(
            dtype,
            pattern + time_pattern,
            partial(_parse_temporal, list_formats(text_format), dtype),
        )
    if dtype != pl.Date and getattr(zoned_dtype, "time_zone", None):
        zoned = [f"{text_format}%#z" for text_format in list_formats("%Y-%m-%d")[:-1]]
        pattern = rf"\d{{4}}-\d\d-\d\d[ T]{_TIME_PATTERN}(Z|[-+]\d\d(:?\d\d)?)"
        yield ValueParser(zoned_dtype, pattern, partial(_parse_temporal, zoned, zoned_dtype))


def _parse_temporal(formats: list[str], dtype: pl.DataType, cell: pl.Expr) -> pl.Expr:
    return pl.coalesce(
        cell.str.strptime(dtype, text_format, strict=False, ambiguous="null")  # type: ignore[arg-type]
        for text_format in formats
    )


def _build_duration_parser(dtype: pl.Duration) -> ValueParser:
    """Parse the format of pandas and DuckDB (`1 days 02:00:00`), and ISO 8601 (`P1DT2H`)."""
    time_pattern = r"(-?\d+ days?,?)?( ?[-+]?\d+:\d\d:\d\d(\.\d+)?)?"
    iso = r"-?P(\d+D)?(T(\d+H)?(\d+M)?(\d+(\.\d+)?S)?)?"

    def convert_cell(cell: pl.Expr) -> pl.Expr:
        def extract_field(pattern: str) -> pl.Expr:
            return cell.str.extract(pattern).cast(pl.Int64, strict=False).fill_null(0)

        sign = pl.when(cell.str.contains(r"-P|-\d+:")).then(-1).otherwise(1)
        fraction = cell.str.extract(r"\.(\d{1,9})").str.pad_end(9, "0").cast(pl.Int64)
        duration = pl.duration(
            days=extract_field(r"(-?\d+) day") + sign * extract_field(r"(\d+)D"),
            hours=sign * extract_field(r"(\d+)[H:]"),
            minutes=sign * (extract_field(r"(\d+)M") + extract_field(r":(\d\d):")),
            seconds=sign * (extract_field(r"(\d+)(?:\.\d+)?S") + extract_field(r":\d\d:(\d\d)")),
            nanoseconds=sign * fraction.fill_null(0),
            time_unit=dtype.time_unit,
        )
        return pl.when(cell.is_not_null()).then(duration)

    return ValueParser(dtype, f"{time_pattern}|{iso}", convert_cell)
