"""The SQL, run on real engines, gives what `apply` gives."""

import random
import re
import sqlite3
import struct
from functools import cache
from math import isfinite, nan

import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

import id3_polars as id3
from tests.export.sql.cases import (
    CASES,
    UNSUPPORTED_CASES,
    build_parity_table,
    fit_case,
    label_each_value,
)
from tests.export.sql.engines import assert_sql_matches_apply, run_on
from tests.tables import CATEGORICAL, NUMERIC, generate_tables, get_column_options
from tests.tree.random_trees import ALL_ROWS, build_tree, fit_random_tree, generate_root


@pytest.mark.parametrize("name", CASES)
def test_hard_cases(engine, name):
    if engine.dialect == "mysql" and re.fullmatch(r"float\d+(, with null)?", name):
        pytest.skip("MySQL cannot hold these rows; the finite cases cover them")
    if name.startswith(UNSUPPORTED_CASES.get(engine.dialect, ())):
        with pytest.raises(id3.ID3Error, match=r"cannot express .*; .* and fit again"):
            fit_case(name).to_sql(engine.dialect)
    else:
        assert_sql_matches_apply(engine, fit_case(name), CASES[name][1])


@pytest.mark.filterwarnings("ignore:in most rows of a batch")
@given(table=generate_tables(), group_values=st.booleans(), data=st.data())
def test_any_tree_on_any_rows(engine, table, group_values, data):
    tree = id3.fit(table, "y", group_values=group_values, **get_column_options(table))
    rows = pl.DataFrame(
        pl.Series(name, data.draw(st.lists(st.none() | values, min_size=12, max_size=12)), dtype)
        for name, (dtype, values) in (CATEGORICAL | NUMERIC).items()
        if name in table
    )
    assert_sql_matches_apply(engine, tree, pl.concat([rows, table.select(rows.columns)]))


@pytest.mark.parametrize("seed", range(6))
def test_nulls_on_either_side_of_a_threshold(engine, seed):
    tree = build_tree(generate_root(seed))
    assert_sql_matches_apply(engine, tree, ALL_ROWS, ["rule_id"])


@pytest.mark.parametrize("seed", range(2))
def test_a_fitted_tree_with_nulls(engine, seed):
    assert_sql_matches_apply(engine, fit_random_tree(seed), ALL_ROWS, ["rule_id"])


def test_probability(engine):
    training, rows = CASES["orders"]
    tree = id3.fit(training, "y", max_depth=3, prune=False)
    classes = ["yes", "no"]
    expressions = [tree.to_sql(engine.dialect, output="probability", of=name) for name in classes]
    assert engine.select_rows(expressions, rows) == tree.predict_proba(rows).select(classes).rows()


@pytest.mark.parametrize("of", [True, "true", "True"])
def test_a_class_is_given_by_value_or_by_name(duckdb_engine, weather, of):
    tree = id3.fit(weather, "windy", max_depth=1)
    sql = tree.to_sql(output="probability", of=of)
    assert (
        duckdb_engine.select_rows([sql], weather)
        == tree.predict_proba(weather).select("true").rows()
    )


def test_doubles_keep_every_bit(engine):
    rng = random.Random(0)
    doubles = [*filter(isfinite, struct.unpack("300d", rng.randbytes(2400)))]
    doubles += [round(rng.uniform(-9, 9), rng.randrange(18)) for _ in range(300)]
    table = pl.DataFrame({"x": range(len(doubles)), "y": doubles})
    tree = id3.fit(table, "y", features="x", categorical="y", prune=False)
    assert_sql_matches_apply(engine, tree, table, ["prediction"])


@cache
def fit_large_tree(shape):
    if shape == "deep":
        table = pl.DataFrame({"x": range(150), "y": [n % 2 for n in range(150)]})
    elif shape == "wide":
        table = label_each_value([f"v{n}" for n in range(5000)]).with_columns(pl.col("y") % 3)
    else:
        table = build_parity_table(13).filter(pl.int_range(pl.len()) < 5000)
    return id3.fit(table, "y", features=table.drop("y").columns, prune=False), table


