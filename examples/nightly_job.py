"""Check a published tree for drift, then refresh its counts or replace it with a better one.

    python examples/nightly_job.py orders late published [--accept 2027-01-07]

`orders` has one Parquet file for each day, with names that sort by date. A day's name is its batch
id, so no row is counted twice, and a file that arrives late is still checked and counted. A day
that raises a drift alarm stops the job, until its file is repaired or a person passes its name to
`--accept`. To adopt a lasting change, start a new output directory from the days after it.
"""

import argparse
import sys
from pathlib import Path

import duckdb
import polars as pl

import id3_polars as id3

MIN_Z_SCORE = 3  # high, because the test is repeated every night


def find_alarms(tree: id3.Tree, days: list[Path]) -> list[str]:
    """Check each day alone, so that good days do not dilute a corrupt one."""
    return [f"{day.stem}: {alarm}" for day in days for alarm in tree.drift(day).alarms()]


def add_days(tree: id3.Tree, days: list[Path]) -> id3.Tree:
    for day in days:
        tree = tree.refresh(day, add=True, batch_id=day.stem)
    return tree


def recount_days(tree: id3.Tree, days: list[Path]) -> id3.Tree:
    """Replace the counts of a newly fitted tree, so that it records the id of each day."""
    return add_days(tree.refresh(days[0], batch_id=days[0].stem), days[1:])


def is_significantly_better(candidate: id3.Tree, tree: id3.Tree, test_path: Path) -> bool:
    """Apply McNemar's test to the rows that exactly one of the trees classifies correctly."""
    candidate_correct = pl.col(tree.target) == candidate.to_expr()
    tree_correct = pl.col(tree.target) == tree.to_expr()
    counts = id3.scan(test_path).select(
        gained=(candidate_correct & ~tree_correct).sum(),
        lost=(tree_correct & ~candidate_correct).sum(),
    )
    gained, lost = counts.collect().row(0)
    return gained - lost > MIN_Z_SCORE * (gained + lost) ** 0.5


def update_tree(
    tree: id3.Tree, days: list[Path], new_days: list[Path], output_directory: Path
) -> id3.Tree:
    """Return a new tree if it is better on the last day, or else `tree` with `new_days` added."""
    last_day = days[-1]
    candidate = id3.fit(days[:-1], tree.target)  # neither tree has seen the last day
    if is_significantly_better(candidate, tree, last_day):
        changes = id3.diff(tree, candidate, on=last_day)
        changes.write_parquet(output_directory / "changes.parquet")
        changed_rows = changes.filter(pl.col("change") != "removed")["rows_changed"].sum()
        print(f"Replaced: {changes.height} rules differ, and {changed_rows} predictions change")
        return recount_days(candidate, days)
    print("Refreshed: every rule keeps its id")
    return add_days(tree, new_days)


def publish_tree(tree: id3.Tree, output_directory: Path) -> None:
    with duckdb.connect(output_directory / "warehouse.duckdb") as warehouse:
        warehouse.register("new_rules", tree.rules("long"))
        warehouse.execute("CREATE OR REPLACE TABLE rules AS FROM new_rules")
    (output_directory / "prediction.sql").write_text(tree.to_sql("duckdb"), encoding="utf-8")
    (output_directory / "tree.html").write_text(tree.to_html(), encoding="utf-8")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("input_directory", type=Path)
    parser.add_argument("target")
    parser.add_argument("output_directory", type=Path)
    parser.add_argument("--accept", nargs="+", default=[], metavar="DAY", help="ignore its alarms")
    arguments = parser.parse_args()

    days = sorted(arguments.input_directory.glob("*.parquet"))
    model_directory = arguments.output_directory / "models"
    model_directory.mkdir(parents=True, exist_ok=True)
    # Each model is named after its last day. A repeated night starts from the model before it.
    models = sorted(path for path in model_directory.glob("*.parquet") if path.name < days[-1].name)
    if models:
        tree = id3.load(models[-1])
        new_days = [day for day in days if day.stem not in tree.batch_ids]
        unaccepted_days = [day for day in new_days if day.stem not in arguments.accept]
        if alarms := find_alarms(tree, unaccepted_days):
            sys.exit("\n".join(["Nothing was published. Repair or --accept these days:", *alarms]))
        tree = update_tree(tree, days, new_days, arguments.output_directory)
    else:
        tree = recount_days(id3.fit(days, arguments.target), days)
    publish_tree(tree, arguments.output_directory)
    # Saving comes last, so that the next run repeats the work of a failed one.
    tree.save(model_directory / days[-1].name)


if __name__ == "__main__":
    main()
