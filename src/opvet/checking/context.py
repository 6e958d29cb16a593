"""What stays the same while a cell runs."""

from dataclasses import dataclass
from functools import cached_property

from opvet.backends.modes import Mode
from opvet.cells import CellId
from opvet.checking.cases.domain import Restriction
from opvet.checking.cases.family import with_crossings
from opvet.checking.cases.production import with_shapes
from opvet.checking.compare.expected import ComparisonRules
from opvet.checking.declare.target import Target
from opvet.dtypes import DTYPES, FLOAT32, DType
from opvet.inputs.specs import CaseSet
from opvet.oracle.core.properties import FAST_EXP, FLUSH, bears_on


@dataclass(frozen=True)
class CellContext:
    """Every stage of the pipeline reads this, and none writes to it."""

    id: CellId
    target: Target
    dtype: DType

    @property
    def device(self) -> str:
        return self.id.device

    @cached_property
    def mode(self) -> Mode | None:
        """The tracer or compiler that makes the calls, unless the checker makes them itself."""
        make = self.target.backend.modes[self.id.mode]
        return make(self.device) if callable(make) else None

    @property
    def compiles(self) -> bool:
        """Whether each new shape costs a compilation."""
        return self.mode is not None and self.mode.edges is not None

    @property
    def is_probe(self) -> bool:
        """Whether the operator has no form in the dtype, so that the kernel can only be tried."""
        return not self.target.operator.has_form(self.dtype)

    @cached_property
    def arithmetic(self) -> list[str]:
        """The properties that the user, the backend and the mode declare."""
        target, of_mode = self.target, self.mode.arithmetic if self.mode else ()
        platform = *target.declared_arithmetic(self.device), *of_mode
        # An integer cell may still cast to a float, and so flush.
        bearing = (name for name in platform if name == FLUSH or bears_on(name, self.dtype))
        return sorted({*target.options.arithmetic, *bearing})

    @cached_property
    def rules(self) -> ComparisonRules:
        target, options = self.target, self.target.options
        # Triton, and so most generated and hand-written kernels, has no other exponential.
        usual = [FAST_EXP] if target.is_user_kernel or self.id.mode == "compiled" else []
        return ComparisonRules(
            target.prepare,
            next(filter(target.operator.has_form, (self.dtype, FLOAT32, *DTYPES.values()))),
            sorted({*self.arithmetic, *usual}),
            target.from_catalogue,
            target.operator.signed_zeros or options.signed_zeros,
            options.strict,
            chance=target.operator.chance,
            judge_by=options.judge_by,
            unseeded=target.unseeded,
        )

    @cached_property
    def restriction(self) -> Restriction:
        return Restriction(self.target.options.domain, self.target.assumed_attributes)

    @cached_property
    def left_out(self) -> set[str]:
        """What the kernel's domain keeps out of the generated cases."""
        return set(self.restriction.left_out) if self.case_set else set()

    @cached_property
    def case_set(self) -> CaseSet:
        """The operator's shapes and values within the kernel's domain, and the user's shapes."""
        target, dtype = self.target, self.rules.dtype
        crossed = target.from_catalogue and self.runs_costly_cases
        cases = with_crossings(target.operator, dtype) if crossed else target.operator.family(dtype)
        cases = self.restriction.apply(cases)
        shapes = target.options.shapes if cases.typical else ()
        return with_shapes(cases, shapes, target.input_names[0])

    @property
    def runs_costly_cases(self) -> bool:
        """A framework's own kernels have met such cases in use, and are too many for them."""
        target = self.target
        leading = target.is_user_kernel and self.dtype is target.leading_dtype
        return (leading or target.options.exhaustive) and not (
            target.operator.chance or target.layer
        )
