"""The tables that pass from scoring to selection, and from selection to the new nodes."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import IntEnum
from functools import partial
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import polars as pl

from id3_polars._core.entropy import TIE_TOLERANCE
from id3_polars._core.parallel import run_in_parallel
from id3_polars._core.tuning import TUNING
from id3_polars._learner.frontier import make_index_series

#: One row for each candidate split. `net_gain` is the gain less the strategy's penalty, in bits
#: per row. `row` is an index in the scorer's count table: for a binary split, the last row of the
#: left side, and otherwise any row of the histogram.
CANDIDATES = pl.Schema(
    {
        "row": pl.get_index_type(),
        "gain": pl.Float64(),
        "net_gain": pl.Float64(),
        "branch_entropy": pl.Float64(),
    }
)

#: The values on either side of a threshold, as codes and, if refined, as ordinals. All four are
#: null for a categorical split and for a split of null against not null.
THRESHOLD_BOUNDS = pl.Schema(
    {
        "low_code": pl.UInt32,
        "high_code": pl.UInt32,
        "low_ordinal": pl.Int128,
        "high_ordinal": pl.Int128,
    }
)
_NULL_BOUNDS = THRESHOLD_BOUNDS.to_frame().clear(1)

#: Children are ordered by their rank. That of null is the highest, since it reads best last.
NULL_RANK = 2**32 - 1


class SplitOrigin(IntEnum):
    """Why a split was chosen. Only a split chosen for its gain is judged by its gain."""

    GAIN = 0
    LOOKAHEAD = 1
    FIRST_SPLITS = 2


class Branches(NamedTuple):
    """How some splits divide their rows."""

    #: `node`, `branch`, `rank`, `label` and `count`. A branch is a category's code, or MISSING,
    #: LOW or HIGH; the branches of a node that have the same rank lead to the same child.
    counts: pl.DataFrame
    bounds: pl.DataFrame  #: THRESHOLD_BOUNDS, one row for each split


class SplitRows(NamedTuple):
    """The rows of a count table that belong to some splits. Each array has one entry per row."""

    counts: pl.DataFrame
    splits: np.ndarray  #: which of the splits the row belongs to
    is_left: np.ndarray  #: whether it is at or before the split's `row`


@dataclass(frozen=True)
class CandidateSet:
    """The candidates of one scorer, with the count table that they refer to."""

    table: pl.DataFrame  #: CANDIDATES
    #: A count table sorted by `ordering`. An ordering is one histogram's rows in some order of its
    #: values, and a histogram may have several.
    counts: pl.DataFrame
    assign_branches: Callable[[SplitRows], Branches]

    def get_histograms(self) -> np.ndarray:
        return self.counts["histogram"][self.table["row"]].to_numpy()

    def get_branches(self, candidates: np.ndarray) -> Branches:
        """Return the branches of the candidates at these indices."""
        boundaries = self.table["row"].to_numpy()[candidates]
        orderings = self.counts["ordering"].to_numpy()
        starts = orderings.searchsorted(orderings[boundaries])
        stops = orderings.searchsorted(orderings[boundaries], side="right")
        rows = concat_ranges(starts, stops)
        splits = np.repeat(np.arange(len(candidates)), stops - starts)
        counts = gather_rows(self.counts, rows)
        return self.assign_branches(SplitRows(counts, splits, rows <= boundaries[splits]))


def make_null_bounds(split_count: int) -> pl.DataFrame:
    """Return the THRESHOLD_BOUNDS of categorical splits."""
    return pl.DataFrame([column.new_from_index(0, split_count) for column in _NULL_BOUNDS])


def gather_rows(table: pl.DataFrame, rows: np.ndarray) -> pl.DataFrame:
    indices = make_index_series(rows)
    return pl.DataFrame([column[indices] for column in table])


def concat_ranges(starts: np.ndarray, stops: np.ndarray) -> np.ndarray:
    """Return the integers of each range from `starts[i]` to `stops[i]`, one range after another."""
    lengths = stops - starts
    offsets = starts - (np.cumsum(lengths) - lengths)
    return np.repeat(offsets, lengths) + np.arange(lengths.sum())


def find_first_best(groups: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """Return the index of the first highest score in each group, within the tie tolerance."""
    best_scores = np.full(groups.max(initial=0) + 1, -np.inf)
    np.maximum.at(best_scores, groups, scores)
    tied = np.flatnonzero(scores >= best_scores[groups] - TIE_TOLERANCE)
    return tied[np.unique(groups[tied], return_index=True)[1]]


def map_orderings[Result](
    function: Callable[[pl.LazyFrame], Result], counts: pl.DataFrame, key: str = "ordering"
) -> Sequence[Result]:
    """Apply `function` in parallel to slices of whole runs of `key`, with their index as `row`."""
    starts = [0]
    if counts.height > TUNING.scoring_slice_rows:
        keys = counts[key].to_numpy()
        starts = np.unique(keys.searchsorted(keys[:: TUNING.scoring_slice_rows])).tolist()
    slices = [
        counts.slice(start, stop - start).lazy().with_row_index("row", start)
        for start, stop in pairwise([*starts, counts.height])
    ]
    tasks = [partial(function, rows) for rows in slices]
    return run_in_parallel(tasks, TUNING.min_rows_per_thread)
