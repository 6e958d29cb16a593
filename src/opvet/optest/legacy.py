"""Running the operator itself, by its `op_type`, in Paddle's legacy static graph.

It is the only way to what no Python function reaches: broadcasting along `axis`, side outputs,
and classes that have no `python_api`.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import paddle
from paddle.base import backward, core, framework

from opvet.backends.errors import NoGradient
from opvet.backends.modes import NotRun
from opvet.backends.paddle import evidence, tensors
from opvet.backends.paddle.evidence import NoKernel
from opvet.optest.case import OpCall, Value, dtype_code, dtype_named, from_raw

# What the backward pass adds around the operator's own gradient.
_PLUMBING = ("assign", "fill_constant", "fill_any_like", "fill_zeros_like", "shape")


class Program:
    """A legacy graph of one operator and its gradients, built once and run on any values."""

    def __init__(
        self,
        case: OpCall,
        device: str,
        only: Sequence[str] | None = None,
        wanted: Sequence[str] = (),
        free: Sequence[str] = (),
        upstream: Sequence[Value] = (),
    ) -> None:
        if case.proto is None:
            raise NotRun(f'Paddle has no legacy operator "{case.op_type}"')
        self._case, self._device = case, device
        self._place = tensors.place_of(device)
        with _legacy_graph():
            self._program = framework.Program()
            with framework.program_guard(self._program, framework.Program()):
                block = self._program.global_block()
                inputs = {v.name: _declare(block, f"in.{v.name}", v) for v in case.inputs}
                for name in (*wanted, *free):
                    inputs[name].stop_gradient = False
                outputs = self._append(block, inputs)
                names = [v.name for v in case.outputs] if only is None else only
                self._outputs = {name: outputs[name] for name in names if name in outputs}
                if only is not None and (absent := set(only) - set(outputs)):
                    raise NotRun(f"{case.op_type} has no output {', '.join(sorted(absent))}")
                found = self._differentiate(block, inputs, [*wanted, *free], upstream)
                self._gradients = {name: found[name] for name in wanted if name in found}
            self._executor = paddle.static.Executor(self._place)
        self.ran = self._kernels()

    def _append(self, block: Any, inputs: Mapping[str, Any]) -> dict[str, Any]:
        case, proto = self._case, self._case.proto
        given: dict[str, list[Any]] = {}
        for value in case.inputs:
            given.setdefault(value.slot, []).append(inputs[value.name])
        outputs: dict[str, Any] = {}
        made: dict[str, list[Any]] = {}
        for slot in proto.outputs:
            names = [value.name for value in case.outputs if value.slot == slot.name]
            for name in names or ([] if slot.dispensable else [slot.name]):
                outputs[name] = block.create_var(name=f"out.{name}")
                made.setdefault(slot.name, []).append(outputs[name])
        attrs = {name: _attribute(value) for name, value in case.attrs.items()}
        block.append_op(type=case.op_type, inputs=given, outputs=made, attrs=attrs)
        return outputs

    def _differentiate(
        self,
        block: Any,
        inputs: Mapping[str, Any],
        wanted: Sequence[str],
        upstream: Sequence[Value],
    ) -> dict[str, Any]:
        if not wanted:
            return {}
        if not core.has_non_empty_grad_op_maker(self._case.op_type):
            raise NoGradient
        roots = [self._outputs[value.name] for value in upstream]
        for root, value in zip(roots, upstream, strict=True):
            # What depends on a tensor's values is unknown while the graph is built.
            root.desc.set_shape(value.array.shape)
            root.stop_gradient = False
        seeds = [_declare(block, f"up.{value.name}", value) for value in upstream]
        found = backward.gradients(roots, [inputs[name] for name in wanted], seeds)
        return {name: each for name, each in zip(wanted, found, strict=False) if each is not None}

    def _kernels(self) -> list[str]:
        """The legacy executor lists no kernels, and falls back unseen, so ask the registry."""
        names = [op.type for op in self._program.global_block().ops]
        names = [name for name in names if name == self._case.op_type or name not in _PLUMBING]
        if self._device != "cpu":
            registry = core._get_registered_phi_kernels("all")
            backend = self._device.partition(":")[0].lower()
            # The first float decides the kernel, as an index or a mask may come before it.
            inputs = sorted(self._case.inputs, key=lambda value: not value.dtype.inexact)
            ending = f" {inputs[0].dtype})" if inputs else ""
            for name in names:
                # A key reads (GPU, Undefined(AnyLayout), float32).
                keys = [key.lower() for key in registry.get(core._get_phi_kernel_name(name), ())]
                own = [key for key in keys if key.startswith(f"({backend}")]
                if not any(key.endswith(ending) for key in own):
                    raise NoKernel(f"Paddle falls back from {self._device} to the CPU for {name}")
        return [f"legacy operator {name}" for name in names]

    def run(
        self, inputs: Sequence[Value], upstream: Sequence[Value] = ()
    ) -> tuple[dict[str, Value], dict[str, Value]]:
        feed = {f"in.{value.name}": self._tensor(value) for value in inputs}
        feed |= {f"up.{value.name}": self._tensor(value) for value in upstream}
        fetch = [*self._outputs.values(), *self._gradients.values()]
        with _legacy_graph(), evidence.flags(new_executor_serial_run=True):
            fetched: Iterator[Any] = iter(
                self._executor.run(
                    self._program, feed, fetch, scope=core.Scope(), return_numpy=False
                )
            )
        outputs, gradients = (
            {
                name: from_raw(name, name, np.array(tensor))
                for name, tensor in zip(names, fetched, strict=False)
                if tensor._is_initialized() or (0 in tensor.shape() and self._empty(name))
            }
            for names in (self._outputs, self._gradients)
        )
        return outputs, gradients

    def _empty(self, name: str) -> bool:
        values = (*self._case.inputs, *self._case.outputs)
        return any(value.name == name and not value.array.size for value in values)

    def _tensor(self, value: Value) -> Any:
        tensor = core.DenseTensor()
        tensor.set(np.asarray(value.raw, order="C"), self._place)
        if value.lod:
            tensor.set_recursive_sequence_lengths(value.lod)
        return tensor


@contextmanager
def _legacy_graph() -> Iterator[None]:
    # Entered in static mode, Paddle's guard leaves the eager tracer and place alone.
    with framework._dygraph_guard(None), paddle.pir_utils.OldIrGuard():
        yield


def _declare(block: Any, name: str, value: Value) -> Any:
    return block.create_var(
        name=name,
        shape=value.array.shape,
        dtype=core.VarDesc.VarType(dtype_code(value.dtype)),
        lod_level=len(value.lod or ()),
        stop_gradient=True,
    )


def _attribute(value: Any) -> Any:
    if isinstance(value, core.DataType | core.VarDesc.VarType) and (dtype := dtype_named(value)):
        return dtype_code(dtype)
    return value
