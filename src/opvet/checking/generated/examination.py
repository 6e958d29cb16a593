"""One solution's verdict."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import torch
from torch import Tensor
from torch.utils._pytree import tree_map_only

from opvet.backends.base import Backend
from opvet.backends.torch.backend import BACKEND
from opvet.cells import CheckDetails, FindingDetails
from opvet.checking.compare.findings import Kind
from opvet.checking.declare.arguments import KeyOrders
from opvet.checking.declare.references import prepared
from opvet.checking.engine.cell import Cell
from opvet.checking.generated import dropout, weights
from opvet.checking.generated.cases import Cases
from opvet.checking.generated.problem import ReferenceModel, sample_of
from opvet.checking.generated.remote import (
    ProcessEnded,
    RemoteTorch,
    SolutionError,
    SolutionProcess,
)
from opvet.checking.generated.values import SIGNED
from opvet.checking.workers import heartbeat
from opvet.dtypes import Array
from opvet.oracle.evaluation import as_outputs
from opvet.oracle.frontends import PYTORCH
from opvet.results import Result, Status

_CONSTANT = "the problem cannot tell a right result from a constant"


@dataclass
class Examination:
    """Takes one solution through the usual pipeline: once, or again with other weights."""

    cell: Cell
    reference: ReferenceModel
    files: tuple[Path, Path, Mapping[str, Any]]
    """The problem, the solution, and the constants to set in both."""
    builds: str
    earlier_findings: Mapping[str, str] | None
    matched: dict[str, weights.Weight] = field(default_factory=dict)

    def result(self) -> Result:
        reference = self.reference
        with self._loaded() as process:
            copies = weights.differing(reference, self.matched)
            cases = self._cases(copies)
            result = self._judge(process, cases, copies)
            if result.status is Status.PASS and not reference.behaviour.training:
                result = self._wrong_dropout(process) or result
        if copies and result.status is Status.FAIL:
            # What looked like other weights may be the same ones, transposed or scaled.
            with self._loaded() as process:
                again = self._judge(process, drawn := self._cases({}), {})
            if _severity(again) < _severity(result):
                result, cases, copies = again, drawn, {}
        if result.status is Status.PASS and (varied := self._trained()):
            with self._loaded() as process:
                given = copies | {self.matched[name].name: each for name, each in varied.items()}
                trained = self._judge(process, Cases(reference, {}, [SIGNED]), given, varied)
            if trained.status is Status.FAIL:
                cause = f"only once {_some(list(varied))} had other values than at the start"
                return _noting(trained, [cause])
        return self._with_what_the_problem_tells(result, cases)

    @contextmanager
    def _loaded(self) -> Iterator[SolutionProcess]:
        cell = self.cell
        heartbeat.note(f"while loading {self.files[1]}")
        with SolutionProcess(self.builds, cell.device) as process:
            tf32 = "tf32" in cell.target.options.arithmetic
            loading = *self.files, cell.device, tf32
            try:
                theirs = msgspec.convert(process.order("load", *loading), list[weights.Weight])
            except msgspec.ValidationError as error:
                raise ProcessEnded("it wrote into opvet's pipe") from error
            self.matched = weights.counterparts(self.reference, theirs)
            yield process

    def _trained(self) -> dict[str, Tensor]:
        return weights.as_if_trained(self.reference, self.matched)

    def _cases(self, copies: Mapping[str, Tensor]) -> Cases:
        passed = {
            name: parameter
            for name, parameter in self.reference.model.named_parameters()
            if self.cell.target.checks_gradients
            and (weight := self.matched.get(name))
            and (weight.checksum == self.reference.checksums[name] or weight.name in copies)
            and not weight.read
        }
        return Cases(self.reference, passed)

    def _judge(
        self,
        process: SolutionProcess,
        cases: Cases,
        given: Mapping[str, Tensor],
        varied: Mapping[str, Tensor] = {},
    ) -> Result:
        """The solution is `given` these weights, and the model the `varied` ones."""
        cell, backend = self.cell, RemoteTorch(process)
        process.order(
            "prepare",
            {name: _uploaded(backend, tensor, "cpu") for name, tensor in given.items()},
            None if cell.dtype is self.reference.own_dtype else cell.dtype.name,
            [self.matched[name].name for name in cases.passed],
            *self.reference.behaviour,
        )
        repeated, cases.release = False, lambda: process.order("release")

        def kernel(*arguments: Any, values: str = "", earlier_calls: int = 0) -> Any:
            nonlocal repeated
            if earlier_calls and not repeated:
                repeated = True
                process.order("repeat", arguments, earlier_calls)
                if not cell.target.checks_gradients:
                    # This is the scenario's earlier call, whose result would only fill memory.
                    return None
            return process.order("forward", arguments)

        return self._run(backend, cell.device, kernel, cases, varied)

    def _run(
        self,
        backend: Backend,
        device: str,
        kernel: Callable[..., Any],
        cases: Cases,
        varied: Mapping[str, Tensor] = {},
    ) -> Result:
        cell, reference, orders = self.cell, self.reference, KeyOrders()
        function = reference.reference(varied, list(cases.passed))
        fixed = set(weights.uniform_parameters(reference)) - set(self._trained())
        target = replace(
            cell.target,
            operator=replace(cell.target.operator, reference=function, family=cases.family),
            kernel=kernel,
            backend=backend,
            input_names=[*reference.names, *cases.passed],
            prepare=prepared(PYTORCH, orders.noting(reference.arrangement.bound(function)), "cpu"),
            arrangement=reference.arrangement,
            key_orders=orders,
            source=cases,
            never_varied=[_some(sorted(fixed))] * bool(fixed),
            notes=_notes(reference, cases, cell.target.checks_gradients),
        )
        return Cell(target, device, cell.dtype, "eager", device).run(None, self.earlier_findings)

    def _wrong_dropout(self, process: SolutionProcess) -> Result | None:
        if not self.reference.drops:
            return None
        backend, drawn = RemoteTorch(process), self.reference.own(1)

        def call() -> Array:
            heartbeat.note("in training mode")
            tensors = [_uploaded(backend, t, self.cell.device) for t in drawn.tensors.values()]
            results = process.order("forward", drawn.arrangement.arrange(tensors, {})[0])
            arrays = (backend.download(t) for t in as_outputs(results) if backend.owns(t))
            return sample_of([torch.tensor(each) for each in arrays] or [torch.zeros(1)])

        try:
            process.order("train")
            summary = dropout.mismatch(call, lambda: self.reference.in_training(drawn))
        except SolutionError as error:
            return failure(self.cell, Kind.EXCEPTION, f"in training mode: {error}")
        return failure(self.cell, Kind.RANDOMNESS, summary) if summary else None

    def _with_what_the_problem_tells(self, result: Result, cases: Cases) -> Result:
        if result.status is Status.ERROR and "zeros would pass" in result.message:
            result.message = f"{_CONSTANT}; {result.message}"
        if _may_be_constant(result, cases.samples) and self._constant_passes():
            message = f"nothing was judged: {_CONSTANT}, as one result fits all its inputs"
            return Result(result.id, Status.ERROR, message=message)
        if result.status is Status.FAIL:
            return _noting(result, _notes(self.reference, cases, gradients=False))
        if result.status is Status.PASS and cases.refused:
            result.message += f"; no {' or '.join(cases.refused)} values, which Model does not take"
        return result

    def _constant_passes(self) -> bool:
        """Check the model's first result, and then zeros, as if each were a solution."""
        drawn = self.reference.own(0)
        with torch.no_grad():
            first = drawn.arrangement.bound(self.reference.reference({}, ()))(
                *drawn.tensors.values()
            )
        del drawn
        options = replace(self.cell.target.options, gradients=False, seconds=0)
        target = replace(self.cell.target, options=options, demands_gradients=False)
        control = replace(self, cell=replace(self.cell, target=target), earlier_findings={})

        def passes(constant: Any) -> bool:
            cases = Cases(self.reference, {})
            result = control._run(BACKEND, "cpu", lambda *_, **__: constant, cases)
            return result.status is not Status.FAIL

        return passes(first) or passes(tree_map_only(Tensor, torch.zeros_like, first))


