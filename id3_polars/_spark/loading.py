"""Loading training rows into a `SparkDataset`, from a Spark DataFrame or from Parquet files.

For files, Spark only distributes row groups and the executors read them with Polars, so the JVM
converts no rows.
"""

import math
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing, contextmanager
from functools import partial
from typing import Any, NamedTuple

import polars as pl
lazy import pyarrow as pa
lazy from pyspark.sql import DataFrame, SparkSession

from id3_polars._core.errors import OptionError
from id3_polars._data import blocks
from id3_polars._data.blocks import LoadedTable
from id3_polars._data.memory_budget import MemoryBudget
from id3_polars._data.selection import LABEL, ColumnRequest, ResolvedColumns
from id3_polars._io import (
    FileSource,
    RowGroup,
    list_row_groups,
    open_source,
    scan_row_groups,
    translate_read_errors,
)
from id3_polars._spark.dataset import Record, SparkDataset
from id3_polars._spark.frames import (
    MAX_BLOCK_BYTES,
    read_blocks,
    read_schema,
    require_row_separable,
)
from id3_polars._spark.records import FrameRecords, Records

#: The row groups that are read into one block.
type _Shard = list[RowGroup]

_ESTIMATED_BYTES_PER_VALUE = 2  # text takes one or two, and numbers up to eight
#: Each task adds overhead to every pass, but its blocks must fit in an executor's cache.
_MAX_BLOCKS_PER_TASK = 8


class _RawBlock(NamedTuple):
    """A block whose text codes are indices into its own dictionaries."""

    rows: pl.DataFrame
    dictionaries: Mapping[str, pl.Series]


class _DictionarySummary(NamedTuple):
    row_count: int
    dictionaries: Mapping[str, pl.Series | None]  #: None where one exceeds `MAX_CATEGORIES`


class _LoadPlan(NamedTuple):
    records: Records  #: of raw blocks
    columns: ResolvedColumns
    partition_count: int | None


@contextmanager
def open_table(
    source: Any, request: ColumnRequest, *, budget: MemoryBudget, cluster: SparkSession | None
) -> Iterator[tuple[LoadedTable, ResolvedColumns]]:
    """Load `source` into Spark's cache, and release it when the context exits.

    `source` is a Spark DataFrame if `cluster` is None, and Parquet files otherwise.
    """
    require_row_separable({**request.weights.options, "target": request.target})
    block_bytes = min(budget.block_bytes, MAX_BLOCK_BYTES)
    if cluster is None:
        plan = _plan_frame_load(source, request, block_bytes)
    else:
        plan = _plan_parquet_load(source, request, block_bytes, cluster)
    with closing(SparkDataset(plan.records, block_bytes, plan.partition_count)) as dataset:
        summary = dataset.map_reduce(_summarize_dictionaries, _merge_dictionaries)
        dictionaries = {
            key: values for key, values in summary.dictionaries.items() if values is not None
        }
        if LABEL in summary.dictionaries and LABEL not in dictionaries:
            raise blocks.make_class_limit_error(plan.columns.target)
        dataset.map_blocks(partial(_recode_text, dictionaries=dictionaries))
        yield LoadedTable(dataset, summary.row_count, dictionaries), plan.columns


def _plan_frame_load(frame: DataFrame, request: ColumnRequest, block_bytes: int) -> _LoadPlan:
    schema = read_schema(frame)
    columns = request.resolve_columns(schema)
    frames = read_blocks(frame, columns.project_schema(schema), block_bytes)
    return _LoadPlan(frames.mapPartitions(partial(_read_frames, columns=columns)), columns, None)


def _read_frames(frames: Iterable[pl.DataFrame], columns: ResolvedColumns) -> Iterator[Record]:
    for frame in frames:
        fingerprint = int(frame.hash_rows().cast(pl.Int128).sum())
        yield Record(_read_raw_block(frame.lazy(), columns), fingerprint)


