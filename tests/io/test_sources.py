"""Paths, directories and globs: every data file is read, or named in a warning or an error."""

import bz2
import gzip
import lzma
import zipfile

import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from polars.testing import assert_frame_equal

from id3_polars import ID3Error, ID3Warning, SourceError, fit, scan
from id3_polars._io import list_local_files, translate_read_errors

TABLE = pl.DataFrame({"port": ["oslo", "riga", None], "kg": [1.5, None, 3.0], "n": [1, 2, 3]})
WRITERS = {
    "t.parquet": TABLE.write_parquet,
    "T.PARQUET": TABLE.write_parquet,
    "t.arrow": TABLE.write_ipc,
    "t.csv": TABLE.write_csv,
    "T.TSV": lambda path: TABLE.write_csv(path, separator="\t"),
    "t.csv.gz": lambda path: path.write_bytes(gzip.compress(TABLE.write_csv().encode())),
    "t.ndjson": TABLE.write_ndjson,
}


@pytest.mark.parametrize("name", WRITERS)
def test_a_file_a_directory_a_glob_and_a_list(tmp_path, name):
    directory = tmp_path / "my data [1]"
    directory.mkdir()
    files = [directory / f"a[1]{name}", directory / f"b {name}"]
    for file in files:
        WRITERS[name](file)
    assert_frame_equal(scan(files[0]).collect(), TABLE)
    for source in (directory, f"{directory}/*{name}", files):
        assert_frame_equal(scan(source).collect(), pl.concat([TABLE, TABLE]))
        assert list_local_files(source) == files


def test_the_home_directory(write, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    write(TABLE, "t.parquet")
    assert_frame_equal(scan("~/t.parquet").collect(), TABLE)


def test_a_file_url_is_a_path(write):
    path = write("a;b,c\nx;y,z\n", "my table.csv")
    assert scan(path.as_uri(), separator=";").collect().rows() == [("x", "y,z")]
    assert scan(path.as_uri(), separator=",").collect().rows() == [("x;y", "z")]


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (None, "this NoneType"),
        ({"a": [1], "b": [1, 2]}, "differ in length"),
        ([], "empty list"),
        ([[1, 2]], "this list|column_names"),
        ("", "path is empty"),
        ("absent.parquet", "absent.parquet does not exist"),
        ("absent/*.csv", "no data files"),
        (pl.Series([1]), "this Series"),
        (pd.DataFrame([[1, 2]], columns=["a", "a"]), "two columns named 'a'"),
    ],
)
def test_invalid_sources_are_rejected(source, message):
    with pytest.raises(ID3Error, match=message):
        scan(source)


def test_mixed_formats_are_rejected(write, tmp_path):
    write(TABLE, "a.parquet")
    write("a,b\n1,2\n", "b.csv")
    with pytest.raises(SourceError, match=r"mixes Parquet .* and CSV"):
        scan(tmp_path)


def test_a_truncated_file_is_named(write, tmp_path):
    write(TABLE, "a.parquet")
    damaged_file = write(TABLE, "b.parquet")
    damaged_file.write_bytes(damaged_file.read_bytes()[:-20])
    with pytest.raises(SourceError, match=r"b\.parquet as Parquet.*write it again"):
        scan(tmp_path)


def test_a_truncated_gzip_file(tmp_path):
    (tmp_path / "t.csv.gz").write_bytes(gzip.compress(b"a,b\nx,1\n")[:-6])
    with pytest.raises(ID3Error, match=r"t\.csv\.gz: Truncated"):
        scan(tmp_path / "t.csv.gz")


def test_damage_found_while_collecting_is_traced_to_its_file(write, tmp_path):
    offset_times = pa.array([0], pa.timestamp("us", "+05:30"))  # Polars alone cannot open this.
    pq.write_table(pa.table({"at": offset_times}), tmp_path / "0.parquet")
    write(TABLE, "a.parquet")
    damaged_file = write(TABLE, "b.parquet")
    damaged_file.write_bytes(b"PAR1" + b"\xff" * 60 + damaged_file.read_bytes()[64:])
    lazy = scan(tmp_path)
    with (
        pytest.raises(SourceError, match=r"b\.parquet as Parquet"),
        translate_read_errors(tmp_path),
    ):
        lazy.collect()


def test_a_lazy_frame_over_a_missing_file(tmp_path):
    lazy = pl.scan_parquet(tmp_path / "gone.parquet")
    with pytest.raises(SourceError, match=r"gone\.parquet"), translate_read_errors(lazy):
        lazy.collect()


