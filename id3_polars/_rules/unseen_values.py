"""Warnings about values that are not in the training data, such as TRUE where it had Yes."""

from collections.abc import Iterable, Mapping, Sequence
from threading import Lock
from weakref import WeakKeyDictionary

import polars as pl

from id3_polars._core.columns import format_names, get_column_expr
from id3_polars._core.dtypes import format_values, is_text, nan_to_null
from id3_polars._core.errors import ID3Warning, warn_user
from id3_polars._core.parallel import wait_for_query_at_exit
from id3_polars._core.series import make_indices
from id3_polars._rules.features import Feature, build_category_code_expr

_MIN_ROWS_TO_WARN = 10
_MAX_EXAMPLES = 3
_SAMPLE_ROWS = 256  # the standard error of a proportion is then at most 0.032
#: A low-discrepancy sequence in [0, 1), which does not alias with periodic patterns in the rows.
_SAMPLE_OFFSETS = make_indices(_SAMPLE_ROWS) * 0.6180339887498949 % 1
#: Building an expression takes time linear in the feature's values. The keys are weak, so an entry
#: is freed with its model.
_UNSEEN_EXPR_CACHE = WeakKeyDictionary[Feature, dict[pl.DataType, pl.Expr]]()


def get_unseen_key(feature: Feature) -> str:
    return f"unseen {feature.name}"


def get_null_key(feature: Feature) -> str:
    return f"null {feature.name}"


def build_monitored_exprs(
    features: Iterable[Feature], schema: pl.Schema, *, all_nulls: bool
) -> dict[str, pl.Expr]:
    """Expressions that are non-null where a feature has an unseen value, or where it is null.

    Nulls are monitored in the features that had none in training, or in all if `all_nulls`.
    """
    exprs = {}
    for feature in features:
        if feature.has_training_categories:
            exprs[get_unseen_key(feature)] = _get_unseen_expr(feature, schema[feature.name])
        if all_nulls or feature.has_nulls is False:
            exprs[get_null_key(feature)] = pl.when(nan_to_null(feature.name).is_null()).then(True)
    return exprs


def format_top_values(value_counts: pl.DataFrame, limit: int = _MAX_EXAMPLES) -> list[str]:
    """The most frequent values in a table of `value` and `rows`, as text."""
    values = value_counts.drop_nulls().sort("rows", "value", descending=[True, False])["value"]
    return format_values(values.head(limit)).to_list()


def warn_about_unseen_inputs(
    features: Iterable[Feature], value_counts: Mapping[str, pl.DataFrame], row_count: float
) -> bool:
    """Warn about each feature that is unseen in most rows, and return whether there was one.

    `value_counts` has `value` and `rows` for the expressions of `build_monitored_exprs`.
    """
    if row_count < _MIN_ROWS_TO_WARN:
        return False
    has_warned = False
    for feature in features:
        unseen = value_counts.get(get_unseen_key(feature))
        nulls = value_counts.get(get_null_key(feature)) if feature.has_nulls is False else None
        unseen_count = 0 if unseen is None else float(unseen["rows"].sum())
        null_count = 0 if nulls is None else float(nulls["rows"].sum())
        if unseen_count + null_count <= row_count / 2:
            continue
        examples = "null"
        if unseen is not None and unseen_count > null_count:
            examples = format_names(format_top_values(unseen))
        training_values = "numbers" if feature.numeric else _format_known_values(feature.values)
        warn_user(
            f"in most rows of a batch, column {feature.name!r} has a value that training never "
            f"saw, such as {examples}; training had {training_values}. Check the column's "
            "spelling and format, or fit again"
        )
        has_warned = True
    return has_warned


def warn_about_unseen_classes(target: str, classes: pl.Series, counts: pl.DataFrame) -> None:
    """Warn if most `rows` have an `actual` class that is not in `classes`, of the same dtype."""
    unseen = counts.filter(~pl.col("actual").is_in(classes.implode()))
    row_count = counts["rows"].sum()
    if row_count >= _MIN_ROWS_TO_WARN and unseen["rows"].sum() > row_count / 2:
        examples = format_top_values(unseen.group_by(value="actual").agg(pl.col("rows").sum()))
        warn_user(
            f"in most rows, the target {target!r} has a class that training never saw, such as "
            f"{format_names(examples)}; training had {_format_known_values(classes)}. Check the "
            "column's spelling and format"
        )


