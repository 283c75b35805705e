"""Column options: names, selectors, lists that mix them, letter case and struct fields."""

import polars as pl
import polars.selectors as cs
import pytest

import id3_polars as id3


@pytest.fixture
def table():
    index = pl.int_range(24)
    return pl.select(
        Age=index % 7,
        Income=index % 5 / 2,
        Job=pl.format("job {}", index % 3),
        Home=pl.struct(city=pl.format("city {}", index % 2), size=pl.struct(rooms=index % 4)),
        Status=index % 2 + 1,
    )


@pytest.mark.parametrize(
    ("features", "expected"),
    [
        ([cs.numeric(), "Job"], ["Age", "Income", "Home.size.rooms", "Job"]),
        (["Job", cs.float(), pl.col("Age")], ["Job", "Income", "Age"]),
        (("Income", cs.float()), ["Income"]),
        (["job", cs.starts_with("Home")], ["Job", "Home.city", "Home.size.rooms"]),
        (["home"], ["Home.city", "Home.size.rooms"]),
        (["Home.size", "HOME.CITY"], ["Home.size.rooms", "Home.city"]),
        ({"Job", "Age"}, ["Age", "Job"]),
    ],
)
def test_features_are_expanded_in_order(table, features, expected):
    assert list(id3.fit(table, "Status", features=features).features) == expected


def test_features_accepts_iterator(table):
    tree = id3.fit(table, "Status", features=iter(["Job", cs.float()]))
    assert list(tree.features) == ["Job", "Income"]


def test_exclude_mixes_names_and_selectors(table):
    tree = id3.fit(table, "Status", exclude=[cs.integer(), "job"])
    assert list(tree.features) == ["Income", "Home.city"]


def test_kind_options_mix_names_and_selectors(table):
    table = table.with_columns(flag=pl.col("Age") % 2, bit=pl.col("Age") // 4)
    tree = id3.fit(
        table, "Status", categorical=[cs.float(), "age"], numeric=[cs.ends_with("ag"), "bit"]
    )
    numeric_names = [name for name, kind in tree.features.items() if kind == "numeric"]
    assert numeric_names == ["Home.size.rooms", "flag", "bit"]


def test_selector_skips_weight_and_excluded_columns(table):
    tree = id3.fit(
        table, "Status", features=[cs.numeric(), "Job"], frequency="age", exclude="Income"
    )
    assert list(tree.features) == ["Home.size.rooms", "Job"]


def test_mixed_list_selects_from_text_file(table, tmp_path):
    table.drop("Home").write_csv(tmp_path / "table.csv")
    ranking = id3.rank_features(tmp_path / "table.csv", "Status", features=[cs.float(), "job"])
    assert sorted(ranking["feature"]) == ["Income", "Job"]


def test_exact_name_takes_precedence_over_other_letter_case(table):
    table = table.with_columns(JOB=pl.col("Age"))
    assert list(id3.fit(table, "Status", features="JOB").features) == ["JOB"]
    with pytest.raises(id3.MissingColumnError, match="'job' is not in the data"):
        id3.fit(table, "Status", features="job")


@pytest.mark.parametrize(
    ("options", "error_type", "message"),
    [
        ({"features": [cs.float(), "Jobs"]}, id3.MissingColumnError, "Did you mean 'Job'"),
        ({"features": ["Job", pl.col("Jobs")]}, id3.MissingColumnError, "Jobs"),
        ({"features": [cs.float(), "Status"]}, id3.OptionError, "cannot also be a feature"),
        ({"features": ["Job", pl.col("Age") + 1]}, id3.OptionError, "computed expression"),
        ({"numeric": [cs.float(), 3]}, id3.OptionError, "numeric takes column names.*not 3"),
        (
            {"features": [cs.float(), "Job"], "exclude": [cs.integer(), "Job"]},
            id3.OptionError,
            "'Job' is in both exclude and features",
        ),
    ],
)
def test_invalid_list_item_raises(table, options, error_type, message):
    with pytest.raises(error_type, match=message):
        id3.fit(table, "Status", **options)
