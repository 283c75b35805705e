"""The nodes as a table, and the features' importances."""

import polars as pl

from id3_polars._core.series import add_index_column, scatter_values
from id3_polars._tree.model import TreeModel
from id3_polars._tree.paths import TreePaths


def build_node_table(paths: TreePaths, rule_ids: pl.Series) -> pl.DataFrame:
    model = paths.model
    return add_index_column(model.nodes, "node").select(
        pl.col("node", "parent", "depth"),
        paths.conditions.display_table["text"][paths.branch].alias("condition"),
        model.split_feature.is_null().alias("is_leaf"),
        model.conditions.feature_names[model.split_feature].alias("split_feature"),
        pl.col("gain", "prediction", "support", "confidence"),
        class_counts=model.statistics.nest_class_counts(model.counts.rename({"node": "number"})),
        rule_id=rule_ids,
    )


def compute_importances(model: TreeModel) -> pl.DataFrame:
    weighted_gain = pl.col("weighted_gain")
    by_feature = (
        model.nodes.lazy()
        .select(feature=model.split_feature, weighted_gain=pl.col("gain") * pl.col("support"))
        .drop_nulls()
        .group_by("feature")
        .agg(weighted_gain.round(12).sum(), splits=pl.len())
        .collect(engine="in-memory")  # it sums in the same order on every run
    )
    feature_count = len(model.features)
    indices = by_feature["feature"]
    gains = scatter_values(feature_count, indices, by_feature["weighted_gain"], 0.0)
    return pl.select(
        feature=model.conditions.feature_names,
        importance=gains / (gains.sum() or 1.0),
        splits=scatter_values(feature_count, indices, by_feature["splits"], 0),
    ).sort("importance", descending=True, maintain_order=True)
