"""Small tables with known answers, each a kind of fault that tree libraries have."""

import math
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from zoneinfo import ZoneInfo

import polars as pl
import polars.selectors as cs
import pytest

import id3_polars as id3
from tests.tables import make_orders


def get_leaf_predictions(tree):
    return dict(tree.rules(fallbacks=False)["rule", "prediction"].rows())


def test_fish(fit, rank_features, fish):
    assert rank_features(fish, "fish")["feature"][0] == "no surfacing"
    expected = {"no surfacing": {0: "no", 1: {"flippers": {0: "no", 1: "yes"}}}}
    assert fit(fish, "fish").to_dict() == expected


def test_weather(fit, rank_features, weather):
    ranking = rank_features(weather, "play")
    assert ranking["feature"].to_list() == ["outlook", "humidity", "windy", "temperature"]
    gains = [0.246750, 0.151836, 0.048127, 0.029223]
    assert ranking["gain"].to_list() == pytest.approx(gains, abs=1e-6)
    assert fit(weather, "play").to_dict() == {
        "outlook": {
            "overcast": "yes",
            "rainy": {"windy": {False: "yes", True: "no"}},
            "sunny": {"humidity": {"high": "no", "normal": "yes"}},
        }
    }


def test_xor_is_learned_unless_a_gain_is_demanded(textbook):
    table = pl.DataFrame({"door": [0, 0, 1, 1], "lamp": [0, 1, 0, 1], "y": [0, 1, 1, 0]})
    features = ["lamp", "door"]
    tree = textbook(table, "y", features=features)
    assert tree.to_dict() == {"lamp": {0: {"door": {0: 0, 1: 1}}, 1: {"door": {0: 1, 1: 0}}}}
    assert features == ["lamp", "door"]
    assert textbook(table, "y", min_gain=1e-6).n_leaves == 1


def test_a_constant_feature_gives_one_leaf(textbook):
    table = pl.DataFrame({"x": ["k"] * 5, "y": ["bad", "ok", "ok", "ok", "bad"]})
    rules = textbook(table, "y").rules()
    assert rules["rule", "prediction", "support", "confidence"].rows() == [("always", "ok", 5, 0.6)]


@pytest.mark.parametrize("dtype", [pl.String, pl.Categorical, pl.Enum(["z", "b"])])
def test_a_tied_majority_goes_to_the_first_label_by_value(textbook, dtype):
    table = pl.DataFrame({"x": [1, 1], "y": pl.Series(["z", "b"], dtype=dtype)})
    predictions = textbook(table, "y").predict(table)
    assert (predictions.to_list(), predictions.dtype) == (["b", "b"], table["y"].dtype)


def test_an_integer_target_keeps_its_dtype(textbook):
    table = pl.DataFrame({"tier": list("aaab"), "y": pl.Series([3, 3, 9, 9], dtype=pl.Int8)})
    tree = textbook(table, "y")
    assert tree.classes.to_list() == [3, 9]
    assert tree.predict(table).dtype == pl.Int8


def test_an_unseen_value_gets_the_majority_by_a_fallback(textbook):
    tree = textbook(
        pl.DataFrame({"port": ["oslo"] * 3 + ["riga"], "y": ["air"] * 3 + ["sea"]}), "y"
    )
    applied = tree.apply(pl.DataFrame({"port": ["cork", None]})).collect()
    fallback = tree.rules().filter("fallback")
    assert fallback["rule"].to_list() == ["port not in {oslo, riga}"]
    assert applied.drop("port").rows() == [("air", 0.75, fallback["rule_id"].item())] * 2


def test_leaves_of_one_class_keep_their_own_rates(textbook):
    table = pl.DataFrame({"plan": list("aabb"), "y": ["stay", "quit"] * 2, "n": [99, 1, 60, 40]})
    probabilities = textbook(table, "y", frequency="n").predict_proba(
        pl.DataFrame({"plan": ["a", "b"]})
    )
    expected = [(quit_count + 8 * 41 / 200) / (100 + 8) for quit_count in (1, 40)]
    assert probabilities["quit"].to_list() == pytest.approx(expected)


def test_awkward_values_stay_apart(textbook):
    values = ["x,y", "d'Arc", "a\\b", "", "NULL", None]
    table = pl.DataFrame({'order "type"': values, "y": range(6)})
    tree = textbook(table, "y")
    assert len(get_leaf_predictions(tree)) == 6
    assert tree.to_dict() == {'order "type"': dict(zip(values, range(6), strict=True))}


NAMES = ["*", "^a$", "len", "count", "node", "label", "weight", "0", "", "prediction", "rule_id"]


