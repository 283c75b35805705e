"""The click arguments and options that several commands share."""

import csv
from collections.abc import Callable
from contextlib import suppress
from dataclasses import fields
from functools import wraps
from typing import Any

import click

from id3_polars._core.options import ClassWeight
from id3_polars._io import FileSource, Location, ReadOptions

type Command = Callable[..., None]
type Decorator = Callable[[Command], Command]

TABLE_HELP = "Write a table: Parquet, CSV, NDJSON or .xlsx, by the file's extension."
_STORAGE_OPTIONS_KEY = "id3_polars.storage_options"


class _LocationType(click.ParamType[Location]):
    """A path or a URL, which carries the command's storage options."""

    name = "file"

    def convert(self, value: Any, param: Any, ctx: click.Context | None) -> Location:
        return Location.from_path(value, ctx.meta.get(_STORAGE_OPTIONS_KEY) if ctx else None)


LOCATION = _LocationType()


class CommandGroup(click.Group):
    """A group that gives every command `--storage-option`, since any file may be a URL."""

    def add_command(self, cmd: click.Command, name: str | None = None) -> None:
        storage_option = click.Option(
            ["--storage-option"],
            metavar="KEY=VALUE",
            multiple=True,
            is_eager=True,
            expose_value=False,
            callback=_store_storage_options,
            help="For URLs, such as aws_region=eu-north-1. Repeatable.",
        )
        cmd.params.append(storage_option)
        super().add_command(cmd, name)


def _store_storage_options(context: click.Context, _option: object, pairs: tuple[str, ...]) -> None:
    if not all("=" in pair for pair in pairs):
        # The value may be a credential, so the message does not quote it.
        raise click.BadParameter("write it as KEY=VALUE")
    context.meta[_STORAGE_OPTIONS_KEY] = dict(pair.split("=", 1) for pair in pairs) or None


def _parse_class_weight(_context: object, _option: object, pairs: tuple[str, ...]) -> ClassWeight:
    if pairs == ("balanced",):
        return "balanced"
    try:
        return {name: float(cost) for name, cost in (pair.rsplit("=", 1) for pair in pairs)} or None
    except ValueError:
        raise click.BadParameter(
            f"write it as CLASS=NUMBER, or as balanced alone, not as {' '.join(pairs)!r}"
        ) from None


def _parse_monotone(
    _context: object, _option: object, pairs: tuple[str, ...]
) -> dict[str, int] | None:
    directions = {}
    for pair in pairs:
        name, _, direction = pair.rpartition("=")
        if not name or direction not in ("1", "+1", "-1"):
            raise click.BadParameter(f"write it as COLUMN=1 or COLUMN=-1, not as {pair!r}")
        directions[name] = int(direction)
    return directions or None


def _parse_thresholds(
    _context: object, _option: object, pairs: tuple[str, ...]
) -> dict[str, list[float | str]] | None:
    thresholds: dict[str, list[float | str]] = {}
    for pair in pairs:
        name, _, values = pair.rpartition("=")
        texts = [text.strip() for text in values.split(",")]
        if not name or not all(texts):
            raise click.BadParameter(f"write it as COLUMN=A,B,..., not as {pair!r}")
        thresholds.setdefault(name, []).extend(map(_parse_threshold, texts))
    return thresholds or None


def _parse_threshold(text: str) -> float | str:
    """Parse a number. Other text, such as a date, is converted by `fit`."""
    for number_type in (int, float):
        with suppress(ValueError):
            return number_type(text)
    return text


def _parse_quote_char(_context: object, _option: object, text: str) -> str | None:
    return None if text.lower() in ("", "none") else text


def _parse_column_names(_context: object, _option: object, text: str | None) -> list[str] | None:
    return None if text is None else next(csv.reader([text], skipinitialspace=True))


def _combine_decorators(*decorators: Decorator) -> Decorator:
    def decorate_command(command: Command) -> Command:
        for decorator in reversed(decorators):
            command = decorator(command)
        return command

    return decorate_command


def _make_list_option(flag: str, name: str, help_text: str, metavar: str = "COLUMN") -> Decorator:
    """Make a repeatable option whose value is a list, or None if it is not given."""
    return click.option(
        flag,
        name,
        metavar=metavar,
        multiple=True,
        callback=lambda _context, _option, values: list(values) or None,
        help=f"{help_text} Repeatable.",
    )


def make_output_option(help_text: str = TABLE_HELP) -> Decorator:
    return click.option("--output", "-o", type=LOCATION, help=help_text)


def _pass_file_source(command: Command) -> Command:
    """Pass DATA and its read options to the command as one `FileSource`."""

    @wraps(command)
    def call_command(
        data: tuple[Location, ...], text_columns: list[str] | None, **arguments: Any
    ) -> None:
        read_options = {field.name: arguments.pop(field.name) for field in fields(ReadOptions)}
        source = FileSource(list(data), ReadOptions(**read_options), text_columns or [])
        command(data=source, **arguments)

    return call_command


