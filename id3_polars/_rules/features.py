"""A feature, and expressions that encode new rows in its terms, even from another dtype."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

import polars as pl

from id3_polars._core.calendar_fields import build_calendar_expr
from id3_polars._core.columns import CalendarPart, get_field_expr
from id3_polars._core.dtypes import is_text, nan_to_null, to_ordinal_expr, to_ordinals
from id3_polars._core.errors import ID3Error
from id3_polars._core.series import get_code_dtype, get_common_integer_dtype, make_indices

NULL_CODE = 0
_INT128_MAX = 2**127 - 1
_DECIMAL_DIGITS = 38


@dataclass(frozen=True, eq=False)
class Feature:
    """A column that rules can test.

    If they do, `values` has their thresholds, or every category seen in training. If nothing is
    known of training, `has_nulls` is None, and the categories are only those that are tested.
    """

    name: str
    dtype: pl.DataType
    numeric: bool
    values: pl.Series  #: null, then the values in ascending order; a code is an index into this
    has_nulls: bool | None = None  #: in training
    #: For a struct's field, the name of the column and of each field down to it.
    #: For a calendar feature, the path of its timestamp.
    nesting: tuple[str, ...] = ()
    calendar: CalendarPart | None = None

    @property
    def path(self) -> tuple[str, ...]:
        return self.nesting or (self.name,)

    @property
    def input_name(self) -> str:
        """The name of the stored column or struct field that gives this feature's values."""
        return ".".join(self.path)

    @property
    def input_dtype(self) -> pl.DataType:
        return self.calendar.timestamp_dtype if self.calendar else self.dtype

    @property
    def value_expr(self) -> pl.Expr:
        """The feature's values, in rows whose columns have the names that they had in training."""
        stored = get_field_expr(self.path)
        return stored.pipe_with_dtype(self.build_value_expr) if self.calendar else stored

    def build_value_expr(self, stored: pl.Expr, dtype: pl.DataType) -> pl.Expr:
        """Build the feature's values from those of its input, `stored`, whose dtype is `dtype`."""
        if not self.calendar:
            return stored
        trained = self.calendar.timestamp_dtype
        if dtype not in (trained, pl.Null) and not _are_comparable(trained, dtype):
            raise _build_dtype_error(replace(self, name=self.input_name, dtype=trained), dtype)
        return build_calendar_expr(self.calendar, stored, dtype)

    @property
    def kind(self) -> str:
        return "numeric" if self.numeric else "categorical"

    @property
    def has_training_categories(self) -> bool:
        return not self.numeric and self.has_nulls is not None


def get_input_schema(features: Iterable[Feature]) -> pl.Schema:
    """Return the stored columns and struct fields that `features` read."""
    return pl.Schema({feature.input_name: feature.input_dtype for feature in features})


def find_all_null_columns(frame: pl.LazyFrame, schema: pl.Schema, trained: pl.Schema) -> list[str]:
    """Find the columns that are Float64 only because they are all null, as pandas makes them."""
    return [
        name
        for name, dtype in trained.items()
        if schema.get(name) == pl.Float64
        and not dtype.is_numeric()
        and not frame.select(nan_to_null(name).count()).collect().item()
    ]


