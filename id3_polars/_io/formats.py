"""File formats: detection by extension or magic bytes, decompression, streaming and read errors."""

import csv
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from enum import Enum
from pathlib import PurePath
from typing import Any
lazy import lzma

import polars as pl
from polars.io.plugins import register_io_source
lazy import pyarrow as pa

from id3_polars._core.errors import ID3Error, SourceError
from id3_polars._io.locations import Location
from id3_polars._io.options import format_option_name


class Format(Enum):
    PARQUET = "Parquet"
    IPC = "Arrow IPC"
    CSV = "CSV"
    JSON = "JSON"
    WORKBOOK = "a workbook"

    @property
    def is_columnar(self) -> bool:
        return self in (Format.PARQUET, Format.IPC)


READ_ERRORS = (pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError, UnicodeError)

_COLUMNAR_EXTENSIONS = {
    **dict.fromkeys([".parquet", ".parq", ".pq"], Format.PARQUET),
    **dict.fromkeys([".arrow", ".feather", ".ipc"], Format.IPC),
}
TEXT_EXTENSIONS = {".csv", ".tsv", ".ndjson", ".jsonl"}
#: The data files of table formats. Those that cannot be read raise an error, and are not skipped.
BINARY_EXTENSIONS = {*_COLUMNAR_EXTENSIONS, ".orc", ".avro", ".lance"}

#: Codecs that Parquet uses internally, and with which a text file cannot be read.
_UNSUPPORTED_CODEC_SUFFIXES = {".snappy", ".br", ".brotli", ".deflate", ".lzo"}
_CODEC_SUFFIXES = {".gz", ".gzip", ".zst", ".zstd", ".bz2", ".xz", ".lz4"}
_CODEC_SUFFIXES |= _UNSUPPORTED_CODEC_SUFFIXES
#: Spark ends the names of a Hive table's files with a counter and no extension.
_SPARK_FILE_COUNTER = re.compile(r"\.c\d{3,}")

_FORMAT_SIGNATURES = {
    rb"PAR1.*[\0-\x08]": Format.PARQUET,
    rb"ARROW1\0": Format.IPC,
    rb"PK\x03\x04.*(\[Content_Types\]\.xml|xl/|docProps/|opendocument\.spread)": Format.WORKBOOK,
    rb"\xd0\xcf\x11\xe0": Format.WORKBOOK,
    rb'(\xef\xbb\xbf)?\s*\[?\s*\{\s*"': Format.JSON,
}
_FORMAT_SIGNATURE_BYTES = 4096
_COMPRESSION_SIGNATURES = {
    rb"\x1f\x8b\x08": "gzip",
    rb"\x28\xb5\x2f\xfd": "zstd",
    rb"BZh[1-9](1AY&SY|\x17rE8P)": "bz2",
    rb"\xfd7zXZ\0": "xz",
    rb"\x04\x22\x4d\x18": "lz4",
}
_COMPRESSION_SIGNATURE_BYTES = 10

_DAMAGED_REMEDY = "If it is damaged or still being written, write it again or leave it out"
_COLUMNAR_REMEDY = f"{_DAMAGED_REMEDY}; if it has another format, change its extension"
_REMEDIES = {
    Format.PARQUET: _COLUMNAR_REMEDY,
    Format.IPC: _COLUMNAR_REMEDY,
    Format.CSV: (
        f"Check its rows and quotes, or set {format_option_name('separator')} or "
        f"{format_option_name('skip_rows')}"
    ),
    Format.JSON: "It must hold one JSON object a line, or one array of them",
    Format.WORKBOOK: f"{_DAMAGED_REMEDY}; if it has a password, save it without",
}


def get_extension(path: PurePath) -> str:
    """Return the lower-case extension that names the format: `.csv` for `A.CSV.GZ`."""
    if path.suffix.lower() in _CODEC_SUFFIXES:
        path = path.with_suffix("")
    extension = path.suffix.lower()
    return "" if _SPARK_FILE_COUNTER.fullmatch(extension) else extension


