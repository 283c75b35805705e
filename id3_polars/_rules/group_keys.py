"""The `by` option of `evaluate`: further keys by which the labelled rows are counted."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

import polars as pl

from id3_polars._core.calendar_fields import (
    build_calendar_expr,
    list_calendar_fields,
    list_timestamp_names,
)
from id3_polars._core.columns import (
    flatten_schema,
    get_field_expr,
    require_columns,
    require_field,
    resolve_column_name,
)
from id3_polars._core.dtypes import is_supported, nan_to_null
from id3_polars._core.errors import OptionError
from id3_polars._data.row_weights import list_inputs

type GroupBy = str | pl.Expr | Iterable[str | pl.Expr] | None

#: In a table of counts, this prefix marks the group keys and separates them from the other columns.
GROUP_KEY_PREFIX = "by "


@dataclass(frozen=True)
class GroupKeys:
    """Column names and expressions, each of which gives one key."""

    items: tuple[str | pl.Expr, ...] = ()

    @classmethod
    def from_option(cls, by: GroupBy) -> Self:
        if by is None:
            return cls()
        is_single = isinstance(by, str) or not isinstance(by, Iterable)
        items = (by,) if is_single else tuple(by)  # type: ignore[arg-type]
        for item in items:
            if not isinstance(item, str | pl.Expr):
                raise OptionError(f"by takes column names and expressions, not {item!r}")
            if isinstance(item, pl.Expr) and item.meta.has_multiple_outputs():
                raise OptionError(f"by={item} may select several columns; list their names instead")
            # The rows are counted in batches, on Spark in separate processes.
            if isinstance(item, pl.Expr) and not item.meta.is_row_separable():
                raise OptionError(
                    f"an expression in by must depend only on its own row, and {item} does not; "
                    "add it to the source as a column first"
                )
        return cls(items)  # type: ignore[arg-type]

    @property
    def names(self) -> list[str]:
        """The names that the keys refer to, which may be those of calendar fields."""
        return [name for item in self.items for name in list_inputs(item)]

    @property
    def input_columns(self) -> list[str]:
        """The columns that the keys read: `ts` for the calendar field `ts.month`."""
        return [column for name in self.names for column in list_timestamp_names([name]) or [name]]

    def build_exprs(self, schema: pl.Schema) -> dict[str, pl.Expr]:
        """Return the expression of each key, by its name with `GROUP_KEY_PREFIX`."""
        exprs = {}
        for item in self.items:
            if isinstance(item, str):
                expr = _build_field_expr(schema, item).alias(item)
            else:
                require_columns(schema, item.meta.root_names(), "by")
                expr = item
            try:
                ((name, dtype),) = schema.to_frame().lazy().select(expr).collect_schema().items()
            except pl.exceptions.PolarsError as error:
                raise OptionError(f"by={item} cannot be computed: {error}") from None
            if not is_supported(dtype):
                raise OptionError(f"by={name!r} is {dtype}; group by text, numbers or dates")
            if GROUP_KEY_PREFIX + name in exprs:
                raise OptionError(
                    f"by has two keys named {name!r}; remove one, or give it an alias"
                )
            exprs[GROUP_KEY_PREFIX + name] = nan_to_null(expr)
        return exprs


NO_GROUP_KEYS = GroupKeys()


def list_group_key_columns(counts: pl.DataFrame) -> list[str]:
    return [name for name in counts.columns if name.startswith(GROUP_KEY_PREFIX)]


def _build_field_expr(schema: pl.Schema, name: str) -> pl.Expr:
    """Select the column, the struct field or the calendar field that `name` matches."""
    calendar_fields = list_calendar_fields(flatten_schema(schema))
    field = calendar_fields.get(resolve_column_name(name, calendar_fields))
    if field is None or field.calendar is None:
        return get_field_expr(require_field(schema, name, "by").path)
    timestamp = get_field_expr(field.path)
    return build_calendar_expr(field.calendar, timestamp, field.calendar.timestamp_dtype)
