"""A pass means that something was judged, and a failure names its kind."""

import ctypes
import itertools
import json

import numpy as np
import pytest
import torch
from torch.nn import functional

import opvet
from opvet import backends
from opvet.backends.numpy.backend import BACKEND as NUMPY
from opvet.backends.torch.backend import Torch
from opvet.checking.engine import cell
from opvet.dtypes import DTYPES
from opvet.ops import CATALOGUE
from opvet.report import json as json_writer


def test_defaults_are_the_four_floats_and_int64_where_there_is_an_integer_form():
    floats = ["float32", "float64", "float16", "bfloat16"]
    assert [r.id for r in opvet.check("exp").results] == [
        f"exp/numpy/cpu/{d}/eager" for d in floats
    ]
    report = opvet.check("add", np.add)
    assert [r.id for r in report.results] == [
        f"add:add/numpy/cpu/{d}/eager" for d in [*floats, "int64"]
    ]
    assert report.ok


# docs/defects.md has these.
DEFECTIVE = {("nextafter", "float16"), ("i0", "float64"), ("i1", "float64"), ("lgamma", "float64")}
REFUSED = {("nan_to_num", "bfloat16")}


@pytest.mark.parametrize(
    "name", [n for n in CATALOGUE if n in NUMPY.table and CATALOGUE[n].kinds != "c"]
)
def test_numpy_passes_in_every_real_dtype_with_no_case_left_out(name):
    dtypes = [d for d in DTYPES.values() if CATALOGUE[name].has_form(d) and d.kind != "c"]
    dtypes = [dtype for dtype in dtypes if (name, dtype.name) not in REFUSED]
    for dtype, result in zip(dtypes, opvet.check(name, dtypes=dtypes).results, strict=True):
        assert result.status == "pass" or (name, dtype.name) in DEFECTIVE, result.message
        assert result.details["evidence"]["left_out"] == []
        assert result.details["evidence"]["forward"]["judged"] > 800


def test_pass_reports_accuracy_and_budget(check):
    evidence = check("exp", torch.exp).details["evidence"]
    assert 0.4 < evidence["forward"]["ulp"] < 2
    assert evidence["backward"]["judged"] > 1000
    assert (
        check("softmax", lambda x: x.float().softmax(-1).to(x.dtype), "float16").details[
            "evidence"
        ]["forward"]["budget"]
        == "tight"
    )


def test_strict_demands_the_tight_budget(check, kinds):
    def two_roundings(x):
        return x * torch.sigmoid(x)

    assert "loose budget" in check("silu", two_roundings, "bfloat16").message
    assert "value" in kinds(check("silu", two_roundings, "bfloat16", strict=True))


def only_float32(x):
    assert x.dtype == torch.float32
    return x.exp()


def refuses_aloud(x):
    if x.numel() and x.dtype != torch.float32:
        raise RuntimeError("half is not supported")
    return x.exp()


@pytest.mark.parametrize("kernel", [only_float32, refuses_aloud])
def test_dtype_refused_outright_is_unsupported_and_no_pass(kernel):
    report = opvet.check("exp", kernel, backend="torch")
    report.results = [result for result in report.results if "/float16/" in result.id]
    assert [result.status for result in report.results] == ["unsupported"]
    assert not report.ok
    assert not report


@pytest.mark.parametrize(
    "kernel",
    [
        lambda x: x.view(-1).exp().view(x.shape),
        lambda x: x.exp() if x.ndim else refuses_aloud(x.half()),
        lambda x: x.exp() + undefined,  # noqa: F821
        lambda x: x @ torch.ones(x.shape[-1], dtype=torch.float64),
        lambda x, y: x,
    ],
)
def test_error_on_valid_input_is_a_failure(check, kernel):
    result = check("exp", kernel)
    assert result.status == "fail"
    assert "Error" in result.message


@pytest.mark.parametrize(
    ("kernel", "kind"),
    [
        (lambda x: None, "shape"),
        (lambda x: x.exp().detach().numpy(), "output-dtype"),
        (lambda x: x.exp_(), "mutation"),
        (lambda x: x.exp() if x.shape[-1:] != (7,) else x.detach().exp(), "backward-missing"),
        (lambda x: torch.empty_like(x), "value"),
    ],
)
def test_misbehaviour_has_its_kind(check, kinds, kernel, kind):
    assert kind in kinds(check("exp", kernel))


