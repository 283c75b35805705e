"""A URL behaves like a path. The S3 server is moto's, on loopback, with dummy credentials."""

import functools
import gc
import http.server
import io
import subprocess
import sys
import threading
import traceback
from uuid import uuid4

import boto3
import fsspec
import polars as pl
import pytest
from deltalake import write_deltalake
from moto.server import ThreadedMotoServer
from polars.testing import assert_frame_equal, assert_series_equal
from pyiceberg.catalog.sql import SqlCatalog

import id3_polars as id3

KEY = "dummy-key"
SECRET = "dummy-secret"
ROWS = pl.DataFrame({"size": ["s", "l"], "late": [True, False]})

pytestmark = [
    pytest.mark.xdist_group("s3"),
    pytest.mark.filterwarnings(
        "ignore::ResourceWarning", "ignore::pytest.PytestUnraisableExceptionWarning"
    ),
]


@pytest.fixture(scope="module")
def options():
    server = ThreadedMotoServer(ip_address="127.0.0.1", port=0, verbose=False)
    server.start()
    with pytest.MonkeyPatch.context() as patch:
        endpoint = f"http://127.0.0.1:{server.get_host_and_port()[1]}"
        # A client that ignores `storage_options` must still reach only the mock.
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        patch.setenv("AWS_METADATA_ENDPOINT", endpoint)
        patch.setenv("AWS_ENDPOINT_URL", endpoint)
        yield {
            "aws_access_key_id": KEY,
            "aws_secret_access_key": SECRET,
            "aws_region": "us-east-1",
            "aws_endpoint_url": endpoint,
        }
    server.stop()


@pytest.fixture(autouse=True)
def _close_sockets():
    yield
    gc.collect()  # Otherwise unclosed client sockets would warn in a later test.


@pytest.fixture
def upload(options, tmp_path):
    """Copy the test's directory to a new bucket, and return its URL."""

    def upload_directory():
        client = boto3.client(
            "s3",
            aws_access_key_id=KEY,
            aws_secret_access_key=SECRET,
            region_name=options["aws_region"],
            endpoint_url=options["aws_endpoint_url"],
        )
        client.create_bucket(Bucket=(bucket := uuid4().hex))
        for file in filter(lambda path: path.is_file(), tmp_path.rglob("*")):
            key = file.relative_to(tmp_path).as_posix()
            client.put_object(Bucket=bucket, Key=key, Body=file.read_bytes())
        return f"s3://{bucket}"

    return upload_directory


@pytest.mark.parametrize("extension", ["parquet", "csv", "ndjson", "arrow"])
def test_directories_globs_and_partitions(write, upload, options, tmp_path, extension):
    writer = "write_ipc" if extension == "arrow" else f"write_{extension}"
    for directory in ("shop=007/my%20k=1", "shop=7/my%20k=NULL", "shop=a%2Fb c/my%20k=2"):
        getattr(ROWS, writer)(write("", f"t/{directory}/0.{extension}"))
    write("", "t/_SUCCESS")
    local = id3.scan(tmp_path / "t").collect()
    bucket = upload()
    assert local["shop", "my k"].unique(maintain_order=True).rows() == [
        ("007", 1),
        ("7", None),
        ("a/b c", 2),
    ]
    for pattern in ("", "/t", "/t/", f"/t/**/*.{extension}", "/t/shop=*/*/?.*"):
        assert_frame_equal(id3.scan(bucket + pattern, storage_options=options).collect(), local)


def test_text_options_apply(write, upload, options):
    write("Title\nkg;ö\n1,234;x\n", encoding="cp1252")
    settings = {"encoding": "cp1252", "skip_rows": 1, "decimal_comma": True}
    frame = id3.scan(f"{upload()}/table.csv", storage_options=options, **settings)
    assert frame.collect().to_dicts() == [{"kg": 1.234, "ö": "x"}]


def test_a_delta_table(upload, options, tmp_path):
    write_deltalake(tmp_path / "t", ROWS.reverse().head(1))
    write_deltalake(tmp_path / "t", ROWS, mode="overwrite")
    url = f"{upload()}/t"
    assert_frame_equal(id3.scan(url, storage_options=options).collect(), ROWS)
    with pytest.raises(id3.SourceError, match="deleted rows"):
        id3.scan(f"{url}/*.parquet", storage_options=options)


