"""Comparing each feature's distribution in new rows with its training profile.

A change is reported if it is both significant, by a two-sample G-test, and large, by its PSI.
"""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from statistics import NormalDist
from typing import Self

import polars as pl

from id3_polars._core.columns import get_column_expr
from id3_polars._core.dtypes import from_ordinals, is_text, nan_to_null, prepend_null
from id3_polars._core.errors import ID3Error
from id3_polars._data.row_weights import FREQUENCY, WEIGHT, RowWeights
from id3_polars._rules.conditions import ConditionTable
from id3_polars._rules.counting import (
    MAX_HISTOGRAM_BINS,
    GroupCounts,
    count_effective_rows,
    resolve_weighted_counts,
)
from id3_polars._rules.features import (
    NULL_CODE,
    Feature,
    build_category_code_expr,
    build_ordinal_expr,
)
from id3_polars._rules.formatting import quote_text
from id3_polars._rules.provenance import FeatureProfile

#: The probability that any feature of a report is significant by chance. It is a fifth of the
#: intended 1%, because the chi-squared approximation is inexact for bins with few rows.
_FALSE_ALARM_RATE = 0.002
_TESTS_PER_FEATURE = 3  # nulls, values, and the values outside a dominant bin
_FEATURE_PREFIX = "feature "
_WEIGHT_HISTOGRAM = "weight"  # by power of two, which is enough to estimate their variance
_EARLY_PROPORTION = 0.1  # the earliest training dates, which new rows should not add to


@dataclass(frozen=True)
class HistogramPair:
    """The numbers of observations in the same bins, in new rows and in training."""

    actual: list[float]
    training: list[float]

    def select_bins(self, bins: Iterable[int]) -> Self:
        indices = list(bins)
        return type(self)(
            [self.actual[index] for index in indices], [self.training[index] for index in indices]
        )

    def split_at(self, index: int) -> Self:
        """Merge the bins before `index`, and merge the others."""
        return type(self)(
            [sum(self.actual[:index]), sum(self.actual[index:])],
            [sum(self.training[:index]), sum(self.training[index:])],
        )

    def get_proportions(self, index: int) -> tuple[float, float]:
        """Return the bin's proportion of the new rows, and of the training rows."""
        return self.actual[index] / sum(self.actual), self.training[index] / sum(self.training)

    def compute_psi(self) -> float:
        """As in the PSI of the rules, an empty bin counts as half a row."""
        actual_total = sum(self.actual)
        training_total = sum(self.training)
        psi = 0.0
        for actual_count, training_count in self._list_occupied_bins():
            actual = actual_count / actual_total
            expected = training_count / training_total
            actual = actual or min(expected, 0.5 / actual_total)
            expected = expected or min(actual, 0.5 / training_total)
            psi += (actual - expected) * math.log(actual / expected)
        return psi

    def is_significant(self, z_score: float) -> bool:
        """Apply the G-test of homogeneity, at the upper tail probability of `z_score`."""
        bins = self._list_occupied_bins()
        totals = (sum(self.actual), sum(self.training))
        if len(bins) < 2 or not all(totals):
            return False
        statistic = 2 * sum(
            count * math.log(count / total * sum(totals) / sum(counts))
            for counts in bins
            for count, total in zip(counts, totals, strict=True)
            if count
        )
        # The Wilson-Hilferty approximation of the chi-squared quantile.
        degrees_of_freedom = len(bins) - 1
        variance = 2 / (9 * degrees_of_freedom)
        quantile = degrees_of_freedom * (1 - variance + z_score * math.sqrt(variance)) ** 3
        return bool(statistic > quantile)

    def is_shifted(self, max_psi: float, z_score: float) -> bool:
        if not self.is_significant(z_score):
            return False
        degrees_of_freedom = len(self._list_occupied_bins()) - 1
        chance_psi = degrees_of_freedom * (1 / sum(self.actual) + 1 / sum(self.training))
        return self.compute_psi() - chance_psi > max_psi

    def _list_occupied_bins(self) -> list[tuple[float, float]]:
        return [counts for counts in zip(self.actual, self.training, strict=True) if any(counts)]


