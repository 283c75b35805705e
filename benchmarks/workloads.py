"""Factories for each kind of benchmark: what id3_polars and each peer run in it."""

import os
import pickle
import subprocess
import sys
from dataclasses import replace
from functools import partial
from pathlib import Path

import polars as pl
from datasets import run_r_learner
from harness import Benchmark, Workload
from synthetic import TARGET

import id3_polars as id3

# Parameters named `get_...` return a path, and write the file on their first call. So listing the
# benchmarks generates no data. Peers are imported in their set-up, which is not timed.


def _evaluate_tree(tree, get_test_path):
    return {"leaves": tree.n_leaves, "accuracy": tree.evaluate(get_test_path()).accuracy}


def make_fit_benchmark(
    name, get_path, peer_classes, *, get_test_path, target=TARGET, limit_peers=True, **options
):
    """From a Parquet file to a tree. With `limit_peers`, peers get the same number of leaves."""

    def set_up():
        run = partial(id3.fit, get_path(), target, **options)
        return Workload(run, partial(_evaluate_tree, get_test_path=get_test_path))

    def set_up_peer(peer_class, leaf_count):
        peer_class.import_library()
        peer = peer_class(get_path(), target)
        run = partial(peer.fit, get_path(), leaf_count if limit_peers else None)
        return Workload(run, lambda _: {"accuracy": peer.compute_accuracy(get_test_path())})

    peers = {peer_class.name: partial(set_up_peer, peer_class) for peer_class in peer_classes}
    return Benchmark(name, set_up, peers, lambda: (get_path(), get_test_path()))


def make_c50_benchmark(name, split, **options):
    """C5.0 reports its own time, which excludes reading the file. That of id3_polars does not."""
    benchmark = make_fit_benchmark(
        name,
        lambda: split.train,
        [],
        target=split.target,
        get_test_path=lambda: split.test,
        **options,
    )
    workload = Workload(None, lambda _: run_r_learner("C5.0", split, benchmark.repeats)["C5.0"])
    return replace(benchmark, peers={"C5.0": lambda _: workload})


def make_inference_benchmark(name, get_train_path, use_tree, peer_classes, use_peer, **options):
    """Time `use_tree(tree)` against `use_peer(peer)`, with the models already fitted."""

    def set_up():
        tree = id3.fit(get_train_path(), TARGET, **options)
        return Workload(partial(use_tree, tree), lambda _: {"leaves": tree.n_leaves})

    def set_up_peer(peer_class, leaf_count):
        peer = peer_class(get_train_path(), TARGET)
        peer.fit(get_train_path(), leaf_count)
        return Workload(partial(use_peer, peer))

    peers = {peer_class.name: partial(set_up_peer, peer_class) for peer_class in peer_classes}
    return Benchmark(name, set_up, peers, get_train_path)


def make_export_benchmark(name, get_train_path, export_tree, **options):
    """Time an export from a tree with empty caches, against the fit of that tree."""

    def set_up():
        tree = id3.fit(get_train_path(), TARGET, **options)
        serialized = pickle.dumps(tree)
        copies = [pickle.loads(serialized) for _ in range(Benchmark.repeats)]
        return Workload(lambda: export_tree(copies.pop()), lambda _: {"leaves": tree.n_leaves})

    def set_up_fit(_):
        return Workload(partial(id3.fit, get_train_path(), TARGET, **options))

    return Benchmark(name, set_up, {"its own fit": set_up_fit}, get_train_path)


def make_ranking_benchmark(name, get_path, peer_class):
    def set_up():
        return Workload(partial(id3.rank_features, get_path(), TARGET))

    def set_up_peer(_):
        from sklearn.feature_selection import mutual_info_classif

        peer = peer_class(get_path(), TARGET)
        return Workload(
            lambda: mutual_info_classif(
                peer.read_matrix(get_path()).astype("int32"),
                peer.read_labels(get_path()),
                discrete_features=True,
                n_jobs=-1,
            )
        )

    return Benchmark(name, set_up, {"mutual_info_classif": set_up_peer}, get_path)


