"""The flags that choose the learner give the library's trees."""

import pytest
from click.testing import CliRunner
from polars.testing import assert_frame_equal

import id3_polars as id3
from id3_polars.cli.commands import command_group
from tests.tables import make_orders


@pytest.mark.parametrize(
    ("flags", "options"),
    [
        ("", {}),
        ("--no-prune", {"prune": False}),
        ("--prune", {"prune": True}),
        ("--confidence 0.05 --group-values", {"prune": 0.05, "group_values": True}),
        ("--no-group-values", {"group_values": False}),
        ("--max-leaves 4", {"max_leaves": 4}),
        ("--class-weight yes=4 --class-weight no=0.5", {"class_weight": {"yes": 4, "no": 0.5}}),
        ("--class-weight balanced", {"class_weight": "balanced"}),
        (
            "--positive-class yes --monotone kg=-1 --monotone items=1",
            {"positive_class": "yes", "monotone": {"kg": -1, "items": 1}},
        ),
        ("--first-split gift --first-split mode", {"first_splits": ["gift", "mode"]}),
        (
            "--thresholds kg=25,60.5 --thresholds items=9.5,30",
            {"thresholds": {"kg": [25, 60.5], "items": [9.5, 30]}},
        ),
    ],
)
def test_each_flag_sets_its_option(tmp_path, flags, options):
    make_orders(400).write_parquet(path := tmp_path / "orders.parquet")
    model = tmp_path / "model.parquet"
    arguments = ["fit", str(path), "-t", "late", "--save", str(model), *flags.split()]
    assert CliRunner().invoke(command_group, arguments).exit_code == 0
    assert_frame_equal(id3.load(model).rules(), id3.fit(path, "late", **options).rules())


@pytest.mark.parametrize(
    "flags", ["--monotone kg", "--monotone kg=up", "--thresholds 1,2", "--thresholds kg=1,,2"]
)
def test_a_malformed_constraint_is_refused(flags):
    result = CliRunner().invoke(
        command_group, ["fit", "orders.parquet", "-t", "late", *flags.split()]
    )
    assert result.exit_code == 2
    assert "write it as COLUMN=" in result.output
