"""The public `RuleSet` class, and `read_rules`, which builds one from a rule table."""

from collections.abc import Callable, Mapping
from functools import cached_property
from typing import Any

import polars as pl

from id3_polars._core.errors import OptionError
from id3_polars._data.row_weights import ColumnOption
from id3_polars._io import (
    FileSource,
    Location,
    ReadOptions,
    Source,
    StorageOptions,
    parse_locations,
)
from id3_polars._rules.rule_list import RuleList
from id3_polars._rules.statistics import RuleStatistics
from id3_polars._tree import serialization
from id3_polars._tree.file_format import Header, deserialize_model
from id3_polars.classifier import Classifier
lazy from id3_polars._export.report import render_rule_set_report
lazy from id3_polars._export.sql.expression import render_rules_sql
lazy from id3_polars._export.text import format_rule_list
lazy from id3_polars._rules.class_counts import RefreshedCounts, refresh_rule_statistics
lazy from id3_polars._rules.matching import RuleMatcher
lazy from id3_polars._rules.probabilities import ProbabilityEstimate
lazy from id3_polars._rules.reading import RuleTableContext, read_rule_table
lazy from id3_polars._rules.rule_probabilities import estimate_rule_probabilities

_MAX_PRINTED_RULES = 100


class RuleSet(Classifier):
    """An ordered list of rules, as `Tree.simplify`, `read_rules` or `load` returns it.

    Rules may overlap. The first that matches a row decides, and a row that matches none gets null.
    A rule set is immutable, and can be pickled.

    Examples
    --------
    >>> table = pl.DataFrame(
    ...     {"feature": ["outlook", None], "op": ["=", None], "value": ["sunny", None]}
    ... ).with_columns(prediction=pl.Series(["no", "yes"]))
    >>> print(id3.read_rules(table, weather.schema))
    play: 2 rules; the first that matches decides
    1. outlook = sunny → no
    2. otherwise → yes
    """

    def __init__(self, rules: RuleList, statistics: RuleStatistics) -> None:
        # A rule's index is its position in the list.
        super().__init__(rules.conditions, statistics)
        self._rule_list = rules

    @property
    def n_rules(self) -> int:
        """The number of rules."""
        return len(self._rule_list.numbers)

    def to_text(self, *, max_rules: int | None = None) -> str:
        """Format the rules as `print` shows them, by default all of them.

        Parameters
        ----------
        max_rules : int, optional
            The maximum number of rules, counted from the first.

        Returns
        -------
        str
            A summary line, and then a line for each rule.

        Raises
        ------
        OptionError
            If `max_rules` is not a positive integer.

        Examples
        --------
        >>> tree = id3.fit(weather, "play")
        >>> id3.read_rules(tree.rules(), tree).to_text().splitlines()[1]
        '1. outlook = overcast → yes (4 rows, 100%)'
        """
        return format_rule_list(self._rule_list, self._statistics, max_rules)

    def to_html(
        self,
        source: Source,
        *,
        positive_class: object = None,
        target: ColumnOption = None,
        weight: ColumnOption = None,
        frequency: ColumnOption = None,
    ) -> str:
        """Render the evaluation of the rules as a self-contained web page, from one pass.

        Parameters
        ----------
        source : Source
            Labelled rows.
        positive_class : optional
            The class of the gains and the calibration, as in `evaluate`.
        target : str or Expr, optional
            The actual classes. By default, the column that has the name of the model's target.
        weight : str or Expr, optional
            The importance of each row, as in `fit`.
        frequency : str or Expr, optional
            The number of rows that each row represents, as in `fit`.

        Returns
        -------
        str
            An HTML document with no scripts and no external resources. It has the metrics of
            `evaluate`, its gains and calibration, the confusion matrix, and the rules in order.

        Raises
        ------
        MissingColumnError
            If `source` lacks the target or a column of `inputs`.
        OptionError
            If `positive_class` is not one of `classes`.

        Examples
        --------
        >>> "Gains table" in id3.fit(weather, "play").simplify(weather).to_html(weather)
        True
        """
        evaluation = self.evaluate(
            source, positive_class=positive_class, target=target, weight=weight, frequency=frequency
        )
        return render_rule_set_report(evaluation, self._rule_list, self._statistics)

    def __str__(self) -> str:
        return self.to_text(max_rules=_MAX_PRINTED_RULES)

    def __repr__(self) -> str:
        noun = "rule" if self.n_rules == 1 else "rules"
        return f"<RuleSet for {self.target!r}: {self.n_rules:,} {noun}>"

    def __reduce__(self) -> tuple[Callable[[bytes], RuleSet], tuple[bytes]]:
        # The saved format stays readable in later releases of this package and of Polars.
        return _unpickle, (self._to_bytes(),)

    def _get_rules(self) -> RuleList:
        return self._rule_list

    @property
    def _extra_columns(self) -> pl.DataFrame:
        return self._rule_list.extra_columns

    def _build_lookup_expr(self, rule_values: pl.Series, schema: pl.Schema | None) -> pl.Expr:
        return self._matcher.build_lookup_expr(rule_values, schema)

    def _render_sql(self, rule_values: pl.Series, dialect: str) -> str:
        return render_rules_sql(self._rule_list, rule_values, dialect, target=self.target)

    def _estimate_probabilities(self) -> ProbabilityEstimate:
        return estimate_rule_probabilities(self._statistics)

    def _replace_counts(self, counts: RefreshedCounts) -> RuleSet:
        return RuleSet(
            self._rule_list, refresh_rule_statistics(self._statistics, self._estimate, counts)
        )

    def _to_bytes(self) -> bytes:
        return serialization.serialize_rule_set(self._rule_list, self._statistics)

    @cached_property
    def _matcher(self) -> RuleMatcher:
        return RuleMatcher(self._rule_list)


