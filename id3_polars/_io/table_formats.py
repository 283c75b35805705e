"""Table formats, in which a log or a catalog decides which files are live.

Their directories also hold deleted, superseded and uncommitted rows, so they are never scanned as
plain files. Delta and Iceberg tables are read through their logs, and the others are rejected.
To add a format, add a `TableFormat` and its marker to `detect_table_format`.
"""

import os
import re
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import polars as pl

from id3_polars._core.errors import SourceError, import_extra
from id3_polars._io.formats import BINARY_EXTENSIONS, get_extension
from id3_polars._io.locations import Location


class TableFormat(NamedTuple):
    name: str
    remedy: str  #: how to read the live rows
    can_store_text: bool = False  #: whether a CSV or JSON file can be one of its data files


_PASS_SPARK_FRAME = "pass the Spark DataFrame from spark.read.{}"

_DELTA = TableFormat("Delta", "pass that directory alone, and only the live rows are read")
_ICEBERG = TableFormat(
    "Iceberg", "pass its current .metadata.json file, and only the live rows are read"
)
_HUDI = TableFormat("Hudi", _PASS_SPARK_FRAME.format('format("hudi").load(path)'))
_PAIMON = TableFormat(
    "Paimon", _PASS_SPARK_FRAME.format('format("paimon").load(path)'), can_store_text=True
)
_SPARK_STREAMING = TableFormat(
    "Spark Structured Streaming", _PASS_SPARK_FRAME.format("load(path)"), can_store_text=True
)
_DATABRICKS = TableFormat(
    "Databricks transactional commit",
    _PASS_SPARK_FRAME.format("load(path) on Databricks"),
    can_store_text=True,
)
_HIVE_ACID = TableFormat(
    "Hive ACID", "export it from Hive with INSERT OVERWRITE DIRECTORY", can_store_text=True
)
_LANCE = TableFormat("Lance", "pass lance.dataset(path).to_table()")
_DUCKLAKE = TableFormat(
    "DuckLake", 'attach its catalog in DuckDB, and pass duckdb.sql("FROM catalog.table")'
)

_ICEBERG_METADATA_FILE = re.compile(r"v?(\d+)\b.*\.metadata\.json(\.gz)?")
_HIVE_ACID_DIRECTORY = re.compile(r"(base|(delete_)?delta_\d{7})_\d{7}(_\w+)?")
_DUCKLAKE_FILE = re.compile(r"ducklake-[0-9a-f]{8}-[0-9a-f-]{27}.*")
_DATABRICKS_TRANSACTION = re.compile(r"part-\d+-tid-(\d+)-")

#: PyIceberg's name for each storage option, by Polars' name without the provider's prefix.
_ICEBERG_S3_PROPERTIES = {
    "access_key_id": "s3.access-key-id",
    "secret_access_key": "s3.secret-access-key",
    "session_token": "s3.session-token",
    "region": "s3.region",
    "endpoint": "s3.endpoint",
    "endpoint_url": "s3.endpoint",
}
_ICEBERG_AZURE_PROPERTIES = {
    "account_name": "adls.account-name",
    "account_key": "adls.account-key",
    "sas_key": "adls.sas-token",
    "tenant_id": "adls.tenant-id",
    "client_id": "adls.client-id",
    "client_secret": "adls.client-secret",
}


def detect_table_format(location: Location) -> TableFormat | None:
    """Return the format of the table whose directory, or Iceberg metadata file, is `location`."""
    if _ICEBERG_METADATA_FILE.fullmatch(location.path.name):
        return _ICEBERG
    if location.is_http or "*" in location.address:
        return None
    if location.has_subdirectory("_delta_log"):
        return _DELTA
    if _list_iceberg_versions(location):
        return _ICEBERG
    if location.has_subdirectory(".hoodie"):
        return _HUDI
    if location.has_subdirectory("_spark_metadata"):
        return _SPARK_STREAMING
    if _contains_file(location, "snapshot", r"snapshot-\d+") and location.has_subdirectory(
        "schema"
    ):
        return _PAIMON
    if _contains_file(location, "_versions", r"\d+\.manifest"):
        return _LANCE
    return None


def scan_table(location: Location, table_format: TableFormat) -> pl.LazyFrame:
    """Scan the live rows of a Delta or Iceberg table, and reject any other."""
    if table_format is _DELTA:
        import_extra("deltalake", "delta")
        scan_log: Any = pl.scan_delta
        options = _build_delta_options(location)
    elif table_format is _ICEBERG:
        import_extra("pyiceberg", "iceberg")
        scan_log = pl.scan_iceberg
        options = _build_iceberg_options(location)
        if not _ICEBERG_METADATA_FILE.fullmatch(location.path.name):
            location = _find_current_metadata(location)
    else:
        raise _build_table_error(location, table_format)
    try:
        frame: pl.LazyFrame = scan_log(location.absolute_address, storage_options=options or None)
        frame.collect_schema()
    except Exception as error:  # Each client has its own exception classes.
        raise SourceError(
            f"cannot read the {table_format.name} table {location}: {location.format_error(error)}"
        ) from None
    return frame


