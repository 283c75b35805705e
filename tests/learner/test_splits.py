"""Nulls, rare values and interactions, and what must not change a tree."""

from datetime import date, timedelta

import numpy as np
import polars as pl
import pytest

import id3_polars as id3
from tests.tables import make_orders


@pytest.mark.parametrize("prune", ["auto", False])
@pytest.mark.parametrize(
    ("null_class", "expected"),
    [(False, ["x <= 99 or null", "x > 99"]), (True, ["x <= 99", "x > 99 or null"])],
)
def test_a_null_joins_the_better_side(fit, prune, null_class, expected):
    table = pl.DataFrame({"x": [None, *range(1, 200)]})
    table = table.with_columns(y=(pl.col("x") >= 100).fill_null(null_class))
    tree = fit(table, "y", max_leaves=2, prune=prune)
    assert tree.rules()["rule"].to_list() == expected
    assert tree.evaluate(table).accuracy == 1


def test_null_against_not_null_is_still_a_split(fit):
    row = pl.int_range(300)
    table = pl.select(x=pl.when(row % 3 > 0).then(row % 50), y=row % 3 > 0)
    assert fit(table, "y").rules()["rule"].to_list() == ["x is not null", "x is null"]


def test_a_null_falls_back_where_training_saw_none():
    table = pl.select(x=pl.int_range(200) % 50).with_columns(y=pl.col("x") > 30)
    assert id3.fit(table, "y").rules().filter("fallback")["rule"].to_list() == ["x is null"]


@pytest.mark.parametrize("options", [{}, {"max_leaves": 6}, {"group_values": False}], ids=str)
def test_every_row_reaches_a_leaf_of_the_minimum_size(fit, options):
    row = pl.int_range(pl.len())
    table = make_orders(1_000).with_columns(
        port=pl.when(row % 40 == 0).then((row % 3).cast(pl.String)).otherwise("port")
    )
    tree = fit(table, "late", min_samples_leaf=60, **options)
    supports = tree.rules(fallbacks=False)["support"]
    assert len(supports) > 2
    assert supports.min() >= 60
    assert supports.sum() == table.height


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("row_count", [2_000, 50_000])
def test_xor_of_a_category_and_a_number_is_found(seed, row_count):
    generator = np.random.default_rng(seed)
    category = generator.integers(0, 10, row_count)
    x = generator.random(row_count)
    table = pl.DataFrame(
        {
            "noise": generator.random(row_count),
            "category": category.astype(str),
            "x": x,
            "y": (category % 2 == 0) ^ (x > 0.5),
        }
    )
    tree = id3.fit(table, "y")
    assert (tree.n_leaves, tree.evaluate(table).accuracy) == (4, 1)


def test_xor_is_found_on_a_sample_among_many_features():
    flips = np.random.default_rng(0).random((30_000, 40)) < 0.5
    table = pl.DataFrame(flips).with_columns(y=pl.col("column_7") ^ pl.col("column_31"))
    assert set(id3.fit(table, "y").inputs) == {"column_7", "column_31"}


def make_float_table(row_count):
    generator = np.random.default_rng(0)
    values = generator.standard_normal((row_count, 4))
    score = values @ [1, 0.7, 0.5, 0.2] + generator.standard_normal(row_count)
    return pl.DataFrame(values).with_columns(y=pl.Series(score > 0))


def test_the_column_order_does_not_move_the_bins():
    table = make_float_table(40_000)
    forward = id3.fit(table, "y").predict(table)
    backward = id3.fit(table.select(reversed(table.columns)), "y").predict(table)
    assert (forward != backward).mean() < 0.01


def test_dates_and_datetimes_give_the_same_splits():
    day = pl.duration(days=(pl.col("column_0") * 900).round())
    dates = make_float_table(40_000).with_columns(column_0=pl.lit(date(2020, 1, 1)) + day)
    datetimes = dates.cast({"column_0": pl.Datetime("ms")})
    columns = ["parent", "split_feature", "support"]
    assert (
        id3.fit(dates, "y").nodes()[columns].rows()
        == id3.fit(datetimes, "y").nodes()[columns].rows()
    )


@pytest.mark.parametrize("change_day", [20, 140, 355])
def test_a_change_at_one_instant_gets_its_threshold(change_day):
    row = pl.int_range(365 * 100)
    start = date(2025, 1, 1)
    is_noise = row.shuffle(1) % 10 == 0
    table = pl.select(
        day=pl.lit(start) + pl.duration(days=row // 100), y=(row // 100 > change_day) ^ is_noise
    )
    last_day = start + timedelta(days=change_day)
    assert id3.fit(table, "y").to_dict() == {
        "day": {f"<= {last_day}": False, f"> {last_day}": True}
    }


def test_a_date_does_not_memorize_single_days():
    generator = np.random.default_rng(0)
    days = np.repeat(np.arange(365), 200)
    daily_rates = generator.uniform(0.1, 0.5, 365)
    table = pl.DataFrame({"day": days, "y": generator.random(len(days)) < daily_rates[days]})
    as_number = id3.fit(table, "y")
    as_date = id3.fit(table.cast({"day": pl.Date}), "y", features=["day"])
    assert (as_date.nodes()["split_feature"] == "day").sum() < 25 < as_number.n_leaves / 3
