"""A text file gives the clean file's frame, or a message with the cause and the option."""

import io
import re
import threading
from datetime import date

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from polars.testing import assert_frame_equal

from id3_polars import ID3Warning, OptionError, SourceError, fit, scan
from tests.tables import make_orders

CLEAN_TEXT = "port,kg,sent\nmalmö,1.5,2024-01-31\nriga,,2024-02-01\n"
EXPECTED = pl.DataFrame(
    {"port": ["malmö", "riga"], "kg": [1.5, None], "sent": [date(2024, 1, 31), date(2024, 2, 1)]}
)
EQUIVALENT_TEXTS = {
    "clean": CLEAN_TEXT,
    "semicolons and decimal commas": CLEAN_TEXT.replace(",", ";").replace(".", ","),
    "tabs": CLEAN_TEXT.replace(",", "\t"),
    "byte order mark": "\ufeff" + CLEAN_TEXT,
    "crlf": CLEAN_TEXT.replace("\n", "\r\n"),
    "cr": CLEAN_TEXT.replace("\n", "\r"),
    "blank rows": "\n" + CLEAN_TEXT.replace("\n", "\n\n") + ",,\n  \n    ,    ,\n",
    "spaces": CLEAN_TEXT.replace(",", " , "),
    "spaces before quotes": CLEAN_TEXT.replace(",kg", ', "kg"').replace(",1.5", ', "1.5"'),
    "empty last column": CLEAN_TEXT.replace("\n", ",\n"),
    "NA": CLEAN_TEXT.replace(",,", ",NA,"),
    "day first": CLEAN_TEXT.replace("2024-01-31", "31/01/2024").replace("2024-02-01", "1/2/2024"),
    "month first": CLEAN_TEXT.replace("2024-01-31", "1/31/2024").replace("2024-02-01", "2/1/2024"),
    "month names": CLEAN_TEXT.replace("2024-01-31", "31 Jan 2024").replace(
        "2024-02-01", "1 Feb 2024"
    ),
    "pandas index": EXPECTED.to_pandas().to_csv(),
}


@pytest.mark.parametrize("form", EQUIVALENT_TEXTS)
def test_forms_of_the_same_table(write, form):
    assert_frame_equal(scan(write(EQUIVALENT_TEXTS[form])).collect(), EXPECTED)


@pytest.mark.parametrize("separator", ",;\t")
@pytest.mark.parametrize("title", ["Parcels\n\n", "Parcels,,\n,,\n", "Parcels,,\nMarch,,\n"])
def test_a_title_is_left_out_with_a_warning(write, title, separator):
    path = write((title + CLEAN_TEXT).replace(",", separator))
    with pytest.warns(ID3Warning, match="'Parcels'.*--skip-rows"):
        assert_frame_equal(scan(path).collect(), EXPECTED)
    assert_frame_equal(scan(path, skip_rows=2).collect(), EXPECTED)


@pytest.mark.parametrize(
    "text",
    [
        "1,2,x\n3,4,y\n",
        "0,1,x\n1,0,y\n1,1,x\n1,1,y\n",
        "1,2,3\n4,5,6\n",
        "1990,2005,ann\n1985,2001,bo\n",
        "?,2.5,x\n3,4,y\n",
        "young\tmyope\tsoft\nyoung\thyper\thard\npre\tmyope\tsoft\n",
        "\nhigh,high,2\nhigh,low,5more\nlow,high,2\n",
    ],
)
def test_a_table_with_no_header(write, text):
    with pytest.raises(SourceError, match="has_header"):
        scan(write(text))
    rows = scan(write(text), has_header=False, infer=()).collect()
    assert rows.columns == ["column_1", "column_2", "column_3"]
    assert rows.rows() == [tuple(re.split("[,\t]", line)) for line in text.strip().split("\n")]


def test_numeric_sequences_in_every_row_are_not_a_header(write):
    with pytest.raises(SourceError, match="has_header"):
        scan(write("0,1,2,3,4\n5,6,7,8,9\n"))


def test_a_header_that_looks_like_data(write):
    path = write("land,7,3\nse,1,2\n")
    assert scan(path, has_header=True).collect().columns == ["land", "7", "3"]


@pytest.mark.parametrize(
    "text",
    [
        "land,2023,2024\nse,1,2\n",
        "shop,2024-01,2024-02\na,1,2\n",
        "0,1,y\n0,1,a\n1,0,b\n1,1,a\n",
        "0,1,2\n0.5,1.5,1\n",
        "400,410,420,kind\n0.1,0.2,0.3,a\n",
        "milk,bread,eggs\nmilk,,eggs\n,bread,\n",
        "tags\na|b\nc\nd\n",
        "a,b,y",
        "loss,n,kg\nPart,1,2\nSome,2,2\nTotal,9,1\n",
        "loss,n,kg\nTotal,1,2\nPart,2,2\nTotal,3,\n",
    ],
)
def test_ordinary_headers_and_rows_are_kept(write, text):
    header, *rows = text.splitlines()
    frame = scan(write(text)).collect()
    assert (frame.columns, frame.height) == (header.split(","), len(rows))


