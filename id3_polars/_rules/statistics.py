"""Rule statistics: each rule's prediction, support and confidence, derived from class counts.

A *label* is an index into `classes`. A rule *number* is a row index of `RuleStatistics.table`.
"""

import math
from dataclasses import dataclass, field
from functools import cached_property
from typing import cast

import polars as pl

from id3_polars._core.columns import format_names
from id3_polars._core.dtypes import find_class_index, format_values
from id3_polars._core.entropy import TIE_TOLERANCE
from id3_polars._core.errors import OptionError
from id3_polars._core.series import (
    collect_in_memory,
    group_into_lists,
    make_indices,
    scatter_values,
)
from id3_polars._rules.provenance import Provenance
lazy from id3_polars._rules.probabilities import ProbabilityEstimate

STATISTIC_COLUMNS = ["prediction", "support", "confidence", "fallback"]


@dataclass(frozen=True, eq=False, kw_only=True)
class RuleStatistics:
    """The predictions of a list of rules, and the training counts behind them."""

    target: str
    classes: pl.Series
    #: The label with the largest training count, ignoring `class_weights`; None if unknown.
    majority: int | None
    #: For each rule number, the predicted `label` and the `STATISTIC_COLUMNS`. `support` and
    #: `confidence` may be null for a rule that a user wrote.
    table: pl.DataFrame
    #: `number`, `label` and `count` of the rows that each rule decides, sorted. A rule that was
    #: read from a flat table has no entries.
    counts: pl.DataFrame
    class_weights: pl.Series | None = None  #: the misclassification cost of each label
    weighted: bool = False  #: whether the counts are sums of weights instead of row counts
    row_weight: float = 1.0  #: the count of one observation: the mean importance weight
    #: The count of the training rows that match no rule. None if the rules may not have been
    #: counted as this exact list, in which case their supports may overlap or omit rows.
    unmatched: float | None = 0
    provenance: Provenance = field(default_factory=Provenance)
    positive_label: int | None = None  #: the label of `positive_class`
    #: The probabilities that rules keep from the model that they were read or refreshed from.
    inherited_estimate: ProbabilityEstimate | None = None

    @property
    def has_support(self) -> bool:
        """Whether the supports give the distribution of the training rows over these rules."""
        return self.unmatched is not None and not self.table["support"].has_nulls()

    @property
    def is_counted(self) -> bool:
        """Whether `counts` has the classes of all the rows that the rules decide."""
        support = self.table["support"]
        has_counts = make_indices(len(support)).is_in(self.counts["number"].implode())
        return self.has_support and (has_counts | (support == 0)).all()

    @cached_property
    def class_totals(self) -> pl.DataFrame:
        """The total `count` of each `label` that occurs in `counts`."""
        return sum_counts_by(self.counts, "label")

    @cached_property
    def positive_rates(self) -> pl.Series:
        """Each rule's observed proportion of `positive_label`; null if unknown or without rows."""
        rule_count = self.table.height
        labels = pl.repeat(self.positive_label, rule_count, dtype=pl.UInt32, eager=True)
        positives = count_correct_by_rule(self.counts, labels)
        return (
            (positives / sum_counts_by_rule(self.counts, rule_count)).fill_nan(None).alias("rate")
        )

    def nest_class_counts(self, counts: pl.DataFrame) -> pl.Series:
        """Convert a table like `self.counts` to a list of `class` and `count` for each rule."""
        counts = counts.filter(counts["count"] > 0)
        entries = counts.select(self.classes[counts["label"]].alias("class"), "count").to_struct()
        return group_into_lists(self.table.height, counts["number"], entries).alias("class_counts")


def build_rule_statistics(
    counts: pl.DataFrame,
    *,
    target: str,
    classes: pl.Series,
    labels: pl.Series,
    fixed_labels: bool,
    class_weights: pl.Series | None = None,
    weighted: bool = False,
    row_weight: float | None = None,
    positive_label: int | None = None,
    provenance: Provenance | None = None,
    fallback: pl.Series | None = None,
    support: pl.Series | None = None,
    confidence: pl.Series | None = None,
) -> RuleStatistics:
    """Derive the statistics of a list of rules from their class counts.

    Parameters
    ----------
    counts
        `number`, `label` and `count`, sorted, with at most one row for each pair. A null `number`
        counts rows that match no rule; only there may `label` be null, for an unknown class.
    labels
        A label for each rule number.
    fixed_labels
        If true, each rule predicts its entry in `labels`. If false, only rules without counts do,
        and the others predict the class with the largest count times `class_weights`.
    row_weight
        The count of one observation. By default it is inferred from `counts`.
    fallback
        Whether each rule is a fallback. By default none is.
    support, confidence
        Values for each rule that replace those derived from `counts`.
    """
    is_matched = counts["number"].is_not_null()
    matched = counts.filter(is_matched) if counts["number"].has_nulls() else counts
    if not fixed_labels:
        nodes = matched.select("label", "count", node="number", stopped="count")
        best_labels = compute_node_statistics(nodes, class_weights)["label"]
        labels = labels.clone().scatter(matched["number"].unique(maintain_order=True), best_labels)
    if support is None:
        support = sum_counts_by_rule(matched, len(labels))
    if confidence is None:
        confidence = (count_correct_by_rule(matched, labels) / support).fill_nan(None)
    if fallback is None:
        fallback = pl.repeat(False, len(labels), eager=True)
    table = pl.DataFrame(
        {
            "label": labels,
            "prediction": classes[labels],
            "support": support,
            "confidence": confidence,
            "fallback": fallback,
        }
    )
    return RuleStatistics(
        target=target,
        classes=classes,
        majority=_find_majority_label(counts),
        positive_label=positive_label,
        table=table,
        counts=matched,
        class_weights=class_weights,
        weighted=weighted,
        row_weight=row_weight or infer_row_weight(matched["count"]),
        provenance=provenance or Provenance(),
        unmatched=cast(float, counts["count"].filter(~is_matched).sum()) or 0,
    )


