"""The feature profiles of a model, and the alarms that `drift` derives from them."""

import json
import pickle
from datetime import datetime, timedelta
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal
from scipy.stats import entropy

import id3_polars as id3
from id3_polars._core.tuning import TUNING
from tests.tables import make_orders

INCOME = pl.col("income")
INDEX = pl.int_range(pl.len())


def make_loans(row_count, seed=0):
    """The class depends on `income` and `gains`, which is mostly zero."""
    generator = np.random.default_rng(seed)
    income = generator.lognormal(4.7, 0.5, row_count)
    income[generator.random(row_count) < 0.09] = np.nan
    gains = generator.integers(100, 900, row_count) * (generator.random(row_count) < 0.04)
    return pl.DataFrame(
        {
            "income": income,
            "gains": gains,
            "age": generator.integers(18, 70, row_count),
            "job": generator.choice(["fixed", "freelance", "other"], row_count),
            "bad": (income < 100) & (gains == 0),
        }
    )


def read_header(model, tmp_path):
    model.save(tmp_path / "model.parquet")
    return json.loads(pl.read_parquet_metadata(tmp_path / "model.parquet")["id3_polars"])


def list_alarm_subjects(drift, **options):
    return {alarm.split()[0] for alarm in drift.alarms(**options)} - {"PSI"}


@pytest.fixture(scope="module")
def tree():
    fitted = id3.fit(make_loans(3_000), "bad", max_depth=3)
    assert set(fitted.inputs) == {"income", "gains"}
    return fitted


def test_features_match_a_direct_computation(tmp_path):
    training = make_orders(800)
    rows = make_orders(700, seed=1)
    tree = id3.fit(training, "late", max_depth=1)
    edges = read_header(tree, tmp_path)["profiles"]["kg"][1]
    assert 9 <= len(edges) <= 11
    features = tree.drift(rows).features.rows_by_key("feature", named=True, unique=True)
    assert list(features) == list(tree.features)
    keys = {"kg": pl.sum_horizontal(pl.col("kg") > edge for edge in edges), "port": pl.col("port")}
    for name, key in keys.items():
        key = pl.when(pl.col(name).is_not_null()).then(key).alias("key")
        actual, expected = (
            table.group_by(key).len().sort("key")["len"].to_list() for table in (rows, training)
        )
        assert features[name] == {
            "is_input": name in tree.inputs,
            "psi": pytest.approx(entropy(actual, expected) + entropy(expected, actual)),
            "null_share": pytest.approx(rows[name].null_count() / 700),
            "train_null_share": pytest.approx(training[name].null_count() / 800),
        }


@pytest.mark.parametrize(
    "change",
    [
        pl.when(INCOME > 101).then(INCOME * 100).otherwise(INCOME),
        INCOME + INCOME.fill_nan(None).std(),
        pl.when(INDEX % 6 > 0).then(INCOME),
        pl.col("gains") * 100,
        pl.col("gains") - pl.col("gains").std(),
    ],
)
def test_an_alarm_names_the_changed_input(tree, change):
    drift = tree.drift(make_loans(1_000, seed=1).with_columns(change))
    assert list_alarm_subjects(drift) == {change.meta.output_name()}


@pytest.mark.parametrize("row_count", [1, 20, 300, 30_000])
def test_unchanged_rows_raise_no_alarm(tree, row_count):
    for seed in range(1, 4):
        assert tree.drift(make_loans(row_count, seed)).alarms(all_features=True) == []


def test_other_features_are_optional_and_raise_no_alarm_by_default(tree):
    drift = tree.drift(make_loans(500, seed=1).drop("job").with_columns(pl.col("age") * 12))
    assert drift.features["feature", "is_input"].rows() == [
        ("income", True),
        ("gains", True),
        ("age", False),
    ]
    assert drift.alarms() == []
    assert list_alarm_subjects(drift, all_features=True) == {"age"}
    assert json.loads(json.dumps(drift.to_dict(), allow_nan=False))["features"][2]["psi"] > 1


