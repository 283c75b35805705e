"""Text cells get the type that all of them have, or a message that names the option."""

from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal

import polars as pl
import pytest
from polars.testing import assert_frame_equal

from id3_polars import ID3Warning, SourceError, fit, scan


@pytest.fixture
def read_column(write):
    """Read cells as the column `v` of a file."""

    def read_column(cells, separator="\t", dtype=None, **options):
        path = write(f"id{separator}v\n" + "".join(f"key{separator}{cell}\n" for cell in cells))
        return scan(path, dtypes=None if dtype is None else {"v": dtype}, **options).collect()["v"]

    return read_column


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (["TRUE", "false"], [True, False]),
        (["1.234", "2.000"], [1.234, 2.0]),
        (["1,234", "1,234,567"], [1234, 1234567]),
        (["1.234,5", "7"], [1234.5, 7.0]),
        (["1 234,5", "12\u00a0000", "7"], [1234.5, 12000.0, 7.0]),
        (["1'234.5", "#DIV/0!", "#REF!"], [1234.5, None, None]),
        (["0.00012345678901234567", "1e-3", "-inf"], [0.00012345678901234567, 0.001, -1e999]),
        (["2024-01-31 10:30", "2024-02-01"], [datetime(2024, 1, 31, 10, 30), datetime(2024, 2, 1)]),
        (["2024-01-31T10:00:00+01:00"], [datetime(2024, 1, 31, 9, tzinfo=UTC)]),
        (["9:30", "10:00:01"], [time(9, 30), time(10, 0, 1)]),
        (["<=30", "31-40", "41-50"], ["<=30", "31-40", "41-50"]),
    ],
)
def test_inferred_types(read_column, cells, values):
    assert read_column(cells).to_list() == values


@pytest.mark.parametrize(
    ("last", "value"), [("2.5", 2.5), ("2,5", 2.5), (" 7 ", 7), ("NA", None), ("1e3", 1000.0)]
)
def test_a_format_that_changes_in_the_last_row(read_column, last, value):
    assert read_column([*range(300_000), last])[-2:].to_list() == [299_999, value]


def test_day_and_month_that_first_differ_late(read_column):
    unambiguous = [f"01/01/2024 {n // 3600}:{n // 60 % 60:02}:{n % 60:02}" for n in range(12_000)]
    with pytest.raises(SourceError, match="date_format"):
        read_column([*unambiguous, "01/02/2024 0:00:00"])


@pytest.mark.parametrize(
    ("cells", "stray"),
    [
        (["12", "7.5", "approx 12", "30"], "approx 12"),
        (["kg", "12", "7", "30"], "kg"),
        ([*range(300_000), "-", "-"], "-"),
        ([f"{n},5" if n != 20_000 else "open" for n in range(30_000)], "open"),
    ],
)
def test_a_word_among_numbers_is_refused(read_column, cells, stray):
    with pytest.raises(SourceError, match=f"'v' holds '{stray}'"):
        read_column(cells)


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (["2", "3", "4", "5more"] * 2, "numbers.*'5more'"),
        ([*map(str, range(300_000)), "007"], "numbers.*'007'"),
        (["caf\u00e9", "cafe\u0301"], "letter case or Unicode form"),
        (["007", "7"], "numbers.*'007'"),
        (["$1.50", "$2"], "numbers"),
        (["12345678901234567890123"], "numbers"),
        (["31/01/24"], "dates.*--date-format"),
        (["2024-01-31", "2024-02-30"], "dates.*'2024-02-30'"),
        (["Yes", "yes", "no"], "'Yes' and 'yes'"),
        (["NA", "ZA"], "'NA' is kept.*--null-values"),
    ],
)
def test_suspect_text_is_kept_with_a_warning(read_column, cells, message):
    with pytest.warns(ID3Warning, match=message):
        assert read_column(cells).to_list() == cells
    assert read_column(cells, dtype=pl.String).to_list() == cells


def test_null_values_replace_the_default_markers(read_column):
    assert read_column(["NA", "ZA"], null_values="NA").to_list() == [None, "ZA"]
    assert read_column(["NA", "ZA"], null_values=[]).to_list() == ["NA", "ZA"]
    assert read_column(["1", "-"], null_values=["-"]).to_list() == [1, None]


@pytest.mark.parametrize(
    ("cell", "name", "setting", "value"),
    [
        ("01/02/2024", "date_format", "%m/%d/%Y", date(2024, 1, 2)),
        ("01/02/2024 10:00", "date_format", "%d/%m/%Y %H:%M", datetime(2024, 2, 1, 10)),
        ("01/02/2024 10:00", "date_format", "%d/%m/%Y", datetime(2024, 2, 1, 10)),
        ("1,234", "decimal_comma", True, 1.234),
        ("1,234", "decimal_comma", False, 1234),
        ("1.234", "decimal_comma", True, 1234),
    ],
)
def test_ambiguous_cells_need_an_option(read_column, cell, name, setting, value):
    with pytest.raises(SourceError, match=f"'v' holds '{cell}'.*{name}"):
        read_column([cell], ";")
    assert read_column([cell], ";", **{name: setting}).to_list() == [value]


