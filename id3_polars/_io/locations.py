"""Local paths and URLs behind one interface, and atomic writes to either.

Local paths and HTTP use the standard library. Other URLs use fsspec, and object stores use its
obstore backend. That is the client that Polars embeds, so the same `storage_options` serve for
listing and writing here and for Polars' own scans.
"""

import io
import os
import re
import shutil
import stat
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property
from importlib.util import find_spec
from pathlib import Path, PurePath, PurePosixPath
from tempfile import TemporaryDirectory
from typing import Any, Literal, NamedTuple, Self
from urllib.parse import unquote, urlsplit
from uuid import uuid4
lazy from urllib.request import url2pathname, urlopen

lazy import boto3
lazy import pyarrow as pa
lazy from botocore.exceptions import BotoCoreError
lazy from obstore.auth.boto3 import Boto3CredentialProvider
lazy from obstore.fsspec import FsspecStore

from id3_polars._core.errors import ID3Error, OptionError, SourceError, import_extra
from id3_polars._io.options import StorageOptions

type FileKind = Literal["file", "directory", "other"]

_OBJECT_STORE_SCHEMES = {"s3", "s3a", "gs", "az", "adl", "azure", "abfs", "abfss"}
_HTTP_SCHEMES = {"http", "https"}
_HTTP_TIMEOUT_SECONDS = 60
#: Prefixes of the storage options that Polars accepts and obstore does not.
_POLARS_ONLY_OPTIONS = ("max_retries", "retry_", "file_cache_ttl", "aws_profile")
_SECRET_OPTION_NAME = re.compile("key|secret|token|password|sas|credential", re.IGNORECASE)
#: A password before the host, or the signature of a presigned URL.
_SECRET_IN_URL = re.compile(r"(?<=://)[^/\s:@]*:[^/\s@]*@|\?[^\s\"']*=[^\s\"']*")
_ACCESS_DENIED = re.compile(r"403 Forbidden|401 Unauthorized|AccessDenied")


class DirectoryEntry(NamedTuple):
    location: Location
    is_directory: bool
    is_empty: bool


