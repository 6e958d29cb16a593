import jax.numpy as jnp
from jax import lax

exp, log1p, expm1, tanh, abs = jnp.exp, jnp.log1p, jnp.expm1, jnp.tanh, jnp.abs
sin, cos, tan, sinh, cosh = jnp.sin, jnp.cos, jnp.tan, jnp.sinh, jnp.cosh
asin, acos, atan = jnp.asin, jnp.acos, jnp.atan
asinh, acosh, atanh = jnp.asinh, jnp.acosh, jnp.atanh
exp2, log, log2, log10 = jnp.exp2, jnp.log, jnp.log2, jnp.log10
sqrt, rsqrt, cbrt, square, reciprocal = jnp.sqrt, lax.rsqrt, jnp.cbrt, jnp.square, jnp.reciprocal
deg2rad, rad2deg = jnp.deg2rad, jnp.rad2deg
negative, positive, sign = jnp.negative, jnp.positive, jnp.sign
conj, real, imag = jnp.conj, jnp.real, jnp.imag
floor, ceil, trunc, round = jnp.floor, jnp.ceil, jnp.trunc, jnp.round
clip = jnp.clip
nan_to_num = jnp.nan_to_num
