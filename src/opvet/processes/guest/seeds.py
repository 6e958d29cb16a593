"""Give each fork random state of its own, as a fresh interpreter would have."""

from __future__ import annotations

import os
import random
import sys
from typing import Any

from .forking import FRAMEWORKS

_KNOWN = {*FRAMEWORKS, "multiprocessing"}
"""What these draw from the system on import is a global seed or a key, and no test's data."""


class Seeds:
    """Watches a template's imports for the generators that a fresh process seeds anew."""

    def __init__(self) -> None:
        self._state = random.getstate()
        self._made: dict[int, tuple[random.Random, object, str | None]] = {}
        """Each generator that the system seeded, its first state and who imported it."""
        self._drawn_by: list[str] = []
        real_seed, real_draw = self._real = random.Random.seed, os.urandom

        def seed(generator: random.Random, a: Any = None, version: int = 2) -> None:
            real_seed(generator, a, version)
            self._made.pop(id(generator), None)
            if a is None and self._watching:
                self._made[id(generator)] = (
                    generator,
                    random.Random.getstate(generator),
                    _importer(),
                )

        def draw(size: int) -> bytes:
            module = _importer() if self._watching else None
            if module:
                self._drawn_by.append(module)
            return real_draw(size)

        self._watching = True
        _install(seed, draw)

    def doubt(self) -> str | None:
        """Stop watching, and tell if the imports did what `renew` would undo or cannot redo."""
        self._watching = False
        _install(*self._real)
        for key, (generator, state, module) in list(self._made.items()):
            if random.Random.getstate(generator) != state:
                self._drawn_by += [module] if module else []
                del self._made[key]
        if self._drawn_by:
            return f"importing {self._drawn_by[0]} drew random values"
        numpy, torch = sys.modules.get("numpy.random"), sys.modules.get("torch")
        if (
            random.getstate() != self._state
            # numpy.random.seed drops the sequence that came from the system.
            or (numpy and numpy.mtrand._rand._bit_generator._seed_seq is None)
            or (hasattr(torch, "initial_seed") and torch and torch.initial_seed() < 1 << 32)
        ):
            return "importing used or seeded a random generator"
        return None

    def renew(self) -> None:
        # Python itself reseeds `random` after a fork. Devices' generators do not exist yet.
        seed = int.from_bytes(os.urandom(8), "big")
        for generator, _, _ in self._made.values():
            generator.seed()
        if "numpy.random" in sys.modules:
            sys.modules["numpy.random"].seed()
        if hasattr(sys.modules.get("torch"), "default_generator"):
            sys.modules["torch"].default_generator.manual_seed(seed)
        for name in ("paddle.base.core", "paddle.fluid.core"):
            if name in sys.modules:
                sys.modules[name].default_cpu_generator().manual_seed(seed >> 1)
                break


def _install(seed: Any, draw: Any) -> None:
    random.Random.seed = seed  # type: ignore[method-assign]
    os.urandom = random._urandom = draw  # type: ignore[attr-defined]


def _importer() -> str | None:
    """Name the module whose import wants randomness, unless forks may share what it gets."""
    modules = []
    frame: Any = sys._getframe()
    while frame:
        if frame.f_code.co_name == "_get_default_tempdir":  # Its trial file is removed.
            return None
        if frame.f_code.co_name == "<module>":
            modules.append(frame.f_globals.get("__name__", ""))
        frame = frame.f_back
    known = any(name.partition(".")[0] in _KNOWN for name in modules)
    return None if known else next(iter(modules), None)
