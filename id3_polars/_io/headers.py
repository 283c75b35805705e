"""The parts of a CSV file or a sheet that are not data: titles, headers, totals and row numbers."""

import re
from collections.abc import Mapping
from itertools import pairwise
from statistics import median_high
from typing import NamedTuple

import polars as pl

from id3_polars._core.columns import get_column_expr, make_unique_name
from id3_polars._core.errors import OptionError, SourceError, warn_user
from id3_polars._io.options import ColumnProjection, ReadOptions, format_option_name
from id3_polars._io.value_parsers import NULL_MARKERS

SAMPLE_ROW_COUNT = 200
_MIN_SAMPLE_ROW_COUNT = 25
_SAMPLE_CELL_COUNT = 20_000
_NUMBER = re.compile(r"[-+]?\.?\d[-+\d.,/:eE ]*")
_INTEGER = re.compile(r"\d{1,9}")
_PERIOD = re.compile(r"(19|20)\d\d([-/]\d\d?){0,2}")
_LONG_SEQUENCE_LENGTH = 5  # So many evenly spaced numbers are no coincidence.
_NULL_CELLS = {"", *NULL_MARKERS}
_TOTAL_LABEL = re.compile(r"(?i)(grand )?(totals?|sum):?")
_TOTAL_TOLERANCE = 1e-3  # A sheet shows rounded amounts, but adds up the exact ones.
_SKIP_REMEDY = f"set {format_option_name('skip_rows')} to the number of lines above the header"


class Header(NamedTuple):
    names: list[str]  #: an unnamed column has a space, then its index
    line_count: int  #: the lines above the first data row


def find_header(file: object, sample: Mapping[int, list[str]], options: ReadOptions) -> Header:
    """Find the header among the first rows, which `sample` keys by the number of the last line."""
    lines = [line for line, row in sample.items() if any(map(str.strip, row))]
    if not lines:
        raise SourceError(f"{file} is empty; write it again, leave it out, or {_SKIP_REMEDY}")
    row_count = _MIN_SAMPLE_ROW_COUNT + _SAMPLE_CELL_COUNT // max(map(len, sample.values()))
    rows = {line: [cell.strip() for cell in sample[line]] for line in lines[:row_count]}
    first_line = min(rows)
    if options.has_header is False or (options.column_names and not options.has_header):
        names = [f"column_{index + 1}" for index in range(len(rows[first_line]))]
        line_count = max((line for line in sample if line < first_line), default=0)
        return Header(_override_names(file, names, options), line_count)
    header_line = _find_header_line(rows) if options.skip_rows is None else first_line
    below = [row for line, row in rows.items() if line > header_line]
    if options.has_header is None and _is_data_row(rows[header_line], below):
        raise SourceError(
            f"{file} seems to have no header: it starts with {', '.join(rows[header_line])[:60]!r}"
            f". Set {format_option_name('column_names')}, or set "
            f"{format_option_name('has_header')} to false (--no-header) or, if those are names, "
            "to true"
        )
    if header_line > first_line:
        warn_user(
            f"{file}: line {header_line} is taken for the header, and the lines above it "
            f"({max(rows[first_line])[:60]!r}) are left out; {_SKIP_REMEDY} to confirm or change it"
        )
    names = _align_names(file, rows[header_line], below)
    names = [name or f" {index}" for index, name in enumerate(names)]
    names = _override_names(file, names, options)
    if len(set(names)) < len(names):
        raise SourceError(
            f"{file} has several columns named {max(names, key=names.count)!r}; rename them, "
            f"or {_SKIP_REMEDY}"
        )
    return Header(names, header_line)


def _override_names(file: object, names: list[str], options: ReadOptions) -> list[str]:
    if options.column_names is not None and len(options.column_names) != len(names):
        raise OptionError(
            f"{format_option_name('column_names')} has {len(options.column_names)} names, but "
            f"{file} has {len(names)} columns; give one name for each"
        )
    return list(options.column_names or names)


