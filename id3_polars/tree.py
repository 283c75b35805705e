"""The public `Tree` class, which delegates to the tree model and its exports."""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from typing import Any

import polars as pl
lazy import graphviz

from id3_polars._core.errors import ID3Error, OptionError, require_positive_integer
from id3_polars._data.row_weights import ColumnOption, RowWeights
from id3_polars._io import Source
from id3_polars._rules.rule_list import DecisionPaths, RuleList
from id3_polars._tree.model import TreeModel
from id3_polars.classifier import Classifier
lazy from id3_polars._evaluation.evaluate import build_evaluation, resolve_positive_label
lazy from id3_polars._evaluation.metrics import build_size_table
lazy from id3_polars._export.dot import build_digraph
lazy from id3_polars._export.html import render_tree_fragment, render_tree_page
lazy from id3_polars._export.nested_dict import build_nested_dict
lazy from id3_polars._export.node_tables import build_node_table, compute_importances
lazy from id3_polars._export.report import render_tree_report
lazy from id3_polars._export.sql.expression import render_tree_sql
lazy from id3_polars._export.text import format_tree
lazy from id3_polars._mining.simplify import simplify_tree, validate_simplify_options
lazy from id3_polars._rules.class_counts import RefreshedCounts
lazy from id3_polars._rules.probabilities import ProbabilityEstimate
lazy from id3_polars._tree import serialization
lazy from id3_polars._tree.optimal_pruning import OptimalPruner
lazy from id3_polars._tree.paths import TreePaths
lazy from id3_polars._tree.prediction import TreePredictor
lazy from id3_polars._tree.probabilities import (
    estimate_tree_probabilities,
    warn_about_monotone_violations,
)
lazy from id3_polars._tree.refresh import refresh_tree
lazy from id3_polars.rule_set import RuleSet

# `inspect.signature` evaluates annotations but not aliases, so it works without graphviz.
type Digraph = graphviz.Digraph

_MAX_PRINTED_NODES = 120


