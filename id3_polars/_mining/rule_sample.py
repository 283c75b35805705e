"""The rows on which `simplify` tests rules: encoded for the tree, sampled, and held as bitmaps.

An encoded block has the `label`, the `leaf` at which the tree stops, an optional `weight`, and the
interval index of each tested feature (see `_rules.intervals`). Rows that the tree cannot
distinguish are therefore equal, and the sample merges them.

A large table is sampled by *stratum*, the rows of one class at one leaf, so no leaf or rare class
is missed. Each stratum contributes the rows with the lowest hashes, which do not depend on the
order or layout of the source, and those rows represent its whole weight.
"""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property, partial

import polars as pl

from id3_polars._core.dtypes import is_text, prepend_null
from id3_polars._core.errors import ID3Error
from id3_polars._core.parallel import map_slices
from id3_polars._core.progress import ProgressReporter
from id3_polars._core.series import get_code_dtype, make_indices, scatter_values
from id3_polars._data.bins import hash_rows
from id3_polars._data.blocks import BlockDataset, get_max_code
from id3_polars._data.encoding import profile_table
from id3_polars._data.key_counts import (
    count_by_key,
    get_block_weights,
    merge_key_counts,
    sum_by_key,
)
from id3_polars._data.local_dataset import open_local_table
from id3_polars._data.memory_budget import MemoryBudget
from id3_polars._data.profile import filter_usable_rows
from id3_polars._data.row_weights import FREQUENCY, WEIGHT, RowWeights
from id3_polars._data.selection import LABEL, ResolvedColumns, SourceColumn
from id3_polars._data.targets import build_target_expr
from id3_polars._data.weights import WeightScale
from id3_polars._io import Source, translate_read_errors
from id3_polars._rules.conditions import Condition
from id3_polars._rules.features import NULL_CODE, Feature, build_category_code_expr
from id3_polars._rules.intervals import ValueIntervals
from id3_polars._rules.rule_list import RuleList
from id3_polars._tree.model import TreeModel
from id3_polars._tree.prediction import TreePredictor

#: A Boolean Series, which Polars stores as a bitmap. An intersection and a sum take microseconds,
#: far less than a query, so 100,000 candidate rules are cheap to test.
type RowMask = pl.Series

#: A table with at most this many rows is not sampled. The time is proportional to it.
SAMPLE_ROWS = 2**18
#: The sample size of a stratum is at least this, however small the stratum is.
MIN_STRATUM_ROWS = 16

_LEAF = "leaf"


@dataclass(frozen=True, kw_only=True)
class EncodedRows:
    """The rows with a class and a positive weight. A feature's column is named by its index."""

    dataset: BlockDataset
    row_count: int
    scale: WeightScale
    weighted: bool


@dataclass(frozen=True)
class Rule:
    conditions: tuple[int, ...]  #: indices into `RowSample.condition_masks`
    label: int
    rows: RowMask = field(compare=False)  #: the rows that satisfy all the conditions


@dataclass(frozen=True, eq=False, kw_only=True)
class RowSample:
    """Distinct rows, each with a number of observations and the cost of misclassifying one."""

    condition_masks: Sequence[RowMask]
    class_masks: Sequence[RowMask]
    observations: pl.Series
    costs: pl.Series

    @cached_property
    def all_rows(self) -> RowMask:
        return self.costs.is_not_null()

    @cached_property
    def observation_count(self) -> float:
        return float(self.observations.sum())

    def make_rule(self, conditions: tuple[int, ...], label: int) -> Rule:
        return Rule(conditions, label, self.match_conditions(conditions, self.all_rows))

    def replace_conditions(self, rule: Rule, conditions: tuple[int, ...]) -> Rule:
        return rule if conditions == rule.conditions else self.make_rule(conditions, rule.label)

    def match_conditions(self, conditions: Iterable[int], rows: RowMask) -> RowMask:
        for condition in conditions:
            rows &= self.condition_masks[condition]
        return rows

    def match_suffixes(self, conditions: Sequence[int]) -> list[RowMask]:
        """Return, for each condition, the rows that satisfy all the conditions after it."""
        masks = [self.all_rows] if conditions else []
        for condition in reversed(conditions[1:]):
            masks.append(masks[-1] & self.condition_masks[condition])
        return masks[::-1]

    def match_leave_one_out(self, conditions: Sequence[int], rows: RowMask) -> Iterator[RowMask]:
        """Yield, for each condition, those of `rows` that satisfy all the other conditions."""
        for condition, suffix in zip(conditions, self.match_suffixes(conditions), strict=True):
            yield rows & suffix
            rows &= self.condition_masks[condition]

    def sum_weights(self, rows: RowMask) -> float:
        """Return the cost of misclassifying all of `rows`."""
        return float(self._weights.filter(rows).sum())

    def compute_effective_cost(self, rows: RowMask, total_weight: float) -> float:
        """Return the cost of one observation among `rows`, whose weights sum to `total_weight`.

        `total_weight` divided by the result is Kish's effective sample size, so that a few rows
        with high costs still count as a small sample.
        """
        if self._uniform_cost is not None:
            return self._uniform_cost
        return float(self._squared_costs.filter(rows).sum()) / total_weight

    def find_majority_label(self, rows: RowMask) -> int:
        weights = [self.sum_weights(rows & class_mask) for class_mask in self.class_masks]
        return weights.index(max(weights))

    @cached_property
    def _weights(self) -> pl.Series:
        return (self.observations * self.costs).rechunk()

    @cached_property
    def _squared_costs(self) -> pl.Series:
        return (self._weights * self.costs).rechunk()

    @cached_property
    def _uniform_cost(self) -> float | None:
        return float(self.costs[0]) if self.costs.n_unique() == 1 else None