def _plan_parquet_load(
    source: Any, request: ColumnRequest, block_bytes: int, session: SparkSession
) -> _LoadPlan:
    if not hasattr(session, "createDataFrame"):
        raise OptionError(f"cluster must be a SparkSession, not {session!r}")
    projection = request.get_projection(0)  # only parsed text is cached
    row_groups = list_row_groups(source, projection)
    frame = open_source(source, projection)
    with translate_read_errors(source):
        schema = frame.collect_schema()
        columns = request.resolve_columns(schema, frame)
    if not row_groups:
        raise blocks.make_empty_table_error()

    value_count = sum(len(group.rows) for group in row_groups) * len(columns.columns)
    block_count = math.ceil(value_count * _ESTIMATED_BYTES_PER_VALUE / block_bytes)
    parallelism = _get_parallelism(session)
    tasks_per_core = math.ceil(block_count / _MAX_BLOCKS_PER_TASK / parallelism)
    task_count = min(parallelism * tasks_per_core, len(row_groups))
    shards = _assign_shards(row_groups, task_count * math.ceil(block_count / task_count))
    read_shards = partial(_read_shards, schema=columns.project_schema(schema), columns=columns)
    records = _distribute_shards(session, shards, task_count).mapPartitions(read_shards)
    return _LoadPlan(records, columns, task_count)


def _assign_shards(row_groups: list[RowGroup], shard_count: int) -> list[_Shard]:
    """Divide the rows evenly, and assign each row group to the shard of its middle row."""
    shards: list[_Shard] = [[] for _ in range(shard_count)]
    row_count = sum(len(group.rows) for group in row_groups)
    row_offset = 0
    for group in row_groups:
        middle_row = row_offset + len(group.rows) // 2
        shards[middle_row * shard_count // row_count].append(group)
        row_offset += len(group.rows)
    return shards


def _supports_rdds(session: SparkSession) -> bool:
    return hasattr(session, "sparkContext")  # a Spark Connect session has none


def _get_parallelism(session: SparkSession) -> int:
    """Return the number of tasks that the cluster runs concurrently."""
    if _supports_rdds(session):
        return session.sparkContext.defaultParallelism
    # Spark Connect does not expose the number, but divides a range into that many partitions.
    return session.range(2**16).selectExpr("spark_partition_id()").distinct().count()


def _distribute_shards(session: SparkSession, shards: list[_Shard], task_count: int) -> Records:
    if _supports_rdds(session):
        return session.sparkContext.parallelize(shards, task_count)
    shard_indices = session.range(0, len(shards), 1, task_count)
    return FrameRecords(shard_indices, partial(_select_shards, shards))


def _select_shards(shards: list[_Shard], batches: Iterable[pa.RecordBatch]) -> Iterator[_Shard]:
    return (shards[index] for batch in batches for index in batch["id"].to_pylist())


def _read_shards(
    shards: Iterable[_Shard], schema: pl.Schema, columns: ResolvedColumns
) -> Iterator[Record]:
    for shard in filter(None, shards):
        files = dict.fromkeys(group.file for group in shard)
        with translate_read_errors(FileSource([file.location for file in files])):
            block = _read_raw_block(scan_row_groups(shard, schema), columns)
        yield Record(block, _compute_fingerprint(block))


def _compute_fingerprint(block: _RawBlock) -> int:
    """Hash text by value, because the order of a dictionary differs between reads."""
    fingerprint = 0
    for column in block.rows:
        dictionary = block.dictionaries.get(column.name)
        hashes = column.hash() if dictionary is None else dictionary.hash()[column]
        fingerprint += int(hashes.sum())
    return fingerprint


def _read_raw_block(frame: pl.LazyFrame, columns: ResolvedColumns) -> _RawBlock:
    categoricals = blocks.create_dictionaries(columns.text_keys)
    rows = columns.build_query(frame, categoricals.schema).collect()
    rows = rows.with_columns(blocks.narrow_codes(rows[key]) for key in columns.text_keys)
    return _RawBlock(rows, blocks.get_dictionaries(categoricals))


def _summarize_dictionaries(block: _RawBlock) -> _DictionarySummary:
    return _merge_dictionaries([_DictionarySummary(block.rows.height, block.dictionaries)])


def _merge_dictionaries(summaries: list[_DictionarySummary]) -> _DictionarySummary:
    dictionaries = {
        key: blocks.merge_distinct_values(
            [summary.dictionaries[key] for summary in summaries], blocks.MAX_CATEGORIES
        )
        for key in summaries[0].dictionaries
    }
    return _DictionarySummary(sum(summary.row_count for summary in summaries), dictionaries)


def _recode_text(block: _RawBlock, dictionaries: Mapping[str, pl.Series]) -> pl.DataFrame:
    """Translate the block's codes to indices into the whole table's `dictionaries`."""
    rows = block.rows
    for key, values in dictionaries.items():
        table_codes = block.dictionaries[key].cast(pl.Enum(values), strict=False).to_physical()
        rows = rows.with_columns(table_codes[rows[key].cast(pl.UInt32)].alias(key))
    return rows.drop(block.dictionaries.keys() - dictionaries.keys())
