"""The tree as the textbook's nested dicts."""

from typing import Any

import polars as pl

from id3_polars._core.dtypes import format_values
from id3_polars._rules.conditions import OPERATORS
from id3_polars._rules.features import NULL_CODE
from id3_polars._tree.model import TreeModel


def build_nested_dict(model: TreeModel) -> Any:
    values_by_feature = {
        index: format_values(feature.values).to_list()
        if feature.numeric
        else _to_python_values(feature.values)
        for index, feature in model.conditions.used_features.items()
    }
    # Each node's entry is its class, or its feature's name over a dict that its children fill.
    names = model.conditions.feature_names[model.split_feature].to_list()
    predictions = _to_python_values(model.nodes["prediction"])
    entries: list[Any] = [
        prediction if name is None else {name: {}}
        for prediction, name in zip(predictions, names, strict=True)
    ]
    columns = (model.branches[name].to_list() for name in ("parent", "feature", "op", "codes"))
    for entry, parent, feature, op, codes in zip(entries[1:], *columns, strict=True):
        is_numeric = model.features[feature].numeric
        key = _build_key(op, codes, values_by_feature[feature], is_numeric=is_numeric)
        entries[parent][names[parent]][key] = entry
    return entries[0]


def _to_python_values(values: pl.Series) -> list[Any]:
    """Convert to Python objects, or to text for dates outside the years that Python supports."""
    if not isinstance(values.dtype, pl.Datetime | pl.Date):
        return values.to_list()
    texts = format_values(values)
    is_in_range = texts.str.contains(r"^\d{4}-") & ~texts.str.starts_with("0000")
    objects = values.zip_with(is_in_range.fill_null(False), values.clear(len(values))).to_list()
    return [value or text for value, text in zip(objects, texts, strict=True)]


def _build_key(op: str, codes: list[int], values: list[Any], *, is_numeric: bool) -> Any:
    if op == "in":
        return values[codes[0]] if len(codes) == 1 else tuple(values[code] for code in codes)
    if op == "not in" and not is_numeric:  # nested, so that no value or group has the same key
        return ("not in", tuple(values[code] for code in codes))
    if codes == [NULL_CODE]:
        return "not null"
    operator = OPERATORS[op]
    return f"{operator.symbol} {values[codes[0]]}{' or null' if operator.or_null else ''}"
