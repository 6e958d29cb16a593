"""check_output: each mode's results, compared with the class's or given to its own checker."""

from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from typing import Any

import numpy as np

from opvet.backends.modes import NotRun
from opvet.dtypes import BFLOAT16, FLOAT32, DType
from opvet.errors import UsageError
from opvet.optest.case import DTYPE_ATTRIBUTES, Value, dtype_named, is_paddles, layer_of
from opvet.optest.checks import OPERATOR, OpTestCheck, Unlike, Wrong
from opvet.optest.flags import Request
from opvet.optest.ledger import Entry
from opvet.optest.runner import LEGACY, CallRunner
from opvet.optest.tolerances import Stated, compare_output, hides_all, output_defaults


class OutputCheck(OpTestCheck):
    kind = "output"

    def __init__(
        self, test: Any, device: str, stated: Stated, left_out: Collection[str], equal_nan: bool
    ) -> None:
        super().__init__(test, device)
        self._stated, self._equal_nan = stated, equal_nan
        self._expected = [
            value
            for value in self.case.outputs
            if value.name not in left_out and value.slot not in left_out
        ]
        if not self._expected:
            raise UsageError(
                "nothing to compare: outputs is empty, or all of it is in no_check_set"
            )
        self._unseen = {value.name for value in self._expected}
        self._misstated: dict[str, DType] = {}
        self._cpu_dtypes: dict[str, DType | None] = {}

    def judge(self, request: Request) -> str:
        # The legacy graph is asked only for what is still open, unless it runs other kernels.
        only = None
        if request is OPERATOR:
            only = [v.name for v in self._expected if v.name in self._unseen or not self._unseen]
        outcome = CallRunner(self.case, self.device, request.mode, request.variant, only).run()
        self.ran = outcome.ran
        pairs = [(outcome.outputs[v.name], v) for v in self._expected if v.name in outcome.outputs]
        if not pairs:
            raise NotRun(
                f"it returns none of {', '.join(only or (v.name for v in self._expected))}"
            )
        faults, hidden = [], []
        for got, want in pairs:
            if got.array.shape != want.array.shape:
                raise Unlike(f"{want.name} has shape {got.array.shape}, want {want.array.shape}")
            self._vet_dtype(got, want)
            dtype = self.case.coarsest(got.dtype)
            stated = self.for_mode(self._stated, request, output_defaults(dtype))
            faults.append(compare_output(got, want, stated, dtype, self._equal_nan))
            hidden += [want.name] * hides_all(got, want, stated, dtype)
        if any(faults):
            alike = all(got.dtype.inexact == want.dtype.inexact for got, want in pairs)
            raise (Wrong if alike else Unlike)("; ".join(filter(None, faults)))
        self._unseen -= {want.name for _, want in pairs}
        return f"compared {self.without(hidden, [want.name for _, want in pairs])}"

    def _vet_dtype(self, got: Value, want: Value) -> None:
        """Paddle compares no dtypes, so a class may state one that its operator never gives."""
        if got.dtype is want.dtype:
            return
        if want.name not in self._cpu_dtypes:
            self._cpu_dtypes[want.name] = self._cpu_dtype(want)
        right = self._cpu_dtypes[want.name]
        if right is not want.dtype and self._is_wider_reference(got, want):
            return
        if right is not got.dtype:
            raise Unlike(f"{want.name} has dtype {got.dtype}, want {want.dtype}")
        self._misstated[want.name] = got.dtype

    def _is_wider_reference(self, got: Value, want: Value) -> bool:
        """Whether the result keeps an input's type, and NumPy worked in a wider one."""
        named = [dtype_named(v) for k, v in self.case.attrs.items() if k in DTYPE_ATTRIBUTES]
        return (
            want.dtype not in named
            and any(value.dtype is got.dtype for value in self.case.inputs)
            and got.array.dtype.kind == want.array.dtype.kind
            and not want.dtype.half
            and np.can_cast(got.array.dtype, want.array.dtype)
        )

    def _cpu_dtype(self, want: Value) -> DType | None:
        """What Paddle's own operator gives. A user's function is no witness for itself."""
        name = want.name
        for mode in ("eager", LEGACY) if is_paddles(self.case.api) else (LEGACY,):
            with suppress(Exception), self.on("cpu"):
                dtype = CallRunner(self.case, "cpu", mode, only=[name]).run().outputs[name].dtype
                # Without a bfloat16 kernel, the legacy graph quietly gives float32.
                widened = mode == LEGACY and want.dtype is BFLOAT16 and dtype is FLOAT32
                return None if widened else dtype
        return None

    def needs_operator(self) -> bool:
        failed = any(e.status == "fail" and e not in self._misfits for e in self.entries)
        return not failed and (bool(self._unseen) or super().needs_operator())

    def finish(self) -> None:
        if self._unseen and {entry.status for entry in self.entries} & {"pass", "fail"} == {"pass"}:
            self.leave_out("outputs", f"no mode returned {', '.join(sorted(self._unseen))}")
        for name, dtype in self._misstated.items():
            reason = f"Paddle's CPU operator gives {name} as {dtype}, whatever the class states"
            self.entries.append(Entry(self.kind, "the dtype in outputs", "no effect", reason))


class CustomCheck(OpTestCheck):
    """The class's own function judges the outputs."""

    kind = "output"

    def __init__(self, test: Any, device: str, checker: Callable[[list[Any]], object]) -> None:
        super().__init__(test, device)
        self._checker = checker

    def judge(self, request: Request) -> str:
        outcome = CallRunner(self.case, self.device, request.mode, request.variant).run()
        self.ran = outcome.ran
        if not outcome.outputs:
            raise NotRun("it returns no output")
        arrays = [value.raw for value in outcome.outputs.values()]
        # Checkers are written for outputs in order of length.
        self._checker(sorted(arrays, key=lambda array: array.shape[:1]))
        return f"the class's checker accepted {', '.join(outcome.outputs)}"

    def run(self, options: Mapping[str, Any]) -> list[Entry]:
        # Checkers count on all of the operator's outputs, where a function may return fewer.
        return super().run({"check_dygraph": not self.needs_operator(), **options})

    def needs_operator(self) -> bool:
        return self.case.proto is not None and not layer_of(self.case.api)
