"""Time id3_polars and its peers, and print one table. Needs Linux and the extra `bench`.

    python benchmarks/run.py WORK [--data DATA] [--group NAME]... [--only TEXT] [--scale FACTOR]

Synthetic tables are cached in WORK. DATA holds the real ones, as `datasets.py` describes. C5.0
runs in R, with the packages that `peers.R` lists.
"""

import argparse
import json
import math
import warnings
from dataclasses import replace
from functools import partial
from pathlib import Path

import harness
import polars as pl
from datasets import write_split
from harness import Benchmark, Workload
from peers import LightGBM, LightGBMByRow, ScikitLearn, ScikitLearnOneHot, XGBoost
from synthetic import TARGET, SyntheticTable
from workloads import (
    make_c50_benchmark,
    make_classifier_benchmark,
    make_command_benchmark,
    make_export_benchmark,
    make_expression_benchmark,
    make_fit_benchmark,
    make_inference_benchmark,
    make_ranking_benchmark,
    make_spark_benchmark,
)

import id3_polars as id3

LIGHTGBM_PEERS = [LightGBM, LightGBMByRow]
STRING_TABLE = SyntheticTable(5_000_000)
MIXED_TABLE = SyntheticTable(2_000_000, string_count=10, float_count=10)
MILLION_ROW_TABLE = SyntheticTable(1_000_000)
FIT_OPTIONS = {
    "max_leaves=64": {"max_leaves": 64},
    "max_leaves=1024": {"max_leaves": 1024},
    "default": {},
}


