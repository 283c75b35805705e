"""What a rule set shares with a tree, and where it differs."""

import pickle

import polars as pl
import pytest
from polars.testing import assert_frame_equal, assert_series_equal

import id3_polars as id3
from tests.rules.rule_tables import build_long_table
from tests.tables import make_orders

SUNNY = ("outlook", "=", "sunny")
HUMID = ("humidity", "=", "high")


@pytest.fixture
def rules(weather):
    table = build_long_table(("a", *SUNNY, "no"), ("a", *HUMID, "no"), ("b", *SUNNY, "yes"))
    return id3.read_rules(table, weather.schema)


def test_rows_that_match_no_rule_get_null_and_count_as_wrong(rules, weather):
    scored = rules.apply(weather).collect()
    assert_series_equal(scored["prediction"], rules.predict(weather), check_names=False)
    assert_series_equal(
        scored["prediction"], weather.select(rules.to_expr()).to_series(), check_names=False
    )
    assert_series_equal(
        scored["rule_id"].is_null(), weather["outlook"] != "sunny", check_names=False
    )
    report = rules.evaluate(weather)
    assert (report.accuracy, report.baseline) == (5 / 14, 9 / 14)
    assert report.rules["support", "accuracy"].rows() == [(3, 1.0), (2, 1.0)]
    assert report.classes["class", "support", "predicted"].rows() == [("no", 5, 3), ("yes", 9, 2)]
    assert "35.7% on 14 rows" in repr(report)


def test_a_flat_table_keeps_the_training_accuracy():
    table = make_orders(300)
    tree = id3.fit(table, "late", prune=False, max_depth=2)
    rules = id3.read_rules(tree.rules("long"), tree.schema)
    assert_frame_equal(rules.evaluate(table).rules, tree.evaluate(table).rules)


def test_a_rule_with_no_conditions_has_its_row_among_others(weather):
    outlook = [("a", "outlook", "!=", value, "no") for value in ("sunny", "rainy")]
    rules = id3.read_rules(
        build_long_table(*outlook, ("b", None, None, None, "yes")), weather.schema
    )
    assert rules.rules()["rule"][1] == "always"
    assert rules.rules("long")["op"].is_null().to_list() == [False, False, True]
    assert rules.rules("wide")["outlook"].to_list() == ["!= sunny and != rainy", None]


def test_a_single_default_rule_reads_no_column(weather, tmp_path):
    rules = id3.read_rules(build_long_table((None, None, None, None, "yes")), weather.schema)
    rules.save(tmp_path / "rules.parquet")
    assert id3.load(tmp_path / "rules.parquet").predict(weather[:2, :1]).to_list() == ["yes"] * 2
    assert str(rules).endswith("1. always → yes")


def test_apply_is_lazy_and_streams(rules, weather, tmp_path):
    batches = []
    source = weather.lazy().map_batches(
        lambda batch: batches.append(batch) or batch, streamable=True
    )
    scored = rules.apply(source)
    assert not batches
    scored.sink_parquet(tmp_path / "scored.parquet")
    assert_series_equal(
        pl.read_parquet(tmp_path / "scored.parquet")["prediction"],
        rules.predict(weather),
        check_names=False,
    )


def test_a_missing_or_mistyped_column_raises(rules, weather):
    assert rules.inputs.names() == ["outlook", "humidity"]
    with pytest.raises(id3.ID3Error, match="'humidity' is not in the data"):
        rules.predict(weather.drop("humidity"))
    with pytest.raises(id3.ID3Error, match="'humidity' is Int32 here"):
        rules.apply(weather.with_columns(humidity=1))


def test_saving_and_pickling(rules, weather, tmp_path):
    table = make_orders(300).with_columns(w=pl.col("items") / 7 + 1)
    tree = id3.fit(table, "late", weight="w", prune=False, max_depth=3)
    for original, rows in [(rules, weather), (id3.read_rules(tree.rules(), tree), table)]:
        original.save(path := tmp_path / "rules.parquet")
        for copy in (id3.load(path), pickle.loads(pickle.dumps(original))):
            assert isinstance(copy, id3.RuleSet)
            assert (copy.schema, copy.features) == (original.schema, original.features)
            assert_frame_equal(copy.rules(), original.rules(), check_exact=True)
            assert_frame_equal(copy.apply(rows).collect(), original.apply(rows).collect())
            assert repr(copy.evaluate(rows)) == repr(original.evaluate(rows))
    path.write_bytes(path.read_bytes().replace(b"rule_set", b"rule_sat"))
    with pytest.raises(id3.ID3Error, match="changed after it was saved"):
        id3.load(path)


def test_printing(rules):
    assert repr(rules) == "<RuleSet for 'play': 2 rules>"
    assert rules.to_text(max_rules=1).splitlines()[1:] == [
        "1. [a] outlook = sunny and humidity = high → no",
        "1 of 2 rules shown; to_text() gives them all",
    ]
