"""The command line among pipes, signals and spreadsheets."""

import os
import signal
import subprocess
from pathlib import Path

import polars as pl
import pytest

import id3_polars as id3
from tests.cli.helpers import COMMAND


@pytest.fixture(autouse=True)
def _write_cyrillic_model(directory):
    rows = pl.DataFrame({"город": ["Омск", "Пермь"], "=1+1": "=A1", "'=1+1": "'=A1", "y": [0, 1]})
    rows.write_parquet("rows.parquet")
    id3.fit(rows, "y").save("model.parquet")


def run_process(line, **settings):
    settings = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE} | settings
    return subprocess.run([*COMMAND, *line.split()], encoding="utf-8", **settings)


@pytest.mark.parametrize(
    ("command", "expected"), [("rank", "город"), ("fit", "├─ город = Омск → 0")]
)
def test_a_pipe_with_a_windows_code_page_gets_utf8(command, expected):
    result = run_process(
        f"{command} rows.parquet -t y", env=os.environ | {"PYTHONIOENCODING": "cp1252"}
    )
    assert expected in result.stdout


def test_a_model_can_come_through_a_pipe():
    command = [*COMMAND, "diff", "/dev/stdin", "model.parquet", "--check"]
    result = subprocess.run(command, input=Path("model.parquet").read_bytes(), capture_output=True)
    assert (result.returncode, result.stderr) == (0, b"")


def test_an_interrupt_is_not_a_difference():
    os.mkfifo("slow.parquet")
    with subprocess.Popen(
        [*COMMAND, "diff", "slow.parquet", "model.parquet", "--check"],
        stderr=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        writer = os.open("slow.parquet", os.O_WRONLY)  # returns once the command is reading
        process.send_signal(signal.SIGINT)
        os.close(writer)
        assert (process.wait(), process.stderr.read().strip()) == (130, b"")


@pytest.mark.parametrize("line", ["fit rows.parquet -t y", "predict model.parquet rows.parquet"])
def test_standard_output_that_is_closed_or_read_only(line):
    with open(os.devnull) as read_only:  # noqa: PTH123
        failures = [
            run_process(line, preexec_fn=lambda: os.close(1)),
            run_process(line, stdout=read_only),
        ]
    for result in failures:
        assert (result.returncode, result.stderr.count("\n")) == (2, 1)
        assert result.stderr.startswith("error: ") and "standard output" in result.stderr


def test_formula_escaping_keeps_cells_distinct():
    header, row, _ = run_process("predict model.parquet rows.parquet").stdout.splitlines()
    assert (header.split(",")[1:3], row.split(",")[1:3]) == (["'=1+1", "''=1+1"], ["'=A1", "''=A1"])


def test_a_workbook_in_and_out():
    pl.DataFrame([["s", "a"], ["l", "b"]], orient="row").write_excel(
        "book.xlsx", "rows", include_header=False
    )
    result = run_process("fit book.xlsx --sheet rows --no-header -t COLUMN_2 --rules rules.xlsx")
    assert "column_1 = s → a" in result.stdout
    assert pl.read_excel("rules.xlsx")["prediction"].to_list()[:2] == ["b", "a"]
