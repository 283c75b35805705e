"""Scoring every feature at each node, and choosing the split."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import numpy as np
import polars as pl

from id3_polars._core.entropy import TIE_TOLERANCE, compute_gain_ratio
from id3_polars._core.parallel import run_in_parallel
from id3_polars._core.series import make_frame
from id3_polars._core.tuning import TUNING
from id3_polars._learner.binary_split import score_groupings, score_thresholds
from id3_polars._learner.candidates import CandidateSet, SplitOrigin, find_first_best, gather_rows
from id3_polars._learner.context import FitContext
from id3_polars._learner.frontier import make_index_series
from id3_polars._learner.histograms import Histograms
from id3_polars._learner.multiway_split import score_multiway_splits
from id3_polars._learner.refinement import Refiner
from id3_polars._learner.strategy import Strategy


@dataclass(frozen=True, kw_only=True)
class Splits:
    """The chosen splits of some nodes."""

    #: `node`, `feature`, `gain`, `net_gain`, `branch_entropy`, `origin` and THRESHOLD_BOUNDS
    table: pl.DataFrame
    branch_counts: pl.DataFrame  #: as in `Branches`

    @classmethod
    def from_parts(cls, parts: list[Self]) -> Self:
        return cls(
            table=pl.concat([part.table for part in parts], rechunk=True),
            branch_counts=pl.concat([part.branch_counts for part in parts], rechunk=True),
        )


@dataclass(frozen=True, kw_only=True)
class FeatureScores:
    """The candidates of all scorers as one list. Each array has one entry for each candidate."""

    histograms: Histograms
    candidate_sets: list[CandidateSet]
    table: pl.DataFrame  #: the sets' tables, concatenated
    nodes: np.ndarray
    features: np.ndarray
    net_gains: np.ndarray
    #: The index of each histogram's best candidate, sorted by node and then by feature.
    best_by_feature: np.ndarray

    @classmethod
    def from_candidates(cls, candidate_sets: list[CandidateSet], histograms: Histograms) -> Self:
        table = pl.concat([candidates.table for candidates in candidate_sets], rechunk=True)
        indices = np.concat([candidates.get_histograms() for candidates in candidate_sets])
        nodes = indices % len(histograms.frontier)
        features = histograms.layout.histogram_features[indices]
        net_gains = table["net_gain"].to_numpy()
        best = find_first_best(indices, net_gains)
        return cls(
            histograms=histograms,
            candidate_sets=candidate_sets,
            table=table,
            nodes=nodes,
            features=features,
            net_gains=net_gains,
            best_by_feature=best[np.lexsort((features[best], nodes[best]))],
        )

    def choose_candidates(self, strategy: Strategy) -> np.ndarray:
        """Return the index of each node's best candidate. A tie goes to the earlier feature."""
        eligible = self.best_by_feature
        if self.histograms.frontier.depth == 0:
            # With several roots, each skips the features that the roots before it chose.
            for root in range(1, len(self.histograms.frontier)):
                chosen = self._find_best(eligible, strategy)
                eligible = eligible[~np.isin(eligible, chosen[self.nodes[chosen] >= root])]
        return self._find_best(eligible, strategy)

    def choose_first_splits(self, first_splits: list[int]) -> np.ndarray:
        """Return each node's candidate of the next feature in `first_splits` that can split it."""
        eligible = self.best_by_feature[np.isin(self.features[self.best_by_feature], first_splits)]
        positions = np.array(
            [first_splits.index(feature) for feature in self.features[eligible]], int
        )
        is_pending = (
            positions >= self.histograms.frontier.first_split_positions[self.nodes[eligible]]
        )
        eligible = eligible[is_pending]
        return eligible[find_first_best(self.nodes[eligible], -positions[is_pending])]

    def _find_best(self, eligible: np.ndarray, strategy: Strategy) -> np.ndarray:
        scores = self.net_gains
        if strategy.uses_gain_ratio:
            # C4.5's guard: an unbalanced split can have a high ratio and almost no gain.
            eligible = eligible[self.net_gains[eligible] >= -TIE_TOLERANCE]
            nodes = self.nodes[eligible]
            net_gains = self.net_gains[eligible]
            mean_gains = np.bincount(nodes, net_gains)[nodes] / np.bincount(nodes)[nodes]
            eligible = eligible[net_gains >= mean_gains - TIE_TOLERANCE]
            ratio = compute_gain_ratio(pl.col("net_gain"), pl.col("branch_entropy"))
            scores = self.table.select(ratio).to_series().to_numpy()
        eligible = eligible[self.net_gains[eligible] >= strategy.min_net_gain - TIE_TOLERANCE]
        return eligible[find_first_best(self.nodes[eligible], scores[eligible])]

    def build_splits(
        self, candidates: np.ndarray, origin: SplitOrigin = SplitOrigin.GAIN
    ) -> Splits:
        """Return the splits of these candidates, of which there is at least one.

        Their nodes are numbered as in the whole frontier.
        """
        candidates = np.sort(candidates)
        branches = []
        start = 0
        for candidate_set in self.candidate_sets:
            stop = start + candidate_set.table.height
            in_set = candidates[(candidates >= start) & (candidates < stop)]
            if len(in_set):
                branches.append(candidate_set.get_branches(in_set - start))
            start = stop
        first_node = self.histograms.layout.nodes.start
        keys = make_frame(
            node=make_index_series(self.nodes[candidates] + first_node),
            feature=make_index_series(self.features[candidates]),
            origin=pl.Series(np.full(len(candidates), origin, dtype=np.int64)),
        )
        bounds = pl.concat([part.bounds for part in branches], rechunk=True)
        counts = pl.concat([part.counts for part in branches], rechunk=True)
        return Splits(
            table=pl.DataFrame([*keys, *gather_rows(self.table, candidates), *bounds]),
            branch_counts=counts.with_columns(pl.col("node") + first_node)
            if first_node
            else counts,
        )


