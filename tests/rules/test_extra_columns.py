"""Rule names and other columns that a user adds to a rule table."""

import pickle
import sqlite3
from contextlib import closing

import duckdb
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import id3_polars as id3

SCHEMA = {"age": pl.Int64, "city": pl.String, "decision": pl.String}
ROWS = pl.DataFrame(
    {"age": [17, 30, 70], "city": ["oslo", "riga", "oslo"], "decision": ["no", "yes", "no"]}
)
REASONS = ['=1+1 o\'clock \\ "é"', "007", None]
TABLE = pl.DataFrame(
    {
        "rule_id": ["KO-01", "KO-01", "OK-01", None],
        "feature": ["age", "city", "age", None],
        "op": ["<", "=", "<", None],
        "value": ["18", "oslo", "65", None],
        "prediction": ["no", "no", "yes", "no"],
        "Reason Code": [None, *REASONS],
    }
)
EXPECTED = pl.DataFrame({"rule_name": ["KO-01", "OK-01", None], "Reason Code": REASONS})


def assert_extra_columns(table):
    assert_frame_equal(table[table.columns[-2:]], EXPECTED)


@pytest.fixture(scope="module")
def rules():
    return id3.read_rules(TABLE, SCHEMA)


def test_every_table_has_the_extra_columns(rules):
    assert_extra_columns(rules.rules())
    assert_extra_columns(rules.rules("wide"))
    assert_extra_columns(rules.rules("long").slice(1))
    assert_extra_columns(rules.apply(ROWS).collect())
    assert_extra_columns(rules.explain(ROWS).filter(step=0))
    assert "1. [KO-01] age < 18 and city = oslo → no" in str(rules)


def test_extra_columns_are_saved_pickled_and_refreshed(rules, tmp_path):
    rules.save(tmp_path / "model.parquet")
    assert_extra_columns(id3.load(tmp_path / "model.parquet").rules())
    assert_extra_columns(pickle.loads(pickle.dumps(rules)).rules())
    assert_extra_columns(rules.refresh(ROWS).rules())


@pytest.mark.parametrize("layout", ["long", "nested"])
@pytest.mark.parametrize("extension", ["csv", "xlsx", "parquet", "ndjson"])
def test_extra_columns_survive_a_file(rules, tmp_path, layout, extension):
    path = tmp_path / f"rules.{extension}"
    id3.write_rules(rules.rules(layout), path)
    assert_frame_equal(id3.read_rules(path, SCHEMA).rules(), rules.rules())


@pytest.mark.parametrize("name", EXPECTED.columns)
def test_sql_returns_an_extra_column(rules, name):
    expected = EXPECTED[[name]].rows()
    assert duckdb.from_arrow(ROWS).select(rules.to_sql(output=name)).fetchall() == expected
    with closing(sqlite3.connect(":memory:")) as connection:
        connection.execute("CREATE TABLE applicants (age, city, decision)")
        connection.executemany("INSERT INTO applicants VALUES (?, ?, ?)", ROWS.rows())
        query = f"SELECT {rules.to_sql('sqlite', output=name)} FROM applicants"
        assert connection.execute(query).fetchall() == expected


def test_an_unknown_output_lists_the_extra_columns(rules):
    with pytest.raises(id3.OptionError, match="'Reason Code', not 'reason'"):
        rules.to_sql(output="reason")


def test_rule_name_groups_rows_without_an_id(rules):
    named = TABLE.rename({"rule_id": "Rule Name"})
    assert_frame_equal(id3.read_rules(named, SCHEMA).rules(), rules.rules())
    named[1, "Rule Name"] = None
    named[1, "prediction"] = None
    assert_frame_equal(id3.read_rules(named, SCHEMA).rules(), rules.rules())


def test_numbers_become_text_and_unmatched_rows_get_null():
    table = TABLE.head(2).with_columns(code=101)
    with pytest.warns(UserWarning, match="no rule matches"):
        rules = id3.read_rules(table, SCHEMA)
    assert rules.apply(ROWS).collect()["code"].to_list() == ["101", None, None]


