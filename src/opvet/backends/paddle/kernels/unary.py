import paddle

exp, log1p, expm1, tanh, abs = paddle.exp, paddle.log1p, paddle.expm1, paddle.tanh, paddle.abs
sin, cos, tan, sinh, cosh = paddle.sin, paddle.cos, paddle.tan, paddle.sinh, paddle.cosh
asin, acos, atan = paddle.asin, paddle.acos, paddle.atan
asinh, acosh, atanh = paddle.asinh, paddle.acosh, paddle.atanh
log, log2, log10 = paddle.log, paddle.log2, paddle.log10
sqrt, rsqrt, square, reciprocal = paddle.sqrt, paddle.rsqrt, paddle.square, paddle.reciprocal
deg2rad, rad2deg = paddle.deg2rad, paddle.rad2deg
negative, positive = paddle.neg, paddle.positive
real, imag, conj, sign = paddle.real, paddle.imag, paddle.conj, paddle.sign
floor, ceil, trunc, round = paddle.floor, paddle.ceil, paddle.trunc, paddle.round
clip, nan_to_num = paddle.clip, paddle.nan_to_num
