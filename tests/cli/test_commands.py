"""The commands, their output and their errors."""

import json
import os
import pty
import subprocess

import duckdb
import polars as pl
import pytest
from polars.testing import assert_frame_equal, assert_series_equal

import id3_polars as id3
from tests.cli.helpers import COMMAND, run_cli
from tests.tables import make_orders


def test_fit_prints_saves_and_writes_rules(directory):
    table = make_orders(300).with_columns(n=2)
    table.write_csv("orders.csv", separator=";")
    result = run_cli(
        "fit orders.csv --target late --exclude gift --frequency n --criterion gain_ratio --prune "
        "--group-values --min-samples-leaf 4 --save new.parquet --rules rules.ndjson"
    )
    options = {
        "criterion": "gain_ratio",
        "prune": True,
        "group_values": True,
        "min_samples_leaf": 4,
    }
    tree = id3.fit(table.drop("gift"), "late", frequency="n", **options)
    assert (result.stdout, result.stderr) == (f"{tree}\n", "")
    assert_frame_equal(id3.load("new.parquet").rules(), tree.rules())
    assert_series_equal(pl.read_ndjson("rules.ndjson")["rule_id"], tree.rules()["rule_id"])


def test_rank():
    lines = run_cli("rank weather.parquet -t play").stdout.splitlines()
    assert lines[2].split()[:2] == ["outlook", "0.246750"]


def test_predict_to_a_pipe_and_to_a_file(weather):
    weather.write_csv("days.tsv", separator="\t")
    printed = pl.read_csv(run_cli("predict model.parquet days.tsv").stdout.encode())
    run_cli("predict model.parquet weather.parquet -o scored.parquet")
    assert_frame_equal(printed, pl.read_parquet("scored.parquet"))
    assert printed["prediction"].to_list() == weather["play"].to_list()


def test_columns_that_are_not_used_pass_through_as_written(directory):
    rows = "a,phone,when,kg,y\nx,+4712,01/02/2024,1.10,-ve\nz,12E3,01/03/2024,NA,@bob\n"
    (directory / "rows.csv").write_text(rows)
    run_cli("fit rows.csv -t y --feature a --save m.parquet")
    run_cli("fit rows.csv -t y --exclude when")
    scored = run_cli("predict m.parquet rows.csv")
    assert [line.rsplit(",", 3)[0] for line in scored.stdout.splitlines()] == rows.splitlines()
    assert scored.stderr == ""


def test_codes_that_look_like_one_number(directory):
    (directory / "rows.csv").write_text("v,y\n1.1,a\n1.10,b\n")
    assert "'1.1' and '1.10' are one value" in run_cli("fit rows.csv -t y").stderr
    assert "v = 1.10 → b" in run_cli("fit rows.csv -t y --text v").stdout


def test_column_names_are_given_to_a_file_with_no_header(weather):
    weather.write_csv("rows.csv", include_header=False)
    result = run_cli(f"fit rows.csv --column-names {','.join(weather.columns)} -t play")
    assert result.stdout == f"{id3.fit(weather, 'play')}\n"


@pytest.mark.parametrize(
    ("quote_char", "cells", "expected"),
    [("none", ['"a', 'b"'], ['"a', 'b"']), ("'", ["'a,b'", "c"], ["a,b", "c"])],
)
def test_quote_char_sets_or_disables_quoting(directory, quote_char, cells, expected):
    (directory / "rows.csv").write_text(f"x,y\n{cells[0]},0\n{cells[1]},1\n")
    run_cli(f"fit rows.csv --quote-char {quote_char} -t y --save new.parquet")
    assert id3.load("new.parquet").to_dict() == {"x": {expected[0]: 0, expected[1]: 1}}


def test_evaluate():
    result = run_cli("evaluate model.parquet weather.parquet --rules now.csv")
    assert result.stdout.startswith("accuracy 100.0% on 14 rows")
    assert pl.read_csv("now.csv")["support"].sum() == 14


def test_diff_can_fail_a_job(weather):
    id3.fit(weather, "play", max_depth=1).save("new.parquet")
    assert (
        run_cli("diff model.parquet model.parquet --check").stdout
        == "0 added, 0 removed, 0 changed\n"
    )
    assert "outlook = sunny" in run_cli("diff model.parquet new.parquet").stdout
    assert run_cli("diff model.parquet new.parquet --check", 1).stdout.endswith(
        "2 added, 6 removed, 0 changed\n"
    )


