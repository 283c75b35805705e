"""Converting a rule table to a rule list, with the statistics that its edits have left valid."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import polars as pl

from id3_polars._core.calendar_fields import list_calendar_fields
from id3_polars._core.columns import Field, require_columns
from id3_polars._core.dtypes import is_supported, is_text
from id3_polars._core.entropy import TIE_TOLERANCE
from id3_polars._core.errors import OptionError
from id3_polars._core.series import make_indices, scatter_values
from id3_polars._io import Source
from id3_polars._rules.features import Feature
from id3_polars._rules.matching import RuleMatcher
from id3_polars._rules.probabilities import ProbabilityEstimate
from id3_polars._rules.reading import validation
from id3_polars._rules.reading.extra_columns import (
    GENERATED_RULE_ID,
    parse_extra_columns,
    validate_typed_ids,
)
from id3_polars._rules.reading.parsing import (
    DecimalSeparators,
    ParseContext,
    parse_classes,
    parse_conditions,
    parse_values,
)
from id3_polars._rules.reading.rows import STATISTIC_DTYPES, RawRule, RawTable, read_raw_table
from id3_polars._rules.rule_list import RuleList
from id3_polars._rules.statistics import (
    RuleStatistics,
    build_rule_statistics,
    count_correct_by_rule,
    sum_counts_by,
    sum_counts_by_rule,
)


@dataclass(frozen=True, kw_only=True)
class RuleTableContext:
    """The features and the target of a rule table. A model supplies more than a schema does."""

    features: Sequence[Feature]
    target: str
    classes: pl.Series  #: in the dtype of the target
    rules: pl.DataFrame | None = None  #: the nested rule table of the model
    statistics: RuleStatistics | None = None
    estimate: ProbabilityEstimate | None = None
    rule_numbers: pl.Series | None = None  #: the model's rule number for each row of `rules`
    overlaps: bool = True  #: whether the order of the model's rules matters

    @classmethod
    def from_schema(cls, schema: Mapping[str, Any], target: str | None) -> Self:
        if not isinstance(schema, Mapping) or not schema:
            raise OptionError(
                f"schema must give the dtypes of the features and the target, not {schema!r}; "
                "pass tree.schema, or the tree itself. id3.load opens a saved tree"
            )
        try:
            dtypes = pl.Schema(schema)
        except TypeError as error:
            raise OptionError(f"schema must map names to Polars dtypes: {error}") from None
        if target is None:
            target = dtypes.names()[-1]
        require_columns(dtypes, [target], "target")
        target_dtype = dtypes.pop(target)
        if not is_supported(target_dtype):
            raise OptionError(
                f"the target {target!r} is {target_dtype}, which cannot be a class; set `target`"
            )
        features = [
            Feature(name, dtype, False, pl.Series([None], dtype=_get_value_dtype(dtype)))
            for name, dtype in dtypes.items()
            if is_supported(dtype)
        ]
        classes = pl.Series([False, True] if target_dtype == pl.Boolean else [], dtype=target_dtype)
        return cls(features=features, target=target, classes=classes)

    @property
    def has_positive_class(self) -> bool | None:
        """Whether the model's rule tables have a `rate`; None if only a schema was given."""
        return None if self.statistics is None else self.statistics.positive_label is not None

    @property
    def training_categories(self) -> dict[str, list[str]]:
        """The categories that training saw, for the text columns where they are known."""
        values_by_column = {
            feature.name: feature.values.drop_nulls()
            for feature in self.features
            if feature.has_nulls is not None
        }
        values_by_column[self.target] = self.classes
        return {
            name: values.to_list()
            for name, values in values_by_column.items()
            if is_text(values.dtype) and len(values)
        }


def read_rule_table(source: Source, context: RuleTableContext) -> tuple[RuleList, RuleStatistics]:
    """Read the rules of `source` in order, and warn of probable mistakes in them."""
    has_positive_class = context.has_positive_class
    table = read_raw_table(source, may_have_positive_class=has_positive_class is not False)
    context = _add_calendar_features(context, table)
    parse_context = _build_parse_context(table, context)
    conditions = parse_conditions(table.rules, parse_context)
    rules = RuleList.from_triples(parse_context.schema, conditions)
    validate_typed_ids(table.rules, rules.ids)
    extra_columns = parse_extra_columns(table, parse_context, has_rate=bool(has_positive_class))
    attributes = _parse_attributes(table.rules, rules.ids, context.classes.dtype, parse_context)

    matcher = RuleMatcher(rules)
    validation.warn_of_unreachable_rules(rules, matcher, table.rules)
    validation.warn_of_gaps(
        rules,
        matcher,
        table,
        has_fallbacks=attributes["fallback"].any(),
        model_rules=context.rules,
        model_is_tree=not context.overlaps,
    )
    validation.warn_of_edited_descriptions(rules, table.rules)
    validation.warn_of_unknown_categories(rules, attributes, parse_context)

    # A duplicate never decides a row, and without duplicates an id identifies one rule.
    is_first = rules.ids.is_first_distinct()
    if not is_first.all():
        conditions = [conditions[index] for index in is_first.arg_true()]
        rules = RuleList.from_triples(parse_context.schema, conditions)
        attributes = attributes.filter(is_first)
        if extra_columns.width:
            extra_columns = extra_columns.filter(is_first)
    if context.rules is not None:
        attributes = _restore_model_statistics(attributes, rules.ids, context.rules)
    statistics = _build_statistics(attributes, rules.ids, context)
    rules = replace(rules, conditions=rules.conditions.add_training_values(context.features))
    return replace(rules, extra_columns=extra_columns), statistics


