"""The errors and the warning that the library raises about its input."""

import contextlib
import importlib
import os
import warnings
from numbers import Integral
from pathlib import Path
from types import ModuleType

# A warning skips these files, and so points at the line of the user's code that called the library.
# Python compares a prefix with all but the last character of a file name.
_INTERNAL_FILE_PREFIXES = (
    f"{Path(__file__).parent.parent}{os.sep}",
    contextlib.__file__.removesuffix(".py"),
)


class ID3Error(ValueError):
    """The input or an option cannot be used. The message names the cause and the remedy.

    This is the base class of the library's other errors. It is raised itself for rows that cannot
    be learned from or scored, such as an empty table or a negative weight.

    Examples
    --------
    >>> issubclass(id3.ID3Error, ValueError)
    True
    """


class OptionError(ID3Error):
    """An argument has an invalid value, or contradicts another argument.

    Examples
    --------
    >>> try:
    ...     id3.fit(weather, "play", max_depth=-1)
    ... except id3.OptionError as error:
    ...     print(error)
    max_depth must be None or an integer of at least 0, not -1
    """


class MissingColumnError(ID3Error):
    """A column that an argument names, or that a model reads, is not in the source.

    Examples
    --------
    >>> try:
    ...     id3.fit(weather, "temp")
    ... except id3.MissingColumnError:
    ...     print("no such column")
    no such column
    """


class SourceError(ID3Error):
    """A source is missing, unreadable, damaged or ambiguous.

    Examples
    --------
    >>> issubclass(id3.SourceError, id3.ID3Error)
    True
    """


class ModelFileError(ID3Error):
    """A saved model is missing, damaged, or in a newer format than this release reads.

    Examples
    --------
    >>> issubclass(id3.ModelFileError, id3.ID3Error)
    True
    """


class RuleTableError(ID3Error):
    """A rule table has a cell, a row or a column that cannot be read as rules.

    Examples
    --------
    >>> issubclass(id3.RuleTableError, id3.ID3Error)
    True
    """


class ID3Warning(UserWarning):
    """Part of the input was left out, or looks unintended.

    Examples
    --------
    >>> issubclass(id3.ID3Warning, UserWarning)
    True
    """


def warn_user(message: str) -> None:
    warnings.warn(message, ID3Warning, skip_file_prefixes=_INTERNAL_FILE_PREFIXES)


def import_extra(module: str, extra: str) -> ModuleType:
    """Import an optional package, or raise an `ImportError` with its install command."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise ImportError(
            f"{module} is not installed. It comes with the {extra!r} extra of id3-polars; "
            f'in the checkout, run: pip install ".[{extra}]"'
        ) from error


def require_positive_integer(name: str, value: int) -> None:
    """Accept NumPy's integers too, but no Boolean."""
    if not isinstance(value, Integral) or isinstance(value, bool) or value < 1:
        raise OptionError(f"{name} must be an integer of at least 1, not {value!r}")