def detect_format(file: Location) -> Format:
    extension = get_extension(file.path)
    if extension in _COLUMNAR_EXTENSIONS:
        return _COLUMNAR_EXTENSIONS[extension]
    with open_decompressed(file) as stream:
        prefix = stream.read(_FORMAT_SIGNATURE_BYTES)
    for signature, file_format in _FORMAT_SIGNATURES.items():
        if re.match(signature, prefix, re.DOTALL):
            return file_format
    # Zero bytes alone may be UTF-16, for which the text reader names the `encoding` option.
    is_binary = (
        extension not in (*TEXT_EXTENSIONS, ".json", ".txt")
        and re.search(rb"[\x01-\x03]", prefix[:64]) is not None
    )
    has_unsupported_codec = file.path.suffix.lower() in _UNSUPPORTED_CODEC_SUFFIXES
    if is_binary or has_unsupported_codec or prefix.startswith(b"ORC\n"):
        raise SourceError(
            f"{file} is not Parquet, an Arrow IPC file, a workbook or text (it starts with "
            f"{prefix[:8]!r}); decompress it, or convert it to one of those formats"
        )
    return Format.JSON if extension in (".ndjson", ".jsonl", ".json") else Format.CSV


def detect_common_format(files: list[Location]) -> Format:
    """Return the format of all the files, from one example of each file-name suffix."""
    examples = {(get_extension(file.path), file.path.suffix): file for file in files}
    formats = {detect_format(file): file for file in examples.values()}
    if len(formats) > 1:
        mixture = " and ".join(f"{key.value} ({file})" for key, file in formats.items())
        raise SourceError(
            f"the source mixes {mixture}; select one format with a glob such as '*.parquet'"
        )
    return next(iter(formats))


def detect_compression(file: Location) -> str | None:
    """Return the codec with which the whole file is compressed, if any."""
    with file.open() as stream:
        return _read_compression(stream)


@contextmanager
def open_decompressed(file: Location) -> Iterator[Any]:
    """Open the file as a pyarrow stream of its decompressed bytes."""
    with file.open() as stream:
        compression = _read_compression(stream)
        stream.seek(0)
        if compression != "xz":
            yield pa.input_stream(stream, compression=compression)
            return
        try:
            with lzma.open(stream) as decompressed:  # pyarrow has no xz codec.
                yield pa.PythonFile(decompressed, "r")
        except (lzma.LZMAError, EOFError) as error:
            raise OSError(str(error)) from error


def _read_compression(stream: Any) -> str | None:
    prefix = stream.read(_COMPRESSION_SIGNATURE_BYTES)
    for signature, compression in _COMPRESSION_SIGNATURES.items():
        if re.match(signature, prefix):
            return compression
    return None


def scan_batches(
    read_batches: Callable[[list[str]], Iterator[pl.DataFrame]], schema: Mapping[str, pl.DataType]
) -> pl.LazyFrame:
    """Return a frame that calls `read_batches` with the columns it needs, on every collect."""

    def generate_batches(
        names: list[str] | None, predicate: pl.Expr | None, row_limit: int | None, _size: int | None
    ) -> Iterator[pl.DataFrame]:
        for batch in read_batches(names or list(schema)):
            batch = batch[:row_limit]
            row_limit = None if row_limit is None else row_limit - batch.height
            batch = batch if predicate is None else batch.filter(predicate)
            yield batch if names is None else batch.select(pl.selectors.by_name(names))
            if row_limit == 0:
                return

    return register_io_source(generate_batches, schema=schema)


@contextmanager
def translate_file_errors(file: Location, file_format: Format) -> Iterator[None]:
    """Raise a failure to read as a SourceError that names `file` and the remedy."""
    try:
        yield
    except ID3Error:
        raise
    except (*READ_ERRORS, ValueError, csv.Error) as error:  # pyarrow raises ValueErrors.
        reason = file.format_error(error)
        remedy = _REMEDIES[file_format]
        mentions_utf8 = "utf8" in reason.lower().replace("-", "")
        is_encoding_error = isinstance(error, UnicodeError) or mentions_utf8
        if is_encoding_error and file_format in (Format.CSV, Format.JSON):
            remedy = f"Save it as UTF-8, or set {format_option_name('encoding')} to its encoding"
        elif isinstance(error, PermissionError | FileNotFoundError):
            remedy = "Check that it exists and that you have permission to read it"
        message = f"cannot read {file} as {file_format.value}: {reason}. {remedy}"
        raise SourceError(message) from get_safe_cause(error, file)


def get_safe_cause(error: BaseException, location: Location) -> BaseException | None:
    """Return `error` as the cause for a traceback, unless it could contain credentials."""
    return error if location.is_local and "://" not in str(error) else None
