"""The histograms of each level, from as few rows as possible.

`HistogramCounter` is the learner's one counting interface. On large tables it derives some nodes'
histograms from counts that it already has, through two caches. They never change the result.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise
from typing import Protocol, Self

import numpy as np
import polars as pl

from id3_polars._core.parallel import map_slices
from id3_polars._core.series import make_indices, scatter_values
from id3_polars._core.tuning import TUNING
from id3_polars._data.encoding import NODE, ColumnEncoding
from id3_polars._data.key_counts import KEY_COUNTS, count_labels, merge_key_counts, sum_by_key
from id3_polars._learner.context import FitContext
from id3_polars._learner.descent import Descent
from id3_polars._learner.frontier import Frontier, make_index_series
from id3_polars._learner.histograms import HistogramLayout, Histograms, count_block
from id3_polars._learner.multiway_split import compute_multiway_gains

# This many entries of a node's lookup tables take as much memory as one row of a count table.
_LABELS_PER_ROW = 8
_CODES_PER_ROW = 256

_MIN_SUBTRACTED_FRACTION = 0.3  # filtering out fewer of the rows costs more than counting them
_MAX_CUBE_CELLS = 1_024  # more leave no room in the processor's cache for joint counts
_MIN_CUBE_DEPTH = 3  # shallower trees take no more passes than the cube does
_CUBE_SAMPLE_ROWS = 30_000
_CELL = "cell"


class HistogramCache(Protocol):
    def get_cached_mask(self, frontier_size: int) -> np.ndarray:
        """Return for each node whether the cache provides its histograms."""

    def add_cached_counts(self, layout: HistogramLayout, key_counts: pl.DataFrame) -> pl.DataFrame:
        """Add the cached nodes to the `key_counts` of the other nodes."""


class HistogramCounter:
    """Follows the rows down the tree, and counts them at each level."""

    def __init__(self, context: FitContext, root_count: int = 1) -> None:
        self._context = context
        #: The features whose columns have not been dropped.
        self.features = list(range(context.feature_count))
        self._cube = CountCube.build_if_useful(context) if root_count == 1 else None
        #: The histograms of the previous level, if one table held them all.
        self._previous: Histograms | None = None
        if root_count > 1:
            context.dataset.map_blocks(partial(_copy_to_each_root, root_count=root_count))
        if self.features:
            layout = HistogramLayout.from_encoding(context.encoding, self.features, root_count)
            counts = self._count_table(layout, [self._cube] if self._cube else [])
            self.roots = Frontier.from_counts(
                layout.sum_class_counts(counts), context.encoding.scale
            )
            self._previous = Histograms(counts=counts, layout=layout, frontier=self.roots)
        else:
            labels = context.dataset.map_reduce(count_labels, merge_key_counts)
            class_counts = labels.select(node=pl.col("key") * 0, label="key", count="count")
            self.roots = Frontier.from_counts(class_counts, context.encoding.scale)

    def count_frontier(self, frontier: Frontier) -> Iterator[Histograms]:
        """Yield the histograms in as many parts as the memory budget requires, one pass each."""
        previous = self._previous
        if previous and frontier.depth == 0:
            yield previous
            return
        self._previous = None
        layout = HistogramLayout.from_encoding(self._context.encoding, self.features, len(frontier))
        node_ranges = self._partition_frontier(frontier, layout)
        if len(node_ranges) > 1:
            for nodes in node_ranges:
                part_layout = replace(layout, nodes=nodes)
                yield Histograms(
                    counts=self._count_table(part_layout),
                    layout=part_layout,
                    frontier=frontier.select_nodes(np.array(nodes)),
                )
            return
        caches: list[HistogramCache] = [self._cube] if self._cube else []
        if previous:
            is_uncached = _get_uncached_mask(len(frontier), caches)
            if subtraction := SiblingSubtraction.build_if_useful(previous, frontier, is_uncached):
                caches.insert(0, subtraction)
        counts = self._count_table(layout, caches)
        self._previous = Histograms(counts=counts, layout=layout, frontier=frontier)
        yield self._previous

    def apply_descent(self, descent: Descent) -> None:
        self._context.dataset.map_blocks(descent)
        self._cube = self._cube and self._cube.apply_descent(descent)
        self.features = [index for index in self.features if index not in descent.dropped_columns]

    def _count_table(
        self, layout: HistogramLayout, caches: Sequence[HistogramCache] = ()
    ) -> pl.DataFrame:
        is_uncached = _get_uncached_mask(len(layout.nodes), caches)
        if is_uncached.any():
            node_mask = None if is_uncached.all() else pl.Series(is_uncached)
            count = partial(count_block, layout=layout, node_mask=node_mask)
            key_counts = self._context.dataset.map_reduce(count, merge_key_counts)
        else:
            key_counts = KEY_COUNTS.to_frame().cast({"count": self._context.encoding.scale.dtype})
        for cache in caches:
            key_counts = cache.add_cached_counts(layout, key_counts)
        return layout.decode_keys(key_counts)

    def _partition_frontier(self, frontier: Frontier, layout: HistogramLayout) -> list[range]:
        """Return ranges of nodes whose count tables fit the memory budget."""
        feature_count = len(layout.features)
        code_count = sum(layout.widths)
        row_counts = frontier.counts / frontier.scale.mean_count
        table_rows = np.minimum(frontier.distinct_classes * code_count, row_counts * feature_count)
        lookup_rows = (
            feature_count + layout.class_count / _LABELS_PER_ROW + code_count / _CODES_PER_ROW
        )
        parts = np.cumsum(table_rows + lookup_rows) // self._context.budget.max_count_table_rows
        starts = np.unique(parts, return_index=True)[1].tolist()
        return [range(start, stop) for start, stop in pairwise([*starts, len(frontier)])]


def _get_uncached_mask(frontier_size: int, caches: Sequence[HistogramCache]) -> np.ndarray:
    is_uncached = np.ones(frontier_size, dtype=bool)
    for cache in caches:
        is_uncached &= ~cache.get_cached_mask(frontier_size)
    return is_uncached


def _copy_to_each_root(block: pl.DataFrame, root_count: int) -> pl.DataFrame:
    copies = [block.with_columns(block[NODE] + root) for root in range(root_count)]
    return pl.concat(copies, rechunk=True)


@dataclass(frozen=True, kw_only=True)
class SiblingSubtraction:
    """The histograms of a node's largest child are the node's less those of its other children."""

    parent_histograms: Histograms
    parents: pl.Series  #: of each node in the frontier
    derived_children: pl.Series  #: for each parent, the child that is not counted, or null

    @classmethod
    def build_if_useful(
        cls, parent_histograms: Histograms, frontier: Frontier, is_uncached: np.ndarray
    ) -> Self | None:
        parent_frontier = parent_histograms.frontier
        values_per_count = len(parent_histograms.layout.features) / frontier.scale.mean_count
        total = frontier.counts[is_uncached].sum()
        if total * values_per_count < TUNING.min_subtracted_values:
            return None
        rows_per_parent = parent_histograms.counts.height / len(parent_frontier)
        min_count = TUNING.values_per_subtracted_row * rows_per_parent / values_per_count

        count = pl.col("count")
        children = pl.DataFrame(
            {
                "node": make_index_series(frontier.parents),
                "child": make_indices(len(frontier)),
                "count": frontier.exact_counts,
            }
        )
        largest = (
            children.lazy()
            .filter(pl.Series(is_uncached))
            .group_by("node")
            .agg(count.sum(), pl.col("child").get(count.arg_max()), saved=count.max().cast(float))
            .filter(
                count == pl.lit(parent_frontier.exact_counts).gather("node"),  # no child is closed
                pl.col("saved") > min_count,
            )
            .collect(engine="in-memory")
        )
        if largest["saved"].sum() < _MIN_SUBTRACTED_FRACTION * total:
            return None
        return cls(
            parent_histograms=parent_histograms,
            parents=children["node"],
            derived_children=scatter_values(
                len(parent_frontier), largest["node"], largest["child"]
            ),
        )

    def get_cached_mask(self, frontier_size: int) -> np.ndarray:
        derived = self.derived_children[self.parents]
        return derived.eq_missing(make_indices(frontier_size)).to_numpy()

    def add_cached_counts(self, layout: HistogramLayout, key_counts: pl.DataFrame) -> pl.DataFrame:
        parents = self.parent_histograms
        parent_counts = layout.encode_keys(parents.counts, parents.layout, self.derived_children)
        sibling_counts = layout.encode_keys(
            layout.decode_keys(key_counts), layout, self.derived_children[self.parents]
        )
        negated = sibling_counts.with_columns(pl.col("count") * -1)
        differences = merge_key_counts([parent_counts, negated.sort("key")])
        return key_counts.merge_sorted(differences.filter(pl.col("count") > 0), "key")


@dataclass(frozen=True, kw_only=True)
class CountCube:
    """The histograms of each combination, or cell, of the values of a few strong features.

    One pass counts them. A node whose path tests only those features is a set of cells, so its
    histograms are a sum, and its rows need not be read.
    """

    features: list[int]
    layout: HistogramLayout  #: with one node for each cell
    counts: pl.DataFrame
    cells: pl.DataFrame  #: a block with one row for each cell, which descends as the rows do

    @classmethod
    def build_if_useful(cls, context: FitContext) -> Self | None:
        """Build the cube of a large categorical table whose strongest features have few values."""
        encoding = context.encoding
        max_depth = context.options.max_depth or math.inf
        is_large = encoding.row_count >= TUNING.min_cube_rows and context.feature_count > 1
        if not is_large or max_depth < _MIN_CUBE_DEPTH or context.is_numeric.any():
            return None
        rows_per_cell = encoding.class_count * sum(feature.width for feature in encoding.features)
        max_cells = min(
            encoding.row_count / TUNING.min_rows_per_cube_cell,
            context.budget.max_count_table_rows / 4 / rows_per_cell,
            _MAX_CUBE_CELLS,
        )
        features: list[int] = []
        cell_count = 1
        for index in _rank_features_on_sample(context):
            value_count = len(encoding.features[index].codes)
            if cell_count * value_count > max_cells or len(features) == max_depth:
                break
            features.append(index)
            cell_count *= value_count
        if len(features) < 2:
            return None

        layout = HistogramLayout.from_encoding(encoding, range(context.feature_count), cell_count)
        dimensions = [encoding.features[index] for index in features]
        count = partial(_count_cells, layout=layout, dimensions=dimensions)
        return cls(
            features=features,
            layout=layout,
            counts=layout.decode_keys(context.dataset.map_reduce(count, merge_key_counts)),
            cells=_list_cells(layout, dimensions),
        )

    def apply_descent(self, descent: Descent) -> Self | None:
        """Return the cube one level down, without the nodes that split on another feature."""
        stays_in_cube = pl.Series(np.isin(descent.split_features, self.features))
        cells = self.cells.filter(stays_in_cube[self.cells[NODE]])
        if cells.height:
            cells = descent(cells).drop_nulls(NODE)
        return replace(self, cells=cells) if cells.height else None

    def get_cached_mask(self, frontier_size: int) -> np.ndarray:
        return np.bincount(self.cells[NODE].to_numpy(), minlength=frontier_size) > 0

    def add_cached_counts(self, layout: HistogramLayout, key_counts: pl.DataFrame) -> pl.DataFrame:
        cell_nodes = scatter_values(len(self.layout.nodes), self.cells[_CELL], self.cells[NODE])
        cell_counts = layout.encode_keys(self.counts, self.layout, cell_nodes)
        return key_counts.merge_sorted(sum_by_key(cell_counts["key"], cell_counts["count"]), "key")


def _rank_features_on_sample(context: FitContext) -> list[int]:
    layout = HistogramLayout.from_encoding(context.encoding, range(context.feature_count), 1)
    step = context.encoding.row_count // _CUBE_SAMPLE_ROWS + 1
    count = partial(_count_every_nth_row, layout=layout, step=step)
    counts = layout.decode_keys(context.dataset.map_reduce(count, merge_key_counts))
    root = Frontier.from_counts(layout.sum_class_counts(counts), context.encoding.scale)
    gains = compute_multiway_gains(counts.lazy(), root).sort("gain", descending=True)
    return [layout.features[position] for position in gains.collect()["histogram"]]


def _count_every_nth_row(block: pl.DataFrame, layout: HistogramLayout, step: int) -> pl.DataFrame:
    return count_block(block[make_indices(math.ceil(block.height / step)) * step], layout)


def _count_cells(
    block: pl.DataFrame, layout: HistogramLayout, dimensions: list[ColumnEncoding]
) -> pl.DataFrame:
    def compute_cells(rows: pl.DataFrame) -> pl.Series:
        cell = rows[NODE]
        for feature in dimensions:
            cell = cell * len(feature.codes) + (rows[feature.column.key] - feature.codes.start)
        return cell

    return count_block(block.with_columns(map_slices(compute_cells, block)), layout)


def _list_cells(layout: HistogramLayout, dimensions: list[ColumnEncoding]) -> pl.DataFrame:
    cells = make_indices(len(layout.nodes))
    columns = dict.fromkeys([NODE, *layout.columns], cells * 0)
    remainder = cells
    for feature in reversed(dimensions):
        columns[feature.column.key] = remainder % len(feature.codes) + feature.codes.start
        remainder = remainder // len(feature.codes)
    return pl.DataFrame(columns | {_CELL: cells})
