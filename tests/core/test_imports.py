"""No files import each other in a circle, even inside a function or only for annotations."""

import ast
from graphlib import CycleError, TopologicalSorter
from importlib.util import resolve_name
from pathlib import Path

import pytest

import opvet


def imports_under(root):
    """Each module's imports. Naming a submodule does not count as importing its package."""
    files = {
        ".".join(file.relative_to(root.parent).with_suffix("").parts): file
        for file in root.rglob("*.py")
    }
    graph = {name.removesuffix(".__init__"): set() for name in files}
    for name, file in files.items():
        imported = graph[name.removesuffix(".__init__")]
        for node in ast.walk(ast.parse(file.read_text())):
            if isinstance(node, ast.Import):
                imported.update(alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                base = resolve_name("." * node.level + (node.module or ""), name.rpartition(".")[0])
                parts = (f"{base}.{alias.name}" for alias in node.names)
                imported.update(part if part in graph else base for part in parts)
    return graph


def circle_under(root):
    try:
        TopologicalSorter(imports_under(root)).prepare()
    except CycleError as error:
        return " imports ".join(reversed(error.args[1]))
    return None


def test_the_source_has_no_circle():
    assert circle_under(Path(opvet.__file__).parent) is None


@pytest.mark.parametrize(
    "back",
    [
        "def f():\n    import toy.a",
        "if TYPE_CHECKING:\n    from toy.a import A",
        "from . import a",
        "from toy import VERSION",
    ],
)
def test_a_hidden_circle_is_found(tmp_path, back):
    (root := tmp_path / "toy").mkdir()
    (root / "__init__.py").write_text("from toy import a")
    (root / "a.py").write_text("from toy import b")
    (root / "b.py").write_text("")
    assert circle_under(root) is None
    (root / "b.py").write_text(back)
    assert "toy.a imports toy.b" in circle_under(root)
