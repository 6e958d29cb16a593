"""The jax backend, and each way in which JAX can quietly run something else."""

import runpy

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import opvet
from opvet import backends
from opvet.backends.jax import devices, modes
from opvet.dtypes import DTYPES
from opvet.errors import UsageError
from opvet.ops import CATALOGUE

MODES = ["eager", "graph", "compiled"]
BACKEND = backends.load("jax")


@pytest.fixture(autouse=True)
def few_shapes(monkeypatch):
    monkeypatch.setattr(modes._JaxMode, "edges", 0)


def check(operator, kernel=None, mode="compiled", dtype="float32", **options):
    report = opvet.check(operator, kernel, backend="jax", modes=[mode], dtypes=[dtype], **options)
    (result,) = report.results
    return result


def kinds(result):
    return {finding["kind"] for finding in result.details.get("findings", ())}


def evidence(result):
    assert result.status == "pass", result.message
    return result.details["evidence"]


def with_gradient(forward, backward, plain=None):
    function = jax.custom_vjp(lambda x: (plain or forward)(x))
    function.defvjp(lambda x: (forward(x), x), lambda x, grad: (backward(x, grad),))
    return function


@pytest.mark.parametrize("mode", MODES)
def test_mode_judges_both_passes_and_records_what_ran(mode):
    seen = evidence(check("exp", mode=mode))
    assert seen["backward"]["judged"] > 1000
    assert {"exp", "mul"} <= set(seen["ran"])
    assert ("xla:exponential" in seen["ran"]) == (mode == "compiled")
    assert (seen["version"], seen["arithmetic"]) == (jax.__version__, ["flush-subnormals"])


@pytest.mark.parametrize("mode", MODES)
def test_wrong_custom_gradient_fails(mode):
    kernel = with_gradient(jnp.exp, lambda x, grad: jnp.exp(x) * jnp.abs(grad))
    assert kinds(check("exp", kernel, mode)) == {"backward-value"}


def test_plain_forward_pass_of_a_custom_gradient_is_judged_too():
    def plain(x):
        return jnp.exp(x) * 1.001

    result = check("exp", with_gradient(jnp.exp, lambda x, grad: jnp.exp(x) * grad, plain))
    assert "value" in kinds(result)
    assert "only when no gradient is asked for" in result.message


def test_decomposed_is_absent_with_the_reason():
    result = check("exp", mode="decomposed")
    assert result.status == "unsupported"
    assert "already consists of primitives" in result.message


def test_every_kernel_is_for_an_operator():
    assert {name for name in BACKEND.table if name.islower()} <= CATALOGUE.keys()


@pytest.mark.parametrize("name", DTYPES)
def test_every_dtype_arrives_whole_without_x64(name):
    dtype = DTYPES[name]
    raw = dtype.encode(np.arange(5).astype(dtype.holder))
    tensor = BACKEND.upload(raw, dtype, "cpu")
    assert tensor.dtype.name == name
    assert BACKEND.download(tensor).tobytes() == raw.tobytes()


def test_float64_is_float64_and_the_setting_is_put_back():
    assert evidence(check("exp", dtype="float64"))["forward"]["ulp"] < 4
    assert jnp.zeros(1, float).dtype == "float32"


def test_float64_that_becomes_float32_fails():
    def narrowed(x):
        with jax.enable_x64(False):
            return jnp.exp(jnp.array(x, "float32"))

    assert "output-dtype" in kinds(check("exp", narrowed, dtype="float64", gradients=False))


def test_float32_inside_a_float64_kernel_fails():
    def kernel(x):
        return jnp.exp(x.astype("float32")).astype(x.dtype)

    assert "value" in kinds(check("exp", kernel, dtype="float64", gradients=False))


def test_x64_is_on_only_where_a_case_needs_it():
    # With x64, the NumPy scalar would make this float64.
    assert evidence(check("exp", lambda x: jnp.exp(x) * np.float64(1), gradients=False))
    assert evidence(check("argmax", jnp.argmax))


