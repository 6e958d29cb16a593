"""Elementary, logical and special functions in Paddle."""

import paddle

sin, cos, tan, sinh, cosh = paddle.sin, paddle.cos, paddle.tan, paddle.sinh, paddle.cosh
asin, acos, atan, atan2 = paddle.asin, paddle.acos, paddle.atan, paddle.atan2
asinh, acosh, atanh = paddle.asinh, paddle.acosh, paddle.atanh
log, log2, log10, logaddexp = paddle.log, paddle.log2, paddle.log10, paddle.logaddexp
sqrt, rsqrt, square, reciprocal = paddle.sqrt, paddle.rsqrt, paddle.square, paddle.reciprocal
deg2rad, rad2deg, hypot = paddle.deg2rad, paddle.rad2deg, paddle.hypot
negative, positive, copysign = paddle.neg, paddle.positive, paddle.copysign
real, imag, conj, sign = paddle.real, paddle.imag, paddle.conj, paddle.sign
floor, ceil, trunc, round = paddle.floor, paddle.ceil, paddle.trunc, paddle.round
minimum, fmax, fmin = paddle.minimum, paddle.fmax, paddle.fmin
nextafter, heaviside, gcd, lcm = paddle.nextafter, paddle.heaviside, paddle.gcd, paddle.lcm
clip, nan_to_num = paddle.clip, paddle.nan_to_num

equal, not_equal, less = paddle.equal, paddle.not_equal, paddle.less_than
less_equal, greater, greater_equal = paddle.less_equal, paddle.greater_than, paddle.greater_equal
isnan, isinf, isfinite, signbit = paddle.isnan, paddle.isinf, paddle.isfinite, paddle.signbit
logical_and, logical_or = paddle.logical_and, paddle.logical_or
logical_xor, logical_not = paddle.logical_xor, paddle.logical_not
bitwise_and, bitwise_or = paddle.bitwise_and, paddle.bitwise_or
bitwise_xor, bitwise_invert = paddle.bitwise_xor, paddle.bitwise_not
bitwise_left_shift, bitwise_right_shift = paddle.bitwise_left_shift, paddle.bitwise_right_shift

erf, erfinv, logit, sinc = paddle.erf, paddle.erfinv, paddle.logit, paddle.sinc
lgamma, digamma = paddle.lgamma, paddle.digamma
i0, i0e, i1, i1e = paddle.i0, paddle.i0e, paddle.i1, paddle.i1e
