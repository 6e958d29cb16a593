"""An operator that no catalogue lists, made from a user's reference and inputs."""

import math
import sys
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from opvet import backends
from opvet.checking.cases.case import make_problem
from opvet.checking.cases.family import Family
from opvet.checking.compare.large.examples import small_answer
from opvet.checking.declare import described
from opvet.checking.declare.arguments import Arrangement, Example, KeyOrders, main_dtype, take_apart
from opvet.checking.declare.inputs import Input, as_source, attribute_choices, read_inputs
from opvet.checking.declare.maker import ExampleMaker, is_maker
from opvet.checking.declare.options import Options
from opvet.checking.declare.pair import Pair
from opvet.checking.declare.references import detect
from opvet.checking.declare.target import Target, name_of
from opvet.checking.infer import effects, reals
from opvet.checking.infer.guess import Guesser
from opvet.checking.infer.mentions import numbers_in
from opvet.checking.infer.probe import PLAIN, Probe, same
from opvet.dtypes import BFLOAT16, FLOAT32, as_dtype
from opvet.errors import UsageError, require_known
from opvet.inputs.specs import CallSpec, TensorSpec
from opvet.ops.operator import ANY, Operator

_MOST_MENTIONED = 6


def custom_target(
    reference: Callable[..., Any], kernel: Callable[..., Any], options: Options
) -> Target:
    if options.example is None and options.inputs is None:
        raise UsageError(
            "describe the inputs of your reference, with example= or inputs=",
            'as in example=(x, weight) or inputs={"x": "batch n", "weight": "n"}',
        )
    if is_maker(options.example) and options.inputs is not None:
        raise UsageError("a function as the example makes its own inputs, so leave out inputs=")
    return _UserCheck(reference, kernel, options).target()


