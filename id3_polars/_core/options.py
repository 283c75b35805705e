"""The options that shape a tree. They are validated before any data is read."""

import math
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any, Literal, get_args

from id3_polars._core.errors import OptionError

type Criterion = Literal["gain", "gain_ratio"]
type Prune = Literal["auto"] | bool | float
type ClassWeight = Mapping[Any, float] | Literal["balanced"] | None

MAX_BINS = 65_535
_SMALLEST_POSITIVE = math.ulp(0)


@dataclass(frozen=True, kw_only=True)
class Options:
    """Saved models hold these field names, so they are part of the file format."""

    criterion: Criterion = "gain"
    max_depth: int | None = None
    min_samples_leaf: float | None = None
    min_gain: float = 0.0
    prune: Prune = False
    group_values: bool | None = False
    max_leaves: int | None = None
    class_weight: ClassWeight = None
    max_bins: int | None = None
    positive_class: Any = None
    monotone: Mapping[str, int] | None = None
    first_splits: Sequence[str] | None = None
    thresholds: Mapping[str, Collection[Any]] | None = None

    def __post_init__(self) -> None:
        if isinstance(self.first_splits, str):
            object.__setattr__(self, "first_splits", [self.first_splits])
        for name, (is_valid, expected) in _VALIDATORS.items():
            value = getattr(self, name)
            if getattr(value, "shape", None) == ():  # a NumPy scalar, as from a grid search
                value = value.item()
                object.__setattr__(self, name, value)
            if not is_valid(value):
                raise OptionError(f"{name} must be {expected}, not {value!r}")
        self._check_conflicts()

    def _check_conflicts(self) -> None:
        if self.monotone and self.positive_class is None:
            raise OptionError(
                "monotone constrains the probability of one class; name it in positive_class"
            )
        if self.monotone and self.group_values is False:
            raise OptionError(
                "monotone requires splits in two, which group_values=False rules out; "
                "drop one of them"
            )
        level_count = len(self.first_splits or ())
        if self.max_depth is not None and self.max_depth < level_count:
            raise OptionError(
                f"first_splits names {level_count} features, which is more than "
                f"max_depth={self.max_depth}; raise max_depth or name fewer"
            )


def _is_in_range(value: float, kind: type, minimum: float, maximum: float = math.inf) -> bool:
    is_number = isinstance(value, kind) and not isinstance(value, bool)
    return is_number and math.isfinite(value) and minimum <= value <= maximum


def _is_class_weight(value: Any) -> bool:
    if isinstance(value, Mapping):
        return all(_is_in_range(weight, Real, _SMALLEST_POSITIVE) for weight in value.values())
    return value is None or (isinstance(value, str) and value == "balanced")


def _is_monotone(value: Any) -> bool:
    if not isinstance(value, Mapping):
        return value is None
    return all(_is_in_range(direction, Integral, -1, 1) for direction in value.values())


def _is_thresholds(value: Any) -> bool:
    if not isinstance(value, Mapping):
        return value is None
    return all(
        isinstance(values, Collection) and not isinstance(values, str) and len(values)
        for values in value.values()
    )


def _is_prune(value: Any) -> bool:
    is_confidence = _is_in_range(value, Real, _SMALLEST_POSITIVE, 0.5)
    return isinstance(value, bool) or value == "auto" or is_confidence


#: For each option, its test and a description of the values that pass.
_VALIDATORS: dict[str, tuple[Callable[[Any], bool], str]] = {
    "criterion": (lambda value: value in get_args(Criterion.__value__), '"gain" or "gain_ratio"'),
    "max_depth": (
        lambda value: value is None or _is_in_range(value, Integral, 0),
        "None or an integer of at least 0",
    ),
    "min_samples_leaf": (
        lambda value: value is None or _is_in_range(value, Real, _SMALLEST_POSITIVE),
        "None or a number above 0",
    ),
    "min_gain": (lambda value: _is_in_range(value, Real, 0), "a number of bits of at least 0"),
    "prune": (_is_prune, '"auto", True, False or a confidence above 0 and at most 0.5'),
    "group_values": (lambda value: value is None or isinstance(value, bool), "None, True or False"),
    "max_leaves": (
        lambda value: value is None or _is_in_range(value, Integral, 1),
        "None or an integer of at least 1",
    ),
    "class_weight": (_is_class_weight, 'None, "balanced" or a dict of classes and numbers above 0'),
    "max_bins": (
        lambda value: value is None or _is_in_range(value, Integral, 2, MAX_BINS),
        f"None or an integer from 2 to {MAX_BINS:,}",
    ),
    "monotone": (_is_monotone, "None or a dict of feature names and 1 (rising) or -1 (falling)"),
    "first_splits": (
        lambda value: value is None or isinstance(value, Sequence),
        "None or a list of feature names",
    ),
    "thresholds": (_is_thresholds, "None or a dict of feature names and lists of values"),
}
