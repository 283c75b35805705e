"""The rows of a long or nested rule table, grouped into rules. Their cells are still text."""

import json
import re
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from itertools import pairwise
from typing import Any, NamedTuple

import polars as pl
import polars.selectors as cs

from id3_polars._core.columns import format_names
from id3_polars._core.dtypes import format_values, nan_to_null
from id3_polars._core.errors import RuleTableError, warn_user
from id3_polars._io import (
    NULL_MARKERS,
    ColumnProjection,
    Format,
    Source,
    detect_source_format,
    open_source,
    translate_read_errors,
)

STATISTIC_DTYPES = {"support": pl.Float64(), "confidence": pl.Float64(), "fallback": pl.Boolean()}
_CONDITION_COLUMNS = ["feature", "op", "value"]
_STRUCT_FIELDS = {"conditions": ["feature", "op", "values"], "class_counts": ["class", "count"]}
_KNOWN_COLUMNS = [
    *["rule_id", "rule", "prediction"],
    *_CONDITION_COLUMNS,
    *_STRUCT_FIELDS,
    *STATISTIC_DTYPES,
]
RULE_NAME = "rule_name"
_SEGMENT_COLUMNS = {"rate_low", "rate_high", "hits", "lift", "recall"}
#: The other columns that `segments` and `evaluate` write. They are neither read nor kept.
_DERIVED_COLUMNS = {
    *_SEGMENT_COLUMNS,
    *["accuracy", "accuracy_low", "accuracy_high", "train_support", "train_accuracy"],
    *["cumulative_support", "cumulative_recall", "woe"],
}
#: The names that readers and pandas give to a column with an empty header cell.
_UNNAMED_COLUMN = re.compile(r"|__UNNAMED__\d+|Unnamed: \d+|column_\d+|_duplicated_\d+")
#: The operators whose `value` is a JSON array in the long layout, each with an example.
_LIST_EXAMPLES = {
    "in": '["oslo", "riga", null]',
    "not in": '["oslo", "riga", null]',
    "between": "[18, 65]",
    "between or null": "[18, 65]",
}

type _Row = dict[str, Any]


class CellFormat(Enum):
    """How a source stores text, which determines the changes that reading must undo."""

    EXACT = auto()  #: a frame, Parquet, Arrow IPC or NDJSON: text is unchanged
    WORKBOOK = auto()  #: text may have been converted to numbers, or padded with whitespace
    CSV = auto()  #: as a workbook, and formulas are escaped with an apostrophe


class Cell(NamedTuple):
    row_number: int  #: counted from 1, below the header
    column: str
    text: str | None

    def make_error(self, problem: str) -> RuleTableError:
        subject = "the empty cell" if self.text is None else repr(self.text)
        return RuleTableError(
            f"row {self.row_number:,} below the header of the rule table, "
            f"column {self.column!r}: {subject} {problem}"
        )


class RawCondition(NamedTuple):
    feature: Cell
    op: Cell
    values: list[Cell]
    #: The value is a whole cell, which a spreadsheet may have converted, and not a list element.
    is_scalar: bool = False


@dataclass(kw_only=True)
class RawRule:
    row_number: int  #: of its first row
    rule_id: str | None
    description: str | None  #: the `rule` column of a nested table
    conditions: list[RawCondition] = field(default_factory=list)
    predictions: list[Cell] = field(default_factory=list)  #: a long table has one in every row
    statistics: dict[str, Cell]  #: by the names of `STATISTIC_DTYPES`
    class_counts: list[tuple[Cell, float]]
    name: str | None  #: the `rule_name` of its first row
    extra_cells: list[Cell] = field(default_factory=list)  #: the non-blank cells of all its rows


@dataclass(frozen=True, kw_only=True)
class RawTable:
    rules: list[RawRule]
    cell_format: CellFormat
    is_segment_table: bool
    extra_column_names: list[str]  #: the columns that the user added


