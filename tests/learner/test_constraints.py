"""`monotone`, `first_splits` and `thresholds`."""

from datetime import date

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import id3_polars as id3
from tests.tables import make_orders

LEVELS = pl.Enum(["low", "mid", "high", "top"])


def make_applicants(seed, class_count=2, row_count=500):
    """Risk rises and falls with every feature, so that a free tree is not monotone."""
    generator = np.random.default_rng(seed)
    income = generator.integers(0, 12, row_count)
    level = generator.integers(0, 4, row_count)
    region = generator.integers(0, 3, row_count)
    risk = np.sin(income + region) - income / 6 + level % 3 + generator.standard_normal(row_count)
    return pl.DataFrame(
        {
            "income": pl.Series(income).set(pl.Series(generator.random(row_count) < 0.1), None),
            "level": LEVELS.categories.cast(LEVELS)[level],
            "region": region.astype(str),
            "y": np.digitize(risk, [0, -1][: class_count - 1]),
        }
    )


@settings(max_examples=12)
@given(
    seed=st.integers(0, 10**6),
    class_count=st.sampled_from([2, 3]),
    options=st.sampled_from(
        [
            {"prune": False},
            {},
            {"max_leaves": 7},
            {"prune": True},
            {"class_weight": "balanced"},
            {"first_splits": ["region"]},
        ]
    ),
)
def test_raising_a_monotone_feature_never_moves_the_probability_the_wrong_way(
    fit, seed, class_count, options
):
    table = make_applicants(seed, class_count)
    monotone = {"income": 1, "level": -1}
    tree = fit(table, "y", positive_class=1, monotone=monotone, numeric="level", **options)
    grid = pl.DataFrame({"region": ["0", "1", "2", None]})
    grid = grid.join(pl.DataFrame({"income": [*range(-1, 13), None]}), how="cross")
    grid = grid.join(pl.DataFrame({"level": LEVELS.categories.cast(LEVELS)}), how="cross")
    for model in (tree, tree.prune(max_leaves=5)):
        scored = grid.with_columns(probability=model.predict_proba(grid)["1"])
        for name, direction in monotone.items():
            others = [column for column in grid.columns if column != name]
            change = pl.col("probability").diff().over(others, order_by=pl.col(name).to_physical())
            assert scored.drop_nulls(name).select((change * direction).min()).item() >= -1e-9


def test_monotone_keeps_the_splits_that_agree_with_it():
    table = pl.select(x=pl.int_range(400) % 20).with_columns(y=pl.col("x").is_between(5, 12))
    rising = id3.fit(table, "y", positive_class=True, monotone={"X": 1})
    falling = id3.fit(table, "y", positive_class=True, monotone={"x": -1})
    assert list(rising.to_dict()["x"]) == ["<= 4", "> 4"]
    assert list(falling.to_dict()["x"]) == ["<= 12", "> 12"]
    assert (rising.n_leaves, rising.options["monotone"]) == (2, {"x": 1})


@pytest.mark.parametrize(
    "options", [{}, {"max_leaves": 8}, {"prune": True}, {"min_gain": 0.5}], ids=str
)
def test_first_splits_make_the_top_levels_and_are_never_pruned(fit, options):
    tree = fit(make_orders(600), "late", first_splits=["gift", "mode"], **options)
    for model in (tree, tree.prune(max_leaves=6)):
        top_levels = model.nodes().filter(pl.col("depth") <= 2)
        assert top_levels["split_feature"][:3].to_list() == ["gift", "mode", "mode"]
        assert (
            top_levels["condition"][3:].to_list() == ["mode = air", "mode = road", "mode = sea"] * 2
        )
    assert tree.sizes()["leaves"][0] == 6


def test_a_first_split_is_skipped_where_its_feature_is_constant():
    table = make_orders(600).with_columns(gift=pl.col("gift") & (pl.col("mode") != "air"))
    nodes = id3.fit(table, "late", first_splits=["mode", "gift", "items"]).nodes()
    assert nodes["split_feature"][:4].to_list() == ["mode", "items", "gift", "gift"]


@pytest.mark.parametrize("prune", ["auto", False])
def test_only_the_given_thresholds_are_used(fit, tmp_path, prune):
    thresholds = {"kg": [75, 25, 60.5, 500], "items": [9.5, 30]}
    fit(make_orders(1_000), "late", thresholds=thresholds, prune=prune).save(
        tmp_path / "model.parquet"
    )
    tree = id3.load(tmp_path / "model.parquet")
    conditions = tree.rules("long").filter(pl.col("op").str.contains("<|>"))
    used = set(conditions["feature", "value"].rows())
    assert {("kg", "60.5"), ("items", "30")} <= used
    assert used <= {("kg", "25.0"), ("kg", "60.5"), ("kg", "75.0"), ("items", "9"), ("items", "30")}
    assert tree.options["thresholds"] == thresholds


@pytest.mark.parametrize("threshold", [date(1970, 2, 1), "1970-02-01"])
@pytest.mark.parametrize("dtype", [pl.Date, pl.Datetime("ms"), pl.Datetime("us", "Asia/Tokyo")])
def test_a_threshold_may_be_a_date(dtype, threshold):
    day = (pl.int_range(200) % 50).cast(pl.Date)
    table = pl.select(day=day.cast(dtype), y=day > date(1970, 1, 29))
    tree = id3.fit(table, "y", thresholds={"day": [threshold]}, max_depth=1)
    assert tree.rules()["rule"][0].startswith("day <= 1970-02-01")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"monotone": {"kg": 1}}, "monotone.*positive_class"),
        ({"positive_class": "maybe"}, "positive_class is 'maybe'.*'no', 'yes'"),
        ({"monotone": {"kg": 2}, "positive_class": "yes"}, "monotone must be"),
        ({"monotone": {"port": 1}, "positive_class": "yes"}, "monotone names 'port'.*categorical"),
        (
            {"monotone": {"kg": 1}, "positive_class": "yes", "group_values": False},
            "monotone.*group_values=False",
        ),
        (
            {"monotone": {"kg": 1}, "positive_class": "yes", "first_splits": ["kg", "port"]},
            "first_splits.*'port'.*'kg'.*monotone",
        ),
        ({"first_splits": ["port"], "max_leaves": 4}, "first_splits.*6 rules.*max_leaves=4"),
        ({"first_splits": ["port"], "max_leaves": 1}, "first_splits.*max_leaves=1"),
        ({"first_splits": ["port", "mode"], "max_depth": 1}, "first_splits.*max_depth=1"),
        ({"first_splits": ["port"], "exclude": "port"}, "first_splits.*'port'"),
        ({"first_splits": ["port", "Port"]}, "first_splits names a feature twice"),
        ({"thresholds": {"kg": []}}, "thresholds must be"),
        ({"thresholds": {"kg": ["heavy"]}}, "thresholds has.*'heavy'.*'kg'"),
        ({"thresholds": {"items": [3]}, "categorical": "items"}, "thresholds.*categorical"),
    ],
)
def test_a_contradiction_is_refused(options, message):
    with pytest.raises(id3.ID3Error, match=message):
        id3.fit(make_orders(300), "late", **options)
