"""`read_rules` warns of values that no rule matches, and only if the table seems to need them."""

import re
import warnings

import polars as pl
import pytest

import id3_polars as id3
from tests.rules.rule_tables import SCHEMA, build_long_table
from tests.tables import make_orders


def list_gaps(table, schema):
    with warnings.catch_warnings(record=True, action="always") as caught:
        id3.read_rules(table, schema)
    matches = [re.match("no rule matches (.*), so such", str(entry.message)) for entry in caught]
    return [gap for match in matches if match for gap in match[1].split("; ")]


@pytest.fixture(scope="module")
def tree():
    return id3.fit(make_orders(400, noise=0.1), "late", prune=False, max_depth=4)


@pytest.fixture(params=["model", "schema"])
def schema(request, tree):
    return tree if request.param == "model" else tree.schema


@pytest.mark.parametrize("fallbacks", [True, False])
@pytest.mark.parametrize("has_model", [True, False])
def test_threshold_moved_on_one_side_is_named(has_model, fallbacks):
    rows = pl.DataFrame({"Income": [80.0, 100.0, 101.0, 120.0], "y": ["bad"] * 2 + ["good"] * 2})
    tree = id3.fit(rows, "y", prune=False)
    value = pl.when(pl.col("op") == "<=").then(pl.lit("90")).otherwise("value")
    table = tree.rules("long", fallbacks=fallbacks).with_columns(value=value)
    assert list_gaps(table, tree if has_model else tree.schema) == ["90.0 < Income <= 100.5"]


@pytest.mark.parametrize("fallbacks", [True, False])
def test_narrowing_any_one_rule_is_reported(tree, schema, fallbacks):
    table = tree.rules("long", fallbacks=fallbacks)
    is_upper_bound = (pl.col("feature") == "kg") & (pl.col("op") == "<=") & ~pl.col("fallback")
    indices = table.select(is_upper_bound.arg_true()).to_series()
    assert len(indices) > 3
    for index in indices:
        edited = table.clone()
        threshold = float(table[index, "value"]) - 0.001
        edited[index, "value"] = str(threshold)
        gaps = list_gaps(edited, schema)
        assert gaps
        assert all(f"{threshold} < kg <= {table[index, 'value']}" in gap for gap in gaps)


@pytest.mark.parametrize("fallbacks", [True, False])
def test_complete_tables_are_silent(tree, schema, fallbacks):
    table = tree.rules("long", fallbacks=fallbacks)
    override = build_long_table((None, "kg", "<", "1.2345", "yes"))
    moved_threshold = (pl.col("value").cast(pl.Float64, strict=False) + 0.001).cast(pl.String)
    is_threshold = (pl.col("feature") == "kg") & pl.col("value").is_not_null()
    for complete_table in (
        table,
        tree.rules(fallbacks=fallbacks),
        pl.concat([override, table], how="diagonal"),
        table.with_columns(value=pl.when(is_threshold).then(moved_threshold).otherwise("value")),
    ):
        assert list_gaps(complete_table, schema) == []


def test_gap_above_a_subtree_is_named_once(tree, schema):
    table = tree.rules("long")
    is_upper_bound = (pl.col("feature") == "kg") & pl.col("op").str.starts_with("<=")
    value = table.filter(is_upper_bound)["value"].mode().min()
    threshold = float(value) - 0.001
    is_edited = is_upper_bound & (pl.col("value") == value)
    assert table.filter(is_edited).height > 1
    edited = table.with_columns(
        value=pl.when(is_edited).then(pl.lit(str(threshold))).otherwise("value")
    )
    (gap,) = list_gaps(edited, schema)
    assert gap.startswith(f"{threshold} < kg <= {value}")


def test_deleted_rule_is_named(weather):
    tree = id3.fit(weather, "play")
    assert list_gaps(tree.rules()[1:], tree) == ["outlook = overcast"]
    assert list_gaps(tree.rules()[1:], tree.schema) == ["outlook = overcast"]
    assert list_gaps(tree.rules(fallbacks=False)[1:], tree) == ["outlook = overcast"]


@pytest.mark.parametrize(
    ("conditions", "expected"),
    [
        ([("kg", ">", "5")], ["kg <= 5.0"]),
        ([("kg", "<", "5"), ("kg", ">", "5")], ["kg = 5.0"]),
        ([("kg", "<", "5"), ("kg", ">=", "5")], []),
        ([("kg", "<", "5"), ("kg", ">=", "6")], ["5.0 <= kg < 6.0"]),
        ([("kg", "between", "[1, 2]")], ["kg < 1.0", "kg > 2.0"]),
        ([("items", "<=", "5"), ("items", ">=", "6")], []),
        ([("items", "<=", "5"), ("items", ">=", "7")], ["5 < items < 7"]),
        ([("sent", "<=", "2026-01-31"), ("sent", ">=", "2026-02-01")], []),
        ([("kg", ">", "5"), (None, None, None)], []),
        ([("port", "=", "oslo")], []),
    ],
)
def test_new_tables(conditions, expected):
    rows = [(str(index), *condition, "yes") for index, condition in enumerate(conditions)]
    assert list_gaps(build_long_table(*rows), SCHEMA) == expected


@pytest.mark.parametrize("extension", ["parquet", "csv"])
def test_segments_are_silent(extension, tmp_path):
    rows = make_orders(3_000)
    segments = id3.segments(rows, "late", "yes", top=3).drop("rule_id")
    assert segments["rule"].str.contains("kg").any()
    path = tmp_path / f"segments.{extension}"
    id3.write_rules(segments.with_row_index("rule_id"), path)
    assert list_gaps(path, rows.schema) == []
