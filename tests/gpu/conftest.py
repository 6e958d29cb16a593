import importlib.util
import sys
from pathlib import Path

import torch

torch.set_num_threads(1)

# Loaded by its path, since with that folder on sys.path a worker's torch would install the device.
if "gpu_arithmetic" not in sys.modules:
    path = Path(__file__).parent / "stand_in/gpu_arithmetic.py"
    spec = importlib.util.spec_from_file_location("gpu_arithmetic", path)
    sys.modules["gpu_arithmetic"] = module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