def test_write_beside_a_tensor_is_found(check, kinds):
    def overruns(x):
        if x.is_contiguous() and x.numel():
            ctypes.memset(x.data_ptr() + x.numel() * x.element_size(), 0, 4)
        return x.exp()

    assert kinds(check("exp", overruns)) == {"stray-write"}


def test_scratch_buffer_whose_key_omits_the_dtype_is_found(kinds):
    scratch = {}

    def through_scratch(x):
        buffer = scratch.pop(x.shape, None)
        scratch.clear()
        buffer = torch.empty(x.shape, dtype=x.dtype) if buffer is None else buffer
        out = buffer.copy_(x.exp()).to(x.dtype, copy=True)
        scratch[x.shape] = torch.empty(x.shape, dtype=x.dtype)
        return out

    options = {"backend": "torch", "gradients": False}
    assert opvet.check("exp", through_scratch, dtypes=["float32"], **options).ok
    report = opvet.check("exp", through_scratch, dtypes=["float32", "bfloat16"], **options)
    assert kinds(report.results[0]) == {"stale-state"}


def test_rare_fault_needs_repeats_and_is_called_unstable(check, kinds):
    def racy():
        calls = itertools.count()
        return lambda x: x.exp() + (next(calls) == 501)

    assert check("exp", racy()).status == "pass"
    assert kinds(check("exp", racy(), repeat=10)) == {"unstable"}


def test_kernel_without_a_gradient_says_so_and_fails_if_one_is_demanded(check, kinds):
    def forward_only(x):
        return torch.from_numpy(np.asarray(np.exp(x.numpy())))

    result = check("exp", forward_only)
    assert result.status == "pass"
    assert "forward only" in result.message
    assert kinds(check("exp", forward_only, gradients=True)) == {"backward-missing"}


def test_cell_in_which_the_reference_decides_nothing_is_an_error(check):
    def overflows(x):
        return np.exp(x * 0 + 1000) / np.exp(x * 0 + 1000)

    result = check(overflows, torch.ones_like, inputs={"x": "n"})
    assert (result.status, result.message) == (
        "error",
        "nothing was judged: the reference decides no element",
    )


def test_mode_that_does_not_exist_yet_is_no_pass():
    assert not opvet.check("exp", backend="numpy", modes=["compiled"]).ok


def test_findings_with_one_cause_are_one_finding_on_a_small_input(check):
    def drops_the_tail(x, axis, keepdims):
        return (x[..., :40] if x.ndim and axis == -1 else x).sum(axis, keepdims)

    result = check("sum", drops_the_tail, "int64")
    (finding,) = result.details["findings"]
    assert finding["cases"] > 1
    assert 41 <= np.prod(finding["input"]["shapes"][0]) <= 43
    assert {"got", "want", "allowed", "index"} <= finding["worst"].keys()


def test_same_seed_gives_the_same_findings_and_spares_the_callers_random_state(check):
    def wrong(x):
        return x.exp() * 1.001

    state = torch.get_rng_state()
    with torch.no_grad():
        first, again, other = (
            check("exp", wrong, seed=seed).details["findings"] for seed in (3, 3, 4)
        )
    assert first == again != other
    assert torch.equal(state, torch.get_rng_state())


def test_json_spells_out_nan():
    report = opvet.check("relu", lambda x: np.where(x > 0, x, 0 * x[:0].sum()), dtypes=["float32"])
    findings = json.loads(json_writer.render(report))["results"][0]["details"]["findings"]
    assert [each["worst"]["want"] for each in findings if each["kind"] == "non-finite"] == ["nan"]


def test_after_a_fault_that_poisons_the_device_later_cells_neither_pass_nor_fail(monkeypatch):
    broken = []

    def illegal_access(x):
        broken.append(True)
        raise RuntimeError("an illegal memory access was encountered")

    monkeypatch.setattr(cell, "_poisoned", {})
    monkeypatch.setattr(Torch, "healthy", lambda self, device: not broken)
    culprit, *rest = opvet.check("exp", illegal_access, backend="torch").results
    rest += opvet.check("tanh", backend="torch").results
    assert culprit.status == "fail"
    assert len(broken) == 1
    assert {(r.status, r.details["poisoned_by"]) for r in rest} == {("error", culprit.id)}


