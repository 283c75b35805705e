"""A slow, plain learner that tries every split, to compare the library with.

It shares no code with the library. Rows are dicts with the class in "y" and a frequency in "w".
"""

import math
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from fractions import Fraction
from itertools import accumulate, chain

TOLERANCE = 1e-10


def sum_weights(rows):
    return sum(count_classes(rows).values())


def count_classes(rows):
    totals = Counter()
    for row in rows:
        weight = row.get("w", 1)
        totals[row["y"]] += weight if isinstance(weight, int) else Fraction(weight)
    return totals


def compute_entropy(amounts):
    total = sum(amounts)
    return -sum(amount / total * math.log2(amount / total) for amount in amounts if amount)


def compute_gain(rows, parts):
    remainder = sum(
        sum_weights(part) * compute_entropy(count_classes(part).values()) for part in parts
    )
    return compute_entropy(count_classes(rows).values()) - remainder / sum_weights(rows)


def find_majority(rows):
    totals = count_classes(rows)
    return min(label for label in totals if totals[label] >= max(totals.values()) * (1 - TOLERANCE))


def find_first_best(items, get_score):
    best = max(map(get_score, items), default=None)
    return next((item for item in items if get_score(item) >= best - TOLERANCE), None)


def group_rows(rows, get_key):
    groups = defaultdict(list)
    for row in rows:
        groups[get_key(row)].append(row)
    return groups


@dataclass
class Split:
    feature: str
    branches: list  # the rows of each child, in order
    gain: float
    net_gain: float
    branch_entropy: float


@dataclass
class ReferenceLearner:
    """Textbook ID3, or C4.5's gain ratio."""

    features: list
    numeric: tuple = ()
    criterion: str = "gain"
    max_depth: int | None = None
    min_samples_leaf: float | None = None
    min_gain: float = 0.0
    group_values: bool = False
    joins_nulls: bool = False
    high_cardinality: set = field(default_factory=set)

    def grow_tree(self, rows, depth=0):
        """Return (class, weight, feature, [subtrees]), with None and [] at a leaf."""
        best = None
        if len(count_classes(rows)) > 1 and depth != self.max_depth:
            best = self.choose_split([self.find_best_split(rows, name) for name in self.features])
        children = [self.grow_tree(part, depth + 1) for part in best.branches] if best else []
        weight = round(float(sum_weights(rows)), 6)
        return (find_majority(rows), weight, best and best.feature, children)

    def choose_split(self, splits):
        splits = [split for split in splits if split and split.net_gain >= -TOLERANCE]
        if splits and self.criterion == "gain_ratio":
            average = sum(split.net_gain for split in splits) / len(splits)
            splits = [split for split in splits if split.net_gain >= average - TOLERANCE]
        splits = [split for split in splits if split.net_gain >= self.min_gain - TOLERANCE]
        if self.criterion == "gain_ratio":
            return find_first_best(splits, lambda split: split.net_gain / split.branch_entropy)
        return find_first_best(splits, lambda split: split.net_gain)

    def find_best_split(self, rows, name):
        by_value = group_rows(rows, lambda row: row[name])
        nulls = by_value.pop(None, [])
        parts = [by_value[value] for value in sorted(by_value)]
        if name in self.numeric:
            splits = self.list_threshold_splits(rows, name, parts, nulls)
        elif self.group_values:
            splits = self.list_group_splits(rows, name, [nulls, *parts] if nulls else parts)
        else:
            splits = [self.score_split(rows, name, [*parts, nulls])]
        return find_first_best([split for split in splits if split], lambda split: split.net_gain)

    def list_threshold_splits(self, rows, name, parts, nulls):
        present = [*chain(*parts)]
        sides = [([*chain(*parts[:end])], [*chain(*parts[end:])]) for end in range(1, len(parts))]
        families = [[(low, high, nulls) for low, high in sides]]
        if self.joins_nulls and nulls:
            families = [
                [(low + nulls, high) for low, high in sides],
                [(low, high + nulls) for low, high in sides],
            ]
        splits = [self.score_split(rows, name, [present, nulls])]
        for family in families:
            allowed = [split for split in family if all(map(self.has_enough_rows, split[:2]))]
            threshold_count = len(allowed)
            if name in self.high_cardinality:
                weight = sum_weights(rows if self.joins_nulls else present)
                threshold_count = weight - 2 * (self.min_samples_leaf or 1) + 1
            penalty = self.compute_threshold_penalty(max(threshold_count, 1))
            splits += [self.score_split(rows, name, split, penalty) for split in allowed]
        return splits

    def list_group_splits(self, rows, name, parts):
        """Split the values, sorted by their proportion of each of the largest classes."""
        totals = count_classes(rows)
        labels = sorted(totals, key=lambda label: (-totals[label], label))
        splits = []
        for label in labels[: 1 if len(labels) == 2 else 8]:
            ordered = sorted(
                parts, key=lambda part: Fraction(count_classes(part)[label], sum_weights(part))
            )
            for end in range(1, len(parts)):
                groups = order_groups([*chain(*ordered[:end])], [*chain(*ordered[end:])], name)
                penalty = self.compute_grouping_penalty(len(parts), min(end, len(parts) - end))
                splits.append(self.score_split(rows, name, groups, penalty))
        return splits

    def compute_threshold_penalty(self, threshold_count):
        return math.log2(threshold_count) if self.criterion == "gain_ratio" else 0

    def compute_grouping_penalty(self, value_count, smaller_group_size):
        return (value_count - 2) / math.log(2) if self.criterion == "gain_ratio" else 0

    def score_split(self, rows, name, parts, penalty=0):
        branches = [part for part in parts if self.has_enough_rows(part)]
        if len(branches) < 2:
            return None
        parts = [*branches, [*chain(*(part for part in parts if not self.has_enough_rows(part)))]]
        gain = compute_gain(rows, parts)
        branch_entropy = compute_entropy([sum_weights(part) for part in parts])
        return Split(name, branches, gain, gain - penalty / sum_weights(rows), branch_entropy)

    def has_enough_rows(self, rows):
        return bool(rows) and sum_weights(rows) >= (self.min_samples_leaf or 0) * (1 - TOLERANCE)


