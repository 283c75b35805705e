"""Counting rows by one integer key.

Every count is a `group_by` on the key. Unweighted rows have two shortcuts that give the same
table: `Series.hist` for dense keys, which needs no hashing, and a sort for sparse keys.
"""

import polars as pl

from id3_polars._core.series import make_indices, scatter_values
from id3_polars._data.blocks import MAX_CLASSES
from id3_polars._data.row_weights import WEIGHT
from id3_polars._data.selection import LABEL

#: The keys that occur, in ascending order. `count` is Int128 where the weights require it.
KEY_COUNTS = pl.Schema({"key": pl.UInt64, "count": pl.Int64})

_MAX_DENSE_KEYS = 2**22  # a larger array misses the cache so often that sorting is faster
_MAX_DENSE_KEYS_PER_ROW = 4
_MIN_STREAMING_ROWS = 2**18  # the streaming engine groups faster, and starts more slowly


def get_block_weights(block: pl.DataFrame) -> pl.Series | None:
    return block[WEIGHT] if WEIGHT in block.columns else None


def count_by_key(keys: pl.Series, key_count: int, weights: pl.Series | None) -> pl.DataFrame:
    """Return KEY_COUNTS for `keys`, which range from 0 to `key_count` - 1."""
    if weights is not None:
        return sum_by_key(keys, weights)
    if key_count <= min(_MAX_DENSE_KEYS_PER_ROW * len(keys) + 2**12, _MAX_DENSE_KEYS):
        counts = count_dense_keys(keys, range(key_count), None)
        return drop_zero_counts(make_indices(key_count), counts)
    groups = keys.sort().to_frame("key").lazy().group_by("key", maintain_order=True)
    return groups.agg(count=pl.len().cast(pl.Int64)).collect(engine="in-memory")


def sum_by_key(keys: pl.Series, counts: pl.Series) -> pl.DataFrame:
    rows = pl.DataFrame([keys.alias("key"), counts.alias("count")]).lazy()
    sums = rows.group_by("key").agg(pl.col("count").sum()).sort("key")
    return sums.collect(engine="streaming" if len(keys) > _MIN_STREAMING_ROWS else "in-memory")


def count_dense_keys(keys: pl.Series, key_range: range, weights: pl.Series | None) -> pl.Series:
    """Return the count of every key in `key_range`, including those that do not occur."""
    if weights is not None:
        sums = sum_by_key(keys, weights)
        return scatter_values(len(key_range), sums["key"] - key_range.start, sums["count"], 0)
    # Two extra values fix the histogram's range, so that it has exactly one bin for each key.
    limits = pl.Series([key_range.start, key_range.stop], dtype=keys.dtype)
    histogram = pl.concat([limits, keys]).hist(
        bin_count=len(key_range) + 1, include_category=False, include_breakpoint=False
    )
    counts = histogram.to_series()
    return counts.scatter(make_indices(1), counts.head(1) - 1).slice(0, len(key_range))


def drop_zero_counts(keys: pl.Series, counts: pl.Series) -> pl.DataFrame:
    is_nonzero = counts.cast(pl.Boolean)
    counts = counts.filter(is_nonzero)
    if counts.dtype == pl.get_index_type():  # sums of this dtype would overflow
        counts = counts.cast(pl.Int64)
    return pl.DataFrame([keys.filter(is_nonzero).alias("key"), counts.alias("count")])


def count_labels(block: pl.DataFrame) -> pl.DataFrame:
    return count_by_key(block[LABEL].cast(pl.UInt32), MAX_CLASSES, get_block_weights(block))


def merge_key_counts(tables: list[pl.DataFrame]) -> pl.DataFrame:
    """Add up several KEY_COUNTS tables. Merging sorted tables is faster than hashing their keys."""
    merged = pl.merge_sorted([table.lazy() for table in tables], "key")
    groups = merged.set_sorted("key").group_by("key", maintain_order=True)
    return groups.agg(pl.col("count").sum()).collect(engine="in-memory")
