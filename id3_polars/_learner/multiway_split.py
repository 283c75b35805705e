"""ID3's own split: one branch for each value of a categorical feature."""

import polars as pl

from id3_polars._core.entropy import compute_entropy_term, compute_gain
from id3_polars._core.series import collect_in_memory, make_frame
from id3_polars._learner.candidates import (
    CANDIDATES,
    NULL_RANK,
    Branches,
    CandidateSet,
    SplitRows,
    make_null_bounds,
    map_orderings,
)
from id3_polars._learner.context import FitContext
from id3_polars._learner.frontier import Frontier, gather_by_node

_NO_BRANCH = 2**32 - 1  # the code of the values that are too rare for a branch
# One sorted key groups much faster than two columns.
_VALUE_KEY = (pl.col("histogram").cast(pl.UInt64) * 2**32 + pl.col("code")).set_sorted()


def compute_multiway_gains(counts: pl.LazyFrame, frontier: Frontier) -> pl.LazyFrame:
    """Return each histogram's `gain`, `branch_entropy` and `branch_count`, from a count table."""
    proportion = pl.col("weight").cast(pl.Float64) / gather_by_node(frontier.weights)
    class_entropy = gather_by_node(frontier.entropies)
    return (
        counts.with_columns(weight=frontier.scale.weighted_count, value=_VALUE_KEY)
        .with_columns(joint_entropy=compute_entropy_term(proportion))
        .group_by("value", maintain_order=True)
        .agg(pl.first("histogram", "node", "code"), pl.sum("weight", "joint_entropy"))
        .with_columns(
            branch_entropy=compute_entropy_term(proportion),
            branch_count=pl.col("code") != _NO_BRANCH,
        )
        .group_by(pl.col("histogram").set_sorted(), maintain_order=True)
        .agg(pl.first("node"), pl.sum("joint_entropy", "branch_entropy", "branch_count"))
        .with_columns(
            gain=compute_gain(class_entropy, pl.col("branch_entropy"), pl.col("joint_entropy"))
        )
    )


def score_multiway_splits(
    counts: pl.DataFrame, frontier: Frontier, context: FitContext
) -> CandidateSet:
    """Score each histogram that has at least two values with enough rows for a branch."""
    counts = counts.with_columns(ordering="histogram", branch_code="code")
    has_rare_values = context.limits_leaves
    if has_rare_values:
        counts = collect_in_memory(counts.lazy().with_columns(_pool_rare_values(context)))

    net_gain = pl.col("gain")
    penalty = context.strategy.compute_multiway_penalty(
        pl.col("branch_count").cast(pl.Float64), gather_by_node(frontier.distinct_classes)
    )
    if penalty is not None:
        net_gain -= penalty / gather_by_node(frontier.observations)

    def score_slice(rows: pl.LazyFrame) -> pl.DataFrame:
        if has_rare_values:
            by_branch = rows.group_by("histogram", "node", "label", code="branch_code")
            rows = by_branch.agg(pl.sum("count")).sort("histogram", "code", "label")
        gains = compute_multiway_gains(rows, frontier).filter(pl.col("branch_count") >= 2)
        return collect_in_memory(gains.with_columns(net_gain=net_gain))

    scores = pl.concat(map_orderings(score_slice, counts))
    first_rows = counts["histogram"].search_sorted(scores["histogram"], side="left")
    table = scores.hstack([first_rows.alias("row")])
    return CandidateSet(table[CANDIDATES.names()], counts, _assign_branches)


def _pool_rare_values(context: FitContext) -> pl.Expr:
    """Return the `branch_code` of each row: its own code, unless its value is too rare.

    Rare values either join the branch of the most frequent value, or have no branch. They are then
    scored as one group, so that one rare value does not rule out the split.
    """
    scale = context.encoding.scale
    value_count = pl.col("count").sum().over(_VALUE_KEY)
    rare_code = pl.lit(_NO_BRANCH, pl.UInt32)
    if context.strategy.merges_rare_values:
        frequency = scale.extract_frequency(value_count)
        is_most_frequent = frequency == frequency.max().over("histogram")
        rare_code = pl.when(is_most_frequent).then("code").min().over("histogram")
    has_branch = scale.has_enough_rows(value_count)
    return pl.when(has_branch).then("code").otherwise(rare_code).alias("branch_code")


def _assign_branches(rows: SplitRows) -> Branches:
    counts = rows.counts.filter(rows.counts["branch_code"] != _NO_BRANCH)
    branch_code = counts["branch_code"]
    return Branches(
        counts=make_frame(
            node=counts["node"],
            branch=counts["code"],
            rank=branch_code.set(branch_code == 0, NULL_RANK),
            label=counts["label"],
            count=counts["count"],
        ),
        bounds=make_null_bounds(int(rows.splits[-1]) + 1),
    )
