"""ID3 as a plain recursion. On categories it returns the dict of `id3.fit(..., prune=False)`.

python examples/textbook_recursion.py data/weather.parquet play
"""

import sys

import polars as pl

import id3_polars as id3


def build_tree(rows: pl.LazyFrame, target: str):
    entropy, majority = rows.select(id3.entropy(target), m=id3.majority(target)).collect().row(0)
    features = [name for name in rows.collect_schema() if name != target]
    ranking = id3.rank_features(rows, target, features=features).filter("separates")
    if entropy == 0 or ranking.is_empty():
        return majority
    best_feature = ranking["feature"][0]
    values = (
        rows.select(best_feature).unique().sort(best_feature, nulls_last=True).collect().to_series()
    )
    return {
        best_feature: {
            value: build_tree(id3.split(rows, best_feature, value), target) for value in values
        }
    }


if __name__ == "__main__":
    source, target = sys.argv[1:]
    print(build_tree(id3.scan(source), target))
