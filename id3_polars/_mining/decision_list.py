"""Building a decision list from overlapping rules: generalize, order, then prune.

A rule's *reliability* is a lower confidence bound on its accuracy. A more general rule covers more
rows, so it can be slightly less accurate on them and still be more reliable on new rows.

A rule's *net gain* is the cost of the errors that the list would add without it. Pruning goes from
the last rule to the first, with one bitmap of the rows that the later rules classify correctly. So
each net gain is exact, and takes no pass over the list.
"""

import heapq
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

from id3_polars._mining.rule_sample import RowMask, RowSample, Rule
from id3_polars._rules.statistics import compute_wilson_bound

#: To reach `max_rules`, each round removes this proportion of the excess rules. Removing a rule can
#: raise the net gain of the others, so they are then scored again.
REMOVAL_RATE = 0.25


@dataclass(frozen=True, eq=False)
class RuleGeneralizer:
    sample: RowSample
    #: For each threshold condition, the tree's next condition that matches more rows, if any.
    looser_conditions: Sequence[int | None]
    #: Of the confidence bound. A larger value gives more general rules; 0 uses plain accuracy.
    z_score: float

    def compute_reliability(self, rows: RowMask, label: int) -> float:
        """Return Wilson's lower bound on the proportion of `label`, with continuity correction."""
        weight = self.sample.sum_weights(rows)
        if not weight:
            return 0.0
        accuracy = self.sample.sum_weights(rows & self.sample.class_masks[label]) / weight
        if not self.z_score:
            return accuracy
        size = weight / self.sample.compute_effective_cost(rows, weight)
        return compute_wilson_bound(max(accuracy - 0.5 / size, 0.0), size, -self.z_score)

    def generalize_rule(self, rule: Rule, rows: RowMask) -> Rule:
        """Remove conditions and loosen thresholds while the reliability on `rows` does not fall."""
        sample = self.sample
        score_rows = partial(self.compute_reliability, label=rule.label)
        required, best_score = _remove_redundant_conditions(sample, rule, rows, score_rows)
        conditions = []
        for condition, suffix in zip(required, sample.match_suffixes(required), strict=True):
            while (looser := self.looser_conditions[condition]) is not None:
                score = score_rows(rows & suffix & sample.condition_masks[looser])
                # A tie does not move the threshold, or it would cross ranges that have no rows.
                if score <= best_score:
                    break
                condition = looser
                best_score = score
            conditions.append(condition)
            rows &= sample.condition_masks[condition]
        return sample.replace_conditions(rule, tuple(conditions))


def _remove_redundant_conditions(
    sample: RowSample, rule: Rule, rows: RowMask, score_rows: Callable[[RowMask], float]
) -> tuple[tuple[int, ...], float]:
    """Return the conditions whose removal would lower the score on `rows`, and their score."""
    conditions = rule.conditions
    best_score = score_rows(rule.rows & rows)
    scores = map(score_rows, sample.match_leave_one_out(conditions, rows))
    losses = {
        condition: best_score - score for condition, score in zip(conditions, scores, strict=True)
    }
    removable = [condition for condition in conditions if losses[condition] <= 0]
    if not removable:
        return conditions, best_score
    # Two conditions can each be redundant only given the other, so remove one at a time.
    removable.sort(key=losses.__getitem__)
    required = {condition for condition in conditions if losses[condition] > 0}
    rows = sample.match_conditions(required, rows)
    for condition, suffix in zip(removable, sample.match_suffixes(removable), strict=True):
        if (score := score_rows(rows & suffix)) >= best_score:
            best_score = score
        else:
            required.add(condition)
            rows &= sample.condition_masks[condition]
    return tuple(condition for condition in conditions if condition in required), best_score


def order_rules(rules: Sequence[Rule], generalizer: RuleGeneralizer) -> list[Rule]:
    """List the rules greedily by reliability on the unmatched rows, and append a default rule.

    A rule with no unmatched row of its class is omitted. The others are generalized again, since
    they need not exclude rows that an earlier rule matches.
    """
    sample = generalizer.sample
    unmatched = sample.all_rows

    def compute_priority(index: int, rows: RowMask) -> tuple[float, int]:
        return -generalizer.compute_reliability(rows, rules[index].label), index

    queue = sorted(compute_priority(index, rule.rows) for index, rule in enumerate(rules))
    ordered = []
    while queue:
        _, index = heapq.heappop(queue)
        rule = rules[index]
        rows = rule.rows & unmatched
        if not (rows & sample.class_masks[rule.label]).any():
            continue
        # Losing rows rarely raises a rule's reliability, so only the queue's head is scored again.
        priority = compute_priority(index, rows)
        if queue and priority > queue[0]:
            heapq.heappush(queue, priority)
            continue
        rule = generalizer.generalize_rule(rule, unmatched)
        ordered.append(rule)
        unmatched &= ~rule.rows
    return [*ordered, sample.make_rule((), sample.find_majority_label(sample.all_rows))]


class _RuleContext(NamedTuple):
    """The effect of a rule's class on the rows, given the rules before and after it."""

    unmatched: RowMask  #: no earlier rule matches these
    gained: RowMask  #: the rule's class is correct, and that of the later rules is wrong
    lost: RowMask  #: the rule's class is wrong, and that of the later rules is correct


