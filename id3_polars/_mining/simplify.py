"""Simplifying a tree into a short decision list.

1. `rule_sample` encodes the source for the tree, and draws a sample.
2. `decision_list` generalizes the leaves' rules, orders them and prunes the list, on that sample.
3. The final rules are counted over all the rows.
"""

import math
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import pairwise

import polars as pl

from id3_polars._core.errors import OptionError, require_positive_integer
from id3_polars._core.parallel import map_slices
from id3_polars._core.series import make_indices
from id3_polars._data.memory_budget import MemoryBudget
from id3_polars._data.row_weights import RowWeights
from id3_polars._data.selection import LABEL
from id3_polars._io import Source
from id3_polars._learner.strategy import MIN_DEFAULT_ROWS
from id3_polars._mining.decision_list import ListPruner, RuleGeneralizer, order_rules
from id3_polars._mining.rule_sample import (
    EncodedRows,
    RowSample,
    Rule,
    draw_row_sample,
    open_encoded_rows,
)
from id3_polars._rules.conditions import Condition, ConditionTable
from id3_polars._rules.counting import count_encoded_rows
from id3_polars._rules.matching import RuleMatcher
from id3_polars._rules.rule_list import MEMBERS, RuleList
from id3_polars._rules.statistics import RuleStatistics, build_rule_statistics
from id3_polars._tree.model import TreeModel

#: For a one-sided 95% confidence bound. Values from 1 to 2 give almost the same accuracy.
Z_SCORE = 1.645
#: A rule that prevents at most this many errors is treated as noise.
RULE_PENALTY = 1.0
#: In Wilson's bound, the squared z-score acts as a number of pseudo-observations. Under `max_rules`
#: that number is this proportion of an average rule's rows. A third or triple of it works as well.
PSEUDO_COUNT_PROPORTION = 0.1
#: Time and memory grow with leaves times rows, and a larger tree is overfitted.
MAX_LEAVES = 20_000


def validate_simplify_options(leaf_count: int, max_rules: int | None) -> None:
    """Raise for an invalid call before any rows are read."""
    if max_rules is not None:
        require_positive_integer("max_rules", max_rules)
    if leaf_count > MAX_LEAVES:
        raise OptionError(
            f"the tree has {leaf_count:,} leaves, and simplify accepts at most {MAX_LEAVES:,}. "
            "Call `prune` first, or fit with `max_leaves`."
        )


def simplify_tree(
    model: TreeModel,
    leaves: RuleList,
    source: Source,
    frame: pl.LazyFrame,
    *,
    max_rules: int | None,
    target: str | pl.Expr,
    weights: RowWeights,
    memory_limit: int | str | None,
) -> tuple[RuleList, RuleStatistics]:
    """Return a decision list made from `leaves`, the tree's rules, and its statistics.

    `frame` is the scan of `source`, with the target and the tested features.
    """
    # The rows hold interval indices, in which the value with code n has index 2n.
    conditions = [
        condition._replace(codes=tuple(2 * code for code in condition.codes))
        for condition in leaves.conditions.to_conditions()
    ]
    class_costs = model.class_weights
    if class_costs is None:
        class_costs = pl.Series([1.0] * len(model.classes))
    budget = MemoryBudget.from_limit(memory_limit)
    with open_encoded_rows(
        source, frame, model=model, leaves=leaves, target=target, weights=weights, budget=budget
    ) as rows:
        sample = draw_row_sample(rows, conditions, class_costs)
        leaf_rules = _make_leaf_rules(model, leaves, sample)
        rules = _find_best_list(leaf_rules, sample, _find_looser_conditions(conditions), max_rules)
        rule_list = _build_rule_list(rules, leaves.conditions)
        labels = [rule.label for rule in rules]
        return rule_list, _compute_statistics(model, rule_list, labels, rows)


def _make_leaf_rules(model: TreeModel, leaves: RuleList, sample: RowSample) -> list[Rule]:
    """Return the tree's rules that have training rows."""
    conditions = leaves.group_by_rule(make_indices(leaves.conditions.table.height))
    table = model.statistics.table[leaves.numbers].with_columns(conditions=conditions)
    return [
        sample.make_rule(tuple(row["conditions"]), row["label"])
        for row in table.filter(pl.col("support") > 0).iter_rows(named=True)
    ]


