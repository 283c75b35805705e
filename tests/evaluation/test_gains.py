"""The metrics of the positive class and of groups, checked against scikit-learn and SciPy."""

import json
import math
import warnings
from datetime import date

import polars as pl
import pytest
from polars.testing import assert_frame_equal
from scipy.stats import ks_2samp
from sklearn import metrics
from sklearn.calibration import calibration_curve

import id3_polars as id3
from tests.tables import make_orders

TRAIN = make_orders(1_500, noise=0.25)
TEST = make_orders(900, seed=1, noise=0.25).with_columns(w=pl.int_range(pl.len()) % 4)
GROUP_METRICS = ["n_rows", "accuracy", "baseline", "fallback_share", "unmatched"]
GROUP_METRICS += ["log_loss", "auc", "ks"]


@pytest.fixture(scope="module", params=["tree", "rule set"])
def model(request):
    tree = id3.fit(TRAIN, "late", prune=False, max_depth=3)
    return tree if request.param == "tree" else tree.simplify(TRAIN)


def repeat_rows(table, weight):
    """Replace integer weights by copies of the rows, for references that take no weights."""
    if weight is None:
        return table
    return table[[index for index, count in enumerate(table[weight]) for _ in range(count)]]


def read_policy_with_gap(weather):
    """Hand-written rules that match no rainy day."""
    table = {"feature": "outlook", "op": "=", "value": ["overcast", "sunny"]}
    with warnings.catch_warnings(action="ignore", category=id3.ID3Warning):
        return id3.read_rules(pl.DataFrame(table | {"prediction": ["yes", "no"]}), weather.schema)


@pytest.mark.parametrize("weight", [None, "w"])
@pytest.mark.parametrize("positive_class", ["yes", "no"])
def test_ks_auc_and_calibration_equal_references(model, weight, positive_class):
    report = model.evaluate(TEST, weight=weight, positive_class=positive_class)
    rows = repeat_rows(TEST, weight)
    is_positive = rows["late"] == positive_class
    scores = model.predict_proba(rows)[positive_class]

    expected_ks = ks_2samp(scores.filter(is_positive), scores.filter(~is_positive)).statistic
    assert report.ks == pytest.approx(expected_ks)
    assert report.auc == pytest.approx(metrics.roc_auc_score(is_positive, scores))
    rates, probabilities = calibration_curve(is_positive, scores, n_bins=10, strategy="quantile")
    assert report.calibration["rate"].to_list() == pytest.approx(rates)
    assert report.calibration["probability"].to_list() == pytest.approx(probabilities)
    assert report.calibration["support"].sum() == rows.height


@pytest.mark.parametrize("weight", [None, "w"])
def test_gains_equal_counts_of_scored_rows(model, weight):
    gains = model.evaluate(TEST, weight=weight, positive_class="yes").gains
    rows = repeat_rows(TEST, weight)
    scored = model.apply(rows).collect().with_columns(score=model.predict_proba(rows)["yes"])
    positive_count = (rows["late"] == "yes").sum()
    assert gains["probability"].is_sorted(descending=True)
    assert set(gains["rule_id"]) >= set(model.rules(fallbacks=False)["rule_id"])
    assert gains["support"].sum() == rows.height

    for rule in gains.filter(pl.col("support") > 0).iter_rows(named=True):
        decided = scored.filter(rule_id=rule["rule_id"])
        hits = (decided["late"] == "yes").sum()
        assert (rule["support"], rule["hits"]) == (decided.height, hits)
        assert rule["probability"] == decided["score"][0]
        assert rule["rate"] == pytest.approx(hits / decided.height)
        assert rule["lift"] == pytest.approx(rule["rate"] * rows.height / positive_count)
        odds = (decided.height - hits) / (rows.height - positive_count) * positive_count
        assert rule["woe"] == (pytest.approx(math.log(odds / hits)) if odds and hits else None)

    # The last rule of each distinct probability is a point of the ROC curve.
    curve = gains.filter(pl.col("support") > 0).unique(
        "probability", keep="last", maintain_order=True
    )
    _, recalls, thresholds = metrics.roc_curve(
        rows["late"] == "yes", scored["score"], drop_intermediate=False
    )
    assert curve["cumulative_recall"].to_list() == pytest.approx(recalls[1:])
    expected_support = [(scored["score"] >= threshold).mean() for threshold in thresholds[1:]]
    assert curve["cumulative_support"].to_list() == pytest.approx(expected_support)


def test_the_default_positive_class_is_the_rarer_one_in_training(weather):
    tree = id3.fit(weather, "play", max_depth=1)
    mostly_no = pl.concat([weather, *[weather.filter(play="no")] * 3])
    assert tree.evaluate(mostly_no).positive_class == "no"
    assert tree.evaluate(weather, positive_class="yes").gains["hits"].sum() == 9
    with pytest.raises(id3.OptionError, match=r"positive_class.*'maybe'"):
        tree.evaluate(weather, positive_class="maybe")


def test_the_positive_class_of_the_model_is_the_default(weather):
    tree = id3.fit(weather, "play", positive_class="yes")
    assert tree.evaluate(weather).positive_class == "yes"
    assert tree.evaluate(weather, positive_class="no").positive_class == "no"


def test_many_classes_need_a_named_positive_class():
    tree = id3.fit(TRAIN, "mode", max_depth=2, prune=False)
    report = tree.evaluate(TEST)
    assert (report.positive_class, report.gains, report.calibration, report.ks) == (None,) * 4
    expected = metrics.roc_auc_score(TEST["mode"] == "sea", tree.predict_proba(TEST)["sea"])
    assert tree.evaluate(TEST, positive_class="sea").auc == pytest.approx(expected)


