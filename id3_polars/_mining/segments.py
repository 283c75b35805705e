"""The public `segments` function, and its result table in the user's values and weights."""

from collections.abc import Sequence
from itertools import groupby
from operator import attrgetter
from statistics import NormalDist
from typing import Any

import polars as pl

from id3_polars._core.columns import ColumnSelection, format_names
from id3_polars._core.dtypes import find_class_index, format_values, from_ordinals, prepend_null
from id3_polars._core.errors import OptionError, require_positive_integer
from id3_polars._core.options import Options
from id3_polars._core.series import make_indices
from id3_polars._data.encoding import ColumnEncoding, TableEncoding
from id3_polars._data.row_weights import RowWeights
from id3_polars._data.selection import ColumnRequest
from id3_polars._io import Source, SparkFrame
from id3_polars._learner.context import open_training_data
from id3_polars._mining.segment_counts import Segment, SegmentCounter, SegmentCounts
from id3_polars._mining.segment_search import CountedSegment, find_segments
from id3_polars._rules.conditions import Condition, ConditionTable
from id3_polars._rules.features import Feature
from id3_polars._rules.rule_list import MEMBERS, RuleList
from id3_polars._rules.statistics import compute_wilson_bound

#: Locates a threshold to within 0.1% of the rows. More bins slow down every step of the search.
_DEFAULT_MAX_BINS = 1_024
#: For a two-sided 95% confidence interval.
_Z_SCORE = NormalDist().inv_cdf(0.975)


def segments(
    source: Source | SparkFrame,
    target: str | pl.Expr,
    value: Any,
    *,
    top: int = 10,
    features: ColumnSelection | None = None,
    exclude: ColumnSelection | None = None,
    categorical: ColumnSelection | None = None,
    numeric: ColumnSelection | None = None,
    weight: str | pl.Expr | None = None,
    frequency: str | pl.Expr | None = None,
    max_bins: int | None = None,
    memory_limit: int | str | None = None,
    progress: bool | None = None,
) -> pl.DataFrame:
    """Find the segments of a table in which one class is most frequent.

    A segment is a conjunction of conditions. A higher rate and more rows both raise its rank. Each
    segment is statistically significant among the rows that the earlier ones do not cover, so a
    table of noise gives an empty result.

    Parameters
    ----------
    source : Source or pyspark.sql.DataFrame
        The rows, in any form that `fit` accepts.
    target : str or polars.Expr
        The name of the class column, or an expression that computes the classes.
    value : object
        The class to find, as a value of `target` or as its text.
    top : int, default 10
        The maximum number of segments.
    features : str, selector or list, optional
        The columns that conditions may test. The default is the same as in `fit`.
    exclude : str, selector or list, optional
        Columns that conditions must not test.
    categorical : str, selector or list, optional
        Columns to treat as categories, whatever their dtype.
    numeric : str, selector or list, optional
        Columns to compare with thresholds, such as an ordered Enum.
    weight : str or polars.Expr, optional
        The importance of each row, as in `fit`.
    frequency : str or polars.Expr, optional
        The number of rows that each row represents, as in `fit`.
    max_bins : int, optional
        The number of quantile bins of a numeric feature. The default is 1,024.
    memory_limit : int or str, optional
        A number of bytes or a size such as "2GB". The default is half of the available memory.
    progress : bool, optional
        Whether to show progress. By default it is shown on a terminal.

    Returns
    -------
    polars.DataFrame
        A nested rule table that `read_rules` accepts, with the best segment first: `rule_id`,
        `rule`, `conditions` and `prediction`, which is `value`. The other columns are counted over
        the whole source: `support`, the `hits` of class `value`, their `rate` with its 95%
        confidence bounds `rate_low` and `rate_high`, the `lift` over the source's rate, and
        `recall`, the proportion of all hits.

    Raises
    ------
    OptionError
        If `value` is not a class of `target`, if there are no features, or if an option is invalid.
    MissingColumnError
        If a named column is not in `source`.
    SourceError
        If `source` cannot be read.

    Examples
    --------
    >>> n = pl.int_range(3_000)
    >>> log = pl.select(host=pl.format("h{}", n % 10), kb=n % 7 * 100.0, failed=n % 70 == 13)
    >>> id3.segments(log, "failed", True).select("rule", "support", "rate", "recall").rows()
    [('host = h3 and kb > 550.0', 43, 1.0, 1.0)]
    """
    require_positive_integer("top", top)
    options = Options(max_bins=_DEFAULT_MAX_BINS if max_bins is None else max_bins)
    request = ColumnRequest(
        target=target,
        features=features,
        exclude=exclude,
        categorical=categorical,
        numeric=numeric,
        weights=RowWeights(weight, frequency),
    )
    with open_training_data(
        source,
        request,
        options,
        memory_limit=memory_limit,
        progress=progress,
        uses_default_features=True,
    ) as context:
        encoding = context.encoding
        if not encoding.features and not encoding.identifiers:
            raise OptionError(
                f"there are no features to segment the target {encoding.target.column.name!r} by. "
                "Select at least one other column with `features` and `exclude`."
            )
        label = _resolve_label(value, encoding.target)
        counter = SegmentCounter.from_context(context, label)
        results = find_segments(counter, top, context.progress) if encoding.features else []
        return _build_result_table(results, counter.count_rows(), encoding, label)


