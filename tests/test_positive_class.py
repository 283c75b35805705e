"""The outputs that `positive_class` changes, and the models that inherit it."""

import pickle

import polars as pl
import pytest
from polars.testing import assert_frame_equal

import id3_polars as id3


@pytest.fixture
def tree(weather):
    return id3.fit(weather, "play", max_depth=1, positive_class="no")


@pytest.mark.parametrize("layout", ["nested", "wide", "long"])
def test_rule_tables_have_the_observed_rate(tree, layout):
    assert tree.rules(layout)["rate"].to_list() == [0.0, 0.4, 0.6, None]


def test_text_and_pictures_show_the_rate(tree):
    assert "outlook = rainy → yes (5 rows, 40.0% no)" in str(tree)
    assert "outlook = rainy → yes (5 rows, 40.0% no)" in str(id3.read_rules(tree.rules(), tree))
    assert "14 rows, 35.7% no<" in tree.to_graphviz().source
    assert ">no rate<" in tree.to_html()
    assert ">40.0%<" in tree.to_html()


def test_the_name_of_the_class_is_escaped():
    table = pl.DataFrame({"x": ["a", "b"], "y": ["<script>", "other"]})
    tree = id3.fit(table, "y", positive_class="<script>")
    assert "<script>" not in tree.to_html() + tree.to_graphviz().source


def test_without_a_positive_class_there_is_no_rate_or_probability(weather):
    tree = id3.fit(weather, "play")
    assert tree.options["positive_class"] is None
    assert "rate" not in tree.rules().columns
    assert "probability" not in tree.apply(weather).collect_schema()
    with pytest.raises(id3.OptionError, match="`of`"):
        tree.to_sql(output="probability")


def test_derived_models_keep_the_positive_class(tree, weather):
    first_class = weather.head(1).with_columns(play=pl.lit("maybe"))  # shifts the labels
    refreshed = tree.refresh(first_class, add=True)
    edited = tree.rules("long")
    edited[0, "prediction"] = "maybe"
    with pytest.warns(id3.ID3Warning, match="maybe"):
        rules = id3.read_rules(edited, tree)
    assert refreshed.options["positive_class"] == "no"
    models = [tree.prune(max_leaves=1), refreshed, tree.simplify(weather), rules]
    for model in [*models, rules.refresh(weather)]:
        loaded = pickle.loads(pickle.dumps(model))
        probabilities = loaded.apply(weather, prefix="p_").collect()["p_probability"]
        assert probabilities.to_list() == model.predict_proba(weather)["no"].to_list()
        assert loaded.to_sql(output="probability") == model.to_sql(output="probability", of="no")


def test_a_table_with_a_rate_is_read_back(tree, tmp_path):
    path = tmp_path / "rules.csv"
    tree.rules("long").write_csv(path)
    assert_frame_equal(id3.read_rules(path, tree).rules(), tree.rules())
    # Unlike the rate of a segment, this one is not the confidence of the prediction.
    rules = id3.read_rules(tree.rules("long").drop("confidence"), tree.schema)
    assert rules.rules()["confidence"].is_null().all()
