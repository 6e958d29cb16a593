import torch

gcd, lcm = torch.gcd, torch.lcm
equal, not_equal, less, less_equal = torch.eq, torch.ne, torch.lt, torch.le
greater, greater_equal = torch.gt, torch.ge
isnan, isinf, isfinite, signbit = torch.isnan, torch.isinf, torch.isfinite, torch.signbit
logical_and, logical_or = torch.logical_and, torch.logical_or
logical_xor, logical_not = torch.logical_xor, torch.logical_not
bitwise_and, bitwise_or = torch.bitwise_and, torch.bitwise_or
bitwise_xor, bitwise_invert = torch.bitwise_xor, torch.bitwise_not
bitwise_left_shift, bitwise_right_shift = torch.bitwise_left_shift, torch.bitwise_right_shift
