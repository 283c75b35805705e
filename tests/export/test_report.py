"""The report, as headless Chromium shows it."""

import json
import os
import re
import shutil
import subprocess
from html import unescape

import polars as pl
import pytest

import id3_polars as id3
from tests.conftest import skip_outside_ci
from tests.export.test_pictures import ParsedPage
from tests.tables import make_graded_orders, make_orders

CHROMIUM_FLAGS = [
    "--headless",
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-sync",
]
CHROMIUM_FLAGS += ["--disable-background-networking", "--disable-component-update"]
CHROMIUM_FLAGS += ["--host-resolver-rules=MAP * ~NOTFOUND", "--window-size=1100,900"]

# Added to a copy of the page, so that the browser reports what it laid out.
PROBE_SCRIPT = """<script>addEventListener("load", () => {
  const all = (selector) => [...document.querySelectorAll(selector)];
  const cells = (table) => all(table + " tbody tr").map((row) =>
    [...row.cells].map((cell) => cell.textContent));
  const inside = (part, whole) => part.left >= whole.left - 1 && part.right <= whole.right + 1
    && part.top >= whole.top - 1 && part.bottom <= whole.bottom + 1;
  document.body.textContent = JSON.stringify({
    text: document.body.innerText,
    tiles: all(".tile b").map((element) => element.textContent),
    confusion: cells(".confusion"),
    rules: cells(".rules"),
    gains: cells(".gains"),
    conditions: all(".rules tbody tr").map((row) =>
      [...row.querySelectorAll(".condition")].map((element) => element.textContent).join(" and ")),
    bars: all("svg rect").map((element) => element.getBoundingClientRect().width),
    dots: all("svg circle").map((element) => element.textContent),
    clipped: all("svg > *").filter((element) => !inside(element.getBoundingClientRect(),
      element.parentNode.getBoundingClientRect())).map((element) => element.outerHTML),
    scrolls: document.documentElement.scrollWidth > innerWidth,
    fetched: performance.getEntriesByType("resource").length,
    tags: [...new Set(all("body *").map((element) => element.localName))],
    scripts: document.scripts.length,
  });
})</script>"""


@pytest.fixture
def inspect_page(tmp_path):
    browser = shutil.which("chromium") or shutil.which("chromium-browser")
    if browser is None:
        skip_outside_ci("Chromium is not installed")
    is_root = hasattr(os, "geteuid") and os.geteuid() == 0  # where its sandbox cannot start

    def run_probe(page):
        (path := tmp_path / "report.html").write_bytes((page + PROBE_SCRIPT).encode())
        command = [browser, *CHROMIUM_FLAGS, f"--user-data-dir={tmp_path / 'profile'}"]
        command += ["--no-sandbox"] * is_root + ["--dump-dom", path.as_uri()]
        dom = subprocess.run(command, capture_output=True, check=True, timeout=120).stdout.decode()
        return json.loads(unescape(re.search(r"<body[^>]*>(.*)</body>", dom, re.DOTALL)[1]))

    return run_probe


@pytest.mark.browser
def test_the_metrics_are_those_of_the_rows(inspect_page):
    tree = id3.fit(make_orders(2_000), "late", max_leaves=8)
    rows = make_orders(700, seed=1)
    page = inspect_page(tree.to_html(rows))
    scored = (
        tree.apply(rows).with_columns(accuracy=pl.col("late") == pl.col("prediction")).collect()
    )
    assert page["tiles"][0] == f"{scored['accuracy'].mean():.1%}"
    assert [row[:3] for row in page["confusion"]] == [
        [
            late,
            *(
                str(scored.filter(late=late, prediction=predicted).height)
                for predicted in ("no", "yes")
            ),
        ]
        for late in ("no", "yes")
    ]
    by_rule = scored.group_by("rule_id").agg(pl.len(), pl.col("accuracy").mean())
    by_rule = by_rule.join(tree.rules(), on="rule_id")["rule", "prediction", "len", "accuracy"]
    report_rules = zip(page["conditions"], page["rules"], strict=True)
    assert {
        (conditions, row[1], row[2], row[3].split()[0]) for conditions, row in report_rules
    } >= {
        (rule, prediction, str(row_count), f"{accuracy:.1%}")
        for rule, prediction, row_count, accuracy in by_rule.rows()
    }
    importances = tree.importances().filter(pl.col("importance") > 0)["importance"]
    assert [bar / sum(page["bars"]) for bar in page["bars"]] == pytest.approx(
        importances, abs=0.002
    )
    assert f"{tree.n_leaves} leaves: {page['tiles'][0]} on these rows" in page["dots"]
    assert "all rows" in page["text"]
    assert (page["clipped"], page["scrolls"], page["fetched"]) == ([], False, 0)


