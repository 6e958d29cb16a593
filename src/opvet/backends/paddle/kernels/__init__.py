"""The catalogue in Paddle, by family. Standalone scripts quote these functions.

Paddle lacks exp2, cbrt, fmod, erfc, erfcx, ndtr, log_ndtr, ndtri, entr, xlogy and xlog1py. Its
rms_norm has no CPU kernel. Nor has its fused rotary embedding, which is not mapped.
"""