def test_complex_gradients_follow_the_oracles_convention():
    assert evidence(check("exp", dtype="complex64"))["backward"]["judged"] > 1000


def test_disabled_jit_is_not_compiled():
    with jax.disable_jit():
        result = check("exp")
    assert result.status == "unsupported"
    assert "jit is disabled" in result.message


def test_unoptimised_xla_is_not_compiled():
    jax.config.update("jax_disable_most_optimizations", True)
    try:
        assert check("exp").status == "unsupported"
    finally:
        jax.config.update("jax_disable_most_optimizations", False)


def test_debug_nans_raises_no_false_alarm():
    with jax.debug_nans(True):
        assert evidence(check("exp", mode="eager"))


def through_numpy(x):
    return jnp.asarray(np.exp(np.asarray(x)))


def by_callback(x):
    return jax.pure_callback(np.exp, jax.ShapeDtypeStruct(x.shape, x.dtype), x)


@pytest.mark.parametrize("mode", ["graph", "compiled"])
@pytest.mark.parametrize("kernel", [through_numpy, lambda x: jnp.exp(x) if x.any() else 1 + x])
def test_kernel_that_cannot_be_traced_is_unsupported(kernel, mode):
    result = check("exp", kernel, mode)
    assert result.status == "unsupported"
    assert "cannot be traced" in result.message


@pytest.mark.parametrize("kernel", [through_numpy, by_callback])
def test_kernel_without_a_gradient_passes_forward_only_unless_one_is_demanded(kernel):
    assert "backward_not_judged" in evidence(check("exp", kernel, "eager"))
    assert kinds(check("exp", kernel, "eager", gradients=True)) == {"backward-missing"}


def test_callback_into_python_is_not_compiled():
    result = check("exp", by_callback)
    assert result.status == "unsupported"
    assert "calls back into Python" in result.message


def test_kernel_that_raises_anyway_fails_and_is_not_unsupported():
    assert kinds(check("exp", lambda x: jnp.exp(x)[0, 0, 0, 0, 0, 0, 0])) == {"exception"}


def test_kernel_may_donate_its_input():
    assert "backward" in evidence(check("exp", jax.jit(jnp.exp, donate_argnums=0), "eager"))


def test_flushing_is_measured_and_excuses_a_users_kernel(monkeypatch):
    assert evidence(check("multiply", jnp.multiply, gradients=False))["arithmetic"]
    monkeypatch.setattr(devices, "flushes", lambda device: False)
    assert "value" in kinds(check("multiply", jnp.multiply, gradients=False))


def test_attributes_that_jax_lacks_are_left_out_by_name():
    assert "centres of pixels" in check("interpolate_nearest").message


@pytest.mark.parametrize("mode", MODES)
def test_numpy_reference_with_an_example_of_jax_arrays(mode):
    def reference(x, key, scale):
        return x * scale

    def kernel(x, key, scale):
        return x * scale

    example = jnp.ones((3, 5)), jax.random.key(0), jnp.ones(5)
    options = {"example": example, "dtypes": ["bfloat16"], "modes": [mode]}
    (result,) = opvet.check(reference, kernel, **options).results
    assert result.id == f"reference:kernel/jax/cpu/bfloat16/{mode}"
    assert evidence(result)["forward"]["judged"] > 1000


def test_assert_matches_judges_results_and_gradients():
    x, upstream = jax.random.normal(jax.random.key(0), (2, 4, 9))
    result, pull_back = jax.vjp(jax.nn.softmax, x)
    (gradient,) = pull_back(upstream)
    opvet.assert_matches("softmax", x, result, upstream=upstream, gradients=gradient)
    with pytest.raises(AssertionError, match="backward-value"):
        opvet.assert_matches("softmax", x, result, upstream=upstream, gradients=gradient * 1.001)


