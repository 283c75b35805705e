"""Reading rule tables that are unedited, edited, invalid, or converted by a spreadsheet."""

import pickle
from datetime import date

import polars as pl
import pytest
import xlsxwriter
from hypothesis import given
from hypothesis import strategies as st
from polars.testing import assert_frame_equal, assert_series_equal

import id3_polars as id3
from tests.export.sql.cases import CASES, fit_case
from tests.rules.rule_tables import LONG_COLUMNS, SCHEMA, build_long_table, list_rules
from tests.tables import generate_tables, get_column_options, make_orders

# Most tables here are partial on purpose. test_gaps.py covers this warning.
pytestmark = pytest.mark.filterwarnings("ignore:no rule matches")


def read_csv_rules(tmp_path, text, schema=SCHEMA):
    (path := tmp_path / "rules.csv").write_text(text)
    return id3.read_rules(path, schema)


def assert_same_scores(rules, tree, rows):
    assert_frame_equal(rules.apply(rows).collect(), tree.apply(rows).collect())


@pytest.fixture(scope="module")
def tree():
    return id3.fit(make_orders(400), "late", prune=False, max_depth=3)


@pytest.mark.filterwarnings("error")
@given(generate_tables(weights=["whole", "fractional"]), st.booleans())
def test_an_unedited_table_equals_its_tree(table, group_values):
    tree = id3.fit(
        table.head(30), "y", group_values=group_values, prune=False, **get_column_options(table)
    )
    for layout, schema in [("long", tree.schema), ("nested", tree.schema), ("long", tree)]:
        rules = id3.read_rules(tree.rules(layout), schema)
        assert_same_scores(rules, tree, table)
        assert_frame_equal(rules.rules(layout), tree.rules(layout), check_dtypes=False)
        assert id3.diff(tree, rules).is_empty()


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", CASES)
def test_every_dtype_and_special_text_round_trips(name, tmp_path):
    tree = fit_case(name)
    rows = CASES[name][1]
    for table, schema in [(tree.rules(), tree.schema), (tree.rules("long"), tree)]:
        rules = id3.read_rules(table, schema)
        assert_same_scores(rules, tree, rows)
    reloaded = pickle.loads(pickle.dumps(rules))
    assert_same_scores(reloaded, tree, rows)
    assert_frame_equal(reloaded.rules(), rules.rules())


@pytest.mark.parametrize("extension", ["csv", "xlsx", "ndjson"])
@pytest.mark.parametrize("name", [name for name in CASES if name.endswith(("null", "names"))])
def test_every_dtype_round_trips_through_a_file(name, extension, tmp_path):
    tree = fit_case(name)
    path = tmp_path / f"rules.{extension}"
    id3.write_rules(tree.rules(), path)
    assert_same_scores(id3.read_rules(path, tree.schema), tree, CASES[name][1])


def test_a_workbook_edited_by_hand(tmp_path):
    with xlsxwriter.Workbook(
        path := tmp_path / "rules.xlsx", {"strings_to_formulas": False}
    ) as book:
        book.add_worksheet("notes")
        sheet = book.add_worksheet("rules")
        date_format = book.add_format({"num_format": "dd/mm/yyyy"})
        rows = [
            LONG_COLUMNS,
            [1, "kg", ">", 0.123456789012345, True],
            [2, "items", "<=", 5, "FALSE"],
            [3, "gift", "==", True, 1],
            [],
            [4, "port", "<>", 12, False],
            [5, "sent", ">", None, True],
        ]
        for index, row in enumerate(rows):
            sheet.write_row(index, 0, row)
        sheet.write_datetime(6, 3, date(2026, 2, 1), date_format)
    rules = id3.read_rules(path, SCHEMA | {"late": pl.Boolean}, sheet="rules")
    assert list_rules(rules) == [
        ("kg > 0.123456789012345", True),
        ("items <= 5", False),
        ("gift = true", True),
        ("port != 12", False),
        ("sent > 2026-02-01", True),
    ]


