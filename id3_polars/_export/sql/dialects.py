"""The differences between SQL engines, beyond the syntax that sqlglot handles.

To add a dialect, describe it with a `Dialect` and add that to `_DIALECTS`.
"""

import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Literal

from id3_polars._core.errors import ID3Error, OptionError

_UNQUOTED_IDENTIFIER = re.compile(r"[A-Za-z_][A-Za-z0-9_$]*")


def _lowercase_ascii(name: str) -> bytes:
    return name.encode().lower()


def _truncate_to_63_bytes(name: str) -> str:
    return name.encode()[:63].decode(errors="ignore")


def _uppercase_if_unquoted(name: str) -> str:
    return name.upper() if _UNQUOTED_IDENTIFIER.fullmatch(name) else name


@dataclass(frozen=True, kw_only=True)
class TypeNames:
    """The targets of CAST, as an engine names them."""

    text: str = "TEXT"
    double: str = "DOUBLE"
    single: str = "REAL"  #: may be a double, which holds every Float32
    wide_integer: str = "DECIMAL(38, 0)"
    decimal: str = "DECIMAL({precision}, {scale})"
    date: str = "DATE"
    time: str = "TIME"
    timestamp: str = "TIMESTAMP"
    zoned_timestamp: str = "TIMESTAMPTZ"
    nanosecond_time: str | None = None
    nanosecond_timestamp: str | None = None
    nanosecond_zoned_timestamp: str | None = None


@dataclass(frozen=True)
class Dialect:
    """The capabilities and limits of one SQL engine."""

    name: str  #: sqlglot's name for the dialect
    name_key: Callable[[str], object]  #: column names with equal keys are one column
    stored_name: Callable[[str], str] = str  #: a column's name in a table created unquoted
    unquotable_name: re.Pattern[str] = re.compile(r"\A\Z|\x00")
    unsafe_characters: str = ""  #: those that a string literal cannot hold reliably
    supports_nul: bool = True
    supports_infinity: bool = True
    nan: Literal["absent", "equals itself", "equals nothing"] = "equals itself"
    is_typed: bool = True  #: False where all values are integers, doubles or text
    types: TypeNames = TypeNames()
    unsupported_dtypes: tuple[str, ...] = ()
    parses_offsets: bool = True  #: False where `zoned_timestamp` is a UTC time without "+00:00"
    has_cost_based_jit: bool = False
    max_nesting: int | None = None
    max_bytes: int | None = None  #: of a query
    max_characters: int | None = None  #: of a query
    supports_structs: bool = True

    def build_error(self, subject: str, remedy: str) -> ID3Error:
        return ID3Error(f"SQL for {self.name} cannot express {subject}; {remedy}")