@contextmanager
def open_encoded_rows(
    source: Source,
    frame: pl.LazyFrame,
    *,
    model: TreeModel,
    leaves: RuleList,
    target: str | pl.Expr,
    weights: RowWeights,
    budget: MemoryBudget,
) -> Iterator[EncodedRows]:
    """Read `frame`, the scan of `source`. Temporary files are deleted when the context exits."""
    schema = frame.collect_schema()
    actual, actual_dtype = build_target_expr(target, schema)
    label = _build_label_expr(model, actual, actual_dtype)
    weights = weights.resolve_names(schema)
    weight_exprs = weights.build_exprs(schema)
    leaf = TreePredictor(model).build_lookup_expr(make_indices(model.shape.height), schema)
    query = frame.select(
        label.alias(LABEL),
        leaf.alias(_LEAF),
        *_build_interval_exprs(leaves, schema),
        **weight_exprs,
    )
    columns = {
        name: SourceColumn(name, dtype, name)
        for name, dtype in query.collect_schema().items()
        if name not in weight_exprs
    }
    selection = ResolvedColumns(
        target=replace(columns.pop(LABEL), name=model.target, expr=pl.col(LABEL)),
        features=tuple(columns.values()),
        has_explicit_features=True,
        weights=weights,
        weight_exprs={key: pl.col(key) for key in weight_exprs},
    )
    with (
        closing(ProgressReporter(False)) as progress,
        open_local_table(source, query, selection, budget, progress) as table,
    ):
        profile = profile_table(table, replace(selection, features=()), max_numeric_values=0)
        labels = profile.distinct_values[LABEL]
        unseen_label = len(model.classes)
        if labels is None or unseen_label in labels:
            unseen = frame.filter(label == unseen_label).select(actual)
            with translate_read_errors(source):
                unseen_class = unseen.head(1).collect().item()
            raise ID3Error(
                f"the target {model.target!r} has the class {unseen_class!r}, which the tree was "
                "not fitted on. Filter those rows out, or fit a new tree on them."
            )
        scale = WeightScale.from_profile(profile)
        table.dataset.map_blocks(partial(_encode_weights, scale=scale))
        yield EncodedRows(
            dataset=table.dataset,
            row_count=profile.row_count,
            scale=scale,
            weighted=weights.is_given,
        )


def _build_label_expr(model: TreeModel, actual: pl.Expr, dtype: pl.DataType) -> pl.Expr:
    """Return each row's class index, which is `len(model.classes)` for an unseen class."""
    classes = model.classes.cast(pl.String) if is_text(model.classes.dtype) else model.classes
    target = Feature(model.target, model.classes.dtype, False, prepend_null(classes))
    code = build_category_code_expr(target, actual, dtype)
    return pl.when(code != NULL_CODE).then(code.cast(pl.UInt16) - 1)


def _build_interval_exprs(leaves: RuleList, schema: pl.Schema) -> list[pl.Expr]:
    intervals = ValueIntervals(leaves)
    return [
        intervals.build_interval_expr(index, schema[feature.name])
        .cast(get_code_dtype(len(intervals.ranges[index])), wrap_numerical=True)
        .alias(str(index))
        for index, feature in intervals.features.items()
    ]


