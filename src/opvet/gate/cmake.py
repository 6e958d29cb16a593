"""The command that configures a CMake project for coverage, whatever its own defaults are."""

import re
import shlex
from dataclasses import dataclass, field

_COMMENT = re.compile(r"#.*")
_BUILD_TYPE = re.compile(r'\bset\s*\(\s*CMAKE_BUILD_TYPE\s+"?(\w+|\$)', re.I)
_STANDARD_TYPES = ("DEBUG", "RELEASE", "RELWITHDEBINFO", "MINSIZEREL")
_OWN_FLAGS = re.compile(r"\b(?:set\s*\(|APPEND)\s*CMAKE_(?:C|CXX|CUDA|HIP)_FLAGS\s", re.I)
_LANGUAGES = re.compile(r"\b(?:project|enable_language)\s*\(([^)]*)\)", re.I)
_BY_SUFFIX = {".cu": "CUDA", ".hip": "HIP"}
# Only the host's code has counters. HIP's device code often does not compile unoptimised.
_FLAGS = {
    "C": "--coverage -O0",
    "CXX": "--coverage -O0",
    "CUDA": "-Xcompiler=--coverage -O0",
    "HIP": "-O2 -Xarch_host --coverage -Xarch_host -O0",
}


@dataclass
class BuildTraits:
    """What a project's files say about its build."""

    languages: set[str] = field(default_factory=lambda: {"C", "CXX"})
    configurations: set[str] = field(default_factory=set)
    """The build types whose flags must be ours too, since CMake puts those last."""

    def see_source(self, suffix: str) -> None:
        if suffix in _BY_SUFFIX:
            self.languages.add(_BY_SUFFIX[suffix])

    def see_script(self, text: str) -> None:
        text = _COMMENT.sub("", text)
        self.languages |= _FLAGS.keys() & " ".join(_LANGUAGES.findall(text)).split()
        for name in _BUILD_TYPE.findall(text):
            # A variable may hold any of them.
            self.configurations.update(_STANDARD_TYPES if name == "$" else [name.upper()])
        if _OWN_FLAGS.search(text):
            self.configurations.add("DEBUG")


def configure(source: str, build: str, traits: BuildTraits) -> list[str]:
    """Give the command in pieces, each of which suits a line."""
    start = "" if source in ("", ".") else f"-S {shlex.quote(source)} "
    pieces = [f"cmake {start}-B {build} -DCMAKE_BUILD_TYPE=Debug"]
    endings = ["", *(f"_{name}" for name in sorted(traits.configurations))]
    for language, flags in _FLAGS.items():
        if language in traits.languages:
            pieces += [f"-DCMAKE_{language}_FLAGS{end}={shlex.quote(flags)}" for end in endings]
    if "CUDA" in traits.languages:
        # CMake links a target of CUDA alone without that language's flags.
        kinds = ("EXE", "SHARED", "MODULE")
        pieces += [f"-DCMAKE_{kind}_LINKER_FLAGS=--coverage" for kind in kinds]
    return pieces