def test_export(directory, weather):
    sql = run_cli("export model.parquet sql").stdout
    assert (
        duckdb.sql(f"SELECT {sql} FROM weather").pl().to_series().to_list()
        == weather["play"].to_list()
    )
    sql = run_cli("export model.parquet sql --column probability --of yes").stdout
    probabilities = duckdb.sql(f"SELECT {sql} FROM weather").pl().to_series()
    expected = id3.load("model.parquet").predict_proba(weather)["yes"]
    assert probabilities.to_list() == expected.to_list()
    nested = json.loads(run_cli("export model.parquet json").stdout)
    assert nested["outlook"]["rainy"] == {"windy": {"false": "yes", "true": "no"}}
    assert run_cli("export model.parquet rules --layout long").stdout.startswith(
        "rule_id,feature,op"
    )
    run_cli("export model.parquet html -o tree.html")
    assert "overcast" in (directory / "tree.html").read_text()
    assert "Evaluated on 14 rows" in run_cli("export model.parquet html weather.parquet").stdout


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("fit weather.parquet -t Plays", "Did you mean 'play'"),
        ("fit gone.parquet -t play", "gone.parquet"),
        ("fit weather.parquet -t play --exclude wind", "'wind' is not in the data"),
        ("fit weather.parquet -t play --max-depth -1", "max_depth"),
        ("fit weather.parquet -t play --save ./weather.parquet", "is an input"),
        ("fit weather.parquet -t play --save a.parquet --rules a.parquet", "two outputs"),
        ("fit weather.parquet -t play --rules rules.docx", "cannot tell the format"),
        ("fit weather.parquet -t play --rules r.csv --layout nested", "wide or long"),
        ("fit weather.parquet -t play --save no/directory.parquet", "directory does not exist"),
        ("predict model.parquet weather.parquet -o model.parquet", "is an input"),
        ("fit . -t play --save new.parquet", "would be read as data"),
        ("predict model.parquet w*.parquet -o w2.parquet", "would be read as data"),
        ("fit weather.parquet ./weather.parquet -t play", "twice"),
        ("fit weather.parquet -t play --exclude play", "both exclude and target"),
        ("fit ~$book.csv -t play", "does not exist"),
        ("predict weather.parquet weather.parquet", "not a model"),
        ("export model.parquet sql --dialect klingon", "klingon"),
        ("export model.parquet sql weather.parquet", "only html takes DATA"),
        ("export model.parquet html weather.parquet -o weather.parquet", "is an input"),
    ],
)
def test_an_error_prints_one_message_and_changes_no_file(directory, line, cause):
    before = {path: path.read_bytes() for path in directory.iterdir()}
    result = run_cli(line, 2)
    assert (result.stdout, result.stderr.count("\n")) == ("", 1)
    assert result.stderr.startswith("error: ") and cause in result.stderr
    assert {path: path.read_bytes() for path in directory.iterdir()} == before


def test_warnings_go_to_standard_error(weather):
    weather.with_columns(day=pl.int_range(14).cast(pl.String)).write_parquet("days.parquet")
    assert run_cli("fit days.parquet -t play").stderr.startswith("warning: left out 'day'")


@pytest.mark.parametrize("layout", ["wide", "long"])
def test_formulas_stay_text_in_csv(layout):
    table = pl.DataFrame({"=name": ["=1+1", "@x", "-2"], "y": ["+cmd|x", "-5", "=A1"]})
    id3.fit(table, "y").save("model.parquet")
    run_cli(f"export model.parquet rules --layout {layout} -o rules.csv")
    cells = pl.read_csv("rules.csv", has_header=False, infer_schema=False).unpivot()["value"]
    assert set(cells.filter(cells.str.contains("^[=+@-]."))) <= {"-2", "-5"}
    assert {"'=A1", "'+cmd|x", "-5"} <= set(cells)


@pytest.mark.parametrize(
    "line", ["fit odd.parquet -t y", "rank odd.parquet -t y", "predict m.parquet odd.parquet"]
)
def test_control_characters_do_not_reach_a_terminal(line):
    table = pl.DataFrame({"a\x1b]0;x\x07": ["\x1b[2J", "b"], "y": ["\x9b31m", "ok"]})
    table.write_parquet("odd.parquet")
    id3.fit(table, "y").save("m.parquet")
    screen, terminal = pty.openpty()
    subprocess.run([*COMMAND, *line.split()], stdout=terminal, check=True)
    output = os.read(screen, 65_536).decode()
    os.close(screen)
    os.close(terminal)
    assert "\\x1b]0;x\\x07" in output
    assert not any(raw in output for raw in ("\x1b]", "\x1b[2J", "\x07", "\x9b"))


def test_a_closed_pipe_is_quiet(weather):
    pl.concat([weather] * 5_000).write_parquet("many.parquet")
    arguments = [*COMMAND, "predict", "model.parquet", "many.parquet"]
    with subprocess.Popen(arguments, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        assert process.stdout.readline().startswith(b"outlook,")
        process.stdout.close()
        assert process.stderr.read() == b""
