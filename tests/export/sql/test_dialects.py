"""What is particular to one engine: its settings, its planner, or a form that we cannot run."""

from datetime import UTC, datetime, time
from math import nan

import polars as pl
import pytest
import sqlglot

import id3_polars as id3
from tests.export.sql.cases import CASES, build_parity_table, fit_case, label_each_value
from tests.export.sql.engines import assert_sql_matches_apply, run_on
from tests.tree.random_trees import ALL_ROWS, build_tree, generate_root


@pytest.mark.parametrize(
    "collation", ["utf8mb4_unicode_ci", "utf8mb4_bin", "latin1_swedish_ci", "utf16_general_ci"]
)
@run_on("mysql")
def test_mysql_distinguishes_text_in_any_collation(engine, collation):
    table = label_each_value(["e", "E", "é", "e ", "ß", "ss", "", " "])
    sql = id3.fit(table, "y").to_sql("mysql")
    assert (
        engine.select_rows([sql], table, f"VARCHAR(9) COLLATE {collation}") == table[["y"]].rows()
    )


@pytest.mark.parametrize("name", ["text", "text, as target"])
@run_on("mysql")
def test_mysql_without_backslash_escapes(engine, name):
    engine.execute("SET sql_mode = 'NO_BACKSLASH_ESCAPES,ANSI', NAMES utf8mb4 COLLATE utf8mb4_bin")
    try:
        assert_sql_matches_apply(engine, fit_case(name), CASES[name][1])
    finally:
        engine.execute("SET sql_mode = DEFAULT, NAMES utf8mb4")


@pytest.mark.parametrize("column", ["Enum('z', 'c')", "LowCardinality(String)"])
@run_on("clickhouse")
def test_clickhouse_column_that_lacks_a_tested_value(engine, column):
    sql = id3.fit(label_each_value(pl.Series(["a", "b", "c"], dtype=pl.Categorical)), "y").to_sql
    query = f"SELECT {sql('clickhouse')} FROM (SELECT CAST(arrayJoin(['c', 'z']) AS {column}) AS x)"
    assert engine.session.query(query).data().split() == ["2", "0"]


@run_on("postgres")
def test_postgres_does_not_compile_a_large_tree(engine):
    table = build_parity_table(9)
    tree = id3.fit(table, "y", prune=False)
    assert_sql_matches_apply(engine, tree, table)

    def get_plan(dialect):
        query = f"EXPLAIN (FORMAT JSON) SELECT {tree.to_sql(dialect)} FROM many"
        return engine.connection.execute(query).fetchone()[0][0]

    bits = ", ".join(f"n >> {bit} & 1 AS bit{bit}" for bit in range(9))
    with engine.connection.transaction(force_rollback=True):
        execute = engine.connection.execute
        execute(f"CREATE TABLE many AS SELECT {bits} FROM generate_series(1, 300000) AS n")
        execute("ANALYZE many; SET LOCAL jit = on; SET LOCAL max_parallel_workers_per_gather = 0")
        assert "JIT" in get_plan("postgres-plain")
        assert "JIT" not in get_plan("postgres")
        sql = tree.to_sql("postgres")
        groups = execute(f"SELECT {sql} FROM many WHERE bit0 = 1 GROUP BY {sql} ORDER BY 1")
        assert groups.fetchall() == [(0,), (1,)]


def test_snowflake_names_are_those_of_an_ordinary_table():
    names = ["outlook", "Wind_2$", "order", "two words", "größe", "2nd"]
    flags = pl.DataFrame({name: [name == other for other in [*names, None]] for name in names})
    tree = id3.fit(flags.with_columns(y=pl.int_range(pl.len())), "y")

    def get_column_names(dialect):
        columns = sqlglot.parse_one(tree.to_sql(dialect), "snowflake").find_all(sqlglot.exp.Column)
        return {column.sql("snowflake") for column in columns}

    ordinary = ["OUTLOOK", "WIND_2$", "ORDER", "two words", "größe", "2nd"]
    assert get_column_names("snowflake") == {f'"{name}"' for name in ordinary}
    assert get_column_names("snowflake-quoted") == {f'"{name}"' for name in names}


@pytest.mark.parametrize("dialect", ["databricks", "snowflake", "bigquery", "trino"])
@pytest.mark.parametrize(
    "name",
    [
        "orders, in groups",
        "text",
        "emoji name",
        "float64, with null",
        "decimal",
        "datetime",
        "or null",
    ],
)
def test_rendered_dialects_agree_once_translated_to_duckdb(duckdb_engine, dialect, name):
    if name == "or null":
        tree = build_tree(generate_root(0))
        rows = ALL_ROWS
    else:
        tree = fit_case(name)
        rows = CASES[name][1]
    parsed = sqlglot.parse_one(tree.to_sql(dialect), dialect)
    for cast in parsed.find_all(sqlglot.exp.Cast):
        if cast.is_type("BIGDECIMAL"):
            cast.set("to", sqlglot.exp.DataType.build("DECIMAL(38, 9)"))
    assert (
        duckdb_engine.select_rows([parsed.sql("duckdb")], rows)
        == tree.predict(rows).to_frame().rows()
    )


@pytest.mark.parametrize(
    ("dialect", "value", "literal"),
    [
        ("trino", datetime(2026, 3, 4, 0, 0, 0, 1), "00:00:00.000001' AS TIMESTAMP(6))"),
        ("trino", datetime(2026, 3, 4, tzinfo=UTC), "+00:00' AS TIMESTAMP(6) WITH TIME ZONE)"),
        ("bigquery", datetime(2026, 3, 4), "00:00:00' AS DATETIME)"),
        ("bigquery", datetime(2026, 3, 4, tzinfo=UTC), "+00:00' AS TIMESTAMP)"),
    ],
)
def test_rendered_timestamps_keep_their_precision_and_zone(dialect, value, literal):
    assert id3.fit(pl.DataFrame({"x": [1], "y": [value]}), "y").to_sql(dialect).endswith(literal)


@pytest.mark.parametrize("dialect", ["bigquery", "trino"])
def test_is_nan_is_used_where_it_does_not_equal_itself(dialect):
    sql = id3.fit(label_each_value([1.0, 2.0, nan]), "y").to_sql(dialect)
    assert "IS_NAN(" in sql
    assert "NULLIF" not in sql


def test_duckdb_time_column_without_nanoseconds(duckdb_engine):
    """Older releases of DuckDB cannot cast TIME to TIME_NS."""
    rows = pl.DataFrame({"at": [time(9), time(9, 0, 0, 1), None], "y": ["a", "b", "c"]})
    table = "(VALUES (TIME '09:00:00'), (TIME '09:00:00.000001'), (NULL)) AS t(\"at\")"
    query = f"SELECT {id3.fit(rows, 'y').to_sql('duckdb')} FROM {table}"
    assert duckdb_engine.connection.execute(query).fetchall() == [("a",), ("b",), ("c",)]