def test_classes_and_categories_keep_their_spaces_in_csv(tmp_path):
    table = pl.DataFrame({"job": [" Sales", " Tech"], "pay": [" <=50K", " >50K"]})
    tree = id3.fit(table, "pay")
    rules = read_csv_rules(tmp_path, tree.rules("long", fallbacks=False).write_csv(), tree.schema)
    assert_same_scores(rules, tree, table)


SPECIAL_TEXTS = ["'=1", "=1", "''-x", "'-", "-5", "@", "\t", "\tx", "'\t", " ", "b ", "007", "7"]


@pytest.mark.parametrize("extension", ["parquet", "ndjson", "csv", "xlsx"])
@pytest.mark.parametrize("layout", ["long", "nested"])
def test_special_categories_and_classes_are_exact(layout, extension, tmp_path):
    classes = ["'=1", "=1", "a ", "\t", "'-", "01", "1"]
    if extension in ("parquet", "ndjson"):
        classes.append("a")
    class_column = [classes[index % len(classes)] for index in range(len(SPECIAL_TEXTS))]
    rows = pl.DataFrame({"'=x": SPECIAL_TEXTS, "=x": "constant", "y": class_column})
    tree = id3.fit(pl.concat([rows] * 2), "y", prune=False)
    path = tmp_path / f"rules.{extension}"
    for fallbacks in (True, False):
        id3.write_rules(tree.rules(layout, fallbacks=fallbacks), path)
        for schema in (tree.schema, tree):
            assert id3.read_rules(path, schema).predict(rows).to_list() == class_column


@pytest.mark.parametrize("extension", ["parquet", "ndjson"])
def test_text_in_new_rules_is_exact_outside_spreadsheets(extension, tmp_path):
    rows = [(str(index), "port", "=", text, text) for index, text in enumerate(SPECIAL_TEXTS)]
    path = tmp_path / f"rules.{extension}"
    id3.write_rules(build_long_table(*rows), path)
    assert id3.read_rules(path, SCHEMA).predict({"port": SPECIAL_TEXTS}).to_list() == SPECIAL_TEXTS


def test_a_tab_in_a_new_rule_round_trips_through_csv(tmp_path):
    id3.write_rules(build_long_table((None, "port", "=", "\t", "yes")), tmp_path / "rules.csv")
    rules = id3.read_rules(tmp_path / "rules.csv", SCHEMA)
    assert rules.predict({"port": ["\t", "'", ""]}).to_list() == ["yes", None, None]


def test_thousands_of_rules():
    training = make_orders(12_000, noise=0.3)
    rows = make_orders(2_000, seed=1)
    tree = id3.fit(training, "late", prune=False)
    rules = id3.read_rules(tree.rules("long"), tree.schema)
    assert rules.n_rules > 4_096
    assert_same_scores(rules, tree, rows)
    with_hidden_rule = pl.concat(
        [tree.rules("long"), build_long_table((None, "kg", ">", "95", "yes"))], how="diagonal"
    )
    with pytest.warns(id3.ID3Warning, match=r"\(kg > 95.0\) is hidden by the rules above"):
        id3.read_rules(with_hidden_rule, tree.schema)


def test_a_changed_prediction(tree):
    table = tree.rules()
    rows = make_orders(300, seed=1)
    old_rule = table.sort("support").row(-1, named=True)
    new_class = {"yes": "no", "no": "yes"}[old_rule["prediction"]]
    is_edited = pl.col("rule_id") == old_rule["rule_id"]
    edit = pl.when(is_edited).then(pl.lit(new_class)).otherwise("prediction").alias("prediction")
    expected = tree.apply(rows).with_columns(edit).collect()["prediction"]
    for layout, schema in [("nested", tree.schema), ("long", tree)]:
        rules = id3.read_rules(tree.rules(layout).with_columns(edit), schema)
        assert_series_equal(rules.predict(rows), expected, check_names=False)
        (change,) = id3.diff(tree, rules).to_dicts()
        assert change["new_confidence"] == pytest.approx(1 - old_rule["confidence"])


