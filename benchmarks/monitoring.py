"""Time `evaluate`, `refresh`, `drift` and `diff` as multiples of `predict`.

    python benchmarks/monitoring.py TABLE.parquet [--rows N]

The table is resampled to N rows, and its last column is the target. Each time is the fastest of
three runs from a Parquet file.
"""

import argparse
import tempfile
import timeit
from functools import partial
from pathlib import Path

import polars as pl

import id3_polars as id3


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", type=Path)
    parser.add_argument("--rows", type=int, default=5_000_000)
    arguments = parser.parse_args()

    table = pl.read_parquet(arguments.table)
    tree = id3.fit(table, table.columns[-1])
    other_tree = id3.fit(table[::2], table.columns[-1])
    refreshed_tree = tree.refresh(table[::2])
    calls = {
        "predict": tree.predict,
        "evaluate": tree.evaluate,
        "refresh": tree.refresh,
        "drift": tree.drift,
        "diff, with a refreshed tree": lambda rows: id3.diff(tree, refreshed_tree, on=rows),
        "diff, with another tree": lambda rows: id3.diff(tree, other_tree, on=rows),
    }
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "rows.parquet")
        table.sample(arguments.rows, with_replacement=True, seed=0).write_parquet(path)
        timings = {
            name: min(timeit.repeat(partial(call, path), number=1, repeat=3))
            for name, call in calls.items()
        }
    print("| Call | Seconds | Times `predict` |\n|---|---|---|")
    for name, seconds in timings.items():
        print(f"| {name} | {seconds:.2f} | {seconds / timings['predict']:.2f} |")


if __name__ == "__main__":
    main()
