"""Deriving a tree's rules from its paths.

Each branch has a condition, and so has each fallback. A rule is the conditions on its path, less
those that a deeper one on the same feature makes redundant. For that, a categorical `not in` is
first intersected with the tests of its feature above it, and a bound loses its "or null" where
another condition of the rule rejects null.
"""

from functools import cached_property

import polars as pl

from id3_polars._core.series import add_index_column, make_indices, scatter_values
from id3_polars._rules.conditions import (
    CONDITIONS,
    LOWER_BOUND_OPS,
    OP,
    OR_NULL_OPS,
    UPPER_BOUND_OPS,
    Condition,
    ConditionTable,
    build_accepts_null_expr,
    build_symbol_expr,
    replace_conditions,
)
from id3_polars._rules.features import NULL_CODE
from id3_polars._rules.rule_list import DECISION_STEPS, DecisionPaths, RuleList
from id3_polars._tree.model import TreeModel

# A *step* is a condition of a node: `kind * node_count + node`, for one of these kinds. Along a
# path, the branches and then the fallback are therefore in ascending order.
_MERGED_BRANCH = 0
_FALLBACK = 1
_UNMERGED_BRANCH = 2  # a categorical `not in`, as the split has it
_NON_NULL_BRANCH = 3  # a bound without its "or null"
_STEP_KIND_COUNT = 4


