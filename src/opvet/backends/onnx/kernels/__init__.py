"""The nodes that ONNX offers for catalogue operators, by family."""
