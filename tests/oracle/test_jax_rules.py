"""The oracle's rules for JAX's primitives give the values and gradients that JAX does."""

import jax
import jax.numpy as jnp
import jax.scipy.special as special
import numpy as np
import pytest
from jax import lax

from opvet.dtypes import FLOAT32, as_dtype
from opvet.oracle import Evaluation, NoRadius, arithmetic_for
from opvet.oracle.core.noise import Noise
from opvet.oracle.frontends.jax import JaxReference

RNG = np.random.default_rng(0)
X, Y = RNG.normal(size=(2, 6, 8)).astype(np.float32)
INDICES = np.array([4, -1, 0, 4, 9, 2], np.int32)


@jax.custom_vjp
def clipped_together(x, y):
    return x * 2, y * x


def clip_by_norm(_, gradients):
    return tuple(each / jnp.sqrt(sum(jnp.sum(g * g) for g in gradients)) for each in gradients)


clipped_together.defvjp(lambda x, y: (clipped_together(x, y), None), clip_by_norm)
straight_through = jax.custom_jvp(lambda x: jnp.round(x))
straight_through.defjvp(lambda x, tangent: (jnp.round(*x), 3 * tangent[0]))


def convolutions(x, y, _):
    image, filters = x.reshape(2, 2, 3, 4), y[:2].reshape(4, 1, 2, 2)
    return [
        lax.conv_general_dilated(
            image, filters, (1, 2), [(2, -1), (1, 3)], (2, 1), (1, 2), feature_group_count=2
        ),
        lax.conv_general_dilated(image[:, :1], filters, (1, 1), "SAME", batch_group_count=2),
        lax.conv_transpose(image, y.reshape(2, 2, 4, 3), (2, 2), "VALID"),
    ]


def loops(x, y, i):
    def turn(state, row):
        return jnp.tanh(state * y[0] + row), state

    return [
        lax.scan(turn, x[0], x),
        lax.scan(turn, x[0], x, reverse=True),
        lax.scan(turn, x[0], x[:0]),
        lax.fori_loop(0, 3, lambda n, z: z * x[n], y),
        lax.associative_scan(jnp.multiply, x),
        lax.cond(x.sum() > 0, jnp.sin, jnp.cos, y),
        lax.switch(i[4], [jnp.sin, jnp.cos, jnp.exp], y),
        jax.vmap(lambda n: lax.while_loop(lambda m: m < 7, lambda m: m + 3, n))(i),
    ]


def python(x, y, i):
    rows = [jax.nn.relu(x[n, : i[n]]).sum() for n in range(int(i[5]))]
    chosen = straight_through(x)[i > 1] @ y[np.asarray(i) == 4].T
    return jnp.stack(rows), chosen * (2 if y.max() > 0 else 3), *clipped_together(x, y)


