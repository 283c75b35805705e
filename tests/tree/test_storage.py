import json
import pickle
import resource
from contextlib import suppress
from datetime import date, datetime
from pathlib import Path

import duckdb
import polars as pl
import pytest
from polars.testing import assert_frame_equal, assert_series_equal

import id3_polars as id3
from id3_polars._tree import file_format, serialization
from tests.tables import make_orders

FIXTURES = Path(__file__).parents[1] / "fixtures"


@pytest.fixture
def model_path(tmp_path, weather):
    id3.fit(weather, "play").save(tmp_path / "model.parquet")
    return tmp_path / "model.parquet"


def describe_tree(tree):
    attributes = (tree.schema, tree.features, tree.options, tree.identifiers, tree.null_targets)
    return (*attributes, tree.nodes().schema, tree.nodes().rows(), tree.rules().rows())


@pytest.mark.filterwarnings("ignore::id3_polars.ID3Warning")
@pytest.mark.parametrize("max_depth", [0, None])
@pytest.mark.parametrize(
    "dtype", [pl.Enum(["yes", "no"]), pl.Categorical, pl.Categorical(pl.Categories("late"))]
)
def test_a_tree_survives_saving_and_pickling(tmp_path, dtype, max_depth):
    index = pl.int_range(pl.len())
    table = make_orders(200).with_columns(
        pl.when(index > 0).then("late").cast(dtype), id=index.cast(pl.String)
    )
    tree = id3.fit(table, "late", weight=pl.lit(0.5), group_values=True, max_depth=max_depth)
    tree.save(tmp_path / "model.parquet")
    for copy in (id3.load(tmp_path / "model.parquet"), pickle.loads(pickle.dumps(tree))):
        assert describe_tree(copy) == describe_tree(tree)
        assert_series_equal(copy.predict(table), tree.predict(table))


def test_format_version_1_opens():
    tree = id3.load(FIXTURES / "model-v1.parquet")
    assert tree.rules("wide").write_csv() == (FIXTURES / "model-v1-rules.csv").read_text()
    assert tree.options["min_samples_leaf"] == 2
    row = pl.DataFrame({"port": ["oslo"], "kg": [9.0], "sent": [date(2026, 1, 1)]})
    expected = pl.Series(["sea"], dtype=pl.Enum(["sea", "road", "air", "held"]))
    assert_series_equal(tree.predict(row), expected, check_names=False)


@pytest.mark.parametrize("name", ["model-v2", "rule-set-v2"])
def test_format_version_2_opens(name):
    model = id3.load(FIXTURES / f"{name}.parquet")
    assert model.rules("wide").write_csv() == (FIXTURES / f"{name}-rules.csv").read_text()
    rows = {"host": ["h3", "h7", "new"], "kg": [9.0, 1.0, 1.0]}
    assert model.predict(rows).to_list() == [True, True, False]
    unseen = model.drift(rows, weight=pl.lit(1)).unseen
    assert unseen["nulls_in_training", "examples"].rows() == [(False, ["new"]), (True, [])]


VERSION_3_ROWS = pl.DataFrame(
    {"income": [None, 90, 90], "ts": [datetime(2027, 1, 1, hour) for hour in (12, 3, 12)]}
)


@pytest.mark.parametrize("name", ["model-v3", "rule-set-v3"])
def test_format_version_3_opens(name):
    model = id3.load(FIXTURES / f"{name}.parquet")
    assert model.rules("wide").write_csv() == (FIXTURES / f"{name}-rules.csv").read_text()
    scored = model.apply(VERSION_3_ROWS).collect()
    assert scored["prediction"].to_list() == ["bad", "good", "good"]
    # The probabilities depend on the stored mean weight, and on `positive_class`.
    expected = [0.991258, 0.434158, 0.002416]
    assert scored["probability"].to_list() == pytest.approx(expected, abs=1e-6)
    assert model.batch_ids == ("2026-02-10",)
    features = model.drift(VERSION_3_ROWS, weight=pl.lit(1)).features
    assert features["feature"].to_list() == ["income", "ts.hour"]
    assert features["train_null_share"].to_list() == pytest.approx([0.144, 0], abs=1e-3)


