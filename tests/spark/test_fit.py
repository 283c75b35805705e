"""Fitting on Spark, from a DataFrame and from Parquet files, gives the result of a local fit."""

from contextlib import contextmanager
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from functools import partial

import polars as pl
import pytest
from polars.testing import assert_frame_equal
lazy from pyspark import TaskContext
lazy from pyspark.errors import AnalysisException

import id3_polars as id3
from id3_polars._core.tuning import TUNING
from tests.spark.helpers import SPARK_MARKS, assert_models_equal, to_spark
from tests.tables import make_orders

pytestmark = SPARK_MARKS


@contextmanager
def assert_cache_released(spark):
    yield
    assert spark.sparkContext._jsc.getPersistentRDDs().isEmpty()


def call_on_each_level(callback, caplog, monkeypatch):
    """Run `callback` between the passes of a fit, by filtering its log records."""
    caplog.set_level("INFO", "id3_polars")
    monkeypatch.setattr(caplog.handler, "filters", [lambda record: callback()])


@pytest.fixture(scope="module")
def large_table():
    """Large enough that `kg` is binned."""
    return make_orders(101_000).with_columns(w=pl.int_range(pl.len()) % 4 / 10)


@pytest.fixture(scope="module")
def hive_directory(tmp_path_factory):
    """Hive partitions whose files differ in columns and dtypes, and have several row groups."""
    directory = tmp_path_factory.mktemp("orders")
    transforms = {
        "007": lambda rows: rows,
        "7": lambda rows: rows.cast({"items": pl.Int8, "port": pl.Categorical}),
        "a%2Fb": lambda rows: rows.drop("mode").with_columns(late=pl.lit("yes")),
        "__HIVE_DEFAULT_PARTITION__": lambda rows: rows.with_columns(late=pl.lit("never")),
    }
    for seed, (shop, transform) in enumerate(transforms.items()):
        path = directory / f"day=2026-03-0{1 + seed % 2}" / f"shop={shop}" / "part.parquet"
        transform(make_orders(500, seed)).write_parquet(path, row_group_size=120, mkdir=True)
    return directory


@pytest.mark.parametrize(
    "options",
    [
        {"max_depth": 3, "features": ["kg", "port", "mode"]},
        {"max_depth": 11, "max_bins": 8, "weight": pl.col("w") * 3, "categorical": "items"},
        {
            "max_depth": 3,
            "criterion": "gain_ratio",
            "group_values": True,
            "prune": True,
            "min_samples_leaf": 5,
            "min_gain": 1e-3,
            "weight": "w",
        },
    ],
    ids=["exact", "binned and deep", "C4.5"],
)
def test_tree_equals_local_fit(spark, large_table, options):
    with assert_cache_released(spark):
        tree = id3.fit(to_spark(spark, large_table), "late", **options)
    assert_models_equal(tree, id3.fit(large_table, "late", **options))


def test_a_computed_target_with_weight_and_frequency(spark):
    table = make_orders(400).with_columns(w=pl.int_range(pl.len()) % 4 / 10, n=pl.col("items") % 3)
    options = {
        "target": (pl.col("late") == "yes").alias("is_late"),
        "weight": "w",
        "frequency": "n",
    }
    frame = to_spark(spark, table)
    tree = id3.fit(frame, max_depth=2, min_samples_leaf=0.1, **options)
    assert_models_equal(tree, id3.fit(table, max_depth=2, min_samples_leaf=0.1, **options))
    assert_models_equal(tree.refresh(frame, **options), tree.refresh(table, **options))
    with pytest.raises(id3.OptionError, match="on Spark, target must depend only on its own row"):
        id3.fit(frame, pl.col("kg") > pl.col("kg").mean())


def test_segments_equal_local_search(spark):
    table = make_orders(400).select("port", "kg", "late")
    with assert_cache_released(spark):
        segments = id3.segments(to_spark(spark, table), "late", "yes", top=1)
    assert segments.height == 1
    assert_frame_equal(segments, id3.segments(table, "late", "yes", top=1), check_exact=True)


@pytest.mark.filterwarnings("ignore::id3_polars.ID3Warning")
def test_ranking_with_other_dtypes_special_names_and_many_partitions(spark, monkeypatch):
    monkeypatch.setattr(TUNING, "spark_fan_in", 2)
    start = datetime(2026, 1, 1, tzinfo=UTC)
    indices = range(90)
    table = pl.DataFrame(
        {
            "ticket": [f"t{index}" for index in indices],
            "a.b": [date(2026, 1, 1 + index % 5) for index in indices],
            "`at`": [start + timedelta(hours=index) for index in indices],
            "price €": [Decimal(index % 7) / 4 for index in indices],
            "y": [index % 3 or None for index in indices],
        }
    )
    ranking = id3.rank_features(to_spark(spark, table, partition_count=6), "y")
    assert_frame_equal(ranking, id3.rank_features(table, "y"), check_exact=True)


