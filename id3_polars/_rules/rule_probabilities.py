"""The class probabilities of a rule set, from whatever statistics its rules have."""

from dataclasses import replace

import polars as pl

from id3_polars._core.series import add_index_column, indices_to_mask, make_indices, scatter_values
from id3_polars._rules.probabilities import (
    ESTIMATE_ENTRIES,
    ESTIMATE_NODES,
    ProbabilityEstimate,
)
from id3_polars._rules.shrinkage import estimate_probabilities
from id3_polars._rules.statistics import RuleStatistics, sum_counts_by


def estimate_rule_probabilities(statistics: RuleStatistics) -> ProbabilityEstimate:
    """Estimate each rule's probabilities from the first of these that it has.

    1. The probabilities in `statistics.inherited_estimate`.
    2. Class counts, which are shrunk towards the overall distribution. With two classes, a support
       and a confidence determine the counts.
    3. A confidence, which is the probability of the predicted class.
    4. A support of 0, which gives the overall distribution.
    """
    table = add_index_column(statistics.table, "number")
    counts = statistics.counts.filter(pl.col("count") > 0).cast({"count": pl.Float64})
    uncounted = table.filter(~indices_to_mask(table.height, counts["number"]))
    stated = _list_stated_probabilities(uncounted.drop_nulls("confidence"), statistics)
    if _has_two_classes(statistics):
        implied = stated.select("number", "label", count=pl.col("probability") * pl.col("support"))
        counts = pl.concat([counts, implied.filter(pl.col("count") > 0)], how="vertical_relaxed")
    has_counts = indices_to_mask(table.height, counts["number"])

    estimate = _shrink_towards_overall(counts, statistics)
    is_known = has_counts | (table["support"] == 0).fill_null(False)
    estimate = replace(estimate, rule_nodes=(table["number"] + 1).set(~is_known, None))
    stated = stated.filter(~has_counts[stated["number"]])
    if stated.height:
        estimate = estimate.override_rules(_build_stated_estimate(stated, table.height))
    if statistics.inherited_estimate is not None:
        estimate = estimate.override_rules(statistics.inherited_estimate)
    return estimate


def _has_two_classes(statistics: RuleStatistics) -> bool:
    # The list of classes is known to be complete only if the majority class is known.
    is_complete = statistics.majority is not None or statistics.classes.dtype == pl.Boolean
    return is_complete and len(statistics.classes) == 2


def _list_stated_probabilities(rules: pl.DataFrame, statistics: RuleStatistics) -> pl.DataFrame:
    """List the `probability` of each `number` and `label` that the confidence determines."""
    stated = rules.select(
        "number",
        "support",
        pl.col("label").cast(pl.UInt32),
        probability=pl.col("confidence").clip(0, 1),
    )
    if _has_two_classes(statistics):
        complement = stated.with_columns(
            label=1 - pl.col("label"), probability=1 - pl.col("probability")
        )
        stated = pl.concat([stated, complement])
    return stated


def _shrink_towards_overall(
    counts: pl.DataFrame, statistics: RuleStatistics
) -> ProbabilityEstimate:
    """Estimate a tree whose root has all the rows, and whose node `number + 1` is that rule."""
    overall = sum_counts_by(counts, "label")
    if overall.is_empty():
        overall = pl.DataFrame({"label": make_indices(len(statistics.classes)), "count": 1.0})
    node_counts = pl.concat(
        [
            overall.select(node=pl.lit(0, pl.UInt32), label="label", count="count"),
            counts.select(node=pl.col("number") + 1, label="label", count="count"),
        ],
        how="vertical_relaxed",
    )
    is_rule = pl.int_range(statistics.table.height + 1) > 0
    shape = pl.select(parent=pl.when(is_rule).then(0), depth=is_rule.cast(pl.UInt32))
    return estimate_probabilities(shape, node_counts.sort("node", "label"), statistics.row_weight)


def _build_stated_estimate(stated: pl.DataFrame, rule_count: int) -> ProbabilityEstimate:
    """Give each rule of `stated` a root. Other classes are unknown, unless its confidence is 1."""
    rules = stated.unique("number", keep="first", maintain_order=True)
    rule_nodes = scatter_values(rule_count, rules["number"], make_indices(rules.height))
    nodes = rules.select(
        parent=None,
        depth=0,
        shrinkage=pl.when(pl.col("probability") == 1).then(0.0),
    )
    entries = stated.with_columns(node=rule_nodes[stated["number"]]).sort("node", "label")
    return ProbabilityEstimate(
        nodes=nodes.cast(ESTIMATE_NODES),
        entries=entries.select(*ESTIMATE_ENTRIES).cast(ESTIMATE_ENTRIES),
        rule_nodes=rule_nodes,
    )
