"""A `BlockDataset` on this machine: in memory up to the budget, and in a temporary file beyond it.

The source is read once, so an expensive query is not repeated, and a file that changes later
cannot affect the fit.
"""

import logging
import os
import tempfile
from collections import defaultdict, deque
from collections.abc import Callable, Generator, Iterator
from contextlib import closing, contextmanager, suppress
from itertools import count
from pathlib import Path
from typing import IO, NamedTuple

import polars as pl

from id3_polars._core.errors import ID3Error, SourceError
from id3_polars._core.progress import ProgressReporter
from id3_polars._data import blocks
from id3_polars._data.blocks import BlockTransform, LoadedTable
from id3_polars._data.memory_budget import MemoryBudget
from id3_polars._data.selection import LABEL, ResolvedColumns, SourceColumn
from id3_polars._io import Source, is_text_source, list_local_files, translate_read_errors

logger = logging.getLogger(__name__)

_MAX_BATCH_ROWS = 2**18
_MIN_SLICE_ROWS = 2**15
_ESTIMATED_BYTES_PER_VALUE = 8
#: The allocator reuses buffers of this size, and maps new pages for larger ones.
_SPILL_CHUNK_BYTES = 6 * 2**20


@contextmanager
def open_local_table(
    source: Source,
    frame: pl.LazyFrame,
    columns: ResolvedColumns,
    budget: MemoryBudget,
    progress: ProgressReporter,
) -> Iterator[LoadedTable]:
    """Read `frame`, the scan of `source`. The temporary file is removed when the context exits."""
    text_keys = columns.text_keys
    while True:
        categoricals = blocks.create_dictionaries(text_keys)
        with closing(LocalDataset(budget)) as dataset:
            with translate_read_errors(source):
                query = columns.build_query(frame, categoricals.schema)
                batches = _read_batches(source, query, budget)
                oversized_keys = _load_batches(
                    dataset, batches, text_keys, columns.target, progress
                )
            if not oversized_keys:
                yield LoadedTable(dataset, dataset.row_count, blocks.get_dictionaries(categoricals))
                return
        # A dictionary grows for as long as its column is read, so restart without that column.
        text_keys = [key for key in text_keys if key not in oversized_keys]


def _load_batches(
    dataset: LocalDataset,
    batches: Iterator[pl.DataFrame],
    text_keys: list[str],
    target: SourceColumn,
    progress: ProgressReporter,
) -> set[str]:
    """Append `batches` to `dataset`. If text columns exceed `MAX_VALUES`, stop and return them."""
    for batch in batches:
        columns = batch.to_dict()
        columns |= {key: blocks.narrow_codes(columns[key]) for key in text_keys}
        oversized_keys = {
            key for key in text_keys if blocks.get_max_code(columns[key]) >= blocks.MAX_CATEGORIES
        }
        if LABEL in oversized_keys or (not dataset.row_count and _exceeds_class_limit(batch)):
            raise blocks.make_class_limit_error(target)
        if oversized_keys:
            return oversized_keys
        dataset.append(pl.DataFrame(list(columns.values())))
        progress.report_rows_read(dataset.row_count)
    if not dataset.row_count:
        raise blocks.make_empty_table_error()
    return set()


def _exceeds_class_limit(batch: pl.DataFrame) -> bool:
    """Check the first rows, so that a continuous target fails before the source is read."""
    return batch[LABEL].head(16 * blocks.MAX_CLASSES).drop_nulls().n_unique() > blocks.MAX_CLASSES