def order_groups(left, right, name):
    """The group with the first value comes first, and a group with null comes last."""

    def get_sort_key(rows):
        values = {row[name] for row in rows}
        return (None in values, min(values - {None}, default=None))

    return sorted([left, right], key=get_sort_key)


@dataclass
class Subtree:
    shape: tuple
    loss: float
    log_loss: float
    significance: float = -math.inf  # the highest of any split in it


@dataclass
class DefaultReferenceLearner(ReferenceLearner):
    """The default strategy, as docs/learning.md describes it, for tables too small for bins."""

    group_values: bool = True
    joins_nulls: bool = True
    lookahead_count: int = 0  # how many splits lookahead has chosen

    def compute_threshold_penalty(self, threshold_count):
        return math.log2(threshold_count) / 2

    def compute_grouping_penalty(self, value_count, smaller_group_size):
        return min(value_count - 2, (1 + smaller_group_size) * math.log2(value_count))

    def learn_tree(self, rows):
        self.table = rows
        tree = self.grow_subtree(rows, follows_weak_split=False)
        is_certain = tree.significance > math.log(20) + math.log(len(self.features)) / 2
        return tree.shape if is_certain else self.make_leaf(rows).shape

    def make_leaf(self, rows):
        counts = count_classes(rows).values()
        errors = sum(counts) - max(counts)
        nats = sum(counts) * compute_entropy(counts) * math.log(2)
        shape = (find_majority(rows), sum(counts), None, [])
        return Subtree(shape, errors + math.sqrt(errors) + nats / 4, nats)

    def compute_significance(self, rows, split):
        weight = sum_weights(rows)
        penalty = math.log(len(self.features) * weight) / 2 + len(count_classes(rows)) - 2
        return split.net_gain * weight * math.log(2) - penalty

    def grow_subtree(self, rows, follows_weak_split):
        leaf = self.make_leaf(rows)
        splits = [split for name in self.features if (split := self.find_best_split(rows, name))]
        if len(count_classes(rows)) == 1 or not splits:
            return leaf
        best = find_first_best(splits, lambda split: split.net_gain)
        is_weak = self.compute_significance(rows, best) <= 0
        is_large = 8 * sum_weights(rows) >= sum_weights(self.table)
        if is_weak and is_large and not follows_weak_split and (split := self.look_ahead(rows)):
            self.lookahead_count += 1
            best = split
            is_weak = False
        children = [
            self.make_leaf(part)
            if is_weak and follows_weak_split
            else self.grow_subtree(part, is_weak)
            for part in best.branches
        ]
        search_nats = 2 * (best.gain - best.net_gain) * sum_weights(rows) * math.log(2)
        if best.feature not in self.numeric:
            search_nats = math.log(2 * math.exp(search_nats / 2) - 1)
        loss = sum(child.loss for child in children) + 2 + search_nats
        bic_penalty = (len(count_classes(rows)) - 1) * math.log(sum_weights(self.table)) / 2
        log_loss = sum(child.log_loss for child in children) + bic_penalty + search_nats
        if loss >= leaf.loss and log_loss >= leaf.log_loss:
            return leaf
        return Subtree(
            shape=(*leaf.shape[:2], best.feature, [child.shape for child in children]),
            loss=min(loss, leaf.loss),
            log_loss=min(log_loss, leaf.log_loss),
            significance=max(
                self.compute_significance(rows, best), *(child.significance for child in children)
            ),
        )

    def map_to_coarse_codes(self, name):
        """Return a code for each value: 0 for null, then its rank or its quartile from 1."""
        by_value = group_rows(self.table, lambda row: row[name])
        by_value.pop(None, None)
        values = sorted(by_value)
        if name not in self.numeric or len(values) <= 8:
            return {None: 0} | {value: code for code, value in enumerate(values, 1)}
        weights = [sum_weights(by_value[value]) for value in values]
        return {None: 0} | {
            value: 1 + math.floor(4 * (end - weight / 2) / sum(weights))
            for value, weight, end in zip(values, weights, accumulate(weights), strict=True)
        }

    def look_ahead(self, rows):
        codes = {name: self.map_to_coarse_codes(name) for name in self.features}
        pairs = [
            pair
            for offset in range(1, len(self.features))
            for pair in zip(self.features, self.features[offset:], strict=False)
        ]
        weight = sum_weights(rows)

        def score_pair(pair):
            cells = group_rows(rows, lambda row: tuple(codes[name][row[name]] for name in pair))
            parameter_count = (len(cells) - 1) * (len(count_classes(rows)) - 1)
            penalty = parameter_count * math.log(weight) / 2 + math.log(len(pairs))
            return compute_gain(rows, cells.values()) * math.log(2) - penalty / weight

        pair = find_first_best(pairs, score_pair)
        if pair is None or score_pair(pair) <= 0:
            return None
        # Split on a feature that is not reduced to quartiles, if there is one.
        name, other = sorted(
            pair, key=lambda name: len(codes[name]) > max(codes[name].values()) + 1
        )
        left_codes = self.partition_codes(rows, name, other, codes)
        sides = group_rows(rows, lambda row: codes[name][row[name]] in left_codes)
        branches = [sides[True], sides[False]]
        if name not in self.numeric and all(branches):
            branches = order_groups(*branches, name)
        elif all(row[name] is None for row in sides[True]):
            branches.reverse()
        return self.score_split(rows, name, branches)

    def partition_codes(self, rows, name, other, codes):
        """Return the codes that go left, by the residuals of one class at one code of `other`."""
        all_codes = range(max(codes[name].values()) + 1)
        residual_lists = []
        for _, part in sorted(group_rows(rows, lambda row: codes[other][row[other]]).items()):
            cells = group_rows(part, lambda row: codes[name][row[name]])
            for label, count in sorted(count_classes(part).items()):
                proportion = Fraction(count, sum_weights(part))
                residual_lists.append(
                    [
                        count_classes(cells[code])[label] - proportion * sum_weights(cells[code])
                        for code in all_codes
                    ]
                )
        residuals = max(residual_lists, key=lambda values: sum(map(abs, values)))
        if name not in self.numeric:
            return {code for code in all_codes if residuals[code] > 0}
        sums = [abs(value) for value in accumulate(residuals)]
        return set(range(sums.index(max(sums)) + 1))


def get_tree_shape(tree):
    """Return a library tree in the form that `ReferenceLearner.grow_tree` returns."""
    shapes = []
    for node in tree.nodes().iter_rows(named=True):
        shapes.append((node["prediction"], round(node["support"], 6), node["split_feature"], []))
        if node["parent"] is not None:
            shapes[node["parent"]][3].append(shapes[-1])
    return shapes[0]


def matches_condition(condition, value, parse_value):
    """Return whether `value` meets one entry of a rule's `conditions`."""
    value = None if value != value else value
    values = [None if text is None else parse_value(text) for text in condition["values"]]
    match condition["op"]:
        case "=" | "in":
            return value in values
        case "not in":
            return value not in values
        case "is null":
            return value is None
        case "is not null":
            return value is not None
        case "<= or null":
            return value is None or value <= values[0]
        case "> or null":
            return value is None or value > values[0]
        case "<=":
            return value is not None and value <= values[0]
        case ">":
            return value is not None and value > values[0]
    raise AssertionError(f"unknown op in {condition}")