@pytest.mark.parametrize("title", ["Parcels, March\n", "# a, b, c, d\n", "Saved,today\n\n"])
def test_a_title_with_commas(write, title):
    with pytest.warns(ID3Warning, match="--skip-rows"):
        assert_frame_equal(scan(write(title + CLEAN_TEXT)).collect(), EXPECTED)


@pytest.mark.parametrize(
    ("table", "totals"),
    [
        (CLEAN_TEXT, "Total,1.5,\n,,\n"),
        ("n,kg,y\n1,2,0\n2,3,1\n", "Grand total,5,1\n"),
        ("port;kg\na;1,5\nb;2,25\n", "SUM;3,75\n"),
    ],
)
def test_totals_are_left_out_with_a_warning(write, table, totals):
    with pytest.warns(ID3Warning, match="taken for totals"):
        frame = scan(write(table + totals)).collect()
    assert_frame_equal(frame, scan(write(table, "clean.csv")).collect())


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "utf-16-le"])
def test_another_encoding_needs_the_option(write, encoding):
    path = write(CLEAN_TEXT, encoding=encoding)
    with pytest.raises(SourceError, match="--encoding"):
        scan(path)
    assert_frame_equal(scan(path, encoding=encoding).collect(), EXPECTED)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN_TEXT + 'oslo,2,"x\nriga,3,y\n', "quote.*never closed"),
        (
            CLEAN_TEXT.replace(",", ";") + "oslo;2\n",
            "line 4 should have 3 cells, but has 2: 'oslo;2",
        ),
        ('a,b\nx,"1\ny,2', "quote.*never closed"),
        ("a,,c\nx,y,z\n", "columns with no name"),
        (CLEAN_TEXT + "oslo,2\n", "line 4 .* has 2: 'oslo,2"),
        (CLEAN_TEXT + "oslo,2,2024-01-01,x\n", "line 4 .* has 4: 'oslo"),
        ("a,a\nx,1\n", "several columns named 'a'"),
        ("", "is empty"),
    ],
)
def test_a_broken_table_is_refused(write, text, message):
    with pytest.raises(SourceError, match=message):
        scan(write(text))


@pytest.mark.parametrize(
    "options",
    [
        {"separator": ";;"},
        {"encoding": "klingon"},
        {"skip_rows": -1},
        {"date_format": "dd/mm"},
        {"quote_char": "ab"},
        {"column_names": "abc"},
        {"column_names": ["a", "a", "b"]},
        {"column_names": ["a"]},
        {"dtypes": {"kg": "heavy"}},
    ],
)
def test_a_bad_option_is_named(write, options):
    with pytest.raises(OptionError, match=next(iter(options))):
        scan(write(CLEAN_TEXT), **options)


def test_the_last_cell_may_have_several_lines(write):
    assert scan(write('a,b\nx,"1\ny,2\n"\n')).collect().rows() == [("x", "1\ny,2")]


def test_a_long_cell(write):
    frame = pl.DataFrame({"note": ["x" * 500_000, "y"], "n": [1, 2]})
    assert_frame_equal(scan(write(frame.write_csv())).collect(), frame)


def test_odd_names_and_cells_survive(write):
    frame = pl.DataFrame({"*": ["x,y", "d'Arc"], "^a$": [1, 2], 'say "hi"': ["a\nb", '5" disk']})
    assert_frame_equal(scan(write(frame.write_csv())).collect(), frame)


def test_ndjson_fields_that_appear_or_change_late(write):
    path = write('{"n": 1}\n' * 500 + '{"n": 2.5, "day": "2024-01-31"}\n', "t.jsonl")
    assert scan(path).collect().row(-1) == (2.5, date(2024, 1, 31))


def test_broken_ndjson_is_named(write):
    with pytest.raises(SourceError, match=r"t\.jsonl.*one JSON object"):
        scan(write('{"n": 1}\n{"n": \n', "t.jsonl"))


def test_a_file_past_the_memory_limit_streams_to_the_same_tree(write):
    text = make_orders(3_000).write_csv()
    assert str(fit(write(text), "late", memory_limit="10kB")) == str(fit(write(text), "late"))
    with pytest.raises(SourceError, match=r"line 3002 .* has 2: 'a,b"):
        fit(write(text + "a,b\n"), "late", memory_limit="10kB")


def test_a_tsv_file_is_not_split_at_its_commas(tmp_path):
    (path := tmp_path / "people.tsv").write_text(
        "last, first\tcity\nDoe, Jo\tOslo\nRoe, Al\tRiga\n"
    )
    assert scan(path).collect().rows() == [("Doe, Jo", "Oslo"), ("Roe, Al", "Riga")]


