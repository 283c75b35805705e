import math
import random
from dataclasses import replace
from datetime import date, timedelta
from itertools import product

import duckdb
import polars as pl
import pytest
from hypothesis import given
from polars.testing import assert_frame_equal, assert_frame_not_equal, assert_series_equal

import id3_polars as id3
from id3_polars._core.tuning import TUNING
from id3_polars._mining import rule_sample, simplify
from id3_polars._rules.conditions import OP
from tests.reference import matches_condition
from tests.tables import generate_tables, get_column_options, make_orders

col = pl.col
PARSERS = {"port": str, "mode": str, "kg": float, "items": int, "gift": lambda text: text == "true"}


@pytest.fixture(scope="module")
def table():
    return make_orders(1_000)


@pytest.fixture(scope="module")
def tree(table):
    """An overfitted tree, which has many unnecessary rules and conditions."""
    return id3.fit(table, "late", prune=False, group_values=True, min_samples_leaf=3)


@pytest.fixture(scope="module")
def simplified(tree, table):
    return tree.simplify(table)


@pytest.fixture
def small_sample(monkeypatch):
    monkeypatch.setattr(rule_sample, "SAMPLE_ROWS", 300)
    monkeypatch.setattr(rule_sample, "MIN_STRATUM_ROWS", 2)


def find_first_matches(rules, table):
    """Return the first rule that matches each row, computed in plain Python."""

    def matches_all(row, conditions):
        return all(
            matches_condition(condition, row[condition["feature"]], PARSERS[condition["feature"]])
            for condition in conditions
        )

    rows = table.to_dicts()
    return [next(rule for rule in rules if matches_all(row, rule["conditions"])) for row in rows]


def count_errors(rules, table):
    return sum(
        rule["prediction"] != late
        for rule, late in zip(find_first_matches(rules, table), table["late"], strict=True)
    )


def assert_counts_are_exact(rule_set, table):
    rules = rule_set.rules().to_dicts()
    decided = table.with_columns(
        id=pl.Series(rule["rule_id"] for rule in find_first_matches(rules, table))
    )
    for rule in rules:
        classes = decided.filter(id=rule["rule_id"])["late"]
        assert rule["support"] == len(classes)
        assert rule["confidence"] == pytest.approx((classes == rule["prediction"]).mean())
        assert [tuple(entry.values()) for entry in rule["class_counts"]] == sorted(
            classes.value_counts().rows()
        )


def test_rules_are_fewer_shorter_and_more_accurate_on_test_rows(tree, simplified):
    test_rows = make_orders(3_000, seed=1)
    assert simplified.evaluate(test_rows).accuracy > tree.evaluate(test_rows).accuracy
    assert simplified.n_rules < tree.n_leaves / 3
    tree_length = tree.rules()["conditions"].list.len().mean()
    assert simplified.rules()["conditions"].list.len().mean() < tree_length * 2 / 3


def test_a_replicated_subtree_becomes_one_rule():
    table = pl.DataFrame(list(product([False, True], repeat=6)) * 4, list("abcdef"), orient="row")
    table = table.with_columns(y=col("a") & col("b") | col("c") & col("d") | col("e") & col("f"))
    tree = id3.fit(table, "y", prune=False)
    assert tree.n_leaves == 15
    assert sorted(tree.simplify(table).rules().select("rule", "prediction").rows()) == [
        ("a = true and b = true", True),
        ("always", False),
        ("c = true and d = true", True),
        ("e = true and f = true", True),
    ]


def test_removing_any_rule_or_condition_adds_errors():
    table = make_orders(300)
    rules = id3.fit(table, "late", prune=False).simplify(table).rules().to_dicts()
    error_count = count_errors(rules, table)
    for index, rule in enumerate(rules[:-1]):
        before = rules[:index]
        after = rules[index + 1 :]
        assert count_errors(before + after, table) > error_count + 1
        for condition in rule["conditions"]:
            others = [other for other in rule["conditions"] if other != condition]
            assert (
                count_errors([*before, rule | {"conditions": others}, *after], table) > error_count
            )


def test_statistics_count_the_rows_that_each_rule_decides(simplified, table):
    assert_counts_are_exact(simplified, table)


