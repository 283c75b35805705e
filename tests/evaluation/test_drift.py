"""`drift`, and the warnings about values that are not in the training data."""

import gc
import pickle
import subprocess
import sys
import warnings
import weakref
from pathlib import Path

import polars as pl
import pytest
from scipy.stats import entropy

import id3_polars as id3
from id3_polars._core.tuning import TUNING
from id3_polars._rules import counting
from tests.tables import make_orders

SCORING_CALLS = {
    "predict": lambda tree, rows: tree.predict(rows),
    "apply": lambda tree, rows: tree.apply(rows).collect(),
    "evaluate": lambda tree, rows: tree.evaluate(rows),
}
FAILING_QUERY_SCRIPT = """
import sys
import polars as pl, id3_polars as id3

tree = id3.fit(pl.DataFrame({"paid": ["Yes", "No"], "y": [1, 0]}), "y")
rows = pl.select(paid=pl.repeat("TRUE", 2_000_000))
try:
    tree.apply(rows).collect(engine="streaming")
except id3.ID3Warning:
    sys.exit(7)
"""


@pytest.fixture(scope="module")
def tree():
    return id3.fit(make_orders(1_000), "late", max_depth=3, prune=False, min_samples_leaf=20)


def test_psi_is_the_symmetric_kl_divergence(weather):
    tree = id3.fit(weather, "play")
    rows = pl.concat([weather, weather.head(6)]).drop("play")
    drift = tree.drift(rows)
    rule_ids = tree.apply(rows).collect()["rule_id"]
    rules = tree.rules(fallbacks=False)
    actual = [(rule_ids == rule_id).sum() for rule_id in rules["rule_id"]]
    training = rules["support"].to_list()
    assert drift.psi == pytest.approx(entropy(actual, training) + entropy(training, actual))
    proportions = drift.rules.filter(~pl.col("fallback"))
    assert proportions["share"].to_list() == pytest.approx([count / 20 for count in actual])
    assert proportions["train_share"].to_list() == pytest.approx([count / 14 for count in training])


@pytest.mark.parametrize("row_count", [15, 60, 2_000])
def test_chance_psi_accounts_for_sampling_error(tree, row_count):
    drifts = [tree.drift(make_orders(row_count, seed)) for seed in range(1, 11)]
    assert sum(drift.psi - drift.chance_psi for drift in drifts) / 10 < 0.1


def test_a_change_of_unit_raises_an_alarm(tree):
    alarms = tree.drift(make_orders(500, 1).with_columns(pl.col("kg") * 1000)).alarms()
    assert [alarm.split()[0] for alarm in alarms] == ["PSI", "kg"]


def test_unseen_values_and_nulls_are_counted_for_each_input(weather):
    outlook = pl.Series(["sunny"] * 4 + ["fog"] + ["hail\x1b"] * 2 + [None] * 3)
    drift = id3.fit(weather, "play").drift(weather.head(10).with_columns(outlook=outlook))
    assert drift.unseen.rows() == [
        ("outlook", 0.3, 0.3, False, ["hail\x1b", "fog"]),
        ("humidity", 0.0, 0.0, False, []),
        ("windy", 0.0, 0.0, False, []),
    ]
    assert len(drift.alarms()) == 3
    assert drift.alarms(max_psi=99, max_unseen=0.3) == []
    assert "outlook   30.0%  30.0%" in str(drift)
    assert str(drift).replace("\n", "").isprintable()


@pytest.mark.parametrize("option", ["max_psi", "max_unseen"])
def test_a_negative_alarm_threshold_is_rejected(weather, option):
    with pytest.raises(id3.OptionError, match=f"{option} must be a number of at least 0, not -1"):
        id3.fit(weather, "play").drift(weather).alarms(**{option: -1})


def test_a_training_value_that_no_rule_tests_is_not_unseen():
    table = pl.DataFrame(
        {"a": list("ppppqqqq"), "b": list("xxyyxxzz"), "y": [0, 0, 1, 1, 2, 2, 2, 2]}
    )
    tree = id3.fit(table, "y")
    assert list(tree.inputs) == ["a", "b"]
    assert tree.drift(table).unseen["unseen_share"].to_list() == [0, 0]