def _add_calendar_features(context: RuleTableContext, table: RawTable) -> RuleTableContext:
    """Add the calendar features of the context's timestamps that `table` tests."""
    stored_fields = {
        feature.input_name: Field(feature.path, feature.input_dtype) for feature in context.features
    }
    known_names = {context.target, *(feature.name for feature in context.features)}
    tested_names = {
        (condition.feature.text or "").strip().casefold()
        for rule in table.rules
        for condition in rule.conditions
    }
    calendar_features = [
        Feature(name, dtype, False, pl.Series([None], dtype=dtype), nesting=path, calendar=part)
        for name, (path, dtype, part) in list_calendar_fields(stored_fields).items()
        if name not in known_names and name.strip().casefold() in tested_names
    ]
    return replace(context, features=[*context.features, *calendar_features])


def _build_parse_context(table: RawTable, context: RuleTableContext) -> ParseContext:
    schema = pl.Schema((feature.name, feature.dtype) for feature in context.features)
    numeric_features = {name for name, dtype in schema.items() if dtype.is_numeric()}
    numeric_cells = [cell for rule in table.rules for cell in rule.statistics.values()]
    numeric_cells += [
        cell
        for rule in table.rules
        for condition in rule.conditions
        if condition.feature.text in numeric_features
        for cell in condition.values
    ]
    return ParseContext(
        schema=schema,
        target=context.target,
        training_categories=context.training_categories,
        decimal_separators=DecimalSeparators.from_cells(numeric_cells),
        cell_format=table.cell_format,
    )


def _parse_attributes(
    rules: Sequence[RawRule], rule_ids: pl.Series, target_dtype: pl.DataType, context: ParseContext
) -> pl.DataFrame:
    """Return the prediction and the statistics of each rule, as in a nested table.

    A rule whose id differs from its entry in `rule_ids` has been edited, and has null statistics.
    """
    class_by_text = parse_classes(rules, target_dtype, context)
    parsed_statistics = {
        name: parse_values((rule.statistics[name] for rule in rules), dtype, name, context)
        for name, dtype in STATISTIC_DTYPES.items()
    }
    rows = []
    for rule, rule_id in zip(rules, rule_ids, strict=True):
        row = {"prediction": _get_prediction(rule, class_by_text), "class_counts": []}
        is_edited = rule.rule_id != rule_id and GENERATED_RULE_ID.fullmatch(rule.rule_id or "")
        if not is_edited:
            for name, cell in rule.statistics.items():
                row[name] = parsed_statistics[name][cell.text]
            _validate_statistics(rule, support=row["support"], confidence=row["confidence"])
            row["class_counts"] = [
                {"class": class_by_text[cell.text], "count": count}
                for cell, count in rule.class_counts
            ]
        rows.append(row)
    class_dtype = _get_value_dtype(target_dtype)
    parsed_dtype = class_dtype
    if class_dtype.is_temporal():
        parsed_dtype = pl.Series(dtype=class_dtype).to_physical().dtype
    attributes = pl.DataFrame(rows, _build_attribute_schema(parsed_dtype))
    return attributes.cast(_build_attribute_schema(class_dtype))


def _get_prediction(rule: RawRule, class_by_text: Mapping[str | None, Any]) -> Any:
    first_cell, *other_cells = rule.predictions
    prediction = class_by_text[first_cell.text]
    for cell in other_cells:
        if class_by_text[cell.text] != prediction:
            raise cell.make_error(
                f"differs from {first_cell.text!r} in row {first_cell.row_number:,} of the same "
                "rule; change every row of a rule, or leave the prediction in one row only"
            )
    return prediction


def _validate_statistics(rule: RawRule, *, support: float | None, confidence: float | None) -> None:
    if support is not None and not 0 <= support < math.inf:
        raise rule.statistics["support"].make_error("is not a row count; correct it, or clear it")
    if confidence is not None and not 0 <= confidence <= 1 + TIE_TOLERANCE:
        raise rule.statistics["confidence"].make_error(
            "is not from 0 to 1; correct it, or clear it"
        )


def _get_value_dtype(dtype: pl.DataType) -> pl.DataType:
    return pl.String() if is_text(dtype) else dtype


def _build_attribute_schema(class_dtype: pl.DataType) -> pl.Schema:
    class_counts = pl.List(pl.Struct({"class": class_dtype, "count": pl.Float64}))
    return pl.Schema({"prediction": class_dtype, **STATISTIC_DTYPES, "class_counts": class_counts})


