"""`Drift`: how far new rows are from the training data. It needs no target column."""

from collections.abc import Iterable
from dataclasses import dataclass
from numbers import Real
from typing import Any, cast

import polars as pl

from id3_polars._core.errors import ID3Error, OptionError
from id3_polars._core.json_values import convert_to_json_value
from id3_polars._core.series import scatter_values
from id3_polars._data.row_weights import RowWeights
from id3_polars._evaluation.feature_drift import (
    FeatureComparison,
    HistogramPair,
    compare_features,
    compute_critical_z_score,
    depends_on_date,
)
from id3_polars._rules.counting import GroupCounts, count_effective_rows, resolve_weighted_counts
from id3_polars._rules.features import Feature
from id3_polars._rules.formatting import (
    format_percentages,
    format_text_table,
    quote_text,
    truncate_value_lists,
)
from id3_polars._rules.rule_list import RuleList
from id3_polars._rules.statistics import RuleStatistics
from id3_polars._rules.unseen_values import format_top_values, get_null_key, get_unseen_key

MAX_PSI = 0.25  #: the conventional threshold for a major shift
MAX_FEATURE_PSI = 0.1  #: the conventional threshold for a small shift
MAX_UNSEEN = 0.05
NO_RULE = "no rule matches"  #: the `rule` text of the entry for rows that match no rule
_MAX_EXAMPLES = 5
_MAX_PRINTED_ROWS = 8
_MIN_PRINTED_PSI = 0.0005  # smaller values print as 0.000
_FEATURES_SCHEMA = pl.Schema(
    {
        "feature": pl.String(),
        "is_input": pl.Boolean(),
        "psi": pl.Float64(),
        "null_share": pl.Float64(),
        "train_null_share": pl.Float64(),
    }
)
_NO_PROFILE = (
    "The model has no feature profile, because an earlier release saved it or it was read from a "
    "rule table without its model. Fit it again to compare each feature."
)
_UNSEEN_SCHEMA = pl.Schema(
    {
        "feature": pl.String(),
        "unseen_share": pl.Float64(),
        "null_share": pl.Float64(),
        "nulls_in_training": pl.Boolean(),
        "examples": pl.List(pl.String),
    }
)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Drift:
    """A comparison of new rows with the training data, as `Tree.drift` returns it.

    Printing it gives a text report.

    Attributes
    ----------
    n_rows : int
        The number of rows that were read.
    psi : float
        The population stability index of the distribution of the rows over the rules. It is 0 for
        the training distribution. By convention, 0.1 is a small shift and 0.25 a major one.
    chance_psi : float
        The expected `psi` from sampling error alone. It is large for small samples.
    rules : polars.DataFrame
        For each rule: `rule_id`, `rule`, `prediction`, `fallback`, its `support` and `share` of the
        new rows, its `train_share`, and its term of the `psi`.
    features : polars.DataFrame
        For each training `feature` that the source has: `is_input`, whether a rule reads it; the
        `psi` of its values and nulls; `null_share`; and `train_null_share`.
    has_profile : bool
        Whether the model has a profile of its training features. If not, `features` is empty.
    unseen : polars.DataFrame
        For each input `feature`: `unseen_share`, `null_share`, `nulls_in_training` and `examples`
        of unseen values. An entry is null where it is unknown or, for the unseen values of a
        numeric feature, undefined.

    Examples
    --------
    >>> drift = id3.fit(weather, "play").drift(weather)
    >>> drift.psi, drift.alarms()
    (0.0, [])
    """

    n_rows: int
    psi: float
    chance_psi: float
    rules: pl.DataFrame
    features: pl.DataFrame
    has_profile: bool
    unseen: pl.DataFrame
    _rule_histograms: HistogramPair
    _comparisons: list[FeatureComparison]

    def alarms(
        self,
        *,
        max_psi: float = MAX_PSI,
        max_feature_psi: float = MAX_FEATURE_PSI,
        max_unseen: float = MAX_UNSEEN,
        all_features: bool = False,
    ) -> list[str]:
        """List the thresholds that the new rows exceed.

        A change in a distribution must also be statistically significant. Dates and timestamps
        that merely advance raise no alarm.

        Parameters
        ----------
        max_psi : float, default 0.25
            The largest acceptable value of `psi` minus `chance_psi`. It does not apply if a rule
            tests a date, since the rows then move between the rules as time passes.
        max_feature_psi : float, default 0.1
            The largest acceptable PSI of an input's non-null values, above that of chance.
        max_unseen : float, default 0.05
            The largest acceptable proportion of unseen values in an input, and the largest
            acceptable change in its proportion of nulls.
        all_features : bool, default False
            Whether to check the features that no rule reads as well.

        Returns
        -------
        list of str
            One message for each exceeded threshold; empty if there is none.

        Raises
        ------
        OptionError
            If a threshold is not a number of at least 0.

        Examples
        --------
        >>> id3.fit(weather, "play").drift(weather.with_columns(windy=None)).alarms()[-1]
        'windy is null in 100.0% of rows, and never was in training'
        """
        require_non_negative("max_psi", max_psi)
        require_non_negative("max_unseen", max_unseen)
        require_non_negative("max_feature_psi", max_feature_psi)
        messages = []
        inputs = [comparison for comparison in self._comparisons if comparison.is_input]
        tests_date = any(depends_on_date(comparison.feature) for comparison in inputs)
        is_significant = self._rule_histograms.is_significant(compute_critical_z_score(1))
        if self.psi - self.chance_psi > max_psi and is_significant and not tests_date:
            messages.append(f"PSI {self.psi:.3f} is more than {max_psi:g} above chance")
        for row in self.unseen.iter_rows(named=True):
            name = quote_text(row["feature"])
            if row["unseen_share"] is not None and row["unseen_share"] > max_unseen:
                messages.append(
                    f"{name} has unseen values in {row['unseen_share']:.1%} of rows, "
                    f"such as {quote_text(row['examples'][0])}"
                )
            if row["nulls_in_training"] is False and row["null_share"] > max_unseen:
                messages.append(
                    f"{name} is null in {row['null_share']:.1%} of rows, and never was in training"
                )
        checked = self._comparisons if all_features else inputs
        z_score = compute_critical_z_score(len(checked))
        for comparison in checked:
            if message := comparison.find_value_alarm(max_feature_psi, z_score):
                messages.append(message)
            is_checked_above = comparison.is_input and comparison.feature.has_nulls is False
            if not is_checked_above and (
                message := comparison.find_null_alarm(max_unseen, z_score)
            ):
                messages.append(message)
        return messages

    def to_dict(self) -> dict[str, Any]:
        """Convert the report to values that `json.dumps` writes as strict JSON.

        Returns
        -------
        dict
            Each attribute by its name. A table is a list with a dict for each row.

        Examples
        --------
        >>> id3.fit(weather, "play").drift(weather).to_dict()["features"][0]["psi"]
        0.0
        """
        attributes = {name: value for name, value in vars(self).items() if not name.startswith("_")}
        return cast(dict[str, Any], convert_to_json_value(attributes))

    def __repr__(self) -> str:
        headline = f"PSI {self.psi:.3f} on {self.n_rows:,} rows ({self.chance_psi:.3f} by chance)"
        sections = [headline, self._format_rules(), self._format_features(), self._format_inputs()]
        return "\n\n".join(filter(None, sections))

    def _format_features(self) -> str:
        """The features with the largest PSI."""
        if not self.has_profile:
            return _NO_PROFILE
        shifted = self.features.filter(pl.col("psi") >= _MIN_PRINTED_PSI)
        if shifted.is_empty():
            return ""
        printed = shifted.sort("psi", descending=True, maintain_order=True).head(_MAX_PRINTED_ROWS)
        columns = {
            "feature": [quote_text(name) for name in printed["feature"]],
            "input": ["yes" if is_input else "no" for is_input in printed["is_input"]],
            "PSI": [f"{psi:.3f}" for psi in printed["psi"]],
            "null": format_percentages(printed["null_share"]),
            "in training": format_percentages(printed["train_null_share"]),
        }
        table = format_text_table(columns, left={"feature"})
        if printed.height == shifted.height:
            return table
        return f"{table}\n{printed.height} of {self.features.height:,} features; see .features"

    def _format_rules(self) -> str:
        """The rules with the largest PSI terms."""
        shifted = self.rules.filter(pl.col("psi") >= _MIN_PRINTED_PSI)
        if shifted.is_empty():
            return ""
        printed = shifted.sort("psi", descending=True, maintain_order=True).head(_MAX_PRINTED_ROWS)
        heading = "rules that moved most"
        columns = {
            "share": format_percentages(printed["share"]),
            "in training": format_percentages(printed["train_share"]),
            "PSI": [f"{term:.3f}" for term in printed["psi"]],
            heading: [truncate_value_lists(rule) for rule in printed["rule"]],
        }
        return format_text_table(columns, left={heading})

    def _format_inputs(self) -> str:
        """The inputs that have unseen values or nulls."""
        affected = self.unseen.filter(pl.sum_horizontal("unseen_share", "null_share") > 0)
        if affected.is_empty():
            return ""
        new_nulls = pl.col("null_share") * ~pl.col("nulls_in_training").fill_null(True)
        printed = affected.sort(
            pl.sum_horizontal("unseen_share", new_nulls), descending=True, maintain_order=True
        ).head(_MAX_PRINTED_ROWS)
        boolean_text = {True: "yes", False: "no", None: "-"}
        columns = {
            "input": [quote_text(name) for name in printed["feature"]],
            "unseen": format_percentages(printed["unseen_share"]),
            "null": format_percentages(printed["null_share"]),
            "nulls in training": [boolean_text[flag] for flag in printed["nulls_in_training"]],
            "examples": [", ".join(map(quote_text, values)) for values in printed["examples"]],
        }
        table = format_text_table(columns, left={"input", "examples"})
        if printed.height == affected.height:
            return table
        return f"{table}\n{printed.height} of {affected.height:,} such inputs; see .unseen"


