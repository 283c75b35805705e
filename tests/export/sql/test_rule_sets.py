"""A rule set's SQL, run on real engines, gives what `apply` gives."""

import random
import warnings
from functools import cache

import polars as pl
import pytest

import id3_polars as id3
from tests.export.sql.cases import CASES, UNSUPPORTED_CASES, fit_case
from tests.export.sql.engines import assert_sql_matches_apply
from tests.rules.test_matching import SCHEMA, generate_rows, generate_rules
from tests.tables import make_orders


def build_rule_set(triples):
    table = pl.DataFrame(
        {
            "conditions": [
                {
                    "feature": name,
                    "op": op,
                    "values": [None if value is None else str(value) for value in values],
                }
                for name, op, values in rule
            ],
            "prediction": number % 3,
        }
        for number, rule in enumerate(triples)
    )
    with warnings.catch_warnings(action="ignore", category=id3.ID3Warning):  # of unreachable rules
        return id3.read_rules(table, {**SCHEMA, "y": pl.Int64})


@pytest.mark.parametrize(
    ("rule_count", "condition_count"), [(1, 0), (1, 1), (8, 2), (40, 4), (400, 8)]
)
@pytest.mark.parametrize("last", [[], [[]]], ids=["open", "with a default"])
def test_overlapping_rules(engine, rule_count, condition_count, last):
    rng = random.Random(rule_count)
    rules = build_rule_set(generate_rules(rng, rule_count, condition_count) + last)
    rows = generate_rows(rng, 200)
    assert_sql_matches_apply(
        engine, rules, rows.fill_nan(None) if engine.dialect == "mysql" else rows
    )


@cache
def read_without_first_rule(name):
    tree = fit_case(name)
    return id3.read_rules(tree.rules().slice(1), tree)


@pytest.mark.filterwarnings("ignore:no rule matches")
@pytest.mark.parametrize("name", [name for name in CASES if name.endswith(("null", "groups"))])
def test_hard_cases_with_a_rule_deleted(engine, name):
    if name.startswith(UNSUPPORTED_CASES.get(engine.dialect, ())):
        pytest.skip("the engine cannot hold these values")
    assert_sql_matches_apply(engine, read_without_first_rule(name), CASES[name][1])


@cache
def read_thousands_of_rules():
    tree = id3.fit(make_orders(5_000, noise=0.3), "late", prune=False)
    return id3.read_rules(tree.rules(), tree)


def test_thousands_of_rules(engine):
    rules = read_thousands_of_rules()
    assert rules.n_rules > 1_500
    assert_sql_matches_apply(engine, rules, make_orders(100, seed=1), ["rule_id"])


def test_probabilities_need_no_class_counts(duckdb_engine):
    rows = make_orders(500).with_columns(pl.col("late") == "yes")
    tree = id3.fit(rows, "late", prune=False, max_depth=2)
    expected = id3.read_rules(tree.rules(), tree.schema).refresh(rows).predict_proba(rows)["true"]
    for layout in ("long", "nested"):
        rules = id3.read_rules(tree.rules(layout), tree.schema)
        actual = duckdb_engine.select_rows([rules.to_sql(output="probability", of=True)], rows)
        assert [probability for (probability,) in actual] == pytest.approx(expected)


@pytest.mark.filterwarnings("ignore:no rule matches")
@pytest.mark.parametrize("op", ["=", "<"])
def test_a_value_finer_than_the_engine_is_refused_beside_a_threshold(op):
    table = {
        "rule_id": ["a", "b"],
        "feature": ["at", "at"],
        "op": [op, ">"],
        "value": ["2026-01-01 00:00:00.000000001", "2026-01-02"],
        "prediction": ["x", "y"],
    }
    rules = id3.read_rules(pl.DataFrame(table), {"at": pl.Datetime("ns"), "y": pl.String})
    with pytest.raises(id3.ID3Error, match="fractions of a microsecond"):
        rules.to_sql("postgres")


def test_extra_columns_stay_text(engine):
    reasons = ["it's", "back\\slash'); --", 'line\nbreak "é" ${x} %s', "007", None]
    bounds = range(len(reasons))
    table = pl.DataFrame(
        {"feature": "x", "op": "<=", "value": bounds, "prediction": bounds, "reason": reasons}
    )
    with pytest.warns(id3.ID3Warning, match="no rule matches"):
        rules = id3.read_rules(table, {"x": pl.Int64, "y": pl.Int64})
    rows = pl.DataFrame({"x": [*bounds, 9]})
    assert_sql_matches_apply(engine, rules, rows, outputs=["reason"])
