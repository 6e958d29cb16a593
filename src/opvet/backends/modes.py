"""Running a kernel and its gradient as one function, as tracers and compilers need."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from opvet.dtypes import DType

Tensor = Any


class NotRun(Exception):
    """The framework would have run something other than what was asked. The text says what."""


class NoKernel(NotRun):
    """The device has no kernel for this dtype, which breaks a claim that it has."""

    def __init__(self, reason: str, kernel: str | None = None) -> None:
        super().__init__(reason)
        self.kernel = kernel


@dataclass(frozen=True)
class Job:
    """One call, on tensors that are already on the device."""

    function: Callable[..., list[Tensor]]
    """Takes the input tensors alone, and lists the outputs."""
    inputs: Sequence[Tensor]
    wanted: tuple[int, ...]
    """The inputs whose gradients are asked for. Empty for a forward pass alone."""
    upstream: Mapping[int, Tensor]
    """By output."""
    variant: str
    signature: Hashable
    """Equal for jobs that differ only in their values."""
    own: bool
    """Whether the kernel is the framework's own. A user's may be impossible to trace."""
    results: Sequence[Sequence[DType]] = ()
    """For each output, the types that it may have."""
    operator: str | None = None
    """The catalogue's name for the kernel, if that is the framework's own."""


@dataclass
class Done:
    outputs: Sequence[Tensor]
    gradients: Sequence[Tensor | None] | None = None
    """One for each wanted input."""
    ran: Collection[str] = ()
    """Evidence, read from what the framework built: operators, kernels, hand-offs."""
    plain: Sequence[Tensor] | None = None
    """The outputs of a call that asks for no gradient, if they are others. Both are judged."""


Built = Callable[[Job], Done]


class Mode(ABC):
    """One way in which a backend runs kernels. Each cell makes its own."""

    edges: int | None = None
    """Where each new shape costs a compilation, how many hard shapes a cell can afford."""
    variants: tuple[str, ...] = ("",)
    """Every case runs in each."""
    backward_only: tuple[str, ...] = ()
    """The variants that change only the gradient, so that a forward pass alone shows nothing."""
    several_inputs_only: tuple[str, ...] = ()
    """The variants that change nothing for a kernel of one input."""
    needs_most_cases = False
    """Whether a pass needs most cases to have run. Not so where NotRun may also mean that a case
    or a variant does not apply."""
    arithmetic: Sequence[str] = ()
    """The named properties that its compiler adds to the backend's."""
    disqualified = ""
    """Set on seeing a fallback that keeps the whole cell from passing, and not just one case."""

    def __init__(self, device: str) -> None:
        self.device = device
        self._built: dict[Hashable, Built | Exception] = {}
        self._together: dict[Hashable, Built] = {}

    @abstractmethod
    def build(self, job: Job) -> Built:
        """Trace or compile for all jobs with this signature.

        Raise NotRun for a fallback, and NoGradient if gradients are wanted and there are none.
        """

    def build_together(self, jobs: Sequence[Job]) -> Mapping[Hashable, Built]:
        """Build several signatures at once, where that is cheaper. Those left out build alone."""
        return {}

    def trace_ahead(self, jobs: Sequence[Job]) -> None:
        """Begin `build_together`, and leave the part that can be shared with other cells."""
        return

    def remarks(self, ran: Collection[str]) -> list[str]:
        """What a pass must say, given the evidence of all the cell's cases."""
        return []

    def model(self, job: Job) -> bytes | None:
        """Where a kernel is not Python to be quoted, the file that a standalone script loads."""
        return None

    def prepare(self, jobs: Callable[[], Sequence[Job]]) -> None:
        if type(self).build_together is not Mode.build_together:
            self._together = {}
            # Building alone will then tell which job raised, and why.
            with suppress(Exception):
                new = [job for job in jobs() if job.signature not in self._built]
                self._together = dict(self.build_together(new))

    def isolate(self, job: Job) -> bool:
        """Have this signature built alone from now on. Tell whether it was not."""
        return self._together.pop(job.signature, None) is not None

    def run(self, job: Job) -> Done:
        built = self._together.get(job.signature) or self._built.get(job.signature)
        if built is None:
            try:
                built = self.build(job)
            except Exception as error:
                built = error
            self._built[job.signature] = built
        if isinstance(built, Exception):
            raise built
        return built(job)