def test_format_version_3_has_constraints_and_extra_columns():
    assert id3.load(FIXTURES / "model-v3.parquet").options["monotone"] == {"income": -1}
    scored = id3.load(FIXTURES / "rule-set-v3.parquet").apply(VERSION_3_ROWS).collect()
    expected = [("R1", "high risk"), ("R2", None), ("R3", None)]
    assert scored["rule_name", "reason"].rows() == expected


def test_other_engines_can_read_it(model_path):
    branches = duckdb.sql(
        f"SELECT feature_name, op, values, prediction FROM '{model_path}' WHERE node = 1"
    )
    assert branches.fetchall() == [("outlook", "in", ["overcast"], "yes")]


def rewrite_file(path, change=lambda table: table, **header):
    metadata = pl.read_parquet_metadata(path)
    del metadata["ARROW:schema"]
    metadata["id3_polars"] = json.dumps(json.loads(metadata["id3_polars"]) | header)
    change(pl.read_parquet(path.read_bytes())).write_parquet(path, metadata=metadata)


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda path: path.write_bytes(path.read_bytes()[:-30]), "truncated"),
        (lambda path: path.write_bytes(b""), "truncated"),
        (lambda path: path.write_bytes(pickle.dumps("tree")), "not a saved model"),
        (lambda path: pl.DataFrame({"a": [1]}).write_parquet(path), "not a model"),
        (lambda path: rewrite_file(path, features=[]), "inconsistent"),
        (lambda path: rewrite_file(path, lambda table: table.head(-1)), "inconsistent"),
        (lambda path: rewrite_file(path, lambda table: table.drop("codes")), "inconsistent"),
        (
            lambda path: rewrite_file(path, lambda t: t.with_columns(prediction=pl.lit("no"))),
            "inconsistent",
        ),
        (lambda path: path.unlink(), "No such file"),
    ],
)
@pytest.mark.parametrize("version", [1, file_format.FORMAT_VERSION])
def test_a_bad_file_is_refused(model_path, version, damage, cause):
    if version == 1:
        model_path.write_bytes((FIXTURES / "weather-v1.parquet").read_bytes())
    damage(model_path)
    with pytest.raises(id3.ModelFileError, match=f"model.parquet.*{cause}"):
        id3.load(model_path)


def test_a_newer_file_asks_for_an_upgrade(model_path, weather, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(file_format, "FORMAT_VERSION", 4)
        id3.fit(weather, "play").save(model_path)
    with pytest.raises(id3.ModelFileError, match=r"format 4.*upgrade"):
        id3.load(model_path)


def test_version_1_gives_the_same_tree_and_saves_as_the_current_version(model_path, weather):
    id3.load(FIXTURES / "weather-v1.parquet").save(model_path)
    assert json.loads(pl.read_parquet_metadata(model_path)["id3_polars"])["format_version"] == 3
    assert_frame_equal(id3.load(model_path).nodes(), id3.fit(weather, "play").nodes())


@pytest.mark.parametrize("version", [1, file_format.FORMAT_VERSION])
def test_any_flipped_byte_is_refused_or_harmless(model_path, version, capfd):
    content = (FIXTURES / "weather-v1.parquet" if version == 1 else model_path).read_bytes()

    def read_contents(content):
        model = serialization.deserialize_tree(content, "model")
        values = [(feature.name, feature.values.to_list()) for feature in model.features]
        return model.shape.rows(), model.counts.rows(), model.classes.to_list(), values

    expected = read_contents(content)
    harmless_count = 0
    for offset in range(len(content)):
        damaged = bytearray(content)
        damaged[offset] ^= 0xFF
        with suppress(id3.ModelFileError):
            assert read_contents(bytes(damaged)) == expected
            harmless_count += 1
    assert version == 1 or not harmless_count
    assert not capfd.readouterr().err


def test_a_full_disk_leaves_the_old_file_intact(model_path):
    tree = id3.fit(make_orders(50), "late")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (500, limits[1]))
    try:
        with pytest.raises(id3.ID3Error, match=r"cannot write .*model\.parquet"):
            tree.save(model_path)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert id3.load(model_path).target == "play"
    assert list(model_path.parent.iterdir()) == [model_path]


def test_saving_again_keeps_links_and_permissions(model_path):
    model_path.chmod(0o600)
    (link := model_path.with_name("latest.parquet")).symlink_to(model_path)
    id3.fit(make_orders(50), "late").save(link)
    assert (id3.load(model_path).target, model_path.stat().st_mode & 0o777) == ("late", 0o600)
