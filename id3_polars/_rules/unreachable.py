"""Finding the rules that no row can reach.

A rule accepts a *box*: some cells of each feature, held as the bits of one integer. One corner of
the box is matched like a row. If an earlier rule matches it, that rule's box is subtracted, and the
remaining pieces are tried in turn. A rule is unreachable once no piece is left.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

import polars as pl

from id3_polars._core.series import group_into_lists
from id3_polars._rules.matching import RuleMatcher
from id3_polars._rules.rule_list import RuleList

# Whether boxes cover a box is a hard problem in general, so the search has limits. A rule below a
# whole tree takes about as many pieces as the tree has rules, and a few rounds for each level.
_MAX_ROUNDS = 200
_BASE_PIECE_BUDGET = 20_000
_PIECE_BUDGET_PER_RULE = 5
_PIECES_PER_ROUND = 1_000  # for all the rules together, beyond one each
_MIN_REPORTED_HIDERS = 100  # an unfinished search that met this many, and no gap, is reported


@dataclass
class CoverageSearch:
    """The state of the search for a row that one rule decides."""

    pieces: list[int]  #: the parts of its box not yet tried; it is unreachable if there are none
    #: The earlier rules that cover parts of it; empty if its conditions contradict each other.
    covering_rules: set[int] = field(default_factory=set)


def find_unreachable_rules(rules: RuleList, matcher: RuleMatcher) -> dict[int, CoverageSearch]:
    """Return the search of each unreachable rule, by the rule's index in the list."""
    rule_count = len(rules.numbers)
    if not matcher.cells.features:
        return {rule: CoverageSearch([], {0}) for rule in range(1, rule_count)}
    boxes = RuleBoxes(rules, matcher)
    searches = {}
    for rule, first_rule in enumerate(boxes.find_first_rules(map(boxes.get_box, rules.numbers))):
        box = boxes.get_box(rule)
        if boxes.is_empty(box):
            searches[rule] = CoverageSearch([])
        elif first_rule != rule:
            searches[rule] = CoverageSearch([box])

    budget = _BASE_PIECE_BUDGET + _PIECE_BUDGET_PER_RULE * rule_count
    for _ in range(_MAX_ROUNDS):
        pending = {rule: search.pieces for rule, search in searches.items() if search.pieces}
        if not pending or budget <= 0:
            break
        quota = _PIECES_PER_ROUND // len(pending) + 1
        batch = [(rule, pieces.pop()) for rule, pieces in pending.items() for _ in pieces[:quota]]
        budget -= len(batch)
        _advance_searches(searches, batch, boxes)
    return {
        rule: search
        for rule, search in searches.items()
        if not search.pieces or len(search.covering_rules) >= _MIN_REPORTED_HIDERS
    }


def _advance_searches(
    searches: dict[int, CoverageSearch], batch: list[tuple[int, int]], boxes: RuleBoxes
) -> None:
    """Match a corner of each piece in `batch`, a list of (rule, piece) pairs."""
    finished = set()
    first_rules = boxes.find_first_rules(piece for _, piece in batch)
    for (rule, piece), first_rule in zip(batch, first_rules, strict=True):
        if rule in finished:
            continue
        assert first_rule is not None  # the piece is within the box of `rule`
        if first_rule == rule:
            del searches[rule]
            finished.add(rule)
        elif not boxes.get_box(rule) & ~boxes.get_box(first_rule):
            searches[rule] = CoverageSearch([], {first_rule})
            finished.add(rule)
        else:
            searches[rule].covering_rules.add(first_rule)
            searches[rule].pieces += boxes.subtract_rule(piece, first_rule)


class RuleBoxes:
    """The box of each rule, and set operations on boxes."""

    def __init__(self, rules: RuleList, matcher: RuleMatcher) -> None:
        cells = matcher.cells
        self._matcher = matcher
        #: The box that has every cell.
        self.universe = _make_bit_range(0, cells.count)
        #: The bits of each tested feature, by its index.
        self.feature_masks = {
            index: _make_bit_range(span.start, span.stop) for index, span in cells.ranges.items()
        }
        self._tested_features = rules.group_by_rule(rules.conditions.table["feature"]).to_list()
        spans = cells.rejected
        rule_count = len(rules.numbers)
        self._starts = group_into_lists(rule_count, spans["rule"], spans["start"]).to_list()
        self._stops = group_into_lists(rule_count, spans["rule"], spans["stop"]).to_list()

    def get_box(self, rule: int) -> int:
        rejected = map(_make_bit_range, self._starts[rule], self._stops[rule], strict=True)
        return self.universe - sum(rejected)

    def is_empty(self, box: int) -> bool:
        return not all(box & mask for mask in self.feature_masks.values())

    def find_first_rules(self, boxes: Iterable[int]) -> list[int | None]:
        """Return the first rule that matches the lowest corner of each box, or None."""
        ranges = self._matcher.cells.ranges
        corners = [
            [
                max(0, _find_lowest_bit(box & self.feature_masks[index]) - span.start)
                for index, span in ranges.items()
            ]
            for box in boxes
        ]
        schema = dict.fromkeys(map(str, ranges), pl.UInt32)
        return self._matcher.find_first_rules(pl.DataFrame(corners, schema, orient="row")).to_list()

    def subtract_rule(self, box: int, rule: int) -> Iterator[int]:
        """Yield the pieces of `box` outside a rule, split off in the order of its conditions.

        For a tree's rule that is the order of its splits, so a piece tends to be a whole subtree.
        """
        rejected = ~self.get_box(rule)
        for index in self._tested_features[rule]:
            mask = self.feature_masks[index]
            if outside := box & rejected & mask:
                yield box & ~mask | outside
                box -= outside


def _make_bit_range(start: int, stop: int) -> int:
    return (1 << stop) - (1 << start)


def _find_lowest_bit(bits: int) -> int:
    return (bits & -bits).bit_length() - 1
