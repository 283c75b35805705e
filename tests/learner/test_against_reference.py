"""Properties that hold for any table."""

from itertools import combinations

import polars as pl
import polars.selectors as cs
import pytest
from hypothesis import given
from hypothesis import strategies as st
from polars.testing import assert_frame_equal

from id3_polars._core.tuning import TUNING
from tests import reference
from tests.reference import ReferenceLearner, get_tree_shape, matches_condition
from tests.tables import (
    CATEGORICAL,
    NUMERIC,
    generate_tables,
    get_column_options,
    make_graded_orders,
    make_orders,
)

LIMITS = st.fixed_dictionaries(
    {},
    optional={
        "criterion": st.just("gain_ratio"),
        "max_depth": st.integers(0, 3),
        "min_samples_leaf": st.sampled_from([2, 3, 5]),
        "min_gain": st.sampled_from([1e-6, 0.1]),
    },
)
ANY_OPTIONS = st.builds(
    dict.__or__,
    LIMITS,
    st.fixed_dictionaries(
        {},
        optional={
            "prune": st.sampled_from([True, "auto"]),
            "group_values": st.just(True),
            "max_bins": st.just(3),
            "max_leaves": st.just(4),
            "class_weight": st.just("balanced"),
        },
    ),
)
PARSERS = {"flag": lambda text: text == "true", "level": int, "size": int}
PARSERS |= {"amount": float, "ratio": float, "letter": str, "city": str}


def make_reference(table, numeric, **options):
    features = [name for name in table.columns if name not in ("y", "w")]
    high_cardinality = {
        name for name in numeric if table[name].drop_nulls().n_unique() > TUNING.max_unbinned_values
    }
    return ReferenceLearner(features, numeric, high_cardinality=high_cardinality, **options)


@given(generate_tables(CATEGORICAL))
def test_prune_false_is_textbook_id3(textbook, table):
    assert get_tree_shape(textbook(table, "y")) == make_reference(table, []).grow_tree(
        table.to_dicts()
    )


@given(
    generate_tables(weights=["whole", "fractional"]) | generate_tables(CATEGORICAL, ["fractional"]),
    LIMITS,
)
def test_fit_equals_brute_force(textbook, table, options):
    expected = make_reference(table, get_column_options(table)["numeric"], **options).grow_tree(
        table.to_dicts()
    )
    assert get_tree_shape(textbook(table, "y", **get_column_options(table), **options)) == expected


@pytest.mark.parametrize("criterion", ["gain", "gain_ratio"])
def test_fit_equals_brute_force_on_a_noisy_table(textbook, criterion):
    table = make_orders(300).rename({"late": "y"})
    options = {"criterion": criterion, "max_depth": 4, "min_samples_leaf": 3}
    expected = make_reference(table, ["kg", "items"], **options).grow_tree(table.to_dicts())
    assert get_tree_shape(textbook(table, "y", **options)) == expected


