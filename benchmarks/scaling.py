"""Measure how each public call grows with ten times the rows, columns, categories or classes.

    python benchmarks/scaling.py

Each table is measured in its own process. A cell has the call's CPU seconds and the growth of the
peak resident memory during it, which is read from Linux's /proc.
"""

import multiprocessing
import pickle
import re
import time
import warnings
from pathlib import Path

import numpy as np
import polars as pl

import id3_polars as id3

BASE_SHAPE = {"rows": 10_000, "columns": 10, "categories": 100, "classes": 10}
MAX_LEAVES = 64


def make_table(rows, columns, categories, classes):
    """Half of the features are text. The class follows two features, with 20% noise."""
    generator = np.random.default_rng(0)
    codes = generator.integers(categories, size=(columns // 2, rows))
    numbers = generator.random((columns // 2, rows))
    labels = (codes[0] + (numbers[0] * 4).astype(int)) % classes
    labels = np.where(generator.random(rows) < 0.2, generator.integers(classes, size=rows), labels)
    return pl.DataFrame(
        {f"text{index}": pl.Series(values).cast(pl.String) for index, values in enumerate(codes)}
        | {f"number{index}": values for index, values in enumerate(numbers)}
        | {"y": pl.Series(labels).cast(pl.String)}
    )


def read_status_megabytes(field):
    return int(re.search(rf"{field}:\s+(\d+)", Path("/proc/self/status").read_text())[1]) / 1024


def measure_calls(shape):
    warnings.simplefilter("ignore", id3.ID3Warning)
    table = make_table(**shape)
    id3.fit(table.head(200), "y", max_depth=1)  # imports the learner
    cells = {}

    def measure_call(name, function, *arguments, **options):
        Path("/proc/self/clear_refs").write_text("5")  # resets the peak
        start_megabytes = read_status_megabytes("VmRSS")
        start_time = time.process_time()
        result = function(*arguments, **options)
        seconds = time.process_time() - start_time
        cells[name] = f"{seconds:.2f} s, {read_status_megabytes('VmHWM') - start_megabytes:.0f} MB"
        return result

    tree = measure_call("fit", id3.fit, table, "y", max_leaves=MAX_LEAVES)
    cells["leaves"] = str(tree.n_leaves)
    for name in ("predict", "predict_proba", "evaluate", "refresh", "drift", "explain", "to_html"):
        measure_call(name, getattr(tree, name), table)
    measure_call("sizes", tree.sizes, table)
    measure_call("apply", lambda: tree.apply(table).collect())
    measure_call("to_expr", lambda: table.select(tree.to_expr()))
    for name in ("rules", "nodes", "importances", "to_dict", "to_text", "to_sql", "to_graphviz"):
        measure_call(name, getattr(tree, name))
    measure_call("save, load", lambda: pickle.loads(pickle.dumps(tree)))
    pruned = measure_call("prune", tree.prune, max_leaves=MAX_LEAVES // 4)
    measure_call("diff", id3.diff, tree, pruned, on=table)
    measure_call("read_rules", id3.read_rules, tree.rules("long"), tree)
    measure_call("simplify", tree.simplify, table)
    measure_call("segments", id3.segments, table, "y", "0")
    measure_call("rank_features", id3.rank_features, table, "y")
    return cells


def main():
    shapes = {"base": BASE_SHAPE}
    shapes |= {f"{key} x10": BASE_SHAPE | {key: 10 * size} for key, size in BASE_SHAPE.items()}
    with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
        results = pool.map(measure_calls, shapes.values(), chunksize=1)
    print(f"| Call | {' | '.join(shapes)} |\n|---|{'---|' * len(shapes)}")
    for name in results[0]:
        print(f"| {name} | {' | '.join(cells[name] for cells in results)} |")


if __name__ == "__main__":
    main()
