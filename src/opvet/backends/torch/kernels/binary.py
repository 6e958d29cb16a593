import torch
from torch import Tensor

add, subtract, multiply, divide, pow = torch.add, torch.sub, torch.mul, torch.div, torch.pow
maximum, floor_divide, remainder = torch.maximum, torch.floor_divide, torch.remainder
atan2 = torch.atan2
hypot, logaddexp = torch.hypot, torch.logaddexp
copysign = torch.copysign
minimum, fmax, fmin, fmod = torch.minimum, torch.fmax, torch.fmin, torch.fmod
nextafter, heaviside = torch.nextafter, torch.heaviside


def add_n(*xs: Tensor) -> Tensor:
    return torch.stack(xs).sum(0, dtype=xs[0].dtype)