def read_raw_table(source: Source, *, may_have_positive_class: bool) -> RawTable:
    """Read a rule table in the long or the nested layout."""
    with translate_read_errors(source):
        cell_format = _detect_cell_format(source)
        table = _collect_table(source, cell_format)
    columns = _index_columns(table)
    # In a segment table, `rate` is that of the predicted class, and otherwise of the positive one.
    has_segment_columns = not _SEGMENT_COLUMNS.isdisjoint(columns)
    is_segment_table = has_segment_columns and "rate" in columns and "confidence" not in columns
    if is_segment_table:
        columns["confidence"] = columns["rate"]
    # `rules` writes its `rate` directly after `confidence`. Any other `rate` is the user's column.
    has_positive_rate = may_have_positive_class and ("confidence", "rate") in pairwise(columns)
    if has_segment_columns or has_positive_rate:
        columns.pop("rate", None)

    is_nested = "conditions" in columns and columns["conditions"].dtype == pl.List
    is_long = columns.keys() >= set(_CONDITION_COLUMNS)
    if "prediction" not in columns or not (is_nested or is_long):
        raise RuleTableError(
            "a rule table needs the column 'prediction', with 'feature', 'op' and 'value' (the "
            "long layout) or lists of 'conditions' (the nested layout); the wide layout cannot be "
            'read. Write it with rules("long") or --layout long. Its columns are: '
            f"{format_names(table.columns)}"
        )
    extra_columns = [
        column.alias(key if key == RULE_NAME else column.name.strip())
        for key, column in columns.items()
        if key not in _KNOWN_COLUMNS and key not in _DERIVED_COLUMNS
    ]
    known_columns = [columns[name].alias(name) for name in columns if name in _KNOWN_COLUMNS]
    text_table = pl.DataFrame(map(_format_column, [*known_columns, *extra_columns]))
    rows = [dict.fromkeys(_KNOWN_COLUMNS) | row for row in text_table.iter_rows(named=True)]
    rules = _group_nested_rows(rows) if is_nested else _group_long_rows(rows)
    if not rules:
        raise RuleTableError("the rule table has no rules; add at least one row below its header")
    for rule in rules:
        if not rule.predictions:
            cell = Cell(rule.row_number, "prediction", None)
            raise cell.make_error("needs the class that the rule predicts")
    return RawTable(
        rules=rules,
        cell_format=cell_format,
        is_segment_table=is_segment_table,
        extra_column_names=[column.name for column in extra_columns],
    )


def normalize_column_name(name: str) -> str:
    return name.strip().lower().replace(" ", "_")


def _index_columns(table: pl.DataFrame) -> dict[str, pl.Series]:
    """Map each normalized name to its column. Columns without a name are left out."""
    columns: dict[str, pl.Series] = {}
    for column in table:
        if _UNNAMED_COLUMN.fullmatch(column.name.strip()):
            continue
        key = normalize_column_name(column.name)
        if key in columns:
            raise RuleTableError(
                f"the rule table has the columns {columns[key].name!r} and {column.name!r}, which "
                "differ only in letter case or spaces; rename one, or delete it"
            )
        columns[key] = column
    return columns


def normalize_operator(cell: Cell) -> str:
    """Return the operator in lower case, with single spaces and no leading apostrophe."""
    return " ".join((cell.text or "").lower().split()).lstrip("'")


def _detect_cell_format(source: Source) -> CellFormat:
    match detect_source_format(source):
        case Format.CSV:
            return CellFormat.CSV
        case Format.WORKBOOK:
            return CellFormat.WORKBOOK
        case _:
            return CellFormat.EXACT


def _collect_table(source: Source, cell_format: CellFormat) -> pl.DataFrame:
    """Read text without trimming it, because a category may start or end with whitespace."""
    # With at least one column in `infer`, blank rows are dropped without a warning.
    projection = ColumnProjection(infer=["op"], keep_raw_text=True)
    table = open_source(source, projection).collect()
    op_columns = table.select(cs.matches("(?i)^op$") & cs.string())
    is_padded = any(column.str.contains(r"^\s|\s$").any() for column in op_columns)
    if is_padded and cell_format is not CellFormat.EXACT:
        # Whitespace around an operator shows that the file is padded to align its columns.
        return open_source(source, replace(projection, keep_raw_text=False)).collect()
    return table


def _format_column(column: pl.Series) -> pl.Series:
    """Convert the values of a column to text. List columns keep their structure."""
    if column.name in _STRUCT_FIELDS:
        return _format_list_column(column)
    if column.dtype.is_nested() or column.dtype in (pl.Binary, pl.Object):
        raise RuleTableError(
            f"the rule table's column {column.name!r} is {column.dtype}; convert it to String"
        )
    return format_values(column.to_frame().select(nan_to_null(column.name)).to_series())


def _format_list_column(column: pl.Series) -> pl.Series:
    if column.dtype != pl.List(pl.Struct):
        # Lists that a flat file stored as text are ignored. Empty JSON arrays have no struct dtype.
        return pl.repeat(None, len(column), eager=True).alias(column.name)
    expected_fields = _STRUCT_FIELDS[column.name]
    if set(column.explode().struct.fields) != set(expected_fields):
        raise RuleTableError(
            f"the entries of the rule table's column {column.name!r} need the fields "
            f"{format_names(expected_fields)}. If this is a saved model, open it with id3.load"
        )
    if column.name == "conditions":
        return column
    entry = pl.element().struct
    class_text = entry.field("class").map_batches(format_values, pl.String, is_elementwise=True)
    return column.list.eval(pl.struct(class_text, entry.field("count")))


def _create_rule(row_number: int, row: _Row) -> RawRule:
    """Create a rule, without conditions or predictions, from its first row."""
    return RawRule(
        row_number=row_number,
        rule_id=_strip_to_none(row["rule_id"]),
        name=_strip_to_none(row.get(RULE_NAME)),
        description=row["rule"],
        statistics={
            name: Cell(row_number, name, _clean_statistic(row[name])) for name in STATISTIC_DTYPES
        },
        class_counts=[
            (Cell(row_number, "class_counts", entry["class"]), entry["count"])
            for entry in row["class_counts"] or []
        ],
    )


def _read_extra_cells(row_number: int, row: _Row) -> list[Cell]:
    return [
        Cell(row_number, name, text)
        for name, text in row.items()
        if name not in _KNOWN_COLUMNS and _strip_to_none(text)
    ]