@pytest.mark.parametrize(
    "text",
    [
        "sky,wind,play\nsun,1,no,\nrain,2,yes,\n",
        "sky,wind,play,\nsun,1,no\nrain,2,yes\n",
        "sky wind play\nsun 1 no\nrain 2 yes\n",
        '"sky" "wind" "play"\n"1" "sun" 1 "no"\n"2" "rain" 2 "yes"\n',
        "sky\twind\tplay\n1\tsun\t1\tno\n2\train\t2\tyes\n",
    ],
)
def test_trailing_separators_spaces_and_row_numbers(write, text):
    expected = pl.DataFrame({"sky": ["sun", "rain"], "wind": [1, 2], "play": ["no", "yes"]})
    assert_frame_equal(scan(write(text)).collect(), expected)


def test_row_names_that_are_not_numbers_are_kept_with_a_warning(write):
    with pytest.warns(ID3Warning, match="taken for row names"):
        frame = scan(write('"kg" "y"\n"oslo" 1 "a"\n"riga" 2 "b"\n')).collect()
    assert frame.row(0, named=True) == {"column_1": "oslo", "kg": 1, "y": "a"}


@pytest.mark.parametrize("rows", ["a;b\nc;d\n", "1,5;2\n2,5;3\n"])
def test_a_title_with_a_comma_above_semicolons(write, rows):
    with pytest.warns(ID3Warning, match="'Orders, March'"):
        frame = scan(write("Orders, March\nx;y\n" + rows)).collect()
    assert_frame_equal(frame, scan(write("x;y\n" + rows)).collect())


@pytest.mark.parametrize("prefix", ["", "\ufeff"])
def test_the_header_of_a_concatenated_file_is_left_out(write, prefix):
    text = f"{prefix}sky,play\nsun,no\nrain,yes\n"
    with pytest.warns(ID3Warning, match="1 rows that repeat the header"):
        assert scan(write(2 * text)).collect()["play"].to_list() == 2 * ["no", "yes"]


@pytest.mark.parametrize(
    ("index", "is_kept"),
    [
        (["oslo", "riga", "oslo", "oslo"], True),
        ([7, 7, 9, 9], True),
        ([0, 1, 2, 0], False),
        ([52, 3, 17, 8], False),
    ],
)
def test_an_unnamed_index_is_dropped_only_if_it_numbers_the_rows(write, index, is_kept):
    table = pd.DataFrame({"kg": [1, 2, 3, 4], "y": list("abab")}, index=index)
    expected = ({"column_1": index} if is_kept else {}) | table.to_dict("list")
    assert scan(write(table.to_csv())).collect().to_dict(as_series=False) == expected


@pytest.mark.parametrize("name", ["weather.arff", "weather.csv", "weather"])
def test_arff_is_named(write, name):
    text = (
        "% notes\n@RELATION weather\n@attribute sky {sun,rain}\n@attribute n real\n@data\nsun,1\n"
    )
    with pytest.raises(SourceError, match="ARFF"):
        scan(write(text, name))
    frame = scan(write(text, name), skip_rows=5, column_names=["sky", "n"]).collect()
    assert frame.rows() == [("sun", 1)]


def test_the_file_is_read_only_by_the_calling_thread(write, monkeypatch):
    """A background reader could outlive a parse error, and hang the interpreter at exit."""
    thread_ids = set()

    class RecordingFile(io.FileIO):
        def read(self, size=-1):
            thread_ids.add(threading.get_ident())
            return super().read(size)

    monkeypatch.setattr(pa, "OSFile", lambda path: pa.PythonFile(RecordingFile(path), "r"))
    with pytest.raises(SourceError, match="line 302"):
        scan(write("a,b\n" + "x,1\n" * 300 + "x\n" + "x,1\n" * 300))
    assert thread_ids == {threading.get_ident()}


@pytest.mark.parametrize("convert", [list, tuple, lambda rows: np.array(rows, dtype=object)])
def test_rows_with_column_names_are_a_source(weather, convert):
    table = scan(weather).collect()
    rows = convert([list(row) for row in table.rows()])
    assert str(fit(scan(rows, column_names=table.columns), "play")) == str(fit(table, "play"))
    with pytest.raises(SourceError, match="column_names"):
        scan(rows)
    with pytest.raises(OptionError, match=r"has 2 names.*5 values"):
        scan(rows, column_names=["a", "b"])


@pytest.mark.parametrize("rows", [[[1.5, 2.0], [3.0, 4.0]], [["a", "b"], ["c", "d"]]])
def test_a_typed_array_keeps_its_dtype(rows):
    expected = pl.DataFrame(rows, schema=["x", "y"], orient="row")
    assert_frame_equal(scan(np.array(rows), column_names=["x", "y"]).collect(), expected)


def test_column_names_of_a_file(write):
    expected = pl.DataFrame({"x": [1, 3], "y": [2, 4]})
    assert_frame_equal(scan(write("1,2\n3,4\n"), column_names=["x", "y"]).collect(), expected)
    frame = scan(write("a,a\n1,2\n3,4\n"), column_names=["x", "y"], has_header=True)
    assert_frame_equal(frame.collect(), expected)
    for source in (expected, write(expected, "table.parquet")):
        with pytest.raises(OptionError, match="column_names"):
            scan(source, column_names=["a", "b"])
