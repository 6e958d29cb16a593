from opvet.backends.onnx.translation import single

det = single("Det")
