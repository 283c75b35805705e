"""Small, deterministic ID3 decision trees on Polars."""

from id3_polars._core.errors import (
    ID3Error,
    ID3Warning,
    MissingColumnError,
    ModelFileError,
    OptionError,
    RuleTableError,
    SourceError,
)
from id3_polars._io import scan
from id3_polars.expressions import entropy, gain_ratio, information_gain, majority
from id3_polars.fitting import fit, rank_features, split
from id3_polars.tree import Tree
lazy from id3_polars._evaluation.drift import Drift
lazy from id3_polars._evaluation.evaluate import Evaluation
lazy from id3_polars._export.table_files import write_rules
lazy from id3_polars._mining.segments import segments
lazy from id3_polars.comparison import diff
lazy from id3_polars.loading import load
lazy from id3_polars.rule_set import RuleSet, read_rules

__all__ = [
    "Drift",
    "Evaluation",
    "ID3Error",
    "ID3Warning",
    "MissingColumnError",
    "ModelFileError",
    "OptionError",
    "RuleSet",
    "RuleTableError",
    "SourceError",
    "Tree",
    "diff",
    "entropy",
    "fit",
    "gain_ratio",
    "information_gain",
    "load",
    "majority",
    "rank_features",
    "read_rules",
    "scan",
    "segments",
    "split",
    "write_rules",
]