def masked(x, keep, p):
    return x * keep * (1 / (1 - p) if p < 1 else 0)


def same_mask_every_call(x, p):
    return masked(x, torch.rand(x.shape, generator=torch.Generator().manual_seed(0)) >= p, p)


def fresh_mask_in_backward(x, p):
    out = functional.dropout(x, p)
    return functional.dropout(x, p).detach() + (out - out.detach())


@pytest.mark.parametrize(
    ("kernel", "kind"),
    [
        (lambda x, p: x * (torch.rand(x.shape) >= p), "value"),
        (lambda x, p: masked(x, torch.rand(x.shape) >= p * 0.9, p), "randomness"),
        (lambda x, p: masked(x, torch.rand(x.shape[-1:]) >= p, p), "randomness"),
        (same_mask_every_call, "randomness"),
        (fresh_mask_in_backward, "backward-value"),
    ],
)
def test_dropout_is_judged_by_mask_scale_and_rate(check, kinds, kernel, kind):
    assert kind in kinds(check("dropout", kernel))
    assert check("dropout", lambda x, p: masked(x, torch.rand(x.shape) >= p, p)).status == "pass"


@pytest.mark.parametrize(
    ("operator", "kernel", "dtype"),
    [
        ("cast", lambda x, dtype: x.float().to(dtype), "int64"),
        (
            "cast",
            lambda x, dtype: (x if dtype.is_floating_point else x.round()).to(dtype),
            "float32",
        ),
        ("add_n", lambda *xs: sum(xs[1:], xs[0]), "bfloat16"),
        ("flatten", lambda x, start_axis, stop_axis: x.flatten(start_axis), "uint8"),
        ("pad", lambda x, pad_width: functional.pad(x, sum(pad_width, ())), "bool"),
        ("multiply", lambda x, y: (x * y.conj()).conj().conj(), "complex64"),
    ],
)
def test_other_operators_and_dtypes_can_fail(check, operator, kernel, dtype):
    assert check(operator, kernel, dtype).status == "fail"


@pytest.mark.parametrize(
    ("arguments", "options", "nearest"),
    [
        (["sofmax"], {}, "softmax"),
        (["exp"], {"dtypes": ["flaot32"]}, "float32"),
        (["exp"], {"dtype": ["float32"]}, "dtypes"),
        (["exp"], {"backend": "pytorch"}, "torch"),
        (["exp"], {"modes": ["eagre"]}, "eager"),
        (["exp"], {"arithmetic": ["tf-32"]}, "tf32"),
    ],
)
def test_mistyped_name_gets_the_nearest(arguments, options, nearest):
    with pytest.raises(opvet.UsageError, match=f'did you mean "{nearest}"'):
        opvet.check(*arguments, **options)


def test_empty_selection_is_refused():
    with pytest.raises(opvet.UsageError, match="nothing to check"):
        opvet.check("exp", dtypes=[])


def truncated(x):
    return x + ((x.detach().view(torch.int32) & -(1 << 16)).view(x.dtype) - x.detach()).nan_to_num(
        0
    )


@pytest.mark.parametrize("name", ["mean", "var", "logsumexp", "softmax", "rms_norm", "gelu"])
def test_result_truncated_after_several_steps_is_found(name, kinds):
    stock = backends.load("torch").table[name]

    def kernel(*tensors, **attributes):
        out = stock(*(tensor.float() for tensor in tensors), **attributes)
        return truncated(out.contiguous()).to(tensors[0].dtype)

    report = opvet.check(name, kernel, backend="torch", dtypes=["float32", "bfloat16"])
    assert kinds(report.results[1]) & {"rounding", "value"}


def test_bias_from_a_constant_rounded_to_half_is_not_called_truncation(check):
    result = check("rad2deg", lambda x: x * torch.tensor(180 / np.pi, dtype=x.dtype), "float16")
    assert result.status == "pass", result.message
