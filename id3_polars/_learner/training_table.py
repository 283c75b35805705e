"""Loading the training rows into blocks, on this machine or on Spark."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from id3_polars import _spark
from id3_polars._core.progress import ProgressReporter
from id3_polars._data.blocks import LoadedTable
from id3_polars._data.local_dataset import open_local_table
from id3_polars._data.memory_budget import MemoryBudget
from id3_polars._data.selection import ColumnRequest, ResolvedColumns
from id3_polars._io import (
    is_spark_frame,
    list_categorical_columns,
    open_source,
    translate_read_errors,
)


@contextmanager
def open_training_table(
    source: Any,
    request: ColumnRequest,
    *,
    budget: MemoryBudget,
    progress: ProgressReporter,
    cluster: Any,
) -> Iterator[tuple[LoadedTable, ResolvedColumns]]:
    """Read the requested columns of `source`. The blocks are released when the context exits."""
    if cluster is not None or is_spark_frame(source):
        with _spark.open_table(source, request, budget=budget, cluster=cluster) as (table, columns):
            yield table, columns
        return
    # Parsed text takes more memory than its codes.
    frame = open_source(source, request.get_projection(2 * budget.resident_bytes))
    with translate_read_errors(source):
        columns = request.resolve_columns(
            frame.collect_schema(), frame, source_categoricals=list_categorical_columns(source)
        )
    with open_local_table(source, frame, columns, budget, progress) as table:
        yield table, columns
