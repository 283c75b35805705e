"""Running Polars code on the partitions of a Spark DataFrame.

Columns are renamed to positional aliases on the way, because Spark parses dots and backticks in a
column name.
"""

import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from functools import partial

import polars as pl
lazy import pyarrow as pa
lazy from pyspark.sql import DataFrame, functions
lazy from pyspark.sql.pandas.functions import arrow_udf
lazy from pyspark.sql.pandas.types import from_arrow_type, to_arrow_schema
lazy from pyspark.sql.types import DataType, StructField, StructType

from id3_polars._core.calendar_fields import list_timestamp_names
from id3_polars._core.columns import resolve_fields
from id3_polars._core.errors import OptionError, SourceError
from id3_polars._data.blocks import reduce_incrementally
from id3_polars._spark.records import FrameRecords, translate_executor_errors

type QueryBuilder = Callable[[pl.LazyFrame], pl.LazyFrame]

#: Spark's Arrow batches are too small for Polars to process efficiently, so they are combined.
MAX_BLOCK_BYTES = 2**25
#: For a single pass, where finding the number of partitions would take an extra job.
_REDUCER_COUNT = 4
#: Matches the JSON of a Spark type that is, or contains, a type that Polars cannot hold.
_UNSUPPORTED_TYPE_PATTERN = re.compile(
    r'(^|ype":)"(variant|udt|interval|interval (year|month)[a-z ]*|geo(metry|graphy).*?)"'
)
#: Spark has no unsigned or 128-bit integers.
_SPARK_INTEGER_DTYPES: dict[object, pl.DataType] = {
    pl.UInt8: pl.Int16(),
    pl.UInt16: pl.Int32(),
    pl.UInt32: pl.Int64(),
    pl.UInt64: pl.Decimal(20, 0),
    pl.Int128: pl.Decimal(38, 0),
}


def aggregate_frame[Summary](
    frame: DataFrame,
    column_names: Iterable[str],
    summarize: Callable[[pl.DataFrame], Summary],
    merge: Callable[[list[Summary]], Summary],
    *,
    options: Mapping[str, object] | None = None,
) -> Summary:
    """Summarize the columns that hold `column_names` in one uncached pass on the executors.

    `options` has the expressions that `summarize` evaluates, by parameter name.
    """
    require_row_separable(options or {})
    schema = _project_schema(frame, column_names)
    empty_summary = summarize(schema.to_frame())  # reports a bad column before any job starts
    reduce_partition = partial(reduce_incrementally, merge=merge)
    blocks = read_blocks(frame, schema, MAX_BLOCK_BYTES)
    summaries = blocks.mapPartitions(partial(map, summarize)).mapPartitions(reduce_partition)
    with translate_executor_errors():
        totals = summaries.repartition(_REDUCER_COUNT).mapPartitions(reduce_partition).collect()
    return merge([empty_summary, *totals])


def append_columns(
    frame: DataFrame, column_names: Iterable[str], build_query: QueryBuilder
) -> DataFrame:
    """Append the columns that `build_query` computes, row by row, from `column_names`."""
    input_schema = _project_schema(frame, column_names)
    output_schema = build_query(input_schema.to_frame().lazy()).collect_schema()
    output_type = StructType(
        [
            StructField(_format_alias(index), _to_spark_type(dtype))
            for index, dtype in enumerate(output_schema.dtypes())
        ]
    )
    inputs = _select_columns(frame, input_schema)
    compute_outputs = partial(
        _compute_outputs,
        arrow_schema=_to_arrow_schema(inputs.schema),
        schema=input_schema,
        build_query=build_query,
    )

    # PySpark infers the kind of the UDF from these annotations.
    def run_udf(arrays: Iterator[pa.Array]) -> Iterator[pa.Array]:
        return compute_outputs(arrays)

    # PySpark's stubs omit the struct return type that this kind of UDF supports.
    udf = arrow_udf(run_udf, output_type)  # type: ignore[call-overload]
    aliased = _alias_columns(frame)
    extended = aliased.withColumn("outputs", udf(functions.struct(*inputs.columns)))
    return extended.select(*aliased.columns, "outputs.*").toDF(*frame.columns, *output_schema)


def _compute_outputs(
    arrays: Iterable[pa.StructArray],
    arrow_schema: pa.Schema,
    schema: pl.Schema,
    build_query: QueryBuilder,
) -> Iterator[pa.StructArray]:
    batches = map(pa.RecordBatch.from_struct_array, arrays)
    for block in _convert_batches(batches, arrow_schema, schema, MAX_BLOCK_BYTES):
        outputs = build_query(block.lazy()).collect()
        aliases = [_format_alias(index) for index in range(outputs.width)]
        yield pa.StructArray.from_arrays([_to_arrow_array(values) for values in outputs], aliases)


