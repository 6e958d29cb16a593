"""Sessions on one local execution provider, and the evidence of what they run."""

import ctypes
import functools
import re
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
from onnx import GraphProto, ModelProto, NodeProto, helper
from onnxruntime.capi import onnxruntime_pybind11_state as errors

from opvet.backends.modes import NotRun
from opvet.backends.onnx.placement import OLDEST_OPSET, named, nodes_of, shape_arithmetic
from opvet.dtypes import Array, DType, as_dtype
from opvet.errors import UsageError, require_known

_SUFFIX = "ExecutionProvider"
# These send their inputs to another machine.
_REMOTE = {"azure"}
# The prefix of what the runtime adds around a node that has no float16 kernel.
_WIDENED = "InsertedPrecisionFreeCast"
_NAMES = {
    code: helper.tensor_dtype_to_np_dtype(code).name for code in helper.get_all_tensor_dtypes()
}
_CODES = {name: code for code, name in _NAMES.items()}


class Fallback(NotRun):
    """Some of a model would run on another device, or in another type."""


class OnAnotherProvider(Fallback):
    """The provider has no kernel for a node, at least in this opset."""


def code_of(dtype: DType) -> int:
    return _CODES[dtype.name]


def dtype_from(code: int) -> DType:
    return as_dtype(_NAMES[code])


@dataclass(frozen=True, eq=False)
class Tensor:
    """Encoded values on the host. A session copies them to and from its device."""

    raw: Array
    dtype: Any
    """A DType, or the name of a type that opvet lacks."""
    device: str


def provider_of(device: str) -> tuple[str, dict[str, str]]:
    """The provider and its options, for a name such as cpu, cuda:1 or CUDAExecutionProvider."""
    name, colon, number = device.partition(":")
    name = short_name(name)
    if name in _REMOTE:
        raise UsageError(f'the onnx device "{device}" is remote, and opvet runs only local ones')
    offered = {short_name(full): full for full in onnxruntime.get_available_providers()}
    require_known("onnx device", name, [each for each in offered if each not in _REMOTE])
    if colon and (name == "cpu" or not number.isdecimal()):
        raise UsageError(f'onnx has no device "{device}"')
    options = {"device_id": number} if colon else {}
    return offered[name], options | ({"use_tf32": "0"} if name == "cuda" else {})


def short_name(provider: str) -> str:
    return provider.lower().removesuffix(_SUFFIX.lower())


def title(node: NodeProto) -> str:
    return f"{node.domain}.{node.op_type}" if node.domain else node.op_type


def versioned(graph: GraphProto, opset: int, domains: Sequence[str] = ()) -> ModelProto:
    imports = [helper.make_opsetid("", opset)]
    version = helper.find_min_ir_version_for(imports)
    imports += [helper.make_opsetid(domain, 1) for domain in domains]
    return helper.make_model(graph, opset_imports=imports, ir_version=version)


def _probe(opset: int) -> ModelProto:
    ends = [helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, [1]) for name in "xy"]
    graph = helper.make_graph([helper.make_node("Neg", ["x"], ["y"])], "probe", ends[:1], ends[1:])
    return versioned(graph, opset)


@functools.cache
def _probe_session(device: str) -> Any:
    """None if the provider never worked. Each cell then says why."""
    try:
        return _open(_probe(OLDEST_OPSET), device, optimise=False)
    except Exception:
        return None


def still_works(device: str) -> bool:
    if device == "cpu" or (session := _probe_session(device)) is None:
        return True
    try:
        return bool(session.run(None, {"x": np.ones(1, np.float32)})[0] == -1)
    except Exception:
        return False


@functools.cache
def newest_opset() -> int:
    """The onnx package is often ahead of the runtime, which then refuses its default."""
    for opset in range(onnx.defs.onnx_opset_version(), OLDEST_OPSET - 1, -1):
        try:
            _open(_probe(opset), "cpu", optimise=False)
        except (errors.Fail, errors.InvalidArgument):
            continue
        return opset
    raise UsageError(f"onnxruntime {onnxruntime.__version__} loads no model of opset 21 or later")


