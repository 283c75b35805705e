"""Calendar features: which are offered, and that every operation reads them from the timestamp."""

import pickle
from datetime import UTC, date, datetime, timedelta

import numpy as np
import polars as pl
import polars.selectors as cs
import pytest
from polars.testing import assert_frame_equal, assert_series_equal
from sklearn.metrics import roc_auc_score

import id3_polars as id3
from id3_polars.sklearn import ID3Classifier

TIME_ZONE = "America/New_York"
DEFAULT_FEATURES = ["ts", "ts.hour", "ts.weekday"]


def make_events(row_count=1_500, year=2025):
    """The class is true in the evening from Monday to Friday, by Python's own calendar."""
    seconds = np.random.default_rng(year).integers(0, 365 * 86_400, row_count)
    start = datetime(year, 1, 1, tzinfo=UTC)
    timestamps = pl.Series([start + timedelta(seconds=int(offset)) for offset in seconds])
    timestamps = timestamps.dt.convert_time_zone(TIME_ZONE)
    labels = [value.hour >= 17 and value.isoweekday() <= 5 for value in timestamps]
    return pl.DataFrame({"ts": timestamps, "y": labels})


EVENTS = make_events()
FUTURE = make_events(year=2027)


@pytest.fixture(scope="module")
def tree():
    return id3.fit(EVENTS, "y")


def assert_predicts_future(model, source=FUTURE):
    assert model.predict(source).to_list() == FUTURE["y"].to_list()


def test_features_schema_and_inputs(tree):
    assert tree.features == dict.fromkeys(DEFAULT_FEATURES, "numeric")
    assert tree.schema == EVENTS.schema
    assert tree.inputs == EVENTS.drop("y").schema
    assert "ts.hour > 16 and ts.weekday <= 5" in tree.rules()["rule"]
    assert_predicts_future(tree)


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, [*DEFAULT_FEATURES, "x"]),
        ({"features": "ts"}, DEFAULT_FEATURES),
        ({"features": cs.temporal()}, DEFAULT_FEATURES),
        ({"features": cs.numeric()}, ["x"]),
        ({"features": ["TS.Month", "ts.day"]}, ["ts.month", "ts.day"]),
        ({"features": ["ts.weekday", "ts"]}, ["ts.weekday", "ts", "ts.hour"]),
        ({"features": "ts", "exclude": "ts.hour"}, ["ts", "ts.weekday"]),
        ({"exclude": "ts"}, ["x"]),
        ({"exclude": cs.numeric()}, DEFAULT_FEATURES),
        ({"prune": False}, ["ts", "x"]),
        ({"prune": True, "features": "ts"}, ["ts"]),
        ({"prune": False, "features": ["ts", "ts.hour"]}, ["ts", "ts.hour"]),
        ({"prune": False, "first_splits": ["ts.hour"]}, ["ts", "ts.hour", "x"]),
    ],
)
def test_selected_features(options, expected):
    table = EVENTS.with_columns(x=pl.int_range(pl.len()) % 3)
    assert list(id3.fit(table, "y", max_depth=1, **options).features) == expected


def test_a_small_table_uses_only_its_columns():
    assert list(id3.fit(EVENTS.head(99), "y").features) == ["ts"]
    assert list(id3.fit(EVENTS.head(100), "y").features) == DEFAULT_FEATURES


def test_a_calendar_feature_of_an_excluded_timestamp_is_an_error():
    with pytest.raises(id3.OptionError, match="remove 'ts' from exclude"):
        id3.fit(EVENTS, "y", features="ts.hour", exclude="ts")


@pytest.mark.parametrize("dtype", [pl.Date, pl.Datetime("ms")])
def test_dates_offer_only_the_weekday(dtype):
    days = pl.date_range(date(2025, 1, 1), date(2025, 12, 31), eager=True)
    table = pl.DataFrame({"ts": days.cast(dtype), "y": [day.isoweekday() > 5 for day in days]})
    tree = id3.fit(table, "y")
    assert list(tree.features) == ["ts", "ts.weekday"]
    assert tree.to_dict() == {"ts.weekday": {"<= 5": False, "> 5": True}}
    for other_dtype in [pl.Date, pl.Datetime("ns")]:
        assert tree.predict(table.cast({"ts": other_dtype})).to_list() == table["y"].to_list()


