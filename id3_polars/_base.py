"""The state and the private operations that trees and rule sets share.

A model maps each row to a rule index. Every output, such as the prediction or the `rule_id`, is a
Series with one value for each rule index, and is looked up by that index in Polars or in SQL.
"""

from abc import ABC, abstractmethod
from collections.abc import Collection
from dataclasses import replace
from functools import cached_property, partial
from typing import Literal, Self, get_args

import polars as pl

from id3_polars._core.columns import format_names, make_unique_name
from id3_polars._core.dtypes import format_values
from id3_polars._core.errors import OptionError, SourceError, warn_user
from id3_polars._core.series import build_gather_expr, make_indices, scatter_nested_values
from id3_polars._data.row_weights import ColumnOption, RowWeights, list_inputs
from id3_polars._data.targets import validate_target
from id3_polars._io import Source, SparkFrame, is_spark_frame, is_text_source, translate_read_errors
from id3_polars._rules.conditions import ConditionTable
from id3_polars._rules.features import Feature, get_input_schema
from id3_polars._rules.group_keys import NO_GROUP_KEYS, GroupKeys
from id3_polars._rules.provenance import BatchDigest
from id3_polars._rules.rule_list import DecisionPaths, RuleList
from id3_polars._rules.statistics import RuleStatistics, resolve_class_index
lazy from id3_polars._evaluation.feature_drift import build_histogram_exprs
lazy from id3_polars._rules.class_counts import (
    LabelledCounts,
    RefreshedCounts,
    build_actual_class_expr,
)
lazy from id3_polars._rules.counting import AggregationQuery, GroupCounts, GroupingSpec, count_rows
lazy from id3_polars._rules.input_reader import InputReader
lazy from id3_polars._rules.matching import RuleMatcher
lazy from id3_polars._rules.probabilities import ProbabilityEstimate
lazy from id3_polars._rules.unseen_values import (
    UnseenValueMonitor,
    build_monitored_exprs,
    warn_about_unseen_inputs,
)
lazy from id3_polars._spark import append_columns

type Output = Literal["prediction", "rule_id", "confidence"]

# With fewer rows, the streaming engine takes longer to start than it saves.
_MIN_STREAMING_ROWS = 50_000
# The time per row of a native expression grows with the number of rules.
_MAX_NATIVE_RULES = 1_000


