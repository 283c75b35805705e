"""The shrunken probability estimate, and the outputs that use it."""

import pickle

import duckdb
import numpy as np
import polars as pl
import pytest
from hypothesis import given
from polars.testing import assert_frame_equal, assert_series_equal
from sklearn.metrics import log_loss, roc_auc_score

import id3_polars as id3
from tests.learner.test_constraints import make_applicants
from tests.tables import generate_tables, get_column_options, make_graded_orders, make_orders


def make_groups(**class_counts):
    """Make rows in which each keyword is a value of `x`, with a count for each class of `y`."""
    rows = [
        (group, label)
        for group, counts in class_counts.items()
        for label, count in enumerate(counts)
        for _ in range(count)
    ]
    return pl.DataFrame(rows, ["x", "y"], orient="row")


def get_probabilities(model, group):
    return model.predict_proba({"x": group}).row(0)


def test_each_node_shrinks_towards_its_parent(weather):
    tree = id3.fit(weather, "play")
    root = 9 / 14
    rainy = (3 + 8 * root) / (5 + 8)
    rainy_and_calm = (3 + 8 * rainy) / (3 + 8)
    rows = pl.DataFrame({"outlook": ["foggy", "rainy", "rainy"], "windy": [False, None, False]})
    probabilities = tree.predict_proba(rows.with_columns(humidity=pl.lit("high")))
    assert probabilities["yes"].to_list() == pytest.approx([root, rainy, rainy_and_calm])
    assert tree.rules(fallbacks=False)["confidence"].to_list() == [1.0] * 5


def test_shrinkage_stops_before_another_class_overtakes():
    tree = id3.fit(make_groups(a=[90, 1], b=[0, 2]), "y", prune=False)
    probabilities = get_probabilities(tree, "b")
    assert probabilities == pytest.approx((0.5, 0.5), abs=1e-5)
    assert probabilities[1] > probabilities[0]


def test_tied_classes_remain_tied_and_an_absent_class_is_possible():
    tree = id3.fit(make_groups(a=[1, 60, 5], b=[4, 4, 0]), "y", prune=False)
    first, second, absent = get_probabilities(tree, "b")
    assert first == second
    assert absent == pytest.approx(0.5 * 5 / 74)


@given(generate_tables(weights=["fractional"]))
def test_the_prediction_is_the_most_probable_class(table):
    tree = id3.fit(table, "y", prune=False, **get_column_options(table))
    probabilities = tree.predict_proba(table).to_numpy()
    assert tree.classes[probabilities.argmax(axis=1)].to_list() == tree.predict(table).to_list()
    assert probabilities.sum(axis=1) == pytest.approx(1)
    if len(tree.classes) > 1:
        assert ((probabilities > 0) & (probabilities < 1)).all()


@pytest.mark.parametrize("class_count", [2, 7])
@pytest.mark.parametrize("simplify", [False, True])
def test_every_output_has_the_same_probabilities(class_count, simplify):
    train = make_graded_orders(600, class_count)
    test = make_graded_orders(200, class_count, seed=1)
    model = id3.fit(train, "y", max_leaves=12, positive_class=1)
    if simplify:
        model = model.simplify(train)
    probabilities = model.predict_proba(test)
    expected = probabilities["1"].to_list()
    assert model.apply(test).collect()["probability"].to_list() == expected
    sql = model.to_sql(output="probability")
    assert duckdb.sql(f"SELECT {sql} FROM test").pl().to_series().to_list() == expected
    last_steps = model.explain(test).unique("row", keep="last", maintain_order=True)
    assert_frame_equal(last_steps["shares"].struct.unnest(), probabilities)
    assert model.evaluate(test).log_loss == pytest.approx(log_loss(test["y"], probabilities))


def test_a_few_rows_of_a_large_tree_get_the_same_probabilities():
    index = pl.int_range(3_000)
    table = pl.select(x=(index % 40).cast(pl.String), z=(index % 37).cast(pl.String), y=index % 7)
    tree = id3.fit(table, "y", prune=False)
    assert tree.n_leaves > 1_000
    for row_count in (0, 5):
        expected = tree.predict_proba(table).head(row_count)
        assert_frame_equal(tree.predict_proba(table.head(row_count)), expected, check_exact=True)


