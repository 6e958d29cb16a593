"""An operator that no catalogue lists, made from a user's reference and inputs."""

import functools
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np

from opvet import backends
from opvet.checking.cases import from_example
from opvet.checking.cases.case import Problem, make_problem
from opvet.checking.cases.domain import Restriction
from opvet.checking.cases.from_spec import Description, attribute_choices, describe
from opvet.checking.declare.options import Options
from opvet.checking.declare.references import Prepare, detect, interleave
from opvet.checking.declare.target import Target, name_of, names_of_tensors
from opvet.dtypes import FLOAT32, Array, DType, Float8, as_dtype
from opvet.errors import UsageError
from opvet.inputs.specs import CallSpec, TensorSpec, ValuePlan
from opvet.ops.operator import ANY, Operator
from opvet.oracle import CannotFollow, arithmetic_for
from opvet.oracle.core.noise import Noise

_PLAIN = ValuePlan("positive", upstream=None)


@dataclass
class Arguments:
    """Real arguments, taken apart."""

    values: list[Array] = field(default_factory=list)
    dtypes: list[DType] = field(default_factory=list)
    constants: dict[int, Any] = field(default_factory=dict)
    backend: str = "numpy"
    device: str = "cpu"
    tracked: list[bool] = field(default_factory=list)


def main_dtype(dtypes: Sequence[DType]) -> DType:
    reals = [dtype for dtype in dtypes if dtype.inexact]
    # Nothing computes in a float8 type.
    wider = (dtype for dtype in reals if not isinstance(dtype, Float8))
    return next(wider, FLOAT32 if reals else dtypes[0])


def owner_of(value: Any) -> backends.Backend | None:
    # Load no framework that the value's class, or one that it derives from, does not name.
    homes = " ".join(kind.__module__ for kind in type(value).__mro__)
    loaded = (backends.load(name) for name in backends.names() if name in homes)
    return next((backend for backend in loaded if backend.owns(value)), None)


def take_apart(given: Any, what: str) -> Arguments:
    arguments = Arguments()
    for position, value in enumerate(given if isinstance(given, tuple | list) else [given]):
        if (backend := owner_of(value)) is None or isinstance(value, np.generic):
            nested = value.values() if isinstance(value, Mapping) else value
            if isinstance(value, Mapping | tuple | list) and any(map(owner_of, nested)):
                raise UsageError(f"{what}: give each tensor as a positional argument of its own")
            arguments.constants[position] = value
            continue
        if not arguments.values:
            arguments.backend, arguments.device = backend.name, backend.device_of(value)
        arguments.dtypes.append(dtype := backend.dtype_of(value))
        arguments.values.append(np.array(dtype.decode(backend.download(value)), order="C"))
        arguments.tracked.append(bool(getattr(value, "requires_grad", False)))
    if not arguments.values:
        raise UsageError(f"{what} holds no tensor")
    return arguments


@dataclass
class _Pair:
    """A reference and a kernel, with any module's parameters made into further inputs."""

    name: str
    label: str
    reference: Callable[..., Any]
    kernel: Callable[..., Any]
    parameters: dict[str, Any]
    note: str

    @classmethod
    def of(cls, reference: Any, kernel: Any, options: Options, count: int) -> Self:
        names = name_of(reference), options.name or name_of(kernel)
        if "torch" not in sys.modules:
            return cls(*names, reference, kernel, {}, "")
        from opvet.checking.declare.torch_modules import unwrap

        plain = unwrap(reference, kernel, count)
        return cls(*names, plain.reference, plain.kernel, plain.parameters, plain.note)

    @property
    def tensors(self) -> tuple[TensorSpec, ...]:
        return tuple(
            TensorSpec(
                v.shape,
                (None,) * v.ndim,
                gradient=p.requires_grad,
                scale=from_example.scale_of(v),
                dense=True,
            )
            for p, v in zip(self.parameters.values(), self.values, strict=True)
        )

    @functools.cached_property
    def values(self) -> list[Array]:
        """Of the parameters, as the module holds them."""
        return [take_apart(each, "parameters").values[0] for each in self.parameters.values()]


def custom_target(
    reference: Callable[..., Any], kernel: Callable[..., Any], options: Options
) -> Target:
    if (options.example is None) == (options.inputs is None):
        raise UsageError(
            "describe the inputs of your reference, with either example= or inputs=",
            'as in example=(x, weight) or inputs={"x": "batch n", "weight": "n"}',
        )
    if options.inputs is None:
        return _from_tensors(reference, kernel, options)
    return _described(reference, kernel, options, options.inputs)


def _described(reference: Any, kernel: Any, options: Options, inputs: Mapping[str, Any]) -> Target:
    description = describe(inputs, options.attributes)
    backend = backends.load(options.backend or _likely_backend())
    pair = _Pair.of(reference, kernel, options, len(inputs))
    description.specs = [replace(f, tensors=f.tensors + pair.tensors) for f in description.specs]
    dtype = as_dtype(options.dtypes[0]) if options.dtypes else FLOAT32
    case_set = description.family(dtype)
    spec = (Restriction(options.domain, {}).apply(case_set).typical or case_set.typical)[0]
    found = detect(pair.reference, _problem(spec, dtype), dtype, backend.name, "cpu")
    description.measure(functools.partial(_cost, found.rules.prepare, dtype))
    return Target(
        Operator(pair.name, pair.reference, description.family, ANY if options.dtypes else "f"),
        pair.kernel,
        backend,
        options,
        [*inputs, *pair.parameters],
        found.rules.prepare,
        pair.label,
        demands_gradients=bool(options.gradients),
        notes=list(filter(None, [pair.note])),
    )


