"""Everything that a user can say about a check."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, fields
from typing import Any, Self

from opvet.checking.cases.domain import Domain
from opvet.checking.declare.claims import Claims
from opvet.dtypes import BLOCK_FORMATS
from opvet.errors import UsageError, require_known
from opvet.oracle import PROPERTIES

MODES = ("eager", "graph", "decomposed", "compiled")

_LISTS = ("dtypes", "devices", "modes", "arithmetic", "configs", "overwrites")


@dataclass(frozen=True, kw_only=True)
class Options:
    """docs/kernels.md explains each."""

    backend: str | None = None
    name: str | None = None
    dtypes: Sequence[Any] | None = None
    devices: Sequence[Any] | None = None
    modes: Sequence[str] | None = None
    seed: int = 0
    claims: Claims | None = None

    example: Any = None
    inputs: Mapping[str, Any] | None = None
    attributes: Mapping[str, Any] = field(default_factory=dict)
    domain: Domain = field(default_factory=Domain)
    shapes: Sequence[Any] = ()

    gradients: bool | None = None
    order: int = 1
    judge_by: Callable[..., Any] | str | None = None
    overwrites: Sequence[str] = ()
    single_backward: bool = False
    arithmetic: Sequence[str] = ()
    strict: bool = False
    signed_zeros: bool = False
    configs: Sequence[Mapping[str, Any]] = ()
    repeat: int = 1
    seconds: float = 0
    huge: bool = False
    exhaustive: bool = False

    @classmethod
    def parse(cls, given: Mapping[str, Any]) -> Self:
        known = [option.name for option in fields(cls)]
        values = {require_known("option", name, known): value for name, value in given.items()}
        for name in _LISTS:
            if (value := values.get(name)) is not None:
                several = isinstance(value, list | tuple | set | frozenset)
                values[name] = list(value) if several else [value]
        shapes = values.get("shapes")
        if not isinstance(shapes, Mapping | Sequence | None) or isinstance(shapes, str):
            raise UsageError(f"shapes must list shapes, as in [(8, 4096)], not {shapes!r}")
        if isinstance(shapes, Mapping) or (shapes and isinstance(shapes[0], int)):
            values["shapes"] = [shapes]
        return cls(**{name: value for name, value in values.items() if value is not None})

    def __post_init__(self) -> None:
        for name in ("dtypes", "devices", "modes"):
            if getattr(self, name) == []:
                raise UsageError(f"{name} is empty, so there is nothing to check")
        for mode in self.modes or ():
            require_known("mode", mode, MODES)
        for name in self.arithmetic:
            require_known("arithmetic", name, PROPERTIES)
        for name, least in (("seed", 0), ("repeat", 1)):
            if not isinstance(value := getattr(self, name), int) or value < least:
                raise UsageError(f"{name} must be a whole number from {least}, not {value!r}")
        if self.order not in (1, 2):
            raise UsageError(f"order must be 1 or 2, not {self.order!r}")
        if self.order == 2 and self.gradients is False:
            raise UsageError("order=2 judges the gradient's gradient, so leave out gradients=False")
        if not (self.judge_by is None or callable(self.judge_by)):
            require_known("block format", str(self.judge_by), BLOCK_FORMATS)
        if not isinstance(self.domain, Domain):
            raise UsageError(f"domain must be an opvet.Domain, not {self.domain!r}")
        if not isinstance(self.claims, Claims | None):
            raise UsageError(f"claims must come from opvet.read_claims(...), not {self.claims!r}")
        if not all(isinstance(config, Mapping) for config in self.configs):
            raise UsageError("configs must be a list of keyword arguments for the kernel")
