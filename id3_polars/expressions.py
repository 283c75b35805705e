"""Entropy and the measures derived from it, as Polars expressions.

    entropy = sum of -p * log2(p) over the proportions p of the groups
    gain    = entropy(class) + entropy(branch) - entropy(branch and class)

The public expressions apply these formulas to rows, and the learner to tables of counts.
"""

import polars as pl

from id3_polars._core.dtypes import is_text, nan_to_null
from id3_polars._core.entropy import compute_entropy_term, compute_gain, compute_gain_ratio
from id3_polars._core.errors import OptionError

# A pair of codes is stored as one integer: feature_code * _CODE_RANGE + class_code.
_CODE_RANGE = 2**32


def entropy(target: str | pl.Expr) -> pl.Expr:
    """Compute the entropy of a column's values, in bits.

    Parameters
    ----------
    target : str or Expr
        A column name or an expression. Null and NaN are left out, as `fit` does in a target.

    Returns
    -------
    Expr
        An aggregation for `select`, `agg` or `over`. It is 0 if there are no values.

    Raises
    ------
    OptionError
        If `target` is neither a column name nor an expression.

    Examples
    --------
    >>> round(weather.select(id3.entropy("play")).item(), 6)
    0.940286
    >>> weather.group_by("outlook").agg(id3.entropy("play").round(3)).sort("outlook").rows()
    [('overcast', 0.0), ('rainy', 0.971), ('sunny', 0.971)]
    """
    _require_column_arguments("entropy", target=target)
    values = nan_to_null(target).pipe_with_dtype(_encode_text).drop_nulls()
    count = pl.field("count").sort()  # or the last digit would depend on the row order
    result = compute_entropy_term(count / count.sum()).sum().abs()  # abs: no -0.0
    return _summarize_value_counts(values, result, target)


def information_gain(feature: str | pl.Expr, target: str | pl.Expr) -> pl.Expr:
    """Compute the information gain of a split with one branch for each value, in bits.

    To score a numeric feature by its best threshold, use `rank_features`.

    Parameters
    ----------
    feature : str or Expr
        A column name or an expression. Null and NaN together form one branch.
    target : str or Expr
        The classes. Rows where it is null or NaN are left out.

    Returns
    -------
    Expr
        An aggregation that is named after `feature`. It is 0 if there are no rows.

    Raises
    ------
    OptionError
        If an argument is neither a column name nor an expression.

    Examples
    --------
    >>> round(weather.select(id3.information_gain("outlook", "play")).item(), 6)
    0.24675
    """
    _require_column_arguments("information_gain", feature=feature, target=target)
    return _aggregate_pair_counts(feature, target, _GAIN)


def gain_ratio(feature: str | pl.Expr, target: str | pl.Expr) -> pl.Expr:
    """Compute the information gain divided by the entropy of `feature`.

    Parameters
    ----------
    feature : str or Expr
        A column name or an expression. Null and NaN together form one branch.
    target : str or Expr
        The classes. Rows where it is null or NaN are left out.

    Returns
    -------
    Expr
        An aggregation that is named after `feature`. It is 0 for a constant feature.

    Raises
    ------
    OptionError
        If an argument is neither a column name nor an expression.

    Examples
    --------
    >>> round(weather.select(id3.gain_ratio("outlook", "play")).item(), 6)
    0.156428
    """
    _require_column_arguments("gain_ratio", feature=feature, target=target)
    return _aggregate_pair_counts(feature, target, compute_gain_ratio(_GAIN, _BRANCH_ENTROPY))


def majority(target: str | pl.Expr) -> pl.Expr:
    """Compute the most frequent value. In a tie, it is the value that sorts first.

    Parameters
    ----------
    target : str or Expr
        A column name or an expression. Null and NaN are left out.

    Returns
    -------
    Expr
        An aggregation for `select`, `agg` or `over`. It is null if there are no values.

    Raises
    ------
    OptionError
        If `target` is neither a column name nor an expression.

    Examples
    --------
    >>> weather.select(id3.majority("play")).item()
    'yes'
    """
    _require_column_arguments("majority", target=target)
    return nan_to_null(target).drop_nulls().mode().pipe_with_dtype(_select_smallest_value)


def _require_column_arguments(function_name: str, **arguments: object) -> None:
    for parameter, value in arguments.items():
        if not isinstance(value, str | pl.Expr):
            names = ", ".join(f'"{name}_column"' for name in arguments)
            raise OptionError(
                f"{parameter} must be a column name or an expression, not a "
                f"{type(value).__name__}. {function_name} builds an expression; evaluate it on a "
                f"frame, as in frame.select(id3.{function_name}({names})).item()"
            )


def _select_smallest_value(values: pl.Expr, dtype: pl.DataType) -> pl.Expr:
    # An Enum sorts by its declared order, which must not change the result.
    return values.cast(pl.String).min().cast(dtype) if is_text(dtype) else values.min()


def _encode_text(values: pl.Expr, dtype: pl.DataType) -> pl.Expr:
    """Replace text by integer codes, which are counted twice as fast."""
    if dtype == pl.String:
        return values.cast(pl.Categorical(pl.Categories.random())).to_physical()
    return values.to_physical() if isinstance(dtype, pl.Categorical | pl.Enum) else values


def _encode_values(values: pl.Expr, dtype: pl.DataType) -> pl.Expr:
    """Give each distinct value a positive code below `_CODE_RANGE`."""
    if not (is_text(dtype) or dtype == pl.Boolean):
        return values.rank("dense").cast(pl.UInt64)
    return _encode_text(values, dtype).cast(pl.UInt64) + 1


def _aggregate_pair_counts(
    feature: str | pl.Expr, target: str | pl.Expr, measure: pl.Expr
) -> pl.Expr:
    """Count the rows once, by feature and class together, and compute `measure` on the counts."""
    branch = nan_to_null(feature).pipe_with_dtype(_encode_values)
    label = nan_to_null(target).pipe_with_dtype(_encode_values)
    pairs = (branch.fill_null(0) * _CODE_RANGE + label).drop_nulls()
    count_list = pl.struct(pl.field("value"), pl.field("count")).sort().implode()
    return _summarize_value_counts(pairs, count_list.list.agg(measure), feature)


def _summarize_value_counts(values: pl.Expr, summary: pl.Expr, source: str | pl.Expr) -> pl.Expr:
    """Evaluate `summary` on the fields `value` and `count`, and name the result after `source`."""
    name = (
        source if isinstance(source, str) else source.meta.output_name(raise_if_undetermined=False)
    )
    # Inside a field, the summary reads only the counts, so the rows before them still stream.
    counts = values.alias("value").value_counts()
    result = counts.struct.with_fields(result=summary).struct.field("result")
    # With `first`, a streaming group-by would try to extract the fields, and fail.
    result = result.get(0, null_on_oob=True).fill_null(0.0)
    return result.name.keep() if name is None else result.alias(name)  # a selector has no one name


def _build_entropy_expr(key: pl.Expr) -> pl.Expr:
    """Compute the entropy of `key` from pair counts; each pair adds its part of its key's term."""
    count = pl.element().struct.field("count")
    key_count = count.sum().over(key)
    return (compute_entropy_term(key_count / count.sum()) * count / key_count).sum()


_PAIR = pl.element().struct.field("value")
_BRANCH_ENTROPY = _build_entropy_expr(_PAIR // _CODE_RANGE)
_CLASS_ENTROPY = _build_entropy_expr(_PAIR % _CODE_RANGE)
_GAIN = compute_gain(_CLASS_ENTROPY, _BRANCH_ENTROPY, _build_entropy_expr(_PAIR))