@dataclass(frozen=True)
class Location:
    """A file or directory. Its text and the errors of its methods contain no credentials."""

    address: str = field(repr=False)
    storage_options: StorageOptions | None = field(default=None, repr=False, compare=False)
    _shared_filesystem: Any = field(default=None, repr=False, compare=False)
    #: The subdirectories of each directory listed so far, shared with derived locations.
    _subdirectories: dict[PurePosixPath, set[str]] = field(
        default_factory=dict, repr=False, compare=False
    )

    @classmethod
    def from_path(cls, path: str | os.PathLike[str], options: StorageOptions | None = None) -> Self:
        if isinstance(path, cls) and options is None:
            return path
        address = os.fspath(path)
        if address.startswith("file://"):
            address = url2pathname(address.removeprefix("file://").removeprefix("localhost"))
        # Unlike Path.expanduser, this accepts a name such as ~$book.csv.
        address = os.path.expanduser(address)  # noqa: PTH111
        return cls(address if "://" in address else address.replace(os.sep, "/"), options)

    def __fspath__(self) -> str:
        return self.address

    def __str__(self) -> str:
        return self.address if self.is_local else self.redact_credentials(self.address)

    def __truediv__(self, name: str) -> Self:
        return self.with_address(f"{self.address.rstrip('/')}/{name}" if self.address else name)

    def with_address(self, address: str) -> Self:
        """Return another location in the same file system, which reuses its client."""
        return replace(self, address=address, _shared_filesystem=self._filesystem)

    @cached_property
    def scheme(self) -> str:
        match = re.match(r"([A-Za-z][\w+.-]+)://", self.address)
        return match[1].lower() if match else ""

    @property
    def is_local(self) -> bool:
        return not self.scheme

    @property
    def is_http(self) -> bool:
        """Whether this is a single file on a web server, which has no directory listing."""
        return self.scheme in _HTTP_SCHEMES

    @property
    def is_object_store(self) -> bool:
        return self.scheme in _OBJECT_STORE_SCHEMES

    @property
    def is_polars_readable(self) -> bool:
        """Whether Polars can scan this address without fsspec."""
        return self.is_local or self.is_http or self.is_object_store

    @cached_property
    def path(self) -> PurePosixPath:
        """The absolute path. In an object store it starts with the bucket."""
        if self.is_http:
            return PurePosixPath(unquote(urlsplit(self.address).path))
        if self.is_local:
            return PurePosixPath(Path(os.path.abspath(self.address)).as_posix())  # noqa: PTH100
        return PurePosixPath(self.address.partition("://")[2])

    @property
    def absolute_address(self) -> str:
        """An address that does not depend on the working directory."""
        return str(self.path) if self.is_local else self.address

    @property
    def resolved_path(self) -> PurePath:
        """The path after following symbolic links."""
        return Path(self.address).resolve() if self.is_local else self.path

    @property
    def parents(self) -> list[Self]:
        if self.is_local:
            return [self.with_address(str(parent)) for parent in self.path.parents]
        parents = [] if self.is_http else self.path.parents[:-1]
        return [self.with_address(f"{self.scheme}://{parent}") for parent in parents]

    @property
    def polars_options(self) -> dict[str, Any] | None:
        """`storage_options` with one spelling of each name, as Polars and obstore take them."""
        if self.is_local or not self.storage_options:
            return None
        options = {name.lower(): value for name, value in self.storage_options.items()}
        if "profile" in options:
            options["aws_profile"] = options.pop("profile")
        return options

    def redact_credentials(self, text: str) -> str:
        for name, value in (self.storage_options or {}).items():
            if _SECRET_OPTION_NAME.search(name) and value:
                text = text.replace(str(value), "***")
        return _SECRET_IN_URL.sub("", text) if "://" in text else text

    def format_error(self, error: BaseException) -> str:
        """Return the first line of an error's message, without credentials."""
        return self.redact_credentials(str(error)).partition("\n")[0].rstrip(".")

    def get_kind(self) -> FileKind | None:
        """Return the type of the file, or None if it does not exist."""
        if self.is_http:
            return "file"
        try:
            if self.is_local:
                mode = Path(self.address).stat().st_mode
                if stat.S_ISDIR(mode):
                    return "directory"
                return "file" if stat.S_ISREG(mode) else "other"
            if self.is_object_store and (self.address.endswith("/") or len(self.path.parts) == 1):
                return "directory" if self.list_entries() else None
            with self._translate_client_errors():
                is_directory = self._filesystem.info(self._fsspec_path)["type"] == "directory"
            return "directory" if is_directory else "file"
        except FileNotFoundError, NotADirectoryError:
            return None

    def has_subdirectory(self, name: str) -> bool:
        """Whether the subdirectory exists and may be listed. No request follows a listing."""
        if self.path in self._subdirectories:
            return name in self._subdirectories[self.path]
        try:
            return (self / f"{name}/").get_kind() == "directory"
        except PermissionError:  # A user may read files below a directory that they cannot list.
            return False

    def list_entries(self) -> list[DirectoryEntry]:
        entries = self._list_local_entries() if self.is_local else self._list_remote_entries()
        self._subdirectories[self.path] = {
            entry.location.path.name for entry in entries if entry.is_directory
        }
        return entries

    @contextmanager
    def open(self) -> Iterator[Any]:
        """Open the file as a seekable pyarrow stream."""
        with self._translate_client_errors():
            if self.is_local:  # pyarrow's threads read an OSFile without the GIL.
                stream = pa.OSFile(self.address)
            elif self.is_http:
                stream = pa.BufferReader(self._http_body)
            else:
                stream = pa.PythonFile(self._filesystem.open(self._fsspec_path, "rb"), "r")
            with stream:
                yield stream

    def read_bytes(self) -> bytes:
        if self.is_local:
            return Path(self.address).read_bytes()
        with self._translate_client_errors():
            if self.is_http:
                return self._http_body
            return bytes(self._filesystem.cat_file(self._fsspec_path))

    def upload_file(self, local_path: Path) -> None:
        """Copy a local file to this URL. An object store shows it only once it is complete."""
        if self.is_http:
            raise io.UnsupportedOperation("an HTTP URL is read-only")
        with self._translate_client_errors():
            self._filesystem.put_file(str(local_path), self._fsspec_path)

    def open_aws_session(self) -> Any:
        """Return a boto3 session with credentials from a profile or SSO, as Polars would use.

        The result is None if `storage_options` has its own credentials, or boto3 finds none.
        """
        options = self.polars_options or {}
        has_credentials = any(re.search("access_key|skip_signature", name) for name in options)
        if has_credentials or self.scheme not in ("s3", "s3a"):
            return None
        profile = options.get("aws_profile")
        if profile is not None:
            import_extra("boto3", "aws")
        elif not find_spec("boto3"):
            return None
        try:
            session = boto3.Session(profile_name=profile)
            return None if session.get_credentials() is None else session
        except BotoCoreError as error:
            raise OptionError(
                f"cannot get AWS credentials for {self}: {self.format_error(error)}. "
                "Check the profile in `storage_options` or in AWS_PROFILE"
            ) from None

    def _list_local_entries(self) -> list[DirectoryEntry]:
        with os.scandir(self.address or ".") as entries:
            # A broken link counts as a file, so that reading it fails and no rows are lost.
            return [
                DirectoryEntry(
                    self / entry.name,
                    is_directory=entry.is_dir(),
                    is_empty=entry.is_file() and entry.stat().st_size == 0,
                )
                for entry in entries
            ]

    def _list_remote_entries(self) -> list[DirectoryEntry]:
        with self._translate_client_errors():
            listing = self._filesystem.ls(self._fsspec_path, detail=True)
        return [
            DirectoryEntry(
                self / PurePosixPath(item["name"]).name,
                is_directory=item["type"] == "directory",
                is_empty=item["size"] == 0,
            )
            for item in listing
            # Some tools store an empty object for the directory itself.
            if PurePosixPath(item["name"]) != PurePosixPath(self._fsspec_path)
        ]

    @property
    def _fsspec_path(self) -> str:
        if self.is_object_store:
            return str(self.path)
        return str(self._filesystem._strip_protocol(self.address))

    @cached_property
    def _http_body(self) -> bytes:
        with urlopen(self.address, timeout=_HTTP_TIMEOUT_SECONDS) as response:
            return bytes(response.read())

    @cached_property
    def _filesystem(self) -> Any:
        if self._shared_filesystem is not None or self.is_local or self.is_http:
            return self._shared_filesystem
        fsspec = import_extra("fsspec", "cloud")
        if self.is_object_store:
            return self._open_object_store()
        try:
            filesystem, _ = fsspec.url_to_fs(self.address, **(self.storage_options or {}))
        except (ValueError, ImportError) as error:
            raise SourceError(
                f"cannot open {self}: {self.format_error(error)}. "
                f"Check the scheme {self.scheme!r}, and install its fsspec package"
            ) from None
        return filesystem

    def _open_object_store(self) -> Any:
        import_extra("obstore", "cloud")
        options = self.polars_options or {}
        config = {
            name: value
            for name, value in options.items()
            if not name.startswith(_POLARS_ONLY_OPTIONS)
        }
        arguments: dict[str, Any] = {"config": config, "client_options": {"allow_http": True}}
        if "max_retries" in options:
            arguments["retry_config"] = {"max_retries": int(options["max_retries"])}
        if (session := self.open_aws_session()) is not None:
            provider = Boto3CredentialProvider(session)
            if any("region" in name for name in options):
                provider.config = {}  # obstore rejects a second region, here the profile's.
            arguments["credential_provider"] = provider
        return FsspecStore(self.scheme, skip_instance_cache=True, **arguments)  # type: ignore[call-overload]

    @contextmanager
    def _translate_client_errors(self) -> Iterator[None]:
        """Raise a client's error as an OSError, with no cause that could contain credentials."""
        try:
            yield
        except Exception as error:
            is_client_error = type(error).__module__.startswith(("obstore", "botocore", "http"))
            if self.is_local or not (is_client_error or isinstance(error, OSError)):
                raise
            if isinstance(error, FileNotFoundError):
                raise FileNotFoundError(2, "No such file or bucket") from None
            if isinstance(error, PermissionError) or _ACCESS_DENIED.search(str(error)):
                raise PermissionError(self.format_error(error)) from None
            raise OSError(self.format_error(error)) from None


