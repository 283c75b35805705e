"""Seeded synthetic tables, cached as Parquet files."""

from dataclasses import astuple, dataclass, replace

import numpy as np
import polars as pl

TARGET = "y"
TEST_ROWS = 100_000
_CHUNK_ROWS = 5_000_000
_INFORMATIVE_FEATURES = 8  # of each kind: strings and floats


@dataclass(frozen=True)
class SyntheticTable:
    """The class depends on a sum of feature effects that decay geometrically, with 10% noise."""

    row_count: int
    string_count: int = 20
    float_count: int = 0
    cardinality: int = 0  #: of each string feature; 0 cycles through 2, 3, ... 12
    class_count: int = 2
    skewed: bool = False
    null_proportion: float = 0.0
    sorted_rows: bool = False
    file_count: int = 1  #: more than 1 gives a hive-partitioned directory
    first_cardinality: int = 0  #: overrides `cardinality` for the first string feature

    def write_cached(self, directory):
        """Write the table to `directory`, unless it is already there, and return its path."""
        path = directory / ("_".join(map(str, astuple(self))) + ".parquet")
        if not path.exists():
            temporary_path = path.with_suffix(".tmp")
            self._write_parquet(temporary_path)
            temporary_path.rename(path)
        return path

    def write_test_set(self, directory):
        """Like `write_cached`, for independent rows from the same distribution."""
        test_set = replace(self, row_count=TEST_ROWS + 1, file_count=1, sorted_rows=False)
        return test_set.write_cached(directory)

    def _write_parquet(self, path):
        if self.file_count == 1:
            table = pl.concat(
                self._generate_rows(start, min(_CHUNK_ROWS, self.row_count - start))
                for start in range(0, self.row_count, _CHUNK_ROWS)
            )
            (table.sort(table.columns[:3]) if self.sorted_rows else table).write_parquet(path)
            return
        size = self.row_count // self.file_count
        for index in range(self.file_count):
            partition = path / f"batch={index % 10}"
            partition.mkdir(parents=True, exist_ok=True)
            self._generate_rows(index * size, size).write_parquet(partition / f"{index}.parquet")

    def _generate_rows(self, start, size):
        # The effects have a fixed seed, so that the test set has the same ones.
        effect_rng = np.random.default_rng(0)
        rng = np.random.default_rng([self.row_count, start])
        columns = {}
        score = np.zeros(size)
        variance = 0.0
        for index in range(self.string_count):
            cardinality = self.cardinality or 2 + index % 11
            if index == 0 and self.first_cardinality:
                cardinality = self.first_cardinality
            codes = (cardinality * rng.random(size) ** (4 if self.skewed else 1)).astype(np.uint32)
            categories = "value_" + pl.int_range(cardinality, eager=True).cast(pl.String)
            columns[f"s{index}"] = categories[codes]
            if index < _INFORMATIVE_FEATURES:
                effects = effect_rng.standard_normal(cardinality)
                score += 0.85**index * ((effects - effects.mean()) / effects.std())[codes]
                variance += 0.85 ** (2 * index)
        for index in range(self.float_count):
            values = rng.standard_normal(size)
            columns[f"f{index}"] = pl.Series(values * 10 ** (index % 4))
            if index < _INFORMATIVE_FEATURES:
                effects = values if index % 2 else np.where(values > 0.3, 1.2, -0.75)
                score += 0.85**index * effects
                variance += 0.85 ** (2 * index)
        quantiles = 1 / (1 + np.exp(-1.7 * score / variance**0.5))  # almost uniform on [0, 1]
        labels = (quantiles * self.class_count).astype(np.uint32)
        is_noise = rng.random(size) < 0.1
        offsets = rng.integers(1, self.class_count, is_noise.sum())
        labels[is_noise] = (labels[is_noise] + offsets) % self.class_count
        if self.null_proportion:
            columns = {
                name: column.set(pl.Series(rng.random(size) < self.null_proportion), None)
                for name, column in columns.items()
            }
        return pl.DataFrame(columns | {TARGET: "class_" + pl.Series(labels).cast(pl.String)})
