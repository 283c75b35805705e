"""From the learner's codes and counts to a model in the user's values and weights."""

from dataclasses import replace

import numpy as np
import polars as pl

from id3_polars._core.dtypes import from_ordinals, prepend_null
from id3_polars._core.options import Options
from id3_polars._core.routing import HIGH, LOW, MISSING
from id3_polars._core.series import group_into_lists, make_frame
from id3_polars._data.encoding import ColumnEncoding
from id3_polars._learner.candidates import THRESHOLD_BOUNDS, gather_rows
from id3_polars._learner.constraints import format_thresholds
from id3_polars._learner.context import FitContext
from id3_polars._learner.frontier import make_index_series
from id3_polars._learner.tree_arrays import TreeArrays
from id3_polars._rules.conditions import OP, OPERATORS, Condition, replace_conditions
from id3_polars._rules.features import NULL_CODE, Feature
from id3_polars._tree.model import SHAPE, TreeModel
from id3_polars._tree.optimal_pruning import OptimalPruner
from id3_polars._tree.pruning import prune_by_errors

_MAX_IN_VALUES = 8  # a longer group may be written as `not in` the other values

#: A numeric child's operator, by the branches that lead to it. With only HIGH, and no threshold,
#: the operator is "not in" null.
_NUMERIC_OPS = {
    frozenset({MISSING}): "in",
    frozenset({LOW}): "<=",
    frozenset({HIGH}): ">",
    frozenset({LOW, MISSING}): "<= or null",
    frozenset({HIGH, MISSING}): "> or null",
}


def finalize_tree(trees: list[TreeArrays], context: FitContext) -> TreeModel:
    """Return the requested model, from the tree of each root."""
    scale = context.encoding.scale
    models = [_build_model(tree, context) for tree in trees]
    if confidence := context.strategy.pruning_confidence:
        models = [prune_by_errors(model, confidence, scale.row_weight) for model in models]
    model = models[0]
    if max_leaves := context.options.max_leaves:
        pruners = (OptimalPruner(model, max_leaves) for model in models)
        best = max(pruners, key=lambda pruner: round(pruner.loss_reduction, 9))
        model = best.get_best_tree()
    return _negate_long_groups(model) if context.strategy.groups_values else model


def _build_model(tree: TreeArrays, context: FitContext) -> TreeModel:
    encoding = context.encoding
    target = encoding.target
    feature_values, threshold_codes = _choose_feature_values(tree, context)
    shape = make_frame(
        parent=tree.get_parent_series(),
        depth=make_index_series(tree.depths),
        gain=tree.scatter_column("gain").round(12),  # the last digits depend on the summation order
        **_build_conditions(tree, threshold_codes, context).to_dict(),
    )
    counts = tree.add_stopped_counts()
    model = TreeModel(
        target=target.column.name,
        classes=target.get_values().cast(target.column.dtype).alias("class"),
        features=tuple(
            _describe_feature(feature, values, context)
            for feature, values in zip(encoding.features, feature_values, strict=True)
        ),
        shape=shape[SHAPE.names()],
        counts=counts.with_columns(encoding.scale.to_weight(pl.col("count", "stopped"))),
        weighted=encoding.weighted,
        row_weight=encoding.scale.row_weight,
        class_weights=encoding.class_weights,
        positive_label=context.constraints.positive_label,
        options=_list_saved_options(context.options),
        identifiers=encoding.identifiers,
        null_targets=encoding.null_target_count,
    )
    for index, feature in enumerate(encoding.features):
        if feature.column.enum_dtype:
            model = _list_enum_levels(model, index, feature.column.enum_dtype)
    return model


def _list_saved_options(options: Options) -> dict[str, object]:
    """Return the options as JSON values, without those that the model holds by label."""
    saved = dict(vars(options))
    del saved["class_weight"], saved["positive_class"]
    if options.monotone:
        saved["monotone"] = {name: int(sign) for name, sign in options.monotone.items()}
    if options.thresholds:
        saved["thresholds"] = format_thresholds(options.thresholds)
    return saved


def _choose_feature_values(
    tree: TreeArrays, context: FitContext
) -> tuple[list[pl.Series], np.ndarray]:
    """Return each feature's categories or thresholds, and the code of each node's threshold."""
    split_nodes = tree.splits["node"].to_numpy()
    split_features = tree.splits["feature"].to_numpy()
    has_threshold = tree.splits["low_code"].is_not_null().to_numpy()
    bounds = tree.splits[THRESHOLD_BOUNDS.names()]
    used_features = set(split_features.tolist())
    feature_values = []
    threshold_codes = np.full(len(tree), NULL_CODE)
    for index, feature in enumerate(context.encoding.features):
        values = feature.sorted_values
        if index not in used_features:
            values = values.clear()
        elif feature.numeric:
            rows = np.flatnonzero((split_features == index) & has_threshold)
            thresholds = feature.choose_thresholds(*gather_rows(bounds, rows))
            threshold_codes[split_nodes[rows]] = thresholds.rank("dense").to_numpy()
            values = thresholds.unique().sort()
        feature_values.append(values)
    return feature_values, threshold_codes


