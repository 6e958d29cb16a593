"""A problem's file: its model as the reference, and its inputs as cases."""

import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.func import functional_call

from opvet.backends.torch.backend import BACKEND
from opvet.checking.declare.arguments import Arrangement, flatten, main_dtype, positional_names
from opvet.checking.declare.errors import describe_error_in
from opvet.checking.generated import models
from opvet.checking.generated.values import OWN, Drawing, Values
from opvet.checking.infer.reals import evident_meaning
from opvet.dtypes import Array, DType
from opvet.errors import UsageError
from opvet.oracle.evaluation import as_outputs

_WHOLE_TRIAL = 1 << 20
"""With more elements than this, inputs are tried on the model by their first rows."""
_SAMPLE, _FEW_ROWS = 4096, 8
_FAR = 8
"""A larger scale that overflows is tried again at its square root."""


class ProblemFile:
    """The file, once it has run. Whatever its code raises becomes a UsageError."""

    def __init__(self, path: Path, constants: Mapping[str, Any]) -> None:
        self.path, self._default = path, torch.get_default_dtype()
        self.module = models.new_module(f"problem_{len(sys.modules)}")
        with self.running():
            models.seeded(models.WEIGHTS_SEED, models.run_file, path, self.module, constants)
        for name in ("Model", "get_inputs", "get_init_inputs"):
            if not callable(getattr(self.module, name, None)):
                raise UsageError(f"{path} defines no {name}")

    @contextmanager
    def running(self) -> Iterator[None]:
        """A default dtype that the file sets holds for its own code, and for no other problem."""
        before = torch.get_default_dtype()
        torch.set_default_dtype(self._default)
        try:
            yield
        except UsageError:
            raise
        except (Exception, SystemExit) as error:
            raise UsageError(describe_error_in(self.path, error)) from error
        finally:
            self._default = torch.get_default_dtype()
            torch.set_default_dtype(before)

    def build(self) -> nn.Module:
        with self.running():
            arguments = models.seeded(models.WEIGHTS_SEED, self.module.get_init_inputs)
            model: nn.Module = models.seeded(models.WEIGHTS_SEED, self.module.Model, *arguments)
            return model.requires_grad_(False)

    def arguments(self, seed: int) -> tuple[Arrangement, dict[str, Tensor]]:
        with self.running():
            given = models.seeded(seed, self.module.get_inputs)
        given = given if isinstance(given, list | tuple) else [given]
        names = positional_names(self.module.Model, len(given) + 1)[1:]
        arrangement, tensors = flatten(dict(zip(names, given, strict=True)), BACKEND.owns)
        if not tensors:
            raise UsageError(f"{self.path}: get_inputs gives no tensor")
        # A cycle holds that dict, and would keep gigabytes until the next collection.
        return arrangement, {name: tensors.pop(name) for name in list(tensors)}

    def dtype(self) -> DType:
        """The type that it computes in. Most problems can tell without making any values."""

        def of_tensors() -> DType:
            dtypes = list(map(BACKEND.dtype_of, self.arguments(0)[1].values()))
            if not any(dtype.inexact for dtype in dtypes):
                dtypes += map(BACKEND.dtype_of, self.build().parameters())
            return main_dtype(dtypes)

        with suppress(UsageError), torch.device("meta"):
            return of_tensors()
        return of_tensors()


class Draw(NamedTuple):
    """The arguments of one call."""

    arrangement: Arrangement
    tensors: dict[str, Tensor]


class Behaviour(NamedTuple):
    """What a model does besides computing its result, which a solution may do too."""

    training: bool = True
    """False if it drops elements at random in training mode."""
    draws: bool = False
    """Whether it calls torch.rand or torch.randn, in any mode."""
    stateful: bool = False
    """Whether a call's result depends on the calls before."""