@pytest.mark.browser
def test_a_rule_set_shows_its_gains_calibration_and_names(inspect_page):
    train = make_orders(2_000)
    table = {
        "rule_id": ["<img src=x>", "heavy", "air"],
        "feature": ["port", "kg", "mode"],
        "op": ["=", ">", "="],
        "value": ["riga", "62", "air"],
        "prediction": ["yes", "yes", "no"],
    }
    rules = id3.read_rules(pl.DataFrame(table), train.schema).refresh(train)
    rows = make_orders(700, seed=1)
    report = rules.evaluate(rows, positive_class="yes")
    page = inspect_page(rules.to_html(rows, positive_class="yes"))

    assert page["tiles"][2] == f"{report.ks:.3f}"
    assert page["tiles"][-1] == str(rules.predict(rows).null_count())
    assert [row[0] for row in page["rules"]] == [
        "<img src=x> port = riga",
        "heavy kg > 62.0",
        "air mode = air",
    ]
    assert [row[:3] for row in page["gains"]] == [
        [f"{name or ''} {rule}".strip(), str(support), str(hits)]
        for name, rule, support, hits in report.gains["rule_name", "rule", "support", "hits"].rows()
    ]
    for support, recall in report.gains["cumulative_support", "cumulative_recall"].rows():
        assert f"{support:.1%} of the rows hold {recall:.1%} of the class" in page["dots"]
    for probability, rate in report.calibration["probability", "rate"].rows():
        assert f"{probability:.1%} predicted, {rate:.1%} observed" in page["dots"]
    assert "img" not in page["tags"]
    assert (page["clipped"], page["scrolls"], page["fetched"]) == ([], False, 0)


def test_plots_without_data_are_left_out(weather):
    tree = id3.fit(weather, "play")
    assert "Cumulative gains" not in tree.to_html(weather.filter(play="yes"))
    three_classes = id3.fit(weather, "outlook")
    assert "Gains table" not in three_classes.to_html(weather)
    assert "Gains table" in three_classes.to_html(weather, positive_class="sunny")


@pytest.mark.browser
def test_users_text_stays_text(inspect_page):
    name = "</text></svg><script>alert(1)</script>" + "W" * 40
    values = ['"><img src=x>', "</td></table><iframe>", "&lt;'"]
    table = pl.DataFrame({name: values * 4, "</title><b>": values * 4})
    page = inspect_page(id3.fit(table, "</title><b>").to_html(table))
    assert page["scripts"] == 1  # the probe
    assert not {"img", "iframe"} & set(page["tags"])
    assert all(text in page["text"] for text in (name, "<img src=x>", "</title><b>", "&lt;"))
    assert (page["clipped"], page["scrolls"]) == ([], False)


def test_a_large_tree_with_many_classes_says_what_it_leaves_out():
    table = make_graded_orders(3_000, 14).with_columns(pl.col("y") + pl.int_range(pl.len()) % 3)
    text = ParsedPage(id3.fit(table, "y", prune=False).to_html(table, max_nodes=50)).text
    assert re.search(r"12 largest of \d+ classes", text)
    assert re.search(r"500 largest of [\d,]+ rules", text)


def test_a_single_leaf_and_a_new_class():
    tree = id3.fit(pl.DataFrame({"x": [1, 2], "y": ["a", "a"]}), "y")
    text = ParsedPage(tree.to_html(pl.DataFrame({"x": [1, 2], "y": ["a", "b"]}))).text
    assert "No split gains anything" in text
    assert "50.0%" in text


def test_a_stream_is_read_once(weather):
    tree = id3.fit(weather, "play")
    assert tree.to_html(weather.to_arrow().to_reader()) == tree.to_html(weather)
