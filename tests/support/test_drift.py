"""opvet support with no device."""

import csv
from pathlib import Path

import pytest


@pytest.fixture
def drifted(op_list, kernels):
    """The XPU lacks int16 cast everywhere, and flatten's gradient lacks its int16."""
    kernels("kernels/cpu/cast.cc", "CPU", cast="float int16_t")
    kernels("kernels/xpu/k.cc", "XPU", cast="float", flatten="float int16_t", flatten_grad="float")
    for chip in ("xpu2", "xpu3"):
        op_list(
            f"lists/{chip}_op_list.cc",
            cast="float32",
            flatten_contiguous_range="float32 int16",
            flatten_contiguous_range_grad="float32",
        )


def mismatches(outcome):
    return {name: kinds for name, kinds in outcome.kinds.items() if kinds != ["right"]}


@pytest.mark.parametrize(
    "claims",
    ["--claims lists kernels", "--claims=lists kernels", "--claims kernels --claims lists"],
)
def test_known_drift_is_reported(drifted, opvet_here, claims):
    outcome = opvet_here(f"support {claims}")
    assert mismatches(outcome) == {
        **{f"cast/{chip}/int16": ["cpu-only"] for chip in ("xpu2", "xpu3")},
        **{f"flatten_grad/{chip}/int16": ["gradient"] for chip in ("xpu2", "xpu3")},
    }
    assert outcome.code == 0
    assert outcome.results["cast/xpu2/int16"]["details"]["claimed"] == ["kernels/cpu/cast.cc:1"]
    assert "flatten_grad/xpu3: int16" in outcome.text


def test_failing_on_request_and_baselines(drifted, opvet_here):
    line = "support --claims lists kernels --fail-on gradient --chip xpu3"
    outcome = opvet_here(line)
    assert [name for name, each in outcome.statuses.items() if each == "fail"] == [
        "flatten_grad/xpu3/int16"
    ]
    assert opvet_here(f"{line} --baseline b.toml --write-baseline").code == 1
    assert opvet_here(f"{line} --baseline b.toml").code == 0
    assert opvet_here(f"{line} --baseline b.toml --fail-on cpu-only").code == 1


def test_listed_but_not_registered_fails(op_list, kernels, opvet_here):
    op_list(elementwise_add="float32 int16", typo="float32")
    kernels("k.cc", "XPU", add="float double", add_raw="float")
    outcome = opvet_here("support --claims xpu2_op_list.cc k.cc")
    assert outcome.code == 1
    assert mismatches(outcome) == {
        "add/xpu2/int16": ["unregistered"],
        "add/xpu2/float64": ["unlisted"],
        "typo/xpu2/float32": ["no-kernel"],
    }
    failure = outcome.results["add/xpu2/int16"]
    assert failure["details"]["claimed"] == ["xpu2_op_list.cc:2"]
    assert "elementwise_add" in failure["message"]
    assert "k.cc:1" in failure["message"]


def test_absent_kernel_fails_only_if_its_whole_tree_was_read(op_list, kernels, opvet_here):
    op_list(abs="float32", exp="float32")
    kernels("k/cpu/k.cc", "CPU", abs="float", exp="float")
    kernels("k/xpu/k.cc", "XPU", abs="float")
    assert opvet_here("support --claims xpu2_op_list.cc k").statuses["exp/xpu2/float32"] == "fail"
    parts = opvet_here("support --claims xpu2_op_list.cc k/cpu k/xpu")
    assert parts.kinds["exp/xpu2/float32"] == ["no-kernel"]


def test_names_and_forms_that_are_no_drift(here, op_list, kernels, opvet_here):
    op_list(
        sum="float32 int64", reduce_sum="int64", reduce_max="bool", reshape2="int16", full="int8"
    )
    kernels("k/a.cc", "XPU", add_n="float", sum="int64_t", max_raw="bool")
    text = """PD_REGISTER_KERNEL_FOR_ALL_DTYPE(reshape, XPU, ALL_LAYOUT, F) {}
        PD_REGISTER_KERNEL_FOR_ALL_BACKEND_DTYPE(full, ALL_LAYOUT, F) {}
        PD_REGISTER_KERNEL_FOR_ALL_BACKEND_DTYPE(feed, ALL_LAYOUT, F) {}"""
    here("k/b.cc", text)
    outcome = opvet_here("support --claims xpu2_op_list.cc k")
    passed = {name for name, status in outcome.statuses.items() if status == "pass"}
    assert passed == {
        *("add_n/xpu2/float32", "sum/xpu2/int64", "max_raw/xpu2/bool"),
        *("reshape/xpu2/int16", "full/xpu2/int8"),
    }
    assert outcome.code == 0
    assert not any(name.startswith("feed/") for name in outcome.results)


