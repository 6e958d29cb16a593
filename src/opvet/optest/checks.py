"""One call of check_output or check_grad: every mode that it asks for, and an entry for each.

The legacy graph runs where no other mode judged anything, where python_api leaves out an expected
output, and for use_mkldnn. It never takes the place of a PyLayer, or of a function that cannot be
traced.
"""

from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import replace
from typing import Any

from opvet.backends.errors import NoGradient
from opvet.backends.modes import NotRun
from opvet.backends.paddle.backend import BACKEND
from opvet.backends.paddle.evidence import NoKernel
from opvet.backends.paddle.modes import WHOLE, Untraceable
from opvet.errors import UsageError
from opvet.optest import flags
from opvet.optest.case import OpCall, Value, is_paddles, layer_of
from opvet.optest.flags import Request
from opvet.optest.ledger import LEDGER, Entry, Verdict
from opvet.optest.runner import LEGACY, CallRunner
from opvet.optest.tolerances import Stated, compare_output

OPERATOR = Request("op_type", LEGACY)
_TOO_WIDE = "zeros would meet the stated tolerance of {}, and the result misses the default one"


class Wrong(Exception):
    """A result differs from what the class expects."""


class Unlike(Wrong):
    """A result has the wrong shape or type, which suggests that another function computed it."""


