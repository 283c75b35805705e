"""Class weights shape the tree, and leave its counts true."""

import polars as pl
import pytest
from polars.testing import assert_frame_equal

import id3_polars as id3
from tests.tables import make_graded_orders, make_orders

FRAUD = pl.DataFrame({"x": ["a"] * 1_000 + ["b"] * 1_000}).with_columns(
    y=pl.int_range(2_000).is_between(900, 1_004)
)


@pytest.mark.parametrize(
    "class_weight", [{True: 20}, {"true": 20}, {True: 2, False: 0.1}, "balanced"]
)
def test_a_costly_class_is_predicted_with_its_observed_proportion(class_weight):
    rules = id3.fit(FRAUD, "y", class_weight=class_weight).rules(fallbacks=False)
    assert rules["rule", "prediction", "support", "confidence"].rows() == [
        ("x = a", True, 1_000, 0.1),
        ("x = b", False, 1_000, 0.995),
    ]
    assert rules["support"].dtype == pl.Int64


@pytest.mark.parametrize("frequency", [pl.lit(1), pl.lit(0.3), pl.lit(2**45)], ids=str)
def test_the_textbook_tree_is_that_of_weighted_rows(textbook, frequency):
    table, costs = make_graded_orders(150, 3), {0: 5.0, 2: 1.5}
    by_class = textbook(table, "y", class_weight=costs, frequency=frequency, max_depth=4)
    by_row = textbook(
        table,
        "y",
        frequency=frequency
        * pl.col("y").replace_strict(costs, default=1.0, return_dtype=pl.Float64),
        max_depth=4,
    )
    assert by_class.to_dict() == by_row.to_dict()
    assert by_class.nodes()["support"][0] == pytest.approx(150 * pl.select(frequency).item())


@pytest.mark.parametrize("prune", ["auto", True])
def test_the_scale_of_the_class_weights_changes_nothing(prune):
    table = make_orders(1_000)
    plain = id3.fit(table, "late", prune=prune)
    scaled = id3.fit(table, "late", prune=prune, class_weight={"yes": 7, "no": 7})
    assert_frame_equal(scaled.rules(), plain.rules())


@pytest.mark.parametrize("grouped", [False, True])
def test_min_samples_leaf_ignores_class_weights(textbook, grouped):
    options = {"min_samples_leaf": 10, "group_values": grouped}
    supports = textbook(make_orders(200), "late", class_weight={"yes": 50}, **options).rules(
        fallbacks=False
    )["support"]
    assert 10 <= supports.min() < 15


def test_a_heavier_class_is_missed_less_often():
    train, test = make_orders(2_000, 1, noise=0.25), make_orders(2_000, 2, noise=0.25)
    plain, heavy = (
        id3.fit(train, "late", class_weight=each).evaluate(test).classes["recall"][1]
        for each in (None, {"yes": 5})
    )
    assert heavy > plain + 0.1


@pytest.mark.parametrize(
    ("class_weight", "cause"),
    [
        ({"maybe": 2}, "'maybe', which is not a class of 'play'.*'no', 'yes'"),
        ({"yes": 0}, "numbers above 0"),
        ("even", "balanced"),
        ({"yes": 1e30}, "too far apart"),
    ],
)
def test_a_bad_class_weight(weather, class_weight, cause):
    with pytest.raises(id3.ID3Error, match=cause):
        id3.fit(weather, "play", class_weight=class_weight)


def test_a_class_that_the_rows_lack_may_be_named_beside_all_that_they_have(weather):
    costs = {"no": 5, "yes": 1}
    tree = id3.fit(weather, "play", max_depth=1, class_weight=costs | {"maybe": 9})
    expected = id3.fit(weather, "play", max_depth=1, class_weight=costs)
    assert_frame_equal(tree.rules(), expected.rules())
