"""`weight` is importance, `frequency` repeats rows, and only frequencies add to the sample size."""

import pickle

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal
from sklearn.ensemble import AdaBoostClassifier

import id3_polars as id3
from id3_polars.sklearn import ID3Classifier
from tests.tables import make_orders

FEATURES = ["port", "mode", "kg", "items"]
FACTORS = [1e-15, 1e9 / 7]


def make_weighted_orders(row_count, seed=0):
    generator = np.random.default_rng(seed)
    return make_orders(row_count, seed).with_columns(
        exposure=generator.lognormal(5, 0.6, row_count),
        copies=generator.integers(0, 4, row_count),
    )


def repeat_rows(table):
    return table[np.repeat(np.arange(table.height), table["copies"])].drop("copies")


@pytest.fixture(scope="module")
def orders():
    return make_weighted_orders(700)


@pytest.fixture(scope="module")
def tree(orders):
    return id3.fit(orders, "late", features=FEATURES, weight="exposure")


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"prune": True, "criterion": "gain_ratio"},
        {"max_leaves": 6, "class_weight": "balanced"},
        {"min_samples_leaf": 0.04, "frequency": "copies", "max_bins": 16},
    ],
    ids=["default", "C4.5", "max_leaves", "min_samples_leaf"],
)
def test_scaling_the_weights_changes_only_the_supports(orders, options):
    expected = id3.fit(orders, "late", features=FEATURES, weight="exposure", **options)
    assert expected.n_leaves > 3
    for factor in FACTORS:
        weight = pl.col("exposure") * factor
        actual = id3.fit(orders, "late", features=FEATURES, weight=weight, **options)
        assert actual.to_dict() == expected.to_dict()
        assert_frame_equal(
            actual.predict_proba(orders), expected.predict_proba(orders), rel_tol=1e-7
        )
        supports = actual.nodes()["support"] / factor
        assert supports.to_list() == pytest.approx(expected.nodes()["support"].to_list())


@pytest.mark.parametrize("factor", FACTORS)
def test_scaling_the_weights_changes_no_other_result(orders, tree, factor):
    def compute_results(weight):
        options = {"features": FEATURES, "weight": weight}
        refreshed = tree.refresh(orders.head(300), weight=weight)
        return [
            id3.rank_features(orders, "late", **options),
            id3.segments(orders, "late", "yes", top=2, **options).drop("support", "hits"),
            tree.simplify(orders, weight=weight).predict_proba(orders),
            tree.sizes(orders, weight=weight),
            refreshed.predict_proba(orders),
            pl.select(refreshed.drift(orders, weight=weight).chance_psi),
        ]

    expected_results = compute_results("exposure")
    actual_results = compute_results(pl.col("exposure") * factor)
    for actual, expected in zip(actual_results, expected_results, strict=True):
        assert_frame_equal(actual, expected)


@pytest.mark.parametrize("row_count", [60, 100, 700])
def test_a_constant_weight_gives_the_unweighted_tree(row_count):
    table = make_orders(row_count).with_columns(ticket=pl.format("t{}", pl.int_range(pl.len())))
    with pytest.warns(id3.ID3Warning, match="left out 'ticket'"):
        actual = id3.fit(table, "late", weight=pl.lit(1234.5))
    expected = id3.fit(table, "late", exclude="ticket")
    assert actual.to_dict() == expected.to_dict()
    assert_frame_equal(actual.predict_proba(table), expected.predict_proba(table))


@pytest.mark.parametrize("weight", [None, "exposure"])
def test_a_frequency_equals_repeated_rows_in_every_call(orders, weight):
    def compute_results(table, frequency):
        weights = {"weight": weight, "frequency": frequency}
        tree = id3.fit(table, "late", features=FEATURES, min_samples_leaf=20, **weights)
        report = tree.evaluate(table, **weights)
        return [
            tree.rules(),
            tree.predict_proba(orders),
            id3.rank_features(table, "late", features=FEATURES, **weights),
            id3.segments(table, "late", "yes", features=FEATURES, top=2, **weights),
            tree.simplify(table, **weights).rules(),
            tree.sizes(table, **weights),
            tree.refresh(table, add=True, **weights).predict_proba(orders),
            pl.select(accuracy=report.accuracy, log_loss=report.log_loss),
            pl.select(tree.drift(table, **weights).chance_psi),
        ]

    expected_results = compute_results(repeat_rows(orders), None)
    for actual, expected in zip(compute_results(orders, "copies"), expected_results, strict=True):
        assert_frame_equal(actual, expected)


def test_support_is_the_sum_of_weight_times_frequency(orders):
    tree = id3.fit(orders, "late", weight="items", frequency="copies", min_samples_leaf=30)
    assert set(tree.features) == {"port", "mode", "kg", "gift", "exposure"}
    counts = tree.apply(orders).group_by("rule_id").agg(support=pl.col("items").dot("copies"))
    assert_frame_equal(
        tree.rules().select("rule_id", "support").filter(pl.col("support") > 0),
        counts.collect().filter(pl.col("support") > 0),
        check_row_order=False,
    )


