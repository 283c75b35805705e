"""The public functions that learn from a source."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import polars as pl

from id3_polars._core.columns import ColumnSelection, get_column_expr, get_field_expr, require_field
from id3_polars._core.errors import ID3Error, OptionError
from id3_polars._core.options import ClassWeight, Criterion, Options, Prune
from id3_polars._data.row_weights import RowWeights
from id3_polars._data.selection import ColumnRequest
from id3_polars._io import Source, SparkFrame, SparkSession, scan, translate_read_errors
from id3_polars.tree import Tree
lazy from id3_polars._learner.builder import learn_tree
lazy from id3_polars._learner.context import open_training_data
lazy from id3_polars._learner.ranking import build_ranking


def fit(
    source: Source | SparkFrame,
    target: str | pl.Expr,
    *,
    features: ColumnSelection | None = None,
    exclude: ColumnSelection | None = None,
    categorical: ColumnSelection | None = None,
    numeric: ColumnSelection | None = None,
    weight: str | pl.Expr | None = None,
    frequency: str | pl.Expr | None = None,
    class_weight: ClassWeight = None,
    max_leaves: int | None = None,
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
    memory_limit: int | str | None = None,
    progress: bool | None = None,
    cluster: SparkSession | None = None,
) -> Tree:
    """Learn a decision tree.

    The default is a small tree that generalizes to new rows. `prune=False` gives textbook ID3.

    Parameters
    ----------
    source : Source or pyspark.sql.DataFrame
        The training rows: anything that `scan` accepts, or a Spark DataFrame.
    target : str or Expr
        The column of classes, or an expression that computes them. Rows where it is null are left
        out, with a warning. A numeric target of over 30 values must be named in `categorical`.
    features : str, list of str or selector, optional
        The feature columns; their order breaks ties. By default, all other columns except
        identifiers, those that `target` reads, and numeric ones that `weight` or `frequency` reads.
        A timestamp `ts` also offers `ts.hour` and `ts.weekday`, unless the tree is textbook ID3 or
        C4.5. Those two, `ts.month` and `ts.day` can be named here.
    exclude : str, list of str or selector, optional
        Columns that are not features.
    categorical : str, list of str or selector, optional
        Columns to treat as categorical. Integers are numeric unless they are all 0 or 1, so list
        integer codes here.
    numeric : str, list of str or selector, optional
        Columns to treat as numeric. An Enum is then split in its declared order.
    weight : str or Expr, optional
        The importance of each row. Multiplying it by a constant changes only the supports.
    frequency : str or Expr, optional
        The number of rows that each row represents: a frequency of 3 equals three copies of it.
    class_weight : dict or "balanced", optional
        The cost of misclassifying a row of each class; an unlisted class costs 1. It affects
        splits, pruning and predictions. Counts and proportions remain those of the actual rows.
    max_leaves : int, optional
        The maximum number of rules that have training rows. The tree is smaller if further splits
        do not improve it.
    criterion : {"gain", "gain_ratio"}, default "gain"
        The split criterion: information gain, or the gain ratio with the safeguards of C4.5.
    max_depth : int, optional
        The maximum number of conditions on a path from the root to a leaf.
    min_samples_leaf : float, optional
        The minimum number of rows in a leaf, counted by `frequency` and never by `weight`. Below 1,
        a proportion of all rows. By default a rarer value joins another value's branch. In a
        textbook multiway split it gets no branch, and uses the fallback rule.
    min_gain : float, default 0.0
        The minimum information gain of a split, in bits.
    prune : "auto", bool or float, default "auto"
        "auto" penalizes each split for the number of candidates that it was chosen from, and keeps
        a subtree only if its gain exceeds the penalty; a table of under 100 rows gets the textbook
        tree. False is textbook ID3. True is the pruning of C4.5 at confidence 0.25. A float is
        another confidence; a lower one prunes more.
    group_values : bool, optional
        Whether to split a categorical feature into two groups of values, instead of one branch for
        each value. By default, true wherever "auto" prunes or `max_leaves` is set.
    max_bins : int, optional
        Restrict thresholds to the boundaries of this many quantile bins. Without it, `prune="auto"`
        bins a feature of over 1,024 values and refines sharp thresholds; the others are exact.
    positive_class : optional
        The class of interest, whose rate is printed, tabulated and scored.
    monotone : dict, optional
        For some numeric features, 1 if the probability of `positive_class` must never fall as the
        feature rises, or -1 if it must never rise. Nulls are exempt.
    first_splits : list of str, optional
        The features of the top levels, in order. These splits are never pruned, and a categorical
        feature gets a branch for each value.
    thresholds : dict, optional
        For some numeric features, the list of the only thresholds allowed.
    memory_limit : int or str, optional
        The memory budget, in bytes or as a size such as "2GB". Rows that do not fit are spilled to
        temporary files. By default, half of the available memory.
    progress : bool, optional
        Whether to show a progress bar. By default, a long run shows one on a terminal or in a
        notebook.
    cluster : pyspark.sql.SparkSession, optional
        A Spark session whose executors read the Parquet files at `source` and count the rows.

    Returns
    -------
    Tree
        The fitted tree.

    Raises
    ------
    OptionError
        If an option is invalid.
    MissingColumnError
        If a named column is not in `source`.
    SourceError
        If `source` cannot be read.
    ID3Error
        If the rows cannot be used, such as an empty table or a negative weight.

    Examples
    --------
    >>> id3.fit(weather, "play", max_depth=1).to_dict()
    {'outlook': {'overcast': 'yes', 'rainy': 'yes', 'sunny': 'no'}}
    """
    options = Options(
        class_weight=class_weight,
        max_leaves=max_leaves,
        criterion=criterion,
        max_depth=max_depth,
        min_samples_leaf=min_samples_leaf,
        min_gain=min_gain,
        prune=prune,
        group_values=group_values,
        max_bins=max_bins,
        positive_class=positive_class,
        monotone=monotone,
        first_splits=first_splits,
        thresholds=thresholds,
    )
    request = ColumnRequest(
        target=target,
        features=features,
        exclude=exclude,
        categorical=categorical,
        numeric=numeric,
        weights=RowWeights(weight, frequency),
    )
    with open_training_data(
        source, request, options, memory_limit=memory_limit, progress=progress, cluster=cluster
    ) as context:
        encoding = context.encoding
        if not encoding.features and not encoding.identifiers:
            raise ID3Error(
                f"there are no features to learn {encoding.target.column.name!r} from; "
                "give at least one"
            )
        return Tree(learn_tree(context))


def rank_features(
    source: Source | SparkFrame,
    target: str | pl.Expr,
    *,
    features: ColumnSelection | None = None,
    exclude: ColumnSelection | None = None,
    categorical: ColumnSelection | None = None,
    numeric: ColumnSelection | None = None,
    weight: str | pl.Expr | None = None,
    frequency: str | pl.Expr | None = None,
    max_bins: int | None = None,
    memory_limit: int | str | None = None,
    progress: bool | None = None,
    cluster: SparkSession | None = None,
) -> pl.DataFrame:
    """Rank the features by their information gain at the root.

    Parameters
    ----------
    source : Source or pyspark.sql.DataFrame
        The training rows: anything that `scan` accepts, or a Spark DataFrame.
    target : str or Expr
        The column of classes, or an expression that computes them. Rows where it is null are left
        out, with a warning. A numeric target of over 30 values must be named in `categorical`.
    features : str, list of str or selector, optional
        The feature columns; their order breaks ties. By default, all other columns except
        identifiers, those that `target` reads, and numeric ones that `weight` or `frequency` reads.
        A timestamp offers its calendar features as in the default `fit`.
    exclude : str, list of str or selector, optional
        Columns that are not features.
    categorical : str, list of str or selector, optional
        Columns to treat as categorical. Integers are numeric unless they are all 0 or 1, so list
        integer codes here.
    numeric : str, list of str or selector, optional
        Columns to treat as numeric. An Enum is then split in its declared order.
    weight : str or Expr, optional
        The importance of each row. Multiplying it by a constant changes only the supports.
    frequency : str or Expr, optional
        The number of rows that each row represents: a frequency of 3 equals three copies of it.
    max_bins : int, optional
        Restrict thresholds to the boundaries of this many quantile bins.
    memory_limit : int or str, optional
        The memory budget, in bytes or as a size such as "2GB". Rows that do not fit are spilled to
        temporary files. By default, half of the available memory.
    progress : bool, optional
        Whether to show a progress bar. By default, a long run shows one on a terminal or in a
        notebook.
    cluster : pyspark.sql.SparkSession, optional
        A Spark session whose executors read the Parquet files at `source` and count the rows.

    Returns
    -------
    DataFrame
        A row for each feature, the highest gain first: `feature`, `gain`, `gain_ratio`, `kind`, the
        best `threshold` of a numeric feature as text, whether the feature `separates` the rows at
        all, and `net_gain`. `fit` compares `net_gain` by default: it is the gain of the best binary
        split, minus the penalty for the search.

    Raises
    ------
    OptionError
        If an option is invalid.
    MissingColumnError
        If a named column is not in `source`.
    SourceError
        If `source` cannot be read.
    ID3Error
        If the rows cannot be used, such as an empty table or a negative weight.

    Examples
    --------
    >>> id3.rank_features(weather, "play").select("feature", pl.col("gain").round(3)).rows()
    [('outlook', 0.247), ('humidity', 0.152), ('windy', 0.048), ('temperature', 0.029)]
    """
    options = Options(max_depth=1, max_bins=max_bins)
    request = ColumnRequest(
        target=target,
        features=features,
        exclude=exclude,
        categorical=categorical,
        numeric=numeric,
        weights=RowWeights(weight, frequency),
    )
    with open_training_data(
        source,
        request,
        options,
        memory_limit=memory_limit,
        progress=progress,
        cluster=cluster,
        uses_default_features=True,
    ) as context:
        return build_ranking(context)


def split(source: Source, feature: str, value: Any) -> pl.LazyFrame:
    """Select the rows where `feature` equals `value`, and drop that feature.

    This is one step down a tree in textbook ID3.

    Parameters
    ----------
    source : Source
        Anything that `scan` accepts.
    feature : str
        A column, or a struct field such as "address.city". As in `fit`, the letter case may differ.
    value : object
        The value to select. None selects the missing values, both null and NaN.

    Returns
    -------
    LazyFrame
        The matching rows. A value that does not occur gives no rows.

    Raises
    ------
    MissingColumnError
        If `feature` is not in `source`.
    OptionError
        If `value` cannot be compared with the dtype of `feature`.

    Examples
    --------
    >>> id3.split(weather, "outlook", "overcast").collect().shape
    (4, 4)
    """
    frame = scan(source)
    with translate_read_errors(source):
        schema = frame.collect_schema()
    path, dtype, _ = require_field(schema, feature, "feature")
    values = get_field_expr(path)
    if dtype.is_float():
        values = values.fill_nan(None)
    elif isinstance(dtype, pl.Enum):  # an Enum cannot be compared with a value that it lacks
        values = values.cast(pl.String)
    matches = values.is_null() if value is None or value != value else values == value
    try:
        pl.DataFrame(schema=schema).filter(matches)
    except pl.exceptions.PolarsError, TypeError:
        raise OptionError(
            f"column {feature!r} is {dtype}, so it cannot hold value={value!r}"
        ) from None
    return _drop_field(frame.filter(matches), schema, path)


def _drop_field(frame: pl.LazyFrame, schema: pl.Schema, path: tuple[str, ...]) -> pl.LazyFrame:
    """Drop a column or a struct field, and every struct that has no other field."""
    column_name = path[0]
    remainder = _remove_field(get_column_expr(column_name), schema[column_name], path[1:])
    if remainder is None:
        return frame.drop(pl.selectors.by_name(column_name))
    return frame.with_columns(remainder)


def _remove_field(value: pl.Expr, dtype: Any, path: tuple[str, ...]) -> pl.Expr | None:
    """Return `value` without the field at `path`, or None if nothing remains of it."""
    if not path:
        return None
    name = path[0]
    remainder = _remove_field(value.struct[name], dtype.to_schema()[name], path[1:])
    if remainder is not None:
        return value.struct.with_fields(remainder.alias(name))
    return value.struct.drop([name]) if len(dtype.fields) > 1 else None