@pytest.mark.filterwarnings("ignore:the data has a column")
@pytest.mark.parametrize("name", NAMES)
def test_any_name_is_just_a_name(textbook, rank_features, name):
    table = pl.DataFrame({"a": [1, 1, 1], name: [5.0, 6.0, 6.0], "y": ["p", "q", "q"]})
    tree = textbook(table, "y")
    assert tree.to_dict() == {name: {"<= 5.5": "p", "> 5.5": "q"}}
    assert tree.apply(table).collect().rows()[0][:4] == (1, 5.0, "p", "p")
    assert table.select(tree.to_expr()).to_series().to_list() == ["p", "q", "q"]
    assert tree.rules("wide").row(0)[2:4] == ("<= 5.5", "p")
    assert id3.split(table, name, 5.0).collect().rows() == [(1, "p")]
    assert rank_features(table, name, features=["y"])["gain"][0] == pytest.approx(0.918296)
    assert textbook(table, name).evaluate(table).accuracy == 1
    assert textbook(table, "y", frequency=name).nodes()["support"][0] == 17


def test_features_can_be_a_selector(textbook, weather):
    assert list(textbook(weather, "play", features=cs.string()).features) == weather.columns[:3]


def test_the_threshold_falls_between_the_classes(textbook):
    table = pl.DataFrame({"kg": range(1, 1001)}).with_columns(heavy=pl.col("kg") > 37)
    assert textbook(table, "heavy").to_dict() == {"kg": {"<= 37": False, "> 37": True}}


@pytest.mark.parametrize("missing", [None, math.nan])
def test_presence_alone_can_split(textbook, missing):
    table = pl.DataFrame({"age": [3.0, 5.0, missing, None], "y": list("aabb")})
    tree = textbook(table, "y", min_gain=0.9)
    assert tree.rules()["rule"].to_list() == ["age is not null", "age is null"]
    assert tree.to_dict() == {"age": {"not null": "a", None: "b"}}


RIGA = ZoneInfo("Europe/Riga")
NEIGHBOURS = [
    (pl.Float64, 1.9, 3.0, "2.45"),
    (pl.Float32, 1.9, 3.0, "2.45"),
    (pl.Float16, 1.0, 3.0, "2.0"),
    (pl.Float64, 2e-9, 6e-9, "4e-9"),
    (pl.Float64, 1234.55871, 1234.56342, "1234.56"),
    (pl.Float64, 0.1, math.nextafter(0.1, 1), "0.1"),
    (pl.Float32, 0.1, 0.10000001, "0.1"),
    (pl.Float64, -math.inf, math.inf, "0.0"),
    (pl.Float64, -math.inf, 5.0, "2.5"),
    (pl.Float64, 5.0, math.inf, "5.0"),
    (pl.Float64, -1.7e308, 1.7e308, "0.0"),
    (pl.Float64, 0.0, 5e-324, "0.0"),
    (pl.Int8, -128, 127, "-1"),
    (pl.Int32, 20260303, 20260304, "20260303"),
    (pl.Int64, 2**60, 2**60 + 1, str(2**60)),
    (pl.UInt64, 2**64 - 2, 2**64 - 1, str(2**64 - 2)),
    (pl.Int128, -(2**100) - 1, -(2**100), str(-(2**100) - 1)),
    (pl.Decimal(10, 2), Decimal("1.10"), Decimal("1.30"), "1.20"),
    (pl.Decimal(38, 1), Decimal("9" * 36 + ".8"), Decimal("9" * 36 + ".9"), "9" * 36 + ".8"),
    (pl.Date, date(2026, 3, 1), date(2026, 3, 6), "2026-03-03"),
    (
        pl.Datetime("ns"),
        datetime(2026, 3, 1, 22, 7),
        datetime(2026, 3, 2, 9),
        "2026-03-02 00:00:00",
    ),
    (
        pl.Datetime("ms", "Europe/Riga"),
        datetime(2026, 3, 1, 8, 40, tzinfo=UTC).astimezone(RIGA),
        datetime(2026, 3, 1, 9, 10, tzinfo=UTC).astimezone(RIGA),
        "2026-03-01 11:00:00+02:00",
    ),
    (pl.Time, time(8, 59, 1), time(9, 20), "09:00:00"),
    (pl.Duration("us"), timedelta(minutes=50), timedelta(minutes=80), "PT1H"),
]


