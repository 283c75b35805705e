"""Counting a block's rows by feature, node, code and class.

A histogram is the counts of one feature at one node. Histogram, code and label are the digits of
one integer key, so one count serves every node of a level. Its cost is per row, and hardly depends
on the number of keys while they fit the processor's cache. So while there are few nodes, several
features are counted jointly. Once there are few rows, several columns are concatenated and counted
together.
"""

import math
import operator
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property, partial, reduce
from typing import Self, cast

import numpy as np
import polars as pl

from id3_polars._core.parallel import run_in_parallel
from id3_polars._core.series import (
    concat_integers,
    filter_rows,
    get_code_dtype,
    make_frame,
    make_indices,
)
from id3_polars._core.tuning import TUNING
from id3_polars._data.encoding import NODE, TableEncoding
from id3_polars._data.key_counts import (
    count_by_key,
    count_dense_keys,
    drop_zero_counts,
    get_block_weights,
    sum_by_key,
)
from id3_polars._data.row_weights import WEIGHT
from id3_polars._data.selection import LABEL
from id3_polars._learner.frontier import Frontier

_MAX_JOINT_KEYS = 2**17  # more keys than this do not fit the cache
_JOINT_SLICE_ROWS = 2**18  # so that a slice's keys stay in the cache while they are built


