"""Classes that use opvet's OpTest directly, run by unittest in this process."""

import unittest
import warnings
from types import SimpleNamespace

import numpy as np
import pytest

from opvet.optest.ledger import LEDGER

paddle = pytest.importorskip("paddle")

from opvet.optest import op_test  # noqa: E402

RANDOM = np.random.default_rng(0)
functional = paddle.nn.functional


@pytest.fixture(autouse=True)
def own_ledger(monkeypatch):
    monkeypatch.setattr(LEDGER, "entries", None)


def run(body, base=op_test.OpTest, **attributes):
    class Case(base):
        def setUp(self):
            vars(self).update(attributes)

        def test(self):
            body(self)

    case, result = Case("test"), unittest.TestResult()
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", op_test.NotCheckedWarning)
        unittest.TestSuite([case]).run(result)
    problems = {"fail": result.failures, "error": result.errors, "skip": result.skipped}
    status, text = next(((k, v[0][1]) for k, v in problems.items() if v), ("pass", ""))
    warned = [str(w.message) for w in caught if w.category is op_test.NotCheckedWarning]
    entries = case._entries
    passed = [entry.mode for entry in entries if entry.status == "pass"]
    return SimpleNamespace(status=status, text=text, entries=entries, passed=passed, warned=warned)


def output(**flags):
    return lambda test: test.check_output(**flags)


def gradient(inputs=("X",), outputs="Out", **flags):
    return lambda test: test.check_grad(list(inputs), outputs, **flags)


def softmax(shape=(4, 9), dtype="float32", **changes):
    x = RANDOM.uniform(-1, 1, shape).astype(dtype)
    y = np.exp(x) / np.exp(x).sum(-1, keepdims=True)
    return {
        "op_type": "softmax",
        "python_api": functional.softmax,
        "prim_op_type": "comp",
        "inputs": {"X": x},
        "attrs": {"axis": -1},
        "outputs": {"Out": y},
        **changes,
    }


def with_backward(forward, backward):
    """A function whose gradient is `backward(x, upstream)`, on NumPy arrays."""

    class Layer(paddle.autograd.PyLayer):
        @staticmethod
        def forward(ctx, x):
            ctx.x = x.numpy()
            return forward(x)

        @staticmethod
        def backward(ctx, upstream):
            return paddle.to_tensor(backward(ctx.x, upstream.numpy()).astype(ctx.x.dtype))

    return Layer.apply


def unary(api, x, y=None):
    return {"python_api": api, "inputs": {"X": x}, "outputs": {"Out": x if y is None else y}}


def test_flags_select_modes_and_each_has_evidence():
    flags = {"check_pir": True, "check_prim_pir": True, "check_cinn": True}
    forward, backward = (run(check(**flags), **softmax()) for check in (output, gradient))
    assert forward.passed == ["eager", "graph", "decomposed, whole operator"]
    assert backward.passed == [*forward.passed, "decomposed, composite gradient"]
    assert "softmax[float32]" in forward.entries[0].ran
    assert "softmax_grad[CPU, float32]" in backward.entries[1].ran
    assert "whole operator: decomposed softmax" in backward.entries[2].ran
    assert forward.status == backward.status == "pass"
    assert ["no CINN" in text for text in forward.warned] == [True]


def test_flags_that_do_nothing_are_reported():
    check = output(check_prim=True, check_pirr=True, check_new_ir=True)
    result = run(check, **softmax(prim_op_type="prim"))
    assert result.passed == ["eager", "graph"]
    assert "no effect: check_prim" in result.warned[0]
    assert 'did you mean "check_pir"' in result.warned[1]


def test_strictness_fails_a_check_that_could_not_run(monkeypatch):
    monkeypatch.setattr(LEDGER, "strict", True)
    assert run(output(check_cinn=True), **softmax()).status == "fail"


@pytest.mark.parametrize("shape", [(3, 4), (64, 64), (2, 50_000)])
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_softmax_whose_backward_returns_zeros_fails(shape, dtype):
    broken = with_backward(functional.softmax, lambda x, _: 0 * x)
    result = run(gradient(), **softmax(shape, dtype, python_api=broken))
    assert result.status == "fail"
    assert "got 0, want" in result.text.replace("-0,", "0,")
    assert run(gradient(), **softmax(shape, dtype)).status == "pass"


