"""The constraints `monotone`, `first_splits` and `thresholds`, matched to a table's features."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import polars as pl

from id3_polars._core.columns import format_names, require_columns, resolve_column_name
from id3_polars._core.dtypes import find_class_index, format_values, to_ordinals
from id3_polars._core.errors import OptionError
from id3_polars._core.options import Options
from id3_polars._data.encoding import TableEncoding
from id3_polars._data.selection import ResolvedColumns, SourceColumn


def resolve_constraint_names(options: Options, columns: ResolvedColumns) -> Options:
    """Return the options with each constrained feature's name as the table writes it."""
    features = [column.name for column in columns.features]

    def resolve_names(names: Iterable[str], option: str) -> list[str]:
        resolved = [resolve_column_name(name, features) for name in names]
        require_columns(features, resolved, f"{option} feature")
        if len(set(resolved)) < len(resolved):
            raise OptionError(f"{option} names a feature twice: {format_names(resolved)}")
        return resolved

    def resolve_keys[Value](
        values: Mapping[str, Value] | None, option: str
    ) -> dict[str, Value] | None:
        if not values:
            return None
        return dict(zip(resolve_names(values, option), values.values(), strict=True))

    return replace(
        options,
        monotone=resolve_keys(options.monotone, "monotone"),
        thresholds=resolve_keys(options.thresholds, "thresholds"),
        first_splits=resolve_names(options.first_splits or (), "first_splits") or None,
    )


def constrain_columns(columns: ResolvedColumns, options: Options) -> ResolvedColumns:
    """Make the features in `monotone` and `thresholds` numeric, and attach the thresholds."""
    thresholds = options.thresholds or {}

    def constrain_column(column: SourceColumn) -> SourceColumn:
        if column.name not in thresholds and column.name not in (options.monotone or {}):
            return column
        if column.numeric is False:
            option = "thresholds" if column.name in thresholds else "monotone"
            raise OptionError(
                f"{option} names {column.name!r}, which is categorical ({column.dtype}), so its "
                "values have no order. Leave it out of categorical, and cast it to a number, or to "
                "an Enum that numeric names"
            )
        if column.name not in thresholds:
            return replace(column, numeric=True)
        ordinals = _convert_thresholds(column, list(thresholds[column.name]))
        return replace(column, numeric=True, allowed_thresholds=tuple(ordinals))

    return replace(columns, features=tuple(map(constrain_column, columns.features)))


def _convert_thresholds(column: SourceColumn, thresholds: list[object]) -> list[int]:
    """Return the distinct ordinals of `thresholds` in the column's dtype, in ascending order."""
    dtype = column.enum_dtype or column.dtype
    try:
        values = pl.Series(thresholds, strict=False)
        if dtype.is_integer() and values.dtype.is_float():
            values = values.floor()  # for integers, `<= 2.5` is `<= 2`
        if values.dtype == pl.String and dtype in (pl.Date, pl.Datetime):
            values = values.str.to_datetime()
        if isinstance(dtype, pl.Datetime) and not getattr(values.dtype, "time_zone", None):
            values = values.cast(pl.Datetime(dtype.time_unit))
            values = values.dt.replace_time_zone(dtype.time_zone)
        is_compatible = dtype.is_numeric() or not values.dtype.is_numeric()
        ordinals = to_ordinals(values.cast(dtype))
    except pl.exceptions.PolarsError, TypeError:
        is_compatible = False
    if not is_compatible or ordinals.has_nulls():
        raise OptionError(
            f"thresholds has {thresholds!r} for {column.name!r}, which is {dtype}; "
            "give values of that type"
        )
    return ordinals.unique().sort().to_list()


def format_thresholds(thresholds: Mapping[str, Iterable[object]]) -> dict[str, list[object]]:
    """Return `thresholds` with values that JSON can hold, and that `fit` accepts again."""
    formatted = {}
    for name, values in thresholds.items():
        series = pl.Series(list(values), strict=False)
        is_json_number = series.dtype.is_integer() or series.dtype.is_float()
        formatted[name] = (series if is_json_number else format_values(series)).to_list()
    return formatted


@dataclass(frozen=True, kw_only=True)
class Constraints:
    positive_label: int | None
    #: For each feature, 1 if the positive class's probability may only rise with it, -1 if it may
    #: only fall, and otherwise 0. None if no feature is constrained.
    directions: np.ndarray | None
    first_splits: list[int]

    @classmethod
    def from_options(cls, options: Options, encoding: TableEncoding) -> Self:
        names = [feature.column.name for feature in encoding.features]
        monotone = options.monotone or {}
        first_splits = options.first_splits or []
        if identifiers := [name for name in first_splits if name not in names]:
            raise OptionError(
                f"first_splits names {format_names(identifiers)}, which was left out as an "
                "identifier; name it in features too"
            )
        for position, name in enumerate(first_splits):
            earlier = [other for other in first_splits[:position] if other in monotone]
            if earlier and not encoding.features[names.index(name)].numeric:
                raise OptionError(
                    f"first_splits puts the categorical feature {name!r} below {earlier[0]!r}, "
                    "which is in monotone, so its branches could reverse that order. "
                    f"List {name!r} first"
                )
        return cls(
            positive_label=_find_positive_label(options, encoding),
            directions=np.array([monotone.get(name, 0) for name in names]) if monotone else None,
            first_splits=[names.index(name) for name in first_splits],
        )


def _find_positive_label(options: Options, encoding: TableEncoding) -> int | None:
    if options.positive_class is None:
        return None
    classes = encoding.target.get_values()
    label = find_class_index(options.positive_class, classes)
    if label is None:
        raise OptionError(
            f"positive_class is {options.positive_class!r}, which is not a class of "
            f"{encoding.target.column.name!r}. Its classes are: {format_names(classes.to_list())}"
        )
    return label
