"""Which of the repository's files a path stands for: itself, or the one that it is a copy of."""

import filecmp
import functools
import mmap
import os
import re
import sys
from collections import defaultdict
from contextlib import suppress
from pathlib import Path

from opvet import git

_SYSTEM = re.compile(r"/(usr/)?lib(32|64)?/|/opt/(rocm|intel)|/usr/local/cuda")
_RUNTIME = re.compile(r"lib(c|m|dl|rt|pthread|gomp|stdc\+\+|uuid|cuda|cudart|nvidia-ml)\.so")


class Sources:
    def __init__(self, root: str) -> None:
        self.root = root
        self.paths = {*git.tracked_files(Path(root)), *git.new_files(Path(root))}
        self._by_name: dict[str, list[str]] = defaultdict(list)
        for path in self.paths:
            self._by_name[os.path.basename(path)].append(path)
        self._folders = {part for path in self.paths for part in path.split("/")[:-1]}
        self.behind = functools.cache(self._behind)
        self.counts = functools.cache(_has_counters)
        self.may_have_built = functools.cache(self._may_have_built)

    def tails(self) -> set[str]:
        """Name each file with its folder, by which a tracer knows a copy that may be one."""
        return {"/".join(f"{self.root}/{path}".split("/")[-2:]) for path in self.paths}

    def _behind(self, path: str) -> tuple[str, ...]:
        real = os.path.realpath(path)
        inside = os.path.relpath(real, self.root)
        if path.endswith("/"):
            return () if inside.startswith("../") else (f"{inside}/",)
        if inside in self.paths:
            return (inside,)
        namesakes = self._by_name.get(os.path.basename(real), ())
        return tuple(name for name in namesakes if _are_equal(real, f"{self.root}/{name}"))

    def _may_have_built(self, library: str) -> bool:
        """Tell native code that may come from this repository from other people's."""
        if "/" not in library:
            return not _RUNTIME.match(library)
        packages, found, rest = library.rpartition("-packages/")
        if found:
            top = rest.partition("/")[0]
            return top in self._folders or top in _built_here(f"{packages}-packages")
        standard = f"{sys.base_prefix}/lib/python"
        return not _SYSTEM.match(library) and not library.startswith(standard)


def _are_equal(one: str, other: str) -> bool:
    with suppress(OSError):
        return filecmp.cmp(one, other, shallow=False)
    return False


def _has_counters(path: str) -> bool:
    with (
        suppress(OSError, ValueError),
        open(path, "rb") as stream,
        mmap.mmap(stream.fileno(), 0, prot=mmap.PROT_READ) as content,
    ):
        return content[:4] == b"\x7fELF" and content.find(b".gcda\0") >= 0
    return False


@functools.cache
def _built_here(packages: str) -> set[str]:
    """Name the top folders and modules of the distributions that are no published wheels."""
    tops = set()
    for info in Path(packages).glob("*.dist-info"):
        with suppress(OSError):
            if (info / "direct_url.json").exists() or b"-linux_" in (info / "WHEEL").read_bytes():
                lines = (info / "RECORD").read_text(errors="replace").splitlines()
                tops |= {re.split("[/,]", line)[0] for line in lines}
    return tops
