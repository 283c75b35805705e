"""Pruning to a size, checked against an exhaustive enumeration of prunings."""

import math
from itertools import product

import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from polars.testing import assert_frame_equal

import id3_polars as id3
from id3_polars._core.tuning import TUNING
from tests.tables import generate_tables, get_column_options, make_graded_orders, make_orders


def enumerate_prunings(tree, class_weights):
    """For each possible number of rules with rows, the least loss of a pruning of that size."""
    nodes = tree.nodes().to_dicts()

    def get_counts(node):
        return {
            entry["class"]: entry["count"] * class_weights.get(entry["class"], 1)
            for entry in node["class_counts"]
        }

    def compute_loss(counts, node):
        node_counts = get_counts(node)
        support = sum(node_counts.values())
        errors = sum(counts.values()) - counts.get(node["prediction"], 0)
        log_loss = sum(
            count * math.log(support / node_counts[label]) for label, count in counts.items()
        )
        return errors + log_loss / 4

    def enumerate_subtree(node):
        children = [other for other in nodes if other["parent"] == node["node"]]
        losses = {1: compute_loss(get_counts(node), node)}
        if not children:
            return losses
        stopped = {
            label: count - sum(get_counts(child).get(label, 0) for child in children)
            for label, count in get_counts(node).items()
        }
        fallback = {int(sum(stopped.values()) > 1e-9): compute_loss(stopped, node)}
        branches = [fallback, *map(enumerate_subtree, children)]
        for combination in product(*(branch.items() for branch in branches)):
            size, loss = map(sum, zip(*combination, strict=True))
            losses[size] = min(loss, losses.get(size, math.inf))
        return losses

    return enumerate_subtree(nodes[0])


def count_supported_rules(tree):
    return tree.rules().filter(pl.col("support") > 0).height


@given(
    generate_tables(weights=["whole"]),
    st.integers(1, 9),
    st.sampled_from([{}, {"group_values": True}, {"min_samples_leaf": 3}]),
    st.booleans(),
)
def test_pruning_to_a_size_is_optimal(table, max_leaves, options, has_class_weights):
    class_weights = {table["y"][0]: 2.5} if has_class_weights else {}
    options = {"class_weight": class_weights or None, **get_column_options(table), **options}
    tree = id3.fit(table, "y", prune=False, max_depth=4, **options)
    pruned = tree.prune(max_leaves=max_leaves)
    assert count_supported_rules(pruned) <= max_leaves
    losses = enumerate_prunings(tree, class_weights)
    expected_loss = min(loss for size, loss in losses.items() if size <= max_leaves)
    _, actual_loss = max(enumerate_prunings(pruned, class_weights).items())
    assert actual_loss == pytest.approx(expected_loss)


@pytest.mark.parametrize("options", [{}, {"prune": False}, {"prune": True, "min_samples_leaf": 30}])
@pytest.mark.parametrize("max_leaves", [1, 2, 5, 12])
def test_the_rule_count_is_at_or_just_below_max_leaves(options, max_leaves):
    table = make_graded_orders(2_000, 4)
    tree = id3.fit(table, "y", max_leaves=max_leaves, **options)
    assert max_leaves - 2 <= count_supported_rules(tree) <= max_leaves
    assert tree.rules()["support"].sum() == table.height


def test_a_large_max_leaves_adds_no_insignificant_rules():
    assert id3.fit(make_orders(3_000), "late", max_leaves=500).n_leaves < 40


def test_a_root_with_less_gain_is_chosen_if_its_tree_is_better():
    # `hint` has the largest gain, but only `a` and `b` give the class exactly within three rules.
    index = pl.int_range(1_200)
    table = pl.select(a=index % 4 > 0, b=index // 4 % 3 > 0)
    table = table.with_columns(y=pl.col("a") & pl.col("b"))
    table = table.with_columns(hint=pl.col("y") ^ (index // 12 % 10 == 0))
    assert id3.fit(table, "y").nodes()["split_feature"][0] == "hint"
    assert id3.fit(table, "y", max_leaves=3).evaluate(table).accuracy == 1


@pytest.mark.parametrize("options", [{}, {"prune": False, "max_depth": 3, "min_samples_leaf": 20}])
@pytest.mark.parametrize("on_new_rows", [False, True])
def test_sizes_gives_the_metrics_of_each_pruned_tree(options, on_new_rows):
    train = make_graded_orders(1_000, 4)
    rows = make_graded_orders(500, 5, seed=1) if on_new_rows else train
    tree = id3.fit(train, "y", **options)
    sizes = tree.sizes(rows if on_new_rows else None)
    assert sizes.columns == ["leaves", "accuracy", "log_loss", "auc"]
    assert (sizes["leaves"][0], sizes["leaves"][-1]) == (1, count_supported_rules(tree))
    for leaves, accuracy, log_loss in sizes.drop("auc").rows():
        pruned = tree.prune(max_leaves=leaves)
        report = pruned.evaluate(rows)
        assert (leaves, accuracy, log_loss) == pytest.approx(
            (count_supported_rules(pruned), report.accuracy, report.log_loss)
        )


def test_vectorized_and_scalar_merges_give_the_same_prunings(monkeypatch):
    tree = id3.fit(make_graded_orders(1_500, 4), "y", prune=False)
    sizes = tree.sizes()
    assert sizes.height > 100
    monkeypatch.setattr(TUNING, "min_vectorized_sums", math.inf)
    assert_frame_equal(tree.sizes(), sizes, check_exact=True)


def test_a_loaded_tree_is_pruned_like_a_fitted_one(tmp_path):
    tree = id3.fit(make_orders(2_000), "late", class_weight={"yes": 3})
    tree.save(tmp_path / "model.parquet")
    pruned = id3.load(tmp_path / "model.parquet").prune(max_leaves=4)
    assert_frame_equal(pruned.rules(), tree.prune(max_leaves=4).rules(), check_exact=True)
    assert pruned.options["max_leaves"] == 4
    assert pruned.options["class_weight"] == {"no": 1, "yes": 3}


@pytest.mark.parametrize("max_leaves", [0, 2.5, None, True])
def test_an_invalid_max_leaves_is_rejected(weather, max_leaves):
    with pytest.raises(id3.OptionError, match="max_leaves must be"):
        id3.fit(weather, "play").prune(max_leaves=max_leaves)
