"""CSV, JSON and workbooks as one table: first their cells, then the types of the text."""

import glob
from dataclasses import replace
from itertools import product

import polars as pl

from id3_polars._core.columns import resolve_column_name
from id3_polars._core.errors import SourceError
from id3_polars._io.delimited import read_csv_cells
from id3_polars._io.formats import (
    Format,
    detect_compression,
    open_decompressed,
    translate_file_errors,
)
from id3_polars._io.inference import TypeInference
from id3_polars._io.locations import Location
from id3_polars._io.options import ColumnProjection, ReadOptions
from id3_polars._io.partitions import Partition, build_partition_cast, build_partition_literals
from id3_polars._io.value_parsers import NULL_MARKERS
from id3_polars._io.workbooks import read_sheet_cells


def scan_text(
    files: dict[Location, Partition],
    file_format: Format,
    options: ReadOptions,
    projection: ColumnProjection,
) -> pl.LazyFrame:
    """Read the files as one table, and infer each type from the cells of all of them."""
    frames = []
    separators = set()
    for file in files:
        with translate_file_errors(file, file_format):
            if file_format is Format.CSV:
                file_projection = replace(
                    projection, max_cached_bytes=projection.max_cached_bytes // len(files)
                )
                frame, separator = read_csv_cells(file, options, file_projection)
                separators.add(separator)
            elif file_format is Format.JSON:
                frame = _read_json_cells(file, options, projection)
            else:
                frame = read_sheet_cells(file, options, projection)
        frames.append(frame)
    schemas = [frame.collect_schema() for frame in frames]
    stored_names = {name: None for schema in schemas for name in schema}
    for name, schema in product(stored_names, schemas):
        if (other_name := resolve_column_name(name, schema)) != name:
            raise SourceError(
                f"some files name a column {name!r} and others {other_name!r}; rename one of them"
            )
    partitions = list(files.values())
    partition_names = list(
        {name: None for partition in partitions for name in partition if name not in stored_names}
    )
    projection = projection.resolve_names([*stored_names, *partition_names])
    pairs = zip(frames, partitions, strict=True)
    parts = [
        frame.with_columns(build_partition_literals(partition, partition_names))
        for frame, partition in pairs
    ]
    cells = pl.concat(parts, how="diagonal_relaxed")
    if projection.keep_raw_text:
        return cells
    null_markers = NULL_MARKERS if options.null_values is None else []
    inference = TypeInference(cells.drop(partition_names), options, projection, null_markers)
    inference.report_suspect_values()
    return cells.with_columns(
        *inference.build_conversions(separators),
        *(build_partition_cast(name, partitions, projection) for name in partition_names),
    )


def _read_json_cells(
    file: Location, options: ReadOptions, projection: ColumnProjection
) -> pl.LazyFrame:
    source: str | bytes = glob.escape(file.address)
    with open_decompressed(file) as stream:
        start = stream.read(64)
        is_plain_file = file.is_local and detect_compression(file) in (None, "gzip", "zstd")
        if options.encoding or not is_plain_file or not start.lstrip().startswith(b"{"):
            text = (start + stream.read()).decode(options.encoding or "utf-8")
            source = text.lstrip("\ufeff \r\n").encode()
    if isinstance(source, bytes) and source.startswith(b"["):
        source = pl.read_json(source, infer_schema_length=None).write_ndjson().encode()
    schema = pl.scan_ndjson(source, infer_schema_length=None).collect_schema()
    for name, dtype in projection.resolve_names(schema).dtypes.items():
        if name in schema:  # A JSON number is never ambiguous, as its text could be.
            schema[name] = dtype if dtype.is_float() and schema[name].is_float() else pl.String()
    return pl.scan_ndjson(source, schema=schema)
