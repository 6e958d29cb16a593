"""Making a call again through the checker's pipeline: to shrink a failure, or to replay it."""

import inspect
import linecache
import re
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch
from msgspec import UNSET

from opvet import backends
from opvet.cells import CellId, FindingDetails
from opvet.checking.calls.examine import Standard, Verdict, computing_dtype, cpu_tensors, examine
from opvet.checking.calls.examine import problem_of as given_problem
from opvet.checking.calls.ledger import Entry, Where, signature
from opvet.checking.calls.operators import registered_at, registration
from opvet.checking.calls.stored import CannotReplay
from opvet.checking.calls.template import Template
from opvet.checking.calls.truth import evaluate
from opvet.checking.cases.case import Case, Problem
from opvet.checking.cases.layouts import OFFSET, PLAIN, STRIDED, Layout, place
from opvet.checking.compare.expected import Expected
from opvet.checking.compare.findings import Finding, Kind, describe_input
from opvet.checking.compare.judge import Judge
from opvet.checking.context import CellContext
from opvet.checking.declare.options import Options
from opvet.checking.declare.references import numpy_reference
from opvet.checking.declare.target import Target
from opvet.checking.engine.diagnose import Diagnosis
from opvet.checking.engine.runner import CaseRunner, OutsideReference
from opvet.checking.execute.buffers import ResultSpec
from opvet.checking.execute.outcome import KernelRun, Ran
from opvet.checking.reproduce import script
from opvet.checking.reproduce.quoting import Quoted
from opvet.dtypes import Array, DType, as_dtype
from opvet.inputs.axes import Axis
from opvet.inputs.specs import CaseSet, TensorSpec
from opvet.ops.operator import ANY, Operator
from opvet.recording import Tensor

_ROUNDS = 4
_MOST_IN_A_SCRIPT = 1 << 21
_SCRATCH = {"workspace", "reserve"}
"""What a recurrent layer's backward pass may write to, though its schema does not say so."""


@dataclass(frozen=True)
class _Kernel(Quoted):
    template: Template
    kept: Sequence[int]
    count: int

    def __call__(self, *tensors: Any) -> list[Any]:
        results = self.template.run(tensors)
        return [results[position] for position in self.kept]

    def source(self) -> str:
        return _registering(self.template) + self.template.source(self.kept, self.count)


def _registering(template: Template) -> str:
    """Code that installs the kernel, if Python code registered it, and fails if it could not."""
    if not (where := registered_at(template.func, template.device)):
        return ""
    cure = f"This would not call the kernel. Register it above, as at {where}."
    return (
        f"{_installing(where)}import re\n\n"
        f"kernels = torch._C._dispatch_dump({template.func.name()!r})\n"
        f"if not re.search({registration(template.device)!r}, kernels):\n"
        f"    raise SystemExit({cure!r})\n\n\n"
    )


def _installing(where: str) -> str:
    file = Path(where.rpartition(":")[0]).absolute()
    modules = [m for m in list(sys.modules.values()) if inspect.ismodule(m)]
    homes = {vars(module).get("__file__"): module.__name__ for module in modules}
    if (name := homes.get(str(file), "__main__")) == "__main__":
        if not re.search(
            r"(?m)^if __name__ == .__main__.:", "".join(linecache.getlines(str(file)))
        ):
            return ""
        return f"import runpy\n\nregistered = runpy.run_path({str(file)!r})\n\n"
    folder = str(file.parents[name.count(".") + (file.stem == "__init__")])
    lines = ["import importlib", "import sys", "", f"sys.path.insert(0, {folder!r})"]
    return "\n".join([*lines, f"importlib.import_module({name!r})  # Registers the kernel.\n\n"])


def target_for(name: str, options: Options | None = None, command: Sequence[str] = ()) -> Target:
    """Each of an operator's calls has a kernel and a reference of its own, so these stand in."""
    operator, backend = (
        Operator(name, evaluate, lambda _: CaseSet([], []), ANY),
        backends.load("torch"),
    )
    prepare = numpy_reference(evaluate)
    return Target(
        operator, Template.run, backend, options or Options(), (), prepare, command=command
    )


