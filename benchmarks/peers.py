"""The other libraries, each fitting one tree from a Parquet file that Polars reads.

Their trees are binary, so they get the leaf count of the id3_polars tree, and not its depth.
The imports are lazy, so a process holds only the library that it measures. `import_library`
resolves the import before the timer starts.
"""

from collections import Counter
from itertools import product

import numpy as np
import polars as pl
lazy import lightgbm
lazy import xgboost
lazy from sklearn.model_selection import KFold
lazy from sklearn.tree import DecisionTreeClassifier

THREAD_COUNT = pl.thread_pool_size()


class Peer:
    """Reads strings as integer codes in the fastest way: a cast inside the Polars scan."""

    def __init__(self, path, target):
        self.target = target
        schema = self.scan_file(path).collect_schema()
        self.features = [name for name in schema if name != target]
        # This empty frame keeps each column's dictionary alive, so that codes agree between files.
        self.dictionaries = pl.DataFrame(
            schema={
                name: pl.Categorical(pl.Categories.random())
                for name, dtype in schema.items()
                if dtype == pl.String
            }
        )

    @property
    def categorical_mask(self):
        return [name in self.dictionaries for name in self.features]

    @staticmethod
    def scan_file(path):
        return pl.scan_parquet(path, hive_partitioning=False)

    def get_categorical_dtypes(self, columns):
        return {name: dtype for name, dtype in self.dictionaries.schema.items() if name in columns}

    def read_columns(self, path, columns):
        dtypes = self.get_categorical_dtypes(columns)
        return self.scan_file(path).select(columns).cast(dtypes).collect()

    def read_matrix(self, path):
        table = self.read_columns(path, self.features)
        return table.select(pl.all().to_physical().cast(pl.Float32)).to_numpy()

    def read_labels(self, path):
        return self.read_columns(path, [self.target]).to_series().to_physical().to_numpy()

    def compute_accuracy(self, path):
        return float((self.predict(path) == self.read_labels(path)).mean())


class LightGBM(Peer):
    name = "LightGBM"
    histogram_mode = "force_col_wise"

    @staticmethod
    def import_library():
        return lightgbm

    def fit(self, path, leaf_count):
        parameters = {
            "objective": "l2",
            "num_leaves": min(max(leaf_count, 2), 131_072),
            "learning_rate": 1,
            "max_cat_to_onehot": 1,
            "num_threads": THREAD_COUNT,
            "verbose": -1,
            self.histogram_mode: True,
        }
        dataset = lightgbm.Dataset(
            self.read_matrix(path),
            self.read_labels(path),
            categorical_feature=np.flatnonzero(self.categorical_mask).tolist(),
        )
        self.model = lightgbm.train(parameters, dataset, num_boost_round=1)

    def predict(self, path):
        return self.model.predict(self.read_matrix(path), num_threads=THREAD_COUNT) > 0.5


class LightGBMByRow(LightGBM):
    name = "LightGBM by row"
    histogram_mode = "force_row_wise"


class XGBoost(Peer):
    name = "XGBoost"

    @staticmethod
    def import_library():
        return xgboost

    def fit(self, path, leaf_count):
        parameters = {
            "objective": "binary:logistic",
            "tree_method": "hist",
            "max_leaves": leaf_count,
            "max_depth": 0,
            "eta": 1,
            "min_child_weight": 0,
            "nthread": THREAD_COUNT,
        }
        dataset = xgboost.QuantileDMatrix(
            self.read_matrix(path),
            self.read_labels(path),
            feature_types=["c" if is_category else "q" for is_category in self.categorical_mask],
            enable_categorical=True,
        )
        self.model = xgboost.train(parameters, dataset, num_boost_round=1)

    def predict(self, path):
        return self.model.inplace_predict(self.read_matrix(path), predict_type="margin") > 0


class ScikitLearn(Peer):
    """Passes string columns as `categorical_features` wherever scikit-learn supports that.

    It supports two classes and at most 255 categories. Other string columns stay ordinal codes.
    """

    name = "scikit-learn"
    max_categories = 255

    @staticmethod
    def import_library():
        return DecisionTreeClassifier

    def fit(self, path, leaf_count, criterion="gini"):
        matrix, labels = self.read_training_data(path)
        max_leaves = leaf_count and max(leaf_count, 2)
        self.model = self.create_tree(criterion=criterion, max_leaf_nodes=max_leaves)
        self.model.fit(matrix, labels)

    def read_training_data(self, path):
        """Return the matrix and the labels, and choose the native categorical features."""
        labels = self.read_labels(path)
        matrix = self.read_matrix(path)
        self.native_indices = self.find_native_indices(labels)
        return matrix, labels

    def find_native_indices(self, labels):
        if pl.Series(labels).n_unique() > 2:
            return []
        dtypes = self.get_categorical_dtypes(self.features)
        return [
            self.features.index(name)
            for name, dtype in dtypes.items()
            if len(dtype.categories.to_series()) <= self.max_categories
        ]

    def create_tree(self, **parameters):
        return DecisionTreeClassifier(
            categorical_features=self.native_indices or None, random_state=0, **parameters
        )

    def predict(self, path):
        return self.model.predict(self.read_matrix(path))

    def predict_proba(self, path):
        return self.model.predict_proba(self.read_matrix(path))


