"""Turning a family's case set into seeded cases that cover values, layouts and call sequences."""

import zlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from opvet.checking.cases.case import UPSTREAM, Case, Problem, Role, Scenario, make_problem
from opvet.checking.cases.layouts import EXPANDED, OFFSET, REVERSED, STRIDED
from opvet.dtypes import DTYPES, DType
from opvet.inputs.axes import Shape
from opvet.inputs.patterns import is_finite
from opvet.inputs.specs import CallSpec, CaseSet, ValuePlan
from opvet.ops import Operator

_MOST_ALONE = 8


def _possible(spec: CallSpec) -> bool:
    """No position lies in an empty dimension."""
    return all(
        spec.sizes[tensor.index] or 0 in tensor.shape for tensor in spec.tensors if tensor.index
    )


def _kept_dense(case: Case) -> Case:
    tensors = case.problem.spec.tensors
    if not case.layouts or not any(tensor.dense for tensor in tensors):
        return case
    layouts = {
        position: OFFSET if position != UPSTREAM and tensors[position].dense else layout
        for position, layout in case.layouts.items()
    }
    return replace(case, layouts=layouts)


def _names_a_dtype(spec: CallSpec) -> bool:
    return any(isinstance(value, DType) for value in spec.attributes.values())


@dataclass
class Planner:
    """A covering design: every spec, value plan and layout occurs, but not every combination."""

    operator: Operator
    case_set: CaseSet
    dtype: DType
    seed: int
    leading: bool
    """Faults in shapes and layouts rarely depend on the dtype, so one dtype gets more cases."""
    neighbour: DType | None
    """Another dtype that the kernel takes."""
    contiguous: bool
    reverses: bool
    gradients: bool
    direct: bool = True
    """Whether the checker makes the calls itself, and so can probe what lies between them."""
    strided: bool = True
    edges: int | None = None
    """How many hard shapes to draw, if each costs a compilation."""
    brief: bool = False
    """Whether another dtype draws those, so that this one draws a single shape."""
    costly: bool = False
    single_backward: bool = False
    example_strides: Mapping[int, Shape] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self._label = zlib.crc32(f"{self.operator.name}/{self.dtype.name}".encode())
        self._rng = np.random.default_rng([self.seed, self._label])
        self._turn = list(DTYPES).index(self.dtype.name) + self.seed
        self._all_layouts = [*STRIDED, OFFSET, *[REVERSED] * self.reverses]
        self._layouts = [OFFSET] if self.contiguous else self._all_layouts
        case_set = self.case_set
        specs = (*case_set.typical, *case_set.edges, *case_set.long, *case_set.vast)
        specs += (*case_set.crossed, *case_set.costly, *filter(None, [case_set.example]))
        self._numbers = {id(spec): number for number, spec in enumerate(specs)}

    def cases(self) -> Iterator[Case]:
        """Cases that share a problem follow each other, so that they share its answer too."""
        case_set = self.case_set
        if example := case_set.example:
            problem = self._problem(example, case_set.plans[0])
            yield Case(problem, self.example_strides if self.strided else {})
        yield from map(_kept_dense, self._all_cases() if self.direct else self._cases_for_a_mode())
        crossed = [*case_set.crossed, *(case_set.costly if self.costly else ())]
        # Where each shape costs a compilation, a cell can afford only the first few.
        for spec in crossed if self.edges is None else crossed[: 2 * self.costly]:
            yield Case(self._problem(spec, spec.plan or case_set.plans[0]))

    def _all_cases(self) -> Iterator[Case]:
        case_set = self.case_set
        typical = case_set.typical if self.leading else case_set.typical[:1]
        for spec in typical:
            yield from self._values(spec)
        for number, spec in enumerate(filter(_possible, case_set.edges), self._turn):
            # The two half types share the edges between them, as they mostly share their code.
            if self.leading or spec.plan or not self.dtype.inexact or number % 2:
                problem = self._problem(spec, spec.plan or self._for_an_edge(number))
                if self.leading or spec.plan or number % 4 < 2:
                    yield Case(problem)
                if self.leading or not (spec.plan or number % 4 < 2):
                    yield Case(problem, self._mixed(problem))
        for spec in typical:
            yield from self._arrangements(spec, singly=self.leading and spec is typical[0])
        for spec in case_set.typical[:1]:
            yield from self._scenarios(spec)
        for spec in [*case_set.long, *(case_set.vast if self.leading else ())]:
            yield Case(self._problem(spec, spec.plan or case_set.plans[0]))
        # Block sums that are added in a half type stall only on very long rows.
        for spec in case_set.vast[:1] if self.dtype.half and not self.leading else ():
            yield Case(self._problem(spec, replace(spec.plan or case_set.plans[0], upstream=None)))

    def _cases_for_a_mode(self) -> Iterator[Case]:
        """Few shapes, with many values through each."""
        case_set, few = self.case_set, self.edges is not None
        for spec in case_set.typical[: 1 if few else None]:
            yield from (case for case in self._values(spec) if not case.layouts)
        edges = list(enumerate(filter(_possible, case_set.edges), self._turn))
        count, long = self._affordable()
        # A cast to another type is another kernel, which no other shape stands for.
        casts = {i for i, (_, spec) in enumerate(edges) if _names_a_dtype(spec)}
        for position in sorted(casts.union(self._rng.permutation(len(edges))[:count])):
            number, spec = edges[position]
            plans = case_set.edge_plans if few else ()
            for plan in [spec.plan] if spec.plan else plans or [self._for_an_edge(number)]:
                yield Case(self._problem(spec, plan))
        if self.strided and not (self.brief and few):
            problem = self._problem(case_set.typical[-1], case_set.plans[0])
            yield Case(problem, self._mixed(problem))
        for spec in long:
            yield Case(self._problem(spec, spec.plan or case_set.plans[0]))

    def _affordable(self) -> tuple[int | None, Sequence[CallSpec]]:
        """How many of the hard shapes a mode draws, and which long ones it runs."""
        long = self.case_set.long
        if self.edges is None:
            return None, long
        long = [long[self._turn % len(long)]] if long else []
        if not self.brief:
            return self.edges, long
        # What a half type adds is a narrow accumulator, which only a long row shows.
        return (0, long) if self.dtype.half and long else (1, [])

    def _problem(
        self, spec: CallSpec, plan: ValuePlan, dtype: DType | None = None, draw: int = 0
    ) -> Problem:
        """The values depend on nothing else in the plan, so all backends and modes share them."""
        aimed = f"/{plan.targets}/{plan.meeting}" * bool(plan.targets)
        patterns = zlib.crc32(f"{plan.first}/{plan.others}/{plan.upstream}{aimed}".encode())
        rng = np.random.default_rng(
            [self.seed, self._label, self._numbers[id(spec)], patterns, draw]
        )
        plan = plan if self.gradients else replace(plan, upstream=None)
        problem = make_problem(spec, plan, dtype or self.dtype, rng, self._role(spec, plan))
        if self.operator.repair and not self.dtype.inexact:
            inputs = list(map(np.asarray, self.operator.repair(*problem.inputs)))
            return replace(problem, inputs=inputs)
        return problem

    def _role(self, spec: CallSpec, plan: ValuePlan) -> Role:
        if all(tensor.fixed is not None for tensor in spec.tensors):
            return Role.GIVEN
        if spec.maker:
            return Role.ORDINARY
        usual = self.case_set.plans[0]
        ordinary = all(plan.pattern(position) == usual.pattern(position) for position in (0, 1))
        return (
            Role.ORDINARY
            if ordinary and is_finite(plan.upstream) and not plan.meeting
            else Role.HARD
        )

    def _for_an_edge(self, number: int) -> ValuePlan:
        choices = self.case_set.edge_plans or self.case_set.plans[:1]
        return choices[zlib.crc32(str(number).encode()) % len(choices)]

    def _pick(self, position: int) -> str:
        # Autograd hands over any layout, whatever the kernel's caller does.
        choices = self._all_layouts if position == UPSTREAM else self._layouts
        return choices[int(self._rng.integers(len(choices)))]

    def _mixed(self, problem: Problem) -> dict[int, str]:
        return {position: self._pick(position) for position in self._tensors(problem)}

    def _tensors(self, problem: Problem) -> list[int]:
        return [*range(len(problem.inputs)), *([UPSTREAM] if problem.differentiable else [])]

    def _values(self, spec: CallSpec) -> Iterator[Case]:
        for plan in self.case_set.plans:
            spoiled = not is_finite(plan.first, plan.others, plan.meeting)
            if self.dtype.kind == "c" and (spoiled or not is_finite(plan.upstream)):
                continue
            problem = self._problem(spec, plan)
            yield Case(problem, measured=True)
            if spoiled and not self.contiguous:
                # Special values must meet the scalar path as well as the vector one.
                yield Case(problem, dict.fromkeys(range(len(spec.tensors)), "stepped"))

    def _arrangements(self, spec: CallSpec, singly: bool) -> Iterator[Case]:
        plan = self.case_set.plans[0]
        problem = self._problem(spec, plan)
        tensors = self._tensors(problem)
        for layout in self._layouts:
            yield Case(problem, dict.fromkeys(tensors, layout))
        # A kernel may look at one tensor's layout and assume it of the others.
        for position in tensors if len(tensors) > 1 else ():
            choices = self._all_layouts if position == UPSTREAM else self._layouts
            dense = position != UPSTREAM and problem.spec.tensors[position].dense
            for layout in () if dense else choices if singly else [self._pick(position)]:
                yield Case(problem, {position: layout})
        alone = problem.differentiable if len(problem.differentiable) > 1 else ()
        # A network has hundreds of parameters, which mostly share their code.
        for position in alone[:_MOST_ALONE] + alone[_MOST_ALONE:][-_MOST_ALONE:]:
            yield Case(problem, only=position)
        if problem.differentiable:
            # What `result.sum().backward()` passes.
            yield Case(replace(problem, upstream="uniform", role=Role.HARD), {UPSTREAM: EXPANDED})
        if not self.contiguous:
            yield self._expanded(problem)

    def _expanded(self, problem: Problem) -> Case:
        tensors = problem.spec.tensors
        free = [
            i
            for i, s in enumerate(tensors)
            if s.shape
            and not (s.may_change or s.dense or s.structure)
            and s.fixed is None
            and not problem.spec.maker
        ]
        inputs = [
            np.broadcast_to(values[:1], values.shape).copy() if i in free else values
            for i, values in enumerate(problem.inputs)
        ]
        return Case(replace(problem, inputs=inputs, role=Role.HARD), dict.fromkeys(free, EXPANDED))

    def _scenarios(self, spec: CallSpec) -> Iterator[Case]:
        plan = self.case_set.plans[0]
        problem, other = self._problem(spec, plan, draw=1), self._problem(spec, plan, draw=2)
        for scenario in (Scenario.INTERLEAVED, Scenario.REFILLED, Scenario.SECOND_BACKWARD):
            # A written input would carry the first call's autograd history into the second.
            if scenario is Scenario.REFILLED and any(tensor.written for tensor in spec.tensors):
                continue
            twice = problem.differentiable and not self.single_backward
            if twice or scenario is not Scenario.SECOND_BACKWARD:
                yield Case(problem, scenario=scenario, other=other)
        if self.neighbour:
            other = self._problem(spec, plan, self.neighbour, draw=3)
            yield Case(problem, scenario=Scenario.AFTER_OTHER_DTYPE, other=other)
