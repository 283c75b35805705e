"""A `BlockDataset` whose blocks are cached by Spark's executors.

The source is converted once. After that Spark only moves opaque blocks between its cache and
Python, and each pass is one job that sends a summary to the driver. A task is a pure function of
its partition, so a retry cannot change the result.
"""

import logging
import math
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any, NamedTuple

import polars as pl
lazy from pyspark import StorageLevel
lazy from pyspark.errors import PySparkException

from id3_polars._core.errors import SourceError
from id3_polars._core.tuning import TUNING
from id3_polars._data import blocks
from id3_polars._data.blocks import BlockTransform
from id3_polars._spark.records import PartitionTransform, Records, translate_executor_errors

logger = logging.getLogger(__name__)

# Every pass replays the pending transforms on the cached blocks, until so many are pending that
# their result is cached instead. The second one, encoding, is expensive; routing a level is cheap.
_TRANSFORMS_BEFORE_FIRST_CHECKPOINT = 2
_TRANSFORMS_BETWEEN_CHECKPOINTS = 8


class Record(NamedTuple):
    payload: Any = None  #: a block or a summary
    fingerprint: int = 0  #: an additive hash of the source rows that the payload derives from


class SparkDataset:
    """`records` holds the blocks. Passing their `partition_count` saves a job."""

    def __init__(self, records: Records, block_bytes: int, partition_count: int | None) -> None:
        self._block_bytes = block_bytes
        self._partition_count = partition_count
        self._checkpoints: list[Records] = []
        self._checkpoint_interval = _TRANSFORMS_BEFORE_FIRST_CHECKPOINT
        self._pending_transforms: list[BlockTransform] = []
        self._fingerprint: int | None = None
        self._records = self._persist_records(records)

    def map_blocks(self, transform: Callable[[Any], pl.DataFrame], /) -> None:
        self._pending_transforms.append(transform)

    def map_reduce[Summary](
        self, summarize: Callable[[Any], Summary], merge: Callable[[list[Summary]], Summary], /
    ) -> Summary:
        if self._checkpoints and len(self._pending_transforms) >= self._checkpoint_interval:
            self._records = self._persist_records(self._apply_pending_transforms())
            self._pending_transforms = []
            self._checkpoint_interval = _TRANSFORMS_BETWEEN_CHECKPOINTS
        reduce_partition = partial(blocks.reduce_incrementally, merge=merge)
        summaries = _map_payloads(self._apply_pending_transforms(), partial(map, summarize))
        with translate_executor_errors():
            records = self._reduce_on_executors(summaries, reduce_partition).collect()
        while len(self._checkpoints) > 1:
            self._checkpoints.pop(0).unpersist()
        self._verify_fingerprint(sum(record.fingerprint for record in records))
        payloads = [record.payload for record in records if record.payload is not None]
        if not payloads:
            raise blocks.make_empty_table_error()
        return next(reduce_partition(payloads))

    def close(self) -> None:
        for records in self._checkpoints:
            records.unpersist()

    def _apply_pending_transforms(self) -> Records:
        if not self._pending_transforms:
            return self._records
        transform = partial(
            blocks.transform_blocks,
            transforms=tuple(self._pending_transforms),
            block_bytes=self._block_bytes,
        )
        return _map_payloads(self._records, transform)

    def _reduce_on_executors(self, summaries: Records, reduce: PartitionTransform) -> Records:
        """Run a tree reduction, so that the driver receives a few summaries, not thousands."""
        if self._partition_count is None:
            # Counting the records, an upper bound, also works through Spark Connect.
            self._partition_count = self._records.count()
        partition_count = self._partition_count
        summaries = _map_payloads(summaries, reduce)
        while partition_count > 2 * TUNING.spark_fan_in:
            partition_count = math.ceil(partition_count / TUNING.spark_fan_in)
            summaries = _map_payloads(summaries.repartition(partition_count), reduce)
        return summaries

    def _verify_fingerprint(self, fingerprint: int) -> None:
        # Spark recomputes an evicted partition from the source, which may have changed since.
        if self._fingerprint not in (None, fingerprint):
            raise SourceError("the Spark source changed during the fit; fit on a snapshot of it")
        self._fingerprint = fingerprint

    def _persist_records(self, records: Records) -> Records:
        try:
            persisted = records.persist(StorageLevel.MEMORY_AND_DISK)
        except PySparkException as error:  # as on Databricks serverless
            logger.info("Spark allows no cache, so every pass reads the source: %s", error)
            return records
        self._checkpoints.append(persisted)
        return persisted


def _map_payloads(records: Records, transform: PartitionTransform) -> Records:
    """Apply `transform` to the payloads of each partition, preserving its fingerprint."""
    return records.mapPartitions(partial(_transform_partition, transform))


def _transform_partition(
    transform: PartitionTransform, partition: Iterable[Record]
) -> Iterator[Record]:
    fingerprints: list[int] = []

    def iterate_payloads() -> Iterator[Any]:
        for record in partition:
            fingerprints.append(record.fingerprint)
            if record.payload is not None:
                yield record.payload

    yield from map(Record, transform(iterate_payloads()))
    yield Record(fingerprint=sum(fingerprints))
