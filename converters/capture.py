"""Capture a model by running it once and lowering each ATen operator that touches the input."""

import inspect
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.modules.module import register_module_forward_hook, register_module_forward_pre_hook
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from moelite.converters import compose, ops
from moelite.converters.aliases import TracedTensors
from moelite.converters.errors import ConversionError, NoLoweringError, UnsupportedLayerError
from moelite.converters.graph import Graph, Node
from moelite.converters.layout import Value, channels_last
from moelite.converters.lowerings import LOWERINGS

WAY_OUT = "Replace it with layers from docs/operators.md, or convert with --via onnx2tf."
BRANCHES = "it reads a tensor's values into Python, so the model may take another path for another image"
READS_VALUES = {"_local_scalar_dense", "item", "is_nonzero", "equal", "allclose"}
LEAVES_TORCH = {"numpy", "tolist", "__array__", "__dlpack__"}
READS_ONLY_SHAPE = {
    "zeros_like", "ones_like", "full_like", "empty_like", "new_zeros", "new_ones", "new_full", "new_empty",
    "_assert_tensor_metadata", "sym_size", "size",
}  # fmt: skip


class Tracer(TorchDispatchMode):
    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.tensors = TracedTensors()
        self.paths = {module: path for path, module in model.named_modules() if path}
        self.layers = [type(model).__name__]

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # the default imports torch._dynamo, which takes longer than most conversions

    def enter(self, module: nn.Module, *_: Any) -> None:
        self.layers.append(self.paths.get(module, self.layers[-1]))

    def leave(self, *_: Any) -> None:
        self.layers.pop()

    def refusal(self, reason: str) -> UnsupportedLayerError:
        return UnsupportedLayerError(self.layers[-1], f"{reason}. {WAY_OUT}")

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        name = func.overloadpacket.__name__
        operands = [item for arg in (*args, *kwargs.values()) for item in (arg if isinstance(arg, list) else [arg])]
        if name in READS_ONLY_SHAPE or not any(map(self.tensors.is_traced, operands)):
            if torch.Tag.nondeterministic_seeded in func.tags and name.removesuffix("_") not in LOWERINGS:
                raise self.refusal("it draws random numbers even in eval mode")
            result = func(*args, **kwargs)
            self.tensors.note_views(args, result, None)
            return result
        if name in READS_VALUES:
            raise self.refusal(BRANCHES)
        lowering = LOWERINGS.get(name.removesuffix("_")) if func.namespace == "aten" else None
        if lowering is None:
            with self:
                result = func.decompose(*args, **kwargs)
            if result is NotImplemented:
                raise self.refusal(f"{func.namespace}.{name} has no INT8 form")
            return result
        try:
            return self._lower(func, lowering, args, kwargs)
        except NoLoweringError as error:
            raise self.refusal(str(error)) from None

    def _lower(self, func: Any, lowering: Callable[..., Any], args: Any, kwargs: dict[str, Any]) -> Any:
        layer = self.layers[-1]

        def lower() -> list[Value]:
            positional = [self.tensors.resolve(arg) for arg in args]
            named = {key: self.tensors.resolve(value) for key, value in kwargs.items() if key != "out"}
            try:
                lowered = lowering(*positional, **named)
            except TypeError:
                if _accepts(lowering, positional, named):
                    raise
                raise NoLoweringError(f"this form of {func} has no INT8 form") from None
            values = lowered if isinstance(lowered, list) else [lowered]
            for value in values:
                value.node.claim(layer)
            return values

        written = kwargs.get("out", args[0] if func.overloadpacket.__name__.endswith("_") else None)
        if written is not None:
            self.tensors.before_write(written)
        result = func(*args, **kwargs)  # first, so that PyTorch itself reports bad arguments
        results = [result] if isinstance(result, Tensor) else list(result)
        if not results[0].is_floating_point():
            raise NoLoweringError(f"it makes a tensor of {results[0].dtype}")
        if len(results) == 1 and results[0].numel() == 0:
            return result
        values = lower()
        for tensor, value in zip(results, values, strict=False):
            if value.shape != tensor.shape:
                raise NoLoweringError(f"this form of {func} has no INT8 form")
        if written is not None:
            self.tensors.write(written, values[0]).node.claim(layer)
        else:
            self.tensors.note_views(args, result, lower)
            self.tensors.define(results, values)
        return result


