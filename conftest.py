"""Names that the doctests may use without importing them."""

from pathlib import Path

import polars as pl
import pytest

import id3_polars as id3

DATA = Path(__file__).parent / "data"


@pytest.fixture(autouse=True)
def _doctest_names(doctest_namespace):
    doctest_namespace.update(pl=pl, id3=id3, weather=pl.read_parquet(DATA / "weather.parquet"))
