"""A tree or a list of rules as one CASE expression.

A rule list is a flat CASE, whose WHENs are tried in order just as the rules are.

A tree is nested CASEs. At each node, the child with the most leaves is not tested for: rows that
pass none of the other tests belong to it, so its WHENs continue its parent's list. Any other child
has at most half of the leaves, so CASEs nest at most log2(leaves) deep, whatever the tree's depth.
"""

import math
from collections import defaultdict
from functools import reduce
from itertools import islice
from typing import NamedTuple

import polars as pl
from sqlglot import exp

from id3_polars._core.dtypes import format_values, is_text
from id3_polars._core.series import make_indices
from id3_polars._export.sql.calendar_parts import build_calendar_part
from id3_polars._export.sql.dialects import Dialect, get_dialect
from id3_polars._export.sql.literals import (
    build_cast,
    build_float_literal,
    build_literals,
    floor_to_engine_precision,
)
from id3_polars._rules.conditions import COMPARISON_OPS, LEFT_CLOSED_OPS, ConditionTable
from id3_polars._rules.features import Feature
from id3_polars._rules.rule_list import RuleList
from id3_polars._tree.paths import TreePaths

_TREE_SIZE_REMEDY = "fit a smaller tree with max_leaves or max_depth"
#: JIT compilation takes some milliseconds a comparison, which is negligible up to this many.
_MAX_JIT_COMPARISONS = 200
# PostgreSQL's cost estimate counts every comparison in a CASE for each row, though a row evaluates
# only a few, so it spends seconds compiling a fast query. The second SELECT here returns no rows,
# but the planner expects a thousand; under LIMIT 1 it estimates a thousandth of the total cost.
_LOW_COST_TEMPLATE = "(SELECT {} UNION ALL SELECT NULL FROM GENERATE_SERIES(1, (SELECT 0)) LIMIT 1)"


def render_tree_sql(paths: TreePaths, node_values: pl.Series, dialect_name: str) -> str:
    """Render an expression that gives `node_values` at the node where each row stops."""
    dialect = get_dialect(dialect_name)
    case = _TreeCaseBuilder(paths, node_values, dialect).build_subtree(0)
    return _render_expression(case, dialect, size_remedy=_TREE_SIZE_REMEDY)


def render_rules_sql(
    rules: RuleList, rule_values: pl.Series, dialect_name: str, *, target: str
) -> str:
    """Render an expression that gives `rule_values` at each row's first rule, or null."""
    dialect = get_dialect(dialect_name)
    _validate_exact_values(rules.conditions, dialect)
    predicates = [
        exp.Paren(this=predicate) if isinstance(predicate, exp.Or) else predicate
        for predicate in _build_predicates(rules.conditions, dialect, [target])
    ]
    conditions_by_rule = rules.group_by_rule(make_indices(len(predicates))).to_list()
    results = build_literals(rule_values, rule_values.name, dialect)
    whens = []
    default = None
    for conditions, result in zip(conditions_by_rule, results, strict=True):
        if not conditions:  # this rule matches every remaining row
            default = result
            break
        conjunction = reduce(_build_and, (predicates[index] for index in conditions))
        whens.append(exp.If(this=conjunction, true=result))
    case = default if default and not whens else exp.Case(ifs=whens, default=default)
    return _render_expression(case, dialect, size_remedy="keep fewer rules")


def _build_and(left: exp.Expr, right: exp.Expr) -> exp.Expr:
    return exp.And(this=left, expression=right)


