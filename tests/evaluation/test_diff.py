"""`diff`, checked against the predictions of `apply`."""

import numpy as np
import polars as pl
import pytest

import id3_polars as id3
from tests.tables import make_orders

pytestmark = pytest.mark.filterwarnings("ignore:no rule matches")


def fit_ports(ports, classes):
    return id3.fit(pl.DataFrame({"port": list(ports), "y": list(classes)}), "y")


@pytest.fixture(scope="module")
def model_pairs():
    old = id3.fit(make_orders(300), "late", max_depth=3, prune=False)
    new = id3.fit(make_orders(330), "late", max_depth=3, prune=False)
    partial_rules = id3.read_rules(old.rules().slice(3), old)
    default_rule = pl.select(prediction=pl.lit("no"), feature=None, op=None, value=None)
    long_table = old.rules("long", fallbacks=False)
    ordered_lists = [
        id3.read_rules(pl.concat([table, default_rule], how="diagonal_relaxed"), old)
        for table in (long_table, long_table.filter(prediction="no"))
    ]
    return {
        "refitted": (old, new),
        "refreshed": (old, old.refresh(make_orders(60, 5))),
        "rules deleted": (old, partial_rules),
        "rule set to tree": (partial_rules, new),
        "ordered lists": ordered_lists,
    }


def test_added_changed_and_removed_rules_are_reported():
    old = fit_ports("abcdd", "pqqpp")
    new = fit_ports("abeddd", "ppqppq")
    changes = id3.diff(old, new).filter(~pl.col("fallback"))
    assert changes["change", "rule", "old_prediction", "new_prediction"].rows() == [
        ("added", "port = e", None, "q"),
        ("changed", "port = b", "q", "p"),
        ("changed", "port = d", "p", "p"),
        ("removed", "port = c", "q", None),
    ]
    for tolerance in (0.4, np.float32(0.4)):
        assert "port = d" not in id3.diff(old, new, tolerance=tolerance)["rule"]
    assert id3.diff(old, old).is_empty()


def test_numeric_classes_are_compared_by_value():
    assert id3.diff(fit_ports("ab", [1, 0]), fit_ports("ab", [1.0, 0.0])).is_empty()


@pytest.mark.parametrize(
    "pair_name", ["refitted", "refreshed", "rules deleted", "rule set to tree", "ordered lists"]
)
def test_rows_changed_sums_to_the_changed_predictions(model_pairs, pair_name):
    old, new = model_pairs[pair_name]
    rows = make_orders(400, seed=2).drop("late")
    before = old.apply(rows).collect()
    after = new.apply(rows).collect()
    is_changed = before["prediction"].ne_missing(after["prediction"])
    changes = id3.diff(old, new, on=rows)
    current_rules = changes.filter(pl.col("change") != "removed")
    assert current_rules["rows_changed"].sum() == is_changed.sum() > 0
    assert changes["rows_changed"].is_sorted(descending=True)
    for change, rule_id, *counts in changes["change", "rule_id", "rows", "rows_changed"].rows():
        is_matched = (before if change == "removed" else after)["rule_id"].eq_missing(rule_id)
        assert counts == [is_matched.sum(), (is_matched & is_changed).sum()]


def test_a_reordered_rule_is_reported_as_moved(weather):
    rules = [("outlook", "sunny", "no"), ("windy", "true", "no"), ("humidity", "normal", "yes")]
    table = pl.DataFrame(rules, ["feature", "value", "prediction"], orient="row").with_columns(
        op=pl.lit("="), rule_id="feature"
    )
    old = id3.read_rules(table, weather.schema)
    new = id3.read_rules(table[[2, 0, 1]], weather.schema)
    assert id3.diff(old, new)["change", "rule"].rows() == [("moved", "humidity = normal")]


def test_the_inputs_of_both_models_are_required(weather):
    old = id3.fit(weather, "play")
    new = id3.fit(weather, "play", max_depth=1)
    with pytest.raises(id3.MissingColumnError, match="'windy'"):
        id3.diff(old, new, on=weather.drop("windy"))


def test_models_of_different_targets_are_rejected(weather):
    tree = id3.fit(weather, "play")
    other = id3.fit(weather.rename({"play": "golf"}), "golf")
    for new in (other, id3.read_rules(other.rules(), other)):
        with pytest.raises(id3.OptionError, match="target 'play' and new predicts 'golf'"):
            id3.diff(tree, new)
    assert id3.diff(id3.read_rules(tree.rules(), other.schema), other).is_empty()


def test_targets_match_in_any_letter_case(weather):
    upper_case = id3.fit(weather.rename({"play": "PLAY"}), "PLAY")
    assert id3.diff(id3.fit(weather, "play"), upper_case).is_empty()


def test_invalid_arguments_are_rejected(weather):
    tree = id3.fit(weather, "play")
    with pytest.raises(id3.OptionError, match=r"new is of type str.*id3\.load"):
        id3.diff(tree, "model.parquet")
    for tolerance in (-1, float("nan"), "0.1"):
        with pytest.raises(id3.OptionError, match="tolerance must be a number of at least 0"):
            id3.diff(tree, tree, tolerance=tolerance)
