"""The engines, with temporary servers: PostgreSQL on loopback, MariaDB on a private socket."""

import os
import secrets
import shutil
import socket
import subprocess
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import duckdb
import pytest
lazy import psycopg
lazy import pymysql
lazy from chdb.session import Session

from tests.conftest import skip_outside_ci
from tests.export.sql.engines import (
    ENGINE_NAMES,
    ClickHouse,
    DuckDB,
    MySQL,
    PostgreSQL,
    SQLite,
    parametrize_engines,
)


@pytest.fixture(scope="session", params=parametrize_engines(*ENGINE_NAMES))
def engine(request):
    return request.getfixturevalue(request.param)


@pytest.fixture(scope="session")
def duckdb_engine():
    with duckdb.connect() as connection:
        yield DuckDB(connection)


@pytest.fixture(scope="session")
def sqlite():
    return SQLite()


@pytest.fixture(scope="session")
def postgres():
    binaries = _find_postgres_binaries()
    if binaries is None:
        skip_outside_ci("PostgreSQL's server is not installed")
    with (
        _run_postgres(binaries) as address,
        psycopg.connect(**address, autocommit=True) as connection,
    ):
        yield PostgreSQL(connection)


@pytest.fixture(scope="session")
def mysql():
    server = shutil.which("mariadbd") or shutil.which("mariadbd", path="/usr/sbin")
    if server is None:
        skip_outside_ci("MariaDB's server is not installed")
    with _run_mariadb(server) as path, pymysql.connect(unix_socket=path, user="root") as connection:
        engine = MySQL(connection)
        engine.execute("CREATE DATABASE tests CHARACTER SET utf8mb4 COLLATE utf8mb4_general_ci")
        engine.execute("USE tests")
        yield engine


@pytest.fixture(scope="session")
def clickhouse(tmp_path_factory):
    with Session() as session:
        yield ClickHouse(session, tmp_path_factory.mktemp("clickhouse") / "rows.parquet")


@contextmanager
def _run_mariadb(server):
    """A server with no accounts and no port, in a directory that only we can enter."""
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "socket")
        command = [server, "--no-defaults", "--skip-networking", "--skip-grant-tables"]
        command += [f"--datadir={directory}", f"--tmpdir={directory}", f"--socket={path}"]
        command += ["--user=root"] if os.geteuid() == 0 else []
        with subprocess.Popen(command) as process:
            try:
                while not path.exists():
                    assert process.poll() is None, "MariaDB did not start"
                    time.sleep(0.05)
                yield str(path)
            finally:
                process.kill()


def _find_postgres_binaries():
    directories = []
    if shutil.which("pg_config"):
        result = subprocess.run(["pg_config", "--bindir"], capture_output=True, text=True)
        directories.append(result.stdout.strip())
    directories += [*os.get_exec_path(), *sorted(Path("/usr/lib/postgresql").glob("*/bin"))]
    initdb = shutil.which("initdb", path=os.pathsep.join(map(str, directories)))
    return initdb and Path(initdb).resolve().parent


@contextmanager
def _run_postgres(binaries):
    owner = "postgres" if os.geteuid() == 0 else None  # the server refuses to run as root
    password = secrets.token_hex()
    port = _find_free_port()
    with tempfile.TemporaryDirectory() as directory:

        def run_program(program, *arguments):
            command = [binaries / program, "--pgdata=data", *arguments]
            subprocess.run(command, cwd=directory, user=owner, check=True)

        Path(directory, "password").write_text(password)
        if owner:
            shutil.chown(directory, owner)
            shutil.chown(Path(directory, "password"), owner)
        login = ["--username=tests", "--pwfile=password", "--auth=scram-sha-256"]
        run_program("initdb", *login, "--encoding=UTF8", "--no-locale", "--no-sync")
        settings = f"-h 127.0.0.1 -p {port} -k '' -F"
        run_program("pg_ctl", "start", "--wait", "--log=log", "--options", settings)
        try:
            yield {
                "host": "127.0.0.1",
                "port": port,
                "user": "tests",
                "password": password,
                "dbname": "postgres",
            }
        finally:
            run_program("pg_ctl", "stop", "--wait", "--mode=immediate")


def _find_free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]
