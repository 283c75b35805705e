"""Compare `Tree.simplify` with the default tree, over five folds of the ten noisy data sets.

    python benchmarks/simplify.py DATA [--max-rules N] [--sets NAME ...]

`datasets.py` describes DATA. Times are sums over the folds, and the other metrics are means.
"""

import argparse
from pathlib import Path

import polars as pl
import polars.selectors as cs
from datasets import NOISY_SETS, read_split
from harness import time_call

import id3_polars as id3

FOLD_COUNT = 5
HEADER = [
    *("Set", "Tree", "Leaves", "Conditions per rule", "Fit, s"),
    *("Rule set", "Rules", "Conditions per rule", "Simplify, s", "Times the fit"),
]


def evaluate_fold(train, test, max_rules):
    fit_seconds, tree = time_call(lambda: id3.fit(train, train.columns[-1]))
    simplify_seconds, rule_set = time_call(lambda: tree.simplify(train, max_rules=max_rules))
    metrics = {"tree seconds": fit_seconds, "list seconds": simplify_seconds}
    for name, model, rules in (
        ("tree", tree, tree.rules(fallbacks=False)),
        ("list", rule_set, rule_set.rules()),
    ):
        metrics[f"{name} accuracy"] = model.evaluate(test).accuracy
        metrics[f"{name} rules"] = rules.height
        metrics[f"{name} conditions"] = rules["conditions"].list.len().sum()
    return metrics


def cross_validate(data_directory, name, max_rules):
    folds = pl.DataFrame(
        evaluate_fold(*read_split(data_directory, name, fold, FOLD_COUNT), max_rules)
        for fold in range(FOLD_COUNT)
    )
    times = cs.ends_with("seconds")
    return folds.select((~times).mean(), times.sum())


def print_row(title, metrics):
    row = metrics.row(0, named=True)
    cells = [
        f"{row[f'{name} accuracy']:.2%} | {row[f'{name} rules']:,.0f} | "
        f"{row[f'{name} conditions'] / row[f'{name} rules']:.1f} | {row[f'{name} seconds']:.2f}"
        for name in ("tree", "list")
    ]
    ratio = row["list seconds"] / row["tree seconds"]
    print(f"| {title} | {' | '.join(cells)} | {ratio:.1f} |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--max-rules", type=int)
    parser.add_argument("--sets", nargs="+", default=NOISY_SETS)
    arguments = parser.parse_args()
    print(f"| {' | '.join(HEADER)} |\n" + "|---" * len(HEADER) + "|")
    results = []
    for name in arguments.sets:
        results.append(cross_validate(arguments.data, name, arguments.max_rules))
        print_row(name, results[-1])
    accuracies = cs.ends_with("accuracy")
    summary = pl.concat(results).select((~accuracies).sum(), accuracies.mean())
    print_row("Mean accuracy, and totals", summary)


if __name__ == "__main__":
    main()