class BenchmarkSuite:
    """Each `list_NAME` method yields the benchmarks of `--group NAME`."""

    def __init__(self, work_directory, data_directory, scale):
        self._work_directory = work_directory
        self._data_directory = data_directory
        self._scale = scale

    def _make_path_getter(self, table):
        row_count = max(math.ceil(table.row_count * self._scale), table.file_count)
        return partial(replace(table, row_count=row_count).write_cached, self._work_directory)

    def _make_test_path_getter(self, table):
        return partial(table.write_test_set, self._work_directory)

    def _make_fit_benchmark(self, name, table, peer_classes=LIGHTGBM_PEERS, **options):
        return make_fit_benchmark(
            name,
            self._make_path_getter(table),
            peer_classes,
            get_test_path=self._make_test_path_getter(table),
            **options,
        )

    def list_headline(self):
        tables = {"5M x 20 strings": STRING_TABLE, "2M x 20 mixed": MIXED_TABLE}
        for name, table in tables.items():
            for call, options in FIT_OPTIONS.items():
                yield self._make_fit_benchmark(f"{name}, {call}", table, **options)
        for depth in (4, 6):
            name = f"5M x 20 strings, textbook, depth {depth}"
            yield self._make_fit_benchmark(name, STRING_TABLE, max_depth=depth, prune=False)

    def list_real(self):
        for name in ["flights", "adult", "diamonds", "letter"] if self._data_directory else []:
            split = write_split(self._data_directory, self._work_directory, name, test_fold=0)
            yield make_c50_benchmark(f"{name}, default, against C5.0", split)
            yield make_fit_benchmark(
                f"{name}, default, against scikit-learn",
                lambda split=split: split.train,
                [ScikitLearn, ScikitLearnOneHot],
                target=split.target,
                get_test_path=lambda split=split: split.test,
                limit_peers=False,
            )

    def list_shapes(self):
        tables = {
            "10,000 rows": SyntheticTable(10_000),
            "100,000 rows": SyntheticTable(100_000),
            "1M rows": MILLION_ROW_TABLE,
            "100k rows, 1,000 features": SyntheticTable(100_000, string_count=1_000),
            "1M rows, one column of 100,000 values": SyntheticTable(
                1_000_000, string_count=5, first_cardinality=100_000
            ),
            "1M rows in 2,000 files": SyntheticTable(1_000_000, file_count=2_000),
        }
        for name, table in tables.items():
            yield self._make_fit_benchmark(name, table, max_leaves=64)
        yield self._make_fit_benchmark(
            "1M rows, class_weight", MILLION_ROW_TABLE, max_leaves=64, class_weight="balanced"
        )
        yield self._make_fit_benchmark(
            "1M rows, textbook, unlimited",
            MILLION_ROW_TABLE,
            [ScikitLearn],
            limit_peers=False,
            prune=False,
        )
        get_path = self._make_path_getter(STRING_TABLE)
        yield make_ranking_benchmark("rank_features, 5M x 20", get_path, ScikitLearn)

    def list_untuned(self):
        """Tables on which no constant of the library was tuned."""
        tables = {
            "3M rows, skewed": SyntheticTable(3_000_000, skewed=True),
            "3M rows, 40% nulls": SyntheticTable(3_000_000, null_proportion=0.4),
            "4M x 12, 30 values each": SyntheticTable(4_000_000, string_count=12, cardinality=30),
            "1M x 30 floats, 10% nulls": SyntheticTable(
                1_000_000, string_count=0, float_count=30, null_proportion=0.1
            ),
        }
        for name, table in tables.items():
            yield self._make_fit_benchmark(name, table, max_leaves=256)

    def list_inference(self):
        get_path = self._make_path_getter(STRING_TABLE)
        get_train_path = self._make_path_getter(MILLION_ROW_TABLE)
        get_one_row_path = self._make_path_getter(SyntheticTable(1))
        output_path = self._work_directory / "scored.parquet"

        def predict_rows(model):
            return model.predict(get_path())

        def predict_one_row(model):
            return model.predict(get_one_row_path())

        def evaluate_expression(tree):
            return pl.scan_parquet(get_path()).select(tree.to_expr()).collect()

        def sink_tree_predictions(tree):
            tree.apply(get_path()).sink_parquet(output_path)

        def sink_peer_predictions(peer):
            rows = pl.scan_parquet(get_path())
            rows.with_columns(prediction=predict_rows(peer)).sink_parquet(output_path)

        for name, use_tree, use_peer, max_leaves in [
            ("predict 5M rows, 64 leaves", predict_rows, predict_rows, 64),
            ("predict 5M rows, 1,024 leaves", predict_rows, predict_rows, 1_024),
            ("to_expr, 5M rows", evaluate_expression, predict_rows, 64),
            ("apply and sink, 5M rows", sink_tree_predictions, sink_peer_predictions, 64),
            ("predict one row", predict_one_row, predict_one_row, 64),
        ]:
            yield make_inference_benchmark(
                name, get_train_path, use_tree, [LightGBM, XGBoost], use_peer, max_leaves=max_leaves
            )

        def set_up_method(method):
            tree = id3.fit(get_train_path(), TARGET, max_leaves=1_024)
            return Workload(partial(method, tree, get_path()))

        yield Benchmark(
            "evaluate 5M rows",
            partial(set_up_method, id3.Tree.evaluate),
            {"its own predict": lambda _: set_up_method(id3.Tree.predict)},
            get_path,
        )

    def list_interfaces(self):
        get_path = self._make_path_getter(STRING_TABLE)
        get_test_path = self._make_test_path_getter(STRING_TABLE)
        yield make_command_benchmark("command line, 5M rows", get_path, LightGBM, 64)
        yield make_classifier_benchmark(
            "ID3Classifier, 5M rows", get_path, get_test_path, LIGHTGBM_PEERS, max_leaves=64
        )
        entropy = id3.entropy(TARGET)
        yield make_expression_benchmark("entropy, 5M rows", get_path, entropy, "entropy(y)")
        yield make_expression_benchmark(
            "information_gain, 5M rows",
            get_path,
            id3.information_gain("s1", TARGET),
            "entropy(s1) + entropy(y) - entropy((s1, y))",
        )
        grouped_table = SyntheticTable(5_000_000, string_count=1, cardinality=100_000)
        yield make_expression_benchmark(
            "entropy in 100,000 groups",
            self._make_path_getter(grouped_table),
            entropy,
            "entropy(y)",
            group_by="s0",
        )

    def list_exports(self):
        model_path = self._work_directory / "model.parquet"
        get_path = self._make_path_getter(SyntheticTable(220_000))
        exports = {
            f"{layout} rules": partial(id3.Tree.rules, layout=layout)
            for layout in ("nested", "wide", "long")
        } | {
            "to_dict": id3.Tree.to_dict,
            "to_html": id3.Tree.to_html,
            "save": lambda tree: tree.save(model_path),
            "load": lambda _: id3.load(model_path),
        }
        for name, export_tree in exports.items():
            yield make_export_benchmark(name, get_path, export_tree, prune=False)
        yield make_export_benchmark("to_sql", get_path, id3.Tree.to_sql, max_leaves=1_024)

    def list_scale(self):
        model_path = self._work_directory / "large.parquet"
        output_path = self._work_directory / "scored.parquet"
        table = SyntheticTable(100_000_000, file_count=100)
        get_path = self._make_path_getter(table)
        for call in ("max_leaves=64", "default"):
            benchmark = self._make_fit_benchmark(
                f"100M x 20, {call}, 1GB", table, [], memory_limit="1GB", **FIT_OPTIONS[call]
            )
            yield replace(benchmark, repeats=1)

        def prepare_data():
            get_path()
            train_path = self._make_path_getter(MILLION_ROW_TABLE)()
            id3.fit(train_path, TARGET, max_leaves=1_024).save(model_path)

        calls = {
            "rank_features, 100M, 1GB": lambda: id3.rank_features(
                get_path(), TARGET, memory_limit="1GB"
            ),
            "evaluate, 100M": lambda: id3.load(model_path).evaluate(get_path()),
            "apply and sink, 100M": lambda: (
                id3.load(model_path).apply(get_path()).sink_parquet(output_path)
            ),
        }
        for name, run in calls.items():
            yield Benchmark(name, partial(Workload, run), prepare_data=prepare_data, repeats=1)

    def list_spark(self):
        yield make_spark_benchmark(
            "Spark, 5M x 20 strings, max_leaves=64",
            self._make_path_getter(STRING_TABLE),
            self._make_test_path_getter(STRING_TABLE),
            max_leaves=64,
        )