def _accepts(function: Callable[..., Any], positional: Sequence[Any], named: dict[str, Any]) -> bool:
    try:
        inspect.signature(function).bind(*positional, **named)
    except TypeError:
        return False
    return True


class ExitGuard(TorchFunctionMode):
    """Catches the ways out of PyTorch that bypass its dispatcher."""

    def __init__(self, tracer: Tracer) -> None:
        self.tracer = tracer

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if getattr(func, "__name__", "") in LEAVES_TORCH and self.tracer.tensors.is_traced(args[0]):
            raise self.tracer.refusal(BRANCHES)
        return func(*args, **(kwargs or {}))


@contextmanager
def evaluating(model: nn.Module) -> Iterator[None]:
    """Eval mode for a while; afterwards each module has the mode that it had."""
    modes = {module: module.training for module in model.modules()}
    if not any(modes.values()):
        yield
        return
    model.eval()
    try:
        yield
    finally:
        model.train(modes[model])
        for module, training in modes.items():
            module.training = training


def file_layout(x: Tensor) -> Tensor:
    """A batch of inputs as the file takes them: channels last."""
    return x.movedim(1, -1)


def _output(value: Value) -> Node:
    """Images leave as NHWC; all else in PyTorch's own shape, with a batch axis."""
    if value.ndim == 4 and value.shape[0] == 1:
        return value.nhwc
    shape = value.shape if value.ndim > 1 and value.shape[0] == 1 else (1, *(value.shape or (1,)))
    return compose.reshape(value.arranged(value.positions.reshape(1, 1, -1, shape[-1])), shape)


def capture(model: nn.Module, example: Tensor) -> tuple[Graph, list[Tensor]]:
    """The model's graph, and its own outputs for `example`, a batch of one, in the layout of the graph's."""
    tracer = Tracer(model)
    source = Node(ops.Input(tuple(file_layout(example).shape)), layer="input")
    first = compose.reshape(source, tuple(channels_last(example).shape))
    first.claim("input")
    weight = next((parameter for parameter in model.parameters() if parameter.is_floating_point()), example)
    with (
        evaluating(model),
        torch.inference_mode(),
        register_module_forward_pre_hook(tracer.enter),
        register_module_forward_hook(tracer.leave),
    ):
        x = example.to(weight.device, weight.dtype, copy=True, memory_format=torch.contiguous_format)
        tracer.tensors.define([x], [Value(first, tuple(x.shape))])
        try:
            with ExitGuard(tracer), tracer:
                returned = model(x)
        except (RuntimeError, TypeError, IndexError, ValueError, AssertionError) as error:
            if isinstance(error, ConversionError):
                raise
            reason = str(error).strip().partition("\n")[0]
            raise ConversionError(
                f"The model fails in layer '{tracer.layers[-1]}' on an input of shape {tuple(x.shape)}: {reason}"
            ) from error
        results = [leaf for leaf in tree_leaves(returned) if leaf is not None]
        if not results or not all(map(tracer.tensors.is_traced, results)):
            raise ConversionError(
                "The model must return tensors that depend on its input, alone or in a tuple or dict."
            )
        try:
            outputs = [_output(tracer.tensors.resolve(result)) for result in results]
        except NoLoweringError as error:
            raise tracer.refusal(str(error)) from None
    for node in outputs:
        node.claim("output")
    expected = [file_layout(result) if result.ndim == 4 and len(result) == 1 else result for result in results]
    return Graph(source, outputs), [y.float().cpu().reshape(n.shape) for y, n in zip(expected, outputs, strict=True)]
