"""Patterns that select files."""

import fnmatch
import re
from collections.abc import Iterable


class Patterns:
    """A pattern with a slash names paths from the root, and its * crosses folders, as in lcov.

    One without names a file or a folder anywhere. A folder stands for all that is in it.
    """

    def __init__(self, patterns: Iterable[str], folder: str = "") -> None:
        """The patterns start from `folder`, and match nothing outside it."""
        self.patterns = list(patterns)
        self._folder = folder
        paths: list[str] = []
        names: list[str] = []
        for written in self.patterns:
            pattern = written.strip().replace("\\", "/").rstrip("/")
            if "/" not in pattern:
                names.append("*" if pattern == "." else pattern)
                continue
            pattern = "/" + pattern.removeprefix("./").removeprefix("/")
            forms = {pattern, pattern.replace("/**/", "/"), re.sub(r"^/\*", "*", pattern)}
            paths += [form + end for form in forms for end in ("", "/*")]
        self._path, self._name = (
            re.compile("|".join(map(fnmatch.translate, group)) or "(?!)").match
            for group in (paths, names)
        )

    def match(self, path: str) -> bool:
        if self._folder:
            if not path.startswith(self._folder + "/"):
                return False
            path = path.removeprefix(self._folder)
        return bool(
            self._path("/" + path.removeprefix("/")) or any(map(self._name, path.split("/")))
        )

    def unmatched(self, paths: Iterable[str]) -> list[str]:
        """List the patterns that match none of the paths."""
        paths = list(paths)
        alone = {one: Patterns([one], self._folder) for one in self.patterns}
        return [one for one, pattern in alone.items() if not any(map(pattern.match, paths))]
