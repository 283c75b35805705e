"""A seeded request log with a base failure rate of 1%, and three causes of higher rates."""

import numpy as np
import polars as pl

TARGET = "failed"
BASE_RATE = 0.01
#: Each cause's conditions, as (feature, op, value), and the rate of failure under it.
CAUSES = [
    ([("host", "=", "h42")], 0.30),
    ([("region", "=", "eu"), ("browser", "=", "safari")], 0.08),
    ([("method", "=", "POST"), ("version", "=", "v3"), ("size_kb", ">", 900)], 0.40),
]
_CATEGORIES = {
    "host": [f"h{number}" for number in range(200)],
    "region": ["eu", "us", "asia", "africa", "oceania", "latam"],
    "browser": ["chrome", "safari", "firefox", "edge", "other"],
    "method": ["GET", "POST", "PUT", "DELETE"],
    "version": ["v1", "v2", "v3", "v4", "v5"],
    "plan": ["free", "team", "enterprise"],
    "endpoint": [f"/api/{number}" for number in range(30)],
}


def generate_log(row_count, causes=CAUSES, seed=0):
    rng = np.random.default_rng(seed)
    log = pl.DataFrame(
        {
            name: pl.Series(values)[rng.integers(len(values), size=row_count)]
            for name, values in _CATEGORIES.items()
        }
        | {
            "size_kb": rng.uniform(0, 1_000, row_count),
            "queue_ms": rng.exponential(20, row_count),
            "hour": rng.integers(24, size=row_count),
        }
    )
    rates = [
        pl.when(
            pl.col(name) == value if op == "=" else pl.col(name) > value
            for name, op, value in conditions
        ).then(rate)
        for conditions, rate in causes
    ]
    rate = pl.max_horizontal(*rates, pl.lit(BASE_RATE))
    return log.with_columns((pl.Series(rng.random(row_count)) < rate).alias(TARGET))
