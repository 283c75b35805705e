"""From an edited table to a model file that the other commands accept."""

import duckdb
import polars as pl
from polars.testing import assert_series_equal

import id3_polars as id3
from tests.cli.helpers import run_cli
from tests.tables import make_orders


def test_an_edit_reaches_every_command(directory, weather):
    header, *rows = run_cli("export model.parquet rules --layout long").stdout.splitlines()
    (directory / "edited.csv").write_text("\n".join([header, ",temperature,=,cool,no,,,", *rows]))
    printed = run_cli("import edited.csv --like model.parquet --save edited.parquet").stdout
    assert "1. temperature = cool → no\n" in printed

    expected = weather["play"].set(weather["temperature"] == "cool", "no").to_list()
    scored = pl.read_csv(run_cli("predict edited.parquet weather.parquet").stdout.encode())
    assert scored["prediction"].to_list() == expected
    sql = run_cli("export edited.parquet sql").stdout
    assert duckdb.sql(f"SELECT {sql} FROM weather").pl().to_series().to_list() == expected
    assert "78.6% on 14 rows" in run_cli("evaluate edited.parquet weather.parquet").stdout
    assert "1 added, 0 removed, 0 changed" in run_cli("diff model.parquet edited.parquet").stdout
    assert len(run_cli("export edited.parquet rules").stdout.splitlines()) == 10
    assert "export it as rules or sql" in run_cli("export edited.parquet html", status=2).stderr


def test_an_invalid_table_saves_nothing(directory):
    (directory / "edited.csv").write_text("feature,op,value,prediction\nwindy,~,true,no\n")
    result = run_cli("import edited.csv --like model.parquet --save edited.parquet", status=2)
    assert "row 1 below the header of the rule table, column 'op': '~'" in result.stderr
    assert not (directory / "edited.parquet").exists()
    result = run_cli("import edited.csv --like model.parquet --save model.parquet", status=2)
    assert "is never replaced" in result.stderr


def test_segments_need_no_model():
    make_orders(3_000).write_parquet("orders.parquet")
    run_cli("segments orders.parquet -t late --value yes --layout long --output risky.xlsx")
    run_cli("import risky.xlsx --like orders.parquet --target late --save risky.parquet")
    segments = id3.segments("orders.parquet", "late", "yes")
    assert_series_equal(id3.load("risky.parquet").rules()["rule_id"], segments["rule_id"])


def test_names_and_reasons_reach_predict_and_sql(directory, weather):
    (directory / "edited.csv").write_text(
        "rule_id,feature,op,value,prediction,reason\nKO-01,windy,=,true,no,007\n,,,,yes,NA\n"
    )
    run_cli("import edited.csv --like model.parquet --save edited.parquet")
    run_cli("predict edited.parquet weather.parquet --output scored.parquet")
    expected = [("KO-01", "007") if windy else (None, "NA") for windy in weather["windy"]]
    assert pl.read_parquet("scored.parquet")["rule_name", "reason"].rows() == expected
    sql = run_cli("export edited.parquet sql --column reason").stdout
    assert duckdb.sql(f"SELECT {sql} FROM weather").fetchall() == [row[1:] for row in expected]
    assert "'reason', not 'x'" in run_cli("export edited.parquet sql --column x", status=2).stderr