class CallRunner(CaseRunner):
    """Runs cases of one template. They may be large, so `examine` compares them."""

    def __init__(self, template: Template, problem: Problem, standard: Standard, mode: str) -> None:
        self._template, self._standard = template, standard
        self._outputs: tuple[Problem, list[ResultSpec | None]] | None = None
        self.verdict = Verdict()
        """Of the latest case."""
        outputs = self._outputs_for(problem)
        kept = [position for position, each in enumerate(outputs) if each]
        self._kernel = _Kernel(template, kept, len(outputs))
        ranks = zip(problem.dtypes, (each.ndim for each in problem.inputs), strict=True)
        dtype, name = computing_dtype(list(ranks)), template.facts.name
        target = replace(target_for(name), kernel=self._kernel, input_names=template.names or ["_"])
        cell = CellId(name, target.backend.name, template.device, dtype.name, mode)
        super().__init__(CellContext(cell, target, dtype), None)

    def _outputs_for(self, problem: Problem) -> list[ResultSpec | None]:
        """The CPU goes first, since an invalid index would break the device."""
        if not (self._outputs and self._outputs[0] is problem):
            try:
                found = self._evaluated(cpu_tensors(problem.inputs, problem.dtypes))
                if any(t is not None and t.layout is not torch.strided for t in found):
                    raise CannotReplay("it gives a sparse tensor")
                specs = [
                    None if t is None else ResultSpec(tuple(t.shape), [as_dtype(t.dtype)], None)
                    for t in found
                ]
            except CannotReplay:
                raise
            except Exception as error:
                raise OutsideReference(error) from error
            self._outputs = problem, specs
        return self._outputs[1]

    def _evaluated(self, tensors: Sequence[Any]) -> list[Any]:
        whole = self._template
        if not whole.facts.listwise or whole.facts.written:
            return evaluate(whole, tensors)
        return [evaluate(part, [tensors[i] for i in used])[0] for part, used in whole.one_by_one()]

    def expect(self, case: Case) -> tuple[list[ResultSpec], dict[int, Expected]]:
        return list(filter(None, self._outputs_for(case.problem))), {}

    def _answer(self, case: Case) -> Any:
        """Which rows get their bounds depends on what the kernel gives."""
        return None

    def is_large(self, case: Case) -> bool:
        return False

    def _compare(
        self,
        judge: Judge,
        case: Case,
        results: Sequence[ResultSpec],
        answers: Mapping[int, Expected],
        run: KernelRun,
    ) -> list[Finding]:
        self.verdict, problem = Verdict(), case.problem
        if isinstance(run.forward, Ran):
            got = dict(zip(self._kernel.kept, run.forward.tensors.values(), strict=False))
            listed = [got.get(position) for position in range(self._kernel.count)]
            standard = replace(self._standard, role=problem.role)
            self.verdict = examine(self._template, problem.inputs, problem.dtypes, listed, standard)
        return self.verdict.findings + judge.findings(case, results, {}, run)


def case_for(
    template: Template,
    inputs: Sequence[Array],
    dtypes: Sequence[DType],
    tensors: Sequence[Tensor],
    standard: Standard,
) -> Case:
    """Axes of one size shrink together, unless an argument names that size."""
    problem = given_problem(inputs, dtypes, standard.role)
    named = {each for each in template.options if each > 4}
    sizes = sorted({size for values in inputs for size in values.shape} - named - {0, 1})
    scratch = _SCRATCH.intersection(template.arguments)
    written = template.positions([*template.facts.written, *scratch])

    def spec(position: int, values: Array) -> TensorSpec:
        axes = tuple(Axis(f"n{size}") if size in sizes else None for size in values.shape)
        top = values.max(initial=0) if values.dtype.kind in "iu" else None
        index = next((f"n{size}" for size in sizes if top is not None and top < size), None)
        kind = None if dtypes[position].inexact else dtypes[position]
        return TensorSpec(values.shape, axes, (-1,), kind, index, overwritten=position in written)

    if inputs:
        specs = tuple(map(spec, range(len(inputs)), inputs))
        problem = replace(problem, spec=replace(problem.spec, tensors=specs))
    layouts = dict(enumerate(map(_layout, inputs, tensors)))
    return Case(problem, {position: each for position, each in layouts.items() if each != PLAIN})