def test_save_load_and_write_rules(write, upload, options):
    write(ROWS, "rows.parquet")
    bucket = upload()
    tree = id3.fit(id3.scan(f"{bucket}/rows.parquet", storage_options=options), "late")
    tree.save(f"{bucket}/models/m.parquet", storage_options=options)
    assert str(id3.load(f"{bucket}/models/m.parquet", storage_options=options)) == str(tree)
    id3.write_rules(tree.rules("wide"), f"{bucket}/r.xlsx", storage_options=options)
    written = id3.scan(f"{bucket}/r.xlsx", infer=(), storage_options=options).collect()
    assert_series_equal(written["rule_id"], tree.rules()["rule_id"])
    metadata = pl.read_parquet_metadata(f"{bucket}/models/m.parquet", storage_options=options)
    assert SECRET not in str(metadata) and KEY not in str(metadata)


def create_iceberg_table(url, options):
    """Create a table whose first rows are overwritten by ROWS."""
    properties = {
        "s3.endpoint": options["aws_endpoint_url"],
        "s3.region": options["aws_region"],
        "s3.access-key-id": KEY,
        "s3.secret-access-key": SECRET,
    }
    catalog = SqlCatalog("c", uri="sqlite:///:memory:", warehouse=url, **properties)
    catalog.create_namespace("db")
    table = catalog.create_table("db.t", ROWS.to_arrow().schema, url)
    table.append(ROWS.reverse().head(1).to_arrow())
    table.overwrite(ROWS.to_arrow())
    catalog.engine.dispose()
    return table


def write_version_hint(table):
    with table.io.new_output(f"{table.location()}/metadata/version-hint.text").create() as stream:
        stream.write(table.metadata_location.rpartition("/")[2].encode())


def test_an_iceberg_table(upload, options):
    bucket = upload()
    table = create_iceberg_table(f"{bucket}/t", options)
    with pytest.raises(id3.SourceError, match="only its catalog"):
        id3.scan(f"{bucket}/t", storage_options=options)
    assert_frame_equal(id3.scan(table.metadata_location, storage_options=options).collect(), ROWS)
    write_version_hint(table)
    assert_frame_equal(id3.scan(f"{bucket}/t", storage_options=options).collect(), ROWS)
    for pattern in ("", "/t/data", "/t/data/*.parquet"):
        with pytest.raises(id3.SourceError, match=r"Iceberg table .* deleted rows"):
            id3.scan(bucket + pattern, storage_options=options)


def test_a_hudi_table_is_rejected(write, upload, options):
    write(ROWS, "t/p=1/0.parquet")
    write("hoodie.table.name=t", "t/.hoodie/hoodie.properties")
    bucket = upload()
    for pattern in ("", "/t", "/t/p=1/0.parquet"):
        with pytest.raises(id3.SourceError, match="Hudi table"):
            id3.scan(bucket + pattern, storage_options=options)


@pytest.mark.parametrize("option_name", [None, "profile", "aws_profile", "AWS_PROFILE"])
def test_credentials_from_a_profile(write, upload, options, monkeypatch, tmp_path, option_name):
    write(ROWS, "parquet/0.parquet")
    write_deltalake(tmp_path / "delta", ROWS)
    bucket = upload()
    write_version_hint(create_iceberg_table(f"{bucket}/iceberg", options))
    profile = "analytics" if option_name else "default"
    credentials = f"[{profile}]\naws_access_key_id={KEY}\naws_secret_access_key={SECRET}\n"
    monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", str(write(credentials, "credentials")))
    profile_options = {name: options[name] for name in ("aws_region", "aws_endpoint_url")}
    if option_name:
        profile_options[option_name] = profile
    for table in ("parquet", "delta", "iceberg"):
        frame = id3.scan(f"{bucket}/{table}", storage_options=profile_options)
        assert_frame_equal(frame.collect(), ROWS)


