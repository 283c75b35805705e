"""Labelled rows counted by rule and class: the input of `evaluate` and `refresh`."""

from dataclasses import dataclass, replace
from typing import Self

import polars as pl

from id3_polars._core.dtypes import is_text, nan_to_null, prepend_null
from id3_polars._core.errors import ID3Error, warn_user
from id3_polars._core.series import make_indices, scatter_values
from id3_polars._data.row_weights import ColumnOption, RowWeights, compute_row_weight
from id3_polars._data.targets import build_target_expr
from id3_polars._rules.counting import (
    GroupCounts,
    count_effective_rows,
    merge_sums,
    resolve_weighted_counts,
)
from id3_polars._rules.features import Feature, build_category_code_expr
from id3_polars._rules.group_keys import list_group_key_columns
from id3_polars._rules.probabilities import ProbabilityEstimate
from id3_polars._rules.provenance import Provenance
from id3_polars._rules.statistics import RuleStatistics, build_rule_statistics, sum_counts_by
from id3_polars._rules.unseen_values import warn_about_unseen_classes


def build_actual_class_expr(
    statistics: RuleStatistics, schema: pl.Schema, target: ColumnOption = None
) -> pl.Expr:
    """Each row's class, in a dtype that is fast to group by. `target` overrides the model's."""
    classes = statistics.classes
    actual, dtype = build_target_expr(statistics.target if target is None else target, schema)
    # Called only for validation: it raises if the column's dtype cannot hold these classes.
    values = prepend_null(classes.cast(pl.String) if is_text(classes.dtype) else classes)
    build_category_code_expr(
        Feature(statistics.target, classes.dtype, False, values), actual, dtype
    )
    if dtype == pl.String:
        return actual.cast(pl.Categorical(pl.Categories.random()))
    return nan_to_null(actual)


@dataclass(frozen=True, eq=False, kw_only=True)
class LabelledCounts:
    """New rows, counted by the rule that decides them and by their actual class."""

    #: `rows`, `count` and `frequency` for each rule `number` and `actual` class, sorted. `number`
    #: is null where no rule matches, and `count` is a sum of weights if `weighted`.
    counts: pl.DataFrame
    #: With `by`, the same for each group, sorted by the group keys, which are its first columns.
    counts_by_group: pl.DataFrame | None = None
    classes: pl.Series  #: the training classes, in the dtype of `actual`
    weighted: bool
    null_targets: int  #: the number of rows that were excluded for a null target

    @classmethod
    def from_group_counts(
        cls, group_counts: GroupCounts, statistics: RuleStatistics, weights: RowWeights
    ) -> Self:
        """Convert counts whose keys are the group keys, if any, `number` and `actual`."""
        sums = group_counts.sums
        if null_targets := int(sums.filter(pl.col("actual").is_null())["rows"].sum()):
            warn_user(f"left out {null_targets:,} rows whose target {statistics.target!r} is null")
        sums = sums.drop_nulls("actual")
        classes, actual = _cast_to_common_dtype(statistics.classes, sums["actual"])
        sums = sums.with_columns(actual=actual)
        counts_by_group = None
        if group_keys := list_group_key_columns(sums):
            counts_by_group = resolve_weighted_counts(sums, weights)
            sums = merge_sums([sums.drop(group_keys)])
        counts = resolve_weighted_counts(sums, weights)
        # Without training counts, `classes` has only the classes that the rules predict.
        if statistics.majority is not None:
            warn_about_unseen_classes(statistics.target, classes, counts)
        return cls(
            counts=counts,
            counts_by_group=counts_by_group,
            classes=classes,
            weighted=weights.is_given,
            null_targets=null_targets,
        )


