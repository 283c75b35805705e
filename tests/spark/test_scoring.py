"""Applying and evaluating a model on Spark gives the local result."""

import polars as pl
import pytest
from polars.testing import assert_frame_equal, assert_series_equal

import id3_polars as id3
from tests.export.sql.cases import CASES, fit_case
from tests.spark.helpers import SPARK_MARKS, assert_models_equal, to_polars, to_spark
from tests.tables import make_orders

pytestmark = SPARK_MARKS

SQL_CASE_NAMES = [
    "text, with null",
    "text, in groups",
    "float32",
    "float64, with null",
    "int64",
    "decimal",
    "date",
    "datetime zoned",
    "boolean",
    "names",
    "orders, in groups",
]


def test_apply_returns_spark_frame(session):
    tree = id3.fit(
        make_orders(300).rename({"kg": "net.kg"}), "late", prune=False, positive_class="yes"
    )
    table = make_orders(200, seed=1).rename({"kg": "net.kg"}).with_row_index("`id`")
    table = table.cast({"`id`": pl.Int64}).with_columns(
        pl.col("port").replace("york", "ayr"), tags=pl.concat_list("mode", "port")
    )
    scored = to_polars(tree.apply(to_spark(session, table))).sort("`id`")
    assert "probability" in scored.columns
    assert_frame_equal(scored, tree.apply(table).collect(), check_exact=True)


@pytest.mark.parametrize("dtype_name", ["enum", "uint64", "datetime ms", "datetime zoned"])
def test_apply_supports_any_class_dtype(spark, dtype_name):
    case_name = f"{dtype_name}, as target"
    tree = fit_case(case_name)
    table = CASES[case_name][1]
    predictions = to_polars(tree.apply(to_spark(spark, table))).sort("x")["prediction"]
    expected = tree.predict(table).cast(predictions.dtype)
    assert_series_equal(predictions, expected, check_names=False, check_exact=True)


def test_apply_keeps_existing_columns_and_validates_inputs_eagerly(spark, weather):
    tree = id3.fit(weather, "play")
    frame = to_spark(spark, weather)
    with pytest.warns(id3.ID3Warning, match="'prediction_'"):
        scored = tree.apply(frame.withColumnRenamed("play", "Prediction"))
    assert scored.columns[-4:] == ["Prediction", "prediction_", "confidence", "rule_id"]
    with pytest.raises(id3.MissingColumnError, match="outlook"):
        tree.apply(frame.drop("outlook"))


def test_evaluate_equals_local_result(session):
    tree = id3.fit(make_orders(600), "late")
    table = make_orders(400, seed=1).with_columns(w=pl.int_range(pl.len()) % 4 / 10)
    actual = tree.evaluate(to_spark(session, table), weight="w")
    expected = tree.evaluate(table, weight="w")
    assert (actual.accuracy, actual.log_loss) == (expected.accuracy, expected.log_loss)
    assert_frame_equal(actual.rules, expected.rules, check_exact=True)


def test_gains_and_groups_equal_local_results(spark):
    tree = id3.fit(make_orders(600), "late")
    table = make_orders(400, seed=1).with_columns(
        w=pl.int_range(pl.len()) % 4 / 10, sent=pl.date(2027, 1 + pl.col("items") % 3, 1)
    )
    options = {
        "positive_class": "no",
        "by": ["sent.month", "port", pl.col("kg") > 50],
        "weight": "w",
    }
    actual = tree.evaluate(to_spark(spark, table).repartition(3), **options)
    assert actual.to_dict() == tree.evaluate(table, **options).to_dict()


def test_refresh_drift_and_diff_equal_local_results(spark):
    tree = id3.fit(make_orders(600), "late")
    table = make_orders(400, seed=1).with_columns(pl.col("port").replace("york", "ayr"))
    frame = to_spark(spark, table)
    assert_models_equal(tree.refresh(frame, add=True), tree.refresh(table, add=True))
    actual_drift = tree.drift(frame.drop("late"))
    expected_drift = tree.drift(table)
    assert actual_drift.psi == expected_drift.psi
    assert_frame_equal(actual_drift.features, expected_drift.features, check_exact=True)
    spark_drift = id3.fit(frame, "late", max_depth=1).drift(frame.drop("gift"))
    local_drift = id3.fit(table, "late", max_depth=1).drift(table.drop("gift"))
    assert spark_drift.to_dict() == local_drift.to_dict()
    added = tree.refresh(table, add=True, batch_id="day")
    assert added.refresh(frame, add=True, batch_id="day") is added
    assert_frame_equal(actual_drift.unseen, expected_drift.unseen, check_exact=True)
    rule_set = tree.simplify(table, max_rules=3)
    assert_frame_equal(
        id3.diff(tree, rule_set, on=frame), id3.diff(tree, rule_set, on=table), check_exact=True
    )
    with pytest.raises(id3.ID3Error, match="late"):
        tree.evaluate(frame.drop("late"))


def test_methods_that_would_collect_rows_raise(session, weather):
    tree = id3.fit(weather, "play")
    frame = to_spark(session, weather)
    for method in (tree.predict, tree.predict_proba, id3.scan):
        with pytest.raises(id3.ID3Error, match=r"Spark DataFrame.* apply"):
            method(frame)


@pytest.mark.parametrize("case_name", SQL_CASE_NAMES)
def test_spark_sql_equals_apply(spark, case_name):
    tree = fit_case(case_name)
    table = CASES[case_name][1]
    outputs = ["prediction", "rule_id", "confidence"]
    frame = spark.createDataFrame(table.to_arrow(compat_level=pl.CompatLevel.oldest()))
    rows = frame.selectExpr(*(tree.to_sql("spark", output=output) for output in outputs)).collect()
    assert [tuple(row) for row in rows] == tree.apply(table).select(outputs).collect().rows()


@pytest.mark.filterwarnings("ignore:no rule matches")
def test_rule_set_apply_equals_local_result(spark):
    tree = fit_case("orders, in groups")
    table = CASES["orders, in groups"][1].with_row_index("id").cast({"id": pl.Int64})
    added_rule = pl.DataFrame(
        {"feature": "kg", "op": "=", "value": str(table["kg"].max()), "prediction": "no"}
    )
    added_rule = added_rule.with_columns(rule_id=pl.lit("KO-01"), reason=pl.lit("it's heavy"))
    kept_rules = tree.rules("long").filter(prediction="no")
    rule_set = id3.read_rules(pl.concat([added_rule, kept_rules], how="diagonal"), tree)
    scored = to_polars(rule_set.apply(to_spark(spark, table))).sort("id")
    assert scored["prediction"].has_nulls()
    assert set(scored["rule_name", "reason"].rows()) == {("KO-01", "it's heavy"), (None, None)}
    assert_frame_equal(scored, rule_set.apply(table).collect(), check_exact=True)