@pytest.mark.parametrize("extension", ["csv", "ndjson"])
def test_cells_are_read_with_the_given_dtypes(write, extension):
    timestamp = datetime(2024, 1, 31, 10, 0, 0, 500_000)
    frame = pl.DataFrame(
        [
            pl.Series("zip", ["0150", None]),
            pl.Series("tier", ["1", "2"], pl.Categorical),
            pl.Series("ok", [True, None]),
            pl.Series("n", [None, 3], pl.UInt8),
            pl.Series("kg", [0.1, 2], pl.Float32),
            pl.Series("price", [Decimal("1.25"), None], pl.Decimal(9, 2)),
            pl.Series("day", [timestamp.date(), None]),
            pl.Series("at", [timestamp, None], pl.Datetime("ms", "Europe/Oslo")),
            pl.Series("clock", [timestamp.time(), None]),
            pl.Series("unknown", [None, None], pl.Int32),
        ]
    )
    path = write(getattr(frame, f"write_{extension}")(), f"t.{extension}")
    assert_frame_equal(scan(path, dtypes=frame.schema).collect(), frame)


@pytest.mark.parametrize(
    ("cell", "dtype", "value"),
    [
        ("unseen", pl.Enum(["a"]), "unseen"),
        ("007", pl.Int8, 7),
        ("3.0", pl.Int8, 3),
        ("NA", pl.Int8, None),
        ("1", pl.Boolean, True),
        ("t", pl.Boolean, True),
        ("f", pl.Boolean, False),
        ("007", str, "007"),
        ("007", int, 7),
        ("1 days 02:03:04.5", pl.Duration("ms"), timedelta(1, 7384.5)),
        ("-1 days +23:00:00", pl.Duration("us"), timedelta(hours=-1)),
        ("-PT90.5S", pl.Duration("ns"), timedelta(seconds=-90.5)),
    ],
)
def test_other_writers_formats_of_a_dtype(read_column, cell, dtype, value):
    assert read_column([cell], dtype=dtype, skip_rows=0).to_list() == [value]


@pytest.mark.parametrize(
    ("cell", "dtype"),
    [("x", pl.Float64), ("2.125", pl.Int64), ("300", pl.Int8), ("1.255", pl.Decimal(9, 2))],
)
def test_a_cell_that_does_not_fit_its_dtype(read_column, cell, dtype):
    with pytest.raises(SourceError, match=f"'v' holds '{cell}'"):
        read_column(["1", cell], dtype=dtype)


@pytest.mark.parametrize(
    ("cells", "separator"),
    [(["1.234", "12.500", "950"], "\t"), (["1.234", "95"], "|"), (["12.500", "950"], ",")],
)
def test_points_that_may_separate_thousands_need_an_option(read_column, cells, separator):
    with pytest.raises(SourceError, match="decimal_comma"):
        read_column(cells, separator)
    integers = [int(cell.replace(".", "")) for cell in cells]
    assert read_column(cells, separator, decimal_comma=True).to_list() == integers
    assert read_column(cells, separator, decimal_comma=False).to_list() == list(map(float, cells))


def test_a_decimal_point_in_another_column_resolves_the_ambiguity(write):
    assert scan(write("a\tb\n1.250\t0.5\n950\t1\n")).collect()["a"].to_list() == [1.25, 950]


def test_numbers_that_differ_only_in_trailing_zeros_give_a_warning(read_column):
    with pytest.warns(ID3Warning, match=r"'1\.1' and '1\.10' are one value"):
        assert read_column(["1.1", "1.10"]).to_list() == [1.1, 1.1]


def test_infer_accepts_one_name(write):
    frame = scan(write("amount,count\n1,2\n"), infer="amount").collect()
    assert frame.schema == {"amount": pl.Int64, "count": pl.String}


def test_a_boolean_feature_reads_postgresql_text(write):
    tree = fit(pl.DataFrame({"windy": [True, False], "play": ["no", "yes"]}), "play")
    assert tree.predict(write("id,windy\n1,f\n2,t\n")).to_list() == ["yes", "no"]


def test_each_column_of_a_wide_file_gets_its_own_type(write):
    samples = [[1, None, 3], [0.5, 2.0, None], ["x", "y", "x"], [True, False, None]]
    frame = pl.DataFrame({f"c{index}": samples[index % 4] for index in range(1000)})
    assert_frame_equal(scan(write(frame.write_csv())).collect(), frame)
