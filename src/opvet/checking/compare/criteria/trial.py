"""What a criterion is given, and what it may change."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Protocol

import numpy as np

from opvet.checking.compare.assessment import Assessment
from opvet.checking.compare.expected import Expected
from opvet.checking.compare.findings import Finding, Kind
from opvet.dtypes import Array, DType
from opvet.oracle.core.noise import Noise
from opvet.oracle.core.properties import FLUSH
from opvet.oracle.sampled import Part
from opvet.oracle.sampled.imitations import JUMP_GAIN

_MOST_TRIES = 16


class Redraw(Protocol):
    def __call__(self, seeded: bool = False) -> Mapping[Part, Array] | None:
        """Call the kernel again on the same case. None if that fails, or it has no seed to set."""


@dataclass
class Trial:
    """A kernel's tensors for one problem, all of the right shapes and types."""

    expected: Expected
    got: dict[Part, Array]
    dtypes: Mapping[Part, DType]
    subjects: Mapping[Part, str]
    """How messages name each tensor."""
    again: Redraw | None
    measure: bool
    """Whether this is one of the few cases that give the resolution, and so may cost more."""
    notes: dict[str, None]
    """What the cell's result must say. Its cases share these."""
    settled: dict[Part, Assessment] = field(default_factory=dict)
    """The tensors that the error models need not judge."""
    defined: set[Part] = field(default_factory=set)
    """Those that meet their definition, and so were judged whatever the error models leave open."""
    findings: list[Finding] = field(default_factory=list)
    """Those that do not keep the error models from judging a tensor."""

    @property
    def results(self) -> dict[int, Array]:
        return {part.position: each for part, each in self.got.items() if not part.backward}

    def fail(self, part: Part, kind: Kind, summary: str, test: str = "") -> None:
        finding = Finding(kind, part.backward, summary, test, part.position)
        self.settled[part] = Assessment([finding])

    def rearrange(self, changes: Mapping[int, Callable[[Array], Array]]) -> None:
        """Bring some results to the reference's signs or order, with their upstream gradients."""
        for position, change in changes.items():
            self.got[Part(False, position)] = change(self.got[Part(False, position)])
        if (expected := self.expected).problem.differentiable and expected.differentiable:
            upstream = [
                changes[i](each) if i in changes and each is not None else each
                for i, each in enumerate(expected.upstream)
            ]
            problem = replace(expected.problem, given_upstream=upstream)
            self.expected = Expected(expected.rules, problem)

    def operand_error(self, number: int) -> Array:
        """How far rounding takes each element of a free step's operand, in two imitations."""
        expected = self.expected
        want = expected.forward_run.forward.free_steps[number].operand
        arithmetic, errors = expected.rules.arithmetic(expected.rules.has_loose_budget), []
        for seed in range(2):
            try:
                run = expected.reference.imitate(
                    expected.problem.inputs, None, Noise(arithmetic, seed, 1)
                )
                got = run.forward.free_steps[number].operand.reshape(want.shape)
            except Exception:
                # The noise took a step out of its domain, or the reference down another branch.
                return np.full(want.shape, np.inf)
            same = (got == want) | (np.isnan(got) & np.isnan(want))
            errors.append(np.where(same, 0, np.abs(got + 0.0 - want)))
        error = np.maximum(*errors)
        # Two draws may both be small by chance.
        least = np.nan_to_num(np.abs(want), posinf=0) * arithmetic.working.unit * error.any()
        flushed = arithmetic.tiny * (FLUSH in arithmetic.properties)
        return np.asarray(np.maximum(error, least) + flushed)

    def operand_jumps(self, number: int) -> Array:
        """How far the earlier decisions that are in doubt take each element of it."""
        expected = self.expected
        want = expected.forward_run.forward.free_steps[number].operand
        arithmetic, jumps = expected.rules.arithmetic(expected.rules.has_loose_budget), []
        for seed in range(_MOST_TRIES):
            try:
                up, down = (
                    expected.reference.imitate(expected.problem.inputs, None, noise)
                    .forward.free_steps[number]
                    .operand.reshape(want.shape)
                    for noise in (Noise(arithmetic, seed, g) for g in (JUMP_GAIN, -JUMP_GAIN))
                )
            except Exception:
                return np.full(want.shape, np.inf)
            # What is linear in the noise cancels.
            same = (up == want) & (down == want)
            jumps.append(np.where(same, 0, np.abs(up + 0.0 + down - 2 * want)))
        return np.asarray(np.max(jumps, 0))

    def leave_out_everything(self) -> None:
        self.settled = {part: Assessment() for part in self.got}

    def leave_out_gradients(self) -> None:
        self.settled |= {part: Assessment() for part in self.got if part.backward}
