"""Run pysubgroup's beam search on a CSV file.

    python benchmarks/pysubgroup_peer.py FILE TARGET

Prints, as JSON, the seconds from the table in memory to the top ten, and their conditions.
pysubgroup needs an older NumPy, and therefore a separate environment.
"""

import json
import sys
import time

import pandas as pd
import pysubgroup as ps


def describe_selector(selector):
    if isinstance(selector, ps.EqualitySelector):
        return selector.attribute_name, "=", str(selector.attribute_value)
    if selector.upper_bound == float("inf"):
        return selector.attribute_name, ">", float(selector.lower_bound)
    return selector.attribute_name, "between", str(selector)


def main(path, target):
    table = pd.read_csv(path)
    # pysubgroup treats only the category dtype as nominal, and is fastest on it.
    table = table.astype(dict.fromkeys(table.select_dtypes(exclude=["number", "bool"]), "category"))
    start = time.perf_counter()
    selectors = ps.create_selectors(table, nbins=10, ignore=[target])
    task = ps.SubgroupDiscoveryTask(
        table, ps.BinaryTarget(target, True), selectors, ps.StandardQF(0.5), result_set_size=10
    )
    descriptions = ps.BeamSearch().execute(task).to_descriptions()
    seconds = time.perf_counter() - start
    segments = [list(map(describe_selector, segment.selectors)) for _, segment in descriptions]
    print(json.dumps({"seconds": seconds, "segments": segments}))


if __name__ == "__main__":
    main(*sys.argv[1:])
