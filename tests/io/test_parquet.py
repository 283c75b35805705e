"""Parquet and Arrow IPC data sets: partitions, schema evolution and special types."""

import json
from datetime import UTC, date, datetime
from decimal import Decimal
from uuid import UUID

import duckdb
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from polars.testing import assert_frame_equal

from id3_polars import ID3Error, SourceError, fit, scan
from id3_polars._io import ColumnProjection, list_row_groups, scan_row_groups

SALES = pl.DataFrame(
    {
        "n": [1, 2, 3],
        "shop": ["007", "7", None],
        "year": [2023, 2024, 2024],
        "day": [date(2024, 1, 31)] * 3,
    }
)
PARTITION_KEYS = ["shop", "year", "day"]
PARTITION_WRITERS = {
    "polars": lambda path: SALES.write_parquet(path, partition_by=PARTITION_KEYS),
    "pyarrow": lambda path: pq.write_to_dataset(SALES.to_arrow(), path, PARTITION_KEYS),
    "duckdb": lambda path: duckdb.from_arrow(SALES.to_arrow()).write_parquet(
        str(path), partition_by=PARTITION_KEYS
    ),
}


@pytest.mark.parametrize("pattern", ["", "**/*.parquet", "*/*/*/*", "**"])
@pytest.mark.parametrize("writer", PARTITION_WRITERS)
def test_hive_partitions_keep_their_values_and_get_their_types(tmp_path, writer, pattern):
    directory = tmp_path / "run=1" / "sales"
    directory.parent.mkdir()
    PARTITION_WRITERS[writer](directory)
    expected = SALES
    if (directory / "shop=NULL").exists():  # Older DuckDB releases write null this way.
        expected = SALES.with_columns(pl.col("shop").fill_null("NULL"))
    assert_frame_equal(scan(directory / pattern).collect().sort("n"), expected)


def test_dtypes_apply_to_partitions_but_not_to_stored_columns(write, tmp_path):
    write(pl.DataFrame({"n": [1]}), "shop=7/year=2024/0.parquet")
    dtypes = {"n": pl.String, "shop": pl.String, "year": pl.Int16, "absent": pl.Date}
    schema = scan(tmp_path, dtypes=dtypes).collect().schema
    assert schema == {"n": pl.Int64, "shop": pl.String, "year": pl.Int16}
    with pytest.raises(ID3Error, match="'shop' holds '7'"):
        scan(tmp_path, dtypes={"shop": pl.Date})


@pytest.mark.parametrize("values", [["1", "1.0"], ["1", "NA"], ["01-02-2024"]])
def test_partitions_stay_text_rather_than_merge_or_be_guessed(write, tmp_path, values):
    for value in values:
        write(pl.DataFrame({"n": [1]}), f"key={value}/0.parquet")
    assert sorted(scan(tmp_path).collect()["key"]) == values


def test_partitioned_text_files(write, tmp_path):
    write("a,b\nx,1\n", "shop=007/year=2024/0.csv")
    write("a,b\ny,2\n", "shop=7/year=2024/0.csv")
    assert scan(tmp_path).collect().rows() == [("x", 1, "007", 2024), ("y", 2, "7", 2024)]


@pytest.mark.parametrize("pattern", ["", "*", "**/*.parquet"])
def test_marker_files_and_empty_parts_are_ignored(write, tmp_path, pattern):
    write(pl.DataFrame(schema={"shop": pl.Float64, "unused": pl.Int8}), "part-0.parquet")
    write("", "part-1.parquet")
    write(SALES, "part-2.snappy.parquet")
    write(SALES, "_temporary/0/part-3.parquet")
    for name in ("_SUCCESS", ".part-2.snappy.parquet.crc", "README.md"):
        write("notes", name)
    assert_frame_equal(scan(tmp_path / pattern).collect(), SALES)


def test_a_pandas_index_is_not_data(tmp_path):
    pd.DataFrame({"a": [1, 2, 3]}, index=[9, 4, 5]).to_parquet(tmp_path / "t.parquet")
    assert scan(tmp_path / "t.parquet").collect().columns == ["a"]


def test_files_with_different_schemas_are_concatenated_in_order(write, tmp_path):
    old = {"tier": pl.Series(["a"], dtype=pl.Enum(["a"])), "n": pl.Series([1], dtype=pl.Int8)}
    new = {"n": [300], "tier": pl.Series(["b"], dtype=pl.Enum(["b", "a"])), "late": [True]}
    write(pl.DataFrame(old), "0.parquet")
    write(pl.DataFrame(new), "1.parquet")
    pd.DataFrame({"tier": [None], "n": [0.5]}).to_parquet(tmp_path / "2.parquet")
    assert scan(tmp_path).collect().rows() == [("a", 1, None), ("b", 300, True), (None, 0.5, None)]


def test_incompatible_dtypes_name_both_files(write, tmp_path):
    write(pl.DataFrame({"zip": [1]}), "old.parquet")
    write(pl.DataFrame({"zip": ["1"]}), "new.parquet")
    with pytest.raises(SourceError, match=r"'zip' is String in .*new.* but Int64 in .*old"):
        scan(tmp_path)


def test_files_with_one_schema_share_one_scan(write, tmp_path):
    files = [write(SALES, f"{part}.parquet") for part in range(3)]
    assert scan(tmp_path).explain() == pl.scan_parquet(files).explain()


