from typing import Any

import torch
from torch import Tensor

qr = torch.linalg.qr
lu = torch.linalg.lu
eigh = torch.linalg.eigh
cholesky = torch.linalg.cholesky


def svd(x: Tensor) -> Any:
    return torch.linalg.svd(x, full_matrices=False)
