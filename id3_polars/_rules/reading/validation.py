"""Warnings for edits that are valid, but probably do not have the intended effect."""

import re
from collections.abc import Iterable, Sequence
from itertools import islice

import polars as pl

from id3_polars._core.columns import format_names
from id3_polars._core.errors import warn_user
from id3_polars._rules.formatting import truncate_value_lists
from id3_polars._rules.matching import RuleMatcher
from id3_polars._rules.reading.gaps import GapFinder
from id3_polars._rules.reading.parsing import ParseContext
from id3_polars._rules.reading.rows import RawRule, RawTable
from id3_polars._rules.rule_list import RuleList
from id3_polars._rules.unreachable import CoverageSearch, find_unreachable_rules

_MAX_MESSAGE_ITEMS = 5
_SET_NOTATION = re.compile(r"not in |!= |[{}]")  # "not in {a}" and "!= a" are equivalent


def warn_of_unreachable_rules(
    rules: RuleList, matcher: RuleMatcher, raw_rules: Sequence[RawRule]
) -> None:
    """Warn of rules that contradict themselves, or that the rules above them cover."""
    unreachable = find_unreachable_rules(rules, matcher)
    if not unreachable:
        return
    descriptions = rules.format_rules()
    row_numbers = [rule.row_number for rule in raw_rules]
    reasons = [
        f"row {row_numbers[index]:,} ({descriptions[index]}) {_format_cause(search, row_numbers)}"
        for index, search in unreachable.items()
    ]
    count = len(unreachable)
    subject = "1 rule never decides" if count == 1 else f"{count:,} rules never decide"
    warn_user(
        f"{subject} a row, since the first match wins: {_join_first_items(reasons)}. Rows are "
        "counted below the header. Move such a rule up, correct it, or delete it"
    )


def _format_cause(search: CoverageSearch, row_numbers: Sequence[int]) -> str:
    if not search.covering_rules:
        return "has conditions that contradict each other"
    verb = "seems to be hidden" if search.pieces else "is hidden"
    if len(search.covering_rules) > 1:
        return f"{verb} by the rules above it"
    return f"{verb} by row {row_numbers[min(search.covering_rules)]:,}"


def warn_of_gaps(
    rules: RuleList,
    matcher: RuleMatcher,
    table: RawTable,
    *,
    has_fallbacks: bool,
    model_rules: pl.DataFrame | None,
    model_is_tree: bool,
) -> None:
    """Warn of values that no rule matches, unless the table omits them by design.

    `model_rules` is the nested table of the model that the table came from, if it is known.
    """
    if table.is_segment_table:
        return
    if model_rules is not None:
        is_removed = ~pl.col("rule_id").is_in(rules.ids.implode()) & ~pl.col("fallback")
        removed_rules = model_rules.filter(is_removed)["rule"]
        if removed_rules.is_empty():
            return
        if model_is_tree and rules.ids.is_in(model_rules["rule_id"].implode()).all():
            # The rules of a tree are disjoint, so each deleted rule is a gap.
            _warn_of_unmatched_values(map(truncate_value_lists, removed_rules))
            return
    has_same_conditions = rules.ids.to_list() == [rule.rule_id for rule in table.rules]
    if has_same_conditions and not has_fallbacks and model_rules is None:
        return  # A deleted rule cannot be distinguished from an omitted fallback rule.
    finder = GapFinder(rules, matcher)
    if has_same_conditions and has_fallbacks and finder.is_partition():
        return  # These are all the rules of a tree.
    _warn_of_unmatched_values(finder.describe_gaps(thresholds_only=not has_fallbacks))


def _warn_of_unmatched_values(descriptions: Iterable[str]) -> None:
    if gaps := _join_first_items(descriptions):
        warn_user(
            f"no rule matches {gaps}, so such rows get a null prediction. If a threshold was "
            "moved, move it in the rules on both sides; or end the table with a row that has only "
            "a prediction"
        )


def _join_first_items(items: Iterable[str]) -> str:
    first_items = list(islice(items, _MAX_MESSAGE_ITEMS + 1))
    if len(first_items) > _MAX_MESSAGE_ITEMS:
        first_items[-1] = "and others"
    return "; ".join(first_items)


def warn_of_edited_descriptions(rules: RuleList, raw_rules: Sequence[RawRule]) -> None:
    """Warn if the `rule` column was edited and the conditions, which alone are read, were not."""
    if not any(rule.description for rule in raw_rules):
        return
    for rule, rule_id, expected in zip(raw_rules, rules.ids, rules.format_rules(), strict=True):
        if not rule.description or rule.rule_id != rule_id:
            continue
        if _SET_NOTATION.sub("", rule.description) != _SET_NOTATION.sub("", expected):
            warn_user(
                f"row {rule.row_number:,} of the rule table says {rule.description!r}, but its "
                f"conditions are {expected!r}. The column 'rule' is not read; edit the conditions"
            )
            return


def warn_of_unknown_categories(
    rules: RuleList, statistics: pl.DataFrame, context: ParseContext
) -> None:
    """Warn of probable typos: categories that training never saw, or classes in mixed case."""
    predictions = statistics["prediction"]
    features = rules.conditions.used_features.values()
    values_by_column = {feature.name: feature.values for feature in features}
    values_by_column[context.target] = predictions
    for name, values in values_by_column.items():
        categories = context.training_categories.get(name)
        if categories and (unknown := sorted(set(values) - {None, *categories})):
            warn_user(
                f"the rule table has {format_names(unknown)} for {name!r}, which the model never "
                f"saw; check the spelling against {format_names(categories)}"
            )
    if predictions.dtype == pl.String and context.target not in context.training_categories:
        classes = predictions.unique().sort()
        case_variants = classes.filter(classes.str.to_lowercase().is_duplicated())
        counted_classes = statistics["class_counts"].explode().struct.field("class")
        if set(case_variants) - set(counted_classes):
            warn_user(
                f"the predictions {format_names(case_variants.to_list())} differ only in letter "
                "case, and are different classes; if they are one class, use one spelling"
            )
