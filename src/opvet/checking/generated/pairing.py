"""Which solution answers which problem. Nothing here runs a file or loads a numeric library."""

import os
import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from opvet.errors import UsageError

_SOLUTION = re.compile(r"^[ \t]*(class ModelNew\b|ModelNew *=|from .* import .*\bModelNew\b)", re.M)
_LEVEL = re.compile(r" level (\d+) ")
_SHORT_LEVEL = re.compile(r"^(?! \d).*? l (\d+) (?:$|\d|(?:problem|task|p) )")
"""As in l2_p39, and not in a title such as 39_L2Norm or l1_loss."""
_NUMBER = re.compile(r" (?:problem|task|p) (\d+) ")
_FIRST_NUMBER = re.compile(r"^ (?:(?:level|l) \d+ )?(\d+) ")
_ROLES = {"problem", "reference", "ref", "model", "task", "torch", "pytorch", "original"}
_ROLES |= {"kernel", "solution", "new"}
"""Words that say what a file is, and not of which problem."""
_MOST_LISTED = 3


class Entry(NamedTuple):
    """A solution and its problem, each with the name that the cell's id gives it."""

    problem: Path
    solution: Path
    name: str
    label: str


@dataclass(frozen=True)
class Submission:
    entries: Sequence[Entry]
    notes: Sequence[str]
    constants: Mapping[str, Any]
    """Values for the files' own module-level names, such as `batch_size`."""


def pair(
    problems: Sequence[str], solutions: Sequence[str], constants: Mapping[str, Any]
) -> Submission:
    """Each argument is a file or a folder."""
    if not problems:
        raise UsageError("--kernel needs a problem", "opvet check PROBLEM.py --kernel SOLUTION.py")
    named = {Path(each) for each in problems}
    asked = [path for path in _files(problems) if path in named or _is_problem(path)]
    if not asked:
        raise UsageError(f"no file in {', '.join(problems)} defines Model and get_inputs")
    for path in filter(_is_solution, asked):
        hint = "the answers must come from a file that holds no solution"
        raise UsageError(f"{path} is given as a problem, but has a ModelNew", hint)
    alone = asked[0] if named == {asked[0]} else None
    # A lone problem's neighbours show which solutions in a folder are meant for another.
    beside = filter(_is_problem, alone.parent.glob("*.py")) if alone else ()
    known = [_Names(path) for path in dict.fromkeys([*asked, *beside])]
    pairs, elsewhere, others = [], [], []
    for path in _files(solutions):
        given = path in map(Path, solutions)
        if not given and _is_problem(path):
            continue
        names = _Names(path)
        found = [alone] if alone and given else names.problems_among(known)
        # A file that is named for a problem gets a result even if it is empty.
        namesake = names.is_numbered or any(
            _without_role(_words(path.stem)) == p.title for p in known
        )
        if not (given or _is_solution(path) or (found and namesake)):
            others.append(path)
            continue
        if alone and not (found or names.is_numbered):
            found = [alone]
        if len(found) > 1:
            hint = "put its level in its name, or name one problem"
            raise UsageError(f"{path} may answer any of {_listed(found)}", hint)
        if found and found[0] in asked:
            pairs.append((found[0], path))
        elif found or names.is_numbered:
            elsewhere.append(path)
        else:
            hint = f"put its problem's name in its own, as in {asked[0].stem}_kernel.py"
            raise UsageError(f"{path} is named after none of the problems", hint)
    if not pairs:
        raise UsageError(f"no solution in {', '.join(solutions)} is for {', '.join(problems)}")
    answered = {problem for problem, _ in pairs}
    notes = {
        "problems with no solution": [path for path in asked if path not in answered],
        "solutions to other problems": elsewhere,
        "files with no ModelNew": others,
    }
    titles, labels = _distinct(answered), _distinct(path for _, path in pairs)
    pairs.sort(key=lambda each: asked.index(each[0]))
    return Submission(
        [Entry(problem, path, titles[problem], labels[path]) for problem, path in pairs],
        [f"left out {what} ({len(x)}): {_listed(x)}" for what, x in notes.items() if x],
        constants,
    )


