"""Print trees and their outputs. CI compares this across builds of Polars."""

import pickle

import polars as pl

import id3_polars as id3
from tests.tables import make_orders

OPTIONS = [
    {},
    {"max_depth": 0},
    {"prune": False, "max_depth": 4},
    {"prune": True, "criterion": "gain_ratio", "group_values": True, "frequency": "items"},
    {"max_leaves": 6, "class_weight": "balanced", "max_bins": 8, "memory_limit": "1MB"},
]


def main():
    rows = make_orders(110_000).with_columns(pl.col("items").fill_null(1))
    test_rows = make_orders(500, seed=1)
    print(id3.rank_features(rows, "late").rows(), id3.segments(test_rows, "late", "yes").rows())
    for options in OPTIONS:
        tree = pickle.loads(pickle.dumps(id3.fit(rows, "late", **options)))
        for model in (tree, id3.read_rules(tree.rules("long"), tree.schema)):
            print(model, model.to_sql(), model.evaluate(test_rows), sep="\n")
            print(model.rules("long").write_csv(), model.predict(test_rows).to_list())


if __name__ == "__main__":
    main()
