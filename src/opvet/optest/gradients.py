"""check_grad: each mode's gradient against the class's own, or against differences."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from opvet.backends.modes import NotRun
from opvet.dtypes import FLOAT32, FLOAT64, Array
from opvet.errors import UsageError
from opvet.optest.case import Value, from_raw, select
from opvet.optest.checks import OpTestCheck, Wrong
from opvet.optest.differences import Differences
from opvet.optest.flags import Request
from opvet.optest.ledger import LEDGER, Entry
from opvet.optest.runner import LEGACY, CallResult, CallRunner
from opvet.optest.tolerances import (
    Allowance,
    Stated,
    describe,
    gradient_default,
    is_residue,
    outside,
    typical,
    wide,
)


class GradientCheck(OpTestCheck):
    kind = "gradient"

    def __init__(
        self,
        test: Any,
        device: str,
        stated: Stated,
        *,
        inputs: Any,
        outputs: Any,
        frozen: Any,
        gradients: Any,
        upstream: Any,
        numeric_device: str,
    ) -> None:
        super().__init__(test, device)
        self._stated, self._numeric_device = stated, numeric_device
        checked = select(self.case.inputs, inputs, "input")
        self._expected = _by_name(checked, gradients, "user_defined_grads")
        self._no_grad = frozen = {frozen} if isinstance(frozen, str) else set(frozen or ())
        self._inputs = [value for value in checked if frozen.isdisjoint((value.name, value.slot))]
        self._frozen = [v.name for v in checked if not frozen.isdisjoint((v.name, v.slot))]
        self._outputs = self._output_names(outputs)
        if not (self._inputs and self._outputs):
            raise UsageError("nothing to compare: name an output, and an input outside no_grad_set")
        self._given = upstream
        self._random = np.random.default_rng(LEDGER.seed % 2**32)
        self._route = "eager"
        self._upstreams: dict[str, list[Value]] = {}
        self._differences: dict[tuple[str, str], Differences] = {}
        self._wide: tuple[CallRunner, str, CallResult] | None = None
        self._no_random = ""
        """Why a random upstream gradient could not be checked beside the class's own."""

    def _output_names(self, names: Any) -> list[str]:
        names = [names] if isinstance(names, str) else list(names)
        # A class that checks no output need not state one.
        stated = self.case.outputs
        return [value.name for value in select(stated, names, "output")] if stated else names

    def judge(self, request: Request) -> str:
        if request.mode == LEGACY:
            self._route, self._wide, self._differences, self._upstreams = LEGACY, None, {}, {}
        elif request.mode == "graph" and not (self._upstreams or self.entries):
            # A class that turns eager mode off may have a function that only a graph can take.
            self._route = "graph"
        wanted = [value.name for value in self._inputs]
        runner = CallRunner(
            self.case,
            self.device,
            request.mode,
            request.variant,
            self._outputs,
            wanted,
            self._no_grad,
        )
        if not self._upstreams:
            self._upstreams = self._draw_upstreams()
        said: list[str] = []
        shown: set[str] = set()
        for kind, upstream in self._upstreams.items():
            if kind == "random" and self._expected and not self._is_true_derivative:
                continue
            outcome = runner.run(upstream=upstream)
            self.ran += outcome.ran
            against_class = kind != "random" and bool(self._expected)
            dtype = self.case.coarsest(*(each.dtype for each in upstream))
            stated = self.for_mode(self._stated, request, (gradient_default(dtype), 0.0))
            try:
                for value in self._inputs:
                    got = self._gradient(outcome, value)
                    if against_class:
                        terms = [v.array * outcome.outputs[v.name].array for v in upstream]
                        rounding = dtype.unit * typical(_flat(terms)) / (typical(value.array) or 1)
                        compare = partial(self._compare, value, got, rounding=rounding)
                    else:
                        compare = partial(self._difference, value, got, kind=kind)
                    compare(stated)
                    if not self._hides_all(got, stated, compare):
                        shown.add(value.name)
            except NotRun as reason:
                if not said:
                    raise
                self._no_random = str(reason)
                continue
            source = "user_defined_grads" if against_class else self._describe_differences()
            said.append(f"{kind} upstream against {source}")
        hidden = [f"d{name}" for name in wanted if name not in shown]
        return (
            f"compared {self.without(hidden, [f'd{name}' for name in wanted])}: {'; '.join(said)}"
        )

    def _hides_all(self, got: Array, stated: Stated, compare: Callable[[Stated], None]) -> bool:
        """Whether a gradient needs its stated tolerance, though that exceeds all of it."""
        usual, sizes = Stated(leeway=stated.leeway), np.abs(wide(got))
        if stated != usual and not np.any(sizes > self._allowance(sizes, stated)(sizes)):
            try:
                compare(usual)
            except Wrong:
                return True
        return False

    def finish(self) -> None:
        if self._frozen:
            reason = f"{', '.join(self._frozen)} is in no_grad_set too"
            self.entries.append(Entry(self.kind, "inputs_to_check", "no effect", reason))
        if self._no_random:
            self.leave_out("random upstream", self._no_random)

    def _draw_upstreams(self) -> dict[str, list[Value]]:
        forward = CallRunner(self.case, self.device, self._route, only=self._outputs).run()
        results = list(forward.outputs.values())
        upstreams: dict[str, list[Value]] = {}
        if given := _by_name(results, self._given, "user_defined_grad_outputs"):
            upstreams["stated"] = [_like(result, given[result.name]) for result in results]
        elif self._expected:
            # Such gradients are written for the average of the outputs' means.
            shares = (1 / len(results) / max(result.array.size, 1) for result in results)
            upstreams["mean"] = list(map(_like, results, shares))
        # A constant upstream gradient cannot tell the elements apart.
        if not any(np.unique(each).size > 1 for each in given.values()):
            upstreams["random"] = [_like(result, self._noise(result)) for result in results]
        return upstreams

    def _noise(self, like: Value) -> Array:
        # None is near zero, where it would hide its element's error.
        shape = (2, *like.array.shape)
        parts = self._random.uniform(0.25, 1, shape) * self._random.choice([-1, 1], shape)
        return np.asarray(parts[0] + 1j * parts[1] if like.dtype.kind == "c" else parts[0])

    @cached_property
    def _is_true_derivative(self) -> bool:
        """Whether differences confirm the class's gradients. They may be a convention instead."""
        kind = next(iter(self._upstreams))
        try:
            for value in self._inputs:
                expected = self._expected[value.name].reshape(value.array.shape)
                self._difference(value, expected, self._stated, kind)
        except Wrong:
            self._no_random = "user_defined_grads is not the true derivative"
        except NotRun as reason:
            self._no_random = str(reason)
        return not self._no_random

    def _gradient(self, outcome: CallResult, value: Value) -> Array:
        got = outcome.gradients.get(value.name)
        if got is None:
            return np.zeros_like(value.array)
        if got.array.shape != value.array.shape:
            raise Wrong(f"d{value.name} has shape {got.array.shape}, want {value.array.shape}")
        if got.dtype is not value.dtype:
            raise Wrong(f"d{value.name} is {got.dtype}, want {value.dtype}")
        return got.array

    def _allowance(self, gradient: Array, stated: Stated) -> Allowance:
        upstream = next(iter(self._upstreams.values()))
        return Allowance.of(gradient, stated, self.case.coarsest(*(v.dtype for v in upstream)))

    def _compare(self, value: Value, got: Array, stated: Stated, rounding: float) -> None:
        got, want = wide(got), wide(self._expected[value.name])
        if want.size != got.size:
            raise Wrong(f"d{value.name} has shape {got.shape}, user_defined_grads {want.shape}")
        want = want.reshape(got.shape)
        allowed = self._allowance(want, stated)(want)
        wrong = outside(got, want, allowed, equal_nan=True) & ~is_residue(got, want, rounding)
        if fault := describe(f"d{value.name}", got, want, wrong, allowed):
            raise Wrong(f"{fault}, by user_defined_grads{self._second_opinion(value, got, stated)}")

    def _second_opinion(self, value: Value, got: Array, stated: Stated) -> str:
        try:
            self._difference(value, got, stated, next(iter(self._upstreams)))
        except Wrong:
            return " and by differences"
        except NotRun:
            return ""
        return "; differences side with the kernel, so look at user_defined_grads"

    def _difference(self, value: Value, got: Array, stated: Stated, kind: str) -> None:
        if not value.array.size:
            return
        upstream = self._upstreams[kind]
        if not (value.dtype.differentiable and any(v.dtype.inexact for v in upstream)):
            raise NotRun("integers have no differences; give user_defined_grads")
        runner, device, base = self._widened()
        with self.on(device):
            if (key := (value.name, kind)) not in self._differences:
                self._differences[key] = self._measure(runner, base, value.name, upstream)
            flat = _flat([got.astype(np.result_type(got, value.array))])
            dtype = self.case.coarsest(*(each.dtype for each in upstream))
            wrong = self._differences[key].judge(flat, self._allowance(flat, stated), dtype)
        if wrong:
            index, part = divmod(wrong.index, 2 if value.dtype.kind == "c" else 1)
            where = str(list(map(int, np.unravel_index(index, got.shape))))
            where += f".{('real', 'imag')[part]}" if value.dtype.kind == "c" else ""
            raise Wrong(
                f"d{value.name}{where}: got {wrong.got:.9g}, want {wrong.want:.9g}"
                f" ({wrong.allowed:.3g} allowed), by {self._describe_differences()}"
                f" with a {kind} upstream gradient"
            )

    def _measure(
        self, runner: CallRunner, base: CallResult, name: str, upstream: Sequence[Value]
    ) -> Differences:
        inputs = runner.case.inputs
        (moving,) = (value for value in inputs if value.name == name)

        def results(outputs: dict[str, Value]) -> Array:
            return _flat([outputs[value.name].array for value in upstream])

        def function(point: Array) -> Array:
            array = point.view(np.complex128) if moving.dtype.kind == "c" else point
            moved = replace(moving, array=moving.dtype.round(array.reshape(moving.array.shape)))
            try:
                return results(runner.rerun([moved if v is moving else v for v in inputs]))
            except (ValueError, RuntimeError):
                # The step has left the operator's domain.
                return np.full_like(result, np.nan)

        result, weights = results(base.outputs), _flat([value.array for value in upstream])
        dtype = runner.case.coarsest(*(value.dtype for value in base.outputs.values()))
        return Differences(function, _flat([moving.array]), result, weights, dtype, self._random)

    def _widened(self) -> tuple[CallRunner, str, CallResult]:
        """The forward pass in the widest type that there is a kernel for."""
        if self._wide:
            return self._wide
        shapes = [value.array.shape for value in next(iter(self._upstreams.values()))]
        problem: Exception | None = None
        devices = dict.fromkeys([self._numeric_device, self.device])
        for dtype, device in ((d, each) for d in (FLOAT64, FLOAT32) for each in devices):
            try:
                with self.on(device):
                    case = self.case.widened(dtype)
                    runner = CallRunner(case, device, self._route, only=self._outputs)
                    base = runner.run()
            except Exception as error:
                problem = error
                continue
            if [value.array.shape for value in base.outputs.values()] == shapes:
                self._wide = runner, device, base
                return self._wide
        cause = str(problem or "its results have other shapes").strip().partition("\n")[0]
        raise NotRun(f"the function does not run in float64 or float32 for differences: {cause}")

    def _describe_differences(self) -> str:
        if not self._wide:
            return "the inputs' shapes"
        dtypes = sorted({each.rounding.name for each in self._differences.values()})
        return f"{' and '.join(dtypes)} differences on {self._wide[1]}"


def _by_name(values: Sequence[Value], given: Any, what: str) -> dict[str, Array]:
    if given is None:
        return {}
    arrays = list(given) if isinstance(given, list | tuple) else [given]
    if arrays and len(arrays) < len(values):
        names = ", ".join(value.name for value in values)
        raise UsageError(f"{what} has {len(arrays)} arrays for {names}")
    return {v.name: from_raw("", "", a).array for v, a in zip(values, arrays, strict=False)}


def _like(result: Value, values: Any) -> Value:
    array, shape = np.asarray(values), result.array.shape
    if array.size not in (1, result.array.size):
        raise UsageError(
            f"the upstream gradient of {result.name} has shape {array.shape}, not {shape}"
        )
    array = array.reshape(shape if array.size == result.array.size else ())
    return replace(result, array=np.array(np.broadcast_to(result.dtype.round(array), shape)))


def _flat(arrays: Sequence[Array]) -> Array:
    """Join arrays as float64, with a complex number as its two parts."""
    return np.concatenate([wide(array).ravel().view(np.float64) for array in arrays])
