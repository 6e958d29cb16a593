"""JAX's own Pallas attention against the reference that ships with it, in the interpreter."""

from jax.experimental.pallas.ops.gpu.attention import BlockSizes, mha, mha_reference

import opvet


def reference(q, k, v):
    return mha_reference(q, k, v, None, sm_scale=0.25, causal=True).astype(q.dtype)


def kernel(q, k, v):
    return mha(q, k, v, None, 0.25, True, BlockSizes(*[16] * 6), interpret=True)


inputs, domain = dict.fromkeys("qkv", "batch 16*blocks heads 16"), opvet.Domain(nonempty=True)
options = {"backend": "jax", "modes": "compiled", "gradients": True}
check = opvet.Check(reference, kernel, inputs=inputs, domain=domain, **options)