class _TreeCaseBuilder:
    def __init__(self, paths: TreePaths, node_values: pl.Series, dialect: Dialect) -> None:
        model = paths.model
        rule_nodes = paths.has_rule.arg_true()
        results = build_literals(node_values[rule_nodes], node_values.name, dialect)
        self._dialect = dialect
        self._results = dict(zip(rule_nodes, results, strict=True))
        self._predicates = _build_predicates(
            paths.conditions, dialect, [*model.identifiers, model.target]
        )
        self._branch_conditions = paths.branch.to_list()
        self._fallback_conditions = paths.fallback.to_list()
        self._leaf_counts = model.subtree_leaf_counts
        self._children = defaultdict[int, list[int]](list)
        for node, parent in enumerate(model.branches["parent"], start=1):
            self._children[parent].append(node)

    def build_subtree(self, node: int, nesting: int = 1) -> exp.Expr:
        if node not in self._children:
            return self._results[node]
        if (limit := self._dialect.max_nesting) and nesting > limit:
            subject = f"this tree, which needs CASE nested more than {limit} deep"
            raise self._dialect.build_error(subject, _TREE_SIZE_REMEDY)
        whens = []
        while children := self._children.get(node):
            largest = max(reversed(children), key=self._leaf_counts.__getitem__)
            for child in children:
                if child != largest:
                    predicate = self._predicates[self._branch_conditions[child]]
                    result = self.build_subtree(child, nesting + 1)
                    whens.append(exp.If(this=predicate, true=result))
            if (fallback := self._fallback_conditions[node]) is not None:
                whens.append(exp.If(this=self._predicates[fallback], true=self._results[node]))
            node = largest
        return exp.Case(ifs=whens, default=self._results[node])


def _render_expression(expression: exp.Expr, dialect: Dialect, *, size_remedy: str) -> str:
    # Predicates and literals are shared within the syntax tree, and rendering only reads them.
    sql = expression.sql(dialect=dialect.name, copy=False)
    if dialect.has_cost_based_jit and _has_many_comparisons(expression):
        sql = _LOW_COST_TEMPLATE.format(sql)
    for limit, length, unit in [
        (dialect.max_bytes, len(sql.encode()), "bytes"),
        (dialect.max_characters, len(sql), "characters"),
    ]:
        if limit and length > limit:
            subject = f"these rules within its limit of {limit:,} {unit}, as they take {length:,}"
            raise dialect.build_error(subject, size_remedy)
    return sql


def _has_many_comparisons(expression: exp.Expr) -> bool:
    comparisons = expression.find_all(exp.Predicate)
    return next(islice(comparisons, _MAX_JIT_COMPARISONS, None), None) is not None


class _Operands(NamedTuple):
    """The arguments of `Condition.to_sql` for one feature."""

    column: exp.Expr
    literals: list[exp.Expr]  #: by code


def _build_predicates(
    conditions: ConditionTable, dialect: Dialect, other_columns: list[str]
) -> list[exp.Expr]:
    """Build each condition's predicate, for a table with `other_columns` beside the features."""
    _validate_column_names(conditions, dialect, other_columns)
    conditions = conditions.drop_unused_values()
    operands = {
        index: _build_operands(feature, dialect)
        for index, feature in conditions.used_features.items()
    }
    return [
        condition.to_sql(*operands[condition.feature]) for condition in conditions.to_conditions()
    ]


def _build_operands(feature: Feature, dialect: Dialect) -> _Operands:
    """Build a feature's column and values in a form that the engine compares as Polars does."""
    dtype = feature.dtype
    column = _build_column_reference(feature, dialect)
    if feature.calendar:
        column = build_calendar_part(feature.calendar, column, dialect)
    values = feature.values.drop_nulls()
    if feature.numeric:
        # Rounded down, a threshold of `<=` or `>` still splits the engine's values as it did.
        values = floor_to_engine_precision(values, dialect)
    literals = build_literals(values, feature.name, dialect)
    if is_text(dtype):
        column = _cast_to_exact_text(column, dtype, dialect)
    if dtype == pl.Time and dialect.name == "duckdb":  # TIME_NS does not compare with TIME
        # Through text, as DuckDB 1.4 has no direct cast between them.
        column = build_cast(build_cast(column, dialect.types.text), "TIME_NS")
    if dtype.is_float() and dialect.nan != "absent":
        column = _replace_nan_with_null(column, dtype, dialect)
    if isinstance(dtype, pl.Datetime) and not dtype.time_zone and dialect.name == "clickhouse":
        # Every ClickHouse timestamp has a time zone. A bare string is parsed in the column's.
        literals = [exp.Literal.string(text) for text in format_values(values)]
    if isinstance(dtype, pl.Datetime | pl.Time) and not dialect.is_typed:
        column = _normalize_iso_text(column)
        literals = [_normalize_iso_text(literal) for literal in literals]
    return _Operands(column, [exp.Null(), *literals])