def test_the_mean_weight_is_saved_and_refreshed(orders, tree, tmp_path):
    expected = tree.predict_proba(orders)
    tree.save(tmp_path / "model.parquet")
    in_batches = tree.refresh(orders.head(100), weight="exposure").refresh(
        orders.slice(100), add=True, weight="exposure"
    )
    for model in (
        id3.load(tmp_path / "model.parquet"),
        pickle.loads(pickle.dumps(tree)),
        in_batches,
    ):
        assert_frame_equal(model.predict_proba(orders), expected, rel_tol=1e-7)


def test_min_samples_leaf_counts_light_rows():
    table = pl.select(x=pl.int_range(200) / 2, y=pl.int_range(200) < 100)
    assert id3.fit(table, "y", weight=pl.lit(1 / 200), min_samples_leaf=1).n_leaves == 2
    assert id3.fit(table, "y", weight=pl.lit(1 / 200), min_samples_leaf=100).n_leaves == 2
    assert id3.fit(table, "y", weight=pl.lit(200.5), min_samples_leaf=101).n_leaves == 1


@pytest.mark.parametrize("weight", [None, "exposure"])
@pytest.mark.parametrize("frequency", [None, pl.col("copies"), pl.col("copies") / 7], ids=str)
def test_min_samples_leaf_below_one_is_a_proportion(orders, weight, frequency):
    options = {"features": FEATURES, "weight": weight, "frequency": frequency, "prune": False}
    tree = id3.fit(orders, "late", min_samples_leaf=0.05, **options)
    leaves = tree.apply(orders.with_columns(rows=1 if frequency is None else frequency)).collect()
    proportions = leaves.group_by("rule_id").agg(pl.sum("rows") / leaves["rows"].sum())
    proportions = proportions.join(tree.rules(fallbacks=False), on="rule_id")["rows"]
    assert 0.05 - 1e-9 <= proportions.min() < 0.06


@pytest.mark.parametrize("dtype", [pl.Int64, pl.Float64])
def test_whole_weights_warn_once_and_name_frequency(orders, dtype):
    table = orders.cast({"items": dtype})
    with pytest.warns(id3.ID3Warning, match="weight 'items' has whole.*frequency=") as warnings:
        warned = id3.fit(table, "late", weight="items")
    assert len(warnings) == 1
    assert id3.fit(table, "late", weight="items", frequency=pl.lit(1)).to_dict() == warned.to_dict()


def test_whole_weights_warn_when_they_refresh_a_model_of_frequencies(orders):
    tree = id3.fit(orders, "late", features=FEATURES, frequency="copies")
    with pytest.warns(id3.ID3Warning, match="weight 'copies' has whole.*frequency="):
        tree.refresh(orders, weight="copies")


def test_a_mask_as_weight_selects_rows_without_a_warning(orders):
    mask = pl.col("mode") != "air"
    assert_frame_equal(
        id3.fit(orders, "late", features=FEATURES, weight=mask).rules(),
        id3.fit(orders.filter(mask), "late", features=FEATURES).rules(),
    )


@pytest.mark.parametrize(
    ("weight", "frequency"), [(-1.0, -1), (0.0, -1), (None, 0), (1.0, float("inf")), (1.0, None)]
)
def test_an_invalid_factor_is_rejected(weather, weight, frequency):
    table = weather.with_columns(
        w=pl.when("windy").then(weight).otherwise(1.0),
        n=pl.when("windy").then(frequency).otherwise(1),
    )
    message = "weight 'w' or the frequency 'n' is negative.* in 6 rows"
    with pytest.raises(id3.ID3Error, match=message):
        id3.fit(table, "play", weight="w", frequency="n")
    with pytest.raises(id3.ID3Error, match=message):
        id3.fit(weather, "play").evaluate(table, weight="w", frequency="n")


def test_csv_and_disk_give_the_tree_of_memory(orders, tmp_path):
    options = {"weight": "exposure", "frequency": "copies", "min_samples_leaf": 15}
    orders.reverse().write_csv(tmp_path / "orders.csv")
    assert_frame_equal(
        id3.fit(tmp_path / "orders.csv", "late", memory_limit=1, **options).rules(),
        id3.fit(orders, "late", **options).rules(),
        check_exact=True,
    )


def test_the_estimator_repeats_rows_only_for_whole_weights(orders, tree):
    X = orders[FEATURES]
    y = orders["late"]
    repeated = repeat_rows(orders)
    by_importance = ID3Classifier().fit(X, y, orders["exposure"])
    assert by_importance.tree_.to_dict() == tree.to_dict()
    by_frequency = ID3Classifier().fit(X, y, orders["copies"])
    assert by_frequency.tree_.to_dict() == id3.fit(repeated, "late", features=FEATURES).to_dict()
    by_both = ID3Classifier().fit(X, y, orders["items"], frequency=orders["copies"])
    expected = id3.fit(orders, "late", features=FEATURES, weight="items", frequency="copies")
    assert by_both.tree_.to_dict() == expected.to_dict()


def test_adaboost_improves_on_one_stump():
    X = np.random.default_rng(0).normal(size=(1_000, 3))
    y = X.sum(axis=1) > 0
    stump = ID3Classifier(max_depth=1, min_samples_leaf=5)
    boosted = AdaBoostClassifier(stump, n_estimators=12, random_state=0).fit(X[:600], y[:600])
    stump_accuracy = stump.fit(X[:600], y[:600]).score(X[600:], y[600:])
    assert boosted.score(X[600:], y[600:]) > stump_accuracy + 0.1