@dataclass(frozen=True, kw_only=True)
class FeatureComparison:
    feature: Feature
    is_input: bool
    histograms: HistogramPair  #: in the bins of `FeatureProfile.counts`, of which 0 is null
    #: False if the column's dtype has changed so that only its nulls can be compared.
    is_comparable: bool

    def to_row(self) -> dict[str, object]:
        null_proportion, training_null_proportion = self.histograms.get_proportions(NULL_CODE)
        return {
            "feature": self.feature.name,
            "is_input": self.is_input,
            "psi": self.histograms.compute_psi() if self.is_comparable else None,
            "null_share": null_proportion,
            "train_null_share": training_null_proportion,
        }

    def find_null_alarm(self, max_change: float, z_score: float) -> str | None:
        nulls = self.histograms.split_at(NULL_CODE + 1)
        proportion, training_proportion = nulls.get_proportions(NULL_CODE)
        if abs(proportion - training_proportion) <= max_change or not nulls.is_significant(z_score):
            return None
        return (
            f"{quote_text(self.feature.name)} is null in {proportion:.1%} of rows, and was in "
            f"{training_proportion:.1%} in training"
        )

    def find_value_alarm(self, max_psi: float, z_score: float) -> str | None:
        name = quote_text(self.feature.name)
        if not self.is_comparable:
            return f"{name} has a dtype that cannot be compared with that of training"
        values = self.histograms.select_bins(range(1, len(self.histograms.training)))
        if depends_on_date(self.feature):
            is_earlier = _is_instant(self.feature) and _has_moved_back(values, max_psi, z_score)
            return f"{name} has more early dates than training had" if is_earlier else None
        if values.is_shifted(max_psi, z_score):
            return f"{name} has shifted: the PSI of its values is {values.compute_psi():.3f}"
        # In a column that is mostly zero, a change of unit moves few rows, but moves them all.
        largest = max(values.training)
        if largest > sum(values.training) / 2:
            others = values.select_bins(
                index for index, count in enumerate(values.training) if count != largest
            )
            if others.is_shifted(max_psi, z_score):
                return (
                    f"{name} has shifted: the PSI of its values other than the most frequent is "
                    f"{others.compute_psi():.3f}"
                )
        return None


def compute_critical_z_score(feature_count: int) -> float:
    """The z-score of each test, with a Bonferroni correction for the number of tests."""
    test_count = _TESTS_PER_FEATURE * max(feature_count, 1)
    return -NormalDist().inv_cdf(_FALSE_ALARM_RATE / test_count)


def depends_on_date(feature: Feature) -> bool:
    """Whether one day's rows are expected to differ from training in this feature."""
    if feature.calendar:
        return feature.calendar.name != "hour"
    return _is_instant(feature)


def _is_instant(feature: Feature) -> bool:
    return isinstance(feature.dtype, pl.Date | pl.Datetime)


def _has_moved_back(values: HistogramPair, max_psi: float, z_score: float) -> bool:
    """Whether the earliest training bins have a larger proportion of the new rows."""
    min_count = _EARLY_PROPORTION * sum(values.training)
    stop = 1
    while sum(values.training[:stop]) < min_count:
        stop += 1
    early = values.split_at(stop)
    if not early.is_shifted(max_psi, z_score):
        return False
    proportion, training_proportion = early.get_proportions(0)
    return proportion > training_proportion


