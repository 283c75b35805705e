"""The engine that counts rows by rule, for `evaluate`, `refresh`, `drift`, `diff` and `simplify`.

Each batch of rows is reduced to `GroupCounts`, which merge exactly in any order. An
`AggregationQuery` can be pickled, so the batches can also be counted on Spark executors.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Self

import polars as pl

from id3_polars._core.series import make_indices
from id3_polars._core.tuning import TUNING
from id3_polars._data.blocks import BlockDataset
from id3_polars._data.key_counts import count_dense_keys
from id3_polars._data.row_weights import (
    FREQUENCY,
    WEIGHT,
    ColumnOption,
    RowWeights,
    compute_effective_row_count,
)
from id3_polars._data.selection import LABEL
from id3_polars._io import Source, is_spark_frame, translate_read_errors
from id3_polars._spark import aggregate_frame

#: The most distinct values that are counted separately for one monitored expression.
MAX_MONITORED_VALUES = 1_000
MAX_HISTOGRAM_BINS = 64
_MAX_UNMERGED_BATCHES = 16
_FLOAT64_FRACTION_BITS = 52
_FLOAT64_EXPONENT_BIAS = 1023
_MONITORED_PREFIX = "monitored "
_HISTOGRAM_PREFIX = "histogram "
_SUM_COLUMNS = ("rows", "significand", FREQUENCY)
_FREQUENCY_UNIT = 2.0**-40  # frequencies are summed in fixed point, which is exact in any order


@dataclass(frozen=True, kw_only=True)
class GroupingSpec:
    """What to count, as expressions on the source's columns."""

    keys: Mapping[str, pl.Expr]  #: rows are counted for each combination of these
    #: The non-null values of each of these expressions are counted separately.
    monitored: Mapping[str, pl.Expr] = field(default_factory=dict)
    #: Rows and weights are summed separately for each of these bin indices, which are UInt8 values
    #: below `MAX_HISTOGRAM_BINS`.
    histograms: Mapping[str, pl.Expr] = field(default_factory=dict)


@dataclass(frozen=True, kw_only=True)
class AggregationQuery:
    """How to open a source, and how to group its rows."""

    input_columns: list[str]  #: the columns that the grouping reads
    #: Returns a frame that has `inputs` and the columns of `weights`, and its schema.
    open_source: Callable[[Source], tuple[pl.LazyFrame, pl.Schema]]
    build_grouping: Callable[[pl.Schema], GroupingSpec]  #: builds the grouping for that schema
    weights: RowWeights = field(default_factory=RowWeights)
    target: ColumnOption = None  #: the option `target`, if the grouping evaluates it

    @property
    def columns(self) -> list[str]:
        return list(dict.fromkeys([*self.input_columns, *self.weights.inputs]))

    def build_frame(self, source: Source) -> pl.LazyFrame:
        """Select the columns that `GroupCounts.from_batch` expects."""
        frame, schema = self.open_source(source)
        grouping = self.build_grouping(schema)
        columns = dict(grouping.keys)
        columns |= {_MONITORED_PREFIX + name: expr for name, expr in grouping.monitored.items()}
        columns |= {_HISTOGRAM_PREFIX + name: expr for name, expr in grouping.histograms.items()}
        return frame.select(**columns, **self.weights.build_exprs(schema))


@dataclass(frozen=True, eq=False, kw_only=True)
class GroupCounts:
    """The result of an `AggregationQuery` on some of the rows."""

    row_count: int
    #: The keys, and the number of `rows`. With a weight, also its sum as `significand` times 2 to
    #: the power of `exponent`; the `exponent` of invalid weights is null. With importance
    #: weights, also the total `frequency`, in multiples of `_FREQUENCY_UNIT`.
    sums: pl.DataFrame
    #: For each monitored expression, the `rows` of each `value`. The values after the first
    #: `MAX_MONITORED_VALUES` in sorted order are counted together under null.
    value_counts: Mapping[str, pl.DataFrame]
    #: Like `sums`, with the keys `histogram`, its name, and `bin`. None without histograms.
    histograms: pl.DataFrame | None = None

    @classmethod
    def from_batch(cls, batch: pl.DataFrame) -> Self:
        monitored = [column for column in batch if column.name.startswith(_MONITORED_PREFIX)]
        bins = [column for column in batch if column.name.startswith(_HISTOGRAM_PREFIX)]
        prefixes = (_MONITORED_PREFIX, _HISTOGRAM_PREFIX)
        rows = pl.DataFrame([column for column in batch if not column.name.startswith(prefixes)])
        sums = _sum_by_keys(rows).collect()
        return cls(
            row_count=batch.height,
            # Categorical codes are valid only within one process.
            sums=sums.cast({pl.selectors.categorical(): pl.String}),
            value_counts={
                column.name.removeprefix(_MONITORED_PREFIX): _count_values(column)
                for column in monitored
            },
            histograms=_count_histograms(bins, rows) if bins else None,
        )

    @classmethod
    def merge_parts(cls, parts: Sequence[Self]) -> Self:
        histograms = [part.histograms for part in parts if part.histograms is not None]
        return cls(
            row_count=sum(part.row_count for part in parts),
            sums=merge_sums([part.sums for part in parts]),
            histograms=merge_sums(histograms) if histograms else None,
            value_counts={
                name: _merge_value_counts(pl.concat(part.value_counts[name] for part in parts))
                for name in parts[0].value_counts
            },
        )


