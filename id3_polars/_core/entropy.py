"""The entropy formula, which serves both the public expressions and the learner.

entropy = sum of -p * log2(p) over the proportions p of the groups
gain    = entropy(class) + entropy(branch) - entropy(branch and class)
"""

import polars as pl

#: Gains closer than this, in bits, are equal; so are class proportions.
TIE_TOLERANCE = 1e-10


def compute_entropy_term(proportion: pl.Expr) -> pl.Expr:
    """What a group holding this proportion of the rows adds to the entropy."""
    return -proportion.x_log_y(proportion, base=2)


def compute_gain(
    class_entropy: pl.Expr, branch_entropy: pl.Expr, joint_entropy: pl.Expr
) -> pl.Expr:
    """Information gain; rounding never takes it below zero."""
    return (class_entropy + branch_entropy - joint_entropy).clip(lower_bound=0.0)


def compute_gain_ratio(gain: pl.Expr, branch_entropy: pl.Expr) -> pl.Expr:
    """Gain ratio; zero where there is one branch."""
    return pl.when(branch_entropy > 0).then(gain / branch_entropy).otherwise(0.0)