def test_rows_without_the_positive_class_have_no_ranking_metrics(weather):
    report = id3.fit(weather, "play").evaluate(weather.filter(play="yes"))
    assert (report.auc, report.ks) == (None, None)
    assert report.gains["cumulative_recall"].is_null().all()


def test_unmatched_rows_are_reported(weather):
    report = read_policy_with_gap(weather).evaluate(weather)
    assert report.unmatched == 5
    assert "5 rows (35.7%) match no rule" in str(report)
    assert "fell back" not in str(report)
    assert report.gains["rule", "support", "hits"].rows() == [
        ("outlook = sunny", 5, 3),
        ("outlook = overcast", 4, 0),
        ("no rule matches", 5, 2),
    ]
    assert id3.fit(weather, "play").evaluate(weather).unmatched == 0


@pytest.mark.parametrize("weight", [None, "w"])
def test_groups_equal_separate_evaluations(model, weight):
    rows = TEST.with_columns(pl.col("w") / 10)
    report = model.evaluate(rows, by=["port", "gift"], weight=weight)
    assert report.groups.height == 12
    assert_frame_equal(report.groups, report.groups.sort("port", "gift"))
    for group in report.groups.iter_rows(named=True):
        part = rows.filter(pl.col("port").eq_missing(group["port"]), gift=group["gift"])
        expected = model.evaluate(part, weight=weight)
        for name in GROUP_METRICS:
            assert group[name] == pytest.approx(getattr(expected, name)), name
        gains = expected.gains
        assert group["rate"] == pytest.approx(gains["hits"].sum() / gains["support"].sum())
        predicted_hits = (gains["probability"] * gains["support"]).sum()
        assert group["probability"] == pytest.approx(predicted_hits / gains["support"].sum())
    assert report.to_dict() | {"groups": None} == model.evaluate(rows, weight=weight).to_dict()


def test_groups_come_from_one_pass_over_a_stream_or_a_text_file(weather, tmp_path):
    tree = id3.fit(weather, "play", max_depth=1)
    rows = weather.with_columns(day=pl.date(2027, 1 + pl.int_range(pl.len()) % 2, 5))
    rows.write_csv(tmp_path / "rows.csv")
    month = pl.col("day").dt.month().alias("month")
    expected = tree.evaluate(rows, by=month).groups
    assert expected["month", "n_rows"].rows() == [(1, 7), (2, 7)]
    for source in (rows.to_arrow().to_reader(), tmp_path / "rows.csv"):
        assert_frame_equal(tree.evaluate(source, by=month).groups, expected)
    by_field = tree.evaluate(tmp_path / "rows.csv", by="day.month").groups
    assert_frame_equal(by_field, expected.rename({"month": "day.month"}))
    assert "2027-02-05" in str(tree.evaluate(rows, by="DAY"))


def test_a_group_key_may_have_the_name_of_a_metric(weather):
    rows = weather.with_columns(rate="windy", number="humidity")
    groups = id3.fit(weather, "play").evaluate(rows, by=["rate", "number"]).groups
    assert groups.columns[:2] == ["rate_", "number"]


@pytest.mark.parametrize(
    ("by", "message"),
    [
        ("wind", "Did you mean 'windy'"),
        (3, "names and expressions, not 3"),
        (["windy", "windy"], "two keys named 'windy'"),
        (pl.col("windy").rank(), "only on its own row"),
        (pl.selectors.string(), "several columns"),
        (pl.concat_list("windy"), "List"),
    ],
)
def test_invalid_group_keys_are_rejected(weather, by, message):
    with pytest.raises(id3.ID3Error, match=message):
        id3.fit(weather, "play").evaluate(weather, by=by)


def test_to_dict_is_strict_json(weather):
    days = {"yes": date(2027, 1, 1), "no": date(2027, 1, 2)}
    rows = weather.with_columns(pl.col("play").replace_strict(days), size=math.inf)
    report = id3.fit(rows, "play").evaluate(rows, by="size")
    result = json.loads(json.dumps(report.to_dict(), allow_nan=False))
    assert result == report.to_dict()
    assert (result["accuracy"], result["positive_class"]) == (1.0, "2027-01-02")
    assert result["confusion"][0] == {"actual": "2027-01-01", "predicted": "2027-01-01", "count": 9}
    assert result["gains"] == report.gains.to_dicts()


def test_ks_is_the_largest_gap_in_the_gains_table_with_unmatched_rows(weather):
    report = read_policy_with_gap(weather).refresh(weather).evaluate(weather)
    gains = report.gains
    assert gains["rule"].to_list() == ["outlook = sunny", "no rule matches", "outlook = overcast"]
    negatives = gains["support"] - gains["hits"]
    gaps = gains["cumulative_recall"] - negatives.cum_sum() / negatives.sum()
    assert report.ks == pytest.approx(gaps.max())
    assert report.calibration["support"].sum() == 9


def test_proportions_of_all_the_rows_are_exactly_one():
    rows = pl.DataFrame({"x": ["a"] * 49 + ["b"] * 49, "y": [0] * 49 + [1] * 49})  # 49 * (1/49) < 1
    report = id3.fit(rows, "y").evaluate(rows, by="x")
    assert (report.accuracy, report.auc, report.ks) == (1, 1, 1)
    assert report.groups["accuracy"].to_list() == [1, 1]
    assert report.gains["rate", "cumulative_recall"].row(0) == (1, 1)
