"""Timing each implementation of a benchmark in a separate process, and formatting the results."""

import json
import os
import subprocess
import sys
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

LIBRARY = "id3_polars"
TABLE_HEADER = (
    "| Work | Leaves | Seconds | MB | Accuracy | Fastest peer | Seconds | MB | Accuracy | Ratio |\n"
    + "|---" * 10
    + "|"
)
_METRIC_FORMATS = {"seconds": ".3g", "MB": ",.0f", "accuracy": ".1%"}


@dataclass(frozen=True)
class Workload:
    """The call to time, and a function that computes metrics from its result.

    A peer that runs in another program has `run=None`, and reports `seconds` among its metrics.
    """

    run: Callable[[], object] | None
    compute_metrics: Callable[[object], dict] = lambda result: {}


@dataclass(frozen=True)
class Benchmark:
    """`set_up` creates the id3_polars workload. A peer's function takes that tree's leaf count."""

    name: str
    set_up: Callable[[], Workload]
    peers: Mapping[str, Callable[[int | None], Workload]] = field(default_factory=dict)
    prepare_data: Callable[[], object] = lambda: None
    repeats: int = 3  #: the fastest of this many runs is reported


def run_benchmark(benchmark):
    """Return the metrics of each implementation, by name."""
    benchmark.prepare_data()
    os.sync()  # otherwise, flushing the new tables would slow down the first implementation
    results = {LIBRARY: _run_subprocess(benchmark, LIBRARY, None)}
    for peer in benchmark.peers:
        results[peer] = _run_subprocess(benchmark, peer, results[LIBRARY].get("leaves"))
    return results


def _run_subprocess(benchmark, implementation, leaf_count):
    request = json.dumps([benchmark.name, implementation, leaf_count])
    output = subprocess.check_output([sys.executable, *sys.argv, "--worker", request], text=True)
    return json.loads(output.splitlines()[-1])


def run_worker(benchmark, implementation, leaf_count):
    """Time one implementation and print its metrics as JSON. Imports and set-up are not timed."""
    if implementation == LIBRARY:
        workload = benchmark.set_up()
    else:
        workload = benchmark.peers[implementation](leaf_count)
    metrics = {}
    result = None
    if workload.run:
        seconds, result = time_call(workload.run)
        metrics["MB"] = _read_peak_megabytes()
        later_seconds = [time_call(workload.run)[0] for _ in range(benchmark.repeats - 1)]
        metrics["seconds"] = min([seconds, *later_seconds])
    print("\n" + json.dumps(metrics | workload.compute_metrics(result)))


def time_call(function):
    """Return the elapsed seconds and the result."""
    start = time.perf_counter()
    result = function()
    return time.perf_counter() - start, result


def _read_peak_megabytes():
    status = dict(line.split(":") for line in Path("/proc/self/status").read_text().splitlines())
    return int(status["VmHWM"].split()[0]) * 1024 / 1e6


def format_row(benchmark, results):
    """Return a Markdown row that compares id3_polars with the fastest peer."""
    metrics = results[LIBRARY]
    peer_cells = [""] * 5
    if benchmark.peers:
        peer = min(benchmark.peers, key=lambda name: results[name]["seconds"])
        speedup = results[peer]["seconds"] / metrics["seconds"]
        peer_cells = [peer, *_format_metrics(results[peer]), f"**{speedup:.2f}**"]
    leaves = f"{metrics['leaves']:,}" if "leaves" in metrics else ""
    return f"| {' | '.join([benchmark.name, leaves, *_format_metrics(metrics), *peer_cells])} |"


def _format_metrics(metrics):
    return [
        format(metrics[name], format_spec) if name in metrics else ""
        for name, format_spec in _METRIC_FORMATS.items()
    ]
