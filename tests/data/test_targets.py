"""A target is a column of classes or an expression, and never a quantity."""

import re

import polars as pl
import polars.selectors as cs
import pytest
from polars.testing import assert_frame_equal

import id3_polars as id3
from id3_polars.sklearn import ID3Classifier
from tests.tables import make_orders

IS_SLOW = (pl.col("delay") > 15).alias("is_slow")


@pytest.fixture(scope="module")
def orders():
    """Orders whose `delay` has 40 distinct values."""
    delay = pl.int_range(pl.len()) % 20 + 20 * (pl.col("late") == "yes")
    return make_orders(400).with_columns(delay=delay).drop("late")


@pytest.fixture(scope="module")
def labelled(orders):
    return orders.with_columns(IS_SLOW).drop("delay")


@pytest.fixture(params=["frame", "csv", "parquet"])
def source(request, orders, tmp_path):
    if request.param == "frame":
        return orders
    path = tmp_path / f"orders.{request.param}"
    getattr(orders, f"write_{request.param}")(path)
    return path


@pytest.mark.parametrize("dtype", [pl.Int64, pl.Float64, pl.Decimal(6, 1)])
def test_a_numeric_target_of_many_values_is_refused(orders, dtype):
    table = orders.cast({"delay": dtype})
    for learn in (id3.fit, id3.rank_features, lambda *arguments: id3.segments(*arguments, 0)):
        with pytest.raises(id3.ID3Error, match=r"'delay' has 40 distinct numbers.*categorical"):
            learn(table, "delay")
    assert len(id3.fit(table, "delay", categorical="delay", max_depth=1).classes) == 40


def test_the_expressions_in_the_error_make_classes(orders):
    with pytest.raises(id3.ID3Error) as error:
        id3.fit(orders, "delay")
    targets = [eval(text) for text in re.findall(r"target=(.*?alias\('\w+'\))", str(error.value))]
    assert [len(id3.fit(orders, target).classes) for target in targets] == [2, 4]


def test_the_limit_is_30_numbers(orders):
    code = (pl.col("delay") % 31).alias("code")
    with pytest.raises(id3.ID3Error, match="31 distinct numbers"):
        id3.fit(orders, code, categorical=cs.integer())
    assert len(id3.fit(orders, code, categorical="code", max_depth=0).classes) == 31
    assert len(id3.fit(orders, code.cast(pl.String), max_depth=0).classes) == 31
    assert len(id3.fit(orders, code % 30, max_depth=0).classes) == 30


def test_the_estimator_takes_any_number_of_labels(orders):
    model = ID3Classifier(max_depth=1).fit(orders.drop("delay"), orders["delay"])
    assert len(model.classes_) == 40


@pytest.mark.parametrize(
    "options", [{}, {"features": ["port", "kg"], "memory_limit": 1}], ids=["all", "named on disk"]
)
def test_an_expression_equals_its_column(source, labelled, options):
    tree = id3.fit(source, IS_SLOW, **options)
    expected = id3.fit(labelled, "is_slow", **options)
    assert tree.schema == expected.schema
    assert_frame_equal(tree.rules(), expected.rules())
    assert_frame_equal(
        id3.rank_features(source, IS_SLOW, **options),
        id3.rank_features(labelled, "is_slow", **options),
    )
    assert_frame_equal(
        id3.segments(source, IS_SLOW, True, top=1, **options),
        id3.segments(labelled, "is_slow", True, top=1, **options),
    )


def test_later_calls_take_the_expression_or_find_its_column(source, orders, labelled):
    tree = id3.fit(orders, IS_SLOW)

    def compute_results(rows, **options):
        return [
            tree.evaluate(rows, **options).rules,
            tree.refresh(rows, add=True, **options).rules(),
            tree.sizes(rows, **options),
            tree.simplify(rows, **options).rules(),
            pl.DataFrame([tree.to_html(rows, **options)]),
        ]

    by_expr = compute_results(source, target=IS_SLOW)
    by_name = compute_results(labelled.rename({"is_slow": "actual"}), target="actual")
    for expected, *results in zip(compute_results(labelled), by_expr, by_name, strict=True):
        for actual in results:
            assert_frame_equal(actual, expected)
    with pytest.raises(id3.MissingColumnError, match=r"'is_slow'.*target="):
        tree.evaluate(source)


def test_an_expression_may_aggregate_all_rows(orders, tmp_path):
    target = (pl.col("delay") > pl.col("delay").median()).alias("is_slow")
    orders.write_parquet(tmp_path / "orders.parquet", row_group_size=50)
    assert_frame_equal(
        id3.fit(tmp_path / "orders.parquet", target, memory_limit=1).rules(),
        id3.fit(orders.with_columns(target).drop("delay"), "is_slow").rules(),
    )


def test_no_input_of_the_expression_is_a_feature(orders):
    table = orders.with_columns(due=pl.datetime(2026, 1, 1, pl.col("items") % 24), is_slow=0)
    target = (pl.col("delay") > pl.col("due").dt.hour()) & (pl.col("mode") != "air")
    assert list(id3.fit(table, target.alias("is_slow")).features) == ["port", "kg", "items", "gift"]


def test_the_weight_reads_the_column_that_an_unnamed_target_reads(orders, labelled):
    weight = pl.col("delay") + 0.5
    tree = id3.fit(orders, pl.col("delay") > 15, weight=weight)
    expected = id3.fit(labelled.with_columns(w=orders["delay"] + 0.5), "is_slow", weight="w")
    assert tree.target == "delay"
    assert_frame_equal(tree.rules(), expected.rules())
    refreshed = tree.refresh(orders, target=pl.col("delay") > 15, weight=weight)
    assert_frame_equal(refreshed.rules(), expected.rules())


def test_an_expression_that_could_be_mistaken_for_its_input_warns(labelled):
    with pytest.warns(id3.ID3Warning, match="name of its input 'is_slow'.*alias"):
        id3.fit(labelled, ~pl.col("is_slow"))


@pytest.mark.parametrize(
    ("target", "error", "message"),
    [
        (pl.col("minutes") > 15, id3.MissingColumnError, "'minutes'"),
        (pl.sum_horizontal(cs.numeric(), "delay") > 15, id3.OptionError, "selector"),
        (pl.lit(1), id3.OptionError, "at least one column"),
        (pl.concat_list("delay").alias("delays"), id3.ID3Error, "unsupported dtype"),
        (3, id3.OptionError, "column name"),
    ],
    ids=["missing", "selector", "constant", "list", "number"],
)
def test_an_invalid_expression_is_rejected(orders, target, error, message):
    with pytest.raises(error, match=message):
        id3.fit(orders, target)
