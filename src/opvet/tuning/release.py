"""Which MIOpen is being audited, and how releases differ in the files that they read."""

import re
from pathlib import Path
from typing import NamedTuple, Self

from opvet import files
from opvet.errors import UsageError
from opvet.tuning.names import BUILD, version_of

Version = tuple[int, ...]

TEXT_PERF_DB = (6, 2)
"""From here the perf-db is text, and the search for a near GPU's text files finds nothing."""
LENIENT_LAYOUTS = (7, 0)
"""Inferred from MIOpen's source of 2025 and 2026. Not confirmed on an installation."""
FALLBACK_MENDED = (7, 14)
"""The first release after the search was mended in June 2026. Not confirmed on an installation."""

# How the version of each ROCm release's MIOpen begins, from its tags and change log.
_MIOPEN: dict[Version, Version] = {
    (5, 0): (2, 15),
    (5, 1): (2, 16),
    (5, 2): (2, 17),
    (5, 3): (2, 18),
    (5, 4): (2, 19),
    (5, 5): (2, 19),
    (5, 6): (2, 20),
    (5, 7): (2, 20),
    **{(6, minor): (3, minor) for minor in range(5)},
    (7, 0): (3, 5, 0),
    **{(7, minor): (3, 5, 1) for minor in range(1, 13)},
    (7, 13): (3, 6),
}


class Release(NamedTuple):
    rocm: Version
    """Major and minor; empty if unknown."""
    build: str
    """MIOpen's version as user files spell it, or the start of it; empty if unknown."""

    @classmethod
    def find(cls, rocm: str, build: str, folder: Path) -> Self:
        """Take what the user said or, failing that, what the installation around `folder` says."""
        if not rocm and not build and folder.resolve().match("share/miopen/db"):
            rocm, build = _installed(folder.resolve().parents[2])
        if build and not BUILD.fullmatch(build):
            raise UsageError(
                f'bad MIOpen build "{build}"', "copy it from a user file's name: 3_4_0_037eb6dc4"
            )
        if not rocm:
            return cls(next((r for r in _MIOPEN if _ships(r, build)), ()), build)
        if not (match := re.match(r"(\d+)\.(\d+)", rocm)):
            raise UsageError(f'bad ROCm version "{rocm}"', "write it as 6.2 or 6.2.4")
        return cls((int(match[1]), int(match[2])), build)

    def may_have_written(self, build: str) -> bool:
        """Whether a user file of that build can be this release's own."""
        if self.build:
            return f"{build}_".startswith(f"{self.build.rstrip('_')}_")
        if self.rocm > max(_MIOPEN):
            return version_of(build) >= max(_MIOPEN.values())
        return self.rocm not in _MIOPEN or _ships(self.rocm, build)

    def __str__(self) -> str:
        if self.rocm and not self.build:
            return f"ROCm {self.rocm[0]}.{self.rocm[1]}"
        return f"MIOpen {self.build}".rstrip()


def _ships(rocm: Version, build: str) -> bool:
    return version_of(build)[: len(_MIOPEN[rocm])] == _MIOPEN[rocm]


def _installed(prefix: Path) -> tuple[str, str]:
    rocm, header = (
        files.read_text(path) if path.is_file() else ""
        for path in (prefix / ".info/version", prefix / "include/miopen/version.h")
    )
    pattern = r"#define MIOPEN_VERSION_(?:MAJOR|MINOR|PATCH|TWEAK) +(\S+)"
    return rocm.strip(), "_".join(re.findall(pattern, header))
