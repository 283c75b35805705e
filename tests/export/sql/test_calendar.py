"""Calendar features in SQL, in sessions whose time zone is not that of the data."""

import polars as pl
import pytest
import sqlglot

import id3_polars as id3
from tests.export.sql.calendar_cases import DTYPES, build_timestamp_table, fit_calendar_trees
from tests.export.sql.engines import assert_sql_matches_apply, run_on
from tests.test_timestamps import EVENTS, FUTURE


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_calendar_parts_across_changes_of_the_clock(engine, dtype):
    table = build_timestamp_table(dtype)
    trees, expected = fit_calendar_trees(dtype)
    assert engine.select_rows([tree.to_sql(engine.dialect) for tree in trees], table) == expected


def test_rule_sets(engine):
    tree = id3.fit(EVENTS.rename({"ts": "a {b} `c`"}), "y")
    rules = id3.read_rules(tree.rules(), tree.schema)
    assert_sql_matches_apply(engine, rules, FUTURE.head(200).rename({"ts": "a {b} `c`"}))


@run_on("duckdb_engine", "clickhouse")
def test_a_timestamp_in_a_struct(engine):
    table = EVENTS.select("y", event=pl.struct("ts"))
    assert_sql_matches_apply(engine, id3.fit(table, "y"), table)


@run_on("duckdb_engine", "postgres")
def test_an_infinite_timestamp_has_null_parts(engine):
    trees, _ = fit_calendar_trees(EVENTS.schema["ts"])
    expressions = ", ".join(tree.to_sql(engine.dialect) for tree in trees)
    query = f"SELECT {expressions} FROM (SELECT CAST('infinity' AS TIMESTAMPTZ) AS ts) AS t"
    assert engine.connection.execute(query).fetchall() == [("-1",) * 4]


@pytest.mark.parametrize("dialect", ["snowflake", "trino"])
def test_rendered_dialects_agree_once_translated_to_duckdb(duckdb_engine, dialect):
    table = build_timestamp_table(EVENTS.schema["ts"])
    trees, expected = fit_calendar_trees(table.schema["ts"])
    translated = [sqlglot.transpile(tree.to_sql(dialect), dialect, "duckdb")[0] for tree in trees]
    assert duckdb_engine.select_rows(translated, table) == expected


def test_bigquery_counts_weekdays_from_monday():
    """sqlglot does not translate BigQuery's DAYOFWEEK, in which Sunday is 1."""
    sql = id3.fit(EVENTS, "y").to_sql("bigquery")
    assert "MOD(EXTRACT(DAYOFWEEK FROM DATETIME(`ts`, 'America/New_York')) + 5, 7) + 1" in sql
