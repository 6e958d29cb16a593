"""From a command's PROBLEMS arguments to the problems that they name."""

import os
import re
from collections.abc import Iterable
from pathlib import Path

from opvet import recording
from opvet.convolution import Convolution
from opvet.errors import UsageError
from opvet.report.text import some
from opvet.tuning import calls, reading
from opvet.tuning.lists import Listing
from opvet.tuning.problem import CHANNELS_FIRST, FIND_KEY, PASSES, PRECISIONS, Problem

# The layers of ResNet-50 in MIOpen's own test of its databases, at a batch of 128:
# input channels, input size, output channels, filter size, padding, stride.
_RESNET50 = (
    *((3, 230, 64, 7, 0, 2), (64, 56, 64, 1, 0, 1), (64, 56, 64, 3, 1, 1), (64, 56, 256, 1, 0, 1)),
    *((256, 56, 64, 1, 0, 1), (256, 56, 128, 1, 0, 2), (256, 56, 512, 1, 0, 2)),
    *((128, 28, 128, 3, 1, 1), (128, 28, 512, 1, 0, 1), (512, 28, 128, 1, 0, 1)),
    *((512, 28, 256, 1, 0, 2), (512, 28, 1024, 1, 0, 2), (256, 14, 256, 3, 1, 1)),
    *((256, 14, 1024, 1, 0, 1), (1024, 14, 256, 1, 0, 1), (1024, 14, 512, 1, 0, 2)),
    *((1024, 14, 2048, 1, 0, 2), (512, 7, 512, 3, 1, 1), (512, 7, 2048, 1, 0, 1)),
    (2048, 7, 512, 1, 0, 1),
)
_MODULE = re.compile(r"(.+\.py|[\w.]+):(\w+)(?:@(.+))?")


class Workload:
    """The problems that some arguments name, repeats included. Paths start from `folder`."""

    def __init__(self, arguments: Iterable[str], folder: Path = Path()) -> None:
        self.problems: list[Problem] = []
        self.notes: list[str] = []
        self.files: list[Path] = []
        self.empty: list[str] = []
        """The arguments that name no convolution."""
        for argument in dict.fromkeys(arguments):
            problems = self._read(argument, folder)
            self.problems += problems
            if not problems:
                self.empty.append(argument)

    def complaint(self) -> UsageError:
        return UsageError(
            f"no convolution in {', '.join(self.empty)}",
            "MIOpen logs its convolutions when MIOPEN_ENABLE_LOGGING_CMD=1 is set",
        )

    def _read(self, argument: str, folder: Path) -> list[Problem]:
        if argument == "resnet50":
            return _resnet50()
        if " -" in argument or FIND_KEY.fullmatch(argument.rpartition("/")[2]):
            if not os.path.exists(folder / argument):
                return self._listed(Listing("argument", argument.splitlines()))
        elif (module := _MODULE.fullmatch(argument)) and not os.path.exists(folder / argument):
            self.files.append(folder / module[1])
            return _traced(module, folder)
        if re.search(r"\.py(@|$)", argument):
            source = argument.partition("@")[0]
            raise UsageError(f"{argument}: names no module", f"write {source}:NAME@8x3x224x224")
        path = folder / argument
        if argument.isalnum() and not os.path.exists(path):
            raise UsageError(f"{path}: no such file", "the one built-in set is resnet50")
        if path.is_dir():
            return self._recorded(path)
        self.files.append(path)
        return self._listed(Listing(str(path), reading.lines(path, newline="\n")))

    def _recorded(self, folder: Path) -> list[Problem]:
        found = recording.read(folder)
        self.files.append(folder / recording.INDEX)
        if not found.complete:
            self.notes.append(
                f"{folder}: its script did not run to the end, so calls may be missing"
            )
        if found.unseen:
            self.notes.append(f"{folder}: has no calls for {some(found.unseen)}")
        made = [call for call in found.calls if call.device != "cpu"] or found.calls
        return [problem for call in made for problem in calls.recorded(call, folder)]

    def _listed(self, listing: Listing) -> list[Problem]:
        self.notes += listing.notes()
        return listing.problems


def convolutions(arguments: Iterable[str]) -> list[Convolution]:
    """List the distinct layers that PROBLEMS arguments name, in order of appearance.

    An argument is `resnet50`, a list, log or recording, one command or key, or a PyTorch module as
    `FILE.py:NAME@8x3x224x224`. One that is unreadable or names no layer raises UsageError.
    """
    workload = Workload(arguments)
    if workload.empty:
        raise workload.complaint()
    return list(dict.fromkeys(problem.layer for problem in workload.problems))


def _resnet50() -> list[Problem]:
    layers = (
        Convolution(128, c, k, (size, size), (kernel, kernel), (pad, pad), (step, step), (1, 1))
        for c, size, k, kernel, pad, step in _RESNET50
    )
    types, layouts = PRECISIONS["float32"], CHANNELS_FIRST[2]
    return [
        Problem(layer, direction, types, layouts, layer.output_size, source="resnet50")
        for layer in layers
        for direction in PASSES
    ]


def _traced(module: re.Match[str], folder: Path) -> list[Problem]:
    source, name, inputs = module.groups()
    if not inputs:
        raise UsageError(f"{module[0]}: needs an input shape", f"write {module[0]}@8x3x224x224")
    try:
        from opvet.tuning import pytorch
    except ModuleNotFoundError as error:
        raise UsageError(f"{module[0]}: {error}", "pip install torch") from error
    problems = pytorch.trace(source, name, inputs, folder)
    for problem in problems:
        problem.source = module[0]
    return problems
