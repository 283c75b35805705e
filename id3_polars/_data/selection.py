"""Feature selection: which columns of the source are read, and in which role."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field, replace

import polars as pl

from id3_polars._core.calendar_fields import (
    DEFAULT_PART_NAMES,
    build_calendar_expr,
    list_calendar_fields,
    list_timestamp_names,
)
from id3_polars._core.columns import (
    CalendarPart,
    ColumnSelection,
    Field,
    expand_column_selection,
    flatten_schema,
    format_names,
    get_field_expr,
    parse_column_selection,
    require_columns,
    resolve_column_name,
)
from id3_polars._core.dtypes import is_ordered, is_supported, is_text, to_ordinal_expr
from id3_polars._core.errors import ID3Error, OptionError, warn_user
from id3_polars._data.row_weights import RowWeights, list_inputs
from id3_polars._data.targets import build_target_expr, validate_target
from id3_polars._io import ColumnProjection

#: The key of the target in a block.
LABEL = "label"

MAX_FEATURES = 100_000
_BINARY_SAMPLE_ROWS = 10_000
_COLUMN_OPTIONS = ("features", "exclude", "categorical", "numeric")


@dataclass(frozen=True)
class SourceColumn:
    """A column of the source. Blocks name it `key`, which cannot collide with an internal name."""

    name: str
    dtype: pl.DataType
    key: str
    numeric: bool | None = False  #: None if the kind depends on the values, as for integers
    enum_dtype: pl.Enum | None = None  #: of an Enum split by threshold; `dtype` is then its codes'
    stored_field: Field | None = None  #: set for a struct or calendar field, and for Binary text
    is_implicit: bool = False  #: whether it is a calendar feature that `features` does not name
    allowed_thresholds: tuple[int, ...] | None = None  #: ordinals, from the option `thresholds`
    expr: pl.Expr | None = field(default=None, compare=False)  #: of a computed target

    @property
    def path(self) -> tuple[str, ...]:
        return self.stored_field.path if self.stored_field else (self.name,)

    @property
    def calendar(self) -> CalendarPart | None:
        return self.stored_field.calendar if self.stored_field else None

    @property
    def value_expr(self) -> pl.Expr:
        if self.expr is not None:
            return self.expr
        expr = get_field_expr(self.path)
        if self.calendar:
            return build_calendar_expr(self.calendar, expr, self.calendar.timestamp_dtype)
        is_binary = self.stored_field is not None and self.stored_field.dtype == pl.Binary
        return expr.cast(pl.String) if is_binary else expr


@dataclass(frozen=True, eq=False, kw_only=True)
class ResolvedColumns:
    """A `ColumnRequest` matched to the schema of a source."""

    target: SourceColumn
    features: tuple[SourceColumn, ...]
    has_explicit_features: (
        bool  #: whether `features` was given, which disables identifier detection
    )
    weights: RowWeights
    weight_exprs: Mapping[str, pl.Expr]  #: from `RowWeights.build_exprs`

    @property
    def columns(self) -> tuple[SourceColumn, ...]:
        return (self.target, *self.features)

    @property
    def text_keys(self) -> list[str]:
        return [column.key for column in self.columns if is_text(column.dtype)]

    def project_schema(self, schema: pl.Schema) -> pl.Schema:
        """Return the part of the source's `schema` that `build_query` reads."""
        names = {*(column.path[0] for column in self.columns), *self.weights.inputs}
        names.update(list_inputs(self.target.expr))
        return pl.Schema({name: dtype for name, dtype in schema.items() if name in names})

    def build_query(
        self, source: pl.LazyFrame, text_dtypes: Mapping[str, pl.DataType]
    ) -> pl.LazyFrame:
        """Select the columns as ordinals, and text as its physical codes in `text_dtypes`.

        A text column whose key is not in `text_dtypes` is not read.
        """
        exprs = []
        for column in self.columns:
            if not is_text(column.dtype):
                exprs.append(to_ordinal_expr(column.value_expr, column.dtype).alias(column.key))
            elif column.key in text_dtypes:
                exprs.append(column.value_expr.cast(text_dtypes[column.key]).alias(column.key))
        return source.select(*exprs, **self.weight_exprs).select(pl.all().to_physical())