def test_the_default_rule_matches_the_remaining_rows_in_python_and_sql(simplified):
    assert simplified.rules()["rule"][-1] == "always"
    test_rows = make_orders(200, seed=2).with_columns(col("mode").replace("air", "mule"))
    expected = [
        rule["prediction"] for rule in find_first_matches(simplified.rules().to_dicts(), test_rows)
    ]
    assert simplified.predict(test_rows).to_list() == expected
    assert (
        duckdb.sql(f"SELECT {simplified.to_sql()} FROM test_rows").pl().to_series().to_list()
        == expected
    )


@given(generate_tables())
@pytest.mark.filterwarnings("ignore::id3_polars.ID3Warning")
def test_perfect_accuracy_is_preserved_on_a_small_table(table):
    tree = id3.fit(table, "y", **get_column_options(table))
    simplified = tree.simplify(table)
    assert simplified.n_rules <= tree.n_leaves + 1
    if tree.evaluate(table).accuracy == 1:
        assert simplified.evaluate(table).accuracy == 1


def test_max_rules_keeps_the_most_useful_rules(tree, table):
    test_rows = make_orders(2_000, seed=1)
    rule_sets = {max_rules: tree.simplify(table, max_rules) for max_rules in (1, 2, 3, 7)}
    assert [rule_set.n_rules for rule_set in rule_sets.values()] == list(rule_sets)
    accuracies = [rule_set.evaluate(test_rows).accuracy for rule_set in rule_sets.values()]
    assert accuracies == sorted(accuracies)
    assert accuracies[-1] > 0.85  # the label noise limits it to 0.9


def test_a_short_list_is_as_accurate_as_a_tree_of_equal_size():
    rng = random.Random(0)
    centers = [
        [3 * math.cos(math.pi * label / 2 + axis) for axis in range(4)] for label in range(4)
    ]
    rows = [
        [*(rng.gauss(mean, 1) for mean in centers[index % 4]), index % 4] for index in range(2_000)
    ]
    table = pl.DataFrame(rows, list("abcdy"), orient="row")
    simplified = id3.fit(table, "y").simplify(table, max_rules=4)
    small_tree = id3.fit(table, "y", max_leaves=4)
    assert simplified.evaluate(table).accuracy >= small_tree.evaluate(table).accuracy


def test_class_weight_keeps_a_rule_that_accuracy_would_drop():
    fraud = [index < 100 for index in range(1_000)] + [index < 5 for index in range(1_000)]
    table = pl.DataFrame({"x": ["a"] * 1_000 + ["b"] * 1_000, "fraud": fraud})

    def fit_and_simplify(**options):
        actual = id3.fit(table, "fraud", **options).simplify(table).rules()
        return actual.select("rule", "prediction", "support", "confidence").rows()

    assert fit_and_simplify() == [("always", False, 2_000, 0.9475)]
    outcomes = {rule[1:] for rule in fit_and_simplify(class_weight={True: 20})}
    assert outcomes == {(True, 1_000, 0.1), (False, 1_000, 0.995)}


def test_frequencies_equal_repeated_rows(table, tmp_path):
    table = table.drop("kg")
    table.group_by(pl.all()).len().write_csv(path := tmp_path / "summary.csv")
    tree = id3.fit(path, "late", frequency="len", prune=False)
    expected = tree.simplify(table, frequency=pl.lit(1)).rules()
    assert_frame_equal(tree.simplify(path, frequency="len").rules(), expected)
    with pytest.raises(id3.ID3Error, match="weight"):
        tree.simplify(path)


def test_normalized_weights_count_as_rows(tree, table, simplified):
    actual = tree.simplify(table.with_columns(w=1 / table.height), weight="w").rules()
    assert_series_equal(actual["rule"], simplified.rules()["rule"])
    assert actual["support"].sum() == pytest.approx(1)


@pytest.mark.parametrize("is_sampled", [False, True])
def test_result_is_independent_of_row_order_and_memory_limit(
    tree, table, tmp_path, monkeypatch, request, is_sampled
):
    if is_sampled:
        request.getfixturevalue("small_sample")
    expected = tree.simplify(table).rules()
    monkeypatch.setattr(TUNING, "block_bytes_range", (2_000, 2_000))
    table.sample(fraction=1, shuffle=True, seed=1).write_parquet(path := tmp_path / "rows.parquet")
    assert_frame_equal(tree.simplify(path, memory_limit=1).rules(), expected)


