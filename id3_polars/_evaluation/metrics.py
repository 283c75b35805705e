"""Accuracy, log loss and ROC AUC for each size to which a tree can be pruned."""

import polars as pl
lazy import numpy as np

from id3_polars._evaluation.outcomes import add_labels, compute_roc_area
from id3_polars._rules.class_counts import LabelledCounts
from id3_polars._rules.probabilities import ProbabilityEstimate, get_parent_array
from id3_polars._tree.model import TreeModel
from id3_polars._tree.optimal_pruning import OptimalPruner, compute_split_reductions, sum_by_node
from id3_polars._tree.refresh import propagate_counts

#: The largest pruned size in the size table; the running time is quadratic in it.
_MAX_PRUNED_SIZE = 1_024


def build_size_table(
    model: TreeModel, estimate: ProbabilityEstimate, labelled: LabelledCounts | None
) -> pl.DataFrame:
    """`leaves`, `accuracy`, `log_loss` and `auc` of each optimal pruning.

    The metrics are those of `labelled`, or of the training rows if it is None. A node's
    probabilities do not depend on its subtree, so `estimate` serves every pruning.
    """
    counts = model.counts if labelled is None else _count_by_node(model, labelled)
    total_count = float(counts.filter(node=0)["count"].sum())
    nodes = model.nodes[counts["node"]]
    probabilities = estimate.gather_probabilities(counts["node"], counts["label"])
    row_metrics = {
        "accuracy": (counts["label"] == nodes["label"]).cast(pl.Float64),
        "log_loss": -probabilities.log(),
    }

    pruner = OptimalPruner(model, _MAX_PRUNED_SIZE)
    splits_by_size = {size: pruner.list_splits(size) for size in pruner.sizes}
    splits_by_size[pruner.rule_count] = model.split_feature.is_not_null().arg_true().to_list()
    table = {"leaves": pl.Series(list(splits_by_size))}
    for name, metric in row_metrics.items():
        as_leaf = sum_by_node(counts["node"], metric * counts["count"] / total_count, model)
        stopped = sum_by_node(counts["node"], metric * counts["stopped"] / total_count, model)
        reductions = compute_split_reductions(model, as_leaf, stopped).to_list()
        table[name] = pl.Series(
            as_leaf[0] - sum(reductions[node] for node in splits)
            for splits in splits_by_size.values()
        )
    areas = _compute_auc_by_size(model, estimate, counts, list(splits_by_size.values()))
    table["auc"] = pl.Series(areas, dtype=pl.Float64)
    return pl.DataFrame(table).with_columns(pl.exclude("leaves").round(12))


def _compute_auc_by_size(
    model: TreeModel, estimate: ProbabilityEstimate, counts: pl.DataFrame, prunings: list[list[int]]
) -> list[float | None]:
    """The AUC of each pruning, which is given as the list of the nodes that it splits."""
    counts = counts.filter(pl.col("count") > 0).sort("node", "label")
    if len(model.classes) != 2 or set(counts["label"].unique()) != {0, 1}:
        return [None] * len(prunings)
    nodes = counts["node"].to_numpy()
    labels = counts["label"].to_numpy()
    scores = estimate.get_probabilities(1).to_numpy()[nodes]
    as_leaf = counts["count"].cast(pl.Float64).to_numpy()
    as_split = counts["stopped"].cast(pl.Float64).to_numpy()
    parents = get_parent_array(model.shape)[nodes]  # ascending, as nodes are breadth first
    areas: list[float | None] = []
    for splits in prunings:
        # The pruning's entries are the root's, whose parent is -1, and those of the children of its
        # splits. Listing them by range avoids a pass over the whole tree for each size.
        kept_parents = np.array([-1, *splits])
        starts = parents.searchsorted(kept_parents)
        lengths = parents.searchsorted(kept_parents, side="right") - starts
        offsets = lengths.cumsum() - lengths
        entries = np.arange(lengths.sum()) + np.repeat(starts - offsets, lengths)
        is_split = np.isin(nodes[entries], splits)
        entry_counts = np.where(is_split, as_split[entries], as_leaf[entries])
        positives = entry_counts * (labels[entries] == 1)
        areas.append(compute_roc_area(scores[entries], positives, entry_counts - positives))
    return areas


def _count_by_node(model: TreeModel, labelled: LabelledCounts) -> pl.DataFrame:
    """`labelled` in the form of `model.counts`. All new classes have the label `len(classes)`."""
    stopped = add_labels(labelled.counts, labelled.classes).select(
        node="number",
        label=pl.col("label").fill_null(len(model.classes)),
        count="count",
        stopped="count",
    )
    return propagate_counts(stopped, model)
