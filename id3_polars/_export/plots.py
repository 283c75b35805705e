"""The values and the coordinates of the report's plots, which `templates/plots.svg` draws."""

import math
from collections.abc import Iterable
from typing import NamedTuple

import polars as pl

from id3_polars._export.outline import truncate_middle
from id3_polars._rules.formatting import quote_text

type Point = tuple[float, float]

_MAX_IMPORTANCE_BARS = 10
_MAX_BAR_LABEL_LENGTH = 24
_PERCENT_TICK_STEPS = (0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1, 2, 5, 10, 20)
_MAX_PERCENT_TICKS = 6
_MIN_LOG_SCALE_LEAVES = 30


class ImportanceBar(NamedTuple):
    name: str
    importance: float

    @property
    def label(self) -> str:
        """`name`, fitted in the margin, where a capital or an ideograph may be two letters wide."""
        name = self.name
        wide_count = sum(char.isupper() or char in "mw" or not char.isascii() for char in name)
        max_length = _MAX_BAR_LABEL_LENGTH / (1 + wide_count / (len(name) or 1))
        return truncate_middle(name, int(max_length))


def list_importance_bars(importances: pl.DataFrame) -> list[ImportanceBar]:
    """List the most important features, and then the sum of the others."""
    used_features = importances.filter(pl.col("importance") > 0)["feature", "importance"]
    bars = [ImportanceBar(quote_text(name), value) for name, value in used_features.iter_rows()]
    if len(bars) <= _MAX_IMPORTANCE_BARS:
        return bars
    other_bars = bars[_MAX_IMPORTANCE_BARS - 1 :]
    other_importance = sum(bar.importance for bar in other_bars)
    others = ImportanceBar(f"{len(other_bars):,} others", other_importance)
    return [*bars[: _MAX_IMPORTANCE_BARS - 1], others]


class PercentAxis:
    """A linear axis of proportions that covers `low` to `high`, and ends at round percentages."""

    def __init__(self, low: float, high: float) -> None:
        step = next(
            step
            for step in _PERCENT_TICK_STEPS
            if 100 * (high - low) <= step * (_MAX_PERCENT_TICKS - 1)
            or step == _PERCENT_TICK_STEPS[-1]
        )
        last_tick = max(math.ceil(round(100 * high / step, 6)), 1)
        first_tick = min(math.floor(round(100 * low / step, 6)), last_tick - 1)
        #: The value and the label of each tick.
        self.ticks = {
            tick * step / 100: f"{tick * step:g}%" for tick in range(first_tick, last_tick + 1)
        }
        self.low = min(self.ticks)
        self.high = max(self.ticks)

    def normalize_value(self, value: float) -> float:
        return (value - self.low) / (self.high - self.low)


class LeafAxis:
    """An axis of leaf counts from 1, which is logarithmic for a large tree."""

    def __init__(self, max_leaves: int) -> None:
        self._max_leaves = max(max_leaves, 2)
        self._is_linear = max_leaves < _MIN_LOG_SCALE_LEAVES
        values: Iterable[int]
        if self._is_linear:
            values = range(1, self._max_leaves + 1, math.ceil(self._max_leaves / 10))
        else:
            digits = (1, 2, 5) if max_leaves < 2_000 else (1,)
            values = (
                digit * 10**power for power in range(len(str(max_leaves))) for digit in digits
            )
        self.ticks = {value: f"{value:,}" for value in values if value <= self._max_leaves}

    def normalize_value(self, value: float) -> float:
        if self._is_linear:
            return (value - 1) / (self._max_leaves - 1)
        return math.log(value, self._max_leaves)


class LinePlot:
    """A curve through `points`, and a curve through `reference_points` to compare it with."""

    # The plot area, in the units of the SVG view box.
    left = 52
    right = 456
    top = 30
    bottom = 238

    def __init__(
        self,
        x_axis: PercentAxis | LeafAxis,
        y_axis: PercentAxis,
        points: list[Point],
        reference_points: list[Point],
    ) -> None:
        self.x_axis = x_axis
        self.y_axis = y_axis
        self.points = points
        self.reference_points = reference_points

    def scale_x(self, value: float) -> float:
        return round(self.left + (self.right - self.left) * self.x_axis.normalize_value(value), 1)

    def scale_y(self, value: float) -> float:
        return round(self.bottom - (self.bottom - self.top) * self.y_axis.normalize_value(value), 1)

    def format_polyline(self, points: list[Point]) -> str:
        """Format distinct coordinates; a large model has more points than the plot has pixels."""
        return " ".join(dict.fromkeys(f"{self.scale_x(x)},{self.scale_y(y)}" for x, y in points))


def build_size_plot(sizes: pl.DataFrame, training_sizes: pl.DataFrame) -> LinePlot:
    """Plot accuracy against leaves, from two tables of `Tree.sizes`."""
    points = sizes.sort("leaves")["leaves", "accuracy"].rows()
    training_points = training_sizes.sort("leaves")["leaves", "accuracy"].rows()
    leaf_counts, accuracies = zip(*points, *training_points, strict=True)
    accuracy_axis = PercentAxis(min(accuracies), max(accuracies))
    return LinePlot(LeafAxis(max(leaf_counts)), accuracy_axis, points, training_points)


def build_gains_plot(gains: pl.DataFrame) -> LinePlot | None:
    """Plot cumulative recall against cumulative support; None if no row is positive."""
    if gains["cumulative_recall"].has_nulls():
        return None
    points = gains.filter(pl.col("support") > 0)["cumulative_support", "cumulative_recall"].rows()
    axis = PercentAxis(0, 1)
    return LinePlot(axis, axis, [(0, 0), *points], [(0, 0), (1, 1)])


def build_calibration_plot(calibration: pl.DataFrame) -> LinePlot | None:
    """Plot the observed rate against the predicted probability; None if that is unknown."""
    if calibration.is_empty():
        return None
    points = calibration["probability", "rate"].rows()
    axis = PercentAxis(0, max(map(max, points)))
    return LinePlot(axis, axis, points, [(0, 0), (axis.high, axis.high)])
