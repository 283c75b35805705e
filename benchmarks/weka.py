"""Check trees and root gains against the recorded results of Weka's Id3.

    python benchmarks/weka.py DATA

DATA holds `sets/NAME.parquet` and `id3/NAME.json`, with Weka's tree as nested dicts of text.
"""

import json
import sys
from pathlib import Path

import id3_polars as id3


def convert_to_weka_format(node):
    if isinstance(node, dict):
        return {
            convert_to_weka_format(key): convert_to_weka_format(subtree)
            for key, subtree in node.items()
        }
    return "?" if node is None else str(node)


def compare_with_weka(data_directory, expected):
    path = data_directory / "sets" / f"{expected['set']}.parquet"
    target = expected["label"]
    tree = id3.fit(path, target, prune=False, min_gain=1e-6)
    max_error = max(
        max(
            abs(row["gain"] - expected["root_info_gain"][row["feature"]]),
            abs(row["gain_ratio"] - expected["root_gain_ratio"][row["feature"]]),
        )
        for row in id3.rank_features(path, target).iter_rows(named=True)
    )
    is_equal = convert_to_weka_format(tree.to_dict()) == expected["tree"]
    print(f"{expected['set']:16} equal tree: {is_equal}; root gain error: {max_error:.1e}")
    return is_equal and max_error < 1e-6


if __name__ == "__main__":
    data_directory = Path(sys.argv[1])
    files = sorted((data_directory / "id3").glob("*.json"))
    results = [compare_with_weka(data_directory, json.loads(file.read_text())) for file in files]
    sys.exit(0 if results and all(results) else 1)
