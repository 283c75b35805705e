"""A CSV file as cells of text: pyarrow parses the rows, and this module finds the dialect.

No library detects a dialect safely: DuckDB's sniffer drops the first rows of a ragged file and
takes apostrophes for quotes, and those of CleverCSV and `csv` split files of one column or fail
on titles. DuckDB and pyarrow also let two stray quotes merge the rows between them, so the quotes
are validated here before pyarrow parses them.
"""

import csv
import io
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import partial
from itertools import islice
from statistics import mode
from typing import Any, NamedTuple, cast

import polars as pl
lazy import pyarrow as pa
lazy from pyarrow import csv as arrow_csv

from id3_polars._core.errors import warn_user
from id3_polars._io.formats import (
    Format,
    detect_compression,
    open_decompressed,
    scan_batches,
    translate_file_errors,
)
from id3_polars._io.headers import SAMPLE_ROW_COUNT, find_header, select_data_rows
from id3_polars._io.locations import Location
from id3_polars._io.options import AUTO_QUOTE, ColumnProjection, ReadOptions, format_option_name

_SEPARATORS = "\t;,|"  # In order of precedence: a comma may be a decimal mark.
_MAX_ROW_BYTES = 2**21
_MAX_BLOCK_BYTES = 2**23
_CELL_OVERHEAD_BYTES = 20
_COMPRESSION_RATIO = 10
_SPARK_FILE_NAME = re.compile(r"part-\d+-.+[-.]c\d{3,}\b")
_QUOTE_REMEDY = (
    f"If quotes are ordinary characters, set {format_option_name('quote_char')} to None ('')"
)


#: Reads the file from its start on every call, in blocks of whole lines.
type _BlockReader = Callable[[], Iterable[str]]


class _Dialect(NamedTuple):
    separators: str  #: one character, or every candidate while it is not known
    quote: str | None
    has_backslash_escapes: bool = False

    def build_quoted_cell_pattern(self, *, is_multiline: bool = True) -> str:
        quote = self.quote
        line_breaks = "" if is_multiline else r"\r\n"
        if self.has_backslash_escapes:
            return rf"[{quote}](?:[^{quote}\\{line_breaks}]|\\(?s:.))*[{quote}]"
        return rf"[{quote}](?:[^{quote}{line_breaks}]|[{quote}]{{2}})*[{quote}]"

    def build_row_pattern(self, *, is_strict: bool, is_multiline: bool = True) -> str:
        """Match one row. Unless `is_strict`, an unquoted cell may hold a quote, as in `5" disk`."""
        separators = re.escape(self.separators)
        ordinary = rf"[^{self.quote}{separators}\r\n]"
        unquoted = f"{ordinary}*" if is_strict else rf"(?:{ordinary}[^{separators}\r\n]*)?"
        cell = f"(?:{self.build_quoted_cell_pattern(is_multiline=is_multiline)} *|{unquoted})"
        return rf"(?:{cell}[{separators}])*{cell}(?:\r\n|\r|\n)"


class _Block(NamedTuple):
    text: str
    first_line: int
    is_multiline: bool  #: whether a cell may hold a line break


