"""Lookahead finds patterns such as XOR, in which no feature has any gain alone.

Where a large node's best split is weak, each pair of features is scored as one feature. If a pair
is significant, the node splits on one of the two, and its children then find the other. A numeric
feature takes part through its quartiles, and a categorical one if it has few values.
"""

import math
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np
import polars as pl

from id3_polars._core.series import collect_in_memory, make_indices
from id3_polars._data.bins import hash_rows, is_sampled
from id3_polars._data.encoding import NODE
from id3_polars._data.key_counts import count_by_key, get_block_weights, merge_key_counts
from id3_polars._data.selection import LABEL
from id3_polars._learner.binary_split import score_fixed_split
from id3_polars._learner.candidates import SplitOrigin, find_first_best
from id3_polars._learner.context import FitContext
from id3_polars._learner.frontier import Frontier, make_index_series
from id3_polars._learner.histograms import Histograms
from id3_polars._learner.multiway_split import compute_multiway_gains
from id3_polars._learner.split_selection import FeatureScores, Splits

# These limits are part of the method. None of them depends on the number of rows.
MIN_NODE_FRACTION = 1 / 8  #: of the table; smaller weak nodes are many
MAX_CATEGORIES = 16  #: with more, a pair has few rows for each combination
MAX_UNBINNED_VALUES = 8  #: a numeric feature with more values is reduced to its quartiles
_QUANTILE_COUNT = 4
_MAX_FEATURES = 450  # about 100,000 pairs

# With many features the pairs are counted on a sample, at the cost of a few ordinary passes.
_MAX_PASSES = 4
_MIN_SAMPLE_ROWS = 2_000
_VALUES_PER_COUNT = 2**20


@dataclass(frozen=True)
class Lookahead:
    context: FitContext
    root_histograms: Histograms

    def find_splits(self, histograms: Histograms, is_weak: np.ndarray) -> list[Splits]:
        """Return a split for each weak node that has a significant pair of features."""
        frontier = histograms.frontier
        is_large = frontier.counts >= MIN_NODE_FRACTION * self.root_histograms.frontier.counts[0]
        nodes = np.flatnonzero(is_weak & is_large)
        if not len(nodes):
            return []
        features = sorted(self._coarse_codes.keys() & histograms.layout.features)
        if not 2 <= len(features) <= _MAX_FEATURES:
            return []
        splits = (self._find_split(histograms, int(node), features) for node in nodes)
        return [split for split in splits if split is not None]

    @cached_property
    def _coarse_codes(self) -> dict[int, np.ndarray]:
        """For each feature that takes part, the coarse code of each of its codes."""
        layout = self.root_histograms.layout
        counts = self.root_histograms.counts
        histograms = counts["histogram"].to_numpy()
        codes = counts["code"].to_numpy()
        row_counts = counts["count"].cast(pl.Float64).to_numpy()
        coarse_codes = {}
        for position, index in enumerate(layout.features):
            feature = self.context.encoding.features[index]
            max_values = MAX_UNBINNED_VALUES if feature.numeric else MAX_CATEGORIES
            if feature.width - 1 <= max_values:
                coarse_codes[index] = np.arange(feature.width)
            elif feature.numeric:
                histogram = position * len(layout.nodes)
                rows = slice(*histograms.searchsorted([histogram, histogram + 1]))
                frequencies = np.bincount(codes[rows], row_counts[rows], feature.width)[1:]
                middles = (np.cumsum(frequencies) - frequencies / 2) / frequencies.sum()
                quartiles = np.floor(middles * _QUANTILE_COUNT).clip(max=_QUANTILE_COUNT - 1)
                coarse_codes[index] = np.concat([[0], quartiles + 1]).astype(int)
        return coarse_codes

    def _find_split(self, histograms: Histograms, node: int, features: list[int]) -> Splits | None:
        encoding = self.context.encoding
        # In the order in which `_count_pairs` counts them.
        pairs = [
            pair
            for offset in range(1, len(features))
            for pair in zip(features, features[offset:], strict=False)
        ]
        width = max(int(self._coarse_codes[index].max()) + 1 for index in features)
        layout = replace(histograms.layout, widths=[width**2], nodes=range(1))
        sample_fraction = max(
            _MAX_PASSES * len(features) / len(pairs),
            _MIN_SAMPLE_ROWS / histograms.frontier.observations[node],
        )
        count = partial(
            _count_pairs,
            node=node + histograms.layout.nodes.start,
            coarse_codes={
                encoding.features[index].column.key: make_index_series(self._coarse_codes[index])
                for index in features
            },
            width=width,
            class_count=encoding.class_count,
            sample_fraction=sample_fraction,
        )
        counts = layout.decode_keys(self.context.dataset.map_reduce(count, merge_key_counts))
        if counts.is_empty():
            return None
        sample = Frontier.from_counts(layout.sum_class_counts(counts), encoding.scale)
        gains = collect_in_memory(compute_multiway_gains(counts.lazy(), sample))

        # BIC for every class probability, and MDL for the choice of the pair.
        observations = sample.observations[0]
        parameter_counts = (gains["branch_count"].to_numpy() - 1) * (sample.distinct_classes[0] - 1)
        significance = (
            gains["gain"].to_numpy() * math.log(2) * observations
            - parameter_counts * math.log(observations) / 2
            - math.log(len(pairs))
        )
        (best,) = find_first_best(np.zeros(len(pairs), int), significance / observations)
        if significance[best] <= 0:
            return None
        pair_counts = layout.slice_features(counts, int(best), int(best) + 1)
        weights = pair_counts.select(encoding.scale.weighted_count.cast(pl.Float64)).to_series()
        joint = np.zeros((width**2, encoding.class_count))
        joint[pair_counts["code"].to_numpy(), pair_counts["label"].to_numpy()] = weights.to_numpy()
        return self._split_pair(histograms, node, pairs[best], joint.reshape(width, width, -1))

    def _split_pair(
        self, histograms: Histograms, node: int, pair: tuple[int, int], joint: np.ndarray
    ) -> Splits | None:
        """Split on one feature of `pair`, whose weights by both codes and label are `joint`."""
        features = self.context.encoding.features
        first, second = pair
        # Prefer the feature that is not reduced to quartiles: its split is exact.
        is_coarse = [self._coarse_codes[index].max() + 1 < features[index].width for index in pair]
        index = first
        if is_coarse[0] and not is_coarse[1]:
            index = second
            joint = joint.swapaxes(0, 1)
        is_left = _partition_codes(joint, is_ordered=features[index].numeric)

        position = histograms.layout.features.index(index)
        counts = histograms.layout.slice_features(histograms.counts, position, position + 1)
        counts = counts.filter(counts["node"] == node)
        candidates = score_fixed_split(
            replace(histograms, counts=counts),
            is_left[self._coarse_codes[index][counts["code"].to_numpy()]],
            self.context,
            is_numeric=features[index].numeric,
        )
        if not (candidates.table["gain"] >= self.context.options.min_gain).any():
            return None
        scores = FeatureScores.from_candidates([candidates], histograms)
        return scores.build_splits(scores.best_by_feature, origin=SplitOrigin.LOOKAHEAD)