def count_rows(source: Source, query: AggregationQuery) -> GroupCounts:
    """Run `query` on `source` in one streaming pass."""
    if is_spark_frame(source):
        count_block = partial(_count_frame, query=query)
        options = {**query.weights.options, "target": query.target}
        return aggregate_frame(
            source, query.columns, count_block, GroupCounts.merge_parts, options=options
        )
    frame = query.build_frame(source)
    with translate_read_errors(source):
        parts = [GroupCounts.from_batch(pl.DataFrame(schema=frame.collect_schema()))]
        batches = frame.collect_batches(chunk_size=TUNING.counting_batch_rows, maintain_order=False)
        for batch in batches:
            parts.append(GroupCounts.from_batch(batch))
            if len(parts) > _MAX_UNMERGED_BATCHES:
                parts = [GroupCounts.merge_parts(parts)]
    return GroupCounts.merge_parts(parts)


def _count_frame(frame: pl.DataFrame, query: AggregationQuery) -> GroupCounts:
    return count_rows(frame.lazy(), query)


def count_encoded_rows(
    dataset: BlockDataset, find_rules: Callable[[pl.DataFrame], pl.Series]
) -> pl.DataFrame:
    """Count blocks that are already encoded, without reading their source again.

    `find_rules` returns the rule number of each row of a block. The result has `number`, `label`
    and `count`, sorted. If the blocks have weights, `count` is their exact integer sum.
    """
    sums = dataset.map_reduce(partial(_count_block, find_rules), GroupCounts.merge_parts).sums
    count = "significand" if "significand" in sums.columns else "rows"
    counts = sums.select(pl.col("number", "label").cast(pl.UInt32), count=count)
    return counts.sort("number", "label")


def resolve_weighted_counts(sums: pl.DataFrame, weights: RowWeights) -> pl.DataFrame:
    """Convert `GroupCounts.sums` to sorted keys, `rows`, `count` and `frequency`.

    `count` sums weight times frequency. Each factor is 1 if `weights` does not have it.
    """
    keys = [name for name in sums.columns if name not in (*_SUM_COLUMNS, "exponent")]
    if not weights.is_given:
        return sums.sort(keys).with_columns(count="rows", frequency=pl.col("rows").cast(pl.Float64))
    if invalid_row_count := sums.filter(pl.col("exponent").is_null())["rows"].sum():
        raise weights.make_invalid_error(int(invalid_row_count))
    count = pl.col("significand").cast(pl.Float64) * pl.lit(2.0).pow(pl.col("exponent"))
    if sums.schema["exponent"].is_integer() and sums.select(count.sum()).item() < 2**62:
        count = pl.col("significand").cast(pl.Int64)
    groups = sums.sort(*keys, "exponent").lazy().group_by(keys, maintain_order=True)
    frequency = count.sum().cast(pl.Float64)
    if FREQUENCY in sums.columns:
        frequency = pl.col(FREQUENCY).sum().cast(pl.Float64) * _FREQUENCY_UNIT
    totals = groups.agg(pl.col("rows").sum(), count=count.sum(), frequency=frequency)
    return totals.collect(engine="in-memory")


def count_effective_rows(counts: pl.DataFrame) -> float:
    """Return the sample size behind a result of `resolve_weighted_counts`."""
    return compute_effective_row_count(int(counts["rows"].sum()), float(counts[FREQUENCY].sum()))


def _count_block(
    find_rules: Callable[[pl.DataFrame], pl.Series], block: pl.DataFrame
) -> GroupCounts:
    columns = [find_rules(block).alias("number"), block[LABEL].alias("label")]
    if WEIGHT in block.columns:
        columns.append(block[WEIGHT])
    return GroupCounts.from_batch(pl.DataFrame(columns))


