"""In-memory tables of other libraries."""

import duckdb
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from polars.testing import assert_frame_equal

from id3_polars import fit, scan

TABLE = pl.DataFrame({"port": ["oslo", "riga", None], "kg": [1.5, None, 3.0], "n": [1, 2, 3]})
CODES = list(range(100, 120)) * 20
PARITY = pd.DataFrame({"code": pd.Categorical(CODES), "even": [code % 2 == 0 for code in CODES]})


def test_a_lazy_frame_is_returned_as_it_is():
    lazy = TABLE.lazy()
    assert scan(lazy) is lazy


@pytest.mark.parametrize(
    "create_table",
    [
        lambda: TABLE,
        TABLE.to_arrow,
        lambda: TABLE.to_arrow().to_reader(),
        lambda: TABLE.to_pandas().set_axis(pd.Index([7, 3, 5], name="row")),
        lambda: pa.Table.from_pandas(TABLE.to_pandas().set_axis([7, 3, 5])),
        lambda: duckdb.from_arrow(TABLE.to_arrow()),
    ],
    ids=["polars", "pyarrow", "one-shot stream", "pandas", "pyarrow from pandas", "duckdb"],
)
def test_tables_can_be_collected_twice(create_table):
    lazy = scan(create_table())
    assert_frame_equal(lazy.collect(), TABLE)
    assert_frame_equal(lazy.collect(), TABLE)


@pytest.mark.parametrize(
    "source", [PARITY, dict(PARITY.items()), pa.table(PARITY)], ids=["pandas", "dict", "pyarrow"]
)
def test_a_category_of_integers_is_categorical(source):
    tree = fit(source, "even")
    assert tree.rules("wide").height == 2
    assert tree.predict({"code": [100, 101, 119]}).to_list() == [True, False, False]
    assert tree.evaluate(source).accuracy == 1


def test_numeric_overrides_a_category_of_integers():
    tree = fit(PARITY, "even", numeric=["code"])
    assert tree.to_dict() == fit(PARITY.astype({"code": int}), "even", numeric=["code"]).to_dict()
