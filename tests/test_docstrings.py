"""Every public callable documents all its parameters and its result, and has an example."""

import inspect

import pytest
from numpydoc.validate import validate

import id3_polars as id3
from id3_polars.sklearn import ID3Classifier

# https://numpydoc.readthedocs.io/en/latest/validation.html#built-in-validation-checks
SECTION_CHECKS = {"GL06", "GL07", "GL08", "SS01", "EX01"}
SIGNATURE_CHECKS = {"PR01", "PR02", "PR03", "PR04", "PR07", "PR10", "RT01", "RT03"}


def list_public_names():
    names = ["id3_polars.sklearn.ID3Classifier"]
    members = [(f"id3_polars.{name}", getattr(id3, name)) for name in id3.__all__]
    names += [name for name, _ in members]
    for class_name, member in [*members, (names[0], ID3Classifier)]:
        if inspect.isclass(member):
            names += [
                f"{class_name}.{name}"
                for name, method in inspect.getmembers(member, inspect.isfunction)
                if not name.startswith("_") and method.__module__.startswith("id3_polars")
            ]
    return names


@pytest.mark.parametrize("name", list_public_names())
def test_the_docstring_is_complete(name):
    report = validate(name)
    # Users construct no class but the estimator, so the other constructors are private.
    has_public_signature = report["type"] == "function"
    checks = set(SECTION_CHECKS)
    if has_public_signature or name.endswith("ID3Classifier"):
        checks |= SIGNATURE_CHECKS
    assert [message for code, message in report["errors"] if code in checks] == []
