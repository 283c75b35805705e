"""Conditions on features: the operators, one `Condition`, and a table of many.

`OPERATORS` describes each kind of condition by the values that it accepts. Text, Polars
expressions, SQL, rule matching and the merging of tree paths are all derived from that table.
"""

import operator as python_operators
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from hashlib import blake2b
from itertools import accumulate
from typing import Any, NamedTuple, Self

import polars as pl
lazy from sqlglot import exp

from id3_polars._core.columns import get_column_expr
from id3_polars._core.dtypes import format_values, is_text, prepend_null, to_ordinals
from id3_polars._core.series import group_into_lists, make_indices
from id3_polars._rules.dtype_dispatch import dispatch_on_dtype
from id3_polars._rules.features import (
    NULL_CODE,
    Feature,
    build_category_code_expr,
    build_ordinal_expr,
)
from id3_polars._rules.formatting import format_rule_values, quote_text


@dataclass(frozen=True)
class Operator:
    """A kind of condition.

    A comparison has one threshold, and rejects null unless it is `or_null`. A membership test
    (`in`, `not in`) lists any number of values, of which null may be one.
    """

    symbol: str
    sqlglot_class: str  #: the name of its node type in `sqlglot.exp`
    #: `compare(value, threshold)`; None for a membership test.
    compare: Callable[[Any, Any], Any] | None = None
    or_null: bool = False

    @property
    def name(self) -> str:
        """The `op` of rule tables and saved models."""
        return f"{self.symbol} or null" if self.or_null else self.symbol

    @property
    def is_comparison(self) -> bool:
        return self.compare is not None

    @property
    def is_lower_bound(self) -> bool:
        return self.compare is not None and self.compare(1, 0)

    @property
    def is_upper_bound(self) -> bool:
        return self.compare is not None and self.compare(-1, 0)

    @property
    def accepts_equal(self) -> bool:
        """Whether the threshold itself, or a listed value, meets the condition."""
        return self.symbol == "in" if self.compare is None else self.compare(0, 0)


_MEMBERSHIP_TESTS = [Operator("in", "In"), Operator("not in", "In")]
_COMPARISONS = [
    Operator(">", "GT", python_operators.gt),
    Operator("<=", "LTE", python_operators.le),
    Operator("<", "LT", python_operators.lt),
    Operator(">=", "GTE", python_operators.ge),
]
_OR_NULL_COMPARISONS = [replace(operator, or_null=True) for operator in _COMPARISONS]
OPERATORS = {
    operator.name: operator
    for operator in [*_MEMBERSHIP_TESTS, *_COMPARISONS, *_OR_NULL_COMPARISONS]
}
OP = pl.Enum(list(OPERATORS))


def select_ops(predicate: Callable[[Operator], bool]) -> list[str]:
    """Return the names of the operators that satisfy `predicate`."""
    return [name for name, operator in OPERATORS.items() if predicate(operator)]


COMPARISON_OPS = select_ops(lambda operator: operator.is_comparison)
LOWER_BOUND_OPS = select_ops(lambda operator: operator.is_lower_bound)
UPPER_BOUND_OPS = select_ops(lambda operator: operator.is_upper_bound)
OR_NULL_OPS = select_ops(lambda operator: operator.or_null)
#: The comparisons that distinguish the threshold from the values just below it: `<` and `>=`.
LEFT_CLOSED_OPS = select_ops(
    lambda operator: operator.is_comparison and operator.accepts_equal != operator.is_upper_bound
)
_COMPLEMENT_OPS = {"in": "not in", "not in": "in"} | {
    operator.name: complement.name
    for operator in map(OPERATORS.__getitem__, COMPARISON_OPS)
    for complement in map(OPERATORS.__getitem__, COMPARISON_OPS)
    if operator.is_upper_bound != complement.is_upper_bound
    and operator.accepts_equal != complement.accepts_equal
    and operator.or_null != complement.or_null
}

#: The fields of `Condition`, as columns.
CONDITIONS = pl.Schema({"feature": pl.UInt32(), "op": OP, "codes": pl.List(pl.UInt32)})
#: The arguments from which a condition is encoded: a feature's name, one of `OP`, and values of
#: the feature's dtype, with None for null.
type Triple = tuple[str, str, Collection[Any]]
_MAX_UNUSED_VALUES = 10_000  # formatting this many costs less than dropping them first
_NANOSECONDS_PER_UNIT = {"ms": 10**6, "us": 10**3, "ns": 1}


