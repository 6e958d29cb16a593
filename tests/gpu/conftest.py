import sys
from pathlib import Path

import torch

# Only now, so that torch has not loaded the device as a plug-in.
sys.path.append(str(Path(__file__).parent / "stand_in"))
torch.set_num_threads(1)
