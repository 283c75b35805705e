"""PySpark's worker daemon, with the slow imports done once instead of in every forked worker."""

import importlib
import runpy

# Polars is left to the workers, because its thread pool does not survive a fork.
PRELOADED_MODULES = ["pandas", "pyarrow", "pyarrow.compute"]

if __name__ == "__main__":
    for module_name in PRELOADED_MODULES:
        importlib.import_module(module_name)
    runpy.run_module("pyspark.daemon", run_name="__main__")
