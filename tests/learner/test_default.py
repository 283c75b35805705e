"""What `fit` does by default, against a plain recursion and on tables with known answers."""

import random

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import id3_polars as id3
from tests.reference import DefaultReferenceLearner, get_tree_shape
from tests.tables import make_graded_orders, make_orders

NUMERIC = ["kg", "items"]


def make_noisy_table(seed, pattern, class_count, null_rate, has_frequencies):
    """Return 160 rows whose class follows `pattern`, with nulls in every feature."""
    generator = random.Random(seed)
    rows = []
    for _ in range(160):
        row = {
            "port": generator.choice("abcd"),
            "gift": generator.random() < 0.5,
            "kg": generator.randrange(24) / 2,
            "items": generator.randrange(2, 7),
        }
        label = {
            "threshold": (row["kg"] > 7) + (row["port"] == "a"),
            "categorical xor": (row["port"] in "ac") ^ row["gift"],
            "numeric xor": (row["kg"] >= 6) ^ row["gift"],
        }[pattern]
        if generator.random() < 0.06:
            label = generator.randrange(class_count)
        row = {name: None if generator.random() < null_rate else row[name] for name in row}
        frequency = generator.randint(1, 3) if has_frequencies else 1
        rows.append(row | {"y": label % class_count, "w": frequency})
    return pl.DataFrame(rows, infer_schema_length=None)


@settings(max_examples=12)
@given(
    seed=st.integers(0, 10**6),
    pattern=st.sampled_from(["numeric xor", "categorical xor", "threshold"]),
    class_count=st.sampled_from([2, 3]),
    null_rate=st.sampled_from([0.04, 0]),
    has_frequencies=st.booleans(),
    min_samples_leaf=st.sampled_from([None, 6]),
)
def test_the_default_equals_brute_force(
    fit, seed, pattern, class_count, null_rate, has_frequencies, min_samples_leaf
):
    table = make_noisy_table(seed, pattern, class_count, null_rate, has_frequencies)
    learner = DefaultReferenceLearner(table.columns[:4], NUMERIC, min_samples_leaf=min_samples_leaf)
    tree = fit(table, "y", frequency="w", min_samples_leaf=min_samples_leaf)
    assert get_tree_shape(tree) == learner.learn_tree(table.to_dicts())


@pytest.mark.parametrize("pattern", ["numeric xor", "categorical xor"])
def test_lookahead_equals_brute_force(fit, pattern):
    table = make_noisy_table(3, pattern, 2, 0.02, has_frequencies=True)
    learner = DefaultReferenceLearner(table.columns[:4], NUMERIC)
    assert get_tree_shape(fit(table, "y", frequency="w")) == learner.learn_tree(table.to_dicts())
    assert learner.lookahead_count


@pytest.mark.parametrize(
    "table",
    [
        make_orders(400, seed=3).rename({"late": "y"}),
        make_graded_orders(250, 6),
        make_graded_orders(250, 11),
    ],
    ids=["orders", "6 classes", "11 classes"],
)
def test_the_default_equals_brute_force_on_deeper_trees(fit, table):
    table = table.with_columns(pl.col("kg") // 3)
    tree = fit(table, "y")
    assert tree.n_leaves > 2
    learner = DefaultReferenceLearner(table.columns[:-1], NUMERIC)
    assert get_tree_shape(tree) == learner.learn_tree(table.to_dicts())


def test_the_default_is_smaller_and_more_accurate_than_the_textbook():
    train, test = make_orders(3_000, seed=1), make_orders(3_000, seed=2)
    default, full = id3.fit(train, "late"), id3.fit(train, "late", prune=False)
    assert default.n_leaves < 20 < full.n_leaves / 10
    assert default.evaluate(test).accuracy > 0.88 > full.evaluate(test).accuracy


@pytest.mark.parametrize(
    ("row_count", "frequency", "is_textbook"),
    [(99, 1, True), (100, 1, False), (50, 2, False), (99, 0.01, True), (100, 0.01, False)],
)
def test_a_table_of_under_100_rows_gets_the_textbook_tree(row_count, frequency, is_textbook):
    default, full = (
        id3.fit(make_orders(row_count), "late", frequency=pl.lit(frequency), prune=prune)
        for prune in ("auto", False)
    )
    assert (default.to_dict() == full.to_dict()) == is_textbook


def make_coin_flips(row_count, feature_count, seed=0):
    generator = random.Random(seed)
    return pl.DataFrame(
        {f"x{each}": generator.choices([False, True], k=row_count) for each in range(feature_count)}
    )


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    "options", [{}, {"max_leaves": 8}, {"class_weight": "balanced"}, {"group_values": False}]
)
def test_noise_gives_one_leaf(seed, options):
    n = pl.int_range(pl.len())
    table = make_coin_flips(6_000, 4, seed).with_columns(
        shop=(n.shuffle(seed) % 1_500).cast(pl.String),
        kg=n.shuffle(seed + 9) / 7,
        y=n.shuffle(seed + 5) < 300,
    )
    assert id3.fit(table, "y", **options).n_leaves == 1