def build_category_code_expr(feature: Feature, value: pl.Expr, dtype: pl.DataType) -> pl.Expr:
    """Build the index of `value` in `feature.values`, or one past the end if it is not there."""
    categories = feature.values.slice(1).alias("categories")
    unseen_code = len(feature.values)
    code_dtype = get_code_dtype(unseen_code + 1)
    if is_text(feature.dtype):
        if not is_text(dtype) and dtype != pl.Binary:  # some Parquet writers store text as Binary
            raise _build_dtype_error(feature, dtype)
        text = value.cast(pl.String)
        code = text.cast(pl.Enum(categories), strict=False).to_physical().cast(code_dtype) + 1
        is_null = value.is_null()
    else:
        if dtype.is_float() and feature.dtype == pl.Float64 and dtype != pl.Float64:
            # Widened, Float32 0.1 is not 0.1, so the categories are narrowed instead.
            categories = categories.cast(dtype)
            if categories.is_duplicated().any():
                raise _build_dtype_error(feature, dtype)
            feature = replace(feature, dtype=dtype)
        ordinal, is_exact = build_ordinal_expr(feature, value, dtype)
        codes = (make_indices(len(categories)) + 1).cast(code_dtype)
        category_ordinals = to_ordinals(categories).cast(pl.Int128)
        nearest = ordinal.cast(pl.Int128).replace_strict(category_ordinals, codes, default=None)
        code = pl.when(is_exact).then(nearest)
        is_null = ordinal.is_null()
    return pl.when(is_null).then(NULL_CODE).otherwise(code.fill_null(unseen_code))


def build_ordinal_expr(
    feature: Feature, value: pl.Expr, dtype: pl.DataType
) -> tuple[pl.Expr, pl.Expr]:
    """Build the ordinal of `value` rounded up to the feature's dtype, and whether that is exact.

    Rounding up preserves `value <= t` for every threshold `t` of the feature's dtype.
    """
    trained = feature.dtype
    always_exact = pl.lit(True)
    if dtype == trained:
        return to_ordinal_expr(value, trained), always_exact
    if dtype == pl.Null or (trained.is_float() and dtype.is_numeric()):
        return to_ordinal_expr(value.cast(trained), trained), always_exact
    if trained.is_integer() and dtype.is_integer():
        return value.cast(get_common_integer_dtype([dtype, trained])), always_exact
    if not _are_comparable(trained, dtype):
        raise _build_dtype_error(feature, dtype)
    if dtype.is_float():
        value = value.fill_nan(None)
    rounded = _cast_or_null(value, dtype, trained)
    round_trip = rounded.cast(dtype, strict=False)
    was_rounded_down = (round_trip < value).cast(pl.Int128)
    ordinal = to_ordinal_expr(rounded, trained).cast(pl.Int128) + was_rounded_down
    out_of_range = value.to_physical().sign().cast(pl.Int128) * pl.lit(_INT128_MAX, pl.Int128)
    return ordinal.fill_null(out_of_range), (round_trip == value).fill_null(False)


def _cast_or_null(value: pl.Expr, dtype: pl.DataType, target: pl.DataType) -> pl.Expr:
    if dtype.is_float() and isinstance(target, pl.Decimal):
        # Polars raises for a float that rounds to the first number past a decimal's range.
        is_in_range = value.abs().cast(pl.Float64) < 10.0 ** (target.precision - target.scale)
        widest = pl.Decimal(_DECIMAL_DIGITS, target.scale)
        value = pl.when(is_in_range).then(value).cast(widest, strict=False)
    return value.cast(target, strict=False)


def _are_comparable(trained: pl.DataType, dtype: pl.DataType) -> bool:
    if trained.is_numeric():
        return dtype.is_numeric()
    if isinstance(trained, pl.Datetime) and trained.time_zone:
        return isinstance(dtype, pl.Datetime) and dtype.time_zone is not None
    if isinstance(trained, pl.Datetime):
        return dtype == pl.Date or (isinstance(dtype, pl.Datetime) and dtype.time_zone is None)
    if trained == pl.Date:  # pandas has no date dtype, and stores dates as timestamps at midnight
        return isinstance(dtype, pl.Datetime) and dtype.time_zone is None
    return trained.base_type() == dtype.base_type()


def _build_dtype_error(feature: Feature, dtype: pl.DataType) -> ID3Error:
    trained = "text" if is_text(feature.dtype) else feature.dtype
    return ID3Error(
        f"column {feature.name!r} is {'text' if is_text(dtype) else dtype} here but was {trained} "
        f"in training, and no cast between them is safe; convert the column to {trained} first"
    )
