"""Which columns become features, and of which kind."""

import pandas as pd
import polars as pl
import polars.selectors as cs
import pytest

import id3_polars as id3


def test_integers_are_numeric_unless_they_are_flags(fit):
    index = pl.int_range(44)
    table = pl.select(flag=index % 2, three=index % 3, pair=index % 2 + 1, empty=None, y=index % 4)
    kinds = {"flag": "categorical", "three": "numeric", "pair": "numeric", "empty": "categorical"}
    assert fit(table, "y").features == kinds
    swapped = fit(table, "y", numeric="flag", categorical="three")
    assert swapped.features == kinds | {"flag": "numeric", "three": "categorical"}


def test_integer_above_training_range_follows_upper_branch(fit):
    table = pl.DataFrame({"claims": [0, 0, 0, 1, 1, 2, 2, 4, 5, 6], "y": ["ok"] * 7 + ["risk"] * 3})
    assert fit(table, "y").predict(pl.DataFrame({"claims": [7, 20]})).to_list() == ["risk"] * 2


def test_numeric_weather_table_gives_textbook_tree(fit, weather):
    # Witten and Frank's numbers for Quinlan's table.
    table = weather.with_columns(
        temperature=pl.Series([85, 80, 83, 70, 68, 65, 64, 72, 69, 75, 75, 72, 81, 71]),
        humidity=pl.Series([85, 90, 86, 96, 80, 70, 65, 95, 70, 80, 70, 90, 75, 91]),
    )
    tree = fit(table, "play")
    assert tree.n_leaves == 5
    assert tree.to_dict()["outlook"]["sunny"] == {"humidity": {"<= 77": "yes", "> 77": "no"}}


def make_sorted_table(ids):
    """Build a table that is sorted by class, so that ascending `ids` predict it perfectly."""
    index = pl.int_range(len(ids))
    label = index < len(ids) // 2
    return pl.select(id=pl.Series(ids), size=label ^ (index % 10 == 3), y=label)


@pytest.mark.parametrize("ids", [range(1, 41), range(2**62, 2**62 + 80, 2), range(20, -20, -1)])
def test_row_numbers_are_left_out(fit, ids):
    with pytest.warns(id3.ID3Warning, match="'id'.*numbers the rows"):
        tree = fit(make_sorted_table(ids), "y")
    assert (tree.identifiers, list(tree.inputs)) == (("id",), ["size"])


@pytest.mark.parametrize(
    ("ids", "options"),
    [
        (range(10), {}),
        (range(0, 120, 3), {}),
        ([*range(39), 38, 45], {}),
        (range(40), {"numeric": "id"}),
        (range(40), {"features": ["id", "size"]}),
        (range(40), {"exclude": "size"}),
        (range(40), {"frequency": pl.lit(2)}),
    ],
)
def test_other_integers_are_kept(fit, ids, options):
    assert list(fit(make_sorted_table(ids), "y", **options).inputs) == ["id"]


@pytest.mark.parametrize("name", ["Unnamed: 0", "Unnamed: 0.1", "__index_level_0__", "index", ""])
@pytest.mark.parametrize("with_replacement", [False, True])
def test_index_of_sampled_table_is_left_out(name, with_replacement):
    table = make_sorted_table(range(4_000)).rename({"id": name})
    sample = table.sample(400, with_replacement=with_replacement, seed=0)
    with pytest.warns(id3.ID3Warning, match="numbers the rows"):
        tree = id3.fit(sample, "y")
    assert (tree.identifiers, list(tree.inputs)) == ((name,), ["size"])


def test_index_of_sample_written_twice_by_pandas_is_left_out(fit, tmp_path):
    path = tmp_path / "table.csv"
    make_sorted_table(range(2_000)).drop("id").to_pandas().to_csv(path)
    pd.read_csv(path).sample(200, random_state=0).to_csv(path, index=False)
    with pytest.warns(id3.ID3Warning, match="'Unnamed: 0'"):
        tree = fit(path, "y")
    assert (tree.identifiers, list(tree.inputs)) == (("Unnamed: 0",), ["size"])


@pytest.mark.parametrize(
    ("ids", "options"),
    [
        ([index // 5 for index in range(200)], {}),
        (range(0, 2_000, 10), {"numeric": "index"}),
        (range(0, 2_000, 10), {"exclude": "size"}),
    ],
    ids=["repeated values", "declared numeric", "only feature"],
)
def test_measurement_named_index_is_kept(ids, options):
    table = make_sorted_table(ids).rename({"id": "index"})
    assert list(id3.fit(table, "y", **options).inputs) == ["index"]


def test_numeric_enum_is_split_in_declared_order(fit, rank_features, tmp_path):
    grades = pl.Enum(["poor", "fair", "good", "great", "top"])
    table = pl.DataFrame({"grade": ["poor", "fair", "good", "great"], "y": list("nnyy")})
    table = table.cast({"grade": grades})
    fit(table, "y", numeric="grade").save(tmp_path / "model.parquet")
    tree = id3.load(tmp_path / "model.parquet")
    assert tree.to_dict() == {"grade": {("fair", "poor"): "n", ("good", "great", "top"): "y"}}
    for dtype in (grades, pl.String):
        assert tree.predict(pl.DataFrame({"grade": ["top"]}, {"grade": dtype})).item() == "y"
    assert rank_features(table, "y", numeric="grade")["threshold"].item() == "fair"


def test_thresholds_on_enum_are_nested(fit):
    table = pl.DataFrame({"size": ["s", "m", "l", None], "y": list("abac")})
    tree = fit(table.cast({"size": pl.Enum(["xs", "s", "m", "l", "xl"])}), "y", numeric="size")
    assert set(tree.rules(fallbacks=False)["rule", "prediction"].rows()) == {
        ("size in {s, xs}", "a"),
        ("size = m", "b"),
        ("size in {l, xl}", "a"),
        ("size is null", "c"),
    }


@pytest.mark.parametrize("exclude", [["outlook", "windy"], cs.ends_with("k", "dy", "ay")])
def test_excluded_columns_are_not_features(weather, exclude):
    assert list(id3.fit(weather, "play", exclude=exclude).features) == ["temperature", "humidity"]
    assert id3.rank_features(weather, "play", exclude=exclude).height == 2


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"exclude": "wind"}, "Did you mean 'windy'"),
        ({"exclude": "play"}, "'play' is in both exclude and target"),
        (
            {"exclude": "windy", "features": ["windy", "outlook"]},
            "'windy' is in both exclude and features",
        ),
    ],
)
def test_invalid_exclude_raises(weather, options, message):
    with pytest.raises(id3.ID3Error, match=message):
        id3.fit(weather, "play", **options)


def test_table_of_only_identifiers_gives_one_leaf(fit):
    with pytest.warns(id3.ID3Warning, match="'ticket'"):
        tree = fit(pl.select(ticket=pl.int_range(200).cast(str), y=pl.int_range(200) < 50), "y")
    assert tree.rules()["rule", "prediction", "support"].rows() == [("always", False, 200)]
