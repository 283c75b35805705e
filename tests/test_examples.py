"""Run the examples, and the code blocks of the README and the manual.

The `python` blocks of a page run in order in one namespace, in a directory with a copy of `data/`.
Each `text` block must appear in their output.
"""

import io
import os
import re
import runpy
import shutil
import subprocess
import sys
from contextlib import redirect_stdout
from pathlib import Path
from unittest.mock import patch

import duckdb
import polars as pl
import pytest
from hypothesis import given, settings
from polars.testing import assert_series_equal

import id3_polars as id3
from tests.cli.helpers import run_cli
from tests.conftest import ROOT
from tests.tables import CATEGORICAL, generate_tables, make_orders

README = ROOT / "README.md"
#: These tests share the `flight_delays` fixture, so they run on one worker.
FLIGHTS_GROUP = pytest.mark.xdist_group("flights")


def run_example(name, *arguments):
    """Run an example as `__main__` in this process, and return its standard output."""
    argv = [name, *map(str, arguments)]
    with patch.object(sys, "argv", argv), redirect_stdout(io.StringIO()) as output:
        runpy.run_path(str(ROOT / "examples" / name), run_name="__main__")
    return output.getvalue()


def extract_code_blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


def assert_page_output(page):
    with redirect_stdout(io.StringIO()) as output:
        exec("\n".join(extract_code_blocks(page, "python")), {})
    for expected in extract_code_blocks(page, "text"):
        assert expected in output.getvalue()


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    shutil.copytree(ROOT / "data", tmp_path / "data")
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="module")
def flight_delays(tmp_path_factory):
    """The Parquet file that `flight_delays.py` writes, and the example's output."""
    path = tmp_path_factory.mktemp("flights") / "flights.parquet"
    return path, run_example("flight_delays.py", path)


def test_parquet_to_rules():
    output = run_example("parquet_to_rules.py", "data/weather.parquet", "play", "rules.parquet")
    assert "outlook = sunny and humidity = high → no" in output
    assert pl.read_parquet("rules.parquet")["support"].sum() == 14


def test_textbook_recursion_on_the_fish_table():
    output = run_example("textbook_recursion.py", "data/fish.parquet", "fish")
    assert output == "{'no surfacing': {0: 'no', 1: {'flippers': {0: 'no', 1: 'yes'}}}}\n"


@settings(max_examples=8)
@given(generate_tables(CATEGORICAL))
def test_textbook_recursion_equals_fit(table):
    build_tree = runpy.run_path(ROOT / "examples" / "textbook_recursion.py")["build_tree"]
    assert build_tree(table.lazy(), "y") == id3.fit(table, "y", prune=False).to_dict()


def run_nightly_job(day, rows, *options):
    Path("days").mkdir(exist_ok=True)
    rows.write_parquet(f"days/{day}.parquet")
    return run_example("nightly_job.py", "days", "late", "out", *options)


def test_nightly_job_counts_a_repeated_day_once():
    run_nightly_job(1, make_orders(1_000, seed=1))
    for _ in range(2):
        assert "Refreshed" in run_nightly_job(2, make_orders(1_000, seed=2))
    first, second = (id3.load(f"out/models/{day}.parquet").rules() for day in (1, 2))
    assert_series_equal(second["rule_id"], first["rule_id"])
    assert second["support"].sum() == 2_000


def test_nightly_job_stops_at_an_alarm_until_the_day_is_accepted():
    run_nightly_job(1, make_orders(1_000, seed=1))
    corrupt = make_orders(1_000, seed=2).with_columns(pl.col("port").replace("riga", "RIGA"))
    for day, rows in {2: corrupt, 3: make_orders(1_000, seed=3)}.items():
        with pytest.raises(SystemExit, match=r"Nothing was published.*\n2: "):
            run_nightly_job(day, rows)
    assert [path.name for path in Path("out/models").iterdir()] == ["1.parquet"]

    run_nightly_job(3, make_orders(1_000, seed=3), "--accept", 2)
    assert id3.load("out/models/3.parquet").rules()["support"].sum() == 3_000


def test_nightly_job_never_learns_from_a_changed_unit():
    run_nightly_job(1, make_orders(1_000, seed=1))
    published_sql = Path("out/prediction.sql").read_text()
    for day in (2, 3, 4):
        with pytest.raises(SystemExit, match=f"\n{day}: kg has shifted"):
            run_nightly_job(day, make_orders(1_000, seed=day).with_columns(pl.col("kg") * 60))
    with pytest.raises(SystemExit, match="\n3: kg has shifted"):
        run_nightly_job(5, make_orders(1_000, seed=5), "--accept", 2, 4)
    assert [path.name for path in Path("out/models").iterdir()] == ["1.parquet"]
    assert Path("out/prediction.sql").read_text() == published_sql


