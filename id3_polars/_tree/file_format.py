"""The file that holds a model of any kind: a Parquet table, with a JSON header in its footer.

A damaged Parquet file can abort the process inside Polars. So the footer also has a digest of every
other byte of the file, which is located and verified before anything is parsed.

Version 1 held only trees, and its checksum is of the decoded values. Version 2 added rule sets and
the digest. Version 3 added the operators `<`, `>=` and those with "or null".
"""

import json
from collections.abc import Callable, Iterator, Mapping
from hashlib import blake2b
from io import BytesIO
from typing import Any

import polars as pl
from polars.exceptions import PanicException, PolarsError
lazy import pyarrow as pa
lazy import pyarrow.parquet as pq

from id3_polars._core.dtypes import to_ordinals
from id3_polars._core.errors import ID3Error, ModelFileError
from id3_polars._rules.conditions import OP
from id3_polars._tree.model import SHAPE

FORMAT_VERSION = 3
type Header = dict[str, Any]

_HEADER_KEY = "id3_polars"
_DIGEST_KEY = "id3_polars.file_digest"
_DIGEST_LENGTH = 32
# The key, then Thrift's start of a string of that length. JSON escapes \x18, so no header has this.
_DIGEST_PREFIX = _DIGEST_KEY.encode() + bytes([0x18, _DIGEST_LENGTH])
_VERSION_1_CHECKSUM_KEY = b"id3_polars.checksum"


def serialize_model(kind: str, header: Header, table: pl.DataFrame) -> bytes:
    text = json.dumps({"format_version": FORMAT_VERSION, "kind": kind} | header)
    buffer = BytesIO()
    table.write_parquet(buffer, metadata={_HEADER_KEY: text, _DIGEST_KEY: "0" * _DIGEST_LENGTH})
    return _insert_digest(buffer.getvalue())


def deserialize_model[Model](
    content: bytes, name: str, readers: Mapping[str, Callable[[Header, pl.DataFrame], Model]]
) -> Model:
    """Verify a file, and pass its header and table to the reader for its kind of model."""
    read_file = _read_with_digest if _DIGEST_PREFIX in content else _read_version_1
    try:
        header, table = read_file(content, name)
        if header["kind"] not in readers:
            raise ModelFileError(
                f"{name} holds a model of the kind {header['kind']!r}; upgrade id3-polars"
            )
        return readers[header["kind"]](header, table)
    except ID3Error:
        raise
    except (PolarsError, PanicException, OSError, ValueError, KeyError, TypeError) as error:
        raise _build_damaged_error(name) from error


def _insert_digest(content: bytes) -> bytes:
    """Replace the digest in a file with that of its other bytes."""
    start = content.rindex(_DIGEST_PREFIX) + len(_DIGEST_PREFIX)
    before = content[:start]
    after = content[start + _DIGEST_LENGTH :]
    digest = blake2b(before + after, digest_size=_DIGEST_LENGTH // 2)
    return before + digest.hexdigest().encode() + after


def _read_with_digest(content: bytes, name: str) -> tuple[Header, pl.DataFrame]:
    if _insert_digest(content) != content:
        is_complete = content.endswith(b"PAR1")
        raise _build_modified_error(name) if is_complete else _build_damaged_error(name)
    header = _parse_header(pl.read_parquet_metadata(BytesIO(content))[_HEADER_KEY], name)
    return header, pl.read_parquet(content)


def _parse_header(text: str | bytes, name: str) -> Header:
    header: Header = json.loads(text)
    if header["format_version"] > FORMAT_VERSION:
        raise ModelFileError(
            f"{name} has model format {header['format_version']}, and this release reads up "
            f"to {FORMAT_VERSION}; upgrade id3-polars"
        )
    return header


def _build_modified_error(name: str) -> ModelFileError:
    return ModelFileError(f"{name} is inconsistent: it changed after it was saved; save it again")


def _build_damaged_error(name: str) -> ModelFileError:
    return ModelFileError(
        f"{name} is truncated, damaged or not a saved model; restore it or save it again"
    )


def _read_version_1(content: bytes, name: str) -> tuple[Header, pl.DataFrame]:
    """Read a file that cannot be verified before it is decoded.

    PyArrow decodes it, since it raises for damage on which Polars aborts.
    """
    try:
        file = pq.ParquetFile(pa.BufferReader(content))
        footer = file.metadata.metadata or {}
        if (text := footer.get(_HEADER_KEY.encode())) is None:
            raise ModelFileError(
                f"{name} is a Parquet file, but not a model; pass a file that Tree.save wrote"
            )
        header = _parse_header(text, name)
        if header["format_version"] != 1:
            raise _build_modified_error(name)
        decoded = file.read(use_threads=False)
        decoded.validate(full=True)
    except pa.ArrowException as error:
        raise _build_damaged_error(name) from error
    table = pl.DataFrame(decoded.replace_schema_metadata())  # Polars panics if that is not UTF-8
    if _compute_version_1_checksum(text, table).encode() != footer[_VERSION_1_CHECKSUM_KEY]:
        raise _build_modified_error(name)
    table.select(*SHAPE).cast({"op": OP}).match_to_schema(SHAPE)  # the checksum omits dtypes
    added_fields = {
        "kind": "tree",
        "features": [feature | {"has_nulls": None} for feature in header["features"]],
        "class_weights": None,
        "weighted": table["support"].dtype.is_float(),  # integer weights were not recorded
    }
    return header | added_fields, table


def _compute_version_1_checksum(header: bytes, table: pl.DataFrame) -> str:
    """Hash the values, independently of their Parquet encoding."""
    digest = blake2b(header, digest_size=16)
    for series in table:
        digest.update(series.name.encode())
        for chunk in _encode_series(series):
            digest.update(chunk)
    return digest.hexdigest()


def _encode_series(series: pl.Series) -> Iterator[bytes]:
    if series.dtype == pl.List:
        yield from _encode_series(series.list.len())
        yield from _encode_series(series.drop_nulls().explode(empty_as_null=False))
    elif series.dtype == pl.Struct:
        for field in series.struct.unnest():
            yield from _encode_series(field)
    elif series.dtype == pl.String:
        yield series.fill_null("\1").str.join("\0").item().encode()
    else:
        ordinals = to_ordinals(series) if series.dtype.is_float() else series
        integers = ordinals.cast(pl.Int64).fill_null(-1).rechunk().to_arrow()
        yield integers.buffers()[1].slice(8 * integers.offset, 8 * len(integers)).to_pybytes()