class OpTestCheck(ABC):
    """Runs each requested mode through `judge`, and turns how it ended into an `Entry`."""

    kind: str

    def __init__(self, test: Any, device: str) -> None:
        self.test, self.device, self.case = test, device, OpCall.of(test)
        self.entries: list[Entry] = []
        self.error: Exception | None = None
        """The first exception that a mode raised, for its traceback."""
        self.ran: list[str] = []
        self._lacks_kernel = False
        self._users_kernel = bool(layer_of(self.case.api))
        """Whether python_api does its own work, so that Paddle's operator says nothing of it."""
        # Paddle never calls the python_api of a plug-in's class, so many have one that does
        # not fit the operator. There the operator decides whose fault a misfit is.
        self._for_plugin = bool(getattr(test, "use_custom_device", False))
        self._misfits: list[Entry] = []
        self._hidden: dict[str, None] = {}
        """The tensors that passed beside others, but only by a tolerance that zeros would meet."""

    @abstractmethod
    def judge(self, request: Request) -> str:
        """Run one mode and say what was compared. Raise Wrong or NotRun."""

    def needs_operator(self) -> bool:
        """Whether the Python function has left something for the legacy graph to judge."""
        # No Python function passes these attributes on.
        onednn = self.case.attrs.get("use_mkldnn") or self.case.attrs.get("use_onednn")
        return bool(onednn or self._misfits) or not any(entry.judged for entry in self.entries)

    def run(self, options: Mapping[str, Any]) -> list[Entry]:
        requests, unmet = flags.read(self.test, self.kind, options)
        if self.case.api is None and not options.get("check_dygraph"):
            # Nobody asked for what the default would have to leave out.
            requests = [request for request in requests if request.flag != "check_dygraph"]
        only_prim = options.get("only_check_prim") and all(r.mode != "eager" for r in requests)
        with BACKEND.checking(self.device, LEDGER.seed):
            if any(request.mode in ("decomposed", "compiled") for request in requests):
                self._vet_public_api()
            for request in requests:
                self.attempt(request)
            # For a missing kernel the legacy graph would quietly run a float32 one.
            if not (only_prim or self._lacks_kernel) and self.needs_operator():
                self._attempt_operator()
            self.finish()
        if self._hidden:
            self.leave_out("tolerance", _TOO_WIDE.format(", ".join(self._hidden)))
        return self.entries + unmet

    def _attempt_operator(self) -> None:
        alone = not any(entry.judged for entry in self.entries)
        if alone and self._users_kernel:
            self.leave_out("python_api", "only eager mode can run it, and judged nothing")
            return
        self.attempt(OPERATOR)
        passed = self.entries[-1].status == "pass"
        if passed or self._lacks_kernel:
            for entry in self._misfits:
                entry.status = "not run"
                entry.message = f"python_api does not fit the operator: {entry.message}"
        if alone and passed and self.case.api and not is_paddles(self.case.api):
            self.leave_out("python_api", "no mode judged it; Paddle's operator ran in its place")

    def leave_out(self, what: str, reason: str) -> None:
        self.entries.append(Entry(self.kind, what, "not run", reason, "", self.device))

    def without(self, hidden: Collection[str], names: Sequence[str]) -> str:
        """List the tensors that were judged: those that no stated tolerance hid."""
        if not (judged := [name for name in names if name not in hidden]):
            raise NotRun(_TOO_WIDE.format(", ".join(names)))
        self._hidden |= dict.fromkeys(hidden)
        return ", ".join(judged)

    def on(self, device: str) -> AbstractContextManager[None]:
        """Work on a device that may not be the check's own."""
        return nullcontext() if device == self.device else BACKEND.checking(device, LEDGER.seed)

    def _vet_public_api(self) -> None:
        """Some classes name a public function that drops attributes, and so has other results."""
        case = self.case
        if case.api in (None, case.public_api):
            return

        def results(api: Any) -> dict[str, Value]:
            return CallRunner(replace(case, api=api), self.device, "eager").run().outputs

        try:
            own = results(case.api)
        except Exception:
            # The eager check reports that.
            return
        with suppress(Exception):
            pairs = [
                (got, own[name]) for name, got in results(case.public_api).items() if name in own
            ]
            if pairs and not any(
                got.array.shape != want.array.shape
                or compare_output(got, want, Stated(), case.coarsest(got.dtype), True)
                for got, want in pairs
            ):
                return
        self.case = replace(case, public_api=case.api)
        reason = "it does not compute what python_api does, which was used in its place"
        self.entries.append(Entry(self.kind, "public_python_api", "no effect", reason))

    def finish(self) -> None:  # noqa: B027
        """Add entries for what no mode covered."""

    def attempt(self, request: Request) -> None:
        status: Verdict
        self.ran, misfit = [], False
        try:
            status, message = "pass", self.judge(request)
        except NotRun as reason:
            if request.optional:
                return
            status, message = "not run", str(reason)
            self._lacks_kernel |= isinstance(reason, NoKernel) and not request.variant
            self._users_kernel |= isinstance(reason, Untraceable) and request.mode == "graph"
        except Wrong as wrong:
            status, message = "fail", str(wrong)
            misfit = isinstance(wrong, Unlike)
        except NoGradient:
            status, message = "fail", "the outputs have no gradient"
        except UsageError:
            raise
        except Exception as error:
            self.error, misfit = self.error or error, True
            status, message = "fail", f"raised {type(error).__name__}: {_cause(error)}"
        mode = f"{request.mode}, {request.variant}" if request.variant else request.mode
        ran = list(dict.fromkeys(self.ran))
        self.entries.append(Entry(self.kind, request.flag, status, message, mode, self.device, ran))
        if misfit and self._for_plugin and request is not OPERATOR:
            self._misfits.append(self.entries[-1])

    def for_mode(self, stated: Stated, request: Request, defaults: tuple[float, float]) -> Stated:
        if request.mode == "compiled":
            return stated.at_least(self.test, "cinn", *defaults)
        if request.variant == WHOLE:
            stated = stated.at_least(self.test, "fw_comp", *defaults)
        if request.variant and self.kind == "gradient":
            stated = stated.at_least(self.test, "rev_comp", *defaults)
        return stated


def _cause(error: Exception) -> str:
    """Paddle's executor puts the Python stack that built the graph before the cause."""
    lines = [line.strip() for line in str(error).splitlines() if line.strip()]
    if lines[:1] == ["In user code:"]:
        first = next((i for i, line in enumerate(lines) if "Error: " in line), 0)
        lines = lines[first:]
    return " ".join(lines)[:600]
