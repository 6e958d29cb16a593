"""A source file cut into what runs when a function is called, and the rest."""

import ast
import re
import warnings
from collections import defaultdict
from dataclasses import dataclass, field

from opvet.cover.source import cpp, kernels

_Definition = ast.FunctionDef | ast.AsyncFunctionDef
_INERT = re.compile(
    r"(\w+\.)*(property|setter|getter|deleter|(cached_|abstract)property|(static|class|abstract)"
    r"method|(async)?contextmanager|wraps|overload|override|final|fixture|(lru_)?cache)"
)
"""Decorators that neither compile a function nor read its docstring."""
_FOR_TESTS = re.compile(
    r"(\w+\.)*(mark\.\w+|parametrize|skip\w*|expectedFailure|patch(\.\w+)?|given|settings|example)"
)


@dataclass
class Outline:
    frame: str = ""
    """All that takes effect without a call: at import, at compile time or before main."""
    bodies: dict[str, str] = field(default_factory=lambda: defaultdict(str))
    docstrings: dict[str, str] = field(default_factory=lambda: defaultdict(str))
    tests: set[str] = field(default_factory=set)
    """Definitions of tests. All of each is in its body, so it may come and go."""
    owners: dict[int, str] = field(default_factory=dict)
    """The innermost function of each line."""
    lines: dict[str, set[int]] = field(default_factory=lambda: defaultdict(set))
    """The lines at which a map may have each function."""
    suspect: set[str] = field(default_factory=set)
    """Functions that may be in use even if no test was seen to run them."""
    private: dict[str, str] = field(default_factory=lambda: defaultdict(str))
    """The heads of C++'s static functions, by name. They are not in the frame."""
    words: set[str] = field(default_factory=set)

    def has_frame_of(self, other: "Outline") -> bool:
        """A static function may come or go, if the version without it never uses its name."""
        return self.frame == other.frame and all(
            one.private[name] == two.private.get(name) or name not in two.words
            for one, two in ((self, other), (other, self))
            for name in one.private
        )


def of_python(source: bytes, holds_tests: bool) -> Outline:
    """Raises SyntaxError or ValueError."""
    with warnings.catch_warnings(action="ignore"):
        tree = ast.parse(source)
        # A stray `await` or `continue` parses, and yet stops the whole module from loading.
        compile(tree, "", "exec", dont_inherit=True)
    device = (
        {lines.start for lines in kernels.bodies(tree)} if kernels.MENTION.search(source) else ()
    )
    outline = Outline()

    def cut(node: ast.AST, scope: str, at_top: bool) -> None:
        """Move the bodies of the functions below a node into the outline."""
        for child in list(ast.iter_child_nodes(node)):
            if not isinstance(child, _Definition | ast.ClassDef):
                if not isinstance(child, ast.expr):
                    cut(child, scope, False)
                continue
            name = f"{scope}.{child.name}"
            is_test = at_top and holds_tests and _is_test(child)
            if isinstance(child, ast.ClassDef):
                cut(child, name, at_top)
                if is_test and _is_bare(child):
                    take(child, name, header_only=True)
                    outline.bodies[name] += ast.dump(child)
                else:
                    continue
            elif child.body[0].lineno in device:
                continue
            else:
                function(child, name, is_test)
            if is_test:
                outline.tests.add(name)
                node.body.remove(child)  # type: ignore[attr-defined]

    def take(node: _Definition | ast.ClassDef, name: str, header_only: bool = False) -> None:
        first = min(each.lineno for each in (node, *node.decorator_list))
        lines = range(first, (node.lineno if header_only else node.end_lineno or 0) + 1)
        outline.owners |= dict.fromkeys(lines, name)

    def function(node: _Definition, name: str, is_test: bool) -> None:
        take(node, name)
        inert = is_test or all(_INERT.fullmatch(_callee(each)) for each in node.decorator_list)
        outline.suspect |= set() if inert else {name}
        cut(node, name, False)
        docstring = node.body[:1] if ast.get_docstring(node, clean=False) is not None else []
        body = node.body[len(docstring) :]
        outline.docstrings[name] += "".join(map(ast.dump, docstring))
        outline.bodies[name] += ast.dump(node) if is_test else "".join(map(ast.dump, body))
        # Whether it is a generator matters even to a caller that never starts it.
        parts = (part for statement in body for part in ast.walk(statement))
        yields = any(isinstance(part, ast.Yield | ast.YieldFrom) for part in parts)
        node.body = [*docstring * (not inert), *[ast.Pass()] * yields]

    cut(tree, "", True)
    outline.frame = ast.dump(tree)
    for line, name in outline.owners.items():
        outline.lines[name].add(line)
    for name in outline.tests:  # A class's marks apply to all of its methods.
        for inner in [other for other in outline.lines if other.startswith(f"{name}.")]:
            outline.lines[name] |= outline.lines[inner]
    return outline


