"""The public methods that `Tree` and `RuleSet` share."""

import os
from typing import Self, overload

import polars as pl

from id3_polars._base import BaseClassifier
from id3_polars._core.columns import get_column_expr, make_unique_name
from id3_polars._core.errors import ID3Error, OptionError
from id3_polars._data.row_weights import ColumnOption, RowWeights
from id3_polars._io import (
    Source,
    SparkFrame,
    StorageOptions,
    is_spark_frame,
    translate_read_errors,
    write_atomically,
)
from id3_polars._rules.group_keys import GroupBy, GroupKeys
from id3_polars._rules.provenance import validate_batch_id
lazy from id3_polars._evaluation.drift import Drift, build_drift
lazy from id3_polars._evaluation.evaluate import (
    Evaluation,
    build_evaluation,
    resolve_positive_label,
)
lazy from id3_polars._evaluation.explain import build_explanation
lazy from id3_polars._rules.tables import Layout, build_rule_table


class Classifier(BaseClassifier):
    """A model that assigns each row a rule, and predicts that rule's class."""

    def predict(self, source: Source) -> pl.Series:
        """Predict the class of each row.

        In a tree, a value that has no branch, whether unseen or null, gets the majority class of
        the node that it reached. In a rule set, a row that matches no rule gets null.

        Parameters
        ----------
        source : Source
            Anything that `scan` accepts, or a dict for one row. Only the columns in `inputs` are
            read.

        Returns
        -------
        Series
            The classes, in the order of the rows and the dtype of the target.

        Raises
        ------
        MissingColumnError
            If `source` lacks a column of `inputs`.
        SourceError
            If `source` cannot be read.

        Examples
        --------
        >>> id3.fit(weather, "play").predict(weather.head(3)).to_list()
        ['no', 'no', 'yes']
        """
        return self._collect_rule_values(self._get_output("prediction"), source)

    def predict_proba(self, source: Source) -> pl.DataFrame:
        """Predict the class probabilities of each row.

        The class proportions of a tree's node are shrunk towards the probabilities of its parent,
        and those of a rule set's rule towards the overall proportions. The fewer training rows it
        has, the further they move. docs/rules.md gives the formula.

        Parameters
        ----------
        source : Source
            The rows to score, as in `predict`.

        Returns
        -------
        DataFrame
            A column for each class. In a rule set, the probabilities are null for a row that
            matches no rule, or whose rule has no statistics because it was edited.

        Raises
        ------
        MissingColumnError
            If `source` lacks a column of `inputs`.

        Examples
        --------
        >>> tree = id3.fit(weather, "play")
        >>> tree.predict_proba(weather.head(1)).select(pl.all().round(3)).to_dicts()
        [{'no': 0.636, 'yes': 0.364}]
        """
        return self._collect_probabilities(self._estimate, source)

    @overload
    def apply(self, source: SparkFrame, *, prefix: str = "") -> SparkFrame: ...
    @overload
    def apply(self, source: Source, *, prefix: str = "") -> pl.LazyFrame: ...
    def apply(self, source: Source | SparkFrame, *, prefix: str = "") -> pl.LazyFrame | SparkFrame:
        """Add the columns `prediction`, `confidence` and `rule_id` to the source.

        With `positive_class`, its `probability` is added too. A rule set also adds the extra
        columns of its table, such as `rule_name` and `reason`.

        Parameters
        ----------
        source : Source or pyspark.sql.DataFrame
            The rows to score.
        prefix : str, default ""
            The prefix of the new column names. No column is overwritten: a name that `source`
            already has gets a trailing underscore, with a warning.

        Returns
        -------
        LazyFrame or pyspark.sql.DataFrame
            A lazy query that streams. A Spark DataFrame gives a Spark DataFrame.

        Raises
        ------
        MissingColumnError
            If `source` lacks a column of `inputs`.

        Examples
        --------
        >>> id3.fit(weather, "play").apply(weather).collect().columns[-3:]
        ['prediction', 'confidence', 'rule_id']
        """
        if is_spark_frame(source):
            return self._apply_on_spark(source, prefix)
        return self._apply_on_polars(source, prefix)

    def to_expr(self, *, output: str = "prediction", of: object = None) -> pl.Expr:
        """Convert the model to a Polars expression that agrees with `predict` on every row.

        For up to 1,000 rules, not counting fallbacks, the expression is native: a query that holds
        it can be serialized, and run where this package is not installed. For a larger model, it
        calls Python once for each batch. A column whose dtype cannot be compared with that of
        training makes the query fail.

        Parameters
        ----------
        output : str, default "prediction"
            The value that the expression computes: "prediction", "rule_id", "confidence",
            "probability", or an extra column of a rule set, such as "rule_name" or "reason".
        of : object, optional
            With `output="probability"`, the class whose probability is computed. By default, the
            `positive_class` of `fit`.

        Returns
        -------
        Expr
            An expression with the name `output`, for use in `with_columns` or `filter`.

        Raises
        ------
        OptionError
            If `output` or `of` is invalid.

        Examples
        --------
        >>> tree = id3.fit(weather, "play")
        >>> weather.filter(tree.to_expr() == "yes").height
        9
        >>> weather.filter(tree.to_expr(output="probability", of="no") > 0.5).height
        5
        """
        return self._build_portable_expr(self._resolve_output(output, of))

    def evaluate(
        self,
        source: Source,
        *,
        positive_class: object = None,
        by: GroupBy = None,
        target: ColumnOption = None,
        weight: ColumnOption = None,
        frequency: ColumnOption = None,
    ) -> Evaluation:
        """Compare the predictions with the source's target column, in one streaming pass.

        Parameters
        ----------
        source : Source or pyspark.sql.DataFrame
            Labelled rows. Those with a null target are left out, with a warning.
        positive_class : optional
            The class that AUC, KS, the gains table and calibration describe. By default, the
            `positive_class` of `fit`; without one, the rarer in training of two classes.
        by : str, Expr or list of them, optional
            The columns for whose values `groups` gives the main metrics.
        target : str or Expr, optional
            The actual classes. By default, the column that has the name of the model's target.
        weight : str or Expr, optional
            The importance of each row, as in `fit`. The metrics are then weighted.
        frequency : str or Expr, optional
            The number of rows that each row represents, as in `fit`.

        Returns
        -------
        Evaluation
            The overall metrics, the confusion matrix, the gains table, and metrics by class, by
            rule and by group.

        Raises
        ------
        MissingColumnError
            If `source` lacks the target, a column of `inputs` or a column of `by`.
        OptionError
            If `positive_class` is not one of `classes`, or `by` is invalid.

        Examples
        --------
        >>> id3.fit(weather, "play").evaluate(weather).accuracy
        1.0
        """
        label = resolve_positive_label(self._statistics, positive_class)
        weights = RowWeights(weight, frequency)
        counts = self._count_by_class(source, weights, target, GroupKeys.from_option(by))
        return build_evaluation(counts, self._statistics, self._estimate, self._get_rules, label)

    def refresh(
        self,
        source: Source,
        *,
        add: bool = False,
        batch_id: str | None = None,
        target: ColumnOption = None,
        weight: ColumnOption = None,
        frequency: ColumnOption = None,
    ) -> Self:
        """Recompute the class counts of the rules on new rows, in one streaming pass.

        A tree's nodes then predict from their new counts, or as before if they have no rows. A rule
        set's predictions never change. A class that is new is added to `classes`. The feature
        profiles that `drift` compares with remain those of training.

        Parameters
        ----------
        source : Source or pyspark.sql.DataFrame
            Labelled rows.
        add : bool, default False
            Whether to add the rows to the existing counts, which equals counting all rows at once.
        batch_id : str, optional
            An id for these rows, such as their date, which is recorded in `batch_ids`. Adding the
            same batch again returns the model unchanged.
        target : str or Expr, optional
            The actual classes. By default, the column that has the name of the model's target.
        weight : str or Expr, optional
            The importance of each row, as in `fit`. A weighted model needs this or `frequency`.
        frequency : str or Expr, optional
            The number of rows that each row represents, as in `fit`.

        Returns
        -------
        Tree or RuleSet
            A new model with the same rules and the same rule ids.

        Raises
        ------
        OptionError
            If the model is weighted and `source` is not, or `add` is true and the model has no
            class counts.
        ID3Error
            If `batch_id` was already added with different counts.

        Examples
        --------
        >>> id3.fit(weather, "play").refresh(weather, add=True).rules()["support"][0]
        8
        """
        weights = RowWeights(weight, frequency)
        self._require_weight_if_weighted(weights)
        validate_batch_id(batch_id)
        if add and not self._statistics.is_counted:
            raise OptionError(
                "add=True, but the rules have no class counts to add to, because they were edited "
                "or read without their model; refresh once without add"
            )
        counts = self._count_by_class(source, weights, target)
        # The model was not fitted on such weights, so they would change what an observation is.
        if self._statistics.row_weight == 1 and counts.counts["count"].dtype.is_integer():
            totals = counts.counts.select(pl.sum("count") / pl.sum("rows"))
            weights.warn_if_ambiguous(totals.item())
        return self._refresh_counts(counts, add=add, batch_id=batch_id)

    def drift(
        self, source: Source, *, weight: ColumnOption = None, frequency: ColumnOption = None
    ) -> Drift:
        """Compare the distributions of the rules and the features with training, in one pass.

        Parameters
        ----------
        source : Source or pyspark.sql.DataFrame
            The new rows. No target column is needed.
        weight : str or Expr, optional
            The importance of each row, as in `fit`. A weighted model needs this or `frequency`.
        frequency : str or Expr, optional
            The number of rows that each row represents, as in `fit`.

        Returns
        -------
        Drift
            The population stability index of the rules and of each feature that `source` has, and
            the unseen values and nulls of each input.

        Raises
        ------
        OptionError
            If the model is weighted and `source` is not.
        ID3Error
            If the rules have no training support to compare with.

        Examples
        --------
        >>> drift = id3.fit(weather, "play", max_depth=1).drift({"outlook": "foggy"})
        >>> drift.unseen.select("feature", "unseen_share", "examples").row(0)
        ('outlook', 1.0, ['foggy'])
        """
        weights = RowWeights(weight, frequency)
        self._require_weight_if_weighted(weights)
        if not self._statistics.has_support:
            raise ID3Error(
                "the rules have no support to compare with, because they were edited or read "
                "without their model; first refresh them on rows that are known to be normal"
            )
        counts = self._count_for_drift(source, weights)
        return build_drift(counts, self._get_rules(), self._statistics, weights)

    def explain(self, source: Source, *, max_classes: int | None = 100) -> pl.DataFrame:
        """List the conditions that decided each row's prediction, in order.

        Parameters
        ----------
        source : Source
            The rows to explain, or a dict for one row.
        max_classes : int or None, default 100
            The most classes in `shares`, each of which takes 8 bytes for every step. With more, it
            has those with the largest training counts, and a warning is issued. None lists all.

        Returns
        -------
        DataFrame
            `row`, `step`, `feature`, the row's `value` as text, and the `condition` that it met.
            Step 0 is before any condition. Then the statistics after that step: `prediction`,
            `confidence`, `support`, and `shares`, a struct with each class's probability. A rule
            set has those only at a rule's last step. `rule_id` is the rule that decided, and its
            extra columns, such as `reason`, follow. A long list of values in `condition` is
            truncated; `rules` has the full list.

        Raises
        ------
        OptionError
            If `max_classes` is neither None nor a positive integer.
        MissingColumnError
            If `source` lacks a column of `inputs`.

        Examples
        --------
        >>> steps = id3.fit(weather, "play").explain(weather[0])
        >>> steps.select("condition", "prediction", pl.col("confidence").round(2)).rows()
        [(None, 'yes', 0.64), ('outlook = sunny', 'no', 0.6), ('humidity = high', 'no', 1.0)]
        """
        frame, schema = self._reader.scan_inputs(source)
        index_name = make_unique_name("rule_index", schema)
        lookup = self._build_lookup_expr(self._numbers, schema).alias(index_name)
        with translate_read_errors(source):
            values = [get_column_expr(feature.name) for feature in self._input_features]
            rows = frame.select(lookup, *values).collect()
        rule_indices = rows[index_name]
        paths = self._get_decision_paths(rule_indices.drop_nulls().unique())
        table = build_explanation(
            rows.drop(index_name),
            rule_indices,
            paths,
            self._statistics,
            self._estimate,
            support=self._get_step_support(),
            max_classes=max_classes,
        )
        deciding_rules = rule_indices[table["row"]]
        return table.hstack(
            [column[deciding_rules] for column in (self._rule_ids, *self._extra_columns)]
        )

    def rules(self, layout: Layout = "nested", *, fallbacks: bool = True) -> pl.DataFrame:
        """Return the rules as a table.

        Parameters
        ----------
        layout : {"nested", "wide", "long"}, default "nested"
            "nested" has a row for each rule, with a list of conditions. "wide" has a row for each
            rule and a text column for each feature. "long" has a row for each condition.
        fallbacks : bool, default True
            Whether to include the rules for values that have no branch. With them, every possible
            row matches exactly one rule of a tree.

        Returns
        -------
        DataFrame
            The conditions, prediction and training statistics of each rule, and then the extra
            columns of a rule set, such as `rule_name` and `reason`.
            With `positive_class`, `rate` is that class's observed proportion of the support.

        Raises
        ------
        OptionError
            If `layout` is unknown.

        Examples
        --------
        >>> id3.fit(weather, "play").rules().select("rule", "prediction", "support").row(1)
        ('outlook = rainy and windy = false', 'yes', 3)
        """
        table = build_rule_table(self._get_rules(), self._statistics, layout)
        return table if fallbacks else table.filter(~table["fallback"])

    def to_sql(
        self, dialect: str = "duckdb", *, output: str = "prediction", of: object = None
    ) -> str:
        """Convert the model to one SQL expression that agrees with `predict` on every row.

        Parameters
        ----------
        dialect : str, default "duckdb"
            The SQL engine, such as "postgres" or "spark". docs/sql.md lists them.
        output : str, default "prediction"
            The value that the expression computes: "prediction", "rule_id", "confidence",
            "probability", or an extra column of a rule set, such as "rule_name" or "reason".
        of : object, optional
            With `output="probability"`, the class whose probability is computed. By default, the
            `positive_class` of `fit`.

        Returns
        -------
        str
            An expression for `SELECT <expression> FROM <table>`.

        Raises
        ------
        OptionError
            If `dialect`, `output` or `of` is invalid.
        ID3Error
            If the dialect cannot express the model.

        Examples
        --------
        >>> import duckdb
        >>> sql = id3.fit(weather, "play").to_sql("duckdb")
        >>> duckdb.sql(f"SELECT {sql} FROM weather LIMIT 3").fetchall()
        [('no',), ('no',), ('yes',)]
        """
        name = self.target if output == "prediction" else output  # error messages cite this name
        return self._render_sql(self._resolve_output(output, of).alias(name), dialect)

    def save(
        self, path: str | os.PathLike[str], *, storage_options: StorageOptions | None = None
    ) -> None:
        """Write the model atomically as one Parquet file, which `load` reads.

        Parameters
        ----------
        path : str or PathLike
            A local path or a URL. An existing file is replaced.
        storage_options : dict, optional
            The credentials and settings for a URL, as in `scan`.

        Raises
        ------
        ID3Error
            If the file cannot be written.

        Examples
        --------
        >>> path = getfixture("tmp_path") / "model.parquet"
        >>> id3.fit(weather, "play").save(path)
        >>> id3.load(path).n_leaves
        5
        """
        with write_atomically(path, storage_options) as temporary_path:
            temporary_path.write_bytes(self._to_bytes())