@contextmanager
def write_atomically(
    path: str | os.PathLike[str], storage_options: StorageOptions | None = None
) -> Iterator[Path]:
    """Yield a temporary local path, whose file replaces `path` if the block raises no error."""
    destination = Location.from_path(path, storage_options)
    write_file = _write_and_rename if destination.is_local else _write_and_upload
    try:
        with write_file(destination) as temporary_path:
            yield temporary_path
    except OSError as error:
        remedy = "Check the URL and the credentials"
        if destination.is_local:
            remedy = "Check the directory and its free space"
        raise ID3Error(
            f"cannot write {destination}: {error.strerror or error}. {remedy}; "
            "any earlier file of that name is unchanged"
        ) from error


@contextmanager
def _write_and_upload(destination: Location) -> Iterator[Path]:
    with TemporaryDirectory() as directory:
        temporary_path = Path(directory, "upload")
        yield temporary_path
        destination.upload_file(temporary_path)


@contextmanager
def _write_and_rename(destination: Location) -> Iterator[Path]:
    final_path = Path(destination.address).resolve()  # A symbolic link must remain a link.
    if final_path.exists() and not final_path.is_file():
        raise ID3Error(f"cannot write {destination}: it is not a regular file; give a file name")
    temporary_path = final_path.with_name(f".{uuid4().hex}.tmp")
    try:
        temporary_path.touch()
        if final_path.exists():
            shutil.copymode(final_path, temporary_path)
        yield temporary_path
        with temporary_path.open("rb+") as stream:
            os.fsync(stream.fileno())
        temporary_path.replace(final_path)
    finally:
        if temporary_path.exists():
            temporary_path.unlink()
