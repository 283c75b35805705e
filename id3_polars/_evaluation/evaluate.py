"""`Evaluation`: the metrics of a model on labelled rows, and their text report."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property, partial
from statistics import NormalDist
from typing import Any

import polars as pl

from id3_polars._core.columns import format_names, make_unique_name
from id3_polars._core.dtypes import find_class_index, format_values
from id3_polars._core.errors import ID3Error, OptionError
from id3_polars._core.json_values import convert_to_json_value
from id3_polars._core.series import collect_in_memory, make_indices, scatter_values
from id3_polars._evaluation.gains import (
    build_calibration_table,
    build_gains_table,
    list_rule_name_columns,
)
from id3_polars._evaluation.outcomes import build_outcome_table, summarize_outcomes
from id3_polars._rules.class_counts import LabelledCounts
from id3_polars._rules.formatting import (
    format_count,
    format_percentages,
    format_rule_values,
    format_text_table,
    quote_text,
    truncate_value_lists,
)
from id3_polars._rules.probabilities import ProbabilityEstimate
from id3_polars._rules.rule_list import RuleList
from id3_polars._rules.statistics import (
    RuleStatistics,
    compute_wilson_bound,
    count_correct_by_rule,
    sum_counts_by,
)

_Z_SCORE = NormalDist().inv_cdf(0.975)  # for a two-sided 95% interval
_MAX_PRINTED_CLASSES = 12
_MAX_PRINTED_RULES = 5
_MAX_PRINTED_GROUPS = 24
_OVERALL_METRICS = (
    *("n_rows", "accuracy", "baseline", "fallback_share", "unmatched"),
    *("log_loss", "auc", "ks"),
)
_TABLES = ("confusion", "classes", "rules", "gains", "calibration", "groups")


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Evaluation:
    """The metrics of a model on labelled rows, as `Tree.evaluate` returns them.

    Printing it gives a text report. In its tables, a ratio whose denominator is 0 is null.

    Attributes
    ----------
    n_rows : int
        The number of rows whose target is not null.
    accuracy : float
        The proportion of the rows that the model predicts correctly.
    baseline : float
        The accuracy of always predicting the majority class of the training data.
    fallback_share : float
        The proportion of the rows that a fallback rule decides.
    unmatched : int
        The number of rows that match no rule of a rule set. They count as errors.
    log_loss : float or None
        The mean log loss in nats. To keep it finite, one row, distributed like all the training
        rows, is added to each rule's class counts. None if a rule's class counts are unknown.
    auc : float or None
        The area under the ROC curve of the positive class against all the others. None unless there
        is a positive class, its probabilities are known, and some but not all rows are in it.
    ks : float or None
        The Kolmogorov-Smirnov statistic: the largest distance between the distributions of that
        probability in the positive class and in the others. None where `auc` is.
    positive_class : object
        The class that `auc`, `ks`, `gains` and `calibration` describe, or None.
    weighted : bool
        Whether `weight` was given. If so, every metric except `n_rows` is weighted.
    confusion : polars.DataFrame
        `actual`, `predicted` and `count`, for each pair of classes that occurs.
    classes : polars.DataFrame
        `class`, `support`, `predicted`, `precision` and `recall`.
    rules : polars.DataFrame
        The metrics of each rule.
    gains : polars.DataFrame or None
        The rules, ranked by their probability of the positive class.
    calibration : polars.DataFrame or None
        The predicted probability of the positive class against its observed rate.
    groups : polars.DataFrame or None
        With `by`, a row for each group, sorted: its keys, the numbers above, and the observed
        `rate` and the mean predicted `probability` of the positive class.

    Examples
    --------
    >>> report = id3.fit(weather, "play", max_depth=1).evaluate(weather)
    >>> round(report.accuracy, 3), round(report.baseline, 3)
    (0.714, 0.643)
    """

    n_rows: int
    accuracy: float
    baseline: float
    fallback_share: float
    unmatched: int
    log_loss: float | None
    auc: float | None
    ks: float | None
    weighted: bool
    confusion: pl.DataFrame
    classes: pl.DataFrame
    groups: pl.DataFrame | None
    _outcomes: pl.DataFrame  #: as `build_outcome_table` returns it
    _positive_class: pl.Series  #: one value, which may be null, in the dtype of the target
    #: Whether both or neither of training and these rows are weighted.
    _has_training_weighting: bool
    _build_rule_table: Callable[[], pl.DataFrame]
    _build_gains_table: Callable[[], pl.DataFrame] | None

    @property
    def positive_class(self) -> Any:
        """The class that `auc`, `ks`, `gains` and `calibration` describe, or None."""
        return self._positive_class.item()

    @cached_property
    def rules(self) -> pl.DataFrame:
        """The metrics of each rule, on these rows and in training.

        Returns
        -------
        polars.DataFrame
            `rule_id`, `rule`, `prediction`, `fallback`, `support`, `accuracy`, `train_support` and
            `train_accuracy`, which is null if only one of `fit` and `evaluate` had a weight.
            `accuracy_low` and `accuracy_high` are the 95% Wilson interval for the rule's row count.
            `lift` is the accuracy divided by the predicted class's proportion of all the rows.
            `rule_name` comes last, if a user named the rules.

        Examples
        --------
        >>> report = id3.fit(weather, "play", max_depth=1).evaluate(weather)
        >>> report.rules.select("rule", "support", "accuracy").row(1)
        ('outlook = rainy', 5, 0.6)
        """
        # Built on first use: for a large tree it takes longer than the pass over the rows.
        return self._build_rule_table()

    @cached_property
    def gains(self) -> pl.DataFrame | None:
        """The rules, from the highest predicted probability of the positive class to the lowest.

        Fallback rules that decide no row are left out. Rows that match no rule have an entry with a
        null `rule_id`, which is ranked by the overall probability of the class.

        Returns
        -------
        polars.DataFrame or None
            `rule_id`, `rule`, `support`, the rows of the positive class (`hits`), their `rate`, and
            `lift`, which divides it by the overall rate. `cumulative_support` and
            `cumulative_recall` are the proportions of all rows and of all hits down to that rule.
            `woe` is the weight of evidence: the logarithm of the rule's proportion of the other
            rows over its proportion of the hits. `probability` is the model's prediction.
            `rule_name` comes last, if a user named the rules. None if there is no positive class.

        Examples
        --------
        >>> report = id3.fit(weather, "play", max_depth=1).evaluate(weather)
        >>> report.gains.select("rule", "support", "hits", "cumulative_recall").row(0)
        ('outlook = sunny', 5, 3, 0.6)
        """
        return None if self._build_gains_table is None else self._build_gains_table()

    @cached_property
    def calibration(self) -> pl.DataFrame | None:
        """The predicted probability of the positive class against its observed rate.

        The bins are deciles of the rows, but rows with equal probabilities stay together, so there
        may be fewer than ten. Rows that get no probability are left out.

        Returns
        -------
        polars.DataFrame or None
            For each bin, ascending: its range from `probability_low` to `probability_high`, its
            `support` and `hits`, the mean predicted `probability`, and the observed `rate`. None if
            there is no positive class.

        Examples
        --------
        >>> report = id3.fit(weather, "play", max_depth=1).evaluate(weather)
        >>> report.calibration["rate"].to_list()
        [0.0, 0.4, 0.6]
        """
        return None if self.positive_class is None else build_calibration_table(self._outcomes)

    def to_dict(self) -> dict[str, Any]:
        """Convert the evaluation to values that `json.dumps` writes as strict JSON.

        Returns
        -------
        dict
            Every attribute, by its name. A table is a list with a dict for each row. A number that
            is undefined is None, and dates and decimals are strings.

        Examples
        --------
        >>> result = id3.fit(weather, "play").evaluate(weather).to_dict()
        >>> result["accuracy"], result["confusion"][0]
        (1.0, {'actual': 'no', 'predicted': 'no', 'count': 5})
        """
        (positive_class,) = convert_to_json_value(self._positive_class)
        names = (*_OVERALL_METRICS, "weighted", *_TABLES)
        attributes = {name: convert_to_json_value(getattr(self, name)) for name in names}
        return {"positive_class": positive_class, **attributes}

    def __repr__(self) -> str:
        sections = [
            self._format_summary(),
            self._format_classes(),
            self._format_groups(),
            self._format_worst_rules(),
        ]
        return "\n\n".join(filter(None, sections))

    @property
    def _count_heading(self) -> str:
        return "weight" if self.weighted else "rows"

    def _format_summary(self) -> str:
        qualifier = " by weight" if self.weighted else ""
        clauses = [
            f"accuracy {self.accuracy:.1%}{qualifier} on {self.n_rows:,} rows "
            f"(majority baseline {self.baseline:.1%})"
        ]
        if self.fallback_share or not self.unmatched:
            clauses.append(f"{self.fallback_share:.1%} fell back")
        if self.unmatched:
            noun, verb = ("row", "matches") if self.unmatched == 1 else ("rows", "match")
            proportion = self.unmatched / self.n_rows
            clauses.append(f"{self.unmatched:,} {noun} ({proportion:.1%}) {verb} no rule")
        metrics = {"log loss": self.log_loss, "AUC": self.auc, "KS": self.ks}
        scores = [f"{name} {value:.3f}" for name, value in metrics.items() if value is not None]
        # With two classes, AUC and KS are the same for both.
        if self.auc is not None and self.classes.height > 2:
            scores[-1] += f" for the class {format_rule_values(self._positive_class).item()}"
        return f"{'; '.join(clauses)}\n{', '.join(scores)}".strip()

    def _format_groups(self) -> str:
        if self.groups is None:
            return ""
        groups = self.groups.head(_MAX_PRINTED_GROUPS)
        keys = groups.columns[: groups.columns.index("n_rows")]
        metrics = {
            "rows": _format_counts(groups["n_rows"]),
            "accuracy": format_percentages(groups["accuracy"]),
            "log loss": _format_scores(groups["log_loss"]),
        }
        if self.positive_class is not None:
            class_name = format_rule_values(self._positive_class).item()
            metrics["AUC"] = _format_scores(groups["auc"])
            metrics["KS"] = _format_scores(groups["ks"])
            metrics[f"rate of {class_name}"] = format_percentages(groups["rate"])
            metrics["predicted"] = format_percentages(groups["probability"])
        if self.unmatched:
            metrics["unmatched"] = _format_counts(groups["unmatched"])
        key_columns = {
            make_unique_name(quote_text(key), metrics): format_rule_values(groups[key]).to_list()
            for key in keys
        }
        table = format_text_table(key_columns | metrics, left=key_columns)
        if groups.height == self.groups.height:
            return table
        return f"{table}\nthe first {groups.height} of {self.groups.height:,} groups; see .groups"

    def _format_classes(self) -> str:
        """Precision, recall and the confusion matrix of the largest classes."""
        rank = pl.col("support").rank("ordinal", descending=True)
        largest = self.classes.filter(rank <= _MAX_PRINTED_CLASSES)
        names = format_rule_values(largest["class"]).to_list()
        pairs = zip(
            format_rule_values(self.confusion["actual"]),
            format_rule_values(self.confusion["predicted"]),
            strict=True,
        )
        counts = dict(zip(pairs, self.confusion["count"], strict=True))
        columns = {
            "class": names,
            self._count_heading: _format_counts(largest["support"]),
            "precision": format_percentages(largest["precision"]),
            "recall": format_percentages(largest["recall"]),
        }
        for predicted in names:
            column = (counts.get((actual, predicted), 0) for actual in names)
            columns[f"→ {predicted}"] = _format_counts(column)
        table = format_text_table(columns, left={"class"})
        if len(names) == self.classes.height:
            return table
        return f"{table}\nthe {len(names)} largest of {self.classes.height:,} classes; see .classes"

    def _format_worst_rules(self) -> str:
        errors = (pl.col("support") * (1 - pl.col("accuracy"))).round_sig_figs(9)
        worst = self.rules.filter(errors > 0).top_k(_MAX_PRINTED_RULES, by=[errors, "rule_id"])
        if worst.is_empty():
            return ""
        columns = {
            self._count_heading: _format_counts(worst["support"]),
            "accuracy": format_percentages(worst["accuracy"]),
        }
        if self._has_training_weighting:
            columns["in training"] = format_percentages(worst["train_accuracy"])
        heading = "rules with the most errors"
        predictions = format_rule_values(worst["prediction"])
        columns[heading] = [
            f"{truncate_value_lists(rule)} → {prediction}"
            for rule, prediction in zip(worst["rule"], predictions, strict=True)
        ]
        return format_text_table(columns, left={heading})


def resolve_positive_label(statistics: RuleStatistics, positive_class: object) -> int | None:
    """The label of the argument `positive_class`; if that is None, the model's own, if any."""
    if positive_class is None:
        return statistics.positive_label
    label = find_class_index(positive_class, statistics.classes)
    if label is None:
        names = format_names(format_values(statistics.classes).to_list())
        raise OptionError(
            f"positive_class must be one of the classes {names}, not {positive_class!r}"
        )
    return label


