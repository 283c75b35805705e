"""The pruning with the least training loss for each number of rules (Bohanec and Bratko, 1994).

Each split reduces the loss and adds some rules. A pruning keeps a set of splits that is connected
to the root, so finding the best one is a tree knapsack problem, solved by dynamic programming.
"""

import math
from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

import polars as pl

from id3_polars._core.entropy import TIE_TOLERANCE
from id3_polars._core.errors import OptionError
from id3_polars._core.series import indices_to_mask, make_indices, scatter_values
from id3_polars._core.tuning import TUNING
from id3_polars._tree.constraints import list_required_splits
from id3_polars._tree.model import TreeModel
from id3_polars._tree.pruning import (
    collapse_nodes,
    compute_loss,
    compute_node_losses,
    get_cost_weighted_counts,
)

#: A set of splits: empty, one node, or the union of two sets. A union takes constant time.
type SplitSet = int | tuple[SplitSet, SplitSet] | None


class KnapsackTable(NamedTuple):
    """For each budget of 0, 1, 2, ... added rules, the largest loss reduction and its splits."""

    reductions: list[float]
    splits: list[SplitSet]


_LEAF_TABLE = KnapsackTable([0.0], [None])


class OptimalPruner:
    """The best pruning for each size up to `max_rules`. A fallback rule counts if it has rows."""

    def __init__(self, model: TreeModel, max_rules: int) -> None:
        self._model = model
        self._max_rules = max_rules
        losses = compute_node_losses(get_cost_weighted_counts(model)).select(
            as_leaf=compute_loss(pl.col("errors"), pl.col("bits")),
            stopped=compute_loss(pl.col("stopped_errors"), pl.col("stopped_bits")),
        )
        self._root_loss: float = losses["as_leaf"][0]
        self._reductions = compute_split_reductions(model, losses["as_leaf"], losses["stopped"])
        child_counts = _sum_over_children(model, pl.ones(model.shape.height, pl.Int64, eager=True))
        rule_counts = child_counts + (model.nodes["stopped"] > 0).cast(pl.Int64)
        self._added_rules = (rule_counts - 1).set(child_counts == 0, 0)
        self.rule_count = 1 + int(self._added_rules.sum())  #: of the unpruned tree
        self._required_splits = list_required_splits(model)
        self._min_rules = 1 + int(self._added_rules[self._required_splits].sum())
        if self._min_rules > max_rules:
            raise OptionError(
                f"first_splits={model.options['first_splits']!r} makes {self._min_rules:,} rules, "
                f"which is more than max_leaves={max_rules}; raise it or name fewer features"
            )

    @cached_property
    def _table(self) -> KnapsackTable:
        reductions = self._reductions.to_list()
        for node in self._required_splits:  # a bonus that no other splits can make up for
            reductions[node] += 2 * self._root_loss
        return _solve_tree_knapsack(
            self._model.shape["parent"].to_list(),
            reductions,
            self._added_rules.to_list(),
            self._max_rules - 1,
        )

    @property
    def sizes(self) -> list[int]:
        """The numbers of rules whose best pruning has a lower loss than every smaller one."""
        sizes = [self._min_rules]
        reductions = self._table.reductions
        for size, reduction in enumerate(reductions[self._min_rules :], self._min_rules + 1):
            if reduction > reductions[sizes[-1] - 1] + TIE_TOLERANCE * self._root_loss:
                sizes.append(size)
        return sizes

    def list_splits(self, size: int) -> list[int]:
        """The inner nodes of the best pruning with at most `size` rules."""
        return list(_iterate_splits(self._table.splits[size - 1]))

    @property
    def loss_reduction(self) -> float:
        """The loss reduction of `get_best_tree`, as a proportion of the loss of a single leaf."""
        if self.rule_count <= self._max_rules:
            reduction = float(self._reductions.sum())
        else:
            reduction = self._table.reductions[-1]
        return reduction / (self._root_loss or 1.0)

    def get_best_tree(self) -> TreeModel:
        """The best pruning within `max_rules`; the model itself if it is already within it."""
        if self.rule_count <= self._max_rules:
            return self._model
        splits = pl.Series(self.list_splits(self.sizes[-1]), dtype=pl.UInt32)
        return collapse_nodes(self._model, ~indices_to_mask(self._model.shape.height, splits))