#: Returns the rule that replaces the given one, or None to remove it.
type _RuleUpdate = Callable[[Rule, _RuleContext], Rule | None]


@dataclass(frozen=True, eq=False)
class ListPruner:
    """Prunes lists that end with a *default rule*, which has no conditions."""

    sample: RowSample
    #: A rule is kept only if it prevents more than this many errors.
    rule_penalty: float

    def prune_list(self, rules: list[Rule], max_rules: int | None) -> list[Rule]:
        """Remove unnecessary rules and conditions, and the weakest rules beyond `max_rules`."""
        # Remove the redundant rules first. Otherwise rules that substitute for one another would
        # each have a small net gain, and could all be removed in one pass.
        rules = self._update_rules(rules, partial(self._filter_rule, penalty=0.0))
        filter_rule = partial(self._filter_rule, penalty=self.rule_penalty)
        while True:
            previous = rules
            rules = self._update_rules(rules, self._shorten_rule)
            # Shortening is the slowest step, so remove every rule possible before it runs again.
            while len(filtered := self._update_rules(rules, filter_rule)) < len(rules):
                rules = filtered
            rules = filtered
            if max_rules is not None and len(rules) > max_rules:
                rules = self._remove_weakest_rules(rules, len(rules) - max_rules)
            elif rules == previous:
                return rules

    def compute_loss(self, rules: list[Rule]) -> float:
        """Return the cost of the list's errors, plus the penalty of each rule."""
        sample = self.sample
        error_cost = sum(
            sample.sum_weights(decided & ~sample.class_masks[rule.label])
            for rule, _, decided in self._apply_rules(rules)
        )
        mean_cost = sample.sum_weights(sample.all_rows) / sample.observation_count
        return error_cost + len(rules) * self.rule_penalty * mean_cost

    def _shorten_rule(self, rule: Rule, context: _RuleContext) -> Rule:
        score_rows = partial(self._compute_net_gain, context=context)
        conditions, _ = _remove_redundant_conditions(
            self.sample, rule, context.unmatched, score_rows
        )
        return self.sample.replace_conditions(rule, conditions)

    def _filter_rule(self, rule: Rule, context: _RuleContext, penalty: float) -> Rule | None:
        """Return the rule if it prevents more than `penalty` errors."""
        sample = self.sample
        rows = rule.rows & context.unmatched
        gained = rows & context.gained
        gain = sample.sum_weights(gained)
        net_gain = gain - sample.sum_weights(rows & context.lost)
        if net_gain > 0 and net_gain > penalty * sample.compute_effective_cost(gained, gain):
            return rule
        return None

    def _remove_weakest_rules(self, rules: list[Rule], excess_count: int) -> list[Rule]:
        net_gains: list[float] = []

        def record_net_gain(rule: Rule, context: _RuleContext) -> Rule:
            net_gains.append(self._compute_net_gain(rule.rows & context.unmatched, context))
            return rule

        rules = self._update_rules(rules, record_net_gain)
        removal_count = math.ceil(excess_count * REMOVAL_RATE)
        threshold = max(sorted(net_gains)[:removal_count], default=0.0)

        def filter_rule(rule: Rule, context: _RuleContext) -> Rule | None:
            nonlocal removal_count
            if not removal_count:
                return rule
            if self._compute_net_gain(rule.rows & context.unmatched, context) > threshold:
                return rule
            removal_count -= 1
            return None

        return self._update_rules(rules, filter_rule)

    def _compute_net_gain(self, rows: RowMask, context: _RuleContext) -> float:
        sample = self.sample
        return sample.sum_weights(rows & context.gained) - sample.sum_weights(rows & context.lost)

    def _update_rules(self, rules: list[Rule], update_rule: _RuleUpdate) -> list[Rule]:
        """Apply `update_rule` to each rule but the default, from the last to the first."""
        class_masks = self.sample.class_masks
        *conditional, (default_rule, _) = (
            (rule, unmatched) for rule, unmatched, _ in self._apply_rules(rules)
        )
        updated_rules = [default_rule]
        correct_later = class_masks[default_rule.label]
        for rule, unmatched in reversed(conditional):
            correct_here = class_masks[rule.label]
            differing = correct_here ^ correct_later
            context = _RuleContext(unmatched, differing & correct_here, differing & correct_later)
            if updated := update_rule(rule, context):
                updated_rules.append(updated)
                correct_later ^= updated.rows & differing
        return updated_rules[::-1]

    def _apply_rules(self, rules: list[Rule]) -> Iterator[tuple[Rule, RowMask, RowMask]]:
        """Yield each rule, the rows that no earlier rule matches, and the rows that it decides.

        Each rule is relabeled with the majority class of the rows that it decides.
        """
        sample = self.sample
        unmatched = sample.all_rows
        for rule in rules:
            decided = rule.rows & unmatched
            weight = sample.sum_weights(decided)
            if (
                weight
                and sample.sum_weights(decided & sample.class_masks[rule.label]) <= weight / 2
            ):
                rule = replace(rule, label=sample.find_majority_label(decided))
            yield rule, unmatched, decided
            if not rule.conditions:
                return
            unmatched ^= decided
