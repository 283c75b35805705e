"""The bit masks find the rule that a plain loop over the rules finds."""

import random
from itertools import product
from math import nan

import polars as pl
import pytest

from id3_polars._rules.matching import RuleMatcher
from id3_polars._rules.rule_list import RuleList
from id3_polars._rules.unreachable import find_unreachable_rules
from tests.tree.random_trees import meets_condition

SCHEMA = pl.Schema({"city": pl.String, "size": pl.Int64, "kg": pl.Float64, "gift": pl.Boolean})
VALUES = {
    "city": [f"c{number}" for number in range(30)],
    "size": list(range(-5, 40)),
    "kg": [number / 4 for number in range(-8, 200)],
    "gift": [False, True],
}
COMPARISONS = [symbol + suffix for symbol in ("<=", ">", "<", ">=") for suffix in ("", " or null")]


def generate_condition(rng):
    name = rng.choice(SCHEMA.names())
    if name in ("size", "kg") and rng.random() < 0.6:
        return name, rng.choice(COMPARISONS), [rng.choice(VALUES[name])]
    candidates = [None] if name == "kg" else [None, *VALUES[name][1:]]
    return name, rng.choice(["in", "not in"]), rng.choices(candidates, k=rng.randint(1, 3))


def generate_rules(rng, rule_count, condition_count):
    return [[generate_condition(rng) for _ in range(condition_count)] for _ in range(rule_count)]


def generate_rows(rng, row_count):
    columns = {name: rng.choices([None, *VALUES[name]], k=row_count) for name in SCHEMA}
    return pl.DataFrame(columns, SCHEMA).with_columns(pl.col("kg").replace(1.0, nan))


def find_first_rule(row, rules):
    for index, rule in enumerate(rules):
        if all(meets_condition(row[name], op, values) for name, op, values in rule):
            return index
    return None


@pytest.mark.parametrize(
    ("rule_count", "condition_count"),
    [(1, 0), (1, 1), (3, 2), (63, 5), (64, 6), (65, 6), (256, 8), (257, 8), (4096, 12), (9000, 14)],
)
def test_any_rules_on_any_rows(rule_count, condition_count):
    rng = random.Random(rule_count)
    triples = generate_rules(rng, rule_count, condition_count)
    rows = generate_rows(rng, 150)
    rules = RuleList.from_triples(SCHEMA, triples)
    matcher = RuleMatcher(rules)
    fractional_rows = rows.with_columns(pl.col("size") + pl.int_range(pl.len()) % 2 / 2)
    for table in (rows, fractional_rows, rows.clear()):
        expected = [find_first_rule(row, triples) for row in table.iter_rows(named=True)]
        for schema in (table.schema, None):
            actual = table.select(matcher.build_lookup_expr(rules.numbers, schema)).to_series()
            assert actual.to_list() == expected


@pytest.mark.parametrize("seed", range(8))
def test_the_unreachable_rules_are_those_that_no_row_reaches(seed):
    rng = random.Random(seed)

    def generate_small_condition():
        if rng.random() < 0.6:
            op = rng.choice([*COMPARISONS, "in", "in", "in"])
            return rng.choice(["size", "kg"]), op, [rng.randrange(4)]
        return "city", rng.choice(["in", "not in"]), rng.sample(["a", "b", None], k=2)

    triples = [[generate_small_condition() for _ in range(rng.randint(1, 3))] for _ in range(25)]
    numbers = [None, *(number / 2 for number in range(-1, 8))]
    all_rows = product(["a", "b", "new", None], numbers, numbers)
    reached = {find_first_rule(dict(zip(SCHEMA, row, strict=False)), triples) for row in all_rows}
    rules = RuleList.from_triples(SCHEMA, triples)
    assert set(find_unreachable_rules(rules, RuleMatcher(rules))) == set(range(25)) - reached
