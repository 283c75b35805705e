"""Expansion of a path, URL, glob, directory or list of them into data files.

Paths are expanded here and not by Polars, so that a directory and a glob over it select the same
files, and so that every file that is not read can be reported.
"""

import os
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from fnmatch import fnmatchcase
from itertools import takewhile
from pathlib import Path, PurePath
from typing import Any, NamedTuple

import polars as pl

from id3_polars._core.columns import format_names
from id3_polars._core.errors import SourceError, warn_user
from id3_polars._io.file_schemas import read_file_schemas
from id3_polars._io.formats import (
    BINARY_EXTENSIONS,
    READ_ERRORS,
    TEXT_EXTENSIONS,
    Format,
    detect_common_format,
    detect_format,
    get_extension,
    get_safe_cause,
    translate_file_errors,
)
from id3_polars._io.locations import DirectoryEntry, Location
from id3_polars._io.options import ColumnProjection, FileSource
from id3_polars._io.table_formats import detect_table_format, reject_table_files

_DATA_EXTENSIONS = {"", *TEXT_EXTENSIONS, *BINARY_EXTENSIONS}
#: Documentation, code and checksums, which are skipped without a warning.
_NON_DATA_EXTENSIONS = {
    *(".md", ".rst", ".html", ".pdf", ".png", ".jpg", ".svg", ".dot"),
    *(".py", ".ipynb", ".sh", ".sql", ".yaml", ".yml", ".toml"),
    *(".crc", ".md5", ".sha256"),
}
_NON_DATA_STEMS = {"readme", "license", "notice"}


class _FileListing(NamedTuple):
    data_files: list[Location]
    skipped_files: list[Location]  #: may hold rows, but have no data extension


def parse_locations(source: object) -> list[Location]:
    """List the paths, globs and URLs of a source. An in-memory source has none."""
    if isinstance(source, FileSource):
        return source.paths
    items: Sequence[Any] = source if isinstance(source, list | tuple) else [source]
    if all(isinstance(item, str | os.PathLike) for item in items):
        return [Location.from_path(item) for item in items]
    return []


def discover_data_files(locations: list[Location]) -> tuple[list[Location], Format]:
    """Return the files to scan and their format, and warn about the files that are skipped."""
    files, skipped_files = _list_files(locations)
    reject_table_files(files)
    file_format = detect_common_format(files)
    if skipped_files:
        warn_user(
            f"skipped {_format_files(skipped_files)}: in a directory, only files with a data "
            "extension are read. Pass a glob or a list that selects the files to read"
        )
    return files, file_format


def list_data_files(locations: list[Location]) -> list[Location]:
    """List the data files at these locations, in the order of their rows."""
    return _list_files(locations).data_files


def list_local_files(source: object) -> list[Path]:
    """List the local files that a source reads, except those of a Delta or Iceberg table."""
    locations = [
        location
        for location in parse_locations(source)
        if location.is_local and not detect_table_format(location)
    ]
    return [Path(file.address) for file in list_data_files(locations)]


def detect_source_format(source: object) -> Format | None:
    """Return the format of the source's first file, or None for a frame or a table format."""
    locations = parse_locations(source)[:1]
    if not locations or detect_table_format(locations[0]):
        return None
    return detect_format(list_data_files(locations)[0])


def is_text_source(source: object) -> bool:
    """Whether the source stores its cells as text, with no dtypes."""
    file_format = detect_source_format(source)
    return file_format is not None and not file_format.is_columnar


def is_input_path(locations: list[Location], file: Location) -> bool:
    """Whether these directories or globs would select `file` if it were written."""
    if _is_hidden(file.path.name):
        return False
    path = file.resolved_path
    for location in locations:
        if location.scheme != file.scheme:
            continue
        pattern = str(location.resolved_path)
        is_in_directory = path.is_relative_to(pattern) and _is_data_file(path)
        if is_in_directory or path.match(pattern) or path.match(pattern.replace("**/", "")):
            return True
    return False


@contextmanager
def translate_read_errors(source: object) -> Iterator[None]:
    """Raise a failure to read `source` as a SourceError that names the file at fault."""
    try:
        yield
    except READ_ERRORS as error:
        locations = parse_locations(source)
        if not locations and not isinstance(source, pl.LazyFrame):
            raise  # The rows are in memory, so this is not a read error.
        with suppress(OSError):
            _validate_columnar_files(source)
        location = locations[0] if locations else Location("")
        remedy = "Check that Polars can collect it, and that its files are complete and unchanged"
        if not location.is_local:
            remedy = "Check the URL, and the credentials and region in `storage_options`"
        name = location if len(locations) == 1 else "the source"
        message = f"cannot read {name}: {location.format_error(error)}. {remedy}"
        raise SourceError(message) from get_safe_cause(error, location)


def _validate_columnar_files(source: object) -> None:
    """Read each file separately, because Polars rarely names the one that it failed on."""
    no_columns = ColumnProjection(infer=(), keep_others=False)
    for file in map(Location.from_path, list_local_files(source)):
        file_format = detect_format(file)
        if not file_format.is_columnar:
            continue  # `scan` has already parsed it completely.
        (schema,) = read_file_schemas([file], file_format, no_columns)
        if schema.needs_pyarrow:
            continue  # That reader names the file itself.
        scan_file = pl.scan_ipc if file_format is Format.IPC else pl.scan_parquet
        with translate_file_errors(file, file_format):
            for _ in scan_file(file.address, glob=False).collect_batches():
                pass