def test_retried_task_does_not_change_tree(spark, tmp_path):
    table = make_orders(500)
    failure_marker = tmp_path / "failed"
    get_task_context = TaskContext.get

    def fail_first_attempt(batches):
        yield from batches
        if get_task_context().attemptNumber() == 0:
            failure_marker.touch()
            raise RuntimeError("a task that fails on its first attempt")

    frame = to_spark(spark, table)
    tree = id3.fit(frame.mapInArrow(fail_first_attempt, frame.schema), "late", max_depth=1)
    assert failure_marker.exists()
    assert_models_equal(tree, id3.fit(table, "late", max_depth=1))


def test_changed_frame_raises(spark, tmp_path, caplog, monkeypatch):
    change_marker = tmp_path / "changed"

    def compute_ids(batches):
        modulus = 4 if change_marker.exists() else 3
        for batch in batches:
            rows = pl.DataFrame(batch).with_columns(pl.col("id") % modulus)
            yield from rows.to_arrow().to_batches()

    def change_source():
        change_marker.touch()
        spark.catalog.clearCache()

    call_on_each_level(change_source, caplog, monkeypatch)
    frame = spark.range(0, 40, 1, 2).selectExpr("id", "id % 3 AS y")
    with pytest.raises(id3.SourceError, match="source changed during the fit"):
        id3.fit(frame.mapInArrow(compute_ids, frame.schema), "y")


def test_invalid_input_raises_and_releases_cache(spark, weather):
    frame = to_spark(spark, weather)
    with assert_cache_released(spark):
        with pytest.raises(id3.ID3Error, match="empty"):
            id3.fit(frame.filter("outlook = 'foggy'"), "play")
        with pytest.raises(id3.OptionError, match="only on its own row"):
            id3.fit(frame, "play", weight=1 / pl.len().over("play"))
        with pytest.raises(id3.MissingColumnError, match="Did you mean 'play'"):
            id3.fit(frame, "plays")
        with pytest.raises(id3.SourceError, match="two columns named 'play'"):
            id3.fit(frame.withColumnRenamed("windy", "play"), "play")


def test_fit_succeeds_where_persist_is_forbidden(connect_session, monkeypatch):
    def reject_persist(*_):
        raise AnalysisException("[NOT_SUPPORTED_WITH_SERVERLESS] PERSIST TABLE is not supported")

    table = make_orders(300)
    frame = to_spark(connect_session, table)
    monkeypatch.setattr(type(frame), "persist", reject_persist)
    fit = partial(id3.fit, target="late", max_depth=2, prune=False)
    assert_models_equal(fit(frame), fit(table))


def test_fit_through_spark_connect(connect_session, weather):
    tree = id3.fit(to_spark(connect_session, weather), "play")
    assert_models_equal(tree, id3.fit(weather, "play"))


def test_columns_that_polars_cannot_hold_are_left_out(spark):
    frame = spark.sql(
        "SELECT named_struct('city', city) AS address, y, parse_json('1') AS v, array(1) AS a, "
        "INTERVAL 1 MONTH AS m, make_interval(0, 1, 0, 1) AS i "
        "FROM VALUES ('oslo', 'a'), ('riga', 'b') AS t(city, y)"
    )
    with pytest.warns(id3.ID3Warning, match="left out 'v', 'a', 'm', 'i'"):
        tree = id3.fit(frame, "y")
    assert tree.to_dict() == {"address.city": {"oslo": "a", "riga": "b"}}
    assert tree.apply(frame).filter("prediction = y").count() == 2
    assert tree.evaluate(frame.withColumnRenamed("address", "ADDRESS")).accuracy == 1


def test_timestamp_files_written_by_spark(spark, set_time_zone, tmp_path):
    set_time_zone("America/New_York")
    frame = spark.sql(
        "SELECT timestamp_seconds(1704067200 + 3600 * id) AS at, id < 12 AS y FROM range(24) "
        "UNION ALL VALUES (TIMESTAMP '0001-01-02 00:00:00Z', true), "
        "(TIMESTAMP '9999-12-30 00:00:00Z', false)"
    )
    directory = str(tmp_path / "table")
    frame.write.parquet(directory)
    tree = id3.fit(directory, "y")
    assert_models_equal(id3.fit(frame, "y"), tree)
    assert frame.filter(f"y <> {tree.to_sql('spark')}").count() == 0
    years = tree.apply(directory).collect()["at"].dt.year()
    assert (years.min(), years.max()) == (1, 9999)


