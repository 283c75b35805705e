"""Each shortcut for large tables does run, and does not change the tree."""

import polars as pl
import pytest
from polars.testing import assert_frame_equal

import id3_polars as id3
from id3_polars._data.local_dataset import SpillFile
from id3_polars._learner import histogram_cache
from id3_polars._learner.histogram_cache import CountCube, SiblingSubtraction
from id3_polars._learner.histograms import JointCounter
from id3_polars._learner.refinement import Refiner
from tests.learner.conftest import CONFIGURATIONS, TINY_BINS, override_tuning
from tests.tables import make_graded_orders

MIXED = make_graded_orders(400, 4)
CATEGORICAL = MIXED.with_columns(pl.col("kg") > 62, (pl.col("items") // 10).cast(pl.String))


def record_calls(monkeypatch, owner, name):
    calls = []
    original = getattr(owner, name)

    def record_call(*args, **kwargs):
        calls.append(name)
        return original(*args, **kwargs)

    monkeypatch.setattr(owner, name, record_call)
    return calls


@pytest.mark.parametrize(
    "options", [{"max_leaves": 9}, {}, {"min_samples_leaf": 7}], ids=["binary", "plain", "leaf"]
)
@pytest.mark.parametrize(
    ("configuration", "table", "owner", "function_name"),
    [
        ("large", CATEGORICAL, CountCube, "add_cached_counts"),
        ("large", MIXED, JointCounter, "count_features"),
        ("large", MIXED, SiblingSubtraction, "add_cached_counts"),
        ("large", MIXED, Refiner, "_count_by_value"),
        ("disk", MIXED, Refiner, "_compute_exact_bounds"),
        ("disk", MIXED, histogram_cache, "replace"),
        ("disk", MIXED, SpillFile, "write"),
    ],
)
def test_a_shortcut_runs_and_gives_the_same_tree(
    monkeypatch, configuration, table, owner, function_name, options
):
    options = options | {"prune": False, "max_depth": 4}
    expected = id3.fit(table, "y", **options)
    override_tuning(monkeypatch, CONFIGURATIONS[configuration])
    calls = record_calls(monkeypatch, owner, function_name)
    tree = id3.fit(table, "y", memory_limit=1 if configuration == "disk" else None, **options)
    assert calls
    assert_frame_equal(tree.nodes(), expected.nodes())


def test_nodes_leave_a_small_cube_when_they_split_on_a_weak_feature(monkeypatch):
    expected = id3.fit(CATEGORICAL, "y", prune=False)
    override_tuning(monkeypatch, {"min_cube_rows": 0, "min_rows_per_cube_cell": 15})
    calls = record_calls(monkeypatch, CountCube, "add_cached_counts")
    assert_frame_equal(id3.fit(CATEGORICAL, "y", prune=False).nodes(), expected.nodes())
    assert 1 < len(calls) < expected.depth


def test_binning_changes_no_penalty(monkeypatch):
    table = make_graded_orders(3_000, 3).with_columns(coarse=pl.col("kg").round(0))
    options = {"prune": False, "criterion": "gain_ratio", "max_depth": 6}
    expected = id3.fit(table, "y", **options)
    override_tuning(monkeypatch, TINY_BINS | {"max_unbinned_values": 1_024})
    calls = record_calls(monkeypatch, Refiner, "_count_by_value")
    assert_frame_equal(id3.fit(table, "y", **options).rules(), expected.rules())
    assert calls