def infer_row_weight(counts: pl.Series) -> float:
    """Estimate a `row_weight` that was not stored: 1, or the smallest positive count if less."""
    return min(cast(float | None, counts.filter(counts > 0).min()) or 1.0, 1.0)


def sum_counts_by(counts: pl.DataFrame, *keys: str) -> pl.DataFrame:
    """Sum `count` by `keys`, sorted. The in-memory engine adds floats in a reproducible order."""
    return collect_in_memory(counts.lazy().group_by(keys).agg(pl.col("count").sum()).sort(keys))


def sum_counts_by_rule(counts: pl.DataFrame, rule_count: int) -> pl.Series:
    """The total `count` of each rule `number`; 0 for a rule without entries."""
    totals = sum_counts_by(counts, "number")
    return scatter_values(rule_count, totals["number"], totals["count"], 0)


def count_correct_by_rule(counts: pl.DataFrame, labels: pl.Series) -> pl.Series:
    """For each rule number, its `count` of the label that `labels` gives it."""
    correct = counts.filter(counts["label"] == labels[counts["number"]])
    return scatter_values(len(labels), correct["number"], correct["count"], 0)


def _find_majority_label(counts: pl.DataFrame) -> int | None:
    """The label with the largest total count; the lowest label wins a tie."""
    totals = sum_counts_by(counts, "label")
    if totals["label"].has_nulls():
        totals = totals.drop_nulls("label")
    if totals.is_empty():
        return None
    largest = cast(float, totals["count"].max())
    tolerance = largest * TIE_TOLERANCE if totals["count"].dtype.is_float() else 0
    return int(totals["label"].filter(totals["count"] >= largest - tolerance)[0])


def compute_node_statistics(
    counts: pl.DataFrame, class_weights: pl.Series | None = None
) -> pl.DataFrame:
    """A row of statistics for each node, from sorted `node`, `label`, `count` and `stopped`.

    `label` is the class whose count times its entry in `class_weights` is largest; the lowest label
    wins a tie. The other columns ignore `class_weights`: `support` is the node's total count,
    `confidence` the proportion in `label` (null if `support` is 0), and `errors` the count in other
    classes. `stopped` and `stopped_errors` are the same for the rows that reach no child.
    """
    node = pl.col("node")
    count = pl.col("count")
    support = pl.col("support")
    total_stopped = pl.col("total_stopped")
    score = count
    if class_weights is not None:
        counts = counts.with_columns(cost=class_weights[counts["label"]])
        score = count * pl.col("cost")
    is_exact = class_weights is None and counts["count"].dtype.is_integer()
    tolerance = 0.0 if is_exact else TIE_TOLERANCE  # 0.1 + 0.2 ties with 0.3
    max_score = score.max().over(node)
    return (
        counts.lazy()
        .with_columns(node.set_sorted())
        .with_columns(support=count.sum().over(node), total_stopped=pl.sum("stopped").over(node))
        .filter(max_score - score <= max_score * tolerance)
        .filter(node.is_first_distinct())
        .select(
            "label",
            confidence=(count / support).fill_nan(None),
            support=support,
            errors=support - count,
            stopped=total_stopped,
            stopped_errors=total_stopped - pl.col("stopped"),
        )
        .collect(engine="in-memory")  # adds floats in a reproducible order
    )


def resolve_class_index(classes: pl.Series, of: object) -> int:
    """The label of the class `of`, given as its value or as its `predict_proba` column name."""
    if of is None or (label := find_class_index(of, classes)) is None:
        names = format_names(format_values(classes).to_list())
        raise OptionError(f"a probability needs `of`, one of the classes {names}, not {of!r}")
    return label


def compute_wilson_bound(proportion: float, sample_size: float, z_score: float) -> float:
    """A bound of the Wilson score interval: upper if `z_score` is positive, otherwise lower."""
    correction = z_score**2 / sample_size
    variance = correction * proportion * (1 - proportion) + correction**2 / 4
    margin = math.copysign(math.sqrt(variance), z_score)
    return (proportion + correction / 2 + margin) / (1 + correction)