def build_histogram_exprs(
    features: Iterable[Feature],
    profiles: Mapping[str, FeatureProfile],
    schema: pl.Schema,
    weights: RowWeights,
) -> dict[str, pl.Expr]:
    """Build each row's index into `FeatureProfile.counts`, for the features in `schema`.

    If a column's dtype cannot be compared, its non-null values get an index past the end.
    """
    exprs = {}
    for feature in features:
        if feature.name not in schema:
            continue
        profile = profiles[feature.name]
        build_expr = _build_interval_expr if profile.numeric else _build_category_expr
        try:
            index = build_expr(feature, profile, schema[feature.name])
        except ID3Error:
            is_null = nan_to_null(feature.name).is_null()
            index = pl.when(is_null).then(NULL_CODE).otherwise(len(profile.counts))
        exprs[_FEATURE_PREFIX + feature.name] = index.cast(pl.UInt8, wrap_numerical=True)
    if weights.weight is not None:
        columns = weights.build_exprs(schema)
        magnitude = (columns[WEIGHT].cast(pl.Float64) / columns[FREQUENCY]).log(2).floor()
        index = magnitude % MAX_HISTOGRAM_BINS
        exprs[_WEIGHT_HISTOGRAM] = index.cast(pl.UInt8, strict=False).fill_null(0)
    return exprs


def _build_interval_expr(feature: Feature, profile: FeatureProfile, dtype: pl.DataType) -> pl.Expr:
    value = get_column_expr(feature.name)
    ordinal, _ = build_ordinal_expr(feature, value, dtype)  # raises for an incomparable dtype
    if feature.dtype.is_temporal():
        value = ordinal
    elif feature.dtype.is_float():
        value = value.cast(feature.dtype)
    value = value.cast(pl.Float64)
    if dtype.is_float():
        value = value.fill_nan(None)
    if not profile.values:
        return value.is_not_null()
    index = value.bin_intervals(pl.Series(profile.values), labels=False, right_closed=True)
    return (index + 1).fill_null(NULL_CODE)


def _build_category_expr(feature: Feature, profile: FeatureProfile, dtype: pl.DataType) -> pl.Expr:
    if is_text(feature.dtype):
        categories = pl.Series(profile.values, dtype=pl.String)
    else:
        categories = from_ordinals(pl.Series(profile.values, dtype=pl.Int128), feature.dtype)
    feature = replace(feature, numeric=False, values=prepend_null(categories))
    return build_category_code_expr(feature, get_column_expr(feature.name), dtype)


def compare_features(
    group_counts: GroupCounts,
    conditions: ConditionTable,
    profiles: Mapping[str, FeatureProfile],
    weights: RowWeights,
) -> list[FeatureComparison]:
    """`group_counts` has the histograms of `build_histogram_exprs`."""
    if group_counts.histograms is None:
        return []
    table = resolve_weighted_counts(group_counts.histograms, weights)
    histograms = table.partition_by("histogram", as_dict=True)
    design_effect = _estimate_design_effect(histograms.get((_WEIGHT_HISTOGRAM,)))
    comparisons = []
    for index, feature in enumerate(conditions.features):
        if (histogram := histograms.get((_FEATURE_PREFIX + feature.name,))) is None:
            continue
        # The training weights are assumed to vary as much as the new ones.
        training = [count / design_effect for count in profiles[feature.name].counts]
        scale = count_effective_rows(histogram) / design_effect / float(histogram["count"].sum())
        actual = [0.0] * (len(training) + 1)
        for bin_index, count in zip(histogram["bin"], histogram["count"], strict=True):
            actual[bin_index] = count * scale
        incomparable_count = actual.pop()
        actual[-1] += incomparable_count
        comparisons.append(
            FeatureComparison(
                feature=feature,
                is_input=index in conditions.used_features,
                histograms=HistogramPair(actual, training),
                is_comparable=not incomparable_count,
            )
        )
    return comparisons


def _estimate_design_effect(weight_histogram: pl.DataFrame | None) -> float:
    """Return Kish's factor by which unequal weights reduce the sample size."""
    if weight_histogram is None:
        return 1.0
    proportions = weight_histogram["count"] / weight_histogram["count"].sum()
    frequencies = weight_histogram[FREQUENCY]
    return max(float((proportions**2 / frequencies).sum()) * float(frequencies.sum()), 1.0)