def _sum_by_keys(batch: pl.DataFrame) -> pl.LazyFrame:
    """Build a table like `GroupCounts.sums`. Every column but the weights is a key."""
    rows = batch.lazy()
    aggregations = {"rows": pl.len().cast(pl.Int64)}
    if WEIGHT in batch.columns:
        rows = _decompose_weights(rows, batch.schema[WEIGHT])
        aggregations["significand"] = pl.col("significand").sum()
    if FREQUENCY in batch.columns:
        frequency = (pl.col(FREQUENCY).cast(pl.Float64) / _FREQUENCY_UNIT).round()
        rows = rows.with_columns(frequency.cast(pl.Int128, strict=False))
        aggregations[FREQUENCY] = pl.col(FREQUENCY).sum()
    return rows.group_by(pl.exclude("significand", FREQUENCY)).agg(**aggregations)


def merge_sums(tables: Sequence[pl.DataFrame]) -> pl.DataFrame:
    """Add up, exactly, the rows of tables like `GroupCounts.sums` that have equal keys."""
    return pl.concat(tables).group_by(pl.exclude(_SUM_COLUMNS)).sum()


def _count_histograms(bins: Sequence[pl.Series], rows: pl.DataFrame) -> pl.DataFrame:
    """Build `GroupCounts.histograms`. `rows` has the weights, if there are any."""
    names = pl.Series("histogram", [column.name.removeprefix(_HISTOGRAM_PREFIX) for column in bins])
    if WEIGHT in rows.columns:
        weights = [column for column in rows if column.name in (WEIGHT, FREQUENCY)]
        queries = [
            _sum_by_keys(pl.DataFrame([column.alias("bin"), *weights])).select(
                pl.lit(name).alias("histogram"), pl.all()
            )
            for name, column in zip(names, bins, strict=True)
        ]
        return pl.concat(pl.collect_all(queries, engine="in-memory"))
    # Short columns are concatenated, since each count has a fixed cost.
    step = max(TUNING.min_values_per_count // (rows.height or 1), 1)
    counts = []
    for start in range(0, len(bins), step):
        columns = bins[start : start + step]
        keys = pl.concat(columns)
        if len(columns) > 1:
            keys = keys + make_indices(len(keys)) // (rows.height or 1) * MAX_HISTOGRAM_BINS
        counts.append(count_dense_keys(keys, range(len(columns) * MAX_HISTOGRAM_BINS), None))
    indices = make_indices(len(bins) * MAX_HISTOGRAM_BINS)
    table = pl.DataFrame(
        {
            "histogram": names[indices // MAX_HISTOGRAM_BINS],
            "bin": indices % MAX_HISTOGRAM_BINS,
            "rows": pl.concat(counts).cast(pl.Int64),
        }
    )
    return table.filter(table["rows"] > 0)


def _decompose_weights(rows: pl.LazyFrame, dtype: pl.DataType) -> pl.LazyFrame:
    """Replace the weight by `significand` and `exponent`, and drop the rows of weight 0.

    Floats with equal exponents are summed as integers, so the sum does not depend on row order.
    """
    weight = pl.col(WEIGHT)
    significand = weight
    exponent = pl.lit(0)
    is_valid = weight.cast(pl.Float64) >= 0
    if dtype.is_float():
        bits = weight.cast(pl.Float64).reinterpret(dtype=pl.Int64)
        implicit_bit = 2**_FLOAT64_FRACTION_BITS
        # Subnormal numbers have the scale of biased exponent 1, and no implicit bit.
        biased_exponent = (bits // implicit_bit).clip(lower_bound=1)
        significand = bits - (biased_exponent - 1) * implicit_bit
        exponent = biased_exponent - _FLOAT64_EXPONENT_BIAS - _FLOAT64_FRACTION_BITS
        exponent = exponent.cast(pl.Float64)
        is_valid &= weight.is_finite()
    return (
        rows.filter(weight.cast(pl.Float64).ne_missing(0))
        .with_columns(
            significand=significand.cast(pl.Int128), exponent=pl.when(is_valid).then(exponent)
        )
        .drop(WEIGHT)
    )


def _count_values(values: pl.Series) -> pl.DataFrame:
    non_null = values.drop_nulls().to_frame("value")
    if non_null.is_empty():
        return pl.DataFrame(schema={"value": values.dtype, "rows": pl.Int64})
    return _merge_value_counts(non_null.with_columns(rows=pl.lit(1, pl.Int64)))


def _merge_value_counts(value_counts: pl.DataFrame) -> pl.DataFrame:
    """Sum `rows` by `value`. Keeping the smallest values bounds memory for any row order."""
    if value_counts.is_empty():
        return value_counts
    totals = value_counts.group_by("value").sum()
    if totals["value"].count() <= MAX_MONITORED_VALUES:
        return totals
    kept = totals.drop_nulls().bottom_k(MAX_MONITORED_VALUES, by="value")
    other_row_count = int(totals["rows"].sum()) - int(kept["rows"].sum())
    return kept.vstack(pl.DataFrame({"value": [None], "rows": [other_row_count]}, kept.schema))