def build_evaluation(
    labelled: LabelledCounts,
    statistics: RuleStatistics,
    estimate: ProbabilityEstimate,
    get_rules: Callable[[], RuleList],
    positive_label: int | None,
) -> Evaluation:
    """Compute the metrics of the rules that `statistics` describes on the `labelled` rows.

    If `positive_label` is None and there are two classes, the rarer one is positive.
    """
    classes = labelled.classes
    if labelled.counts.is_empty():
        raise ID3Error(
            f"source has no rows with a value of the target {statistics.target!r}; "
            "pass labelled rows to evaluate"
        )
    majority = _find_majority_class(labelled, statistics)
    if positive_label is None and len(classes) == 2:
        positive_label = 0 if classes[1] == majority.item() else 1
    build_outcomes = partial(
        build_outcome_table,
        classes=classes,
        statistics=statistics,
        estimate=estimate,
        majority=majority,
        positive_label=positive_label,
    )
    outcomes = build_outcomes(labelled.counts)
    groups = None
    if labelled.counts_by_group is not None:
        groups = summarize_outcomes(build_outcomes(labelled.counts_by_group))

    build_gains = None
    if positive_label is not None:
        build_gains = partial(
            build_gains_table, outcomes, statistics, estimate, get_rules, positive_label
        )
    is_like_training = labelled.weighted == statistics.weighted
    return Evaluation(
        **summarize_outcomes(outcomes)[_OVERALL_METRICS].row(0, named=True),
        weighted=labelled.weighted,
        confusion=sum_counts_by(outcomes, "actual", "predicted"),
        classes=_build_class_table(outcomes, classes),
        groups=groups,
        _outcomes=outcomes,
        _positive_class=statistics.classes[pl.Series([positive_label], dtype=pl.UInt32)],
        _has_training_weighting=is_like_training,
        _build_rule_table=partial(
            _build_rule_table, outcomes, statistics, get_rules, is_like_training=is_like_training
        ),
        _build_gains_table=build_gains,
    )