_DUCKDB = Dialect(
    "duckdb",
    name_key=_lowercase_ascii,
    unsafe_characters="\0",
    types=TypeNames(
        wide_integer="HUGEINT", nanosecond_time="TIME_NS", nanosecond_timestamp="TIMESTAMP_NS"
    ),
)
_SQLITE = Dialect(
    "sqlite",
    name_key=_lowercase_ascii,
    unsafe_characters="\0",
    nan="absent",
    is_typed=False,
    # Before 3.46 the parser's stack has 100 entries. A CASE takes six, and the query a few.
    max_nesting=12,
    max_bytes=10**9,
    supports_structs=False,
)
_POSTGRES = Dialect(
    "postgres",
    name_key=_truncate_to_63_bytes,
    unsafe_characters="\\",  # its meaning follows the setting standard_conforming_strings
    supports_nul=False,
    types=TypeNames(double="DOUBLE PRECISION", wide_integer="NUMERIC"),
    has_cost_based_jit=True,
    max_bytes=2**30 - 1,
)
_MYSQL = Dialect(
    "mysql",
    name_key=str.lower,
    unquotable_name=re.compile(r"\A\Z|[^\x01-\uffff]| \Z"),
    supports_infinity=False,
    supports_structs=False,
    nan="absent",
    types=TypeNames(
        text="CHAR CHARACTER SET utf8mb4",
        single="DOUBLE",
        wide_integer="DECIMAL(39, 0)",
        time="TIME(6)",
        timestamp="DATETIME(6)",
        zoned_timestamp="DATETIME(6)",
    ),
    unsupported_dtypes=("Duration",),
    parses_offsets=False,
)
_CLICKHOUSE = Dialect(
    "clickhouse",
    name_key=str,
    nan="equals nothing",
    types=TypeNames(
        text="Nullable(String)",
        double="Float64",
        single="Float32",
        wide_integer="Int128",
        date="Date32",
        time="Time64(6)",
        timestamp="DateTime64(6, 'UTC')",
        zoned_timestamp="DateTime64(6, 'UTC')",
        nanosecond_time="Time64(9)",
        nanosecond_timestamp="DateTime64(9, 'UTC')",
        nanosecond_zoned_timestamp="DateTime64(9, 'UTC')",
    ),
    unsupported_dtypes=("Duration",),
    parses_offsets=False,
)
_SPARK = Dialect(
    "spark",
    name_key=str.lower,
    # Spark replaces ${variable} before it parses, even between quotes.
    unquotable_name=re.compile(r"\A\Z|\x00|\$\{"),
    # NUL would be written as \0, which Spark reads as an octal escape if digits follow it.
    unsafe_characters="$\0",
    types=TypeNames(
        text="STRING", single="FLOAT", timestamp="TIMESTAMP_NTZ", zoned_timestamp="TIMESTAMP"
    ),
    unsupported_dtypes=("Time",),
)
_SNOWFLAKE = Dialect(
    "snowflake",
    name_key=_uppercase_if_unquoted,
    stored_name=_uppercase_if_unquoted,
    supports_structs=False,  # its objects have no typed fields
    types=TypeNames(
        single="DOUBLE",
        timestamp="TIMESTAMP_NTZ",
        zoned_timestamp="TIMESTAMP_TZ",
        nanosecond_time="TIME(9)",
        nanosecond_timestamp="TIMESTAMP_NTZ(9)",
        nanosecond_zoned_timestamp="TIMESTAMP_TZ(9)",
    ),
    unsupported_dtypes=("Duration",),
)
_BIGQUERY = Dialect(
    "bigquery",
    name_key=str.lower,
    unquotable_name=re.compile(r"\A\Z|[\x00.]"),  # a dot may be read as a path, even in quotes
    max_characters=2**20,
    nan="equals nothing",
    types=TypeNames(
        text="STRING",
        double="FLOAT64",
        single="FLOAT64",
        wide_integer="BIGNUMERIC",
        decimal="BIGNUMERIC",
        timestamp="DATETIME",
        zoned_timestamp="TIMESTAMP",
    ),
    unsupported_dtypes=("Duration",),
)
_TRINO = Dialect(
    "trino",
    name_key=str.lower,
    unsafe_characters="\0",
    max_characters=10**6,  # the default of query.max-length
    nan="equals nothing",
    # Without a precision, these would round to milliseconds.
    types=TypeNames(
        text="VARCHAR",
        time="TIME(6)",
        timestamp="TIMESTAMP(6)",
        zoned_timestamp="TIMESTAMP(6) WITH TIME ZONE",
        nanosecond_time="TIME(9)",
        nanosecond_timestamp="TIMESTAMP(9)",
        nanosecond_zoned_timestamp="TIMESTAMP(9) WITH TIME ZONE",
    ),
    unsupported_dtypes=("Duration",),
)
_DIALECTS = {
    "duckdb": _DUCKDB,
    "sqlite": _SQLITE,
    "postgres": _POSTGRES,
    "postgresql": _POSTGRES,
    "postgres-plain": replace(_POSTGRES, has_cost_based_jit=False),
    "mysql": _MYSQL,
    "mariadb": _MYSQL,
    "clickhouse": _CLICKHOUSE,
    "spark": _SPARK,
    "databricks": replace(_SPARK, name="databricks"),
    "snowflake": _SNOWFLAKE,
    "snowflake-quoted": replace(_SNOWFLAKE, name_key=str, stored_name=str),
    "bigquery": _BIGQUERY,
    "trino": _TRINO,
}


def get_dialect(name: str) -> Dialect:
    if not isinstance(name, str) or name not in _DIALECTS:
        raise OptionError(f"dialect must be one of {', '.join(map(repr, _DIALECTS))}, not {name!r}")
    return _DIALECTS[name]
