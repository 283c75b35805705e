"""The outcome table, and the metrics that summarize it: overall, and for each group of `by`.

An *outcome table* has a row for each rule and actual class, and for each group if there are any.
Every metric is a function of it, so one pass over the source serves them all.
"""

from itertools import pairwise

import polars as pl
lazy import numpy as np

from id3_polars._core.columns import make_unique_name
from id3_polars._core.series import collect_in_memory, make_indices
from id3_polars._rules.group_keys import GROUP_KEY_PREFIX, list_group_key_columns
from id3_polars._rules.probabilities import ProbabilityEstimate
from id3_polars._rules.statistics import RuleStatistics


def add_labels(counts: pl.DataFrame, classes: pl.Series) -> pl.DataFrame:
    """Add the `label` of each `actual` class; null for a class that is not in `classes`."""
    labels = pl.DataFrame({"actual": classes, "label": make_indices(len(classes))})
    return counts.join(labels, on="actual", how="left", maintain_order="left")


def build_outcome_table(
    counts: pl.DataFrame,
    classes: pl.Series,
    statistics: RuleStatistics,
    estimate: ProbabilityEstimate,
    *,
    majority: pl.Series,
    positive_label: int | None,
) -> pl.DataFrame:
    """Extend a table of `LabelledCounts` with what the model predicts for its rows.

    `correct`, `in_majority`, `fell_back` and `hits` are parts of `count`: those that are predicted
    correctly, are in the class `majority`, are decided by a fallback rule, and are in the positive
    class. `probability` is that of the positive class, and `loss` is the log loss of one row. Both
    are null where unknown.
    """
    numbers = counts["number"]
    labels = add_labels(counts, classes)["label"]
    deciding_rules = statistics.table[numbers]
    predicted = classes[deciding_rules["label"]]
    count = counts["count"]
    hits = count.clear(counts.height)
    probabilities = hits.cast(pl.Float64)
    if positive_label is not None:
        hits = count * labels.eq_missing(positive_label)
        positive_labels = pl.repeat(positive_label, counts.height, dtype=pl.UInt32, eager=True)
        probabilities = estimate.gather_probabilities(numbers, positive_labels)
    return counts.with_columns(
        predicted=predicted,
        correct=count * counts["actual"].eq_missing(predicted),
        in_majority=count * (counts["actual"] == majority),
        fell_back=count * deciding_rules["fallback"].fill_null(False),
        hits=hits,
        probability=probabilities,
        loss=0.0 - estimate.gather_probabilities(numbers, labels).log(),
    )


def summarize_outcomes(outcomes: pl.DataFrame) -> pl.DataFrame:
    """Compute the main metrics of each group. A table without group keys gives one row.

    `outcomes` must be sorted by its group keys. The columns are those of `Evaluation.groups`.
    """
    count = pl.col("count")

    def build_proportion(amount: pl.Expr) -> pl.Expr:
        return pl.when(~amount.has_nulls()).then(amount.cast(pl.Float64).sum() / count.sum())

    aggregations = {
        "n_rows": pl.col("rows").sum(),
        "accuracy": build_proportion(pl.col("correct")),
        "baseline": build_proportion(pl.col("in_majority")),
        "fallback_share": build_proportion(pl.col("fell_back")),
        "unmatched": (pl.col("rows") * pl.col("number").is_null()).sum(),
        "log_loss": build_proportion(pl.col("loss") * count),
        "rate": build_proportion(pl.col("hits")),
        "probability": build_proportion(pl.col("probability") * count),
        "entry_count": pl.len(),
    }
    keys = list_group_key_columns(outcomes)
    if keys:
        query = outcomes.lazy().group_by(keys, maintain_order=True).agg(**aggregations)
    else:
        query = outcomes.lazy().select(**aggregations)
    summary = collect_in_memory(query)
    summary = summary.drop("entry_count").hstack(
        _compute_ranking_metrics(outcomes, summary["entry_count"])
    )
    names = {key: key.removeprefix(GROUP_KEY_PREFIX) for key in keys}
    for key, name in names.items():
        if name in summary.columns:
            names[key] = make_unique_name(name, [*summary.columns, *names.values()])
    return summary.rename(names)


def compute_roc_area(scores: np.ndarray, positives: np.ndarray, negatives: np.ndarray) -> float:
    """The probability that a positive row scores above a negative row; ties count half.

    `positives` and `negatives` count the rows that have each entry of `scores`.
    """
    positives, negatives = _sum_by_score(scores, positives, negatives)
    concordant_pairs = (positives * (negatives.cumsum() - negatives / 2)).sum()
    return float(concordant_pairs / negatives.sum() / positives.sum())


def _compute_ks(scores: np.ndarray, positives: np.ndarray, negatives: np.ndarray) -> float:
    """The Kolmogorov-Smirnov distance between the scores of positive and of negative rows."""
    positives, negatives = _sum_by_score(scores, positives, negatives)
    distances = positives.cumsum() / positives.sum() - negatives.cumsum() / negatives.sum()
    return float(np.abs(distances).max())


def _sum_by_score(
    scores: np.ndarray, positives: np.ndarray, negatives: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Sum the counts for each distinct score, in ascending order."""
    _, ranks = np.unique(scores, return_inverse=True)
    return np.bincount(ranks, positives), np.bincount(ranks, negatives)


def _compute_ranking_metrics(outcomes: pl.DataFrame, entry_counts: pl.Series) -> pl.DataFrame:
    """`auc` and `ks` of each group, which is a run of `entry_counts` rows of `outcomes`."""
    all_scores = outcomes["probability"].to_numpy()
    all_positives = outcomes["hits"].cast(pl.Float64).to_numpy()
    all_negatives = outcomes["count"].cast(pl.Float64).to_numpy() - all_positives
    rows: list[tuple[float | None, float | None]] = []
    for start, end in pairwise([0, *entry_counts.cum_sum()]):
        scores = all_scores[start:end]
        positives = all_positives[start:end]
        negatives = all_negatives[start:end]
        if np.isnan(scores).any() or not positives.any() or not negatives.any():
            rows.append((None, None))
        else:
            arrays = (scores, positives, negatives)
            rows.append((compute_roc_area(*arrays), _compute_ks(*arrays)))
    return pl.DataFrame(rows, {"auc": pl.Float64, "ks": pl.Float64}, orient="row")