def require_row_separable(options: Mapping[str, object]) -> None:
    """Reject an expression whose value would depend on how the rows are partitioned."""
    for name, value in options.items():
        if isinstance(value, pl.Expr) and not value.meta.is_row_separable():
            raise OptionError(
                f"on Spark, {name} must depend only on its own row, and {value} does not; "
                "add it to the DataFrame as a column first"
            )


def read_schema(frame: DataFrame) -> pl.Schema:
    """Return the schema of `frame` in Polars dtypes, with Object for a type that Polars lacks."""
    _require_unique_names(frame.columns)
    return pl.Schema({field.name: _to_polars_dtype(field.dataType) for field in frame.schema})


def _project_schema(frame: DataFrame, names: Iterable[str]) -> pl.Schema:
    """Return the schema of the columns that `names` match, in the order of `frame`."""
    names = set(names)
    schema = {field.name: _to_polars_dtype(field.dataType) for field in frame.schema}
    fields = resolve_fields(schema, names)
    if len(fields) < len(names):
        selected = set(schema)  # so that the error for the missing column lists them all
    elif fields:
        selected = {field.path[0] for field in fields.values()}
        # A column such as `ts.hour` takes the place of that calendar feature of `ts`.
        selected |= {name for name in schema if names.intersection(list_timestamp_names([name]))}
    else:
        selected = set(frame.columns[:1])  # a model with no inputs still counts the rows
    _require_unique_names([name for name in frame.columns if name in selected])
    return pl.Schema({name: dtype for name, dtype in schema.items() if name in selected})


def _require_unique_names(names: list[str]) -> None:
    if len(set(names)) < len(names):
        duplicate = max(names, key=names.count)
        raise SourceError(
            f"the Spark DataFrame has two columns named {duplicate!r}; drop or rename one"
        )


def read_blocks(frame: DataFrame, schema: pl.Schema, block_bytes: int) -> FrameRecords:
    """Return the columns in `schema` as Polars DataFrames. `schema` is in the order of `frame`."""
    selected = _select_columns(frame, schema)
    convert_batches = partial(
        _convert_batches,
        arrow_schema=_to_arrow_schema(selected.schema),
        schema=schema,
        block_bytes=block_bytes,
    )
    return FrameRecords(selected, convert_batches)


def _format_alias(index: int) -> str:
    return f"c{index}"


def _alias_columns(frame: DataFrame) -> DataFrame:
    return frame.toDF(*map(_format_alias, range(len(frame.columns))))


def _select_columns(frame: DataFrame, names: Collection[str]) -> DataFrame:
    aliases = [_format_alias(index) for index, name in enumerate(frame.columns) if name in names]
    return _alias_columns(frame).select(*aliases)


def _convert_batches(
    batches: Iterable[pa.RecordBatch], arrow_schema: pa.Schema, schema: pl.Schema, block_bytes: int
) -> Iterator[pl.DataFrame]:
    for table in _combine_batches(batches, block_bytes):
        # Spark labels timestamps with the session's time zone, which may be one that Polars
        # rejects, such as +05:30. The cast relabels them as UTC, at any depth of nesting.
        columns = pl.DataFrame(table.cast(arrow_schema))
        yield pl.DataFrame(
            [values.alias(name) for name, values in zip(schema, columns, strict=True)]
        )


def _combine_batches(batches: Iterable[pa.RecordBatch], block_bytes: int) -> Iterator[pa.Table]:
    pending_batches = []
    pending_bytes = 0
    for batch in batches:
        pending_batches.append(batch)
        pending_bytes += batch.nbytes
        if pending_bytes >= block_bytes:
            yield pa.Table.from_batches(pending_batches)
            pending_batches = []
            pending_bytes = 0
    if any(batch.num_rows for batch in pending_batches):
        yield pa.Table.from_batches(pending_batches)


def _to_arrow_schema(spark_schema: StructType) -> pa.Schema:
    return to_arrow_schema(spark_schema, timezone="UTC")


def _to_polars_dtype(spark_type: DataType) -> pl.DataType:
    if _UNSUPPORTED_TYPE_PATTERN.search(spark_type.json()):
        return pl.Object()
    return pl.Schema(_to_arrow_schema(StructType([StructField("value", spark_type)])))["value"]


def _to_arrow_array(values: pl.Series) -> pa.Array:
    """Convert to a type that Spark has: signed, not categorical, with times in microseconds."""
    dtype = values.dtype
    if isinstance(dtype, pl.String | pl.Categorical | pl.Enum):
        return values.cast(pl.String).to_arrow().cast(pa.string())
    if isinstance(dtype, pl.Datetime | pl.Duration):
        values = values.dt.cast_time_unit("us")
    return values.cast(_SPARK_INTEGER_DTYPES.get(dtype.base_type(), values.dtype)).to_arrow()


def _to_spark_type(dtype: pl.DataType) -> DataType:
    return from_arrow_type(_to_arrow_array(pl.Series(dtype=dtype)).type, prefer_timestamp_ntz=True)
