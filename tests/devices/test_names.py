import pytest

from opvet.devices.cards import KINDS
from opvet.devices.names import canonical_device, card_kinds, framework_name


@pytest.mark.parametrize("backend", ["", "torch", "paddle", "jax", "onnx"])
def test_a_frameworks_name_leads_back_to_its_kind(backend):
    for kind in (*KINDS, "custom"):
        assert kind in card_kinds(f"{framework_name(kind, backend)}:1")


def test_claims_treat_cuda_and_hip_as_one_device():
    same = ["cuda:1", "gpu", "rocm", "hip", "dcu", "CUDAExecutionProvider"]
    assert set(map(canonical_device, same)) == {"gpu"}
    assert list(map(canonical_device, ["xpu:0", "npu", "cpu"])) == ["xpu", "npu", "cpu"]
