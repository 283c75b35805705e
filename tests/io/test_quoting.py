"""Every line of a CSV file is a row, part of a multi-line cell, or named in an error."""

import csv
import os
import random
import subprocess
import sys
import warnings
from functools import partial

import duckdb
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import id3_polars as id3

FRAGMENTS = ["a", "b c", '"', '""', "\\", '\\"', ",", ";", "\t", "|", "'", "\n", "\r\n", "é"]
SEEDS = range(25)


def generate_table(seed):
    generator = random.Random(seed)
    row_count = generator.choice([3, 20, 250])
    probability = generator.choice([0.02, 0.3, 1])

    def generate_cell():
        if generator.random() > probability:
            return "plain"
        # Spark trims cells as it writes them, and `scan` as it reads them.
        return "".join(generator.choices(FRAGMENTS, k=generator.randint(1, 4))).strip() or "x"

    columns = {name: [generate_cell() for _ in range(row_count)] for name in ("left", "right")}
    return pl.DataFrame(columns).insert_column(1, pl.Series("id", map(str, range(row_count))))


def write_with_csv_module(table, path, **settings):
    with path.open("w", newline="", encoding="utf-8") as stream:
        csv.writer(stream, **settings).writerows([table.columns, *table.rows()])


WRITERS = {
    **{name: partial(write_with_csv_module, dialect=name) for name in csv.list_dialects()},
    "semicolons": partial(write_with_csv_module, delimiter=";", quoting=csv.QUOTE_NONNUMERIC),
    "backslashes": partial(
        write_with_csv_module, doublequote=False, escapechar="\\", quoting=csv.QUOTE_ALL
    ),
    "pandas": lambda table, path: table.to_pandas().to_csv(path),
    "polars": lambda table, path: table.write_csv(path, separator="|"),
    "duckdb": lambda table, path: duckdb.from_arrow(table.to_arrow()).write_csv(str(path)),
}


def assert_round_trip(path, table, *, may_keep_escapes=False):
    """Assert that every cell is exact, or that a warning says why backslashes may not be."""
    with warnings.catch_warnings(record=True) as ambiguities:
        warnings.filterwarnings("always", ".*every backslash in a quoted cell is doubled")
        actual = id3.scan(path, infer=()).collect()
    if ambiguities and may_keep_escapes:
        actual = actual.select(pl.all().str.replace_all("\\\\", "\\", literal=True))
    assert_frame_equal(actual, table)


@pytest.mark.parametrize("writer", WRITERS)
def test_every_cell_survives_a_round_trip(tmp_path, writer):
    for seed in SEEDS:
        table = generate_table(seed)
        path = tmp_path / f"{seed}.csv"
        WRITERS[writer](table, path)
        assert_round_trip(path, table, may_keep_escapes=writer == "backslashes")


@pytest.mark.spark
def test_every_cell_survives_a_round_trip_through_spark(tmp_path):
    """Spark runs in a process of its own, so that it shares no session with other tests."""
    seeds = SEEDS[:10]  # each costs a Spark job
    for seed in seeds:
        generate_table(seed).write_parquet(tmp_path / f"{seed}.parquet")
    script = f"""
from pyspark.sql import SparkSession
spark = (
    SparkSession.builder.master("local[1]")
    .config("spark.driver.host", "127.0.0.1")
    .config("spark.driver.bindAddress", "127.0.0.1")
    .config("spark.ui.enabled", "false")
    .getOrCreate()
)
for seed in {seeds}:
    spark.read.parquet(f"{{seed}}.parquet").write.csv(str(seed), header=True)
spark.stop()
"""
    environment = os.environ | {"SPARK_LOCAL_IP": "127.0.0.1"}
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, env=environment, check=True)
    for seed in seeds:
        assert_round_trip(tmp_path / str(seed), generate_table(seed))


@pytest.mark.parametrize("quoting", [csv.QUOTE_NONE, csv.QUOTE_MINIMAL])
def test_escapes_outside_quotes_lose_no_row(tmp_path, quoting):
    for seed in SEEDS:
        table = generate_table(seed)
        path = tmp_path / f"{seed}.csv"
        write_with_csv_module(table, path, quoting=quoting, doublequote=False, escapechar="\\")
        try:
            assert id3.scan(path, infer=()).collect()["id"].to_list() == table["id"].to_list()
        except id3.SourceError as error:
            assert "line " in str(error)
        except id3.ID3Warning as warning:
            assert "the header lacks one name" in str(warning)