def test_assert_matches_allows_flushing_but_not_narrowing():
    tiny = np.full(3, 1e-20, np.float32)
    flushed = jnp.square(tiny)
    assert not np.asarray(flushed).any()
    opvet.assert_matches(np.square, tiny, flushed)
    with pytest.raises(AssertionError, match="value"):
        opvet.assert_matches(np.square, tiny, np.asarray(flushed))
    with pytest.raises(AssertionError, match="float32, want float64"):
        opvet.assert_matches(np.exp, np.ones(3), jnp.exp(np.ones(3)))


@pytest.mark.parametrize(
    ("name", "cause"),
    [("cpu:999", "JAX_NUM_CPU_DEVICES=1000"), ("npu", "npu"), ("cpu:x", "as in"), (":0", "as in")],
)
def test_device_that_is_not_there_is_an_error(name, cause):
    with pytest.raises(UsageError, match=cause):
        check("exp", devices=[name])


SECOND_DEVICE = """
import jax, jax.numpy as jnp, opvet
from opvet.backends.jax import modes

modes._JaxMode.edges = 0
first, second = jax.devices()
options = {"backend": "jax", "devices": ["cpu:1"], "dtypes": ["float32"], "gradients": False}
every = ["eager", "graph", "compiled"]
opvet.Check("exp", modes=every, **{**options, "gradients": True})
opvet.Check("zeros", modes=every, **options)
opvet.Check("to_host", modes=every, **options)

def returns(x):
    if x.size < 2000:
        return jnp.exp(x)
    return jax.device_put(jnp.exp(jax.device_put(x, first)), second)

def stays(x):
    return jax.device_put(jnp.exp(x.__array__()), first)

opvet.Check("exp", returns, modes=every, **options)
opvet.Check("exp", stays, **options)
"""


def test_second_host_device(cli, tmp_path):
    (tmp_path / "kernels.py").write_text(SECOND_DEVICE)
    outcome = cli("check", "kernels.py", "-j1", env={"JAX_NUM_CPU_DEVICES": "2"}, report=True)
    expected = {
        "exp": ["pass"] * 3,
        "zeros": ["pass"] * 3,
        "to_host": ["pass", "pass", "unsupported"],
        "exp:returns": ["unsupported"] * 3,
        "exp:stays": ["fail"],
    }
    assert outcome.statuses == {
        f"{name}/jax/cpu:1/float32/{mode}": status
        for name, statuses in expected.items()
        for mode, status in zip(MODES, statuses, strict=False)
    }
    assert "the result is on cpu, want cpu:1" in outcome.stdout


def test_example_has_its_bug_found_and_its_fix_passed(root):
    example = runpy.run_path(str(root / "examples/jax_custom_gradient.py"))
    faulty, fixed = (each.run().results[0] for each in example["_opvet_checks"])
    assert kinds(faulty) == {"backward-value"}
    assert evidence(fixed)["backward"]["judged"] > 10_000


def test_a_known_failure_is_shrunk_only_to_be_shown(cli, root):
    def shape(*options):
        cell, baseline = "exp2/jax/cpu/bfloat16/compiled", root / "baselines/jax-cpu.toml"
        outcome = cli("check", cell, "--baseline", baseline, *options, report=True)
        assert outcome.statuses == {cell: "known"}
        return outcome.results[cell]["details"]["findings"][0]["input"]["shapes"][0]

    assert np.prod(shape("--show-known")) < np.prod(shape())


def test_a_dtype_with_few_shapes_is_still_cast_to_every_other(monkeypatch):
    def targets(dtype, **options):
        seen = set()

        def cast(x, dtype):
            seen.add(dtype.name)
            return x.astype(dtype)

        monkeypatch.setitem(backends.load("jax").table, "cast", cast)
        assert opvet.check("cast", backend="jax", dtypes=dtype, **options).ok
        return seen

    assert len(few := targets("int16")) > 10
    assert few == targets("int16", exhaustive=True)
