"""Workbooks: reading the cells of a sheet, and writing a table whose text stays text."""

import io
from datetime import date, datetime
from itertools import product
from pathlib import Path
from typing import Any
lazy from zipfile import ZipFile

import polars as pl

from id3_polars._core.errors import ID3Error, SourceError, import_extra, warn_user
from id3_polars._io.headers import SAMPLE_ROW_COUNT, find_header, select_data_rows
from id3_polars._io.locations import Location
from id3_polars._io.options import ColumnProjection, ReadOptions, format_option_name

_MAX_ROWS = 1_048_575
_MAX_COLUMNS = 16_384
_MAX_CHARACTERS = 32_767
_MAX_EXACT_INTEGER = 10**15  # A cell keeps 15 digits.


def read_sheet_cells(
    file: Location, options: ReadOptions, projection: ColumnProjection
) -> pl.LazyFrame:
    """Return the data rows of a sheet. A column whose cells have one type keeps that type."""
    calamine = import_extra("python_calamine", "excel")
    content = io.BytesIO(file.read_bytes())
    try:
        with calamine.load_workbook(content) as book:
            name = _resolve_sheet(file, book.sheet_names, options.sheet)
            try:
                sheet = book.get_sheet_by_name(name, load_merged_cells=True)
                merged_ranges = sheet.merged_cell_ranges or []
            except calamine.MergedCellsNotSupported:  # OpenDocument
                sheet = book.get_sheet_by_name(name, load_merged_cells=False)
                merged_ranges = []
                if b"covered-table-cell" in ZipFile(content).read("content.xml"):
                    warn_user(
                        f"{file} has merged cells, which fill their range only in .xlsx files"
                    )
            rows = sheet.to_python(skip_empty_area=False)
    except calamine.CalamineError as error:
        raise ValueError(str(error)) from error  # The caller adds the file and the remedy.
    skipped = options.skip_rows or 0
    margin = sheet.start[1] if sheet.start else 0
    sample = [list(map(_format_cell, row[margin:])) for row in rows[skipped:][:SAMPLE_ROW_COUNT]]
    header = find_header(file, dict(enumerate(sample, start=1)), options)
    first_row = skipped + header.line_count
    # A merged range stores its value in the top left cell only, and may reach past the last row.
    for (top, left), (bottom, right) in merged_ranges:
        if first_row <= top < len(rows):
            row_indices = range(top, min(bottom + 1, len(rows)))
            for row, column in product(row_indices, range(left, min(right + 1, len(rows[0])))):
                rows[row][column] = rows[top][left]
    projection = projection.resolve_names(header.names)
    columns = [
        _build_column(name, [row[index] for row in rows[first_row:]], projection)
        for index, name in enumerate(header.names, start=margin)
    ]
    return select_data_rows(file, pl.LazyFrame(columns), projection)


def _resolve_sheet(file: Location, names: list[str], sheet: str | int | None) -> str:
    if sheet in names:
        return str(sheet)
    if sheet is None and len(names) > 1:
        warn_user(
            f"{file} has the sheets {names}, and the first is read; "
            f"set {format_option_name('sheet')} to choose one"
        )
    number = "1" if sheet is None else str(sheet)
    if not number.isdecimal() or not 1 <= int(number) <= len(names):
        raise SourceError(
            f"{file} has no sheet {sheet!r}; give one of {names}, or its number from 1"
        )
    return names[int(number) - 1]


def _format_cell(value: object) -> str:
    if isinstance(value, bool):
        return str(value).lower()
    return str(value).removesuffix(".0") if isinstance(value, float) else str(value)


def _build_column(name: str, cells: list[Any], projection: ColumnProjection) -> pl.Series:
    """Keep the type of the cells if it will do. Otherwise return text, to be parsed as in CSV."""
    values = [None if cell == "" else cell for cell in cells]
    types = set(map(type, values)) - {type(None)}
    dtype = projection.dtypes.get(name)
    if types and types <= {int, float}:
        numbers = pl.Series(values, dtype=pl.Float64)
        is_integer = ((numbers == numbers.round()) & (numbers.abs() < _MAX_EXACT_INTEGER)).all()
        column = numbers.cast(pl.Int64) if is_integer and dtype is None else numbers
    elif len(types) == 1 or types == {date, datetime}:  # A date is a datetime at midnight.
        column = pl.Series(
            values, dtype=pl.Datetime("us") if datetime in types else None, strict=False
        )
    else:
        column = pl.Series(dtype=pl.String)
    if dtype is None:
        keeps_type = projection.includes_column(name)
    else:
        keeps_type = dtype == column.dtype or (dtype.is_float() and column.dtype.is_float())
    if keeps_type and column.dtype != pl.String:
        return column.alias(name)
    return pl.Series(name, [_format_cell(cell) or None for cell in cells], pl.String)


def write_workbook(rows: pl.LazyFrame, path: Path, location: Location) -> None:
    """Write one sheet, in which no text becomes a formula, a link or a number."""
    xlsxwriter = import_extra("xlsxwriter", "excel")
    table = pl.DataFrame(
        [_convert_for_sheet(column) for column in rows.head(_MAX_ROWS + 1).collect()]
    )
    max_length = table.select(pl.max_horizontal(0, pl.col(pl.String).str.len_chars().max())).item()
    if table.height > _MAX_ROWS or table.width > _MAX_COLUMNS or max_length > _MAX_CHARACTERS:
        raise ID3Error(
            f"cannot write {location}: a sheet holds {_MAX_ROWS:,} rows, "
            f"{_MAX_COLUMNS:,} columns and {_MAX_CHARACTERS:,} characters a cell; use Parquet"
        )
    if len({column.lower() for column in table.columns}) < table.width:
        raise ID3Error("a sheet cannot hold columns whose names differ only in case; use CSV")
    with (
        path.open("wb") as stream,
        xlsxwriter.Workbook(stream, {"nan_inf_to_errors": True}) as book,
    ):
        sheet = book.add_worksheet()
        # Whatever its options say, XlsxWriter would make a formula of text such as {=1+1}.
        sheet.add_write_handler(str, type(sheet).write_string)
        table.write_excel(
            book,
            sheet,
            # With the format @, a cell is still text after someone has edited it.
            dtype_formats={pl.String: "@", pl.Float64: "General", pl.Int64: "0"},
            freeze_panes=(1, 0),
            autofit=True,
        )


def _convert_for_sheet(column: pl.Series) -> pl.Series:
    """Keep numbers and Booleans, and convert to text whatever a cell would round or shift."""
    dtype = column.dtype
    values = column.alias("")
    if dtype.is_integer() and not (values.cast(pl.Float64).abs() >= _MAX_EXACT_INTEGER).any():
        return column.cast(pl.Int64)
    if dtype == pl.Boolean or (dtype == pl.Float64 and values.is_finite().all()):
        return column
    text = values.dt.to_string("iso") if dtype == pl.Duration else values.cast(pl.String)
    return text.alias(column.name)
