"""Finding the node at which each row stops, a batch of rows and a level of the tree at a time."""

from collections.abc import Sequence
from functools import cache

import polars as pl

from id3_polars._core.columns import get_column_expr
from id3_polars._core.dtypes import to_ordinals
from id3_polars._core.parallel import map_slices
from id3_polars._core.routing import HIGH, LOW, MISSING, RoutingTable
from id3_polars._core.series import get_common_integer_dtype, make_indices, scatter_values
from id3_polars._rules.conditions import OR_NULL_OPS, UPPER_BOUND_OPS
from id3_polars._rules.features import Feature, build_category_code_expr, build_ordinal_expr
from id3_polars._tree.model import TreeModel


class TreePredictor:
    """Turns a Series with one entry a node into an expression with one entry a row."""

    def __init__(self, model: TreeModel) -> None:
        self._features = model.conditions.used_features
        self._depth = model.depth
        self._routing_table = _build_routing_table(model) if model.depth else None
        # Building these expressions takes longer than predicting for a few rows.
        self._get_input_expr = cache(_build_input_expr)

    def build_lookup_expr(self, node_values: pl.Series, schema: pl.Schema | None = None) -> pl.Expr:
        """Build `node_values` at each row's node. With a `schema`, a wrong dtype raises at once."""
        inputs = [
            self._get_input_expr(feature, schema[feature.name] if schema else None)
            for feature in self._features.values()
        ]

        def look_up_batch(columns: Sequence[pl.Series]) -> pl.Series:
            batch = pl.DataFrame([column.alias(str(index)) for index, column in enumerate(columns)])
            return node_values[map_slices(self._find_final_nodes, batch)]

        return pl.map_batches(
            inputs or [pl.int_range(pl.len())],  # a single leaf reads only the row count
            look_up_batch,
            return_dtype=node_values.dtype,
            is_elementwise=True,
        ).alias(node_values.name)

    def _find_final_nodes(self, batch: pl.DataFrame) -> pl.Series:
        rows = make_indices(batch.height)
        final_nodes = rows * 0
        if self._routing_table is None:
            return final_nodes
        nodes = final_nodes
        inputs = self._routing_table.stack_inputs(dict(zip(self._features, batch, strict=True)))
        for _ in range(self._depth):
            children = self._routing_table.route_rows(nodes, rows, inputs)
            if children.has_nulls():
                moves = children.is_not_null()
                stops = children.is_null()
                final_nodes.scatter(rows.filter(stops), nodes.filter(stops))
                rows = rows.filter(moves)
                children = children.filter(moves)
            nodes = children
            if nodes.is_empty():
                break
        return nodes if len(nodes) == len(final_nodes) else final_nodes.scatter(rows, nodes)


def _build_input_expr(feature: Feature, dtype: pl.DataType | None) -> pl.Expr:
    """Build what `RoutingTable` reads: a numeric feature's ordinal, or a category's code."""

    def encode_value(value: pl.Expr, dtype: pl.DataType) -> pl.Expr:
        if feature.numeric:
            return build_ordinal_expr(feature, value, dtype)[0]
        return build_category_code_expr(feature, value, dtype)

    if dtype is None:
        return feature.value_expr.pipe_with_dtype(encode_value)
    return encode_value(get_column_expr(feature.name), dtype)


def _build_routing_table(model: TreeModel) -> RoutingTable:
    branches = model.branches
    node_count = model.shape.height
    op = pl.col("op")
    widths = [
        HIGH + 1 if feature.numeric else len(feature.values) + 1 for feature in model.features
    ]

    # The threshold is read from a split's first branch other than a numeric `is null`.
    first = branches.filter((op != "in") | ~model.is_numeric[branches["feature"]])
    first = first.filter(first["parent"].is_first_distinct())
    split_feature = first["feature"]
    value_index = model.conditions.value_offsets[split_feature] + first["codes"].list.first()
    splits = first.select(
        node="parent",
        feature="feature",
        numeric=model.is_numeric[split_feature],
        threshold=_concat_threshold_ordinals(model)[value_index],
        width=pl.Series(widths)[split_feature],
    )
    if (negated := model.negated_branches).height:
        default_child = scatter_values(node_count, negated["parent"], negated["node"])
        splits = splits.with_columns(otherwise=default_child[splits["node"]])
        branches = branches.join(negated, on="node", how="anti")
    side = pl.when(op.is_in(UPPER_BOUND_OPS)).then([LOW]).otherwise([HIGH])
    branch = pl.when(op == "in").then("codes").otherwise(side)
    links = branches.select(node="parent", branch=branch, child="node").explode("branch")
    null_links = branches.filter(op.is_in(OR_NULL_OPS)).select(
        node="parent", branch=pl.lit(MISSING, links["branch"].dtype), child="node"
    )
    return RoutingTable(node_count, splits, pl.concat([links, null_links], rechunk=True))


def _concat_threshold_ordinals(model: TreeModel) -> pl.Series:
    """Concatenate the ordinals of all features' values, with nulls for categorical features."""
    no_thresholds = pl.Series(dtype=pl.UInt8)
    ordinals = [
        to_ordinals(feature.values) if feature.numeric else no_thresholds.clear(len(feature.values))
        for feature in model.features
    ]
    dtype = get_common_integer_dtype(
        ordinals[index].dtype
        for index, feature in model.conditions.used_features.items()
        if feature.numeric
    )
    return pl.concat([series.cast(dtype, strict=False) for series in ordinals], rechunk=True)