def _align_names(file: object, names: list[str], rows: list[list[str]]) -> list[str]:
    """Allow for a separator at the end of the header or of the rows, and for R's row names."""
    width = median_high(map(len, rows or [names]))
    if not any(names[width:]) and not any(any(row[len(names) :]) for row in rows):
        return (names + [""] * width)[:width]
    row_names = [row[0] for row in rows]
    if width != len(names) + 1 or not 1 < len(set(row_names)) == len(rows):
        return names
    if row_names != [str(number + 1) for number in range(len(rows))]:
        warn_user(
            f"{file}: the header lacks one name, so the first column is taken for row names; "
            "to change that, name every column"
        )
    return ["", *names]


def _find_header_line(rows: Mapping[int, list[str]]) -> int:
    """Return the first line below any title, which fills fewer cells than the rows do."""
    cell_counts = {line: sum(map(bool, row)) for line, row in rows.items()}
    median_count = median_high(cell_counts.values())
    # The header that pandas writes starts with an empty cell.
    first = next(
        line for line in rows if 2 * (cell_counts[line] + (not rows[line][0])) > median_count
    )
    width = median_high(map(len, rows.values()))
    full_lines = [line for line, row in rows.items() if line >= first and len(row) == width]
    if not full_lines or full_lines[0] == first:
        return first
    # Either a title with a separator in it, or a header whose width differs from the rows'.
    candidate, *below = full_lines
    columns = _sample_columns(rows[candidate], [rows[line] for line in below])
    is_title = candidate - 1 not in rows or rows[first][0].startswith("#")
    return candidate if is_title or any(column.has_text_name for column in columns) else first


class _ColumnSample(NamedTuple):
    name: str
    cells: list[str]  #: the non-null cells below the name
    has_nulls: bool

    @property
    def is_numeric(self) -> bool:
        is_named = self.name not in _NULL_CELLS
        return is_named and bool(self.cells) and all(map(_NUMBER.fullmatch, self.cells))

    @property
    def has_text_name(self) -> bool:
        """Whether the name is text and the cells are numbers."""
        return not _NUMBER.fullmatch(self.name) and self.is_numeric

    @property
    def is_name_repeated(self) -> bool:
        """Whether the name is also a cell, except in a column `milk` of milk or null."""
        return self.name in self.cells and not (self.has_nulls and len(set(self.cells)) == 1)

    @property
    def is_name_distinct(self) -> bool:
        """Whether the name is new text over categories, or a number unlike those below it."""
        if not self.is_numeric:
            return len(set(self.cells)) < len(self.cells)
        pattern = _PERIOD if _PERIOD.fullmatch(self.name) else _INTEGER
        return 2 * sum(bool(pattern.fullmatch(cell)) for cell in self.cells) < len(self.cells)


def _sample_columns(names: list[str], below: list[list[str]]) -> list[_ColumnSample]:
    rows = [row for row in below if len(row) == len(names) and row != names]
    return [
        _ColumnSample(name, [cell for cell in cells if cell not in _NULL_CELLS], "" in cells)
        for name, *cells in zip(names, *rows, strict=True)
    ]


def _is_data_row(row: list[str], below: list[list[str]]) -> bool:
    """Whether a row is like those below it: numbers over numbers, or text that is repeated."""
    columns = _sample_columns(row, below)
    if any(column.has_text_name for column in columns):
        return False
    numeric = [column for column in columns if column.is_numeric]
    if not numeric:
        return 2 * sum(column.is_name_repeated for column in columns) > len(row)
    if not _is_sequence([column.name for column in numeric]):
        return True
    if any(column.is_name_repeated for column in columns if not column.is_numeric):
        return True
    next_row = [column.cells[0] for column in numeric]
    if len(numeric) >= _LONG_SEQUENCE_LENGTH and not _is_sequence(next_row):
        return False
    return not any(column.is_name_distinct for column in columns if column.name)


def _is_sequence(names: list[str]) -> bool:
    """Whether numbers could be names: sorted years or dates, 0 and 1, or 400, 410 and 420."""
    if all(map(_PERIOD.fullmatch, names)):
        return len(set(names)) == len(names) > 1 and sorted(names) in (names, names[::-1])
    if not all(map(_INTEGER.fullmatch, names)):
        return False
    steps = {int(after) - int(before) for before, after in pairwise(names)}
    return names == ["0", "1"] or (len(names) > 2 and len(steps) == 1 and min(steps) > 0)


