"""The learner as a scikit-learn classifier. It needs the extra `sklearn`."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any, Self

import polars as pl
lazy import numpy as np
lazy import pyarrow as pa

from id3_polars._core.calendar_fields import list_calendar_fields
from id3_polars._core.columns import (
    ColumnSelection,
    expand_column_selection,
    flatten_schema,
    make_unique_name,
    parse_column_selection,
)
from id3_polars._core.dtypes import is_text
from id3_polars._core.errors import ID3Error, import_extra
from id3_polars._core.options import ClassWeight, Criterion, Prune
from id3_polars._io import ColumnProjection, list_categorical_columns, open_source, scan
from id3_polars._tree.probabilities import estimate_cost_weighted_probabilities
from id3_polars.fitting import fit

import_extra("sklearn", "sklearn")

from sklearn.base import BaseEstimator, ClassifierMixin  # noqa: E402
from sklearn.utils.multiclass import check_classification_targets  # noqa: E402
from sklearn.utils.validation import (  # noqa: E402
    check_array,
    check_consistent_length,
    check_is_fitted,
    column_or_1d,
    validate_data,
)

__all__ = ["ID3Classifier"]


class ID3Classifier(ClassifierMixin, BaseEstimator):  # type: ignore[misc]
    """A decision tree that accepts strings, missing values and dates without encoding.

    `X` is a Polars or pandas frame, an array or a sparse matrix. Columns without names are named
    `x0`, `x1` and so on. `id3_polars.fit` describes each parameter in full.

    Parameters
    ----------
    max_leaves : int, optional
        The maximum number of rules that have training rows.
    class_weight : dict or "balanced", optional
        The cost of misclassifying a row of each class. As elsewhere in scikit-learn, it also
        weights `predict_proba`. `tree_.predict_proba` has the unweighted probabilities.
    criterion : {"gain", "gain_ratio"}, default "gain"
        The split criterion.
    max_depth : int, optional
        The maximum number of conditions on a path from the root to a leaf.
    min_samples_leaf : float, optional
        The minimum number of rows in a leaf. Below 1, a proportion of all rows.
    min_gain : float, default 0.0
        The minimum information gain of a split, in bits.
    prune : "auto", bool or float, default "auto"
        The pruning method. False is textbook ID3.
    group_values : bool, optional
        Whether to split a categorical feature into two groups of values.
    max_bins : int, optional
        Restrict thresholds to the boundaries of this many quantile bins.
    positive_class : optional
        The class of interest, which `monotone` constrains and whose rate `tree_` prints.
    monotone : dict, optional
        For some numeric features, 1 if the probability of `positive_class` must never fall as the
        feature rises, or -1 if it must never rise.
    first_splits : list of str, optional
        The features of the top levels, in order.
    thresholds : dict, optional
        For some numeric features, the only thresholds that a split may use.
    features : list of str, optional
        The feature columns. By default, all columns except identifiers.
    exclude : list of str, optional
        Columns that are not features.
    categorical : list of str, optional
        Columns to treat as categorical.
    numeric : list of str, optional
        Columns to treat as numeric.
    memory_limit : int or str, optional
        The learner's memory budget, in bytes or as a size such as "2GB".

    Attributes
    ----------
    tree_ : Tree
        The fitted tree, with all its exports.
    classes_ : ndarray
        The sorted classes.
    feature_importances_ : ndarray
        The importance of each column of `X`. That of a struct column is the sum over its fields,
        and that of a timestamp includes its calendar features.
    n_features_in_ : int
        The number of columns of `X`.
    feature_names_in_ : ndarray
        The column names of `X`, if it has names.

    Examples
    --------
    >>> from id3_polars.sklearn import ID3Classifier
    >>> model = ID3Classifier(max_depth=1).fit(weather.drop("play"), weather["play"])
    >>> model.tree_.to_dict()
    {'outlook': {'overcast': 'yes', 'rainy': 'yes', 'sunny': 'no'}}
    """

    # The defaults for an estimator that was pickled before these parameters existed.
    positive_class: Any = None
    monotone: Mapping[str, int] | None = None
    first_splits: Sequence[str] | None = None
    thresholds: Mapping[str, Collection[Any]] | None = None

    def __init__(
        self,
        *,
        max_leaves: int | None = None,
        class_weight: ClassWeight = None,
        criterion: Criterion = "gain",
        max_depth: int | None = None,
        min_samples_leaf: float | None = None,
        min_gain: float = 0.0,
        prune: Prune = "auto",
        group_values: bool | None = None,
        max_bins: int | None = None,
        positive_class: Any = None,
        monotone: Mapping[str, int] | None = None,
        first_splits: Sequence[str] | None = None,
        thresholds: Mapping[str, Collection[Any]] | None = None,
        features: list[str] | None = None,
        exclude: list[str] | None = None,
        categorical: list[str] | None = None,
        numeric: list[str] | None = None,
        memory_limit: int | str | None = None,
    ) -> None:
        self.max_leaves = max_leaves
        self.class_weight = class_weight
        self.criterion = criterion
        self.max_depth = max_depth
        self.min_samples_leaf = min_samples_leaf
        self.min_gain = min_gain
        self.prune = prune
        self.group_values = group_values
        self.max_bins = max_bins
        self.positive_class = positive_class
        self.monotone = monotone
        self.first_splits = first_splits
        self.thresholds = thresholds
        self.features = features
        self.exclude = exclude
        self.categorical = categorical
        self.numeric = numeric
        self.memory_limit = memory_limit

    def fit(self, X: Any, y: Any, sample_weight: Any = None, frequency: Any = None) -> Self:
        """Learn a tree from `X` and `y`.

        Parameters
        ----------
        X : DataFrame, array-like or sparse matrix
            The features. A sparse matrix is converted to dense columns.
        y : array-like
            The class of each row.
        sample_weight : array-like, optional
            The importance of each row. As scikit-learn requires, weights that are all whole numbers
            repeat rows instead, unless `frequency` is given.
        frequency : array-like, optional
            The number of rows that each row represents.

        Returns
        -------
        ID3Classifier
            This estimator, fitted.

        Raises
        ------
        ValueError
            If a parameter is invalid, `y` has missing values, or the lengths differ.

        Examples
        --------
        >>> ID3Classifier().fit(weather.drop("play"), weather["play"]).tree_.n_leaves
        5
        """
        table = self._convert_features(X, reset=True)
        target_name = make_unique_name(str(getattr(y, "name", None) or "y"), table.columns)
        target = _convert_target(y).alias(target_name)
        check_consistent_length(table, target, sample_weight, frequency)
        options = self.get_params()
        categorical = self._list_categorical(X, table.schema)
        selections = (
            [] if categorical is None else parse_column_selection(categorical, "categorical")
        )
        options["categorical"] = [*selections, target_name]  # any number of labels are classes
        columns = [*table, target]
        for option, values in _convert_weights(sample_weight, frequency).items():
            options[option] = make_unique_name(option, [column.name for column in columns])
            columns.append(values.alias(options[option]))
        self.tree_ = fit(pl.DataFrame(columns), target_name, progress=False, **options)
        # Unlike the tree's classes, these include a class whose rows all have weight 0.
        self._classes = target.unique().sort()
        self.classes_ = self._classes.to_numpy(writable=True)
        return self

    def predict(self, X: Any) -> Any:
        """Predict the class of each row.

        Parameters
        ----------
        X : DataFrame, array-like or sparse matrix
            The features, with the columns that `fit` received.

        Returns
        -------
        ndarray
            The class of each row: the first of those that `predict_proba` rates highest.

        Raises
        ------
        ValueError
            If the estimator is not fitted, or the columns differ from those of training.

        Examples
        --------
        >>> X = weather.drop("play")
        >>> ID3Classifier().fit(X, weather["play"]).predict(X.head(3)).tolist()
        ['no', 'no', 'yes']
        """
        table = self._convert_features(X, reset=False)
        if self.tree_.options.get("monotone"):
            # Clipping to the monotone bounds can change the most probable of three or more classes.
            return self.classes_[self._compute_probabilities(table).argmax(axis=1)]
        return self.classes_[self._get_class_indices(self.tree_.predict(table))]

    def predict_proba(self, X: Any) -> Any:
        """Predict the class probabilities of each row.

        Parameters
        ----------
        X : DataFrame, array-like or sparse matrix
            The features, with the columns that `fit` received.

        Returns
        -------
        ndarray
            A row for each row of `X`, and a column for each class of `classes_`.

        Raises
        ------
        ValueError
            If the estimator is not fitted, or the columns differ from those of training.

        Examples
        --------
        >>> X = weather.drop("play")
        >>> ID3Classifier().fit(X, weather["play"]).predict_proba(X).shape
        (14, 2)
        """
        return self._compute_probabilities(self._convert_features(X, reset=False))

    @property
    def feature_importances_(self) -> Any:
        """The importance of each column of `X`."""
        check_is_fitted(self)
        importances = dict.fromkeys(self._get_column_names(), 0.0)
        for feature, importance in self.tree_.importances()["feature", "importance"].iter_rows():
            importances[_find_parent_column(feature, importances)] += importance
        return np.array(list(importances.values()))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        tags.input_tags.categorical = True
        tags.input_tags.sparse = True
        tags.input_tags.string = True
        return tags

    def _compute_probabilities(self, table: pl.DataFrame) -> Any:
        tree = self.tree_
        estimate = tree._estimate
        if tree._model.class_weights is not None:
            estimate = estimate_cost_weighted_probabilities(tree._model)
        probabilities = np.zeros((table.height, len(self.classes_)))
        class_indices = self._get_class_indices(tree.classes)
        probabilities[:, class_indices] = tree._collect_probabilities(estimate, table).to_numpy()
        return probabilities

    def _get_column_names(self) -> list[str]:
        if hasattr(self, "feature_names_in_"):
            return list(self.feature_names_in_)
        return [f"x{index}" for index in range(self.n_features_in_)]

    def _get_class_indices(self, classes: pl.Series) -> Any:
        return classes.replace_strict(self._classes, range(len(self._classes))).to_numpy()

    def _list_categorical(self, X: Any, schema: pl.Schema) -> ColumnSelection | None:
        """Add to `categorical` the integer categories of `X`, which Polars holds as integers."""
        if hasattr(X, "iloc"):
            X = X.set_axis(self._get_column_names(), axis="columns")
        declared_names = list_categorical_columns(X)
        if not declared_names:
            return self.categorical
        fields = flatten_schema(schema)
        fields |= list_calendar_fields(fields)

        def expand_option(option: str) -> list[str]:
            selection = getattr(self, option)
            return [] if selection is None else expand_column_selection(fields, selection, option)

        candidates = fields if self.features is None else expand_option("features")
        overridden = {*expand_option("numeric"), *expand_option("exclude")}
        return expand_option("categorical") + [
            name for name in declared_names if name in candidates and name not in overridden
        ]

    def _convert_features(self, X: Any, *, reset: bool) -> pl.DataFrame:
        """Validate `X` and convert it to Polars. `reset` is true in `fit`."""
        if not reset:
            check_is_fitted(self, "tree_")
        if isinstance(X, pl.LazyFrame):
            X = X.collect()
        if hasattr(X, "__arrow_c_stream__") and hasattr(X, "columns"):
            return self._convert_frame(X, reset=reset)
        matrix = validate_data(
            self,
            _preserve_list_types(X),
            reset=reset,
            accept_sparse="csc",
            dtype=None,
            ensure_all_finite=False,
        )
        # Prediction converts only the tree's inputs, so a wide sparse matrix stays sparse.
        # The first column is always there, to give the row count to a tree with no inputs.
        required_names = None if reset else self.tree_.inputs
        columns = [
            _convert_array(_get_dense_column(matrix, index), f"column {index}").alias(name)
            for index, name in enumerate(self._get_column_names())
            if index == 0 or required_names is None or name in required_names
        ]
        return pl.DataFrame(columns)

    def _convert_frame(self, X: Any, *, reset: bool) -> pl.DataFrame:
        is_pandas = hasattr(X, "iloc")
        if not is_pandas and not isinstance(X, pl.DataFrame):
            X = scan(X).collect()
        validate_data(self, X, reset=reset, skip_check_array=True)
        names = self._get_column_names()
        if is_pandas:
            X = X.set_axis(names, axis="columns")
        else:
            X = X.rename(dict(zip(X.columns, names, strict=True)))
        required_names = self.features if reset else self.tree_.inputs.names()
        projection = ColumnProjection(
            infer=required_names if isinstance(required_names, list) else None, keep_others=False
        )
        return open_source(X, projection).collect()


def _find_parent_column(feature: str, column_names: Collection[str]) -> str:
    """Return the column that holds `feature`, which may be a field such as "address.city"."""
    while feature not in column_names and "." in feature:
        feature = feature.rpartition(".")[0]
    return feature


def _convert_target(y: Any) -> pl.Series:
    if y is None:
        raise ID3Error("ID3Classifier requires y to be passed, but the target y is None")
    if isinstance(y, pl.Series):
        labels = y
    elif hasattr(y, "to_frame"):  # pandas, whose nullable types NumPy would convert to floats
        labels = scan(y.to_frame("y")).collect().to_series()
    else:
        labels = _convert_array(column_or_1d(_preserve_list_types(y), warn=True), "y")
    if labels.has_nulls():
        raise ID3Error(f"y has missing values in {labels.null_count():,} rows; drop those rows")
    if is_text(labels.dtype):
        return labels.cast(pl.String)
    check_classification_targets(
        check_array(labels.to_numpy(), ensure_2d=False, dtype=None, input_name="y")
    )
    return labels


def _convert_weights(sample_weight: Any, frequency: Any) -> dict[str, pl.Series]:
    """Return the values of the options `weight` and `frequency`, as far as they are given."""
    weights = {
        option: pl.Series(column_or_1d(values, dtype=np.float64))
        for option, values in {"weight": sample_weight, "frequency": frequency}.items()
        if values is not None
    }
    if weights.keys() == {"weight"} and (weights["weight"] % 1 == 0).all():
        return {"frequency": weights["weight"]}
    return weights


def _preserve_list_types(values: Any) -> Any:
    # By default, NumPy converts numbers and missing values among strings to strings.
    return np.array(values, dtype=object) if isinstance(values, list) else values


def _get_dense_column(matrix: Any, index: int) -> Any:
    if isinstance(matrix, np.ndarray):
        return matrix[:, index]
    return matrix[:, index : index + 1].toarray().ravel()


def _convert_array(values: Any, name: str) -> pl.Series:
    if values.dtype.kind not in "OMm":
        return pl.Series(np.ascontiguousarray(values))
    try:
        return pl.Series(pa.array(values, from_pandas=True))
    except pa.ArrowException as error:
        raise ID3Error(f"{name} mixes types; make it all text or all numbers ({error})") from None
