"""Growing the tree, one level at a time.

ID3 is recursive: choose a feature, filter the rows of each branch, and drop the column. Here all
the open nodes of a level, the frontier, take that step together. Each row carries its node's index.

1. Count the rows by node, feature, code and class (`histogram_cache`, `histograms`).
2. Score each feature's splits with a lazy query on those counts (`multiway_split`, `binary_split`,
   `sweep`), and look inside bins where that may pay (`refinement`).
3. Choose each node's split (`split_selection`, `lookahead`).
4. Decide which children stay open (`stopping`). Filter out the rows of the others, and drop the
   columns that are used up (`descent`).

Then `pruning` removes the splits that are not significant, and `finalize` turns codes into values.

While nodes are large, the time goes to steps 1 and 4, at a few nanoseconds for each row and
feature. Once they are small, it goes to step 2, at about 0.1 microseconds for each candidate split.
On small tables it is the fixed cost of the queries, a few milliseconds for each level.
"""

import math
from dataclasses import replace

import numpy as np
import polars as pl

from id3_polars._core.columns import format_names
from id3_polars._core.errors import warn_user
from id3_polars._learner.candidates import SplitOrigin
from id3_polars._learner.context import FitContext
from id3_polars._learner.descent import Descent, Level
from id3_polars._learner.feature_profiles import build_feature_profiles
from id3_polars._learner.finalize import finalize_tree
from id3_polars._learner.frontier import Frontier
from id3_polars._learner.histogram_cache import HistogramCounter
from id3_polars._learner.histograms import Histograms
from id3_polars._learner.lookahead import Lookahead
from id3_polars._learner.pruning import prune_trees
from id3_polars._learner.split_selection import Splits, score_features
from id3_polars._learner.stopping import StoppingRule
from id3_polars._learner.strategy import MIN_DEFAULT_ROWS
from id3_polars._learner.tree_arrays import TreeArrays
from id3_polars._rules.provenance import Provenance
from id3_polars._tree.model import TreeModel

# With few leaves, the root with the highest gain is often not the best one to build on. So a small
# tree is grown from several roots side by side, where the rows are few enough to copy.
_ROOT_COUNT = 3
_MAX_LEAVES_FOR_ROOTS = 32
_MAX_ROWS_FOR_ROOTS = 50_000


def learn_tree(context: FitContext) -> TreeModel:
    builder = TreeBuilder(context)
    model = finalize_tree(prune_trees(builder.grow_tree(), context), context)
    return replace(model, provenance=Provenance(profiles=builder.feature_profiles))