def collect_row_groups(source):
    """Read the source as Spark's workers do."""
    groups = list_row_groups(source, ColumnProjection())
    return scan_row_groups(groups, scan(source).collect_schema()).collect()


def write_arrow_table(table, path, file_format):
    if file_format == "ipc":
        with pa.ipc.new_file(path, table.schema) as writer:
            writer.write_table(table)
    else:
        pq.write_table(table, path, store_schema=file_format == "parquet")


def test_names_that_differ_in_case_between_files_are_one_column(write, tmp_path):
    write(pl.DataFrame({"x": [1], "box": [{"size": 1}]}), "Year=2023/0.parquet")
    write(pl.DataFrame({"X": [2, 3], "BOX": [{"Size": 2}, None]}), "year=2024/0.parquet")
    expected = pl.DataFrame(
        {"x": [1, 2, 3], "box": [{"size": 1}, {"size": 2}, None], "Year": [2023, 2024, 2024]}
    )
    assert_frame_equal(scan(tmp_path).collect(), expected)
    assert_frame_equal(collect_row_groups(tmp_path), expected)


def test_names_that_differ_in_case_within_a_file_stay_distinct(write, tmp_path):
    write(pl.DataFrame({"x": [1], "X": [2]}), "0.parquet")
    write(pl.DataFrame({"X": [3]}), "1.parquet")
    assert scan(tmp_path).collect().to_dict(as_series=False) == {"x": [1, None], "X": [2, 3]}


IDENTIFIER = UUID("12345678-9abc-def0-1234-56789abcdef0")
INSTANT = datetime(2024, 1, 31, 12, tzinfo=UTC)
#: An Arrow array with one value, and the value that is expected in Polars.
SPECIAL_TYPES = {
    "uuid": (pa.array([IDENTIFIER.bytes], pa.uuid()), str(IDENTIFIER)),
    "wide decimal": (pa.array([Decimal("1.25")], pa.decimal256(50, 2)), 1.25),
    "narrow decimal": (pa.array([Decimal("0.10")], pa.decimal256(20, 2)), Decimal("0.10")),
    "+05:30": (pa.array([INSTANT], pa.timestamp("us", "+05:30")), INSTANT),
    "-03:00": (pa.array([INSTANT], pa.timestamp("us", "-03:00")), INSTANT),
    "Z": (pa.array([INSTANT], pa.timestamp("us", "Z")), INSTANT),
}


@pytest.mark.parametrize("file_format", ["parquet", "parquet without Arrow schema", "ipc"])
@pytest.mark.parametrize("type_name", SPECIAL_TYPES)
def test_types_that_polars_lacks_are_read(tmp_path, capfd, type_name, file_format):
    array, expected = SPECIAL_TYPES[type_name]
    values = pa.concat_arrays([array, pa.nulls(1, array.type)])
    nested = pa.StructArray.from_arrays([values], ["value"])
    table = pa.table({"value": values, "nested": nested, "label": ["a", "b"]})
    write_arrow_table(table, tmp_path / "table", file_format)
    expected_rows = [(expected, {"value": expected}, "a"), (None, {"value": None}, "b")]
    assert scan(tmp_path).collect().rows() == expected_rows
    assert scan(table).collect().rows() == expected_rows
    assert "panicked" not in capfd.readouterr().err


def test_a_uuid_is_a_categorical_feature_beside_an_unused_wide_decimal(tmp_path):
    identifiers = [UUID(int=1), UUID(int=2)]
    table = pa.table(
        {
            "shop": pa.array([identifier.bytes for identifier in identifiers] * 10, pa.uuid()),
            "amount": pa.array([Decimal(10) ** 45] * 20, pa.decimal256(50, 0)),
            "late": [True, False] * 10,
        }
    )
    pq.write_table(table, tmp_path / "0.parquet")
    tree = fit(tmp_path, "late", features=["shop"])
    assert tree.to_dict() == {"shop": {str(identifiers[0]): True, str(identifiers[1]): False}}


@pytest.mark.parametrize("int96_index", [0, 1])
@pytest.mark.parametrize(
    ("time_zone", "writer"),
    [("UTC", "spark"), ("UTC", "pyarrow"), (None, "pyarrow"), ("Europe/Oslo", "pyarrow")],
)
def test_int96_and_microsecond_files_are_one_column(tmp_path, int96_index, time_zone, writer):
    instants = pa.array([INSTANT, datetime(2999, 1, 1, tzinfo=UTC)], pa.timestamp("us", time_zone))
    table = pa.table({"at": instants})
    spark_schema = {"type": "struct", "fields": [{"name": "at", "type": "timestamp"}]}
    for index in range(2):
        is_int96 = index == int96_index
        with pq.ParquetWriter(
            tmp_path / f"{index}.parquet",
            table.schema,
            use_deprecated_int96_timestamps=is_int96,
            store_schema=writer == "pyarrow" and not is_int96,
        ) as parquet_writer:
            parquet_writer.write_table(table)
            if writer == "spark":
                parquet_writer.add_key_value_metadata(
                    {"org.apache.spark.sql.parquet.row.metadata": json.dumps(spark_schema)}
                )
    expected = pl.concat([pl.DataFrame(table)] * 2)
    assert_frame_equal(scan(tmp_path).collect(), expected)
    assert_frame_equal(collect_row_groups(tmp_path), expected)
