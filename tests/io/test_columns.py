"""Columns of unusual types are used where possible, and otherwise do not affect the others."""

import enum
import uuid
from datetime import UTC, date, datetime

import duckdb
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from polars.testing import assert_frame_equal

import id3_polars as id3

EXPECTED_TREE = {"size": {"l": False, "s": True}}
UNSUPPORTED_VALUES = {
    "list": "[1, 2]",
    "map": "map {'a': 1}",
    "interval": "INTERVAL 1 DAY",
    "geometry": "'\\x01\\x01\\x00\\x00'::BLOB",
    "variant": "1::VARIANT",
}


def build_relation(unsupported):
    rows = "(VALUES ('s', true), ('l', false)) AS t(size, late)"
    return duckdb.sql(f"SELECT {UNSUPPORTED_VALUES[unsupported]} AS unsupported, * FROM {rows}")


@pytest.mark.parametrize("is_parquet", [False, True])
@pytest.mark.parametrize("unsupported", UNSUPPORTED_VALUES)
def test_a_column_that_no_tree_can_test(unsupported, is_parquet, tmp_path):
    source = build_relation(unsupported)
    if is_parquet:
        (tmp_path / "day=1").mkdir()
        source.write_parquet(str(tmp_path / "day=1" / "0.parquet"))
        source = tmp_path
    with pytest.warns(id3.ID3Warning, match="'unsupported"):
        assert id3.fit(source, "late").to_dict() == EXPECTED_TREE
    with pytest.raises(id3.ID3Error, match="'unsupported"):
        id3.fit(source, "late", features=["unsupported"])
    assert id3.fit(source, "late", exclude="unsupported").to_dict() == EXPECTED_TREE
    assert id3.fit(source, "late", features="size").predict(source).to_list() == [True, False]


def test_a_column_that_is_not_used_is_never_read():
    class Unreadable:
        def __str__(self):
            raise AssertionError

    frame = pd.DataFrame(
        {"size": ["s", "l"], "late": [True, False], "unsupported": [1, Unreadable()]}
    )
    failing = duckdb.sql("SELECT 's' AS size, true AS late, error('read')::INT AS unsupported")
    tree = id3.fit(frame, "late", features=["size"])
    assert (
        tree.to_dict() == id3.fit(frame, "late", exclude=["unsupported"]).to_dict() == EXPECTED_TREE
    )
    assert tree.evaluate(frame).accuracy == tree.evaluate(failing).accuracy == 1
    with pytest.raises(id3.ID3Error, match="Did you mean 'size'"):
        id3.fit(frame, "late", features=["sizes"])


PANDAS_COLUMNS = {
    "pd.cut": pd.cut([1, 9], [0, 5, 10]),
    "labelled bins": pd.cut([1, 9], [0, 5, 10], labels=["low", "high"]),
    "intervals": pd.interval_range(0, 2),
    "integer categories": pd.Categorical([3, 5]),
    "periods": pd.period_range("2024-01", periods=2, freq="M"),
    "sparse": pd.arrays.SparseArray([0.0, 1.5]),
    "nullable": pd.array([1, None], "Int64"),
    "objects with a null": [True, float("nan")],
    "uuids": [uuid.UUID(int=1), uuid.UUID(int=2)],
    "enums": list(enum.Enum("Tier", "a b")),
    "dates and times": [date(2024, 1, 1), datetime(2024, 1, 1, 10)],
    "durations": pd.to_timedelta([1, 2], "D"),
}


@pytest.mark.parametrize("kind", PANDAS_COLUMNS)
def test_what_pandas_users_hold_is_a_feature(kind):
    frame = pd.DataFrame({0: PANDAS_COLUMNS[kind], "late": [True, False]})
    tree = id3.fit(frame, "late")
    assert list(tree.inputs) == ["0"]
    assert tree.predict(frame).to_list() == [True, False]


def test_bins_keep_their_order():
    frame = pd.DataFrame({"age": pd.cut([1, 7, 12, 99], [0, 5, 10, 15])})
    assert id3.scan(frame).collect_schema()["age"] == pl.Enum(["(0, 5]", "(5, 10]", "(10, 15]"])
    assert id3.scan(frame).collect()["age"].to_list() == ["(0, 5]", "(5, 10]", "(10, 15]", None]
    assert_frame_equal(id3.scan(pa.table(frame)).collect(), id3.scan(frame).collect())


def test_mixed_objects_are_read_as_text():
    with pytest.warns(id3.ID3Warning, match="'v' mixes int and str"):
        column = id3.scan(pd.DataFrame({"v": [1, "x", None]})).collect()["v"]
    assert column.to_list() == ["1", "x", None]


