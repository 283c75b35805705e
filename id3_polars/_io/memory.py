"""In-memory sources: pandas, pyarrow and DuckDB tables, Arrow streams, dicts and lists of dicts.

Only the columns that the caller reads are converted to Polars.
"""

import re
import sys
from collections.abc import Callable, Collection, Mapping, Sequence
from datetime import date, datetime, time
from typing import Any

import polars as pl
lazy import pyarrow as pa

from id3_polars._core.errors import SourceError, warn_user
from id3_polars._io.options import ColumnProjection

_POLARS_ERRORS = (pl.exceptions.PolarsError, pl.exceptions.PanicException)
#: The type name and the text of each object that NumPy and pandas use for a missing value.
_MISSING_OBJECTS = {("float", "nan"), ("float64", "nan"), ("NAType", "<NA>"), ("NaTType", "NaT")}
#: The start and length of each group of hexadecimal digits.
_UUID_GROUPS = [(0, 8), (8, 4), (12, 4), (16, 4), (20, 12)]
_DECIMAL128_DIGITS = 38


def is_records(source: object) -> bool:
    """Whether `source` is a dict or a list of dicts."""
    rows = source if isinstance(source, list | tuple) else [source]
    return bool(rows) and all(isinstance(row, Mapping) for row in rows)


def is_pandas_index(name: str) -> bool:
    """Whether `name` is the column in which pandas stores an unnamed index."""
    return re.fullmatch(r"__index_level_\d+__", name) is not None


def list_categorical_columns(source: object) -> list[str]:
    """List the columns that `source` declares categorical, but that are converted to plain values.

    Polars has categorical dtypes only for strings. A pandas `category` or an Arrow dictionary of
    integers becomes an integer column, so that a model fitted on it also predicts on integers.
    """
    if _is_instance(source, "pandas", "DataFrame") or isinstance(source, Mapping):
        columns = source.items()  # type: ignore[attr-defined]
        return [str(name) for name, values in columns if _has_non_string_categories(values)]
    if any(_is_instance(source, "pyarrow", name) for name in ("Table", "RecordBatch")):
        fields = source.schema  # type: ignore[attr-defined]
        return [field.name for field in fields if _is_numeric_dictionary(field.type)]
    return []


def scan_records(
    source: Mapping[str, Any] | Sequence[Mapping[str, Any]], projection: ColumnProjection
) -> pl.LazyFrame:
    """Read a list of dicts as rows, and a dict as columns if it holds sequences, else as a row."""
    if isinstance(source, Mapping) and source and all(map(_is_column, source.values())):
        columns = dict(source)
        lengths = {name: len(values) for name, values in columns.items()}
        if len(set(lengths.values())) > 1:
            raise SourceError(
                f"source is a dict whose columns differ in length: {lengths}; "
                "give every column one value for each row"
            )
    else:
        rows = [source] if isinstance(source, Mapping) else source
        names = dict.fromkeys(name for row in rows for name in row)
        columns = {name: [row.get(name) for row in rows] for name in names}
    columns = {str(name): values for name, values in columns.items()}
    return _convert_columns(columns, _convert_python_column, projection)


def scan_arrow(source: Any, projection: ColumnProjection) -> pl.LazyFrame:
    """Load a table that has the Arrow stream protocol, because a stream can be read only once."""
    if _is_instance(source, "pandas", "DataFrame"):
        _require_unique_names([str(name) for name in source.columns])
        columns = {str(name): values for name, values in source.items()}
        return _convert_columns(columns, _convert_pandas_column, projection)
    if _is_instance(source, "duckdb", "DuckDBPyRelation"):
        source = _project_duckdb_relation(source, projection)
    try:
        table = pa.RecordBatchReader.from_stream(source).read_all()
    except (pa.ArrowException, ValueError, TypeError, OSError) as error:
        raise SourceError(
            f"cannot read this {type(source).__name__}: {error}. Pass a table of columns"
        ) from error
    _require_unique_names(table.column_names)
    columns = {name: table[name] for name in table.column_names if not is_pandas_index(name)}
    return _convert_columns(columns, convert_arrow_column, projection)


