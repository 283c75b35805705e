"""The default strategy's pruning: a subtree stays if it saves more than its MDL penalty.

It needs each split's penalty, so unlike the pruning in `_tree`, it runs before the fit ends.
"""

import math

import numpy as np

from id3_polars._learner.candidates import SplitOrigin
from id3_polars._learner.context import FitContext
from id3_polars._learner.frontier import Frontier
from id3_polars._learner.tree_arrays import TreeArrays
from id3_polars._tree.pruning import compute_loss

#: The loss that an additional rule must save, in observations.
ERRORS_PER_RULE = 2
#: Under `max_leaves`, a rule that is left over need only save this much log loss.
NATS_PER_SPARE_RULE = 4
_MIN_LOG_ODDS = math.log(20)


def prune_trees(tree: TreeArrays, context: FitContext) -> list[TreeArrays]:
    """Return the tree of each root on its own, pruned if the strategy tests significance."""
    roots = np.flatnonzero(tree.depths == 0).tolist()
    if not context.strategy.tests_significance or tree.splits.is_empty():
        is_leaf = np.zeros(len(tree), dtype=bool)
        return [tree.select_nodes(tree.list_nodes(root, is_leaf)) for root in roots]

    nodes = Frontier.from_counts(tree.class_counts, context.encoding.scale)
    branch_counts = np.bincount(tree.parents[len(roots) :], minlength=len(tree))
    is_required = tree.scatter_column("origin").eq_missing(SplitOrigin.FIRST_SPLITS).to_numpy()
    is_leaf = _find_prunable_nodes(tree, nodes, branch_counts, context) & ~is_required
    # Among many nodes, some split passes by chance. So a tree needs one that is highly
    # significant, with the full MDL penalty for the choice of its feature.
    net_gains = tree.scatter_column("net_gain").to_numpy()
    significance = nodes.compute_significance(net_gains, branch_counts, context.feature_count)
    is_certain = ~is_leaf & (significance > _MIN_LOG_ODDS + math.log(context.feature_count) / 2)
    trees = []
    for root in roots:
        kept = tree.list_nodes(root, is_leaf)
        if not is_certain[kept].any():
            kept = tree.list_nodes(root, ~is_required)
        trees.append(tree.select_nodes(kept))
    return trees


def _find_prunable_nodes(
    tree: TreeArrays, nodes: Frontier, branch_counts: np.ndarray, context: FitContext
) -> np.ndarray:
    """Return whether each node does better as a leaf, by both measures of cost."""
    penalty_bits = (tree.scatter_column("gain") - tree.scatter_column("net_gain")).to_numpy()
    penalty = penalty_bits * math.log(2) * nodes.observations
    # The log of the number of candidates that the split was chosen from. The penalty of a
    # threshold was half of that, and v values have 2^(v - 1) - 1 groupings.
    is_threshold = context.is_numeric[tree.scatter_column("feature").fill_null(0).to_numpy()]
    search_nats = np.where(is_threshold, 2 * penalty, penalty + np.log(2 - np.exp(-penalty)))
    observation_weights = nodes.weights / nodes.observations

    def find_prunable(leaf_costs: np.ndarray, rule_cost: np.ndarray | float) -> np.ndarray:
        split_costs = (rule_cost * (branch_counts - 1) + search_nats) * observation_weights
        return _prune_bottom_up(tree, leaf_costs, np.where(branch_counts, split_costs, np.inf))

    bits = nodes.entropies * nodes.weights
    standard_errors = np.sqrt(nodes.errors * observation_weights)
    losses = compute_loss(nodes.errors, bits) + standard_errors
    # A split that changes no prediction still stays if it separates the probabilities.
    log_losses = bits * math.log(2)
    bic_penalties = (nodes.distinct_classes - 1) * math.log(nodes.observations[0]) / 2
    rule_nats = NATS_PER_SPARE_RULE if context.options.max_leaves else bic_penalties
    return find_prunable(losses, ERRORS_PER_RULE) & find_prunable(log_losses, rule_nats)


def _prune_bottom_up(
    tree: TreeArrays, leaf_costs: np.ndarray, split_costs: np.ndarray
) -> np.ndarray:
    subtree_costs = split_costs.copy()
    for level in reversed(tree.get_level_slices()[1:]):
        best_costs = np.minimum(leaf_costs[level], subtree_costs[level])
        np.add.at(subtree_costs, tree.parents[level], best_costs)
    return leaf_costs <= subtree_costs
