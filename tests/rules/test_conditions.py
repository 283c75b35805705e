"""Every form of a `Condition` accepts the same values."""

from datetime import date
from math import nan

import duckdb
import polars as pl
import pytest
from sqlglot import exp

from id3_polars._rules.conditions import OPERATORS, Condition, ConditionTable
from id3_polars._rules.features import Feature
from id3_polars._rules.matching import RuleMatcher
from id3_polars._rules.rule_list import RuleList
from tests.tree.random_trees import meets_condition

VALUES = [None, 10, 20, 30]
FEATURE = Feature("x", pl.Int64(), True, pl.Series(VALUES))
MEMBERSHIP_TESTS = [
    Condition(0, op, codes) for op in ("in", "not in") for codes in [(0,), (2,), (0, 2), (1, 3)]
]
CONDITIONS = MEMBERSHIP_TESTS + [
    Condition(0, op, (2,)) for op, operator in OPERATORS.items() if operator.is_comparison
]
ALL_CODES = pl.Series(range(len(VALUES)), dtype=pl.UInt8)


@pytest.mark.parametrize("condition", CONDITIONS, ids=str)
def test_every_form_agrees_with_the_reference(condition):
    operands = [VALUES[code] for code in condition.codes]
    expected = [meets_condition(value, condition.op, operands) for value in VALUES]
    assert condition.accepts_null == expected[0]
    assert condition.match_codes(ALL_CODES).to_list() == expected
    assert (~condition.get_complement().match_codes(ALL_CODES)).to_list() == expected

    rules = RuleList.from_triples(pl.Schema({"x": pl.Int64}), [[("x", condition.op, operands)]])
    for values in ([*VALUES, 19, 21], [None, nan, 19.5, 20.0, 20.5, -1e30, 1e30]):
        rows = pl.DataFrame({"x": values})
        expected = [meets_condition(value, condition.op, operands) for value in values]
        assert rows.select(condition.to_expr(FEATURE)).to_series().to_list() == expected
        matched = rows.select(RuleMatcher(rules).build_lookup_expr(rules.numbers).is_not_null())
        assert matched.to_series().to_list() == expected
        sql = condition.to_sql(exp.column("x"), [exp.convert(value) for value in VALUES]).sql()
        result = duckdb.from_arrow(rows.fill_nan(None)).select(f"({sql}) IS TRUE").pl()
        assert result.to_series().to_list() == expected


def test_intersection():
    for left in MEMBERSHIP_TESTS:
        for right in MEMBERSHIP_TESTS:
            expected = left.match_codes(ALL_CODES) & right.match_codes(ALL_CODES)
            assert left.intersect_with(right).match_codes(ALL_CODES).to_list() == expected.to_list()


@pytest.mark.parametrize(
    ("op", "codes", "expected"),
    [
        ("in", (0,), "x is null"),
        ("not in", (0,), "x is not null"),
        ("in", (1,), "x = 10"),
        ("not in", (1,), "x != 10"),
        ("in", (0, 2), "x in {null, 20}"),
        ("<", (1,), "x < 10"),
        (">= or null", (1,), "x >= 10 or null"),
    ],
)
def test_text(op, codes, expected):
    assert Condition(0, op, codes).to_text([FEATURE]) == expected


def test_different_conditions_have_different_digests():
    table = ConditionTable.from_conditions([FEATURE], CONDITIONS)
    assert table.to_conditions() == CONDITIONS
    assert table.compute_digests().is_unique().all()


@pytest.mark.parametrize(
    ("values", "op", "operands", "expected"),
    [
        ([1.0, 2.0, nan, None], ">", [1.0], [False, True, False, False]),
        ([1.0, 2.0, nan, None], "<=", [1.0], [True, False, False, False]),
        ([1.0, 2.0, nan, None], "> or null", [1.0], [False, True, True, True]),
        ([1.0, 2.0, nan, None], "not in", [None], [True, True, False, False]),
        ([-1.0, -0.0, 0.0], "<", [0.0], [True, False, False]),
        (["a", "new", None], "not in", ["a"], [False, True, True]),
        ([date(2026, 1, 1), date(2026, 1, 2)], ">", [date(2026, 1, 1)], [False, True]),
    ],
)
def test_an_expression_is_never_null(values, op, operands, expected):
    rows = pl.DataFrame({"^x$": values})
    table = ConditionTable.from_triples(rows.schema, [("^x$", op, operands)])
    predicate = table.get_condition(0).to_expr(table.features[0])
    assert rows.select(predicate).to_series().to_list() == expected