def test_nightly_job_checks_and_counts_a_day_that_arrives_late():
    run_nightly_job(1, make_orders(1_000, seed=1))
    run_nightly_job(3, make_orders(1_000, seed=3))
    late_day = make_orders(1_000, seed=2)
    late_day.with_columns(pl.col("kg") * 60).write_parquet("days/2.parquet")
    with pytest.raises(SystemExit, match="\n2: kg has shifted"):
        run_nightly_job(4, make_orders(1_000, seed=4))
    late_day.write_parquet("days/2.parquet")
    run_nightly_job(4, make_orders(1_000, seed=4))
    tree = id3.load("out/models/4.parquet")
    assert sorted(tree.batch_ids) == ["1", "2", "3", "4"]
    assert tree.rules()["support"].sum() == 4_000


def test_nightly_job_replaces_the_tree_with_a_better_one():
    run_nightly_job(1, make_orders(1_000, seed=1))
    new_target = pl.when("gift").then(pl.lit("yes")).otherwise("late")
    make_orders(3_000, seed=2).with_columns(late=new_target).write_parquet("days/2.parquet")
    last_day = make_orders(1_000, seed=3).with_columns(late=new_target)
    output = run_nightly_job(3, last_day, "--accept", 2, 3)
    assert f"Replaced: {pl.read_parquet('out/changes.parquet').height} rules differ" in output
    tree = id3.load("out/models/3.parquet")
    sql = Path("out/prediction.sql").read_text()
    with duckdb.connect("out/warehouse.duckdb") as warehouse:
        assert warehouse.sql("FROM rules").fetchall() == tree.rules("long").rows()
        predictions = warehouse.sql(f"SELECT {sql} FROM 'days/3.parquet'").pl().to_series()
        assert predictions.to_list() == tree.predict("days/3.parquet").to_list()


@FLIGHTS_GROUP
def test_flight_delays(flight_delays):
    _, output = flight_delays
    percentages = re.findall(r"(\d+)% of .* flights were late", output)
    assert len(percentages) == 3
    assert int(percentages[0]) > 50  # 24% of all flights are late


def test_risky_flights():
    output = run_example("risky_flights.py", "risky.xlsx")
    rows = re.findall(r"(\d+)% of ([\d,]+) flights were late: (.*)", output)
    percentages, flight_counts, rules = zip(*rows, strict=True)
    _, *segment_percentages, default_percentage = map(int, percentages)
    assert rules[0] == "carrier = AS"
    assert rules[-1] == "always"
    assert len(segment_percentages) == 4
    assert min(segment_percentages) > 24 > default_percentage  # 24% of all flights are late
    assert sum(int(count.replace(",", "")) for count in flight_counts) == 327_346


def test_credit_policy():
    output = run_example("credit_policy.py", "policy.xlsx")
    decisions = re.findall(r"([\d,]+) applications: (.*)", output)
    counts = {decision: int(count.replace(",", "")) for count, decision in decisions}
    assert list(counts) == [
        "accept (no reason)",
        "decline (R01 Under the minimum age)",
        "decline (R20 High risk of default)",
    ]
    assert sum(counts.values()) == 5_000
    assert "1. [KO-01] age < 21 → bad" in output


def test_policy_page_commands_run():
    page = ROOT / "docs" / "policy.md"
    namespace = {}
    exec(extract_code_blocks(page, "python")[0], namespace)
    for name in ("loans", "recent_loans"):
        namespace[name].write_parquet(f"{name}.parquet")
    for line in extract_code_blocks(page, "sh")[0].replace("\\\n", "").splitlines():
        if line.startswith("#"):
            table = id3.scan("policy.xlsx", infer=()).collect()
            id3.write_rules(table.with_columns(reason=pl.lit("R20")), "policy.xlsx")
        else:
            output = run_cli(line.removeprefix("id3-polars ")).stdout
    assert "THEN 'R20'" in output


def test_readme_shows_the_rule_table_of_its_first_command():
    command = extract_code_blocks(README, "sh")[0]
    run_cli(command.partition("/id3-polars ")[2].strip())
    assert Path("rules.csv").read_text().startswith(extract_code_blocks(README, "csv")[0])


def test_readme_lists_every_page():
    linked_pages = set(re.findall(r"^\| \[.*\]\(docs/(.*)\) \|", README.read_text(), re.MULTILINE))
    assert linked_pages == {page.name for page in (ROOT / "docs").glob("*.md")}


@FLIGHTS_GROUP
def test_readme_shows_the_output_of_its_code(flight_delays):
    path, _ = flight_delays
    shutil.copy(path, "flights.parquet")
    assert_page_output(README)


@pytest.mark.parametrize(
    "page",
    [page for page in sorted((ROOT / "docs").glob("*.md")) if extract_code_blocks(page, "python")],
    ids=lambda page: page.name,
)
def test_page_shows_the_output_of_its_code(page):
    assert_page_output(page)


def test_command_line_page_runs():
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    script = "\n".join(extract_code_blocks(ROOT / "docs" / "command-line.md", "sh"))
    subprocess.run(["sh", "-ec", script], env=os.environ | {"PATH": path}, check=True)
    assert pl.read_csv("rules.csv").height == id3.load("model.parquet").rules().height


def test_api_page_lists_every_public_name():
    page = (ROOT / "docs" / "api.md").read_text()
    members = [*dir(id3.Tree), *dir(id3.RuleSet)]
    names = [*id3.__all__, *(name for name in members if not name.startswith("_"))]
    assert [name for name in names if f"`{name}" not in page] == []