def _open(model: ModelProto, device: str, optimise: bool, save: Path | None = None) -> Any:
    provider = provider_of(device)
    levels, options = onnxruntime.GraphOptimizationLevel, onnxruntime.SessionOptions()
    options.graph_optimization_level = levels.ORT_ENABLE_ALL if optimise else levels.ORT_DISABLE_ALL
    # A pool for each of a cell's many sessions would cost more than their work.
    options.intra_op_num_threads = 1
    options.log_severity_level = 4
    options.add_session_config_entry("session.record_ep_graph_assignment_info", "1")
    if save:
        options.optimized_model_filepath = str(save)
    # By default any error, in loading or in running, is answered by trying again on the CPU.
    return onnxruntime.InferenceSession(
        model.SerializeToString(),
        options,
        providers=[provider],
        enable_fallback=False,
        read_config_from_model=False,
    )


class Session:
    """A loaded model. Raises Fallback unless it runs as asked."""

    def __init__(self, model: ModelProto, device: str, optimise: bool) -> None:
        self._device, model = device, model if device == "cpu" else named(model)
        try:
            self._session, ran = self._load(model, optimise)
        except Exception as error:
            if refusal := _refusal(error):
                raise NotImplementedError(refusal) from None
            raise
        provider = provider_of(device)[0]
        # A provider that cannot start is dropped with no more than a warning.
        if provider not in self._session.get_providers():
            raise Fallback(f"{provider} did not start, so the CPU provider would run the model")
        self.ran: set[str] = set()
        on_sizes = set() if device == "cpu" else shape_arithmetic(ran or model.graph)
        for part in self._session.get_provider_graph_assignment_info():
            names = sorted({node.op_type for node in part.get_nodes() if node.name not in on_sizes})
            if names and part.ep_name != provider:
                raise OnAnotherProvider(f"{', '.join(names)} would fall back to {part.ep_name}")
            self.ran.update(names)
        if ran is not None:
            nodes = list(nodes_of(ran))
            self.ran = set(map(title, nodes))
            widened = [n for n in nodes if any(_WIDENED in end for end in (*n.input, *n.output))]
            if widened:
                names = sorted(set(map(title, widened)) - {"Cast"}) or ["a node"]
                raise Fallback(f"the runtime inserts casts to run {', '.join(names)} in float32")

    def _load(self, model: ModelProto, optimise: bool) -> tuple[Any, GraphProto | None]:
        with tempfile.TemporaryDirectory(prefix="opvet-") as folder:
            saved = Path(folder, "ran.onnx")
            try:
                session = _open(model, self._device, optimise, saved)
            except errors.Fail as error:
                # A provider that compiles nodes, as TensorRT does, leaves nothing to save.
                if "compiled nodes" not in str(error):
                    raise
                return _open(model, self._device, optimise), None
            return session, onnx.load(saved, load_external_data=False).graph

    def run(self, inputs: dict[str, Tensor], outputs: Sequence[str]) -> list[Tensor]:
        wrap = onnxruntime.OrtValue.ortvalue_from_numpy_with_onnx_type
        feeds = {name: wrap(each.raw, code_of(each.dtype)) for name, each in inputs.items()}
        quiet = onnxruntime.RunOptions()
        quiet.log_severity_level = 4
        try:
            results = self._session.run_with_ort_values(list(outputs), feeds, quiet)
        except Exception as error:
            # Some kernels are registered for every type, and look at it only when they run.
            if refusal := _refusal(error):
                raise NotImplementedError(refusal) from None
            raise
        return list(map(self._read, results))

    def _read(self, value: Any) -> Tensor:
        name = _NAMES[value.element_type()]
        held = np.dtype(name)
        if held.isbuiltin == 1 or held.hasobject:
            return Tensor(np.array(value.numpy()), name, self._device)
        # The runtime gives no array for a type that is not NumPy's own.
        data = ctypes.string_at(value.data_ptr(), value.tensor_size_in_bytes())
        raw = np.frombuffer(data, f"i{held.itemsize}").reshape(value.shape())
        return Tensor(raw, name, self._device)


def _refusal(error: Exception) -> str | None:
    """What an error says, if that is that the runtime or ONNX itself lacks a type."""
    text = str(error)
    if found := re.search(r"Type '[a-z(]+\((\w+)\)+' of .* of operator \((\w+)\) .* invalid", text):
        return f"ONNX does not define {found[2]} for {found[1]}"
    if found := re.search(r"Could not find an implementation for (\S+)", text):
        return f"the runtime has no kernel for {found[1]} in this type"
    if found := re.search(r"tensor\((\w+)\) is not currently registered", text):
        return f"the runtime has no {found[1]} tensors"
    if isinstance(error, errors.NotImplemented) or "data type is not supported" in text:
        return text.rpartition(" : ")[2].rpartition("Status Message: ")[2]
    return None
