"""Values at the edge of their dtypes, in every export."""

import pickle
from datetime import UTC, date, datetime
from decimal import Decimal

import duckdb
import polars as pl
import pytest

import id3_polars as id3


@pytest.mark.parametrize("categorical", [None, "x"])
@pytest.mark.parametrize("sql_type", ["DATE", "TIMESTAMP", "TIMESTAMPTZ"])
def test_infinite_timestamps(sql_type, categorical):
    timestamps = "('-infinity', 'a'), ('2026-01-01', 'b'), ('2026-03-01', 'b'), ('infinity', 'c')"
    rows = duckdb.sql(f"SELECT x::{sql_type} AS x, y FROM (VALUES {timestamps}) t(x, y)").pl()
    tree = pickle.loads(pickle.dumps(id3.fit(rows, "y", categorical=categorical)))
    assert tree.predict(rows).to_list() == list("abbc")
    sql_predictions = duckdb.sql(f"SELECT {tree.to_sql()} FROM rows").pl().to_series()
    assert sql_predictions.to_list() == list("abbc")
    tables = [tree.rules(layout).write_json() for layout in ("nested", "wide", "long")]
    for text in [
        *tables,
        str(tree),
        str(tree.to_dict()),
        tree.to_html(),
        tree.to_graphviz().source,
    ]:
        assert "-infinity" in text if categorical else "2025-12-31" in text and "2026-03-01" in text


def test_an_offset_with_seconds_loses_nothing():
    timestamps = pl.Series("x", [datetime(year, 1, 1, tzinfo=UTC) for year in (1900, 2026)])
    rows = (
        timestamps.dt.convert_time_zone("Asia/Kolkata").to_frame().with_columns(y=pl.Series([0, 1]))
    )
    rules = id3.fit(rows, "y", categorical="x").rules("long", fallbacks=False)
    assert rules["value"].to_list() == ["1900-01-01 00:00:00+00:00", "2026-01-01 05:30:00+05:30"]
    assert [datetime.fromisoformat(text) for text in rules["value"]] == timestamps.to_list()


def test_a_date_that_python_cannot_hold_is_a_key_as_text():
    rows = pl.DataFrame({"x": pl.Series([0, 3_000_000]).cast(pl.Date), "y": [0, 1]})
    keys = id3.fit(rows, "y", categorical="x").to_dict()["x"]
    assert list(keys) == [date(1970, 1, 1), "+10183-09-21"]


@pytest.mark.parametrize("categorical", [None, "x"])
@pytest.mark.parametrize("dtype", [pl.Float64, pl.Float32, pl.Int64, pl.Decimal(9, 3)])
def test_numbers_beyond_a_decimals_precision(dtype, categorical):
    amounts = pl.Series("x", [Decimal("1.0"), Decimal("2.5"), Decimal("9.0")], pl.Decimal(4, 1))
    tree = id3.fit(
        amounts.to_frame().with_columns(y=pl.Series(list("abc"))), "y", categorical=categorical
    )
    rows = pl.DataFrame({"x": [1000.0, -1000.0, 999.99, 99999.0, 9.0]}).cast(dtype)
    assert "".join(tree.predict(rows)) == ("aaaac" if categorical else "caccc")


def test_an_engine_with_no_infinite_date_refuses_one():
    rows = duckdb.sql(
        "SELECT x::DATE AS x, x AS y FROM unnest(['infinity', '2026-01-01']) t(x)"
    ).pl()
    with pytest.raises(id3.ID3Error, match="a year outside"):
        id3.fit(rows, "y", categorical="x").to_sql("spark")
