"""The size thresholds that select a code path. They change the speed, and never a result."""

from dataclasses import dataclass


@dataclass(kw_only=True, slots=True)
class Tuning:
    """Tests lower these thresholds, so that small tables take the code paths of large ones."""

    #: Handing a task with fewer rows to a thread takes longer than running it.
    min_rows_per_thread: int = 50_000
    #: This many rows of a few columns fit the processor's cache.
    slice_rows: int = 2**17
    #: Counting rows by rule reads this many at a time; smaller batches add overhead.
    counting_batch_rows: int = 2**18
    #: Optimal pruning computes fewer sums than this faster in Python than in Polars.
    min_vectorized_sums: int = 1_000
    #: A routing table with more entries uses binary search, not indexing, to save memory.
    max_dense_routes: int = 2**22
    #: Smaller blocks and count tables cost time and save little memory; larger ones are no faster.
    block_bytes_range: tuple[int, int] = (2**20, 2**28)
    count_rows_range: tuple[int, int] = (2**16, 2**21)

    #: An exact search bins no feature of a table with at most this many rows.
    max_unbinned_rows: int = 100_000
    #: Nor a feature with at most this many values. Below HIGH_CARDINALITY, this changes the
    #: threshold penalty of the features that it bins.
    max_unbinned_values: int = 1_024
    max_unbinned_values_if_deep: int = 8_192
    #: From codes of one byte to what the count table of one level can afford.
    exact_bin_count_range: tuple[int, int] = (255, 16_383)
    #: With fewer values in one count, its fixed cost shows.
    min_values_per_count: int = 2**17
    #: The marginals of a joint count cost time for each key, so it needs this many rows per key.
    min_rows_per_joint_key: float = 6
    #: Fewer values are counted sooner than a sibling subtraction is planned.
    min_subtracted_values: int = 2**18
    #: Subtracting one row of a count table costs as much as counting this many values.
    values_per_subtracted_row: int = 16
    #: With fewer rows, choosing the features of a count cube costs more than the cube saves.
    min_cube_rows: int = 400_000
    #: This keeps summing the cube much cheaper than counting the rows.
    min_rows_per_cube_cell: float = 5_000
    #: This many rows of a count table, with their temporaries, fit the processor's cache.
    scoring_slice_rows: int = 2**16
    #: Each stage of a reduction on Spark merges the summaries of this many partitions.
    spark_fan_in: int = 16


TUNING = Tuning()
