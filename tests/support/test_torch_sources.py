"""Reading PyTorch's registrations, and comparing them with no device."""

from pathlib import Path

import pytest

from opvet.errors import UsageError
from opvet.support import sources
from opvet.support.chips import Chips

NATIVE = """\
- func: add.Tensor(Tensor self, Tensor other) -> Tensor
  structured_delegate: add.out
  dispatch:
    SparseCPU: add_sparse
- func: add.out(Tensor self, Tensor other, *, Tensor(a!) out) -> Tensor(a!)
  structured: True
  dispatch:
    CPU, CUDA: add_out
- func: linear(Tensor input, Tensor weight) -> Tensor
- func: gelu(Tensor self) -> Tensor
  dispatch: {CPU: gelu, MPS: gelu_mps}
  autogen: gelu.out
- func: gelu_backward(Tensor grad, Tensor self) -> Tensor
  dispatch: {CPU: gelu_backward}
- func: layer_norm(Tensor self) -> Tensor
  dispatch: {CPU: fused, CompositeExplicitAutograd: steps}
- func: nowhere(Tensor self) -> Tensor
  dispatch: {}
"""

BLOCKS = """\
#include "macros.h"
// TORCH_LIBRARY_IMPL(aten, XPU, m) { m.impl("commented", f); }
TORCH_LIBRARY_IMPL(aten, CHIP, lib) {
  lib.impl(TORCH_SELECTIVE_NAME("aten::add.out"), TORCH_FN(add)).impl("mul.out", &mul);
  KERNEL(gelu)
#ifdef WITH_BLAS
  lib.impl("mm", [](const Tensor& a, const Tensor& b) { return blas(a, b); });
#endif
  lib.impl("sub.Tensor", torch::CppFunction::makeFromBoxedFunction<&cpu_fallback>());
  lib.impl("clone", torch::CppFunction::makeFallthrough());
  for (auto name : slow) lib.impl(name, CppFunction::makeFromBoxedFunction<&cpu_fallback>());
}
TORCH_LIBRARY_IMPL(aten, AutogradXPU, m) { m.impl("linear", f); }
TORCH_LIBRARY_IMPL(_, AutogradXPU, m) { m.fallback(f); }
TORCH_LIBRARY_IMPL(aten, SparseXPU, m) { m.impl("sparse", f); add_more(m); }
TORCH_LIBRARY(vision, m) { m.def("nms(Tensor x) -> Tensor"); m.impl("nms", torch::kXPU, &nms); }
REGISTER_XPU_KERNEL(stub, f);
"""


def kernels_of(*names, defines=()):
    found = sources.read(names, defines)
    assert not found.unread
    return {chip.name: chip.kernels for chip in Chips(found).chips}


def test_native_functions(here):
    here("native_functions.yaml", NATIVE)
    found = {name: set(each.table) for name, each in kernels_of(".").items()}
    assert found == {
        "cpu": {"add.Tensor", "add.out", "gelu", "gelu_backward", "layer_norm"},
        "cuda": {"add.Tensor", "add.out"},
        "mps": {"gelu"},
    }
    assert set(sources.read(["."]).composites) == {"add.Tensor", "linear", "gelu.out", "layer_norm"}


def test_pytorchs_own_file_agrees_with_its_dispatcher():
    folder = Path(pytest.importorskip("torchgen").__path__[0], "packaged/ATen/native")
    stated = kernels_of(str(folder / "native_functions.yaml"))["cpu"].table.keys()
    live = {name for name in kernels_of("live:torch")["cpu"].table if "::" not in name}
    assert len(stated) > 1000
    assert stated <= live
    assert len(live - stated) < 20


@pytest.mark.parametrize(
    ("text", "chip"),
    [
        ("backend: XLA\nfull_codegen: [abs]\nsupported:\n- mm\nsymint: [view]\nautograd:", "xla"),
        ("backend: NPU\nsupported:\n- abs\n- func: mm\n  op_api: True\ncustom:\n- func: x", "npu"),
        ("aten:\n- func: abs\n- func: mm\nvision:\n- func: nms", "privateuseone"),
        ("- func: abs\n- func: mm\n  dispatch:\n    PrivateUse1: Mm", "privateuseone"),
        (
            "all_version: [v2.1, v2.2]\nofficial:\n- {func: abs(Tensor x), op_api: all_version}\n"
            "- {func: mm(), acl_op: [v2.1, newest]}\n- {func: old(), acl_op: v2.1}",
            "privateuseone",
        ),
    ],
)
def test_lists_of_back_ends(here, text, chip):
    found = kernels_of(here("list.yaml", text))
    assert {name: set(each.table) for name, each in found.items()} == {chip: {"abs", "mm"}}