def test_a_moved_threshold_makes_new_rules_without_the_old_statistics():
    tree = id3.fit(pl.DataFrame({"kg": [1.0, 3.0], "late": ["no", "yes"]}), "late")
    rules = id3.read_rules(
        tree.rules("long").with_columns(pl.col("value").replace("2.0", "5")), tree
    )
    assert rules.predict(pl.DataFrame({"kg": [5.0, 5.1]})).to_list() == ["no", "yes"]
    assert rules.rules(fallbacks=False)["rule", "support", "confidence"].rows() == [
        ("kg <= 5.0", None, None),
        ("kg > 5.0", None, None),
    ]
    assert sorted(id3.diff(tree, rules)["change"]) == ["added", "added", "removed", "removed"]


def test_the_rows_of_a_deleted_rule_get_null(tree):
    rows = make_orders(300, seed=1)
    deleted_id = tree.rules().sort("support")["rule_id"][-1]
    rules = id3.read_rules(tree.rules("long").filter(pl.col("rule_id") != deleted_id), tree.schema)
    scored = tree.apply(rows).collect()
    assert_series_equal(
        rules.predict(rows),
        scored["prediction"].set(scored["rule_id"] == deleted_id, None),
        check_names=False,
    )


@pytest.mark.parametrize("layout", ["long", "nested"])
def test_a_new_rule_at_the_top(tree, layout):
    if layout == "long":
        new = build_long_table(
            (None, "items", "=", "7", "check"), (None, "gift", "=", "TRUE", None)
        )
    else:
        equalities = [("items", "7"), ("gift", "true")]
        conditions = [{"feature": name, "op": "=", "values": [value]} for name, value in equalities]
        new = pl.DataFrame({"conditions": [conditions], "prediction": ["check"]})
    rows = make_orders(500, seed=1)
    rules = id3.read_rules(pl.concat([new, tree.rules(layout)], how="diagonal"), tree.schema)
    is_new = (rows["items"] == 7) & rows["gift"]
    assert is_new.any()
    assert_series_equal(
        rules.predict(rows), tree.predict(rows).set(is_new, "check"), check_names=False
    )


def test_grouping_of_rows_into_rules():
    kg = ("kg", ">", "5")
    port = ("port", "=", "oslo")
    one_rule = [("kg > 5.0 and port = oslo", "a")]
    two_rules = [("kg > 5.0", "a"), ("port = oslo", "a")]

    def read_rows(*rows):
        return list_rules(id3.read_rules(build_long_table(*rows), SCHEMA))

    assert read_rows(("mine", *kg, "a"), ("mine", *port, "a")) == one_rule
    assert read_rows((None, *kg, "a"), (None, *port, None)) == one_rule
    assert read_rows(("1", *kg, "a"), ("2", *port, "a")) == two_rules
    assert read_rows((None, *kg, "a"), (None, *port, "b"))[1] == ("port = oslo", "b")
    assert read_rows((None, *kg, "a"), (None, None, None, None, "a"))[1] == ("always", "a")
    with pytest.warns(id3.ID3Warning, match="rows 1 to 2 .* are one rule"):
        assert read_rows((None, *kg, "a"), (None, *port, "a")) == one_rule
    with pytest.raises(id3.RuleTableError, match="could be one rule or several"):
        read_rows((None, *port, "a"), (None, "port", "=", "riga", "a"))
    with pytest.raises(id3.RuleTableError, match=r"row 3 .* 'x' is also in row 1"):
        read_rows(("x", *kg, "a"), ("y", *kg, "b"), ("x", *port, "a"))
    with pytest.raises(id3.RuleTableError, match=r"row 2 .* 'b' differs from 'a' in row 1"):
        read_rows(("x", *kg, "a"), ("x", *port, "b"))


