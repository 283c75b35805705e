import math
from datetime import date, datetime, timedelta
from decimal import Decimal

import polars as pl
import pytest
from polars.testing import assert_frame_equal, assert_series_equal

import id3_polars as id3
from tests.tables import make_orders


@pytest.fixture(scope="module")
def tree():
    return id3.fit(make_orders(400), "late", min_samples_leaf=3)


def test_every_way_to_predict_agrees(tree, tmp_path):
    rows = pl.concat([make_orders(3_000, seed=1)] * 100)
    rows.write_parquet(tmp_path / "rows.parquet", row_group_size=20_000)
    expected = tree.predict(rows.head(3_000)).to_list() * 100
    tree.apply(tmp_path / "rows.parquet").sink_parquet(tmp_path / "scored.parquet")
    scored = pl.read_parquet(tmp_path / "scored.parquet")
    assert_frame_equal(scored[rows.columns], rows)
    assert scored["prediction"].to_list() == expected
    assert tree.predict(tmp_path / "rows.parquet").to_list() == expected
    assert rows.with_columns(tree.to_expr())["prediction"].to_list() == expected
    probabilities = tree.predict_proba(rows)
    assert probabilities.columns == ["no", "yes"]
    assert tree.classes[probabilities.to_numpy().argmax(axis=1)].to_list() == expected
    assert (probabilities.sum_horizontal() - 1).abs().max() < 1e-12


def test_no_rows_give_no_predictions(tree):
    empty = make_orders(5).clear()
    assert tree.predict(empty).to_list() == []
    assert tree.predict_proba(empty).shape == (0, 2)
    assert tree.apply(empty).collect().shape == (0, 9)


def test_a_single_leaf_predicts_for_any_rows():
    tree = id3.fit(pl.DataFrame({"x": [1, 2], "y": ["p", "p"]}), "y")
    rows = pl.DataFrame({"other": [1, 2, 3]})
    assert tree.predict(rows).to_list() == ["p"] * 3
    assert rows.select(tree.to_expr()).height == tree.apply(rows).collect().height == 3
    assert tree.importances().rows() == [("x", 0.0, 0)]
    assert [tree.rules(layout).height for layout in ("nested", "wide", "long")] == [1, 1, 1]
    assert str(tree).endswith("always → p (2 rows, 100%)")


def test_other_dtypes_and_column_orders_predict_alike(tree):
    rows = make_orders(500, seed=2)
    changed = rows.select(
        pl.col("gift"),
        pl.col("items").cast(pl.UInt8),
        pl.col("kg").cast(pl.Decimal(9, 3)),
        pl.col("mode").cast(pl.Enum(["sea", "mule", "road", "air"])),
        pl.col("port").cast(pl.Categorical),
    )
    assert_series_equal(tree.predict(changed), tree.predict(rows))
    assert_series_equal(changed.select(tree.to_expr()).to_series(), tree.predict(rows))


NOON = datetime(2026, 3, 1, 12)
MICROSECOND = timedelta(microseconds=1)
THRESHOLD_CASES = [
    (pl.Series([37, 38], dtype=pl.Int8), pl.Series([-(10**9), 37, 38, 10**9])),
    (pl.Series([37, 38]), pl.Series([-math.inf, 37.0, 37.2, 1e30])),
    (pl.Series([-38, -37]), pl.Series([-38.5, -38.0, -37.9, 0.0])),
    (pl.Series([1000, 1001]), pl.Series([0, 127, None, None], dtype=pl.Int8)),
    (pl.Series([1.0, 2.0]), pl.Series([0, 1, 2, 3])),
    (pl.Series([0.1, 0.10000001], dtype=pl.Float32), pl.Series([0.0, 0.1, 0.10000001, 1e300])),
    (
        pl.Series([Decimal("1.1"), Decimal("1.2")]),
        pl.Series([Decimal(text) for text in ("1.09", "1.10", "1.11", "1.19")]),
    ),
    (
        pl.Series([NOON, NOON + 1000 * MICROSECOND], dtype=pl.Datetime("ms")),
        pl.Series([NOON - MICROSECOND, NOON, NOON + MICROSECOND, NOON + 999 * MICROSECOND]),
    ),
    (
        pl.Series([NOON, NOON + MICROSECOND]).dt.replace_time_zone("UTC"),
        pl.Series(
            [NOON + timedelta(hours=9) + n * MICROSECOND for n in (-1, 0, 1, 2)]
        ).dt.replace_time_zone("Asia/Tokyo"),
    ),
    (
        pl.Series([date(2026, 3, 2), date(2026, 3, 3)]),
        pl.Series([datetime(2026, 3, day) for day in (1, 2, 3, 4)]),
    ),
]


