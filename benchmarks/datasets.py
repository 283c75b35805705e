"""Real data sets, their cross-validation splits, and the peers that run in R.

The DATA directory holds `sets/NAME.parquet`, with the class in the last column, and
`folds/NAME.parquet`, with each row's `fold` from 0 to 9.
"""

import json
import subprocess
from dataclasses import dataclass
from pathlib import Path

import polars as pl

NOISY_SETS = [
    *("adult", "crashes", "credit", "diamonds", "lending"),
    *("letter", "mammography", "spambase", "splice", "telco-churn"),
]
CLEAN_SETS = [
    *("mushroom", "car", "nursery", "tic-tac-toe", "kr-vs-kp"),
    *("splice", "segment", "hypothyroid", "iris"),
]


@dataclass(frozen=True)
class Split:
    train: Path
    test: Path

    @property
    def target(self):
        return list(pl.read_parquet_schema(self.train))[-1]


def read_split(data_directory, name, test_fold, fold_count):
    """Return the training rows and the test rows."""
    table = pl.read_parquet(data_directory / "sets" / f"{name}.parquet")
    folds = pl.read_parquet(data_directory / "folds" / f"{name}.parquet")["fold"]
    is_test = folds % fold_count == test_fold
    return table.filter(~is_test), table.filter(is_test)


def write_split(data_directory, work_directory, name, test_fold, fold_count=10):
    """Write the training and test rows to `work_directory`, unless they are already there."""
    split = Split(
        train=work_directory / f"{name} train {test_fold} of {fold_count}.parquet",
        test=work_directory / f"{name} test {test_fold} of {fold_count}.parquet",
    )
    if not split.test.exists():
        train, test = read_split(data_directory, name, test_fold, fold_count)
        train.write_parquet(split.train)
        test.write_parquet(split.test)
    return split


def run_r_learner(learner, split, repeats=1):
    """Run `peers.R`, and return the metrics of each of its trees, by name."""
    script = Path(__file__).with_name("peers.R")
    command = ["Rscript", script, learner, split.train, split.test, str(repeats)]
    return json.loads(subprocess.check_output(command, text=True))