def select_data_rows(
    file: object, rows: pl.LazyFrame, projection: ColumnProjection
) -> pl.LazyFrame:
    """Drop empty rows, repeated headers, totals, row numbers and empty unnamed columns."""
    names = rows.collect_schema().names()
    unnamed = [name for name in names[1:] if name.startswith(" ")]
    if unnamed and any(rows.select(pl.col(unnamed).count()).collect().row(0)):
        raise SourceError(f"{file} has columns with no name; name them, or {_SKIP_REMEDY}")
    has_values = pl.any_horizontal(pl.all().is_not_null())
    if projection.dtypes and projection.infer is not None:  # Predictions are matched by position.
        gaps = rows.select(has_values).select(pl.first().arg_true().diff().sub(1).sum())
        if count := gaps.collect().item():
            warn_user(f"left out {count:,} empty rows of {file}; the result has no rows for them")
    rows = rows.filter(has_values).drop(unnamed)
    named = [name for name in names if not name.startswith(" ")]
    may_be_header = _build_header_test(named[-1])
    header_candidates, last_row = pl.collect_all([rows.filter(may_be_header).head(1), rows.tail(1)])
    if header_candidates.height and len(names) > 1:
        rows = _drop_repeated_headers(file, rows, named)
    if last_row.height and not projection.keep_raw_text:
        rows = _drop_totals(file, rows, last_row.row(0, named=True))
    if names[0] in named:
        return rows
    index_name = make_unique_name("column_1", named)
    if index_name not in projection.dtypes and _has_row_numbers(rows):
        return rows.drop(names[0])
    return rows.rename({names[0]: index_name})


def _get_text(name: str) -> pl.Expr:
    return get_column_expr(name).cast(pl.String)


def _build_header_test(name: str) -> pl.Expr:
    return _get_text(name).str.strip_chars(' \ufeff"').eq_missing(name)


def _has_row_numbers(rows: pl.LazyFrame) -> bool:
    """Whether the first column is empty, distinct integers, or counters that restart."""
    number = pl.first().cast(pl.String).str.strip_chars().cast(pl.UInt64, strict=False)
    is_counter = ((number <= 1) | (number == number.shift(1) + 1)).all() & (number.max() > 1)
    is_integer = number.null_count() == pl.first().null_count()
    is_index = is_integer & (is_counter.fill_null(True) | number.drop_nulls().is_unique().all())
    return bool(rows.select(is_index).collect().item())


def _drop_repeated_headers(file: object, rows: pl.LazyFrame, names: list[str]) -> pl.LazyFrame:
    """Drop the rows that repeat the header, unless its names are also values in other rows."""
    tests = [_build_header_test(name) for name in names]
    is_header = pl.all_horizontal(tests)
    name_count = pl.min_horizontal(test.sum() for test in tests)
    counts = rows.select(headers=is_header.sum(), names=name_count).collect()
    if not 0 < counts["headers"].item() == counts["names"].item():
        return rows
    warn_user(f"{file}: left out {counts['headers'].item():,} rows that repeat the header")
    return rows.filter(~is_header)


def _drop_totals(file: object, rows: pl.LazyFrame, last_row: dict[str, object]) -> pl.LazyFrame:
    """Drop a last row that is labelled as a total, and has a null or the sum of a column."""
    cells = {name: str(cell).strip() for name, cell in last_row.items() if cell}
    labels = {cell: name for name, cell in cells.items() if not re.search(r"\d", cell)}
    if len(labels) != 1 or not _TOTAL_LABEL.fullmatch(label := min(labels)):
        return rows
    is_total = _get_text(labels[label]).str.strip_chars().eq_missing(label)
    amounts = [
        _get_text(name).str.strip_chars().str.replace(",", ".").cast(pl.Float64, strict=False)
        for name in cells
    ]
    sums = [
        amount.sum().is_close(2 * amount.last(), rel_tol=_TOTAL_TOLERANCE) for amount in amounts
    ]
    has_totals = (is_total.sum() == 1) & pl.any_horizontal(None in last_row.values(), *sums)
    if not rows.select(has_totals).collect().item():
        return rows
    warn_user(
        f"{file}: the last row, {label!r}, is taken for totals and left out; if not, rename it"
    )
    return rows.filter(~is_total)
