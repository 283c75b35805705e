"""Opening a source for a model: the columns that it reads, in their training dtypes."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Self

import polars as pl

from id3_polars._core.columns import get_column_expr, require_columns, resolve_missing_columns
from id3_polars._core.errors import ID3Error, warn_user
from id3_polars._data.row_weights import ColumnOption, list_inputs
from id3_polars._io import (
    ColumnProjection,
    Source,
    is_text_source,
    open_source,
    translate_read_errors,
)
from id3_polars._rules.features import Feature, find_all_null_columns, get_input_schema

_EMPTY_OR_PADDED = r"^$|^\s|\s$"


@dataclass(frozen=True, kw_only=True)
class InputReader:
    """Reads the inputs of one model, and optionally its target, from any source."""

    inputs: pl.Schema  #: the stored columns and struct fields that the features read
    calendar_features: tuple[Feature, ...]
    target: str
    target_dtype: pl.DataType
    #: Whether a category is empty or has surrounding whitespace, which text files do not preserve.
    has_blank_values: bool
    optional_inputs: frozenset[str] = frozenset()  #: the `inputs` that a source may lack

    @classmethod
    def from_features(
        cls, features: Collection[Feature], *, target: str, target_dtype: pl.DataType
    ) -> Self:
        categories = (feature.values for feature in features if feature.values.dtype == pl.String)
        return cls(
            inputs=get_input_schema(features),
            calendar_features=tuple(feature for feature in features if feature.calendar),
            target=target,
            target_dtype=target_dtype,
            has_blank_values=any(
                values.str.contains(_EMPTY_OR_PADDED).any() for values in categories
            ),
        )

    def add_optional_features(self, features: Collection[Feature]) -> Self:
        """Return a reader that also reads those of `features` that a source has."""
        inputs = get_input_schema(features)
        calendar_features = [feature for feature in features if feature.calendar]
        return replace(
            self,
            inputs=pl.Schema(inputs | self.inputs),
            calendar_features=tuple(dict.fromkeys([*self.calendar_features, *calendar_features])),
            optional_inputs=frozenset(inputs.keys() - self.inputs.keys()),
        )

    def scan_inputs(
        self,
        source: Source,
        *,
        target: ColumnOption = None,
        infer: Collection[str] = (),
    ) -> tuple[pl.LazyFrame, pl.Schema]:
        """Scan the inputs and the columns of unknown dtype in `infer`.

        `target` is the column or the expression that holds the classes, if they are needed.
        """
        dtypes = pl.Schema(self.inputs)
        if isinstance(target, str):
            dtypes[target] = self.target_dtype
        else:
            infer = [*infer, *list_inputs(target)]
        frame = self.open_source(source, dtypes, keep_others=False, infer=infer)
        return self.resolve_inputs(source, frame, dtypes)

    def open_source(
        self, source: Source, dtypes: pl.Schema, *, keep_others: bool, infer: Collection[str] = ()
    ) -> pl.LazyFrame:
        """Open `source`, parsing any text columns of `dtypes` as those dtypes."""
        # A stored column that has the name of a calendar feature takes its place.
        dtypes = pl.Schema(
            {feature.name: feature.dtype for feature in self.calendar_features} | dtypes
        )
        frame = open_source(source, ColumnProjection(dtypes, infer=infer, keep_others=keep_others))
        if self.has_blank_values and is_text_source(source):
            warn_user(
                "the tree has empty or padded values, which a text file cannot match; use Parquet"
            )
        return frame

    def resolve_inputs(
        self, source: Source, frame: pl.LazyFrame, dtypes: pl.Schema
    ) -> tuple[pl.LazyFrame, pl.Schema]:
        """Return `frame` with a column for each of `dtypes` and each feature, and its schema."""
        with translate_read_errors(source):
            schema = frame.collect_schema()
            if aliases := resolve_missing_columns(schema, dtypes):
                frame = frame.with_columns(expr.alias(name) for name, expr in aliases.items())
                schema = frame.collect_schema()
            # This check reads rows, so a caller's lazy query is exempt from it.
            if not isinstance(source, pl.LazyFrame) and (
                null_columns := find_all_null_columns(frame, schema, dtypes)
            ):
                frame = frame.with_columns(pl.lit(None).alias(name) for name in null_columns)
                schema = frame.collect_schema()
        required_inputs = [name for name in self.inputs if name not in self.optional_inputs]
        require_columns(schema, required_inputs, "feature")
        calendar_exprs = {}
        for feature in self.calendar_features:
            name = feature.input_name
            if feature.name in schema or name not in schema:
                continue
            try:
                expr = feature.build_value_expr(get_column_expr(name), schema[name])
                calendar_exprs[feature.name] = expr
            except ID3Error:  # the column is no longer a timestamp
                if name not in self.optional_inputs:
                    raise
        if calendar_exprs:
            frame = frame.with_columns(expr.alias(name) for name, expr in calendar_exprs.items())
            schema = frame.collect_schema()
        return frame, schema
