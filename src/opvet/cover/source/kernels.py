"""The functions of a Python source that are kernels for a device."""

import ast
import re
from collections.abc import Iterator

MENTION = re.compile(rb"triton|pallas|numba")
"""No source without one of these words has a kernel."""

# Projects re-export these modules under their own packages, so only the end of a name counts.
_MAKES_KERNEL = re.compile(
    r"(?:^|\.)(?:triton(?:\.\w+)*\.jit|numba\.cuda\.jit"
    r"|pallas(?:\.\w+)*\.(?:pallas_call|kernel|core_map))$"
)
_Function = ast.FunctionDef | ast.AsyncFunctionDef


def bodies(tree: ast.Module) -> list[range]:
    """Find the bodies that are handed to Triton, Pallas or Numba's CUDA, by decorator or call."""
    scan = _Scan(tree)
    kernels = {kernel for node in ast.walk(tree) for kernel in scan.kernels_made_by(node)}
    return [range(each.body[0].lineno, (each.end_lineno or 0) + 1) for each in kernels]


class _Scan:
    def __init__(self, tree: ast.Module) -> None:
        self._imports: dict[str, str] = {}
        self._scopes: dict[ast.AST, ast.AST] = {}
        """The function, class or module in which each node lies."""
        self._meanings: dict[tuple[ast.AST, str], list[ast.AST]] = {}
        for node in ast.walk(tree):
            scope = self._scopes.get(node, tree)
            inner = node if isinstance(node, _Function | ast.ClassDef) else scope
            self._scopes.update(dict.fromkeys(ast.iter_child_nodes(node), inner))
            if isinstance(node, ast.Import):
                self._imports |= {each.asname: each.name for each in node.names if each.asname}
            elif isinstance(node, ast.ImportFrom):
                for each in node.names:
                    self._imports[each.asname or each.name] = f"{node.module}.{each.name}"
            elif isinstance(node, _Function):
                self._meanings.setdefault((scope, node.name), []).append(node)
            elif isinstance(node, ast.Assign) and isinstance(name := node.targets[0], ast.Name):
                self._meanings.setdefault((scope, name.id), []).append(node.value)

    def kernels_made_by(self, node: ast.AST) -> Iterator[_Function]:
        if isinstance(node, _Function) and any(map(self._makes_kernel, node.decorator_list)):
            yield node
        elif isinstance(node, ast.Call) and self._makes_kernel(node.func):
            named = [each.value for each in node.keywords if each.arg in ("fn", "kernel", "body")]
            for given in node.args[:1] or named:
                yield from self._functions(given, set())

    def _makes_kernel(self, node: ast.expr) -> bool:
        if isinstance(node, ast.Call):
            return self._makes_kernel(self._partial_of(node) or node.func)
        return bool(_MAKES_KERNEL.search(self._dotted(node)))

    def _dotted(self, node: ast.expr) -> str:
        if isinstance(node, ast.Attribute):
            return f"{self._dotted(node.value)}.{node.attr}"
        return self._imports.get(node.id, node.id) if isinstance(node, ast.Name) else ""

    def _partial_of(self, call: ast.Call) -> ast.expr | None:
        is_partial = self._dotted(call.func).lower().endswith(".partial")
        return call.args[0] if is_partial and call.args else None

    def _functions(self, node: ast.AST, seen: set[ast.AST]) -> Iterator[_Function]:
        """Follow names and partial applications to the definitions that they stand for."""
        if node in seen:
            return
        seen.add(node)
        if isinstance(node, _Function):
            yield node
        elif isinstance(node, ast.Call) and (inner := self._partial_of(node)):
            yield from self._functions(inner, seen)
        elif isinstance(node, ast.Name):
            scope = self._scopes.get(node)
            while scope and (scope, node.id) not in self._meanings:
                scope = self._scopes.get(scope)
            for meaning in self._meanings[scope, node.id] if scope else ():
                yield from self._functions(meaning, seen)
