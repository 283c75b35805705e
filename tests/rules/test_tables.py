import json

import polars as pl
import pyarrow.parquet as pq
import pytest
from polars.testing import assert_frame_equal, assert_series_equal

import id3_polars as id3
from tests.reference import matches_condition
from tests.tables import make_orders

PARSERS = {"port": str, "mode": str, "kg": float, "items": int, "gift": lambda text: text == "true"}


@pytest.fixture(scope="module", params=[False, True], ids=["plain", "grouped"])
def tree(request):
    return id3.fit(make_orders(300), "late", min_samples_leaf=4, group_values=request.param)


@pytest.mark.parametrize("layout", ["nested", "wide", "long"])
def test_a_table_survives_parquet_and_pyarrow(tree, tmp_path, layout):
    rules = tree.rules(layout)
    pq.write_table(rules.to_arrow(), tmp_path / "rules.parquet")
    assert_frame_equal(pl.read_parquet(tmp_path / "rules.parquet"), rules)
    assert_series_equal(rules["rule_id"].unique(maintain_order=True), tree.rules()["rule_id"])
    assert layout == "nested" or not any(dtype.is_nested() for dtype in rules.dtypes)
    assert tree.rules(layout, fallbacks=False)["rule_id"].n_unique() == tree.n_leaves


def test_predictions_can_be_rebuilt_from_the_long_csv_alone(tree, tmp_path):
    tree.rules("long").write_csv(tmp_path / "rules.csv")
    rules = pl.read_csv(tmp_path / "rules.csv", infer_schema=False).partition_by("rule_id")

    def meets_condition(condition, row):
        text = condition["value"]
        op = condition["op"]
        feature = condition["feature"]
        values = json.loads(text) if op in ("in", "not in") else [text]
        return matches_condition({"op": op, "values": values}, row[feature], PARSERS[feature])

    rows = make_orders(200, seed=1).with_columns(pl.col("mode").replace("air", "mule"))
    rebuilt = [
        rule["prediction"][0]
        for row in rows.iter_rows(named=True)
        for rule in rules
        if all(meets_condition(condition, row) for condition in rule.iter_rows(named=True))
    ]
    assert rebuilt == tree.predict(rows).to_list()


def test_repeated_tests_are_merged():
    table = pl.DataFrame({"kg": [1.0, 2.0, 3.0, 4.0], "tag": "x", "y": list("abcd")})
    tree = id3.fit(table, "y")
    assert tree.rules()["rule"].to_list() == [
        "kg <= 1.5",
        "kg > 1.5 and kg <= 2.5",
        "kg > 2.5 and kg <= 3.5",
        "kg > 3.5",
        "kg is null",
    ]
    assert tree.rules("wide").drop("rule_id").row(1, named=True) == {
        "kg": "> 1.5 and <= 2.5",
        "tag": None,
        "prediction": "b",
        "support": 1,
        "confidence": 1.0,
        "fallback": False,
    }


def test_class_counts_add_up(tree):
    for table in (tree.rules(), tree.nodes()):
        totals = table["class_counts"].list.eval(pl.element().struct.field("count")).list.sum()
        assert totals.to_list() == table["support"].to_list()


def test_a_rule_id_depends_on_the_conditions_alone(weather):
    def get_rule_ids(table, **options):
        return dict(id3.fit(table, "y", **options).rules()["rule", "rule_id"].rows())

    xor = pl.DataFrame({"a": [0, 0, 1, 1], "b": ["u", "v", "u", "v"], "y": [0, 1, 1, 0]})
    other = xor.cast({"a": pl.Int8, "b": pl.Categorical}).with_columns(y=1 - pl.col("y"))
    assert (
        get_rule_ids(xor)["a = 0 and b = v"]
        == get_rule_ids(other, features=["b", "a"])["b = v and a = 0"]
    )
    # Users store ids, so this one may never change.
    assert get_rule_ids(weather.rename({"play": "y"}))["outlook = overcast"] == "rd541c4a430af4899"


def test_importances_are_proportions_of_the_weighted_gain(weather):
    # The root explains 0.24675 bits of 14 rows, and each other split 0.97095 bits of 5.
    actual = dict(id3.fit(weather, "play").importances()["feature", "importance"].rows())
    expected = {"humidity": 0.36879, "windy": 0.36879, "outlook": 0.26242, "temperature": 0}
    assert actual == pytest.approx(expected, abs=1e-5)


def test_printing_keeps_control_characters_from_the_terminal():
    table = pl.DataFrame({"a\x1b[2J": ["x\ny", "\x9b0m"], "y": ["\x07", "ok"]})
    tree = id3.fit(table, "y")
    for text in (str(tree), str(tree.evaluate(table)), tree.rules()["rule"].str.join().item()):
        assert text.replace("\n", "").isprintable()


def test_an_invalid_layout_is_rejected(tree):
    with pytest.raises(id3.OptionError, match="layout must be"):
        tree.rules("tall")