def _encode_weights(block: pl.DataFrame, scale: WeightScale) -> pl.DataFrame:
    block = filter_usable_rows(block).drop(FREQUENCY, strict=False)
    return block.with_columns(scale.to_counts(block[WEIGHT])) if WEIGHT in block.columns else block


def draw_row_sample(
    rows: EncodedRows, conditions: Sequence[Condition], class_costs: pl.Series
) -> RowSample:
    """Sample `rows`, and evaluate `conditions`, whose codes are interval indices, on the sample."""
    class_count = len(class_costs)
    count_strata = partial(_count_strata, class_count=class_count)
    strata = rows.dataset.map_reduce(count_strata, merge_key_counts)
    costs = class_costs[strata["key"] % class_count]
    weights = strata["count"].cast(pl.Float64)
    sizes = _allocate_sample_sizes(weights, costs, rows.row_count)
    sample = rows.dataset.map_reduce(
        partial(_sample_block, stratum_keys=strata["key"], sizes=sizes, class_count=class_count),
        partial(_merge_samples, sizes=sizes),
    ).rechunk()
    sampled_weights = sum_by_key(sample["stratum"], sample[WEIGHT])["count"].cast(pl.Float64)
    observations = sample[WEIGHT].cast(pl.Float64) / rows.scale.observation_count
    return RowSample(
        condition_masks=[
            condition.match_codes(sample[str(condition.feature)]) for condition in conditions
        ],
        class_masks=[sample[LABEL] == label for label in range(class_count)],
        observations=_round_to_float32(observations),
        costs=_round_to_float32(costs * (weights / sampled_weights))[sample["stratum"]],
    )


def _round_to_float32(values: pl.Series) -> pl.Series:
    """Round to 24 bits. Float64 sums of the results are exact, so equal totals compare equal."""
    return values.cast(pl.Float32).cast(pl.Float64)


def _allocate_sample_sizes(weights: pl.Series, costs: pl.Series, row_count: int) -> pl.Series:
    """Return each stratum's sample size, by its proportion of the weight or, if larger, cost."""
    if row_count <= SAMPLE_ROWS:
        return weights.clear(len(weights)).fill_null(row_count)
    proportions = [totals / totals.sum() for totals in (weights, weights * costs)]
    sizes = pl.max_horizontal(proportions) * SAMPLE_ROWS
    return pl.select(sizes.clip(MIN_STRATUM_ROWS)).to_series()


def _compute_stratum_keys(block: pl.DataFrame, class_count: int) -> pl.Series:
    return block[_LEAF] * class_count + block[LABEL].cast(pl.UInt32)


def _count_strata(block: pl.DataFrame, class_count: int) -> pl.DataFrame:
    keys = _compute_stratum_keys(block, class_count)
    return count_by_key(keys, get_max_code(keys) + 1, get_block_weights(block))


def _sample_block(
    block: pl.DataFrame, stratum_keys: pl.Series, sizes: pl.Series, class_count: int
) -> pl.DataFrame:
    stratum_by_key = scatter_values(
        get_max_code(stratum_keys) + 1, stratum_keys, make_indices(len(stratum_keys))
    )
    rows = block.with_columns(
        stratum=stratum_by_key[_compute_stratum_keys(block, class_count)],
        hash=map_slices(hash_rows, block.drop(WEIGHT, strict=False)),
    )
    if WEIGHT not in block.columns:
        rows = rows.with_columns(pl.lit(1, pl.Int64).alias(WEIGHT))
    return _merge_samples([rows], sizes)


def _merge_samples(samples: list[pl.DataFrame], sizes: pl.Series) -> pl.DataFrame:
    """Merge equal rows, and keep the `sizes` lowest hashes of each stratum, in sorted order."""
    rows = pl.concat(samples)
    selected = (
        rows.lazy()
        .select("stratum", "hash", WEIGHT)
        .with_row_index("row")
        .group_by("hash")
        .agg(pl.col("stratum", "row").min(), pl.col(WEIGHT).sum())
        .sort("stratum", "hash")
        .filter(pl.int_range(pl.len()).over("stratum") < pl.lit(sizes).gather("stratum"))
        .collect()
    )
    return rows[selected["row"]].with_columns(selected[WEIGHT])