table_read_options = _combine_decorators(
    click.option("--sheet", metavar="NAME", help="A workbook's sheet, or its number from 1."),
    click.option("--separator", metavar="CHAR", help=r"CSV: the field separator; \t is a tab."),
    click.option("--encoding", metavar="NAME", help="Text files: the encoding.  [default: UTF-8]"),
    click.option("--skip-rows", type=int, help="CSV and sheets: the lines above the header."),
)
_data_read_options = _combine_decorators(
    table_read_options,
    click.option("--has-header/--no-header", default=None, help="Whether row 1 is a header."),
    click.option(
        "--column-names",
        metavar="A,B,...",
        callback=_parse_column_names,
        help="CSV and sheets: the column names, for a file with no header.",
    ),
    click.option(
        "--quote-char",
        metavar="CHAR",
        default=ReadOptions().quote_char,
        show_default=True,
        callback=_parse_quote_char,
        help="CSV: the quote character; none makes quotes ordinary characters.",
    ),
    click.option(
        "--decimal-comma/--no-decimal-comma", default=None, help="CSV: whether 1,5 is 1.5."
    ),
    _make_list_option("--null-values", "null_values", "Read this cell as null.", metavar="TEXT"),
    click.option("--date-format", metavar="FORMAT", help="The format of dates, such as %d/%m/%Y."),
    _make_list_option("--text", "text_columns", "Text files: read this column as strings."),
    _pass_file_source,
)
data_argument = _combine_decorators(
    click.argument("data", type=LOCATION, nargs=-1, required=True), _data_read_options
)
optional_data_argument = _combine_decorators(
    click.argument("data", type=LOCATION, nargs=-1), _data_read_options
)
model_argument = click.argument("model", type=LOCATION)

weight_options = _combine_decorators(
    click.option("--weight", metavar="COLUMN", help="The importance of each row."),
    click.option("--frequency", metavar="COLUMN", help="The number of rows that a row represents."),
)
target_option = click.option(
    "--target", "-t", metavar="COLUMN", help="The column of classes.  [default: as in training]"
)
memory_limit_option = click.option(
    "--memory-limit", metavar="SIZE", help="Such as 2GB; rows beyond it are spilled to disk."
)
positive_class_option = click.option(
    "--positive-class",
    metavar="CLASS",
    help="The class of the gains table.  [default: as in training, or the rarer of two]",
)
by_option = _make_list_option("--by", "by", "Also give the metrics for each value of this column.")
json_option = click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")
class_weight_option = click.option(
    "--class-weight",
    metavar="CLASS=NUMBER",
    multiple=True,
    callback=_parse_class_weight,
    help='The cost of misclassifying a class; repeatable. Or "balanced".',
)
constraint_options = _combine_decorators(
    click.option("--positive-class", metavar="CLASS", help="The class whose rate is shown."),
    click.option(
        "--monotone",
        metavar="COLUMN=1|-1",
        multiple=True,
        callback=_parse_monotone,
        help="That class's probability only rises (1) or falls (-1) with COLUMN. Repeatable.",
    ),
    _make_list_option("--first-split", "first_splits", "Split on this feature first, in order."),
    click.option(
        "--thresholds",
        metavar="COLUMN=A,B,...",
        multiple=True,
        callback=_parse_thresholds,
        help="The only thresholds allowed for COLUMN. Repeatable.",
    ),
)
layout_option = click.option(
    "--layout",
    type=click.Choice(["nested", "wide", "long"]),
    help="The rule table's layout.  [default: wide for CSV and .xlsx, else nested]",
)
training_options = _combine_decorators(
    click.option("--target", "-t", metavar="COLUMN", required=True, help="The column of classes."),
    _make_list_option("--feature", "features", "Use this feature, instead of all columns."),
    _make_list_option("--exclude", "exclude", "Do not use this column as a feature."),
    _make_list_option("--categorical", "categorical", "Treat this column as categorical."),
    _make_list_option("--numeric", "numeric", "Treat this column as numeric."),
    weight_options,
    click.option("--max-bins", type=int, help="Restrict thresholds to this many quantile bins."),
    memory_limit_option,
    click.option("--progress/--no-progress", default=None, help="[default: on a terminal]"),
)
model_output_options = _combine_decorators(
    click.option("--save", type=LOCATION, help="Save the model, as a Parquet file."),
    click.option("--rules", type=LOCATION, help="Write the rules: Parquet, CSV, NDJSON or .xlsx."),
    layout_option,
)
required_save_option = click.option(
    "--save", type=LOCATION, required=True, help="Save the new model, as a Parquet file."
)