def reject_table_files(files: list[Location]) -> None:
    """Raise a SourceError if a file belongs to a table, whose log alone knows the live rows."""
    files_by_directory = defaultdict(list)
    for file in files:
        if _DUCKLAKE_FILE.fullmatch(file.path.name):
            raise _build_table_error(file.parents[0], _DUCKLAKE)
        if not file.is_http:
            files_by_directory[file.path.parent].append(file)
    # The directories above the files, and whether all the files below each are text.
    ancestors: dict[Location, bool] = {}
    for siblings in files_by_directory.values():
        _reject_databricks_transactions(siblings)
        extensions = {get_extension(file.path) for file in siblings}
        is_text = extensions.isdisjoint({"", *BINARY_EXTENSIONS})
        example = siblings[0]
        parents = example.parents
        if example.is_local and example.resolved_path != example.path:
            # A symbolic link may lead into a table from outside it.
            parents += example.with_address(str(example.resolved_path)).parents
        for parent in parents:
            if _HIVE_ACID_DIRECTORY.fullmatch(parent.path.name) and parent.parents:
                raise _build_table_error(parent.parents[0], _HIVE_ACID)
            ancestors[parent] = is_text and ancestors.get(parent, True)
    with ThreadPoolExecutor() as executor:  # In an object store, each probe is a request.
        map_directories = map if files[0].is_local else executor.map
        table_formats = list(map_directories(detect_table_format, ancestors))
    for (directory, is_text), table_format in zip(ancestors.items(), table_formats, strict=True):
        if table_format and (table_format.can_store_text or not is_text):
            raise _build_table_error(directory, table_format)


def _reject_databricks_transactions(siblings: list[Location]) -> None:
    """Accept the files of one committed transaction. A later one may have replaced an earlier."""
    matches = (_DATABRICKS_TRANSACTION.match(file.path.name) for file in siblings)
    transactions = {match[1] for match in matches if match}
    if not transactions:
        return
    directory = siblings[0].parents[0]
    names = {entry.location.path.name for entry in directory.list_entries()}
    committed = {key for key in transactions if f"_committed_{key}" in names}
    uncommitted = {key for key in transactions - committed if f"_started_{key}" in names}
    if uncommitted or (committed and len(transactions) > 1):
        raise _build_table_error(directory, _DATABRICKS)


def _build_table_error(directory: Location, table_format: TableFormat) -> SourceError:
    return SourceError(
        f"the source names files of the {table_format.name} table {directory}, which may hold "
        f"deleted rows or uncommitted ones; {table_format.remedy}"
    )


def _list_subdirectory(directory: Location, name: str) -> list[Location]:
    if not directory.has_subdirectory(name):
        return []
    try:
        return [entry.location for entry in (directory / name).list_entries()]
    except PermissionError:  # It may be an unrelated directory above the source.
        return []


def _contains_file(directory: Location, subdirectory_name: str, pattern: str) -> bool:
    files = _list_subdirectory(directory, subdirectory_name)
    return any(re.fullmatch(pattern, file.path.name) for file in files)


def _list_iceberg_versions(table: Location) -> dict[Location, int]:
    """Return the version number of each metadata file."""
    return {
        file: int(match[1])
        for file in _list_subdirectory(table, "metadata")
        if (match := _ICEBERG_METADATA_FILE.fullmatch(file.path.name))
    }


def _find_current_metadata(table: Location) -> Location:
    """Return the file that the version hint names. The latest one may be a failed commit's."""
    hint_file = table / "metadata/version-hint.text"
    problem = "it has no metadata/version-hint.text"
    if hint_file.get_kind() == "file":
        # The hint is a version number, or a file name with or without its extension.
        hint = hint_file.read_bytes().decode(errors="replace").strip()
        candidates = [
            file
            for file, version in _list_iceberg_versions(table).items()
            if (hint.isdecimal() and version == int(hint))
            or file.path.name in (hint, f"{hint}.metadata.json")
        ]
        if len(candidates) == 1:
            return candidates[0]
        problem = f"version-hint.text holds {hint[:80]!r}, which matches {len(candidates)} files"
    raise SourceError(
        f"only its catalog knows the current version of the Iceberg table {table}: {problem}. "
        "Pass the path of the current .metadata.json file (`metadata_location` in the catalog), "
        "or polars.scan_iceberg(catalog.load_table(name))"
    )


def _resolve_aws_profile(location: Location) -> dict[str, Any]:
    """Return the storage options with credentials in place of a profile, which log readers lack."""
    options = location.polars_options or {}
    if options.pop("aws_profile", None) and (session := location.open_aws_session()):
        credentials = session.get_credentials().get_frozen_credentials()
        options["aws_access_key_id"] = credentials.access_key
        options["aws_secret_access_key"] = credentials.secret_key
        if credentials.token:
            options["aws_session_token"] = credentials.token
        if session.region_name and not any("region" in name for name in options):
            options["aws_region"] = session.region_name
    return options


def _build_delta_options(location: Location) -> dict[str, Any]:
    options = _resolve_aws_profile(location)
    if any(str(value).startswith("http:") for value in options.values()):
        options.setdefault("allow_http", "true")  # Polars does the same for its own scans.
    return options


def _build_iceberg_options(location: Location) -> dict[str, Any]:
    """Rename the options for PyIceberg. Polars translates them back to read the data files."""
    is_s3 = location.scheme in ("s3", "s3a")
    property_names = _ICEBERG_S3_PROPERTIES if is_s3 else _ICEBERG_AZURE_PROPERTIES
    properties = {
        property_names.get(re.sub("^(aws|azure_storage|azure)_", "", name), name): value
        for name, value in _resolve_aws_profile(location).items()
    }
    if "s3.endpoint" in properties:
        # With no region, PyIceberg asks AWS for that of a bucket that is not there.
        properties.setdefault("s3.region", os.environ.get("AWS_REGION", "us-east-1"))
    return properties
