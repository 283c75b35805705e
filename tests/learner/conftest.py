"""A test that takes `fit` runs in three configurations, so that small tables take every code path.

`test_shortcuts.py` checks that each of those paths does run.
"""

from functools import partial

import pytest

import id3_polars as id3
from id3_polars._core.tuning import TUNING

TINY_BINS = {
    "max_unbinned_rows": 0,
    "max_unbinned_values": 3,
    "max_unbinned_values_if_deep": 3,
    "exact_bin_count_range": (3, 3),
}
_SUBTRACTION = {"min_subtracted_values": 1, "values_per_subtracted_row": 0}
_LARGE = {
    "min_cube_rows": 0,
    "min_rows_per_cube_cell": 0.7,
    "min_rows_per_joint_key": 0.02,
    "min_values_per_count": 1,
    "scoring_slice_rows": 30,
    "min_rows_per_thread": 20,
    "slice_rows": 25,
}
_DISK = {
    "block_bytes_range": (400, 400),
    "count_rows_range": (25, 25),
    "max_dense_routes": -(10**9),
}
CONFIGURATIONS = {
    "small": {},
    "large": TINY_BINS | _SUBTRACTION | _LARGE,
    "disk": TINY_BINS | _SUBTRACTION | _DISK,
}


def override_tuning(monkeypatch, settings):
    for name, value in settings.items():
        monkeypatch.setattr(TUNING, name, value)


@pytest.fixture(params=CONFIGURATIONS)
def memory_options(request, monkeypatch):
    override_tuning(monkeypatch, CONFIGURATIONS[request.param])
    return {"memory_limit": 1} if request.param == "disk" else {}


@pytest.fixture
def fit(memory_options):
    return partial(id3.fit, **memory_options)


@pytest.fixture
def textbook(fit):
    return partial(fit, prune=False)


@pytest.fixture
def rank_features(memory_options):
    return partial(id3.rank_features, **memory_options)