def test_strings_with_no_annotation(tmp_path):
    path = tmp_path / "t.parquet"
    table = pa.table({"size": [b"s", "é".encode()], "late": [b"yes", b"no"]})
    pq.write_table(table, path, store_schema=False)
    tree = id3.fit(path, "late")
    assert tree.to_dict() == {"size": {"s": "yes", "é": "no"}}
    assert tree.evaluate(path).accuracy == 1


@pytest.mark.parametrize("file_count", [1, 2])
def test_int96_timestamps_keep_their_years(tmp_path, file_count):
    timestamps = [datetime(1, 1, 1, tzinfo=UTC), datetime(9999, 12, 31, 1, 2, 3, 4, tzinfo=UTC)]
    table = pa.table({"at": timestamps, "box": [{"at": timestamp} for timestamp in timestamps]})
    for part in range(file_count):
        path = tmp_path / f"{part}.parquet"
        pq.write_table(table, path, use_deprecated_int96_timestamps=True, store_schema=False)
    assert id3.scan(tmp_path).collect().to_dicts() == table.to_pylist() * file_count


def test_a_tree_of_naive_times_still_reads_int96(tmp_path):
    rows = pl.DataFrame({"at": [datetime(2024, 1, 1), datetime(2024, 1, 2)], "y": ["a", "b"]})
    path = tmp_path / "t.parquet"
    pq.write_table(rows.to_arrow(), path, use_deprecated_int96_timestamps=True, store_schema=False)
    assert id3.fit(rows.cast({"at": pl.Datetime("ns")}), "y").evaluate(path).accuracy == 1


def test_the_fields_of_a_struct_are_features(tmp_path):
    addresses = [
        {"city": "oslo", "geo": {"lat": 60.0}},
        {"city": "riga", "geo": {"lat": 57.0}},
        None,
    ]
    rows = pl.DataFrame({"address": addresses, "y": ["a", "b", "c"]})
    assert list(id3.fit(rows, "y", features="address").features) == [
        "address.city",
        "address.geo.lat",
    ]
    for feature in ("address.city", "address.geo.lat"):
        id3.fit(rows.to_arrow(), "y", features=[feature]).save(tmp_path / "model.parquet")
        tree = id3.load(tmp_path / "model.parquet")
        scored = tree.apply(rows).collect()
        assert scored.columns == ["address", "y", "prediction", "confidence", "rule_id"]
        assert scored["prediction"].to_list() == ["a", "b", "c"]
        assert rows.select(tree.to_expr()).to_series().to_list() == ["a", "b", "c"]
        assert duckdb.sql(f"SELECT {tree.to_sql()} FROM rows").fetchall() == [(y,) for y in "abc"]
    assert tree.predict({"address.geo.lat": 57.0}).to_list() == ["b"]
    assert '(("address")."geo")."lat"' in tree.to_sql("postgres")
    with pytest.raises(id3.ID3Error, match="struct's field"):
        tree.to_sql("sqlite")


def test_fields_with_names_like_patterns():
    rows = pl.DataFrame(
        {"s": [{"*": "a", "^b$": 1, "b": 1}, {"*": "c", "^b$": 2, "b": 1}], "y": [0, 1]}
    )
    for feature in ("s.*", "s.^b$"):
        assert id3.fit(rows, "y", features=feature).predict(rows).to_list() == [0, 1]


def test_a_name_in_another_letter_case(write):
    path = write("SIZE,ZIP,LATE\ns,007,true\nl,7,false\n")
    tree = id3.fit(path, "late", exclude=["zip"])
    assert (tree.target, list(tree.features)) == ("LATE", ["SIZE"])
    later = write("size,late\nl,false\n", "later.csv")
    assert tree.evaluate(later).accuracy == 1
    assert tree.apply(later).collect().columns[:3] == ["size", "late", "prediction"]
    with pytest.raises(id3.ID3Error, match="'late' is not in the data"):
        id3.fit(write("Late,LATE\na,b\n"), "late")


def test_numeric_and_categorical_say_how_to_read_text(write):
    path = write("sum,rooms,y\n00120,1,a\n00030,2,b\n00200,3,a\n00010,more,b\n")
    tree = id3.fit(path, "y", numeric=["sum"], categorical=["rooms"])
    assert tree.schema == {"sum": pl.Int64, "rooms": pl.String, "y": pl.String}
    assert tree.evaluate(path).accuracy == 1


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ({"outlook": "sunny", "humidity": "high", "windy": None, "tags": [1]}, ["no"]),
        ({"outlook": ["rainy"] * 2, "humidity": [None] * 2, "windy": [True, False]}, ["no", "yes"]),
        ([{"outlook": "rainy", "windy": True}, {"humidity": "high"}], ["no", "yes"]),
    ],
)
def test_dicts_are_a_source(weather, source, expected):
    tree = id3.fit(weather.to_dicts(), "play")
    assert str(tree) == str(id3.fit(weather, "play"))
    assert tree.predict(source).to_list() == expected
    assert tree.apply(source).collect()["prediction"].to_list() == expected
