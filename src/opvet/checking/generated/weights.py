"""Giving a solution the model's weights.

Both are built under one seed, so most solutions have them already, under any name and in any
arrangement. Weights are copied only where the solution seems to have drawn others.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from opvet.checking.generated import models
from opvet.checking.generated.problem import ReferenceModel


class Weight(NamedTuple):
    """One of a solution's parameters or buffers, as its constructor left it."""

    name: str
    shape: tuple[int, ...]
    checksum: int
    read: bool
    """Whether the constructor computed with it, so that a later change may come too late."""


def counterparts(reference: ReferenceModel, theirs: Sequence[Weight]) -> dict[str, Weight]:
    """By the model's names, the solution's weights of that shape and name, values or order."""
    ours = {name: tuple(each.shape) for name, each in models.weights_of(reference.model).items()}
    found, left = dict[str, Weight](), list(theirs)
    for alike in (
        lambda name, weight: weight.name == name,
        lambda name, weight: weight.checksum == reference.checksums[name],
        lambda name, weight: True,
    ):
        for name in (name for name in ours if name not in found):
            if weight := next((w for w in left if w.shape == ours[name] and alike(name, w)), None):
                found[name] = weight
                left.remove(weight)
    return found


def differing(reference: ReferenceModel, matched: Mapping[str, Weight]) -> dict[str, Tensor]:
    """By the solution's names, the values that it lacks."""
    ours = models.weights_of(reference.model)
    return {w.name: ours[n] for n, w in matched.items() if w.checksum != reference.checksums[n]}


def uniform_parameters(reference: ReferenceModel) -> list[str]:
    """Such as a norm's ones and zeros, which a solution could ignore and still be right."""
    parameters = reference.model.named_parameters()
    return [n for n, p in parameters if p.is_floating_point() and p.numel() and p.min() == p.max()]


def as_if_trained(reference: ReferenceModel, matched: Mapping[str, Weight]) -> dict[str, Tensor]:
    """Other values for those uniform parameters that are sure to reach the solution's forward.

    Renamed weights that begin alike cannot be told apart, so they all get the same values.
    """
    generator, ours = torch.Generator(), models.weights_of(reference.model)
    values: dict[str, Tensor] = {}

    def reaches(name: str) -> bool:
        weight = matched.get(name)
        return bool(weight and not weight.read and weight.checksum == reference.checksums[name])

    def is_renamed(name: str) -> bool:
        return name not in matched or matched[name].name != name

    for name in uniform_parameters(reference):
        usual, group = ours[name], [name]
        if is_renamed(name):
            alike = (n for n in ours if reference.checksums[n] == reference.checksums[name])
            group = [n for n in alike if ours[n].shape == usual.shape and is_renamed(n)]
        if name not in values and all(map(reaches, group)):
            change = torch.rand(usual.shape, generator=generator).to(usual) - 0.5
            values |= dict.fromkeys(group, usual + change * (usual.abs().max() or 1))
    return values
