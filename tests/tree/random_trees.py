"""Trees built directly from their nodes, with every kind of split, and a reference for them."""

import random
from dataclasses import dataclass, field
from itertools import product
from math import nan

import polars as pl

import id3_polars as id3
from id3_polars._rules.features import Feature
from id3_polars._tree.model import COUNTS, SHAPE, TreeModel

SCHEMA = pl.Schema({"x": pl.Float64, "size": pl.Int64, "city": pl.String})
VALUES = {"x": [2.0, 4.5, 7.0, 9.0], "size": [0, 2, 4], "city": ["a", "b", "c", "d"]}
#: A row for each combination of values that the splits can distinguish.
ALL_ROWS = pl.DataFrame(
    list(
        product(
            [None, nan, 1.0, 2.0, 3.0, 4.5, 7.0, 9.0, 9.5],
            [None, 0, 1, 4, 5],
            [None, *VALUES["city"], "unseen"],
        )
    ),
    SCHEMA,
    orient="row",
)
CLASS_COUNT = 3
IS_NULL = ("in", [None])
IS_NOT_NULL = ("not in", [None])


@dataclass
class Split:
    """An inner node. A branch is (op, values, child), where the child is a `Split` or a label."""

    feature: str
    branches: list = field(default_factory=list)


def meets_condition(value, op, values):
    """The reference implementation of every operator."""
    value = None if value != value else value
    if op in ("in", "not in"):
        return (value in values) == (op == "in")
    if value is None:
        return op.endswith(" or null")
    threshold = values[0]
    results = {
        "<=": value <= threshold,
        ">": value > threshold,
        "<": value < threshold,
        ">=": value >= threshold,
    }
    return results[op.removesuffix(" or null")]


def predict_row(node, row):
    """Follow the branches of `node`. A row without a branch gets label 0, as in `build_tree`."""
    while isinstance(node, Split):
        value = row[node.feature]
        children = (child for *test, child in node.branches if meets_condition(value, *test))
        node = next(children, 0)
    return node


def build_tree(root):
    """Convert nested `Split`s to a `Tree`, whose inner nodes predict label 0."""
    nodes = [root]
    shape = [(None, None, None, None, 0, None)]
    for parent, node in enumerate(nodes):  # grows breadth first
        for op, values, child in node.branches if isinstance(node, Split) else ():
            codes = sorted([None, *VALUES[node.feature]].index(value) for value in values)
            feature = SCHEMA.names().index(node.feature)
            shape.append((parent, feature, op, codes, shape[parent][4] + 1, None))
            nodes.append(child)
    counts = [
        (index, 0, 1, 0) if isinstance(node, Split) else (index, node, 1, 1)
        for index, node in enumerate(nodes)
    ]
    features = tuple(
        Feature(name, dtype, dtype != pl.String, pl.Series([None, *VALUES[name]], dtype=dtype))
        for name, dtype in SCHEMA.items()
    )
    model = TreeModel(
        target="y",
        classes=pl.Series("class", range(CLASS_COUNT)),
        features=features,
        shape=pl.DataFrame(shape, SHAPE, orient="row"),
        counts=pl.DataFrame(counts, COUNTS, orient="row"),
    )
    return id3.Tree(model)


def generate_root(seed, depth=4):
    """Generate nested `Split`s that test a feature several times on a path."""
    return _generate_node(random.Random(seed), depth, VALUES | {"city": [None, *VALUES["city"]]})


def _generate_node(rng, depth, candidates):
    """`candidates` has the thresholds and the categories that the path has not excluded."""
    if depth == 0 or (depth < 3 and rng.random() < 0.2):
        return rng.randrange(CLASS_COUNT)
    name = rng.choice(["x", "x", "x", "size", "city"])
    if name == "city" and len(candidates[name]) < 2:
        name = "x"
    generate_branches = _generate_categorical if name == "city" else _generate_numeric
    branches = [
        (op, values, _generate_node(rng, depth - 1, candidates | {name: remaining}))
        for op, values, remaining in generate_branches(rng, candidates[name])
    ]
    return Split(name, branches)


def _generate_numeric(rng, thresholds):
    kind = rng.choice(["low", "low", "high", "high", "fallback", "third branch", "null test"])
    if kind == "null test" or not thresholds:
        return rng.sample([(*IS_NULL, thresholds), (*IS_NOT_NULL, thresholds)], k=2)
    index = rng.randrange(len(thresholds))
    branches = [
        ("<= or null" if kind == "low" else "<=", [thresholds[index]], thresholds[:index]),
        ("> or null" if kind == "high" else ">", [thresholds[index]], thresholds[index + 1 :]),
    ]
    if kind == "third branch":
        branches.insert(rng.choice([0, 2]), (*IS_NULL, []))
    return branches


def _generate_categorical(rng, categories):
    shuffled = rng.sample(categories, k=len(categories))
    boundary = rng.randrange(1, len(shuffled))
    first = shuffled[:boundary]
    rest = shuffled[boundary:]
    if rng.random() < 0.3:
        return [("in", first, first), ("not in", first, rest)]
    return [("in", first, first), *(("in", [value], []) for value in rest[:2])]


def fit_random_tree(seed):
    """Fit a tree to rows that a random tree labels, so that nulls belong on one side."""
    root = generate_root(seed)
    labels = [predict_row(root, row) for row in ALL_ROWS.iter_rows(named=True)]
    rows = pl.concat([ALL_ROWS.with_columns(y=pl.Series(labels))] * 3)
    return id3.fit(rows, "y", numeric=["x", "size"])