def _read_batches(
    source: Source, query: pl.LazyFrame, budget: MemoryBudget
) -> Iterator[pl.DataFrame]:
    """Yield the rows of `query`, which reads `source`, in any order."""
    row_bytes = _ESTIMATED_BYTES_PER_VALUE * max(len(query.collect_schema()), 1)
    batch_rows = min(max(budget.block_bytes // row_bytes, 1), _MAX_BATCH_ROWS)
    files = list_local_files(source)
    versions = [_get_file_version(file) for file in files]
    if files and not is_text_source(files[0]):
        # Polars reads ahead regardless of the budget, unless a slice bounds the query.
        slice_rows = max(budget.resident_bytes // row_bytes, _MIN_SLICE_ROWS)
        for offset in count(0, slice_rows):
            row_count = 0
            for batch in query.slice(offset, slice_rows).collect_batches(chunk_size=batch_rows):
                row_count += batch.height
                yield batch
            if row_count < slice_rows:
                break
    else:
        yield from query.collect_batches(chunk_size=batch_rows, maintain_order=False)
    for file, version in zip(files, versions, strict=True):
        if _get_file_version(file) != version:
            raise SourceError(f"{file} changed while it was read; try again once it is complete")


def _get_file_version(file: Path) -> tuple[int, int, int]:
    status = file.stat()
    return status.st_ino, status.st_size, status.st_mtime_ns


class LocalDataset:
    def __init__(self, budget: MemoryBudget) -> None:
        self._budget = budget
        self._spill_file = SpillFile()
        self._store = _BlockStore(budget.resident_bytes, self._spill_file)
        self._pending_transforms: list[BlockTransform] = []
        self.row_count = 0  #: before any transform

    def append(self, block: pl.DataFrame) -> None:
        self._store.append(block)
        self.row_count += block.height

    def map_blocks(self, transform: BlockTransform, /) -> None:
        self._pending_transforms.append(transform)

    def map_reduce[Summary](
        self,
        summarize: Callable[[pl.DataFrame], Summary],
        merge: Callable[[list[Summary]], Summary],
        /,
    ) -> Summary:
        with closing(self._iterate_blocks()) as current_blocks:
            return next(blocks.reduce_incrementally(map(summarize, current_blocks), merge))

    def close(self) -> None:
        self._store.close()
        self._spill_file.close()

    def _iterate_blocks(self) -> Generator[pl.DataFrame]:
        """Yield the blocks. Pending transforms are applied, and their results replace the store."""
        transforms = self._pending_transforms
        old_store = self._store
        transformed_blocks = blocks.transform_blocks(
            old_store.read_blocks(consume=bool(transforms)), transforms, self._budget.block_bytes
        )
        self._pending_transforms = []
        if not transforms:
            yield from transformed_blocks
            return
        self._store = _BlockStore(self._budget.resident_bytes, self._spill_file)
        with closing(old_store):
            for block in transformed_blocks:
                self._store.append(block)
                yield block


class _Extent(NamedTuple):
    offset: int
    size: int


class _BlockStore:
    """The blocks between two passes. Those beyond `resident_bytes` go to `spill_file`."""

    def __init__(self, resident_bytes: int, spill_file: SpillFile) -> None:
        self._free_bytes = resident_bytes
        self._spill_file = spill_file
        self._resident_blocks: deque[pl.DataFrame] = deque()
        self._extents: list[_Extent] = []

    def append(self, block: pl.DataFrame) -> None:
        block_bytes = int(block.estimated_size())
        self._free_bytes -= block_bytes
        if self._free_bytes >= 0 or block.is_empty():
            self._resident_blocks.append(block)
        else:
            chunks = block.iter_slices(block.height * _SPILL_CHUNK_BYTES // block_bytes + 1)
            self._extents += map(self._spill_file.write, chunks)

    def read_blocks(self, *, consume: bool) -> Iterator[pl.DataFrame]:
        """Yield every block. With `consume`, its memory or disk space is released."""
        for index in range(len(self._resident_blocks)):
            yield self._resident_blocks.popleft() if consume else self._resident_blocks[index]
        for extent in self._extents:
            yield self._spill_file.read(extent, consume=consume)

    def close(self) -> None:
        self._resident_blocks.clear()


class SpillFile:
    """A temporary file of chunks. Reusing consumed extents saves disk space and page cache.

    The file is anonymous and readable only by its owner, so it is removed however the process ends.
    """

    def __init__(self) -> None:
        self._file: IO[bytes] | None = None
        self._free_offsets: defaultdict[int, list[int]] = defaultdict(list)  # by capacity
        self._end_offset = 0

    def write(self, chunk: pl.DataFrame) -> _Extent:
        data = chunk.write_ipc(None).getbuffer()
        extent = self._allocate_extent(len(data))
        directory = os.environ.get("TMPDIR") or tempfile.gettempdir()
        try:
            if self._file is None:
                logger.info("keeping rows on disk, in %s", directory)
                self._file = tempfile.TemporaryFile(dir=directory)  # noqa: SIM115
            self._file.seek(extent.offset)
            self._file.write(data)
            self._file.flush()
        except OSError as error:
            raise ID3Error(
                f"cannot write temporary files in {directory}: {error.strerror}. Free some space, "
                "point TMPDIR at another directory, or raise memory_limit"
            ) from error
        return extent

    def read(self, extent: _Extent, *, consume: bool) -> pl.DataFrame:
        assert self._file is not None
        if consume:
            self._free_offsets[_round_up_capacity(extent.size)].append(extent.offset)
        self._file.seek(extent.offset)
        return pl.read_ipc(self._file.read(extent.size))

    def close(self) -> None:
        if self._file is not None:
            with suppress(OSError):  # a full disk fails the last flush too; the file still closes
                self._file.close()

    def _allocate_extent(self, size: int) -> _Extent:
        capacity = _round_up_capacity(size)
        if self._free_offsets[capacity]:
            return _Extent(self._free_offsets[capacity].pop(), size)
        extent = _Extent(self._end_offset, size)
        self._end_offset += capacity
        return extent


def _round_up_capacity(size: int) -> int:
    """Round up to a power of two, so that chunks of similar sizes can reuse an extent."""
    return 1 << size.bit_length()