def _from_tensors(reference: Any, kernel: Any, options: Options) -> Target:
    given = take_apart(options.example, "example")
    count = len(given.values) + len(given.constants)
    names = names_of_tensors(reference, count, given.constants)
    backend = backends.load(options.backend or given.backend)
    pair = _Pair.of(reference, kernel, options, count)
    # A model may take only token ids, and then computes in the type of its weights.
    main = main_dtype([*given.dtypes, *(as_dtype(p.dtype) for p in pair.parameters.values())])

    def bound(*tensors: Any, **attributes: Any) -> Any:
        return pair.reference(*interleave(tensors, given.constants), **attributes)

    description, prepare = _from_example(given, main, pair, bound, options, backend.name)
    description.measure(functools.partial(_cost, prepare, main))
    kinds = ANY if options.dtypes else "iu" if main.kind in "iu" else main.kind
    if not (options.dtypes or main.inexact):
        options = replace(options, dtypes=[main])
    return Target(
        Operator(pair.name, pair.reference, description.family, kinds),
        pair.kernel,
        backend,
        options,
        [*names, *pair.parameters],
        prepare,
        pair.label,
        given.constants,
        demands_gradients=any(given.tracked) if options.gradients is None else options.gradients,
        example_dtype=main,
        notes=list(filter(None, [pair.note, _fixed_sizes(names, description.specs[0])])),
        default_device=given.device if given.backend == backend.name else "cpu",
    )


def _fixed_sizes(names: Sequence[str], spec: CallSpec) -> str:
    fixed = [
        f"{name}.shape[{number}]"
        for name, tensor in zip(names, spec.tensors, strict=False)
        for number, axis in enumerate(tensor.axes)
        if axis is None
    ]
    return f"never varied: {', '.join(fixed)}" if fixed else ""


def _likely_backend() -> str:
    return "torch" if "torch" in sys.modules else "numpy"


def _problem(spec: CallSpec, dtype: DType) -> Problem:
    return make_problem(spec, _PLAIN, dtype, np.random.default_rng(0))


def _cost(
    prepare: Prepare, dtype: DType, spec: CallSpec, backward: bool = False
) -> tuple[int, int]:
    problem = replace(_problem(spec, dtype), upstream="uniform" if backward else None)
    reference = prepare(problem, spec.attributes)
    run = reference.imitate(problem.inputs, None, Noise(arithmetic_for(FLOAT32)))
    if any(run.differentiable):
        # A gradient may cost far more, as that of a tall matrix's factorisation does.
        ones = [np.ones_like(values) for values in run.tensors.values()]
        run = reference.imitate(problem.inputs, ones, Noise(arithmetic_for(FLOAT32)))
    return run.forward.steps, run.forward.elements + run.backward.elements + problem.elements


def _from_example(
    given: Arguments,
    main: DType,
    pair: _Pair,
    reference: Callable[..., Any],
    options: Options,
    backend: str,
) -> tuple[Description, Prepare]:
    choices = attribute_choices(options.attributes)
    usual, extra = {name: values[0] for name, values in choices.items()}, pair.tensors
    dtypes = [None if dtype is main else dtype for dtype in given.dtypes]

    def completed(spec: CallSpec) -> CallSpec:
        return CallSpec((*spec.tensors, *extra), usual)

    own = CallSpec(
        tuple(
            TensorSpec(values.shape, (None,) * values.ndim, dtype=dtype, fixed=values)
            for values, dtype in zip(given.values, dtypes, strict=True)
        )
    )
    prepare = detect(
        reference, _problem(completed(own), main), main, backend, given.device
    ).rules.prepare

    def accepts(spec: CallSpec) -> bool:
        try:
            _cost(prepare, main, completed(spec))
        except CannotFollow:
            raise
        except Exception:
            return False
        return True

    numbers = [*given.constants.values(), *(v for values in choices.values() for v in values)]
    pinned = {
        n
        for each in numbers
        for n in (each if isinstance(each, tuple | list) else [each])
        if type(n) is int
    }
    spec, steps = from_example.infer(given.values, dtypes, pinned, accepts)

    def with_gradients(spec: CallSpec) -> CallSpec:
        # Where some of the examples need a gradient, the others are meant to have none.
        wanted = given.tracked if any(given.tracked) else [True] * len(given.tracked)
        tensors = (replace(s, gradient=w) for s, w in zip(spec.tensors, wanted, strict=True))
        return completed(CallSpec(tuple(tensors)))

    spec = with_gradients(spec)
    filled = zip(spec.tensors, [*given.values, *pair.values], strict=True)
    as_given = replace(
        spec, tensors=tuple(replace(tensor, fixed=values) for tensor, values in filled)
    )
    return Description([spec], choices, steps, [as_given]), prepare
