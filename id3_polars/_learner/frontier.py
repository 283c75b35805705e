"""The nodes of one level of the tree, with the statistics of their class counts."""

import math
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Self

import numpy as np
import polars as pl

from id3_polars._core.entropy import compute_entropy_term
from id3_polars._core.series import collect_in_memory, make_frame, scatter_values
from id3_polars._data.key_counts import sum_by_key
from id3_polars._data.weights import WeightScale


def make_index_series(indices: np.ndarray) -> pl.Series:
    return pl.Series(indices.astype(np.uint32))


def gather_by_node(values: np.ndarray | pl.Series) -> pl.Expr:
    """Return an expression for each row's entry in `values`, by the column `node`."""
    return pl.lit(pl.Series(values)).gather("node")


@dataclass(frozen=True, kw_only=True)
class Frontier:
    """Nodes, numbered from 0. Each array has one entry for each node."""

    class_counts: pl.DataFrame  #: `node`, `label` and `count`, sorted, without zero counts
    scale: WeightScale
    depth: int

    parents: np.ndarray  #: indices in the previous frontier
    counts: np.ndarray  #: without class weights
    weights: np.ndarray  #: with class weights, as are all the statistics below
    errors: np.ndarray  #: the weight outside the heaviest class
    entropies: np.ndarray  #: in bits
    distinct_classes: np.ndarray
    observations: np.ndarray  #: the effective number of independent rows

    #: Under `monotone`, the range of each node's proportion of the positive class.
    min_proportions: np.ndarray
    max_proportions: np.ndarray
    #: The position in `first_splits` from which features remain to be split on.
    first_split_positions: np.ndarray

    @classmethod
    def from_counts(
        cls,
        class_counts: pl.DataFrame,
        scale: WeightScale,
        parents: np.ndarray | None = None,
        depth: int = 0,
    ) -> Self:
        weight = pl.col("weight")
        proportion = weight.cast(pl.Float64) / weight.sum().cast(pl.Float64)
        aggregates = {
            "counts": pl.col("count").sum().cast(pl.Float64),
            "weights": weight.sum().cast(pl.Float64),
            "errors": (weight.sum() - weight.max()).cast(pl.Float64),
            "entropies": compute_entropy_term(proportion).sum(),
            "distinct_classes": pl.len().cast(pl.Float64),
        }
        if scale.class_multipliers is not None:
            # Divided by this mean multiplier, a weighted gain has the variance of a plain one.
            multiplier = weight.cast(pl.Float64) / pl.col("count").cast(pl.Float64)
            mean_multiplier = (multiplier * (1 - proportion)).sum() / (pl.len() - 1)
            aggregates["multiplier"] = pl.when(pl.len() > 1).then(mean_multiplier).otherwise(1.0)
        statistics = collect_in_memory(
            class_counts.lazy()
            .with_columns(weight=scale.weighted_count)
            .group_by(pl.col("node").set_sorted(), maintain_order=True)
            .agg(**aggregates)
        )
        arrays = {name: statistics[name].to_numpy() for name in aggregates}
        observation_weight = scale.observation_count * arrays.pop("multiplier", 1.0)
        return cls(
            class_counts=class_counts,
            scale=scale,
            depth=depth,
            parents=np.full(statistics.height, -1) if parents is None else parents,
            observations=arrays["weights"] / observation_weight,
            min_proportions=np.zeros(statistics.height),
            max_proportions=np.ones(statistics.height),
            first_split_positions=np.zeros(statistics.height, dtype=int),
            **arrays,
        )

    def __len__(self) -> int:
        return len(self.parents)

    def select_nodes(self, nodes: np.ndarray) -> Self:
        """Return the frontier of the nodes at these ascending indices, renumbered from 0."""
        if len(nodes) == len(self):
            return self
        new_index = np.full(len(self), -1)
        new_index[nodes] = np.arange(len(nodes))
        new_nodes = new_index[self.class_counts["node"].to_numpy()]
        rows = make_index_series(np.flatnonzero(new_nodes >= 0))
        class_counts = make_frame(
            node=make_index_series(new_nodes[new_nodes >= 0]),
            label=self.class_counts["label"][rows],
            count=self.class_counts["count"][rows],
        )
        values = {field.name: getattr(self, field.name) for field in fields(self)}
        arrays = {
            name: value[nodes] for name, value in values.items() if isinstance(value, np.ndarray)
        }
        return replace(self, class_counts=class_counts, **arrays)

    @cached_property
    def weighted_class_counts(self) -> pl.Series:
        """`class_counts["count"]` with class weights."""
        if self.scale.class_multipliers is None:
            return self.class_counts["count"]
        return self.class_counts.select(self.scale.weighted_count).to_series()

    def get_class_weights(self, class_count: int) -> pl.Series:
        """Return each node's weight in each class, at the index `label * len(self) + node`."""
        indices = self.class_counts["label"] * len(self) + self.class_counts["node"]
        return scatter_values(class_count * len(self), indices, self.weighted_class_counts, 0)

    @cached_property
    def exact_counts(self) -> pl.Series:
        """`counts` as integers."""
        return self.sum_by_node(self.class_counts["count"])

    def get_class_counts(self, label: int) -> pl.Series:
        """Return each node's count of one class, without class weights."""
        counts = self.class_counts.filter(self.class_counts["label"] == label)
        return scatter_values(len(self), counts["node"], counts["count"], 0)

    def sum_by_node(self, values: pl.Series) -> pl.Series:
        """Add up `values`, which has an entry for each row of `class_counts`."""
        return sum_by_key(self.class_counts["node"], values)["count"]

    def compute_significance(
        self, net_gains: np.ndarray, branch_counts: np.ndarray | int, feature_count: int
    ) -> np.ndarray:
        """Return the log-likelihood ratio of each node's split less its penalties, in nats.

        A split is significant if this is positive, and weak otherwise. Each additional branch has
        a BIC penalty for its first class probability and an AIC penalty for the others. The choice
        of the feature has half an MDL penalty, since features are correlated.
        """
        log_likelihood_ratio = net_gains * math.log(2) * self.observations
        branch_penalty = np.log(self.observations) / 2 + self.distinct_classes - 2
        feature_penalty = math.log(feature_count) / 2
        return log_likelihood_ratio - (branch_counts - 1) * branch_penalty - feature_penalty
