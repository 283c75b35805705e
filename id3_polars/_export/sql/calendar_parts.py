"""Calendar features in SQL, with a result that does not depend on the session's time zone.

The SQL is written from templates, because sqlglot's translations of these functions differ in the
first day of the week and in the time zone that they assume.
"""

from datetime import UTC, datetime
from functools import cache
from typing import NamedTuple

import polars as pl
from sqlglot import exp

from id3_polars._core.columns import CalendarPart
from id3_polars._export.sql.dialects import Dialect

_SECONDS_PER_DAY = 86_400
#: The period in which changes of a time zone's offset are listed. No zone has an earlier one.
_TRANSITION_SECONDS = range(
    int(datetime(1840, 1, 1, tzinfo=UTC).timestamp()),
    int(datetime(2100, 1, 1, tzinfo=UTC).timestamp()),
    _SECONDS_PER_DAY,
)
_MYSQL_EPOCH_SECONDS = 62_167_219_200  # TO_SECONDS('1970-01-01')
#: PostgreSQL reads these names as abbreviations of a fixed offset, with no daylight saving time.
_CANONICAL_ZONES = {
    "CET": "Europe/Brussels",
    "EET": "Europe/Athens",
    "MET": "Europe/Brussels",
    "WET": "Europe/Lisbon",
}


class _Templates(NamedTuple):
    """How an engine extracts each part from the local time `{}`."""

    #: The local time of `{column}` in `{zone}`. None if the engine may have no time zone database.
    local_time: str | None
    weekday: str  #: ISO: Monday is 1
    hour: str = "EXTRACT(HOUR FROM {})"
    month: str = "EXTRACT(MONTH FROM {})"
    day: str = "EXTRACT(DAY FROM {})"


_POSTGRES = _Templates("({column} AT TIME ZONE {zone})", weekday="EXTRACT(ISODOW FROM {})")
_SPARK = _Templates(
    # A cast to TIMESTAMP_NTZ would give the session's local time, which can be ambiguous.
    "CONVERT_TIMEZONE('UTC', {zone}, CAST('1970-01-01' AS TIMESTAMP_NTZ)"
    " + MAKE_DT_INTERVAL(0, 0, 0, UNIX_SECONDS({column})))",
    weekday="(WEEKDAY({}) + 1)",
)
_TEMPLATES = {
    "duckdb": _POSTGRES,
    "postgres": _POSTGRES,
    "spark": _SPARK,
    "databricks": _SPARK,
    "mysql": _Templates(None, weekday="(WEEKDAY({}) + 1)"),
    # The fraction of a second is removed, as SQLite may round it up to the next hour.
    "sqlite": _Templates(
        None,
        weekday="((STRFTIME('%w', SUBSTR({}, 1, 19)) + 6) % 7 + 1)",
        hour="CAST(STRFTIME('%H', SUBSTR({}, 1, 19)) AS INTEGER)",
        month="CAST(STRFTIME('%m', SUBSTR({}, 1, 19)) AS INTEGER)",
        day="CAST(STRFTIME('%d', SUBSTR({}, 1, 19)) AS INTEGER)",
    ),
    "clickhouse": _Templates("toTimeZone({column}, {zone})", weekday="toDayOfWeek({})"),
    "snowflake": _Templates("CONVERT_TIMEZONE({zone}, {column})", weekday="DAYOFWEEKISO({})"),
    "bigquery": _Templates(
        "DATETIME({column}, {zone})", weekday="(MOD(EXTRACT(DAYOFWEEK FROM {}) + 5, 7) + 1)"
    ),
    "trino": _Templates("({column} AT TIME ZONE {zone})", weekday="DAY_OF_WEEK({})"),
}


def build_calendar_part(part: CalendarPart, timestamp: exp.Expr, dialect: Dialect) -> exp.Expr:
    """Extract `part` from the column `timestamp`, in the time zone of training."""
    templates = _TEMPLATES[dialect.name]
    column = timestamp.sql(dialect=dialect.name)
    if part.time_zone is None:
        local_time = column
    elif templates.local_time:
        zone = exp.Literal.string(_CANONICAL_ZONES.get(part.time_zone, part.time_zone))
        local_time = templates.local_time.format(column=column, zone=zone.sql(dialect=dialect.name))
    elif dialect.name == "sqlite":
        local_time = _render_sqlite_local_time(column, _list_utc_offsets(part.time_zone))
    else:
        local_time = _render_mysql_local_time(column, _list_utc_offsets(part.time_zone))
    return exp.Var(this=getattr(templates, part.name).format(local_time))


class _UtcOffsets(NamedTuple):
    """The history of a time zone, in seconds."""

    initial: int
    by_transition: dict[int, int]  #: the offset from each Unix time on, in ascending order


def _render_sqlite_local_time(column: str, offsets: _UtcOffsets) -> str:
    unix_time = f"CAST(STRFTIME('%s', SUBSTR({column}, 1, 19)) AS INTEGER)"
    offset = str(offsets.initial)
    if offsets.by_transition:
        # In descending order, the sort for LIMIT 1 never replaces its first row.
        transitions = reversed(offsets.by_transition.items())
        rows = ",".join(f"({start},{value})" for start, value in transitions)
        # The first subquery parses the column once, and CROSS JOIN keeps it the outer loop.
        offset = (
            f"COALESCE((SELECT zone.column2 FROM (SELECT {unix_time} AS seconds) AS instant "
            f"CROSS JOIN (VALUES {rows}) AS zone WHERE zone.column1 <= instant.seconds "
            f"ORDER BY zone.column1 DESC LIMIT 1), {offset})"
        )
    return f"DATETIME({unix_time} + {offset}, 'unixepoch')"


def _render_mysql_local_time(column: str, offsets: _UtcOffsets) -> str:
    """CONVERT_TZ is not used: it gives null on a server whose time zone tables are not loaded."""
    offset = str(offsets.initial)
    if offsets.by_transition:
        starts = ",".join(map(str, offsets.by_transition))
        values = ",".join(map(str, [offsets.initial, *offsets.by_transition.values()]))
        unix_time = f"TO_SECONDS({column}) - {_MYSQL_EPOCH_SECONDS}"
        offset = f"CAST(ELT(INTERVAL({unix_time}, {starts}) + 1, {values}) AS SIGNED)"
    return f"TIMESTAMPADD(SECOND, {offset}, {column})"


@cache
def _list_utc_offsets(time_zone: str) -> _UtcOffsets:
    """Find the days on which the offset changes, and then the second by bisection."""
    days = pl.Series(_TRANSITION_SECONDS, dtype=pl.Int64)
    daily_offsets = _compute_utc_offsets(days, time_zone)
    has_changed = daily_offsets.diff().fill_null(0) != 0
    new_offsets = daily_offsets.filter(has_changed)
    after = days.filter(has_changed)
    before = after - _SECONDS_PER_DAY
    for _ in range(_SECONDS_PER_DAY.bit_length()):
        middle = (before + after) // 2
        is_after = _compute_utc_offsets(middle, time_zone) == new_offsets
        after = middle.zip_with(is_after, after)
        before = before.zip_with(is_after, middle)
    return _UtcOffsets(daily_offsets[0], dict(zip(after, new_offsets, strict=True)))


def _compute_utc_offsets(unix_times: pl.Series, time_zone: str) -> pl.Series:
    instants = (unix_times * 1000).cast(pl.Datetime("ms", "UTC")).dt.convert_time_zone(time_zone)
    return (instants.dt.base_utc_offset() + instants.dt.dst_offset()).dt.total_seconds()
