"""The schemas of Parquet and Arrow IPC files, including the types that Polars misreads or rejects.

Polars reads INT96 as nanoseconds and a UUID as bytes, and cannot open a file with an interval, a
VARIANT, a wide decimal or a time zone such as `+05:30`. pyarrow identifies those types, and reads
the files that Polars cannot. The usual Parquet file is recognised without importing pyarrow.
"""

import re
from base64 import b64decode
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from typing import Any

import polars as pl
lazy import pyarrow as pa
lazy import pyarrow.parquet as pq

from id3_polars._core.columns import get_column_expr, resolve_column_name
from id3_polars._io.formats import Format, scan_batches, translate_file_errors
from id3_polars._io.locations import Location
from id3_polars._io.memory import (
    build_uuid_decoder,
    contains_uuid,
    convert_arrow_column,
    get_supported_arrow_type,
    report_unsupported_columns,
)
from id3_polars._io.options import ColumnProjection

_ARROW_SCHEMA_KEY = "ARROW:schema"
_SPARK_SCHEMA_KEY = "org.apache.spark.sql.parquet.row.metadata"
#: In a serialized Arrow schema: a UUID, or a time zone that is an offset or `Z`.
_SPECIAL_ARROW_TYPE = re.compile(rb"arrow\.uuid|[+-]\d\d:?\d\d\0|\x01\0\0\0Z\0")
#: In the text of a Polars schema: what may be INT96, or a decimal of more than 38 digits.
_SPECIAL_POLARS_DTYPE = re.compile(r"'ns'|precision=(39|[4-9]\d)")
#: In pyarrow's text of a Parquet schema: a top-level column with its nested fields.
_PRINTED_COLUMN = re.compile(r"^  \w.*(?:\n   .*)*", re.MULTILINE)
_UNSUPPORTED_TYPE = re.compile(r"\((Interval|Variant)(?:\(\d+\))?\)(?:;| \{)$", re.MULTILINE)


@dataclass(frozen=True)
class FileSchema:
    dtypes: pl.Schema  #: as scanned, before `decode_columns`
    int96_columns: tuple[str, ...] = ()
    uuid_columns: Mapping[str, Any] = field(default_factory=dict)  #: with their Arrow types
    needs_pyarrow: bool = False

    def decode_columns(self, frame: pl.LazyFrame) -> pl.LazyFrame:
        """Convert the UUIDs of a Polars scan to text."""
        if not self.uuid_columns:
            return frame
        return frame.with_columns(
            build_uuid_decoder(get_column_expr(name), arrow_type)
            for name, arrow_type in self.uuid_columns.items()
        )


def read_file_schemas(
    files: list[Location], file_format: Format, projection: ColumnProjection
) -> list[FileSchema]:
    """Read each file's schema, once for all the files whose footers describe the same one."""

    def read_cache_key(file: Location) -> _CacheKey | None:
        with translate_file_errors(file, file_format):
            return _read_cache_key(file) if file_format is Format.PARQUET else None

    with ThreadPoolExecutor() as executor:  # In an object store, each footer is a request.
        map_files = map if files[0].is_local else executor.map
        cache_keys = list(map_files(read_cache_key, files))
    cache: dict[_CacheKey | None, FileSchema] = {}
    schemas = []
    for file, cache_key in zip(files, cache_keys, strict=True):
        if cache_key is None or cache_key not in cache:
            with translate_file_errors(file, file_format):
                cache[cache_key] = _read_file_schema(file, file_format, cache_key, projection)
        schemas.append(cache[cache_key])
    return _resolve_int96_time_zones(schemas, projection)


def scan_with_pyarrow(file: Location, file_format: Format, dtypes: pl.Schema) -> pl.LazyFrame:
    """Stream a file that Polars cannot open. Columns of the dtype Null are not read."""

    def read_batches(names: list[str]) -> Iterator[pl.DataFrame]:
        with translate_file_errors(file, file_format), file.open() as stream:
            if file_format is Format.PARQUET:
                batches = _open_parquet(stream).iter_batches(columns=names)
            else:
                reader = pa.ipc.open_file(stream)
                batches = map(reader.get_batch, range(reader.num_record_batches))
            for batch in batches:
                columns = {name: convert_arrow_column(batch[name]) for name in names}
                yield pl.DataFrame(columns).cast({name: dtypes[name] for name in names})

    stored_dtypes = {name: dtype for name, dtype in dtypes.items() if dtype != pl.Null}
    null_columns = [pl.lit(None).alias(name) for name in dtypes if name not in stored_dtypes]
    return scan_batches(read_batches, stored_dtypes).with_columns(null_columns)


@dataclass(frozen=True)
class _CacheKey:
    arrow_schema: str
    spark_schema: str
    physical_schema: str


