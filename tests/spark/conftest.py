"""A real Spark session on the loopback interface, and a Spark Connect client for it.

Tasks run in separate Python workers of one JVM. To give the executors their own JVMs too, which
takes longer, set `TEST_SPARK_MASTER` to `local-cluster[2,1,1024]`.
"""

import os
import shutil
import socket
import sys
from functools import partial
from pathlib import Path

import pytest
lazy import pyspark
lazy from pyspark.sql import SparkSession

from tests.conftest import ROOT, skip_outside_ci

DEFAULT_MASTER = "local[2,2]"  # two cores, and two attempts for each task
# The tables are tiny, so compiling and optimizing take longer than they save.
JVM_OPTIONS = "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC"
FAST_STARTUP_SETTINGS = {
    "spark.driver.extraJavaOptions": JVM_OPTIONS,
    "spark.executor.extraJavaOptions": JVM_OPTIONS,
    "spark.locality.wait": "0",
    "spark.python.daemon.module": "tests.spark.worker_daemon",
    "spark.sql.artifact.isolation.enabled": "false",
    "spark.sql.shuffle.partitions": "2",
    "spark.ui.enabled": "false",
    "spark.ui.showConsoleProgress": "false",
}


def find_free_port():
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        return listener.getsockname()[1]


@pytest.fixture(scope="package")
def spark(tmp_path_factory):
    if not shutil.which("java"):
        skip_outside_ci("Spark needs Java 17")

    # A local cluster writes its executors' logs under SPARK_HOME, so use a directory of links.
    # Without the zipped PySpark there, workers import the installed one from cached bytecode.
    spark_home = tmp_path_factory.mktemp("spark")
    for name in ("bin", "jars"):
        (spark_home / name).symlink_to(Path(pyspark.__path__[0], name))
    settings = FAST_STARTUP_SETTINGS | {
        "spark.driver.host": "127.0.0.1",
        "spark.driver.bindAddress": "127.0.0.1",
        "spark.executor.memory": "768m",
        "spark.sql.session.timeZone": "Asia/Tokyo",
        "spark.sql.warehouse.dir": str(spark_home / "warehouse"),
        "spark.plugins": "org.apache.spark.sql.connect.SparkConnectPlugin",
        "spark.connect.grpc.binding.address": "127.0.0.1",
        "spark.connect.grpc.binding.port": str(find_free_port()),
    }
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SPARK_HOME", str(spark_home))
        patch.setenv("SPARK_LOCAL_IP", "127.0.0.1")
        patch.setenv("PYSPARK_PYTHON", sys.executable)
        patch.setenv("PYTHONPATH", str(ROOT), prepend=os.pathsep)
        master = os.environ.get("TEST_SPARK_MASTER", DEFAULT_MASTER)
        session = SparkSession.builder.master(master).config(map=settings).getOrCreate()
        yield session
        session.stop()


@pytest.fixture(scope="package")
def connect_session(spark):
    # PySpark takes a main module with no file, as in a pytest-xdist worker, for its own doctest
    # run, and exits on import.
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sys.modules["__main__"], "__file__", __file__, raising=False)
        from pyspark.sql.connect.session import SparkSession as ConnectSession

    port = spark.conf.get("spark.connect.grpc.binding.port")
    session = ConnectSession.builder.remote(f"sc://127.0.0.1:{port}").create()
    yield session
    session.stop()


@pytest.fixture(params=["spark", "connect_session"], ids=["classic", "connect"])
def session(request, monkeypatch):
    """A classic session, and then a Spark Connect session."""
    session = request.getfixturevalue(request.param)
    if request.param == "connect_session":  # PySpark sets this in a client that has no JVM
        monkeypatch.setenv("SPARK_CONNECT_MODE_ENABLED", "1")
    return session


@pytest.fixture
def set_time_zone(spark):
    """A function that sets the time zone of the classic session until the test ends."""
    original_zone = spark.conf.get("spark.sql.session.timeZone")
    yield partial(spark.conf.set, "spark.sql.session.timeZone")
    spark.conf.set("spark.sql.session.timeZone", original_zone)
