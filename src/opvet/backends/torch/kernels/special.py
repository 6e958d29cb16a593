import torch
from torch import special

erf, erfc, erfinv, logit, sinc = torch.erf, torch.erfc, torch.erfinv, torch.logit, torch.sinc
lgamma, digamma, i0, xlogy = torch.lgamma, torch.digamma, torch.i0, torch.xlogy
erfcx, ndtr, log_ndtr, ndtri = special.erfcx, special.ndtr, special.log_ndtr, special.ndtri
i0e, i1, i1e = special.i0e, special.i1, special.i1e
entr, xlog1py = special.entr, special.xlog1py