def _read_cache_key(file: Location) -> _CacheKey | None:
    """Identify a Parquet file's schema by its writer's description of it, if there is one."""
    if not file.is_polars_readable:
        return None
    try:
        metadata = pl.read_parquet_metadata(file.address, storage_options=file.polars_options)
    except pl.exceptions.ComputeError:  # pyarrow will read the footer, or report the damage.
        return None
    arrow_schema = metadata.get(_ARROW_SCHEMA_KEY, "")
    spark_schema = metadata.get(_SPARK_SCHEMA_KEY, "")
    if not arrow_schema and not spark_schema:
        return None
    # Spark describes INT96, milliseconds and microseconds all as "timestamp".
    is_ambiguous = not arrow_schema and '"timestamp"' in spark_schema
    physical_schema = str(_read_polars_schema(file, Format.PARQUET)) if is_ambiguous else ""
    return _CacheKey(arrow_schema, spark_schema, physical_schema)


def _read_polars_schema(file: Location, file_format: Format) -> pl.Schema:
    scan_file = pl.scan_ipc if file_format is Format.IPC else pl.scan_parquet
    return scan_file(file.address, glob=False, storage_options=file.polars_options).collect_schema()


def _open_parquet(stream: Any) -> Any:
    return pq.ParquetFile(stream, coerce_int96_timestamp_unit="us")


def _read_file_schema(
    file: Location, file_format: Format, cache_key: _CacheKey | None, projection: ColumnProjection
) -> FileSchema:
    if cache_key is not None and not _SPECIAL_ARROW_TYPE.search(b64decode(cache_key.arrow_schema)):
        dtypes = _read_polars_schema(file, file_format)
        if not _SPECIAL_POLARS_DTYPE.search(str(dtypes)):
            return FileSchema(dtypes)

    arrow_types, printed_columns = _read_arrow_types(file, file_format)
    int96_columns = tuple(name for name, text in printed_columns.items() if " int96 " in text)
    unsupported_types = {
        name: match[1].upper()
        for name, text in printed_columns.items()
        if (match := _UNSUPPORTED_TYPE.search(text))
    }
    needs_cast = any(
        get_supported_arrow_type(arrow_type, keep_uuids=True) != arrow_type
        for arrow_type in arrow_types.values()
    )
    if file.is_polars_readable and not unsupported_types and not needs_cast:
        uuid_columns = {
            name: arrow_type
            for name, arrow_type in arrow_types.items()
            if contains_uuid(arrow_type)
        }
        return FileSchema(_read_polars_schema(file, file_format), int96_columns, uuid_columns)

    report_unsupported_columns(unsupported_types, projection)
    dtypes = pl.Schema(
        (name, convert_arrow_column(pa.nulls(0, arrow_type)).dtype)
        for name, arrow_type in arrow_types.items()
        if name not in unsupported_types
    )
    for name in unsupported_types:
        if name in projection.excluded:  # `exclude` must still find the column.
            dtypes[name] = pl.Null()
    return FileSchema(dtypes, int96_columns, needs_pyarrow=True)


def _read_arrow_types(file: Location, file_format: Format) -> tuple[dict[str, Any], dict[str, str]]:
    """Return each column's Arrow type, and the text of its Parquet type."""
    with file.open() as stream:
        if file_format is Format.IPC:
            schema = pa.ipc.open_file(stream).schema
            printed_columns = []
        else:
            reader = _open_parquet(stream)
            schema = reader.schema_arrow
            printed_columns = _PRINTED_COLUMN.findall(str(reader.schema))
    arrow_types = dict(zip(schema.names, schema.types, strict=True))
    return arrow_types, dict(zip(schema.names, printed_columns, strict=False))


def _resolve_int96_time_zones(
    schemas: list[FileSchema], projection: ColumnProjection
) -> list[FileSchema]:
    """INT96 stores no time zone. Take that of the other files or of the model, or else UTC."""
    if not any(schema.int96_columns for schema in schemas):
        return schemas
    known_dtypes = dict(projection.dtypes)
    for schema in schemas:
        for name, dtype in schema.dtypes.items():
            if isinstance(dtype, pl.Datetime) and name not in schema.int96_columns:
                known_dtypes[resolve_column_name(name, known_dtypes)] = dtype
    resolved_schemas = []
    for schema in schemas:
        dtypes = pl.Schema(schema.dtypes)
        for name in schema.int96_columns:
            known_dtype = known_dtypes.get(resolve_column_name(name, known_dtypes))
            time_zone = known_dtype.time_zone if isinstance(known_dtype, pl.Datetime) else "UTC"
            dtypes[name] = _get_int96_dtype(dtypes[name], time_zone, schema.needs_pyarrow)
        resolved_schemas.append(replace(schema, dtypes=dtypes))
    return resolved_schemas


def _get_int96_dtype(dtype: Any, time_zone: str | None, is_microseconds: bool) -> Any:
    """Use microseconds, because nanoseconds end in the year 2262."""

    def convert_dtype(inner: Any) -> Any:
        return _get_int96_dtype(inner, time_zone, is_microseconds)

    if isinstance(dtype, pl.Struct):
        return pl.Struct({child.name: convert_dtype(child.dtype) for child in dtype.fields})
    if isinstance(dtype, pl.List):
        return pl.List(convert_dtype(dtype.inner))
    if isinstance(dtype, pl.Map):
        return pl.Map(convert_dtype(dtype.key), convert_dtype(dtype.value))
    if isinstance(dtype, pl.Datetime) and (dtype.time_unit == "ns" or is_microseconds):
        return pl.Datetime("us", dtype.time_zone or time_zone)
    return dtype