@dataclass(frozen=True, eq=False, kw_only=True)
class ColumnRequest:
    """The column options of a fit, before the schema of the source is known."""

    target: str | pl.Expr
    features: ColumnSelection | None = None
    exclude: ColumnSelection | None = None
    categorical: ColumnSelection | None = None
    numeric: ColumnSelection | None = None
    weights: RowWeights = field(default_factory=RowWeights)

    def __post_init__(self) -> None:
        object.__setattr__(self, "target", validate_target(self.target))
        # The options are read several times, which would exhaust an iterator.
        for option in _COLUMN_OPTIONS:
            if isinstance(selection := getattr(self, option), Iterator):
                object.__setattr__(self, option, list(selection))

    def get_projection(self, max_cached_bytes: int) -> ColumnProjection:
        """Return the columns to read, as far as their names determine them without a schema."""
        target_names = [self.target] if isinstance(self.target, str) else []
        computed_inputs = [] if target_names else list_inputs(self.target)
        inferred_names = None
        if not self._has_open_features():
            inferred_names = {
                *list_inputs(self.target),
                *self._list_names("features"),
                *list_timestamp_names(self._list_names("features")),
                *self.weights.inputs,
            }
        return ColumnProjection(
            infer=inferred_names,
            excluded=[name for name in self._list_names("exclude") if name not in computed_inputs],
            keep_others=False,
            numeric_columns=self._list_names("numeric"),
            categorical_columns={*target_names, *self._list_names("categorical")},
            max_cached_bytes=max_cached_bytes,
        )

    def resolve_columns(
        self,
        schema: pl.Schema,
        frame: pl.LazyFrame | None = None,
        *,
        source_categoricals: Collection[str] = (),
    ) -> ResolvedColumns:
        """Match the options to `schema`. `frame` is sampled to find Binary columns of text.

        `source_categoricals` are categorical by default whatever their dtype, as is a pandas
        `category` of integers.
        """
        stored_fields = flatten_schema(schema)
        target_expr = None
        if isinstance(self.target, str):
            target = resolve_column_name(self.target, stored_fields)
            require_columns(stored_fields, [target], "target")
        else:
            target_expr, target_dtype = build_target_expr(self.target, schema)
            target = target_expr.meta.output_name()
            _warn_if_target_shadows_input(target_expr, target_dtype, schema)
            stored_fields[target] = Field((target,), target_dtype)
        weights = self.weights.resolve_names(schema)
        weight_exprs = weights.build_exprs(schema)

        stored_fields |= list_calendar_fields(stored_fields)
        fields = dict(stored_fields)
        if frame is not None:
            candidates = self._find_candidates(fields, target)
            if target_expr is not None:
                candidates.pop(target, None)
            for name in _find_binary_text_fields(frame, candidates):
                fields[name] = Field(fields[name].path, pl.String())
        reserved_names = {name for name in weights.inputs if schema[name].is_numeric()}
        target_inputs = list_inputs(target_expr)
        reserved_names |= {name for name in fields if fields[name].path[0] in target_inputs}
        feature_names = self._select_features(fields, target, reserved_names)
        for name in [target, *feature_names]:
            _require_supported_dtype(name, fields[name].dtype)
        declared_kinds = dict.fromkeys(source_categoricals, False)
        declared_kinds |= self._resolve_declared_kinds(fields)

        def build_column(name: str, key: str, numeric: bool | None) -> SourceColumn:
            dtype = fields[name].dtype
            is_plain = name in schema and dtype == schema[name]
            stored = None if is_plain else stored_fields[name]
            if numeric and isinstance(dtype, pl.Enum):
                code_dtype = pl.Series(dtype=dtype).to_physical().dtype
                return SourceColumn(name, code_dtype, key, numeric, dtype, stored)
            return SourceColumn(name, dtype, key, numeric, None, stored)

        features = []
        explicit_names = set(self._expand_names(fields, "features"))
        for index, name in enumerate(feature_names):
            _, dtype, calendar = fields[name]
            default_kind = None if dtype.is_integer() and not calendar else is_ordered(dtype)
            column = build_column(name, str(index), declared_kinds.get(name, default_kind))
            if calendar and name not in explicit_names:
                column = replace(column, is_implicit=True)
            features.append(column)
        categorical_names = {*source_categoricals, *self._expand_names(fields, "categorical")}
        may_be_quantity = fields[target].dtype.is_numeric() and target not in categorical_names
        target_column = build_column(target, LABEL, None if may_be_quantity else False)
        return ResolvedColumns(
            target=replace(target_column, expr=target_expr),
            features=tuple(features),
            has_explicit_features=self.features is not None,
            weights=weights,
            weight_exprs=weight_exprs,
        )

    def _list_items(self, option: str) -> list[str | pl.Expr]:
        selection = getattr(self, option)
        return [] if selection is None else parse_column_selection(selection, option)

    def _list_names(self, option: str) -> list[str]:
        """List the names in a column option, without its selectors."""
        return [item for item in self._list_items(option) if isinstance(item, str)]

    def _has_open_features(self) -> bool:
        """Return whether a column that no option names can be a feature."""
        items = self._list_items("features")
        return self.features is None or any(isinstance(item, pl.Expr) for item in items)

    def _expand_names(self, fields: Mapping[str, Field], option: str) -> list[str]:
        return expand_column_selection(fields, self._list_names(option), option)

    def _expand_option(self, fields: Mapping[str, Field], option: str) -> list[str]:
        selection = getattr(self, option)
        return [] if selection is None else expand_column_selection(fields, selection, option)

    def _find_candidates(self, fields: Mapping[str, Field], target: str) -> dict[str, Field]:
        """Return the fields that may be read, whatever the selectors match."""
        names = fields if self._has_open_features() else self._expand_names(fields, "features")
        excluded_names = set(self._expand_names(fields, "exclude"))
        return {name: fields[name] for name in [target, *names] if name not in excluded_names}

    def _select_features(
        self, fields: Mapping[str, Field], target: str, reserved_names: Collection[str]
    ) -> list[str]:
        """List the features. Conflicting names are an error; selector matches are dropped.

        `reserved_names` are features only if the option `features` names them.
        """
        explicit_names = set(self._expand_names(fields, "features"))
        if target in explicit_names:
            raise OptionError(
                f"the target {target!r} cannot also be a feature; drop it from features"
            )
        for name in self._expand_names(fields, "exclude"):
            if (name == target and isinstance(self.target, str)) or name in explicit_names:
                option = "target" if name == target else "features"
                raise OptionError(
                    f"{name!r} is in both exclude and {option}; remove it from one of them"
                )
        excluded_names = {target, *self._expand_option(fields, "exclude")}
        excluded_names |= set(reserved_names) - explicit_names
        self._validate_calendar_names(fields, explicit_names)
        matches = fields if self.features is None else self._expand_option(fields, "features")
        names = []
        unsupported_names = []
        for name in matches:
            if name in excluded_names or (fields[name].calendar and name not in explicit_names):
                continue
            if name in explicit_names or is_supported(fields[name].dtype):
                names.append(name)
                names += [
                    calendar_name
                    for calendar_name in _list_default_calendar_names(name, fields)
                    if calendar_name not in excluded_names and calendar_name not in explicit_names
                ]
            else:
                unsupported_names.append(name)
        if unsupported_names:
            warn_user(
                f"left out {format_names(unsupported_names)}: a tree cannot test a list, a map, an "
                "interval or raw bytes. Derive scalar columns from them, or name them in exclude"
            )
        if len(names) > MAX_FEATURES:
            raise ID3Error(
                f"{len(names):,} features exceed the limit of {MAX_FEATURES:,}; "
                "select fewer with features or exclude"
            )
        return names

    def _validate_calendar_names(self, fields: Mapping[str, Field], names: Collection[str]) -> None:
        """Raise if one of `names` is a calendar feature of a timestamp that `exclude` names."""
        excluded_names = self._expand_names(fields, "exclude")
        for name in sorted(names):
            timestamp_name = ".".join(fields[name].path)
            if fields[name].calendar and timestamp_name in excluded_names:
                raise OptionError(
                    f"{name!r} is in features, but exclude names {timestamp_name!r}, which drops "
                    f"its calendar features too; remove {timestamp_name!r} from exclude"
                )

    def _resolve_declared_kinds(self, fields: Mapping[str, Field]) -> dict[str, bool]:
        """Map the columns in `numeric` to True, and those in `categorical` to False."""
        kinds = dict.fromkeys(self._expand_option(fields, "categorical"), False)
        for name in self._expand_option(fields, "numeric"):
            dtype = fields[name].dtype
            if name in kinds:
                raise OptionError(
                    f"column {name!r} is in both categorical and numeric; keep it in one"
                )
            if not (is_ordered(dtype) or dtype == pl.Enum):
                raise OptionError(
                    f"column {name!r} is {dtype} and cannot be numeric; cast it to a number, "
                    "or to an Enum that lists its values in order"
                )
            kinds[name] = True
        return kinds