def _layout(values: Array, tensor: Tensor) -> Layout:
    """By name if it has one, since only those can be shrunk."""
    for name in (OFFSET if tensor.offset else PLAIN, *STRIDED):
        pairs = zip(values.shape, place(values, name).strides, tensor.strides, strict=True)
        if all(size <= 1 or theirs == mine for size, theirs, mine in pairs):
            return name
    return tensor.strides


def note(entry: Entry, verdict: Verdict, where: Where) -> None:
    """Add one verdict to what is known of a call."""
    entry.share = min(entry.share, verdict.share)
    if verdict.findings:
        entry.judged, entry.wrong = entry.judged + 1, entry.wrong + 1
        entry.wrong_at = entry.wrong_at or where
        for each in verdict.findings:
            known = next((old for old in entry.findings if old.kind == each.name), None)
            if known is None:
                entry.findings.append(FindingDetails(each.name, each.summary, 1, each.worst, {}))
                known = entry.findings[-1]
                if each.elements:
                    known.map = each.elements.drawn(signature(entry.call))
            else:
                known.cases = (known.cases or 0) + 1
            old = known.size or {}
            known.size = old | {k: max(v, old.get(k, 0)) for k, v in each.size.items()}
    elif verdict.doubt:
        entry.doubt = verdict.doubt
    else:
        entry.judged += 1
        if verdict.resolution is not None:
            entry.resolution = max(verdict.resolution, entry.resolution or 0)


def explain_call(
    entry: Entry,
    template: Template,
    inputs: Sequence[Array],
    dtypes: Sequence[DType],
    layouts: Sequence[Tensor],
    verdict: Verdict,
    standard: Standard,
    scripts: Path | None,
    mode: str = "eager",
) -> None:
    """Of a call on lists, only the part that went wrong is made again, if that shows the fault."""
    standard, finding = replace(standard, measures=False), verdict.findings[0]
    calls = [(template, list(range(len(inputs))))]
    if (culprit := verdict.culprit) and template.facts.listwise:
        calls.insert(0, (culprit.template, list(map(template.names.index, culprit.template.names))))
    for part, used in calls:
        given = ([each[position] for position in used] for each in (inputs, dtypes, layouts))
        case = case_for(part, *given, standard)  # type: ignore[arg-type, call-arg]
        runner = CallRunner(part, case.problem, standard, mode)
        if again := [each for each in runner.run(case)[1] if each.kind is finding.kind]:
            case, finding = _smallest(entry, runner, case, again[0])
            break
    else:
        entry.remarks.append("the same call passed when repeated: look for a race or stale memory")
    if scripts:
        path: Path | str = "the smallest failing input is too large"
        if case.problem.elements <= _MOST_IN_A_SCRIPT:
            path = script.write(scripts, runner, case, finding)
        entry.findings[0].script = str(path) if isinstance(path, Path) else UNSET
        entry.remarks.append(f"script: {path}" if isinstance(path, Path) else f"no script: {path}")


def _smallest(
    entry: Entry, runner: CallRunner, case: Case, finding: Finding
) -> tuple[Case, Finding]:
    diagnosis = Diagnosis(runner)
    case, finding = next(iter(diagnosis.causes(case, [finding])), (case, finding))
    if finding.kind is Kind.LAYOUT:
        entry.remarks.append("the same values pass in contiguous tensors")
    # Each round has a budget of elements, which a model's tensors soon use up.
    for _ in range(1 if runner.context.compiles else _ROUNDS):
        before, (case, finding) = case.problem.elements, diagnosis.smallest(case, finding)
        if case.problem.elements == before:
            break
    if runner.judge.names[0] != "_":
        shapes, *values = describe_input(case, runner.judge.names)
        entry.remarks += [f"smallest found: {shapes}", *values]
        entry.findings[0].input = {"shapes": [list(each.shape) for each in case.problem.inputs]}
    return case, finding


def where_registered(func: Any, device: str) -> list[str]:
    return (
        [f"its kernel was registered at {where}"] if (where := registered_at(func, device)) else []
    )
