"""`refresh` of a tree or a rule set, checked against counts taken from `apply`."""

import pickle

import polars as pl
import pytest
from polars.testing import assert_frame_equal, assert_series_equal

import id3_polars as id3
from id3_polars._core.tuning import TUNING
from tests.tables import make_orders

pytestmark = pytest.mark.filterwarnings("ignore:no rule matches")

WEIGHTS = {"none": None, "integer": pl.col("items") + 1, "fractional": pl.col("items") / 7 + 0.1}


def fit_orders(frequency=None, **options):
    table = make_orders(300)
    return id3.fit(
        table, "late", features=table.columns[:-1], frequency=frequency, prune=False, **options
    )


def make_batch(seed):
    """New orders, some with a port that is not in the training data."""
    return make_orders(150, seed).with_columns(pl.col("port").replace("york", "hull"))


@pytest.fixture(scope="module", params=["tree", "rule set"])
def model(request):
    tree = fit_orders(max_depth=4, group_values=True)
    return tree if request.param == "tree" else id3.read_rules(tree.rules().slice(2), tree)


@pytest.mark.parametrize("frequency", WEIGHTS.values(), ids=WEIGHTS)
def test_the_training_rows_give_the_same_tree(frequency):
    tree = fit_orders(frequency)
    assert_frame_equal(tree.refresh(make_orders(300), frequency=frequency).nodes(), tree.nodes())


def test_ids_are_kept_and_counts_are_replaced(model):
    batch = make_batch(1)
    rules = model.refresh(batch).rules()
    assert_series_equal(rules["rule_id"], model.rules()["rule_id"])
    actual = rules.explode("class_counts", empty_as_null=False).unnest("class_counts")
    expected = model.apply(batch).drop_nulls("rule_id").group_by("rule_id", "late").len().collect()
    assert sorted(actual["rule_id", "class", "count"].rows()) == sorted(expected.rows())


def test_adding_batches_equals_counting_their_union(model):
    with_new_class = make_batch(2).with_columns(pl.col("late").replace("no", "lost"))
    batches = [make_batch(1), with_new_class, make_batch(3)]
    incremental = model.refresh(batches[0])
    for batch in [*batches[1:], batches[0].clear()]:
        incremental = pickle.loads(pickle.dumps(incremental.refresh(batch, add=True)))
    expected = model.refresh(pl.concat(batches))
    assert incremental.classes.to_list() == ["lost", "no", "yes"]
    assert_frame_equal(incremental.rules(), expected.rules(), check_exact=True)
    assert incremental.drift(pl.concat(batches)).psi == 0


def test_a_node_predicts_from_its_new_counts_unless_it_has_none(weather):
    tree = id3.fit(weather, "play", max_depth=1)
    refreshed = tree.refresh({"outlook": ["sunny", "sunny"], "play": ["yes", "maybe"]})
    refreshed = refreshed.refresh({"outlook": "sunny", "play": "maybe"}, add=True)
    assert refreshed.rules(fallbacks=False)["prediction", "support", "confidence"].rows() == [
        ("yes", 0, None),
        ("yes", 0, None),
        ("maybe", 3, 2 / 3),
    ]
    assert "overcast → yes (0 rows, -)" in str(refreshed)
    assert "overcast" in refreshed.to_html()
    assert "overcast" in refreshed.to_graphviz().source
    assert refreshed.evaluate(weather).log_loss > 0


def test_a_rule_set_keeps_its_predictions(weather):
    table = {"feature": "outlook", "op": "=", "value": "overcast", "prediction": "no"}
    rules = id3.read_rules(table, weather.schema)
    with pytest.raises(id3.ID3Error, match=r"refresh.* without add"):
        rules.refresh(weather, add=True)
    refreshed = rules.refresh(weather).rules()
    assert refreshed["prediction", "support", "confidence"].rows() == [("no", 4, 0.0)]


@pytest.mark.parametrize(
    ("classes", "new_class", "expected_dtype"),
    [
        (pl.Series(["b", "c"], dtype=pl.Enum(["c", "b"])), "a", pl.Enum(["c", "b", "a"])),
        (pl.Series(["b", "c"], dtype=pl.Categorical), "a", pl.Categorical),
        (pl.Series([1, 2], dtype=pl.Int8), 0, pl.Int8),
        (pl.Series([1, 2], dtype=pl.Int8), -300, pl.Int64),
        (pl.Series([1, 2]), 0.5, pl.Float64),
    ],
)
def test_a_new_class_widens_the_dtype_only_if_necessary(classes, new_class, expected_dtype):
    rows = pl.DataFrame({"x": ["p", "q"], "y": classes})
    tree = id3.fit(rows, "y").refresh({"x": ["p", "p"], "y": [new_class] * 2}, add=True)
    predicted = pickle.loads(pickle.dumps(tree)).predict(rows)
    assert predicted.to_list() == [new_class, classes[1]]
    assert predicted.dtype == expected_dtype


def test_a_weighted_model_requires_a_weight():
    tree = fit_orders(WEIGHTS["integer"])
    for method in (tree.refresh, tree.drift):
        with pytest.raises(id3.ID3Error, match=r"weight=pl\.lit\(1\)"):
            method(make_batch(1))
    refreshed = tree.refresh(make_batch(1), add=True, weight=pl.lit(1))
    assert refreshed.nodes()["support"][0] == tree.nodes()["support"][0] + 150


@pytest.mark.parametrize("invalid_weight", [-1.0, None, float("nan"), float("inf"), -1])
def test_an_invalid_weight_is_rejected(weather, invalid_weight):
    rows = weather.with_columns(w=pl.when("windy").then(invalid_weight).otherwise(1))
    with pytest.raises(id3.ID3Error, match=r"weight 'w' is negative.* in 6 rows"):
        id3.fit(weather, "play").refresh(rows, weight="w")


def test_sums_are_independent_of_row_order_batch_size_and_format(monkeypatch, tmp_path):
    tree = fit_orders(max_depth=3)
    rows = make_batch(1).with_columns(w=1.7 ** (pl.col("items") - 20))
    expected = tree.refresh(rows, weight="w").nodes()
    assert expected["support"][0] == pytest.approx(rows["w"].sum())
    rows.reverse().write_csv(tmp_path / "rows.csv")
    monkeypatch.setattr(TUNING, "counting_batch_rows", 7)
    actual = tree.refresh(tmp_path / "rows.csv", weight="w").nodes()
    assert_frame_equal(actual, expected, check_exact=True)


def test_an_empty_source_is_rejected_without_add(model):
    with pytest.raises(id3.ID3Error, match="no rows"):
        model.refresh(make_batch(1).clear())


def test_class_weights_stay_with_their_classes_after_a_new_class():
    tree = id3.fit({"x": ["p", "q"], "y": ["b", "c"]}, "y", class_weight={"c": 5})
    refreshed = tree.refresh({"x": ["p"] * 6, "y": list("aaabbc")})
    assert refreshed.rules()["prediction", "support", "confidence"].row(0) == ("c", 6, 1 / 6)
