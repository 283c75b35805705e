"""The state that is constant throughout one fit: the encoded rows, and how to learn from them."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from id3_polars._core.options import Options
from id3_polars._core.progress import ProgressReporter
from id3_polars._data.blocks import BlockDataset
from id3_polars._data.class_weights import apply_class_weights
from id3_polars._data.encoding import TableEncoding, encode_table, profile_table
from id3_polars._data.key_counts import count_labels, merge_key_counts
from id3_polars._data.memory_budget import MemoryBudget
from id3_polars._data.profile import DataProfile
from id3_polars._data.selection import ColumnRequest, ResolvedColumns, SourceColumn
from id3_polars._data.weights import WeightScale
from id3_polars._learner.constraints import Constraints, constrain_columns, resolve_constraint_names
from id3_polars._learner.strategy import DefaultStrategy, Strategy, choose_strategy
from id3_polars._learner.training_table import open_training_table


@dataclass(frozen=True, kw_only=True)
class FitContext:
    dataset: BlockDataset
    encoding: TableEncoding
    options: Options
    strategy: Strategy
    constraints: Constraints
    budget: MemoryBudget
    progress: ProgressReporter

    @property
    def feature_count(self) -> int:
        return len(self.encoding.features)

    @cached_property
    def is_numeric(self) -> np.ndarray:
        """For each feature, whether it is split by a threshold."""
        return np.array([feature.numeric for feature in self.encoding.features], dtype=bool)

    @property
    def limits_leaves(self) -> bool:
        """Whether `min_samples_leaf` can rule out a branch."""
        return self.encoding.scale.min_leaf_frequency > 1


@contextmanager
def open_training_data(
    source: Any,
    request: ColumnRequest,
    options: Options,
    *,
    memory_limit: int | str | None,
    progress: bool | None,
    cluster: Any = None,
    uses_default_features: bool = False,
) -> Iterator[FitContext]:
    """Read and encode `source`. Temporary files and Spark's cache last as long as the context.

    With `uses_default_features`, the features are those of the default strategy, whichever strategy
    `options` selects.
    """
    budget = MemoryBudget.from_limit(memory_limit)
    with (
        closing(ProgressReporter(progress)) as reporter,
        open_training_table(source, request, budget=budget, progress=reporter, cluster=cluster) as (
            table,
            columns,
        ),
    ):
        options = resolve_constraint_names(options, columns)
        columns = constrain_columns(columns, options)
        strategy = choose_strategy(options)
        max_values = strategy.choose_binning(table.row_count).max_unbinned_values
        profile = profile_table(table, columns, max_values)
        strategy = strategy.adapt_to_table(profile.effective_row_count)
        feature_strategy = DefaultStrategy(options) if uses_default_features else strategy
        feature_strategy = feature_strategy.adapt_to_table(profile.effective_row_count)
        columns = _drop_implicit_features(columns, profile, feature_strategy)
        binning = strategy.choose_binning(table.row_count)
        scale = WeightScale.from_profile(
            profile,
            has_class_weights=options.class_weight is not None,
            min_samples_leaf=options.min_samples_leaf,
        )
        encoding = encode_table(table, columns, profile, binning, scale)
        if options.class_weight is not None:
            class_totals = table.dataset.map_reduce(count_labels, merge_key_counts)["count"]
            encoding = apply_class_weights(encoding, options.class_weight, class_totals)
        yield FitContext(
            dataset=table.dataset,
            encoding=encoding,
            options=options,
            strategy=strategy,
            constraints=Constraints.from_options(options, encoding),
            budget=budget,
            progress=reporter,
        )


def _drop_implicit_features(
    columns: ResolvedColumns, profile: DataProfile, strategy: Strategy
) -> ResolvedColumns:
    """Drop the unnamed calendar features that are constant, or that `strategy` does not offer.

    A constant feature cannot split, but would raise the penalty for choosing among the features.
    """
    options = strategy.options
    constrained_names = {
        *(options.monotone or ()),
        *(options.thresholds or ()),
        *(options.first_splits or ()),
    }

    def is_kept(column: SourceColumn) -> bool:
        if not column.is_implicit or column.name in constrained_names:
            return True
        return strategy.offers_calendar_features and len(profile.value_ranges[column.key]) > 1

    return replace(columns, features=tuple(filter(is_kept, columns.features)))
