"""Parquet and Arrow IPC files as one table, whole or as row groups for Spark's workers.

Consecutive files with the same schema share one Polars scan, so the usual data set is a single
scan that keeps all of Polars' pushdowns. Only files that differ are concatenated.
"""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from itertools import accumulate, groupby, pairwise
from typing import Any, NamedTuple
from urllib.parse import unquote

import polars as pl
import polars.selectors as cs
lazy import pyarrow.parquet as pq

from id3_polars._core.columns import get_column_expr, resolve_column_name
from id3_polars._core.errors import OptionError, SourceError
from id3_polars._io.file_schemas import FileSchema, read_file_schemas, scan_with_pyarrow
from id3_polars._io.formats import Format, detect_common_format, translate_file_errors
from id3_polars._io.locations import Location
from id3_polars._io.memory import is_pandas_index
from id3_polars._io.options import ColumnProjection, StorageOptions
from id3_polars._io.partitions import (
    Partition,
    build_partition_cast,
    build_partition_literals,
    parse_partitions,
)
from id3_polars._io.paths import list_data_files, parse_locations, translate_read_errors
from id3_polars._io.table_formats import detect_table_format

#: Each column name of a data set, with the names of its fields if it is a struct.
type _NameTree = dict[str, _NameTree]


class _FileGroup(NamedTuple):
    """Consecutive files with the same schema and the same partition names."""

    first_file: Location
    partition_names: list[str]  #: those that the files do not store
    frame: pl.LazyFrame


@dataclass(frozen=True, eq=False)
class ParquetFile:
    address: str = field(repr=False)  #: absolute
    storage_options: StorageOptions | None = field(repr=False)
    partition: pl.DataFrame  #: one row of partition values, in the data set's dtypes

    @property
    def location(self) -> Location:
        return Location(self.address, self.storage_options)


@dataclass(frozen=True)
class RowGroup:
    """A part of a data set that another machine can read independently."""

    file: ParquetFile
    rows: range


def scan_columnar(
    files: list[Location],
    partitions: list[Partition],
    file_format: Format,
    projection: ColumnProjection,
) -> pl.LazyFrame:
    schemas = read_file_schemas(files, file_format, projection)
    groups = []
    for (_, _, schema), members in groupby(
        zip(files, partitions, schemas, strict=True),
        key=lambda member: (_list_hive_keys(member[0]), list(member[1]), member[2]),
    ):
        group_partitions = {file: partition for file, partition, _ in members}
        groups.append(_scan_file_group(group_partitions, schema, file_format))
    if len(groups) > 1:
        # Writers choose arbitrary dtypes for a file that has no rows.
        non_empty = [group for group in groups if group.frame.select(pl.len()).collect().item()]
        groups = non_empty or groups[:1]
    frame = groups[0].frame if len(groups) == 1 else _concatenate_groups(groups)
    partition_names = {name for group in groups for name in group.partition_names}
    if partition_names:
        names = frame.collect_schema().names()
        projection = projection.resolve_names(names)
        frame = frame.with_columns(
            build_partition_cast(name, partitions, projection)
            for name in names
            if name in partition_names
        )
    index_names = {name for schema in schemas for name in schema.dtypes if is_pandas_index(name)}
    return frame.drop(index_names, strict=False) if index_names else frame


def list_row_groups(source: object, projection: ColumnProjection) -> list[RowGroup]:
    files = _list_parquet_files(source)
    partitions = [{}] if files == parse_locations(source)[:1] else parse_partitions(files)
    names = {name for partition in partitions for name in partition}
    partition_values = pl.DataFrame()
    if names:
        projection = projection.resolve_names(names)
        partition_values = pl.DataFrame(partitions, schema=dict.fromkeys(names, pl.String)).select(
            build_partition_cast(name, partitions, projection) for name in names
        )
    with ThreadPoolExecutor() as executor:  # In an object store, each footer is a request.
        offsets_by_file = list(executor.map(_read_row_group_offsets, files))
    groups = []
    for index, (file, offsets) in enumerate(zip(files, offsets_by_file, strict=True)):
        partition = partition_values.slice(index, 1)
        parquet_file = ParquetFile(file.absolute_address, file.storage_options, partition)
        groups += [RowGroup(parquet_file, range(start, end)) for start, end in pairwise(offsets)]
    return [group for group in groups if group.rows]


