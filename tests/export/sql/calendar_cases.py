"""Timestamps around changes of the clock, and trees that predict one calendar part of them."""

import warnings
from datetime import UTC, datetime, timedelta
from functools import cache

import polars as pl

import id3_polars as id3

PART_NAMES = ["hour", "weekday", "month", "day"]
#: CET is also an abbreviation, Lord Howe shifts by half an hour, and Apia skipped a whole day.
DTYPES = [
    pl.Date(),
    pl.Datetime("us"),
    *(
        pl.Datetime("us", zone)
        for zone in [
            "UTC",
            "Etc/GMT+5",
            "America/New_York",
            "CET",
            "Australia/Lord_Howe",
            "Pacific/Apia",
        ]
    ),
]
_TRANSITION_DAYS = [
    (1969, 12, 31),
    (2006, 4, 2),  # New York, under its earlier rule
    (2011, 12, 30),  # Apia
    (2025, 3, 9),  # New York
    (2025, 3, 30),  # CET
    (2025, 4, 5),  # Lord Howe, and the session's zone
    (2025, 9, 27),  # the session's zone
    (2025, 10, 4),  # Lord Howe
    (2025, 10, 26),  # CET
    (2025, 11, 2),  # New York
    (2050, 7, 1),
]


def build_timestamp_table(dtype):
    """Each half hour of the days, the microsecond before it, and null."""
    instants = [
        datetime(*day, tzinfo=UTC) + timedelta(minutes=30 * step, microseconds=shift)
        for day in _TRANSITION_DAYS
        for step in range(49)
        for shift in (-1, 0)
    ]
    timestamps = pl.Series("ts", [*instants, None])
    if getattr(dtype, "time_zone", None):
        return timestamps.dt.convert_time_zone(dtype.time_zone).to_frame()
    return timestamps.dt.replace_time_zone(None).cast(dtype).to_frame()


@cache
def fit_calendar_trees(dtype):
    """Return a tree for each part, and the rows of parts by Python's calendar, as text."""
    table = build_timestamp_table(dtype)
    part_names = PART_NAMES[1:] if dtype == pl.Date else PART_NAMES
    expected = pl.DataFrame(
        {name: [str(_get_part(value, name)) for value in table["ts"]] for name in part_names}
    )
    # The feature equals the target, which fit reports as a leak.
    with warnings.catch_warnings(action="ignore", category=id3.ID3Warning):
        trees = [
            id3.fit(table.hstack([parts]), parts.name, features=f"ts.{parts.name}", prune=False)
            for parts in expected
        ]
    return trees, expected.rows()


def _get_part(value, part_name):
    if value is None:
        return -1
    return value.isoweekday() if part_name == "weekday" else getattr(value, part_name)