class TreeBuilder:
    def __init__(self, context: FitContext) -> None:
        self._context = context
        root_count = _choose_root_count(context)
        self._counter = HistogramCounter(context, root_count)
        root_histograms = self._counter.count_frontier(self._counter.roots)
        self.feature_profiles = (
            build_feature_profiles(next(root_histograms), context) if context.feature_count else {}
        )
        self._stopping = StoppingRule(context, root_count)
        self._lookahead: Lookahead | None = None

    def grow_tree(self) -> TreeArrays:
        context = self._context
        roots = self._counter.roots
        levels = []
        open_nodes = np.flatnonzero(self._stopping.is_splittable(roots))
        frontier = roots.select_nodes(open_nodes)
        while len(frontier) and self._counter.features:
            self._report_progress(frontier)
            splits, usable_features = self._choose_splits(frontier)
            if splits is None:
                break
            level = Level.from_splits(splits.table, splits.branch_counts, frontier, context)
            levels.append((open_nodes, level))
            open_nodes = self._stopping.select_children(level)
            frontier = level.children.select_nodes(open_nodes)
            if len(frontier):
                descent = Descent.from_level(level, open_nodes, usable_features, context)
                self._counter.apply_descent(descent)
        return TreeArrays.from_levels(roots, levels)

    def _choose_splits(self, frontier: Frontier) -> tuple[Splits | None, set[int]]:
        """Return the frontier's splits, and the features that can still split below it."""
        context = self._context
        parts: list[Splits] = []
        usable_features: set[int] = set()
        for histograms in self._counter.count_frontier(frontier):
            if frontier.depth == 0:
                _warn_of_target_leaks(histograms, context)
                self._lookahead = Lookahead(context, histograms)
            scores = score_features(histograms, context)
            chosen = scores.choose_candidates(context.strategy)
            overrides = self._find_first_splits(histograms)
            if context.strategy.tests_significance:
                net_gains = np.full(len(histograms.frontier), np.nan)
                net_gains[scores.nodes[chosen]] = scores.net_gains[chosen]
                net_gains[_list_split_nodes(overrides, histograms)] = np.nan
                overrides += self._look_ahead(histograms, net_gains)
            chosen = chosen[
                ~np.isin(scores.nodes[chosen], _list_split_nodes(overrides, histograms))
            ]
            parts += overrides
            if len(chosen):
                parts.append(scores.build_splits(chosen))
            if not context.strategy.groups_values:  # only a multiway split uses up its feature
                losers = np.setdiff1d(scores.best_by_feature, chosen)
                usable_features.update(np.unique(scores.features[losers]).tolist())
        return (Splits.from_parts(parts) if parts else None), usable_features

    def _find_first_splits(self, histograms: Histograms) -> list[Splits]:
        """Return the splits that `first_splits` requires. Each category gets its own branch."""
        context = self._context
        first_splits = context.constraints.first_splits
        if histograms.frontier.first_split_positions.min() >= len(first_splits):
            return []
        is_first_split = pl.Series(np.isin(histograms.layout.histogram_features, first_splits))
        counts = histograms.counts.filter(is_first_split[histograms.counts["histogram"]])
        scores = score_features(
            replace(histograms, counts=counts),
            context,
            groups_values=False,
            refines_every_feature=True,
        )
        chosen = scores.choose_first_splits(first_splits)
        return [scores.build_splits(chosen, SplitOrigin.FIRST_SPLITS)] if len(chosen) else []

    def _look_ahead(self, histograms: Histograms, net_gains: np.ndarray) -> list[Splits]:
        """Look ahead where the best split is weak. `net_gains` is NaN for the nodes to skip."""
        assert self._lookahead is not None
        frontier = histograms.frontier
        significance = frontier.compute_significance(net_gains, 2, self._context.feature_count)
        # Below a weak split, the same rows have been searched already.
        was_searched = self._stopping.follows_weak_split[histograms.layout.nodes]
        return self._lookahead.find_splits(histograms, (significance <= 0) & ~was_searched)

    def _report_progress(self, frontier: Frontier) -> None:
        finished_fraction = 1 - frontier.counts.sum() / self._counter.roots.counts.sum()
        depth_fraction = frontier.depth / (self._context.options.max_depth or math.inf)
        self._context.progress.report_level(
            frontier.depth, len(frontier), max(finished_fraction, depth_fraction)
        )


def _list_split_nodes(parts: list[Splits], histograms: Histograms) -> list[int]:
    """Return the nodes of these splits, numbered as in `histograms`."""
    first_node = histograms.layout.nodes.start
    return [node - first_node for splits in parts for node in splits.table["node"]]


def _choose_root_count(context: FitContext) -> int:
    is_small_tree = (context.options.max_leaves or math.inf) <= _MAX_LEAVES_FOR_ROOTS
    is_small_table = context.encoding.effective_row_count <= _MAX_ROWS_FOR_ROOTS
    is_root_free = context.strategy.tests_significance and not context.constraints.first_splits
    if is_small_tree and is_small_table and is_root_free:
        return min(_ROOT_COUNT, context.feature_count or 1)
    return 1


def _warn_of_target_leaks(root_histograms: Histograms, context: FitContext) -> None:
    """Warn of the features that have one value for each class, and no other."""
    encoding = context.encoding
    if encoding.effective_row_count < MIN_DEFAULT_ROWS:
        return
    layout = root_histograms.layout
    counts = root_histograms.counts
    # Every class occurs at the root, so with as many rows as classes, each has only one value.
    row_counts = np.bincount(counts["histogram"].to_numpy())[:: len(layout.nodes)]
    leaks = []
    for position in np.flatnonzero(row_counts == layout.class_count).tolist():
        codes = layout.slice_features(counts, position, position + 1).select(pl.col("code"))
        if codes.n_unique() == layout.class_count:
            leaks.append(layout.features[position])
    if names := [encoding.features[index].column.name for index in sorted(leaks)]:
        warn_user(
            f"{format_names(names)} gives the target {encoding.target.column.name!r} away: it has "
            "one value for each class. Unless it is known before the target is, name it in exclude"
        )
