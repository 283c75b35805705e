"""The options for reading a source, and the columns that a caller requests from it."""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import polars as pl

from id3_polars._core.columns import resolve_column_name
from id3_polars._core.errors import OptionError
lazy from id3_polars._io.locations import Location

type StorageOptions = Mapping[str, Any]

#: Parsed text up to this size is kept, so that it is parsed once; a fit sets its own limit.
_DEFAULT_CACHED_BYTES = 2**29
#: Double quotes enclose cells, and a stray one that would merge rows is an error.
AUTO_QUOTE = "auto"
_QUOTE_CHARACTERS = "\"'`~$%#@*"


def format_option_name(name: str) -> str:
    """Format the name of an option for users of both Python and the command line."""
    return f"`{name}` of id3.scan (--{name.replace('_', '-')})"


@dataclass(frozen=True)
class ReadOptions:
    """The options of `scan`, checked once; None means that the value is detected."""

    separator: str | None = None
    encoding: str | None = None
    skip_rows: int | None = None
    has_header: bool | None = None
    sheet: str | int | None = None
    decimal_comma: bool | None = None
    null_values: Sequence[str] | None = None
    date_format: str | None = None
    quote_char: str | None = AUTO_QUOTE  #: None makes quotes ordinary characters
    column_names: Sequence[str] | None = None

    def __post_init__(self) -> None:
        if self.separator == r"\t":  # A tab is hard to type in a shell.
            object.__setattr__(self, "separator", "\t")
        if self.quote_char == "":  # The command line has no None.
            object.__setattr__(self, "quote_char", None)
        if self.separator is not None and not re.fullmatch(
            r"[^\r\n\x80-\U0010ffff]", self.separator
        ):
            raise OptionError(
                f"{format_option_name('separator')} must be one ASCII character, "
                f"not {self.separator!r}"
            )
        is_quote = self.quote_char in (None, AUTO_QUOTE, *_QUOTE_CHARACTERS)
        if not is_quote or (self.quote_char and self.quote_char == self.separator):
            raise OptionError(
                f"{format_option_name('quote_char')} must be None or one of {_QUOTE_CHARACTERS}, "
                f"other than the separator, not {self.quote_char!r}"
            )
        names = self.column_names
        if names is not None and not _are_column_names(names):
            raise OptionError(
                f"{format_option_name('column_names')} must list distinct names, not {names!r}"
            )
        if self.skip_rows is not None and self.skip_rows < 0:
            raise OptionError(
                f"{format_option_name('skip_rows')} must be 0 or more, not {self.skip_rows}"
            )
        if self.encoding is not None:
            try:
                "".encode(self.encoding)
            except LookupError as error:
                raise OptionError(f"{format_option_name('encoding')}: {error}") from error
        if self.date_format is not None and not _is_date_format(self.date_format):
            raise OptionError(
                f"{format_option_name('date_format')} must be such as '%d/%m/%Y', "
                f"not {self.date_format!r}"
            )


def _are_column_names(names: Sequence[str]) -> bool:
    if isinstance(names, str) or not all(isinstance(name, str) for name in names):
        return False
    return 0 < len(names) == len({name for name in names if name and name[0] != " "})


def _is_date_format(date_format: str) -> bool:
    try:
        pl.Series([""]).str.to_datetime(date_format, strict=False)
    except pl.exceptions.PolarsError:
        return False
    return "%" in date_format


@dataclass(frozen=True)
class FileSource:
    """Paths with their options: a source that is opened when the requested columns are known."""

    paths: list[Location]
    options: ReadOptions = field(default_factory=ReadOptions)
    text_columns: Collection[str] = ()  #: kept as written, though they may look like numbers


@dataclass(frozen=True)
class ColumnProjection:
    """The columns that a caller will read, so that no other is converted or validated."""

    dtypes: Mapping[str, pl.DataType] = field(default_factory=dict)
    infer: Collection[str] | None = None  #: the others to find a type for; None is all
    excluded: Collection[str] = ()
    keep_others: bool = True  #: whether the rest must keep their values
    numeric_columns: Collection[str] = ()  #: declared as numbers, so 007 is 7
    categorical_columns: Collection[str] = ()  #: declared as categories, so words may join numbers
    keep_raw_text: bool = False  #: text cells are neither typed nor trimmed
    max_cached_bytes: int = _DEFAULT_CACHED_BYTES

    def includes_column(self, name: str) -> bool:
        if name in self.excluded:
            return False
        return self.infer is None or name in self.infer or name in self.dtypes

    def resolve_names(self, names: Collection[str]) -> Self:
        """Return a copy in which each column name is resolved against `names`."""
        return replace(
            self,
            dtypes={resolve_column_name(name, names): dtype for name, dtype in self.dtypes.items()},
            infer=None
            if self.infer is None
            else {resolve_column_name(name, names) for name in self.infer},
            excluded={resolve_column_name(name, names) for name in self.excluded},
            numeric_columns={resolve_column_name(name, names) for name in self.numeric_columns},
            categorical_columns={
                resolve_column_name(name, names) for name in self.categorical_columns
            },
        )
