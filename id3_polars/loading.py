"""Loading a saved model of any kind."""

import os
from collections.abc import Callable

import polars as pl

from id3_polars._core.errors import ModelFileError
from id3_polars._io import Location, StorageOptions
from id3_polars._tree import serialization
from id3_polars._tree.file_format import Header, deserialize_model
from id3_polars.rule_set import RuleSet, build_rule_set
from id3_polars.tree import Tree

_READERS: dict[str, Callable[[Header, pl.DataFrame], Tree | RuleSet]] = {
    serialization.TREE_KIND: lambda header, table: Tree(serialization.read_tree(header, table)),
    serialization.RULE_SET_KIND: build_rule_set,
}


def load(
    path: str | os.PathLike[str], *, storage_options: StorageOptions | None = None
) -> Tree | RuleSet:
    """Load a model that `save` wrote, in this release or an earlier one.

    Parameters
    ----------
    path : str or PathLike
        A local path or a URL.
    storage_options : dict, optional
        The credentials and settings for a URL, as in `scan`.

    Returns
    -------
    Tree or RuleSet
        The saved model.

    Raises
    ------
    ModelFileError
        If the file is missing, damaged, or in a newer format than this release reads.

    Examples
    --------
    >>> path = getfixture("tmp_path") / "model.parquet"
    >>> id3.fit(weather, "play").save(path)
    >>> id3.load(path)
    <Tree for 'play': 5 leaves, depth 2>
    """
    location = Location.from_path(path, storage_options)
    try:
        content = location.read_bytes()
    except OSError as error:
        raise ModelFileError(
            f"cannot open the model {location}: {error.strerror or error}"
        ) from error
    return deserialize_model(content, str(location), _READERS)