@pytest.mark.parametrize(("dtype", "low", "high", "threshold"), NEIGHBOURS)
def test_thresholds_are_exact_and_short(textbook, tmp_path, dtype, low, high, threshold):
    table = pl.DataFrame({"v": pl.Series([high, low], dtype=dtype), "y": ["high", "low"]})
    textbook(table, "y", numeric="v").save(tmp_path / "model.parquet")
    tree = id3.load(tmp_path / "model.parquet")
    assert tree.to_dict() == {"v": {f"<= {threshold}": "low", f"> {threshold}": "high"}}
    assert tree.predict(table).to_list() == ["high", "low"]
    for other in (textbook(table, "y", categorical="v"), textbook(table, "v")):
        assert other.evaluate(table).accuracy == 1


def test_wide_integers_of_several_dtypes_get_exact_thresholds(textbook):
    table = pl.DataFrame(
        {
            "big": pl.Series([2**64 - 1 - n % 7 for n in range(70)], dtype=pl.UInt64),
            "low": pl.Series([-(2**63) + n % 10 for n in range(70)], dtype=pl.Int64),
            "y": [n % 7 > 2 and n % 10 > 6 for n in range(70)],
        }
    )
    tree = textbook(table, "y", numeric=cs.integer())
    assert (tree.n_leaves, tree.evaluate(table).accuracy) == (3, 1)


def test_the_two_zeros_are_one_value(textbook):
    assert textbook(pl.DataFrame({"v": [0.0, -0.0], "y": ["a", "b"]}), "y").n_leaves == 1


def test_max_bins_splits_only_at_quantiles(textbook):
    table = pl.DataFrame({"kg": range(1, 101)}).with_columns(y=pl.col("kg") > 47)
    assert textbook(table, "y", max_bins=4, max_depth=1).to_dict() == {
        "kg": {"<= 50": False, "> 50": True}
    }


