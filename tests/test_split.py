"""`split` resolves its feature as `fit` does."""

import polars as pl
import pytest

import id3_polars as id3


@pytest.fixture
def customers():
    return pl.DataFrame(
        {
            "address": [
                {"city": "oslo", "geo": {"zone": 1}},
                {"city": "riga", "geo": {"zone": 2}},
                None,
            ],
            "Plan": ["a", "b", "b"],
        }
    )


def test_the_letter_case_may_differ(customers):
    rows = id3.split(customers, "plan", "b").collect()
    assert (rows.columns, rows.height) == (["address"], 2)


@pytest.mark.parametrize(
    ("feature", "value", "expected"),
    [
        ("address.city", "oslo", [({"geo": {"zone": 1}}, "a")]),
        ("Address.CITY", None, [(None, "b")]),
        ("address.geo.zone", 2, [({"city": "riga"}, "b")]),
    ],
)
def test_a_struct_field_is_matched_and_dropped(customers, feature, value, expected):
    assert id3.split(customers, feature, value).collect().rows() == expected


def test_a_struct_is_dropped_with_its_last_field(customers):
    rows = id3.split(id3.split(customers, "address.city", "oslo"), "address.geo.zone", 1)
    assert rows.collect().to_dicts() == [{"Plan": "a"}]


def test_an_unknown_feature_is_rejected_with_a_hint(customers):
    with pytest.raises(id3.MissingColumnError, match=r"Did you mean 'address\.city'"):
        id3.split(customers, "address.town", "oslo")