class Condition(NamedTuple):
    """A test of one feature. Code 0 is null, so "is null" is `in` with the codes `(0,)`."""

    feature: int  #: an index into the model's features
    op: str  #: a key of `OPERATORS`
    codes: tuple[int, ...]  #: ascending indices into `Feature.values`

    @property
    def operator(self) -> Operator:
        return OPERATORS[self.op]

    @property
    def accepts_null(self) -> bool:
        if self.operator.is_comparison:
            return self.operator.or_null
        return (NULL_CODE in self.codes[:1]) == self.operator.accepts_equal

    def get_complement(self) -> Condition:
        """Return the condition that accepts exactly the values that this one rejects."""
        return self._replace(op=_COMPLEMENT_OPS[self.op])

    def intersect_with(self, other: Condition) -> Condition:
        """Return the conjunction of two membership tests of the same feature."""
        if self.op == "not in" and other.op == "in":
            return other.intersect_with(self)
        codes = set(self.codes)
        match self.op, other.op:
            case "in", "in":
                codes.intersection_update(other.codes)
            case "in", "not in":
                codes.difference_update(other.codes)
            case "not in", "not in":
                codes.update(other.codes)
            case _:
                raise ValueError(f"{self.op!r} and {other.op!r} are not both membership tests")
        return self._replace(codes=tuple(sorted(codes)))

    def match_codes(self, codes: pl.Series) -> pl.Series:
        """Return a mask of the encoded rows that meet the condition."""
        operator = self.operator
        if operator.compare is None:
            is_member = codes == self.codes[0] if len(self.codes) == 1 else codes.is_in(self.codes)
            return is_member if operator.accepts_equal else ~is_member
        mask: pl.Series = operator.compare(codes, self.codes[0])
        # Null has the lowest code, so an upper bound has accepted it and a lower bound has not.
        if operator.or_null == operator.is_upper_bound:
            return mask
        return mask | (codes == NULL_CODE) if operator.or_null else mask & (codes != NULL_CODE)

    def to_text(self, features: Sequence[Feature]) -> str:
        """Render the condition as in a rule, such as `income <= 100 or null`."""
        return str(ConditionTable.from_conditions(features, [self]).display_table["text"].item())

    def to_expr(self, feature: Feature, dtype: pl.DataType | None = None) -> pl.Expr:
        """Render the condition as a Boolean expression that is never null.

        `RuleMatcher` evaluates a model's conditions together, and is tested against this form.
        `dtype` is that of the column. Without it, the expression adapts when the query is planned.
        """
        operator = self.operator

        def build_predicate(value: pl.Expr, dtype: pl.DataType) -> pl.Expr:
            if operator.compare is None:
                is_member = build_category_code_expr(feature, value, dtype).is_in(self.codes)
                return is_member if operator.accepts_equal else ~is_member
            threshold = pl.lit(to_ordinals(feature.values[list(self.codes)])).first()
            ordinal, is_exact = build_ordinal_expr(feature, value, dtype)
            predicate: pl.Expr = operator.compare(ordinal, threshold)
            if self.op in LEFT_CLOSED_OPS:  # a value rounded up to the threshold is below it
                is_rounded_up = (ordinal == threshold) & ~is_exact
                predicate = predicate ^ is_rounded_up
            return predicate.fill_null(operator.or_null)

        if dtype is None:
            return dispatch_on_dtype(feature, build_predicate).cast(pl.Boolean)
        return build_predicate(get_column_expr(feature.name), dtype)

    def to_sql(self, column: exp.Expr, literals: Sequence[exp.Expr]) -> exp.Expr:
        """Render a predicate that is true where the condition is met, and else false or null.

        `column` is the feature's value and `literals` has a constant for each code, both in the
        form that the SQL dialect needs.
        """
        operator = self.operator
        is_null = exp.Is(this=column, expression=exp.Null())
        operands = [literals[code] for code in self.codes if code != NULL_CODE]
        if not operands:
            return is_null if self.accepts_null else exp.Not(this=is_null)
        node_class = getattr(exp, operator.sqlglot_class)
        predicate: exp.Expr
        if operator.is_comparison:
            predicate = node_class(this=column, expression=operands[0])
        elif not operator.accepts_equal:
            predicate = exp.Not(this=node_class(this=column, expressions=operands))
        elif len(self.codes) == 1:
            predicate = exp.EQ(this=column, expression=operands[0])
        else:
            predicate = node_class(this=column, expressions=operands)
        return exp.Or(this=predicate, expression=is_null) if self.accepts_null else predicate


def build_accepts_null_expr() -> pl.Expr:
    """Build `Condition.accepts_null` for a table that has the columns of `CONDITIONS`."""
    op = pl.col("op")
    lists_null = pl.col("codes").list.first() == NULL_CODE
    return (
        pl.when(op.is_in(COMPARISON_OPS))
        .then(op.is_in(OR_NULL_OPS))
        .otherwise(lists_null == (op == "in"))
    )


