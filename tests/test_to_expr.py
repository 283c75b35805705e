"""`to_expr` as a native Polars expression, compared with `predict` and with plain references."""

import subprocess
import sys
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from math import inf, nan

import polars as pl
import pytest
from polars.testing import assert_frame_equal, assert_series_equal

import id3_polars as id3
from tests.tables import make_orders
from tests.tree.random_trees import ALL_ROWS, build_tree, generate_root, predict_row

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

NOON = datetime(2026, 3, 1, 12)
INSTANTS = pl.Series([NOON + timedelta(microseconds=step) for step in (-1, 0, 1, 1000)] + [None])
NUMBERS = pl.Series([-1.0, 0.0, 0.1, 0.99, 1.0, 1.01, 1.1, 2.0, 9.99, None])
TEXTS = pl.Series(["a", "b", "unseen", None])
#: A column of each dtype, with values at and around those in `TESTED_VALUES`.
COLUMNS = [
    pl.Series([None, None]),
    *(NUMBERS.cast(dtype) for dtype in (pl.Float16, pl.Float32, pl.Int8, pl.Int64)),
    *(NUMBERS.cast(pl.Decimal(*digits)) for digits in [(3, 2), (9, 1), (38, 20)]),
    NUMBERS.extend_constant(nan, 1).extend_constant(inf, 1).extend_constant(-1e300, 1),
    pl.Series([0, 1, 2**64 - 1], dtype=pl.UInt64),
    pl.Series(
        [Decimal("1." + "0" * 29 + "1"), Decimal("-9." + "9" * 30)], dtype=pl.Decimal(31, 30)
    ),
    *(TEXTS.cast(dtype) for dtype in (pl.String, pl.Categorical, pl.Binary)),
    TEXTS.cast(pl.Enum(["unseen", "b", "a"])),
    pl.Series(["1", "2"]),
    pl.Series([True, False, None]),
    *(INSTANTS.dt.cast_time_unit(unit) for unit in ("ms", "us", "ns")),
    INSTANTS.dt.replace_time_zone("UTC").dt.convert_time_zone("Asia/Tokyo"),
    INSTANTS.dt.replace_time_zone("UTC").dt.cast_time_unit("ns"),
    pl.Series([date(2026, 3, 1), date(2026, 3, 2), None]),
    *((INSTANTS - NOON).dt.cast_time_unit(unit) for unit in ("ms", "ns")),
    pl.Series([time(12), time(13), None]),
    pl.Series([[1], None]),
]
TESTED_VALUES = [
    (pl.Int32, "1"),
    (pl.UInt8, "1"),
    (pl.Float64, "0.1"),
    (pl.Float32, "0.1"),
    (pl.Decimal(9, 1), "1.1"),
    (pl.String, "a"),
    (pl.Enum(["a", "b"]), "a"),
    (pl.Boolean, "true"),
    (pl.Date, "2026-03-01"),
    (pl.Datetime("ms"), "2026-03-01 12:00:00"),
    (pl.Datetime("us", "UTC"), "2026-03-01 12:00:00+00:00"),
    (pl.Duration("us"), "PT0S"),
    (pl.Time, "12:00:00"),
]
#: Run a serialized query in a process in which the package cannot be imported.
RUNNER = """
import sys
sys.modules["id3_polars"] = None
import polars as pl
pl.LazyFrame.deserialize(sys.argv[1]).sink_parquet(sys.argv[2])
"""


def assert_agreement(model, rows, **collect_options):
    actual = rows.lazy().select(model.to_expr(output="rule_id")).collect(**collect_options)
    assert_series_equal(actual.to_series(), model.apply(rows).collect()["rule_id"])


def is_native(expr):
    return "python_udf" not in str(expr)


def make_bands(count):
    bounds = pl.int_range(count, eager=True)
    table = pl.DataFrame({"feature": "x", "op": "<=", "value": bounds, "prediction": bounds})
    return id3.read_rules(table, {"x": pl.Int64, "band": pl.Int64})


@pytest.mark.parametrize("seed", range(8))
def test_a_tree_agrees_with_the_reference(seed):
    root = generate_root(seed)
    expected = [predict_row(root, row) for row in ALL_ROWS.iter_rows(named=True)]
    tree = build_tree(root)
    assert ALL_ROWS.select(tree.to_expr()).to_series().to_list() == expected
    assert_agreement(tree, ALL_ROWS, engine="in-memory", optimizations=pl.QueryOptFlags.none())