class ReferenceModel:
    """A problem's model in one dtype: the reference, and the judge of which inputs are valid."""

    def __init__(self, file: ProblemFile, own: DType, dtype: DType) -> None:
        self.file, self.model, self.behaviour = file, file.build().cpu(), Behaviour()
        self.own_dtype = own
        self._own, self._dtype = BACKEND.dtype_object(own), BACKEND.dtype_object(dtype)
        self.checksums = {n: models.checksum(w) for n, w in models.weights_of(self.model).items()}
        if dtype is not own:
            self.model.to(self._dtype)
        self._restore = models.restorer(self.model)
        first = self._draw(0)
        self._first: Draw | None = first
        self.arrangement, self.names = first.arrangement, list(first.tensors)
        self._discrete = [name for name, tensor in first.tensors.items() if _is_discrete(tensor)]
        self._forms = {name: _form(tensor) for name, tensor in first.tensors.items()}
        self._cut: Sequence[str] = ()
        with file.running():
            self._choose_rows(first)
            self._observe(first)

    def reference(self, weights: Mapping[str, Tensor], passed: Sequence[str]) -> Callable[..., Any]:
        """The model with some other `weights`. It takes those `passed` after its arguments."""

        def call(*arguments: Any) -> Any:
            count = len(arguments) - len(passed)
            given = {**weights, **dict(zip(passed, arguments[count:], strict=True))}
            self._restore()
            with models.SameDraws() if self.behaviour.draws else nullcontext():
                return functional_call(self.model, given, arguments[:count])

        return call

    def in_training(self, drawn: Draw) -> Array:
        """A sample of one call's results, with dropout on."""
        self._restore()
        model = drawn.arrangement.bound(self.model.train())
        try:
            with torch.no_grad(), self.file.running():
                return sample_of(as_outputs(model(*map(Tensor.clone, drawn.tensors.values()))))
        finally:
            self._restore()

    def own(self, seed: int) -> Draw:
        """The draw that was observed serves once, since a large one takes seconds."""
        first, self._first = self._first, None
        return first if first and seed == 0 else self._draw(seed)

    def draw(self, values: Values, seed: int) -> tuple[Draw, Array] | None:
        """Valid inputs of this kind if there are any, and a sample of their results."""
        if values is OWN:
            drawn = self.own(seed)
            with self.file.running():
                return drawn, sample_of(self._try(drawn))
        self._first = None
        for scale in (values.scale, values.scale**0.5)[: 1 + (values.scale > _FAR)]:
            with suppress(UsageError):
                drawn = self._draw(seed, replace(values, scale=scale))
                kept = [name for name in self.names if self._loses_meaning(name, drawn)]
                if kept == self.names:
                    continue
                if kept:
                    own = self._draw(seed).tensors
                    drawn.tensors.update({name: own[name] for name in kept})
                if (sample := self._valid(drawn)) is not None:
                    return drawn, sample
                if len(self.names) - len(kept) > 1 and scale <= _FAR:
                    return self._partly(drawn, self._draw(seed))
        return None

    def _loses_meaning(self, name: str, varied: Draw) -> bool:
        form = self._forms[name]
        return name in self._discrete or bool(form and form != _form(varied.tensors[name]))

    def _partly(self, varied: Draw, drawn: Draw) -> tuple[Draw, Array] | None:
        """Vary those inputs that allow it, such as the values but not their variance."""
        found = None
        for name in self.names:
            if torch.equal(drawn.tensors[name], varied.tensors[name]):
                continue
            mixed = drawn._replace(tensors=drawn.tensors | {name: varied.tensors[name]})
            if (sample := self._valid(mixed)) is not None:
                drawn, found = mixed, (mixed, sample)
        return found

    def _draw(self, seed: int, values: Values = OWN) -> Draw:
        with nullcontext() if values is OWN else Drawing(values) as drawing:
            arrangement, tensors = self.file.arguments(seed)
        for name, tensor in tensors.items():
            tensor = tensor.detach().cpu()
            if drawing and not drawing.changed and tensor.is_floating_point():
                # It draws in some other way, so all that is known to be harmless is a factor.
                tensor = tensor * (values.scale * (-1 if values.negative else 1))
            tensors[name] = tensor.to(self._dtype) if tensor.dtype == self._own else tensor
        return Draw(arrangement, tensors)

    def _rows(self, drawn: Draw) -> list[Tensor]:
        return [(t[:2] if name in self._cut else t).clone() for name, t in drawn.tensors.items()]

    def _try(self, drawn: Draw, tensors: Sequence[Tensor] = ()) -> list[Tensor]:
        call = drawn.arrangement.bound(self.reference({}, ()))
        with torch.no_grad():
            return as_outputs(call(*tensors or self._rows(drawn)))

    def _valid(self, drawn: Draw) -> Array | None:
        """The model must take the inputs, and give no NaN or infinity that it usually does not."""
        with suppress(Exception):
            results = self._try(drawn)
            if _non_finite(results) <= self._usually_non_finite:
                return sample_of(results)
        return None

    def _choose_rows(self, drawn: Draw) -> None:
        lengths = {name: len(t) for name, t in drawn.tensors.items() if t.ndim}
        batched = [name for name in lengths if lengths[name] == next(iter(lengths.values()))]
        large = sum(map(Tensor.numel, drawn.tensors.values())) > _WHOLE_TRIAL
        for self._cut in (batched, batched[:1]) if large else ():
            with suppress(Exception):
                self._try(drawn)
                return
        self._cut = ()

    def _observe(self, drawn: Draw) -> None:
        def run() -> tuple[list[Tensor], list[Tensor], bool]:
            tensors, before = self._rows(drawn), torch.get_rng_state()
            results = self._try(drawn, tensors)
            return tensors, results, not torch.equal(before, torch.get_rng_state())

        tensors, results, random = run()
        self.drops = False
        """Whether dropout changes the result of every call in training mode."""
        if random:
            self.behaviour = Behaviour(draws=True)
            if run()[2]:
                self.drops = len({tuple(map(models.checksum, run()[1])) for _ in range(4)}) == 4
                self._restore()
                self._restore = models.restorer(self.model.eval())
                self.behaviour = Behaviour(training=False)
                self.behaviour = Behaviour(training=False, draws=run()[2])
            tensors, results, _ = run()
        if not results or not all(map(BACKEND.owns, results)):
            raise UsageError(f"{self.file.path}: Model must return tensors")
        self.overwritten = [bool(each._version) for each in tensors]
        """By input, whether the model works in place on it."""
        self._usually_non_finite = _non_finite(results)
        self.reduction = sum(map(Tensor.numel, tensors)) / max(sum(map(Tensor.numel, results)), 1)
        """How many elements of the inputs go into one of the results."""
        restore, self._restore = self._restore, lambda: None
        results = [each.clone() for each in results]
        stateful, self._restore = not _same(results, self._try(drawn)), restore
        self.behaviour = self.behaviour._replace(stateful=stateful)


