"""Parsing the cells of a rule table into typed values, conditions and classes.

`_io` defines how text is parsed in a dtype. This module adds what is specific to edited tables:
errors that name the cell, and the restoring of text that a spreadsheet has converted.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from decimal import Decimal
from difflib import get_close_matches
from typing import Any, NamedTuple, Self

import polars as pl

from id3_polars._core.columns import format_names, resolve_column_name
from id3_polars._core.dtypes import is_ordered, is_text
from id3_polars._io import parse_text_values
from id3_polars._rules.conditions import COMPARISON_OPS, Triple
from id3_polars._rules.reading.rows import (
    Cell,
    CellFormat,
    RawCondition,
    RawRule,
    normalize_operator,
)
from id3_polars._rules.rule_list import RuleList

#: Each operator of a table that is not also one of `Condition`, with its equivalent.
_EQUALITY_OPERATORS = {"=": "in", "!=": "not in"}
_NULL_OPERATORS = {"is null": "in", "is not null": "not in"}
_RANGE_OPERATORS = {"between": (">=", "<="), "between or null": (">= or null", "<= or null")}
_OPERATORS = [
    *_EQUALITY_OPERATORS,
    *["<", "<=", ">", ">=", "between", "in", "not in"],
    *_NULL_OPERATORS,
]
_SYMBOL_SYNONYMS = {"==": "=", "<>": "!=", "≠": "!=", "≤": "<=", "≥": ">="}

#: The apostrophe that `write_rules` puts before a formula in a CSV file.
_FORMULA_ESCAPE = re.compile(r"^'(?='*(\s*[=+@-].|[\t\r]))", re.DOTALL)
_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d{1,3})?")
#: A spreadsheet stores dates and times as timestamps; these patterns match the part that it adds.
_TIMESTAMP_PADDING: dict[pl.DataType, str] = {
    pl.Date(): r"[ T]00:00(:00(\.0*)?)?$",
    pl.Time(): r"^1899-12-3\d[ T]",
}


@dataclass(frozen=True)
class DecimalSeparators:
    """The decimal separators that some cell of a table uses unambiguously."""

    has_comma: bool
    has_point: bool

    @classmethod
    def from_cells(cls, cells: Iterable[Cell]) -> Self:
        texts = {cell.text.strip() for cell in cells if cell.text}

        def is_used(separator: str) -> bool:
            fraction = re.compile(rf"[-+]?\d+[{separator}]\d+")
            thousands = re.compile(rf"[-+]?[1-9]\d{{0,2}}[{separator}]\d{{3}}")
            return any(fraction.fullmatch(text) and not thousands.fullmatch(text) for text in texts)

        return cls(has_comma=is_used(","), has_point=is_used("."))

    def infer_decimal_comma(self, text: str) -> bool | None:
        """Return whether the number `text` has a decimal comma, or None if that is unknown.

        The library writes points and an editor may add commas, so one table can have both.
        """
        if "," in text:
            return True if self.has_comma else None
        return None if self.has_comma and not self.has_point else False


@dataclass(frozen=True, kw_only=True)
class ParseContext:
    """What parsing needs to know besides the text of a cell."""

    schema: pl.Schema  #: of the features
    target: str
    training_categories: Mapping[str, Sequence[str]]  #: by column; empty without a model
    decimal_separators: DecimalSeparators
    cell_format: CellFormat

    @property
    def is_spreadsheet(self) -> bool:
        return self.cell_format is not CellFormat.EXACT

    def list_interpretations(self, text: str) -> list[str]:
        """List the texts that a cell may stand for, the most likely first."""
        unescaped = _unescape_formula(text)
        return [unescaped, text] if self.cell_format is CellFormat.CSV else [text, unescaped]


def parse_values(
    cells: Iterable[Cell], dtype: pl.DataType, column_name: str, context: ParseContext
) -> dict[str | None, Any]:
    """Map the text of each cell to its value in `dtype`, which is not a text dtype.

    A temporal value is returned as its physical integer, because Python's types would round it.
    """
    groups = defaultdict[bool | None, dict[str, Cell]](dict)
    for cell in cells:
        if cell.text is not None:
            decimal_comma = None
            if dtype.is_numeric():
                decimal_comma = context.decimal_separators.infer_decimal_comma(cell.text)
            groups[decimal_comma].setdefault(cell.text, cell)

    value_by_text: dict[str | None, Any] = {None: None}
    for decimal_comma, cell_by_text in groups.items():
        parsed = _parse_cells(list(cell_by_text.values()), dtype, decimal_comma, column_name)
        values = (parsed.to_physical() if dtype.is_temporal() else parsed).to_list()
        if dtype.is_float():
            values = [value + 0.0 for value in values]  # -0.0 becomes 0.0
        value_by_text.update(zip(cell_by_text, values, strict=True))
    return value_by_text


def _parse_cells(
    cells: list[Cell], dtype: pl.DataType, decimal_comma: bool | None, column_name: str
) -> pl.Series:
    texts = pl.Series([cell.text for cell in cells]).str.strip_chars().str.strip_prefix("'")
    if dtype in _TIMESTAMP_PADDING:
        texts = texts.str.replace(_TIMESTAMP_PADDING[dtype], "")
    values, ambiguity = parse_text_values(texts, dtype, decimal_comma=decimal_comma)
    if values.has_nulls():
        raise cells[values.is_null().arg_true()[0]].make_error(
            f"does not fit {column_name!r} ({dtype}); write {_describe_valid_values(dtype)}"
        )
    if ambiguity is not None:
        index, first_value, second_value = ambiguity
        raise cells[index].make_error(
            f"may mean {first_value} or {second_value}; write it in one of those forms"
        )
    return values


def _describe_valid_values(dtype: pl.DataType) -> str:
    if dtype == pl.Boolean:
        return "true or false"
    if dtype.is_temporal():
        return "it in ISO 8601, such as 2026-01-31, 14:30:00 or P1DT2H"
    return "an integer in its range" if dtype.is_integer() else "a number in its range"


class _CategoryResolver:
    """Maps cells to the categories of one text column, undoing a spreadsheet's conversions."""

    def __init__(
        self, column_name: str, dtype: pl.DataType, categories: Iterable[str], context: ParseContext
    ) -> None:
        self._column_name = column_name
        self._context = context
        self._is_enum = isinstance(dtype, pl.Enum)
        self._categories = set(dtype.categories if isinstance(dtype, pl.Enum) else categories)
        self._categories_by_key = defaultdict[object, list[str]](list)
        # Exact text that is not among an incomplete set of categories is simply another category.
        if context.is_spreadsheet or self._is_enum or column_name in context.training_categories:
            for category in sorted(self._categories):
                self._categories_by_key[_compute_spreadsheet_key(category)].append(category)

    def resolve_cell(self, cell: Cell, *, strip: bool) -> str:
        """Return the known category that `cell` stands for, or else its text as a new category."""
        text = self._context.list_interpretations(cell.text or "")[0]
        if text in self._categories:
            return text
        if strip and text.strip():
            text = self._context.list_interpretations(str(cell.text).strip())[0]
            if text in self._categories:
                return text
        matches = self._categories_by_key.get(_compute_spreadsheet_key(text), [])
        if cell.text in matches:
            return str(cell.text)
        if len(matches) > 1:
            raise cell.make_error(f"may stand for {format_names(matches)}; write one of them")
        if matches:
            return matches[0]
        if cell.text is None:
            raise cell.make_error("needs a value; to test for null, set the op to 'is null'")
        return self.require_valid_text(cell._replace(text=text))

    def require_valid_text(self, cell: Cell) -> str:
        """Return the exact text of `cell`, provided that the column's dtype can hold it."""
        if self._is_enum and cell.text not in self._categories:
            categories = format_names(sorted(self._categories))
            raise cell.make_error(
                f"does not fit {self._column_name!r}; its values are {categories}"
            )
        return str(cell.text)


