"""Fit a tree on a Parquet file, and write its rules to another.

python examples/parquet_to_rules.py data/weather.parquet play rules.parquet
"""

import sys

import id3_polars as id3

source, target, output_path = sys.argv[1:]
rules = id3.fit(source, target).rules()
rules.write_parquet(output_path)
for rule, prediction in rules["rule", "prediction"].iter_rows():
    print(f"{rule} → {prediction}")