@dataclass(frozen=True, eq=False, kw_only=True)
class RefreshedCounts:
    """The counts that replace a model's own, labelled by the union of old and new classes."""

    classes: pl.Series
    class_weights: pl.Series | None  #: a new class has the weight 1
    weighted: bool
    row_weight: float  #: as in `RuleStatistics`
    counts: pl.DataFrame  #: `number` (null where no rule matches), `label` and `count`, sorted
    previous_labels: pl.Series  #: each rule's prediction before the refresh, as a new label
    label_mapping: pl.Series  #: the new label of each old label
    positive_label: int | None
    null_targets: int
    includes_stored_counts: bool
    provenance: Provenance

    @classmethod
    def from_labelled_counts(
        cls,
        statistics: RuleStatistics,
        labelled: LabelledCounts,
        *,
        add: bool,
        provenance: Provenance,
    ) -> Self:
        """With `add`, the counts in `statistics` are added to those in `labelled`."""
        counts = labelled.counts
        if counts.is_empty() and not add:
            raise ID3Error(
                f"source has no rows with a value of the target {statistics.target!r}; "
                "pass labelled rows to refresh"
            )
        classes = pl.concat([labelled.classes, counts["actual"]]).unique().sort()
        label_mapping = classes.search_sorted(labelled.classes).cast(pl.UInt32)
        labels = classes.search_sorted(counts["actual"]).cast(pl.UInt32)
        parts = [counts.select(pl.col("number").cast(pl.UInt32), label=labels, count="count")]
        if add:
            stored = statistics.counts.filter(pl.col("count") > 0)
            stored_labels = label_mapping[stored["label"]]
            parts.append(stored.select("number", label=stored_labels, count="count"))
            parts.append(pl.select(count=statistics.unmatched).filter(pl.col("count") > 0))
        class_weights = statistics.class_weights
        if class_weights is not None:
            class_weights = scatter_values(len(classes), label_mapping, class_weights, 1.0)
        positive_label = statistics.positive_label
        return cls(
            classes=_cast_to_training_dtype(classes, statistics.classes.dtype).alias("class"),
            class_weights=class_weights,
            weighted=labelled.weighted,
            row_weight=_compute_refreshed_row_weight(counts, statistics if add else None),
            counts=sum_counts_by(pl.concat(parts, how="diagonal_relaxed"), "number", "label"),
            previous_labels=label_mapping[statistics.table["label"]],
            label_mapping=label_mapping,
            positive_label=None if positive_label is None else label_mapping[positive_label],
            null_targets=labelled.null_targets,
            includes_stored_counts=add,
            provenance=provenance,
        )


def refresh_rule_statistics(
    statistics: RuleStatistics, estimate: ProbabilityEstimate, refreshed: RefreshedCounts
) -> RuleStatistics:
    """Replace a rule set's counts. Its predictions are kept, since a user may have chosen them.

    A rule that now has no rows keeps the probabilities that it has in `estimate`.
    """
    recounted = build_rule_statistics(
        refreshed.counts,
        target=statistics.target,
        classes=refreshed.classes,
        labels=refreshed.previous_labels,
        fixed_labels=True,
        class_weights=refreshed.class_weights,
        weighted=refreshed.weighted,
        row_weight=refreshed.row_weight,
        provenance=refreshed.provenance,
        positive_label=refreshed.positive_label,
        fallback=statistics.table["fallback"],
    )
    support = recounted.table["support"]
    empty_rules = make_indices(len(support)).set(support > 0, None)
    inherited = estimate.select_rules(empty_rules, refreshed.label_mapping)
    return replace(recounted, inherited_estimate=inherited)


def _compute_refreshed_row_weight(counts: pl.DataFrame, stored: RuleStatistics | None) -> float:
    """Return the mean weight of the rows in `counts` and of those in `stored`, if any."""
    total_count = float(counts["count"].sum())
    row_count = count_effective_rows(counts)
    if stored is not None:
        stored_count = float(stored.counts["count"].sum()) + (stored.unmatched or 0)
        total_count += stored_count
        row_count += stored_count / stored.row_weight
    return compute_row_weight(total_count, row_count)


def _cast_to_common_dtype(classes: pl.Series, actual: pl.Series) -> tuple[pl.Series, pl.Series]:
    if is_text(classes.dtype):
        return classes.cast(pl.String), actual.cast(pl.String)
    if classes.dtype.is_float():
        actual = actual.cast(classes.dtype)
    frames = [classes.to_frame("class"), actual.to_frame("class")]
    combined = pl.concat(frames, how="vertical_relaxed").to_series()
    return combined.head(len(classes)), combined.slice(len(classes))


def _cast_to_training_dtype(classes: pl.Series, dtype: pl.DataType) -> pl.Series:
    """Cast `classes` to `dtype`, unless a new class needs a wider dtype."""
    if isinstance(dtype, pl.Enum):
        new_classes = classes.filter(~classes.is_in(dtype.categories.implode()))
        dtype = pl.Enum([*dtype.categories, *new_classes])
    narrowed = classes.cast(dtype, strict=False)
    is_lossless = is_text(dtype) or narrowed.cast(classes.dtype).equals(classes)
    return narrowed if is_lossless else classes
