"""ONNX Runtime's GPU providers, played by its CPU provider under another name."""

from types import SimpleNamespace

import pytest

import opvet
from opvet.backends.onnx import backend, model, op, runtime
from opvet.checking.engine import cell
from opvet.devices.names import card_kinds, framework_name
from opvet.support import registries

onnx, onnxruntime = runtime.onnx, runtime.onnxruntime
CUDA, CPU = "CUDAExecutionProvider", "CPUExecutionProvider"


@pytest.fixture
def cuda(monkeypatch):
    """`on_cpu` says from which opset on each kind of node is left to the CPU."""
    state, open_session = SimpleNamespace(on_cpu={}, broken=False), runtime._open

    class Session:
        def __init__(self, proto, optimise, save):
            self._real = open_session(proto, "cpu", optimise, save)
            self._opset = proto.opset_import[0].version

        def get_providers(self):
            return [CUDA, CPU]

        def get_provider_graph_assignment_info(self):
            return [
                SimpleNamespace(
                    ep_name=CPU if self._opset >= state.on_cpu.get(node.op_type, 99) else CUDA,
                    get_nodes=lambda node=node: [node],
                )
                for part in self._real.get_provider_graph_assignment_info()
                for node in part.get_nodes()
            ]

        def __getattr__(self, name):
            if state.broken:
                raise RuntimeError("CUDA failure 700: an illegal memory access was encountered")
            return getattr(self._real, name)

    def opened(proto, device, optimise, save=None):
        if device == "cpu":
            return open_session(proto, device, optimise, save)
        return Session(proto, optimise, save)

    monkeypatch.setattr(onnxruntime, "get_available_providers", lambda: [CUDA, CPU])
    monkeypatch.setattr(runtime, "_open", opened)
    monkeypatch.setattr(backend, "_card_name", lambda device: "NVIDIA H100 (sm_90)")
    monkeypatch.setattr(cell, "_poisoned", {})
    runtime._probe_session.cache_clear()
    yield state
    runtime._probe_session.cache_clear()


def results(operator, kernel=None, dtypes="float32", **options):
    options |= {"backend": "onnx", "devices": "cuda", "dtypes": dtypes}
    return opvet.check(operator, kernel, **options).results


def test_a_kernel_that_only_an_earlier_opset_has_is_found(cuda):
    cuda.on_cpu = {"Sin": 22}
    (result,) = results("sin")
    assert result.status == "pass", result.message
    assert result.details["evidence"]["ran"] == ["Sin", "opset 21"]
    assert result.details["evidence"]["arithmetic"] == ["h100"]
    cuda.on_cpu = {"Sin": 0}
    assert "Sin would fall back" in results("sin")[0].message


def test_only_shape_arithmetic_may_run_on_the_cpu(cuda):
    exported = onnx.parser.parse_model(
        """<ir_version: 10, opset_import: ["": 21]>
        negated (float[b, n] x) => (float[b, n] y) <int64[1] first = {0}, int64[1] last = {1}> {
            sizes = Shape(x)  b = Gather(sizes, first)  n = Gather(sizes, last)
            shape = Concat<axis = 0>(b, n)  minus = Neg(x)  y = Reshape(minus, shape)
        }"""
    )
    domain = opvet.Domain(ranks=2, nonempty=True)
    cuda.on_cpu = dict.fromkeys(["Gather", "Concat"], 0)
    (result,) = results("negative", model(exported), domain=domain)
    assert result.status == "pass", result.message
    (joined,) = results("negative", lambda x: op.Concat(op.Neg(x), axis=0), domain=domain)
    assert "Concat would fall back" in joined.message


def test_a_fault_is_not_blamed_on_later_cells(cuda):
    def breaks(x):
        cuda.broken = True
        return op.Neg(x)

    first, later = results("negative", breaks, ["float32", "float64"])
    assert "the device no longer works" in first.message
    assert later.details["poisoned_by"] == first.id


def test_providers_by_their_cards():
    assert framework_name("hip", "onnx") == "migraphx"
    assert (card_kinds("migraphx"), card_kinds("tensorrt")) == (["hip"], ["cuda"])


def test_a_runtime_that_crashes_as_it_lists_its_kernels(monkeypatch):
    monkeypatch.setattr(registries, "_LIST_ONNX", "import os; os.kill(os.getpid(), 9)")
    with pytest.raises(opvet.UsageError, match="failed to list its kernels: exit status -9"):
        registries.read("live:onnx")