def test_a_rare_class_keeps_its_split():
    table = pl.DataFrame({"x": list("aabb"), "y": [True, False] * 2, "n": [300, 700, 990, 98_010]})
    assert id3.fit(table, "y", frequency="n", prune=True).n_leaves == 1
    probabilities = id3.fit(table, "y", frequency="n").predict_proba(
        pl.DataFrame({"x": ["a", "b"]})
    )
    assert probabilities["true"].to_list() == pytest.approx([0.3, 0.01], rel=0.01)


@pytest.mark.parametrize(("host_count", "bad"), [(200, [42]), (2_000, [7, 42, 1_999])])
def test_a_few_bad_values_are_found_among_many(fit, host_count, bad):
    host = pl.int_range(20 * host_count) % host_count
    table = pl.select(host=pl.format("h{}", host), failed=host.is_in(bad))
    tree = fit(table, "failed")
    assert (tree.n_leaves, tree.evaluate(table).accuracy) == (2, 1.0)


def test_xor_is_found_among_noise(fit):
    tree = fit(make_coin_flips(400, 12).with_columns(y=pl.col("x4") ^ pl.col("x9")), "y")
    assert (tree.n_leaves, set(tree.inputs)) == (4, {"x4", "x9"})


def test_equal_integers_are_found_among_noise():
    n = pl.int_range(pl.len())
    table = make_coin_flips(900, 5).with_columns(a=n % 3 + 1, b=n // 3 % 3 + 1)
    table = table.with_columns(y=pl.col("a") == pl.col("b"))
    assert id3.fit(table, "y").evaluate(table).accuracy == 1


@pytest.mark.parametrize("prune", [True, "auto"])
def test_weights_that_average_under_one_count_as_rows(prune):
    table = make_orders(1_000)
    light = id3.fit(table, "late", weight=pl.lit(0.001), prune=prune)
    assert light.to_dict() == id3.fit(table, "late", prune=prune).to_dict()


def test_a_copy_of_the_target_is_named():
    table = make_orders(200).with_columns(refunded=pl.col("late") == "yes")
    with pytest.warns(id3.ID3Warning, match="'refunded' gives the target 'late' away"):
        id3.fit(table, "late")
    assert "refunded" not in id3.fit(table, "late", exclude="refunded").features


def test_net_gain_is_what_the_default_compares():
    table = make_graded_orders(600, 4).with_columns(
        user=(pl.int_range(600).shuffle(1) % 290).cast(pl.String)
    )
    ranking = id3.rank_features(table, "y")
    assert ranking["feature"][0] == "user"
    assert (
        ranking.top_k(1, by="net_gain")["feature"].item()
        == id3.fit(table, "y").nodes()["split_feature"][0]
        != "user"
    )
    learner = DefaultReferenceLearner([], NUMERIC)
    for name, net_gain in ranking.filter(pl.col("feature") != "user")["feature", "net_gain"].rows():
        assert net_gain == pytest.approx(learner.find_best_split(table.to_dicts(), name).net_gain)


@pytest.mark.parametrize("seed", [0, 2])
def test_the_scale_of_weight_does_not_change_the_choice_of_root(seed):
    generator = np.random.default_rng(seed)
    a, b, c, d = generator.integers(0, 6, (600, 4)).T
    labels = (((a > 2) & (b > 1)) | ((c > 3) & (d < 3))) ^ (generator.random(600) < 0.1)
    rows = pl.DataFrame({"a": a, "b": b, "c": c, "d": d, "y": labels})
    expected = id3.fit(rows, "y", max_leaves=4)
    tree = id3.fit(rows, "y", max_leaves=4, weight=pl.lit(1e12 + 0.5))
    assert tree.rules()["rule"].to_list() == expected.rules()["rule"].to_list()