def main():
    groups = [
        name.removeprefix("list_") for name in vars(BenchmarkSuite) if name.startswith("list_")
    ]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", type=Path)
    parser.add_argument("--data", type=Path)
    parser.add_argument("--group", action="append", choices=groups, help="default: all")
    parser.add_argument("--only", default="", help="run only benchmarks with this in their name")
    parser.add_argument(
        "--scale", type=float, default=1, help="multiply synthetic row counts, for a smoke test"
    )
    parser.add_argument("--worker", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    arguments.work.mkdir(exist_ok=True)
    suite = BenchmarkSuite(arguments.work.resolve(), arguments.data, arguments.scale)
    benchmarks = {
        benchmark.name: benchmark
        for group in arguments.group or groups
        for benchmark in getattr(suite, f"list_{group}")()
    }

    if arguments.worker:
        warnings.simplefilter("ignore")
        name, implementation, leaf_count = json.loads(arguments.worker)
        harness.run_worker(benchmarks[name], implementation, leaf_count)
        return
    if arguments.scale != 1:
        print(f"Synthetic tables have {arguments.scale:g} times the rows that their names state.\n")
    print(harness.TABLE_HEADER)
    for name, benchmark in benchmarks.items():
        if arguments.only in name:
            print(harness.format_row(benchmark, harness.run_benchmark(benchmark)), flush=True)


if __name__ == "__main__":
    main()