def _uploaded(backend: Backend, tensor: Tensor, device: str) -> Any:
    return backend.upload(BACKEND.download(tensor), BACKEND.dtype_of(tensor), device)


def _notes(reference: ReferenceModel, cases: Cases, gradients: bool) -> list[str]:
    missing = len(list(reference.model.parameters())) - len(cases.passed) if gradients else 0
    notes = [
        "in eval mode, as Model has dropout" * (not reference.behaviour.training),
        "both models got the same values from torch.rand and torch.randn"
        * reference.behaviour.draws,
        "each call began from the model's first state" * reference.behaviour.stateful,
        f"{missing} parameters that ModelNew holds in another form got no gradient" * bool(missing),
    ]
    return list(filter(None, notes))


def _some(names: Sequence[str]) -> str:
    return ", ".join(names[:3]) + f" and {len(names) - 3} more" * (len(names) > 3)


def _noting(result: Result, notes: Sequence[str]) -> Result:
    """A failure's last line is the command that reproduces it."""
    *lines, command = result.message.splitlines()
    result.message = "\n".join([*lines, *notes, command])
    return result


def _severity(result: Result) -> tuple[bool, float]:
    findings = CheckDetails.of(result).findings or ()
    sizes = [each.size.get("excess", np.inf) if each.size else np.inf for each in findings]
    return result.status is Status.FAIL, max(sizes, default=0)


@np.errstate(all="ignore")
def _may_be_constant(result: Result, samples: Sequence[Array]) -> bool:
    """Whether that is worth a test. `samples` has some of the model's results on each case."""
    details, first, norm = CheckDetails.of(result), samples[:1], np.linalg.norm
    if result.status is Status.FAIL:
        # Where the answer is zero, the model gives rounding errors, and a solution others.
        noise = max((np.abs(each).max(initial=0) for each in samples), default=0)
        worst = [each.worst or {} for each in details.findings or ()]
        pairs = [
            (abs(complex(w.get("got", np.inf))), abs(complex(w.get("want", 0)))) for w in worst
        ]
        return all(got <= 16 * noise and want < 1e-6 * noise for got, want in pairs)
    # The resolution is that of the ordinary cases, which come first.
    share = 32 * max((details.resolution or {}).values(), default=1)
    return result.status is Status.PASS and all(
        each.shape == one.shape and not norm(each - one) > share * max(norm(each), norm(one))
        for one in first
        for each in samples[1:2]
    )


def failure(cell: Cell, kind: Kind | None, summary: str) -> Result:
    """A result that no case has given. With no kind, it is a crash."""
    reproduce = cell.target.reproduce(cell.id, cell.target.options.seed)
    details = CheckDetails(reproduce=reproduce)
    if kind:
        details.findings, summary = [FindingDetails(kind, summary)], f"{kind}: {summary}"
    message, status = (
        f"{summary}\nreproduce: {reproduce}",
        Status.FAIL if kind else Status.CRASH,
    )
    return Result(cell.id, status, message=message, details=details.encode())