@pytest.mark.parametrize(
    ("row", "message"),
    [
        (("prot", "=", "a", "x"), "'feature': 'prot' is not a feature. Did you mean 'port'"),
        ((None, "=", "a", "x"), "'feature': the empty cell is not a feature"),
        (("late", "=", "a", "x"), "'feature': 'late' is taken for the target"),
        (("kg", "=>", "5", "x"), "'op': '=>' is not an operator; write one of '=', '!=', '<'"),
        (("kg", "= or null", "5", "x"), "'op': '= or null' is not an operator"),
        (("kg", "between", "5", "x"), "'value': '5' is not a list; write it as in JSON"),
        (("kg", "between", "[1, 2, 3]", "x"), "'op': 'between' needs two bounds"),
        (("kg", "between", "[1, null]", "x"), "'op': 'between' needs two bounds"),
        (("port", "between", '["a", "b"]', "x"), "'op': 'between' needs numbers or times"),
        (("port", "< or null", "a", "x"), "'op': '< or null' needs numbers or times"),
        (("port", ">", "a", "x"), "'op': '>' needs numbers or times"),
        (("kg", ">", "heavy", "x"), "'value': 'heavy' does not fit 'kg'"),
        (("kg", ">", "NaN", "x"), "'value': 'NaN' does not fit 'kg'"),
        (("kg", ">", "1; DROP TABLE t", "x"), "'value': '1; DROP TABLE t' does not fit"),
        (("kg", ">", "=1+1", "x"), "'value': '=1+1' does not fit"),
        (("kg", ">", "1,234", "x"), "'value': '1,234' may mean 1234.0 or 1.234"),
        (("kg", ">", None, "x"), "'value': the empty cell needs one value"),
        (("kg", "is null", "5", "x"), "'value': '5' has no use"),
        (("items", "<=", "5.5", "x"), "'value': '5.5' does not fit 'items' (Int16)"),
        (("items", "in", "[1, 70000]", "x"), "'value': '70000' does not fit 'items'"),
        (("gift", "=", "maybe", "x"), "'value': 'maybe' does not fit 'gift'"),
        (
            ("sent", ">", "01/02/2026", "x"),
            "'value': '01/02/2026' may mean 2026-02-01 or 2026-01-02",
        ),
        (("size", "=", "xl", "x"), "'value': 'xl' does not fit 'size'"),
        (("port", "in", "oslo, riga", "x"), "'value': 'oslo, riga' is not a list"),
        (("port", "in", "[]", "x"), "'op': 'in' has an empty list"),
        (("port", "=", None, "x"), "'value': the empty cell needs a value"),
        (("port", "=", "oslo", None), "'prediction': the empty cell needs the class"),
    ],
)
def test_error_names_the_invalid_cell_and_its_row(row, message):
    with pytest.raises(id3.RuleTableError) as error:
        id3.read_rules(build_long_table(("a", "kg", "<=", "1", "x"), ("b", *row)), SCHEMA)
    assert f"row 2 below the header of the rule table, column {message}" in str(error.value)


def test_invalid_tables(tree, tmp_path):
    id3.read_rules(tree.rules(), tree).save(saved := tmp_path / "saved.parquet")
    for table, schema, message in [
        (saved, tree.schema, "open it with id3.load"),
        (tree.rules("wide"), tree.schema, "the wide layout cannot be read"),
        (tree.rules("long").clear(), tree.schema, "has no rules"),
        (tree.rules(), {**tree.schema, "late": pl.Int8}, r"does not fit 'late' \(Int8\)"),
        (tree.rules().with_columns(confidence=95), tree.schema, "'95' is not from 0 to 1"),
    ]:
        with pytest.raises(id3.RuleTableError, match=message):
            id3.read_rules(table, schema)


@pytest.mark.parametrize(
    ("schema", "message"),
    [("model.parquet", "pass tree.schema"), ({"late": "text"}, "must map names to Polars dtypes")],
)
def test_invalid_schemas(tree, schema, message):
    with pytest.raises(id3.OptionError, match=message):
        id3.read_rules(tree.rules(), schema)


def test_a_target_that_is_not_last(tree):
    schema = dict(reversed(tree.schema.items())) | {"tags": pl.List(pl.String)}
    assert list_rules(id3.read_rules(tree.rules(), schema, target="late")) == list_rules(tree)


def test_a_file_from_a_spreadsheet(tmp_path):
    rules = read_csv_rules(
        tmp_path,
        "\ufeffRule_id;Feature;Op;Value;Prediction;Confidence;Note\r\n"
        "a;items;'=;5.0;'-ve;0,75;checked\r\n"
        "a;Gift;=;TRUE;'-ve;0,75;\r\n"
        ";;;;;;\r\n"
        "b;kg;<=;1,234;'=x;n/a;\r\n"
        "b;port;=;'@home ;'=x;;\r\n"
        "c;sent;>;31.01.2026;ok;;\r\n"
        'c;port;NOT IN;"[""007"", null]";ok;;\r\n'
        "d;port;=;7;ok;;\r\n",
    )
    assert list_rules(rules) == [
        ("items = 5 and gift = true", "-ve"),
        ("kg <= 1.234 and port = '@home'", "=x"),
        ("sent > 2026-01-31 and port not in {null, 007}", "ok"),
        ("port = 007", "ok"),
    ]
    assert rules.rules()["confidence"].to_list() == [0.75, None, None, None]