def read_rules(
    table: Source,
    schema: Mapping[str, Any] | Classifier,
    *,
    target: str | None = None,
    sheet: str | int | None = None,
    separator: str | None = None,
    encoding: str | None = None,
    skip_rows: int | None = None,
    storage_options: StorageOptions | None = None,
) -> RuleSet:
    """Read a rule table, which may have been edited, as a model.

    The rules apply in the order of the table. A rule that earlier rules make unreachable gives a
    warning. No cell is ever evaluated as code.

    A name that is entered as a rule's `rule_id` is kept as `rule_name`. That and any added column,
    such as `reason`, stay with the rule as text: `rules`, `apply` and `explain` include them, and
    `to_sql` and `to_expr` accept their names as `output`.

    Parameters
    ----------
    table : Source
        A long or nested rule table, or the result of `segments`: a frame, or a file such as
        Parquet, CSV or a workbook. Only the conditions and `prediction` are required.
    schema : Mapping, Tree or RuleSet
        The dtypes of the features and the target, such as `tree.schema`. Passing the model itself
        also restores its exact statistics, and warns of values that it did not see in training.
    target : str, optional
        The name of the target in `schema`. By default, the last name.
    sheet : str or int, optional
        The sheet of a workbook, as in `scan`.
    separator : str, optional
        The field separator of a CSV file, as in `scan`.
    encoding : str, optional
        The encoding of a text file, as in `scan`.
    skip_rows : int, optional
        The number of lines above the header, as in `scan`.
    storage_options : dict, optional
        The credentials and settings for a URL, as in `scan`.

    Returns
    -------
    RuleSet
        The rules of the table.

    Raises
    ------
    RuleTableError
        If a feature or an operator is unknown, or a value does not fit its dtype. The message names
        the row and the cell. Also if an added column has the name of a feature or of an output.
    OptionError
        If `target` is not the target of the model that is passed as `schema`.

    Examples
    --------
    >>> tree = id3.fit(weather, "play")
    >>> edited = tree.rules("long")
    >>> edited[0, "prediction"] = "no"
    >>> rules = id3.read_rules(edited, tree.schema)
    >>> id3.diff(tree, rules).select("change", "rule", "new_prediction").rows()
    [('changed', 'outlook = overcast', 'no')]
    """
    context = _build_table_context(schema, target)
    if not isinstance(table, FileSource) and (paths := parse_locations(table)):
        options = ReadOptions(
            sheet=sheet,
            separator=separator,
            encoding=encoding,
            skip_rows=skip_rows,
            has_header=True,
        )
        table = FileSource([Location.from_path(path, storage_options) for path in paths], options)
    return RuleSet(*read_rule_table(table, context))


def _build_table_context(
    schema: Mapping[str, Any] | Classifier, target: str | None
) -> RuleTableContext:
    if not isinstance(schema, Classifier):
        return RuleTableContext.from_schema(schema, target)
    if target not in (None, schema.target):
        raise OptionError(f"the model's target is {schema.target!r}, not {target!r}; omit target")
    return RuleTableContext(
        features=schema._conditions.features,
        target=schema.target,
        classes=schema.classes,
        rules=schema.rules(),
        statistics=schema._statistics,
        estimate=schema._estimate,
        rule_numbers=schema._get_rules().numbers,
        overlaps=schema._overlaps,
    )


def build_rule_set(header: Header, table: pl.DataFrame) -> RuleSet:
    return RuleSet(*serialization.read_rule_set(header, table))


def _unpickle(content: bytes) -> RuleSet:
    return deserialize_model(
        content, "the pickled rule set", {serialization.RULE_SET_KIND: build_rule_set}
    )
