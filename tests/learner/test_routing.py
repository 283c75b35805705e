"""The routing table gives the same children in its dense and its sparse form."""

import polars as pl
import pytest

from id3_polars._core.routing import RoutingTable
from id3_polars._core.tuning import TUNING


@pytest.mark.parametrize("max_dense_routes", [10**9, -(10**9)], ids=["dense", "sparse"])
def test_a_row_that_reached_a_leaf_gets_no_child(monkeypatch, max_dense_routes):
    monkeypatch.setattr(TUNING, "max_dense_routes", max_dense_routes)
    splits = pl.DataFrame(
        {"node": 0, "feature": 0, "numeric": False, "threshold": 0, "width": 4},
        schema_overrides={"node": pl.UInt32, "feature": pl.UInt32},
    )
    links = pl.DataFrame({"node": [0, 0], "branch": [1, 2], "child": [0, 1]}).cast(pl.UInt32)
    routing = RoutingTable(1, splits, links)
    inputs = routing.stack_inputs({0: pl.Series([1, 2, 3, 1], dtype=pl.UInt8)})
    nodes = pl.Series([0, 0, 0, None], dtype=pl.UInt32)
    rows = pl.Series(range(4), dtype=pl.UInt32)
    assert routing.route_rows(nodes, rows, inputs).to_list() == [0, 1, None, None]