def _group_nested_rows(rows: list[_Row]) -> list[RawRule]:
    rules = []
    for row_number, row in enumerate(rows, start=1):
        if row["conditions"] is None and row["rule"] not in (None, "always"):
            cell = Cell(row_number, "rule", row["rule"])
            raise cell.make_error("is not read; fill in 'conditions'")
        rule = _create_rule(row_number, row)
        rule.extra_cells = _read_extra_cells(row_number, row)
        rule.conditions = [
            _read_nested_condition(row_number, entry) for entry in row["conditions"] or [] if entry
        ]
        if row["prediction"] is not None:
            rule.predictions.append(Cell(row_number, "prediction", row["prediction"]))
        rules.append(rule)
    return rules


def _read_nested_condition(row_number: int, entry: dict[str, Any]) -> RawCondition:
    values = entry["values"]
    if not isinstance(values, list):
        values = [] if values is None else [values]
    return RawCondition(
        feature=Cell(row_number, "conditions", entry["feature"]),
        op=Cell(row_number, "conditions", entry["op"]),
        values=[Cell(row_number, "conditions", _format_element(value)) for value in values],
    )


def _group_long_rows(rows: list[_Row]) -> list[RawRule]:
    rules: list[RawRule] = []
    first_row_by_id: dict[str, int] = {}
    for row_number, row in enumerate(rows, start=1):
        condition = _read_long_condition(row_number, row)
        rule_id = _strip_to_none(row["rule_id"])
        prediction = row["prediction"]
        if not rule_id and not _strip_to_none(prediction):
            prediction = None
        if condition is None and prediction is None:
            continue
        if not rules or not _continues_rule(rules[-1], row, condition, prediction):
            if rule_id and first_row_by_id.setdefault(rule_id, row_number) != row_number:
                raise Cell(row_number, "rule_id", rule_id).make_error(
                    f"is also in row {first_row_by_id[rule_id]:,}; keep the rows of a rule "
                    "together, and give a copy another id, or none"
                )
            rules.append(_create_rule(row_number, row))
        rules[-1].extra_cells += _read_extra_cells(row_number, row)
        if condition is not None:
            rules[-1].conditions.append(condition)
        if prediction is not None:
            rules[-1].predictions.append(Cell(row_number, "prediction", prediction))
    for rule in rules:
        if rule.rule_id is None and rule.name is None and len(rule.predictions) > 1:
            _report_ambiguous_grouping(rule)
    return rules


def _continues_rule(
    rule: RawRule, row: _Row, condition: RawCondition | None, prediction: str | None
) -> bool:
    """Return whether a row with these cells belongs to `rule`, the rule above it."""
    rule_id = _strip_to_none(row["rule_id"])
    if rule.rule_id or rule_id:
        return rule.rule_id == rule_id
    if condition is None or not rule.conditions:
        return False
    if name := _strip_to_none(row.get(RULE_NAME)):
        return rule.name == name
    if rule.name:
        return prediction is None
    return prediction is None or any(cell.text == prediction for cell in rule.predictions)


def _report_ambiguous_grouping(rule: RawRule) -> None:
    """Adjacent rows with the same prediction and no id may be one rule or several."""
    last_row_number = rule.conditions[-1].op.row_number
    rows = f"rows {rule.row_number:,} to {last_row_number:,} below the header of the rule table"
    remedy = "enter a name in rule_id, the same for all the rows of one rule"
    equality_features = [
        condition.feature.text
        for condition in rule.conditions
        if normalize_operator(condition.op) in ("=", "in")
    ]
    if len(set(equality_features)) < len(equality_features):
        raise RuleTableError(f"{rows} have no id, and could be one rule or several; {remedy}")
    warn_user(f"{rows} have no id and one prediction, so they are one rule; to confirm, {remedy}")


def _read_long_condition(row_number: int, row: _Row) -> RawCondition | None:
    if not any(_strip_to_none(row[name]) for name in _CONDITION_COLUMNS):
        return None
    feature, op, value = (Cell(row_number, name, row[name]) for name in _CONDITION_COLUMNS)
    example = _LIST_EXAMPLES.get(normalize_operator(op))
    if example is None:
        return RawCondition(feature, op, [value], is_scalar=True)
    try:
        elements = json.loads(value.text or "", parse_int=str, parse_float=str, strict=False)
    except ValueError, RecursionError:
        elements = None
    if not isinstance(elements, list) or any(isinstance(item, list | dict) for item in elements):
        raise value.make_error(f"is not a list; write it as in JSON, such as {example}")
    return RawCondition(
        feature, op, [value._replace(text=_format_element(item)) for item in elements]
    )


def _format_element(value: object) -> str | None:
    if isinstance(value, bool):
        return str(value).lower()
    return None if value is None else str(value)


def _clean_statistic(text: str | None) -> str | None:
    stripped = _strip_to_none(text)
    return None if stripped in NULL_MARKERS else stripped


def _strip_to_none(text: str | None) -> str | None:
    return (text or "").strip() or None
