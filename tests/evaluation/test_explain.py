"""`explain`, checked against `apply` and `predict_proba`."""

import polars as pl
import pytest
from polars.testing import assert_frame_equal, assert_series_equal

import id3_polars as id3
from tests.tables import make_orders


def test_each_step_has_the_probabilities_of_its_node(weather):
    steps = id3.fit(weather, "play").explain({"outlook": "rainy", "humidity": None, "windy": True})
    assert steps.drop("rule_id", "confidence", "shares").rows() == [
        (0, 0, None, None, None, "yes", 14),
        (0, 1, "outlook", "rainy", "outlook = rainy", "yes", 5),
        (0, 2, "windy", "true", "windy = true", "no", 2),
    ]
    # At the last step, full shrinkage would make "yes" the more probable class.
    expected = [9 / 14, (3 + 8 * 9 / 14) / (5 + 8), 0.5]
    assert steps["shares"].struct["yes"].to_list() == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize("as_rule_set", [False, True])
@pytest.mark.parametrize("max_depth", [0, 5])
def test_the_last_step_equals_apply(as_rule_set, max_depth):
    tree = id3.fit(make_orders(300), "late", max_depth=max_depth, prune=False)
    model = id3.read_rules(tree.rules(), tree) if as_rule_set else tree
    rows = make_orders(80, seed=1).with_columns(pl.col("port").replace("york", "hull"))
    steps = model.explain(rows.to_dicts())
    last_steps = steps.group_by("row", maintain_order=True).last()
    outputs = ["prediction", "confidence", "rule_id"]
    assert_frame_equal(last_steps[outputs], model.apply(rows).collect()[outputs], check_exact=True)
    text_rows = rows.cast(pl.String)
    for row, feature, value in steps.filter(pl.col("step") > 0)["row", "feature", "value"].rows():
        assert value == text_rows[row, feature]
    if not as_rule_set:
        probabilities = last_steps["shares"].struct.unnest()
        assert_frame_equal(probabilities, tree.predict_proba(rows), check_exact=True)


def test_a_fallback_is_a_step(weather):
    steps = id3.fit(weather, "play", max_depth=1).explain({"outlook": "fog"})
    assert steps["value", "condition"].row(1) == ("fog", "outlook not in {overcast, rainy, sunny}")


def test_a_row_that_matches_no_rule_has_one_empty_step(weather):
    table = {"feature": "outlook", "op": "=", "value": "sunny", "prediction": "no"}
    rules = id3.read_rules(table, weather.schema)
    steps = rules.explain([{"outlook": "rainy"}, {"outlook": "sunny"}])
    assert steps["row", "step", "prediction"].rows() == [(0, 0, None), (1, 0, None), (1, 1, "no")]
    assert rules.explain(weather.clear()).schema == steps.schema


def test_the_result_size_is_independent_of_the_category_count():
    index = pl.int_range(100_000) % 10_000
    table = pl.select(host="host-" + index.cast(pl.String), y=index % 2)
    tree = id3.fit(table, "y", features=["host"], group_values=True)
    rows = table.head(5_000)
    steps = tree.explain(rows)
    assert tree.n_leaves == 2
    assert steps.estimated_size("mb") < 2
    last_steps = steps.filter(step=1)
    assert last_steps["condition"].str.ends_with("… 4,992 more}").all()
    assert_series_equal(last_steps["value"], rows["host"], check_names=False)
    assert_series_equal(last_steps["rule_id"], tree.apply(rows).collect()["rule_id"])


def test_max_classes_keeps_the_largest_classes():
    classes = [f"c{index:03}" for index in range(120)]
    table = pl.DataFrame({"y": classes + classes[20:]}).with_columns(x=pl.col("y") < "c060")
    tree = id3.fit(table, "y", prune=False)
    complete = tree.explain(table, max_classes=None)
    assert complete["shares"].struct.fields == classes
    with pytest.warns(id3.ID3Warning, match="120 classes.*100 largest; pass max_classes=None"):
        limited = tree.explain(table)
    assert_frame_equal(limited.drop("shares"), complete.drop("shares"))
    expected = complete["shares"].struct.unnest().select(classes[20:])
    assert_frame_equal(limited["shares"].struct.unnest(), expected)
    assert_frame_equal(tree.explain(table, max_classes=120), complete)
    with pytest.raises(id3.OptionError, match="max_classes must be"):
        tree.explain(table, max_classes=0)