def build_symbol_expr() -> pl.Expr:
    """Build `Operator.symbol`, which is `op` without "or null", for a table of conditions."""
    symbols = pl.Series([operator.symbol for operator in OPERATORS.values()], dtype=OP)
    return pl.lit(symbols).gather(pl.col("op").to_physical())


def replace_conditions(table: pl.DataFrame, by_row: Mapping[int, Condition]) -> pl.DataFrame:
    """Replace some rows' conditions in a table that has the columns of `CONDITIONS`."""
    replacements = _to_frame(by_row.values())
    rows = pl.Series(list(by_row), dtype=pl.UInt32)
    source_rows = make_indices(table.height).scatter(rows, make_indices(len(rows)) + table.height)
    return table.with_columns(pl.concat([table[replacements.columns], replacements])[source_rows])


def _to_frame(conditions: Iterable[Condition]) -> pl.DataFrame:
    rows = [(feature, op, list(codes)) for feature, op, codes in conditions]
    return pl.DataFrame(rows, CONDITIONS, orient="row")


@dataclass(frozen=True, eq=False)
class ConditionTable:
    """Many conditions in columnar form, since a large tree has too many for an object each."""

    features: tuple[Feature, ...]
    table: pl.DataFrame  #: as `CONDITIONS` declares; a condition is identified by its row index

    @classmethod
    def from_conditions(cls, features: Sequence[Feature], conditions: Iterable[Condition]) -> Self:
        return cls(tuple(features), _to_frame(conditions))

    @classmethod
    def from_triples(cls, schema: pl.Schema, triples: Sequence[Triple]) -> Self:
        """Encode conditions on the columns of `schema`, with features that hold their values."""
        features = []
        codes_by_feature = {}
        for name, dtype in schema.items():
            tests = [(op, values) for feature, op, values in triples if feature == name]
            distinct = sorted({value for _, values in tests for value in values} - {None})
            codes_by_feature[name] = {value: code for code, value in enumerate([None, *distinct])}
            values = prepend_null(pl.Series(distinct, dtype=pl.String if is_text(dtype) else dtype))
            is_numeric = any(OPERATORS[op].is_comparison for op, _ in tests)
            features.append(Feature(name, dtype, is_numeric, values))
        feature_indices = {name: index for index, name in enumerate(schema)}
        conditions = []
        for name, op, raw_values in triples:
            codes = sorted(codes_by_feature[name][value] for value in raw_values)
            conditions.append(Condition(feature_indices[name], op, tuple(codes)))
        return cls.from_conditions(features, conditions)

    def get_condition(self, index: int) -> Condition:
        feature, op, codes = self.table.row(index)
        return Condition(feature, op, tuple(codes))

    def to_conditions(self) -> list[Condition]:
        return [Condition(feature, op, tuple(codes)) for feature, op, codes in self.table.rows()]

    @cached_property
    def used_features(self) -> dict[int, Feature]:
        indices = self.table["feature"].drop_nulls().unique().sort()
        return {index: self.features[index] for index in indices}

    @cached_property
    def feature_names(self) -> pl.Series:
        return pl.Series([feature.name for feature in self.features], dtype=pl.String)

    @cached_property
    def value_offsets(self) -> pl.Series:
        """The offset of each feature's values in the concatenation of all features' values."""
        lengths = (len(feature.values) for feature in self.features)
        return pl.Series(list(accumulate(lengths, initial=0)), dtype=pl.UInt32)

    def drop_unused_values(self, *, keep_categories: bool = False) -> Self:
        """Return the same conditions, on features that have only the values that are tested.

        With `keep_categories`, a categorical feature that is tested at all keeps every value.
        """
        exploded = self._exploded
        codes = exploded["codes"].clone()
        features = []
        for index, feature in enumerate(self.features):
            if index not in self.used_features:
                feature = replace(feature, values=feature.values.head(1))
            elif feature.numeric or not keep_categories:
                rows = (exploded["feature"] == index).arg_true()
                used_codes = pl.Series([NULL_CODE], dtype=codes.dtype).append(codes[rows])
                used_codes = used_codes.unique().sort()
                codes.scatter(rows, used_codes.search_sorted(codes[rows]))
                has_nulls = feature.has_nulls if feature.numeric else None
                feature = replace(feature, values=feature.values[used_codes], has_nulls=has_nulls)
            features.append(feature)
        code_lists = group_into_lists(self.table.height, exploded["index"], codes)
        table = self.table.with_columns(codes=pl.when(pl.col("op").is_not_null()).then(code_lists))
        return replace(self, features=tuple(features), table=table)

    def add_training_values(self, training_features: Sequence[Feature]) -> Self:
        """Return the same conditions, with the paths, categories and `has_nulls` of training."""
        exploded = self._exploded
        codes = exploded["codes"].clone()
        features = []
        pairs = zip(self.features, training_features, strict=True)
        for index, (feature, trained) in enumerate(pairs):
            if feature.numeric or trained.numeric:
                feature = replace(feature, numeric=True, has_nulls=trained.has_nulls)
            elif index in self.used_features and len(trained.values) > 1:
                values = pl.concat([feature.values, trained.values]).unique().sort()
                rows = (exploded["feature"] == index).arg_true()
                codes.scatter(rows, values.search_sorted(feature.values)[codes[rows]])
                feature = replace(feature, values=values, has_nulls=trained.has_nulls)
            features.append(replace(feature, nesting=trained.nesting, calendar=trained.calendar))
        code_lists = group_into_lists(self.table.height, exploded["index"], codes)
        table = self.table.with_columns(codes=code_lists)
        return replace(self, features=tuple(features), table=table)

    @cached_property
    def _without_unused_values(self) -> Self:
        return self.drop_unused_values()

    @cached_property
    def _exploded(self) -> pl.DataFrame:
        """A row for each code of each condition: `index`, `feature` and `codes`."""
        return self.table["feature", "codes"].with_row_index().drop_nulls().explode("codes")

    @cached_property
    def display_table(self) -> pl.DataFrame:
        """The conditions as users see them: `feature`, `op`, `values`, `phrase` and `text`.

        `phrase` is `text` without the feature's name.
        """
        op = pl.col("op")
        is_single = pl.col("codes").list.len() == 1
        is_null_test = is_single & (pl.col("codes").list.first() == NULL_CODE)
        null_test = pl.when(op == "in").then(pl.lit("is null")).otherwise(pl.lit("is not null"))
        is_equality = is_single & (op == "in")
        display_op = (
            pl.when(is_null_test)
            .then(null_test)
            .when(is_equality)
            .then(pl.lit("="))
            .otherwise(op.cast(pl.String))
        )
        symbol = (
            pl.when(is_equality)
            .then(pl.lit("="))
            .when(is_single & (op == "not in"))
            .then(pl.lit("!="))
            .otherwise(build_symbol_expr().cast(pl.String))
        )
        joined = pl.col("rule_values").list.join(", ")
        operand = pl.when(is_single).then(joined).otherwise(pl.lit("{") + joined + "}")
        suffix = pl.when(op.is_in(OR_NULL_OPS)).then(pl.lit(" or null")).otherwise(pl.lit(""))
        phrase = pl.when(is_null_test).then(null_test).otherwise(symbol + " " + operand + suffix)
        quoted_names = pl.Series([quote_text(name) for name in self.feature_names], dtype=pl.String)
        formatted = self.table.with_columns(
            values=self.format_value_lists(format_values),
            rule_values=self.format_value_lists(format_rule_values),
        )
        return formatted.select(
            feature=self.feature_names[self.table["feature"]],
            op=display_op,
            values=pl.when(is_null_test).then(pl.col("values").list.head(0)).otherwise("values"),
            phrase=phrase,
            text=pl.concat_str(quoted_names[self.table["feature"]], phrase, separator=" "),
        )

    def format_value_lists(self, formatter: Callable[[pl.Series], pl.Series]) -> pl.Series:
        """Format each condition's values as a list of strings."""
        exploded = self._exploded
        if self.value_offsets[-1] - len(self.features) > exploded.height + _MAX_UNUSED_VALUES:
            return self._without_unused_values.format_value_lists(formatter)
        by_feature = [formatter(feature.values) for feature in self.features]
        texts = pl.concat([*by_feature, pl.Series(dtype=pl.String)], rechunk=True)
        indices = self.value_offsets[exploded["feature"]] + exploded["codes"]
        return group_into_lists(self.table.height, exploded["index"], texts[indices])

    def compute_digests(self) -> pl.Series:
        """Compute a 64-bit hash of each condition that is the same in every run and release."""
        keys = zip(
            self.display_table["feature"],
            self.display_table["op"],
            self.format_value_lists(_format_canonical_values).to_list(),
            strict=True,
        )
        digests = (blake2b(ascii(key).encode(), digest_size=8).digest() for key in keys)
        return pl.Series([int.from_bytes(digest) for digest in digests], dtype=pl.UInt64)


def _format_canonical_values(values: pl.Series) -> pl.Series:
    """Format values with Python alone, so that ids do not depend on Polars' formatting."""
    plain_values = (to_ordinals(values) if values.dtype.is_temporal() else values).to_list()
    scale = _NANOSECONDS_PER_UNIT.get(getattr(values.dtype, "time_unit", ""), 1)
    texts = [
        None if value is None else str(value * scale if scale > 1 else value)
        for value in plain_values
    ]
    return pl.Series(texts, dtype=pl.String)
