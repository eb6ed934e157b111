"""The tutorials in examples/, each of which checks its own result."""

import runpy
from pathlib import Path

import pytest

TUTORIALS = sorted((Path(__file__).parents[2] / "examples").glob("[0-9][0-9]_*.py"))


@pytest.mark.parametrize("path", TUTORIALS, ids=lambda path: path.stem)
def test_tutorial(device, path, capsys):
    runpy.run_path(str(path))["main"](device)
    assert capsys.readouterr().out.endswith(f"on {device}\n")
