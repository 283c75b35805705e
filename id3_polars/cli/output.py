"""Writing results to files and to standard output.

A file is written atomically and never over an input. On a terminal, no value acts as a control
sequence.
"""

import io
import json
import os
import re
import sys
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, TextIO

import click
import polars as pl

from id3_polars._core.errors import ID3Error, OptionError
from id3_polars._core.json_values import convert_to_json_value
from id3_polars._io import (
    Location,
    detect_table_format,
    is_input_path,
    list_data_files,
    translate_read_errors,
    write_atomically,
)
from id3_polars._rules.formatting import format_text_table, truncate_value_lists
lazy from id3_polars._export import table_files

_CONTROL_CHARACTER = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
_ASCII_SYMBOLS = str.maketrans({"├": "|", "└": "`", "│": "|", "─": "-", "→": "->", "…": "..."})
_MAX_PRINTED_ROWS = 200


def validate_outputs(outputs: Iterable[Location | None], inputs: list[Location]) -> None:
    """Reject, before any work is done, an output that would fail or overwrite an input."""
    locations = [location for location in outputs if location is not None]
    if len({location.resolved_path for location in locations}) < len(locations):
        raise OptionError(
            f"two outputs would both be written to {locations[0]}; give each its own file"
        )
    for location in locations:
        if location.is_local and not Path(location.resolved_path).parent.is_dir():
            raise OptionError(
                f"cannot write {location}: its directory does not exist; create it first"
            )
        if _overwrites_input(location, inputs):
            raise OptionError(f"{location} is an input, and is never replaced; choose another name")
        if is_input_path(inputs, location):
            raise OptionError(f"{location} would be read as data the next time; write it elsewhere")


def _overwrites_input(output: Location, inputs: list[Location]) -> bool:
    if not output.is_local:
        return any(source.path == output.path for source in inputs if not source.is_local)
    sources = (source for source in inputs if source.is_local and not detect_table_format(source))
    return Path(output).exists() and any(
        Path(output).samefile(file) for source in sources for file in list_data_files([source])
    )


def validate_table_extension(location: Location | None) -> None:
    if location is not None:
        table_files.get_output_format(location)


def is_flat_format(location: Location | None) -> bool:
    """Whether cells written there cannot hold lists. None is CSV on standard output."""
    return location is None or table_files.get_output_format(location) in table_files.FLAT_FORMATS


def write_table(
    table: pl.DataFrame | pl.LazyFrame,
    location: Location | None,
    *,
    data_paths: list[Location] | None = None,
) -> None:
    """Stream `table` to a file, or as CSV to standard output.

    `data_paths` names the user's files if `table` holds their rows, as opposed to rules.
    """
    query = table.lazy()
    formula_pattern = (
        table_files.FUNCTION_CALL_PATTERN if data_paths else table_files.FORMULA_PATTERN
    )
    if location is None:
        query = table_files.prepare_csv_columns(query, formula_pattern)
        _print_data(query.clear().collect().write_csv())
        for batch in _collect_batches(query, data_paths):
            _print_data(batch.write_csv(include_header=False))
        return
    try:
        table_files.write_table(query, location, formula_pattern)
    except pl.exceptions.PolarsError as error:
        # If reading failed, reading again raises an error that names the input file.
        for _ in _collect_batches(query, data_paths):
            pass
        raise ID3Error(f"cannot write {location}: {error}") from error


def _collect_batches(query: pl.LazyFrame, paths: list[Location] | None) -> Iterator[pl.DataFrame]:
    with translate_read_errors(paths):
        yield from query.collect_batches()


def write_text(text: str, location: Location | None) -> None:
    if location is None:
        _print_data(text + "\n")
        return
    with write_atomically(location) as temporary_path:
        temporary_path.write_bytes(f"{text}\n".encode())


def print_json(result: Mapping[str, object]) -> None:
    """Print `result` as strict JSON. It is ASCII, so no value can act as a control sequence."""
    _print_data(json.dumps(convert_to_json_value(result), allow_nan=False, indent=2) + "\n")


def format_tree_json(nested_dict: Any) -> str:
    """Format the result of `Tree.to_dict` as JSON."""
    try:
        return json.dumps(_encode_subtree(nested_dict), default=str, indent=2)
    except RecursionError:
        raise ID3Error("the tree is too deep to nest in JSON; export its rules as NDJSON") from None


def _encode_subtree(subtree: Any) -> Any:
    if not isinstance(subtree, dict):
        return subtree
    ((feature, branches),) = subtree.items()
    return {feature: {_encode_key(key): _encode_subtree(child) for key, child in branches.items()}}


def _encode_key(key: Any) -> str:
    """Encode as JSON a key that is not a string, or that could be mistaken for such a key."""
    is_plain = isinstance(key, str) and key != "null" and not key.startswith(('"', "["))
    return key if is_plain else json.dumps(key, default=str)


def escape_control_characters(text: str) -> str:
    return _CONTROL_CHARACTER.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


def use_utf8_in_pipes() -> None:
    """Windows gives a pipe the local code page, which cannot encode most characters."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper) and not stream.isatty():
            stream.reconfigure(encoding="utf-8", errors="backslashreplace")


def print_text(text: str) -> None:
    """Print a line for people to read."""
    encoding = _get_stdout().encoding
    if "utf" not in encoding.lower():
        text = text.translate(_ASCII_SYMBOLS)
    text = escape_control_characters(text)
    _write_stdout(text.encode(encoding, "backslashreplace").decode(encoding) + "\n")


def print_table(table: pl.DataFrame) -> None:
    columns = {
        column.name: [_format_cell(value) for value in column]
        for column in table.head(_MAX_PRINTED_ROWS)
    }
    if "rule" in columns:
        columns["rule"] = [truncate_value_lists(rule) for rule in columns["rule"]]
    text_columns = table.select(~pl.selectors.numeric()).columns
    lines = format_text_table(columns, left=text_columns).split("\n")
    lines.insert(1, "-" * max(map(len, lines)))
    print_text("\n".join(lines))
    if table.height > _MAX_PRINTED_ROWS:
        print_text(f"{_MAX_PRINTED_ROWS} of {table.height:,} rows shown; --output writes them all")


def _format_cell(value: object) -> str:
    if isinstance(value, float):
        return f"{value:.6f}"
    return "" if value is None else escape_control_characters(str(value))


def _print_data(text: str) -> None:
    """Print text for programs: unchanged in a pipe or a file, and escaped on a terminal."""
    if _get_stdout().isatty():
        text = escape_control_characters(text)
    _write_stdout(text.encode())


def _get_stdout() -> TextIO:
    if sys.stdout is None:
        raise ID3Error("standard output is closed; redirect it to a file, or to /dev/null")
    return sys.stdout


def _write_stdout(content: str | bytes) -> None:
    try:
        click.echo(content, nl=False)
    except OSError as error:
        # Python would flush the unwritten text again at exit, and print a traceback.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        raise ID3Error(f"cannot write to standard output: {error.strerror}") from error
