"""The option `target`: a column of classes, or an expression that computes them."""

import polars as pl

from id3_polars._core.columns import get_column_expr, require_columns
from id3_polars._core.errors import ID3Error, MissingColumnError, OptionError
from id3_polars._data.row_weights import list_inputs, require_column_option

#: A numeric target with more distinct values is a quantity, unless `categorical` names it.
MAX_NUMERIC_CLASSES = 30


def validate_target(target: str | pl.Expr) -> str | pl.Expr:
    """Return `target`, as a name if it only selects a column."""
    require_column_option("target", target)
    if isinstance(target, str):
        return target
    # The columns that a selector matches could not be excluded from the features.
    if target.meta.has_multiple_outputs() or not list_inputs(target):
        raise OptionError(
            f"target={target} must read at least one column, and name each column that it reads "
            "instead of using a selector"
        )
    return target.meta.output_name() if target.meta.is_column() else target


def build_target_expr(target: str | pl.Expr, schema: pl.Schema) -> tuple[pl.Expr, pl.DataType]:
    """Return the expression for each row's class, and its dtype."""
    try:
        require_columns(schema, list_inputs(target), "target")
    except MissingColumnError as error:
        raise MissingColumnError(
            f"{error}. Pass target= with the column or the expression that gives the classes"
        ) from None
    if isinstance(target, str):
        return get_column_expr(target), schema[target]
    try:
        (dtype,) = pl.LazyFrame(schema=schema).select(target).collect_schema().dtypes()
    except (pl.exceptions.PolarsError, ValueError) as error:
        raise OptionError(f"target must give one class for each row: {error}") from None
    return target, dtype


def make_numeric_target_error(name: str, value_count: int) -> ID3Error:
    return ID3Error(
        f"the target {name!r} has {value_count:,} distinct numbers, and a tree predicts classes, "
        f"not quantities; {describe_class_exprs(name)}. If the numbers are class codes, name "
        f"{name!r} in categorical"
    )


def describe_class_exprs(name: str) -> str:
    """Return the part of an error message that shows how to make classes of a column."""
    return (
        f"bin it into classes with an expression, such as target=(pl.col({name!r}) > 0)"
        f".alias('positive') or target=pl.col({name!r}).bin_quantiles(4, labels=False)"
        ".alias('quartile')"
    )
