import polars as pl
import pytest
from polars.testing import assert_frame_equal, assert_series_equal

import id3_polars as id3
from tests.cli.helpers import run_cli
from tests.tables import make_orders


@pytest.fixture(autouse=True)
def table(directory):
    table = make_orders(1_000).with_columns(late=pl.col("late") == "yes")
    table.write_csv("orders.csv")
    return table


def test_segments_prints_or_writes_them(table):
    expected = id3.segments(table.drop("items"), "late", True, top=2)
    command = "segments orders.csv --target late --value true --exclude items --top 2"
    lines = run_cli(command).stdout.splitlines()[2:]
    assert [line.split("  ")[0] for line in lines] == expected["rule"].to_list()
    run_cli(f"{command} --output found.parquet")
    assert_frame_equal(pl.read_parquet("found.parquet"), expected)
    run_cli(f"{command} --output found.csv")
    assert_frame_equal(pl.read_csv("found.csv"), expected.drop("conditions"))


def test_segments_says_when_there_are_none():
    assert "No segment" in run_cli("segments orders.csv -t late --value true --feature gift").stdout
    assert (
        "'maybe' is not a class"
        in run_cli("segments orders.csv -t late --value maybe", status=2).stderr
    )


def test_simplify_prints_saves_and_writes_rules(table):
    tree = id3.fit(table, "late")
    tree.save("tree.parquet")
    expected = tree.simplify(table, max_rules=4)
    result = run_cli(
        "simplify tree.parquet orders.csv --max-rules 4 --save set.parquet --rules set.csv"
    )
    assert result.stdout == f"{expected}\n"
    assert_frame_equal(id3.load("set.parquet").rules(), expected.rules())
    assert_series_equal(pl.read_csv("set.csv")["rule_id"], expected.rules()["rule_id"])
    assert "is a rule set already" in run_cli("simplify set.parquet orders.csv", status=2).stderr
