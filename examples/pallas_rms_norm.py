"""JAX's own Pallas RMS norm against the reference that ships with it, in the interpreter."""

import jax
from jax.experimental.pallas.ops.gpu.rms_norm import rms_norm, rms_norm_reference

import opvet


def kernel(x, weight, bias):
    return rms_norm(x, weight, bias, interpret=True)


keys, shapes = jax.random.split(jax.random.key(0), 3), [(2, 5, 192), (192,), (192,)]
example = list(map(jax.random.normal, keys, shapes))
check = opvet.Check(rms_norm_reference, kernel, example=example, modes="compiled", gradients=True)
