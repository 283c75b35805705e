"""Held-out accuracy, size, AUC and log loss, compared with C5.0, rpart and scikit-learn.

    python benchmarks/accuracy.py DATA [--peers NAME ...] [--sets NAME ...] [--each-set]

`datasets.py` describes DATA. The peer `sklearn` needs the extra `bench`. The peer `r` needs
`Rscript` on the path, with the packages that `peers.R` lists. `--peers` alone runs no peer.

AUC, for two classes, and log loss are computed from each learner's `predict_proba` by the same
functions.
"""

import argparse
import tempfile
import warnings
from pathlib import Path

import numpy as np
import polars as pl
from datasets import CLEAN_SETS, NOISY_SETS, run_r_learner, write_split
from peers import ScikitLearnOneHot, TunedScikitLearn
from sklearn.metrics import roc_auc_score

import id3_polars as id3

LEAF_COUNTS = (8, 16, 32)
PEERS = ["r", "sklearn"]
#: Probabilities are clipped to this, so that one wrong row at probability 0 has a finite loss.
MIN_PROBABILITY = 1e-15
METRIC_FORMATS = {"accuracy": ".2%", "leaves": ",.0f", "auc": ".3f", "log_loss": ".3f"}


def score_probabilities(probabilities, classes, labels):
    """Return the log loss and AUC of a matrix that has one column for each of `classes`."""
    is_actual = np.asarray(labels)[:, None] == np.asarray(classes)
    actual_probabilities = (probabilities * is_actual).sum(axis=1).clip(MIN_PROBABILITY)
    metrics = {"log_loss": -np.log(actual_probabilities).mean()}
    if len(classes) == 2:
        metrics["auc"] = roc_auc_score(is_actual[:, 1], probabilities[:, 1])
    return metrics


def evaluate_id3(split, **options):
    tree = id3.fit(split.train, split.target, **options)
    evaluation = tree.evaluate(split.test)
    labels = pl.read_parquet(split.test)[split.target]
    probabilities = tree.predict_proba(split.test).to_numpy()
    return {
        "accuracy": evaluation.accuracy,
        "baseline": evaluation.baseline,
        "leaves": tree.n_leaves,
        **score_probabilities(probabilities, list(tree.classes), labels.to_list()),
    }


def evaluate_sklearn(peer_class, split, *fit_arguments):
    peer = peer_class(split.train, split.target)
    peer.fit(split.train, *fit_arguments)
    classes = np.unique(peer.read_labels(split.train))
    labels = peer.read_labels(split.test)
    return {
        "accuracy": peer.compute_accuracy(split.test),
        "leaves": peer.model.get_n_leaves(),
        **score_probabilities(peer.predict_proba(split.test), classes, labels),
    }


def evaluate_noisy_split(split, peers):
    """Yield the call, the learner and the metrics of each tree."""
    metrics = evaluate_id3(split)
    yield "Default", "id3_polars", metrics
    yield "Default", "The majority class", {"accuracy": metrics["baseline"], "leaves": 1}
    rpart_trees = {}
    if "r" in peers:
        rpart_trees = run_r_learner("rpart", split)
        yield "Default", "C5.0", run_r_learner("C5.0", split)["C5.0"]
        yield "Default", "rpart, cross-validated", rpart_trees["cv"]
    if "sklearn" in peers:
        yield "Default", TunedScikitLearn.name, evaluate_sklearn(TunedScikitLearn, split)
    yield "`prune=False`", "id3_polars", evaluate_id3(split, prune=False)
    for leaf_count in LEAF_COUNTS:
        call = f"`max_leaves={leaf_count}`"
        yield call, "id3_polars", evaluate_id3(split, max_leaves=leaf_count)
        if "r" in peers:
            yield call, "rpart", rpart_trees[str(leaf_count)]
        if "sklearn" in peers:
            for criterion in ("gini", "entropy"):
                metrics = evaluate_sklearn(ScikitLearnOneHot, split, leaf_count, criterion)
                yield call, f"scikit-learn, {criterion}", metrics


def evaluate_clean_split(split, peers):
    yield "Default, clean sets", "id3_polars", evaluate_id3(split)
    if "r" in peers:
        yield "Default, clean sets", "C5.0", run_r_learner("C5.0", split)["C5.0"]


def cross_validate(data_directory, work_directory, set_names, peers):
    """Return a row for each call, learner and data set, with the means over the folds."""
    rows = []
    suites = [(NOISY_SETS, 5, evaluate_noisy_split), (CLEAN_SETS, 10, evaluate_clean_split)]
    for suite, fold_count, evaluate_split in suites:
        for name in (name for name in suite if name in set_names):
            for fold in range(fold_count):
                split = write_split(data_directory, work_directory, name, fold, fold_count)
                rows += [
                    {"call": call, "learner": learner, "set": name, **metrics}
                    for call, learner, metrics in evaluate_split(split, peers)
                ]
    keys = dict.fromkeys(["call", "learner", "set"], pl.String)
    table = pl.DataFrame(rows, keys | dict.fromkeys(METRIC_FORMATS, pl.Float64))
    return table.group_by(*keys, maintain_order=True).mean()


def print_summary(table, *keys):
    """Print the mean of each metric over the data sets, and the total leaves."""
    header = [*map(str.title, keys), "Accuracy", "Leaves", "AUC", "Log loss"]
    print(f"\n| {' | '.join(header)} |\n" + "|---" * len(header) + "|")
    summary = table.group_by(keys, maintain_order=True).agg(
        pl.mean("accuracy", "auc", "log_loss"), pl.sum("leaves")
    )
    for row in summary.iter_rows(named=True):
        cells = [row[key] for key in keys] + [
            "" if row[name] is None else format(row[name], format_spec)
            for name, format_spec in METRIC_FORMATS.items()
        ]
        print(f"| {' | '.join(cells)} |")


def main():
    set_names = sorted({*NOISY_SETS, *CLEAN_SETS})
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--peers", nargs="*", choices=PEERS, default=PEERS, help="default: all")
    parser.add_argument("--sets", nargs="+", choices=set_names, default=set_names)
    parser.add_argument("--each-set", action="store_true", help="also print the default by set")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", id3.ID3Warning)
    with tempfile.TemporaryDirectory() as directory:
        table = cross_validate(arguments.data, Path(directory), arguments.sets, arguments.peers)
    print_summary(table, "call", "learner")
    if arguments.each_set:
        print_summary(table.filter(call="Default"), "set", "learner")


if __name__ == "__main__":
    main()
