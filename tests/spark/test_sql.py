"""Spark runs the SQL of conditions that include nulls, and of text with control characters."""

import pytest

import id3_polars as id3
from tests.export.sql.cases import label_each_value
from tests.spark.helpers import SPARK_MARKS, to_spark
from tests.tree.random_trees import ALL_ROWS, build_tree, generate_root

pytestmark = SPARK_MARKS


def assert_sql_matches_apply(spark, tree, rows, output):
    expected = tree.apply(rows).collect()
    frame = to_spark(spark, expected.select(*rows.columns, expected=output))
    pairs = frame.selectExpr(tree.to_sql("spark", output=output), "expected").collect()
    assert len(pairs) == rows.height
    assert [actual for actual, _ in pairs] == [value for _, value in pairs]


@pytest.mark.parametrize("seed", range(3))
def test_nulls_on_either_side_of_a_threshold(spark, seed):
    assert_sql_matches_apply(spark, build_tree(generate_root(seed)), ALL_ROWS, "rule_id")


@pytest.mark.parametrize(("feature", "target"), [("x", "y"), ("y", "x")])
def test_control_characters_followed_by_digits(spark, feature, target):
    texts = [f"a{chr(code)}12" for code in range(32)] + ["a\n", "a\\012", "^_\0${x}\x0012"]
    rows = label_each_value(texts)
    tree = id3.fit(rows, target, features=feature, categorical=target, prune=False)
    assert tree.n_leaves == len(texts)
    assert_sql_matches_apply(spark, tree, rows, "prediction")