def scan_row_groups(groups: Sequence[RowGroup], schema: pl.Schema) -> pl.LazyFrame:
    """Scan consecutive row groups with the names and dtypes of `schema`, the whole data set's."""
    projection = ColumnProjection(schema, infer=())
    canonical_names = _collect_names([schema])
    text_names = [name for name, dtype in schema.items() if dtype == pl.String]
    frames = [schema.to_frame().lazy()]
    for file, file_groups in groupby(groups, key=lambda group: group.file):
        ranges = [group.rows for group in file_groups]
        frame = scan_columnar([file.location], [{}], Format.PARQUET, projection)
        frame = _apply_canonical_names(frame, canonical_names)
        stored_names = frame.collect_schema()
        frames.append(
            frame.slice(ranges[0].start, sum(map(len, ranges)))
            .with_columns(
                pl.lit(column).first()
                for column in file.partition
                if column.name not in stored_names
            )
            .with_columns(cs.by_name(text_names, require_all=False).cast(pl.String))
            .select(cs.by_name(schema, require_all=False))
        )
    return pl.concat(frames, how="diagonal_relaxed")


def _list_parquet_files(source: object) -> list[Location]:
    locations = parse_locations(source)
    with translate_read_errors(source):
        files = [] if any(map(detect_table_format, locations)) else list_data_files(locations)
        if not files or detect_common_format(files) is not Format.PARQUET:
            raise OptionError(
                "cluster needs a path, glob, directory or list of plain Parquet files; "
                "for any other source, omit cluster and pass a Spark DataFrame"
            )
    return files


def _read_row_group_offsets(file: Location) -> list[int]:
    with translate_file_errors(file, Format.PARQUET), file.open() as stream:
        footer = pq.read_metadata(stream)
    row_counts = (footer.row_group(index).num_rows for index in range(footer.num_row_groups))
    return list(accumulate(row_counts, initial=0))


def _list_hive_keys(file: Location) -> list[str]:
    return [part.partition("=")[0] for part in file.path.parts[:-1] if "=" in part]


def _scan_file_group(
    partitions: dict[Location, Partition], schema: FileSchema, file_format: Format
) -> _FileGroup:
    first_file = next(iter(partitions))
    partition_names = [
        name
        for name in partitions[first_file]
        if resolve_column_name(name, schema.dtypes) not in schema.dtypes
    ]
    if schema.needs_pyarrow:
        frame = pl.concat(
            scan_with_pyarrow(file, file_format, schema.dtypes).with_columns(
                build_partition_literals(partition, partition_names)
            )
            for file, partition in partitions.items()
        )
    else:
        frame = _scan_with_polars(list(partitions), schema, file_format, partition_names)
    return _FileGroup(first_file, partition_names, frame)


def _scan_with_polars(
    files: list[Location], schema: FileSchema, file_format: Format, partition_names: list[str]
) -> pl.LazyFrame:
    # Polars needs a dtype for every `name=` in the path. As String, 007 and 7 stay distinct.
    hive_keys = _list_hive_keys(files[0]) if partition_names else []
    hive_schema = {key: schema.dtypes.get(key, pl.String()) for key in hive_keys}
    addresses = [file.absolute_address if hive_keys else file.address for file in files]
    arguments: dict[str, Any] = {
        "glob": False,
        "storage_options": files[0].polars_options,
        "hive_partitioning": bool(hive_schema),
        "hive_schema": hive_schema or None,
    }
    if schema.int96_columns:
        arguments["schema"] = schema.dtypes
        arguments["cast_options"] = pl.ScanCastOptions(
            datetime_cast=["nanosecond-downcast", "convert-timezone"]
        )
    scan_files = pl.scan_ipc if file_format is Format.IPC else pl.scan_parquet
    frame = scan_files(addresses, **arguments)
    if hive_keys:
        renames = {
            key: name
            for key in hive_keys
            if (name := resolve_column_name(unquote(key), partition_names)) in partition_names
        }
        frame = frame.drop(hive_schema.keys() - schema.dtypes.keys() - renames.keys())
        frame = frame.rename(renames)
    return schema.decode_columns(frame)


