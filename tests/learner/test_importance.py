"""Importance weights against the reference learner, with `min_samples_leaf` counting rows."""

import random

import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.learner.test_against_reference import LIMITS, make_reference
from tests.learner.test_default import NUMERIC, make_noisy_table
from tests.reference import DefaultReferenceLearner, get_tree_shape
from tests.tables import generate_tables, get_column_options

# The reference computes penalties from its counts, so it gets weights whose mean is 1.
SCALE = 1e6 / 3


def add_importance(table, seed):
    generator = random.Random(seed)
    weights = pl.Series([generator.lognormvariate(0, 1) for _ in range(table.height)])
    frequencies = table.get_column("w", default=pl.ones(table.height, pl.Int64, eager=True))
    mean_weight = weights.dot(frequencies.cast(pl.Float64)) / frequencies.sum()
    return table.with_columns(importance=weights / mean_weight, frequency=frequencies)


def list_reference_rows(table):
    return table.with_columns(w=pl.col("importance") * pl.col("frequency")).to_dicts()


def limit_leaves_by_frequency(learner):
    min_frequency = learner.min_samples_leaf or 1
    learner.has_enough_rows = lambda rows: (
        sum(row["frequency"] for row in rows) >= min_frequency - 1e-9
    )
    return learner


def assert_shapes_equal(actual, expected):
    label, support, feature, children = actual
    expected_label, expected_support, expected_feature, expected_children = expected
    assert (label, feature) == (expected_label, expected_feature)
    assert support / SCALE == pytest.approx(float(expected_support), abs=1e-5)
    for child, expected_child in zip(children, expected_children, strict=True):
        assert_shapes_equal(child, expected_child)


@settings(max_examples=min(settings().max_examples, 15))
@given(generate_tables(weights=["whole", "fractional"]), LIMITS, st.booleans(), st.integers(0, 99))
def test_the_textbook_tree_equals_brute_force(textbook, table, options, group_values, seed):
    column_options = get_column_options(table)
    options |= {"group_values": group_values}
    learner = limit_leaves_by_frequency(make_reference(table, column_options["numeric"], **options))
    table = add_importance(table, seed)
    weight = pl.col("importance") * SCALE
    tree = textbook(
        table, "y", features=learner.features, weight=weight, **column_options, **options
    )
    assert_shapes_equal(get_tree_shape(tree), learner.grow_tree(list_reference_rows(table)))


@pytest.mark.parametrize("min_samples_leaf", [None, 25])
def test_the_default_tree_equals_brute_force(fit, min_samples_leaf):
    table = add_importance(make_noisy_table(3, "threshold", 3, 0.04, has_frequencies=True), seed=0)
    features = table.columns[:4]
    learner = DefaultReferenceLearner(features, NUMERIC, min_samples_leaf=min_samples_leaf)
    tree = fit(
        table,
        "y",
        features=features,
        weight=pl.col("importance") * SCALE,
        frequency="w",
        min_samples_leaf=min_samples_leaf,
    )
    assert tree.n_leaves > 2
    expected = limit_leaves_by_frequency(learner).learn_tree(list_reference_rows(table))
    assert_shapes_equal(get_tree_shape(tree), expected)
