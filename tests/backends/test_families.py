"""An operator is filed under the same name in ops/ and in every backend's kernels."""

import ast
import runpy
from pathlib import Path
from unittest import mock

import pytest

from opvet import ops

OPS = Path(ops.__file__).parent
FOLDERS = sorted(OPS.parent.glob("backends/*/kernels"))


def operators_of(family):
    with mock.patch("opvet.ops.operator.CATALOGUE", {}) as catalogue:
        runpy.run_path(str(OPS / family))
    return set(catalogue)


def kernels_of(file):
    """Read from the source, so that a framework need not be installed."""
    names = set()
    for node in ast.parse(file.read_text()).body:
        if isinstance(node, ast.FunctionDef):
            names.add(node.name)
        for target in getattr(node, "targets", []):
            names |= {each.id for each in ast.walk(target) if isinstance(each, ast.Name)}
    return {name for name in names if not name.startswith("_")}


@pytest.mark.parametrize("folder", FOLDERS, ids=lambda folder: folder.parent.name)
def test_each_kernel_is_in_the_family_of_its_operator(folder):
    assert not kernels_of(folder / "__init__.py")
    for file in folder.glob("[!_]*.py"):
        assert kernels_of(file), file
        assert kernels_of(file) <= operators_of(file.name), file
