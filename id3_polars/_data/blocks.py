"""The `BlockDataset` interface, and the block operations that its implementations share."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol, cast

import polars as pl

from id3_polars._core.errors import ID3Error
from id3_polars._core.series import get_code_dtype
from id3_polars._data.selection import SourceColumn
from id3_polars._data.targets import describe_class_exprs

type BlockTransform = Callable[[pl.DataFrame], pl.DataFrame]

MAX_CATEGORIES = 1_000_000  #: distinct values of a categorical feature
MAX_CLASSES = 1_000
_MAX_PENDING_SUMMARIES = 4


class BlockDataset(Protocol):
    """The training rows, partitioned into DataFrames that each fit in memory."""

    def map_blocks(self, transform: BlockTransform, /) -> None:
        """Replace every block by `transform(block)`. The work is deferred to the next pass."""

    def map_reduce[Summary](
        self,
        summarize: Callable[[pl.DataFrame], Summary],
        merge: Callable[[list[Summary]], Summary],
        /,
    ) -> Summary:
        """Run one pass over the blocks. `merge` must be associative and commutative."""


@dataclass(frozen=True)
class LoadedTable:
    """The source before encoding: ordinals, and for text, indices into the column's dictionary.

    A text column with more than `MAX_CATEGORIES` values has no dictionary and is not in the blocks.
    """

    dataset: BlockDataset
    row_count: int
    dictionaries: Mapping[str, pl.Series]


def create_dictionaries(keys: Iterable[str]) -> pl.DataFrame:
    """Create an empty Categorical column for each key. The frame keeps their dictionaries alive.

    Casting to Categorical is many times faster than any other way to find the distinct strings.
    """
    return pl.DataFrame(schema={key: pl.Categorical(pl.Categories.random()) for key in keys})


def get_dictionaries(categoricals: pl.DataFrame) -> dict[str, pl.Series]:
    """Return the strings that were cast to each column of `create_dictionaries`, by code."""
    return {
        key: cast(pl.Categorical, dtype).categories.to_series()
        for key, dtype in categoricals.schema.items()
    }


def get_max_code(codes: pl.Series) -> int:
    return cast(int | None, codes.max()) or 0


def narrow_codes(codes: pl.Series) -> pl.Series:
    """Cast `codes` to the smallest unsigned dtype that holds them."""
    return codes.cast(get_code_dtype(get_max_code(codes) + 1), wrap_numerical=True)


def find_distinct_values(values: pl.Series, limit: int) -> pl.Series | None:
    """Return the sorted distinct non-null values, or None if there are more than `limit`."""
    # The first rows of a continuous column already exceed the limit, at a fraction of the cost.
    if len(values) > 4 * limit and values.head(4 * limit).n_unique() > limit + 1:
        return None
    distinct_values = values.unique().drop_nulls()
    return distinct_values.sort() if len(distinct_values) <= limit else None


def merge_distinct_values(parts: Sequence[pl.Series | None], limit: int) -> pl.Series | None:
    """Merge the results of `find_distinct_values` for several blocks."""
    frames = [part.to_frame("value") for part in parts if part is not None]
    if len(frames) < len(parts):
        return None
    return find_distinct_values(pl.concat(frames, how="vertical_relaxed").to_series(), limit)


def transform_blocks(
    blocks: Iterable[pl.DataFrame], transforms: Sequence[BlockTransform], block_bytes: int
) -> Iterator[pl.DataFrame]:
    """Apply `transforms` to each block, and concatenate the results up to `block_bytes`."""
    pending_blocks: list[pl.DataFrame] = []
    pending_bytes = 0
    for block in blocks:
        for transform in transforms:
            block = transform(block)
        pending_blocks.append(block)
        pending_bytes += int(block.estimated_size())
        if pending_bytes >= block_bytes:
            # Release the parts before the consumer runs.
            block = _concat_blocks(pending_blocks)
            pending_blocks = []
            pending_bytes = 0
            yield block
    if pending_blocks:
        yield _concat_blocks(pending_blocks)


def _concat_blocks(blocks: list[pl.DataFrame]) -> pl.DataFrame:
    # Until they are encoded, blocks differ in the width of their codes.
    has_same_dtypes = all(block.dtypes == blocks[0].dtypes for block in blocks[1:])
    return pl.concat(blocks, how="vertical" if has_same_dtypes else "vertical_relaxed")


def reduce_incrementally[Summary](
    summaries: Iterable[Summary], merge: Callable[[list[Summary]], Summary]
) -> Iterator[Summary]:
    """Yield the merge of all `summaries`, if there are any, holding only a few at a time."""
    pending_summaries: list[Summary] = []
    for summary in summaries:
        pending_summaries.append(summary)
        if len(pending_summaries) > _MAX_PENDING_SUMMARIES:
            pending_summaries = [merge(pending_summaries)]
    if pending_summaries:
        yield merge(pending_summaries) if len(pending_summaries) > 1 else pending_summaries[0]


def make_empty_table_error() -> ID3Error:
    return ID3Error("the table is empty: there are no rows to learn from")


def make_class_limit_error(target: SourceColumn) -> ID3Error:
    return ID3Error(
        f"the target {target.name!r} has more than {MAX_CLASSES:,} classes, so it looks continuous "
        f"or like an identifier; {describe_class_exprs(target.name)}"
    )
