"""The `id3-polars` command: its entry point, error reporting and exit status."""

import signal
import sys
import warnings
from collections.abc import Sequence
lazy import traceback

import click
import polars as pl

from id3_polars._core.errors import ID3Error
from id3_polars.cli.commands import command_group
from id3_polars.cli.output import escape_control_characters, use_utf8_in_pipes

_EXIT_ERROR = 2  # as for an invalid flag; 1 is reserved for `--check`
_EXIT_INTERRUPTED = 130


def main() -> None:
    if hasattr(signal, "SIGPIPE"):  # exit silently, as other tools do, when the pipe is closed
        signal.signal(signal.SIGPIPE, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, {signal.SIGPIPE})  # a parent may have blocked it
    use_utf8_in_pipes()
    sys.exit(run_command())


def run_command(arguments: Sequence[str] | None = None) -> int:
    """Return the exit status. click and Python would give 1 for an interrupt or a crash."""
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: _print_diagnostic("warning", message)
            return command_group(arguments, prog_name="id3-polars", standalone_mode=False) or 0
    except click.Abort, KeyboardInterrupt:
        return _EXIT_INTERRUPTED
    except click.ClickException as error:
        error.show()
    except (ID3Error, ImportError, OSError) as error:
        _print_diagnostic("error", error)
    except Exception, pl.exceptions.PanicException:
        traceback.print_exc()
    return _EXIT_ERROR


def _print_diagnostic(severity: str, message: object) -> None:
    click.echo(f"{severity}: {escape_control_characters(str(message))}", err=True)