def _concatenate_groups(groups: list[_FileGroup]) -> pl.LazyFrame:
    """Concatenate files that differ. Absent columns are null, and dtypes widen within a family."""
    canonical_names = _collect_names([group.frame.collect_schema() for group in groups])
    frames = [_apply_canonical_names(group.frame, canonical_names) for group in groups]
    files_by_dtype: dict[str, dict[pl.DataType, Location]] = {}
    for group, frame in zip(groups, frames, strict=True):
        for name, dtype in frame.collect_schema().items():
            if dtype != pl.Null:
                files_by_dtype.setdefault(name, {}).setdefault(dtype, group.first_file)
    text_names = []
    for name, files in files_by_dtype.items():
        families = {_get_dtype_family(dtype): f"{dtype} in {file}" for dtype, file in files.items()}
        if len(families) > 1:
            raise SourceError(
                f"column {name!r} is {' but '.join(families.values())}; "
                "write the files with one dtype, or pass a LazyFrame that casts them"
            )
        if len(files) > 1 and pl.String in families:
            text_names.append(name)
    cast_to_text = cs.by_name(text_names, require_all=False).cast(pl.String)
    return pl.concat([frame.with_columns(cast_to_text) for frame in frames], how="diagonal_relaxed")


def _get_dtype_family(dtype: pl.DataType) -> object:
    if isinstance(dtype, pl.Categorical | pl.Enum):
        return pl.String
    if isinstance(dtype, pl.Datetime):
        return pl.Datetime, dtype.time_zone
    return "number" if dtype.is_numeric() else dtype.base_type()


def _match_names(names: Iterable[str], known_names: Collection[str]) -> dict[str, str]:
    """Resolve the names of one file. Those that would become one column stay as they are."""
    matches = {name: resolve_column_name(name, known_names) for name in names}
    counts = Counter(matches.values())
    return {name: match if counts[match] == 1 else name for name, match in matches.items()}


def _collect_names(schemas: Iterable[Mapping[str, Any]]) -> _NameTree:
    """Collect the names of all the files, each in the letter case of the first that has it."""
    struct_schemas: dict[str, list[Mapping[str, Any]]] = {}
    for schema in schemas:
        for name, match in _match_names(schema, struct_schemas).items():
            struct_schemas.setdefault(match, [])
            if isinstance(schema[name], pl.Struct):
                struct_schemas[match].append(schema[name].to_schema())
    return {name: _collect_names(fields) for name, fields in struct_schemas.items()}


def _apply_canonical_names(frame: pl.LazyFrame, canonical_names: _NameTree) -> pl.LazyFrame:
    """Rename the columns and struct fields that differ from `canonical_names` in letter case."""

    def rename_fields(value: pl.Expr, dtype: Any, names: _NameTree) -> pl.Expr:
        if not isinstance(dtype, pl.Struct) or not dtype.fields:
            return value
        dtypes = dtype.to_schema()
        if _collect_names([dtypes]) == names:
            return value
        fields = [
            rename_fields(value.struct[index], dtypes[name], names.get(match, {})).alias(match)
            for index, (name, match) in enumerate(_match_names(dtypes, names).items())
        ]
        return pl.when(value.is_not_null()).then(pl.struct(fields))

    schema = frame.collect_schema()
    if _collect_names([schema]).items() <= canonical_names.items():
        return frame
    return frame.select(
        rename_fields(get_column_expr(name), schema[name], canonical_names.get(match, {})).alias(
            match
        )
        for name, match in _match_names(schema, canonical_names).items()
    )
