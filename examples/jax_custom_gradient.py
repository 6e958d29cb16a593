"""A JAX function with a custom gradient: cross entropy with a z-loss, as language models use.

The hand-written backward pass saves the inputs and one number a row. The faulty version
leaves the z-loss out of the gradient. That is about a thousandth of the whole, which is less
than the noise of finite differences in float32.
"""

import jax
import jax.numpy as jnp
import numpy as np

import opvet

Z_LOSS = 1e-4


def cross_entropy(logits, labels):
    top = logits.max(-1, keepdims=True)
    log_z = top[:, 0] + np.log(np.exp(logits - top).sum(-1))
    return log_z - logits[np.arange(len(logits)), labels] + Z_LOSS * log_z**2


def define(z_loss_in_backward):
    @jax.custom_vjp
    def loss(logits, labels):
        return forward(logits, labels)[0]

    def forward(logits, labels):
        log_z = jax.nn.logsumexp(logits, -1)
        picked = jnp.take_along_axis(logits, labels[:, None], -1)[:, 0]
        return log_z - picked + Z_LOSS * log_z**2, (logits, labels, log_z)

    def backward(saved, grad):
        logits, labels, log_z = saved
        slope = jax.nn.softmax(logits)
        if z_loss_in_backward:
            slope *= 1 + 2 * Z_LOSS * log_z[:, None]
        slope -= jax.nn.one_hot(labels, logits.shape[-1], dtype=logits.dtype)
        return grad[:, None] * slope, None

    loss.defvjp(forward, backward)
    return loss


faulty, fixed = define(z_loss_in_backward=False), define(z_loss_in_backward=True)
logits = jax.random.normal(jax.random.key(0), (4, 50))
labels = jnp.array([3, 49, 0, 17])

options = {"example": (logits, labels), "dtypes": ["float32"], "modes": ["compiled"]}
opvet.Check(cross_entropy, faulty, name="faulty", gradients=True, **options)
opvet.Check(cross_entropy, fixed, name="fixed", gradients=True, **options)
