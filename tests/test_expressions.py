import inspect
import math

import polars as pl
import pytest
from hypothesis import given
from polars.testing import assert_series_equal

import id3_polars as id3
from tests import reference
from tests.tables import CATEGORICAL, generate_tables


def build_measures(feature):
    return [
        id3.entropy("y").alias("entropy"),
        id3.information_gain(feature, "y").alias("gain"),
        id3.gain_ratio(feature, "y").alias("ratio"),
        id3.majority("y").alias("majority"),
    ]


def compute_expected(table, feature):
    rows = table.to_dicts()
    parts = [part.to_dicts() for part in table.partition_by(feature)]
    gain = reference.compute_gain(rows, parts)
    split_entropy = reference.compute_entropy([len(part) for part in parts])
    values = [
        reference.compute_entropy(reference.count_classes(rows).values()),
        gain,
        split_entropy and gain / split_entropy,
    ]
    return (*(pytest.approx(value, abs=1e-12) for value in values), reference.find_majority(rows))


def test_textbook_entropies(fish, weather):
    assert fish.select(id3.entropy("fish")).item() == pytest.approx(0.970951, abs=1e-6)
    assert weather.select(id3.entropy("play")).item() == pytest.approx(0.940286, abs=1e-6)


@pytest.mark.parametrize("engine", ["streaming", "in-memory"])
@given(table=generate_tables(CATEGORICAL))
def test_in_select_and_in_groups(table, engine):
    feature = table.columns[0]
    overall = table.lazy().select(build_measures(feature)).collect(engine=engine)
    assert overall.row(0) == compute_expected(table, feature)
    table = table.with_columns(group=pl.int_range(pl.len()) % 3)
    grouped = table.lazy().group_by("group").agg(build_measures(feature)).collect(engine=engine)
    for group, *actual in grouped.iter_rows():
        assert tuple(actual) == compute_expected(table.filter(group=group), feature)


def test_missing_values_are_treated_as_in_fit():
    table = pl.DataFrame(
        {"x": [None, math.nan, 1.0, 1.0, 2.0], "y": [0.0, 0.0, 1.0, 1.0, math.nan]}
    )
    assert table.select(build_measures("x")).row(0) == (1.0, 1.0, 1.0, 0.0)


def test_no_rows_and_pure_rows_give_plain_zero():
    table = pl.DataFrame({"x": ["a"], "y": ["p"]})
    assert str(table.select(build_measures("x")).row(0)) == "(0.0, 0.0, 0.0, 'p')"
    assert str(table.clear().select(build_measures("x")).row(0)) == "(0.0, 0.0, 0.0, None)"


def test_expressions_go_in_and_names_come_out(weather):
    scores = weather.select(id3.information_gain(name, "play") for name in ["outlook", "windy"])
    assert scores.columns == ["outlook", "windy"]
    overcast = id3.information_gain(pl.col("outlook") == "overcast", pl.col("play"))
    assert weather.select(overcast).item() == pytest.approx(0.226000, abs=1e-6)
    within = weather.select(id3.entropy("play").over("outlook"))
    assert within["play"][2] == 0


def test_an_enums_order_does_not_break_a_tie():
    table = pl.DataFrame({"y": pl.Series(["z", "b"], dtype=pl.Enum(["z", "b"]))})
    assert_series_equal(table.select(id3.majority("y"))["y"], table["y"].tail(1))


@pytest.mark.parametrize(
    "function", [id3.entropy, id3.majority, id3.information_gain, id3.gain_ratio]
)
@pytest.mark.parametrize("values", [pl.Series(["a", "b"]), ["a", "b"]])
def test_values_instead_of_a_column_name_get_an_error_with_a_working_call(function, values):
    argument_count = len(inspect.signature(function).parameters)
    with pytest.raises(id3.OptionError, match=f"not a {type(values).__name__}") as error:
        function(*[values] * argument_count)
    frame = pl.DataFrame({"feature_column": values, "target_column": values})
    suggested_call = str(error.value).partition(" as in ")[2]
    assert eval(suggested_call, {"frame": frame, "id3": id3}) in (1.0, "a")


def test_entropy_of_a_selector_has_a_column_for_each_match():
    table = pl.DataFrame({"a": [1, 2], "b": ["x", "x"]})
    assert table.select(id3.entropy(pl.all())).to_dicts() == [{"a": 1.0, "b": 0.0}]
