import subprocess
import sys

import pytest

from tests.conftest import ROOT


def run_python(code):
    return subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)


def test_importing_loads_no_package_but_polars():
    result = run_python(
        "import sys, polars; before = set(sys.modules); import id3_polars;"
        "print({name.split('.')[0] for name in set(sys.modules) - before}"
        " - set(sys.stdlib_module_names) - {'polars'})"
    )
    assert result.stdout == "{'id3_polars'}\n"


@pytest.mark.parametrize(
    ("extra", "statement"),
    [
        ("sklearn", "import id3_polars.sklearn"),
        ("graphviz", "id3.fit(pl.DataFrame({'x': [1], 'y': [1]}), 'y').to_graphviz()"),
    ],
)
def test_a_missing_extra_gives_its_install_command(extra, statement):
    result = run_python(
        f"import sys, polars as pl, id3_polars as id3; sys.modules['{extra}'] = None; {statement}"
    )
    assert f'pip install ".[{extra}]"' in result.stderr


def test_public_signatures_can_be_inspected_without_optional_packages():
    result = run_python("""
import inspect, sys
sys.modules.update(pyspark=None, graphviz=None)
import id3_polars as id3
members = [getattr(id3, name) for name in id3.__all__]
members += [method for member in members for _, method in inspect.getmembers(member)]
for function in filter(inspect.isfunction, members):
    print(function.__qualname__, inspect.signature(function))
""")
    assert result.stderr == ""
    names = {line.split()[0] for line in result.stdout.splitlines()}
    assert names >= {"fit", "segments", "Classifier.apply", "Tree.to_graphviz"}


def test_the_command_line_fits_a_parquet_file_without_optional_packages():
    arguments = ["fit", str(ROOT / "data" / "weather.parquet"), "--target", "play"]
    result = run_python(
        f"import sys; from id3_polars.cli import run_command; run_command({arguments!r});"
        "print(*{name.split('.')[0] for name in sys.modules}, file=sys.stderr)"
    )
    assert "5 leaves" in result.stdout
    unneeded = {"duckdb", "fsspec", "jinja2", "obstore", "pandas", "pyspark", "sqlglot"}
    assert unneeded & set(result.stderr.split()) == set()


def test_every_lazy_import_resolves():
    """A misspelled lazy import would otherwise fail only when its name is first used."""
    # In a new process, since other tests resolve the imports of this one.
    result = run_python("""
import importlib, pkgutil, types, id3_polars
def resolve_imports(module):  # reading a global variable would resolve it unnoticed
    for name, value in list(vars(module).items()):
        if isinstance(value, types.LazyImportType):
            getattr(module, name)
            print(name)
for module_info in pkgutil.walk_packages(id3_polars.__path__, "id3_polars."):
    resolve_imports(importlib.import_module(module_info.name))
""")
    assert result.returncode == 0, result.stderr
    assert "learn_tree" in result.stdout.split()
