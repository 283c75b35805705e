"""From a level's splits to its children, and the rows' step down to them."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import polars as pl

from id3_polars._core.parallel import map_slices
from id3_polars._core.routing import HIGH, RoutingTable
from id3_polars._core.series import make_frame, make_indices, scatter_values
from id3_polars._data.encoding import NODE
from id3_polars._data.row_weights import FREQUENCY
from id3_polars._learner.candidates import SplitOrigin, gather_rows
from id3_polars._learner.constraints import Constraints
from id3_polars._learner.context import FitContext
from id3_polars._learner.frontier import Frontier, make_index_series
from id3_polars._learner.histograms import sum_class_counts
from id3_polars._tree.constraints import ProbabilityBounds, narrow_bounds

_MAX_FINISHED_FRACTION = 0.3  # filtering copies every column, which fewer rows do not repay


@dataclass(frozen=True, kw_only=True)
class Level:
    """A frontier, its splits and their children. The counts alone determine it."""

    parents: Frontier
    splits: pl.DataFrame  #: as `Splits.table`
    links: pl.DataFrame  #: the rows of `node` that take `branch` go to `child`
    children: Frontier

    @classmethod
    def from_splits(
        cls, splits: pl.DataFrame, counts: pl.DataFrame, parents: Frontier, context: FitContext
    ) -> Self:
        """`splits` and `counts` are the tables of a `Splits`."""
        if context.limits_leaves:  # too few nulls get no branch, and fall back
            branch_count = pl.col("count").sum().over("node", "rank")
            counts = counts.filter(context.encoding.scale.has_enough_rows(branch_count))
        nodes = counts["node"].to_numpy().astype(np.int64)
        child_keys, children = np.unique(
            nodes << 32 | counts["rank"].to_numpy(), return_inverse=True
        )
        child = make_index_series(children)
        class_counts = sum_class_counts(
            child, counts["label"], counts["count"], context.encoding.class_count
        )
        link_rows = np.unique(nodes << 32 | counts["branch"].to_numpy(), return_index=True)[1]
        links = make_frame(node=counts["node"], branch=counts["branch"], child=child)
        level = cls(
            parents=parents,
            splits=splits,
            links=gather_rows(links, link_rows),
            children=Frontier.from_counts(
                class_counts, parents.scale, child_keys >> 32, parents.depth + 1
            ),
        )
        return replace(level, children=level._constrain_children(context.constraints))

    def _constrain_children(self, constraints: Constraints) -> Frontier:
        """Return the children with what they inherit from `first_splits` and `monotone`."""
        children = self.children
        features = self.scatter_column("feature", 0)
        if first_splits := constraints.first_splits:
            positions = np.full(len(self.parents), len(first_splits))
            is_required = self.scatter_column("origin", 0) == SplitOrigin.FIRST_SPLITS
            positions[is_required] = [
                first_splits.index(feature) + 1 for feature in features[is_required]
            ]
            children = replace(children, first_split_positions=positions[children.parents])
        if constraints.directions is not None and constraints.positive_label is not None:
            directions = np.zeros(len(self.parents), dtype=int)
            threshold_nodes = self.splits["node"].filter(self.splits["low_code"].is_not_null())
            nodes = threshold_nodes.to_numpy()
            directions[nodes] = constraints.directions[features[nodes]]
            positives = children.get_class_counts(constraints.positive_label).cast(pl.Float64)
            bounds = narrow_bounds(
                ProbabilityBounds(self.parents.min_proportions, self.parents.max_proportions),
                children.parents,
                positives.to_numpy() / children.counts,
                directions,
            )
            children = replace(children, min_proportions=bounds.lower, max_proportions=bounds.upper)
        return children

    @property
    def branch_counts(self) -> np.ndarray:
        """The number of children of each parent."""
        return np.bincount(self.children.parents, minlength=len(self.parents))

    def scatter_column(self, name: str, default: float) -> np.ndarray:
        """Return a column of `splits` for each parent, with `default` where it does not split."""
        values = self.splits[name].to_numpy()
        by_node = np.full(len(self.parents), default, np.result_type(values, type(default)))
        by_node[self.splits["node"].to_numpy()] = values
        return by_node


@dataclass(frozen=True, kw_only=True)
class Descent:
    """The block transform that takes each row to its node in the next frontier.

    It filters out the rows that reached a leaf, and drops the columns that can split no node.
    While such rows are few, they only get a null node, and every count skips them.
    """

    routing: RoutingTable
    split_features: np.ndarray  #: of each node; -1 where it does not split
    input_columns: Mapping[int, str]  #: the column of each feature that `routing` reads
    numeric_code_inputs: set[int]  #: those of them that hold the codes of a numeric feature
    dropped_columns: Mapping[int, str]  #: by feature

    @classmethod
    def from_level(
        cls, level: Level, open_children: np.ndarray, usable: set[int], context: FitContext
    ) -> Self:
        """`usable` has the features that could have split some node and were not chosen there."""
        features = context.encoding.features
        splits = level.splits
        split_features = splits["feature"].to_numpy()
        is_refined = splits["low_ordinal"].is_not_null()
        widths = np.array([HIGH + 1 if feature.numeric else feature.width for feature in features])
        tests = make_frame(
            node=splits["node"],
            # To the routing table, a feature's ordinals are one more feature after all the codes.
            feature=make_index_series(split_features + is_refined.to_numpy() * len(features)),
            numeric=pl.Series(context.is_numeric[split_features]),
            threshold=splits["low_ordinal"].zip_with(
                is_refined, splits["low_code"].cast(pl.Int128)
            ),
            width=pl.Series(widths[split_features]),
        )
        next_nodes = scatter_values(
            len(level.children), make_index_series(open_children), make_indices(len(open_children))
        )
        links = level.links
        links = make_frame(
            node=links["node"], branch=links["branch"], child=next_nodes[links["child"]]
        )
        routing = RoutingTable(len(level.parents), tests, links)
        columns = [feature.column.key for feature in features]
        columns += [feature.ordinal_key for feature in features]
        return cls(
            routing=routing,
            split_features=level.scatter_column("feature", -1),
            input_columns={index: columns[index] for index in routing.features},
            numeric_code_inputs={
                index for index in routing.numeric_features if index < len(features)
            },
            # Only a multiway split uses up its feature.
            dropped_columns={
                index: feature.column.key
                for index, feature in enumerate(features)
                if not (feature.numeric or context.strategy.groups_values or index in usable)
            },
        )

    def __call__(self, block: pl.DataFrame) -> pl.DataFrame:
        child = map_slices(self._route_rows, block).alias(NODE)
        dropped = {NODE, FREQUENCY, *self.dropped_columns.values()}
        block = pl.DataFrame([*(column for column in block if column.name not in dropped), child])
        if child.null_count() > _MAX_FINISHED_FRACTION * block.height:
            return block.filter(child.is_not_null())
        return block

    def _route_rows(self, rows: pl.DataFrame) -> pl.Series:
        values = {index: rows[name] for index, name in self.input_columns.items()}
        for index in self.numeric_code_inputs:  # the routing table expects null, not its code
            if values[index].min() == 0:
                values[index] = values[index].set(values[index] == 0, None)
        inputs = self.routing.stack_inputs(values)
        return self.routing.route_rows(rows[NODE], make_indices(rows.height), inputs)
