"""Converting results to the values that strict JSON has: no NaN, infinity, dates or decimals."""

import math
from collections.abc import Mapping
from typing import Any

import polars as pl

from id3_polars._core.dtypes import format_values


def convert_to_json_value(value: Any) -> Any:
    """Convert nested mappings, lists, tables and numbers to what `json.dumps` accepts.

    A DataFrame becomes a list with a dict for each row, and a Series becomes a list. NaN and
    infinity become None. Temporal and decimal columns become strings, as rule tables write them.
    """
    match value:
        case pl.DataFrame():
            return pl.DataFrame([_convert_column(column) for column in value]).to_dicts()
        case pl.Series():
            return _convert_column(value).to_list()
        case Mapping():
            return {key: convert_to_json_value(item) for key, item in value.items()}
        case list() | tuple():
            return [convert_to_json_value(item) for item in value]
        case float() if not math.isfinite(value):
            return None
        case _:
            return value


def _convert_column(column: pl.Series) -> pl.Series:
    if column.dtype.is_float():
        return column.set(~column.is_finite(), None)
    if column.dtype.is_temporal() or column.dtype.is_decimal():
        return format_values(column).alias(column.name)
    return column