@pytest.mark.parametrize("zone", ["+05:30", "Z", "GMT+08:00"])
def test_session_time_zone_does_not_change_results(spark, set_time_zone, zone):
    seconds = 1_704_067_200 + 3_600 * pl.int_range(24)
    timestamp = pl.from_epoch(seconds).dt.cast_time_unit("us").dt.replace_time_zone("UTC")
    table = pl.select(at=timestamp, event=pl.struct(at=timestamp), y=pl.int_range(24) < 12)
    set_time_zone(zone)
    frame = spark.range(0, 24, 1, 1).selectExpr(
        "timestamp_seconds(1704067200 + 3600 * id) AS at",
        "named_struct('at', timestamp_seconds(1704067200 + 3600 * id)) AS event",
        "id < 12 AS y",
    )
    tree = id3.fit(frame, "y")
    assert_models_equal(tree, id3.fit(table, "y"))
    assert tree.apply(frame).filter("prediction = y").count() == 24
    assert tree.evaluate(frame).accuracy == 1


def test_executors_read_parquet_files(session, spark, hive_directory, monkeypatch):
    monkeypatch.chdir(hive_directory.parent)
    options = {"max_depth": 3, "prune": False}
    with assert_cache_released(spark):
        tree = id3.fit(hive_directory.name, "late", cluster=session, **options)
    assert "shop" in tree.inputs
    assert_models_equal(tree, id3.fit(hive_directory, "late", **options))


def test_single_file_is_distributed_by_row_groups(spark, large_table, tmp_path):
    path = tmp_path / "orders.parquet"
    large_table.write_parquet(path, row_group_size=5_000)
    spark.sparkContext.setJobGroup("single file", "")
    options = {"max_depth": 2, "prune": False, "features": ["port", "mode"], "weight": "w"}
    tree = id3.fit(path, "late", cluster=spark, **options)
    assert_models_equal(tree, id3.fit(path, "late", **options))
    tracker = spark.sparkContext.statusTracker()
    jobs = [tracker.getJobInfo(job_id) for job_id in tracker.getJobIdsForGroup("single file")]
    assert len(jobs) <= 3 + options["max_depth"]
    assert all(tracker.getStageInfo(job.stageIds[0]).numTasks == 2 for job in jobs)


def test_counts_of_many_tasks_are_merged_on_executors(spark, hive_directory, monkeypatch):
    monkeypatch.setattr(TUNING, "spark_fan_in", 2)
    monkeypatch.setattr("id3_polars._spark.loading._get_parallelism", lambda session: 5)
    ranking = id3.rank_features(hive_directory, "late", cluster=spark)
    assert_frame_equal(ranking, id3.rank_features(hive_directory, "late"), check_exact=True)


def test_changed_file_raises(spark, tmp_path, caplog, monkeypatch):
    path = tmp_path / "orders.parquet"
    table = make_orders(200).select("port", "late")
    table.write_parquet(path)

    def change_source():
        table.with_columns(pl.col("port").fill_null("oslo")).write_parquet(path)
        for rdd in spark.sparkContext._jsc.getPersistentRDDs().values():
            rdd.unpersist(True)

    call_on_each_level(change_source, caplog, monkeypatch)
    with pytest.raises(id3.SourceError, match="source changed during the fit"):
        id3.fit(path, "late", cluster=spark)


def test_executor_error_names_damaged_file(spark, weather, tmp_path):
    path = tmp_path / "damaged.parquet"
    weather.write_parquet(path)
    path.write_bytes(b"PAR1" + b"\xff" * 40 + path.read_bytes()[44:])
    with pytest.raises(id3.SourceError, match=r"executor: cannot read .*damaged\.parquet"):
        id3.fit(path, "play", cluster=spark)


def test_cluster_rejects_unsupported_sources(spark, weather, tmp_path):
    weather.write_csv(tmp_path / "weather.csv")
    for source in (weather, tmp_path / "weather.csv", to_spark(spark, weather)):
        with pytest.raises(id3.ID3Error, match=r"cluster needs .* Parquet files"):
            id3.fit(source, "play", cluster=spark)
    path = tmp_path / "empty.parquet"
    weather.clear().write_parquet(path)
    with pytest.raises(id3.ID3Error, match="empty"):
        id3.fit(path, "play", cluster=spark)
    with pytest.raises(id3.OptionError, match="cluster must be a SparkSession"):
        id3.fit(path, "play", cluster="local[*]")
