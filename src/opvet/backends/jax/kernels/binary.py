import jax.numpy as jnp

add, subtract, multiply, divide, pow = jnp.add, jnp.subtract, jnp.multiply, jnp.divide, jnp.pow
maximum, floor_divide, remainder = jnp.maximum, jnp.floor_divide, jnp.remainder
atan2 = jnp.atan2
hypot, logaddexp = jnp.hypot, jnp.logaddexp
copysign = jnp.copysign
minimum, fmax, fmin, fmod = jnp.minimum, jnp.fmax, jnp.fmin, jnp.fmod
nextafter, heaviside = jnp.nextafter, jnp.heaviside