class _Names:
    """What the name of a file, and those of the folders above it, say of its problem."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._parts = [_words(part) for part in (path.stem, *_folders(path))]
        level = _first(_LEVEL, self._parts[:4])
        self._level = _first(_SHORT_LEVEL, self._parts[:4]) if level is None else level
        stated = _first(_NUMBER, self._parts[:3])
        self._number = _first(_FIRST_NUMBER, self._parts[:2]) if stated is None else stated
        self.is_numbered = stated is not None or _first(_FIRST_NUMBER, self._parts[:1]) is not None
        self.title = next(filter(None, map(_without_role, self._parts)), None)

    def problems_among(self, problems: Sequence["_Names"]) -> list[Path]:
        """Those with the longest title that its path holds or, failing that, with its number."""
        if self._level is not None:
            problems = [each for each in problems if each._level in (None, self._level)]
        if _first(_NUMBER, self._parts[:1]) is None:
            for part in self._parts[:3]:
                titles = {p.path: len(p.title) for p in problems if p.title and p.title in part}
                if titles:
                    return [path for path, size in titles.items() if size == max(titles.values())]
        return [p.path for p in problems if p._number is not None and p._number == self._number]


def _folders(path: Path) -> list[str]:
    return [folder.name for folder in Path(os.path.abspath(path)).parents]


def _words(name: str) -> str:
    """As in " level 1 problem 23 ", so that only whole words are found in it."""
    # The p of opt-1p3b is a decimal point, and that of l1p3 is not.
    name = re.sub(r"(?<![l\d])(\d+)p(?=\d)", r"\1.", name.lower())
    words = re.findall(r"[^\W\d_]+|\d+", name)
    return f" {' '.join(word.lstrip('0') or '0' for word in words)} "


def _without_role(words: str) -> str:
    kept = words.split()
    while kept and kept[-1] in _ROLES:
        kept.pop()
    return f" {' '.join(kept)} " if kept else ""


def _first(pattern: re.Pattern[str], parts: Iterable[str]) -> int | None:
    return next((int(found[1]) for part in parts if (found := pattern.search(part))), None)


def _files(arguments: Sequence[str]) -> list[Path]:
    found: dict[str, Path] = {}
    for path in map(Path, arguments):
        if not path.exists():
            raise UsageError(f"{path}: no such file or folder")
        inside = (
            each
            for each in path.rglob("*.py")
            if each.is_file() and not any(p.startswith(".") for p in each.relative_to(path).parts)
        )
        for each in sorted(inside, key=_in_natural_order) if path.is_dir() else [path]:
            found.setdefault(os.path.abspath(each), each)
    return list(found.values())


def _in_natural_order(path: Path) -> str:
    return re.sub(r"\d+", lambda number: number[0].zfill(9), str(path))


def _text(path: Path) -> str:
    try:
        return path.read_text("utf-8-sig", "replace")
    except OSError as error:
        raise UsageError(f"{path}: {error.strerror}") from error


def _is_solution(path: Path) -> bool:
    return bool(_SOLUTION.search(_text(path)))


def _is_problem(path: Path) -> bool:
    """A solution often carries a copy of its problem."""
    text = _text(path) if path.is_file() else ""
    parts = (r"(?m)^(class Model\b|Model *=)", r"(?m)^(def )?get_inputs\b")
    return all(re.search(part, text) for part in parts) and not _SOLUTION.search(text)


def _distinct(paths: Iterable[Path]) -> dict[Path, str]:
    """Name each file by its stem, and by as many folders as tell it from the others."""
    parts = {path: [path.stem, *_folders(path)] for path in paths}
    depth = dict.fromkeys(parts, 1)
    while True:
        names = {
            path: re.sub(r"[\s:@]", "_", ".".join(reversed(parts[path][: depth[path]])))
            for path in parts
        }
        counts = Counter(names.values())
        if not (clashing := [path for path in parts if counts[names[path]] > 1]):
            return names
        for path in clashing:
            depth[path] += 1
            if depth[path] > len(parts[path]):
                raise UsageError(f"{path} is named too much like another file")


def _listed(paths: Sequence[Path]) -> str:
    return ", ".join(map(str, paths[:_MOST_LISTED])) + ", ..." * (len(paths) > _MOST_LISTED)
