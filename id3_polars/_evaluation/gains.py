"""The gains table and the calibration table of the positive class, from an outcome table."""

from collections.abc import Callable

import polars as pl

from id3_polars._core.entropy import TIE_TOLERANCE
from id3_polars._core.series import collect_in_memory
from id3_polars._evaluation.drift import NO_RULE
from id3_polars._rules.probabilities import ProbabilityEstimate
from id3_polars._rules.rule_list import RuleList
from id3_polars._rules.statistics import RuleStatistics

_CALIBRATION_BIN_COUNT = 10


def build_gains_table(
    outcomes: pl.DataFrame,
    statistics: RuleStatistics,
    estimate: ProbabilityEstimate,
    get_rules: Callable[[], RuleList],
    positive_label: int,
) -> pl.DataFrame:
    """Build `Evaluation.gains`."""
    rules = get_rules()
    rule_names = list_rule_name_columns(rules)
    totals = collect_in_memory(
        outcomes.lazy()
        .group_by("number")
        .agg(
            support=pl.col("count").sum(),
            hits=pl.col("hits").sum(),
            negatives=(pl.col("count") - pl.col("hits")).sum(),
            probability=pl.col("probability").first(),
        )
    )
    rule_table = (
        statistics.table[rules.numbers]
        .select(
            rules.ids,
            rules.format_rules(),
            "fallback",
            *rule_names,
            number=rules.numbers,
            probability=estimate.get_probabilities(positive_label)[rules.numbers],
            # This ranks the rules whose probabilities are equal or unknown.
            predicts_positive=pl.col("label") == positive_label,
        )
        .join(totals.drop("probability"), on="number", how="left", maintain_order="left")
        .filter(~pl.col("fallback") | pl.col("support").is_not_null())
        .with_columns(pl.col("support", "hits", "negatives").fill_null(0))
    )
    # These rows have the overall probability, so that the table agrees with AUC and KS.
    unmatched = totals.filter(pl.col("number").is_null()).with_columns(rule=pl.lit(NO_RULE))
    if statistics.majority is None:  # without training counts, that probability is unknown
        unmatched = unmatched.drop("probability")
    ranked = pl.concat([rule_table, unmatched], how="diagonal", rechunk=True).sort(
        "probability", "predicts_positive", descending=True, nulls_last=True, maintain_order=True
    )

    support = pl.col("support")
    hits = pl.col("hits")
    negatives = pl.col("negatives")
    weight_of_evidence = ((negatives / negatives.sum()) / (hits / hits.sum())).log()
    return collect_in_memory(
        ranked.lazy().select(
            "rule_id",
            "rule",
            support,
            hits,
            rate=_keep_finite(hits / support),
            lift=_keep_finite((hits / support) / (hits.sum() / support.sum())),
            cumulative_support=_build_cumulative_proportion(support),
            cumulative_recall=_build_cumulative_proportion(hits),
            woe=_keep_finite(weight_of_evidence),
            probability="probability",
            **{names.name: names.name for names in rule_names},
        )
    )


def build_calibration_table(outcomes: pl.DataFrame) -> pl.DataFrame:
    """Build `Evaluation.calibration`: deciles of the rows that have a predicted probability."""
    probability = pl.col("probability")
    support = pl.col("support")
    # Rows with equal probabilities share the bin of the first of them.
    proportion_below = (support.cum_sum() - support) / support.sum()
    bin_index = (proportion_below * _CALIBRATION_BIN_COUNT + TIE_TOLERANCE).floor()
    return collect_in_memory(
        outcomes.lazy()
        .drop_nulls(["number", "probability"])
        .group_by(probability)
        .agg(support=pl.col("count").sum(), hits=pl.col("hits").sum())
        .sort(probability)
        .with_columns(bin_index=bin_index.clip(upper_bound=_CALIBRATION_BIN_COUNT - 1))
        .group_by("bin_index", maintain_order=True)
        .agg(
            probability_low=probability.min(),
            probability_high=probability.max(),
            support=support.sum(),
            hits=pl.col("hits").sum(),
            probability=(probability * support).sum() / support.sum(),
            rate=pl.col("hits").sum() / support.sum(),
        )
        .drop("bin_index")
    )


def list_rule_name_columns(rules: RuleList) -> list[pl.Series]:
    """The column `rule_name` in the order of `rules`, or nothing if no rule has a name."""
    return [column[rules.numbers] for column in rules.extra_columns if column.name == "rule_name"]


def _build_cumulative_proportion(counts: pl.Expr) -> pl.Expr:
    # Polars multiplies by the reciprocal of the total, so the last value needs rounding to be 1.
    return _keep_finite(counts.cum_sum() / counts.sum()).round(12)


def _keep_finite(values: pl.Expr) -> pl.Expr:
    return pl.when(values.is_finite()).then(values)