def test_a_whole_tree_raises_no_false_alarm(here, op_list, kernels, opvet_here):
    op_list("p/xpu2_op_list.cc", relu="float32", lookup_table_v2_grad="float32")
    op_list("p/xpu_op_kpfirst_list.h", relu="float32")
    kernels("p/xpu/k.cc", "XPU", relu="float", embedding_grad="float")
    assert opvet_here("support --claims p").code == 0
    kernels("p/k.cc", "CPU", sparse_rows_grad="float")
    kernels("p/k.kps", "KPS", add="float")
    here("p/sig.cc", "PD_REGISTER_BASE_KERNEL_NAME(lookup_table_v2_grad, sparse_rows_grad);")
    assert opvet_here("support --claims p").code == 0
    here("p/lookup.cc", "void f() { XPUOpMap ops; }")
    here("p/odd.cc", "REGISTER_ODD_KERNEL(a)")
    chips = {name.split("/")[1] for name in opvet_here("support --claims p --op relu").results}
    assert chips == {"xpu2", "xpu_kp", "p"}


def test_kernel_for_views_hides_no_drift(here, op_list, kernels, opvet_here):
    here("view.cc", "PD_REGISTER_KERNEL_FOR_ALL_BACKEND_DTYPE(slice, STRIDED, F) {}")
    claims = f"{op_list(slice='int16')} {kernels('k.cc', 'XPU', slice='float')} view.cc"
    assert opvet_here(f"support --claims {claims}").statuses["slice/xpu2/int16"] == "fail"


@pytest.mark.parametrize(
    ("in_list", "in_kernel", "flags", "kind"),
    [
        ("#ifdef FFT", "#if defined(FFT)", "", "right"),
        ("#if 1", "#ifdef FFT", "", "conditional"),
        ("#if 1", "#ifdef FFT", "-D FFT", "right"),
        ("#if 1", "#ifdef FFT", "-D !FFT", "unregistered"),
        ("#ifdef FFT", "#ifndef FFT", "", "unregistered"),
        ("#if 1", "#ifdef FFT\nint,\n#else", "", "right"),
        ("#if 1", "#ifdef PADDLE_WITH_CUDA", "", "unregistered"),
    ],
)
def test_conditions(here, opvet_here, in_list, in_kernel, flags, kind):
    here("xpu2.cc", f'XPUOpMap m{{{{"a", XPUKernelSet({{\n{in_list}\nINT32,\n#endif\nBOOL}})}}}};')
    here("k.cc", f"PD_REGISTER_KERNEL(a, XPU, L, F,\n{in_kernel}\nint,\n#endif\nbool) {{}}")
    assert opvet_here(f"support --claims xpu2.cc k.cc {flags}").kinds["a/xpu2/int32"] == [kind]


def test_second_entry_has_no_effect(here, kernels, opvet_here):
    here("xpu2.cc", 'XPUOpMap m{{"a", {BOOL}},\n{"a", {BOOL, INT32}}};')
    outcome = opvet_here(f"support --claims xpu2.cc {kernels('k.cc', 'XPU', a='bool int')}")
    assert mismatches(outcome) == {"a/xpu2/int32": ["duplicate", "unlisted"]}


def test_chips_and_revisions(op_list, opvet_here):
    op_list("old/xpu2_op_list.cc", abs="float32 int8")
    op_list("new/xpu2_op_list.cc", abs="float32 bool")
    op_list("xpu3_op_list.cc", abs="float32 bool", exp="float32")
    assert mismatches(opvet_here("support --claims new xpu3_op_list.cc --fail-on differs")) == {
        "exp/xpu2/float32": ["differs"],
        "exp/xpu3/float32": ["unchecked"],
    }
    assert mismatches(opvet_here("support --claims old new --fail-on differs")) == {
        "abs/xpu2@old/bool": ["differs"],
        "abs/xpu2@old/int8": ["unchecked"],
        "abs/xpu2@new/int8": ["differs"],
        "abs/xpu2@new/bool": ["unchecked"],
    }
    outcome = opvet_here("support --claims new --against old --fail-on removed")
    assert mismatches(outcome) == {
        "abs/xpu2/int8": ["removed"],
        "abs/xpu2/bool": ["added", "unchecked"],
    }
    assert outcome.code == 1


@pytest.mark.parametrize(("other", "kind"), [("--against old", "removed"), ("old", "differs")])
def test_lists_alone_pass_only_if_they_could_have_failed(op_list, opvet_here, other, kind):
    for folder in ("old", "new"):
        op_list(f"{folder}/xpu2_op_list.cc", abs="float32")
    assert opvet_here(f"support --claims new {other}").code == 5
    assert opvet_here(f"support --claims new {other} --fail-on {kind}").code == 0


@pytest.mark.parametrize("other", ["stray.cc", "stray.cc everywhere.cc", "--against old.cc"])
def test_an_unrelated_kernel_bears_out_no_claim(here, kernels, opvet_here, other):
    kernels("k.cc", "acme", relu="float double", tanh="float")
    kernels("stray.cc", "GPU", gather="float")
    kernels("old.cc", "acme", gather="float")
    here("everywhere.cc", "PD_REGISTER_KERNEL_FOR_ALL_BACKEND_DTYPE(feed, ALL_LAYOUT, F) {}")
    outcome = opvet_here(f"support --claims k.cc {other}")
    assert (outcome.statuses["relu/acme/float32"], outcome.code) == ("skipped", 5)