def read_csv_cells(
    file: Location, options: ReadOptions, projection: ColumnProjection
) -> tuple[pl.LazyFrame, str]:
    """Return the data rows as String columns, and the separator."""
    quote = '"' if options.quote_char == AUTO_QUOTE else options.quote_char
    with file.open() as stream:
        size = stream.size() * (_COMPRESSION_RATIO if detect_compression(file) else 1)
    block_size = min(max(projection.max_cached_bytes // 16, _MAX_ROW_BYTES), _MAX_BLOCK_BYTES)
    read_blocks: _BlockReader = partial(_read_blocks, file, options, block_size)
    if size <= projection.max_cached_bytes // 4:
        read_blocks = list(read_blocks()).copy
    escaped = _Dialect(options.separator or f"{_SEPARATORS} ", quote, has_backslash_escapes=True)
    if _has_backslash_escapes(file, read_blocks, escaped, options):
        read_blocks = partial(_replace_backslash_escapes, read_blocks, escaped)

    start = next(iter(read_blocks()), "")[:_MAX_ROW_BYTES]
    _require_delimited_text(start)
    lines = list(islice(io.StringIO(start, newline=""), SAMPLE_ROW_COUNT))
    is_tsv = ".tsv" in file.path.name.lower() and "\t" in start
    separator = options.separator or ("\t" if is_tsv else _detect_separator(lines, quote))
    dialect = _Dialect(separator, quote)
    header = find_header(file, _parse_sample(lines, dialect), options)
    header_length = sum(map(len, lines[: header.line_count]))
    first_line = (options.skip_rows or 0) + header.line_count + 1

    def read_batches(_names: object = None) -> Iterator[pl.DataFrame]:
        with translate_file_errors(file, Format.CSV):
            blocks = (
                block if index else block[header_length:]
                for index, block in enumerate(read_blocks())
            )
            for block in _align_blocks(blocks, dialect, first_line, is_strict=False):
                batch = _parse_block(block, header.names, dialect, projection)
                if options.quote_char == AUTO_QUOTE and block.is_multiline:
                    _reject_merged_rows(block, batch, dialect)
                yield batch

    schema = dict.fromkeys(header.names, pl.String())
    cell_count = size * len(lines) / sum(map(len, lines)) * len(schema)
    if size + cell_count * _CELL_OVERHEAD_BYTES <= projection.max_cached_bytes:
        rows = pl.concat(list(read_batches()) or [pl.DataFrame(schema=schema)]).lazy()
    else:
        rows = scan_batches(read_batches, schema)
    return select_data_rows(file, rows, projection), separator


def _read_blocks(file: Location, options: ReadOptions, block_size: int) -> Iterator[str]:
    """Yield the text below `skip_rows`, in blocks of whole lines."""
    with open_decompressed(file) as stream:
        text = io.TextIOWrapper(stream, options.encoding or "utf-8", newline="")
        for _ in range(options.skip_rows or 0):
            text.readline()
        while block := (text.read(block_size) + text.readline()).removeprefix("\ufeff"):
            yield block if block.endswith(("\n", "\r")) else f"{block}\n"


def _require_delimited_text(start: str) -> None:
    if "\0" in start:
        raise UnicodeError("it holds zero bytes, so it is not UTF-8 text")
    if re.match(r"(?i)(?:%.*+|\s)*+@relation\s", start):
        raise ValueError(
            "it is an ARFF file. Convert it to CSV, or set "
            f"{format_option_name('column_names')} and skip every line down to @data"
        )


def _parse_sample(lines: list[str], dialect: _Dialect) -> dict[int, list[str]]:
    """Parse rows of any width, and return each under the number of its last line."""
    reader = csv.reader(
        lines,
        delimiter=dialect.separators,
        quotechar=dialect.quote,
        skipinitialspace=dialect.separators != " ",
    )
    rows = {}
    with suppress(csv.Error):  # A cell too long for this module ends the sample.
        for row in reader:
            rows[reader.line_num] = row
    return rows


def _detect_separator(lines: list[str], quote: str | None) -> str:
    """Choose the separator that splits the most rows, and splits them most evenly."""
    lines = [line for line in lines if line.strip()]
    widths = {
        separator: list(map(len, _parse_sample(lines, _Dialect(separator, quote)).values())) or [1]
        for separator in f"{_SEPARATORS} "
    }

    def compute_score(separator: str) -> tuple[int, int]:
        split = [width for width in widths[separator] if width > 1]
        return (len(split) + split.count(mode(split)), mode(split)) if split else (0, 0)

    best = max(_SEPARATORS, key=compute_score)
    is_split = [width > 1 for width in widths[best]]
    if 2 * sum(is_split) > len(is_split):
        return best
    header_width, *row_widths = widths[" "]
    if header_width > 1 and set(row_widths) in ({header_width}, {header_width + 1}):
        return " "
    # In a file of one column, a few cells may hold a semicolon or a bar.
    return best if is_split[0] or is_split[-1] else ","


def _align_blocks(
    texts: Iterable[str], dialect: _Dialect, line: int, *, is_strict: bool
) -> Iterator[_Block]:
    """Validate the quotes, and yield blocks of whole rows. The first starts on `line`."""
    row = dialect.build_row_pattern(is_strict=is_strict)
    single_line_row = dialect.build_row_pattern(is_strict=is_strict, is_multiline=False)
    remainder = ""
    for text in texts:
        text = remainder + text
        remainder = ""
        is_multiline = False
        if dialect.quote is not None and dialect.quote in text:
            series = pl.Series([text])
            is_multiline = not series.str.contains(rf"\A(?:{single_line_row})*\z").item()
            if is_multiline:
                remainder = series.str.replace(rf"\A(?:{row})*", "").item()
        if rows := text.removesuffix(remainder):
            yield _Block(rows, line, is_multiline)
            line += _count_lines(rows)
        if len(remainder) > _MAX_ROW_BYTES:
            break
    if remainder:
        raise ValueError(
            f"a quote on line {line} ({remainder[:60].splitlines()[0]!r}) is never closed, or is "
            f"closed in the middle of a cell. {_QUOTE_REMEDY}"
        )


def _count_lines(text: str) -> int:
    return text.count("\n") or text.count("\r")


def _has_backslash_escapes(
    file: Location, read_blocks: _BlockReader, escaped: _Dialect, options: ReadOptions
) -> bool:
    r"""Whether `\"` is a quote and `\\` one backslash in quoted cells, as Spark writes them."""

    def is_valid(dialect: _Dialect) -> bool:
        with suppress(ValueError):
            return all(_align_blocks(read_blocks(), dialect, 1, is_strict=True))
        return False

    escape = re.compile(rf"\\[\\{escaped.quote}]")
    has_escapes = any("\\" in text and escape.search(text) for text in read_blocks())
    if escaped.quote is None or not has_escapes or not is_valid(escaped):
        return False
    if not is_valid(escaped._replace(has_backslash_escapes=False)):
        return True
    if not _are_backslashes_doubled(read_blocks, escaped):
        return False
    is_from_spark = _SPARK_FILE_NAME.match(file.path.name) is not None
    if options.quote_char == AUTO_QUOTE:
        meaning = "one backslash, as Spark writes it" if is_from_spark else "two backslashes"
        warn_user(
            f"{file}: every backslash in a quoted cell is doubled, and no escaped quote shows "
            rf"whether they are escapes, so \\ is read as {meaning}. To confirm that, set "
            f"{format_option_name('quote_char')} to '\"'; otherwise export the rows as Parquet"
        )
    return is_from_spark


def _are_backslashes_doubled(read_blocks: _BlockReader, escaped: _Dialect) -> bool:
    """Whether the quoted cells hold backslashes, and only in pairs."""
    cells = pl.first().str.extract_all(escaped.build_quoted_cell_pattern()).explode()
    is_paired = cells.str.extract_all(r"\\\\?").explode().drop_nulls().str.len_bytes() == 2
    outcomes: set[bool] = set()
    for block in _align_blocks(read_blocks(), escaped, 1, is_strict=True):
        outcomes.update(pl.DataFrame([[block.text]]).select(is_paired.unique()).to_series())
    return outcomes == {True}


def _replace_backslash_escapes(read_blocks: _BlockReader, dialect: _Dialect) -> Iterator[str]:
    r"""Double the quotes instead. pyarrow's `escape_char` would damage an unquoted `C:\data`."""
    quote = str(dialect.quote)
    token = pl.first()
    unescaped = token.str.replace_many({"\\\\": "\\", f"\\{quote}": 2 * quote})
    text = pl.when(token.str.starts_with(quote)).then(unescaped).otherwise(token).str.join()
    for block in _align_blocks(read_blocks(), dialect, 1, is_strict=True):
        tokens = pl.Series([block.text]).str.extract_all(
            f"{dialect.build_quoted_cell_pattern()}|[^{quote}]+"
        )
        yield tokens[0].to_frame().select(text).item()


def _parse_block(
    block: _Block, names: list[str], dialect: _Dialect, projection: ColumnProjection
) -> pl.DataFrame:
    # No thread of pyarrow may hold a Python object: one that outlives an error can hang the exit.
    buffer = pa.scalar(block.text, pa.large_string()).as_buffer()
    invalid_rows = []

    def skip_invalid_row(row: Any) -> str:
        if row.text.replace(dialect.separators, "").strip():
            invalid_rows.append(row)
        return "skip"

    def parse_rows(handler: Callable[[Any], str] | None) -> pl.DataFrame:
        table = arrow_csv.read_csv(
            pa.BufferReader(buffer),
            arrow_csv.ReadOptions(
                column_names=names, block_size=_MAX_ROW_BYTES, use_threads=handler is None
            ),
            arrow_csv.ParseOptions(
                delimiter=dialect.separators,
                quote_char=dialect.quote or False,
                newlines_in_values=block.is_multiline,
                ignore_empty_lines=False,
                invalid_row_handler=handler,
            ),
            arrow_csv.ConvertOptions(
                column_types=dict.fromkeys(names, pa.large_string()),
                null_values=[" " * width for width in range(1 if projection.keep_raw_text else 80)],
                strings_can_be_null=True,
                check_utf8=False,
            ),
        )
        return cast(pl.DataFrame, pl.from_arrow(table, rechunk=False))

    with suppress(pa.ArrowInvalid):
        return parse_rows(None)
    batch = parse_rows(skip_invalid_row)
    for row in invalid_rows:
        match = re.search(rf"(?<![^\r\n]){re.escape(row.text)}[\r\n]", block.text)
        line = block.first_line + _count_lines(block.text[: match.start() if match else 0])
        remedy = f". {_QUOTE_REMEDY}" if dialect.quote and dialect.quote in row.text else ""
        raise ValueError(
            f"line {line} should have {row.expected_columns} cells, but has "
            f"{row.actual_columns}: {row.text[:80]!r}{remedy}"
        )
    return batch


def _reject_merged_rows(block: _Block, batch: pl.DataFrame, dialect: _Dialect) -> None:
    """Refuse a multi-line cell whose lines are all complete rows between two stray quotes."""
    separator = re.escape(dialect.separators)
    rows = pl.Series([block.text]).str.extract_all(dialect.build_row_pattern(is_strict=False))[0]
    lines = pl.first().str.extract_all(r"[^\r\n]+")
    is_complete = pl.element().str.count_matches(separator) == batch.width - 1
    has_bare_quote = pl.element().str.contains(f'(^|{separator})"({separator}|$)')
    # Two lines of an address can look like two rows by chance.
    is_suspect = lines.list.eval(has_bare_quote).list.sum() > 1
    is_suspect |= (lines.list.len() > 3) & (batch.width > 1)
    is_merged = is_suspect & lines.list.eval(is_complete).list.all()
    for index in rows.to_frame().select(is_merged.arg_true()).to_series():
        raise ValueError(
            f"a quote on line {block.first_line + _count_lines(''.join(rows[:index]))} joins "
            f"{_count_lines(rows[index])} lines that look like rows into one cell. "
            f"{_QUOTE_REMEDY}; if it is one cell, set it to '\"'"
        )
