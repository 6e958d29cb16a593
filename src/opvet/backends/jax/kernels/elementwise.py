"""Elementary, logical and special functions."""

import jax.numpy as jnp
from jax import lax
from jax.scipy import special

sin, cos, tan, sinh, cosh = jnp.sin, jnp.cos, jnp.tan, jnp.sinh, jnp.cosh
asin, acos, atan, atan2 = jnp.asin, jnp.acos, jnp.atan, jnp.atan2
asinh, acosh, atanh = jnp.asinh, jnp.acosh, jnp.atanh
exp2, log, log2, log10 = jnp.exp2, jnp.log, jnp.log2, jnp.log10
sqrt, rsqrt, cbrt, square, reciprocal = jnp.sqrt, lax.rsqrt, jnp.cbrt, jnp.square, jnp.reciprocal
deg2rad, rad2deg, hypot, logaddexp = jnp.deg2rad, jnp.rad2deg, jnp.hypot, jnp.logaddexp
negative, positive, sign, copysign = jnp.negative, jnp.positive, jnp.sign, jnp.copysign
conj, real, imag = jnp.conj, jnp.real, jnp.imag
floor, ceil, trunc, round = jnp.floor, jnp.ceil, jnp.trunc, jnp.round
minimum, fmax, fmin, fmod, clip = jnp.minimum, jnp.fmax, jnp.fmin, jnp.fmod, jnp.clip
nextafter, heaviside, nan_to_num = jnp.nextafter, jnp.heaviside, jnp.nan_to_num
gcd, lcm = jnp.gcd, jnp.lcm

equal, not_equal, less, less_equal = jnp.equal, jnp.not_equal, jnp.less, jnp.less_equal
greater, greater_equal = jnp.greater, jnp.greater_equal
isnan, isinf, isfinite, signbit = jnp.isnan, jnp.isinf, jnp.isfinite, jnp.signbit
logical_and, logical_or = jnp.logical_and, jnp.logical_or
logical_xor, logical_not = jnp.logical_xor, jnp.logical_not
bitwise_and, bitwise_or = jnp.bitwise_and, jnp.bitwise_or
bitwise_xor, bitwise_invert = jnp.bitwise_xor, jnp.bitwise_invert
bitwise_left_shift, bitwise_right_shift = jnp.bitwise_left_shift, jnp.bitwise_right_shift

erf, erfc, erfcx, erfinv = special.erf, special.erfc, special.erfcx, special.erfinv
ndtr, log_ndtr, ndtri, logit = special.ndtr, special.log_ndtr, special.ndtri, special.logit
lgamma, digamma, sinc = special.gammaln, special.digamma, jnp.sinc
i0, i0e, i1, i1e = special.i0, special.i0e, special.i1, special.i1e
entr, xlogy, xlog1py = special.entr, special.xlogy, special.xlog1py