def convert_arrow_column(values: Any) -> pl.Series:
    """Convert a pyarrow array, including the types that Polars does not import by itself."""
    if isinstance(values, pa.Array):
        values = pa.chunked_array([values])
    is_dictionary = pa.types.is_dictionary(values.type)
    value_type = values.type.value_type if is_dictionary else values.type
    extension_name = getattr(value_type, "extension_name", "")
    if extension_name.startswith("pandas."):
        if not is_dictionary:
            return _convert_pandas_column(values.to_pandas())
        return pl.concat(
            convert_arrow_column(chunk.dictionary).gather(pl.Series(chunk.indices))
            for chunk in values.chunks
        )
    arrow_type = values.type
    supported_type = get_supported_arrow_type(arrow_type)
    if supported_type != arrow_type:
        values = values.cast(supported_type)
    frame = pl.DataFrame(pa.table({"values": values}))
    if contains_uuid(arrow_type):
        frame = frame.select(build_uuid_decoder(pl.col("values"), arrow_type))
    return frame.to_series()


def get_supported_arrow_type(arrow_type: Any, *, keep_uuids: bool = False) -> Any:
    """Return the nearest Arrow type that Polars imports, which is usually `arrow_type` itself."""

    def convert_field(field: Any) -> Any:
        return field.with_type(get_supported_arrow_type(field.type, keep_uuids=keep_uuids))

    if isinstance(arrow_type, pa.UuidType) and not keep_uuids:
        return arrow_type.storage_type
    if pa.types.is_timestamp(arrow_type) and not _is_supported_time_zone(arrow_type.tz):
        return pa.timestamp(arrow_type.unit, "UTC")
    if pa.types.is_decimal256(arrow_type):
        if arrow_type.precision > _DECIMAL128_DIGITS:
            return pa.float64()
        return pa.decimal128(arrow_type.precision, arrow_type.scale)
    if pa.types.is_struct(arrow_type):
        return pa.struct([convert_field(field) for field in arrow_type])
    if pa.types.is_list(arrow_type):
        return pa.list_(convert_field(arrow_type.value_field))
    if pa.types.is_large_list(arrow_type):
        return pa.large_list(convert_field(arrow_type.value_field))
    return arrow_type


def contains_uuid(arrow_type: Any) -> bool:
    """Whether `arrow_type` is a UUID, or a struct with one among its fields."""
    if pa.types.is_struct(arrow_type):
        return any(contains_uuid(field.type) for field in arrow_type)
    return isinstance(arrow_type, pa.UuidType)


def build_uuid_decoder(value: pl.Expr, arrow_type: Any) -> pl.Expr:
    """Format the UUIDs in `value`, which Polars reads as 16 bytes, as hyphenated text."""
    if pa.types.is_struct(arrow_type):
        return value.struct.with_fields(
            build_uuid_decoder(pl.field(field.name), field.type)
            for field in arrow_type
            if contains_uuid(field.type)
        )
    digits = value.bin.encode("hex")
    groups = [digits.str.slice(start, length) for start, length in _UUID_GROUPS]
    return pl.concat_str(groups, separator="-")


def report_unsupported_columns(types: Mapping[str, object], projection: ColumnProjection) -> None:
    """Warn of the columns whose types Polars cannot hold, or refuse one that was requested."""
    for name, source_type in types.items():
        problem = f"column {name!r} has the type {source_type}, which Polars cannot hold"
        if name in projection.dtypes or name in (projection.infer or ()):
            raise SourceError(f"{problem}; cast it to text or a number first")
        if projection.includes_column(name) or projection.keep_others:
            warn_user(
                f"{problem}, so it is left out; to keep it, cast it to text or a number first"
            )


def _is_supported_time_zone(time_zone: str | None) -> bool:
    """Polars has only named time zones, which include the offsets of whole hours."""
    try:
        pl.Series(dtype=pl.Datetime("us", time_zone))
    except pl.exceptions.ComputeError:
        return False
    return True


def _is_instance(source: object, module: str, class_name: str) -> bool:
    """`isinstance` that does not import the module."""
    return module in sys.modules and isinstance(source, getattr(sys.modules[module], class_name))


def _is_column(value: object) -> bool:
    return hasattr(value, "__len__") and not isinstance(value, str | bytes | Mapping)


def _has_non_string_categories(values: Any) -> bool:
    dtype: Any = getattr(values, "dtype", None)
    if not _is_instance(dtype, "pandas", "CategoricalDtype"):
        return False
    return dtype.categories.inferred_type not in ("string", "interval")


def _is_numeric_dictionary(arrow_type: Any) -> bool:
    return bool(pa.types.is_dictionary(arrow_type) and pa.types.is_primitive(arrow_type.value_type))


