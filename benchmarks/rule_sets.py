"""Time the predictions of rule sets against those of a tree, on 5M rows.

    python benchmarks/rule_sets.py WORK [--rows N]

Each tree is compared with its own rule table, read back with its fallback rules, and with as many
overlapping rules as it has leaves. Synthetic tables are cached in WORK.
"""

import argparse
import random
import timeit
import warnings
from pathlib import Path

import polars as pl
from polars.testing import assert_series_equal
from synthetic import TARGET, SyntheticTable

import id3_polars as id3

TRAINING_ROWS = 200_000
REPEATS = 5


def time_predict(model, path):
    """Return the fastest time, in seconds, from the Parquet file to a Series."""
    return min(timeit.repeat(lambda: model.predict(path), number=1, repeat=REPEATS))


def make_overlapping_rules(tree):
    """Shuffle the leaves' rules, and remove the first condition of each."""
    table = tree.rules(fallbacks=False).select(pl.col("conditions").list.slice(1), "prediction")
    order = random.Random(0).sample(range(table.height), table.height)
    # Some of these rules are unreachable, and some rows match none.
    with warnings.catch_warnings(action="ignore", category=id3.ID3Warning):
        return id3.read_rules(table[order], tree.schema)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", type=Path)
    parser.add_argument("--rows", type=int, default=5_000_000)
    arguments = parser.parse_args()
    tables = {
        "20 strings": SyntheticTable(arguments.rows),
        "20 mixed": SyntheticTable(arguments.rows, string_count=10, float_count=10),
    }

    print("| Features | Leaves | Rule set | Rules | Tree, s | Rules, s | Ratio |")
    print("|---" * 7 + "|")
    for table_name, table in tables.items():
        path = table.write_cached(arguments.work)
        train = pl.scan_parquet(path).head(TRAINING_ROWS).collect()
        for max_leaves in (100, 5_000):
            tree = id3.fit(train, TARGET, prune=False, max_leaves=max_leaves)
            tree_rules = id3.read_rules(tree.rules(), tree)
            assert_series_equal(tree_rules.predict(path), tree.predict(path))
            tree_seconds = time_predict(tree, path)
            rule_sets = {"the tree's": tree_rules, "overlapping": make_overlapping_rules(tree)}
            for name, rule_set in rule_sets.items():
                seconds = time_predict(rule_set, path)
                print(
                    f"| {table_name} | {tree.n_leaves:,} | {name} | {rule_set.n_rules:,} "
                    f"| {tree_seconds:.3g} | {seconds:.3g} | {seconds / tree_seconds:.2f} |",
                    flush=True,
                )


if __name__ == "__main__":
    main()
