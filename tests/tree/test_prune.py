"""C4.5 pruning, checked against the textbook formula and a reference recursion."""

import math
from collections import Counter
from dataclasses import replace
from statistics import NormalDist

import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from polars.testing import assert_frame_equal, assert_series_equal

import id3_polars as id3
from id3_polars._tree.model import COUNTS, SHAPE
from id3_polars._tree.pruning import collapse_nodes, estimate_errors
from tests.tables import generate_tables, get_column_options, make_orders


def compute_error_bound(row_count, error_count, confidence):
    """The error count whose rate is z standard deviations above the observed one, by bisection."""
    if error_count == 0:
        return row_count and row_count * (1 - confidence ** (1 / row_count))
    if error_count < 1:
        bound_at_zero = compute_error_bound(row_count, 0, confidence)
        bound_at_one = compute_error_bound(row_count, 1, confidence)
        return (1 - error_count) * bound_at_zero + error_count * bound_at_one
    z_score = NormalDist().inv_cdf(1 - confidence)
    low = 0.0
    high = 1.0
    for _ in range(60):
        rate = (low + high) / 2
        standard_deviation = math.sqrt(row_count * rate * (1 - rate))
        if rate * row_count - (error_count + 0.5) > z_score * standard_deviation:
            high = rate
        else:
            low = rate
    return row_count * rate


def get_class_counts(node):
    return Counter({entry["class"]: entry["count"] for entry in node["class_counts"]})


def prune_recursively(nodes, node, confidence):
    """The estimated errors of the pruned subtree, and the path to each of its nodes."""

    def estimate_leaf_errors(counts):
        error_count = counts.total() - counts[node["prediction"]]
        return compute_error_bound(counts.total(), error_count, confidence)

    stopped = get_class_counts(node)
    subtree_errors = 0.0
    paths = [()]
    for child in (other for other in nodes if other["parent"] == node["node"]):
        child_errors, child_paths = prune_recursively(nodes, child, confidence)
        subtree_errors += child_errors
        paths += [(child["condition"], *path) for path in child_paths]
        stopped -= get_class_counts(child)
    subtree_errors += estimate_leaf_errors(stopped)
    leaf_errors = estimate_leaf_errors(get_class_counts(node))
    return (subtree_errors, paths) if subtree_errors + 0.1 < leaf_errors else (leaf_errors, [()])


def assert_pruning_matches_reference(table, target, confidence, **options):
    unpruned = id3.fit(table, target, prune=False, **options).nodes().to_dicts()
    tree = id3.fit(table, target, prune=confidence, **options)
    paths = [()]
    for node in tree.nodes()[1:].iter_rows(named=True):
        paths.append((*paths[node["parent"]], node["condition"]))
    _, expected_paths = prune_recursively(unpruned, unpruned[0], confidence)
    assert sorted(paths) == sorted(expected_paths)
    assert tree.rules()["support"].sum() == pytest.approx(unpruned[0]["support"])


@pytest.mark.parametrize(
    ("row_count", "error_count", "expected_rate"),
    [
        # With no errors, the rate p at which that has a probability of 25%: (1 - p) ** n = 0.25.
        (1, 0, 0.75),
        (2, 0, 0.5),
        (6, 0, 0.2063),
        (9, 0, 0.1428),
        # (f + z²/2n + z √(f/n - f²/n + z²/4n²)) / (1 + z²/n), f = (errors + ½)/n, z = 0.6745.
        (16, 1, 0.1547),
        (6, 2, 0.5536),
        (100, 10, 0.1275),
        (16, 0.5, (0.0830 + 0.1547) / 2),
        (2, 1.5, 1.0),
    ],
)
def test_error_estimates_equal_the_textbook_formula(row_count, error_count, expected_rate):
    rate = estimate_errors(row_count, error_count, 0.25) / row_count
    assert rate == pytest.approx(expected_rate, abs=1e-4)


