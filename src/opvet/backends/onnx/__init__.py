"""ONNX Runtime. A kernel builds nodes with `op`, or is a whole `model`."""

import os

# The official builds report each session to their maker, unless this is set before they load.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

from opvet.backends.onnx.graph import Operators, Value, leave_out, model, op

__all__ = ["Operators", "Value", "leave_out", "model", "op"]