def test_another_dtype_in_a_column_that_no_rule_reads_is_not_an_error(tree, tmp_path):
    rows = make_loans(500, seed=1).with_columns(age=pl.format("{} years", "age"))
    rows.write_csv(tmp_path / "rows.csv")
    for source in (rows, tmp_path / "rows.csv"):
        drift = tree.drift(source)
        assert drift.features.filter(feature="age")["psi", "null_share"].row(0) == (None, 0)
        assert drift.alarms() == []
        assert list_alarm_subjects(drift, all_features=True) == {"age"}


@pytest.mark.parametrize(
    "dtype",
    [
        *(pl.Int8, pl.UInt64, pl.Int128, pl.Float16, pl.Float32, pl.Decimal(9, 2), pl.Decimal(38)),
        *(pl.Date, pl.Datetime("ns", "UTC"), pl.Duration, pl.Time, pl.Boolean, pl.String),
    ],
)
@pytest.mark.parametrize("categorical", [[], ["x"]])
def test_the_training_rows_have_no_drift_in_any_dtype(dtype, categorical):
    values = pl.Series([None, 0, 0, 0, 1, 7, 9, 90] * 20 + list(range(40)), dtype=pl.Int64)
    rows = pl.DataFrame({"x": values.cast(dtype), "empty": None, "y": 0})
    tree = id3.fit(rows, "y", categorical=categorical, features=["x", "empty"])
    features = pickle.loads(pickle.dumps(tree)).drift(rows).features
    assert features["psi"].fill_null(1).max() < (1e-3 if dtype.is_temporal() else 1e-9)


def test_an_enum_and_a_struct_field_are_profiled():
    size = pl.Series(["small", "large", "large"] * 30, dtype=pl.Enum(["small", "large", "huge"]))
    rows = pl.DataFrame({"size": size, "box": [{"kg": 1.5}, {"kg": 4.0}] * 45, "y": 0})
    tree = id3.fit(rows, "y", numeric=["size"])
    assert tree.drift(rows).features["feature", "psi"].rows() == [("size", 0), ("box.kg", 0)]
    drift = tree.drift(rows.with_columns(size=pl.lit("huge")))
    assert list_alarm_subjects(drift, all_features=True) == {"size"}


@pytest.mark.parametrize("row_count", [12, 500, 3_000])
@pytest.mark.parametrize("prune", [False, "auto"])
def test_a_profile_has_no_rare_value(row_count, prune, tmp_path, monkeypatch):
    monkeypatch.setattr(TUNING, "max_unbinned_rows", 1_000)
    salaries = np.random.default_rng(0).lognormal(10, 1, row_count)
    rows = pl.DataFrame({"salary": salaries}).with_columns(
        cents=(pl.col("salary") * 100).cast(pl.Int64) * 10 + 7,
        name=pl.when(INDEX < 9).then(pl.lit("Rare Name")).otherwise(pl.lit("Smith")),
        y=0,
    )
    header = read_header(id3.fit(rows, "y", prune=prune, max_depth=1), tmp_path)
    assert "Rare Name" not in json.dumps(header)
    for name in ("salary", "cents"):
        edges = header["profiles"][name][1]
        assert len(edges) >= 9 or row_count == 12
        assert not set(edges) & set(rows[name])