def make_expression_benchmark(name, get_path, expression, sql, group_by=None):
    def run_polars():
        rows = pl.scan_parquet(get_path())
        query = rows.group_by(group_by).agg(expression) if group_by else rows.select(expression)
        return query.collect()

    def set_up_duckdb(_):
        import duckdb

        query = f"SELECT {sql} FROM '{get_path()}' {f'GROUP BY {group_by}' if group_by else ''}"
        return Workload(lambda: duckdb.sql(query).pl())

    return Benchmark(name, lambda: Workload(run_polars), {"DuckDB": set_up_duckdb}, get_path)


def make_command_benchmark(name, get_path, peer_class, max_leaves):
    """Time whole processes, with start-up and imports. The reported memory is the parent's."""

    def run_python(*arguments):
        return subprocess.check_output([sys.executable, *arguments], cwd=Path(__file__).parent)

    def parse_leaf_count(output):
        return {"leaves": int(output.split()[1].replace(b",", b""))}

    def set_up():
        arguments = ["fit", get_path(), "-t", TARGET, "--max-leaves", str(max_leaves)]
        return Workload(partial(run_python, "-m", "id3_polars", *arguments), parse_leaf_count)

    def set_up_peer(leaf_count):
        path = str(get_path())
        peer = f"peers.{peer_class.__name__}({path!r}, {TARGET!r})"
        code = f"import peers; {peer}.fit({path!r}, {leaf_count})"
        return Workload(partial(run_python, "-c", code))

    return Benchmark(name, set_up, {peer_class.name: set_up_peer}, get_path)


def make_classifier_benchmark(name, get_path, get_test_path, peer_classes, **options):
    def set_up():
        from id3_polars.sklearn import ID3Classifier

        def fit_classifier():
            table = pl.read_parquet(get_path())
            return ID3Classifier(**options).fit(table.drop(TARGET), table[TARGET])

        return Workload(fit_classifier, lambda model: _evaluate_tree(model.tree_, get_test_path))

    benchmark = make_fit_benchmark(name, get_path, peer_classes, get_test_path=get_test_path)
    return replace(benchmark, set_up=set_up)


def make_spark_benchmark(name, get_path, get_test_path, max_leaves):
    """MLlib limits a tree by depth, so `max_leaves` must be a power of two."""

    def read_spark_frame():
        from pyspark.sql import SparkSession

        os.environ.update(SPARK_LOCAL_IP="127.0.0.1", PYSPARK_PYTHON=sys.executable)
        config = {
            "spark.driver.memory": "8g",
            "spark.ui.enabled": "false",
            "spark.ui.showConsoleProgress": "false",
            "spark.executorEnv.POLARS_MAX_THREADS": "1",
        }
        spark = SparkSession.builder.master("local[*]").config(map=config).getOrCreate()
        return spark.read.parquet(str(get_path()))

    def set_up():
        spark = read_spark_frame().sparkSession  # the same untimed warm-up as for MLlib
        run = partial(id3.fit, get_path(), TARGET, max_leaves=max_leaves, cluster=spark)
        return Workload(run, partial(_evaluate_tree, get_test_path=get_test_path))

    def set_up_mllib(leaf_count):
        from pyspark.ml import Pipeline
        from pyspark.ml.classification import DecisionTreeClassifier
        from pyspark.ml.feature import StringIndexer, VectorAssembler

        rows = read_spark_frame()
        index_columns = [f"{name} index" for name in rows.columns]
        *feature_columns, label_column = index_columns
        stages = [
            StringIndexer(inputCols=rows.columns, outputCols=index_columns),
            VectorAssembler(inputCols=feature_columns, outputCol="features"),
            DecisionTreeClassifier(
                labelCol=label_column, impurity="entropy", maxDepth=leaf_count.bit_length() - 1
            ),
        ]

        def compute_metrics(model):
            scored = model.transform(rows.sparkSession.read.parquet(str(get_test_path())))
            correct = scored.filter(scored["prediction"] == scored[label_column])
            return {"accuracy": correct.count() / scored.count()}

        return Workload(partial(Pipeline(stages=stages).fit, rows), compute_metrics)

    return Benchmark(name, set_up, {"MLlib": set_up_mllib}, get_path, repeats=2)