def _resolve_label(value: Any, target: ColumnEncoding) -> int:
    classes = target.get_values()
    label = find_class_index(value, classes)
    if label is None:
        class_names = format_names(format_values(classes).to_list())
        raise OptionError(
            f"value={value!r} is not a class of the target {target.column.name!r}. "
            f"Pass one of {class_names}."
        )
    return label


def _build_result_table(
    results: Sequence[CountedSegment], totals: SegmentCounts, encoding: TableEncoding, label: int
) -> pl.DataFrame:
    scale = encoding.scale
    all_counts = [result.counts for result in results]

    def compute_bounds(z_score: float) -> pl.Series:
        bounds = [
            compute_wilson_bound(counts.rate, counts.support / scale.observation_count, z_score)
            for counts in all_counts
        ]
        return pl.Series(bounds, dtype=pl.Float64).clip(0.0, 1.0)

    rates = pl.Series([counts.rate for counts in all_counts], dtype=pl.Float64)
    statistics = (
        pl.DataFrame(all_counts, dict.fromkeys(SegmentCounts._fields, scale.dtype), orient="row")
        .select(scale.to_weight(pl.all()))
        .with_columns(
            rate=rates,
            rate_low=compute_bounds(-_Z_SCORE),
            rate_high=compute_bounds(_Z_SCORE),
            lift=rates / totals.rate,
            recall=pl.Series(
                [counts.hits / totals.hits for counts in all_counts], dtype=pl.Float64
            ),
        )
    )
    classes = encoding.target.get_values().cast(encoding.target.column.dtype)
    rules = _build_rule_list([result.segment for result in results], encoding.features)
    return (
        rules.build_nested_table()
        .with_columns(prediction=classes[[label] * len(results)])
        .hstack(statistics)
    )


def _build_rule_list(segments: Sequence[Segment], encodings: Sequence[ColumnEncoding]) -> RuleList:
    members = [
        (rule_index, condition)
        for rule_index, segment in enumerate(segments)
        for feature, conditions in groupby(segment, key=attrgetter("feature"))
        for condition in _rewrite_for_display(list(conditions), encodings[feature])
    ]
    distinct = list(dict.fromkeys(condition for _, condition in members))
    used_features = {condition.feature for condition in distinct}
    features = tuple(
        _build_feature(encoding, is_used=index in used_features)
        for index, encoding in enumerate(encodings)
    )
    pairs = [(rule_index, distinct.index(condition)) for rule_index, condition in members]
    return RuleList(
        ConditionTable.from_conditions(features, distinct).drop_unused_values(),
        pl.DataFrame(pairs, MEMBERS, orient="row"),
        make_indices(len(segments)),
    )


def _rewrite_for_display(conditions: list[Condition], encoding: ColumnEncoding) -> list[Condition]:
    """Return the most readable equivalent of a segment's conditions on one feature."""
    first = conditions[0]
    if first.operator.is_comparison and encoding.column.enum_dtype:
        return [_convert_bounds_to_levels(conditions, encoding, encoding.column.enum_dtype)]
    if encoding.numeric:
        return sorted(conditions, key=lambda condition: condition.operator.is_upper_bound)
    if first.op == "not in" and len(encoding.codes) <= 2 * len(first.codes):
        other_codes = tuple(code for code in encoding.codes if code not in first.codes)
        return [Condition(first.feature, "in", other_codes)]
    return conditions


def _convert_bounds_to_levels(
    bounds: list[Condition], encoding: ColumnEncoding, levels: pl.Enum
) -> Condition:
    """List the Enum levels within `bounds`. As in a tree, their codes follow their text's order."""
    level_indices = make_indices(len(levels.categories))
    thresholds = _compute_thresholds(encoding)
    for bound in bounds:
        is_above = level_indices > thresholds[bound.codes[0] - 1]
        level_indices = level_indices.filter(is_above == bound.operator.is_lower_bound)
    codes = levels.categories.rank("ordinal")[level_indices].sort()
    return Condition(bounds[0].feature, "in", tuple(codes))


def _build_feature(encoding: ColumnEncoding, *, is_used: bool) -> Feature:
    """Return the feature with the category or threshold that each code means in a condition."""
    column = encoding.column
    if not is_used:
        values = pl.Series(dtype=column.dtype)
    elif column.enum_dtype:
        level_values = prepend_null(column.enum_dtype.categories.sort())
        return Feature(column.name, column.enum_dtype, False, level_values)
    elif encoding.numeric:
        values = from_ordinals(_compute_thresholds(encoding), column.dtype)
    else:
        values = encoding.get_values()
    return Feature(column.name, column.dtype, encoding.numeric, prepend_null(values))


def _compute_thresholds(encoding: ColumnEncoding) -> pl.Series:
    """Return the ordinal of a threshold between each non-null code and the next one."""
    codes = make_indices(max(encoding.width - 2, 0)) + 1
    return encoding.choose_thresholds(codes, codes + 1)
