"""Estimating class probabilities by hierarchical shrinkage.

Each node's observed class proportions are shrunk towards its parent's estimate:

    estimate = observed + shrinkage * (parent's estimate - observed)
    shrinkage = PRIOR_OBSERVATIONS / (observations + PRIOR_OBSERVATIONS)

An *entry* is a class that a node has observed. All the entries of a level are computed together.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import polars as pl

from id3_polars._core.entropy import TIE_TOLERANCE
from id3_polars._core.series import make_indices
from id3_polars._rules.probabilities import (
    ESTIMATE_ENTRIES,
    ESTIMATE_NODES,
    ProbabilityEstimate,
    get_parent_array,
    pack_entry_keys,
)

#: The number of observations that the parent's estimate is worth.
PRIOR_OBSERVATIONS = 8
#: A reduced shrinkage is this fraction of its limit, at which two classes would tie.
_LIMIT_FRACTION = 1 - 1e-6


class ClassBounds(NamedTuple):
    """For each node, the range in which the probability of the class `label` must lie."""

    label: int
    lower: np.ndarray
    upper: np.ndarray


def iterate_levels(shape: pl.DataFrame) -> Iterator[slice]:
    """Yield the nodes at each `depth` below the root. The nodes must be numbered breadth first."""
    depths = shape["depth"].to_numpy()
    starts = depths.searchsorted(np.arange(1, depths[-1] + 2)).tolist()
    return map(slice, starts[:-1], starts[1:], strict=True)


def estimate_probabilities(
    shape: pl.DataFrame, counts: pl.DataFrame, row_weight: float, bounds: ClassBounds | None = None
) -> ProbabilityEstimate:
    """Shrink the class proportions of each node of a tree towards its parent's estimate.

    A node's shrinkage is reduced as far as needed for its largest class to remain the most
    probable, and for `bounds` to hold. A node without rows has its parent's estimate.

    Parameters
    ----------
    shape
        The `parent` and `depth` of each node, numbered breadth first. A node is a rule number.
    counts
        `node`, `label` and `count`, sorted. A node's counts include those of its children.
    row_weight
        The count that represents one observation.
    """
    counts = counts.select("node", "label", "count").filter(pl.col("count") > 0)
    if bounds is not None:  # the bounded class needs an entry at every node, to be clipped
        zeros = pl.DataFrame({"node": make_indices(shape.height)}).with_columns(
            label=pl.lit(bounds.label, counts["label"].dtype),
            count=pl.lit(0, counts["count"].dtype),
        )
        missing = zeros.join(counts, on=["node", "label"], how="anti")
        counts = pl.concat([counts, missing]).sort("node", "label")
    shrinker = _Shrinker(get_parent_array(shape), counts, row_weight, bounds)
    for level in iterate_levels(shape):
        shrinker.shrink_level(level)
    nodes = shape.select("parent", "depth", shrinkage=pl.Series(shrinker.shrinkage))
    entries = counts.select("node", "label", probability=pl.Series(shrinker.probabilities))
    return ProbabilityEstimate(
        nodes=nodes.cast(ESTIMATE_NODES),
        entries=entries.cast(ESTIMATE_ENTRIES),
        rule_nodes=make_indices(shape.height),
    )


class _Shrinker:
    """Computes the shrinkage of each node and the probability of each entry, from the root down."""

    def __init__(
        self,
        parents: np.ndarray,
        counts: pl.DataFrame,
        row_weight: float,
        bounds: ClassBounds | None,
    ) -> None:
        self._parents = parents
        self._bounds = bounds
        self._nodes = counts["node"].cast(pl.Int64).to_numpy()
        self._labels = counts["label"].to_numpy()
        self._keys = pack_entry_keys(self._nodes, self._labels)
        amounts = counts["count"].cast(pl.Float64).to_numpy()
        support = np.bincount(self._nodes, amounts, len(parents))
        self._is_empty = support == 0
        observed = amounts / np.where(self._is_empty, 1, support)[self._nodes]
        self._largest = np.zeros(len(parents))
        np.maximum.at(self._largest, self._nodes, observed)
        largest = self._largest[self._nodes]
        tolerance = TIE_TOLERANCE if counts["count"].dtype.is_float() else 0
        self._is_largest = observed >= largest * (1 - tolerance)
        self._observed = np.where(self._is_largest, largest, observed)
        self._max_probability = self._largest.copy()

        self.shrinkage = PRIOR_OBSERVATIONS / (support / row_weight + PRIOR_OBSERVATIONS)
        self.probabilities = self._observed.copy()

    def shrink_level(self, level: slice) -> None:
        """Compute the estimate of the nodes `level`, given that of their parents."""
        entries = slice(*self._nodes.searchsorted([level.start, level.stop]))
        nodes = self._nodes[entries] - level.start
        node_count = level.stop - level.start
        parents = self._parents[level]
        labels = self._labels[entries]
        observed = self._observed[entries]
        is_largest = self._is_largest[entries]
        prior = self.probabilities[self._keys.searchsorted(pack_entry_keys(parents[nodes], labels))]

        # Classes that tie for the largest count get their mean prior, and so remain tied.
        tie_counts = np.bincount(nodes, is_largest, node_count).clip(min=1)
        largest_prior = np.bincount(nodes, prior * is_largest, node_count) / tie_counts
        prior = np.where(is_largest, largest_prior[nodes], prior)

        # No other class may overtake the largest, whether or not the node has observed it.
        largest = self._largest[level]
        unobserved_prior = np.minimum(
            self._max_probability[parents], 1 - np.bincount(nodes, prior, node_count)
        )
        limits = _compute_shrinkage_limit(largest, unobserved_prior - largest_prior)
        entry_limits = _compute_shrinkage_limit(
            largest[nodes] - observed, prior - largest_prior[nodes]
        )
        np.minimum.at(limits, nodes, entry_limits)
        if self._bounds is not None:
            is_bounded = labels == self._bounds.label
            lower = self._bounds.lower[level]
            upper = self._bounds.upper[level]
            limits = np.minimum(
                limits, _compute_bound_limit(observed[is_bounded], prior[is_bounded], lower, upper)
            )
        shrinkage = np.where(self._is_empty[level], 1, np.minimum(self.shrinkage[level], limits))
        probabilities = observed + shrinkage[nodes] * (prior - observed)

        if self._bounds is not None:
            # After a refresh, the observed proportion itself can be out of bounds.
            unclipped = probabilities[is_bounded]
            clipped = unclipped.clip(lower, upper)
            scale = np.divide(
                1 - clipped, 1 - unclipped, out=np.ones(node_count), where=unclipped < 1
            )
            shrinkage *= scale
            probabilities *= scale[nodes]
            probabilities[is_bounded] = clipped

        max_probability = np.where(
            self._is_empty[level], shrinkage * self._max_probability[parents], 0
        )
        np.maximum.at(max_probability, nodes, probabilities)
        self._max_probability[level] = max_probability
        self.shrinkage[level] = shrinkage
        self.probabilities[entries] = probabilities


def _compute_shrinkage_limit(margin: np.ndarray, prior_excess: np.ndarray) -> np.ndarray:
    """The largest shrinkage for which `(1 - shrinkage) * margin > shrinkage * prior_excess`."""
    limits: np.ndarray = np.divide(
        margin * _LIMIT_FRACTION,
        margin + prior_excess,
        out=np.ones(len(margin)),
        where=(prior_excess > 0) & (margin >= 0),
    )
    return limits


def _compute_bound_limit(
    observed: np.ndarray, prior: np.ndarray, lower: np.ndarray, upper: np.ndarray
) -> np.ndarray:
    """The largest shrinkage that does not move `observed` across `lower` or `upper`."""
    limits: np.ndarray = np.minimum(
        _compute_shrinkage_limit(upper - observed, prior - upper),
        _compute_shrinkage_limit(observed - lower, lower - prior),
    )
    return limits