class _UserCheck:
    """Brings an example, a description, both, or a function to one `Family` of cases.

    An example alone is first turned into the description that it suggests.
    """

    def __init__(self, reference: Any, kernel: Any, options: Options) -> None:
        self._reference, self._kernel, self._options = reference, kernel, options
        self._choices = attribute_choices(options.attributes)
        self._constants = [*numbers_in(reference), *numbers_in(kernel)]
        self._key_orders = KeyOrders()
        self._usual = {name: values[0] for name, values in self._choices.items()}
        self._maker: ExampleMaker | None = None
        self._example: Example | None = None
        self._arrangement, self._stated = Arrangement(), dict[str, Input]()
        if options.inputs is not None:
            self._arrangement, self._stated = read_inputs(options.inputs)
        framework = options.backend or ("torch" if "torch" in sys.modules else "numpy")
        if is_maker(options.example):
            self._maker = maker = ExampleMaker(options.example, reference, ["numpy", framework])
            self._example = maker.example(maker.sizes, np.random.default_rng(options.seed))
        elif options.example is not None:
            self._example = take_apart(options.example, "example", reference)
        if example := self._example:
            self._arrangement, framework = example.arrangement, options.backend or example.backend
        self._backend, self._passed = backends.load(framework), self._arrangement.count
        self._pair = _pair(reference, kernel, len(self._arrangement.template))
        self._state = Example(Arrangement(), [], framework, "cpu")
        for name, tensor in self._pair.state.items():
            for each in filter(None, (self._state, example)):
                each.add(name, tensor)
        first = as_dtype(options.dtypes[0]) if options.dtypes else FLOAT32
        # A model may take only token ids, and then computes in the type of its weights.
        self._dtype = main_dtype(example.dtypes) if example else first

    def target(self) -> Target:
        options, example, dtype, family = self._options, self._example, self._dtype, self._family()
        kinds = ANY if options.dtypes else "iu" if dtype.kind in "iu" else dtype.kind
        # If every input has a type of its own, as in a float8 product, all cells would be alike.
        varies = dtype.inexact and not (example and all(t.dtype for t in family.spec.tensors))
        if not (options.dtypes or varies):
            options = replace(options, dtypes=[dtype])
        if options.gradients is None and not self._has_real_results:
            options = replace(options, gradients=False)
        tracked = bool(example and any(example.tracked[: self._passed]))
        wide = ", ".join(self._names[position] for position in family.in_half_types)
        notes = [
            self._pair.note,
            self._kept_from_the_example(),
            wide and f"in half types {wide} kept float32, as the reference needs",
        ]
        return Target(
            Operator(name_of(self._reference), self._pair.reference, family, kinds),
            self._pair.kernel,
            self._backend,
            options,
            self._names,
            self._probe.prepare,
            options.name or name_of(self._kernel),
            self._arrangement,
            key_orders=self._key_orders,
            demands_gradients=tracked if options.gradients is None else options.gradients,
            unseeded=self._is_unseeded(family),
            default_device=example.device
            if example and example.backend == self._backend.name
            else "cpu",
            example_dtype=dtype if example else None,
            example_strides=example.strides if example else {},
            notes=list(filter(None, notes)),
            never_varied=[*self._never_varied(family), *self._pair.constant_state],
            guess="" if self._stated or self._maker else self._guess_as_source(),
        )

    def _is_unseeded(self, family: Family) -> bool:
        if self._maker:
            problem = self._probe.problem(family.spec)
        else:
            problem = self._probe.problem(described.middling(family.spec, self._options.domain))
        first, second = (self._probe.results(problem, {}) for _ in range(2))
        return first is not None and not same(first, second)

    @cached_property
    def _has_real_results(self) -> bool:
        """Without one, autograd could only get in the way, as it does of `out=`."""
        if self._example:
            spec = self._probe.small(self._as_given)
        else:
            spec = described.middling(self._build(self._inputs, 1), self._options.domain)
        run = self._probe.run(spec)
        return not (run and run.tensors) or any(v.dtype.kind in "fc" for v in run.tensors.values())

    @cached_property
    def _names(self) -> list[str]:
        return self._example.names if self._example else list(self._inputs)

    @cached_property
    def _as_given(self) -> CallSpec:
        """The example, with nothing known of what may vary."""
        assert self._example
        tensors = (
            TensorSpec(v.shape, (None,) * v.ndim, dtype=None if d is self._dtype else d, fixed=v)
            for v, d in zip(self._example.values, self._example.dtypes, strict=True)
        )
        return CallSpec(tuple(tensors), self._usual)

    @cached_property
    def _probe(self) -> Probe:
        if self._example:
            # It may return nothing, and only update its inputs.
            spec = replace(effects.all_written(self._as_given, self._passed), large=True)
        else:
            spec = described.middling(self._build(self._inputs, 1), self._options.domain)
        problem = make_problem(spec, PLAIN, self._dtype, np.random.default_rng(0))
        function = self._key_orders.noting(self._arrangement.bound(self._pair.reference))
        device = self._example.device if self._example else "cpu"
        found = detect(function, problem, self._dtype, self._backend.name, device, small_answer)
        return Probe(found.rules.prepare, self._dtype)

    @cached_property
    def _effects(self) -> effects.Effects:
        if not self._example:
            return effects.Effects([], [], set())
        return effects.effects_of(
            self._probe, self._as_given, self._example.tracked[: self._passed]
        )

    @cached_property
    def _inputs(self) -> dict[str, Input]:
        """Every tensor's description, in the call's order."""
        example = self._example
        if self._stated or not example:
            return described.completed(self._stated, self._state, example)
        pinned, constants = self._pair.held_sizes, self._constants
        guesser = Guesser(
            example,
            self._probe,
            self._build,
            self._choices,
            self._passed,
            pinned,
            constants,
            self._effects.operators,
        )
        return guesser.guess(self._effects.state)

    def _build(self, inputs: Mapping[str, Input], leading_axes: int = 0) -> CallSpec:
        single = {name: each[0] for name, each in self._choices.items() if len(each) == 1}
        numbers = self._arrangement.numbers | single if self._example else {}
        spec = described.spec_of(
            inputs, leading_axes, (self._example or self._state).values, numbers
        )
        for name in (each for t in spec.tensors for each in t.extras if isinstance(each, str)):
            require_known("attribute", name, self._choices)
        return replace(spec, attributes=self._usual)

    def _family(self) -> Family:
        example, names = self._example, self._names
        specs = [self._made(self._maker)] if self._maker else self._described()
        for name in self._options.overwrites:
            require_known("tensor", name, [*names, "upstream", "result"])
        overwritten = {*self._options.overwrites, *(names[i] for i in self._effects.scratch)}
        changes = {
            position: {"overwritten": name in overwritten, "dense": position >= self._passed}
            for position, name in enumerate(names)
        }
        spec, *variants = (each.with_tensors(changes) for each in specs)
        gradients = self._backend.differentiates and self._options.gradients is not False
        gradients &= self._has_real_results
        numbers = self._arrangement.numbers
        family = Family(
            spec, variants, self._choices, numbers, self._constants, self._probe, gradients
        )
        if example:
            values = {position: {"fixed": each} for position, each in enumerate(example.values)}
            family.example = replace(spec.with_tensors(values), following={}, maker=None)
            dtypes = map(as_dtype, self._options.dtypes or [BFLOAT16])
            if self._dtype is FLOAT32 and (half := next((d for d in dtypes if d.half), None)):
                family.in_half_types = effects.kept_wide(self._probe, family.example, half)
        return family

    def _made(self, maker: ExampleMaker) -> CallSpec:
        assert self._example
        maker.state, tracked = self._state.values, self._example.tracked
        chosen = any(tracked[: self._passed])
        changes = {
            i: {"fixed": None, "gradient": each or not chosen, "written": i in self._effects.state}
            for i, each in enumerate(tracked)
        }
        return replace(self._as_given.with_tensors(changes), maker=maker, dimensions=maker.sizes)

    def _described(self) -> list[CallSpec]:
        """The specs of the description, with the masks and constants that the reference knows."""
        specs = described.specs_for(self._build, self._inputs, self._example)
        usual = self._probe.problem(described.middling(specs[0], self._options.domain))
        masks = reals.maskable(self._probe, usual, range(self._passed))
        for position, values in enumerate(self._example.values if self._example else ()):
            masks += [position] * bool(np.isneginf(values.real).any())
        given = (
            *self._arrangement.numbers.values(),
            *(v for c in self._choices.values() for v in c),
        )
        sizes = (abs(n) for n in (*given, *numbers_in(self._reference)) if type(n) in (int, float))
        # The smallest integers are axes and powers, and other patterns have them anyway.
        mentioned = tuple(
            n for n in dict.fromkeys(sizes) if n not in (0, 1, 2) and math.isfinite(n)
        )
        changes = {
            position: {"maskable": position in masks, "mentioned": mentioned[:_MOST_MENTIONED]}
            for position in range(self._passed)
        }
        return [spec.with_tensors(changes) for spec in specs]

    def _never_varied(self, family: Family) -> list[str]:
        if self._maker or not self._example:
            return []
        specs, found = [family.spec, *family.variants], []
        for i, (name, tensor) in enumerate(
            zip(self._names[: self._passed], family.spec.tensors, strict=False)
        ):
            named = {n for spec in specs for n, axis in enumerate(spec.tensors[i].axes) if axis}
            found += [f"{name}.shape[{n}]" for n in range(len(tensor.shape)) if n not in named]
            if tensor.fixed is not None or (tensor.low is not None and tensor.low == tensor.high):
                found.append(f"the values of {name}")
        return found

    def _kept_from_the_example(self) -> str:
        """A pass must say which values it never tried, where the user did not choose that."""
        inputs = {} if self._stated or self._maker else self._inputs
        kept = []
        for name, each in list(inputs.items())[: self._passed]:
            if each.rows or each.values:
                kept.append(f"{name} in {list(each.values) or f'rows ({each.rows})'}")
            elif each.low != each.high:
                low, high = (
                    (-math.inf if each.low is None else each.low),
                    (math.inf if each.high is None else each.high),
                )
                kept.append(f"{name} in [{low:g}, {high:g}]")
        return f"kept {', '.join(kept)}, like the example" * bool(kept)

    def _guess_as_source(self) -> str:
        """A module's state is left out where it has the shape that it would have anyway."""
        return as_source(
            {
                name: each
                for name, each in self._inputs.items()
                if name not in self._pair.state or not all(map(str.isdigit, each.shape.split()))
            }
        )


def _pair(reference: Any, kernel: Any, arguments: int) -> Pair:
    if "torch" not in sys.modules:
        return Pair(reference, kernel)
    from opvet.checking.declare.torch_modules import unwrap

    return unwrap(reference, kernel, arguments)