def _unescape_formula(text: str) -> str:
    return _FORMULA_ESCAPE.sub("", text)


def _compute_spreadsheet_key(text: str) -> object:
    """Return a key that texts share if a spreadsheet may convert one to the other: 007 and 7."""
    text = _unescape_formula(text).strip()
    if _NUMBER.fullmatch(text):
        return Decimal(text)
    return text.lower() if text.lower() in ("true", "false") else text


def parse_classes(
    rules: Sequence[RawRule], dtype: pl.DataType, context: ParseContext
) -> dict[str | None, Any]:
    """Map the text of each prediction, and of each class in `class_counts`, to its class."""
    prediction_cells = [cell for rule in rules for cell in rule.predictions]
    count_cells = [cell for rule in rules for cell, _ in rule.class_counts]
    if not is_text(dtype):
        return parse_values(prediction_cells + count_cells, dtype, context.target, context)

    known_classes = [
        *context.training_categories.get(context.target, ()),
        *(str(cell.text) for cell in count_cells),
    ]
    resolver = _CategoryResolver(context.target, dtype, known_classes, context)
    class_by_text: dict[str | None, Any] = {
        cell.text: resolver.require_valid_text(cell) for cell in count_cells
    }
    cell_by_text = {cell.text: cell for cell in reversed(prediction_cells)}
    for text, cell in reversed(cell_by_text.items()):
        # If whitespace is part of a class, every cell of that class has it.
        strip = context.is_spreadsheet and str(text).strip() in cell_by_text
        class_by_text[text] = resolver.resolve_cell(cell, strip=strip)
    return class_by_text