@given(
    generate_tables(weights=["whole", "fractional"]),
    st.sampled_from([0.05, 0.25, 0.5]),
    st.sampled_from([1, 3]),
    st.booleans(),
)
def test_random_tables_match_the_reference(table, confidence, min_samples_leaf, group_values):
    options = {
        "min_samples_leaf": min_samples_leaf,
        "group_values": group_values,
        **get_column_options(table),
    }
    assert_pruning_matches_reference(table, "y", confidence, **options)


@pytest.mark.parametrize(
    "options", [{}, {"min_samples_leaf": 4}, {"frequency": pl.col("items") + 1}]
)
def test_noisy_orders_match_the_reference(options):
    assert_pruning_matches_reference(make_orders(400, noise=0.25), "late", 0.25, **options)


def test_rows_that_stop_at_a_split_add_to_its_errors():
    table = pl.DataFrame({"x": list("aaaabbbbcde"), "y": list("ppppqqqpqpq")})
    options = {"min_samples_leaf": 4, "group_values": False}
    assert id3.fit(table, "y", prune=False, **options).rules()["support"].to_list() == [4, 4, 3]
    assert_pruning_matches_reference(table, "y", 0.01, **options)
    assert id3.fit(table, "y", prune=0.01, **options).n_leaves == 1


@pytest.mark.parametrize(("margin", "expected_leaves"), [(0.09, 1), (0.11, 2)])
def test_a_split_must_save_a_tenth_of_an_error(margin, expected_leaves):
    # Bisect for the weight of the second row at which the split saves exactly `margin` errors.
    low = 1.0
    high = 9.0
    for _ in range(40):
        weight = (low + high) / 2
        split_errors = compute_error_bound(1, 0, 0.05) + compute_error_bound(weight, 0, 0.05)
        reduction = compute_error_bound(1 + weight, 1, 0.05) - split_errors
        if reduction > margin:
            high = weight
        else:
            low = weight
    assert reduction == pytest.approx(margin)
    table = pl.DataFrame({"x": [True, False], "y": ["p", "q"], "w": [1.0, weight]})
    assert id3.fit(table, "y", frequency="w", prune=0.05).n_leaves == expected_leaves


@pytest.mark.parametrize("depth", [0, 1, 3])
def test_collapsing_a_level_gives_the_tree_of_that_depth(depth):
    options = {"prune": False, "min_samples_leaf": 3}
    unlimited = id3.fit(make_orders(300), "late", **options)._model
    expected = id3.fit(make_orders(300), "late", max_depth=depth, **options)._model
    collapsed = collapse_nodes(unlimited, unlimited.shape["depth"] == depth)
    assert collapsed.shape.schema == SHAPE
    assert collapsed.counts.schema == COUNTS
    assert_frame_equal(collapsed.shape, expected.shape, check_exact=True)
    assert_frame_equal(collapsed.counts, expected.counts)
    for feature, expected_feature in zip(collapsed.features, expected.features, strict=True):
        assert_series_equal(
            feature.values, expected_feature.values, check_names=False, check_exact=True
        )


def test_nodes_and_classes_may_be_empty(weather, tmp_path):
    model = id3.fit(weather, "play", max_depth=1)._model  # overcast, rainy and sunny
    counts = [(0, 1, 7, 0), (1, 1, 4, 4), (2, 1, 3, 3), (3, 0, 0, 0)]
    tree = id3.Tree(replace(model, counts=pl.DataFrame(counts, COUNTS, orient="row")))
    tree.save(tmp_path / "model.parquet")
    rows = pl.DataFrame({"outlook": ["rainy", "sunny"]})
    for classifier in (tree, id3.load(tmp_path / "model.parquet")):
        scored = classifier.apply(rows).collect()
        assert scored["prediction", "confidence"].rows() == [("yes", 1.0), ("no", None)]
        assert classifier.predict_proba(rows).rows() == [(0.0, 1.0), (0.0, 1.0)]  # the root's
    assert "sunny → no (0 rows, -)" in str(tree)
    assert "0 rows" in tree.to_html()
    assert "ELSE NULL" in tree.to_sql(output="confidence")
    assert id3.diff(tree, tree).is_empty()
