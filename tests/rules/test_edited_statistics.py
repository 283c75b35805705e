"""Which training statistics remain valid after a rule table has been read back."""

import duckdb
import polars as pl
import pytest

import id3_polars as id3

# These tests delete rules on purpose.
pytestmark = pytest.mark.filterwarnings("ignore:no rule matches")


def test_supports_that_were_not_counted_as_this_list_are_not_used(weather):
    tree = id3.fit(weather, "play")
    rows = pl.concat([weather] * 50)
    simplified = tree.simplify(weather)
    for rules in (
        id3.read_rules(id3.segments(rows, "play", "no"), rows.schema),
        id3.read_rules(tree.rules()[1:], tree),
        id3.read_rules(simplified.rules()[1:], simplified.schema),
        id3.read_rules(simplified.rules()[[1, 0, 2]], simplified),
    ):
        with pytest.raises(id3.ID3Error, match="refresh"):
            rules.drift(rows)
        with pytest.raises(id3.ID3Error, match="refresh"):
            rules.refresh(rows, add=True)
        assert rules.refresh(rows).drift(rows).psi == 0


def test_rules_read_back_with_their_model_keep_its_supports(weather, tmp_path):
    tree = id3.fit(weather, "play")
    assert id3.read_rules(tree.rules(fallbacks=False).reverse(), tree).drift(weather).psi == 0
    id3.read_rules(tree.rules()[1:], tree).save(tmp_path / "partial.parquet")
    partial = id3.load(tmp_path / "partial.parquet")
    with pytest.raises(id3.ID3Error, match="refresh"):
        partial.drift(weather)
    partial = partial.refresh(weather)
    assert id3.read_rules(partial.rules("long"), partial).drift(weather).psi == 0


@pytest.mark.parametrize("of", ["no", "yes"])
def test_a_fallback_keeps_the_probabilities_of_two_classes(weather, of):
    tree = id3.fit(weather, "play")
    foggy = weather[:1].with_columns(outlook=pl.lit("fog"))
    sql = id3.read_rules(tree.rules("long"), tree).to_sql(output="probability", of=of)
    with duckdb.connect() as connection:
        probabilities = connection.sql(f"SELECT {sql} FROM foggy").pl().to_series()
    assert probabilities.to_list() == pytest.approx(tree.predict_proba(foggy)[of].to_list())
