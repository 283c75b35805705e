"""The columns that a user adds to a rule table, such as `rule_name` or `reason`."""

import re
from collections.abc import Collection, Sequence
from itertools import pairwise, permutations

import polars as pl

from id3_polars._core.errors import RuleTableError
from id3_polars._rules.reading.parsing import ParseContext
from id3_polars._rules.reading.rows import (
    RULE_NAME,
    Cell,
    RawRule,
    RawTable,
    normalize_column_name,
)

GENERATED_RULE_ID = re.compile("r[0-9a-f]{16}")
#: Outputs of `apply`, `explain` and `to_sql` that no rule table has.
_OUTPUT_NAMES = ("probability", "row", "step", "condition", "shares")


def parse_extra_columns(table: RawTable, context: ParseContext, *, has_rate: bool) -> pl.DataFrame:
    """Return a row of text for each rule, `rule_name` first; no columns if the table has none.

    With `has_rate`, the rules have a statistic `rate`, so no extra column can have that name.
    """
    columns = {
        name: [_get_text(rule, name, context) for rule in table.rules]
        for name in table.extra_column_names
    }
    explicit_names = columns.pop(RULE_NAME, [None] * len(table.rules))
    rule_names = [
        name or _get_typed_id(rule, context)
        for rule, name in zip(table.rules, explicit_names, strict=True)
    ]
    if RULE_NAME in table.extra_column_names or any(rule_names):
        columns = {RULE_NAME: rule_names} | columns
    _validate_names(list(columns), [*context.schema, context.target], has_rate=has_rate)
    return pl.DataFrame(columns, dict.fromkeys(columns, pl.String))


def validate_typed_ids(rules: Sequence[RawRule], rule_ids: pl.Series) -> None:
    """Raise if a name was typed over the id in only some rows, which divides a rule in two.

    An id is the sum of its conditions' digests, so the ids of the two parts add up to the old id.
    """
    for pair in pairwise(zip(rules, rule_ids, strict=True)):
        merged_id = f"r{sum(int(rule_id[1:], 16) for _, rule_id in pair) % 2**64:016x}"
        for (named, _), (other, other_id) in permutations(pair):
            if named.rule_id and other.rule_id == merged_id != other_id:
                raise Cell(named.row_number, "rule_id", named.rule_id).make_error(
                    f"replaces the id in only some rows of the rule {merged_id}; enter it in all "
                    "of them, or in a column 'rule_name'"
                )


def _get_typed_id(rule: RawRule, context: ParseContext) -> str | None:
    """Return the text that a user entered as the `rule_id`, if any."""
    if rule.rule_id is None or GENERATED_RULE_ID.fullmatch(rule.rule_id):
        return None
    return context.list_interpretations(rule.rule_id)[0]


def _get_text(rule: RawRule, column_name: str, context: ParseContext) -> str | None:
    """Return the rule's text in one column. In a long table, any of its rows may have it."""
    cells = [cell for cell in rule.extra_cells if cell.column == column_name]
    if not cells:
        return None
    first_cell, *other_cells = cells
    for cell in other_cells:
        if cell.text != first_cell.text:
            raise cell.make_error(
                f"differs from {first_cell.text!r} in row {first_cell.row_number:,} of the same "
                "rule; change every row of a rule, or leave the text in one row only"
            )
    return context.list_interpretations(first_cell.text or "")[0]


def _validate_names(
    names: Sequence[str], model_columns: Collection[str], *, has_rate: bool
) -> None:
    for name in names:
        if normalize_column_name(name) in _OUTPUT_NAMES:
            owner = "an output of apply or explain"
        elif has_rate and normalize_column_name(name) == "rate":
            owner = "the rate of the model's positive_class"
        elif name in model_columns:
            owner = "a feature or the target"
        else:
            continue
        raise RuleTableError(
            f"the rule table's column {name!r} would be kept with the rules, but {owner} has "
            "that name; rename the column, or delete it"
        )