def test_zeros_fail_even_where_the_class_rightly_expects_them_of_the_mean():
    broken = with_backward(functional.softmax, lambda x, _: 0 * x)
    check = gradient(user_defined_grads=[np.zeros((4, 9))])
    assert "random upstream" in run(check, **softmax(python_api=broken)).text
    assert run(check, **softmax()).status == "pass"


def test_a_transpose_that_forgets_to_transpose_back_fails():
    broken = with_backward(lambda x: x.T, lambda x, upstream: upstream)
    assert run(gradient(), **unary(broken, RANDOM.random((5, 5)))).status == "fail"


@pytest.mark.parametrize(("dtype", "error"), [("float32", 0.02), ("float64", 1e-3)])
def test_one_wrong_element_of_many_is_named_in_few_runs(dtype, error):
    calls = []

    def backward(x, upstream):
        right = upstream * np.exp(x)
        right[123, 45] *= 1 + error
        return right

    api = with_backward(lambda x: calls.append(1) or paddle.exp(x), backward)
    case = unary(api, RANDOM.random((200, 200)).astype(dtype))
    assert "dX[123, 45]" in run(gradient(), **case).text
    assert len(calls) < 150
    assert run(gradient(max_relative_error=2 * error), **case).status == "pass"


def test_a_nan_in_a_gradient_fails():
    def backward(x, upstream):
        return np.where(x == x.max(), np.nan, upstream * np.exp(x))

    case = unary(with_backward(paddle.exp, backward), RANDOM.random(50))
    assert "got nan" in run(gradient(), **case).text


@pytest.mark.parametrize(
    ("api", "x"),
    [
        (functional.relu, np.round(RANDOM.normal(size=200))),
        (paddle.log, 10.0 ** RANDOM.uniform(-7, 3, 200)),
        (paddle.floor, RANDOM.normal(size=200)),
        (paddle.exp, RANDOM.normal(size=200) + 1j * RANDOM.normal(size=200)),
        (lambda x: paddle.sin(x.cast("float32")).cast("float64"), RANDOM.normal(size=200)),
        (lambda x: functional.dropout(x, 0.5), RANDOM.normal(size=200)),
        (lambda x: functional.softmax(x) @ paddle.ones([9], x.dtype), RANDOM.random((3, 9), "f")),
        (paddle.exp, np.zeros((0, 3))),
        (functional.softmax, 30 * RANDOM.normal(size=(3, 300))),
        (paddle.sort, np.round(RANDOM.normal(size=300), 2)),
    ],
    ids="kinks poles steps complex coarse random cancelling empty saturated ties".split(),  # noqa: SIM905
)
def test_hard_functions_raise_no_false_alarm(api, x):
    result = run(gradient(max_relative_error=0.005), **unary(api, x))
    assert result.status == "pass", result.text


def test_kinks_do_not_hide_a_fault_elsewhere():
    def backward(x, upstream):
        return upstream * (x > 0) * np.where(x > 1, 1.05, 1)

    x = np.where(RANDOM.random(400) < 0.5, 0, RANDOM.normal(size=400))
    case = unary(with_backward(functional.relu, backward), x)
    assert run(gradient(), **case).status == "fail"


def test_a_stated_gradient_may_be_a_convention():
    through = with_backward(paddle.round, lambda x, upstream: upstream)
    case = unary(through, RANDOM.random(10))
    result = run(gradient(user_defined_grads=[np.full(10, 0.1)]), **case)
    assert result.status == "pass"
    assert "not the true derivative" in result.warned[0]
    assert run(gradient(user_defined_grads=[np.full(10, 0.2)]), **case).status == "fail"


def test_a_stated_upstream_gradient_is_used():
    x, upstream = RANDOM.random((2, 6))
    for factor, status in ((1, "pass"), (1.01, "fail")):
        check = gradient(
            user_defined_grads=[upstream * np.exp(x) * factor], user_defined_grad_outputs=[upstream]
        )
        result = run(check, **unary(paddle.exp, x))
        assert result.status == status
    assert "differences side with the kernel" in result.text


def test_stated_tolerances_are_kept_and_defaults_do_not_excuse_zeros():
    case = softmax()
    case["outputs"]["Out"][1, 2] += 1e-3
    assert "worst at [1, 2]" in run(output(), **case).text
    assert run(output(atol=2e-3), **case).status == "pass"
    tiny = unary(paddle.zeros_like, np.full(5, 1e-6, "float32"))
    assert run(output(), **tiny).status == "fail"
    half = unary(paddle.assign, np.ones(3, "float16"), np.full(3, 1.001, "float16"))
    assert run(output(), **half).status == "pass"
    assert run(output(atol=1e-5, rtol=0), **half).status == "fail"


