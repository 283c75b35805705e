"""Markers, conversions and assertions that the Spark tests share."""

import polars as pl
import pytest
from polars.testing import assert_frame_equal

SPARK_MARKS = [
    pytest.mark.spark,
    pytest.mark.xdist_group("spark"),
    # Py4J and Spark's launcher leave their sockets and processes to the garbage collector.
    pytest.mark.filterwarnings(
        "ignore::ResourceWarning",
        "ignore::pytest.PytestUnraisableExceptionWarning",
        "ignore:::pyspark",
        "ignore:PySpark does not yet fully support pandas",
    ),
]


def to_spark(session, table, partition_count=2):
    arrow_table = table.to_arrow(compat_level=pl.CompatLevel.oldest())
    return session.createDataFrame(arrow_table).repartition(partition_count)


def to_polars(frame):
    return pl.DataFrame(frame.toArrow())


def assert_models_equal(actual, expected):
    assert actual.schema == expected.schema
    assert_frame_equal(actual.rules(), expected.rules(), check_exact=True)
