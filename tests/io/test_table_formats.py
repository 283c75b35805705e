"""A table format is read through its log or rejected, and never scanned as plain files."""

import json
import shutil
import struct
from base64 import z85encode
from uuid import UUID

import polars as pl
import pytest
from deltalake import write_deltalake
from polars.testing import assert_frame_equal
from pyiceberg.catalog.sql import SqlCatalog
from pyroaring import BitMap64

import id3_polars as id3

DELETED_ROWS = pl.DataFrame({"shop": ["a", "b"], "late": [True, False]})
LIVE_ROWS = pl.DataFrame({"shop": ["a", "b"], "late": [False, True]})


def create_delta_table(directory):
    write_deltalake(directory / "t", DELETED_ROWS, partition_by="shop")
    write_deltalake(directory / "t", LIVE_ROWS, mode="overwrite")
    return directory / "t"


def commit_iceberg_table(directory):
    catalog = SqlCatalog("c", uri="sqlite:///:memory:", warehouse=directory.as_uri())
    catalog.create_namespace("db")
    table = catalog.create_table("db.t", DELETED_ROWS.to_arrow().schema, (directory / "t").as_uri())
    table.append(DELETED_ROWS.to_arrow())
    table.overwrite(LIVE_ROWS.to_arrow())
    catalog.engine.dispose()
    return table


def create_iceberg_table(directory):
    """Create a table with a version hint, as a writer with no catalog does."""
    metadata_name = commit_iceberg_table(directory).metadata_location.rpartition("/")[2]
    (directory / "t/metadata/version-hint.text").write_text(metadata_name)
    return directory / "t"


@pytest.fixture(params=[create_delta_table, create_iceberg_table])
def table(request, tmp_path):
    return request.param(tmp_path)


def test_a_directory_gives_the_live_rows(table, monkeypatch):
    monkeypatch.chdir(table.parent)
    for source in (table, "t", "t/", table.as_uri()):
        assert_frame_equal(id3.scan(source).collect().sort("shop"), LIVE_ROWS)
    tree = id3.fit(table, "late")
    assert tree.to_dict() == {"shop": {"a": False, "b": True}}
    assert tree.evaluate(table).accuracy == 1


def test_the_data_files_of_a_table_are_rejected(table):
    files = sorted(table.rglob("*.parquet"))
    for source in (table / "**/*.parquet", files, files[0], files[0].parent, table.parent):
        with pytest.raises(id3.SourceError, match=f"table {table}, which may hold deleted rows"):
            id3.fit(source, "late")


@pytest.mark.parametrize("failed_version", [None, "00002", "00003"])
def test_an_iceberg_table_with_no_version_hint_needs_its_catalog(tmp_path, failed_version):
    table = commit_iceberg_table(tmp_path)
    metadata = tmp_path / "t/metadata"
    _, before_overwrite, current_file = sorted(metadata.glob("*.metadata.json"))
    if failed_version:
        shutil.copy(before_overwrite, metadata / f"{failed_version}-failed.metadata.json")
    with pytest.raises(id3.SourceError, match=r"only its catalog.*metadata\.json.*scan_iceberg"):
        id3.scan(tmp_path / "t")
    for source in (current_file, table.metadata_location, pl.scan_iceberg(table)):
        assert_frame_equal(id3.scan(source).collect(), LIVE_ROWS)
        assert id3.fit(source, "late").to_dict() == {"shop": {"a": False, "b": True}}


def test_a_link_into_a_table_is_rejected(table, tmp_path_factory):
    link = tmp_path_factory.mktemp("links") / "latest"
    link.symlink_to(next(table.rglob("*.parquet")).parent)
    with pytest.raises(id3.SourceError, match="deleted rows"):
        id3.scan(link)


@pytest.mark.parametrize("hint", ["1\n", "v1", "v1.metadata.json"])
def test_the_iceberg_version_hint_outranks_a_failed_commit(tmp_path, hint):
    table = create_iceberg_table(tmp_path)
    metadata = table / "metadata"
    _, before_overwrite, after_overwrite = sorted(metadata.glob("*.metadata.json"))
    after_overwrite.rename(metadata / "v1.metadata.json")
    before_overwrite.rename(metadata / "v2.metadata.json")
    (metadata / "version-hint.text").write_text(hint)
    assert_frame_equal(id3.scan(table).collect(), LIVE_ROWS)


