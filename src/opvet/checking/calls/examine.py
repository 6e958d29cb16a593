"""One call's results, held to the right answer by the checker's own judge."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import torch

from opvet import backends
from opvet.checking.calls import pieces
from opvet.checking.calls.formulas import NoFormula
from opvet.checking.calls.operators import falls_back
from opvet.checking.calls.pieces import Piece, Screened
from opvet.checking.calls.template import Template
from opvet.checking.calls.truth import Absent, ByRules, function_for
from opvet.checking.cases.case import Case, Problem, Role
from opvet.checking.compare.answer import Answer, findings_of
from opvet.checking.compare.expected import ComparisonRules, Expected
from opvet.checking.compare.findings import Finding, describe_error
from opvet.checking.compare.judge import Judge
from opvet.checking.declare.arguments import main_dtype
from opvet.checking.engine.likely_cause import Failures, LikelyCause
from opvet.checking.execute.outcome import WHOLE, HostTensor, KernelRun, Ran
from opvet.dtypes import FLOAT32, Array, DType
from opvet.inputs.specs import CallSpec, TensorSpec
from opvet.oracle import Demands, NoRadius, Reference, arithmetic_for
from opvet.oracle.core.noise import Noise
from opvet.oracle.core.properties import FAST_EXP, FLUSH, bears_on
from opvet.oracle.frontends.aten import TorchReference

LARGEST = 1 << 26
"""The most elements of a call that cannot be cut."""
_ITS_OWN = "there is no reference but its own CPU kernel, with which it agrees in float64"


@dataclass(frozen=True)
class Standard:
    """What calls are held to."""

    arithmetic: Sequence[str] = ()
    strict: bool = False
    role: Role = Role.GIVEN
    measures: bool = False
    """Whether to work out how small an error would have been seen."""

    def properties(self, family: str | None, device: str, dtype: DType) -> list[str]:
        platform = backends.load("torch").arithmetic(family, device)
        bearing = (name for name in platform if name == FLUSH or bears_on(name, dtype))
        return sorted({*self.arithmetic, *bearing, FAST_EXP})


@dataclass
class Verdict:
    findings: list[Finding] = field(default_factory=list)
    doubt: str = ""
    """Why a call with no finding has not passed."""
    resolution: float | None = None
    settled: bool = True
    """False if other values may show more, as where the right answer is all zeros."""
    share: float = 1.0
    """Of the results' elements that were compared."""
    cause: Callable[[], LikelyCause | None] = lambda: None
    culprit: Piece | None = None
    """The call that the findings are about: of a call on lists, that on one of their tensors."""

    def add(self, other: "Verdict") -> None:
        if other.findings and not self.findings:
            self.findings, self.cause, self.culprit = other.findings, other.cause, other.culprit
        self.doubt = self.doubt or other.doubt
        self.settled = (self.settled or other.settled) and not self.doubt
        known = [each for each in (self.resolution, other.resolution) if each is not None]
        self.resolution = max(known, default=None)


def computing_dtype(tensors: Sequence[tuple[DType, int]]) -> DType:
    """From each tensor's type and rank. Beside others, a 0-d tensor counts as a number."""
    real = any(dtype.inexact and rank for dtype, rank in tensors)
    return main_dtype([dtype for dtype, rank in tensors if rank or not real])


def problem_of(inputs: Sequence[Array], dtypes: Sequence[DType], role: Role) -> Problem:
    if not inputs:
        # The oracle takes its arithmetic from the first input.
        inputs, dtypes = [np.ones((), np.float32)], [FLOAT32]
    tensors = (TensorSpec(v.shape, (None,) * v.ndim, gradient=False, maskable=True) for v in inputs)
    return Problem(CallSpec(tuple(tensors)), inputs, dtypes, None, 0, role)


def weigh(answer: Answer, got: Sequence[HostTensor], own: bool, measures: bool) -> Verdict:
    case, judge = Case(answer.problem), Judge((), None, own, measures)
    findings = findings_of(judge, case, answer, run := KernelRun(Ran(dict(enumerate(got)))))
    if findings := findings or [finding for _, finding, _ in judge.truncations()]:
        failures = Failures(answer.rules, judge)
        if isinstance(answer, Expected):
            failures.add(case, answer.results, {WHOLE: answer}, run, findings)
        kinds = dict.fromkeys(each.name for each in findings)
        return Verdict(findings, cause=lambda: failures.likely_cause(kinds))
    if judge.blindness():
        return Verdict(
            doubt="rounding or ties leave a result so open that zeros would pass", settled=False
        )
    if judge.forward.undecided and not judge.forward.judged:
        return Verdict(doubt="the reference decides no element", settled=False)
    seen = [each.resolution for each in judge.forward.sharpness.values()]
    return Verdict(
        resolution=max((each for each in seen if each is not None), default=None),
        settled=any(each.value.any() for each in answer.outputs),
    )