def _require_unique_names(names: list[str]) -> None:
    if len(set(names)) < len(names):
        duplicate = max(names, key=names.count)
        raise SourceError(f"source has two columns named {duplicate!r}; rename one of them")


def _project_duckdb_relation(relation: Any, projection: ColumnProjection) -> Any:
    """Replace the unused columns by nulls, so that DuckDB does not compute them."""
    _require_unique_names(relation.columns)
    required_names = _select_required_columns(relation.columns, projection)
    expressions = []
    for name in relation.columns:
        identifier = '"' + name.replace('"', '""') + '"'
        expressions.append(identifier if name in required_names else f"NULL AS {identifier}")
    return relation.project(", ".join(expressions))


def _select_required_columns(names: Collection[str], projection: ColumnProjection) -> set[str]:
    projection = projection.resolve_names(names)
    requested_names = (*(projection.infer or ()), *projection.dtypes)
    struct_names = {name.partition(".")[0] for name in requested_names}
    return {
        name
        for name in names
        if projection.keep_others or projection.includes_column(name) or name in struct_names
    }


def _convert_columns(
    columns: Mapping[str, Any],
    convert_column: Callable[[Any], pl.Series],
    projection: ColumnProjection,
) -> pl.LazyFrame:
    """Convert the required columns. The rest become nulls, so that messages can still list them."""
    required_names = _select_required_columns(columns, projection)
    projection = projection.resolve_names(columns)
    converted = []
    for name, values in columns.items():
        if name not in required_names:
            converted.append(pl.Series(name, dtype=pl.Null).clear(len(values)))
            continue
        try:
            converted.append(convert_column(values).alias(name))
        except _POLARS_ERRORS:
            report_unsupported_columns(
                {name: getattr(values, "type", getattr(values, "dtype", ""))}, projection
            )
        except ValueError, TypeError, OverflowError, NotImplementedError:  # pyarrow's base classes
            is_used = projection.includes_column(name)
            converted.append(_convert_objects_to_text(name, values, is_used=is_used))
    return pl.LazyFrame(converted)


def _convert_objects_to_text(name: str, objects: Any, *, is_used: bool) -> pl.Series:
    texts = list(map(_format_object, objects))
    types = {type(value) for value, text in zip(objects, texts, strict=True) if text is not None}
    if is_used and len(types) > 1:
        type_names = " and ".join(sorted(value_type.__name__ for value_type in types))
        warn_user(
            f"column {name!r} mixes {type_names}, so it is read as text; "
            "for numbers, convert it first"
        )
    return pl.Series(name, texts, pl.String)


def _format_object(value: object) -> str | None:
    is_missing = value is None or (type(value).__name__, str(value)) in _MISSING_OBJECTS
    return None if is_missing else str(value)


def _convert_python_column(values: Any) -> pl.Series:
    if isinstance(values, pl.Series):
        return values
    if _is_instance(values, "pandas", "Series"):
        return _convert_pandas_column(values)
    return convert_arrow_column(_build_arrow_array(values))


def _convert_pandas_column(values: Any) -> pl.Series:
    pandas = sys.modules["pandas"]
    dtype = values.dtype
    if isinstance(dtype, pandas.SparseDtype):
        values = values.sparse.to_dense()
    elif isinstance(dtype, pandas.PeriodDtype):
        values = values.dt.start_time
    elif isinstance(dtype, pandas.IntervalDtype):
        return _convert_pandas_column(values.astype("category"))
    elif isinstance(dtype, pandas.CategoricalDtype):
        categories = dtype.categories
        is_text = categories.inferred_type == "string"
        codes = pl.Series(values.cat.codes.to_numpy()).cast(pl.Int64).replace(-1, None)
        if isinstance(categories, pandas.IntervalIndex) or (dtype.ordered and is_text):
            # An Enum keeps the order of the categories, such as the bins of `pd.cut`.
            labels = [str(category) for category in categories]
            return pl.Series(labels, dtype=pl.Enum(labels)).gather(codes)
        if not is_text:
            return _convert_pandas_column(categories.to_series()).gather(codes)
    return convert_arrow_column(_build_arrow_array(values))


def _build_arrow_array(values: Any) -> Any:
    array = pa.array(values, from_pandas=True)
    # pyarrow takes the type of the first value, and would truncate datetimes that follow a date.
    if array.type == pa.date32() and any(isinstance(value, datetime) for value in values):
        datetimes = [
            datetime.combine(value, time()) if type(value) is date else value for value in values
        ]
        return pa.array(datetimes, from_pandas=True)
    return array
