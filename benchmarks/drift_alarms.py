"""Measure the false alarms of `drift` on held-out rows, and its detection of planted changes.

    python benchmarks/drift_alarms.py TABLE.parquet... [--fits N] [--samples N]

The last column of each table is the target. Each tree is fitted on a random half of the rows, and
checks random samples of the other half. Each change is planted in the inputs of 1,000 rows, and
counts as detected in an input if an alarm names it.
"""

import argparse
import random
import warnings
from collections import Counter, defaultdict
from pathlib import Path

import polars as pl

import id3_polars as id3
from id3_polars._rules.formatting import quote_text

MAX_TRAINING_ROWS = 10_000
SAMPLE_SIZES = (100, 1_000, 10_000)
PLANTED_ROWS = 1_000
NULL_INCREASE = 0.15


def plant_changes(rows, name, seed):
    """Yield the kind of each change, and the changed column."""
    column = rows[name]
    present = column.is_not_null().arg_true()
    null_count = round(NULL_INCREASE * rows.height)
    if len(present) >= null_count:
        is_removed = pl.int_range(pl.len()).is_in(present.sample(null_count, seed=seed).implode())
        yield "nulls +15 points", pl.when(~is_removed).then(pl.col(name))
    if column.dtype.is_numeric() and column.std():
        values = column.cast(pl.Float64)
        yield "unit x100", values * 100
        yield "unit /100", values / 100
        yield "shift +1 SD", values + values.std()
        yield "shift -1 SD", values - values.std()


def measure_table(path, *, fit_count, sample_count, trials, failures):
    table = pl.read_parquet(path)
    generator = random.Random(path.name)
    for seed in range(fit_count):
        shuffled = table.sample(fraction=1, shuffle=True, seed=seed)
        training_rows = min(table.height // 2, MAX_TRAINING_ROWS)
        tree = id3.fit(shuffled.head(training_rows), table.columns[-1])
        held_out = shuffled.slice(training_rows)
        for _ in range(sample_count):
            row_count = min(generator.choice(SAMPLE_SIZES), held_out.height)
            rows = held_out.sample(row_count, seed=generator.getrandbits(32))
            trials["false alarm"] += 1
            if alarms := tree.drift(rows).alarms():
                failures["false alarm"] += 1
                print(f"{path.stem}, {row_count} rows: {alarms}")
        if seed or held_out.height < PLANTED_ROWS:
            continue
        rows = held_out.head(PLANTED_ROWS)
        columns_by_kind = defaultdict(dict)
        for name in tree.inputs:
            for kind, column in plant_changes(rows, name, seed):
                columns_by_kind[kind][name] = column
        for kind, columns in columns_by_kind.items():
            alarms = tree.drift(rows.with_columns(**columns)).alarms()
            for name in columns:
                trials[kind] += 1
                if not any(alarm.startswith(f"{quote_text(name)} ") for alarm in alarms):
                    failures[kind] += 1
                    print(f"{path.stem}: missed {kind} in {name}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", type=Path, nargs="+")
    parser.add_argument("--fits", type=int, default=2)
    parser.add_argument("--samples", type=int, default=5)
    arguments = parser.parse_args()

    warnings.simplefilter("ignore", id3.ID3Warning)
    trials = Counter()
    failures = Counter()
    for path in arguments.tables:
        measure_table(
            path,
            fit_count=arguments.fits,
            sample_count=arguments.samples,
            trials=trials,
            failures=failures,
        )
    print("| Case | Trials | Failures |\n|---|---|---|")
    for kind, trial_count in trials.items():
        print(f"| {kind} | {trial_count} | {failures[kind]} |")


if __name__ == "__main__":
    main()
