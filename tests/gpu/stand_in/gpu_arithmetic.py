"""What GPUs compute, worked out step by step on the host. It shares no code with the oracle."""

import math

import torch
from torch.nn import functional

# Products in a block, fraction bits of each term, and fraction bits of the total.
TENSOR_CORES = {
    "a100": {"half": (8, 24, 23), "tf32": (4, 24, 23)},
    "h100": {"half": (16, 25, 23), "tf32": (8, 25, 23), "float8": (32, 13, 13)},
    "b200": {"half": (16, 25, 23), "tf32": (8, 25, 23), "float8": (32, 25, 23)},
    "mi300": {"half": (8, 24, None), "tf32": (4, 24, None), "float8": (16, 24, None)},
}


def power_below(x):
    return (x.view(torch.int64) & 0x7FF << 52).view(torch.float64)


def cut(x, step, direction=torch.trunc):
    step = step.clamp_min(2.0**-1000)
    return direction(x / step) * step


def tensor_core(a, b, chip):
    """a @ b in float32, for half, float8 or TF32 operands."""
    kind = {1: "float8", 2: "half", 4: "tf32"}[a.dtype.itemsize]
    block, kept, stored = TENSOR_CORES[chip][kind]
    least = torch.finfo(a.dtype).smallest_normal
    a, b = a.double()[..., None], b.double()[..., None, :, :]
    plain = a[..., 0] @ b[..., 0, :, :]
    a, b = (each.nan_to_num(0, 0, 0) for each in (a, b))
    left, right = (power_below(each).clamp_min(least) * (each != 0) for each in (a, b))
    total = torch.zeros_like(plain)
    for start in range(0, a.shape[-2], block):
        part = ..., slice(start, start + block), slice(None)
        largest, products = (left[part] * right[part]).amax(-2), a[part] * b[part]
        top = torch.maximum(largest, power_below(total))
        if stored:
            step = top * 2.0**-kept
            total = cut(products, step[..., None, :]).sum(-2) + cut(total, step)
            total = cut(total, power_below(total) * 2.0**-stored)
        else:
            added = cut(products, largest[..., None, :] * 2.0**-kept).sum(-2)
            total = cut(added, top * 2.0**-31, torch.floor) + cut(
                total, top * 2.0**-24, torch.floor
            )
            total = total.float().double()
    return torch.where(plain.isfinite(), total, plain).float()


def tf32(x):
    bits = (x.contiguous().view(torch.int32) & -0x2000).view(torch.float32)
    return torch.where(x.isnan(), x, bits)


def split_k(a, b, parts, product=lambda a, b: a.float() @ b.float()):
    """Each part is added to a total that is kept in the half type."""
    pairs = zip(a.chunk(parts, -1), b.chunk(parts, -2), strict=True)
    return sum(product(left, right).to(a.dtype) for left, right in pairs)


def fast_exp(x):
    return torch.exp2((x.float() * math.log2(math.e)).double()).float()


def flushed(x):
    return torch.where(x.abs() < torch.finfo(torch.float32).smallest_normal, x * 0, x)


def atomic_scatter_add(x, axis, index, updates):
    """Every addition is rounded to the tensor's own type."""
    for turn in range(index.shape[axis] if index.ndim else 0):
        x = x.scatter_add(axis, index.narrow(axis, turn, 1), updates.narrow(axis, turn, 1))
    return x.clone() if index.ndim else x.scatter_add(axis, index, updates)


def winograd(x, weight, padding, points):
    """A 3x3 convolution by Toom-Cook's interpolation at these points and infinity."""
    size = len(points) + 1

    def powers(count):
        rows = [[point**n for n in range(count)] for point in points]
        return torch.tensor([*rows, [0] * (count - 1) + [1]], dtype=torch.float64)

    def both_sides(matrix, tiles):
        for _ in range(2):
            # Zeros are skipped, so that none meets a NaN.
            rows = matrix.tolist()
            sums = [sum(c * tiles[..., i] for i, c in enumerate(r) if abs(c) > 1e-9) for r in rows]
            tiles = torch.stack(sums, -2)
        return tiles

    step = size - 2
    height, width = (n + 2 * p - 2 for n, p in zip(x.shape[2:], padding, strict=True))
    x = functional.pad(x, (padding[1], padding[1] + step, padding[0], padding[0] + step))
    tiles = both_sides(powers(size).inverse().T, x.unfold(2, size, step).unfold(3, size, step))
    products = torch.einsum("nchwij,kcij->nkhwij", tiles, both_sides(powers(3), weight))
    out = both_sides(powers(step).T, products).permute(0, 1, 2, 4, 3, 5)
    return out.flatten(4).flatten(2, 3)[:, :, :height, :width]
