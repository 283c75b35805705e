"""The estimate of class probabilities that every output of a model uses.

`shrinkage.py` computes it. A class that a node has not observed gets the node's `shrinkage` times
its probability at the parent. So only the observed classes are stored, and the estimate is no
larger than the counts.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import polars as pl
lazy import numpy as np

from id3_polars._core.series import make_indices, scatter_values

#: The distance that probabilities keep from 0 and 1, so that the log loss is finite.
MIN_PROBABILITY = 1e-15
#: With fewer nodes, selecting those that the rows reach takes longer than it saves.
_MIN_NODES_TO_SELECT = 1_000

#: `parent` is null at a root. `shrinkage` is null where the classes without an entry are unknown.
ESTIMATE_NODES = pl.Schema({"parent": pl.UInt32, "depth": pl.UInt32, "shrinkage": pl.Float64})
#: Sorted by `node` and `label`.
ESTIMATE_ENTRIES = pl.Schema({"node": pl.UInt32, "label": pl.UInt32, "probability": pl.Float64})


@dataclass(frozen=True, eq=False, kw_only=True)
class ProbabilityEstimate:
    """The probability of each class for each rule number, stored as a forest of nodes."""

    nodes: pl.DataFrame  #: as `ESTIMATE_NODES` declares; a parent precedes its children
    entries: pl.DataFrame  #: as `ESTIMATE_ENTRIES` declares
    rule_nodes: pl.Series  #: the node of each rule number; null if its probabilities are unknown

    def get_probabilities(self, label: int) -> pl.Series:
        """Return the probability of the class `label` for each rule number; null if unknown."""
        entries = self._entries_by_label.get((label,), self.entries.clear())
        entry_nodes = entries["node"].to_numpy()
        probabilities = self._shrinkage * 0
        probabilities[entry_nodes] = entries["probability"].to_numpy()
        has_entry = np.zeros(len(probabilities), dtype=bool)
        has_entry[entry_nodes] = True
        for level in self._levels[1:]:
            nodes = level[~has_entry[level]]
            probabilities[nodes] = self._shrinkage[nodes] * probabilities[self._parents[nodes]]
        return self._clip_probabilities(probabilities)[self.rule_nodes]

    def build_probability_table(self, numbers: pl.Series, names: pl.Series) -> pl.DataFrame:
        """Return a row for each of `numbers`, and a column for each label, which `names` names."""
        estimate = self
        if self.nodes.height > max(2 * len(numbers), _MIN_NODES_TO_SELECT):
            # Otherwise each class would take a pass over the many nodes that no row reaches.
            estimate = self.select_rules(numbers, make_indices(len(names)))
            numbers = make_indices(len(numbers))
        return pl.DataFrame(
            estimate.get_probabilities(label)[numbers].alias(name)
            for label, name in enumerate(names)
        )

    def gather_probabilities(self, numbers: pl.Series, labels: pl.Series) -> pl.Series:
        """Return the probability for each pair of a rule number and a label; null if unknown.

        A null number, for a row that matches no rule, has the overall distribution, which is node
        0. A null label, for a class that is not in the training data, has `MIN_PROBABILITY`.
        """
        rule_nodes = self.rule_nodes[numbers].set(numbers.is_null(), 0)
        is_unknown = rule_nodes.is_null().to_numpy()
        is_new_class = labels.is_null().to_numpy()
        probabilities = np.where(is_new_class, 0.0, np.where(is_unknown, np.nan, 1.0))
        pending = np.flatnonzero(~is_unknown & ~is_new_class)
        nodes = rule_nodes.fill_null(0).to_numpy()[pending]
        label_array = labels.fill_null(0).to_numpy()
        entry_keys = pack_entry_keys(
            self.entries["node"].to_numpy(), self.entries["label"].to_numpy()
        )
        entry_probabilities = self.entries["probability"].to_numpy()
        while len(pending):  # ascend to the nearest node that has an entry for the label
            keys = pack_entry_keys(nodes, label_array[pending])
            indices = entry_keys.searchsorted(keys).clip(max=len(entry_keys) - 1)
            has_entry = entry_keys[indices] == keys
            parents = self._parents[nodes]
            inherited = self._shrinkage[nodes] * (parents >= 0)
            probabilities[pending] *= np.where(has_entry, entry_probabilities[indices], inherited)
            ascends = ~has_entry & (parents >= 0)
            pending = pending[ascends]
            nodes = parents[ascends]
        return self._clip_probabilities(probabilities).clip(MIN_PROBABILITY)

    def select_rules(self, numbers: pl.Series, label_mapping: pl.Series) -> Self:
        """Return the estimate of the rules `numbers`, with new labels. A null number is unknown."""
        rule_nodes = self.rule_nodes[numbers]
        is_used = np.zeros(self.nodes.height, dtype=bool)
        is_used[0] = True  # the overall distribution
        is_used[rule_nodes.drop_nulls().to_numpy()] = True
        for level in reversed(self._levels[1:]):
            is_used[self._parents[level[is_used[level]]]] = True
        used_nodes = pl.Series(np.flatnonzero(is_used), dtype=pl.UInt32)
        new_indices = scatter_values(len(is_used), used_nodes, make_indices(len(used_nodes)))
        entries = self.entries.with_columns(
            node=new_indices[self.entries["node"]],
            label=label_mapping.cast(pl.UInt32)[self.entries["label"]],
        )
        return type(self)(
            nodes=self.nodes.with_columns(parent=new_indices[self.nodes["parent"]])[used_nodes],
            entries=entries.drop_nulls("node").sort("node", "label"),
            rule_nodes=new_indices[rule_nodes],
        )

    def override_rules(self, other: Self) -> Self:
        """Return this estimate, but with the probabilities of `other` for the rules that it has."""
        offset = self.nodes.height
        nodes = other.nodes.with_columns(pl.col("parent") + offset)
        entries = other.entries.with_columns(pl.col("node") + offset)
        return type(self)(
            nodes=pl.concat([self.nodes, nodes], rechunk=True),
            entries=pl.concat([self.entries, entries], rechunk=True),
            rule_nodes=(other.rule_nodes + offset).fill_null(self.rule_nodes),
        )

    def _clip_probabilities(self, probabilities: np.ndarray) -> pl.Series:
        if len(self._entries_by_label) > 1:  # the only class has the probability 1
            probabilities = probabilities.clip(MIN_PROBABILITY, 1 - MIN_PROBABILITY)
        return pl.Series("probability", probabilities, nan_to_null=True)

    @cached_property
    def _entries_by_label(self) -> dict[tuple[int, ...], pl.DataFrame]:
        return self.entries.partition_by("label", as_dict=True)

    @cached_property
    def _parents(self) -> np.ndarray:
        return get_parent_array(self.nodes)

    @cached_property
    def _shrinkage(self) -> np.ndarray:
        return self.nodes["shrinkage"].to_numpy()

    @cached_property
    def _levels(self) -> list[np.ndarray]:
        """The nodes at each depth."""
        depths = self.nodes["depth"].to_numpy()
        return np.split(depths.argsort(kind="stable"), np.bincount(depths).cumsum()[:-1])


def get_parent_array(nodes: pl.DataFrame) -> np.ndarray:
    """Return the `parent` of each node, and -1 for a root."""
    return nodes["parent"].cast(pl.Int64).fill_null(-1).to_numpy()


def pack_entry_keys(nodes: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Combine each node and label into one integer, which sorts as the pair does."""
    keys: np.ndarray = nodes.astype(np.int64) * 2**32 + labels.astype(np.int64)
    return keys
