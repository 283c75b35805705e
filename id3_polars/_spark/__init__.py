"""The blocks of `_data` on a Spark cluster. Other packages use only the names here.

A function that runs on an executor is defined at module level, with its arguments bound by
`partial`. Spark then pickles it by reference; a closure would carry the module's lazy imports.
"""

from id3_polars._spark.frames import aggregate_frame, append_columns
from id3_polars._spark.loading import open_table

__all__ = ["aggregate_frame", "append_columns", "open_table"]