def _build_column_reference(feature: Feature, dialect: Dialect) -> exp.Expr:
    name, *fields = feature.path
    if fields and not dialect.supports_structs:
        raise dialect.build_error(
            f"the struct's field {feature.input_name!r}", "make it a column and fit again"
        )
    if dialect.name == "sqlite":
        # In double quotes, a column that the table lacks would be read as a string.
        return exp.Var(this="`" + name.replace("`", "``") + "`")
    column: exp.Expr = exp.Column(this=exp.Identifier(this=dialect.stored_name(name), quoted=True))
    for field in fields:
        if dialect.name == "postgres":  # without parentheses, it reads the column as a table
            column = exp.Paren(this=column)
        column = exp.Dot(this=column, expression=exp.Identifier(this=field, quoted=True))
    return column


def _cast_to_exact_text(column: exp.Expr, dtype: pl.DataType, dialect: Dialect) -> exp.Expr:
    if dialect.name == "mysql":  # its usual collations ignore case, accents and trailing spaces
        return build_cast(build_cast(column, dialect.types.text), "BINARY")
    if isinstance(dtype, pl.Enum | pl.Categorical):  # an enum type may lack a tested value
        return build_cast(column, dialect.types.text)
    return column


def _replace_nan_with_null(column: exp.Expr, dtype: pl.DataType, dialect: Dialect) -> exp.Expr:
    tested = column
    if dialect.name == "duckdb":
        # DuckDB folds tests from a Parquet file's minimum and maximum, though those exclude NaN.
        # NEXTAFTER(x, x) is x, with its range hidden from the optimizer.
        tested = exp.Anonymous(this="NEXTAFTER", expressions=[column, column])
    elif dialect.nan == "equals itself":
        return exp.Nullif(this=column, expression=build_float_literal(math.nan, dtype, dialect))
    return exp.Case(ifs=[exp.If(this=exp.Not(this=exp.IsNan(this=tested)), true=column)])


def _normalize_iso_text(text: exp.Expr) -> exp.Expr:
    """Make ISO 8601 text compare by value, whatever trailing zeros or UTC suffix it has."""
    string = exp.Literal.string
    with_space = exp.Replace(this=text, expression=string("T"), replacement=string(" "))
    return exp.Trim(this=with_space, expression=string("0.:+Z"), position="TRAILING")


def _validate_exact_values(conditions: ConditionTable, dialect: Dialect) -> None:
    """Raise if the engine cannot hold a value whose rounding would change a condition."""
    op = pl.col("op")
    needs_exact_value = ~op.is_in(COMPARISON_OPS) | op.is_in(LEFT_CLOSED_OPS)
    exploded = conditions.table.filter(needs_exact_value).explode("codes")
    for index, feature in conditions.used_features.items():
        if feature.numeric:
            codes = exploded.filter(feature=index)["codes"]
            build_literals(feature.values[codes], feature.name, dialect)


def _validate_column_names(
    conditions: ConditionTable, dialect: Dialect, other_columns: list[str]
) -> None:
    """Raise for a name that the engine cannot read, or cannot distinguish from another."""
    names_by_key = defaultdict[object, list[str]](list)
    input_names = [feature.input_name for feature in conditions.features]
    for name in dict.fromkeys([*input_names, *other_columns]):
        names_by_key[dialect.name_key(name)].append(name)
    for feature in conditions.used_features.values():
        if any(map(dialect.unquotable_name.search, feature.path)):
            raise dialect.build_error(
                f"the column name {feature.input_name!r}", "rename it and fit again"
            )
        if len(names := names_by_key[dialect.name_key(feature.input_name)]) > 1:
            subject = f"the difference between the column names {names[0]!r} and {names[1]!r}"
            raise dialect.build_error(subject, "rename one and fit again")
