"""An ordered list of rules, each a conjunction of conditions, from a tree or any other origin.

Every rule has a *number*, its row in `RuleStatistics`. Prediction needs only that, so a tree, whose
rule numbers are its nodes, predicts without ever listing its rules.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain
from typing import Self

import polars as pl

from id3_polars._core.series import group_into_lists, make_indices
from id3_polars._rules.conditions import ConditionTable, Triple

#: Each `rule`, by its index in the list, with each `condition` of it; sorted by rule.
MEMBERS = pl.Schema({"rule": pl.UInt32, "condition": pl.UInt32})


@dataclass(frozen=True, eq=False)
class RuleList:
    conditions: ConditionTable  #: without duplicates
    members: pl.DataFrame  #: as `MEMBERS` declares
    numbers: pl.Series  #: each rule's number, in the order of the list
    #: For each rule, the text that a user added to its table, such as `rule_name` or `reason`.
    extra_columns: pl.DataFrame = field(default_factory=pl.DataFrame)

    @classmethod
    def from_triples(cls, schema: pl.Schema, rules: Sequence[Sequence[Triple]]) -> Self:
        """Encode rules whose conditions test columns of `schema`, and number them in order."""
        keys_by_rule = [
            [(name, op, frozenset(values)) for name, op, values in rule] for rule in rules
        ]
        distinct = list(dict.fromkeys(chain.from_iterable(keys_by_rule)))
        index_by_key = {key: index for index, key in enumerate(distinct)}
        rows = [(rule, index_by_key[key]) for rule, keys in enumerate(keys_by_rule) for key in keys]
        members = pl.DataFrame(rows, MEMBERS, orient="row")
        return cls(ConditionTable.from_triples(schema, distinct), members, make_indices(len(rules)))

    @cached_property
    def ids(self) -> pl.Series:
        """Each rule's id: the sum of its conditions' digests, which ignores their order."""
        sums = self.group_by_rule(self.conditions.compute_digests()).list.sum()
        # The letter keeps spreadsheets and CSV readers from parsing an id as a number.
        return pl.Series("rule_id", [f"r{total:016x}" for total in sums.to_list()], pl.String)

    def format_rules(self) -> pl.Series:
        joined = self.group_by_rule(self.conditions.display_table["text"]).list.join(" and ")
        return joined.set(joined == "", "always").alias("rule")

    def build_nested_table(self) -> pl.DataFrame:
        """Build `rule_id`, `rule` and `conditions`, the first columns of a nested rule table."""
        parts = self.conditions.display_table["feature", "op", "values"].to_struct()
        return pl.DataFrame(
            [self.ids, self.format_rules(), self.group_by_rule(parts).alias("conditions")]
        )

    def group_by_rule(self, by_condition: pl.Series) -> pl.Series:
        """Collect, for each rule, the entries of `by_condition` for its conditions."""
        entries = by_condition[self.members["condition"]]
        return group_into_lists(len(self.numbers), self.members["rule"], entries)


#: The path to each rule `number`. Step 0 has no condition. `reached` is the rule number whose
#: statistics apply after the step, if any do.
DECISION_STEPS = pl.Schema(dict.fromkeys(["number", "step", "condition", "reached"], pl.UInt32))


@dataclass(frozen=True, eq=False)
class DecisionPaths:
    conditions: ConditionTable
    table: pl.DataFrame  #: as `DECISION_STEPS` declares

    @classmethod
    def from_rules(cls, rules: RuleList, numbers: pl.Series) -> Self:
        """Build paths for rules numbered in order, with statistics only at the last step."""
        members = rules.members.select(number="rule", condition="condition")
        members = members.filter(pl.col("number").is_in(numbers.implode()))
        table = pl.concat([numbers.to_frame("number"), members], how="diagonal_relaxed")
        table = table.with_columns(
            step=pl.int_range(pl.len()).over("number"),
            reached=pl.when(pl.col("number").is_last_distinct()).then("number"),
        )
        return cls(rules.conditions, table.select(*DECISION_STEPS).cast(DECISION_STEPS))
