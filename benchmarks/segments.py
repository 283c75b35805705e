"""Compare `segments` with pysubgroup, on a log with three known causes and on noise.

    python benchmarks/segments.py [--pysubgroup PYTHON] [--rows N ...]

PYTHON is the interpreter of an environment with pysubgroup.
"""

import argparse
import json
import math
import subprocess
import tempfile
import time
from pathlib import Path

from request_log import CAUSES, TARGET, generate_log

import id3_polars as id3


def run_id3(log):
    start = time.perf_counter()
    table = id3.segments(log, TARGET, True)
    seconds = time.perf_counter() - start
    return seconds, [
        [
            (condition["feature"], condition["op"], ",".join(condition["values"]))
            for condition in conditions
        ]
        for conditions in table["conditions"].to_list()
    ]


def run_pysubgroup(log, python):
    with tempfile.TemporaryDirectory() as directory:
        log.write_csv(path := Path(directory) / "log.csv")
        script = Path(__file__).with_name("pysubgroup_peer.py")
        result = json.loads(subprocess.check_output([python, script, path, TARGET]))
    return result["seconds"], result["segments"]


def matches_cause(segment, cause):
    """Test whether the conditions equal the cause's, with a tolerance of 1% on thresholds."""
    values = {(feature, op): value for feature, op, value in segment}
    return values.keys() == {(feature, op) for feature, op, _ in cause} and all(
        math.isclose(float(values[feature, op]), value, rel_tol=0.01)
        if op == ">"
        else values[feature, op] == value
        for feature, op, value in cause
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pysubgroup", metavar="PYTHON")
    parser.add_argument("--rows", type=int, nargs="+", default=[100_000, 1_000_000])
    arguments = parser.parse_args()
    implementations = {"id3_polars": run_id3}
    if arguments.pysubgroup:
        implementations["pysubgroup"] = lambda log: run_pysubgroup(log, arguments.pysubgroup)

    print("| Rows | Causes | Library | Seconds | Causes found | Other segments |")
    print("|---" * 6 + "|")
    for row_count in arguments.rows:
        for causes in (CAUSES, []):
            log = generate_log(row_count, causes)
            for name, search in implementations.items():
                seconds, segments = search(log)
                match_count = sum(
                    any(matches_cause(segment, cause) for segment in segments)
                    for cause, _ in causes
                )
                cells = f"{seconds:.3g} | {match_count} | {len(segments) - match_count}"
                print(f"| {row_count:,} | {len(causes)} | {name} | {cells} |", flush=True)


if __name__ == "__main__":
    main()
