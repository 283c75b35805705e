"""The comparison operators of edited rule tables, against DuckDB's evaluation of the same SQL."""

import pickle
from datetime import date

import duckdb
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import id3_polars as id3
from tests.rules.rule_tables import SCHEMA, build_long_table, list_rules

DEFAULT_RULE = ("default", None, None, None, "no")
#: For each feature: the rows, and a lower and an upper bound as text.
FEATURES = {
    "kg": ([None, -1.0, 1.4999, 1.5, 1.5001, 6.9, 7.0, 7.1], "1.5", "7"),
    "items": ([None, -32768, 1, 2, 3, 6, 7, 8], "2", "7"),
    "sent": ([None, *(date(2026, 1, day) for day in range(1, 8))], "2026-01-03", "2026-01-06"),
}
OPERATORS = ["<", "<=", ">", ">=", "between"]
OPERATORS += [f"{op} or null" for op in OPERATORS]


def build_table(layout, feature, op, bounds):
    if layout == "long":
        value = bounds[0] if len(bounds) == 1 else f'["{bounds[0]}", "{bounds[1]}"]'
        return build_long_table(("a", feature, op, value, "yes"), DEFAULT_RULE)
    conditions = [[{"feature": feature, "op": op, "values": bounds}], []]
    return pl.DataFrame({"conditions": conditions, "prediction": ["yes", "no"]})


def select_in_duckdb(expression, rows):
    with duckdb.connect() as connection:
        return connection.sql(f"SELECT {expression} FROM rows").pl().to_series().to_list()


@pytest.mark.parametrize("op", OPERATORS)
@pytest.mark.parametrize("feature", FEATURES)
def test_operator_matches_the_same_rows_as_sql(feature, op):
    values, *bounds = FEATURES[feature]
    rows = pl.DataFrame({feature: pl.Series(values, dtype=SCHEMA[feature])})
    bounds = bounds if op.startswith("between") else bounds[:1]
    literals = " AND ".join(f"'{bound}'" for bound in bounds)
    predicate = f"{feature} {op.removesuffix(' or null')} {literals}"
    if op.endswith("or null"):
        predicate += f" OR {feature} IS NULL"
    expected = select_in_duckdb(f"CASE WHEN {predicate} THEN 'yes' ELSE 'no' END", rows)

    for layout in ("long", "nested"):
        rules = id3.read_rules(build_table(layout, feature, op, bounds), SCHEMA)
        assert rules.predict(rows).to_list() == expected
    assert pickle.loads(pickle.dumps(rules)).predict(rows).to_list() == expected
    assert select_in_duckdb(rules.to_sql(), rows) == expected


@pytest.mark.parametrize("extension", ["csv", "xlsx", "parquet", "ndjson"])
@pytest.mark.parametrize("layout", ["long", "nested"])
def test_every_operator_round_trips_through_a_file(layout, extension, tmp_path):
    schema = {f"x{index}": pl.Float64 for index in range(len(OPERATORS))} | {"y": pl.String}
    conditions = [
        {"feature": feature, "op": op, "values": ["-1.5", "7"][: 1 + op.startswith("between")]}
        for feature, op in zip(schema, OPERATORS, strict=False)
    ]
    table = pl.DataFrame(
        {"rule_id": ["a", "b"], "conditions": [conditions, []], "prediction": ["yes", "no"]}
    )
    expected = id3.read_rules(table, schema).rules(layout)
    path = tmp_path / f"rules.{extension}"
    for written in (table, expected):
        id3.write_rules(written, path)
        assert_frame_equal(id3.read_rules(path, schema).rules(layout), expected)


def test_operators_are_printed_as_written():
    table = build_long_table(
        ("a", "kg", "<", "1", "low"),
        ("b", "kg", "BETWEEN", "[1, 2.5]", "middle"),
        ("c", "kg", "≥  OR NULL", "2", "high"),
    )
    assert list_rules(id3.read_rules(table, SCHEMA)) == [
        ("kg < 1.0", "low"),
        ("kg >= 1.0 and kg <= 2.5", "middle"),
        ("kg >= 2.0 or null", "high"),
    ]


def test_reversed_bounds_warn():
    table = build_long_table(("a", "kg", "between", "[7, 2]", "yes"), DEFAULT_RULE)
    with pytest.warns(id3.ID3Warning, match="contradict each other"):
        id3.read_rules(table, SCHEMA)


@pytest.mark.parametrize("extension", ["csv", "xlsx"])
def test_nested_rules_without_ids_stay_separate_in_a_flat_file(extension, tmp_path):
    conditions = [[{"feature": "kg", "op": op, "values": ["1"]}] for op in ("<", ">=")]
    path = tmp_path / f"rules.{extension}"
    id3.write_rules(pl.DataFrame({"conditions": conditions, "prediction": "yes"}), path)
    assert list_rules(id3.read_rules(path, SCHEMA)) == [("kg < 1.0", "yes"), ("kg >= 1.0", "yes")]