def _list_default_calendar_names(name: str, fields: Mapping[str, Field]) -> list[str]:
    """List the calendar features that the field `name` offers without being asked."""
    candidates = (f"{name}.{part_name}" for part_name in DEFAULT_PART_NAMES)
    return [
        candidate for candidate in candidates if candidate in fields and fields[candidate].calendar
    ]


def _warn_if_target_shadows_input(target: pl.Expr, dtype: pl.DataType, schema: pl.Schema) -> None:
    """Warn if `evaluate` could mistake the column that `target` reads for its result."""
    name = target.meta.output_name()
    if name not in list_inputs(target):
        return
    input_dtype = schema[name]
    if (
        dtype == input_dtype
        or (dtype.is_numeric() and input_dtype.is_numeric())
        or (is_text(dtype) and is_text(input_dtype))
    ):
        warn_user(
            f"the target expression has the name of its input {name!r}, so evaluate and refresh "
            "would take that column for the classes; give the expression a new name with alias"
        )


def _require_supported_dtype(name: str, dtype: pl.DataType) -> None:
    if not is_supported(dtype):
        raise ID3Error(
            f"column {name!r} has the unsupported dtype {dtype}; cast it to text, "
            "a number, a Boolean or a temporal type, or leave it out of the features"
        )


def _find_binary_text_fields(frame: pl.LazyFrame, fields: Mapping[str, Field]) -> list[str]:
    """List the Binary fields that hold text, as in Parquet files from Hive and Impala."""
    exprs = [
        get_field_expr(stored.path).alias(name)
        for name, stored in fields.items()
        if stored.dtype == pl.Binary
    ]
    if not exprs:
        return []
    sample = frame.select(exprs).head(_BINARY_SAMPLE_ROWS).collect()
    return [values.name for values in sample if _is_printable_utf8(values.alias(""))]


def _is_printable_utf8(values: pl.Series) -> bool:
    try:
        return not values.cast(pl.String).str.contains(r"[\x00-\x08\x0e-\x1f]").any()
    except pl.exceptions.PolarsError:
        return False
