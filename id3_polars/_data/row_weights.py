"""The options `weight` and `frequency`, and the columns that they add to a block.

A row's *count* is its weight times its frequency, and every support is a sum of counts. Only the
frequencies determine the sample size, so the scale of the weights affects no statistical test.
"""

from dataclasses import dataclass
from typing import Self

import polars as pl

from id3_polars._core.columns import (
    format_names,
    get_column_expr,
    require_columns,
    resolve_column_name,
)
from id3_polars._core.errors import ID3Error, OptionError, warn_user

#: A column name, an expression, or None for an option that is not given.
type ColumnOption = str | pl.Expr | None

#: The key of each row's count. It is absent if neither option is given.
WEIGHT = "weight"
#: The key of each row's frequency. It is absent without `weight`, as it then equals the count.
FREQUENCY = "frequency"


@dataclass(frozen=True, eq=False)
class RowWeights:
    weight: ColumnOption = None  #: the importance of a row
    frequency: ColumnOption = None  #: the number of rows that a row represents

    def __post_init__(self) -> None:
        for name, value in self.options.items():
            require_column_option(name, value)

    @property
    def options(self) -> dict[str, str | pl.Expr]:
        """The options that are given, by name."""
        options = {"weight": self.weight, "frequency": self.frequency}
        return {name: value for name, value in options.items() if value is not None}

    @property
    def is_given(self) -> bool:
        return bool(self.options)

    @property
    def inputs(self) -> list[str]:
        """The columns that the options read."""
        names = (name for value in self.options.values() for name in list_inputs(value))
        return list(dict.fromkeys(names))

    @property
    def description(self) -> str:
        """The options and their columns, as the subject of a message."""
        return " or ".join(
            f"the {name} {format_names(list_inputs(value))}".rstrip()
            for name, value in self.options.items()
        )

    def resolve_names(self, schema: pl.Schema) -> Self:
        """Give column names the letter case that they have in `schema`."""
        options = {
            name: resolve_column_name(value, schema) if isinstance(value, str) else value
            for name, value in self.options.items()
        }
        return type(self)(**options)

    def build_exprs(self, schema: pl.Schema) -> dict[str, pl.Expr]:
        """Return the columns WEIGHT and FREQUENCY, each as integers or as Float64."""
        factors = {
            name: _build_number_expr(schema, name, value) for name, value in self.options.items()
        }
        if self.weight is None:
            return {WEIGHT: factors["frequency"][0]} if factors else {}
        weight, weight_dtype = factors["weight"]
        if self.frequency is None:
            return {WEIGHT: weight, FREQUENCY: pl.lit(1, pl.Int8)}
        frequency, frequency_dtype = factors["frequency"]
        dtype = pl.Int128 if weight_dtype == frequency_dtype == pl.Int64 else pl.Float64
        # Two invalid factors must not give a valid product.
        is_valid = (weight.cast(pl.Float64) >= 0) & (frequency.cast(pl.Float64) >= 0)
        count = pl.when(is_valid).then(weight.cast(dtype) * frequency.cast(dtype))
        return {WEIGHT: count, FREQUENCY: frequency}

    def warn_if_ambiguous(self, mean_weight: float) -> None:
        """Warn if whole-number weights with this mean may have been meant as frequencies."""
        if self.weight is not None and self.frequency is None and mean_weight > 1:
            warn_user(
                f"{self.description} has whole numbers that average {mean_weight:.4g}, and is used "
                "as importance, which does not add to the sample size. If each is a number of "
                "rows, pass it as frequency= instead. To confirm importance, divide it by its mean "
                "or add frequency=pl.lit(1)"
            )

    def make_invalid_error(self, row_count: int) -> ID3Error:
        return ID3Error(
            f"{self.description} is negative, null or not finite in {row_count:,} rows; "
            "fix those values or filter the rows out"
        )


def require_column_option(name: str, value: object) -> None:
    if not isinstance(value, str | pl.Expr):
        raise OptionError(
            f"the {name} is given by its column name or as a Polars expression, "
            f"not as {type(value).__name__}"
        )


def list_inputs(option: ColumnOption) -> list[str]:
    """List the columns that `option` reads."""
    if isinstance(option, pl.Expr):
        return list(dict.fromkeys(option.meta.root_names()))
    return [] if option is None else [option]


def compute_effective_row_count(row_count: int, total_frequency: float) -> float:
    """Return the sample size. Frequencies that average under 1 do not reduce it."""
    return max(row_count, round(total_frequency, 6))


def compute_row_weight(total_count: float, effective_row_count: float) -> float:
    """Return the count of one observation: the mean weight, or 1 if there are no rows.

    It is rounded, as the last digits of a sum of floats depend on the order of the rows.
    """
    if not effective_row_count:
        return 1.0
    return float(f"{total_count / effective_row_count:.9g}")


def _build_number_expr(
    schema: pl.Schema, name: str, value: str | pl.Expr
) -> tuple[pl.Expr, type[pl.DataType]]:
    """Return the option `name` and its dtype, which is Float64 if it can be fractional."""
    require_columns(schema, list_inputs(value), name)
    expr = get_column_expr(value) if isinstance(value, str) else value
    try:
        (dtype,) = pl.LazyFrame(schema=schema).select(expr).collect_schema().dtypes()
    except (pl.exceptions.PolarsError, ValueError) as error:
        raise OptionError(f"{name} must give one number for each row: {error}") from None
    if not dtype.is_numeric() and dtype != pl.Boolean:
        raise OptionError(
            f"the {name} {format_names(list_inputs(value))} is {dtype}; cast it to a number"
        )
    number_dtype: type[pl.DataType] = pl.Float64
    if dtype.is_integer() or dtype == pl.Boolean:
        number_dtype = pl.Int128 if dtype in (pl.UInt64, pl.Int128) else pl.Int64
    return expr.cast(number_dtype), number_dtype
