"""A tree as it grows, in the learner's codes."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import polars as pl

from id3_polars._core.series import collect_in_memory, make_frame, scatter_values
from id3_polars._learner.candidates import THRESHOLD_BOUNDS, gather_rows
from id3_polars._learner.descent import Level
from id3_polars._learner.frontier import Frontier, make_index_series

_SPLITS = pl.Schema(
    {"node": pl.UInt32, "feature": pl.UInt32, "gain": pl.Float64, "net_gain": pl.Float64}
    | {"origin": pl.Int64}
    | THRESHOLD_BOUNDS
)
_LINKS = pl.Schema({"node": pl.UInt32, "branch": pl.UInt32, "child": pl.UInt32})


@dataclass(frozen=True, kw_only=True)
class TreeArrays:
    """Nodes are numbered breadth first. With several roots, this holds one tree for each."""

    parents: np.ndarray  #: -1 for a root
    depths: np.ndarray
    class_counts: pl.DataFrame  #: `node`, `label` and `count`
    splits: pl.DataFrame
    links: pl.DataFrame

    @classmethod
    def from_levels(cls, roots: Frontier, levels: list[tuple[np.ndarray, Level]]) -> Self:
        """Each level comes with the indices of its parents among the nodes of the level above."""
        parents = [roots.parents]
        class_counts = [roots.class_counts]
        splits = [_SPLITS.to_frame()]
        links = [_LINKS.to_frame()]
        first_parent = 0
        for open_nodes, level in levels:
            first_child = first_parent + len(parents[-1])
            numbers = open_nodes + first_parent
            parents.append(numbers[level.children.parents])
            counts = level.children.class_counts
            class_counts.append(_replace_columns(counts, node=counts["node"] + first_child))
            node_numbers = make_index_series(numbers)
            table = level.splits[_SPLITS.names()]
            splits.append(_replace_columns(table, node=node_numbers[table["node"]]))
            links.append(
                _replace_columns(
                    level.links,
                    node=node_numbers[level.links["node"]],
                    child=level.links["child"] + first_child,
                )
            )
            first_parent = first_child
        return cls(
            parents=np.concat(parents),
            depths=np.repeat(np.arange(len(parents)), [len(level) for level in parents]),
            class_counts=pl.concat(class_counts, rechunk=True),
            splits=pl.concat(splits, rechunk=True),
            links=pl.concat(links, rechunk=True),
        )

    def __len__(self) -> int:
        return len(self.parents)

    def get_parent_series(self) -> pl.Series:
        """Return `parents` with null for a root."""
        return pl.Series("parent", self.parents).cast(pl.UInt32, strict=False)

    def get_level_slices(self) -> list[slice]:
        starts = self.depths.searchsorted(np.arange(self.depths[-1] + 2)).tolist()
        return list(map(slice, starts[:-1], starts[1:], strict=True))

    def list_nodes(self, root: int, is_leaf: np.ndarray) -> np.ndarray:
        """Return the nodes of the tree of `root`, without those below a node that `is_leaf`."""
        is_kept = np.arange(len(self)) == root
        for level in self.get_level_slices()[1:]:
            parents = self.parents[level]
            is_kept[level] = is_kept[parents] & ~is_leaf[parents]
        return np.flatnonzero(is_kept)

    def select_nodes(self, nodes: np.ndarray) -> TreeArrays:
        """Return the tree of the nodes at these ascending indices, renumbered from 0."""
        if len(nodes) == len(self):
            return self
        numbers = np.full(len(self) + 1, -1)  # the last entry serves a root's parent
        numbers[nodes] = np.arange(len(nodes))
        has_children = np.isin(np.arange(len(self)), self.parents[nodes])

        def select_rows(table: pl.DataFrame, is_kept: np.ndarray, *names: str) -> pl.DataFrame:
            table = gather_rows(table, np.flatnonzero(is_kept[table["node"].to_numpy()]))
            renumbered = {
                name: make_index_series(numbers[table[name].to_numpy()]) for name in names
            }
            return _replace_columns(table, **renumbered)

        return TreeArrays(
            parents=numbers[self.parents[nodes]],
            depths=self.depths[nodes],
            class_counts=select_rows(self.class_counts, numbers >= 0, "node"),
            splits=select_rows(self.splits, has_children, "node"),
            links=select_rows(self.links, has_children, "node", "child"),
        )

    def scatter_column(self, name: str) -> pl.Series:
        """Return a column of `splits` for each node, with null at a leaf."""
        return scatter_values(len(self), self.splits["node"], self.splits[name])

    def add_stopped_counts(self) -> pl.DataFrame:
        """Return the class counts with `stopped`: the part of each that goes to no child."""
        counts = self.class_counts
        child_counts = (
            counts.lazy()
            .with_columns(node=self.get_parent_series()[counts["node"]])
            .group_by("node", "label")
            .agg(in_children=pl.sum("count"))
        )
        stopped = pl.col("count") - pl.col("in_children").fill_null(0)
        return collect_in_memory(
            counts.lazy()
            .join(child_counts, on=["node", "label"], how="left", maintain_order="left")
            .select("node", "label", "count", stopped=stopped)
        )


def _replace_columns(table: pl.DataFrame, **columns: pl.Series) -> pl.DataFrame:
    """`with_columns` for ready Series, without the cost of a query."""
    return make_frame(**(table.to_dict() | columns))