def test_a_stored_column_hides_the_calendar_feature(tree):
    table = EVENTS.with_columns(pl.lit("noon").alias("ts.hour"))
    assert id3.fit(table, "y", max_depth=1).features["ts.hour"] == "categorical"
    applied = tree.apply(FUTURE.with_columns(pl.lit(3).alias("ts.hour"))).collect()
    assert applied["ts.hour", "prediction"].unique().rows() == [(3, False)]


def test_a_timestamp_in_a_struct():
    def nest_timestamp(table):
        return table.select("y", event=pl.struct("ts"))

    tree = id3.fit(nest_timestamp(EVENTS), "y", features="event")
    assert list(tree.features) == [f"event.{name}" for name in DEFAULT_FEATURES]
    future = nest_timestamp(FUTURE)
    assert_predicts_future(tree, future)
    assert_predicts_future(id3.read_rules(tree.rules(), tree.schema), future)
    assert future.select(tree.to_expr()).to_series().to_list() == FUTURE["y"].to_list()


@pytest.mark.parametrize("dtype", [pl.Datetime("ms", "UTC"), pl.Datetime("ns", "Asia/Kolkata")])
def test_other_time_units_and_zones(tree, dtype):
    future = FUTURE.cast({"ts": dtype})
    assert_predicts_future(tree, future)
    assert_predicts_future(tree, future.rename({"ts": "TS"}))
    assert future.select(tree.to_expr()).to_series().to_list() == FUTURE["y"].to_list()


def test_unusable_timestamps_are_errors(tree):
    with pytest.raises(id3.ID3Error, match=r"column 'ts' is Datetime.*time_zone=None"):
        tree.predict(FUTURE.with_columns(pl.col("ts").dt.replace_time_zone(None)))
    with pytest.raises(id3.MissingColumnError, match="column 'ts' is not in the data"):
        tree.predict(FUTURE.drop("ts"))


def test_csv_files(tree, tmp_path):
    path = tmp_path / "events.csv"
    FUTURE.write_csv(path)
    assert_predicts_future(tree, path)
    FUTURE.with_columns(pl.col("ts").dt.replace_time_zone(None)).write_csv(path)
    assert_predicts_future(id3.fit(path, "y", features=["ts.hour", "ts.weekday"]), path)


def test_infinite_and_null_timestamps_have_null_parts():
    ticks = pl.Series([2**63 - 1, -(2**63) + 1, None] * 20)
    unbounded = pl.DataFrame({"ts": ticks.cast(EVENTS.schema["ts"]), "y": True})
    tree = id3.fit(pl.concat([EVENTS, unbounded]), "y", features=["ts.hour", "ts.weekday"])
    applied = tree.apply(unbounded).collect()
    assert applied["prediction"].all()
    assert applied["rule_id"].n_unique() == 1
    assert tree.predict({"ts": None}).item()


def test_apply_and_explain(tree):
    assert tree.apply(FUTURE).collect().drop("prediction", "confidence", "rule_id").width == 2
    steps = tree.explain({"ts": datetime(2027, 7, 2, 23, tzinfo=UTC)})
    assert steps["condition", "value"].rows()[1:] == [
        ("ts.hour > 16", "19"),
        ("ts.weekday <= 5", "5"),
    ]


def test_monitoring(tree):
    assert tree.evaluate(FUTURE).accuracy == 1
    assert tree.drift(FUTURE).psi < 0.05
    shifted = FUTURE.with_columns(pl.col("ts").dt.replace(hour=20))
    assert tree.drift(shifted).psi > 1
    assert_predicts_future(tree.refresh(FUTURE))
    stump = id3.fit(EVENTS, "y", features="ts.month", max_depth=1)
    assert id3.diff(tree, stump, on=FUTURE).filter(change="added")["rows_changed"].sum() == (
        FUTURE["y"].sum()
    )


