"""`refresh` with a `batch_id`."""

import pickle

import polars as pl
import pytest

import id3_polars as id3
from tests.tables import make_orders

BATCH = make_orders(300, seed=1)


@pytest.fixture(scope="module", params=["tree", "rule set"])
def model(request):
    rows = make_orders(600)
    fitted = id3.fit(rows, "late")
    if request.param == "rule set":
        fitted = fitted.simplify(rows)
    return pickle.loads(pickle.dumps(fitted.refresh(BATCH, add=True, batch_id="monday")))


def test_a_batch_is_added_once(model, tmp_path):
    BATCH.reverse().write_csv(tmp_path / "batch.csv")
    for source in (BATCH, tmp_path / "batch.csv"):
        assert model.refresh(source, add=True, batch_id="monday") is model
    added = model.refresh(BATCH, add=True).refresh(BATCH, add=True, batch_id="tuesday")
    assert added.batch_ids == ("monday", "tuesday")
    assert added.rules()["support"].sum() == 1_500


@pytest.mark.parametrize("rows", [BATCH.head(299), BATCH.with_columns(pl.col("kg") * 60)])
def test_other_rows_under_the_same_id_are_rejected(model, rows):
    with pytest.raises(id3.ID3Error, match="'monday' was already added with different counts"):
        model.refresh(rows, add=True, batch_id="monday")


def test_replacing_the_counts_clears_the_ids(model):
    assert model.refresh(BATCH).batch_ids == ()
    assert model.refresh(BATCH.head(9), batch_id="monday").rules()["support"].sum() == 9
    assert model.refresh(BATCH, batch_id="tuesday").batch_ids == ("tuesday",)


def test_the_ids_are_kept_as_long_as_the_counts():
    tree = id3.fit(make_orders(600), "late").refresh(BATCH, add=True, batch_id="monday")
    for derived in (tree.prune(max_leaves=2), id3.read_rules(tree.rules(), tree)):
        assert derived.refresh(BATCH, add=True, batch_id="monday") is derived
        with pytest.raises(id3.ID3Error, match="different counts"):
            derived.refresh(BATCH.head(299), add=True, batch_id="monday")
    assert tree.simplify(BATCH).batch_ids == ()


@pytest.mark.parametrize("batch_id", ["", 7])
def test_an_invalid_id_is_rejected(model, batch_id):
    with pytest.raises(id3.OptionError, match="batch_id must be a non-empty string"):
        model.refresh(BATCH, add=True, batch_id=batch_id)
