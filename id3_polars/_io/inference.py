"""Type inference for columns that arrive as text.

Each column starts with every `ValueParser`. One pass over all the cells eliminates the parsers that
fail on a cell, so a type that changes in the last row is seen. If the remaining parsers disagree,
as they do on 01/02/2024, the user has to choose. The distinct cells of all columns are stacked in
one table, so that the number of queries does not grow with the number of columns.
"""

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from typing import Any

import polars as pl

from id3_polars._core.columns import get_column_expr
from id3_polars._core.errors import SourceError, warn_user
from id3_polars._io.options import ColumnProjection, ReadOptions, format_option_name
from id3_polars._io.value_parsers import (
    DATE_PATTERN,
    NUMBER_PATTERN,
    ValueParser,
    find_ambiguity,
    list_value_parsers,
)

_MAX_SAMPLE_SIZE = 10_000
_HIGH_CARDINALITY = 1_000
_BATCH_ROW_COUNT = 2**18
# 2, 3, 4 and 5more are categories. A few words among more numbers than this are mistakes.
_MAX_NUMERIC_CATEGORIES = 10
_MAX_STRAY_WORDS = 3
_TEXT_REMEDY = "give it the type String in `dtypes` of id3.scan (--text)"
_INDEX = pl.col("index")
_VALUE = pl.col("value")


@dataclass
class _TextColumn:
    """What the cells seen so far imply about the type of a column."""

    name: str
    cell: pl.Expr
    dtype: pl.DataType | None  #: the requested dtype
    parsers: list[ValueParser]  #: those that have accepted every value
    is_inferred: bool
    needs_cleaning: bool
    sample_size: int = 0
    null_markers: set[str] = field(default_factory=set)
    rejected_value: str | None = None

    @property
    def needs_more_cells(self) -> bool:
        return self.is_inferred and bool(self.parsers or self.sample_size < _MAX_SAMPLE_SIZE)

    @property
    def is_text(self) -> bool:
        return not self.parsers or (self.dtype is None and not self.sample_size)

    def select_informative_cells(self) -> pl.Expr:
        """Select the distinct cells; among many numbers only the unusual ones, which is cheaper."""
        cell = self.cell
        is_numeric = self.parsers and all(parser.is_wide_number for parser in self.parsers)
        if self.sample_size > _HIGH_CARDINALITY and is_numeric:
            only_points = not any(parser.decimal_comma for parser in self.parsers)
            fraction = (
                r"(\.[0-9]+)?" if only_points and self.parsers[0].matches_pattern("0.5") else ""
            )
            cell = cell.filter(~cell.str.contains(rf"^-?(0|[1-9][0-9]{{0,14}}){fraction}$"))
        return cell.unique(maintain_order=True)

    def build_parse_error(self, value: str) -> SourceError:
        name = "date_format" if self.dtype and self.dtype.is_temporal() else "decimal_comma"
        return SourceError(
            f"column {self.name!r} holds {value!r}, which cannot be read as "
            f"{self.dtype or 'a number'}; correct the cell, or set "
            f"{format_option_name('null_values')} or {format_option_name(name)}"
            + ("" if self.dtype else f". For categories, {_TEXT_REMEDY}")
        )