def _callee(decorator: ast.expr) -> str:
    return ast.unparse(decorator.func if isinstance(decorator, ast.Call) else decorator)


def _is_test(node: _Definition | ast.ClassDef) -> bool:
    prefix = "Test" if isinstance(node, ast.ClassDef) else "test"
    marks = (_FOR_TESTS.fullmatch(_callee(each)) for each in node.decorator_list)
    return node.name.startswith(prefix) and all(marks)


def _is_bare(node: ast.ClassDef) -> bool:
    """Tell whether a class, its tests taken out, holds nothing that another could rely on."""
    bases = (re.fullmatch(r"object|(unittest\.)?TestCase", ast.unparse(b)) for b in node.bases)
    rest = node.body[ast.get_docstring(node) is not None :] if node.body else []
    return all(bases) and not node.keywords and all(isinstance(s, ast.Pass) for s in rest)


_GTEST = re.compile(rb"\s*(?:TEST|TEST_F|TEST_P|TYPED_TEST)\s*\([\w\s,]*\)\s*")
# Headers look for some names by themselves, and an attribute may make a function run unasked.
_STATIC = re.compile(
    rb"static\s[\w\s*&:<>,]*?\b(?!swap|begin|end|PrintTo)([a-zA-Z]\w*)\s*\([^()]*\)\s*"
)
_NO_CALL = re.compile(rb"(?i)always_?inline|force_?inline")
_FOR_DEVICE = re.compile(rb"__device__|__global__|_LAMBDA\b|\bsycl::")
_KNOWS_ITS_LINE = re.compile(rb"__LINE__|source_location")


def of_cpp(source: bytes, every_function: bool = False) -> Outline:
    """Unless `every_function`, those that work without a counted call stay in the frame."""
    # Blanks of the same length keep every offset and every line in its place.
    text = cpp.NOT_CODE.sub(lambda m: _blank(m[0]) if m[0][:1] == b"/" else m[0], source)
    code = cpp.NOT_CODE.sub(lambda m: _blank(m[0], b'""' * (m[0][0] in b"\"'")), source)
    outline, frame, position = Outline(), [], 0
    for function in cpp.Outline(code).functions:
        start, brace, end = function.offsets
        start = brace - len(code[start:brace].lstrip())
        head, body = text[start:brace], text[brace:end]
        uncounted = function.device or function.compile_time or _NO_CALL.search(head)
        if not every_function and (uncounted or _FOR_DEVICE.search(body) or _directives(body)):
            continue
        name, is_test = _plain(head), bool(_GTEST.fullmatch(head))
        if static := not re.search(rb"\b[A-Z_]{2,}\s|operator", head) and _STATIC.fullmatch(head):
            outline.private[static[1].decode()] += name
        frame.append(text[position : start if is_test or static else brace])
        position = end
        place = str(function.lines.start) if _KNOWS_ITS_LINE.search(body) else ""
        outline.bodies[name] += _plain(body) + place
        outline.tests |= {name} if is_test else set()
        # gcov may give the line of the return type, above the name.
        first = code.count(b"\n", 0, start) + 1
        outline.lines[name].update(range(first, function.lines.stop))
        outline.owners |= dict.fromkeys(function.lines, name)
    outline.frame = _plain(b"".join([*frame, text[position:]]))
    outline.words = set(re.findall(r"\w+", text.decode("latin-1")))
    return outline


def _directives(body: bytes) -> list[re.Match[bytes]]:
    """Find those that take effect beyond the function."""
    found = cpp.NOT_CODE.finditer(body)
    return [each for each in found if re.match(rb"#\s*(define|undef|include|line)", each[0])]


def _blank(text: bytes, start: bytes = b"") -> bytes:
    blank = re.sub(rb"[^\n]", b" ", text)
    return start + blank[len(start) :] if b"\n" not in blank[: len(start)] else blank


def _plain(text: bytes) -> str:
    """Drop the layout, other than within literals and directives."""
    pieces, position = [], 0
    for kept in cpp.NOT_CODE.finditer(text):
        pieces += [*text[position : kept.start()].split(), kept[0] + b"\n"]
        position = kept.end()
    return b" ".join([*pieces, *text[position:].split()]).decode("latin-1")
