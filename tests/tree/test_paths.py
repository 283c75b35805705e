"""A tree's rules are its paths, merged without redundancy, whichever side its nulls take."""

import json
import pickle
from functools import cache

import polars as pl
import pytest
from polars.testing import assert_frame_equal, assert_series_equal

import id3_polars as id3
from tests.tree.random_trees import (
    ALL_ROWS,
    IS_NOT_NULL,
    IS_NULL,
    SCHEMA,
    Split,
    build_tree,
    fit_random_tree,
    generate_root,
    meets_condition,
    predict_row,
)

PARSERS = {"x": float, "size": int, "city": str}
DISPLAY_OPS = {"=": "in", "is null": "in", "is not null": "not in"}


@cache
def find_matching_rows(feature, op, texts):
    values = [None if text is None else PARSERS[feature](text) for text in texts] or [None]
    op = DISPLAY_OPS.get(op, op)
    return frozenset(
        index for index, value in enumerate(ALL_ROWS[feature]) if meets_condition(value, op, values)
    )


def find_rule_rows(conditions):
    """The indices of `ALL_ROWS` that meet all of these entries of a rule's `conditions`."""
    return frozenset(range(ALL_ROWS.height)).intersection(
        *(
            find_matching_rows(condition["feature"], condition["op"], tuple(condition["values"]))
            for condition in conditions
        )
    )


def assert_rules_partition_rows(tree):
    matched_ids = [[] for _ in range(ALL_ROWS.height)]
    for rule in tree.rules().iter_rows(named=True):
        for index in find_rule_rows(rule["conditions"]):
            matched_ids[index].append(rule["rule_id"])
    assert matched_ids == [[rule_id] for rule_id in tree.apply(ALL_ROWS).collect()["rule_id"]]


def assert_rules_are_minimal(tree):
    for conditions in tree.rules()["conditions"].to_list():
        rows = find_rule_rows(conditions)
        for index, condition in enumerate(conditions if rows else ()):
            others = conditions[:index] + conditions[index + 1 :]
            assert find_rule_rows(others) != rows
            if condition["op"].endswith(" or null"):
                without_null = condition | {"op": condition["op"].removesuffix(" or null")}
                assert find_rule_rows([*others, without_null]) != rows


@pytest.mark.parametrize("seed", range(40))
def test_each_row_matches_exactly_its_own_minimal_rule(seed):
    root = generate_root(seed)
    tree = build_tree(root)
    expected = [predict_row(root, row) for row in ALL_ROWS.iter_rows(named=True)]
    assert tree.predict(ALL_ROWS).to_list() == expected
    assert_rules_partition_rows(tree)
    assert_rules_are_minimal(tree)


def test_the_rules_of_fitted_trees():
    trees = [fit_random_tree(seed) for seed in range(10)]
    ops = pl.concat(tree.rules("long")["op"] for tree in trees)
    assert {"<= or null", "> or null"} <= set(ops)
    for tree in trees:
        assert tree.rules()["rule_id"].is_unique().all()
        assert_rules_partition_rows(tree)
        assert_rules_are_minimal(tree)


@pytest.mark.parametrize("seed", range(5))
def test_a_saved_tree_is_unchanged(seed):
    tree = build_tree(generate_root(seed))
    copy = pickle.loads(pickle.dumps(tree))
    assert_frame_equal(copy.rules(), tree.rules())
    assert_series_equal(copy.predict(ALL_ROWS), tree.predict(ALL_ROWS))


@pytest.mark.filterwarnings("ignore:no rule matches")
@pytest.mark.parametrize("layout", ["nested", "long"])
@pytest.mark.parametrize("seed", range(4))
def test_a_rule_table_reads_back_as_the_tree(seed, layout):
    tree = build_tree(generate_root(seed))
    # Unlike fitted trees, random ones have branches that no row can take.
    reachable_ids = tree.apply(ALL_ROWS).collect()["rule_id"].implode()
    table = tree.rules(layout).filter(pl.col("rule_id").is_in(reachable_ids))
    rules = id3.read_rules(table, {**SCHEMA, "y": pl.Int64})
    columns = ["prediction", "rule_id"]
    assert_frame_equal(
        pickle.loads(pickle.dumps(rules)).apply(ALL_ROWS).select(columns),
        tree.apply(ALL_ROWS).select(columns),
    )


def split_x(*tests):
    return Split("x", [(op, values, 1) for op, values in tests])


@pytest.mark.parametrize(
    ("child", "expected"),
    [
        (1, ["x <= 9.0 or null"]),
        (
            split_x(("<=", [2.0]), (">", [2.0])),
            ["x <= 2.0", "x > 2.0 and x <= 9.0", "x is null"],
        ),
        (
            split_x(("<=", [2.0]), (">", [2.0]), IS_NULL),
            ["x <= 2.0", "x > 2.0 and x <= 9.0", "x is null"],
        ),
        (
            split_x(("<= or null", [2.0]), (">", [2.0])),
            ["x <= 2.0 or null", "x > 2.0 and x <= 9.0"],
        ),
        (
            split_x(("<=", [2.0]), ("> or null", [2.0])),
            ["x <= 2.0", "x > 2.0 or null and x <= 9.0 or null"],
        ),
        (split_x(IS_NOT_NULL, IS_NULL), ["x <= 9.0", "x is null"]),
    ],
)
def test_a_second_split_below_an_or_null_branch(child, expected):
    tree = build_tree(Split("x", [("<= or null", [9.0], child), (">", [9.0], 2)]))
    assert tree.rules()["rule"].to_list() == [*expected, "x > 9.0"]


def test_or_null_in_every_export():
    tree = build_tree(Split("size", [("<=", [2], 1), ("> or null", [2], 2)]))
    assert tree.to_dict() == {"size": {"<= 2": 1, "> 2 or null": 2}}
    assert tree.rules("long")["op", "value"].rows() == [("<=", "2"), ("> or null", "2")]
    assert tree.rules("wide")["size"].to_list() == ["<= 2", "> 2 or null"]
    assert not tree.rules()["fallback"].any()
    assert tree.nodes()["condition"][-1] == "size > 2 or null"
    assert "size > 2 or null → 2" in str(tree)
    assert "2 or null" in tree.to_graphviz().source
    assert "2 or null" in tree.to_html()
    assert "size > 2 or null" in json.dumps(tree.explain({"size": [None]}).lazy().collect().rows())