class Tree(Classifier):
    """A decision tree, as `fit` or `load` returns it. It is immutable, and can be pickled.

    Examples
    --------
    >>> print(id3.fit(weather, "play"))
    play: 5 leaves, depth 2, learned from 14 rows
    ├─ outlook = overcast → yes (4 rows, 100%)
    ├─ outlook = rainy
    │  ├─ windy = false → yes (3 rows, 100%)
    │  └─ windy = true → no (2 rows, 100%)
    └─ outlook = sunny
       ├─ humidity = high → no (3 rows, 100%)
       └─ humidity = normal → yes (2 rows, 100%)
    """

    _overlaps = False

    def __init__(self, model: TreeModel) -> None:
        super().__init__(model.conditions, model.statistics)
        self._model = model

    @property
    def options(self) -> dict[str, object]:
        """The options of `fit` that determined the tree."""
        costs = self._model.class_weights
        by_class = None if costs is None else dict(zip(self.classes, costs, strict=True))
        label = self._model.positive_label
        positive_class = None if label is None else self.classes[label]
        return {**self._model.options, "class_weight": by_class, "positive_class": positive_class}

    @property
    def identifiers(self) -> tuple[str, ...]:
        """The columns that were left out as identifiers."""
        return self._model.identifiers

    @property
    def null_targets(self) -> int:
        """The number of training rows that were left out for a null target."""
        return self._model.null_targets

    @property
    def n_leaves(self) -> int:
        """The number of leaves; fallback rules do not count."""
        return self._model.split_feature.null_count()

    @property
    def depth(self) -> int:
        """The largest number of conditions on a path from the root to a leaf."""
        return self._model.depth

    def prune(self, *, max_leaves: int) -> Tree:
        """Return the best subtree that has at most `max_leaves` leaves. No data is needed.

        The best subtree has the lowest training loss: the errors, plus a quarter of the log loss in
        nats.

        Parameters
        ----------
        max_leaves : int
            The maximum number of rules that have training rows.

        Returns
        -------
        Tree
            The pruned tree, or this tree if it is small enough.

        Raises
        ------
        OptionError
            If `max_leaves` is not a positive integer.

        Examples
        --------
        >>> id3.fit(weather, "play").prune(max_leaves=3).to_dict()
        {'outlook': {'overcast': 'yes', 'rainy': 'yes', 'sunny': 'no'}}
        """
        require_positive_integer("max_leaves", max_leaves)
        model = OptimalPruner(self._model, int(max_leaves)).get_best_tree()
        if model is self._model:
            return self
        return Tree(replace(model, options={**model.options, "max_leaves": int(max_leaves)}))

    def sizes(
        self,
        source: Source | None = None,
        *,
        target: ColumnOption = None,
        weight: ColumnOption = None,
        frequency: ColumnOption = None,
    ) -> pl.DataFrame:
        """Tabulate the accuracy, log loss and AUC that `prune` gives for each number of leaves.

        Parameters
        ----------
        source : Source, optional
            Labelled rows to measure on, in one pass. By default, the training counts are used.
        target : str or Expr, optional
            The actual classes. By default, the column that has the name of the model's target.
        weight : str or Expr, optional
            The importance of each row, as in `fit`.
        frequency : str or Expr, optional
            The number of rows that each row represents, as in `fit`.

        Returns
        -------
        DataFrame
            `leaves`, `accuracy`, `log_loss` and `auc`, which is null unless there are two classes.
            It has each size up to 1,024 whose training loss is lower than that of every smaller
            size, and then the whole tree.

        Raises
        ------
        ID3Error
            If `source` has no row with a non-null target.

        Examples
        --------
        >>> id3.fit(weather, "play").sizes().select("leaves", pl.col("accuracy").round(2)).rows()
        [(1, 0.64), (3, 0.71), (4, 0.86), (5, 1.0)]
        """
        weights = RowWeights(weight, frequency)
        counts = None if source is None else self._count_by_class(source, weights, target)
        if counts is not None and counts.counts.is_empty():
            raise ID3Error(f"source has no rows with a non-null {self.target!r} to measure on")
        return build_size_table(self._model, self._estimate, counts)

    def simplify(
        self,
        source: Source,
        max_rules: int | None = None,
        *,
        target: ColumnOption = None,
        weight: ColumnOption = None,
        frequency: ColumnOption = None,
        memory_limit: int | str | None = None,
    ) -> RuleSet:
        """Convert the tree to an ordered list of fewer and shorter rules.

        Conditions and rules that do not improve the predictions on `source` are dropped. Errors
        have the costs that `class_weight` gave them in `fit`.

        Parameters
        ----------
        source : Source
            Labelled rows, usually those of training.
        max_rules : int, optional
            The maximum number of rules, including the last.
        target : str or Expr, optional
            The actual classes. By default, the column that has the name of the model's target.
        weight : str or Expr, optional
            The importance of each row, as in `fit`. A weighted model needs this or `frequency`.
        frequency : str or Expr, optional
            The number of rows that each row represents, as in `fit`.
        memory_limit : int or str, optional
            The memory budget, as in `fit`.

        Returns
        -------
        RuleSet
            Rules of which the first that matches decides. The last rule has no conditions.

        Raises
        ------
        OptionError
            If `max_rules` is invalid, or the model is weighted and `source` is not.

        Examples
        --------
        >>> rules = id3.fit(weather, "play").simplify(weather)
        >>> rules.rules().select("rule", "prediction", "support").rows()
        [('outlook = rainy and windy = true', 'no', 2),
         ('outlook = sunny and humidity = high', 'no', 3), ('always', 'yes', 9)]
        """
        weights = RowWeights(weight, frequency)
        self._require_weight_if_weighted(weights)
        validate_simplify_options(self.n_leaves, max_rules)
        target = self._resolve_target(target)
        frame, _ = self._reader.scan_inputs(source, target=target, infer=weights.inputs)
        rules, statistics = simplify_tree(
            self._model,
            self._get_rules(),
            source,
            frame,
            max_rules=max_rules,
            target=target,
            weights=weights,
            memory_limit=memory_limit,
        )
        return RuleSet(rules, statistics)

    def nodes(self) -> pl.DataFrame:
        """Return the nodes as a table, in breadth-first order.

        Returns
        -------
        DataFrame
            `node`, `parent`, `depth`, `condition`, `is_leaf`, `split_feature`, `gain`,
            `prediction`, `support`, `confidence`, `class_counts` and `rule_id`. The `rule_id` of an
            internal node is that of its fallback rule.

        Examples
        --------
        >>> id3.fit(weather, "play").nodes().select("parent", "condition", "split_feature").row(2)
        (0, 'outlook = rainy', 'windy')
        """
        return build_node_table(self._paths, self._get_output("rule_id"))

    def importances(self) -> pl.DataFrame:
        """Compute each feature's proportion of the information gain, weighted by support.

        Returns
        -------
        DataFrame
            `feature`, `importance` and the number of `splits`, the most important feature first.
            The importances sum to 1, or are all 0 if no split has any gain.

        Examples
        --------
        >>> id3.fit(weather, "play", max_depth=1).importances().row(0)
        ('outlook', 1.0, 1)
        """
        return compute_importances(self._model)

    def to_dict(self) -> Any:
        """Convert the tree to nested dicts.

        The key of null is None, and that of a group of values is a tuple. All values except "a" and
        "b" have the key `("not in", ("a", "b"))`. A threshold `t` has the keys "<= t" and "> t",
        and a split on missing values has the keys "not null" and None.

        Returns
        -------
        dict or object
            `{feature: {value: subtree or class}}`. A tree of one leaf is just its class.

        Examples
        --------
        >>> id3.fit(weather, "play").to_dict()["outlook"]["sunny"]
        {'humidity': {'high': 'no', 'normal': 'yes'}}
        """
        return build_nested_dict(self._model)

    def to_text(self, *, max_nodes: int | None = None) -> str:
        """Format the tree as `print` shows it, by default with all its nodes.

        Parameters
        ----------
        max_nodes : int, optional
            The maximum number of nodes. Those with the most support are shown.

        Returns
        -------
        str
            A summary line, and then a line for each branch.

        Raises
        ------
        OptionError
            If `max_nodes` is not a positive integer.

        Examples
        --------
        >>> id3.fit(weather, "play").to_text().splitlines()[1]
        '├─ outlook = overcast → yes (4 rows, 100%)'
        """
        return format_tree(self._model, max_nodes)

    def to_graphviz(self, *, max_nodes: int | None = 40) -> Digraph:
        """Draw the tree as a Graphviz graph.

        Parameters
        ----------
        max_nodes : int or None, default 40
            The maximum number of nodes. Those with the most support are shown.

        Returns
        -------
        graphviz.Digraph
            A graph that a notebook displays, and that `render` writes to a file.

        Raises
        ------
        OptionError
            If `max_nodes` is not a positive integer.
        ImportError
            If the extra `graphviz` is not installed.

        Examples
        --------
        >>> "outlook" in id3.fit(weather, "play").to_graphviz().source
        True
        """
        return build_digraph(self._model, max_nodes)

    def to_html(
        self,
        source: Source | None = None,
        *,
        positive_class: object = None,
        target: ColumnOption = None,
        weight: ColumnOption = None,
        frequency: ColumnOption = None,
        max_nodes: int | None = 1_000,
    ) -> str:
        """Render the tree as a self-contained web page with collapsible branches.

        Parameters
        ----------
        source : Source, optional
            Labelled rows. With them, the page is a report from one pass: the metrics of `evaluate`,
            its gains and calibration, the confusion matrix, the rules, and plots of `importances`
            and `sizes`.
        positive_class : optional
            The class of the gains and the calibration, as in `evaluate`.
        target : str or Expr, optional
            The actual classes. By default, the column that has the name of the model's target.
        weight : str or Expr, optional
            The importance of each row, as in `fit`.
        frequency : str or Expr, optional
            The number of rows that each row represents, as in `fit`.
        max_nodes : int or None, default 1000
            The maximum number of nodes. Those with the most support are shown.

        Returns
        -------
        str
            An HTML document with no scripts and no external resources.

        Raises
        ------
        OptionError
            If `max_nodes` is not a positive integer, or another option is given without `source`.

        Examples
        --------
        >>> "Confusion" in id3.fit(weather, "play").to_html(weather)
        True
        """
        if source is None:
            options = {
                "positive_class": positive_class,
                "target": target,
                "weight": weight,
                "frequency": frequency,
            }
            for name, value in options.items():
                if value is not None:
                    raise OptionError(f"{name} is given without source; pass the rows to report on")
            return render_tree_page(self._model, max_nodes)
        label = resolve_positive_label(self._statistics, positive_class)
        counts = self._count_by_class(source, RowWeights(weight, frequency), target)
        return render_tree_report(
            self._model,
            build_evaluation(counts, self._statistics, self._estimate, self._get_rules, label),
            rules=self._get_rules(),
            sizes=build_size_table(self._model, self._estimate, counts),
            training_sizes=self.sizes(),
            importances=self.importances(),
            max_nodes=max_nodes,
        )

    def __str__(self) -> str:
        return self.to_text(max_nodes=_MAX_PRINTED_NODES)

    def __repr__(self) -> str:
        noun = "leaf" if self.n_leaves == 1 else "leaves"
        return f"<Tree for {self.target!r}: {self.n_leaves:,} {noun}, depth {self.depth:,}>"

    def _repr_html_(self) -> str:
        return render_tree_fragment(self._model, max_nodes=1_000)

    def __reduce__(self) -> tuple[Callable[[bytes], Tree], tuple[bytes]]:
        # The saved format stays readable in later releases of this package and of Polars.
        return _unpickle, (self._to_bytes(),)

    def _get_rules(self) -> RuleList:
        return self._paths.rules

    def _build_lookup_expr(self, rule_values: pl.Series, schema: pl.Schema | None) -> pl.Expr:
        return self._predictor.build_lookup_expr(rule_values, schema)

    def _render_sql(self, rule_values: pl.Series, dialect: str) -> str:
        return render_tree_sql(self._paths, rule_values, dialect)

    def _estimate_probabilities(self) -> ProbabilityEstimate:
        return estimate_tree_probabilities(self._model)

    def _get_step_support(self) -> pl.Series:
        # A step covers all the rows of its node, not only those that stop there.
        return self._model.nodes["support"]

    def _replace_counts(self, counts: RefreshedCounts) -> Tree:
        model = refresh_tree(self._model, counts)
        warn_about_monotone_violations(model)
        return Tree(model)

    def _get_decision_paths(self, rule_indices: pl.Series) -> DecisionPaths:
        return self._paths.get_decision_paths(rule_indices)

    def _to_bytes(self) -> bytes:
        return serialization.serialize_tree(self._model)

    @cached_property
    def _paths(self) -> TreePaths:
        return TreePaths(self._model)

    @cached_property
    def _predictor(self) -> TreePredictor:
        return TreePredictor(self._model)


def _unpickle(content: bytes) -> Tree:
    return Tree(serialization.deserialize_tree(content, "the pickled tree"))
