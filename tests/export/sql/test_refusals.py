"""What an engine cannot express is an error that names the cause and a remedy."""

from datetime import time, timedelta
from math import inf

import polars as pl
import pytest

import id3_polars as id3
from tests.export.sql.cases import build_parity_table, fit_case, label_each_value


def test_unknown_dialect_or_output():
    with pytest.raises(id3.OptionError, match=r"dialect must be one of 'duckdb'.* not 'oracle'"):
        fit_case("one leaf").to_sql("oracle")
    with pytest.raises(id3.ID3Error, match=r"output must be .* not 'support'"):
        fit_case("one leaf").to_sql(output="support")


def test_a_probability_needs_one_of_the_classes(weather):
    tree = id3.fit(weather, "play")
    for of in (None, "Yes", True):
        with pytest.raises(id3.ID3Error, match=f"one of the classes 'no', 'yes', not {of!r}"):
            tree.to_sql(output="probability", of=of)
    with pytest.raises(id3.ID3Error, match="goes with output='probability'"):
        tree.to_sql(of="yes")


@pytest.mark.parametrize(
    ("dialect", "values", "cause"),
    [
        ("postgres", ["a", "a\0"], "NUL"),
        ("postgres", pl.Series([1, 2]).cast(pl.Datetime("ns")), "microsecond"),
        ("duckdb", pl.Series([1, 2]).cast(pl.Datetime("ns", "UTC")), "microsecond"),
        ("duckdb", pl.Series([1, 2]).cast(pl.Duration("ns")), "microsecond"),
        ("sqlite", pl.Series([4_000_000, 4_000_001]).cast(pl.Date), "year"),
        ("spark", pl.Series([10**38, 10**38 + 1], dtype=pl.Int128), "integer"),
        ("mysql", [-inf, inf], "infinity"),
        ("spark", [time(1), time(2)], "Time"),
        ("snowflake", [timedelta(1), timedelta(2)], "Duration"),
    ],
)
def test_unsupported_values(dialect, values, cause):
    with pytest.raises(id3.ID3Error, match=f"{cause}.* in column 'x'; .* and fit again"):
        id3.fit(label_each_value(values), "y", categorical=["x"]).to_sql(dialect)


@pytest.mark.parametrize(
    ("dialect", "used", "other"),
    [
        ("duckdb", "kg", "KG"),
        ("sqlite", "kg", "KG"),
        ("spark", "é", "É"),
        ("postgres", "n" * 63 + "a", "n" * 63 + "b"),
        ("postgres", "", "kg"),
        ("duckdb", "a\0", "kg"),
        ("spark", "${x}", "kg"),
        ("snowflake", "kg", "KG"),
        ("mysql", "kg ", "g"),
    ],
)
def test_unsupported_names(dialect, used, other):
    tree = id3.fit(pl.DataFrame({used: [1, 2], other: [0, 0], "y": [1, 2]}), "y")
    with pytest.raises(id3.ID3Error, match=r"column name.*; rename"):
        tree.to_sql(dialect)


def test_the_deepest_nesting_that_sqlite_takes(sqlite):
    def fit_balanced_tree(depth):
        # Timestamps have the most deeply nested predicates.
        table = build_parity_table(depth).with_columns(pl.exclude("y").cast(pl.Datetime("us")))
        return id3.fit(table, "y", prune=False), table

    tree, table = fit_balanced_tree(12)
    assert sqlite.select_rows([tree.to_sql("sqlite")], table) == table.select("y").rows()
    with pytest.raises(id3.ID3Error, match="nested more than 12 deep; fit a smaller tree"):
        fit_balanced_tree(13)[0].to_sql("sqlite")


@pytest.mark.parametrize(("dialect", "limit"), [("bigquery", 1_048_576), ("trino", 1_000_000)])
def test_the_query_length_limit(dialect, limit):
    def fit_tree(class_length):
        return id3.fit(pl.DataFrame({"x": [1], "y": ["é" * class_length]}), "y")

    quote_count = 2
    assert len(fit_tree(limit - quote_count).to_sql(dialect)) == limit
    message = f"limit of {limit:,} characters, as they take {limit + 1:,}; fit a smaller tree"
    with pytest.raises(id3.ID3Error, match=message):
        fit_tree(limit - quote_count + 1).to_sql(dialect)