def score_features(
    histograms: Histograms,
    context: FitContext,
    *,
    groups_values: bool | None = None,
    refines_every_feature: bool = False,
) -> FeatureScores:
    """Find the best split of each feature at each node.

    A threshold that cannot win its node may be inexact, unless `refines_every_feature` is set.
    `groups_values` overrides the strategy's.
    """
    layout = histograms.layout
    frontier = histograms.frontier
    strategy = context.strategy
    features = [context.encoding.features[index] for index in layout.features]
    first_numeric = sum(not feature.numeric for feature in features)
    first_refinable = sum(not feature.is_refinable for feature in features)

    def slice_histograms(start: int, stop: int) -> Histograms:
        return replace(histograms, counts=layout.slice_features(histograms.counts, start, stop))

    tasks = []
    if (categorical := slice_histograms(0, first_numeric).counts).height:
        groups_values = strategy.groups_values if groups_values is None else groups_values
        score_categories = score_groupings if groups_values else score_multiway_splits
        tasks.append(partial(score_categories, categorical, frontier, context))
    if (numeric := slice_histograms(first_numeric, len(features))).counts.height:
        tasks.append(partial(score_thresholds, numeric, context))
    candidate_sets = run_in_parallel(tasks, TUNING.min_rows_per_thread)

    if (refinable := slice_histograms(first_refinable, len(features))).counts.height:
        refiner = Refiner(
            histograms=refinable,
            context=context,
            # Where there are penalties, the highest gain need not be the best split.
            refines_every_feature=refines_every_feature or strategy.has_penalties,
        )
        if refined := refiner.refine_thresholds(candidate_sets):
            coarse = candidate_sets.pop()
            is_kept = ~np.isin(coarse.get_histograms(), refined.get_histograms())
            candidate_sets += [refined, replace(coarse, table=coarse.table.filter(is_kept))]
    return FeatureScores.from_candidates(candidate_sets, histograms)