def test_another_chip_takes_no_witness_away(kernels, opvet_here):
    kernels("k.cc", "acme", relu="float", relu_grad="float", tanh="float", exp="float")
    kernels("cpu.cc", "CPU", tanh="float")
    outcome = opvet_here(f"support --claims k.cc cpu.cc {kernels('g.cc', 'GPU', abs='float')}")
    passed = {name.split("/")[0] for name, each in outcome.statuses.items() if each == "pass"}
    assert passed == {"relu", "relu_grad", "tanh"}


def test_an_added_claim_passes_if_its_kernel_bears_it_out(op_list, kernels, opvet_here):
    op_list("old/xpu2_op_list.cc", abs="float32")
    claims = f"{op_list(abs='float32 bool')} {kernels('k.cc', 'XPU', abs='float bool')}"
    outcome = opvet_here(f"support --claims {claims} --against old")
    assert outcome.kinds["abs/xpu2/bool"] == ["added", "right"]
    assert outcome.statuses["abs/xpu2/bool"] == "pass"


def test_a_kernel_that_is_only_instantiated_bears_out_no_claim(here, op_list, opvet_here):
    here("k.cc", "PD_REGISTER_NON_CPU_KERNEL(abs, XPU, ALL_LAYOUT, F, float) {}")
    outcome = opvet_here(f"support --claims {op_list(abs='float32')} k.cc")
    assert outcome.kinds == {"abs/xpu2/float32": ["conditional"]}


def test_toml_is_held_to_a_plug_ins_kernels(here, kernels, opvet_here):
    here("npu.toml", '[ops]\nless = ["float32", "int8"]\n')
    outcome = opvet_here(f"support --claims npu.toml {kernels('k.cc', 'npu', less_than='float')}")
    assert outcome.statuses == {"less_than/npu/float32": "pass", "less_than/npu/int8": "fail"}


def test_toml_is_compared_with_a_list(here, op_list, opvet_here):
    here("npu.toml", '[ops]\nless = ["float32", "int8"]\n')
    outcome = opvet_here(
        f"support --claims npu.toml {op_list(less_than='float32')} --fail-on differs"
    )
    assert mismatches(outcome) == {
        "less_than/xpu2/int8": ["differs"],
        "less_than/npu/int8": ["unchecked"],
    }


def test_unread_registration_is_an_error_and_no_drift(op_list, kernels, opvet_here):
    claims = f"{op_list(a='float32 int8')} {kernels('k.cc', 'XPU', a='float Byte')}"
    outcome = opvet_here(f"support --claims {claims}")
    assert outcome.code == 1
    assert outcome.statuses["a/k.cc:1/?"] == "error"
    assert "fail" not in outcome.statuses.values()


@pytest.mark.parametrize(
    ("line", "code"),
    [
        ("", 2),
        ("--claims nowhere", 2),
        ("--claims lists/xpu2_op_list.cc", 5),
        ("--claims lists/xpu2_op_list.cc lists/xpu2_op_list.cc", 5),
        ("--claims lists kernels/cpu", 5),
        ("--claims lists kernels --op cast --op catt", 5),
        ("--claims lists kernels --dtype bool", 5),
        ("--claims lists --against kernels", 5),
        ("--claims lists kernels --chip xpu9", 2),
        ("--claims lists kernels --fail-on gradeint", 2),
        ("--claims lists kernels --device xpu", 2),
        ("--claims lists kernels --write-claims c.toml", 2),
        ("--claims lists --backend numpy --write-claims lists/xpu2_op_list.cc", 2),
        ("--claims lists/xpu2_op_list.cc --csv lists/xpu2_op_list.cc", 2),
    ],
)
def test_no_pass_without_a_judgement(drifted, opvet_here, line, code):
    assert opvet_here(f"support {line}").code == code


def test_matrix(here, opvet_here):
    here("a.toml", '[ops]\n"=a|b" = ["float32", "int8"]\n')
    here("b.toml", '[ops]\n"=a|b" = ["float32"]\n')
    claims = "support --claims a.toml b.toml --fail-on differs"
    outcome = opvet_here(f"{claims} --csv m.csv --markdown m.md")
    assert list(csv.reader(Path("m.csv").read_text().splitlines())) == [
        ["op", "chip", "float32", "int8"],
        ["'=a|b", "a", "ok", "?"],
        ["'=a|b", "b", "ok", "OTHER"],
    ]
    assert r"| \=a\|b | b | ok | OTHER |" in Path("m.md").read_text()
    assert "\n'=a|b,b,ok,OTHER" in opvet_here(f"{claims} --csv -").text
    assert ["=a|b", "b", "ok", "OTHER"] in [line.split() for line in outcome.text.splitlines()]


def test_settings(drifted, here, opvet_here):
    text = '[support]\nclaims = ["../lists", "../kernels"]\nfail-on = ["cpu-only"]\n'
    line = f"support --config {here('ci/opvet.toml', text)}"
    assert opvet_here(line).statuses["cast/xpu2/int16"] == "fail"
    assert opvet_here(f"{line} --fail-on removed").code == 0
