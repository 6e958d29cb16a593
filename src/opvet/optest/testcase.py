"""The base class of Paddle-style operator tests."""

import random
import unittest
import warnings
from collections.abc import Callable, Mapping
from typing import Any, NoReturn

import numpy as np

from opvet.backends.modes import NotRun
from opvet.backends.paddle import tensors
from opvet.backends.paddle.backend import BACKEND
from opvet.dtypes import Array
from opvet.optest import places, unittest_main
from opvet.optest.assertions import AssertionWatch
from opvet.optest.case import OpCall, dtype_named
from opvet.optest.checks import OpTestCheck
from opvet.optest.gradients import GradientCheck
from opvet.optest.ledger import LEDGER, Entry, NotCheckedWarning
from opvet.optest.outputs import CustomCheck, OutputCheck
from opvet.optest.runner import LEGACY, CallRunner
from opvet.optest.tolerances import Leeway, Stated

# unittest and pytest leave this file's frames out of a failure's traceback.
__unittest = True

# Subclasses that override a check pass these on by position.
_POSITIONAL_FLAGS = ("check_dygraph", "check_prim", "check_prim_pir", "only_check_prim")


class OpTest(unittest.TestCase):
    """Set `op_type`, `python_api`, `inputs`, `attrs` and `outputs` in `setUp`, then check."""

    dtype: Any = None
    check_prim = check_prim_pir = check_pir_onednn = is_calc_ref = False

    _entries: tuple[Entry, ...] = ()
    _leeway = Leeway()
    _in_test = False
    _watch: AssertionWatch | None = None

    @classmethod
    def setUpClass(cls) -> None:
        super().setUpClass()
        cls.addClassCleanup(np.random.set_state, np.random.get_state())
        cls.addClassCleanup(random.setstate, random.getstate())
        # Existing classes chose their tolerances on the data that these seeds give.
        np.random.seed(123)
        random.seed(124)

    def run(self, result: Any = None) -> Any:
        unittest_main.guard(result)
        return super().run(result)

    def check_output(self, atol: Any = None, rtol: Any = None, *more: Any, **flags: Any) -> None:
        self.check_output_with_place(self._place(), atol, rtol, *more, **flags)

    def check_output_with_place(
        self,
        place: Any,
        atol: float | None = None,
        rtol: float | None = None,
        no_check_set: Any = None,
        equal_nan: bool = False,
        *more: bool,
        **flags: Any,
    ) -> None:
        """Compare `outputs` with what each mode that the flags select computes."""
        flags |= zip(_POSITIONAL_FLAGS, more, strict=False)
        stated = Stated(
            getattr(self, "rtol", None) if rtol is None else rtol,
            getattr(self, "atol", None) if atol is None else atol,
            self._leeway,
        )
        left_out = [no_check_set] if isinstance(no_check_set, str) else no_check_set or ()
        self._run(OutputCheck(self, self._device(place), stated, left_out, equal_nan), flags)

    def check_output_customized(self, checker: Any, custom_place: Any = None, **flags: Any) -> None:
        self.check_output_with_place_customized(checker, custom_place or self._place(), **flags)

    def check_output_with_place_customized(self, checker: Any, place: Any, **flags: Any) -> None:
        """Have `checker` judge the list of outputs."""
        self._run(CustomCheck(self, self._device(place), checker), flags)

    def check_grad(self, *arguments: Any, **flags: Any) -> None:
        self.check_grad_with_place(self._place(), *arguments, **flags)

    def check_grad_with_place(
        self,
        place: Any,
        inputs_to_check: Any,
        output_names: Any,
        no_grad_set: Any = None,
        numeric_grad_delta: float | None = None,
        in_place: bool = False,
        max_relative_error: float | None = None,
        user_defined_grads: Any = None,
        user_defined_grad_outputs: Any = None,
        *more: bool,
        numeric_place: Any = None,
        atol: float | None = None,
        **flags: Any,
    ) -> None:
        """Judge the gradients of these inputs in each mode that the flags select."""
        flags |= zip(_POSITIONAL_FLAGS, more, strict=False)
        check = GradientCheck(
            self,
            self._device(place),
            Stated(max_relative_error, atol, self._leeway),
            inputs=inputs_to_check,
            outputs=output_names,
            frozen=no_grad_set,
            gradients=user_defined_grads,
            upstream=user_defined_grad_outputs,
            numeric_device=places.device_of(numeric_place or "cpu"),
        )
        self._run(check, {**flags, "numeric_grad_delta": numeric_grad_delta, "in_place": in_place})

    def check_inplace_output_with_place(self, place: Any, *_: Any, **__: Any) -> None:
        reason = "opvet does not check in-place forms"
        self._record([Entry("output", "check_inplace_output_with_place", "not run", reason)])

    def calc_output(self, place: Any) -> list[Array]:
        """Compute the outputs, and compare nothing."""
        case, device = OpCall.of(self), places.device_of(place)
        try:
            with BACKEND.checking(device, LEDGER.seed):
                outcome = CallRunner(case, device, LEGACY if case.proto else "eager").run()
        except NotRun as reason:
            self._skip(str(reason))
        return [value.raw for value in outcome.outputs.values()]

    @staticmethod
    def np_dtype_to_base_dtype(array: Any) -> Any:
        return array

    np_dtype_to_fluid_dtype = np_dtype_to_base_dtype

    def is_bfloat16_op(self) -> bool:
        return self._has_dtype("bfloat16")

    def is_float16_op(self) -> bool:
        return self._has_dtype("float16")

    def _has_dtype(self, name: str) -> bool:
        return self.dtype is not None and str(dtype_named(self.dtype)) == name

    def _get_places(self) -> list[Any]:
        return [tensors.place_of(self._place())]

    def _place(self) -> str:
        return "cpu" if getattr(self, "_cpu_only", False) else places.chosen()

    def _device(self, place: Any) -> str:
        if self._watch:
            self._watch.stop()
        return places.device_of(place)

    def _run(self, check: OpTestCheck, flags: Mapping[str, Any]) -> None:
        entries = check.run(flags)
        self._record(entries)
        failed = [
            f"{entry.check} of {check.case.op_type or 'python_api'} on {entry.device},"
            f" {entry.mode}: {entry.message}"
            for entry in entries
            if entry.status == "fail"
        ]
        if failed:
            raise self.failureException("\n".join(failed)) from check.error
        if not self._in_test:
            self._demand_judgement(entries)

    def _record(self, entries: list[Entry]) -> None:
        self._entries += tuple(entries)
        if LEDGER.entries is not None:
            LEDGER.entries += entries
            return
        for entry in entries:
            if not entry.judged:
                text = f"{type(self).__name__}: {entry.status}: {entry}"
                warnings.warn(text, NotCheckedWarning, stacklevel=2)

    def _demand_judgement(self, entries: Any) -> None:
        missed = [entry for entry in entries if entry.status == "not run"]
        if missed and LEDGER.strict:
            self.fail("\n".join(f"not run: {entry}" for entry in missed))
        if not any(entry.judged for entry in entries):
            reasons = dict.fromkeys(entry.message for entry in missed or entries)
            self._skip("; ".join(reasons) or "the test made no check")

    def _skip(self, reason: str) -> NoReturn:
        raise unittest.SkipTest(f"nothing was compared: {reason}")

    def _callTestMethod(self, method: Callable[[], object]) -> None:
        """A test passes only if something was compared, by a check or by its own assertion."""
        watch = self._watch = AssertionWatch()
        self._in_test = True
        try:
            watch.start()
            super()._callTestMethod(method)  # type: ignore[misc]
        finally:
            watch.stop()
            self._in_test = False
        if not (self._entries or watch.seen) and LEDGER.entries is not None:
            LEDGER.entries.append(Entry("", "", "no effect", "the test made no check"))
        if self._entries or not watch.seen:
            self._demand_judgement(self._entries)
