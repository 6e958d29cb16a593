from opvet.backends.onnx.translation import single

erf = single("Erf")
