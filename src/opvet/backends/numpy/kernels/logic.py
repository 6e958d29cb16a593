import numpy as np

gcd, lcm = np.gcd, np.lcm
equal, not_equal, less, less_equal = np.equal, np.not_equal, np.less, np.less_equal
greater, greater_equal = np.greater, np.greater_equal
isnan, isinf, isfinite, signbit = np.isnan, np.isinf, np.isfinite, np.signbit
logical_and, logical_or = np.logical_and, np.logical_or
logical_xor, logical_not = np.logical_xor, np.logical_not
bitwise_and, bitwise_or = np.bitwise_and, np.bitwise_or
bitwise_xor, bitwise_invert = np.bitwise_xor, np.bitwise_invert
bitwise_left_shift, bitwise_right_shift = np.bitwise_left_shift, np.bitwise_right_shift
