"""Deciding from their values which features are categorical, and which are row identifiers."""

import re
from collections.abc import Mapping
from functools import partial, reduce

import polars as pl

from id3_polars._core.columns import format_names
from id3_polars._core.dtypes import is_text
from id3_polars._core.errors import ID3Error, warn_user
from id3_polars._core.series import indices_to_mask
from id3_polars._data import blocks
from id3_polars._data.blocks import LoadedTable
from id3_polars._data.profile import DataProfile, filter_usable_rows
from id3_polars._data.selection import ResolvedColumns, SourceColumn

#: The distinct values of each categorical feature; None where they exceed `MAX_CATEGORIES`.
type Categories = Mapping[SourceColumn, pl.Series | None]

_MAX_LOW_CARDINALITY = 10  # a column with at most this many values is never an identifier
_MAX_ROW_NUMBERS_CHECKED = 2**28  # only the lowest are tested for duplicates, to bound the memory
#: The names that pandas, pyarrow, Polars, Dask and R give to a row index that they write out.
_INDEX_NAME_PATTERN = re.compile(
    r"|Unnamed:[ _]\d+(\.\d+)*(_[xy])?|__index_level_\d+__|__null_dask_index__|index|level_0"
    r"|row_nr|rownames?|row\.names|\.\.\.1",
    re.IGNORECASE,
)


def find_categorical_features(
    table: LoadedTable, columns: ResolvedColumns, profile: DataProfile
) -> Categories:
    """Find the categorical features. An integer column is one if it holds only 0 and 1."""
    categories = {}
    for column in columns.features:
        if is_text(column.dtype):
            values = table.dictionaries.get(column.key)
        else:
            values = profile.distinct_values[column.key]
        if column.numeric is False or (column.numeric is None and _is_flag(values)):
            categories[column] = values
    return categories


def _is_flag(values: pl.Series | None) -> bool:
    return values is not None and len(values) <= 2 and set(values) <= {0, 1}


def find_identifier_columns(
    categories: Categories, table: LoadedTable, columns: ResolvedColumns, profile: DataProfile
) -> list[SourceColumn]:
    """Find the features that identify rows, and warn of them. With `features`, there are none."""
    limit_text = f"{blocks.MAX_CATEGORIES:,} distinct values"
    oversized_columns = [column for column, values in categories.items() if values is None]
    if columns.has_explicit_features:
        if oversized_columns:
            raise ID3Error(
                f"column {oversized_columns[0].name!r} has more than {limit_text}, the limit for "
                "a categorical feature; group its values or leave it out of the features"
            )
        return []

    # Sampling or filtering leaves gaps in a row index, and resampling adds duplicates.
    named_indices = {
        column
        for column in columns.features
        if column.numeric is None and _INDEX_NAME_PATTERN.fullmatch(column.name)
    }
    candidates = {column: profile.distinct_values[column.key] for column in named_indices}
    candidates |= {column: values for column, values in categories.items() if values is not None}
    mostly_unique = _find_mostly_unique_columns(candidates, table, profile)
    identifier_set = {*oversized_columns, *(mostly_unique - named_indices)}
    row_indices = mostly_unique & named_indices
    row_indices |= {column for column in columns.features if _is_row_number(column, table, profile)}
    if len(identifier_set | row_indices) < len(columns.features):
        identifier_set |= row_indices

    identifiers = [column for column in columns.features if column in identifier_set]
    if identifiers:
        warn_user(
            f"left out {format_names([column.name for column in identifiers])}: a column that "
            f"numbers the rows, or has fewer than two rows per value or more than {limit_text}, "
            "is treated as an identifier. To choose the columns yourself, name them in features"
        )
    return identifiers


def _find_mostly_unique_columns(
    candidates: Mapping[SourceColumn, pl.Series | None], table: LoadedTable, profile: DataProfile
) -> set[SourceColumn]:
    """Find the columns with fewer than two rows per value. None stands for unknown values."""
    half_size = int(profile.effective_row_count // 2)
    limit = min(max(_MAX_LOW_CARDINALITY, half_size), blocks.MAX_CATEGORIES)
    suspects = [
        column for column, values in candidates.items() if values is None or len(values) > limit
    ]
    if not suspects:
        return set()
    # A dictionary also holds the values of rows that are not usable, so count again.
    summarize = partial(DataProfile.from_block, caps={column.key: limit for column in suspects})
    distinct_values = table.dataset.map_reduce(
        summarize, DataProfile.merge_profiles
    ).distinct_values
    return {column for column in suspects if distinct_values[column.key] is None}


def _is_row_number(column: SourceColumn, table: LoadedTable, profile: DataProfile) -> bool:
    """Return whether the column's integers are all distinct and fill half of their range."""
    row_count = profile.row_count
    if profile.frequencies.is_float:
        has_repeats = profile.frequencies.total >= 2 * row_count
    else:
        has_repeats = profile.frequencies.maximum > 1
    if column.numeric is not None or column.key in profile.nullable_keys or has_repeats:
        return False
    values = profile.distinct_values[column.key]
    if values is not None and len(values) < row_count:
        return False
    value_range = profile.value_ranges[column.key]
    if (
        not _MAX_LOW_CARDINALITY
        < row_count
        <= value_range.stop - value_range.start
        <= 2 * row_count
    ):
        return False
    summarize = partial(
        _mark_occurrences, key=column.key, value_range=value_range[:_MAX_ROW_NUMBERS_CHECKED]
    )
    checked_row_count, occurs = table.dataset.map_reduce(summarize, _merge_occurrences)
    return checked_row_count == occurs.sum()


def _mark_occurrences(block: pl.DataFrame, key: str, value_range: range) -> tuple[int, pl.Series]:
    """Return the number of rows in `value_range`, and a mask of its values that occur."""
    values = filter_usable_rows(block)[key].cast(pl.Int128)
    offsets = (values - pl.Series([value_range.start], dtype=pl.Int128)).cast(pl.Int64)
    offsets = offsets.filter(offsets < len(value_range))
    return len(offsets), indices_to_mask(len(value_range), offsets)


def _merge_occurrences(parts: list[tuple[int, pl.Series]]) -> tuple[int, pl.Series]:
    row_counts, masks = zip(*parts, strict=True)
    return sum(row_counts), reduce(pl.Series.__or__, masks)