@dataclass(frozen=True, kw_only=True)
class HistogramLayout:
    """The numbering of histograms: by the feature's position in `features`, then by node."""

    features: list[int]  #: categorical first, then by width, since equal widths count best together
    columns: list[str]  #: each feature's column in a block
    widths: list[int]  #: each feature's number of codes
    nodes: range  #: the frontier's nodes that are counted; they are renumbered from 0
    frontier_size: int
    class_count: int

    @classmethod
    def from_encoding(
        cls, encoding: TableEncoding, features: Iterable[int], frontier_size: int
    ) -> Self:
        def get_sort_key(index: int) -> tuple[bool, bool, int]:
            feature = encoding.features[index]
            return feature.numeric, feature.is_refinable, feature.width

        ordered = sorted(features, key=get_sort_key)
        return cls(
            features=ordered,
            columns=[encoding.features[index].column.key for index in ordered],
            widths=[encoding.features[index].width for index in ordered],
            nodes=range(frontier_size),
            frontier_size=frontier_size,
            class_count=encoding.class_count,
        )

    @cached_property
    def keys_per_histogram(self) -> int:
        return max(self.widths) * self.class_count

    @cached_property
    def histogram_features(self) -> np.ndarray:
        """The feature of each histogram."""
        return np.repeat(self.features, len(self.nodes))

    def slice_features(self, counts: pl.DataFrame, start: int, stop: int) -> pl.DataFrame:
        """Return the rows of a count table that belong to `features[start:stop]`."""
        limits = np.array([start, stop], dtype=np.uint32) * len(self.nodes)
        first_row, end_row = counts["histogram"].to_numpy().searchsorted(limits).tolist()
        return counts.slice(first_row, end_row - first_row)

    def filter_block(self, block: pl.DataFrame) -> pl.DataFrame:
        """Return the block's rows at `nodes`, with those renumbered from 0."""
        if len(self.nodes) == self.frontier_size:
            return block
        block = block.filter((block[NODE] >= self.nodes.start) & (block[NODE] < self.nodes.stop))
        return block.with_columns(block[NODE] - self.nodes.start)

    def decode_keys(self, key_counts: pl.DataFrame) -> pl.DataFrame:
        """Return a count table: `histogram`, `node`, `code`, `label` and `count`, sorted.

        It has only the combinations that occur, so many classes or values cost nothing extra.
        """
        key_counts = key_counts.rechunk()
        keys = key_counts["key"]
        histogram = keys // self.keys_per_histogram
        remainder = keys - histogram * self.keys_per_histogram
        remainder = remainder.cast(pl.UInt32, wrap_numerical=True)
        histogram = histogram.cast(pl.UInt32, wrap_numerical=True)
        return make_frame(
            histogram=histogram,
            node=histogram % len(self.nodes),
            code=remainder // self.class_count,
            label=remainder % self.class_count,
            count=key_counts["count"],
        )

    def encode_keys(
        self, counts: pl.DataFrame, source: HistogramLayout, new_nodes: pl.Series
    ) -> pl.DataFrame:
        """Convert a count table in the layout `source` to this layout's keys.

        Each node becomes its entry in `new_nodes`, and is dropped if that is null.
        """
        positions = {feature: position for position, feature in enumerate(self.features)}
        position = pl.Series(
            [positions.get(feature) for feature in source.features], dtype=pl.UInt32
        )
        first_histogram = position[counts["histogram"] // len(source.nodes)] * len(self.nodes)
        histogram = (first_histogram + new_nodes[counts["node"]]).cast(pl.UInt64)
        remainder = counts["code"] * self.class_count + counts["label"]
        key = histogram * self.keys_per_histogram + remainder
        return filter_rows(make_frame(key=key, count=counts["count"]), key.is_not_null())

    def sum_class_counts(self, counts: pl.DataFrame) -> pl.DataFrame:
        """Return each node's class counts, from the histograms of the first feature."""
        first = self.slice_features(counts, 0, 1)
        return sum_class_counts(first["node"], first["label"], first["count"], self.class_count)


@dataclass(frozen=True, kw_only=True)
class Histograms:
    counts: pl.DataFrame  #: as `HistogramLayout.decode_keys` returns
    layout: HistogramLayout
    frontier: Frontier  #: the nodes of `layout.nodes`


def sum_class_counts(
    nodes: pl.Series, labels: pl.Series, counts: pl.Series, class_count: int
) -> pl.DataFrame:
    """Return `node`, `label` and the sum of `count`, sorted."""
    sums = sum_by_key(nodes.cast(pl.UInt64) * class_count + labels, counts)
    return make_frame(
        node=(sums["key"] // class_count).cast(pl.UInt32),
        label=(sums["key"] % class_count).cast(pl.UInt32),
        count=sums["count"],
    )


def count_block(
    block: pl.DataFrame, layout: HistogramLayout, node_mask: pl.Series | None = None
) -> pl.DataFrame:
    """Count the block's rows by key; with a `node_mask`, only the rows of the nodes in it."""
    block = layout.filter_block(block)
    if node_mask is not None or block[NODE].has_nulls():
        required = {*layout.columns, NODE, LABEL, WEIGHT}
        columns = pl.DataFrame([column for column in block if column.name in required])
        nodes = block[NODE]
        block = columns.filter(nodes.is_not_null() if node_mask is None else node_mask[nodes])
    tasks = list(_plan_counts(block, layout))
    return pl.concat(run_in_parallel(tasks, block.height * len(layout.columns) // len(tasks)))


def _plan_counts(
    block: pl.DataFrame, layout: HistogramLayout
) -> Iterator[Callable[[], pl.DataFrame]]:
    """Yield tasks that each count consecutive features, so that their results are in key order."""
    feature_count = len(layout.columns)
    if block.height <= TUNING.min_values_per_count // 2:
        step = TUNING.min_values_per_count // (block.height or 1)
        for start in range(0, feature_count, step):
            yield partial(_count_concatenated, block, layout, slice(start, start + step))
        return
    # Many columns have no null, and omitting its code leaves room for more features in a key.
    code_ranges = [
        range(min(cast(int, block[name].min()), 1), width)
        for name, width in zip(layout.columns, layout.widths, strict=True)
    ]
    max_keys = min(_MAX_JOINT_KEYS, block.height / TUNING.min_rows_per_joint_key)
    max_combinations = max_keys / (len(layout.nodes) * layout.class_count)
    joint_counter = JointCounter(layout)
    start = 0
    while start < feature_count:
        stop = start
        combinations = 1
        while stop < feature_count and combinations * len(code_ranges[stop]) <= max_combinations:
            combinations *= len(code_ranges[stop])
            stop += 1
        if stop == start:
            stop += 1
            yield partial(_count_concatenated, block, layout, slice(start, stop))
        else:
            columns = dict(zip(layout.columns[start:stop], code_ranges[start:stop], strict=True))
            yield partial(joint_counter.count_features, block, columns, start)
        start = stop


def _count_concatenated(
    block: pl.DataFrame, layout: HistogramLayout, positions: slice
) -> pl.DataFrame:
    names = layout.columns[positions]
    # These features may be narrower than the layout's widest, and dense keys count faster.
    keys_per_histogram = max(layout.widths[positions]) * layout.class_count
    keys_per_feature = len(layout.nodes) * keys_per_histogram
    key_count = len(names) * keys_per_feature
    dtype = pl.UInt32() if key_count < 2**32 else pl.UInt64()

    base = block[NODE].cast(dtype) * keys_per_histogram + block[LABEL].cast(dtype)
    weights = get_block_weights(block)
    if len(names) > 1:
        position = (make_indices(block.height * len(names)) // max(block.height, 1)).cast(dtype)
        base = pl.concat([base] * len(names), rechunk=True) + position * keys_per_feature
        weights = None if weights is None else pl.concat([weights] * len(names))
    codes = concat_integers([block[name] for name in names]).cast(dtype)
    key_counts = count_by_key(codes * layout.class_count + base, key_count, weights)

    keys = key_counts["key"].cast(pl.UInt64)
    if keys_per_histogram != layout.keys_per_histogram:
        keys += keys // keys_per_histogram * (layout.keys_per_histogram - keys_per_histogram)
    keys += positions.start * len(layout.nodes) * layout.keys_per_histogram
    return pl.DataFrame([keys, key_counts["count"]])


class JointCounter:
    """Counts several features in one pass, by a key whose digits are node, label and each code.

    A feature's histograms are the marginals: sums over the other digits of the small result.
    """

    def __init__(self, layout: HistogramLayout) -> None:
        self._layout = layout
        # In a wide table, many keys have the same shape.
        self._marginal_cache: dict[tuple[range, int], tuple[pl.Series, pl.Series]] = {}

    def count_features(
        self, block: pl.DataFrame, code_ranges: Mapping[str, range], first_position: int
    ) -> pl.DataFrame:
        """Count the columns in `code_ranges`, the layout's features from `first_position` on."""
        layout = self._layout
        group_count = len(layout.nodes) * layout.class_count
        key_count = group_count * math.prod(map(len, code_ranges.values()))
        slices = block.iter_slices(max(_JOINT_SLICE_ROWS, 4 * key_count))
        tasks = [partial(self._count_slice, rows, code_ranges, key_count) for rows in slices]
        joint_counts = reduce(operator.add, run_in_parallel(tasks, block.height // len(tasks)))

        keys = []
        counts = []
        for position, codes in reversed(list(enumerate(code_ranges.values(), first_position))):
            term_count = len(joint_counts) // (group_count * len(codes))
            marginal_keys, term_order = self._plan_last_marginal(codes, term_count)
            keys.append(marginal_keys + position * len(layout.nodes) * layout.keys_per_histogram)
            counts.append(_sum_consecutive(joint_counts[term_order], term_count))
            if position > first_position:
                joint_counts = _sum_consecutive(joint_counts, len(codes))
        return drop_zero_counts(pl.concat(keys[::-1]), pl.concat(counts[::-1]))

    def _count_slice(
        self, rows: pl.DataFrame, code_ranges: Mapping[str, range], key_count: int
    ) -> pl.Series:
        keys = rows[LABEL]
        keys_per_node = self._layout.class_count
        min_key = 0
        for name, codes in code_ranges.items():
            keys_per_node *= len(codes)
            min_key = min_key * len(codes) + codes.start
            dtype = get_code_dtype(min_key + keys_per_node + 1)  # the narrowest is the fastest
            keys = keys.cast(dtype) * len(codes) + rows[name].cast(dtype)
        keys = keys.cast(pl.UInt32)
        if len(self._layout.nodes) > 1:
            keys += rows[NODE] * keys_per_node
        return count_dense_keys(keys, range(min_key, min_key + key_count), get_block_weights(rows))

    def _plan_last_marginal(self, codes: range, term_count: int) -> tuple[pl.Series, pl.Series]:
        """Return the last digit's keys, and an order that makes each key's terms consecutive."""
        if (codes, term_count) not in self._marginal_cache:
            class_count = self._layout.class_count
            index = make_indices(len(self._layout.nodes) * len(codes) * class_count)
            node = index // (len(codes) * class_count)
            code = index // class_count % len(codes)
            label = index % class_count
            remainder = (code + codes.start) * class_count + label
            keys = node.cast(pl.UInt64) * self._layout.keys_per_histogram + remainder
            first_term = (node * class_count + label) * (term_count * len(codes)) + code
            term = make_indices(len(index) * term_count)
            term_order = first_term[term // term_count] + term % term_count * len(codes)
            self._marginal_cache[codes, term_count] = keys, term_order
        return self._marginal_cache[codes, term_count]


def _sum_consecutive(counts: pl.Series, length: int) -> pl.Series:
    """Return the sum of each `length` consecutive counts."""
    if length == 1:
        return counts
    sums = pl.col("count").reshape((-1, length)).arr.sum()
    return counts.to_frame("count").select(sums).to_series()
