"""Python objects distributed over a Spark cluster.

An RDD is the cheapest container for them: its jobs need no query plan, and the JVM only forwards
bytes. Spark Connect has no RDDs, so `FrameRecords` implements the same methods on a DataFrame.
"""

import pickle
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, Protocol, Self

lazy import pyarrow as pa
lazy from pyspark import StorageLevel
lazy from pyspark.sql import DataFrame

from id3_polars._core import errors

type PartitionTransform = Callable[[Iterable[Any]], Iterable[Any]]

#: The last line of the traceback of one of this library's errors.
_LIBRARY_ERROR_PATTERN = re.compile(
    rf"^{re.escape(errors.__name__)}\.(?P<type>\w+Error): (?P<message>.*)", re.MULTILINE
)


class Records(Protocol):
    """The subset of the RDD interface that this package uses."""

    def mapPartitions(self, transform: PartitionTransform, /) -> Records: ...
    def repartition(self, partition_count: int, /) -> Records: ...
    def persist(self, level: StorageLevel, /) -> Records: ...
    def unpersist(self) -> object: ...
    def count(self) -> int: ...
    def collect(self) -> list[Any]: ...


class FrameRecords:
    """Records as pickles in a binary column. As on an RDD, consecutive transforms are fused."""

    # Not a dataclass, which would evaluate the annotations and so import PySpark.
    def __init__(self, frame: DataFrame, read_partition: PartitionTransform) -> None:
        self.frame = frame
        self.read_partition = read_partition  #: from a partition's Arrow batches to its records

    def mapPartitions(self, transform: PartitionTransform, /) -> Self:
        return type(self)(self.frame, partial(_compose_transforms, self.read_partition, transform))

    def repartition(self, partition_count: int, /) -> Self:
        return type(self)(self._serialize_records().repartition(partition_count), _unpickle_records)

    def persist(self, level: StorageLevel, /) -> Self:
        return type(self)(self._serialize_records().persist(level), _unpickle_records)

    def unpersist(self) -> None:
        self.frame.unpersist()

    def count(self) -> int:
        return self._serialize_records().count()

    def collect(self) -> list[Any]:
        return [pickle.loads(row.record) for row in self._serialize_records().collect()]

    def _serialize_records(self) -> DataFrame:
        if self.read_partition is _unpickle_records:
            return self.frame
        transform = partial(_compose_transforms, self.read_partition, _pickle_records)
        return self.frame.mapInArrow(transform, "record binary")


def _compose_transforms(
    first: PartitionTransform, second: PartitionTransform, partition: Iterable[Any]
) -> Iterator[Any]:
    return iter(second(first(partition)))


def _pickle_records(records: Iterable[object]) -> Iterator[pa.RecordBatch]:
    for record in records:
        yield pa.record_batch([pa.array([pickle.dumps(record)], pa.binary())], names=["record"])


def _unpickle_records(batches: Iterable[pa.RecordBatch]) -> Iterator[Any]:
    return (pickle.loads(value.as_buffer()) for batch in batches for value in batch["record"])


@contextmanager
def translate_executor_errors() -> Iterator[None]:
    """Re-raise the error of a failed task without the traceback that Spark wraps it in."""
    try:
        yield
    except Exception as error:
        if match := _LIBRARY_ERROR_PATTERN.search(str(error)):
            error_type = getattr(errors, match["type"], errors.ID3Error)
            raise error_type(f"on a Spark executor: {match['message']}") from None
        if "ModuleNotFoundError" not in str(error):
            raise
        raise errors.ID3Error(
            "Spark's executors cannot import id3_polars; install the driver's versions of "
            "id3-polars and polars there, and point PYSPARK_PYTHON at that Python"
        ) from error