def _restore_model_statistics(
    attributes: pl.DataFrame, rule_ids: pl.Series, model_rules: pl.DataFrame
) -> pl.DataFrame:
    """Use the model's statistics for the rules that it has, as cells may be rounded or cleared."""
    model_indices = rule_ids.replace_strict(
        model_rules["rule_id"], make_indices(model_rules.height), default=None
    )
    names = [*STATISTIC_DTYPES, "class_counts"]
    model_attributes = model_rules[model_indices].select("prediction", *names)
    model_attributes = model_attributes.cast(attributes.select("prediction", *names).schema)
    has_same_prediction = pl.col("prediction") == attributes["prediction"]
    model_attributes = model_attributes.with_columns(
        confidence=pl.when(has_same_prediction).then("confidence")
    )
    is_new_rule = model_indices.is_null()
    return attributes.with_columns(
        pl.when(is_new_rule).then(name).otherwise(model_attributes[name]) for name in names
    )


def _build_statistics(
    attributes: pl.DataFrame, rule_ids: pl.Series, context: RuleTableContext
) -> RuleStatistics:
    """The classes are those of `context`, and any other that `attributes` names."""
    entries = attributes.select("class_counts", number=make_indices(attributes.height))
    entries = entries.explode("class_counts", empty_as_null=False).unnest("class_counts")
    known_classes = context.classes.cast(entries["class"].dtype)
    class_values = pl.concat([attributes["prediction"], entries["class"], known_classes])
    class_values = class_values.unique().sort()
    labels = class_values.search_sorted(attributes["prediction"])
    entries = entries.with_columns(label=class_values.search_sorted(entries["class"]))
    counts = sum_counts_by(entries, "number", "label")
    support = attributes["support"]
    all_counts = pl.concat([support, counts["count"]])
    is_integral = bool((all_counts % 1 == 0).all() and (all_counts < 2**63).all())
    if is_integral:
        support = support.cast(pl.Int64)
        counts = counts.cast({"count": pl.Int64})
    statistics = build_rule_statistics(
        counts,
        target=context.target,
        classes=class_values.cast(context.classes.dtype).alias("class"),
        labels=labels,
        fixed_labels=True,
        weighted=not is_integral,
        fallback=attributes["fallback"].fill_null(False),
        support=support,
        confidence=_compute_confidence(attributes, counts, labels),
    )
    statistics = replace(statistics, unmatched=_get_unmatched_count(rule_ids, context))
    model = context.statistics
    if model is None:
        return statistics
    # The model gives the majority class and the class weights. A new class has the weight 1.
    new_labels = class_values.search_sorted(known_classes)
    class_weights = model.class_weights
    if class_weights is not None:
        class_weights = scatter_values(len(class_values), new_labels, class_weights, 1.0)
    return replace(
        statistics,
        majority=None if model.majority is None else new_labels[model.majority],
        positive_label=None if model.positive_label is None else new_labels[model.positive_label],
        inherited_estimate=_select_model_estimate(rule_ids, new_labels, context),
        class_weights=class_weights,
        weighted=model.weighted,
        row_weight=model.row_weight,
        provenance=model.provenance,
    )


def _select_model_estimate(
    rule_ids: pl.Series, new_labels: pl.Series, context: RuleTableContext
) -> ProbabilityEstimate | None:
    """Return the model's probabilities for the rules that it has."""
    if context.rules is None or context.estimate is None:
        return None
    numbers = rule_ids.replace_strict(context.rules["rule_id"], context.rule_numbers, default=None)
    return context.estimate.select_rules(numbers, new_labels)


def _compute_confidence(
    attributes: pl.DataFrame, counts: pl.DataFrame, labels: pl.Series
) -> pl.Series:
    """Keep a rule's confidence, unless its class counts show that the prediction was changed."""
    correct_counts = count_correct_by_rule(counts, labels)
    proportion = (correct_counts / sum_counts_by_rule(counts, len(labels))).fill_nan(None)
    confidence = attributes["confidence"]
    # The confidence of a fallback rule is that of its whole node, and not of its own rows.
    is_valid = ((confidence - proportion).abs() <= TIE_TOLERANCE) | attributes["fallback"]
    return confidence.zip_with(is_valid.fill_null(False), proportion.fill_null(confidence))


def _get_unmatched_count(rule_ids: pl.Series, context: RuleTableContext) -> float | None:
    """Return the model's count of unmatched rows, if every rule still decides the same rows."""
    if context.rules is None or context.statistics is None:
        return None  # A table does not show which rules were deleted or moved.
    model_ids = context.rules["rule_id"]
    is_kept = model_ids.is_in(rule_ids.implode())
    kept_ids = model_ids.filter(is_kept)
    if context.overlaps:
        has_same_rules = kept_ids.equals(rule_ids)
    else:
        has_same_rules = kept_ids.sort().equals(rule_ids.sort())
    has_lost_rows = context.rules["support"].filter(~is_kept).ne_missing(0).any()
    return context.statistics.unmatched if has_same_rules and not has_lost_rows else None