def _describe_feature(feature: ColumnEncoding, values: pl.Series, context: FitContext) -> Feature:
    column = feature.column
    if values.dtype != pl.String:
        values = (
            from_ordinals(values, column.dtype) if len(values) else pl.Series(dtype=column.dtype)
        )
    return Feature(
        name=column.name,
        dtype=column.dtype,
        numeric=feature.numeric,
        values=prepend_null(values),
        has_nulls=column.key in context.encoding.nullable_keys,
        nesting=column.path if column.path != (column.name,) else (),
        calendar=column.calendar,
    )


def _build_conditions(
    tree: TreeArrays, threshold_codes: np.ndarray, context: FitContext
) -> pl.DataFrame:
    """Return the `feature`, `op` and `codes` of the branch to each node; null at the root."""
    children = tree.links["child"].to_numpy()
    branches = tree.links["branch"].to_numpy()
    features = tree.scatter_column("feature")[tree.get_parent_series()]
    is_numeric = np.zeros(len(tree), dtype=bool)
    is_numeric[1:] = context.is_numeric[features[1:].to_numpy()]

    is_numeric_link = is_numeric[children]
    branch_sets = np.zeros(len(tree), dtype=int)  # one bit for each branch
    np.bitwise_or.at(branch_sets, children[is_numeric_link], 1 << branches[is_numeric_link])
    op_indices = {op: index for index, op in enumerate(OP.categories)}
    ops = np.full(len(tree), op_indices["in"])
    for branch_set, op in _NUMERIC_OPS.items():
        ops[branch_sets == sum(1 << branch for branch in branch_set)] = op_indices[op]
    numeric_codes = np.where(branch_sets == 1 << MISSING, NULL_CODE, threshold_codes[tree.parents])
    ops[(branch_sets == 1 << HIGH) & (numeric_codes == NULL_CODE)] = op_indices["not in"]

    owners = np.concat([children[~is_numeric_link], np.flatnonzero(is_numeric)])
    codes = np.concat([branches[~is_numeric_link], numeric_codes[is_numeric]])
    order = np.lexsort((codes, owners))
    code_lists = group_into_lists(
        len(tree), make_index_series(owners[order]), make_index_series(codes[order])
    )
    conditions = make_frame(op=OP.categories.cast(OP)[make_index_series(ops)], codes=code_lists)
    return (
        conditions.clear(1)
        .vstack(conditions.slice(1))
        .rechunk()
        .hstack([features.alias("feature")])
    )


def _list_enum_levels(model: TreeModel, index: int, dtype: pl.Enum) -> TreeModel:
    """Rewrite the thresholds on an Enum as lists of values, and make the feature categorical.

    Only the dtype knows the declared order. A list means the same in SQL and on plain strings.
    """
    thresholds = model.features[index].values.to_list()
    level_codes = dtype.categories.rank("ordinal").to_list()
    conditions = {}
    reaching_levels = [range(len(level_codes))]
    for node, parent, feature, op, codes in model.branches[
        "node", "parent", "feature", "op", "codes"
    ].iter_rows():
        levels = reaching_levels[parent]
        if feature == index and op != "in":  # "in" is the branch for null, which stays as it is
            operator = OPERATORS[op]
            if operator.is_upper_bound:
                levels = range(levels.start, thresholds[codes[0]] + 1)
            elif operator.is_lower_bound:
                levels = range(thresholds[codes[0]] + 1, levels.stop)
            null_codes = [NULL_CODE] if operator.or_null else []
            member_codes = (*null_codes, *sorted(level_codes[level] for level in levels))
            conditions[node] = Condition(index, "in", member_codes)
        reaching_levels.append(levels)
    features = list(model.features)
    features[index] = replace(
        features[index], dtype=dtype, numeric=False, values=prepend_null(dtype.categories.sort())
    )
    shape = replace_conditions(model.shape, conditions)
    return replace(model, features=tuple(features), shape=shape)


def _negate_long_groups(model: TreeModel) -> TreeModel:
    """Write a long group as `not in` its sibling's values, where that is no longer.

    The tree is the same for its training rows, and a negated group takes unseen values too.
    """
    size = pl.col("codes").list.len()
    if not (model.shape["codes"].list.len() > _MAX_IN_VALUES).any():
        return model
    is_long = size.max().over("parent") > _MAX_IN_VALUES
    sibling_pairs = (
        model.branches.filter(is_long, pl.len().over("parent") == 2)
        .sort("parent", size, maintain_order=True)
        .group_by("parent", maintain_order=True)
        .agg(short=pl.col("node").first(), long=pl.col("node").last())
    )
    negated: dict[int, Condition] = {}
    merged: dict[int, Condition] = {}  # with the earlier conditions on the same feature
    for _, short, long in sibling_pairs.iter_rows():
        complement = model.conditions.get_condition(short).get_complement()
        condition = model.get_inherited_condition(long, merged).intersect_with(complement)
        if len(condition.codes) <= len(model.conditions.get_condition(long).codes):
            negated[long] = complement
            merged[long] = condition
    return replace(model, shape=replace_conditions(model.shape, negated)) if negated else model