def test_a_stated_tolerance_that_zeros_would_meet_passes_nothing_by_itself():
    x = np.full(5, 1e-3, "float32")
    zeros = run(output(atol=1e-2), **unary(paddle.zeros_like, x))
    assert (zeros.status, "zeros would meet" in zeros.text) == ("skip", True)
    assert run(output(atol=1e-2), **unary(paddle.assign, x, x * 1.000001)).status == "pass"
    assert run(output(atol=1e-2), **unary(paddle.assign, x, 0 * x)).status == "pass"
    for slope, status in [(0, "skip"), (1, "pass")]:
        api = with_backward(paddle.assign, lambda x, upstream, slope=slope: slope * upstream)
        assert run(gradient(atol=2), **unary(api, x)).status == status


def test_shapes_and_nan_are_compared():
    assert "shape" in run(output(), **unary(paddle.assign, np.ones(3), np.ones((1, 3)))).text
    nans = unary(paddle.assign, np.full(2, np.nan))
    assert run(output(), **nans).status == "fail"
    assert run(output(equal_nan=True), **nans).status == "pass"


@pytest.mark.parametrize("op_type", ["softmax", "mine"])
@pytest.mark.parametrize(
    ("right", "wrong"), [("float32", "float64"), ("float32", "float16"), ("float64", "float32")]
)
def test_a_result_of_the_wrong_dtype_fails(op_type, right, wrong):
    def api(x, axis):
        return functional.softmax(x, axis).astype(wrong)

    result = run(output(), **softmax(dtype=right, op_type=op_type, python_api=api))
    assert f"Out has dtype {wrong}, want {right}" in result.text


def test_a_cast_is_held_to_its_dtype_and_its_wrapper_needs_no_codes():
    x, types = np.arange(6, dtype="float32"), paddle.base.core.VarDesc.VarType
    case = {"op_type": "cast", "attrs": {"in_dtype": int(types.FP32), "out_dtype": int(types.FP64)}}
    for api, status in (
        (lambda x, out_dtype: paddle.cast(x, out_dtype), "pass"),
        (lambda x, out_dtype: x.clone(), "fail"),
    ):
        result = run(output(check_pir=True), **case, **unary(api, x, x.astype("float64")))
        assert result.status == status, result.text


def test_a_dtype_that_only_the_class_has_wrong_is_no_failure():
    x = RANDOM.random(6, "float32")
    wider = run(output(), **unary(lambda x: x.exp(), x, np.exp(x.astype("float64"))))
    assert (wider.status, wider.warned) == ("pass", [])
    for api in (paddle.sign, lambda x: x.sign()):
        result = run(output(), op_type="sign", **unary(api, x, np.ones(6, "int32")))
        assert result.status == "pass"
        assert "gives Out as float32" in result.warned[0]


def test_paddles_operator_does_not_vouch_for_a_users_kernel():
    broken = with_backward(functional.softmax, lambda x, _: 0 * x)
    assert "got 0, want" in run(gradient(), **softmax(python_api=broken.__self__)).text
    for api in (broken, lambda x: broken(x)):
        result = run(gradient(check_dygraph=False, check_pir=True), **softmax(python_api=api))
        assert (result.status, result.passed) == ("skip", [])
    result = run(output(check_dygraph=False), **softmax(python_api=lambda x: x))
    assert result.passed == ["legacy"]
    assert "not run: python_api" in result.warned[0]


def test_lists_of_inputs_and_outputs():
    a, b = RANDOM.random((2, 3, 4))
    joined = {"X": [("a", a), ("b", b)]}, {"Out": np.concatenate([a, b], 1)}
    case = {"op_type": "concat", "python_api": paddle.concat, "attrs": {"axis": 1}}
    case |= {"inputs": joined[0], "outputs": joined[1]}
    assert run(output(check_pir=True), **case).passed == ["eager", "graph"]
    assert run(gradient(["b"], no_grad_set={"a"}), **case).status == "pass"
    case = {"op_type": "split", "python_api": paddle.split, "attrs": {"axis": 1, "num": 2}}
    case |= {"inputs": {"X": joined[1]["Out"]}, "outputs": {"Out": [("p", a), ("q", b)]}}
    assert run(gradient(outputs=["p", "q"]), **case).status == "pass"
    case["outputs"] = {"Out": [("p", a), ("q", a)]}
    assert "q: 12 of 12" in run(output(), **case).text


