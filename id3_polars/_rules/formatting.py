"""Formatting names, values, counts and tables as plain text."""

import re
from collections.abc import Container, Iterable, Mapping, Sequence
from unicodedata import east_asian_width

import polars as pl

from id3_polars._core.dtypes import format_values, is_text

_PLAIN_TEXT = re.compile(r"\w[\w.+/:-]*( (?!and\b)[\w.+/:-]+)*")
_RESERVED_WORDS = {"null", "is null", "is not null"}
_MAX_PRINTED_VALUES = 8
_QUOTED = r"'(?:[^'\\]|\\.)*'" + "|" + r'"(?:[^"\\]|\\.)*"'
_VALUE = re.compile(rf"""{_QUOTED}|[^\s,{{}}'"][^,{{}}'"]*""")
_QUOTED_OR_LIST = re.compile(rf"""{_QUOTED}|\{{(?P<values>(?:{_QUOTED}|[^{{}}'"])*)\}}""")


def quote_text(text: str) -> str:
    """Quote and escape `text` if it would be ambiguous in a rule."""
    return (
        text if _PLAIN_TEXT.fullmatch(text) and text.lower() not in _RESERVED_WORDS else repr(text)
    )


def format_rule_values(values: pl.Series) -> pl.Series:
    """Format values as they appear in the text of a rule."""
    text = format_values(values)
    if is_text(values.dtype):
        text = pl.Series(
            [None if value is None else quote_text(value) for value in text], dtype=pl.String
        )
    return text.fill_null("null").alias(values.name)


def truncate_value_lists(rule: str) -> str:
    """Truncate each long list of values in the text of a rule or a condition."""

    def truncate_list(match: re.Match[str]) -> str:
        values = _VALUE.findall(match["values"] or "")
        if (omitted_count := len(values) - _MAX_PRINTED_VALUES) <= 1:
            return match[0]
        return f"{{{', '.join(values[:_MAX_PRINTED_VALUES])}, … {omitted_count:,} more}}"

    return _QUOTED_OR_LIST.sub(truncate_list, rule) if "{" in rule else rule


def format_count(weight: float) -> str:
    return f"{weight:,.0f}" if weight >= 1000 or weight == int(weight) else f"{weight:.4g}"


def format_text_table(columns: Mapping[str, Sequence[str]], *, left: Container[str]) -> str:
    """Format the columns under their names, right-aligned except for those named in `left`."""
    padded_columns = []
    for name, values in columns.items():
        texts = [name, *values]
        widths = [_measure_width(text) for text in texts]
        column_width = max(widths)
        paddings = (" " * (column_width - width) for width in widths)
        padded_columns.append(
            [
                text + padding if name in left else padding + text
                for text, padding in zip(texts, paddings, strict=True)
            ]
        )
    return "\n".join("  ".join(row).rstrip() for row in zip(*padded_columns, strict=True))


def _measure_width(text: str) -> int:
    """Count terminal columns, of which a wide character takes two."""
    return sum(1 + (east_asian_width(character) in "WF") for character in text)


def format_percentages(proportions: Iterable[float | None]) -> list[str]:
    return ["-" if proportion is None else f"{proportion:.1%}" for proportion in proportions]