def test_a_list_names_the_plug_in_of_the_sources(here, library):
    found = kernels_of(here("a.yaml", "backend: NPU\nsupported: [abs]"), library("mm"))
    assert {name: set(each.table) for name, each in found.items()} == {"npu": {"abs", "mm"}}


def test_library_blocks(here):
    here("macros.h", '#define CHIP XPU\n#define KERNEL(op) lib.impl("aten::" #op, op##_xpu);\n')
    kernels = kernels_of(here("ops.cpp", BLOCKS))["xpu"]
    assert set(kernels.table) == {"add.out", "mul.out", "gelu", "mm", "linear", "vision::nms"}
    assert kernels.table.places("gelu") == ["ops.cpp:5"]
    assert list(kernels.fallbacks) == ["sub.Tensor"]
    assert "mm" not in kernels_of("ops.cpp", defines=["!WITH_BLAS"])["xpu"].table


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("a.cpp", "TORCH_LIBRARY_IMPL(aten, XPU, m) {\n m.impl(name, f); }", "not written out"),
        ("a.cpp", "TORCH_LIBRARY_IMPL(aten, XPU, m) {\n add_all(m); }", "not followed"),
        ("a.cpp", "TORCH_LIBRARY_IMPL(aten, XPU, m) {\n OP(abs); }", "macro OP"),
        ("a.cpp", "\nTORCH_LIBRARY_IMPL(aten, XPV, m) {}", 'key "XPV"'),
        ("a.cpp", '\nTORCH_LIBRARY_IMPL(aten, XPU, m) { m.impl("abs", f);', "never closed"),
        ("a.yaml", "supported:\n\t- abs", "not valid YAML"),
        ("a.yaml", "supported:\n- [abs]", "names no function"),
        ("a.yaml", "backend: XLA\nsupported: abs", "a list of functions"),
        ("a.yaml", "\n- func: abs()\n  dispatch: {CUDO: f}", 'key "CUDO"'),
        pytest.param("a.yaml", "\n" + "[" * 100_000, "nest", id="deep"),
    ],
)
def test_what_cannot_be_read_is_named(here, name, text, cause):
    with pytest.raises(UsageError, match=f"{name}:2: .*{cause}"):
        sources.read_whole([here(name, text)])


def test_other_yaml_is_no_claim(here):
    with pytest.raises(UsageError, match="holds no claim"):
        sources.read([here("ci.yaml", "jobs:\n- name: test")])


@pytest.mark.parametrize(("fallback", "kind"), [(False, "cpu-only"), (True, "fallback")])
def test_only_what_no_composite_serves_is_lacking(here, library, opvet_here, fallback, kind):
    here("native.yaml", NATIVE)
    library("gelu", key="XPU", fallback=fallback)
    assert opvet_here("support --claims native.yaml ops.cpp --chip xpu").kinds == {
        "gelu/xpu/any": ["right"],
        "gelu_backward/xpu/any": ["gradient", kind],
        "add.out/xpu/any": [kind],
    }
    line = f"support --claims native.yaml ops.cpp --chip xpu --fail-on {kind}"
    assert list(opvet_here(f"{line} --op add").statuses.values()) == ["fail"]
    assert opvet_here("support --claims ops.cpp").code == 5


def test_a_kernel_that_became_a_fallback_is_removed(here, library, opvet_here):
    library("abs", "mm", name="old.cpp")
    library("abs", "mm")
    here("slow.cpp", 'TORCH_LIBRARY_IMPL(aten, PrivateUse1, m) { m.impl("mm", cpu_fallback); }')
    assert opvet_here("support --claims ops.cpp slow.cpp --against old.cpp").kinds == {
        "abs/privateuseone/any": ["right"],
        "mm/privateuseone/any": ["removed", "fallback"],
    }