def require_non_negative(name: str, value: object) -> None:
    """Validate a threshold option. NumPy's numbers are accepted; NaN is not."""
    if not (isinstance(value, Real) and float(value) >= 0):
        raise OptionError(f"{name} must be a number of at least 0, not {value!r}")


def build_drift(
    group_counts: GroupCounts,
    rules: RuleList,
    statistics: RuleStatistics,
    weights: RowWeights,
) -> Drift:
    """`group_counts` has the key `number`, and monitors each input's unseen values and nulls."""
    counts = resolve_weighted_counts(group_counts.sums, weights)
    if counts.is_empty():
        raise ID3Error("source has no rows to compare with the training data; pass at least one")
    table = _build_support_table(counts, rules, statistics)
    # The proportion that one observation represents in each sample.
    row_proportion = 1 / count_effective_rows(counts)
    training_row_proportion = statistics.row_weight / float(table["train_support"].sum())

    proportion = pl.col("share")
    training_proportion = pl.col("train_share")
    actual = _replace_zero(proportion, training_proportion, row_proportion)
    expected = _replace_zero(training_proportion, proportion, training_row_proportion)
    table = table.with_columns(
        share=pl.col("support") / pl.col("support").sum(),
        train_share=pl.col("train_support") / pl.col("train_support").sum(),
    ).with_columns(psi=((actual - expected) * (actual / expected).log()).fill_nan(0.0))
    # Without drift, the PSI is approximately a scaled chi-squared variable. A rule whose expected
    # count is below one row contributes about its training proportion.
    chance_term = (1 - training_proportion) * training_proportion.clip(
        upper_bound=row_proportion + training_row_proportion
    )
    profiles = statistics.provenance.profiles
    comparisons = compare_features(group_counts, rules.conditions, profiles or {}, weights)
    return Drift(
        n_rows=group_counts.row_count,
        psi=float(table["psi"].sum()),
        chance_psi=cast(float, table.select(chance_term.sum()).item()),
        rules=table.drop("train_support"),
        features=pl.DataFrame(
            [comparison.to_row() for comparison in comparisons], _FEATURES_SCHEMA
        ),
        has_profile=profiles is not None,
        _rule_histograms=HistogramPair(
            (table["share"] / row_proportion).to_list(),
            (table["train_share"] / training_row_proportion).to_list(),
        ),
        _comparisons=comparisons,
        unseen=_build_unseen_table(group_counts, rules.conditions.used_features.values()),
    )


