from opvet.backends.onnx.translation import single

equal, less, greater = map(single, ("Equal", "Less", "Greater"))
less_equal, greater_equal = map(single, ("LessOrEqual", "GreaterOrEqual"))
isnan, isinf = map(single, ("IsNaN", "IsInf"))
logical_and, logical_or, logical_xor, logical_not = map(single, ("And", "Or", "Xor", "Not"))
bitwise_and, bitwise_or = map(single, ("BitwiseAnd", "BitwiseOr"))
bitwise_xor, bitwise_invert = map(single, ("BitwiseXor", "BitwiseNot"))
bitwise_left_shift = single("BitShift", direction="LEFT")
bitwise_right_shift = single("BitShift", direction="RIGHT")
