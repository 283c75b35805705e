import os
from pathlib import Path

import polars as pl
import pytest
from hypothesis import HealthCheck, settings

ROOT = Path(__file__).parent.parent

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=int(os.environ.get("EXAMPLES", "15")),
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.fixture
def weather():
    return pl.read_parquet(ROOT / "data" / "weather.parquet")


@pytest.fixture
def fish():
    return pl.read_parquet(ROOT / "data" / "fish.parquet")


def skip_outside_ci(reason):
    """A missing service skips its tests on a laptop, and fails them in CI."""
    if os.environ.get("CI"):
        pytest.fail(reason)
    pytest.skip(reason)