def _find_majority_class(labelled: LabelledCounts, statistics: RuleStatistics) -> pl.Series:
    """The majority class of training, as one value; of these rows if there are no such counts."""
    if statistics.majority is not None:
        return labelled.classes.slice(statistics.majority, 1)
    totals = sum_counts_by(labelled.counts, "actual")
    return totals["actual"].slice(totals["count"].arg_max() or 0, 1)


def _build_class_table(counts: pl.DataFrame, classes: pl.Series) -> pl.DataFrame:
    parts = [
        counts.select(pl.col("actual").alias("class"), "correct", support="count"),
        counts.select(pl.col("predicted").alias("class"), predicted="count"),
        classes.to_frame("class"),
    ]
    query = pl.concat(parts, how="diagonal").lazy().drop_nulls("class").group_by("class").sum()
    totals = query.collect(engine="in-memory")  # adds floats in a reproducible order
    return totals.sort("class").select(
        pl.col("class", "support", "predicted"),
        precision=(pl.col("correct") / pl.col("predicted")).fill_nan(None),
        recall=(pl.col("correct") / pl.col("support")).fill_nan(None),
    )


def _build_rule_table(
    counts: pl.DataFrame,
    statistics: RuleStatistics,
    get_rules: Callable[[], RuleList],
    *,
    is_like_training: bool,
) -> pl.DataFrame:
    rules = get_rules()
    class_proportion = pl.col("count").sum().over("actual") / pl.col("count").sum()
    # Only correct rows add to the lift, and their actual class is the predicted one.
    totals = collect_in_memory(
        counts.lazy()
        .with_columns(total_lift=pl.col("correct") / class_proportion)
        .drop_nulls("number")
        .group_by("number")
        .agg(pl.col("rows", "count", "correct", "total_lift").sum())
    )
    accuracy = totals["correct"] / totals["count"]

    def compute_bounds(z_score: float) -> pl.Series:
        bounds = [
            compute_wilson_bound(proportion, row_count, z_score)
            for proportion, row_count in zip(accuracy, totals["rows"], strict=True)
        ]
        return pl.Series(bounds, dtype=pl.Float64).clip(0.0, 1.0)

    def align_with_rules(values: pl.Series, default: int | None = None) -> pl.Series:
        by_number = scatter_values(statistics.table.height, totals["number"], values, default)
        return by_number[rules.numbers]

    training_accuracy = _compute_training_accuracy(statistics)[rules.numbers]
    return (
        statistics.table[rules.numbers]
        .select(
            rules.ids,
            rules.format_rules(),
            pl.col("prediction", "fallback"),
            support=align_with_rules(totals["count"], 0),
            accuracy=align_with_rules(accuracy),
            train_support="support",
            train_accuracy=pl.when(is_like_training).then(training_accuracy),
            accuracy_low=align_with_rules(compute_bounds(-_Z_SCORE)),
            accuracy_high=align_with_rules(compute_bounds(_Z_SCORE)),
            lift=align_with_rules(totals["total_lift"] / totals["count"]),
        )
        .with_columns(list_rule_name_columns(rules))
    )


def _compute_training_accuracy(statistics: RuleStatistics) -> pl.Series:
    """For each rule number: from its class counts, or from its confidence if it has none."""
    table = statistics.table
    has_counts = make_indices(table.height).is_in(statistics.counts["number"].implode())
    correct = (
        pl.when(has_counts)
        .then(count_correct_by_rule(statistics.counts, table["label"]))
        .otherwise(pl.col("support") * pl.col("confidence"))
    )
    return table.select((correct / pl.col("support")).fill_nan(None)).to_series()


def _format_counts(counts: Iterable[float]) -> list[str]:
    return [format_count(count) for count in counts]


def _format_scores(scores: Iterable[float | None]) -> list[str]:
    return ["-" if score is None else f"{score:.3f}" for score in scores]