def test_a_dropped_duplicate_keeps_the_columns_aligned():
    duplicate = TABLE.head(2).with_columns(rule_id=pl.lit("KO-02"))
    with pytest.warns(UserWarning, match="never decides"):
        rules = id3.read_rules(pl.concat([TABLE[:2], duplicate, TABLE[2:]]), SCHEMA)
    assert_extra_columns(rules.rules())


def test_library_columns_are_not_extra_columns(weather):
    rows = pl.concat([weather] * 20)
    tree = id3.fit(rows, "play", positive_class="no")
    for table in (tree.rules(), tree.rules("long"), id3.segments(rows, "play", value="yes", top=1)):
        rules = id3.read_rules(table, rows.schema)
        assert rules.explain(weather).columns[-1] == "rule_id"


def test_apply_overwrites_no_column(rules):
    with pytest.warns(UserWarning, match="'rule_name_'"):
        scored = rules.apply(ROWS.with_columns(rule_name=0)).collect()
    assert scored["rule_name_"].to_list() == EXPECTED["rule_name"].to_list()
    assert rules.apply(ROWS, prefix="p_").collect().columns[-1] == "p_Reason Code"


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("age", "'age'.*a feature or the target"),
        ("Probability", "'Probability'.*an output"),
        ("step", "'step'.*an output"),
        ("reason_code", "'Reason Code' and 'reason_code'"),
    ],
)
def test_a_name_clash_is_an_error(name, message):
    with pytest.raises(id3.RuleTableError, match=message):
        id3.read_rules(TABLE.with_columns(pl.lit("x").alias(name)), SCHEMA)


def test_two_texts_in_one_rule_are_an_error():
    table = TABLE.with_columns(action=pl.Series(["refer", "decline", None, None]))
    with pytest.raises(id3.RuleTableError, match=r"row 2 .*'action': 'decline' differs"):
        id3.read_rules(table, SCHEMA)


@pytest.mark.parametrize("row_index", [0, 1])
def test_a_name_in_only_some_rows_of_a_rule_is_an_error(rules, row_index):
    table = rules.rules("long").drop("rule_name")
    table[row_index, "rule_id"] = "KO-01"
    with pytest.raises(id3.RuleTableError, match="'KO-01' replaces the id in only some rows"):
        id3.read_rules(table, SCHEMA)


@pytest.mark.parametrize("layout", ["long", "nested"])
def test_a_users_rate_column_is_kept(weather, layout):
    tree = id3.fit(weather, "play")
    table = tree.rules(layout).with_columns(rate=pl.lit("4.5%"))
    for schema in (tree, tree.schema):
        rules = id3.read_rules(table, schema)
        rules = id3.read_rules(rules.rules(layout), schema)
        assert set(rules.apply(weather).collect()["rate"]) == {"4.5%"}


@pytest.mark.parametrize("layout", ["long", "nested"])
def test_the_rate_of_the_positive_class_is_not_an_extra_column(weather, layout):
    tree = id3.fit(weather, "play", positive_class="no")
    for schema in (tree, tree.schema):
        assert "rate" not in id3.read_rules(tree.rules(layout), schema).apply(weather).collect()
    table = tree.rules(layout).drop("rate").with_columns(rate=pl.lit("4.5%"))
    with pytest.raises(id3.RuleTableError, match=r"'rate'.*positive_class.*rename"):
        id3.read_rules(table, tree)


@pytest.mark.parametrize("new_action", ["decline", None])
def test_diff_reports_an_edited_extra_column(weather, new_action):
    tree = id3.fit(weather, "play")
    table = tree.rules().with_columns(reason=pl.lit("weather"), action=pl.lit("accept"))
    old = id3.read_rules(table, tree)
    table[0, "action"] = new_action
    new = id3.read_rules(table.select("action", pl.exclude("action")), tree)
    assert id3.diff(old, new)["change", "rule"].rows() == [("changed", "outlook = overcast")]
    assert id3.diff(new, new).is_empty()
    assert id3.diff(tree, new).is_empty()