@pytest.mark.parametrize("shape", ["deep", "wide", "balanced"])
def test_large_trees(engine, shape):
    tree, table = fit_large_tree(shape)
    assert tree.depth >= 100 or tree.n_leaves >= 5000
    assert_sql_matches_apply(engine, tree, table.gather_every(7), ["rule_id"])


@run_on("duckdb_engine", "sqlite", "clickhouse")
def test_nanoseconds(engine):
    table = label_each_value(pl.Series([10**18 + n for n in range(4)]).cast(pl.Datetime("ns")))
    assert_sql_matches_apply(engine, id3.fit(table, "y"), table)


@run_on("duckdb_engine", "sqlite", "mysql", "clickhouse")
def test_nul_in_text(engine):
    table = label_each_value(["a", "a\0", "a\0b", "^\0", "a\x0012", "a\n"])
    assert_sql_matches_apply(engine, id3.fit(table, "y"), table)


@run_on("postgres")
def test_long_names_that_postgres_truncates(engine):
    table = label_each_value(["a", "b"]).rename({"x": "é" * 40})
    assert_sql_matches_apply(engine, id3.fit(table, "y"), table)


@run_on("postgres")
def test_postgres_with_backslash_escapes_on(engine):
    with engine.connection.transaction(force_rollback=True):
        engine.connection.execute("SET standard_conforming_strings = off")
        assert_sql_matches_apply(engine, fit_case("text"), CASES["text"][1])


def test_duckdb_enum_that_lacks_a_tested_value(duckdb_engine):
    table = label_each_value(pl.Series(["a", "b", "c"], dtype=pl.Enum(["a", "b", "c"])))
    sql = id3.fit(table, "y").to_sql("duckdb")
    query = f"SELECT {sql} FROM (SELECT CAST(UNNEST(['c', 'z']) AS ENUM('z', 'c')) AS x)"
    assert duckdb_engine.connection.execute(query).fetchall() == [(2,), (0,)]


@pytest.mark.parametrize("kind", ["numeric", "categorical"])
@pytest.mark.parametrize("dtype", [pl.Float32, pl.Float64])
@pytest.mark.parametrize(
    "values", [[0.5, nan, 1.0], [1.0, nan], [5.0, nan, 9.0], [nan], [nan, None, 5.0]]
)
def test_duckdb_on_parquet_whose_statistics_ignore_nan(
    duckdb_engine, tmp_path, values, dtype, kind
):
    tree = id3.fit(label_each_value(pl.Series([1.0, 5.0, None], dtype=dtype)), "y", **{kind: ["x"]})
    rows = pl.DataFrame({"x": values}, schema={"x": dtype})
    rows.write_parquet(path := tmp_path / "rows.parquet")
    actual = duckdb_engine.connection.execute(f"SELECT {tree.to_sql()} FROM '{path}'").fetchall()
    assert actual == tree.predict(rows).to_frame().rows()


@pytest.mark.parametrize("suffix", ["", ".000", ".000000Z", "+00:00"])
@pytest.mark.parametrize("separator", [" ", "T"])
def test_formats_of_a_timestamp_in_sqlite(sqlite, separator, suffix):
    texts = pl.Series([f"2026-03-10 10:00:{second}" for second in ("00", "01", "10")])
    table = label_each_value(texts.str.to_datetime(time_zone="UTC"))
    rows = (texts.str.replace(" ", separator) + suffix).to_frame("x")
    for kind in ("numeric", "categorical"):
        sql = id3.fit(table, "y", **{kind: ["x"]}).to_sql("sqlite")
        assert sqlite.select_rows([sql], rows) == [(0,), (1,), (2,)]


def test_sqlite_does_not_read_a_missing_column_as_text(sqlite, weather):
    with pytest.raises(sqlite3.OperationalError, match="no such column: outlook"):
        sqlite.select_rows([id3.fit(weather, "play").to_sql("sqlite")], weather.drop("outlook"))
