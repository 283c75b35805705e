import pytest

import id3_polars as id3


@pytest.fixture(autouse=True)
def directory(tmp_path, monkeypatch, weather):
    """The working directory, which holds the weather table and its tree."""
    monkeypatch.chdir(tmp_path)
    weather.write_parquet("weather.parquet")
    id3.fit(weather, "play").save("model.parquet")
    return tmp_path
