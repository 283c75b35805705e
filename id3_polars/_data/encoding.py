"""Encoding each column's values as small integer codes.

Code 0 is null. The other codes follow the order of the values, never the order of the rows, so a
tie that is broken by code is broken by value. A numeric feature with many values gets one code for
each bin, and keeps its ordinals too if its thresholds may be refined.
"""

from collections.abc import Callable, Mapping
from dataclasses import KW_ONLY, dataclass
from functools import partial

import polars as pl

from id3_polars._core.dtypes import (
    from_ordinals,
    get_ticks_per_day,
    increment_ordinals,
    is_text,
    to_ordinals,
)
from id3_polars._core.errors import ID3Error, warn_user
from id3_polars._core.parallel import run_in_parallel
from id3_polars._core.series import get_code_dtype, make_indices, scatter_values
from id3_polars._data import bins, blocks
from id3_polars._data.bins import Binning
from id3_polars._data.blocks import LoadedTable
from id3_polars._data.feature_kinds import find_categorical_features, find_identifier_columns
from id3_polars._data.profile import DataProfile, filter_usable_rows
from id3_polars._data.row_weights import FREQUENCY, WEIGHT
from id3_polars._data.selection import LABEL, ResolvedColumns, SourceColumn
from id3_polars._data.targets import MAX_NUMERIC_CLASSES, make_numeric_target_error
from id3_polars._data.thresholds import choose_thresholds
from id3_polars._data.weights import WeightScale

NODE = "node"

type _Encoder = Callable[[pl.DataFrame], pl.Series]


