"""A model as it is written, with its function bodies expanded, and fully optimised."""

import re

import numpy as np
import onnx.inliner
from onnx import ModelProto, helper

from opvet.backends.modes import Built, Done, Job, Mode, NotRun
from opvet.backends.onnx.graph import Graph
from opvet.backends.onnx.placement import in_older_opsets, nodes_of
from opvet.backends.onnx.runtime import (
    Fallback,
    OnAnotherProvider,
    Session,
    Tensor,
    code_of,
    newest_opset,
    title,
)

_WEIGHTS = "constant weights"


class Unoptimised(Mode):
    optimise = False

    def build(self, job: Job) -> Built:
        graph = Graph(job.function, job.inputs)
        model = self._with_kernels(graph, job)
        shared = None if job.variant == _WEIGHTS else self._open(model)
        older = {f"opset {model.opset_import[0].version}"} - {f"opset {graph.opset}"}
        older = set() if graph.given else older

        def run(job: Job) -> Done:
            for reason, applies in graph.exclusions:
                if np.any(applies(*(each.dtype.decode(each.raw) for each in job.inputs))):
                    raise NotRun(reason)
            inputs = dict(zip(graph.inputs, job.inputs, strict=True))
            weights = {} if shared else {name: inputs.pop(name) for name in graph.inputs[1:]}
            session = shared or self._open(_with_constants(model, weights))
            return Done(session.run(inputs, graph.outputs), ran=session.ran | older)

        return run

    def model(self, job: Job) -> bytes:
        graph = Graph(job.function, job.inputs)
        weights = list(zip(graph.inputs, job.inputs, strict=True))[1:] * (job.variant == _WEIGHTS)
        model = self._with_kernels(graph, job)
        return bytes(_with_constants(model, dict(weights)).SerializeToString())

    def _with_kernels(self, graph: Graph, job: Job) -> ModelProto:
        """An accelerator's kernels lag behind the CPU's, so look for them in earlier opsets too."""
        model = self.rewrite(graph.model)
        chosen = not job.own and (graph.given or graph.opset != newest_opset())
        if self.device == "cpu" or chosen or self.disqualified:
            return model
        for candidate in (model, *in_older_opsets(model)):
            try:
                Session(candidate, self.device, self.optimise)
            except OnAnotherProvider:
                continue
            except Exception:
                # An earlier version lacks the type or an attribute, or the newest will say why.
                break
            return candidate
        return model

    def rewrite(self, model: ModelProto) -> ModelProto:
        return model

    def _open(self, model: ModelProto) -> Session:
        # Otherwise a cell could pass on the cases that are optimised away, such as x * 1.
        if not self.disqualified:
            try:
                return Session(model, self.device, self.optimise)
            except Fallback as fallback:
                self.disqualified = str(fallback)
        raise NotRun(self.disqualified)


class Optimised(Unoptimised):
    """Most fusions, packed weights and blocked layouts need all inputs but one to be constants."""

    optimise = True
    variants = ("", _WEIGHTS)
    several_inputs_only = (_WEIGHTS,)


class Decomposed(Unoptimised):
    """The runtime prefers a kernel to a function body, so the bodies are expanded beforehand."""

    def rewrite(self, model: ModelProto) -> ModelProto:
        _require_defined(model)
        expanded = model
        while True:
            before = _operators(expanded)
            # A body may depend on its operands' types, which are known one level at a time.
            try:
                expanded = onnx.inliner.inline_selected_functions(
                    _typed(expanded), [], exclude=True, inline_schema_functions=True
                )
            except RuntimeError as error:
                raise NotRun("ONNX's inliner cannot expand the function body") from error
            if _operators(expanded) == before:
                break
        # CastLike is a function too, but to spell it as Cast decomposes nothing.
        if not _operators(model) - _operators(expanded) - {"CastLike"}:
            names = ", ".join(sorted(_operators(model) - {"CastLike"})) or "this model"
            raise NotRun(f"ONNX has no function body for {names}")
        return expanded


def _operators(model: ModelProto) -> set[str]:
    return set(map(title, nodes_of(model.graph)))


def _typed(model: ModelProto) -> ModelProto:
    typed = onnx.shape_inference.infer_shapes(model)
    # The inliner does not look at constants for their types.
    known = {each.name for each in (*typed.graph.input, *typed.graph.value_info)}
    typed.graph.value_info.extend(
        helper.make_tensor_value_info(each.name, each.data_type, each.dims)
        for each in typed.graph.initializer
        if each.name not in known
    )
    return typed


def _require_defined(model: ModelProto) -> None:
    """A body may run in types that its operator does not take."""
    try:
        onnx.shape_inference.infer_shapes(model, check_type=True)
    except onnx.shape_inference.InferenceError as error:
        if found := re.search(r"op_type:(\w+).*unsupported type:? [a-z(]+\((\w+)", str(error)):
            raise NotImplementedError(f"ONNX does not define {found[1]} for {found[2]}") from None
        raise


def _with_constants(model: ModelProto, tensors: dict[str, Tensor]) -> ModelProto:
    fixed = ModelProto()
    fixed.CopyFrom(model)
    del fixed.graph.input[:]
    fixed.graph.input.extend(each for each in model.graph.input if each.name not in tensors)
    fixed.graph.initializer.extend(
        helper.make_tensor(name, code_of(each.dtype), each.raw.shape, each.raw.tobytes(), raw=True)
        for name, each in tensors.items()
    )
    return fixed
