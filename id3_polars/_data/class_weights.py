"""Class weights: the cost of misclassifying each class.

The rows are counted without them. The learner multiplies the counts when it scores a split, by
integers, so that sums stay exact.
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import polars as pl

from id3_polars._core.columns import format_names
from id3_polars._core.dtypes import find_class_index
from id3_polars._core.errors import OptionError
from id3_polars._data.encoding import TableEncoding
from id3_polars._data.weights import CLASS_WEIGHT_BITS

_MIN_MULTIPLIER = 2**16  # that of the lightest class; it sets the precision of the others
_MAX_RATIO = 2**CLASS_WEIGHT_BITS / _MIN_MULTIPLIER


def apply_class_weights(
    encoding: TableEncoding, class_weight: Mapping[Any, float] | str, class_totals: pl.Series
) -> TableEncoding:
    """Return the encoding with its class weights. `class_totals` has the count of each label."""
    totals = class_totals.cast(pl.Float64)
    if isinstance(class_weight, Mapping):
        weights = _resolve_class_weights(class_weight, encoding)
    else:
        weights = totals.sum() / (len(totals) * totals)
    ratios = weights / weights.min()
    weighted_total = float((ratios * totals).sum()) * _MIN_MULTIPLIER
    if (ratios > _MAX_RATIO).any() or weighted_total >= 2.0**126:
        raise OptionError(
            f"the values of class_weight are too far apart to add up: the largest is "
            f"{max(ratios):.3g} times the smallest. Bring them closer together"
        )
    dtype = encoding.scale.dtype if weighted_total < 2.0**60 else pl.Int128()
    multipliers = (ratios * _MIN_MULTIPLIER).round().cast(dtype)
    return replace(
        encoding,
        scale=replace(encoding.scale, class_multipliers=multipliers),
        class_weights=weights.alias("class_weight"),
    )


def _resolve_class_weights(class_weight: Mapping[Any, float], encoding: TableEncoding) -> pl.Series:
    """Return a weight for each label. A class that `class_weight` omits has weight 1."""
    classes = encoding.target.get_values()
    labels = {key: find_class_index(key, classes) for key in class_weight}
    weights = {label: class_weight[key] for key, label in labels.items() if label is not None}
    unknown_keys = [key for key, label in labels.items() if label is None]
    # If every class has a weight, a further key is no misspelling: this fold or batch lacks it.
    if unknown_keys and len(weights) < len(classes):
        raise OptionError(
            f"class_weight names {unknown_keys[0]!r}, which is not a class of "
            f"{encoding.target.column.name!r}. Its classes are: {format_names(classes.to_list())}"
        )
    return pl.Series([float(weights.get(label, 1)) for label in range(len(classes))])