def test_a_shape_given_as_tensors_beats_the_attribute():
    x = RANDOM.random((4, 6))
    sizes = [(f"s{n}", np.array([n], "int32")) for n in (3, 8)]
    case = {"op_type": "reshape2", "python_api": paddle.reshape, "attrs": {"shape": [-1, -1]}}
    case |= {"inputs": {"X": x, "ShapeTensor": sizes}}
    case |= {"outputs": {"Out": x.reshape(3, 8), "XShape": x}}
    result = run(output(no_check_set=["XShape"], check_pir=True), **case)
    assert (result.passed, result.warned) == (["eager", "graph"], [])
    result = run(gradient(check_pir=True, check_prim_pir=True), **case, prim_op_type="prim")
    assert result.passed == ["eager", "graph", "decomposed, composite gradient"]
    assert "composite gradient: decomposed reshape_grad" in result.entries[-1].ran


def test_bfloat16_is_written_as_uint16():
    x = RANDOM.random(20, "float32")
    bits = op_test.convert_float_to_uint16(x)
    assert (op_test.convert_uint16_to_float(bits) <= x).all()
    types = paddle.base.core.VarDesc.VarType
    case = {"op_type": "cast", "attrs": {"in_dtype": int(types.FP32), "out_dtype": int(types.BF16)}}
    assert run(output(), **case, **unary(paddle.cast, x, bits)).passed == ["eager"]
    assert run(gradient(), **case, **unary(paddle.cast, x, bits)).passed == ["eager"]
    assert run(output(), **case, **unary(paddle.cast, x, bits + 9)).status == "fail"


def test_the_legacy_graph_runs_what_no_function_can():
    x, y = RANDOM.random((3, 4, 2)), RANDOM.random(3)
    case = {"op_type": "elementwise_mul", "inputs": {"X": x, "Y": y}, "attrs": {"axis": 0}}
    case["outputs"] = {"Out": x * y[:, None, None]}
    for check in (output(), gradient("XY")):
        assert run(check, **case).passed == ["legacy"]
    assert (
        "accepted Out" in run(lambda t: t.check_output_customized(len), **case).entries[0].message
    )
    case["outputs"] = {"Out": x}
    assert run(output(), **case).status == "fail"
    assert paddle.in_dynamic_mode()
    assert paddle.get_flags("FLAGS_enable_pir_api") == {"FLAGS_enable_pir_api": True}


def test_a_plugin_class_is_judged_by_its_operator_where_its_function_does_not_fit():
    x, y = RANDOM.random((3, 4)), RANDOM.random(3)
    case = {"op_type": "elementwise_mul", "inputs": {"X": x, "Y": y}, "attrs": {"axis": 0}}
    case |= {"python_api": paddle.multiply, "outputs": {"Out": x * y[:, None]}}
    assert run(output(), **case).status == "fail"
    result = run(output(), **case, use_custom_device=True)
    assert (result.status, result.passed) == ("pass", ["legacy"])
    assert "does not fit" in result.warned[0]
    assert run(output(), **case | {"outputs": {"Out": x}}, use_custom_device=True).status == "fail"
    wrong = softmax(python_api=paddle.tanh, attrs={}, use_custom_device=True)
    assert run(output(), **wrong).status == "fail"


def test_a_public_function_that_is_another_one_is_not_decomposed():
    result = run(output(check_prim=True), **softmax(public_python_api=functional.log_softmax))
    assert "whole operator: decomposed softmax" in result.entries[-1].ran
    assert "no effect: public_python_api" in result.warned[0]


def test_a_result_whose_size_depends_on_values():
    x = RANDOM.random(20)
    case = {"op_type": "masked_select", "python_api": paddle.masked_select, "prim_op_type": "prim"}
    case |= {"inputs": {"X": x, "Mask": x > 0.5}, "outputs": {"Y": x[x > 0.5]}}
    result = run(gradient(outputs="Y", check_prim_pir=True), **case)
    assert result.passed == ["eager", "decomposed, composite gradient"]


def test_a_gradient_needs_no_stated_output():
    assert run(gradient(), **softmax(outputs={})).passed == ["eager"]


def test_an_output_that_the_function_drops_is_still_judged():
    x = RANDOM.random(6)
    case = {"op_type": "argsort", "python_api": lambda x: paddle.sort(x), "inputs": {"X": x}}
    case["outputs"] = {"Out": np.sort(x), "Indices": np.argsort(x)[::-1]}
    assert "legacy: Indices" in run(output(), **case).text