def examine(
    template: Template,
    inputs: Sequence[Array],
    dtypes: Sequence[DType],
    results: Sequence[HostTensor | None],
    standard: Standard,
) -> Verdict:
    """`results` are as `Template.results` lists them. It raises nothing for any call."""
    got = {i: each for i, each in enumerate(results) if each and each.dtype}
    values = {i: each.pieces[WHOLE] for i, each in got.items()}
    types = {i: each.dtype for i, each in got.items() if each.dtype}
    call = Piece(template, inputs, dtypes, values, types, len(results))
    if not got or not any(each.size for each in values.values()):
        return Verdict(doubt="its results have no element that can be read")
    try:
        with np.errstate(all="ignore"):
            try:
                return _Examination(call, standard, by_rules=True).verdict()
            except NoRadius:
                return _Examination(call, standard, by_rules=False).verdict()
    except NoFormula as reason:
        return Verdict(doubt=str(reason))
    except Exception as error:
        return Verdict(doubt=f"the reference raises {describe_error(error)}")


class _Examination:
    """With no rules to follow, the CPU's kernel in float64 is the reference. That can pass a
    device's kernel, but can only fail the CPU's own."""

    def __init__(self, call: Piece, standard: Standard, by_rules: bool) -> None:
        self._call, self._standard, self._by_rules = call, standard, by_rules
        template = call.template
        self._on_cpu = template.device == "cpu" or falls_back(template.func, template.device)
        self._dependent = self._on_cpu and not by_rules
        # A private kernel may not check its arguments, and one with no rule would be run on cuts.
        name = template.facts.name
        self._may_cut = not template.facts.custom and (by_rules or not re.search("^_|_back", name))

    def verdict(self) -> Verdict:
        while True:
            try:
                verdict = self._judged(list(self._calls()))
                break
            except Absent as absent:
                self._call = self._call.only(*(self._call.got.keys() - set(absent.args)))
                if not self._call.got or self._call.template.facts.listwise:
                    raise NoFormula("there is no reference for its results") from absent
        verdict.doubt = verdict.doubt or _ITS_OWN * self._dependent
        return verdict

    def _calls(self) -> Iterator[Piece]:
        call, whole = self._call, self._call.template
        if not whole.facts.listwise:
            yield call
            return
        written = whole.positions(whole.facts.written)
        flags = "found_inf" in whole.facts.written
        spoiled = flags and not all(np.isfinite(values).all() for values in call.inputs)
        for index, (template, used) in enumerate(whole.one_by_one()):
            own = [written.index(used[i]) for i in template.positions(whole.facts.written)]
            got = {new: call.got[old] for new, old in enumerate(own or [index])}
            types = {new: call.types[old] for new, old in enumerate(own or [index])}
            inputs, dtypes = [call.inputs[i] for i in used], [call.dtypes[i] for i in used]
            part = Piece(template, inputs, dtypes, got, types, len(got))
            # Gradient scaling has one flag for the whole list, which another tensor may have set.
            yield part.only(0) if spoiled and np.isfinite(inputs[0]).all() else part

    def _judged(self, calls: Sequence[Piece]) -> Verdict:
        first = calls[0]
        cuttable = self._may_cut and any(first.only(p).axes for p in first.got)
        if len(calls) == 1 and (first.elements <= pieces.SMALL or not cuttable):
            return self._weighed(first, first)
        worst: dict[tuple[int, ...], tuple[Piece, Screened]] = {}
        for call in calls:
            for screened in self._screened(call):
                for measure, suspicion in enumerate(screened.suspicions):
                    key = *screened.piece.got, measure
                    if key not in worst or suspicion > worst[key][1].suspicions[measure]:
                        worst[key] = call, screened
        verdict = Verdict(settled=False)
        for call, screened in dict.fromkeys(worst.values()):
            piece = screened.narrowed(self._precise) if self._may_cut else screened.piece
            found = self._weighed(piece, call)
            if found.findings and screened.piece.kept and not self._is_part(piece, screened, call):
                found = self._weighed(call, call)
            verdict.add(found)
            if found.findings:
                break
        return verdict

    def _screened(self, call: Piece) -> Iterator[Screened]:
        unsplit = []
        for position in (position for position, got in call.got.items() if got.size):
            piece = call.only(position)
            for slab in pieces.slabs(piece, self._precise) if self._may_cut else [piece]:
                if slab is piece:
                    unsplit.append(position)
                else:
                    yield Screened(slab, *self._precise(slab))
        wants = self._precise(call.only(*unsplit)) if unsplit else ()
        yield from map(Screened, map(call.only, unsplit), wants)

    def _is_part(self, piece: Piece, screened: Screened, call: Piece) -> bool:
        """Slabs were cut on the evidence of a sample, so a failure needs that of the whole."""
        if call.elements > LARGEST:
            return True
        (want,) = self._precise(call.only(*piece.got))
        for axis, kept in piece.kept.items():
            want = want.take(kept, axis)
        return pieces.agree(screened.want, want)

    def _reference(self, piece: Piece, problem: Problem) -> Reference:
        if piece.elements > LARGEST:
            raise NoFormula(f"it has over {LARGEST:,} elements, and no axis along which to cut it")
        template = piece.template
        # Only a custom operator, whose rule a user gave, may run on its device to show its shapes.
        device = template.device if template.facts.custom else "cpu"
        given: Any = function_for(template, piece.types), problem.dtypes, (), (), device
        if not self._by_rules:
            return TorchReference(*given)
        reference = ByRules(*given)
        reference.excuses = not self._on_cpu
        reference.program(problem.inputs, np.inf)
        own = template.facts.name.strip("_").removeprefix("foreach_")
        self._dependent |= self._on_cpu and any(n.strip("_") == own for n in reference.borrowed)
        return reference

    def _precise(self, piece: Piece) -> list[Array]:
        problem, dtype = problem_of(piece.inputs, piece.dtypes, Role.GIVEN), self._dtype(piece)
        # For float64 the oracle would take long doubles, whose products are slow.
        noise = Noise(arithmetic_for(dtype if dtype.half else FLOAT32, from_catalogue=False))
        run = self._reference(piece, problem).imitate(problem.inputs, None, noise)
        return list(run.tensors.values())

    @staticmethod
    def _dtype(piece: Piece) -> DType:
        inputs = zip(piece.dtypes, (each.ndim for each in piece.inputs), strict=True)
        results = ((piece.types[position], got.ndim) for position, got in piece.got.items())
        return computing_dtype([*inputs, *results])

    def _weighed(self, piece: Piece, call: Piece) -> Verdict:
        standard, template, dtype = self._standard, piece.template, self._dtype(piece)
        problem = problem_of(piece.inputs, piece.dtypes, standard.role)
        reference = self._reference(piece, problem)
        properties = standard.properties(template.facts.family, template.device, dtype)
        rules = ComparisonRules(lambda *_: reference, dtype, properties, strict=standard.strict)
        got = [
            HostTensor(kind, kind.name, template.device, values.shape, {WHOLE: values})
            for kind, values in zip(piece.types.values(), piece.got.values(), strict=True)
        ]
        expected = Expected(rules, problem)
        if self._by_rules and template.facts.elementary and dtype.kind == "f":
            # In a longer formula, whether a result is NaN or an infinity depends on the algebra.
            expected.demands = Demands()
        verdict = weigh(expected, got, True, standard.measures)
        verdict.findings = [_relocated(each, piece, call) for each in verdict.findings]
        verdict.culprit = call if verdict.findings else None
        return verdict


