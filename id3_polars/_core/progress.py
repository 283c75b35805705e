"""Reporting the progress of a fit, as log records and as a progress bar."""

import logging
import sys
import time
from typing import Any

lazy from tqdm import tqdm

from id3_polars._core.errors import OptionError

logger = logging.getLogger("id3_polars")

_BAR_DELAY_SECONDS = 2.0
_BAR_FORMAT = "{percentage:3.0f}%|{bar:24}| {elapsed} {desc}"


class ProgressReporter:
    """With `show=None`, the bar appears after a delay, on a terminal or in a notebook only."""

    def __init__(self, show: bool | None) -> None:
        if show not in (None, True, False):
            raise OptionError(f"progress must be None, True or False, not {show!r}")
        self._is_bar_enabled = _is_interactive() if show is None else show
        self._bar_start_time = time.monotonic() + (0 if show else _BAR_DELAY_SECONDS)
        self._bar: Any = None

    def report_rows_read(self, row_count: int) -> None:
        logger.debug("read %d rows", row_count)
        self._update_bar(f"reading: {row_count:,} rows", 0.0)

    def report_level(self, depth: int, open_node_count: int, completed_fraction: float) -> None:
        logger.info("depth %d: %d open nodes", depth, open_node_count)
        self._update_bar(f"depth {depth}: {open_node_count:,} open nodes", completed_fraction)

    def report_segments(self, segment_count: int, requested_count: int) -> None:
        logger.info("%d segments found", segment_count)
        self._update_bar(f"{segment_count:,} segments found", segment_count / requested_count)

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()

    def _update_bar(self, description: str, completed_fraction: float) -> None:
        if not self._is_bar_enabled or time.monotonic() < self._bar_start_time:
            return
        if self._bar is None:
            self._bar = tqdm(total=1.0, leave=False, bar_format=_BAR_FORMAT)
        self._bar.n = completed_fraction
        self._bar.set_description_str(description)


def _is_interactive() -> bool:
    return "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())