def test_a_sample_finds_good_rules_and_all_the_rows_are_counted(
    tree, table, simplified, small_sample
):
    from_sample = tree.simplify(table)
    test_rows = make_orders(2_000, seed=1)
    assert_frame_not_equal(from_sample.rules(), simplified.rules())
    assert from_sample.evaluate(test_rows).accuracy > tree.evaluate(test_rows).accuracy
    assert_counts_are_exact(from_sample, table)


def test_a_sample_keeps_a_rare_class(small_sample):
    rng = random.Random(0)
    table = pl.DataFrame({name: [rng.randrange(40) for _ in range(9_000)] for name in "abc"})
    common = pl.when(col("a") + col("b") > col("c") + 20).then(pl.lit("p")).otherwise(pl.lit("q"))
    table = table.with_columns(y=pl.when(a=39, b=39).then(pl.lit("rare")).otherwise(common))
    tree = id3.fit(table, "y", prune=False, class_weight={"rare": 100})
    assert set(tree.simplify(table).predict(table.filter(y="rare"))) == {"rare"}


@pytest.mark.parametrize(("op", "null_equivalent"), [("<=", 0), (">", 9)])
def test_conditions_that_include_nulls_are_preserved(op, null_equivalent):
    table = pl.DataFrame(list(product(range(10), repeat=2)) * 3, ["a", "b"], orient="row")
    table = table.with_columns(y=(col("a") <= 4) != (col("b") <= 2))
    # Send nulls down a chosen side of every split, whichever side the learner would choose.
    model = id3.fit(table, "y", prune=False)._model
    ops = col("op").cast(pl.String).replace({"<= or null": "<=", "> or null": ">"})
    shape = model.shape.with_columns(ops.replace(op, f"{op} or null").cast(OP))
    tree = id3.Tree(replace(model, shape=shape))
    rows = pl.concat([table, table.filter(a=null_equivalent).with_columns(a=None)])

    rule_set = tree.simplify(rows)
    assert f"a {op} 4 or null" in " ".join(rule_set.rules()["rule"])
    assert rule_set.predict(rows).to_list() == rows["y"].to_list()
    assert rule_set.rules()["confidence"].min() == 1
    assert rule_set.rules()["support"].sum() == rows.height


def test_accepts_dtypes_that_differ_from_training():
    days = [date(2026, 1, 1) + timedelta(index % 30) for index in range(300)]
    table = pl.DataFrame({"day": days, "n": [index % 7 for index in range(300)]})
    table = table.with_columns(y=(col("day").dt.day() > 20) & (col("n") > 3))
    tree = id3.fit(table, "y")
    other = table.cast({"day": pl.Datetime, "n": pl.Float32})
    assert_frame_equal(tree.simplify(other).rules(), tree.simplify(table).rules())
    assert tree.simplify(other).evaluate(table).accuracy == 1


def test_rows_with_a_null_target_are_skipped(tree, table, simplified):
    with pytest.warns(id3.ID3Warning, match="5 rows whose target 'late' is null"):
        actual = tree.simplify(pl.concat([table, table.head(5).with_columns(late=None)]))
    assert_frame_equal(actual.rules(), simplified.rules())


@pytest.mark.parametrize(
    ("transform", "options", "message"),
    [
        (lambda rows: rows.drop("late"), {}, "the target column 'late' is not in the data"),
        (lambda rows: rows.drop("kg"), {}, "the feature column 'kg' is not in the data"),
        (lambda rows: rows.clear(), {}, "the table is empty"),
        (
            lambda rows: rows.with_columns(late=pl.lit("lost")),
            {},
            "has the class 'lost', which the tree",
        ),
        (lambda rows: rows.with_columns(late=1), {}, "column 'late' is Int32 here but was text"),
        (lambda rows: rows.with_columns(w=-1), {"weight": "w"}, "the weight 'w' is negative"),
        (lambda rows: rows, {"max_rules": 0}, "max_rules must be an integer of at least 1"),
    ],
)
def test_rejects_invalid_input(tree, table, transform, options, message):
    with pytest.raises(id3.ID3Error, match=message):
        tree.simplify(transform(table), **options)


def test_rejects_a_tree_with_too_many_leaves(tree, table, monkeypatch):
    monkeypatch.setattr(simplify, "MAX_LEAVES", 10)
    with pytest.raises(id3.ID3Error, match="simplify accepts at most 10"):
        tree.simplify(table)
