"""Real databases behind one method: `select_rows(expressions, rows)` gives a list of tuples.

`convert_values(values)` is a column as the engine returns it.
"""

import sqlite3
from contextlib import closing
from datetime import UTC, timedelta

import polars as pl
import pyarrow as pa
import pytest

from id3_polars._core.dtypes import format_values

#: Far from UTC and from the data's zone, so that a literal without an offset would show.
SESSION_TIME_ZONE = "Pacific/Chatham"
#: The names of the fixtures.
ENGINE_NAMES = ("duckdb_engine", "sqlite", "postgres", "mysql", "clickhouse")
_SERVER_NAMES = ("postgres", "mysql", "clickhouse")


def parametrize_engines(*names):
    """Mark the engines that need a server, and group their tests so that it starts only once."""
    return [
        pytest.param(name, marks=[pytest.mark.database, pytest.mark.xdist_group(name)])
        if name in _SERVER_NAMES
        else name
        for name in names
    ]


def run_on(*names):
    """Limit the `engine` fixture of a test to these engines."""
    return pytest.mark.parametrize("engine", parametrize_engines(*names), indirect=True)


def assert_sql_matches_apply(engine, model, rows, outputs=("prediction", "rule_id", "confidence")):
    expected = model.apply(rows).select(outputs).collect()
    actual = engine.select_rows(
        [model.to_sql(engine.dialect, output=name) for name in outputs], rows
    )
    assert actual == list(zip(*map(engine.convert_values, expected), strict=True))


def _build_query(expressions):
    return f"SELECT {', '.join(expressions)} FROM t ORDER BY row_index"


class DuckDB:
    dialect = "duckdb"

    def __init__(self, connection):
        self.connection = connection
        connection.execute(f"SET TimeZone = '{SESSION_TIME_ZONE}'")

    def convert_values(self, values):
        return [_normalize_value(value) for value in values]

    def select_rows(self, expressions, rows):
        self.connection.register("source", rows.with_row_index("row_index").to_arrow())
        self.connection.execute("CREATE OR REPLACE TABLE t AS FROM source")
        aliased = [f"{sql} AS c{index}" for index, sql in enumerate(expressions)]
        result = self.connection.sql(_build_query(aliased)).to_arrow_table()
        columns = [
            [_normalize_value(value) for value in column.to_pylist()] for column in result.columns
        ]
        return list(zip(*columns, strict=True))