def _relocated(finding: Finding, piece: Piece, call: Piece) -> Finding:
    """Say of the call's results what was found in the piece's."""
    if finding.tensor < 0:
        return finding
    position = list(piece.got)[finding.tensor]
    subject = piece.template.result_name(position, piece.count)
    if piece.template.facts.listwise and subject == "the result":
        subject = f"the result for {piece.template.names[0]}"
    summary = re.sub(r"the result|result \d+", lambda _: subject, finding.summary, count=1)
    finding = replace(finding, summary=summary, tensor=list(call.got).index(position))
    # A map of some scattered rows would show a pattern that the tensor does not have.
    whole = None if piece.kept else finding.elements
    finding.elements = whole and replace(whole, tensor=subject)
    if not (piece.kept and (index := finding.worst.get("index"))):
        return finding
    true = [int(piece.kept[a][i]) if a in piece.kept else i for a, i in enumerate(index)]
    summary = summary.replace(f"at {index}", f"at {true}")
    summary = re.sub(r" in \[[\d:, ]+\]|(?<=\d) (?=elements of)", _sampled, summary, count=1)
    taken = "".join(f".take({kept.tolist()}, {axis})" for axis, kept in piece.kept.items())
    test = f"(lambda got: {finding.test})(got{taken})"
    return replace(finding, summary=summary, test=test, worst=finding.worst | {"index": true})


def _sampled(match: re.Match[str]) -> str:
    return " sampled " if match[0] == " " else " in a sample"


def cpu_tensors(inputs: Sequence[Array], dtypes: Sequence[DType]) -> list[torch.Tensor]:
    """Copies made by NumPy, as the CPU's own kernel for copying may be the faulty one."""
    pairs = zip(inputs, dtypes, strict=True)
    return [
        torch.from_numpy(np.array(dtype.encode(values))).view(getattr(torch, dtype.name))
        for values, dtype in pairs
    ]
