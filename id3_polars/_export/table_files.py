"""Writing a table to a file, in the format of its extension, with formulas escaped."""

import os

import polars as pl

from id3_polars._core.columns import get_column_expr
from id3_polars._core.dtypes import is_text
from id3_polars._core.errors import ID3Error, OptionError
from id3_polars._io import Location, StorageOptions, write_atomically, write_workbook
from id3_polars._rules.tables import convert_nested_to_long

_FORMAT_BY_EXTENSION = {
    ".parquet": "parquet",
    ".csv": "csv",
    ".ndjson": "ndjson",
    ".jsonl": "ndjson",
    ".xlsx": "xlsx",
}
#: The formats whose cells cannot hold lists.
FLAT_FORMATS = ("csv", "xlsx")

#: Text that a spreadsheet would parse as a formula. Leading apostrophes match too, so that the
#: escape is reversible: `read_rules` removes exactly one.
FORMULA_PATTERN = r"^'*(\s*[=+@-].|[\t\r])"
#: Only formulas that can call a function. Programs read scored rows too, so "-ve" stays unchanged.
FUNCTION_CALL_PATTERN = r"^'*\s*(=.|[+@-].*[(|!])"
_SIGNED_NUMBER_PATTERN = r"^[+-](\d+\.?\d*([eE][+-]?\d+)?|inf)$"


def write_rules(
    table: pl.DataFrame,
    path: str | os.PathLike[str],
    *,
    storage_options: StorageOptions | None = None,
) -> None:
    """Write a rule table to a file, atomically.

    A spreadsheet never runs a cell of the file as a formula. In a workbook, text is stored as text.
    In a CSV file, text that looks like a formula gets a leading apostrophe, which `read_rules`
    removes.

    Parameters
    ----------
    table : polars.DataFrame
        A table from `Tree.rules`, `RuleSet.rules` or `segments`. A workbook or a CSV file cannot
        hold lists, so a nested table is written to those in the long layout.
    path : str or os.PathLike
        A local path or a URL. Its extension selects the format: ``.xlsx`` (which needs the extra
        ``excel``), ``.csv``, ``.parquet``, ``.ndjson`` or ``.jsonl``.
    storage_options : mapping, optional
        Credentials, region and endpoint for a URL, as in `scan`.

    Raises
    ------
    OptionError
        If `table` is not a DataFrame, or the extension of `path` is not supported.
    ID3Error
        If the format cannot hold a column of `table`, or the file cannot be written.

    See Also
    --------
    read_rules : Read a rule table back as a `RuleSet`.

    Examples
    --------
    >>> path = getfixture("tmp_path") / "rules.xlsx"
    >>> id3.write_rules(id3.fit(weather, "play").rules("long"), path)
    >>> id3.scan(path, infer=()).collect().columns[:3]
    ['rule_id', 'feature', 'op']
    """
    if not isinstance(table, pl.DataFrame):
        raise OptionError(
            f"table must be a Polars DataFrame such as tree.rules('long'), not {table!r}"
        )
    location = Location.from_path(path, storage_options)
    is_nested = table.schema.get("conditions") == pl.List(pl.Struct)
    if get_output_format(location) in FLAT_FORMATS and is_nested:
        # In the long layout, the id is what groups the rows of a rule.
        if "rule_id" not in table.columns:
            table = table.with_row_index("rule_id", offset=1)
        table = table.select("rule_id", pl.exclude("rule_id"))
        table = convert_nested_to_long(table)
    write_table(table.lazy(), location, FORMULA_PATTERN)


def get_output_format(location: Location) -> str:
    """Return the output format that the extension of `location` selects."""
    extension = location.path.suffix.lower()
    if extension not in _FORMAT_BY_EXTENSION:
        raise OptionError(
            f"cannot tell the format of {location} from the extension {extension!r}; use one of "
            f"{', '.join(_FORMAT_BY_EXTENSION)}"
        )
    return _FORMAT_BY_EXTENSION[extension]


def write_table(table: pl.LazyFrame, location: Location, formula_pattern: str) -> None:
    """Stream `table` to a file. In CSV, text that matches `formula_pattern` is escaped."""
    file_format = get_output_format(location)
    with write_atomically(location) as temporary_path:
        match file_format:
            case "xlsx":
                _require_flat_schema(table.collect_schema(), "a sheet")
                write_workbook(table, temporary_path, location)
            case "csv":
                prepare_csv_columns(table, formula_pattern).sink_csv(temporary_path)
            case "ndjson":
                table.sink_ndjson(temporary_path)
            case "parquet":
                table.sink_parquet(temporary_path)


def prepare_csv_columns(table: pl.LazyFrame, formula_pattern: str) -> pl.LazyFrame:
    """Format durations as text, and escape the names and cells that match `formula_pattern`."""
    schema = table.collect_schema()
    _require_flat_schema(schema, "CSV")
    names = pl.lit(pl.Series(schema.names()))
    escaped_names = pl.select(_escape_formulas(names, formula_pattern)).to_series()
    columns = []
    for escaped_name, (name, dtype) in zip(escaped_names, schema.items(), strict=True):
        column = get_column_expr(name)
        if dtype == pl.Duration:
            column = column.dt.to_string("iso")
        elif is_text(dtype):
            column = _escape_formulas(column.cast(pl.String), formula_pattern)
        columns.append(column.alias(escaped_name))
    return table.select(columns)


def _require_flat_schema(schema: pl.Schema, format_name: str) -> None:
    for name, dtype in schema.items():
        if dtype.is_nested() or dtype == pl.Binary:
            raise ID3Error(
                f"{format_name} cannot hold the column {name!r} ({dtype}); write Parquet instead"
            )


def _escape_formulas(text: pl.Expr, formula_pattern: str) -> pl.Expr:
    """Prefix an apostrophe to the text that matches `formula_pattern` and is not a number."""
    is_formula = text.str.contains(f"(?s){formula_pattern}")
    is_number = text.str.contains(_SIGNED_NUMBER_PATTERN)
    return pl.when(is_formula & ~is_number).then("'" + text).otherwise(text)