def compute_split_reductions(model: TreeModel, as_leaf: pl.Series, stopped: pl.Series) -> pl.Series:
    """How much each split reduces a metric that is a sum over rows.

    `as_leaf` is the metric of each node as a leaf, and `stopped` that of the rows that stop at it.
    """
    return as_leaf - stopped - _sum_over_children(model, as_leaf)


def sum_by_node(nodes: pl.Series, values: pl.Series, model: TreeModel) -> pl.Series:
    """For each node of `model`, the sum of the `values` whose entry in `nodes` is that node."""
    pairs = pl.LazyFrame({"node": nodes, "value": values})
    # The in-memory engine adds floats in a reproducible order.
    sums = pairs.group_by("node").sum().collect(engine="in-memory")
    return scatter_values(model.shape.height, sums["node"], sums["value"], 0)


def _sum_over_children(model: TreeModel, values: pl.Series) -> pl.Series:
    return sum_by_node(model.branches["parent"], values[1:], model)


def _solve_tree_knapsack(
    parents: list[int], reductions: list[float], added_rules: list[int], max_budget: int
) -> KnapsackTable:
    """The root's table, for budgets up to `max_budget`. A leaf's `added_rules` is 0."""
    children_tables = dict[int, KnapsackTable]()  # by parent, merged over the children so far
    for node in reversed(range(len(parents))):
        children = children_tables.pop(node, _LEAF_TABLE)
        cost = added_rules[node]
        if not 0 < cost <= max_budget:
            continue
        table = KnapsackTable([0.0] * cost, [None] * cost)
        affordable = children.reductions[: max_budget + 1 - cost]
        for children_reduction, splits in zip(affordable, children.splits, strict=False):
            reduction = children_reduction + reductions[node]
            table.reductions.append(reduction if reduction > 0 else 0.0)
            table.splits.append((node, splits) if reduction > 0 else None)
        if node == 0:
            return table
        if siblings := children_tables.get(parents[node]):
            table = _merge_tables(siblings, table, max_budget)
        children_tables[parents[node]] = table
    return _LEAF_TABLE


def _merge_tables(first: KnapsackTable, second: KnapsackTable, max_budget: int) -> KnapsackTable:
    """The best division of each budget between two subtrees: a max-plus convolution."""
    size = min(len(first.reductions) + len(second.reductions) - 1, max_budget + 1)
    short, long = sorted((first, second), key=lambda table: len(table.reductions))
    if len(short.reductions) * size < TUNING.min_vectorized_sums:
        allocations = _allocate_budgets(short.reductions, long.reductions, size)
    else:
        allocations = _allocate_budgets_vectorized(short.reductions, long.reductions, size)
    merged = KnapsackTable([], [])
    for budget, allocated in enumerate(allocations):
        merged.reductions.append(short.reductions[allocated] + long.reductions[budget - allocated])
        merged.splits.append((short.splits[allocated], long.splits[budget - allocated]))
    return merged


def _allocate_budgets(short: list[float], long: list[float], size: int) -> Iterator[int]:
    """For each budget below `size`, the smallest optimal allocation to `short`."""
    for budget in range(size):
        candidates = range(max(budget - len(long) + 1, 0), min(budget + 1, len(short)))
        yield max(candidates, key=lambda allocated: short[allocated] + long[budget - allocated])


def _allocate_budgets_vectorized(short: list[float], long: list[float], size: int) -> Iterator[int]:
    """`_allocate_budgets`, as the row-wise argmax of a matrix with a row for each budget."""
    padding = [-math.inf] * len(short)
    padded_long = pl.Series(padding + long + padding)
    indices = make_indices(size * len(short))
    budgets = indices // len(short)
    allocations = indices % len(short)
    sums = pl.Series(short)[allocations] + padded_long[budgets + len(short) - allocations]
    return iter(sums.reshape((size, len(short))).arr.arg_max().to_list())


def _iterate_splits(splits: SplitSet) -> Iterator[int]:
    stack = [splits]
    while stack:
        entry = stack.pop()
        if isinstance(entry, tuple):
            stack.extend(entry)
        elif entry is not None:
            yield entry