def test_diff_on_rows_needs_one_time_zone(tree):
    in_utc = id3.fit(EVENTS.cast({"ts": pl.Datetime("us", "UTC")}), "y")
    with pytest.raises(id3.OptionError, match="America/New_York in old and UTC in new"):
        id3.diff(tree, in_utc, on=FUTURE)


def test_mining(tree):
    assert id3.rank_features(EVENTS, "y")["feature"][0] == "ts.hour"
    segment = id3.segments(EVENTS, "y", True)["rule"][0]
    assert set(segment.split(" and ")) == {"ts.hour > 16", "ts.weekday <= 5"}
    assert_predicts_future(tree.simplify(EVENTS))


def test_saved_models(tree, tmp_path):
    for model in [tree, id3.read_rules(tree.rules(), tree.schema)]:
        model.save(tmp_path / "model.parquet")
        for restored in [id3.load(tmp_path / "model.parquet"), pickle.loads(pickle.dumps(model))]:
            assert restored.schema == EVENTS.schema
            assert_predicts_future(restored, FUTURE.cast({"ts": pl.Datetime("us", "UTC")}))


@pytest.mark.parametrize("uses_model", [False, True])
def test_read_rules(uses_model):
    tree = id3.fit(EVENTS, "y", features=["ts.hour", "ts.weekday"])
    rules = id3.read_rules(tree.rules("long"), tree if uses_model else tree.schema)
    assert_series_equal(rules.rules()["rule_id"], tree.rules()["rule_id"])
    assert_predicts_future(rules)
    assert_frame_equal(FUTURE.select(rules.to_expr()), FUTURE.select(tree.to_expr()))


def test_an_edited_rule_may_test_another_calendar_part(tree):
    table = pl.DataFrame(
        {"rule_id": ["a", "b"], "feature": "ts.month", "op": [">", "<="], "value": "11"}
    ).with_columns(prediction=pl.col("op") == ">")
    rules = id3.read_rules(table, tree)
    assert rules.predict(FUTURE).to_list() == [value.month == 12 for value in FUTURE["ts"]]


def test_constraints():
    tree = id3.fit(
        EVENTS,
        "y",
        positive_class=True,
        first_splits=["ts.weekday"],
        thresholds={"ts.hour": [6, 12, 18]},
        monotone={"ts.hour": 1},
    )
    assert tree.nodes()["split_feature"][0] == "ts.weekday"
    assert "ts.weekday <= 5 and ts.hour > 18" in tree.rules()["rule"]


def test_sklearn_sums_importances_into_the_timestamp():
    features = EVENTS.select("ts", constant=pl.lit("a")).to_pandas()
    model = ID3Classifier().fit(features, EVENTS["y"])
    assert model.feature_importances_.tolist() == pytest.approx([1, 0])
    assert model.predict(features).tolist() == EVENTS["y"].to_list()


def test_a_daily_cycle_generalizes_to_later_months():
    """Like flight delays: the risk rises through the day, and each day has a level of its own."""
    generator = np.random.default_rng(0)
    days = generator.integers(0, 365, 30_000)
    hours = generator.integers(5, 24, len(days))
    log_odds = -1.5 + 0.1 * (hours - 14) + generator.normal(0, 0.8, 365)[days]
    table = pl.DataFrame({"hours": days * 24 + hours}).select(
        ts=datetime(2013, 1, 1) + pl.duration(hours="hours"),
        late=generator.random(len(days)) < 1 / (1 + np.exp(-log_odds)),
    )
    tree = id3.fit(table.filter(pl.col("ts").dt.month() <= 9), "late")
    later = table.filter(pl.col("ts").dt.month() > 9)
    assert roc_auc_score(later["late"], tree.predict_proba(later)[:, 1]) >= 0.6