def test_library_errors_are_not_translated():
    with pytest.raises(ID3Error, match=r"^original message$"), translate_read_errors("t.parquet"):
        raise ID3Error("original message")


@pytest.mark.parametrize("name", ["cars.data", "cars", "cars.txt"])
@pytest.mark.parametrize("writer", ["parquet", "ipc", "csv", "ndjson", "json"])
def test_an_unknown_extension_is_detected_by_content(tmp_path, name, writer):
    getattr(TABLE, f"write_{writer}")(tmp_path / name)
    assert_frame_equal(scan(tmp_path / name).collect(), TABLE)


def test_a_file_of_another_format_is_rejected(tmp_path):
    with zipfile.ZipFile(tmp_path / "t.zip", "w") as archive:
        archive.writestr("t.csv", TABLE.write_csv())
    TABLE.write_avro(tmp_path / "t.avro")
    for path in tmp_path.iterdir():
        with pytest.raises(SourceError, match=r"is not Parquet, .* or text"):
            scan(path)


def test_links_to_files_and_directorys(write, tmp_path):
    real = write(TABLE, "real/0.parquet")
    (tmp_path / "t").mkdir()
    (tmp_path / "t" / "directory").symlink_to(real.parent)
    (tmp_path / "t" / "file.parquet").symlink_to(real)
    assert scan(tmp_path / "t").collect().height == 2 * TABLE.height
    assert scan(tmp_path / "t" / "directory").collect().height == TABLE.height


def test_a_list_of_values_shows_how_to_predict_one_row():
    tree = fit({"sky": ["Sunny", "Rain"], "play": [True, False]}, "play")
    with pytest.raises(
        SourceError, match=r"'Sunny' was not found\. To predict one row, pass a dict"
    ):
        tree.predict(["Sunny", "Hot"])


@pytest.mark.parametrize("pattern", ["", "*"])
@pytest.mark.parametrize(("extension", "writer"), [("csv", "write_csv"), ("jsonl", "write_ndjson")])
def test_compressed_files_in_a_directory_are_read(tmp_path, pattern, extension, writer):
    content = getattr(TABLE, writer)().encode()
    files = {
        f"a.{extension}": content,
        f"b.{extension}.bz2": bz2.compress(content),
        f"c.{extension.upper()}.GZ": gzip.compress(content),
        f"d.{extension}.xz": lzma.compress(content),
        f"e.{extension}.zstd": pa.compress(content, "zstd", asbytes=True),
        f"f.{extension}.lz4": pa.compress(content, "lz4", asbytes=True),
    }
    for name, compressed in files.items():
        (tmp_path / name).write_bytes(compressed)
    assert_frame_equal(scan(tmp_path / pattern).collect(), pl.concat([TABLE] * len(files)))


def test_parquet_files_are_read_under_every_writers_suffix(write, tmp_path):
    names = ["a.parquet", "b.c000", "c.parquet.gzip", "d.parquet.snappy", "000000_0", "f.c000.zstd"]
    for name in names:
        write(TABLE, name)
    assert_frame_equal(scan(tmp_path).collect(), pl.concat([TABLE] * len(names)))


def test_sparks_json_parts_are_read(write, tmp_path):
    write(TABLE.write_ndjson(), "part-00000-c000.json")
    assert_frame_equal(scan(tmp_path).collect(), TABLE)


@pytest.mark.parametrize("name", ["b.txt", "b.json", "b.dat", "b.zip", "b.xlsx", "b.csv.bak"])
def test_a_skipped_file_is_named(write, tmp_path, name):
    write(TABLE.write_csv(), name)
    with pytest.raises(SourceError, match=f"no data files .*{name}"):
        scan(tmp_path)
    write(TABLE.write_csv(), "a.csv")
    write("Notes", "README")
    with pytest.warns(ID3Warning, match=f"^skipped '[^']*{name}': ") as warnings:
        assert_frame_equal(scan(tmp_path).collect(), TABLE)
    assert len(warnings) == 1


@pytest.mark.parametrize("name", ["b.avro", "b.csv.snappy"])
def test_an_unreadable_data_file_in_a_directory_is_an_error(write, tmp_path, name):
    write(TABLE.write_csv(), "a.csv")
    if name.endswith(".avro"):
        TABLE.write_avro(tmp_path / name)
    else:
        (tmp_path / name).write_bytes(pa.compress(TABLE.write_csv().encode(), "snappy"))
    with pytest.raises(SourceError, match=f"{name} is not Parquet"):
        scan(tmp_path)
