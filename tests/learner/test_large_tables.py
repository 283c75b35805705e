"""The default bins a feature with many values, and still finds a sharp threshold."""

import polars as pl
import pytest
from polars.testing import assert_frame_equal

import id3_polars as id3
from tests.tables import make_orders

ROW = pl.int_range(150_000)
AMOUNT, OTHER = (ROW.shuffle(seed) / 30 for seed in (1, 2))  # from 0 to 5,000


@pytest.mark.parametrize(
    ("rule", "leaf_count"),
    [
        (AMOUNT > 1234.56, 2),
        (AMOUNT > 4999.2, 2),
        (AMOUNT.is_between(2501.1, 2507.7), 3),
        ((AMOUNT > 1234.56) & (OTHER < 40.01), 3),
    ],
    ids=["threshold", "far tail", "band within a bin", "corner"],
)
def test_a_sharp_rule_gets_exact_thresholds(rule, leaf_count):
    table = pl.select(amount=AMOUNT, other=OTHER, y=rule)
    tree = id3.fit(table, "y")
    assert tree.evaluate(table).accuracy == 1
    assert leaf_count <= tree.n_leaves <= leaf_count + 1


def test_a_sharp_threshold_is_found_under_noise():
    table = pl.select(amount=AMOUNT, y=(AMOUNT > 1234.56) ^ (OTHER < 500))
    ((condition,), _) = id3.fit(table, "y").rules(fallbacks=False)["conditions"]
    assert float(condition["values"][0]) == pytest.approx(1234.56, abs=0.5)


@pytest.mark.parametrize("options", [{}, {"max_leaves": 9}, {"class_weight": "balanced"}], ids=str)
def test_rows_alone_decide_the_tree_and_its_counts_are_true(options):
    table = make_orders(6_000).with_columns(litres=pl.col("kg").shuffle(3) * 2)
    tree = id3.fit(table, "late", **options)
    assert "kg" in tree.inputs
    on_disk = id3.fit(table.reverse(), "late", memory_limit=1, **options)
    assert_frame_equal(on_disk.rules(), tree.rules())
    assert_frame_equal(tree.refresh(table).rules(), tree.rules())
