"""The commands that monitor a published model."""

import inspect
import re

import polars as pl

import id3_polars as id3
from tests.cli.helpers import run_cli
from tests.tables import make_orders


def test_refresh_adds_rows_and_never_replaces_its_model(weather):
    weather.with_columns(n=2).write_csv("more.csv", separator=";")
    result = run_cli("refresh model.parquet more.csv --add --frequency n --save new.parquet")
    assert result.stdout == f"{id3.load('new.parquet')}\n"
    assert id3.load("new.parquet").nodes()["support"][0] == 42
    assert "is an input" in run_cli("refresh model.parquet more.csv --save model.parquet", 2).stderr


def test_refresh_adds_a_batch_once(weather):
    run_cli("refresh model.parquet weather.parquet --add --batch-id day --save once.parquet")
    run_cli("refresh once.parquet weather.parquet --add --batch-id day --save twice.parquet")
    assert id3.load("twice.parquet").nodes()["support"][0] == 28
    weather.head(5).write_csv("other.csv")
    result = run_cli("refresh once.parquet other.csv --add --batch-id day --save new.parquet", 2)
    assert "'day' was already added with different counts" in result.stderr


def test_drift_checks_other_features_on_request():
    rows = make_orders(500)
    id3.fit(rows, "late", max_depth=0).save("root.parquet")
    rows.with_columns(pl.col("kg") * 60).write_csv("grams.csv")
    run_cli("drift root.parquet grams.csv --check")
    result = run_cli("drift root.parquet grams.csv --check --all-features", 1)
    assert "alarm: kg has shifted" in result.stdout
    run_cli("drift root.parquet grams.csv --check --all-features --max-feature-psi 99")


def test_drift_fails_its_check_only_past_a_limit(weather):
    assert run_cli("drift model.parquet weather.parquet --check").stdout.startswith("PSI 0.000")
    weather.drop("play").with_columns(pl.col("outlook").replace("rainy", "Rain")).write_csv("a.csv")
    result = run_cli("drift model.parquet a.csv --check --rules shares.csv", 1)
    assert "alarm: outlook has unseen values in 35.7% of rows, such as Rain" in result.stdout
    assert pl.read_csv("shares.csv")["support"].sum() == 14
    assert (
        "alarm"
        not in run_cli("drift model.parquet a.csv --check --max-psi 9 --max-unseen 0.4").stdout
    )


def test_diff_counts_rows_and_shortens_lists():
    rows = pl.DataFrame({"host": [f"h{n}" for n in range(40)] * 2, "y": [0, 1] * 40})
    rows.write_parquet("rows.parquet")
    id3.fit(rows, "y", max_depth=0).save("old.parquet")
    id3.fit(rows, "y", group_values=True).save("new.parquet")
    printed = run_cli("diff old.parquet new.parquet --on rows.parquet").stdout
    assert printed.count("… 12 more}") == 2
    assert printed.endswith("2 added, 1 removed, 0 changed; predictions that differ: 40\n")


def test_predict_warns_of_unseen_values(weather):
    weather.with_columns(pl.col("outlook").str.to_uppercase()).write_csv("loud.csv")
    (warning,) = run_cli("predict model.parquet loud.csv").stderr.splitlines()
    assert warning.startswith("warning: in most rows of a batch, column 'outlook'")


def test_the_help_of_drift_shows_the_librarys_default_limits():
    parameters = inspect.signature(id3.Drift.alarms).parameters
    expected = [
        str(parameters[name].default) for name in ("max_psi", "max_feature_psi", "max_unseen")
    ]
    assert re.findall(r"\[default:\s+(0\.\d+)\]", run_cli("drift --help").stdout) == expected
