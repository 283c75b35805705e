"""The kinds of source, and the one function that scans them all."""

import os
import sys
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any, Protocol, TypeGuard, cast

import polars as pl
lazy import numpy as np
lazy import pyspark.sql

from id3_polars._core.columns import require_columns, resolve_column_name
from id3_polars._core.errors import OptionError, SourceError
from id3_polars._io.formats import Format
from id3_polars._io.locations import Location
from id3_polars._io.memory import is_records, scan_arrow, scan_records
from id3_polars._io.options import (
    AUTO_QUOTE,
    ColumnProjection,
    FileSource,
    ReadOptions,
    StorageOptions,
    format_option_name,
)
from id3_polars._io.parquet import scan_columnar
from id3_polars._io.partitions import parse_partitions
from id3_polars._io.paths import discover_data_files, parse_locations, translate_read_errors
from id3_polars._io.table_formats import detect_table_format, scan_table
from id3_polars._io.text import scan_text


class ArrowStream(Protocol):
    def __arrow_c_stream__(self, requested_schema: Any = None) -> object: ...


type PathLike = str | os.PathLike[str]
type Records = Mapping[str, Any] | Sequence[Mapping[str, Any]]
type Source = (
    pl.LazyFrame | pl.DataFrame | PathLike | Sequence[PathLike] | ArrowStream | Records | FileSource
)
# `inspect.signature` evaluates annotations but not aliases, so it works without PySpark.
type SparkFrame = pyspark.sql.DataFrame
type SparkSession = pyspark.sql.SparkSession


def scan(
    source: Source | Sequence[Sequence[Any]] | np.ndarray,
    *,
    dtypes: Mapping[str, pl.DataType | type] | None = None,
    infer: str | Collection[str] | None = None,
    separator: str | None = None,
    quote_char: str | None = AUTO_QUOTE,
    encoding: str | None = None,
    skip_rows: int | None = None,
    has_header: bool | None = None,
    column_names: Sequence[str] | None = None,
    sheet: str | int | None = None,
    decimal_comma: bool | None = None,
    null_values: str | Sequence[str] | None = None,
    date_format: str | None = None,
    storage_options: StorageOptions | None = None,
) -> pl.LazyFrame:
    r"""Open a source as a lazy frame.

    `fit`, `predict` and the other functions read a source by the same rules, but convert only the
    columns that they use, and `predict` takes the dtypes from the model. Call `scan` to inspect a
    source, or to set an option, and pass the result to them.

    Parameters
    ----------
    source : frame, path, list of paths, Arrow table, dict, list or numpy.ndarray
        A Polars frame; a path, URL, glob, directory or list of Parquet, Arrow IPC, CSV, JSON or
        workbook files; the directory of a Delta table; an Iceberg table's metadata file, or its
        directory if that has a version hint; a table with the Arrow stream protocol, as in pyarrow,
        pandas and DuckDB; a dict or a list of dicts; or, with `column_names`, a list of lists or a
        2-D array.
    dtypes : dict, optional
        Dtypes by column name, for values that have no type of their own: the cells of text files
        and the values of hive partitions. Other names are ignored. A Python type such as ``str``
        stands for its Polars dtype. An Enum is read as String.
    infer : str or list of str, optional
        The other columns of a text file or sheet whose types are inferred from their cells. The
        rest stay text. By default, all.
    separator : str, optional
        The character between the cells of a CSV file; ``"\t"`` is a tab. By default, detected.
    quote_char : str or None, default "auto"
        The character that encloses a CSV cell. With None, quotes are ordinary characters.
        ``"auto"`` is the double quote, with an error where two stray ones seem to merge rows.
    encoding : str, optional
        The encoding of a text file. By default, UTF-8.
    skip_rows : int, optional
        The number of lines above the header of a CSV file or a sheet. By default, detected.
    has_header : bool, optional
        Whether the first row holds the names. If not, they are ``column_1``, ``column_2`` and so
        on. By default it does, and a first row that looks like data is refused.
    column_names : list of str, optional
        The names for a list of lists, a 2-D array, or a CSV file or sheet that has no header.
        With ``has_header=True``, they replace the header.
    sheet : str or int, optional
        The sheet of a workbook: its name, or its number from 1. By default, the first.
    decimal_comma : bool, optional
        Whether ``1,5`` is one and a half. By default, inferred where the cells are unambiguous.
    null_values : str or list of str, optional
        The cells that mean missing, in every column. By default, markers such as ``NA`` are null
        among numbers and dates, and values among text.
    date_format : str, optional
        The format of dates, such as ``"%d/%m/%Y"``. By default, inferred where the cells are
        unambiguous.
    storage_options : dict, optional
        Keys, region and endpoint for a URL, named as in Polars. By default, from the environment.

    Returns
    -------
    polars.LazyFrame
        A frame that can be collected any number of times.

    Raises
    ------
    SourceError
        If the source is missing, damaged or ambiguous, or a cell does not fit its dtype.
    OptionError
        If an option is invalid, or does not fit the source.

    Examples
    --------
    >>> id3.scan([["sunny", "no"], ["rainy", "yes"]], column_names=["sky", "play"]).collect().shape
    (2, 2)
    >>> import pathlib, tempfile
    >>> with tempfile.TemporaryDirectory() as directory:
    ...     path = pathlib.Path(directory, "parcels.csv")
    ...     _ = path.write_text("sent;kg\n01/02/2024;1,5\n02/02/2024;NA\n")
    ...     id3.scan(path, date_format="%d/%m/%Y").collect().rows()
    [(datetime.date(2024, 2, 1), 1.5), (datetime.date(2024, 2, 2), None)]
    """
    options = ReadOptions(
        separator=separator,
        quote_char=quote_char,
        encoding=encoding,
        skip_rows=skip_rows,
        has_header=has_header,
        column_names=column_names,
        sheet=sheet,
        decimal_comma=decimal_comma,
        null_values=[null_values] if isinstance(null_values, str) else null_values,
        date_format=date_format,
    )
    if column_names is not None and _is_matrix(source):
        source = _transpose_rows(source, column_names)
    elif not isinstance(source, FileSource) and (locations := parse_locations(source)):
        paths = [Location.from_path(location, storage_options) for location in locations]
        source = FileSource(paths, options)
    elif column_names is not None:
        raise _build_column_names_error(f"a {type(source).__name__}")
    dtypes = {name: _parse_dtype(name, dtype) for name, dtype in (dtypes or {}).items()}
    infer = [infer] if isinstance(infer, str) else infer
    projection = ColumnProjection(dtypes, None if infer is None else set(infer))
    return open_source(cast(Source, source), projection)