@pytest.mark.parametrize(("dtype", "value"), TESTED_VALUES, ids=str)
def test_every_dtype_agrees_with_predict_or_fails_like_it(dtype, value):
    is_ordered = dtype.is_numeric() or dtype.is_temporal()
    ops = ["is null", "=", *(["<", ">"] if is_ordered else ["!="])]
    values = [None] + [value] * (len(ops) - 1)
    table = pl.DataFrame({"feature": "x", "op": ops, "value": values, "prediction": ops})
    rules = id3.read_rules(table, {"x": dtype, "y": pl.String})
    expr = rules.to_expr()
    for column in COLUMNS:
        rows = column.to_frame("x")
        try:
            expected = rules.predict(rows.lazy())
        except id3.ID3Error:
            with pytest.raises(pl.exceptions.PolarsError):
                rows.select(expr)
        else:
            assert rows.select(expr).to_series().to_list() == expected.to_list(), column


def test_a_serialized_query_runs_without_the_package(tmp_path):
    days = pl.int_range(pl.len()) % 7
    rows = make_orders(600).with_columns(
        at=pl.lit(NOON) + pl.duration(days=days, hours=pl.int_range(pl.len()) % 11),
        parcel=pl.struct(pl.col("kg").alias("*")),
    )
    tree = id3.fit(
        rows,
        "late",
        features=["mode", "parcel", "at.hour"],
        first_splits=["mode", "at.hour", "parcel.*"],
        positive_class="yes",
    )
    table = tree.rules().with_columns(reason=pl.col("rule").str.to_uppercase())
    rules = id3.read_rules(table, tree)
    outputs = ["prediction", "confidence", "probability", "rule_id"]
    rows.write_parquet(tmp_path / "rows.parquet")
    query = pl.scan_parquet(tmp_path / "rows.parquet").select(
        *(tree.to_expr(output=output) for output in outputs), rules.to_expr(output="reason")
    )
    query.serialize(tmp_path / "query.bin")
    command = [sys.executable, "-c", RUNNER, "query.bin", "scored.parquet"]
    subprocess.run(command, cwd=tmp_path, check=True)
    expected = tree.apply(rows).collect()[outputs].hstack(rules.apply(rows).collect()[["reason"]])
    assert_frame_equal(pl.read_parquet(tmp_path / "scored.parquet"), expected)


def test_calendar_features_use_the_training_time_zone():
    instants = pl.datetime_range(NOON, NOON + timedelta(days=9), "1h", time_zone="UTC", eager=True)
    rows = pl.DataFrame({"at": instants, "y": instants.dt.hour() < 9})
    tree = id3.fit(rows, "y", features="at.hour")
    moved = rows.select(pl.col("at").dt.convert_time_zone("Asia/Tokyo").dt.cast_time_unit("ms"))
    assert moved.select(tree.to_expr()).to_series().to_list() == rows["y"].to_list()
    with pytest.raises(pl.exceptions.InvalidOperationError, match="column 'at' is not"):
        rows.select(pl.col("at").dt.replace_time_zone(None)).select(tree.to_expr())


@pytest.mark.parametrize(("rule_count", "expected"), [(64, True), (1_000, True), (1_001, False)])
def test_the_expression_is_native_up_to_1000_rules(rule_count, expected):
    rules = make_bands(rule_count)
    assert is_native(rules.to_expr()) == expected
    bands = pl.select(x=pl.int_range(rule_count + 1)).select(rules.to_expr()).to_series()
    assert bands.to_list() == [*range(rule_count), None]


def test_a_deep_tree():
    rows = pl.select(x=pl.int_range(80)).with_columns(y=pl.col("x") % 2)
    tree = id3.fit(rows, "y", numeric="x", prune=False)
    assert tree.depth > 64
    assert is_native(tree.to_expr())
    assert_agreement(tree, rows)


def test_the_expression_works_in_groups_and_on_no_rows(weather):
    tree = id3.fit(weather, "play")
    is_correct = tree.to_expr() == pl.col("play")
    grouped = weather.group_by("outlook").agg(is_correct.sum(), pl.len())
    assert grouped["prediction"].to_list() == grouped["len"].to_list()
    assert weather.select(is_correct.sum().over("windy")).min().item() == 6
    assert weather.clear().select(tree.to_expr()).schema == {"prediction": pl.String}


@pytest.mark.parametrize("options", [{"output": "reason"}, {"output": "probability"}, {"of": "no"}])
def test_an_invalid_output_is_an_error(weather, options):
    with pytest.raises(id3.OptionError, match=r"output|of"):
        id3.fit(weather, "play").to_expr(**options)
