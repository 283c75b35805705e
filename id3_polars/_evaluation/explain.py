"""Explanations: the conditions that each row met, and the statistics after each of them."""

import polars as pl

from id3_polars._core.dtypes import format_values
from id3_polars._core.errors import require_positive_integer, warn_user
from id3_polars._core.series import make_indices, scatter_nested_values, scatter_values
from id3_polars._rules.conditions import ConditionTable
from id3_polars._rules.formatting import truncate_value_lists
from id3_polars._rules.probabilities import ProbabilityEstimate
from id3_polars._rules.rule_list import DecisionPaths
from id3_polars._rules.statistics import RuleStatistics


def build_explanation(
    inputs: pl.DataFrame,
    numbers: pl.Series,
    paths: DecisionPaths,
    statistics: RuleStatistics,
    estimate: ProbabilityEstimate,
    *,
    support: pl.Series,
    max_classes: int | None,
) -> pl.DataFrame:
    """A row for each step of each row of `inputs`, whose rule numbers are `numbers`."""
    labels = _select_labels(statistics, max_classes)
    rows = pl.DataFrame({"row": make_indices(len(numbers)), "number": numbers})
    steps = rows.join(paths.table, on="number", how="left").sort("row", "step")
    conditions = _format_conditions(paths.conditions, steps["condition"])
    reached = steps["reached"]
    probabilities = pl.DataFrame(
        estimate.get_probabilities(label)[reached].alias(name)
        for label, name in zip(labels, format_values(statistics.classes)[labels], strict=True)
    )
    return steps.select(
        "row",
        step=pl.col("step").fill_null(0),
        feature=conditions["feature"],
        value=_format_cells(inputs, steps["row"], conditions["feature"]),
        condition=conditions["text"],
        prediction=statistics.table["prediction"][reached],
        confidence=statistics.table["confidence"][reached],
        support=support[reached],
        shares=probabilities.to_struct(),
    )


def _select_labels(statistics: RuleStatistics, max_classes: int | None) -> pl.Series:
    """The labels of the `max_classes` classes with the largest training counts, ascending."""
    class_count = len(statistics.classes)
    labels = make_indices(class_count)
    if max_classes is None:
        return labels
    require_positive_integer("max_classes", max_classes)
    if class_count <= max_classes:
        return labels
    warn_user(
        f"the target {statistics.target!r} has {class_count:,} classes, and `shares` lists only "
        f"the {max_classes:,} largest; pass max_classes=None to list all"
    )
    totals = statistics.class_totals
    counts = scatter_values(class_count, totals["label"], totals["count"], 0)
    return labels.filter(counts.rank("ordinal", descending=True) <= max_classes)


def _format_conditions(conditions: ConditionTable, indices: pl.Series) -> pl.DataFrame:
    """The `feature` and `text` of the condition at each index, with long value lists truncated."""
    distinct = indices.drop_nulls().unique()
    table = conditions.display_table["feature", "text"][distinct]
    texts = pl.Series([truncate_value_lists(text) for text in table["text"]], dtype=pl.String)
    table_rows = scatter_values(conditions.table.height, distinct, make_indices(len(distinct)))
    return table.with_columns(text=texts)[table_rows[indices]]


def _format_cells(inputs: pl.DataFrame, rows: pl.Series, features: pl.Series) -> pl.Series:
    """The cell of `inputs` at each pair of row index and feature name, as text."""
    cells = pl.DataFrame({"index": make_indices(len(rows)), "row": rows, "feature": features})
    indices = [make_indices(0)]
    texts = [pl.Series(dtype=pl.String)]
    for (name,), group in cells.drop_nulls().partition_by("feature", as_dict=True).items():
        indices.append(group["index"])
        texts.append(format_values(inputs.get_column(name)[group["row"]]))
    return scatter_nested_values(len(rows), pl.concat(indices), pl.concat(texts))
