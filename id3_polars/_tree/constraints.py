"""What the constraints of a fit mean for the nodes of a finished tree."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple, cast

import polars as pl
lazy import numpy as np

from id3_polars._rules.features import NULL_CODE
from id3_polars._tree.model import TreeModel


class ProbabilityBounds(NamedTuple):
    """For each node, the range in which `monotone` keeps the positive class's probability."""

    lower: np.ndarray
    upper: np.ndarray


def narrow_bounds(
    parent_bounds: ProbabilityBounds,
    parents: np.ndarray,
    proportions: np.ndarray,
    directions: np.ndarray,
) -> ProbabilityBounds:
    """Return the bounds of some children, which are listed by parent and then from low to high.

    `proportions` are the children's observed proportions of the positive class. `directions` has
    for each parent the direction of its threshold, or 0. Such a threshold divides its parent's
    range midway between its two children, so that one subtree lies wholly above the other.
    """
    lower = parent_bounds.lower[parents]
    upper = parent_bounds.upper[parents]
    proportions = proportions.clip(lower, upper)
    is_first_child = np.diff(parents, prepend=-1) != 0
    low_children = np.flatnonzero(is_first_child & (directions[parents] != 0))
    middles = (proportions[low_children] + proportions[low_children + 1]) / 2
    is_rising = directions[parents[low_children]] > 0
    upper[low_children + ~is_rising] = middles
    lower[low_children + is_rising] = middles
    return ProbabilityBounds(lower, upper)


def compute_probability_bounds(model: TreeModel, proportions: np.ndarray) -> ProbabilityBounds:
    """Return every node's bounds, from each one's observed proportion of the positive class."""
    monotone = cast(Mapping[str, int], model.options.get("monotone") or {})
    feature_directions = np.array([monotone.get(feature.name, 0) for feature in model.features])
    parents = model.shape["parent"].cast(pl.Int64).fill_null(-1).to_numpy()
    directions = np.zeros(len(parents), dtype=int)
    directions[parents[1:]] = feature_directions[model.branches["feature"].to_numpy()]
    is_null_branch = (pl.col("op") == "in") & (pl.col("codes").list.last() == NULL_CODE)
    directions[model.branches.filter(is_null_branch)["parent"].to_numpy()] = 0  # nulls are exempt

    bounds = ProbabilityBounds(np.zeros(len(parents)), np.ones(len(parents)))
    depths = model.shape["depth"].to_numpy()
    for depth in range(1, model.depth + 1):
        level = slice(*depths.searchsorted([depth, depth + 1]))
        narrowed = narrow_bounds(bounds, parents[level], proportions[level], directions)
        bounds.lower[level] = narrowed.lower
        bounds.upper[level] = narrowed.upper
    return bounds


def list_required_splits(model: TreeModel) -> list[int]:
    """Return the nodes that `first_splits` made split. Pruning never removes them."""
    first_splits = cast(Sequence[str], model.options.get("first_splits") or [])
    positions: dict[int | None, int] = {None: -1}  # by node; None is the root's parent
    top_levels = model.shape["depth"] < len(first_splits)
    parents = model.shape["parent"].filter(top_levels)
    for node, (parent, feature) in enumerate(zip(parents, model.split_feature, strict=False)):
        if feature is None or parent not in positions:
            continue
        name = model.features[feature].name
        if name in first_splits[positions[parent] + 1 :]:
            positions[node] = first_splits.index(name)
    return [node for node in positions if node is not None]
