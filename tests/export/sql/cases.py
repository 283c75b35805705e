"""Tables that are hard to get right in SQL.

`CASES` maps a name to a training table, whose target is `y`, and the rows to predict. `fitted`
gives the tree.
"""

from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from functools import cache
from math import inf, nan, nextafter

import polars as pl

import id3_polars as id3
from tests.tables import make_orders

TEXTS = ["x,y", "d'Arc", "a\\b", "\\", "\\'", "", " ", "NULL", '"', "Łódź 🚢", "a", "A", "a "]
TEXTS += ["100%", "%s", "$1", "$$", "${x}", "^${env:HOME}", "?", ":x", "--", "/*", "a\nb\r\t"]
DOUBLES = [-inf, -1.7976931348623157e308, -2.45, 0.0, 5e-324, 2e-9, 0.1, 0.1 + 0.2, 1e23, inf]
DOUBLES += [nextafter(0.1, 1), 1 / 3, 2.2250738585072014e-308, 2.0**53, 8.98846567431158e-290]
# Lisbon's clocks go back at 01:00 UTC on this day.
TIMESTAMPS = [
    datetime(2026, 10, 25, hour, 30, 0, microseconds)
    for hour in (0, 1, 10)
    for microseconds in (0, 1, 1000)
]
TIMESTAMPS += [datetime(1969, 12, 31, 23, 59, 59, 999999), datetime(2026, 10, 20)]
DURATIONS = [
    timedelta(days=days, microseconds=microseconds)
    for days in (-40, 0, 1, 30, 100_000)
    for microseconds in (0, 1)
]

VALUES = {
    "text": pl.Series(TEXTS),
    "categorical": pl.Series(TEXTS, dtype=pl.Categorical),
    "enum": pl.Series(TEXTS, dtype=pl.Enum(TEXTS)),
    "boolean": pl.Series([True, False]),
    "int8": pl.Series([-128, -1, 0, 127], dtype=pl.Int8),
    "int64": pl.Series([-(2**63), -(2**53) - 1, 2**53, 2**53 + 1, 2**53 + 2, 2**63 - 1]),
    "uint64": pl.Series([0, 2**63 - 1, 2**63, 2**64 - 2, 2**64 - 1], dtype=pl.UInt64),
    "float32": pl.Series(
        [-inf, 0, 1e-45, 0.1, 0.10000001, 0.7, 2**24, 3.4e38, inf], dtype=pl.Float32
    ),
    "float64": pl.Series(DOUBLES),
    "decimal": pl.Series(
        [Decimal(n) / 100 for n in (-1, 0, 10, 11, 29, 10**11)], dtype=pl.Decimal(12, 2)
    ),
    "wide decimal": pl.Series(
        [Decimal(f"{10**27}.{n}") for n in range(4)], dtype=pl.Decimal(38, 9)
    ),
    "date": pl.Series([date(1, 1, 1), date(1969, 12, 31), date(2026, 3, 3), date(2026, 3, 4)]),
    "datetime": pl.Series(TIMESTAMPS),
    "datetime ms": pl.Series(TIMESTAMPS, dtype=pl.Datetime("ms")).unique().sort(),
    "datetime ns": pl.Series(TIMESTAMPS, dtype=pl.Datetime("ns")),
    "datetime zoned": pl.Series(
        [timestamp.replace(tzinfo=UTC) for timestamp in TIMESTAMPS]
    ).dt.convert_time_zone("Europe/Lisbon"),
    "time": pl.Series([time(0), time(0, 0, 0, 1), time(1), time(10), time(23, 59, 59, 999999)]),
    "duration": pl.Series(DURATIONS),
}
VALUES |= {
    f"finite {name}": VALUES[name].filter(VALUES[name].is_finite())
    for name in ("float32", "float64")
}
NAMES = ['order "type"', "größe 船", "it's", "a`b", "a\\b", "a.b", "*", "select", "true", "50%"]


def label_each_value(values):
    """A table in which each value is a class, so that the tree must distinguish them all."""
    return pl.DataFrame({"x": values, "y": range(len(values))})


def build_parity_table(depth):
    """A table whose tree is perfectly balanced: the shape that nests most in SQL."""
    bits = {f"bit{bit}": pl.int_range(2**depth) // 2**bit % 2 for bit in range(depth)}
    return pl.select(**bits).with_columns(y=pl.sum_horizontal(pl.all()) % 2)


def _generate_cases():
    for name, values in VALUES.items():
        special_values = [None, nan, -0.0] if values.dtype.is_float() else [None]
        rows = pl.concat([values, pl.Series(special_values, dtype=values.dtype)]).to_frame("x")
        with_null = label_each_value(rows["x"].head(len(values) + 1))
        yield name, (pl.concat([label_each_value(values)] * 2), rows)
        yield f"{name}, with null", (pl.concat([with_null] * 2), rows)
        yield f"{name}, as categories", (pl.concat([with_null.slice(1)] * 2), rows)
        yield (
            f"{name}, in groups",
            (pl.concat([with_null.slice(1).with_columns(pl.col("y") % 2)] * 2), rows),
        )
        target = label_each_value(values).select(x="y", y="x")
        yield f"{name}, as target", (target, target.select("x"))

    flags = pl.DataFrame({name: [name == other for other in [*NAMES, None]] for name in NAMES})
    yield "names", (flags.with_columns(y=pl.int_range(pl.len())), flags)
    ships = label_each_value(["a", "b"]).rename({"x": "🚢"})
    yield "emoji name", (ships, ships)
    yield "one leaf", (pl.DataFrame({"x": [1, 2], "y": ["a", "a"]}), pl.DataFrame({"x": [1, None]}))
    present = pl.DataFrame({"x": [3.0, 5.0, None, nan], "y": list("aabb")})
    yield "present or missing", (present, pl.DataFrame({"x": [4.0, 1e308, nan, None]}))
    new_orders = (
        make_orders(300, seed=1).drop("late").with_columns(pl.col("port").replace("york", "ayr"))
    )
    for name in ("orders", "orders, in groups"):
        yield name, (make_orders(300).rename({"late": "y"}), new_orders)


CASES = dict(_generate_cases())
#: By dialect, the prefixes of the cases with values or names that the engine cannot hold.
UNSUPPORTED_CASES = {
    "sqlite": ("uint64", "wide decimal"),
    "mysql": ("float32", "float64", "duration", "emoji name"),
    "clickhouse": ("duration",),
}


@cache
def fit_case(name):
    training, _ = CASES[name]
    grouped = name.endswith("in groups")
    as_categories = "x" in training and (grouped or name.endswith("as categories"))
    as_numeric = "x" in training and training["x"].dtype.is_integer() and not as_categories
    return id3.fit(
        training,
        "y",
        categorical=["x"] if as_categories else None,
        numeric=["x"] if as_numeric else None,
        group_values=grouped,
        prune=False,
    )