def _find_looser_conditions(conditions: Sequence[Condition]) -> list[int | None]:
    """Map each threshold condition to the next looser one with the same feature and operator."""
    looser: list[int | None] = [None] * len(conditions)
    bounds = sorted(
        (condition, index)
        for index, condition in enumerate(conditions)
        if condition.operator.is_comparison
    )
    for (lower, lower_index), (higher, higher_index) in pairwise(bounds):
        if lower.feature != higher.feature or lower.op != higher.op:
            continue
        if lower.operator.is_upper_bound:
            looser[lower_index] = higher_index
        else:
            looser[higher_index] = lower_index
    return looser


def _find_best_list(
    leaf_rules: Sequence[Rule],
    sample: RowSample,
    looser_conditions: Sequence[int | None],
    max_rules: int | None,
) -> list[Rule]:
    # A small table is treated as free of noise, as it is in `fit`.
    is_small = round(sample.observation_count, 3) < MIN_DEFAULT_ROWS
    pruner = ListPruner(sample, rule_penalty=0.0 if is_small else RULE_PENALTY)

    def build_lists(z_score: float) -> list[list[Rule]]:
        generalizer = RuleGeneralizer(sample, looser_conditions, z_score)
        candidates = _generate_candidate_lists(leaf_rules, generalizer)
        return [pruner.prune_list(rules, max_rules) for rules in candidates]

    lists = build_lists(0.0 if is_small else Z_SCORE)
    if max_rules and any(len(rules) == max_rules for rules in lists):
        # A short list needs more general rules than the best few of a long list.
        z_score = math.sqrt(PSEUDO_COUNT_PROPORTION * sample.observation_count / max_rules)
        if z_score > Z_SCORE:
            lists += build_lists(z_score)
    return min(lists, key=lambda rules: (pruner.compute_loss(rules), len(rules)))


def _generate_candidate_lists(
    leaf_rules: Sequence[Rule], generalizer: RuleGeneralizer
) -> Iterator[list[Rule]]:
    sample = generalizer.sample
    rules = list(
        dict.fromkeys(generalizer.generalize_rule(rule, sample.all_rows) for rule in leaf_rules)
    )
    yield order_rules(rules, generalizer)
    # If one class has half the weight, a list of only the exceptions to it is often shorter.
    majority = sample.find_majority_label(sample.all_rows)
    if 2 * sample.sum_weights(sample.class_masks[majority]) >= sample.sum_weights(sample.all_rows):
        yield order_rules([rule for rule in rules if rule.label != majority], generalizer)


def _build_rule_list(rules: Sequence[Rule], conditions: ConditionTable) -> RuleList:
    used = sorted({condition for rule in rules for condition in rule.conditions})
    new_indices = {condition: index for index, condition in enumerate(used)}
    members = [
        (rule_index, new_indices[condition])
        for rule_index, rule in enumerate(rules)
        for condition in rule.conditions
    ]
    return RuleList(
        ConditionTable(conditions.features, conditions.table[pl.Series(used, dtype=pl.UInt32)]),
        pl.DataFrame(members, MEMBERS, orient="row"),
        make_indices(len(rules)),
    )


def _compute_statistics(
    model: TreeModel, rules: RuleList, labels: list[int], rows: EncodedRows
) -> RuleStatistics:
    """Count all of `rows`. A rule keeps its entry in `labels` only if it decides no row."""
    counts = count_encoded_rows(rows.dataset, partial(_find_first_rules, RuleMatcher(rules)))
    return build_rule_statistics(
        counts.with_columns(rows.scale.to_weight(pl.col("count"))),
        target=model.target,
        classes=model.classes,
        labels=pl.Series(labels, dtype=pl.UInt32),
        fixed_labels=False,
        positive_label=model.positive_label,
        class_weights=model.class_weights,
        weighted=rows.weighted,
        row_weight=rows.scale.row_weight,
        provenance=model.provenance.clear_batches(),
    )


def _find_first_rules(matcher: RuleMatcher, block: pl.DataFrame) -> pl.Series:
    # A list with no conditions needs one column, from which the matcher takes the row count.
    columns = [str(index) for index in matcher.cells.features] or [LABEL]
    return map_slices(matcher.find_first_rules, block[columns])