class TreePaths:
    """The conditions that lead to each node of a tree."""

    def __init__(self, model: TreeModel) -> None:
        self.model = model
        node_count = model.shape.height
        paths = _list_path_steps(model, model.branches["node"])
        merged = _merge_negated_branches(model)
        fallbacks = _build_fallbacks(model, paths, merged)
        or_null_branches = model.branches.filter(pl.col("op").is_in(OR_NULL_OPS))
        by_kind = {
            _MERGED_BRANCH: add_index_column(merged, "node").slice(1),
            _FALLBACK: fallbacks,
            _UNMERGED_BRANCH: model.negated_branches,
            _NON_NULL_BRANCH: or_null_branches.with_columns(op=build_symbol_expr()),
        }
        steps = pl.concat(
            table.select(*CONDITIONS, step=pl.col("node") + kind * node_count)
            for kind, table in by_kind.items()
        )
        distinct = steps.select(*CONDITIONS).unique(maintain_order=True)
        steps = steps.join(add_index_column(distinct, "condition"), on=CONDITIONS.names())
        fallback_steps = fallbacks.select("node", step=pl.col("node") + _FALLBACK * node_count)
        self._paths = pl.concat([paths, fallback_steps])
        self._condition_by_step = scatter_values(
            _STEP_KIND_COUNT * node_count, steps["step"], steps["condition"]
        )

        self.conditions = ConditionTable(model.features, distinct)
        unmerged = self._get_conditions(_UNMERGED_BRANCH)
        #: For each node, the condition of the branch that leads to it.
        self.branch = unmerged.fill_null(self._get_conditions(_MERGED_BRANCH))
        #: For each node, the condition of its fallback, if it has one.
        self.fallback = self._get_conditions(_FALLBACK)
        #: Whether a row can stop at each node.
        self.has_rule = model.split_feature.is_null() | self.fallback.is_not_null()

    @cached_property
    def rules(self) -> RuleList:
        nodes = self.model.postorder.filter(self.has_rule[self.model.postorder])
        rule_by_node = scatter_values(len(self.has_rule), nodes, make_indices(len(nodes)))
        rule = rule_by_node[self._paths["node"]]
        # One packed key sorts faster than two columns.
        keys = (rule.cast(pl.UInt64) * 2**32 + self._paths["step"]).drop_nulls().sort()
        members = pl.DataFrame(
            {
                "rule": (keys // 2**32).cast(pl.UInt32),
                "condition": self._condition_by_step[(keys % 2**32).cast(pl.UInt32)],
            }
        )
        return RuleList(self.conditions, self._drop_redundant_conditions(members), nodes)

    def get_decision_paths(self, nodes: pl.Series) -> DecisionPaths:
        """Return the path to each of these nodes' rules: the root, the branches, any fallback."""
        depth = self.model.shape["depth"]
        ends = nodes.to_frame("node")
        visited = _list_path_steps(self.model, nodes.filter(nodes > 0)).rename({"step": "reached"})
        visited = pl.concat([ends.with_columns(reached=nodes * 0), visited])
        branches = visited.with_columns(
            step=depth[visited["reached"]], condition=self.branch[visited["reached"]]
        )
        fallbacks = ends.with_columns(
            reached=nodes, step=depth[nodes] + 1, condition=self.fallback[nodes]
        )
        table = pl.concat([branches, fallbacks.drop_nulls("condition")]).rename({"node": "number"})
        return DecisionPaths(self.conditions, table.select(*DECISION_STEPS))

    def _get_conditions(self, step_kind: int) -> pl.Series:
        """Return each node's condition of this kind, or null."""
        node_count = self.model.shape.height
        return self._condition_by_step.slice(step_kind * node_count, node_count)

    def _drop_redundant_conditions(self, members: pl.DataFrame) -> pl.DataFrame:
        """Keep a rule's deepest condition on each feature, or its deepest lower and upper bound."""
        table = self.conditions.table
        op = pl.col("op")
        traits = table.select(
            "feature",
            is_lower=op.is_in(LOWER_BOUND_OPS),
            is_upper=op.is_in(UPPER_BOUND_OPS),
            is_in=op == "in",
            rejects_null=~build_accepts_null_expr() & self.model.is_numeric[table["feature"]],
        )[members["condition"]]
        group = members["rule"].cast(pl.UInt64) * len(self.model.features) + traits["feature"]
        row = pl.col("row")
        has_in = pl.col("is_in").is_not_null()
        # An `in` implies the conditions above it, unless it is an `is null` that no row can reach.
        # A `not in` is implied by any other condition on its feature.
        first_kept = (
            pl.when(has_in)
            .then("rejects_null")
            .otherwise(pl.coalesce("is_lower", pl.when(pl.col("is_upper").is_null()).then("last")))
        )
        deepest = (pl.when(name).then(row).max().alias(name) for name in traits.columns[1:])
        kept = (
            traits.lazy()
            .with_row_index("row")
            .group_by(group=group)
            .agg(*deepest, first=row.min(), last=row.max())
            .sort("first")
            .select(
                row=pl.concat_list(first_kept, pl.coalesce("is_in", "is_upper")),
                rejects_null=pl.col("rejects_null").is_not_null(),
            )
            .explode("row")
            .drop_nulls()
            .collect()
        )
        members = members[kept["row"]]
        condition = members["condition"]
        non_null_condition = self._map_to_non_null_conditions()[condition]
        return members.with_columns(
            condition=non_null_condition.zip_with(kept["rejects_null"], condition)
        )

    def _map_to_non_null_conditions(self) -> pl.Series:
        """Map each condition to itself, or to the same bound without "or null"."""
        non_null = self._get_conditions(_NON_NULL_BRANCH)
        nodes = non_null.is_not_null().arg_true()
        identity = make_indices(self.conditions.table.height).clone()
        return identity.scatter(self.branch[nodes], non_null[nodes])


def _list_path_steps(model: TreeModel, nodes: pl.Series) -> pl.DataFrame:
    """Pair each of `nodes`, as `node`, with each `step` from the root to it."""
    steps = nodes
    levels = [pl.DataFrame({"node": nodes, "step": steps})]
    for _ in range(model.depth - 1):
        steps = model.shape["parent"][steps]
        is_below_root = steps > 0
        nodes = nodes.filter(is_below_root)
        steps = steps.filter(is_below_root)
        levels.append(pl.DataFrame({"node": nodes, "step": steps}))
    return pl.concat(levels, rechunk=True)


def _merge_negated_branches(model: TreeModel) -> pl.DataFrame:
    """Return each node's condition; a categorical one implies those on its feature above it."""
    conditions = model.conditions
    merged: dict[int, Condition] = {}
    for node in model.negated_branches["node"]:
        inherited = model.get_inherited_condition(node, merged)
        merged[node] = inherited.intersect_with(conditions.get_condition(node))
    return replace_conditions(conditions.table, merged) if merged else conditions.table


def _build_fallbacks(model: TreeModel, paths: pl.DataFrame, merged: pl.DataFrame) -> pl.DataFrame:
    """Build, for each inner node, the condition of the values that reach it and have no branch."""
    accepts_null = merged.select(build_accepts_null_expr()).to_series()
    is_same_feature = model.split_feature[paths["node"]] == model.shape["feature"][paths["step"]]
    ancestors = paths.filter(is_same_feature)
    ancestors = (
        ancestors.with_columns(null_reaches=accepts_null[ancestors["step"]])
        .group_by("node")
        .agg(pl.col("step").max(), pl.col("null_reaches").all())
    )
    inherited = merged[ancestors["step"]]
    ancestors = ancestors.with_columns(
        inherited_op=inherited["op"], inherited_codes=inherited["codes"]
    )
    is_exhaustive = pl.col("parent").is_in(model.negated_branches["parent"].implode())
    splits = (
        model.branches.with_columns(accepts_null=accepts_null.slice(1))
        .filter(~is_exhaustive)
        .group_by(node="parent", maintain_order=True)
        .agg(
            pl.col("feature").first(),
            branch_codes=pl.col("codes").explode().sort(),
            has_null_branch=pl.col("accepts_null").any(),
        )
        .join(ancestors, on="node", how="left", maintain_order="left")
    )
    inherited_op = pl.col("inherited_op")
    inherited_codes = pl.col("inherited_codes")
    branch_codes = pl.col("branch_codes")
    is_numeric = model.is_numeric[splits["feature"]]
    null_falls_back = pl.col("null_reaches").fill_null(True) & ~pl.col("has_null_branch")
    categorical = splits.filter(~is_numeric)
    fallbacks = [
        splits.filter(is_numeric, null_falls_back).with_columns(
            op=pl.lit("in", OP), codes=pl.lit([NULL_CODE], pl.List(pl.UInt32))
        ),
        categorical.filter(inherited_op.is_null()).with_columns(
            op=pl.lit("not in", OP), codes=branch_codes
        ),
        categorical.filter(inherited_op == "in").with_columns(
            op=inherited_op, codes=inherited_codes.list.set_difference(branch_codes).list.sort()
        ),
        categorical.filter(inherited_op == "not in").with_columns(
            op=inherited_op, codes=inherited_codes.list.set_union(branch_codes).list.sort()
        ),
    ]
    return pl.concat(fallbacks).filter(pl.col("codes").list.len() > 0)
