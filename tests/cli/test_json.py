"""`--json` and the checks of `evaluate`, which scheduled jobs read."""

import json

import polars as pl
import pytest
from polars.testing import assert_frame_equal

import id3_polars as id3
from tests.cli.helpers import run_cli
from tests.conftest import ROOT


def read_json(line, status=0):
    return json.loads(run_cli(line, status).stdout, parse_constant=pytest.fail)


@pytest.fixture
def stump(weather):
    tree = id3.fit(weather, "play", max_depth=1)
    tree.save("stump.parquet")
    return tree


def test_evaluate_prints_the_evaluation(stump, weather):
    result = read_json(
        "evaluate stump.parquet weather.parquet --json --positive-class yes "
        "--by windy --by humidity"
    )
    expected = stump.evaluate(weather, positive_class="yes", by=["windy", "humidity"])
    assert result == expected.to_dict() | {"alarms": []}


def test_evaluate_fails_its_check_only_below_a_minimum(stump):
    command = "evaluate stump.parquet weather.parquet"
    assert "alarm" not in run_cli(f"{command} --check --min-accuracy 0.7 --min-auc 0.7").stdout
    result = run_cli(f"{command} --check --min-accuracy 0.75", 1)
    assert "alarm: accuracy 0.714286 is below 0.75" in result.stdout
    assert len(read_json(f"{command} --check --min-auc 0.8 --json", 1)["alarms"]) == 1
    assert "--min-accuracy" in run_cli(f"{command} --check", 2).stderr
    assert "--check" in run_cli(f"{command} --min-auc 0.8", 2).stderr
    for minimum in ("80", "nan"):
        assert "0 to 1" in run_cli(f"{command} --check --min-accuracy {minimum}", 2).stderr


def test_evaluate_writes_the_gains_table(stump, weather):
    run_cli("evaluate stump.parquet weather.parquet --gains gains.parquet")
    assert_frame_equal(pl.read_parquet("gains.parquet"), stump.evaluate(weather).gains)
    id3.fit(weather, "outlook").save("three.parquet")
    result = run_cli("evaluate three.parquet weather.parquet --gains gains.csv", 2)
    assert "--positive-class" in result.stderr


def test_an_undefined_auc_fails_the_check(weather):
    weather.filter(play="yes").write_parquet("yes.parquet")
    result = read_json("evaluate model.parquet yes.parquet --check --min-auc 0.5 --json", 1)
    assert result["auc"] is None
    assert "undefined" in result["alarms"][0]


def test_diff_prints_the_changes(stump, weather):
    result = read_json("diff model.parquet stump.parquet --json --check --on weather.parquet", 1)
    changes = id3.diff(id3.load("model.parquet"), stump, on=weather)
    assert result["changes"] == changes.to_dicts()
    assert (result["added"], result["changed"], result["rows_changed"]) == (2, 0, 4)
    assert read_json("diff model.parquet model.parquet --json --check") == {
        **dict.fromkeys(["added", "removed", "changed", "moved"], 0),
        "rows_changed": None,
        "changes": [],
    }


def test_drift_prints_the_alarms_of_the_given_limits(weather):
    rows = weather.with_columns(pl.col("outlook").replace("rainy", "Rain"))
    rows.write_parquet("new.parquet")
    drift = id3.load("model.parquet").drift(rows)
    result = read_json("drift model.parquet new.parquet --json --check", 1)
    assert result == drift.to_dict() | {"alarms": drift.alarms()}
    result = read_json("drift model.parquet new.parquet --json --max-psi 99 --max-unseen 1")
    assert result["alarms"] == drift.alarms(max_psi=99, max_unseen=1)


@pytest.mark.parametrize("command", ["evaluate", "drift", "diff"])
def test_the_manual_lists_every_key(command):
    second_argument = "model.parquet" if command == "diff" else "weather.parquet"
    page = (ROOT / "docs" / "command-line.md").read_text()
    keys = read_json(f"{command} model.parquet {second_argument} --json")
    assert [key for key in keys if f"`{key}`" not in page] == []


def test_a_rule_set_has_a_report():
    run_cli("simplify model.parquet weather.parquet --save rules.parquet")
    page = run_cli("export rules.parquet html weather.parquet --positive-class yes").stdout
    expected = id3.load("rules.parquet").to_html("weather.parquet", positive_class="yes")
    assert page == expected + "\n"
    assert "DATA" in run_cli("export rules.parquet html", 2).stderr