def test_unseen_values_past_the_limit_are_counted_together(weather, monkeypatch):
    monkeypatch.setattr(counting, "MAX_MONITORED_VALUES", 4)
    monkeypatch.setattr(TUNING, "counting_batch_rows", 5)
    rows = pl.DataFrame({"outlook": [f"v{index:03}" for index in [*range(200), 2]]})
    tree = id3.fit(weather, "play", max_depth=1)
    for source in (rows, rows.reverse()):
        unseen = tree.drift(source).unseen["unseen_share", "examples"].row(0)
        assert unseen == (1.0, ["v002", "v000", "v001", "v003"])


@pytest.mark.filterwarnings("ignore:no rule matches")
def test_rows_that_match_no_rule_count_as_drift(weather):
    table = {"feature": "outlook", "op": "!=", "value": "rainy", "prediction": "yes"}
    rules = id3.read_rules(table, weather.schema)
    with pytest.raises(id3.ID3Error, match="refresh"):
        rules.drift(weather)
    drift = rules.refresh(weather).drift(pl.concat([weather.filter(outlook="rainy")] * 9))
    assert drift.rules["rule", "share", "train_share"].row(-1) == (
        "no rule matches",
        1.0,
        pytest.approx(5 / 14),
    )
    assert drift.alarms()


def test_a_format_1_model_reports_unseen_values_as_unknown(weather):
    tree = id3.load(Path(__file__).parents[1] / "fixtures" / "weather-v1.parquet")
    drift = tree.drift(weather.with_columns(outlook=pl.lit("fog")))
    assert drift.unseen.row(0) == ("outlook", None, 0.0, None, [])
    assert drift.alarms()


@pytest.mark.parametrize("score", SCORING_CALLS.values(), ids=SCORING_CALLS)
@pytest.mark.parametrize("row_count", [100, 300_000])
@pytest.mark.parametrize(("value", "example"), [("TRUE", "'TRUE'"), (None, "null")])
def test_mostly_unseen_values_cause_one_warning(score, row_count, value, example):
    tree = id3.fit({"paid": ["Yes", "No"] * 5, "y": [1, 0] * 5}, "y")

    def make_rows(unseen_quarters):
        is_unseen = pl.int_range(row_count) % 4 < unseen_quarters
        return pl.select(paid=pl.when(is_unseen).then(pl.lit(value)).otherwise(pl.lit("No")), y=0)

    message = f"'paid'.*such as {example}; training had 'No', 'Yes'"
    with pytest.warns(id3.ID3Warning, match=message) as recorded:
        score(tree, make_rows(3))
    assert len(recorded) == 1
    with warnings.catch_warnings(action="error"):
        score(tree, make_rows(1))
        score(tree, make_rows(4).head(3))


def test_mostly_unseen_classes_cause_a_warning(weather):
    with pytest.warns(id3.ID3Warning, match="'play'.*such as 'YES', 'NO'"):
        id3.fit(weather, "play").evaluate(weather.with_columns(pl.col("play").str.to_uppercase()))


@pytest.mark.parametrize("score", SCORING_CALLS.values(), ids=SCORING_CALLS)
def test_the_categories_of_a_dropped_model_are_freed(weather, score):
    model = pickle.loads(pickle.dumps(id3.fit(weather, "play")))
    score(model, weather)
    references = [weakref.ref(feature) for feature in model._model.features]
    del model
    gc.collect()
    assert [reference() for reference in references] == [None] * 4


def test_a_warning_as_error_fails_the_query_and_the_process_exits_normally(monkeypatch):
    monkeypatch.setenv("POLARS_MAX_THREADS", "8")  # so that some threads still run at exit
    command = [sys.executable, "-W", "error", "-c", FAILING_QUERY_SCRIPT]
    processes = [subprocess.Popen(command) for _ in range(3)]
    assert [process.wait() for process in processes] == [7] * 3
