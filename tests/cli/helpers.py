"""Running the command line."""

import subprocess
import sys
import warnings

from click.testing import CliRunner

from id3_polars import ID3Warning
from id3_polars.cli import run_command

COMMAND = [sys.executable, "-m", "id3_polars"]


def run_cli(line, status=0):
    """Run a command in this process, which is much faster than starting Python for each."""
    with (
        CliRunner().isolation() as (stdout, stderr, _),
        warnings.catch_warnings(action="default", category=ID3Warning),
    ):
        actual_status = run_command(line.split())
        result = subprocess.CompletedProcess(
            line, actual_status, stdout.getvalue().decode(), stderr.getvalue().decode()
        )
    assert result.returncode == status, result.stderr
    return result