def _list_files(locations: list[Location]) -> _FileListing:
    listings = [_expand_location(location, is_in_list=len(locations) > 1) for location in locations]
    files = [file for listing in listings for file in listing.data_files]
    counts = Counter(file.absolute_address for file in files)
    if len(counts) < len(files):
        duplicate = Location(counts.most_common(1)[0][0])
        raise SourceError(f"the source names {duplicate} twice; list it once")
    skipped_files = [
        file
        for listing in listings
        for file in listing.skipped_files
        if file.absolute_address not in counts
    ]
    return _FileListing(files, skipped_files)


def _expand_location(location: Location, *, is_in_list: bool) -> _FileListing:
    if not location.address:
        raise SourceError("the path is empty; name a file, a directory or a glob")
    kind = location.get_kind()
    if kind == "file":
        return _FileListing([location], [])
    if kind == "directory":
        matches = list(_match_pattern_parts(location, []))
    elif kind is not None:
        raise SourceError(f"{location} can be read only once; save it to a file first")
    elif _has_wildcard(location.address):
        # Brackets are more often part of a name than a character class.
        matches = _match_glob(location, literal_brackets=True)
        matches = matches or _match_glob(location, literal_brackets=False)
    elif is_in_list and "/" not in location.address and not location.path.suffix:
        raise SourceError(
            f"source is a list of strings, which is read as file paths, and {location.address!r} "
            "was not found. To predict one row, pass a dict of column names to values"
        )
    else:
        raise SourceError(f"{location} does not exist; check the path and the working directory")
    data_files = set()
    skipped_files = set()
    for entry, is_extension_named in matches:
        if entry.is_empty:
            continue
        if is_extension_named or _is_data_file(entry.location.path):
            data_files.add(entry.location)
        elif not _is_non_data_file(entry.location.path):
            skipped_files.add(entry.location)
    listing = _FileListing(sorted(data_files, key=os.fspath), sorted(skipped_files, key=os.fspath))
    if not data_files:
        remedy = "check the path and the file extensions"
        if skipped_files:
            remedy = f"to read {_format_files(listing.skipped_files)}, name the extension in a glob"
        raise SourceError(f"found no data files at {location}; {remedy}")
    return listing


class _Match(NamedTuple):
    entry: DirectoryEntry
    is_extension_named: bool  #: by the glob, so that the file is read whatever its extension


def _match_glob(pattern: Location, *, literal_brackets: bool) -> list[_Match]:
    parts = pattern.address.rstrip("/").split("/")
    wildcards = "*?" if literal_brackets else "*?["
    root_parts = list(takewhile(lambda part: not _has_wildcard(part, wildcards), parts))
    pattern_parts = parts[len(root_parts) :]
    if literal_brackets:
        pattern_parts = [part.replace("[", "[[]") for part in pattern_parts]
    root = pattern.with_address("".join(f"{part}/" for part in root_parts))
    if not pattern_parts or root.get_kind() != "directory":
        return []
    return list(_match_pattern_parts(root, pattern_parts))


def _match_pattern_parts(directory: Location, parts: list[str]) -> Iterator[_Match]:
    """Yield the files below `directory` that match `parts`, or all of them if there are none."""
    entries = [
        entry for entry in directory.list_entries() if not _is_hidden(entry.location.path.name)
    ]
    if parts in ([], ["**"]):
        for entry in entries:
            if entry.is_directory:
                yield from _match_pattern_parts(entry.location, [])
            else:
                yield _Match(entry, is_extension_named=False)
        return
    part, *remaining_parts = parts
    if part == "**":
        yield from _match_pattern_parts(directory, remaining_parts)
    for entry in entries:
        if not fnmatchcase(entry.location.path.name, part):
            continue
        if entry.is_directory:
            yield from _match_pattern_parts(
                entry.location, parts if part == "**" else remaining_parts
            )
        elif not remaining_parts:
            yield _Match(entry, is_extension_named=not part.endswith("*"))


def _has_wildcard(text: str, wildcards: str = "*?[") -> bool:
    return any(wildcard in text for wildcard in wildcards)


def _is_hidden(name: str) -> bool:
    """Match `_SUCCESS`, `_temporary` and `.crc` files, but not a partition such as `_id=1`."""
    return name.startswith((".", "_", "~$")) and "=" not in name


def _is_data_file(path: PurePath) -> bool:
    extension = get_extension(path)
    if extension == ".json":  # Other JSON files are more often manifests than Spark's output.
        return path.name.startswith("part-")
    return extension in _DATA_EXTENSIONS and path.name.lower() not in _NON_DATA_STEMS


def _is_non_data_file(path: PurePath) -> bool:
    return get_extension(path) in _NON_DATA_EXTENSIONS or path.stem.lower() in _NON_DATA_STEMS


def _format_files(files: list[Location]) -> str:
    return format_names([str(file) for file in files])
