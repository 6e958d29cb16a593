import jax.numpy as jnp

gcd, lcm = jnp.gcd, jnp.lcm
equal, not_equal, less, less_equal = jnp.equal, jnp.not_equal, jnp.less, jnp.less_equal
greater, greater_equal = jnp.greater, jnp.greater_equal
isnan, isinf, isfinite, signbit = jnp.isnan, jnp.isinf, jnp.isfinite, jnp.signbit
logical_and, logical_or = jnp.logical_and, jnp.logical_or
logical_xor, logical_not = jnp.logical_xor, jnp.logical_not
bitwise_and, bitwise_or = jnp.bitwise_and, jnp.bitwise_or
bitwise_xor, bitwise_invert = jnp.bitwise_xor, jnp.bitwise_invert
bitwise_left_shift, bitwise_right_shift = jnp.bitwise_left_shift, jnp.bitwise_right_shift
