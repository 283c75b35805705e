"""Calendar features on Spark, in a session whose time zone has daylight saving time."""

import polars as pl
import pytest

import id3_polars as id3
from tests.export.sql.calendar_cases import build_timestamp_table, fit_calendar_trees
from tests.spark.helpers import SPARK_MARKS, assert_models_equal, to_polars, to_spark
from tests.test_timestamps import EVENTS, FUTURE

pytestmark = SPARK_MARKS


@pytest.fixture(autouse=True)
def use_distant_time_zone(set_time_zone):
    set_time_zone("Pacific/Chatham")


def test_a_spark_timestamp_has_the_calendar_of_utc(spark):
    in_utc = EVENTS.cast({"ts": pl.Datetime("us", "UTC")})
    assert_models_equal(
        id3.fit(to_spark(spark, EVENTS), "y", max_depth=2), id3.fit(in_utc, "y", max_depth=2)
    )


def test_parquet_files_keep_their_time_zone(spark, tmp_path):
    path = tmp_path / "events.parquet"
    EVENTS.write_parquet(path)
    assert_models_equal(id3.fit(path, "y", cluster=spark), id3.fit(EVENTS, "y"))


def test_scoring_uses_the_time_zone_of_training(spark):
    tree = id3.fit(EVENTS, "y")
    future = to_spark(spark, FUTURE)
    applied = to_polars(tree.apply(future))
    assert applied["prediction"].to_list() == applied["y"].to_list()
    assert tree.evaluate(future).accuracy == 1


@pytest.mark.parametrize("dtype", [pl.Date(), pl.Datetime("us", "America/New_York")], ids=str)
def test_sql(spark, dtype):
    table = build_timestamp_table(dtype)
    trees, expected = fit_calendar_trees(dtype)
    frame = to_spark(spark, table.with_row_index().cast({"index": pl.Int64}))
    rows = frame.selectExpr("index", *(tree.to_sql("spark") for tree in trees)).collect()
    assert [row[1:] for row in sorted(rows)] == expected
