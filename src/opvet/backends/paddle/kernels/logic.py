import paddle

gcd, lcm = paddle.gcd, paddle.lcm
equal, not_equal, less = paddle.equal, paddle.not_equal, paddle.less_than
less_equal, greater, greater_equal = paddle.less_equal, paddle.greater_than, paddle.greater_equal
isnan, isinf, isfinite, signbit = paddle.isnan, paddle.isinf, paddle.isfinite, paddle.signbit
logical_and, logical_or = paddle.logical_and, paddle.logical_or
logical_xor, logical_not = paddle.logical_xor, paddle.logical_not
bitwise_and, bitwise_or = paddle.bitwise_and, paddle.bitwise_or
bitwise_xor, bitwise_invert = paddle.bitwise_xor, paddle.bitwise_not
bitwise_left_shift, bitwise_right_shift = paddle.bitwise_left_shift, paddle.bitwise_right_shift