def _partition_codes(joint: np.ndarray, *, is_ordered: bool) -> np.ndarray:
    """Return which codes of the first feature go left, so as to expose the second's effect.

    Within each code of the second feature, a residual is a class's weight less that expected if
    the first feature had no effect. The code and class with the largest residuals decide.
    """
    class_totals = joint.sum(axis=0, keepdims=True)
    class_proportions = class_totals / class_totals.sum(axis=2, keepdims=True).clip(min=1)
    residuals = joint - joint.sum(axis=2, keepdims=True) * class_proportions
    residuals = (residuals / joint.sum()).reshape(len(joint), -1).round(9)
    strongest = residuals[:, np.abs(residuals).sum(axis=0).round(7).argmax()]
    if is_ordered:
        last_left = np.abs(np.cumsum(strongest)).round(7).argmax()
        return np.arange(len(joint)) <= last_left
    return strongest > 0


def _count_pairs(
    block: pl.DataFrame,
    node: int,
    coarse_codes: dict[str, pl.Series],
    width: int,
    class_count: int,
    sample_fraction: float,
) -> pl.DataFrame:
    """Count the rows at `node` by pair of columns, both coarse codes and label."""
    block = block.filter(block[NODE] == node)
    if sample_fraction < 1:  # by the features alone, so that the sample hides no pattern
        block = block.filter(is_sampled(hash_rows(block[list(coarse_codes)]), sample_fraction))
    feature_count = len(coarse_codes)
    pair_count = math.comb(feature_count, 2)
    keys_per_pair = width**2 * class_count
    dtype = pl.UInt32() if pair_count * keys_per_pair < 2**32 else pl.UInt64()
    slice_rows = max(_VALUES_PER_COUNT // pair_count, 64)
    tables: list[pl.DataFrame] = []
    for rows in list(block.iter_slices(slice_rows)) or [block]:
        # With the columns concatenated, the pairs at one offset are two slices of one Series.
        columns = [lookup[rows[key].cast(pl.UInt32)] for key, lookup in coarse_codes.items()]
        codes = pl.concat(columns, rechunk=True).cast(dtype)
        position = (make_indices(len(codes)) // max(rows.height, 1)).cast(dtype)
        labels = pl.concat([rows[LABEL].cast(dtype)] * feature_count, rechunk=True)
        first_digits = position * keys_per_pair + codes * (width * class_count) + labels
        second_digits = codes * class_count
        keys = []
        first_pair = 0
        for offset in range(1, feature_count):
            second = second_digits.slice(offset * rows.height)
            keys.append(first_digits.slice(0, len(second)) + second + first_pair * keys_per_pair)
            first_pair += feature_count - offset
        weights = get_block_weights(rows)
        if weights is not None:
            weights = weights[make_indices(pair_count * rows.height) % max(rows.height, 1)]
        table = count_by_key(pl.concat(keys, rechunk=True), pair_count * keys_per_pair, weights)
        table = table.cast({"key": pl.UInt64})
        tables = [merge_key_counts([*tables, table]) if tables else table]
    return tables[0]