class UnseenValueMonitor:
    """Samples each batch of a prediction query, and warns if most of its values are unseen.

    With `warn_at_once`, it warns while the query runs. Otherwise call `emit_warnings` afterwards.
    """

    def __init__(self, features: Iterable[Feature], *, warn_at_once: bool) -> None:
        self._features = [
            feature
            for feature in features
            if feature.has_training_categories or feature.has_nulls is False
        ]
        self._warn_at_once = warn_at_once
        self._has_warned = False
        self._lock = Lock()  # Polars calls `_sample_batch` from several threads
        self._samples: list[tuple[int, pl.DataFrame]] = []  # each with its batch's row count

    def wrap_expr(self, result: pl.Expr, dtype: pl.DataType) -> pl.Expr:
        """An expression that equals `result`, of type `dtype`, and samples the inputs."""
        if not self._features:
            return result
        inputs = [result, *(get_column_expr(feature.name) for feature in self._features)]
        return pl.map_batches(inputs, self._sample_batch, return_dtype=dtype, is_elementwise=True)

    def emit_warnings(self) -> None:
        """Check and discard the pending samples, if they represent enough rows."""
        row_count = sum(batch_rows for batch_rows, _ in self._samples)
        if row_count < _MIN_ROWS_TO_WARN:
            return
        samples = self._samples
        self._samples = []
        rows = pl.concat(sample for _, sample in samples)
        sampling_weights = pl.concat(
            pl.repeat(batch_rows / sample.height, sample.height, eager=True)
            for batch_rows, sample in samples
        )
        exprs = build_monitored_exprs(self._features, rows.schema, all_nulls=False)
        value_counts = {
            column.name: pl.DataFrame({"value": column, "rows": sampling_weights})
            .drop_nulls()
            .group_by("value")
            .sum()
            for column in rows.select(**exprs)
            if column.count()
        }
        self._has_warned |= warn_about_unseen_inputs(self._features, value_counts, row_count)

    def _sample_batch(self, columns: Sequence[pl.Series]) -> pl.Series:
        result, *inputs = columns
        row_count = len(result)
        if not row_count or self._has_warned:
            return result
        sample = pl.DataFrame(inputs)
        if row_count > _SAMPLE_ROWS:
            sample = sample[(_SAMPLE_OFFSETS * row_count).cast(pl.UInt32)]
        with self._lock:
            self._samples.append((row_count, sample))
            if self._warn_at_once and not self._has_warned:
                try:
                    self.emit_warnings()
                except ID3Warning:  # a warnings filter has turned the warning into an error
                    wait_for_query_at_exit()
                    raise
        return result


def _get_unseen_expr(feature: Feature, dtype: pl.DataType) -> pl.Expr:
    exprs_by_dtype = _UNSEEN_EXPR_CACHE.setdefault(feature, {})
    if dtype not in exprs_by_dtype:
        exprs_by_dtype[dtype] = _build_unseen_expr(feature, dtype)
    return exprs_by_dtype[dtype]


def _build_unseen_expr(feature: Feature, dtype: pl.DataType) -> pl.Expr:
    """The value of a column of type `dtype` where `feature` does not list it; null elsewhere."""
    value = get_column_expr(feature.name)
    if dtype == feature.dtype and (dtype.is_integer() or dtype == pl.Boolean):
        return pl.when(~value.is_in(feature.values.slice(1).implode())).then(value)
    # Prediction computes the same codes, and for text Polars evaluates the subexpression once.
    is_unseen = build_category_code_expr(feature, value, dtype) == len(feature.values)
    return pl.when(is_unseen).then(value.cast(pl.String) if is_text(dtype) else value)


def _format_known_values(values: pl.Series) -> str:
    return format_names(format_values(values.drop_nulls()).to_list())
