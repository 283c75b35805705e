"""`diff`: the comparison of two models."""

from functools import partial

import polars as pl

from id3_polars._core.columns import resolve_column_name
from id3_polars._core.errors import OptionError
from id3_polars._evaluation.diff import diff_rule_tables
from id3_polars._evaluation.drift import require_non_negative
from id3_polars._io import Source
from id3_polars._rules.counting import AggregationQuery, GroupingSpec, count_rows
from id3_polars._rules.input_reader import InputReader
from id3_polars.classifier import Classifier


def diff(
    old: Classifier, new: Classifier, *, tolerance: float = 0.0, on: Source | None = None
) -> pl.DataFrame:
    """List the rules that were added, removed, changed or moved between two models.

    Rules are matched by `rule_id`. A rule has changed if its prediction or its confidence has, or
    its text in an extra column that both models have, such as `reason`. It has moved if both models
    are rule sets, and its position relative to the other rules differs.

    Parameters
    ----------
    old : Tree or RuleSet
        The model before the change.
    new : Tree or RuleSet
        The model after the change. It must have the same target as `old`.
    tolerance : float, default 0.0
        The largest difference in confidence that does not count as a change.
    on : source, optional
        Rows to score with both models, in one streaming pass. They need no target column.

    Returns
    -------
    polars.DataFrame
        `change`, `rule_id`, `rule`, `fallback`, and the old and new `prediction`, `confidence` and
        `support`, which are null for the model that lacks the rule. Equal models give no rows.

        With `on`, also `rows`, the number of rows that the rule decides, and `rows_changed`, those
        of them whose prediction changes, in descending order. The sum of `rows_changed` over the
        added and changed rules is the total number of changed predictions.

    Raises
    ------
    OptionError
        If `old` or `new` is not a model, if their targets differ, or if `tolerance` is negative.
    MissingColumnError
        If `on` lacks a column that either model reads.

    Examples
    --------
    >>> old = id3.fit(weather, "play", max_depth=1)
    >>> new = id3.fit(weather[1:], "play", max_depth=1)
    >>> id3.diff(old, new).select("change", "rule", "old_confidence", "new_confidence").row(0)
    ('changed', 'outlook = sunny', 0.6, 0.5)
    >>> changes = id3.diff(old, id3.fit(weather, "play"), on=weather)
    >>> changes.filter(change="added").select("rule", "rows", "rows_changed").row(0)
    ('outlook = rainy and windy = true', 2, 2)
    """
    for name, model in {"old": old, "new": new}.items():
        if not isinstance(model, Classifier):
            raise OptionError(
                f"diff takes two trees or rule sets, but {name} is of type "
                f"{type(model).__name__}; open a saved model with id3.load"
            )
    # Column names match in any letter case, so these two models can read the same target column.
    if resolve_column_name(old.target, [new.target]) != new.target:
        raise OptionError(
            f"old predicts the target {old.target!r} and new predicts {new.target!r}; "
            "pass two models of the same target"
        )
    require_non_negative("tolerance", tolerance)
    return diff_rule_tables(
        old.rules(),
        new.rules(),
        tolerance=tolerance,
        is_ordered=old._overlaps and new._overlaps,
        extra_names=[name for name in new._extra_columns.columns if name in old._extra_columns],
        transitions=None if on is None else _count_transitions(old, new, on),
    )


def _count_transitions(old: Classifier, new: Classifier, source: Source) -> pl.DataFrame:
    """The number of `rows` for each pair of `old_id` and `new_id`; null where no rule matches."""
    _require_same_time_zones(old, new)
    reader = InputReader.from_features(
        [*old._input_features, *new._input_features],
        target=new.target,
        target_dtype=new.classes.dtype,
    )
    query = AggregationQuery(
        input_columns=[*old.inputs, *new.inputs],
        open_source=reader.scan_inputs,
        build_grouping=partial(_group_by_both_rules, old, new),
    )
    sums = count_rows(source, query).sums
    old_numbers = sums.get_column("old", default=sums["new"])
    return sums.select("rows", old_id=old._rule_ids[old_numbers], new_id=new._rule_ids[sums["new"]])


def _require_same_time_zones(old: Classifier, new: Classifier) -> None:
    """Raise if a calendar feature has different values in the two models."""
    old_parts = {feature.name: feature.calendar for feature in old._input_features}
    for feature in new._input_features:
        old_part = old_parts.get(feature.name)
        if old_part and feature.calendar and old_part.time_zone != feature.calendar.time_zone:
            raise OptionError(
                f"{feature.name!r} has the time zone {old_part.time_zone} in old and "
                f"{feature.calendar.time_zone} in new, so their rules are not comparable; "
                "omit on, and compare the results of predict"
            )


def _group_by_both_rules(old: Classifier, new: Classifier, schema: pl.Schema) -> GroupingSpec:
    models = {"old": old, "new": new}
    # After a refresh, both models give every row the same rule, so one lookup is enough.
    if old.inputs == new.inputs and old._rule_ids.equals(new._rule_ids):
        del models["old"]
    keys = {
        name: model._build_lookup_expr(model._numbers, schema) for name, model in models.items()
    }
    return GroupingSpec(keys=keys)
