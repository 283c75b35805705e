"""Hive partitions: the `name=value` directories above a file, as columns."""

from dataclasses import replace
from itertools import takewhile
from urllib.parse import unquote

import polars as pl

from id3_polars._core.columns import get_column_expr, resolve_column_name
from id3_polars._core.errors import ID3Error
from id3_polars._io.inference import TypeInference
from id3_polars._io.locations import Location
from id3_polars._io.options import ColumnProjection, ReadOptions

type Partition = dict[str, str | None]

_HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"
#: How other writers represent null. In a text column they are ordinary values.
_NULL_MARKERS = ["NULL", "null"]
_READ_OPTIONS = ReadOptions(decimal_comma=False, null_values=())


def parse_partitions(files: list[Location]) -> list[Partition]:
    """Parse each file's partition values, ignoring the directories above the data set."""
    directories = dict.fromkeys(file.path.parent for file in files)
    levels = zip(*(directory.parts for directory in directories), strict=False)
    root_parts = [names[0] for names in takewhile(lambda names: len(set(names)) == 1, levels)]
    while root_parts and "=" in root_parts[-1]:
        root_parts.pop()
    names: set[str] = set()  # `Year=` and `year=` are one column, as in Hive.
    partitions = {}
    for directory in directories:
        partition: Partition = {}
        for part in directory.parts[len(root_parts) :]:
            if "=" in part:
                name, value = map(unquote, part.split("=", 1))
                name = resolve_column_name(name, names)
                names.add(name)
                partition[name] = None if value == _HIVE_NULL else value
        partitions[directory] = partition
    return [partitions[file.path.parent] for file in files]


def build_partition_literals(partition: Partition, names: list[str]) -> list[pl.Expr]:
    """Build a String literal for each of these partition columns."""
    return [pl.lit(partition.get(name), pl.String).alias(name) for name in names]


def build_partition_cast(
    name: str, partitions: list[Partition], projection: ColumnProjection
) -> pl.Expr:
    """Cast a partition column to its requested dtype, or infer one that merges no two values."""
    values = pl.Series(name, list({partition.get(name) for partition in partitions}), pl.String)
    values = values.sort()
    cells = values.to_frame().lazy()
    inference = TypeInference(cells, _READ_OPTIONS, replace(projection, infer=None), _NULL_MARKERS)
    if name in projection.dtypes or name in projection.numeric_columns:
        return inference.build_conversions()[0]
    text_expr = get_column_expr(name)
    try:
        typed_expr = inference.build_conversions()[0]
    except ID3Error:  # No option applies to directory names, so an ambiguous date stays text.
        return text_expr
    if values.to_frame().select(typed_expr).dtypes == [pl.String]:
        return text_expr
    non_null_values = values.filter(~values.is_in(_NULL_MARKERS)).drop_nulls()
    is_injective = non_null_values.to_frame().select(typed_expr).n_unique() == len(non_null_values)
    return typed_expr if is_injective else text_expr