def _normalize_value(value):
    """Make comparable Arrow's intervals and Python's ambiguous local times."""
    if getattr(value, "tzinfo", None):
        return value.astimezone(UTC)
    if isinstance(value, bytes):  # Arrow has no Int128
        return int.from_bytes(value, "little", signed=True)
    if hasattr(value, "months"):
        return timedelta(days=value.days, microseconds=value.nanoseconds // 1000)
    return value


class SQLite:
    dialect = "sqlite"

    def convert_values(self, values):
        """Convert to the forms that docs/sql.md prescribes."""
        dtype = values.dtype
        if dtype == pl.Duration:
            return values.to_physical().to_list()
        if getattr(dtype, "time_zone", None):
            values = values.dt.convert_time_zone("UTC")
        if dtype.is_temporal():
            return format_values(values).to_list()
        if dtype == pl.Decimal:
            return [None if value is None else float(value) for value in values]
        return values.to_list()

    def select_rows(self, expressions, rows):
        rows = rows.with_row_index("row_index")
        with closing(sqlite3.connect(":memory:")) as connection:
            connection.execute(f"CREATE TABLE t ({', '.join(map(_quote_name, rows.columns))})")
            records = zip(*map(self.convert_values, rows), strict=True)
            connection.executemany(f"INSERT INTO t VALUES ({', '.join('?' * rows.width)})", records)
            return connection.execute(_build_query(expressions)).fetchall()


class PostgreSQL:
    dialect = "postgres"

    def __init__(self, connection):
        self.connection = connection
        connection.execute(f"SET TIME ZONE '{SESSION_TIME_ZONE}'")

    def convert_values(self, values):
        return [_normalize_value(value) for value in values]

    def select_rows(self, expressions, rows):
        rows = rows.with_row_index("row_index")
        columns = [
            f"{_quote_name(name)} {_get_postgres_type(dtype)}"
            for name, dtype in rows.schema.items()
        ]
        with self.connection.transaction(force_rollback=True), self.connection.cursor() as cursor:
            cursor.execute(f"CREATE TABLE t ({', '.join(columns)})")
            with cursor.copy("COPY t FROM STDIN") as copy:
                for row in rows.iter_rows():
                    copy.write_row(row)
            records = cursor.execute(_build_query(expressions), binary=True)
            return [tuple(map(_normalize_value, record)) for record in records]


class MySQL:
    dialect = "mysql"

    def __init__(self, connection):
        self.connection = connection
        self.execute("SET time_zone = '+12:45'")

    def execute(self, statement):
        with self.connection.cursor() as cursor:
            cursor.execute(statement)
            return list(cursor.fetchall())

    def convert_values(self, values):
        if getattr(values.dtype, "time_zone", None):
            values = values.dt.convert_time_zone("UTC").dt.replace_time_zone(None)
        if values.dtype == pl.Time:  # the driver reads a time of day as a duration
            values = values.cast(pl.Duration("us"))
        return (values.fill_nan(None) if values.dtype.is_float() else values).to_list()

    def select_rows(self, expressions, rows, text="TEXT"):
        rows = rows.with_row_index("row_index")
        columns = [
            f"{_quote_name(name, '`')} {_get_mysql_type(dtype) or text}"
            for name, dtype in rows.schema.items()
        ]
        self.execute(f"CREATE OR REPLACE TEMPORARY TABLE t ({', '.join(columns)})")
        records = list(zip(*map(self.convert_values, rows), strict=True))
        with self.connection.cursor() as cursor:
            cursor.executemany(f"INSERT INTO t VALUES ({', '.join(['%s'] * rows.width)})", records)
        return self.execute(_build_query(expressions))


def _get_mysql_type(dtype):
    if dtype == pl.Decimal:
        return f"DECIMAL({dtype.precision}, {dtype.scale})"
    if dtype.is_integer():
        return "BIGINT UNSIGNED" if dtype == pl.UInt64 else "BIGINT"
    return _MYSQL_TYPES.get(dtype.base_type())


_MYSQL_TYPES = {
    pl.Boolean: "BOOLEAN",
    pl.Float32: "FLOAT",
    pl.Float64: "DOUBLE",
    pl.Date: "DATE",
    pl.Time: "TIME(6)",
    pl.Datetime: "DATETIME(6)",
}


class ClickHouse:
    dialect = "clickhouse"

    def __init__(self, session, file):
        self.session = session
        self.file = file
        session.query(f"SET session_timezone = '{SESSION_TIME_ZONE}'")
        session.query("SET max_query_size = 100000000, max_ast_elements = 10000000")
        session.query("SET max_expanded_ast_elements = 10000000")

    def convert_values(self, values):
        if values.dtype == pl.Datetime and not values.dtype.time_zone:
            values = values.dt.replace_time_zone("UTC")
        return [_normalize_value(value) for value in values]

    def select_rows(self, expressions, rows):
        rows.with_row_index("row_index").write_parquet(self.file)
        aliased = [f"{sql} AS c{index}" for index, sql in enumerate(expressions)]
        query = f"WITH t AS (SELECT * FROM file('{self.file}')) {_build_query(aliased)}"
        result = pa.ipc.open_stream(self.session.query(query, "ArrowStream").bytes()).read_all()
        columns = [
            [_normalize_value(value) for value in column.to_pylist()] for column in result.columns
        ]
        return list(zip(*columns, strict=True))


def _quote_name(name, quote='"'):
    return quote + name.replace(quote, 2 * quote) + quote


def _get_postgres_type(dtype):
    if dtype == pl.Datetime:
        return "timestamptz" if dtype.time_zone else "timestamp"
    if dtype in (pl.Decimal, pl.UInt64, pl.Int128):
        return "numeric"
    if dtype.is_integer():
        return "bigint"
    return _POSTGRES_TYPES.get(dtype.base_type(), "text")


_POSTGRES_TYPES = {
    pl.Boolean: "boolean",
    pl.Float32: "real",
    pl.Float64: "double precision",
    pl.Date: "date",
    pl.Time: "time",
    pl.Duration: "interval",
}