def _is_discrete(tensor: Tensor) -> bool:
    """Indices, labels and masks have no other sign or scale, even if they are held as reals."""
    if not tensor.is_floating_point():
        return not tensor.is_complex()
    sample = sample_of([tensor])
    return bool((sample == np.rint(sample)).all())


def _form(tensor: Tensor) -> Mapping[str, Any]:
    """Whether its rows are sorted or are probabilities, say, which no NaN would give away."""
    if not (tensor.is_floating_point() and tensor.ndim and tensor.numel()):
        return {}
    rows, dtype = tensor.reshape(-1, tensor.shape[-1])[:_FEW_ROWS], BACKEND.dtype_of(tensor)
    return evident_meaning("sorted", rows[:, :_WHOLE_TRIAL].double().numpy(), dtype, ())


def sample_of(tensors: Sequence[Tensor]) -> Array:
    def some(tensor: Tensor) -> Array:
        step = tensor.numel() // _SAMPLE | 1
        return tensor.reshape(-1)[::step].to(torch.complex128).numpy(force=True)

    return np.concatenate(list(map(some, tensors)))


def _non_finite(tensors: Sequence[Tensor]) -> int:
    return sum(int(each.numel() - each.isfinite().sum()) for each in tensors)


def _same(first: Sequence[Tensor], second: Sequence[Tensor]) -> bool:
    return list(map(models.checksum, first)) == list(map(models.checksum, second))
