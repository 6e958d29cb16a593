"""A reference and a kernel as plain functions, with any module's state made into further inputs."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from typing import Any


@dataclass
class Pair:
    reference: Callable[..., Any]
    kernel: Callable[..., Any]
    state: dict[str, Any] = field(default_factory=dict)
    """Parameters and buffers. Both functions take these after the other arguments."""
    constant_state: Sequence[str] = ()
    """The buffers that keep the module's values."""
    held_sizes: Collection[int] = ()
    """The integers that a kernel's module holds and uses, so that such sizes must stay."""
    note: str = ""
