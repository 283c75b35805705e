import numpy as np
import pandas as pd
import polars as pl
import pytest
from polars.testing import assert_frame_equal
from sklearn.ensemble import VotingClassifier
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder
from sklearn.utils.estimator_checks import parametrize_with_checks

import id3_polars as id3
from id3_polars.sklearn import ID3Classifier
from tests.tables import make_graded_orders, make_orders

EXPECTED_FAILURES = {
    "check_class_weight_classifiers": "50 rows get the textbook tree, whose leaves are all pure"
}


@parametrize_with_checks([ID3Classifier()], expected_failed_checks=lambda _: EXPECTED_FAILURES)
def test_conventions(estimator, check):
    check(estimator)


@pytest.mark.parametrize(
    "convert",
    [pl.DataFrame.clone, pl.DataFrame.to_pandas, pl.DataFrame.to_numpy, pl.DataFrame.rows],
)
def test_each_kind_of_input_gives_the_librarys_tree(convert):
    train = make_orders(300)
    test = make_orders(100, seed=1).drop("late")
    tree = id3.fit(train, "late", max_depth=4)
    model = ID3Classifier(max_depth=4).fit(convert(train.drop("late")), train["late"].to_numpy())
    assert model.predict(convert(test)).tolist() == tree.predict(test).to_list()
    assert np.array_equal(model.predict_proba(convert(test)), tree.predict_proba(test).to_numpy())
    importances = dict(tree.importances()["feature", "importance"].rows())
    assert model.feature_importances_.tolist() == [importances[name] for name in test.columns]


def test_the_importance_of_a_struct_is_the_sum_of_its_fields(weather):
    X = weather.select("outlook", "temperature", air=pl.struct("humidity", "windy"))
    model = ID3Classifier().fit(X, weather["play"])
    # The root gains 0.24675 bits on 14 rows, and each other split 0.97095 bits on 5.
    assert model.feature_importances_ == pytest.approx([0.26242, 0, 0.73758], abs=1e-5)


def test_sparse_input_gives_the_tree_of_dense_input(weather):
    X = weather.drop("play")
    sparse = make_pipeline(OneHotEncoder(), ID3Classifier()).fit(X, weather["play"])
    dense = make_pipeline(OneHotEncoder(sparse_output=False), ID3Classifier())
    dense.fit(X, weather["play"])
    assert sparse.predict(X).tolist() == weather["play"].to_list()
    assert_frame_equal(sparse[-1].tree_.rules(), dense[-1].tree_.rules())


def test_a_pandas_category_of_integers_is_categorical():
    codes = pd.Series(list(range(100, 120)) * 20)
    X = pd.DataFrame({"code": codes.astype("category")})
    model = ID3Classifier().fit(X, codes % 2)
    assert model.tree_.n_leaves == 2
    assert model.score(codes.to_frame("code"), codes % 2) == 1
    overridden = ID3Classifier(numeric=["code"]).fit(X, codes % 2)
    assert overridden.tree_.features == {"code": "numeric"}


@pytest.mark.parametrize("convert", [pl.DataFrame.clone, pl.DataFrame.to_pandas])
def test_a_frame_keeps_its_names_and_their_order(weather, convert):
    X = weather.drop("play")
    model = ID3Classifier().fit(convert(X), weather["play"])
    assert list(model.feature_names_in_) == list(model.tree_.features) == X.columns
    with pytest.raises(ValueError, match="feature names should match"):
        model.predict(convert(X.select(X.columns[::-1])))


def test_a_column_that_is_no_feature_is_not_read(weather):
    X = weather.drop("play").to_pandas().assign(odd=[1, "x"] * 7)
    model = ID3Classifier(features=["outlook", "humidity", "windy"]).fit(X, weather["play"])
    assert model.score(X, weather["play"]) == 1


def test_labels_come_back_as_given():
    X = [[0], [1]]
    labels = [2**53, 2**53 + 1]
    assert ID3Classifier().fit(X, pd.Series(labels, dtype="Int64")).predict(X).tolist() == labels
    for incomplete_labels in (["a", np.nan], pd.Series(["a", pd.NA], dtype="string")):
        with pytest.raises(ValueError, match="missing values"):
            ID3Classifier().fit(X, incomplete_labels)


def test_in_a_pipeline_and_a_search():
    table = make_orders(600)
    X = table.drop("late")
    y = table["late"]
    pipeline = make_pipeline(
        FunctionTransformer(lambda rows: rows.drop("gift")), ID3Classifier(prune=True)
    )
    assert cross_val_score(pipeline, X, y, cv=3).mean() > 0.8
    search = GridSearchCV(ID3Classifier(), {"max_depth": np.array([0, 2])}, cv=3, scoring="roc_auc")
    search.fit(X.to_pandas(), y.to_pandas())
    assert search.best_estimator_.tree_.options["max_depth"] == 2
    assert search.best_estimator_.tree_.target == "late"


def test_the_size_and_the_costs_reach_the_learner():
    table = make_orders(1_000, noise=0.25)
    options = {"max_leaves": 5, "class_weight": {"yes": 3}, "exclude": ["items"]}
    model = ID3Classifier(**options).fit(table.drop("late"), table["late"])
    assert_frame_equal(model.tree_.rules(), id3.fit(table, "late", **options).rules())


@pytest.mark.parametrize("class_count", [2, 4])
def test_class_weight_moves_predictions_and_probabilities_together(class_count):
    table = make_graded_orders(1_000, class_count)
    X = table.drop("y").to_pandas()
    y = table["y"].to_numpy()
    model = ID3Classifier(class_weight={1: 6}, max_leaves=8).fit(X, y)
    ensemble = VotingClassifier([("tree", model)], voting="soft").fit(X, y)
    predictions = model.tree_.predict(table).to_list()
    assert model.predict(X).tolist() == ensemble.predict(X).tolist() == predictions
    assert model.tree_.predict_proba(table).to_numpy().argmax(axis=1).tolist() != predictions
    assert model.predict_proba(X).sum(axis=1) == pytest.approx(1)


def test_the_constraints_reach_the_learner():
    table = make_orders(600)
    options = {
        "positive_class": "yes",
        "monotone": {"items": 1},
        "first_splits": ["mode"],
        "thresholds": {"kg": [30, 60]},
    }
    model = ID3Classifier(**options).fit(table.drop("late"), table["late"])
    tree = id3.fit(table, "late", **options)
    assert_frame_equal(model.tree_.rules(), tree.rules())
    assert model.predict(table.drop("late")).tolist() == tree.predict(table).to_list()