def test_a_model_restores_its_categories_and_warns_of_unknown_ones():
    tree = id3.fit(pl.DataFrame({"zip": ["0150", "true"], "y": ["01", "False"]}), "y")
    table = build_long_table(("a", "zip", "=", "150", "1.0"), ("b", "zip", "=", "TRUE", "FALSE"))
    assert list_rules(id3.read_rules(table, tree)) == [
        ("zip = 0150", "01"),
        ("zip = true", "False"),
    ]
    with pytest.warns(id3.ID3Warning, match="'0151' for 'zip', which the model never saw"):
        id3.read_rules(build_long_table(("a", "zip", "=", "0151", "01")), tree)


def test_case_variants_and_edited_descriptions_warn(tree):
    with pytest.warns(id3.ID3Warning, match="'No', 'no' differ only in letter case"):
        id3.read_rules(
            build_long_table(("a", "kg", ">", "1", "no"), ("b", "kg", ">", "0", "No")), SCHEMA
        )
    with pytest.warns(id3.ID3Warning, match="The column 'rule' is not read"):
        id3.read_rules(tree.rules().with_columns(rule=pl.col("rule") + " and kg > 1"), tree)


@pytest.mark.parametrize(
    ("above", "rule", "reason"),
    [
        ([("kg", ">", "5")], [("kg", ">", "7"), ("gift", "=", "true")], "is hidden by row 1"),
        ([("items", "<=", "5")], [("items", "in", "[2, 5]")], "is hidden by row 1"),
        ([("port", "!=", "oslo")], [("port", "is null", None)], "is hidden by row 1"),
        ([(None, None, None)], [("port", "=", "oslo")], "is hidden by row 1"),
        ([(None, None, None)], [(None, None, None)], "is hidden by row 1"),
        ([("kg", ">", "5"), ("kg", "<=", "5")], [("kg", ">", "2")], "hidden by the rules above"),
        ([("gift", "=", "true")], [("kg", ">", "7"), ("kg", "<=", "7")], "contradict each other"),
        ([("kg", ">", "5"), ("kg", "<=", "5")], [(None, None, None)], None),
        ([("items", "<=", "5")], [("items", "in", "[2, 6]")], None),
        ([("port", "in", '["a", null]')], [("port", "!=", "b")], None),
    ],
)
def test_unreachable_rules(above, rule, reason):
    rows = [(str(index), *condition, "a") for index, condition in enumerate(above)]
    table = build_long_table(*rows, *(("last", *condition, "b") for condition in rule))
    if reason is None:
        assert id3.read_rules(table, SCHEMA).n_rules == len(above) + 1
    else:
        with pytest.warns(id3.ID3Warning, match=f"1 rule never .* row {len(above) + 1} .*{reason}"):
            assert id3.read_rules(table, SCHEMA).rules()["rule_id"].is_unique().all()


def test_a_timestamp_at_midnight_is_read_as_a_date():
    rules = id3.read_rules(
        build_long_table(("a", "sent", "<=", "2026-01-31 00:00:00", "x")), SCHEMA
    )
    days = pl.DataFrame({"sent": [date(2026, 1, 31), date(2026, 2, 1)]})
    assert rules.predict(days).to_list() == ["x", None]


def test_segments_are_a_rule_table():
    table = make_orders(3_000)
    segments = id3.segments(table, "late", "yes", top=3)
    rules = id3.read_rules(segments, table.schema)
    columns = ["rule_id", "rule", "support"]
    assert_frame_equal(rules.rules()[columns], segments[columns])
    first = rules.evaluate(table).rules.row(0, named=True)
    assert (first["support"], first["accuracy"]) == segments["support", "rate"].row(0)