@pytest.mark.parametrize(("trained", "scored"), THRESHOLD_CASES)
def test_a_threshold_holds_in_another_dtype(trained, scored):
    tree = id3.fit(pl.DataFrame({"v": trained, "y": ["low", "high"]}), "y", numeric="v")
    assert tree.predict(scored.to_frame("v")).to_list() == ["low", "low", "high", "high"]


def test_a_category_holds_in_another_dtype():
    table = pl.DataFrame({"n": [1, 2, 2, 2, None], "y": ["one", "two", "two", "two", "none"]})
    tree = id3.fit(table, "y", categorical="n")
    floats = pl.DataFrame({"n": [1.0, 0.5, 1.5, math.nan, None]})
    assert tree.predict(floats).to_list() == ["one", "two", "two", "none", "none"]
    assert tree.predict(pl.DataFrame({"n": [None]})).to_list() == ["none"]


@pytest.mark.parametrize(
    ("trained", "scored"),
    [
        ([1010, 2020], ["1010"]),
        (["1010", "2020"], [1010]),
        ([True, False], [1]),
        ([1.5, 2.5], [date(2026, 1, 1)]),
        ([NOON, NOON + MICROSECOND], pl.Series([NOON]).dt.replace_time_zone("UTC")),
    ],
)
def test_an_unsafe_cast_names_the_column(trained, scored):
    tree = id3.fit(pl.DataFrame({"zip": trained, "y": [0, 1]}), "y")
    rows = pl.DataFrame({"zip": scored})
    with pytest.raises(pl.exceptions.InvalidOperationError, match="column 'zip' is"):
        rows.select(tree.to_expr())
    for score in (tree.predict, tree.apply):
        with pytest.raises(id3.ID3Error, match="column 'zip' is"):
            score(rows)


def test_only_tested_columns_are_needed(weather):
    tree = id3.fit(weather, "play")
    assert tree.predict(weather.drop("temperature", "play")).to_list() == weather["play"].to_list()
    with pytest.raises(id3.ID3Error, match="'windy' is not in the data"):
        tree.predict(weather.drop("windy"))


def test_a_text_file_is_read_with_the_models_dtypes(tmp_path):
    tree = id3.fit(pl.DataFrame({"zip": ["1010", "B7"], "y": ["p", "q"]}).reverse(), "y")
    (tmp_path / "new.csv").write_text("zip,n\n1010,1\n1010,2\n")
    assert tree.apply(tmp_path / "new.csv").collect()["confidence"].to_list() == [1, 1]


def test_values_that_a_text_file_loses_are_warned_of(tmp_path):
    (path := tmp_path / "new.csv").write_text("a,n\nx,1\n,\nz,2\n\n")
    with pytest.warns(id3.ID3Warning) as caught:
        id3.fit(pl.DataFrame({"a": [" x", "z"], "y": [0, 1]}), "y").predict(path)
    assert [str(warning.message)[:23] for warning in caught] == [
        "left out 1 empty rows o",
        "the tree has empty or p",
    ]


def test_float_categories_hold_at_a_lower_precision():
    table = pl.DataFrame({"x": [0.1, 0.2, 0.3], "y": list("abb")})
    tree = id3.fit(table, "y", categorical="x")
    assert tree.predict(table.cast({"x": pl.Float32})).to_list() == ["a", "b", "b"]


def test_an_all_null_pandas_column():
    tree = id3.fit(pl.DataFrame({"a": ["x", "x", None], "y": [0, 0, 1]}), "y")
    assert tree.predict(pl.DataFrame({"a": [math.nan]}).to_pandas()).to_list() == [1]


def test_apply_overwrites_nothing(weather):
    tree = id3.fit(weather, "play")
    rows = weather.with_columns(prediction=0)
    with pytest.warns(id3.ID3Warning, match="'prediction_'"):
        applied = tree.apply(rows).collect()
    assert applied["prediction", "prediction_"].row(0) == (0, "no")
    assert "new_rule_id" in tree.apply(rows, prefix="new_").collect_schema()
