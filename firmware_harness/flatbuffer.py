"""Read facts from a .tflite file, and change its routing constants in place."""

import struct
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from moelite.firmware_harness.runner import BundleError

OPERATOR_NAMES = {code: name for name, code in vars(schema.BuiltinOperator).items() if name.isupper()}


def _subgraphs(model: Any) -> Iterator[Any]:
    return (model.Subgraphs(index) for index in range(model.SubgraphsLength()))


def _tensors(model: Any) -> Iterator[Any]:
    return (subgraph.Tensors(index) for subgraph in _subgraphs(model) for index in range(subgraph.TensorsLength()))


def operators(content: bytes) -> Iterator[tuple[str, int, Any]]:
    """Each operator's name, version and table."""
    model = schema.Model.GetRootAs(content)
    for subgraph in _subgraphs(model):
        for index in range(subgraph.OperatorsLength()):
            operator = subgraph.Operators(index)
            code = model.OperatorCodes(operator.OpcodeIndex())
            yield OPERATOR_NAMES[code.BuiltinCode()], code.Version(), operator


def operator_counts(content: bytes) -> Counter[str]:
    return Counter(name for name, _, _ in operators(content))


def float_tensors(content: bytes) -> list[str]:
    floats = {code for name, code in vars(schema.TensorType).items() if "FLOAT" in name}
    tensors = _tensors(schema.Model.GetRootAs(content))
    return [(tensor.Name() or b"").decode(errors="replace") for tensor in tensors if tensor.Type() in floats]


def require_model(name: str, content: bytes) -> None:
    try:
        sound = schema.Model.ModelBufferHasIdentifier(content, 0) and bool(operator_counts(content))
    except (struct.error, TypeError, KeyError, IndexError):
        sound = False
    if not sound:
        raise BundleError(f"{name} is not a whole .tflite file.")


def with_constants(content: bytes, values: Mapping[str, Sequence[int]]) -> bytes:
    """A copy in which the named constants have these values."""
    changed, left = bytearray(content), dict(values)
    model = schema.Model.GetRootAs(changed)
    for tensor in _tensors(model):
        if (name := tensor.Name().decode()) in left and tensor.Buffer() and tensor.Shape(0) == len(left[name]):
            dtype = np.int8 if tensor.Type() == schema.TensorType.INT8 else np.int32
            model.Buffers(tensor.Buffer()).DataAsNumpy().view(dtype)[:] = left.pop(name)
    if left:
        raise BundleError(f"The model lacks the constants {', '.join(left)}.")
    return bytes(changed)


def input_name(content: bytes) -> str:
    main = schema.Model.GetRootAs(content).Subgraphs(0)
    return str(main.Tensors(main.Inputs(0)).Name().decode())
