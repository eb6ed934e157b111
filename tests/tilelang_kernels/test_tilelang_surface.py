"""The public names are a promise, so none comes or goes unless `public_names.txt` says so."""

import importlib
from pathlib import Path

import pytest

import kernelc.tilelang.language as T

SECTIONS = [section.split() for section in Path(__file__).with_name("public_names.txt").read_text().split("\n\n")]


@pytest.mark.parametrize(("module", "names"), [pytest.param(name, rest, id=name) for name, *rest in SECTIONS])
def test_a_module_has_the_names_that_it_promises(module, names):
    found = importlib.import_module(module.removesuffix(":"))
    members = {name: getattr(found, name) for name in found.__all__}
    is_vector = lambda value: isinstance(value, T.dtype) and value.lanes > 1  # noqa: E731
    assert sorted(name for name, value in members.items() if not is_vector(value)) == names
