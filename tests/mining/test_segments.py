import math
import re
from datetime import date, time

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal, assert_series_equal
from scipy.stats import binomtest

import id3_polars as id3
from id3_polars._core.tuning import TUNING
from tests.reference import matches_condition

col = pl.col
PARSERS = {
    "host": str,
    "region": str,
    "method": str,
    "kb": float,
    "retry": lambda text: text == "true",
}
#: Each cause's condition, and the failure rate where it holds.
CAUSES = [
    (col("host") == "h42", 0.5),
    ((col("region") == "eu") & col("retry"), 0.15),
    ((col("method") == "POST") & (col("region") == "us") & (col("kb") > 800), 0.6),
]


def generate_log(causes, row_count=30_000, seed=0):
    """Generate requests that fail at a base rate of 1%, and at a higher rate under each cause."""
    rng = np.random.default_rng(seed)

    def sample_values(*values):
        return pl.Series(values)[rng.integers(len(values), size=row_count)]

    table = pl.DataFrame(
        {
            "host": sample_values(*(f"h{number}" for number in range(200))),
            "region": sample_values("eu", "us", "asia", "latam", "africa", None),
            "method": sample_values("GET", "POST", "PUT"),
            "retry": sample_values(True, False, False, False),
            "kb": rng.uniform(0, 1_000, row_count),
        }
    ).with_columns(kb=pl.when(pl.Series(rng.random(row_count) > 0.05)).then("kb"))
    rate = pl.max_horizontal(0.01, *(pl.when(cause).then(rate) for cause, rate in causes))
    return table.with_columns(failed=pl.Series(rng.random(row_count)) < rate)


def find_rules(table, **options):
    """Return the text of each segment, with float thresholds rounded to the nearest 100."""
    rules = id3.segments(table, "failed", True, **options)["rule"]
    return [
        re.sub(r"\d+\.\d+", lambda match: f"{round(float(match[0]), -2):.0f}", rule)
        for rule in rules
    ]


@pytest.fixture(scope="module")
def request_log():
    return generate_log(CAUSES)


@pytest.fixture(scope="module")
def log_segments(request_log):
    return id3.segments(request_log, "failed", True)


def test_finds_exactly_the_generated_causes(request_log):
    assert find_rules(request_log) == [
        "region = us and method = POST and kb > 800",
        "region = eu and retry = true",
        "host = h42",
    ]


def test_top_returns_the_best_segments(request_log, log_segments):
    assert_frame_equal(id3.segments(request_log, "failed", True, top=2), log_segments.head(2))


def test_statistics_are_counted_over_the_whole_source(request_log, log_segments):
    rows = request_log.to_dicts()
    total_hits = request_log["failed"].sum()
    for segment in log_segments.iter_rows(named=True):
        labels = [
            row["failed"]
            for row in rows
            if all(
                matches_condition(
                    condition, row[condition["feature"]], PARSERS[condition["feature"]]
                )
                for condition in segment["conditions"]
            )
        ]
        support = len(labels)
        hits = sum(labels)
        rate = hits / support
        low, high = binomtest(hits, support).proportion_ci(method="wilson")
        lift = rate * len(rows) / total_hits
        expected = [support, hits, rate, low, high, lift, hits / total_hits]
        assert list(segment.values())[4:] == pytest.approx(expected)


@pytest.mark.parametrize("seed", range(5))
def test_noise_has_no_segments(log_segments, seed):
    table = id3.segments(generate_log([], 10_000, seed), "failed", True)
    assert_frame_equal(table, log_segments.clear())


@pytest.mark.parametrize(
    ("cause", "expected"),
    [
        (col("region").is_null(), "region is null"),
        (col("kb").is_null() & col("retry"), "retry = true and kb is null"),
        (col("kb").is_between(300, 400), "kb > 300 and kb <= 400"),
        (col("host").is_in(["h1", "h2", "h3"]), "host in {h1, h2, h3}"),
        (col("region").is_in(["eu", "us"]) & col("retry"), "region in {eu, us} and retry = true"),
        (col("region").ne_missing("eu") & (col("kb") < 100), "region != eu and kb <= 100"),
    ],
)
def test_finds_each_kind_of_condition(cause, expected):
    assert find_rules(generate_log([(cause, 0.6)])) == [expected]


def test_merges_categories_only_if_their_rates_are_similar():
    hosts = [f"h{number}" for number in range(40)]
    table = generate_log([(col("host").is_in(hosts), 0.4), (col("host") == "h199", 0.95)], 60_000)
    conditions = id3.segments(table, "failed", True)["conditions"].to_list()
    actual = sorted(sorted(condition["values"]) for (condition,) in conditions)
    assert actual == [sorted(hosts), ["h199"]]


def test_finds_an_xor_interaction():
    table = pl.DataFrame({"a": list("ppqq") * 99, "b": list("xyxy") * 99})
    table = table.with_columns(failed=(col("a") == "p") == (col("b") == "x"))
    assert find_rules(table) == ["a = p and b = x", "a = q and b = y"]


