"""Pruning a finished tree, and the loss by which prunings are compared.

Subtrees are replaced by leaves and never raised, so the stored counts suffice and no rows are read.
"""

import math
from dataclasses import replace
from functools import cache, partial
from statistics import NormalDist

import polars as pl
lazy import numpy as np

from id3_polars._core.entropy import compute_entropy_term
from id3_polars._core.series import make_indices, scatter_values
from id3_polars._rules.statistics import compute_node_statistics, compute_wilson_bound
from id3_polars._tree.constraints import list_required_splits
from id3_polars._tree.model import TreeModel

_ERROR_MARGIN = 0.1  # C4.5 keeps a subtree only if it saves more estimated errors than this
#: The weight of one nat of log loss, relative to one error. Errors alone would prune a split that
#: isolates a rare class, and log loss alone lowers accuracy.
_LOG_LOSS_WEIGHT = 1 / 4


def _list_remaining_nodes(parents: list[int], to_leaf: list[bool]) -> pl.Series:
    """The nodes that have no ancestor whose `to_leaf` is true."""
    is_remaining = [node == 0 for node in range(len(parents))]
    for node, parent in enumerate(parents):
        if parent is not None:
            is_remaining[node] = is_remaining[parent] and not to_leaf[parent]
    return pl.Series(is_remaining).arg_true()


def collapse_nodes(model: TreeModel, to_leaf: pl.Series) -> TreeModel:
    """Replace the subtree of each node whose `to_leaf` is true by a leaf."""
    parents = model.shape["parent"]
    count_nodes = model.counts["node"]
    remaining = _list_remaining_nodes(parents.to_list(), to_leaf.to_list())
    new_indices = scatter_values(len(parents), remaining, make_indices(len(remaining)))
    shape = model.shape.with_columns(
        parent=new_indices[parents], gain=pl.when(~to_leaf).then("gain")
    )
    counts = model.counts.with_columns(
        node=new_indices[count_nodes],
        stopped=pl.when(to_leaf[count_nodes]).then("count").otherwise("stopped"),
    )
    collapsed = replace(model, shape=shape[remaining], counts=counts.drop_nulls("node"))
    return _drop_unused_values(collapsed)


def _drop_unused_values(model: TreeModel) -> TreeModel:
    conditions = model.conditions.drop_unused_values(keep_categories=True)
    shape = model.shape.with_columns(conditions.table)
    return replace(model, features=conditions.features, shape=shape)


def _find_prunable_nodes(
    parents: pl.Series, as_leaf: pl.Series, as_split: pl.Series, margin: float = 0.0
) -> list[bool]:
    """For each node, whether a leaf costs at most `margin` more than its best pruned subtree.

    `as_leaf` is each node's cost as a leaf, and `as_split` its cost excluding its children.
    """
    leaf_costs = as_leaf.to_list()
    subtree_costs = as_split.to_list()
    is_prunable = [True] * len(parents)
    for node, parent in reversed(list(enumerate(parents.to_list()))):
        is_prunable[node] = leaf_costs[node] <= subtree_costs[node] + margin
        if parent is not None:
            subtree_costs[parent] += leaf_costs[node] if is_prunable[node] else subtree_costs[node]
    return is_prunable


def prune_by_errors(model: TreeModel, confidence: float, row_weight: float = 1.0) -> TreeModel:
    """C4.5's error-based pruning: collapse each subtree whose estimated errors exceed a leaf's.

    `row_weight` is the weight that counts as one row. Class weights act as row weights.
    """
    nodes = compute_node_statistics(get_cost_weighted_counts(model))
    # Many small leaves have equal counts.
    estimate_cached = cache(partial(estimate_errors, confidence=confidence))

    def estimate_node_errors(support: pl.Series, errors: pl.Series) -> pl.Series:
        estimates = map(estimate_cached, support / row_weight, errors / row_weight, strict=True)
        return pl.Series(list(estimates), dtype=pl.Float64)

    as_leaf = estimate_node_errors(nodes["support"], nodes["errors"])
    as_split = estimate_node_errors(nodes["stopped"], nodes["stopped_errors"])
    to_leaf = _find_prunable_nodes(model.shape["parent"], as_leaf, as_split, _ERROR_MARGIN)
    for node in list_required_splits(model):
        to_leaf[node] = False
    return collapse_nodes(model, pl.Series(to_leaf))


def estimate_errors(row_count: float, error_count: float, confidence: float) -> float:
    """The upper confidence bound on the errors of a leaf with these training counts."""
    if not row_count:
        return 0.0
    if error_count < 1:
        # The normal approximation fails here, so interpolate from the exact bound for 0 errors.
        bound_at_zero = -row_count * math.expm1(math.log(confidence) / row_count)
        bound_at_one = estimate_errors(row_count, 1, confidence) if error_count else 0.0
        return bound_at_zero + error_count * (bound_at_one - bound_at_zero)
    if error_count + 0.5 >= row_count:
        return row_count
    error_rate = (error_count + 0.5) / row_count  # with a continuity correction
    z_score = NormalDist().inv_cdf(1 - confidence)
    return row_count * compute_wilson_bound(error_rate, row_count, z_score)


def compute_loss[Values: (pl.Expr, np.ndarray)](errors: Values, entropy_bits: Values) -> Values:
    """The loss of a set of rows, from its error count and its total log loss in bits."""
    loss: Values = errors + _LOG_LOSS_WEIGHT * math.log(2) * entropy_bits
    return loss


def get_cost_weighted_counts(model: TreeModel) -> pl.DataFrame:
    """The counts times their class weights, rescaled to preserve the total count of the root."""
    counts = model.counts
    if model.class_weights is None:
        return counts
    costs = model.class_weights[counts["label"]]
    is_root = counts["node"] == 0
    root_counts = counts["count"].filter(is_root)
    scale = float(root_counts.sum()) / (float((root_counts * costs.filter(is_root)).sum()) or 1.0)
    return counts.with_columns(pl.col("count", "stopped") * (costs * scale))


def compute_node_losses(counts: pl.DataFrame) -> pl.DataFrame:
    """For each node as a leaf, its `errors` and its total log loss in `bits`.

    `stopped_errors` and `stopped_bits` are the same for the rows that stop at the node.
    """
    node = pl.col("node")
    count = pl.col("count")
    stopped = pl.col("stopped")
    proportion = pl.col("proportion")
    return (
        counts.lazy()
        .with_columns(node.set_sorted(), count.cast(pl.Float64), stopped.cast(pl.Float64))
        .with_columns(proportion=count / count.sum().over(node))
        .with_columns(bits=(compute_entropy_term(proportion) * count / proportion).fill_nan(0.0))
        .with_columns(stopped_bits=(pl.col("bits") * stopped / count).fill_nan(0.0))
        .group_by(node, maintain_order=True)
        .agg(
            pl.sum("bits", "stopped_bits"),
            errors=count.sum() - count.max(),
            stopped_errors=stopped.sum() - stopped.get(count.arg_max()),
        )
        .collect(engine="in-memory")  # adds floats in a reproducible order
    )
