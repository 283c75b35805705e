"""The three ways to learn a tree: textbook ID3, C4.5 and the default.

A strategy holds everything in which they differ. The rest of the learner asks it, and never looks
at `prune` or `criterion`. The best of many candidate splits has some gain by chance, so a strategy
may charge a penalty for the search. Penalties are in bits for the whole node.
"""

import math
from dataclasses import dataclass, replace

import polars as pl

from id3_polars._core.options import Options
from id3_polars._data.bins import Binning

#: With fewer rows, noise cannot be told from a pattern, so the default grows the textbook tree.
MIN_DEFAULT_ROWS = 100

_BITS_PER_NAT = 1 / math.log(2)
_C45_CONFIDENCE = 0.25


@dataclass(frozen=True)
class Strategy:
    """Textbook ID3: the highest information gain, with no penalty and no pruning."""

    options: Options

    #: Whether the threshold is the best of all, and not only the best of the bin edges.
    has_exact_thresholds = True
    #: Whether splits are tested for significance. The test drives lookahead, early stopping and
    #: MDL pruning.
    tests_significance = False
    #: Whether a value with fewer rows than `min_samples_leaf` joins another value's branch.
    merges_rare_values = False
    #: Whether a timestamp offers its hour and weekday when `features` does not name them.
    offers_calendar_features = False

    @property
    def is_binary(self) -> bool:
        """Whether a split has two branches, unless `group_values` says otherwise.

        Nulls then go to the better side of a threshold, and do not get a branch of their own.
        """
        return self.options.max_leaves is not None or bool(self.options.monotone)

    @property
    def groups_values(self) -> bool:
        return self.is_binary if self.options.group_values is None else self.options.group_values

    @property
    def uses_gain_ratio(self) -> bool:
        return self.options.criterion == "gain_ratio"

    @property
    def has_penalties(self) -> bool:
        return self.compute_threshold_penalty(pl.lit(1)) is not None

    @property
    def min_net_gain(self) -> float:
        return self.options.min_gain

    @property
    def pruning_confidence(self) -> float | None:
        """The confidence of C4.5's error-based pruning; None if that is not used."""
        return None

    def adapt_to_table(self, table_size: float) -> Strategy:
        return self

    def choose_binning(self, row_count: int) -> Binning:
        return Binning.from_options(self.options, row_count, is_exact=self.has_exact_thresholds)

    def compute_threshold_penalty(self, threshold_count: pl.Expr) -> pl.Expr | None:
        """Return the penalty for choosing one of `threshold_count` thresholds, if there is one."""
        return None

    def compute_grouping_penalty(
        self, value_count: pl.Expr, smaller_group_size: pl.Expr
    ) -> pl.Expr | None:
        """Return the penalty for dividing `value_count` categories into two groups."""
        return None

    def compute_multiway_penalty(
        self, branch_count: pl.Expr, class_count: pl.Expr
    ) -> pl.Expr | None:
        """Return the penalty for a split with one branch for each category."""
        return None


class C45Strategy(Strategy):
    """C4.5's gain ratio with its penalties, its error-based pruning, or both."""

    @property
    def pruning_confidence(self) -> float | None:
        prune = self.options.prune
        return _C45_CONFIDENCE if prune is True else float(prune) or None

    def compute_threshold_penalty(self, threshold_count: pl.Expr) -> pl.Expr | None:
        """MDL: the bits that identify the threshold."""
        return threshold_count.log(2) if self.uses_gain_ratio else None

    def compute_grouping_penalty(
        self, value_count: pl.Expr, smaller_group_size: pl.Expr
    ) -> pl.Expr | None:
        """AIC: one nat for each value beyond the two that seed the groups."""
        return (value_count - 2) * _BITS_PER_NAT if self.uses_gain_ratio else None


class DefaultStrategy(Strategy):
    """Binary splits with MDL penalties, lookahead, early stopping and MDL pruning."""

    has_exact_thresholds = False
    tests_significance = True
    merges_rare_values = True
    offers_calendar_features = True

    @property
    def is_binary(self) -> bool:
        return True

    @property
    def min_net_gain(self) -> float:
        """Pruning judges a split by its whole subtree, so any split may be tried."""
        return self.options.min_gain or -math.inf

    def adapt_to_table(self, table_size: float) -> Strategy:
        if table_size >= MIN_DEFAULT_ROWS:
            return self
        return choose_strategy(replace(self.options, prune=False))

    def compute_threshold_penalty(self, threshold_count: pl.Expr) -> pl.Expr:
        """MDL, halved because adjacent thresholds are nearly the same split."""
        return threshold_count.log(2) / 2

    def compute_grouping_penalty(
        self, value_count: pl.Expr, smaller_group_size: pl.Expr
    ) -> pl.Expr:
        """MDL: one bit for each value beyond two, or the bits that list the smaller group.

        The list is shorter for a few values among many, such as one failing host.
        """
        return pl.min_horizontal(value_count - 2, (smaller_group_size + 1) * value_count.log(2))

    def compute_multiway_penalty(self, branch_count: pl.Expr, class_count: pl.Expr) -> pl.Expr:
        """AIC: one nat for each class probability of each branch beyond two."""
        return (branch_count - 2) * (class_count - 1) * _BITS_PER_NAT


def choose_strategy(options: Options) -> Strategy:
    if options.prune == "auto":
        return DefaultStrategy(options)
    if options.prune or options.criterion == "gain_ratio":
        return C45Strategy(options)
    return Strategy(options)