def test_correlated_features_and_looser_thresholds_give_no_duplicates():
    table = generate_log([(col("kb") > 0, col("kb") ** 4 / 1e12)])
    assert len(find_rules(table.with_columns(mb=col("kb").round() / 1e3))) == 1


def test_a_strong_cause_does_not_mask_a_weak_one():
    causes = [((col("region") == "eu") & col("retry"), 0.9), (col("host") == "h7", 0.12)]
    assert find_rules(generate_log(causes, 60_000)) == ["region = eu and retry = true", "host = h7"]


def test_result_is_independent_of_row_order_and_memory_limit(
    request_log, log_segments, tmp_path, monkeypatch
):
    monkeypatch.setattr(TUNING, "block_bytes_range", (80_000, 80_000))
    path = tmp_path / "log.parquet"
    request_log.sample(fraction=1, shuffle=True, seed=1).write_parquet(path)
    assert_frame_equal(id3.segments(path, "failed", True, memory_limit=1), log_segments)


def test_result_is_independent_of_feature_batches(request_log, log_segments, monkeypatch):
    monkeypatch.setattr(TUNING, "count_rows_range", (100, 100))
    assert_frame_equal(id3.segments(request_log, "failed", True), log_segments)


def test_frequencies_equal_repeated_rows(request_log):
    table = request_log.with_columns(col("kb") // 50)
    aggregated = table.group_by(pl.all()).len()
    expected = id3.segments(table, "failed", True)
    assert_frame_equal(id3.segments(aggregated, "failed", True, frequency="len"), expected)


def test_normalized_weights_count_as_rows(request_log, log_segments):
    table = request_log.with_columns(w=1 / request_log.height)
    actual = id3.segments(table, "failed", True, weight="w")
    assert_series_equal(actual["rule"], log_segments["rule"])
    assert actual["rate_low"].to_list() == pytest.approx(log_segments["rate_low"].to_list())
    assert math.isclose(actual["support"][0], log_segments["support"][0] / request_log.height)


def test_column_options_select_features_and_their_kinds(request_log):
    assert find_rules(request_log, features=["host"]) == ["host = h42"]
    assert find_rules(request_log, exclude=["region", "method", "kb", "retry"]) == ["host = h42"]
    table = generate_log([(col("kb") // 100 == 3, 0.5)]).with_columns(kb=col("kb").cast(int) // 100)
    assert find_rules(table, categorical="kb") == ["kb = 3"]
    assert find_rules(table) == ["kb > 2 and kb <= 3"]


@pytest.mark.parametrize(
    ("failing", "expected"),
    [("bd", "grade in {b, c, d}"), ("de", "grade in {d, e, f}"), ([None], "grade is null")],
)
def test_an_ordered_enum_gives_a_range_of_its_levels(failing, expected):
    grades = pl.Series([*"abde", None] * 60, dtype=pl.Enum(list("abcdef")))
    table = pl.DataFrame({"grade": grades, "failed": [grade in list(failing) for grade in grades]})
    (rule,) = find_rules(table, numeric="grade")
    assert rule.replace("c, d, e", "d, e") == expected  # "c" has no rows, so either side is valid


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        (pl.date_range(date(2026, 1, 1), date(2026, 1, 4), eager=True), "at > 2026-01-03"),
        (pl.Series([time(hour) for hour in (1, 2, 3, 5)]), "at > 04:00:00"),
        (pl.Series([0.1, 0.2, 0.3, 0.5], dtype=pl.Float32), "at > 0.4"),
    ],
)
def test_thresholds_have_the_dtype_of_their_feature(values, expected):
    table = pl.concat([pl.DataFrame({"at": values, "y": list("aaab")})] * 50)
    assert id3.segments(table, "y", "b").select("rule", "support").rows() == [(expected, 50)]


@pytest.mark.parametrize(
    ("classes", "value"), [([True, False], "True"), ([7, 8], "7"), ([7.0, 8.0], 7), ("xyz", "x")]
)
def test_value_accepts_a_class_or_its_text(classes, value):
    table = pl.DataFrame({"a": list("pqr")[: len(classes)] * 50, "y": list(classes) * 50})
    assert id3.segments(table, "y", value)["rule"].to_list() == ["a = p"]


def test_small_or_constant_tables_have_no_segments(weather):
    assert id3.segments(weather, "play", "no").is_empty()
    assert id3.segments(weather.with_columns(play=pl.lit("no")), "play", "no").is_empty()
    assert id3.segments(weather.select("play", nulls=None, constant=1.0), "play", "no").is_empty()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"value": "No"}, "value='No' is not a class of the target 'play'. Pass one of 'no', 'y"),
        ({"value": None}, "value=None is not a class"),
        ({"top": 0}, "top must be an integer of at least 1, not 0"),
        ({"top": 2.5}, "top must be an integer of at least 1, not 2.5"),
        ({"features": []}, "there are no features"),
    ],
)
def test_rejects_invalid_options(weather, options, message):
    with pytest.raises(id3.OptionError, match=message):
        id3.segments(weather, "play", **{"value": "no"} | options)
