"""The flags `--weight`, `--frequency` and `--target` give the results of the library."""

import polars as pl
from polars.testing import assert_frame_equal

import id3_polars as id3
from tests.cli.helpers import run_cli
from tests.tables import make_orders


def test_weight_frequency_and_target_reach_every_command():
    table = make_orders(200).with_columns(w=pl.col("items") / 7 + 0.1, n=pl.col("items") % 3)
    table.write_parquet("train.parquet")
    table.rename({"late": "outcome"}).write_parquet("new.parquet")
    weights = {"weight": "w", "frequency": "n"}
    flags = "--weight w --frequency n"
    tree = id3.fit(table, "late", max_depth=2, **weights)

    run_cli(f"fit train.parquet -t late --max-depth 2 {flags} --save tree.parquet")
    assert_frame_equal(id3.load("tree.parquet").rules(), tree.rules())
    run_cli(f"drift tree.parquet new.parquet {flags} --check")

    arguments = f"tree.parquet new.parquet --target outcome {flags}"
    assert str(tree.evaluate(table, **weights)) in run_cli(f"evaluate {arguments}").stdout
    for command in ("refresh", "simplify"):
        run_cli(f"{command} {arguments} --save {command}.parquet")
        expected = getattr(tree, command)(table, **weights)
        assert_frame_equal(id3.load(f"{command}.parquet").rules(), expected.rules())
    report = run_cli(f"export tree.parquet html new.parquet --target outcome {flags}").stdout
    assert report.strip() == tree.to_html(table, **weights).strip()