def test_an_unknown_profile_is_named(options):
    profile_options = {"aws_endpoint_url": options["aws_endpoint_url"], "profile": "absent"}
    with pytest.raises(id3.OptionError, match=r"absent.*storage_options"):
        id3.scan("s3://bucket/t", storage_options=profile_options)


@pytest.mark.parametrize("module", ["fsspec", "obstore"])
def test_a_missing_extra_gives_its_install_command(write, options, monkeypatch, module):
    monkeypatch.setitem(sys.modules, module, None)
    assert_frame_equal(id3.scan(write(ROWS, "t/0.parquet").parent).collect(), ROWS)
    with pytest.raises(ImportError, match=r"pip install .*\[cloud\]"):
        id3.scan("s3://bucket/t", storage_options=options)


@pytest.mark.parametrize("writer", ["parquet", "ipc", "csv"])
def test_a_scheme_that_only_fsspec_has(writer):
    url = f"memory://{uuid4().hex}"
    for year in (2023, 2024):
        content = io.BytesIO()
        getattr(ROWS, f"write_{writer}")(content)
        fsspec.filesystem("memory").pipe(f"{url}/year={year}/0.{writer}", content.getvalue())
    expected = pl.concat(ROWS.with_columns(year=pl.lit(year, pl.Int64)) for year in (2023, 2024))
    for pattern in ("", f"/*/*.{writer}"):
        assert_frame_equal(id3.scan(url + pattern).collect(), expected)
    tree = id3.fit(url, "late")
    tree.save(f"{url}/_model.parquet")
    assert str(id3.load(f"{url}/_model.parquet")) == str(tree)


def test_the_command_line(write, upload, options):
    write(ROWS.write_csv(separator=";"), "t/0.csv")
    bucket = upload()
    flags = [f"--storage-option={name}={value}" for name, value in options.items()]

    def run_command(line):
        command = [sys.executable, "-m", "id3_polars", *line.split(), *flags]
        return subprocess.run(command, capture_output=True, text=True)

    assert run_command(f"fit {bucket}/t -t late --save {bucket}/m.parquet").stderr == ""
    assert (
        run_command(f"predict {bucket}/m.parquet {bucket}/t -o {bucket}/out.parquet").stderr == ""
    )
    scored = pl.read_parquet(f"{bucket}/out.parquet", storage_options=options)
    assert scored["prediction"].to_list() == [True, False]
    assert (
        "is an input"
        in run_command(f"fit {bucket}/t/0.csv -t late --rules {bucket}/t/0.csv").stderr
    )


def test_failures_name_the_url_and_no_credentials(write, upload, options):
    write("PAR1 but no more", "damaged.parquet")
    bucket = upload()
    tree = id3.fit(ROWS, "late")
    misnamed = options | {"aws_secret_acess_key": SECRET}
    attempts = [
        lambda: id3.scan(f"{bucket}/absent.parquet", storage_options=options),
        lambda: id3.scan(f"{bucket}/damaged.parquet", storage_options=options),
        lambda: id3.scan(f"{bucket}/damaged.parquet", storage_options=misnamed),
        lambda: id3.scan(f"{bucket}-not/t/*.parquet", storage_options=options),
        lambda: id3.load(f"{bucket}/absent.parquet", storage_options=options),
        lambda: tree.save(f"{bucket}-not/m.parquet", storage_options=options),
    ]
    for attempt in attempts:
        with pytest.raises(id3.ID3Error, match=bucket) as failure:
            attempt()
        traceback_text = "".join(traceback.format_exception(failure.value))
        assert SECRET not in traceback_text and KEY not in traceback_text


def test_a_presigned_http_url(write, tmp_path):
    write("a;b\n1,5;x\n")
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        site = f"http://127.0.0.1:{server.server_port}"
        query = f"?signature={SECRET}"
        try:
            assert id3.scan(f"{site}/table.csv{query}").collect().rows() == [(1.5, "x")]
            with pytest.raises(id3.ID3Error, match=r"absent\.csv") as failure:
                id3.scan(f"{site}/absent.csv{query}")
        finally:
            server.shutdown()
    assert SECRET not in "".join(traceback.format_exception(failure.value))
