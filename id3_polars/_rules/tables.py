"""The rules as tables: nested, wide or long."""

import json
from typing import Literal

import polars as pl

from id3_polars._core.columns import make_unique_name
from id3_polars._core.errors import OptionError
from id3_polars._core.series import indices_to_mask, scatter_nested_values, scatter_values
from id3_polars._rules.rule_list import RuleList
from id3_polars._rules.statistics import STATISTIC_COLUMNS, RuleStatistics

type Layout = Literal["nested", "wide", "long"]


def build_rule_table(rules: RuleList, statistics: RuleStatistics, layout: Layout) -> pl.DataFrame:
    if layout not in ("nested", "wide", "long"):
        raise OptionError(f'layout must be "nested", "wide" or "long", not {layout!r}')
    statistic_columns = statistics.table[STATISTIC_COLUMNS]
    if statistics.positive_label is not None:
        statistic_columns = statistic_columns.select(
            pl.exclude("fallback"), statistics.positive_rates, "fallback"
        )
    statistic_columns = statistic_columns[rules.numbers]
    extra_columns = rules.extra_columns.get_columns()
    if layout == "wide":
        return _build_wide_table(rules, statistic_columns.hstack(extra_columns))
    if layout == "long":
        return _build_long_table(rules, statistic_columns.hstack(extra_columns))
    class_counts = statistics.nest_class_counts(statistics.counts)[rules.numbers]
    statistic_columns = statistic_columns.select(pl.exclude("fallback"), class_counts, "fallback")
    return rules.build_nested_table().hstack([*statistic_columns, *extra_columns])


def _build_wide_table(rules: RuleList, statistic_columns: pl.DataFrame) -> pl.DataFrame:
    conditions = rules.conditions
    rule_count = statistic_columns.height
    phrases = conditions.display_table["phrase"].str.strip_prefix("= ")
    members = rules.members.with_columns(conditions.table["feature"][rules.members["condition"]])
    members_by_feature = members.partition_by("feature", as_dict=True)
    reserved_names = {rules.ids.name, *statistic_columns.columns}
    all_names = reserved_names | set(conditions.feature_names)
    untested = phrases.clear(rule_count)
    columns = []
    for index, name in enumerate(conditions.feature_names):
        column = untested
        pending = members_by_feature.get((index,), members.clear())
        while pending.height:  # each rule's first condition on this feature, then its second
            is_first = pending["rule"].ne_missing(pending["rule"].shift())
            current = pending.filter(is_first)
            pending = pending.filter(~is_first)
            phrase = phrases[scatter_values(rule_count, current["rule"], current["condition"])]
            column = phrase if column is untested else column + (" and " + phrase).fill_null("")
        column_name = make_unique_name(name, all_names) if name in reserved_names else name
        columns.append(column.alias(column_name))
    return pl.DataFrame([rules.ids, *columns]).hstack(statistic_columns)


def _build_long_table(rules: RuleList, statistic_columns: pl.DataFrame) -> pl.DataFrame:
    members = rules.members
    has_conditions = indices_to_mask(statistic_columns.height, members["rule"])
    if not has_conditions.all():  # a rule with no conditions still needs its row
        unconditional = (~has_conditions).arg_true().cast(pl.UInt32).to_frame("rule")
        members = pl.concat([members, unconditional], how="diagonal")
        members = members.sort("rule", maintain_order=True)
    rule = members["rule"]
    conditions = _flatten_values(rules.conditions.display_table)[members["condition"]]
    return rules.ids[rule].to_frame().hstack(conditions).hstack(statistic_columns[rule])


def convert_nested_to_long(table: pl.DataFrame) -> pl.DataFrame:
    """Convert a nested table to a row for each condition, and drop its other nested columns."""
    rows = table.explode("conditions", empty_as_null=True)
    leading = table.columns[: table.columns.index("conditions")]
    conditions = _flatten_values(rows["conditions"].struct.unnest())
    return pl.DataFrame([*rows[leading], *conditions, *rows.drop(*leading, pl.selectors.nested())])


def _flatten_values(conditions: pl.DataFrame) -> pl.DataFrame:
    """Replace the list `values` with one `value`: a JSON array if the operator takes a list."""
    values = conditions["values"]
    is_list = conditions["op"].is_in(["in", "not in"]) | (values.list.len() > 1)
    arrays = [json.dumps(items, ensure_ascii=False) for items in values.filter(is_list).to_list()]
    as_json = scatter_nested_values(
        conditions.height, is_list.arg_true(), pl.Series(arrays, dtype=pl.String)
    )
    return conditions.select("feature", "op", value=as_json.zip_with(is_list, values.list.first()))