class _UntypedCondition(NamedTuple):
    """A condition whose feature and operator are valid, and whose values are still cells."""

    feature: str
    op: str  #: an operator of `Condition`
    values: list[Cell]
    is_scalar: bool


def parse_conditions(rules: Sequence[RawRule], context: ParseContext) -> list[list[Triple]]:
    """Return the distinct conditions of each rule, with values in the dtypes of their features."""
    untyped_rules = [
        [part for condition in rule.conditions for part in _validate_condition(condition, context)]
        for rule in rules
    ]
    cells_by_feature = defaultdict[str, list[Cell]](list)
    for conditions in untyped_rules:
        for condition in conditions:
            cells_by_feature[condition.feature] += condition.values
    parsed_values = {
        name: parse_values(cells, context.schema[name], name, context)
        for name, cells in cells_by_feature.items()
        if not is_text(context.schema[name])
    }

    def build_rule(
        conditions: list[_UntypedCondition], read_scalar: Callable[[str, Cell], str]
    ) -> list[Triple]:
        """Build typed conditions. `read_scalar` gives the category of a feature's scalar cell."""
        typed_conditions = []
        for feature, op, cells, is_scalar in conditions:
            if feature in parsed_values:
                values = [parsed_values[feature][cell.text] for cell in cells]
            elif is_scalar:
                values = [read_scalar(feature, cell) for cell in cells]
            else:
                values = [cell.text for cell in cells]
            typed_conditions.append((feature, op, frozenset(values)))
        return list(dict.fromkeys(typed_conditions))

    # If a rule's id matches its conditions, it is unedited, and its categories are exact.
    unedited_rules: dict[int, list[Triple]] = {}
    scalar_readers: list[Callable[[str, Cell], str]] = [lambda _, cell: cell.text or ""]
    all_cells = (cell for cells in cells_by_feature.values() for cell in cells)
    if any(_FORMULA_ESCAPE.match(cell.text or "") for cell in all_cells):
        scalar_readers.append(lambda _, cell: _unescape_formula(cell.text or ""))
    for read_scalar in scalar_readers:
        candidates = [build_rule(conditions, read_scalar) for conditions in untyped_rules]
        for index, rule_id in enumerate(RuleList.from_triples(context.schema, candidates).ids):
            if rule_id == rules[index].rule_id:
                unedited_rules[index] = candidates[index]

    text_features = [name for name in cells_by_feature if name not in parsed_values]
    resolvers = _build_resolvers(text_features, untyped_rules, unedited_rules.values(), context)

    def resolve_scalar(feature: str, cell: Cell) -> str:
        return resolvers[feature].resolve_cell(cell, strip=context.is_spreadsheet)

    return [
        unedited_rules.get(index) or build_rule(conditions, resolve_scalar)
        for index, conditions in enumerate(untyped_rules)
    ]


