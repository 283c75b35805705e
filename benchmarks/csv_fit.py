"""Time a fit from a CSV file against `pl.read_csv` plus a fit on that frame. The target is 1.5.

    python benchmarks/csv_fit.py WORK [ROWS]

Synthetic tables are cached in WORK. Each time is the fastest of three runs.
"""

import sys
from pathlib import Path
from timeit import repeat

import polars as pl
from synthetic import TARGET, SyntheticTable

import id3_polars as id3


def compare_readers(name, table, work_directory):
    parquet_path = table.write_cached(work_directory)
    csv_path = parquet_path.with_suffix(".csv")
    if not csv_path.exists():
        pl.read_parquet(parquet_path).write_csv(csv_path)
    by_path = min(repeat(lambda: id3.fit(csv_path, TARGET), number=1, repeat=3))
    by_frame = min(repeat(lambda: id3.fit(pl.read_csv(csv_path), TARGET), number=1, repeat=3))
    ratio = by_path / by_frame
    print(f"{name}: {by_path:.2f} s by path, {by_frame:.2f} s by pl.read_csv, ratio {ratio:.2f}")


def main():
    work_directory = Path(sys.argv[1])
    row_count = int(sys.argv[2]) if sys.argv[2:] else 1_000_000
    work_directory.mkdir(parents=True, exist_ok=True)
    mixed_table = SyntheticTable(row_count, string_count=10, float_count=10)
    compare_readers("20 strings", SyntheticTable(row_count), work_directory)
    compare_readers("10 strings and 10 floats", mixed_table, work_directory)


if __name__ == "__main__":
    main()
