"""Rules rebuilt from names, operators and values are equivalent to the tree's own."""

import polars as pl
from hypothesis import given
from hypothesis import strategies as st
from polars.testing import assert_frame_equal

import id3_polars as id3
from id3_polars._rules.rule_list import RuleList
from tests.tables import generate_tables, get_column_options

DISPLAY_OPS = {"=": "in", "is null": "in", "is not null": "not in"}


def parse_condition(condition, schema):
    name = condition["feature"]
    texts = condition["values"] or [None]
    if schema[name] == pl.Boolean:
        values = [None if text is None else text == "true" for text in texts]
    else:
        values = pl.Series(texts, dtype=pl.String).cast(schema[name]).to_list()
    return name, DISPLAY_OPS.get(condition["op"], condition["op"]), values


def build_rule_expr(rules, rule, schema):
    predicates = [pl.repeat(True, pl.len())]
    for index in rules.members.filter(rule=rule)["condition"]:
        condition = rules.conditions.get_condition(index)
        feature = rules.conditions.features[condition.feature]
        predicates.append(condition.to_expr(feature, schema[feature.name] if schema else None))
    return pl.all_horizontal(predicates)


@given(generate_tables(), st.booleans(), st.booleans())
def test_triples_give_the_trees_ids_text_and_rows(table, group_values, with_schema):
    tree = id3.fit(
        table.head(30), "y", group_values=group_values, prune=False, **get_column_options(table)
    )
    expected = tree.rules()["rule_id", "rule", "conditions"]
    triples = [
        [parse_condition(condition, tree.schema) for condition in rule]
        for rule in expected["conditions"]
    ]
    rules = RuleList.from_triples(tree.schema, triples)
    assert_frame_equal(rules.build_nested_table(), expected)
    applied_ids = tree.apply(table).collect()["rule_id"]
    for rule, rule_id in enumerate(rules.ids):
        matches = table.select(build_rule_expr(rules, rule, table.schema if with_schema else None))
        assert matches.to_series().to_list() == (applied_ids == rule_id).to_list()
