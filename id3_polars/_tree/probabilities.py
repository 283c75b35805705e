"""The class probabilities of a tree's nodes, within the bounds that `monotone` sets."""

from dataclasses import replace

import polars as pl
lazy import numpy as np

from id3_polars._core.columns import format_names
from id3_polars._core.entropy import TIE_TOLERANCE
from id3_polars._core.errors import warn_user
from id3_polars._core.series import collect_in_memory, scatter_values
from id3_polars._rules.probabilities import ProbabilityEstimate, get_parent_array
from id3_polars._rules.shrinkage import ClassBounds, estimate_probabilities, iterate_levels
from id3_polars._tree.constraints import compute_probability_bounds
from id3_polars._tree.model import COUNTS, TreeModel


def estimate_tree_probabilities(model: TreeModel) -> ProbabilityEstimate:
    """Estimate each node's probabilities. A fallback rule has those of its whole node."""
    bounds = None
    if model.options.get("monotone") and model.positive_label is not None:
        proportions = _compute_observed_proportions(model)
        bounds = ClassBounds(model.positive_label, *compute_probability_bounds(model, proportions))
    return estimate_probabilities(model.shape, model.counts, model.row_weight, bounds)


def estimate_cost_weighted_probabilities(model: TreeModel) -> ProbabilityEstimate:
    """Estimate the probabilities as if each class were `class_weights` times as frequent.

    The most probable class is then the predicted one. Each node keeps its number of observations.
    """
    if model.class_weights is None:
        return estimate_tree_probabilities(model)
    count = pl.col("count")
    weighted_count = pl.col("weighted_count")
    scale = count.sum().over("node") / weighted_count.sum().over("node")
    counts = collect_in_memory(
        model.counts.with_columns(weighted_count=count * model.class_weights[model.counts["label"]])
        .lazy()
        .with_columns(count=(weighted_count * scale).fill_nan(0.0))
        .select(*COUNTS)
    )
    return estimate_tree_probabilities(replace(model, counts=counts, class_weights=None))


def warn_about_monotone_violations(model: TreeModel) -> None:
    """Warn of the features in `monotone` whose bounds the observed proportions exceed."""
    if not model.options.get("monotone") or not model.depth:
        return
    proportions = _compute_observed_proportions(model)
    bounds = compute_probability_bounds(model, proportions)
    has_rows = (model.nodes["support"] > 0).to_numpy()
    is_too_low = has_rows & (bounds.lower - proportions > TIE_TOLERANCE)
    is_too_high = has_rows & (proportions - bounds.upper > TIE_TOLERANCE)
    features = {
        *_find_bounding_features(model, bounds.lower, is_too_low),
        *_find_bounding_features(model, bounds.upper, is_too_high),
    }
    if features:
        names = format_names([model.features[index].name for index in sorted(features)])
        warn_user(
            f"the refreshed counts break the monotone order of {names}. The probabilities are "
            "clipped to stay monotone, but predictions and rates follow the counts; fit again to "
            "get splits that suit these rows"
        )


def _find_bounding_features(model: TreeModel, bound: np.ndarray, nodes: np.ndarray) -> list[int]:
    """For each node in the mask, find the feature of the deepest branch that narrowed `bound`."""
    parents = get_parent_array(model.shape)
    is_inherited: np.ndarray = bound == bound[parents]
    features = model.shape["feature"].fill_null(0).to_numpy(writable=True)
    _inherit_values(model, features, is_inherited)
    return list(features[nodes].tolist())


def _inherit_values(model: TreeModel, values: np.ndarray, is_inherited: np.ndarray) -> None:
    """From the root down, give each node in the mask its parent's entry of `values`."""
    parents = get_parent_array(model.shape)
    for level in iterate_levels(model.shape):
        parent_values: np.ndarray = values.take(parents[level])
        np.copyto(values[level], parent_values, where=is_inherited[level])


def _compute_observed_proportions(model: TreeModel) -> np.ndarray:
    """Each node's proportion of the positive class; its parent's if it has no rows."""
    positives = model.counts.filter(pl.col("label") == model.positive_label)
    counts = scatter_values(model.shape.height, positives["node"], positives["count"], 0)
    proportions = (counts / model.nodes["support"]).to_numpy(writable=True)
    _inherit_values(model, proportions, np.isnan(proportions))
    return proportions