@dataclass(frozen=True, eq=False)
class ColumnEncoding:
    """The codes of one column."""

    column: SourceColumn
    sorted_values: pl.Series  #: the sorted strings or ordinals; if `binned`, the bins' upper edges
    _: KW_ONLY
    numeric: bool = False
    binned: bool = False
    has_nulls: bool = True
    is_high_cardinality: bool = False  #: always false for fixed bins, which hide the values

    @property
    def width(self) -> int:
        """The number of codes, including that of null."""
        return len(self.sorted_values) + 1 + self.binned

    @property
    def codes(self) -> range:
        """The codes that can occur."""
        return range(0 if self.has_nulls else 1, self.width)

    @property
    def is_refinable(self) -> bool:
        """Whether the blocks keep the ordinals, in the column `ordinal_key`."""
        return self.binned and self.is_high_cardinality

    @property
    def ordinal_key(self) -> str:
        return f"ordinal {self.column.key}"

    def get_values(self) -> pl.Series:
        """Return the value of each code from 1, for a column that is not binned."""
        dtype = self.column.dtype
        return self.sorted_values if is_text(dtype) else from_ordinals(self.sorted_values, dtype)

    def choose_thresholds(
        self,
        low_codes: pl.Series,
        high_codes: pl.Series,
        low_ordinals: pl.Series | None = None,
        high_ordinals: pl.Series | None = None,
    ) -> pl.Series:
        """Return the ordinal of a short threshold between each low and high code.

        The ordinals, where they are not null, are the exact values on either side.
        """
        if self.column.allowed_thresholds:
            return self.sorted_values[(low_codes + high_codes - 3) // 2]
        # Padded with a null, for the outer ends of the first and last bin.
        points = self.sorted_values.clone().append(self.sorted_values.clear(1))
        low = points[low_codes - 1]
        if self.binned:
            # Any value from the top of the low bin to the bottom of the high bin will do.
            high = increment_ordinals(points[high_codes.cast(pl.Int64) - 2])
        else:
            high = points[high_codes - 1]
        if low_ordinals is not None and high_ordinals is not None:
            low = low.zip_with(low_ordinals.is_null(), low_ordinals.cast(low.dtype))
            high = high.zip_with(high_ordinals.is_null(), high_ordinals.cast(high.dtype))
        return choose_thresholds(low, high, self.column.dtype)


@dataclass(frozen=True, eq=False, kw_only=True)
class TableEncoding:
    target: ColumnEncoding
    features: tuple[ColumnEncoding, ...]
    scale: WeightScale
    row_count: int
    effective_row_count: float  #: as in `DataProfile`
    identifiers: tuple[str, ...]
    null_target_count: int
    weighted: bool
    has_importance: bool  #: as in `DataProfile`
    nullable_keys: frozenset[str]  #: the keys of the columns that have nulls
    class_weights: pl.Series | None = None  #: by label

    @property
    def total_count(self) -> float:
        return self.row_count * self.scale.mean_count

    @property
    def class_count(self) -> int:
        return len(self.target.sorted_values)


def profile_table(
    table: LoadedTable, columns: ResolvedColumns, max_numeric_values: int
) -> DataProfile:
    """Profile and validate the rows, collecting up to `max_numeric_values` of each number."""
    value_limits = {LABEL: blocks.MAX_CLASSES} | {
        column.key: blocks.MAX_CATEGORIES if column.numeric is False else max_numeric_values
        for column in columns.features
        if not is_text(column.dtype)
    }
    profile_block = partial(DataProfile.from_block, caps=value_limits)
    profile = table.dataset.map_reduce(profile_block, DataProfile.merge_profiles)
    target = columns.target.name
    if profile.invalid_weight_count:
        raise columns.weights.make_invalid_error(profile.invalid_weight_count)
    if any(
        summary.total >= (1e300 if summary.is_float else 2.0**120)
        for summary in (profile.weights, profile.frequencies)
    ):
        raise ID3Error(f"{columns.weights.description} is too large to add up; scale it down")
    if not profile.row_count:
        raise ID3Error(
            f"no rows to learn from: each has a null target {target!r} or a weight of zero"
        )
    if profile.null_target_count:
        warn_user(f"left out {profile.null_target_count:,} rows whose target {target!r} is null")
    if profile.weights.is_whole:
        columns.weights.warn_if_ambiguous(profile.weights.total / profile.row_count)
    return profile


def encode_table(
    table: LoadedTable,
    columns: ResolvedColumns,
    profile: DataProfile,
    binning: Binning,
    scale: WeightScale,
) -> TableEncoding:
    """Choose each column's codes, and encode the blocks with every row at node 0."""
    target = _encode_target(table, columns.target, profile)
    categories = find_categorical_features(table, columns, profile)
    identifiers = find_identifier_columns(categories, table, columns, profile)
    used_columns = [column for column in columns.features if column not in identifiers]

    numeric_columns = [column for column in used_columns if column not in categories]
    encodings = _encode_numeric_columns(table, numeric_columns, profile, binning)
    for column in used_columns:
        if (values := categories.get(column)) is not None:
            has_nulls = column.key in profile.nullable_keys
            encodings[column] = ColumnEncoding(column, values.sort(), has_nulls=has_nulls)
    features = tuple(encodings[column] for column in used_columns)

    encoders = [_build_encoder(encoding, table.dictionaries) for encoding in (target, *features)]
    retained_keys = {
        feature.column.key: feature.ordinal_key for feature in features if feature.is_refinable
    }
    if profile.has_importance and profile.frequencies.maximum > 1:
        retained_keys[FREQUENCY] = FREQUENCY  # the feature profiles need it to detect rare values
    table.dataset.map_blocks(
        partial(_encode_block, encoders=encoders, retained_keys=retained_keys, scale=scale)
    )
    return TableEncoding(
        target=target,
        features=features,
        scale=scale,
        row_count=profile.row_count,
        effective_row_count=profile.effective_row_count,
        identifiers=tuple(column.name for column in identifiers),
        null_target_count=profile.null_target_count,
        weighted=columns.weights.is_given,
        has_importance=profile.has_importance,
        nullable_keys=profile.nullable_keys,
    )


def _encode_target(
    table: LoadedTable, target: SourceColumn, profile: DataProfile
) -> ColumnEncoding:
    classes = profile.distinct_values[LABEL]
    if classes is None:
        raise blocks.make_class_limit_error(target)
    if target.numeric is None and len(classes) > MAX_NUMERIC_CLASSES:
        raise make_numeric_target_error(target.name, len(classes))
    if LABEL in table.dictionaries:
        classes = table.dictionaries[LABEL][classes.cast(pl.UInt32)].sort()
    return ColumnEncoding(target, classes)


def _encode_numeric_columns(
    table: LoadedTable, columns: list[SourceColumn], profile: DataProfile, binning: Binning
) -> dict[SourceColumn, ColumnEncoding]:
    """Encode a column by rank if it has few values, and otherwise by bin."""
    is_fixed = binning.mode == "fixed"
    encodings = {}
    for column in columns:
        values = profile.distinct_values[column.key]
        is_instant = binning.is_coarse_instant(column.dtype)
        max_values = bins.INSTANT_BIN_COUNT if is_instant else binning.max_unbinned_values
        if column.allowed_thresholds:
            ordinal_dtype = to_ordinals(pl.Series(dtype=column.dtype)).dtype
            edges = pl.Series(column.allowed_thresholds, dtype=ordinal_dtype)
            encodings[column] = ColumnEncoding(column, edges, numeric=True, binned=True)
        elif values is not None and len(values) <= max_values:
            is_high_cardinality = not is_fixed and len(values) > bins.HIGH_CARDINALITY
            encodings[column] = ColumnEncoding(
                column, values, numeric=True, is_high_cardinality=is_high_cardinality
            )
    binned_columns = [column for column in columns if column not in encodings]
    if not binned_columns:
        return encodings

    key_factors = _get_hash_factors(columns, binning)
    sample = bins.draw_sample(table.dataset, key_factors, binning.bin_count, profile)
    queries = [
        bins.find_quantile_gaps(sample, column.key, bins.INSTANT_BIN_COUNT, finer_tails=False)
        if binning.is_coarse_instant(column.dtype)
        else bins.find_quantile_gaps(
            sample, column.key, binning.bin_count, finer_tails=binning.mode == "approximate"
        )
        for column in binned_columns
    ]
    all_gaps = pl.collect_all(queries, engine="in-memory")
    for column, gaps in zip(binned_columns, all_gaps, strict=True):
        edges = gaps["low"]
        if binning.mode != "exact":  # an edge may appear in a rule, so it should be short
            edges = choose_thresholds(edges, gaps["high"], column.dtype)
        encodings[column] = ColumnEncoding(
            column, edges, numeric=True, binned=True, is_high_cardinality=not is_fixed
        )
    return encodings


def _get_hash_factors(columns: list[SourceColumn], binning: Binning) -> dict[str, int]:
    """Return the columns that determine the sample, each with its factor for `draw_sample`."""
    if binning.mode == "fixed":  # like the textbook's ties, these bins follow the column order
        return {column.key: 1 for column in columns}
    # Sorted by name and with times in nanoseconds, neither column order nor time unit matters.
    nanoseconds_per_day = get_ticks_per_day(pl.Datetime("ns"))
    return {
        column.key: nanoseconds_per_day // get_ticks_per_day(column.dtype)
        if column.dtype.is_temporal()
        else 1
        for column in sorted(columns, key=lambda column: column.name)
    }


def _build_encoder(encoding: ColumnEncoding, dictionaries: Mapping[str, pl.Series]) -> _Encoder:
    key = encoding.column.key
    dtype = get_code_dtype(encoding.width)
    first_code = 0 if key == LABEL else 1  # no label is null
    if key in dictionaries:
        codes = (make_indices(len(encoding.sorted_values)) + first_code).cast(dtype)
        dictionary = dictionaries[key]
        if len(dictionary) == len(codes):
            lookup = scatter_values(len(codes), dictionary.arg_sort(), codes)
        else:
            lookup = dictionary.replace_strict(encoding.sorted_values, codes, default=0)
        return partial(_look_up_codes, key=key, lookup=lookup.alias(key))
    edges = encoding.sorted_values if encoding.binned else encoding.sorted_values.head(-1)
    edges = pl.Series(edges.to_list(), dtype=edges.dtype)  # an unused null mask slows the search
    code = pl.col(key).bin_intervals(edges, labels=False, right_closed=True) + first_code
    code = code.fill_null(0).cast(dtype, wrap_numerical=True)
    return lambda block: block[key].to_frame().select(code).to_series()


def _look_up_codes(block: pl.DataFrame, key: str, lookup: pl.Series) -> pl.Series:
    codes = lookup[block[key].cast(pl.UInt32)]
    return codes.fill_null(0) if codes.has_nulls() else codes


def _encode_block(
    block: pl.DataFrame,
    encoders: list[_Encoder],
    retained_keys: Mapping[str, str],
    scale: WeightScale,
) -> pl.DataFrame:
    block = filter_usable_rows(block)
    columns = run_in_parallel([partial(encoder, block) for encoder in encoders], block.height)
    columns += [block[key].alias(new_key) for key, new_key in retained_keys.items()]
    if WEIGHT in block.columns:
        columns.append(scale.encode_weights(block))
    return pl.DataFrame([*columns, pl.zeros(block.height, pl.UInt32, eager=True).alias(NODE)])