@pytest.mark.parametrize(
    ("body", "changes", "status", "reason"),
    [
        (output(), {"dtype": "float16"}, "skip", "no float16 softmax kernel"),
        (gradient(), {"dtype": "float16"}, "skip", "no float16 softmax kernel"),
        (output(check_dygraph=False), {"op_type": "mine"}, "skip", "no legacy operator"),
        (output(check_prim=True, only_check_prim=True), {"prim_op_type": "prim"}, "skip", "prim"),
        (lambda test: None, {}, "skip", "made no check"),
        (lambda test: test.calc_output("cpu") and None, {}, "skip", "made no check"),
        (output(no_check_set=["Out"]), {}, "error", "nothing to compare"),
        (output(), {"outputs": {}}, "error", "nothing to compare"),
        (gradient([]), {}, "error", "nothing to compare"),
        (gradient(no_grad_set={"X"}), {}, "error", "nothing to compare"),
        (gradient(["x"]), {}, "error", 'did you mean "X"'),
        (output(), {"inputs": {"X": "text"}}, "error", "not an array"),
        (lambda test: test.check_output_with_place("npu:0"), {}, "error", "cannot use"),
        (output(), {"python_api": lambda x: None}, "fail", "returned None"),
        (gradient(), {"python_api": lambda x: x.detach()}, "fail", "no gradient"),
    ],
)
def test_nothing_compared_is_never_a_pass(body, changes, status, reason):
    result = run(body, **softmax(**changes))
    assert result.status == status
    assert reason in result.text


def test_a_test_with_assertions_of_its_own_passes():
    def bare(test):
        assert test.op_type

    def by_method(test):
        test.assertTrue(test.op_type)  # noqa: PT009

    def guarded(test):
        if test.op_type == "other":
            assert test.op_type

    for body in (bare, by_method, lambda t: np.testing.assert_equal(1, 1)):
        assert run(body, **softmax()).status == "pass"
    assert run(guarded, **softmax()).status == "skip"


def test_a_static_file_stays_static():
    with op_test.static_guard():
        assert run(gradient(check_pir=True), **softmax()).status == "pass"
        assert not paddle.in_dynamic_mode()


def test_the_legacy_graph_also_differentiates_the_inputs_that_are_not_checked():
    # Paddle's CPU kernel leaves the scale out of dX unless the scale has a gradient too.
    shapes = {"X": (3, 4), "Scale": (4,), "Bias": (4,)}
    inputs = {slot: RANDOM.uniform(1, 2, shape).astype("float32") for slot, shape in shapes.items()}
    case = {"op_type": "layer_norm", "inputs": inputs}
    assert run(gradient(["X"], "Y"), **case).passed == ["legacy"]
    assert run(gradient(["X"], "Y", no_grad_set={"Scale", "Bias"}), **case).status == "fail"


@pytest.mark.parametrize("op_type", ["softmax", "reduce_sum", "reduce_mean"])
@pytest.mark.parametrize("body", [output(), gradient()])
def test_a_dtype_that_the_operator_refuses_for_the_place_is_skipped(op_type, body):
    result = run(body, **softmax(dtype="float16", op_type=op_type, python_api=None, attrs={}))
    assert (result.status, "no float16 kernel on cpu" in result.text) == ("skip", True)


@pytest.mark.parametrize(
    ("dtype", "size", "error", "flags", "status"),
    [
        ("float32", 1, 5e-4, {}, "pass"),
        ("float32", 1, 5e-3, {}, "fail"),
        ("float32", 1, 5e-4, {"atol": 1e-5}, "fail"),
        ("float32", 1e-4, 1e-4, {}, "fail"),
        ("float64", 1, 5e-4, {}, "fail"),
        ("float16", 1, 0.05, {"atol": 1e-5}, "pass"),
        ("float16", 0.05, 0.05, {}, "fail"),
    ],
)
def test_an_xpu_class_has_its_own_tolerances_but_zeros_never_pass(
    dtype, size, error, flags, status
):
    from opvet.optest.xpu import XPUOpTest

    want = np.full(4, size, dtype)
    slots = {"inputs": {"X": want - error}, "outputs": {"Out": want}}
    result = run(output(**flags), base=XPUOpTest, op_type="assign", **slots)
    assert result.status == status, result.text
