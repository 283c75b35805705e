"""`evaluate`, checked against scikit-learn and SciPy."""

import math

import polars as pl
import pytest
from scipy.stats import binomtest
from sklearn import metrics

import id3_polars as id3
from tests.tables import make_orders


def test_class_metrics_equal_scikit_learn():
    train = make_orders(300)
    test = make_orders(500, seed=1).with_columns(
        pl.when(pl.col("items") > 1).then("mode").otherwise(pl.lit("mule"))
    )
    tree = id3.fit(train, "mode", max_depth=3)
    actual = test["mode"].to_list()
    predicted = tree.predict(test).to_list()
    report = tree.evaluate(test)

    assert report.accuracy == pytest.approx(metrics.accuracy_score(actual, predicted))
    assert report.baseline == pytest.approx(actual.count(train["mode"].mode().item()) / 500)
    labels = report.classes["class"].to_list()
    assert labels == ["air", "mule", "road", "sea"]
    precision, recall, _, support = metrics.precision_recall_fscore_support(
        actual, predicted, average=None, zero_division=0.0
    )
    assert report.classes["precision"].fill_null(0).to_list() == pytest.approx(precision)
    assert report.classes["recall"].to_list() == pytest.approx(recall)
    assert report.classes["support"].to_list() == list(support)
    matrix = metrics.confusion_matrix(actual, predicted)
    assert report.confusion["count"].sum() == report.n_rows == 500
    for actual_class, predicted_class, count in report.confusion.rows():
        assert matrix[labels.index(actual_class), labels.index(predicted_class)] == count


def test_rule_metrics_include_those_of_training(weather):
    tree = id3.fit(weather, "play", max_depth=1)
    rows = pl.DataFrame(
        {
            "outlook": ["sunny", "sunny", "foggy", "rainy", "rainy"],
            "play": ["no", "yes", "no", "yes", None],
        }
    )
    with pytest.warns(id3.ID3Warning, match="left out 1 rows"):
        report = tree.evaluate(rows)
    assert report.rules["support", "accuracy", "train_support", "train_accuracy"].rows() == [
        (0, None, 4, 1.0),
        (1, 1.0, 5, 0.6),
        (2, 0.5, 5, 0.6),
        (1, 0.0, 0, None),
    ]
    assert str(report).startswith(
        "accuracy 50.0% on 4 rows (majority baseline 50.0%); 25.0% fell back"
    )
    assert "outlook = sunny → no" in str(report)


def test_rows_without_a_usable_target_are_rejected(weather):
    tree = id3.fit(weather, "play")
    for rows, message in [
        (weather.drop("play"), "target column 'play'"),
        (weather.with_columns(play=1), "column 'play' is Int32"),
        (weather.clear(), "no rows"),
    ]:
        with pytest.raises(id3.ID3Error, match=message):
            tree.evaluate(rows)


@pytest.mark.parametrize("weight", [None, "items"])
def test_probability_metrics_equal_scikit_learn(weight):
    train = make_orders(300)
    test = make_orders(500, seed=1).with_columns(pl.col("port").replace("york", "hull"))
    tree = id3.fit(train, "late", max_depth=5, prune=False)
    report = tree.evaluate(test, weight=weight)
    weights = weight and test[weight]
    probability = tree.predict_proba(test)["yes"]
    assert report.auc == pytest.approx(
        metrics.roc_auc_score(test["late"], probability, sample_weight=weights)
    )
    assert report.accuracy == pytest.approx(
        metrics.accuracy_score(test["late"], tree.predict(test), sample_weight=weights)
    )
    expected = metrics.log_loss(test["late"], tree.predict_proba(test), sample_weight=weights)
    assert report.log_loss == pytest.approx(expected)


def test_log_loss_is_finite_for_a_new_class(weather):
    rows = weather.with_columns(pl.col("play").replace("no", "maybe"))
    report = id3.fit(weather, "play").evaluate(rows)
    assert 0 < report.log_loss - 5 / 14 * -math.log(1e-15) < 1  # 5 rows have the new class
    assert report.auc is None


def test_auc_requires_exactly_two_classes(weather):
    assert id3.fit(weather, "play").evaluate(weather.filter(play="yes")).auc is None
    assert id3.fit(weather, "outlook").evaluate(weather).auc is None


def test_log_loss_requires_class_counts(weather):
    table = {"feature": "outlook", "op": "=", "value": "sunny", "prediction": "no"}
    assert id3.read_rules(table, weather.schema).evaluate(weather).log_loss is None


def test_rule_intervals_and_lift():
    tree = id3.fit(make_orders(300), "late", max_depth=2, prune=False)
    test = make_orders(200, seed=1)
    for rule in tree.evaluate(test).rules.filter(pl.col("support") > 0).iter_rows(named=True):
        correct_count = round(rule["accuracy"] * rule["support"])
        interval = binomtest(correct_count, rule["support"]).proportion_ci(method="wilson")
        assert (rule["accuracy_low"], rule["accuracy_high"]) == pytest.approx(interval)
        class_proportion = (test["late"] == rule["prediction"]).mean()
        assert rule["lift"] == pytest.approx(rule["accuracy"] / class_proportion)


def test_training_accuracy_is_reported_only_with_the_same_weighting():
    classes = [True] * 100 + [False] * 900 + [True] * 5 + [False] * 995
    rows = pl.DataFrame({"x": ["a"] * 1_000 + ["b"] * 1_000, "y": classes})
    weight = pl.when("y").then(20).otherwise(1)
    tree = id3.fit(rows, "y", frequency=weight)
    unweighted = tree.evaluate(rows)
    weighted = tree.evaluate(rows, frequency=weight)
    assert unweighted.rules["accuracy", "train_accuracy"].row(0) == (0.1, None)
    assert "in training" not in str(unweighted)
    assert weighted.rules["accuracy", "train_accuracy"].row(0) == (20 / 29, 20 / 29)
    assert "by weight on 2,000 rows" in str(weighted)
    assert str(weighted).count("rows") == 1


def test_the_printed_report_truncates_long_value_lists():
    rows = pl.DataFrame({"host": [f"h{index}" for index in range(40)] * 3, "y": [0, 1] * 60})
    report = id3.fit(rows, "y", group_values=True).evaluate(rows.with_columns(y=0))
    assert "… 12 more}" in str(report)
    assert report.rules["rule"].str.count_matches(", ").to_list() == [19, 19]
