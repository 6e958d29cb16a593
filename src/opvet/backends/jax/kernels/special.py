import jax.numpy as jnp
from jax.scipy import special

erf, erfc, erfcx, erfinv = special.erf, special.erfc, special.erfcx, special.erfinv
ndtr, log_ndtr, ndtri, logit = special.ndtr, special.log_ndtr, special.ndtri, special.logit
lgamma, digamma, sinc = special.gammaln, special.digamma, jnp.sinc
i0, i0e, i1, i1e = special.i0, special.i0e, special.i1, special.i1e
entr, xlogy, xlog1py = special.entr, special.xlogy, special.xlog1py
