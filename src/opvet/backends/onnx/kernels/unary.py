from opvet.backends.onnx.graph import op
from opvet.backends.onnx.translation import single, without_nan

abs, negative, positive, reciprocal = map(single, ("Abs", "Neg", "Identity", "Reciprocal"))
exp, log, sqrt = map(single, ("Exp", "Log", "Sqrt"))
sin, cos, tan, asin, acos, atan = map(single, ("Sin", "Cos", "Tan", "Asin", "Acos", "Atan"))
sinh, cosh, tanh = map(single, ("Sinh", "Cosh", "Tanh"))
asinh, acosh, atanh = map(single, ("Asinh", "Acosh", "Atanh"))
floor, ceil, round = map(single, ("Floor", "Ceil", "Round"))
sign = without_nan("Sign")
clip = without_nan("Clip", lambda x, min, max: op.Clip(x, min, max))