def _build_resolvers(
    text_features: Sequence[str],
    untyped_rules: Sequence[Sequence[_UntypedCondition]],
    unedited_rules: Iterable[Sequence[Triple]],
    context: ParseContext,
) -> dict[str, _CategoryResolver]:
    """Collect each feature's known categories: those of training, unedited rules and lists."""
    categories = {name: set(context.training_categories.get(name, ())) for name in text_features}
    for conditions in unedited_rules:
        for feature, _, values in conditions:
            if feature in categories:
                categories[feature].update(set(values) - {None})
    list_elements = [
        (feature, cell)
        for untyped_conditions in untyped_rules
        for feature, _, cells, is_scalar in untyped_conditions
        if feature in categories and not is_scalar
        for cell in cells
        if cell.text is not None
    ]
    for feature, cell in list_elements:
        categories[feature].add(str(cell.text))
    resolvers = {
        name: _CategoryResolver(name, context.schema[name], categories[name], context)
        for name in text_features
    }
    for feature, cell in list_elements:
        resolvers[feature].require_valid_text(cell)
    return resolvers


def _validate_condition(condition: RawCondition, context: ParseContext) -> list[_UntypedCondition]:
    """Check the feature, the operator and the number of values. `between` gives two conditions."""
    feature = _resolve_feature(condition.feature, context)
    dtype = context.schema[feature]
    op = _resolve_operator(condition.op)
    cells = condition.values
    non_null_cells = [cell for cell in cells if cell.text is not None]
    error_cell = cells[0] if len(cells) == 1 else condition.op
    if (op in COMPARISON_OPS or op in _RANGE_OPERATORS) and not is_ordered(dtype):
        raise condition.op.make_error(
            f"needs numbers or times, but {feature!r} is {dtype}; use 'in'"
        )

    if op in _NULL_OPERATORS:
        if any(str(cell.text).strip() for cell in non_null_cells):
            raise non_null_cells[0].make_error(
                f"has no use with {op!r}; clear it, or change the op"
            )
        null_cell = condition.op._replace(text=None)
        return [_UntypedCondition(feature, _NULL_OPERATORS[op], [null_cell], is_scalar=False)]
    if op in _RANGE_OPERATORS:
        if not len(cells) == len(non_null_cells) == 2:
            raise condition.op.make_error(
                f"needs two bounds for {feature!r}, neither of them null, such as [18, 65]"
            )
        return [
            _UntypedCondition(feature, bound_op, [cell], is_scalar=False)
            for bound_op, cell in zip(_RANGE_OPERATORS[op], cells, strict=True)
        ]
    if op in ("in", "not in"):
        if not cells:
            raise condition.op.make_error(
                f"has an empty list of values for {feature!r}; list at least one"
            )
        return [_UntypedCondition(feature, op, cells, is_scalar=False)]
    may_be_empty_string = condition.is_scalar and is_text(dtype)
    if not may_be_empty_string and not len(cells) == len(non_null_cells) == 1:
        raise error_cell.make_error(
            f"needs one value for {feature!r}; 'in' takes a list, and 'is null' takes no value"
        )
    op = _EQUALITY_OPERATORS.get(op, op)
    return [_UntypedCondition(feature, op, cells, condition.is_scalar)]


def _resolve_operator(cell: Cell) -> str:
    symbol, space, suffix = normalize_operator(cell).partition(" ")
    op = _SYMBOL_SYNONYMS.get(symbol, symbol) + space + suffix
    if op in _OPERATORS or op in COMPARISON_OPS or op in _RANGE_OPERATORS:
        return op
    hint = ". If a spreadsheet ran = as a formula, format the cell as text" if op == "0" else ""
    raise cell.make_error(
        f"is not an operator; write one of {format_names(_OPERATORS)}. A comparison or 'between' "
        f"may end in ' or null'{hint}"
    )


def _resolve_feature(cell: Cell, context: ParseContext) -> str:
    for name in context.list_interpretations(cell.text or ""):
        if name in context.schema:
            return name
    names = context.schema.names()
    stripped_names = [name.strip() for name in names]
    name = resolve_column_name(_unescape_formula((cell.text or "").strip()), stripped_names)
    if name in context.schema:
        return name
    if stripped_names.count(name) == 1:
        return names[stripped_names.index(name)]
    if name == context.target:
        raise cell.make_error(
            "is taken for the target, which by default is the last column of the schema; "
            "set `target`"
        )
    close_matches = get_close_matches(name, names, n=1)
    hint = f" Did you mean {close_matches[0]!r}?" if close_matches else ""
    raise cell.make_error(f"is not a feature.{hint} The features are: {format_names(names)}")
