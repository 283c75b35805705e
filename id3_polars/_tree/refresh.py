"""Replacing a tree's counts, and recomputing its gains, while its shape stays the same."""

from dataclasses import replace

import polars as pl

from id3_polars._core.entropy import compute_entropy_term, compute_gain
from id3_polars._core.series import collect_in_memory, make_indices, scatter_values
from id3_polars._rules.class_counts import RefreshedCounts
from id3_polars._tree.model import COUNTS, TreeModel


def refresh_tree(model: TreeModel, refreshed: RefreshedCounts) -> TreeModel:
    """The tree with the `refreshed` counts. A node without rows keeps its prediction."""
    stopped = refreshed.counts.select(node="number", label="label", count="count", stopped="count")
    counts = propagate_counts(stopped, model)
    empty_nodes = pl.DataFrame(
        {"node": make_indices(model.shape.height), "label": refreshed.previous_labels}
    ).join(counts, on="node", how="anti")
    counts = pl.concat([counts, empty_nodes], how="diagonal").fill_null(0).sort("node", "label")
    stored_null_targets = model.null_targets if refreshed.includes_stored_counts else 0
    model = replace(
        model,
        classes=refreshed.classes,
        class_weights=refreshed.class_weights,
        positive_label=refreshed.positive_label,
        weighted=refreshed.weighted,
        row_weight=refreshed.row_weight,
        provenance=refreshed.provenance,
        counts=counts.select(*COUNTS).rechunk(),
        null_targets=refreshed.null_targets + stored_null_targets,
    )
    return replace(model, shape=model.shape.with_columns(gain=_compute_gains(model)))


def propagate_counts(stopped: pl.DataFrame, model: TreeModel) -> pl.DataFrame:
    """Add the counts of the rows that stop at each node to the `count` of all its ancestors."""
    parents = model.shape["parent"]
    stopped_by_depth = stopped.with_columns(
        depth=model.shape["depth"][stopped["node"]]
    ).partition_by("depth", as_dict=True, include_key=False)
    levels = []
    child_counts = stopped.clear()
    for depth in range(model.depth, -1, -1):
        entries = pl.concat([child_counts, stopped_by_depth.get((depth,), stopped.clear())])
        level = collect_in_memory(
            entries.lazy().group_by("node", "label", maintain_order=True).sum()
        )
        levels.append(level)
        child_counts = level.with_columns(node=parents[level["node"]], stopped=pl.col("count") * 0)
    return pl.concat(levels)


def _compute_gains(model: TreeModel) -> pl.Series:
    """Each split's gain, with the rows that stop at it as one more branch; null at a leaf."""
    counts = model.counts
    count = pl.col("count")
    cost = 1.0 if model.class_weights is None else model.class_weights[counts["label"]]
    parents = model.shape["parent"][counts["node"]]
    passed = counts.select("label", node=parents, branch="node", count=count * cost)
    stopped = counts.select("label", "node", branch="node", count=pl.col("stopped") * cost)
    contingency = pl.concat([passed.drop_nulls("node"), stopped]).filter(count > 0).lazy()

    def compute_entropy(*keys: str) -> pl.Expr:
        entropies = collect_in_memory(
            contingency.group_by("node", *keys, maintain_order=True)
            .agg(count.sum())
            .with_columns(proportion=count / count.sum().over("node"))
            .group_by("node")
            .agg(bits=compute_entropy_term(pl.col("proportion")).sum())
        )
        return pl.lit(scatter_values(model.shape.height, entropies["node"], entropies["bits"], 0.0))

    gain = compute_gain(
        compute_entropy("label"), compute_entropy("branch"), compute_entropy("branch", "label")
    )
    return pl.select(pl.when(model.split_feature.is_not_null()).then(gain.round(12))).to_series()