def _replace_zero(proportion: pl.Expr, other: pl.Expr, row_proportion: float) -> pl.Expr:
    """Keep the PSI finite: replace 0 by half a row, or by `other` if that is less."""
    substitute = other.clip(upper_bound=row_proportion / 2)
    return pl.when(proportion > 0).then(proportion).otherwise(substitute)


def _build_support_table(
    counts: pl.DataFrame, rules: RuleList, statistics: RuleStatistics
) -> pl.DataFrame:
    """Each rule's `support` and `train_support`, and those of unmatched rows if there are any."""
    matched = counts.drop_nulls("number")
    support = scatter_values(statistics.table.height, matched["number"], matched["count"], 0)
    table = statistics.table[rules.numbers].select(
        rules.ids,
        rules.format_rules(),
        pl.col("prediction", "fallback"),
        support=support[rules.numbers],
        train_support="support",
    )
    unmatched = counts.filter(pl.col("number").is_null())["count"].sum()
    if not unmatched and not statistics.unmatched:
        return table
    no_rule = pl.select(rule=pl.lit(NO_RULE), support=unmatched, train_support=statistics.unmatched)
    return pl.concat([table, no_rule], how="diagonal_relaxed")


def _build_unseen_table(group_counts: GroupCounts, features: Iterable[Feature]) -> pl.DataFrame:
    row_count = group_counts.row_count
    rows = []
    for feature in features:
        unseen = group_counts.value_counts.get(get_unseen_key(feature))
        nulls = group_counts.value_counts[get_null_key(feature)]
        rows.append(
            {
                "feature": feature.name,
                "unseen_share": None if unseen is None else unseen["rows"].sum() / row_count,
                "null_share": nulls["rows"].sum() / row_count,
                "nulls_in_training": feature.has_nulls,
                "examples": [] if unseen is None else format_top_values(unseen, _MAX_EXAMPLES),
            }
        )
    return pl.DataFrame(rows, _UNSEEN_SCHEMA)
