"""Column-name resolution: every name that a user or a model gives is matched here.

A name matches, in this order: the column of exactly that name; the struct field with that dotted
path, such as `address.city`; and the only column or field that differs from it in letter case.
"""

from collections.abc import Collection, Iterable, Iterator, Mapping
from difflib import get_close_matches
from typing import Any, NamedTuple

import polars as pl
import polars.selectors as cs

from id3_polars._core.errors import MissingColumnError, OptionError

#: The value of a column option: a name, a selector, or any mixture of the two.
type ColumnSelection = str | pl.Expr | Iterable[str | pl.Expr]

_MAX_NAMES_IN_MESSAGE = 12
_PATTERN_PREFIXES = ("*", "^")  # Polars reads such a name as a wildcard or a regular expression


class CalendarPart(NamedTuple):
    """A part of a date or a timestamp, in the local time of `timestamp_dtype`."""

    name: str  #: "hour", "weekday", "month" or "day"
    timestamp_dtype: pl.DataType

    @property
    def time_zone(self) -> str | None:
        return getattr(self.timestamp_dtype, "time_zone", None)


class Field(NamedTuple):
    """A column, a field that is nested in a struct column, or a calendar field of either."""

    path: tuple[str, ...]  #: the column name, followed by the field names that lead to the value
    dtype: pl.DataType
    calendar: CalendarPart | None = None  #: if set, `path` leads to the timestamp


def get_column_expr(name: str) -> pl.Expr:
    """Select the column of exactly this name; `pl.col` reads `*` and `^a$` as patterns."""
    return cs.by_name(name).as_expr() if name.startswith(_PATTERN_PREFIXES) else pl.col(name)


def get_field_expr(path: tuple[str, ...]) -> pl.Expr:
    """Select the column or struct field at `path`, reading every name literally."""
    expr = get_column_expr(path[0])
    for name in path[1:]:
        if name.startswith(_PATTERN_PREFIXES):
            expr = expr.name.prefix_fields("_").struct["_" + name]
        else:
            expr = expr.struct[name]
    return expr


def flatten_schema(schema: Mapping[str, pl.DataType]) -> dict[str, Field]:
    """Map dotted names to the non-struct fields. A column hides a field of the same name."""
    fields = {}
    for column_name, dtype in schema.items():
        for field in _iterate_leaf_fields((column_name,), dtype):
            name = ".".join(field.path)
            if len(field.path) == 1 or name not in schema:
                fields[name] = field
    return fields


def _iterate_leaf_fields(path: tuple[str, ...], dtype: pl.DataType) -> Iterator[Field]:
    if not isinstance(dtype, pl.Struct) or not dtype.fields:
        yield Field(path, dtype)
        return
    for name, field_dtype in pl.Schema(dtype.to_schema()).items():
        yield from _iterate_leaf_fields((*path, name), field_dtype)


def resolve_column_name(name: str, names: Collection[str]) -> str:
    """Return the only one of `names` that equals `name` but for letter case, or else `name`."""
    if not isinstance(name, str) or name in names:
        return name
    matches = _find_case_variants(name, names)
    return matches[0] if len(matches) == 1 else name


def _find_case_variants(name: str, names: Iterable[str]) -> list[str]:
    folded_name = name.casefold()
    return [candidate for candidate in names if candidate.casefold() == folded_name]


def resolve_fields(schema: Mapping[str, pl.DataType], names: Iterable[str]) -> dict[str, Field]:
    """Map each of `names` to the column or struct field that it matches; omit the others."""
    names = list(names)
    fields = {} if all(name in schema for name in names) else flatten_schema(schema)
    matches = {}
    for name in names:
        if name in schema:
            matches[name] = Field((name,), schema[name])
        elif field := fields.get(resolve_column_name(name, fields)):
            matches[name] = field
    return matches


def require_field(schema: Mapping[str, pl.DataType], name: str, role: str) -> Field:
    """Return the column or struct field that `name` matches, or raise `MissingColumnError`."""
    _require_string(name, role)
    if field := resolve_fields(schema, [name]).get(name):
        return field
    raise _make_missing_column_error(name, flatten_schema(schema), role)


def resolve_missing_columns(schema: pl.Schema, names: Iterable[str]) -> dict[str, pl.Expr]:
    """For each name that matches inexactly, return the expression that selects its match."""
    fields = resolve_fields(schema, (name for name in names if name not in schema))
    return {name: get_field_expr(field.path) for name, field in fields.items()}