class BaseClassifier(ABC):
    """Rules and their statistics. A subclass defines how a row is matched to its rule."""

    _overlaps = True  #: whether a row can match several rules, so that their order matters

    def __init__(self, conditions: ConditionTable, statistics: RuleStatistics) -> None:
        self._conditions = conditions
        self._statistics = statistics
        self._input_features = conditions.used_features.values()
        self._numbers = make_indices(statistics.table.height).alias("number")

    @property
    def target(self) -> str:
        """The name of the target column."""
        return self._statistics.target

    @property
    def classes(self) -> pl.Series:
        """The classes, sorted by value, in the target's dtype."""
        return self._statistics.classes.clone()

    @property
    def features(self) -> dict[str, str]:
        """Each feature's kind: "categorical" or "numeric". It includes calendar features."""
        return {feature.name: feature.kind for feature in self._conditions.features}

    @property
    def schema(self) -> pl.Schema:
        """The dtypes that the features and the target had in training.

        A calendar feature such as `ts.hour` is represented by its timestamp, `ts`.
        """
        features = get_input_schema(self._conditions.features)
        return pl.Schema(features | {self.target: self._statistics.classes.dtype})

    @property
    def inputs(self) -> pl.Schema:
        """The part of `schema` that prediction reads."""
        return get_input_schema(self._input_features)

    @property
    def batch_ids(self) -> tuple[str, ...]:
        """The `batch_id` of each batch in the model's counts, in the order of their addition."""
        return tuple(self._statistics.provenance.batches)

    @abstractmethod
    def _get_rules(self) -> RuleList:
        """Return the rules. Listing those of a large tree is slow, so prediction avoids it."""

    @abstractmethod
    def _build_lookup_expr(self, rule_values: pl.Series, schema: pl.Schema | None) -> pl.Expr:
        """Look up `rule_values` at each row's rule index; null where no rule matches."""

    @abstractmethod
    def _render_sql(self, rule_values: pl.Series, dialect: str) -> str:
        """Render the lookup of `_build_lookup_expr` as SQL."""

    @abstractmethod
    def _estimate_probabilities(self) -> ProbabilityEstimate:
        """Compute the class probabilities of each rule index."""

    @abstractmethod
    def _to_bytes(self) -> bytes:
        """Serialize the model in the format of `save`."""

    @abstractmethod
    def _replace_counts(self, counts: RefreshedCounts) -> Self:
        """Return the same rules with new class counts."""

    def _get_decision_paths(self, rule_indices: pl.Series) -> DecisionPaths:
        """Return the sequence of conditions that leads to each of `rule_indices`."""
        return DecisionPaths.from_rules(self._get_rules(), rule_indices)

    @property
    def _extra_columns(self) -> pl.DataFrame:
        """The text that a user gave each rule index, such as `rule_name` or `reason`."""
        return pl.DataFrame()

    def _get_output(self, name: str) -> pl.Series:
        """Return the "prediction", "confidence", "rule_id" or extra column of each rule index."""
        if name in self._extra_columns.columns:
            return self._extra_columns.get_column(name)
        if name not in get_args(Output.__value__):
            names = [*get_args(Output.__value__), "probability", *self._extra_columns.columns]
            raise OptionError(f"output must be one of {format_names(names)}, not {name!r}")
        return self._rule_ids if name == "rule_id" else self._statistics.table[name]

    def _resolve_output(self, output: str, of: object) -> pl.Series:
        """Return the values that the arguments `output` and `of` select, for each rule index."""
        if output == "probability":
            return self._get_probability_output(of).alias(output)
        if of is not None:
            raise OptionError(f"of={of!r} goes with output='probability', not with {output!r}")
        return self._get_output(output).alias(output)

    def _get_probability_output(self, of: object = None) -> pl.Series:
        """Return each rule index's probability of the class `of`, by default `positive_class`."""
        label = self._statistics.positive_label
        if of is not None or label is None:
            label = resolve_class_index(self._statistics.classes, of)
        return self._estimate.get_probabilities(label)

    def _get_step_support(self) -> pl.Series:
        """Return the support that `explain` reports for each rule index that a step reaches."""
        return self._statistics.table["support"]

    @cached_property
    def _estimate(self) -> ProbabilityEstimate:
        return self._estimate_probabilities()

    @cached_property
    def _rule_ids(self) -> pl.Series:
        rules = self._get_rules()
        return scatter_nested_values(len(self._numbers), rules.numbers, rules.ids)

    @cached_property
    def _reader(self) -> InputReader:
        return InputReader.from_features(
            self._input_features, target=self.target, target_dtype=self.classes.dtype
        )

    def _build_portable_expr(self, rule_values: pl.Series) -> pl.Expr:
        """Look up `rule_values` in a query of unknown schema, if possible without Python."""
        if (~self._statistics.table["fallback"]).sum() > _MAX_NATIVE_RULES:
            return self._build_lookup_expr(rule_values, None)
        values_in_order = rule_values[self._get_rules().numbers]
        return build_gather_expr(values_in_order, self._native_index_expr).alias(rule_values.name)

    @cached_property
    def _native_index_expr(self) -> pl.Expr:
        rules = self._get_rules()
        rules = replace(rules, conditions=rules.conditions.drop_unused_values())
        return RuleMatcher(rules).build_native_index_expr()

    def _collect_rule_values(self, rule_values: pl.Series, source: Source) -> pl.Series:
        """Look up `rule_values` for each row of `source`, and warn of unseen input values."""
        frame, schema = self._reader.scan_inputs(source)
        is_small = isinstance(source, pl.DataFrame) and source.height < _MIN_STREAMING_ROWS
        monitor = UnseenValueMonitor(self._input_features, warn_at_once=False)
        with translate_read_errors(source):
            lookup = self._build_lookup_expr(rule_values, schema)
            query = frame.select(monitor.wrap_expr(lookup, rule_values.dtype))
            row_values = query.collect(engine="in-memory" if is_small else "auto").to_series()
        monitor.emit_warnings()
        return row_values

    def _collect_probabilities(self, estimate: ProbabilityEstimate, source: Source) -> pl.DataFrame:
        """Look up each class's probability in `estimate` for each row of `source`."""
        rule_indices = self._collect_rule_values(self._numbers, source)
        return estimate.build_probability_table(rule_indices, format_values(self.classes))

    def _build_output_struct(
        self, prefix: str, existing_names: Collection[str], *, ignore_case: bool = False
    ) -> pl.Series:
        """Build the columns that `apply` adds, as one struct for each rule index."""
        requested = [self._get_output(name) for name in ("prediction", "confidence", "rule_id")]
        if self._statistics.positive_label is not None:
            requested.append(self._get_probability_output())
        requested += map(self._get_output, self._extra_columns.columns)
        outputs: list[pl.Series] = []
        for values in requested:
            requested_name = prefix + values.name
            taken_names = [*existing_names, *(column.name for column in outputs)]
            name = make_unique_name(requested_name, taken_names, ignore_case=ignore_case)
            if name != requested_name:
                warn_user(
                    f"the data has a column {requested_name!r}, so the model's output is named "
                    f"{name!r}; set prefix to choose other names"
                )
            outputs.append(values.alias(name))
        return pl.DataFrame(outputs).to_struct()

    def _apply_on_polars(self, source: Source, prefix: str) -> pl.LazyFrame:
        rows = self._reader.open_source(source, self.inputs, keep_others=True)
        frame, schema = self._reader.resolve_inputs(source, rows, self.inputs)
        outputs = self._build_output_struct(prefix, schema)
        monitor = UnseenValueMonitor(self._input_features, warn_at_once=True)
        lookup = monitor.wrap_expr(self._build_lookup_expr(outputs, schema), outputs.dtype)
        temporary_names = schema.keys() - rows.collect_schema().keys()
        # Unnesting the expression itself would compute it once for each field.
        struct_name = make_unique_name("outputs", [*schema, *outputs.struct.fields])
        return (
            frame.with_columns(lookup.alias(struct_name))
            .unnest(struct_name)
            .drop(pl.selectors.by_name(temporary_names))
        )

    def _apply_on_spark(self, source: SparkFrame, prefix: str) -> SparkFrame:
        # Spark compares column names without regard to letter case.
        outputs = self._build_output_struct(prefix, source.columns, ignore_case=True)

        def select_outputs(rows: pl.LazyFrame) -> pl.LazyFrame:
            frame, schema = self._reader.scan_inputs(rows)
            return frame.select(outputs=self._build_lookup_expr(outputs, schema)).unnest("outputs")

        return append_columns(source, self.inputs, select_outputs)

    def _require_weight_if_weighted(self, weights: RowWeights) -> None:
        if self._statistics.weighted and not weights.is_given:
            raise OptionError(
                "weight and frequency are None, but the model's counts are weights, which cannot "
                "be compared with row counts; give them as in fit, or weight=pl.lit(1) if each row "
                "weighs 1"
            )

    def _resolve_target(self, target: ColumnOption) -> str | pl.Expr:
        return self.target if target is None else validate_target(target)

    def _count_by_class(
        self,
        source: Source,
        weights: RowWeights,
        target: ColumnOption,
        by: GroupKeys = NO_GROUP_KEYS,
    ) -> LabelledCounts:
        counts = self._count_by_rule(source, weights, self._resolve_target(target), by)
        warn_about_unseen_inputs(self._input_features, counts.value_counts, counts.row_count)
        return LabelledCounts.from_group_counts(counts, self._statistics, weights)

    def _count_by_rule(
        self,
        source: Source,
        weights: RowWeights,
        target: ColumnOption,
        by: GroupKeys = NO_GROUP_KEYS,
    ) -> GroupCounts:
        """Count the rows of each group and rule, and by class as well unless `target` is None."""
        untyped_columns = [*weights.inputs, *by.names, *by.input_columns]
        query = AggregationQuery(
            input_columns=[*self.inputs, *list_inputs(target), *by.input_columns],
            open_source=partial(self._reader.scan_inputs, target=target, infer=untyped_columns),
            build_grouping=partial(self._build_grouping_spec, target=target, by=by),
            weights=weights,
            target=target,
        )
        return count_rows(source, query)

    def _refresh_counts(self, counts: LabelledCounts, *, add: bool, batch_id: str | None) -> Self:
        provenance = self._statistics.provenance
        if not add:
            provenance = provenance.clear_batches()
        if batch_id is not None:
            digest = BatchDigest.from_counts(counts.counts, self._rule_ids)
            if provenance.has_batch(batch_id, digest):
                return self
            provenance = provenance.add_batch(batch_id, digest)
        return self._replace_counts(
            RefreshedCounts.from_labelled_counts(
                self._statistics, counts, add=add, provenance=provenance
            )
        )

    def _count_for_drift(self, source: Source, weights: RowWeights) -> GroupCounts:
        """Count the rows of each rule, and of each bin of the profiled features."""
        profiles = self._statistics.provenance.profiles or {}
        features = [feature for feature in self._conditions.features if feature.name in profiles]
        if is_spark_frame(source):
            columns = {name.casefold() for name in source.columns}
            features = [
                feature
                for feature in features
                if columns & {feature.name.casefold(), feature.path[0].casefold()}
            ]
        reader = self._reader.add_optional_features(features)
        query = AggregationQuery(
            input_columns=list(reader.inputs),
            open_source=partial(reader.scan_inputs, infer=weights.inputs),
            build_grouping=partial(self._build_drift_grouping, features=features, weights=weights),
            weights=weights,
        )
        try:
            return count_rows(source, query)
        except SourceError:
            if not is_text_source(source):
                raise
        # A column that no rule reads must not stop the check if it no longer parses as its dtype.
        open_source = partial(self._reader.scan_inputs, infer=[*weights.inputs, *reader.inputs])
        return count_rows(source, replace(query, open_source=open_source))

    def _build_drift_grouping(
        self, schema: pl.Schema, *, features: list[Feature], weights: RowWeights
    ) -> GroupingSpec:
        profiles = self._statistics.provenance.profiles or {}
        histograms = build_histogram_exprs(features, profiles, schema, weights)
        return replace(self._build_grouping_spec(schema, target=None), histograms=histograms)

    def _build_grouping_spec(
        self, schema: pl.Schema, *, target: ColumnOption, by: GroupKeys = NO_GROUP_KEYS
    ) -> GroupingSpec:
        keys = by.build_exprs(schema) | {"number": self._build_lookup_expr(self._numbers, schema)}
        if target is not None:
            keys["actual"] = build_actual_class_expr(self._statistics, schema, target)
        return GroupingSpec(
            keys=keys,
            monitored=build_monitored_exprs(self._input_features, schema, all_nulls=target is None),
        )