def test_backslash_escapes_that_start_late(write):
    text = "n,item,path\n" + "1,tea,C:\\data\n" * 300 + '2,"pizza 12\\"","a,\\\\b"\n' * 2
    rows = id3.scan(write(text)).collect().rows()
    assert rows == [(1, "tea", "C:\\data")] * 300 + [(2, 'pizza 12"', "a,\\b")] * 2


@pytest.mark.parametrize(
    ("name", "meaning", "expected"),
    [
        ("part-00000-5f1e-c000.csv", "one backslash", "a,\\b"),
        ("table.csv", "two backslashes", "a,\\\\b"),
    ],
)
def test_doubled_backslashes_with_no_escaped_quote_are_ambiguous(write, name, meaning, expected):
    path = write('note,path\n"a,\\\\b",C:\\data\n', name)
    with pytest.warns(id3.ID3Warning, match=f"{name}.*read as {meaning}.*quote_char"):
        assert id3.scan(path).collect().rows() == [(expected, "C:\\data")]
    assert id3.scan(path, quote_char='"').collect().rows() == [(expected, "C:\\data")]


@pytest.mark.parametrize("cell", ["\\\\server\\share", 'a\\\\b "c"'])
def test_a_single_backslash_or_a_doubled_quote_shows_standard_csv(write, cell):
    table = pl.DataFrame({"path": [cell], "y": ["x"]})
    path = write(table.write_csv(quote_style="always"), "part-00000-5f1e-c000.csv")
    assert_frame_equal(id3.scan(path).collect(), table)


def test_a_backslash_before_a_closing_quote_is_kept(write):
    rows = id3.scan(write('path,n\n"C:\\",1\n"D:\\\\x\\",2\n')).collect().rows()
    assert rows == [("C:\\", 1), ("D:\\\\x\\", 2)]


@pytest.mark.parametrize(
    ("first", "second", "distance"),
    [('"', '"', 100), ('"', '"', 1), ('"big', '7"', 100), ('"', "p", 1), ('"Hi" there', "p", 1)],
)
@pytest.mark.parametrize("template", ["{index},{cell},x\n", "{index},x,{cell}\n"])
def test_stray_quotes_are_refused_with_their_line(write, template, first, second, distance):
    cells = ["p"] * 300
    cells[50] = first
    cells[50 + distance] = second
    lines = [template.format(index=index, cell=cell) for index, cell in enumerate(cells)]
    path = write("n,a,b\n" + "".join(lines))
    with pytest.raises(id3.SourceError, match=r"line 52\b.*quote_char"):
        id3.scan(path)
    rows = id3.scan(path, quote_char=None, infer=()).collect().rows()
    assert rows == [tuple(line.strip().split(",")) for line in lines]


def test_an_explicit_quote_char_confirms_a_multi_line_cell(write):
    path = write('n,note\n1,"\n2,"\n3,x\n')
    with pytest.raises(id3.SourceError, match="quote_char"):
        id3.scan(path)
    assert id3.scan(path, quote_char='"', infer="n").collect().rows() == [(1, "2,"), (3, "x")]


def test_an_address_of_two_lines_is_one_cell(write):
    rows = id3.scan(write('n,address\n1,"Storgata 1\nOslo, Norway"\n')).collect().rows()
    assert rows == [(1, "Storgata 1\nOslo, Norway")]


def test_another_quote_char(write):
    assert id3.scan(write("n,a\n1,'x,''y'\n"), quote_char="'").collect().rows() == [(1, "x,'y")]


@pytest.mark.parametrize("escape", ['"', "\\"])
def test_multi_line_cells_cross_the_blocks_of_a_streamed_file(write, escape):
    cell = "line\n" * 2000
    text = "note,y\n" + f'"{cell}a{escape}"",p\n"{cell}b",q\n' * 250
    with pytest.warns(id3.ID3Warning, match="'note'"):  # It determines the target.
        tree = id3.fit(write(text), "y", memory_limit="1MB")
    assert tree.to_dict() == {"note": {f'{cell}a"': "p", f"{cell}b": "q"}}
    assert tree.rules()["support"].sum() == 500
