"""Input that cannot be used is refused with its cause."""

import math

import polars as pl
import pytest

import id3_polars as id3
from id3_polars._data import blocks

BAD_OPTIONS = [
    ({"criterion": "gini"}, "criterion"),
    ({"max_depth": -1}, "max_depth"),
    ({"max_depth": 2.5}, "max_depth"),
    ({"max_depth": True}, "max_depth"),
    ({"min_samples_leaf": 0}, "min_samples_leaf"),
    ({"min_gain": math.nan}, "min_gain"),
    ({"min_gain": "0.1"}, "min_gain"),
    ({"prune": 0.9}, "prune"),
    ({"group_values": "yes"}, "group_values"),
    ({"max_bins": 1}, "max_bins"),
    ({"memory_limit": "plenty"}, "memory_limit"),
    ({"memory_limit": -5}, "memory_limit"),
    ({"progress": "yes"}, "progress"),
    ({"features": ["Outlok"]}, "'Outlok'.*Did you mean 'outlook'"),
    ({"features": ["play"]}, "target 'play' cannot also be a feature"),
    ({"features": []}, "no features"),
    ({"features": 3}, "features takes column names"),
    ({"features": pl.col("windy") + 1}, "computed expression"),
    ({"features": pl.col("wind")}, "wind"),
    ({"numeric": "outlook"}, "'outlook' is String and cannot be numeric"),
    ({"categorical": "sky"}, "'sky' is not in the data"),
    ({"weight": "outlook"}, "weight 'outlook' is String"),
    ({"weight": "mass"}, "weight column 'mass'"),
    ({"weight": 3}, "weight is given by its column name"),
]


@pytest.mark.parametrize(("options", "cause"), BAD_OPTIONS)
def test_a_bad_option(weather, options, cause):
    with pytest.raises(id3.ID3Error, match=cause):
        id3.fit(weather, "play", **options)


def test_a_misspelt_target(weather):
    with pytest.raises(id3.ID3Error, match=r"Did you mean 'play'\?.*'humidity'"):
        id3.fit(weather, "Plays")


def test_no_rows(fit, weather):
    with pytest.raises(id3.ID3Error, match="empty"):
        fit(weather.clear(), "play")
    with pytest.raises(id3.ID3Error, match="null target 'play'"):
        fit(weather.with_columns(play=None), "play")


def test_an_unsupported_dtype(weather):
    table = weather.with_columns(tags=pl.lit(["a"]))
    with pytest.raises(id3.ID3Error, match=r"'tags' has the unsupported dtype List"):
        id3.fit(table, "play", features=["outlook", "tags"])
    with pytest.warns(id3.ID3Warning, match="left out 'tags'"):
        assert id3.fit(table, "play").n_leaves == 5
    assert id3.fit(table, "play", features="outlook").n_leaves == 3


@pytest.mark.parametrize("weight", [-1.0, None, math.inf, math.nan])
def test_a_bad_weight(fit, weight):
    table = pl.DataFrame({"x": [1, 2], "y": [1, 2], "w": [1.0, weight]})
    with pytest.raises(id3.ID3Error, match="weight 'w' is negative, null or not finite"):
        fit(table, "y", weight="w")


@pytest.mark.parametrize("weight", [pl.lit(1e308), pl.lit(2**127 - 1, pl.Int128)])
def test_weights_too_large_to_add(weather, weight):
    with pytest.raises(id3.ID3Error, match="too large to add up"):
        id3.fit(weather, "play", weight=weight)


@pytest.mark.parametrize("dtype", [pl.Float64, pl.String])
def test_a_continuous_target(dtype):
    table = pl.select(x=1, y=(pl.int_range(40_040) // 40).cast(dtype))
    with pytest.raises(id3.ID3Error, match=r"'y' has more than 1,000 classes.*bin it"):
        id3.fit(table, "y")
    assert len(id3.fit(table.head(40_000), "y", categorical="y").classes) == 1_000


def test_a_column_past_the_limit_of_values(fit, monkeypatch):
    monkeypatch.setattr(blocks, "MAX_CATEGORIES", 20)
    n = pl.int_range(100)
    table = pl.select(user=(n % 25).cast(pl.String), x=n % 2, y=n % 3)
    with pytest.warns(id3.ID3Warning, match="'user'"):
        assert fit(table, "y").identifiers == ("user",)
    with pytest.raises(id3.ID3Error, match="'user' has more than 20 distinct values"):
        fit(table, "y", features=["user"])


def test_a_missing_or_corrupt_file(tmp_path, weather):
    with pytest.raises(id3.ID3Error, match=r"gone\.parquet"):
        id3.fit(tmp_path / "gone.parquet", "play")
    weather.write_parquet(path := tmp_path / "cut.parquet")
    path.write_bytes(path.read_bytes()[:-20])
    with pytest.raises(id3.ID3Error, match=r"cut\.parquet"):
        id3.fit(path, "play")


def test_split_refuses_a_value_of_another_type(weather):
    with pytest.raises(id3.ID3Error, match="'outlook' is String"):
        id3.split(weather, "outlook", 3)