FOLLOWED = {
    "elementwise": lambda x, y, i: [
        *(f(x) for f in (lax.round, jnp.exp2, jnp.cbrt, special.erfc, jnp.sinc, jnp.isnan)),
        *(f(x, y) for f in (lax.rem, jnp.remainder, jnp.arctan2, jnp.logaddexp, jnp.hypot)),
        lax.clamp(-0.5, x, jnp.abs(y)) + x**-3 + abs(lax.complex(x, y) ** 3 * (x + 2j)),
        lax.select_n(i % 3, x[:, 0], x[:, 1], y[:, 0]),
        lax.round(i / 2),
    ],
    "library": lambda x, y, i: [
        *(f(x) for f in (jax.nn.softmax, jax.nn.log_softmax, jax.nn.log_sigmoid, special.ndtr)),
        jax.nn.gelu(x, approximate=False) + jax.nn.log_softmax(y, 0),
        jax.nn.softmax(x, where=y > -1) + jax.nn.softmax(x, (0, 1)),
        jax.nn.logsumexp(x) + jax.nn.logsumexp(x, 0, jnp.abs(y)),
        jax.vmap(jax.nn.softmax, 1)(x) + jax.vmap(jax.nn.logsumexp)(y),
    ],
    "integers": lambda x, y, i: [
        *(f(i, 2) for f in (lax.div, lax.rem, lax.shift_right_logical, jnp.right_shift)),
        *(i // -3, ~i ^ 5, i.sum(), i.astype("int8") @ i.astype("int8"), i.prod(), i**3),
        *(jnp.searchsorted(jnp.sort(x[0]), y[0]), lax.population_count(i), x.argmin(0)),
    ],
    "movement": lambda x, y, i: [
        lax.pad(x, y[0, 0], [(1, -2, 1), (-1, 2, 0)]),
        lax.reshape(x, (4, 12), (1, 0)),
        *(x[::-2, 1::3], jnp.tile(x, (2, 1)), jnp.stack([x, y], 1), jnp.roll(x, i[0], 1)),
        *(jnp.split(x, [1, 5], 1), jnp.unstack(y, axis=1), jnp.tril(x), x[:0].max(0, initial=1)),
    ],
    "indexing": lambda x, y, i: [
        *(x[i], x[i, i], x.at[:, i].get(mode="fill", fill_value=2)),
        jnp.take_along_axis(x, i[:, None], 1, mode="clip"),
        lax.dynamic_update_slice(x, lax.dynamic_slice(y, (i[4], i[5]), (2, 3)), (i[0], i[4])),
        jax.vmap(lambda row, n: lax.dynamic_update_slice(row, y[0, :3], (n,)))(x, i),
        *(getattr(x.at[i], name)(y) for name in ("add", "subtract", "min", "max")),
        x.at[i[1:]].set(y[1:]),
        x.at[i[:3], 2:5].multiply(y[:3, :3], unique_indices=True),
        x.at[i].add(y, mode="clip"),
    ],
    "reductions": lambda x, y, i: [
        *(f(x, 1, True) for f in (lax.cumsum, lax.cumprod, lax.cummax, lax.cumlogsumexp)),
        *(x.prod(0), x.var(1), (x > 0).all(0), lax.top_k(x, 3)),
        lax.sort((jnp.sign(x), y, x), 0, num_keys=2),
        lax.reduce_window(x, 0.0, lax.add, (2, 3), (1, 2), [(1, 0), (2, 1)], None, (2, 1)),
        lax.reduce_window(x, -np.inf, lax.max, (3, 2), (2, 2), "SAME"),
    ],
    "products": lambda x, y, i: [
        jnp.einsum("abc,dcb->bda", x.reshape(4, 2, 6), y.reshape(4, 6, 2)),
        lax.ragged_dot(x, y.reshape(3, 8, 2), i[::2] // 3),
    ],
    "convolutions": convolutions,
    "loops": loops,
    "derivatives": lambda x, y, i: [
        clipped_together(x, y),
        straight_through(x) * lax.stop_gradient(y) + jax.checkpoint(jnp.sin)(y),
        jax.grad(lambda z: jnp.sin(z * y).sum())(x),
    ],
    "factors": lambda x, y, i: [
        jnp.linalg.cholesky(x @ x.T),
        *jax.scipy.linalg.lu(y[:, :6]),
        *(jnp.abs(each) for each in (*jnp.linalg.qr(x.T), *jnp.linalg.eigh(y[:, :6]))),
        *(jnp.abs(each) for each in jnp.linalg.svd(x, full_matrices=False)),
    ],
    "bits": lambda x, y, i: [
        lax.bitcast_convert_type(x, jnp.uint16),
        (x.view(jnp.int32) >> 23 << 23).view(jnp.float32),
        (i.astype(jnp.int4) * 3).astype(jnp.int32),
        x.astype(jnp.float4_e2m1fn).astype(jnp.float32).astype(jnp.int32),
        jnp.argsort(jnp.sign(x), descending=True),
    ],
    "python": python,
    "random": lambda x, y, i: x * jax.random.bernoulli(jax.random.key(1), 0.5, x.shape),
}
SAMPLED = {
    "fft": lambda x, y, i: jnp.fft.rfft(x) * jnp.fft.rfft(y),
    "solve": lambda x, y, i: jnp.linalg.solve(x[:, :6], y),
    "zeta": lambda x, y, i: special.polygamma(1, x * x + 1),
}


@pytest.fixture(autouse=True)
def quick_compilation():
    before = jax.config.read("jax_disable_most_optimizations")
    jax.config.update("jax_disable_most_optimizations", True)
    yield
    jax.config.update("jax_disable_most_optimizations", before)


@pytest.mark.parametrize("name", FOLLOWED | SAMPLED)
def test_values_and_gradients_are_jaxs(name):
    inputs, dtypes = [X, Y, INDICES], [FLOAT32, FLOAT32, as_dtype("int32")]
    reference = JaxReference((FOLLOWED | SAMPLED)[name], dtypes, [0, 1], [], "cpu")
    arithmetic = arithmetic_for(FLOAT32, from_catalogue=False)
    forward = reference.imitate(inputs, None, Noise(arithmetic))
    upstream = [
        np.cos(np.arange(v.size)).reshape(v.shape) * (1 + 2j if v.dtype.kind == "c" else 1)
        if has
        else None
        for v, has in zip(forward.tensors.values(), forward.differentiable, strict=True)
    ]
    ours = reference.imitate(inputs, upstream, Noise(arithmetic)).tensors
    theirs = reference.natively(inputs, upstream).tensors
    assert ours.keys() == theirs.keys()
    for part, want in theirs.items():
        assert ours[part].shape == want.shape, part
        np.testing.assert_allclose(ours[part], want, rtol=2e-4, atol=2e-5, err_msg=str(part))

    def with_radius():
        return Evaluation(
            reference.program(inputs, np.inf), inputs, arithmetic, [True, True, False]
        )

    if name in SAMPLED:
        with pytest.raises(NoRadius):
            with_radius()
        return
    evaluation = with_radius()
    estimates = [*evaluation.outputs, *evaluation.gradients(upstream).estimates[:2]]
    for estimate, (part, want) in zip(estimates, theirs.items(), strict=True):
        radius = 0 if estimate.radius is None else estimate.radius
        rounding = FLOAT32.unit * np.abs(want) * (want.dtype.kind in "fc")
        assert (np.abs(estimate.value - want.astype(complex)) <= radius + rounding).all(), part
        assert np.isfinite(radius).all(), part