@pytest.mark.parametrize("options", [{}, {"min_samples_leaf": 9}, {"criterion": "gain_ratio"}])
def test_fit_equals_brute_force_on_noisy_categories(textbook, options):
    digits = {f"d{n}": pl.int_range(pl.len()).shuffle(seed=n) % 4 for n in range(3)}
    table = make_orders(120).with_columns(pl.col("kg") > 62, pl.col("items") // 10, **digits)
    table = table.rename({"late": "y"}).cast({cs.integer(): pl.String})
    expected = make_reference(table, [], **options).grow_tree(table.to_dicts())
    assert get_tree_shape(textbook(table, "y", **options)) == expected


@pytest.mark.parametrize("class_count", [3, 5, 11])
@pytest.mark.parametrize("criterion", ["gain", "gain_ratio"])
@pytest.mark.parametrize("grouped", [False, True])
def test_fit_equals_brute_force_with_many_classes(textbook, class_count, criterion, grouped):
    table = make_graded_orders(120, class_count)
    options = {"criterion": criterion, "group_values": grouped, "max_depth": 3}
    expected = make_reference(table, ["kg", "items"], **options).grow_tree(table.to_dicts())
    assert get_tree_shape(textbook(table, "y", **options)) == expected


@given(generate_tables(weights=["whole"]), LIMITS)
def test_grouping_equals_brute_force(textbook, table, options):
    options |= {"group_values": True}
    expected = make_reference(table, get_column_options(table)["numeric"], **options).grow_tree(
        table.to_dicts()
    )
    assert get_tree_shape(textbook(table, "y", **get_column_options(table), **options)) == expected


@given(generate_tables(weights=["whole"]), LIMITS)
def test_nulls_join_a_side_as_in_brute_force_under_max_leaves(textbook, table, options):
    learner = make_reference(
        table, get_column_options(table)["numeric"], group_values=True, joins_nulls=True, **options
    )
    tree = textbook(table, "y", **get_column_options(table), max_leaves=1_000, **options)
    assert get_tree_shape(tree) == learner.grow_tree(table.to_dicts())


@given(generate_tables(weights=["whole", "fractional"]))
def test_ranking_equals_brute_force(rank_features, table):
    learner = make_reference(table, get_column_options(table)["numeric"])
    for feature in rank_features(table, "y", **get_column_options(table)).iter_rows(named=True):
        split = learner.find_best_split(table.to_dicts(), feature["feature"])
        assert feature["separates"] == (split is not None)
        assert feature["gain"] == pytest.approx(split.gain if split else 0, abs=1e-9)
        ratio = split.gain / split.branch_entropy if split else 0
        assert feature["gain_ratio"] == pytest.approx(ratio, abs=1e-9)


@given(generate_tables({"city": CATEGORICAL["city"]}, weights=["whole"]))
def test_two_classes_get_the_best_of_all_groupings(textbook, table):
    table = table.with_columns(pl.col("y") == "p")
    rows, cities = table.to_dicts(), table["city"].unique().to_list()
    gains = [
        reference.compute_gain(
            rows, [[r for r in rows if (r["city"] in some) == s] for s in (True, False)]
        )
        for size in range(1, len(cities))
        for some in combinations(cities, size)
    ]
    actual = textbook(table, "y", **get_column_options(table), group_values=True).nodes()["gain"][0]
    assert (actual or 0) == pytest.approx(max(gains, default=0), abs=1e-9)


@given(
    generate_tables(weights=["fractional"]), ANY_OPTIONS, st.sampled_from(["Categorical", "Enum"])
)
def test_order_layout_and_encoding_change_nothing(textbook, tmp_path, table, options, encoded_as):
    other = table.sample(fraction=1, shuffle=True, seed=1)
    for name in other.select(pl.col(pl.String)).columns:
        backwards = other[name].drop_nulls().unique().sort(descending=True)
        other = other.cast({name: pl.Enum(backwards) if encoded_as == "Enum" else pl.Categorical})
    files = [tmp_path / f"{part}.parquet" for part in range(3)]
    for part, file in enumerate(files):
        other.gather_every(3, part).write_parquet(file, row_group_size=4)
    first, second = (
        textbook(source, "y", **get_column_options(table), **options) for source in (table, files)
    )
    assert first.rules().rows() == second.rules().rows()


@given(generate_tables(weights=["whole"]).filter(lambda table: "w" in table.columns), ANY_OPTIONS)
def test_a_frequency_equals_repeated_rows(textbook, table, options):
    raw = table.with_columns(pl.col("w").repeat_by("w")).explode("w").drop("w")
    weighted = textbook(table, "y", **get_column_options(table), **options)
    assert_frame_equal(
        weighted.rules(), textbook(raw, "y", **get_column_options(raw), **options).rules()
    )


@pytest.mark.filterwarnings("ignore:.*gives the target")  # scaled up, the table is no longer small
@given(generate_tables(weights=["whole"]), st.sampled_from([1e-9, 0.1, 7, 2**40]), st.booleans())
def test_scaling_the_frequencies_keeps_the_textbook_tree(textbook, table, factor, grouped):
    table = table if "w" in table.columns else table.with_columns(w=pl.lit(1, pl.Int64))
    plain = textbook(table, "y", **get_column_options(table), group_values=grouped)
    scaled = textbook(
        table,
        "y",
        **get_column_options(table) | {"frequency": pl.col("w") * factor},
        group_values=grouped,
    )
    assert plain.to_dict() == scaled.to_dict()


@given(generate_tables(), st.booleans())
def test_consistent_data_is_fitted_with_no_error(textbook, table, grouped):
    table = table.unique(table.drop("y").columns, keep="first", maintain_order=True)
    tree = textbook(table, "y", **get_column_options(table), group_values=grouped)
    assert tree.predict(table).to_list() == table["y"].to_list()


@pytest.mark.filterwarnings("ignore:.*training never saw")  # the fresh rows are meant to be new
@given(generate_tables(), ANY_OPTIONS, st.data())
def test_each_row_matches_exactly_one_rule(textbook, table, options, data):
    tree = textbook(table, "y", **get_column_options(table), **options)
    columns = {name: (CATEGORICAL | NUMERIC)[name] for name in tree.features}
    fresh = pl.DataFrame(
        pl.Series(name, data.draw(st.lists(values | st.none(), min_size=20, max_size=20)), dtype)
        for name, (dtype, values) in columns.items()
    )
    rules = tree.rules().to_dicts()
    applied = tree.apply(pl.concat([table.drop("y"), fresh])).collect()
    for row in applied.iter_rows(named=True):
        (rule,) = [
            rule
            for rule in rules
            if all(
                matches_condition(c, row[c["feature"]], PARSERS[c["feature"]])
                for c in rule["conditions"]
            )
        ]
        assert all(row[name] == rule[name] for name in ("rule_id", "prediction", "confidence"))
    trained = applied.head(table.height)["rule_id"].to_list()
    assert [rule["support"] for rule in rules] == [trained.count(r["rule_id"]) for r in rules]
    assert min(r["support"] for r in rules if not r["fallback"]) >= min(
        options.get("min_samples_leaf", 1), table.height
    )
