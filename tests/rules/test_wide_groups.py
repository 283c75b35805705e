"""A group of many values is written `not in` the others, in every export."""

import pickle
import random

import duckdb
import polars as pl
import pytest

import id3_polars as id3
from id3_polars._core.tuning import TUNING
from tests.reference import matches_condition


def generate_requests(seed, row_count=1_500):
    """Rows whose class depends on which of 60 hosts they have, in several steps."""
    rng = random.Random(seed)
    hosts = [f"h{number}" for number in range(59)] + [None]
    risk = {host: rng.choice([0.02] * (1 + 4 * seed) + [0.3, 0.6, 0.95]) for host in hosts}
    rows = [(rng.choice(hosts), rng.choice("ab")) for _ in range(row_count)]
    failed = [
        (rng.random() < risk[host]) ^ (zone == "a" and risk[host] == 0.6) for host, zone in rows
    ]
    return pl.DataFrame(rows, ["host", "zone"], orient="row").with_columns(y=pl.Series(failed))


def test_all_hosts_but_one():
    table = pl.DataFrame({"host": [f"h{number}" for number in range(200)] * 3})
    table = table.with_columns(y=pl.col("host") == "h42")
    tree = id3.fit(table, "y", group_values=True, prune=False)
    assert tree.rules()["rule"].to_list() == ["host != h42", "host = h42"]
    assert tree.rules("long")["op", "value"].row(0) == ("not in", '["h42"]')
    assert tree.to_dict() == {"host": {("not in", ("h42",)): False, "h42": True}}
    assert "├─ host != h42 → false" in str(tree)
    reached = tree.apply(pl.DataFrame({"host": ["new", None, "h1"]})).collect()["rule_id"]
    assert reached.to_list() == [tree.rules()["rule_id"][0]] * 3


@pytest.mark.parametrize("dense", [True, False])
@pytest.mark.parametrize("seed", range(4))
def test_each_row_meets_the_one_rule_that_it_is_given(seed, dense, monkeypatch):
    if not dense:
        monkeypatch.setattr(TUNING, "max_dense_routes", -(10**9))
    table = generate_requests(seed)
    tree = pickle.loads(
        pickle.dumps(id3.fit(table, "y", group_values=True, prune=False, max_depth=5))
    )
    rules = tree.rules()
    assert tree.nodes()["condition"].str.contains("not in|!=").any()
    hosts = pl.DataFrame({"host": [*table["host"].unique(), "new"]})
    rows = hosts.join(pl.DataFrame({"zone": ["a", "b", "c"]}), how="cross")
    scored = tree.apply(rows).collect()
    for row in scored.iter_rows(named=True):
        matched_ids = [
            rule_id
            for rule_id, conditions in rules["rule_id", "conditions"].rows()
            if all(
                matches_condition(condition, row[condition["feature"]], str)
                for condition in conditions
            )
        ]
        assert matched_ids == [row["rule_id"]]
    sql_ids = duckdb.sql(f"SELECT {tree.to_sql(output='rule_id')} FROM rows").pl().to_series()
    assert sql_ids.to_list() == scored["rule_id"].to_list()
    assert tree.evaluate(table).rules["support"].to_list() == rules["support"].to_list()
    for conditions in rules.filter(~pl.col("fallback"))["conditions"].to_list():
        assert len({condition["feature"] for condition in conditions}) == len(conditions)
        assert all(len(condition["values"]) <= 30 for condition in conditions)
