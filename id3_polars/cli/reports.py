"""The results of `evaluate`, `drift` and `diff`: as text or JSON, and as an exit status."""

import click
import polars as pl

import id3_polars as id3
from id3_polars._core.errors import OptionError
from id3_polars.cli.output import print_json, print_table, print_text

_EXIT_CHECK_FAILED = 1


def print_changes(changes: pl.DataFrame, *, as_json: bool, with_table: bool, check: bool) -> None:
    """Print the result of `diff`. With `check`, exit with status 1 if it has any row."""
    change_counts = _count_changes(changes)
    if as_json:
        print_json({**change_counts, "changes": changes})
    else:
        if with_table and changes.height:
            print_table(changes.drop("rule_id", "fallback", pl.selectors.ends_with("_support")))
        print_text(_format_change_counts(change_counts))
    if check and changes.height:
        raise click.exceptions.Exit(_EXIT_CHECK_FAILED)


def _count_changes(changes: pl.DataFrame) -> dict[str, int | None]:
    """Count the rules with each kind of change, and the rows whose prediction changes."""
    change = changes["change"]
    kinds = ("added", "removed", "changed", "moved")
    changed_row_count = None
    if "rows_changed" in changes.columns:
        changed_row_count = int(changes["rows_changed"].filter(change != "removed").sum())
    return {
        **{kind: int((change == kind).sum()) for kind in kinds},
        "rows_changed": changed_row_count,
    }


def _format_change_counts(counts: dict[str, int | None]) -> str:
    kinds = ["added", "removed", "changed", *(["moved"] if counts["moved"] else [])]
    summary = ", ".join(f"{counts[kind]:,} {kind}" for kind in kinds)
    if counts["rows_changed"] is None:
        return summary
    return f"{summary}; predictions that differ: {counts['rows_changed']:,}"


def validate_minimums(minimums: dict[str, float | None], *, check: bool) -> None:
    """Reject flags with which a scheduled job would appear to check a model, but never fail."""
    given = {flag: minimum for flag, minimum in minimums.items() if minimum is not None}
    if check and not given:
        raise OptionError(f"--check has nothing to check; give {' or '.join(minimums)}")
    for flag, minimum in given.items():
        if not 0 <= minimum <= 1:
            raise OptionError(f"{flag} must be a proportion from 0 to 1, not {minimum:g}")
        if not check:
            raise OptionError(f"{flag} has no effect on the exit status alone; add --check")


def list_evaluation_alarms(
    report: id3.Evaluation, min_accuracy: float | None, min_auc: float | None
) -> list[str]:
    alarms = []
    if min_accuracy is not None and report.accuracy < min_accuracy:
        alarms.append(f"accuracy {report.accuracy:g} is below {min_accuracy:g}")
    if min_auc is not None and report.auc is None:
        alarms.append(
            "AUC is undefined; it needs a positive class, the rules' probabilities of it, "
            "and rows both in and outside it"
        )
    elif min_auc is not None and report.auc is not None and report.auc < min_auc:
        alarms.append(f"AUC {report.auc:g} is below {min_auc:g}")
    return alarms


def print_report(
    report: id3.Evaluation | id3.Drift, alarms: list[str], *, as_json: bool, check: bool
) -> None:
    """Print `report` and `alarms`. With `check`, exit with status 1 if there is an alarm."""
    if as_json:
        print_json({**report.to_dict(), "alarms": alarms})
    else:
        print_text(str(report))
        if alarms:
            print_text("".join(f"\nalarm: {alarm}" for alarm in alarms))
    if check and alarms:
        raise click.exceptions.Exit(_EXIT_CHECK_FAILED)