class ScikitLearnOneHot(ScikitLearn):
    """One-hot encodes the string columns that `categorical_features` does not support.

    That is slower than ordinal codes, and imposes no order on the categories.
    """

    name = "scikit-learn, one-hot"

    def read_training_data(self, path):
        labels = self.read_labels(path)
        table = self.read_columns(path, self.features)
        native_names = [self.features[index] for index in self.find_native_indices(labels)]
        self.one_hot_names = [
            name for name in self.get_categorical_dtypes(self.features) if name not in native_names
        ]
        table = self._encode_one_hot(table)
        self.matrix_columns = table.columns
        self.native_indices = [table.columns.index(name) for name in native_names]
        return self._build_matrix(table), labels

    def read_matrix(self, path):
        return self._build_matrix(self._encode_one_hot(self.read_columns(path, self.features)))

    def _encode_one_hot(self, table):
        return table.to_dummies(self.one_hot_names) if self.one_hot_names else table

    def _build_matrix(self, table):
        missing = dict.fromkeys(set(self.matrix_columns) - set(table.columns), 0)
        table = table.with_columns(**missing)[self.matrix_columns]
        return table.select(pl.all().to_physical().cast(pl.Float32)).to_numpy()


class TunedScikitLearn(ScikitLearnOneHot):
    """A scikit-learn tree that is tuned for log loss by cross-validation on its training rows.

    The search covers the leaf count, the leaf size, and the strength with which each node's
    probabilities are shrunk towards its parent's.
    """

    name = "scikit-learn, cross-validated and smoothed"
    fold_count = 3
    max_leaf_counts = (4, 8, 16, 32, 64, 128, 256, 1_024, 4_096)
    min_leaf_sizes = (1, 5, 20)
    prior_weights = (2, 8, 32, 128)

    def fit(self, path):
        matrix, labels = self.read_training_data(path)
        self.classes, labels = np.unique(labels, return_inverse=True)
        folds = list(KFold(self.fold_count, shuffle=True, random_state=0).split(matrix))
        losses = Counter()
        for size, (train, test) in product(
            product(self.max_leaf_counts, self.min_leaf_sizes), folds
        ):
            model = self._fit_tree(matrix[train], labels[train], *size)
            leaves = model.apply(matrix[test])
            for prior_weight in self.prior_weights:
                probabilities = self._smooth_probabilities(model, prior_weight)
                losses[size, prior_weight] -= np.log(probabilities[leaves, labels[test]]).sum()
        size, prior_weight = min(losses, key=losses.get)
        self.model = self._fit_tree(matrix, labels, *size)
        self.node_probabilities = self._smooth_probabilities(self.model, prior_weight)

    def predict(self, path):
        return self.classes[self.predict_proba(path).argmax(axis=1)]

    def predict_proba(self, path):
        return self.node_probabilities[self.model.apply(self.read_matrix(path))]

    def _fit_tree(self, matrix, labels, max_leaves, min_leaf_size):
        model = self.create_tree(
            criterion="entropy", max_leaf_nodes=max_leaves, min_samples_leaf=min_leaf_size
        )
        return model.fit(matrix, labels)

    def _smooth_probabilities(self, model, prior_weight):
        """Return `(counts + prior_weight * parent) / (rows + prior_weight)` for every node."""
        tree = model.tree_
        sizes = tree.weighted_n_node_samples[:, None]
        counts = np.zeros((tree.node_count, len(self.classes)))
        counts[:, model.classes_] = tree.value[:, 0] * sizes
        probabilities = np.empty_like(counts)
        nodes = np.array([0])
        priors = np.full((1, len(self.classes)), 1 / len(self.classes))
        while len(nodes):
            probabilities[nodes] = (counts[nodes] + prior_weight * priors) / (
                sizes[nodes] + prior_weight
            )
            parents = nodes[tree.children_left[nodes] >= 0]
            nodes = np.concatenate([tree.children_left[parents], tree.children_right[parents]])
            priors = np.tile(probabilities[parents], (2, 1))
        return probabilities
