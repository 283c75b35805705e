"""Any source as a LazyFrame, and atomic writes. Other packages import only the names here."""

from id3_polars._io.formats import Format
from id3_polars._io.locations import Location, write_atomically
from id3_polars._io.memory import list_categorical_columns
from id3_polars._io.options import ColumnProjection, FileSource, ReadOptions, StorageOptions
from id3_polars._io.parquet import RowGroup, list_row_groups, scan_row_groups
from id3_polars._io.paths import (
    detect_source_format,
    is_input_path,
    is_text_source,
    list_data_files,
    list_local_files,
    parse_locations,
    translate_read_errors,
)
from id3_polars._io.sources import (
    Source,
    SparkFrame,
    SparkSession,
    is_spark_frame,
    open_source,
    scan,
)
from id3_polars._io.table_formats import detect_table_format
from id3_polars._io.value_parsers import NULL_MARKERS, parse_text_values
from id3_polars._io.workbooks import write_workbook

__all__ = [
    "NULL_MARKERS",
    "ColumnProjection",
    "FileSource",
    "Format",
    "Location",
    "ReadOptions",
    "RowGroup",
    "Source",
    "SparkFrame",
    "SparkSession",
    "StorageOptions",
    "detect_source_format",
    "detect_table_format",
    "is_input_path",
    "is_spark_frame",
    "is_text_source",
    "list_categorical_columns",
    "list_data_files",
    "list_local_files",
    "list_row_groups",
    "open_source",
    "parse_locations",
    "parse_text_values",
    "scan",
    "scan_row_groups",
    "translate_read_errors",
    "write_atomically",
    "write_workbook",
]
