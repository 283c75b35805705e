"""Finding and describing the values that no rule matches.

A search starts from a box of values (see `unreachable`). It subtracts a rule that intersects the
box, and repeats that on each remaining piece. A piece that intersects no rule is a gap. Within a
feature, cell 0 is null, cell 2n is the value with code n, and the odd cells lie between the values.
"""

import math
import re
from collections.abc import Iterable, Iterator
from itertools import pairwise

from id3_polars._core.dtypes import to_ordinals
from id3_polars._rules.conditions import LEFT_CLOSED_OPS, Condition
from id3_polars._rules.features import NULL_CODE
from id3_polars._rules.formatting import format_rule_values, quote_text, truncate_value_lists
from id3_polars._rules.matching import RuleMatcher
from id3_polars._rules.rule_list import RuleList
from id3_polars._rules.unreachable import RuleBoxes

# The problem is hard in general, so the number of intersection tests is limited.
_BASE_TEST_BUDGET = 200_000
_TEST_BUDGET_PER_RULE = 500


class GapFinder:
    """Searches one list of rules for gaps. Each gap is returned as a box."""

    def __init__(self, rules: RuleList, matcher: RuleMatcher) -> None:
        self._members = rules.members
        self._conditions = rules.conditions.to_conditions()
        self._features = matcher.cells.features
        self._cell_ranges = matcher.cells.ranges
        self._boxes = RuleBoxes(rules, matcher)
        self._masks = self._boxes.feature_masks
        self._rule_boxes = [self._boxes.get_box(rule) for rule in rules.numbers]
        self._compared_features = {
            condition.feature for condition in self._conditions if condition.operator.is_comparison
        }
        empty_cells = sum(map(self._find_empty_cells, self._compared_features))
        #: The cells that can hold a value.
        self._valid_cells = self._boxes.universe - empty_cells
        self._rules = [rule for rule, box in enumerate(self._rule_boxes) if self._has_values(box)]
        self._budget = _BASE_TEST_BUDGET + _TEST_BUDGET_PER_RULE * len(self._rules)

    def is_partition(self) -> bool:
        """Return whether the rules cover all values, given that they are disjoint.

        This compares volumes, which is much faster than a search.
        """

        def compute_volume(box: int) -> int:
            return math.prod((box & mask).bit_count() for mask in self._masks.values())

        return sum(map(compute_volume, self._rule_boxes)) == compute_volume(self._boxes.universe)

    def describe_gaps(self, *, thresholds_only: bool) -> Iterator[str]:
        """Describe the gaps next to one-sided thresholds, or if there are none, all the gaps.

        With `thresholds_only`, the other gaps are ignored: omitted fallback rules leave such gaps.
        """
        gaps: list[int] = []

        def is_new(piece: int) -> bool:
            return not any(self._has_values(piece & gap) for gap in gaps)

        for border, index in self._iterate_one_sided_borders():
            for piece in filter(is_new, self._subtract_rules(border)):
                gaps.append(self._drop_redundant_bounds(self._extend_interval(piece, index)))
                yield self._format_box(gaps[-1], first_feature=index)
        # If no rule can match a row, the warning about unreachable rules says so.
        if not gaps and not thresholds_only and self._rules:
            for piece in filter(is_new, self._subtract_rules(self._boxes.universe)):
                gaps.append(self._drop_redundant_bounds(piece))
                yield self._format_box(gaps[-1])

    def _iterate_one_sided_borders(self) -> Iterator[tuple[int, int]]:
        """Yield the box just beyond each threshold that lacks its complement, with its feature."""
        complements = {
            (condition.feature, condition.codes, condition.get_complement().operator.symbol)
            for condition in self._conditions
        }
        is_one_sided = [
            condition.operator.is_comparison
            and (condition.feature, condition.codes, condition.operator.symbol) not in complements
            for condition in self._conditions
        ]
        for rule, condition_index in self._members.select("rule", "condition").iter_rows():
            if self._budget <= 0:
                return
            box = self._rule_boxes[rule]
            if not is_one_sided[condition_index] or not self._has_values(box):
                continue
            # A rule that overrides later rules is an exception to them, and needs no complement.
            if self._filter_intersecting(range(rule + 1, len(self._rule_boxes)), box):
                continue
            condition = self._conditions[condition_index]
            border = box & ~self._masks[condition.feature] | self._find_border_cell(condition)
            yield border, condition.feature

    def _find_border_cell(self, condition: Condition) -> int:
        """Return the bit of the nearest cell that the threshold of `condition` rejects."""
        null_cell = self._cell_ranges[condition.feature].start
        first_upper_cell = 2 * condition.codes[0] + (condition.op not in LEFT_CLOSED_OPS)
        lower_side = (1 << (null_cell + first_upper_cell)) - 1
        cells = self._valid_cells & self._masks[condition.feature]
        if condition.operator.is_upper_bound:
            cells &= ~lower_side
            return cells & -cells
        return 1 << ((cells & lower_side).bit_length() - 1)

    def _subtract_rules(self, box: int) -> Iterator[int]:
        """Yield the pieces of `box` that no rule intersects."""
        pending = [(box, self._filter_intersecting(self._rules, box))]
        while pending and self._budget > 0:
            box, rules = pending.pop()
            if not rules:
                yield box
                continue
            # In the list of a tree, the middle rule divides the others most evenly.
            rule = rules.pop(len(rules) // 2)
            pending += [
                (piece, self._filter_intersecting(rules, piece, changed_cells=box - piece))
                for piece in self._boxes.subtract_rule(box, rule)
                if self._has_values(piece)
            ]

    def _extend_interval(self, gap: int, index: int) -> int:
        """Extend a gap of one cell of the feature `index` to the nearest rule on each side."""
        mask = self._masks[index]
        free_cells = mask - (1 << self._cell_ranges[index].start)
        for rule in self._filter_intersecting(self._rules, gap | mask):
            free_cells &= ~self._rule_boxes[rule]
        while (extended := gap | ((gap & mask) << 1 | (gap & mask) >> 1) & free_cells) != gap:
            gap = extended
        return gap

    def _drop_redundant_bounds(self, gap: int) -> int:
        """Widen a gap to all the values of each feature for which it then remains a gap."""
        for mask in self._masks.values():
            if ~gap & mask and not self._filter_intersecting(self._rules, gap | mask):
                gap |= mask
        return gap

    def _filter_intersecting(
        self, rules: Iterable[int], box: int, changed_cells: int | None = None
    ) -> list[int]:
        """Return the `rules` that intersect `box`.

        If they are known to intersect a larger box, `changed_cells` is the difference to it.
        """
        remaining = list(rules)
        self._budget -= len(remaining)
        for mask in self._masks.values():
            if changed_cells is None or changed_cells & mask:
                cells = box & mask & self._valid_cells
                remaining = [rule for rule in remaining if self._rule_boxes[rule] & cells]
        return remaining

    def _has_values(self, box: int) -> bool:
        return not self._boxes.is_empty(box & self._valid_cells)

    def _find_empty_cells(self, index: int) -> int:
        """Return the cells between two thresholds with no value between them, such as 5 and 6."""
        ordinals = to_ordinals(self._features[index].values.slice(1))
        null_cell = self._cell_ranges[index].start
        return sum(
            1 << (null_cell + 2 * code + 1)
            for code, (lower, upper) in enumerate(pairwise(ordinals), start=1)
            if upper - lower == 1
        )

    def _format_box(self, box: int, first_feature: int | None = None) -> str:
        indices = sorted(self._features, key=lambda index: index != first_feature)
        conditions = (
            self._format_cells(index, box) for index in indices if ~box & self._masks[index]
        )
        return truncate_value_lists(" and ".join(conditions))

    def _format_cells(self, index: int, box: int) -> str:
        """Describe the cells of one feature in `box`."""
        feature = self._features[index]
        cell_range = self._cell_ranges[index]
        cells = (box & self._masks[index]) >> cell_range.start
        name = quote_text(feature.name)
        values = format_rule_values(feature.values).to_list()
        if cells == 1:
            return f"{name} is null"
        if cells == 2 ** len(cell_range) - 2:
            return f"{name} is not null"
        if index not in self._compared_features:
            return _format_categories(name, values, cells)
        alternatives = list(_format_intervals(name, values, cells))
        null_suffix = " or null" if cells & 1 else ""
        text = " or ".join(alternatives) + null_suffix
        return f"({text})" if len(alternatives) > 1 else text


def _format_categories(name: str, values: list[str], cells: int) -> str:
    """Describe a set of categories. If it has the unseen ones, name those that it lacks."""
    has_unseen = cells >> (2 * len(values)) & 1
    categories = [
        value for code, value in enumerate(values) if (cells >> (2 * code) & 1) != has_unseen
    ]
    if len(categories) == 1:
        return f"{name} {'!=' if has_unseen else '='} {categories[0]}"
    return f"{name} {'not in' if has_unseen else 'in'} {{{', '.join(categories)}}}"


def _format_intervals(name: str, values: list[str], cells: int) -> Iterator[str]:
    """Describe each run of non-null cells as an interval, such as `90 < income <= 100.5`."""
    bits_from_lowest = f"{cells & ~1:b}"[::-1]
    for run in re.finditer("1+", bits_from_lowest):
        first_cell = run.start()
        last_cell = run.end() - 1
        lower_code = first_cell // 2
        upper_code = (last_cell + 1) // 2
        lower_op = "<" if first_cell % 2 else "<="
        upper_op = "<" if last_cell % 2 else "<="
        if lower_code == upper_code < len(values):
            yield f"{name} = {values[lower_code]}"
        elif lower_code == NULL_CODE:
            yield f"{name} {upper_op} {values[upper_code]}"
        elif upper_code >= len(values):
            yield f"{name} {lower_op.replace('<', '>')} {values[lower_code]}"
        else:
            yield f"{values[lower_code]} {lower_op} {name} {upper_op} {values[upper_code]}"
