"""Which nodes are opened: split further, if any feature can split them."""

import numpy as np
import polars as pl

from id3_polars._learner.candidates import SplitOrigin
from id3_polars._learner.context import FitContext
from id3_polars._learner.descent import Level
from id3_polars._learner.frontier import Frontier
from id3_polars._tree.pruning import compute_loss

#: Of the table. At a smaller node, one weak split ends the growth: such nodes are most of the
#: work, and a second attempt gains little there.
MIN_RETRY_FRACTION = 1e-3


class StoppingRule:
    """Keeps what it needs to know of the splits above the frontier."""

    def __init__(self, context: FitContext, root_count: int) -> None:
        self._context = context
        self._roots = np.arange(root_count)  # of each open node
        #: For each open node, whether the split that made it was weak.
        self.follows_weak_split = np.zeros(root_count, dtype=bool)
        self._best_reductions = [np.empty(0)] * root_count

    def is_splittable(self, frontier: Frontier) -> np.ndarray:
        """Return whether each node is impure, above `max_depth`, and has rows for two leaves."""
        options = self._context.options
        if frontier.depth == options.max_depth:
            return np.zeros(len(frontier), dtype=bool)
        is_impure = frontier.distinct_classes > 1
        if not self._context.limits_leaves:
            return is_impure
        has_enough_rows = frontier.scale.has_enough_rows(pl.lit(frontier.exact_counts), 2)
        return is_impure & pl.select(has_enough_rows).to_series().to_numpy()

    def select_children(self, level: Level) -> np.ndarray:
        """Return the indices of the children that make the next frontier."""
        context = self._context
        parents = level.children.parents
        is_open = self.is_splittable(level.children)
        # The gain of these splits says nothing about their subtrees.
        is_exempt = level.scatter_column("origin", 0) != SplitOrigin.GAIN
        if max_leaves := context.options.max_leaves:
            is_open &= (self._is_among_best(level, max_leaves) | is_exempt)[parents]
        is_weak = np.zeros(len(level.parents), dtype=bool)
        if context.strategy.tests_significance:
            # One weak split may lead to significant ones; two in a row seldom do.
            significance = level.parents.compute_significance(
                level.scatter_column("net_gain", 0.0), level.branch_counts, context.feature_count
            )
            is_weak = (significance <= 0) & ~is_exempt
            is_small = (
                level.parents.observations
                < MIN_RETRY_FRACTION * context.encoding.effective_row_count
            )
            is_open &= ~(is_weak & (self.follows_weak_split | is_small))[parents]
        self.follows_weak_split = is_weak[parents[is_open]]
        self._roots = self._roots[parents[is_open]]
        return np.flatnonzero(is_open)

    def _is_among_best(self, level: Level, max_leaves: int) -> np.ndarray:
        """Return whether each split's loss reduction is among the `max_leaves` largest so far."""
        parents = level.parents
        remaining_errors = np.bincount(level.children.parents, level.children.errors, len(parents))
        saved_bits = level.scatter_column("gain", np.nan).round(12) * parents.weights
        reductions = compute_loss(parents.errors - remaining_errors, saved_bits)
        is_among_best = np.zeros(len(parents), dtype=bool)
        for root, previous in enumerate(self._best_reductions):
            is_in_tree = (self._roots == root) & ~np.isnan(reductions)
            best = np.sort(np.concat([previous, reductions[is_in_tree]]))[-max_leaves:]
            self._best_reductions[root] = best
            min_reduction = best[0] if len(best) == max_leaves else -np.inf
            is_among_best |= is_in_tree & (reductions >= min_reduction)
        return is_among_best
