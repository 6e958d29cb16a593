"""Claims as their sources state them."""

from dataclasses import dataclass, field
from typing import NamedTuple

from opvet.support.conditions import ALWAYS, Condition

COMMON = (
    *("float64", "float32", "float16", "bfloat16", "int64", "int32", "int16", "int8", "uint8"),
    *("bool", "complex64", "complex128"),
)
DTYPES = (*COMMON, "uint16", "uint32", "uint64", "float8_e4m3fn", "float8_e5m2", "string")
EVERY = "*"
"""The dtype of a kernel that is registered for all of them."""
ANY = "any"
"""The dtype of a PyTorch kernel, whose registration says only that it takes some."""
PLUG_IN = "privateuseone"
"""PyTorch's name for the device of a plug-in, until the plug-in gives its own."""


class StatedClaim(NamedTuple):
    name: str
    """The operator or kernel, as the source writes it."""
    dtype: str
    place: str
    when: Condition = ALWAYS
    """The #if conditions that the claim depends on, less those that known macros decide."""


class Registration(NamedTuple):
    claim: StatedClaim
    device: str
    framework: str = "paddle"
    strided: bool = False
    """Whether it is for views alone, and so no stand-in for a dense kernel."""
    generic: bool = False
    """Whether it is for every device, and so no sign that this one has been ported to."""
    tree: str = ""
    """The folder or registry that was read whole to find it."""


@dataclass
class OpList:
    """What one chip is said to support."""

    chip: str
    path: str
    device: str | None = None
    backend: str | None = None
    ours: bool = False
    """Whether it is a TOML file, whose names are the catalogue's."""
    named: bool = True
    """Whether the file itself says which chip it is about."""
    claims: list[StatedClaim] = field(default_factory=list)
    shadowed: list[StatedClaim] = field(default_factory=list)
    """Those in a second entry for the same name, which a C++ map drops."""


class Unread(NamedTuple):
    place: str
    cause: str
    name: str = ""
    """The operator, if that much was read."""


@dataclass
class Sources:
    lists: list[OpList] = field(default_factory=list)
    registrations: list[Registration] = field(default_factory=list)
    renames: list[tuple[str, str]] = field(default_factory=list)
    """Legacy operators and their kernels, as the sources declare them."""
    composites: list[str] = field(default_factory=list)
    """PyTorch's operators that are made of others on a device that has no kernel for them."""
    fallbacks: list[Registration] = field(default_factory=list)
    """What a PyTorch device hands to the CPU. The name EVERY stands for all that it lacks."""
    unread: list[Unread] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    def add(self, other: "Sources") -> None:
        for name, items in vars(other).items():
            getattr(self, name).extend(items)


def in_order(dtype: str) -> tuple[int, str]:
    return _POSITIONS.get(dtype, len(DTYPES)), dtype


_POSITIONS = {dtype: position for position, dtype in enumerate(DTYPES)}