def require_columns(available: Collection[str], names: Iterable[str], role: str) -> None:
    """Raise `MissingColumnError` unless every one of the resolved `names` is in `available`."""
    for name in names:
        _require_string(name, role)
        if name not in available:
            raise _make_missing_column_error(name, available, role)


def _require_string(name: object, role: str) -> None:
    if not isinstance(name, str):
        raise OptionError(f"{role} is given by its column name, not as {name!r}")


def _make_missing_column_error(
    name: str, available: Collection[str], role: str
) -> MissingColumnError:
    names_by_folded_name = {candidate.casefold(): candidate for candidate in available}
    suggestions = get_close_matches(name.casefold(), names_by_folded_name, n=1)
    hint = f" Did you mean {names_by_folded_name[suggestions[0]]!r}?" if suggestions else ""
    return MissingColumnError(
        f"the {role} column {name!r} is not in the data.{hint} "
        f"Its columns are: {format_names(available) or 'none'}"
    )


def parse_column_selection(selection: ColumnSelection, option: str) -> list[str | pl.Expr]:
    """Validate the value of the column option `option`, and list its names and selectors."""
    is_single = isinstance(selection, str | pl.Expr) or not isinstance(selection, Iterable)
    items: list[Any] = [selection] if is_single else list(selection)  # type: ignore[arg-type]
    for item in items:
        if not isinstance(item, str | pl.Expr):
            raise OptionError(f"{option} takes column names and selectors, not {item!r}")
        if isinstance(item, pl.Expr) and not item.meta.is_column_selection():
            raise OptionError(
                f"{option} takes column names and selectors, not the computed expression {item}; "
                "add it to the source as a column first"
            )
    return items


def expand_column_selection(
    fields: Mapping[str, Field], selection: ColumnSelection, option: str
) -> list[str]:
    """List the keys of `fields` that `selection` matches, in its order and without duplicates.

    `fields` comes from `flatten_schema`. The name of a struct matches all of its fields.
    A calendar field is matched only by its own name.
    """
    names: dict[str, None] = {}
    for item in parse_column_selection(selection, option):
        expand_item = _expand_name if isinstance(item, str) else _expand_selector
        names |= dict.fromkeys(expand_item(fields, item, option))  # type: ignore[arg-type]
    if isinstance(selection, set | frozenset):
        # The order of the features breaks ties, and the order of a set varies between runs.
        return [name for name in fields if name in names]
    return list(names)


def _expand_name(fields: Mapping[str, Field], name: str, option: str) -> list[str]:
    if (field_name := resolve_column_name(name, fields)) in fields:
        return [field_name]
    struct_fields: dict[str, list[str]] = {}
    for field_name, field in fields.items():
        if field.calendar:
            continue
        for depth in range(1, len(field.path)):
            struct_fields.setdefault(".".join(field.path[:depth]), []).append(field_name)
    if (struct_name := resolve_column_name(name, struct_fields)) in struct_fields:
        return struct_fields[struct_name]
    stored_names = [field_name for field_name, field in fields.items() if not field.calendar]
    raise _make_missing_column_error(name, stored_names, option)


def _expand_selector(fields: Mapping[str, Field], selector: pl.Expr, option: str) -> list[str]:
    schema = pl.Schema({name: field.dtype for name, field in fields.items() if not field.calendar})
    try:
        return list(cs.expand_selector(schema, selector, strict=False))
    except pl.exceptions.ColumnNotFoundError as error:
        raise MissingColumnError(
            f"{option} names a column that is not in the data: {error}"
        ) from None


def make_unique_name(name: str, taken: Collection[str], *, ignore_case: bool = False) -> str:
    """Append underscores to `name` until it is not in `taken`."""
    while name in taken or (ignore_case and _find_case_variants(name, taken)):
        name += "_"
    return name


def format_names(names: Collection[str]) -> str:
    """Quote and join `names` for a message, truncating a long list."""
    quoted_names = [repr(name) for name in names][:_MAX_NAMES_IN_MESSAGE]
    omitted_count = len(names) - len(quoted_names)
    return ", ".join(quoted_names) + (f" and {omitted_count:,} more" if omitted_count else "")
