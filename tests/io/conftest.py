import pytest


@pytest.fixture
def write(tmp_path):
    """Write text or a frame under the test's directory, and return the path."""

    def write(content, name="table.csv", encoding="utf-8"):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, str):
            path.write_bytes(content.encode(encoding))
        else:
            content.write_parquet(path)
        return path

    return write
