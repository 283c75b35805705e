"""Workbooks are read like CSV files, and written with text that stays text."""

from datetime import date, datetime, time, timedelta

import openpyxl
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import id3_polars as id3

ROWS = [
    ["zip", "kg", "sent", "late"],
    ["0150", 0.1234567890123, date(2024, 1, 31), True],
    ["5003", "#DIV/0!", date(2024, 2, 1), False],
]


@pytest.fixture
def write_book(tmp_path):
    def write_book(name="book.xlsx", **sheets):
        workbook = openpyxl.Workbook()
        workbook.remove(workbook.active)
        for title, rows in sheets.items():
            sheet = workbook.create_sheet(title)
            for row in rows:
                sheet.append(row)
        workbook.save(tmp_path / name)
        return tmp_path / name

    return write_book


@pytest.mark.parametrize("name", ["book.xlsx", "book.data"])
def test_cells_keep_their_types(write_book, name):
    frame = id3.scan(write_book(name, rows=ROWS), dtypes={"zip": pl.String}).collect()
    assert frame.rows() == [tuple(ROWS[1]), ("5003", None, date(2024, 2, 1), False)]


def test_every_cell_as_text(write_book):
    path = write_book(rows=[["a", "b", "c"], [1, 2.5, "x"], [2, 3, 0.1234567890123]])
    assert id3.scan(path, infer=()).collect().rows() == [
        ("1", "2.5", "x"),
        ("2", "3", "0.1234567890123"),
    ]


def test_a_title_and_margins(write_book):
    path = write_book(rows=[[], [None, "Parcels"], [], *([None, *row[1:]] for row in ROWS)])
    with pytest.warns(id3.ID3Warning, match="line 4 is taken.*'Parcels'"):
        frame = id3.scan(path).collect()
    assert frame.shape == (2, 3)
    assert_frame_equal(id3.scan(path, skip_rows=3).collect(), frame)


def test_choosing_a_sheet(write_book):
    path = write_book(notes=[["note"], ["hello"]], rows=[["a", "b"], [1, 2]])
    with pytest.warns(id3.ID3Warning, match="first is read.*sheet"):
        assert id3.scan(path).collect().columns == ["note"]
    for sheet in ("rows", 2):
        assert id3.scan(path, sheet=sheet).collect().rows() == [(1, 2)]
    with pytest.raises(id3.ID3Error, match=r"no sheet 'row'.*'notes', 'rows'"):
        id3.scan(path, sheet="row")


def test_a_tree_from_a_sheet_predicts_on_it(write_book):
    rows = [[n + 0.5, n, date(2024, 1, n), n > 2] for n in range(1, 5)]
    path = write_book(rows=[["kg", "n", "sent", "late"], *rows])
    for feature in ("kg", "n", "sent"):
        assert id3.fit(path, "late", features=[feature]).evaluate(path).accuracy == 1


def test_a_merged_cell_fills_its_range(write_book):
    rows = [["Sales"], ["region", "n", "y"], ["N", 1, "a"], [None, 2, "b"], [None, 3, "a"]]
    path = write_book(rows=[*rows, [None, 4, "b"]])
    workbook = openpyxl.load_workbook(path)
    workbook.active.merge_cells("A1:C1")
    workbook.active.merge_cells("A3:A5")
    workbook.save(path)
    with pytest.warns(id3.ID3Warning, match="'Sales'"):
        assert id3.scan(path).collect()["region"].to_list() == ["N", "N", "N", None]


@pytest.mark.parametrize(
    ("values", "dtype"),
    [
        ([timedelta(hours=2), timedelta(hours=30, minutes=5)], pl.Duration),
        ([time(9, 30), time(17, 0)], pl.Time),
        ([datetime(2024, 1, 1), datetime(2024, 1, 1, 10, 30)], pl.Datetime),
    ],
)
def test_temporal_cells_have_one_type_in_fit_and_predict(write_book, values, dtype):
    path = write_book(rows=[["at", "y"], [values[0], "a"], [values[1], "b"]])
    assert id3.scan(path).collect()["at"].to_list() == values
    tree = id3.fit(path, "y")
    assert tree.schema["at"] == dtype
    assert tree.predict(path).to_list() == ["a", "b"]
    path = write_book(rows=[["at", "y"], [values[1], "b"], ["NA", "a"]])
    assert id3.scan(path, dtypes=tree.schema).collect()["at"].to_list() == [values[1], None]


def test_sheets_that_cannot_be_used(write_book):
    with pytest.raises(id3.ID3Error, match="is empty"):
        id3.scan(write_book(rows=[]))
    with pytest.raises(id3.ID3Error, match="has_header"):
        id3.scan(write_book(rows=[[1, 2], [3, 4]]))
    path = write_book(rows=ROWS)
    path.write_bytes(path.read_bytes()[:-100])
    with pytest.raises(id3.ID3Error, match="as a workbook"):
        id3.scan(path)


@pytest.mark.parametrize("layout", ["wide", "long"])
def test_rules_stay_text(tmp_path, layout):
    values = ["=1+1", "{=1+1}", "007", "http://example.com", "@x", "1/2"]
    rules = id3.fit(pl.DataFrame({"=a": values, "y": values}), "y").rules(layout)
    id3.write_rules(rules, tmp_path / "rules.xlsx")
    sheet = openpyxl.load_workbook(tmp_path / "rules.xlsx").active
    assert not any(cell.data_type == "f" or cell.hyperlink for row in sheet for cell in row)
    header, *rows = sheet.values
    assert list(header) == rules.columns
    assert [row[header.index("prediction")] for row in rows] == rules["prediction"].to_list()


def test_what_a_sheet_cannot_hold(tmp_path, weather):
    with pytest.raises(id3.ID3Error, match="cannot hold the column 'class_counts'"):
        id3.write_rules(id3.fit(weather, "play").nodes(), tmp_path / "rules.xlsx")
    with pytest.raises(id3.ID3Error, match="characters a cell"):
        id3.write_rules(pl.DataFrame({"rule": ["x" * 40_000]}), tmp_path / "rules.xlsx")
    assert not list(tmp_path.iterdir())
