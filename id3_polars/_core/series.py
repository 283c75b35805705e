"""Array operations on Series and small tables, which cost far less than a lazy query."""

from collections.abc import Hashable, Iterable, Sequence
from functools import lru_cache

import polars as pl

_CACHED_INDICES = pl.int_range(2**18, dtype=pl.UInt32, eager=True)  # slicing it copies nothing
_NO_OPTIMIZATIONS = pl.QueryOptFlags.none()


def make_indices(count: int) -> pl.Series:
    """Return 0, 1, ..., `count` - 1 as UInt32."""
    if count <= len(_CACHED_INDICES):
        return _CACHED_INDICES.slice(0, count)
    return pl.int_range(count, dtype=pl.UInt32, eager=True)


def build_gather_expr(values: pl.Series, index: pl.Expr) -> pl.Expr:
    """Build `values[index]` as an elementwise expression, which streams unlike `Expr.gather`."""
    return pl.lit(values).implode().list.get(index)


def make_frame(**columns: pl.Series) -> pl.DataFrame:
    return pl.DataFrame([values.alias(name) for name, values in columns.items()])


def filter_rows(table: pl.DataFrame, mask: pl.Series) -> pl.DataFrame:
    return pl.DataFrame([values.filter(mask) for values in table])


def add_index_column(table: pl.DataFrame, name: str) -> pl.DataFrame:
    """Like `with_row_index`, but the index is UInt32 under `polars[rt64]` too."""
    return pl.DataFrame([make_indices(table.height).alias(name), *table])


def scatter_values(
    length: int, indices: pl.Series, values: pl.Series, default: Hashable = None
) -> pl.Series:
    """Return a Series of `length` with `values` at `indices`, and `default` elsewhere."""
    filled = _get_scalar_series(default, values.dtype).new_from_index(0, length)
    return filled.scatter(indices, values)


@lru_cache(typed=True)
def _get_scalar_series(value: Hashable, dtype: pl.DataType) -> pl.Series:
    return pl.Series([value], dtype=dtype)


def indices_to_mask(length: int, indices: pl.Series) -> pl.Series:
    """Return a Boolean Series of `length` that is true at `indices`."""
    return scatter_values(length, indices, indices.is_not_null(), False)


def scatter_nested_values(length: int, indices: pl.Series, values: pl.Series) -> pl.Series:
    """Like `scatter_values` with a null default, for any dtype including the nested ones."""
    return values[scatter_values(length, indices, make_indices(len(values)))]


def group_into_lists(length: int, list_indices: pl.Series, items: pl.Series) -> pl.Series:
    """Return `length` lists, with each item in the list that the sorted `list_indices` gives."""
    pairs = pl.DataFrame({"index": list_indices.set_sorted(), "item": items}).lazy()
    lists = pairs.group_by("index", maintain_order=True).agg("item").collect(engine="in-memory")
    if lists.height == length:
        return lists["item"]
    return scatter_nested_values(length, lists["index"], lists["item"]).fill_null([])


def concat_integers(columns: Sequence[pl.Series]) -> pl.Series:
    """Concatenate integer Series whose dtypes may differ."""
    dtype = get_common_integer_dtype(series.dtype for series in columns)
    return pl.concat([series.cast(dtype) for series in columns], rechunk=True)


def get_common_integer_dtype(dtypes: Iterable[pl.DataType]) -> pl.DataType:
    """Return an integer dtype that holds the values of all of `dtypes`."""
    distinct_dtypes = set(dtypes)
    if len(distinct_dtypes) == 1:
        return distinct_dtypes.pop()
    if distinct_dtypes <= {pl.UInt8(), pl.UInt16(), pl.UInt32()}:
        return pl.UInt32() if pl.UInt32() in distinct_dtypes else pl.UInt16()
    return pl.Int128() if distinct_dtypes & {pl.UInt64(), pl.Int128()} else pl.Int64()


def get_code_dtype(code_count: int) -> pl.DataType:
    """Return the smallest unsigned dtype for the codes 0 to `code_count` - 1."""
    if code_count <= 2**16:
        return pl.UInt8() if code_count <= 2**8 else pl.UInt16()
    return pl.UInt32() if code_count <= 2**32 else pl.UInt64()


def collect_in_memory(query: pl.LazyFrame) -> pl.DataFrame:
    """Run a query on a small table, where optimizing it would take longer than running it."""
    # The in-memory engine preserves and exploits sort order, and starts faster than streaming.
    return query.collect(engine="in-memory", optimizations=_NO_OPTIMIZATIONS)