def test_sizes_has_the_metrics_of_each_pruned_tree():
    test = make_orders(300, seed=1)
    tree = id3.fit(make_orders(600), "late", prune=False, max_depth=3)
    sizes = tree.sizes(test)
    assert sizes.height > 4
    for size in sizes.gather_every(2).iter_rows(named=True):
        probabilities = tree.prune(max_leaves=size["leaves"]).predict_proba(test)
        assert size["auc"] == pytest.approx(roc_auc_score(test["late"], probabilities["yes"]))
        assert size["log_loss"] == pytest.approx(log_loss(test["late"], probabilities))
    assert id3.fit(make_graded_orders(200, 3), "y").sizes()["auc"].is_null().all()


@pytest.mark.parametrize("scale", [1e-3, 250.5])
def test_scaling_a_weight_changes_no_probability(scale):
    table = make_orders(400).with_columns(amount=pl.col("items") / 7 + 0.3)

    def predict_all(rows):
        tree = id3.fit(rows, "late", weight="amount", max_leaves=8)
        models = [
            tree,
            tree.prune(max_leaves=4),
            tree.refresh(rows.head(200), weight="amount"),
            tree.simplify(rows, weight="amount"),
        ]
        return pl.concat(pickle.loads(pickle.dumps(model)).predict_proba(rows) for model in models)

    scaled = table.with_columns(pl.col("amount") * scale)
    assert_frame_equal(predict_all(scaled), predict_all(table))


@pytest.mark.parametrize("class_count", [2, 3])
def test_a_refresh_that_breaks_the_monotone_order_warns_and_is_clipped(class_count):
    table = make_applicants(0, class_count).drop_nulls()
    monotone = {"income": -1}
    positive_class = 1 if class_count == 2 else 0
    tree = id3.fit(table, "y", positive_class=positive_class, monotone=monotone, max_leaves=12)
    assert_frame_equal(tree.refresh(table).predict_proba(table), tree.predict_proba(table))
    with pytest.warns(id3.ID3Warning, match="monotone order of 'income'"):
        refreshed = tree.refresh(table.with_columns(income=11 - pl.col("income")))
    grid = table.select("level", "region").unique()
    grid = grid.join(pl.DataFrame({"income": range(12)}), how="cross")
    probabilities = refreshed.predict_proba(grid).to_numpy()
    assert (np.diff(probabilities[:, positive_class].reshape(-1, 12)) <= 0).all()
    assert probabilities.sum(axis=1) == pytest.approx(1)


def test_a_rule_shrinks_towards_the_overall_distribution():
    table = make_groups(a=[30, 10], b=[2, 18])
    tree = id3.fit(table, "y")
    rules = id3.read_rules(tree.rules(), tree.schema)
    assert get_probabilities(rules, "b")[1] == pytest.approx((18 + 8 * 28 / 60) / (20 + 8))


@pytest.mark.parametrize("layout", ["nested", "long"])
def test_unedited_rules_keep_the_probabilities_of_their_tree(layout):
    table = make_graded_orders(400, 4)
    tree = id3.fit(table, "y", max_leaves=10)
    rules = pickle.loads(pickle.dumps(id3.read_rules(tree.rules(layout), tree)))
    assert_frame_equal(rules.predict_proba(table), tree.predict_proba(table), check_exact=True)


def test_a_rule_without_support_keeps_its_probabilities_through_a_refresh():
    tree = id3.fit(make_groups(a=[0, 30, 10], b=[0, 2, 18]), "y")
    rules = id3.read_rules(tree.rules(), tree)
    refreshed = rules.refresh(make_groups(a=[1, 5, 5]))  # class 0 is new, and shifts the labels
    refreshed = pickle.loads(pickle.dumps(refreshed)).refresh(make_groups(a=[1, 9, 5]))
    assert get_probabilities(refreshed, "b") == pytest.approx((0, *get_probabilities(tree, "b")))
    assert get_probabilities(refreshed, "a") == pytest.approx((1 / 15, 9 / 15, 5 / 15))


def test_a_row_without_a_counted_rule_has_null_probabilities(weather):
    table = pl.DataFrame({"feature": ["outlook"], "op": "=", "value": "sunny", "prediction": "no"})
    rules = id3.read_rules(table, weather.schema)
    assert rules.predict_proba(weather)["no"].is_null().all()
    probabilities = rules.refresh(weather).predict_proba(weather)["no"]
    assert_series_equal(probabilities.is_null(), weather["outlook"] != "sunny", check_names=False)
