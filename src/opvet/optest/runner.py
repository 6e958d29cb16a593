"""Running a case in one mode, through the Paddle backend."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np
import paddle

from opvet.backends.modes import Job, NotRun, Tensor
from opvet.backends.paddle import evidence
from opvet.backends.paddle.backend import BACKEND
from opvet.backends.paddle.modes import Untraceable, WrongInference
from opvet.optest import legacy
from opvet.optest.binding import Call
from opvet.optest.case import OpCall, Value, layer_of
from opvet.optest.ledger import LEDGER

LEGACY = "legacy"


@dataclass
class CallResult:
    outputs: dict[str, Value]
    gradients: dict[str, Value]
    """An input that the result does not depend on is absent."""
    ran: list[str]


class CallRunner:
    """Builds once, and then runs any values of the same shapes. Use it in `BACKEND.checking`."""

    def __init__(
        self,
        case: OpCall,
        device: str,
        mode: str,
        variant: str = "",
        only: Sequence[str] | None = None,
        wanted: Sequence[str] = (),
        frozen: Collection[str] = (),
    ) -> None:
        self.case, self._device, self._variant = case, device, variant
        self._only, self._wanted, self._frozen = only, wanted, frozen
        self._call: Call | None = None
        self._program: legacy.Program | None = None
        if mode != LEGACY:
            make = BACKEND.modes[mode]
            if isinstance(make, str):
                raise NotRun(make)
            if any(value.lod for value in case.inputs):
                raise NotRun("only the legacy graph takes sequence lengths")
            self._mode = make(device) if make else None
            api = case.api if mode in ("eager", "graph") else case.public_api
            if make and layer_of(api):
                raise Untraceable("a PyLayer runs only in eager mode")
            self._call = Call(case, api, only)

    def run(self, inputs: Sequence[Value] = (), upstream: Sequence[Value] = ()) -> CallResult:
        inputs = inputs or self.case.inputs
        _reseed()
        try:
            if self._call:
                return self._run_function(self._call, inputs, upstream)
            self._program = self._program or legacy.Program(
                self.case, self._device, self._only, self._wanted, self._free(), upstream
            )
            return CallResult(*self._program.run(inputs, upstream), self._program.ran)
        except WrongInference as error:
            # As when an axis is a tensor. No upstream gradient fits such a graph.
            raise NotRun(str(error)) from error
        except Exception as error:
            if reason := evidence.missing_kernel(error, self._device):
                if not (self._call or reason.dtype) and inputs:
                    # The legacy executor does not say which dtype it lacks.
                    reason.args = (f"{reason} for {inputs[0].dtype}",)
                raise reason from error
            raise

    def rerun(self, inputs: Sequence[Value]) -> dict[str, Value]:
        """The outputs for other values. The first run gave the evidence, which is not free."""
        if not self._call or self._mode:
            return self.run(inputs).outputs
        _reseed()
        outputs = self._call(*map(self._upload, inputs))
        return self._download(self._call.names, outputs)

    def _run_function(
        self, call: Call, inputs: Sequence[Value], upstream: Sequence[Value]
    ) -> CallResult:
        tensors, seeds = ([self._upload(value) for value in each] for each in (inputs, upstream))
        names = [value.name for value in inputs]
        wanted = tuple(names.index(name) for name in self._wanted)
        free = [names.index(name) for name in self._free(call.sizes)]
        if self._mode:
            # A decomposition's evidence must be about the gradients that are compared.
            asked = wanted if self._variant else (*wanted, *free)
            job = Job(call, tensors, asked, dict(enumerate(seeds)), self._variant, 0, call.own)
            done = self._mode.run(job)
            gradients = self._download(self._wanted, (done.gradients or ())[: len(wanted)])
            return CallResult(self._download(call.names, done.outputs), gradients, list(done.ran))
        for position in (*wanted, *free):
            tensors[position] = BACKEND.track(tensors[position])
        ran: set[str] = set()
        outputs = BACKEND.watch(lambda: call(*tensors), tensors, call.own, ran)
        # Read first: a backward pass may free or overwrite them.
        results = self._download(call.names, outputs)
        leaves = [tensors[position] for position in (*wanted, *free)]
        found = BACKEND.backward(outputs, seeds, leaves)[: len(wanted)] if wanted else ()
        return CallResult(results, self._download(self._wanted, found), sorted(ran))

    def _free(self, sizes: Collection[str] = ()) -> list[str]:
        """As in training, the backward kernel also works for the inputs that are not checked."""
        return [
            value.name
            for value in (self.case.inputs if self._wanted else ())
            if value.name not in self._wanted
            and value.dtype.differentiable
            and value.slot not in sizes
            and {value.name, value.slot}.isdisjoint(self._frozen)
        ]

    def _upload(self, value: Value) -> Tensor:
        return BACKEND.upload(value.dtype.encode(value.array), value.dtype, self._device)

    def _download(self, names: Sequence[str], tensors: Sequence[Tensor | None]) -> dict[str, Value]:
        values = {}
        for name, tensor in zip(names, tensors, strict=True):
            if tensor is not None:
                if tensor.is_selected_rows():
                    raise NotRun(f"the gradient of {name} is sparse")
                dtype = BACKEND.dtype_of(tensor)
                array = np.array(dtype.decode(BACKEND.download(tensor)))
                values[name] = Value(name, name, array, dtype)
        return values


def _reseed() -> None:
    """A random operator must draw the same numbers each time to have a derivative."""
    paddle.seed(LEDGER.seed % 2**32 or 1)
