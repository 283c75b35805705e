"""Sources, temporary files, progress and depth."""

import logging
import os
import resource
import signal
import subprocess
import sys

import duckdb
import polars as pl
import psutil
import pytest
from polars.testing import assert_frame_equal

import id3_polars as id3
from tests.tables import make_orders

SMALL_MEMORY = {"memory_limit": "1KB"}


def list_open_files(directory):
    descriptors = range(psutil.Process().num_fds() + 64)
    links = (f"/proc/self/fd/{descriptor}" for descriptor in descriptors)
    return [link for link in links if os.path.realpath(link).startswith(str(directory))]


def test_all_source_types_give_same_tree(tmp_path):
    table = make_orders(300)
    table.write_parquet(tmp_path / "one.parquet")
    table.write_parquet(tmp_path / "hive", partition_by="port")
    table.write_csv(tmp_path / "one.csv")
    table.write_ndjson(tmp_path / "one.ndjson")
    table.write_ipc(tmp_path / "one.arrow")
    sources = [
        table.lazy(),
        table.to_arrow(),
        table.to_arrow().to_reader(),
        table.to_pandas(),
        duckdb.read_parquet(str(tmp_path / "one.parquet")),
        tmp_path / "hive",
        f"{tmp_path}/hive/*/*.parquet",
        *tmp_path.glob("one.*"),
    ]
    features = table.columns[:-1]
    expected = id3.fit(table, "late").rules()
    for source in sources:
        rules = id3.fit(source, "late", features=features).rules()
        assert_frame_equal(rules, expected, check_exact=True)


def test_query_runs_once_for_selected_columns_only(fit):
    batch_lengths = []

    def record_length(values):
        batch_lengths.append(len(values))
        return values

    def instrument_column(name):
        return pl.col(name).map_batches(record_length, pl.self_dtype(), is_elementwise=True)

    query = make_orders(100).lazy().with_columns(instrument_column("kg"), instrument_column("gift"))
    assert fit(query, "late", features=["port", "kg"], prune=False).depth > 3
    assert sum(batch_lengths) == 100


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"prune": False},
        {"max_bins": 16},
        {"criterion": "gain_ratio", "group_values": True, "prune": True},
    ],
)
def test_spilling_to_disk_does_not_change_tree(tmp_path, options):
    table = make_orders(110_000)
    table.reverse().write_parquet(path := tmp_path / "orders.parquet", row_group_size=9_000)
    in_memory = id3.fit(table, "late", max_depth=5, **options)
    on_disk = id3.fit(path, "late", max_depth=5, **options, **SMALL_MEMORY)
    assert_frame_equal(on_disk.rules(), in_memory.rules(), check_exact=True)


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize("error_type", [None, KeyboardInterrupt, RuntimeError])
def test_temporary_files_are_private_and_removed(tmp_path, monkeypatch, caplog, error_type):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    modes = []

    def record_file_modes(record):
        if record.getMessage().startswith("depth 1"):
            modes.extend(os.stat(link).st_mode & 0o077 for link in list_open_files(tmp_path))  # noqa: PTH116
            if error_type:
                raise error_type
        return True

    caplog.set_level(logging.INFO, "id3_polars")
    monkeypatch.setattr(caplog.handler, "filters", [record_file_modes])
    with pytest.raises(error_type) if error_type else caplog.at_level(logging.INFO):
        id3.fit(make_orders(100), "late", **SMALL_MEMORY)
    assert modes == [0]
    assert list_open_files(tmp_path) == list(tmp_path.iterdir()) == []


def test_error_names_file_that_changes_while_read(tmp_path, monkeypatch, caplog):
    make_orders(50).write_parquet(path := tmp_path / "orders.parquet")

    def replace_file(record):
        make_orders(60).write_parquet(tmp_path / "new")
        (tmp_path / "new").replace(path)

    caplog.set_level(logging.DEBUG, "id3_polars")
    monkeypatch.setattr(caplog.handler, "filters", [replace_file])
    with pytest.raises(id3.SourceError, match=r"orders\.parquet changed while it was read"):
        id3.fit(path, "late")


def test_full_disk_error_names_directory(tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    table = make_orders(1_000)
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    assert signal.getsignal(signal.SIGXFSZ) == signal.SIG_IGN
    resource.setrlimit(resource.RLIMIT_FSIZE, (100, limits[1]))
    try:
        with pytest.raises(id3.ID3Error, match=f"temporary files in {tmp_path}.*TMPDIR"):
            id3.fit(table, "late", **SMALL_MEMORY)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


def test_progress_is_drawn_on_request_and_silent_in_a_pipe(capsys, weather, monkeypatch):
    monkeypatch.setattr("id3_polars._core.progress._BAR_DELAY_SECONDS", 0)
    id3.fit(weather, "play")
    assert capsys.readouterr() == ("", "")
    id3.fit(weather, "play", progress=True)
    assert "depth 1: 2 open nodes" in capsys.readouterr().err
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    id3.fit(weather, "play")
    assert "depth 1: 2 open nodes" in capsys.readouterr().err


def test_thread_count_does_not_change_tree(tmp_path):
    make_orders(2_000).write_parquet(path := tmp_path / "orders.parquet")
    script = (
        f"import id3_polars as id3; print(id3.fit({str(path)!r}, 'late').rules('wide').write_csv())"
    )
    output = subprocess.check_output(
        [sys.executable, "-c", script], env=os.environ | {"POLARS_MAX_THREADS": "5"}, text=True
    )
    assert output.strip() == id3.fit(path, "late").rules("wide").write_csv().strip()


def test_tree_of_depth_2000_is_saved_and_exported(tmp_path):
    table = pl.select(x=pl.int_range(2_001), y=pl.int_range(2_001) % 2)
    id3.fit(table, "y", prune=False).save(tmp_path / "deep.parquet")
    tree = id3.load(tmp_path / "deep.parquet")
    assert tree.depth == 2_000
    assert tree.predict(table).to_list() == table["y"].to_list()
    assert tree.rules()["conditions"].list.len().max() == 2
    assert tree.to_text().count("→") == 2_001
    assert "not shown" in str(tree)
    assert tree.to_dict()["x"]["<= 0"] == 0