@pytest.mark.parametrize("dtype", [None, pl.Int64, pl.UInt64, pl.Float64])
def test_a_large_weight_does_not_put_a_rare_value_in_the_profile(dtype, tmp_path):
    rows = pl.select(salary=pl.int_range(500) * 1_000 + 123.0).with_columns(
        name=pl.when(INDEX == 250).then(pl.lit("Rare Name")).otherwise(pl.lit("Smith")),
        exposure=pl.when(INDEX == 250).then(900.5).otherwise(1.0),
        y=INDEX < 100,
    )
    options = {}
    if dtype:  # one table row that represents many rows is not rare
        rows = rows.with_columns(
            name=pl.when(INDEX == 0).then(pl.lit("Jones")).otherwise("name"),
            row_count=pl.when(INDEX == 0).then(50).otherwise(1).cast(dtype),
        )
        options = {"frequency": "row_count"}
    tree = id3.fit(rows, "y", weight="exposure", max_leaves=4, **options)
    profiles = read_header(tree, tmp_path)["profiles"]
    assert profiles["name"][1] == (["Jones", "Smith"] if dtype else ["Smith"])
    assert all(abs(edge - rows["salary"][250]) > 1 for edge in profiles["salary"][1])


def test_the_profile_is_independent_of_row_order_and_aggregation(tmp_path):
    rows = make_orders(1_500)
    rows = pl.concat([rows, rows.head(500)])
    summary = rows.group_by(pl.all()).len()
    expected = read_header(id3.fit(rows, "late", max_depth=0), tmp_path)["profiles"]
    for tree in (
        id3.fit(rows.reverse(), "late", max_leaves=4, class_weight="balanced"),
        id3.fit(summary, "late", frequency="len", max_depth=1),
    ):
        assert read_header(tree, tmp_path)["profiles"] == expected
    assert_frame_equal(
        tree.drift(summary, frequency="len").features,
        tree.drift(rows, frequency=pl.lit(1)).features,
    )


def test_unequal_weights_reduce_the_sample_size():
    def make_weighted_loans(seed):
        weights = np.random.default_rng(seed + 100).lognormal(0, 2, 2_000)
        return make_loans(2_000, seed).with_columns(exposure=weights)

    tree = id3.fit(make_weighted_loans(0), "bad", weight="exposure", max_depth=2)
    for seed in (1, 2, 3):
        rows = make_weighted_loans(seed)
        assert tree.drift(rows, weight="exposure").alarms(all_features=True) == []
    drift = tree.drift(rows.with_columns(INCOME * 100), weight="exposure")
    assert list_alarm_subjects(drift) == {"income"}


def test_derived_models_keep_the_profile_of_training(tree):
    rows = make_loans(500, seed=1).with_columns(INCOME * 2)
    expected = tree.drift(rows).features.drop("is_input")
    for model in (
        tree.prune(max_leaves=2),
        tree.simplify(make_loans(500)),
        tree.refresh(rows),
        tree.refresh(rows, add=True),
        id3.read_rules(tree.rules("long"), tree),
    ):
        features = pickle.loads(pickle.dumps(model)).drift(rows).features
        assert_frame_equal(features.drop("is_input"), expected)


def test_an_older_model_says_that_it_has_no_profile(weather):
    drift = id3.load(Path(__file__).parents[1] / "fixtures" / "weather-v1.parquet").drift(weather)
    assert not drift.has_profile
    assert drift.features.is_empty()
    assert "no feature profile" in str(drift)


def test_only_a_timestamp_that_moves_back_raises_an_alarm():
    start = datetime(2026, 1, 1)
    timestamps = [start + timedelta(hours=hour) for hour in range(24 * 140)]
    timestamp = pl.col("ts")
    is_busy = (timestamp.dt.weekday() > 5) | (timestamp.dt.hour() > 17) | (INDEX < 24 * 70)
    tree = id3.fit(pl.DataFrame({"ts": timestamps}).with_columns(busy=is_busy), "busy")
    assert tree.importances()["splits"].min() > 0
    next_day = pl.DataFrame({"ts": timestamps[:24] * 20}).select(timestamp + timedelta(days=150))
    assert tree.drift(next_day).alarms() == []
    assert list_alarm_subjects(tree.drift(next_day.select(timestamp.dt.date()))) == {"ts.hour"}
    assert list_alarm_subjects(tree.drift(next_day.select(timestamp.dt.offset_by("-56y")))) == {
        "ts"
    }