@pytest.mark.parametrize("hint", ["7", "", "latest"])
def test_an_iceberg_version_hint_that_matches_no_file_is_rejected(tmp_path, hint):
    table = create_iceberg_table(tmp_path)
    (table / "metadata/version-hint.text").write_text(hint)
    with pytest.raises(id3.SourceError, match=f"version-hint.text holds '{hint}'"):
        id3.scan(table)


#: For each format: two data files, its other files, and a part of the remedy.
UNSUPPORTED_LAYOUTS = {
    "Hudi": (
        ["p=1/f1_0-1-1_20240101.parquet", "p=1/f1_0-2-2_20240102.parquet"],
        [".hoodie/hoodie.properties"],
        'format."hudi"',
    ),
    "Paimon": (
        ["bucket-0/data-a-0.parquet", "bucket-0/data-b-0.parquet"],
        ["snapshot/snapshot-1", "snapshot/LATEST", "schema/schema-0"],
        'format."paimon"',
    ),
    "Hive ACID": (
        ["base_0000001/000000_0", "delta_0000002_0000002_0000/000000_0"],
        [],
        "export it from Hive",
    ),
    "Spark Structured Streaming": (
        ["part-0.parquet", "part-1.parquet"],
        ["_spark_metadata/0"],
        "spark.read",
    ),
    "Databricks transactional commit": (
        ["part-00000-tid-11-a-c000.parquet", "part-00000-tid-22-b-c000.parquet"],
        ["_started_11", "_committed_11", "_started_22"],
        "on Databricks",
    ),
    "Lance": (["data/a.lance", "data/b.lance"], ["_versions/1.manifest"], "lance.dataset"),
    "DuckLake": (
        [f"ducklake-{UUID(int=1)}.parquet", f"ducklake-{UUID(int=2)}-delete.parquet"],
        [],
        "attach its catalog",
    ),
}


@pytest.mark.parametrize("name", UNSUPPORTED_LAYOUTS)
def test_other_table_formats_are_rejected_with_a_remedy(write, tmp_path, name):
    data_names, log_names, remedy = UNSUPPORTED_LAYOUTS[name]
    files = [write(LIVE_ROWS, f"region=eu/{data_name}") for data_name in data_names]
    for log_name in log_names:
        write("{}", f"region=eu/{log_name}")
    write(LIVE_ROWS, "region=asia/0.parquet")
    table = tmp_path / "region=eu"
    for source in (table, table / "**", files, files[1], tmp_path):
        with pytest.raises(id3.SourceError, match=f"{name} table {table},.*{remedy}"):
            id3.scan(source)


def test_a_streaming_sink_of_csv_files_is_rejected(write, tmp_path):
    write(LIVE_ROWS.write_csv(), "part-0.csv")
    write("v1", "_spark_metadata/0")
    with pytest.raises(id3.SourceError, match="Structured Streaming"):
        id3.scan(tmp_path / "*.csv")


def test_directories_that_only_resemble_a_table_are_read(write, tmp_path):
    directories = ["snapshot", "schema", "metadata", "base_20240101", "delta_20240101_20240102"]
    for directory in directories:
        write(LIVE_ROWS, f"{directory}/part-00000-tid-11-a-c000.parquet")
        write("{}", f"{directory}/_committed_11")
    assert id3.scan(tmp_path).collect().height == len(directories) * LIVE_ROWS.height


def test_delta_deletion_vectors_are_applied(tmp_path):
    rows = pl.DataFrame({"n": range(6)})
    write_deltalake(tmp_path, rows, configuration={"delta.enableDeletionVectors": "true"})
    log_directory = tmp_path / "_delta_log"
    actions = map(json.loads, (log_directory / f"{0:020}.json").read_text().splitlines())
    added_file = next(action["add"] for action in actions if "add" in action)
    # An inline deletion vector of the Delta protocol: a magic number, then a Roaring bitmap.
    vector = struct.pack("<I", 1681511377) + BitMap64([1, 4]).serialize()
    descriptor = {
        "storageType": "i",
        "pathOrInlineDv": z85encode(vector + bytes(-len(vector) % 4)).decode(),
        "sizeInBytes": len(vector),
        "cardinality": 2,
    }
    commit = [
        {"remove": {"path": added_file["path"], "dataChange": True, "deletionTimestamp": 1}},
        {"add": added_file | {"deletionVector": descriptor}},
    ]
    (log_directory / f"{1:020}.json").write_text("\n".join(map(json.dumps, commit)))
    assert id3.scan(tmp_path).collect()["n"].to_list() == [0, 2, 3, 5]