class TypeInference:
    """Find the types of the String columns of `cells`, by reading them once."""

    def __init__(
        self,
        cells: pl.LazyFrame,
        options: ReadOptions,
        projection: ColumnProjection,
        null_markers: Sequence[str],
    ) -> None:
        self._cells = cells
        self._options = options
        self._projection = projection
        self._null_markers = list(null_markers)
        names = cells.select(pl.col(pl.String)).collect_schema()
        self._columns = [self._create_column(name) for name in names]
        self._sample = pl.DataFrame(schema={"index": pl.Int64, "value": pl.String})
        if inferred := [column.cell for column in self._columns if column.is_inferred]:
            # The first rows show which columns can take the cheaper test for numbers.
            first_rows = cells.select(inferred).head(2 * _HIGH_CARDINALITY).collect()
            self._observe_batch(first_rows)
            if first_rows.height == 2 * _HIGH_CARDINALITY:
                for batch in cells.select(inferred).collect_batches(chunk_size=_BATCH_ROW_COUNT):
                    self._observe_batch(batch)
        self._statistics = self._summarize_sample()

    def _create_column(self, name: str) -> _TextColumn:
        dtype = self._projection.dtypes.get(name)
        is_text = dtype in (pl.String, pl.Categorical, pl.Enum)
        is_inferred = not is_text and self._projection.includes_column(name)
        options = self._options
        is_number = name in self._projection.numeric_columns
        parsers = list_value_parsers(dtype, options.decimal_comma, options.date_format, is_number)
        cell = get_column_expr(name)
        needs_cleaning = bool(options.null_values)
        return _TextColumn(
            name, cell, dtype, parsers if is_inferred else [], is_inferred, needs_cleaning
        )

    def _clean_cell(self, cell: pl.Expr) -> pl.Expr:
        # The parser leaves the quotes on a cell when a space comes before them.
        if self._options.quote_char is not None:
            cell = cell.str.replace(r'^ +"([^"]*)" *$', "$1")
        cell = cell.str.strip_chars()
        return pl.when(~cell.is_in(["", *(self._options.null_values or ())])).then(cell)

    def _observe_batch(self, batch: pl.DataFrame) -> None:
        columns = self._columns
        indices = [index for index, column in enumerate(columns) if column.needs_more_cells]
        if not indices:
            return
        distinct = batch.select(columns[i].select_informative_cells().implode() for i in indices)
        cells = (
            pl.DataFrame({"index": indices, "cell": pl.concat(distinct.get_columns())})
            .explode("cell")
            .drop_nulls()
            .with_columns(value=self._clean_cell(pl.col("cell")))
        )
        for index in cells.filter(_VALUE.ne_missing(pl.col("cell")))["index"].unique():
            columns[index].needs_cleaning = True
        is_marker = _VALUE.is_in(self._null_markers)
        for index, marker in cells.filter(is_marker).select(_INDEX, _VALUE).iter_rows():
            columns[index].null_markers.add(marker)
        values = cells.filter(~is_marker).select(_INDEX, _VALUE)
        values = values.join(self._sample, on=values.columns, how="anti", maintain_order="left")
        rejected = self._eliminate_parsers(values)
        # Keep a few late values too, in case all parsers agree on the early ones.
        free_space = {index: _MAX_SAMPLE_SIZE - columns[index].sample_size for index in indices}
        is_late = _INDEX.ne_missing(_INDEX.shift(-10))
        offset = pl.int_range(pl.len()) - _INDEX.search_sorted(_INDEX, side="left")
        kept = values.filter(is_late | (offset < _INDEX.replace_strict(free_space, default=0)))
        self._sample = pl.concat([self._sample, kept, rejected]).unique(maintain_order=True)
        for index, size in self._sample["index"].value_counts().iter_rows():
            columns[index].sample_size = size

    def _eliminate_parsers(self, values: pl.DataFrame) -> pl.DataFrame:
        """Drop each parser that fails on a value. Return the values that left a column none."""
        # Most parsers fail on the first value, which is far cheaper to test than all of them.
        first_values = dict(values.filter(_INDEX.is_first_distinct()).iter_rows())
        candidates = defaultdict(list)
        for index, value in first_values.items():
            for parser in self._columns[index].parsers:
                if parser.matches_pattern(value):
                    candidates[parser].append(index)
        accepted = defaultdict(set)
        failures = defaultdict(list)
        for parser, indices in candidates.items():
            subset = values.filter(_INDEX.is_in(indices))
            failed = subset.filter(parser.parse_cells(subset["value"]).is_null())
            for index, count, value in failed.group_by(_INDEX).agg(pl.len(), _VALUE.first()).rows():
                failures[index].append((count, value))
            for index in set(indices).difference(failed["index"].unique()):
                accepted[index].add(parser)
        rejected = []
        for index, value in first_values.items():
            column = self._columns[index]
            column.parsers = [parser for parser in column.parsers if parser in accepted[index]]
            if not column.parsers and column.rejected_value is None:
                column.rejected_value = min(failures[index], default=(0, value))[1]
                rejected.append((index, column.rejected_value))
                if column.dtype is not None or column.name in self._projection.numeric_columns:
                    raise column.build_parse_error(column.rejected_value)
        return pl.DataFrame(rejected, schema=values.schema, orient="row")

    def _summarize_sample(self) -> dict[int, dict[str, Any]]:
        """Compute, for all columns at once, what decides which of them need a closer look."""
        is_text = _INDEX.is_in([i for i, column in enumerate(self._columns) if column.is_text])
        text = pl.when(is_text).then(_VALUE)
        decimal = pl.when(~is_text & _VALUE.str.contains(r"^[0-9]+\.[0-9]+$")).then(_VALUE)
        flags = self._sample.with_columns(
            has_comma=_VALUE.str.contains(",", literal=True),
            has_point=_VALUE.str.contains(".", literal=True),
            has_trailing_zero=decimal.str.ends_with("0"),
            is_date=text.str.contains(DATE_PATTERN),
            is_number=text.str.contains(NUMBER_PATTERN),
            text_key=text.str.normalize("NFKC").str.to_lowercase(),
            number_key=decimal.cast(pl.Float64, strict=False),
        )
        keys = pl.col("text_key", "number_key")
        statistics = flags.group_by(_INDEX).agg(
            pl.col("^has_.*$").any(),
            (keys.drop_nulls().n_unique() < keys.count()).name.suffix("_collides"),
            has_integer=~pl.col("has_point").all(),
            date_count=pl.col("is_date").sum(),
            number_count=pl.col("is_number").sum(),
        )
        return {row["index"]: row for row in statistics.iter_rows(named=True)}

    def _get_sample(self, index: int) -> pl.Series:
        return self._sample.filter(index == _INDEX)["value"]

    def build_conversions(self, separators: Collection[str] = ()) -> list[pl.Expr]:
        """Build the expression that converts each column; `separators` are those of the files."""
        # A column that only one decimal mark can explain is evidence for the other columns.
        marks = set()
        for index, statistics in self._statistics.items():
            kinds = {parser.decimal_comma for parser in self._columns[index].parsers}
            if kinds == {True} and statistics["has_comma"]:
                marks.add(",")
            if kinds == {False} and statistics["has_point"]:
                marks.add(".")
        if ";" in separators or self._options.decimal_comma:
            marks.add(",")
        conversions = []
        for index, column in enumerate(self._columns):
            cell = column.cell
            if column.needs_cleaning or not column.needs_more_cells:
                cell = self._clean_cell(cell)
            if column.is_text:
                is_categorical = isinstance(column.dtype, pl.Categorical)
                conversions.append(cell.cast(column.dtype or pl.String) if is_categorical else cell)
                continue
            if column.null_markers:
                cell = pl.when(~cell.is_in(self._null_markers)).then(cell)
            self._require_unambiguous(index, marks, separators)
            conversions.append(column.parsers[0].convert(cell).alias(column.name))
        return conversions

    def _require_unambiguous(
        self, index: int, marks: set[str], separators: Collection[str]
    ) -> None:
        """Refuse a column whose first parser is not clearly the right one."""
        column = self._columns[index]
        statistics = self._statistics.get(index)
        best = column.parsers[0]
        if statistics is None or best.is_explicit:
            return
        if best.dtype.is_numeric() and not statistics["has_comma"]:
            if not statistics["has_point"]:
                return
            if column.dtype is not None and best.decimal_comma and "," not in marks:
                # 2.125 is an integer only in a file with decimal commas.
                values = self._get_sample(index)
                raise column.build_parse_error(values.filter(values.str.contains(r"\."))[0])
            # 1.234 is a fraction, unless the file suggests otherwise, or 950 stands beside it.
            is_suspect = statistics["has_trailing_zero"] or any(s != "," for s in separators)
            if "," not in marks and not (statistics["has_integer"] and is_suspect and not marks):
                return
        if best.dtype.is_numeric() and len({p.decimal_comma for p in column.parsers}) == 1:
            return
        values = self._get_sample(index)
        if ambiguity := find_ambiguity([parser.parse_cells(values) for parser in column.parsers]):
            remedy = f"{format_option_name('date_format')}, such as '%d/%m/%Y' or '%m/%d/%Y'"
            if best.dtype.is_numeric():
                remedy = f"{format_option_name('decimal_comma')} to true or false"
            raise SourceError(
                f"column {column.name!r} holds {values[ambiguity.position]!r}, which may mean "
                f"{ambiguity.first} or {ambiguity.second}; set {remedy}"
            )

    def report_suspect_values(self) -> None:
        """Warn where the values may not be the intended ones, and refuse a word among numbers."""
        for index, statistics in sorted(self._statistics.items()):
            column = self._columns[index]
            if column.dtype is not None:
                continue
            if column.is_text:
                self._report_suspect_text(index, statistics)
            may_be_codes = column.name not in self._projection.numeric_columns
            may_be_codes &= column.sample_size <= _HIGH_CARDINALITY
            if may_be_codes and statistics["number_key_collides"]:
                values = self._get_sample(index)
                values = values.filter(values.str.contains(r"^[0-9]+\.[0-9]+$"))
                warn_user(
                    f"column {column.name!r} is read as numbers, so "
                    f"{_format_collision(values, values.cast(pl.Float64))} are one value; "
                    f"for codes, {_TEXT_REMEDY}"
                )

    def _report_suspect_text(self, index: int, statistics: dict[str, Any]) -> None:
        column = self._columns[index]
        date_count = statistics["date_count"]
        number_count = statistics["number_count"]
        may_be_typed = column.name not in self._projection.categorical_columns
        has_stray_words = 0 < column.sample_size - number_count <= _MAX_STRAY_WORDS
        if may_be_typed and has_stray_words and number_count > max(date_count, 2):
            values = self._get_sample(index)
            words = values.filter(~values.str.contains(NUMBER_PATTERN)).to_list()
            word_count = self._cells.select(column.cell.is_in(words).sum())
            if number_count > _MAX_NUMERIC_CATEGORIES or word_count.collect().item() <= 1:
                raise column.build_parse_error(words[0])
        if may_be_typed and 2 * max(date_count, number_count) >= column.sample_size:
            kind = "dates" if date_count >= number_count else "numbers"
            name = "date_format" if date_count >= number_count else "decimal_comma"
            warn_user(
                f"column {column.name!r} looks like {kind}, but is read as categories because of "
                f"{column.rejected_value!r}; correct the cells, {_TEXT_REMEDY}, or set "
                f"{format_option_name('null_values')} or {format_option_name(name)}"
            )
        if column.null_markers:
            warn_user(
                f"column {column.name!r} is text, so {min(column.null_markers)!r} is kept as a "
                f"value; if it means missing, list it in {format_option_name('null_values')}"
            )
        if statistics["text_key_collides"]:
            values = self._get_sample(index)
            collision = _format_collision(values, values.str.normalize("NFKC").str.to_lowercase())
            warn_user(
                f"column {column.name!r} holds {collision}, which differ only in letter case or "
                "Unicode form and count as different values; if they are one, write them alike"
            )


def _format_collision(values: pl.Series, keys: pl.Series) -> str:
    """Quote the first values that have the same key."""
    return " and ".join(map(repr, values.filter(keys == keys.filter(keys.is_duplicated())[0])))