def _parse_dtype(name: str, dtype: Any) -> pl.DataType:
    try:
        parsed = pl.datatypes.parse_into_dtype(dtype)
        return parsed() if isinstance(parsed, type) else parsed
    except TypeError as error:
        raise OptionError(
            f"dtypes[{name!r}] must be a dtype such as pl.String or str, not {dtype!r}"
        ) from error


def _is_matrix(source: Any) -> bool:
    if isinstance(source, list | tuple):
        return bool(source) and all(isinstance(row, list | tuple) for row in source)
    return getattr(source, "ndim", None) == 2 and not hasattr(source, "columns")


def _transpose_rows(rows: Any, column_names: Sequence[str]) -> dict[str, Any]:
    is_array = hasattr(rows, "ndim")
    for width in {rows.shape[1]} if is_array else set(map(len, rows)):
        if width != len(column_names):
            raise OptionError(
                f"column_names has {len(column_names)} names, but source has a row of {width} "
                "values; give one name for each"
            )
    columns = rows.T if is_array else map(list, zip(*rows, strict=True))
    return dict(zip(column_names, columns, strict=True))


def _build_column_names_error(description: str) -> OptionError:
    return OptionError(
        f"{format_option_name('column_names')} is for CSV files, workbooks, lists of lists and "
        f"2-D arrays, but source is {description}; leave it out, and rename the result's columns"
    )


def is_spark_frame(source: object) -> TypeGuard[SparkFrame]:
    spark = sys.modules.get("pyspark.sql")
    return spark is not None and isinstance(source, spark.DataFrame)


def open_source(source: Source, projection: ColumnProjection) -> pl.LazyFrame:
    """`scan`, for a caller that knows which columns it will read."""
    if isinstance(source, pl.LazyFrame | pl.DataFrame):
        return source if isinstance(source, pl.LazyFrame) else source.lazy()
    if is_spark_frame(source):
        raise SourceError(
            "this would bring every row of a Spark DataFrame to the driver; use apply, which gives "
            "a Spark DataFrame, or pass frame.toArrow() if the rows are few"
        )
    if hasattr(source, "__arrow_c_stream__"):
        return scan_arrow(source, projection)
    if is_records(source):
        return scan_records(source, projection)  # type: ignore[arg-type]
    if _is_matrix(source):
        raise SourceError(
            f"cannot read this {type(source).__name__} of rows, which has no column names; "
            "pass id3.scan(source, column_names=[...])"
        )
    if not (locations := parse_locations(source)):
        is_empty = isinstance(source, list | tuple) and not source
        description = "an empty list" if is_empty else f"this {type(source).__name__}"
        raise SourceError(
            f"cannot read {description}; pass a Polars, pandas, pyarrow or DuckDB table, a list of "
            "dicts, or a path, URL, glob, directory or list of files"
        )
    files = source if isinstance(source, FileSource) else FileSource([])
    text_dtypes = dict.fromkeys(files.text_columns, pl.String())
    projection = replace(projection, dtypes=text_dtypes | dict(projection.dtypes))
    with translate_read_errors(source):
        frame = _scan_locations(locations, files.options, projection)
        if text_dtypes:
            schema = frame.collect_schema()
            names = [resolve_column_name(name, schema) for name in text_dtypes]
            require_columns(schema, names, "text")
    return frame


def _scan_locations(
    locations: list[Location], options: ReadOptions, projection: ColumnProjection
) -> pl.LazyFrame:
    if len(locations) == 1 and (table_format := detect_table_format(locations[0])):
        return scan_table(locations[0], table_format)
    files, file_format = discover_data_files(locations)
    if options.column_names and file_format not in (Format.CSV, Format.WORKBOOK):
        raise _build_column_names_error(file_format.value)
    partitions = [{}] if files == locations[:1] else parse_partitions(files)
    if file_format.is_columnar:
        return scan_columnar(files, partitions, file_format, projection)
    return scan_text(dict(zip(files, partitions, strict=True)), file_format, options, projection)