def test_bins_of_round_numbers_do_not_depend_on_row_order():
    n = pl.int_range(90_000)
    table = pl.select(a=(n // 300).cast(pl.Float64), b=(n % 300).cast(pl.Float64))
    table = table.with_columns(y=pl.col("a") + pl.col("b") > 300)
    forward, backward = (
        id3.fit(rows, "y", max_bins=16, max_depth=3) for rows in (table, table.reverse())
    )
    assert forward.to_dict() == backward.to_dict()


def test_a_common_value_leaves_the_other_bins_to_the_rest():
    n = pl.int_range(400_000)
    table = pl.select(x=pl.when(n % 10 == 0).then(n / 4_000).otherwise(0.0))
    tree = id3.fit(table.with_columns(y=pl.col("x") > 43), "y", max_bins=255, max_depth=1)
    assert float(tree.rules()["conditions"][0][0]["values"][0]) == pytest.approx(43, abs=0.5)


def test_one_rare_value_does_not_veto_a_split(textbook):
    table = pl.DataFrame({"way": ["web", "shop", "fax"], "y": ["buy", "skip", "buy"]})
    rules = textbook(
        table.with_columns(n=pl.Series([40, 60, 1])), "y", frequency="n", min_samples_leaf=10
    )
    assert rules.rules()["rule", "prediction", "support"].rows() == [
        ("way = shop", "skip", 60),
        ("way = web", "buy", 40),
        ("way not in {shop, web}", "skip", 1),
    ]


@pytest.mark.parametrize("heavy", [2**32, 2**52])
def test_counts_are_right_past_32_bits(textbook, heavy):
    table = pl.DataFrame({"x": list("aabb"), "y": list("pqpq"), "n": [heavy + 1, heavy, 1, heavy]})
    rules = textbook(table, "y", frequency="n").rules(fallbacks=False)
    assert rules["prediction", "support"].rows() == [("p", 2 * heavy + 1), ("q", heavy + 1)]


def test_rows_of_no_weight_do_not_exist(textbook):
    table = pl.DataFrame({"x": list("abc"), "y": list("pqr"), "w": [1.0, 2.0, 0.0]})
    tree = textbook(table, "y", frequency="w")
    assert (tree.to_dict(), tree.classes.to_list()) == ({"x": {"a": "p", "b": "q"}}, ["p", "q"])


def test_null_targets_are_left_out_and_counted(textbook):
    table = pl.DataFrame({"x": list("abcd"), "y": [1.0, 2.0, None, math.nan]})
    with pytest.warns(id3.ID3Warning, match="2 rows whose target 'y' is null") as caught:
        tree = textbook(table, "y")
    assert (tree.null_targets, tree.to_dict()) == (2, {"x": {"a": 1.0, "b": 2.0}})
    assert caught[0].filename == __file__


def test_an_identifier_is_left_out_unless_named(textbook):
    n = pl.int_range(200)
    table = pl.select(ticket=n.cast(pl.String), zone=n % 2, y=(n % 2 == 0) ^ (n % 20 == 0))
    with pytest.warns(id3.ID3Warning, match="'ticket'.*identifier"):
        tree = textbook(table, "y")
    assert (tree.identifiers, list(tree.to_dict())) == (("ticket",), ["zone"])
    assert list(textbook(table, "y", features=["ticket", "zone"]).to_dict()) == ["ticket"]
    assert textbook(table.with_columns(w=2), "y", frequency="w").identifiers == ()


def test_gain_ratio_prefers_few_branches(textbook):
    table = pl.DataFrame({"day": list("abcdefgh"), "side": list("llllrrrr"), "y": list("ppppqqqq")})
    assert list(textbook(table, "y").to_dict()) == ["day"]
    assert list(textbook(table, "y", criterion="gain_ratio").to_dict()) == ["side"]


def test_grouped_values_share_a_rule_and_can_be_split_again(textbook):
    table = pl.DataFrame({"dest": ["a", "b", "c", "d", "e", None], "y": list("ppqrrq")})
    assert get_leaf_predictions(textbook(table, "y", group_values=True)) == {
        "dest in {a, b}": "p",
        "dest in {null, c}": "q",
        "dest in {d, e}": "r",
    }


def test_a_wide_column_is_used_only_if_it_is_informative():
    n = pl.int_range(40_000)
    shop, coin = n % 2_000, (n.hash(1) % 100).cast(pl.Int64)
    noise = (n.hash(2) % 2_000).cast(pl.String)
    table = pl.select(noise=noise, shop=shop.cast(pl.String), y=(shop % 3 == 0) ^ (coin < 10))
    options = {"criterion": "gain_ratio", "prune": True, "min_samples_leaf": 2}
    tree = id3.fit(table, "y", group_values=True, **options)
    assert (list(tree.inputs), tree.n_leaves) == (["shop"], 2)


@pytest.mark.parametrize("options", [{"group_values": True, "categorical": ["a", "b"]}, {}])
def test_zero_gain_stops_only_a_split_with_a_penalty(textbook, options):
    table = pl.DataFrame({"a": [1, 1, 1, 2, 2, 2, 3, 3, 3], "b": [1, 2, 3] * 3})
    table = table.with_columns(y=pl.col("a") == pl.col("b"))
    assert textbook(table, "y", **options).evaluate(table).accuracy == 1
    assert (
        textbook(table, "y", criterion="gain_ratio", categorical=["a", "b"])
        .evaluate(table)
        .accuracy
        == 1
    )
    assert textbook(table, "y", criterion="gain_ratio", **options).n_leaves == 1


def test_pruning_follows_quinlans_example(textbook):
    # C4.5's book: three pure leaves expect 3.27 errors, and the one leaf that replaces them 2.51.
    votes = pl.DataFrame({"spending": list("nyu"), "y": list("ddr"), "n": [6, 9, 1]})
    assert textbook(votes, "y", frequency="n").n_leaves == 3
    assert textbook(votes, "y", frequency="n", prune=True).to_dict() == "d"
    assert textbook(votes, "y", frequency=pl.col("n") * 10, prune=True).n_leaves == 3


def test_pruning_removes_noise_and_a_lower_confidence_more():
    train, test = make_orders(2_000, seed=1), make_orders(2_000, seed=2)
    full, pruned, harder = (id3.fit(train, "late", prune=each) for each in (False, True, 0.01))
    assert full.n_leaves > pruned.n_leaves > harder.n_leaves
    assert pruned.evaluate(test).accuracy > full.evaluate(test).accuracy + 0.03


def test_a_planted_threshold_is_recovered_among_many_values():
    amount = (pl.int_range(300_000).hash(0) / 2**64 * 5_000).alias("amount")
    table = pl.select(amount, other=amount.hash(1) / 2**64, y=amount > 1234.56)
    tree = id3.fit(table, "y")
    assert (tree.n_leaves, tree.evaluate(table).accuracy) == (2, 1)
    assert float(tree.rules()["conditions"][0][0]["values"][0]) == pytest.approx(1234.56, abs=0.05)


def test_rare_values_are_scored_as_one(textbook):
    # Apart, the two rare ways would be pure, and the gain a whole bit.
    ways = ["web", "web", "shop", "shop", "fax", "post"]
    tree = textbook(pl.DataFrame({"way": ways, "y": list("ppqqpq")}), "y", min_samples_leaf=2)
    assert tree.nodes()["gain"][0] == pytest.approx(2 / 3)
