"""Sending rows one step down a tree, for all nodes at once.

A row's node determines which column to read, the value there gives a branch number, and a lookup
table maps node and branch to the next node. Learning and prediction both descend this way.
"""

from collections.abc import Mapping
from typing import NamedTuple, cast

import polars as pl

from id3_polars._core.series import concat_integers, make_indices, scatter_values
from id3_polars._core.tuning import TUNING

#: The branch numbers of a numeric split. Those of a categorical split are the values' codes.
MISSING = 0
LOW = 1
HIGH = 2


class RoutingInputs(NamedTuple):
    """The input columns, concatenated so that each row can read a different one."""

    height: int
    categorical: pl.Series | None  #: codes
    numeric: pl.Series | None  #: ordered integers, with null for a missing value


class RoutingTable:
    """The next node for each node and branch.

    `splits` has a row for each node that splits: `node`, `feature`, whether it is `numeric`, its
    `threshold` (if null, every value is HIGH), and `width`, the number of possible branch numbers.
    `links` has `node`, `branch` and `child`. A row with no link gets null, or the child in the
    column `otherwise` if `splits` has one.
    """

    def __init__(self, node_count: int, splits: pl.DataFrame, links: pl.DataFrame) -> None:
        nodes = splits["node"]
        features = splits["feature"]
        is_numeric = splits["numeric"]
        self.numeric_features = sorted(set(features.filter(is_numeric).to_list()))
        self.categorical_features = sorted(set(features.to_list()) - set(self.numeric_features))
        self.features = self.categorical_features + self.numeric_features
        self._is_numeric = scatter_values(node_count, nodes, is_numeric, False)
        thresholds = splits["threshold"].filter(is_numeric)
        self._thresholds = scatter_values(node_count, nodes.filter(is_numeric), thresholds, 0)
        self._numeric_columns = scatter_values(
            node_count, nodes, _find_positions(features, self.numeric_features), 0
        )
        self._categorical_columns = scatter_values(
            node_count, nodes, _find_positions(features, self.categorical_features), 0
        )
        self._default_children = None
        if "otherwise" in splits:
            self._default_children = scatter_values(node_count, nodes, splits["otherwise"])

        # The nodes that do not split share an empty range at the start of the table.
        widths = splits["width"].cast(pl.UInt64)
        max_width = cast(int, widths.max())
        self._offsets = scatter_values(node_count, nodes, widths.cum_sum() - widths + max_width, 0)
        keys = self._offsets[links["node"]] + links["branch"].cast(pl.UInt64)
        size = int(widths.sum()) + max_width
        self._sparse_keys: pl.Series | None = None
        if size > TUNING.max_dense_routes + 8 * len(links):
            order = keys.arg_sort()
            self._sparse_keys = keys[order]
            self._children = links["child"][order]
            return
        self._offsets = self._offsets.cast(pl.UInt32)
        if self._default_children is None:
            self._children = scatter_values(size, keys, links["child"])
        else:
            defaults = splits.select(pl.col("otherwise").repeat_by("width").explode()).to_series()
            defaults = defaults.clear(max_width).append(defaults).rechunk()
            self._children = defaults.scatter(keys, links["child"])

    def stack_inputs(self, columns: Mapping[int, pl.Series]) -> RoutingInputs:
        categorical = [columns[feature] for feature in self.categorical_features]
        numeric = [columns[feature] for feature in self.numeric_features]
        return RoutingInputs(
            height=len(columns[self.features[0]]),
            categorical=concat_integers(categorical) if categorical else None,
            numeric=concat_integers(numeric) if numeric else None,
        )

    def route_rows(self, nodes: pl.Series, rows: pl.Series, inputs: RoutingInputs) -> pl.Series:
        """Return the next node of each of the inputs' `rows`, which are at `nodes`."""
        keys = self._offsets[nodes] + self._find_branches(nodes, rows, inputs)
        if self._sparse_keys is None:
            return self._children[keys]
        indices = self._sparse_keys.search_sorted(keys).clip(upper_bound=len(self._sparse_keys) - 1)
        has_link = self._sparse_keys[indices].eq_missing(keys)  # a null node has no link
        if self._default_children is None:
            return self._children[indices].set(~has_link, None)
        return self._children[indices].zip_with(has_link, self._default_children[nodes])

    def _find_branches(self, nodes: pl.Series, rows: pl.Series, inputs: RoutingInputs) -> pl.Series:
        def read_values(stacked: pl.Series, columns: pl.Series) -> pl.Series:
            if len(stacked) == inputs.height == len(rows):
                return stacked
            return stacked[(columns * inputs.height)[nodes] + rows]

        if inputs.categorical is not None:
            codes = read_values(inputs.categorical, self._categorical_columns).cast(pl.UInt32)
        if inputs.numeric is None:
            return codes
        values = read_values(inputs.numeric, self._numeric_columns)
        is_above = values > self._thresholds.cast(values.dtype, strict=False)[nodes]
        sides = is_above.cast(pl.UInt32) + LOW
        if sides.has_nulls():
            sides = sides.fill_null(HIGH) * values.is_not_null().cast(pl.UInt32)
        if inputs.categorical is None:
            return sides
        return sides.zip_with(self._is_numeric[nodes], codes)


def _find_positions(features: pl.Series, feature_indices: list[int]) -> pl.Series:
    """Return each feature's position in `feature_indices`, or 0 if it is not there."""
    indices = pl.Series(feature_indices, dtype=pl.UInt32)
    size = cast(int, features.max()) + 1
    return scatter_values(size, indices, make_indices(len(indices)), 0)[features]
