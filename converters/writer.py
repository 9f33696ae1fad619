"""Write TFLite flatbuffers, through LiteRT's schema."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema

from moelite.converters import ops
from moelite.converters.graph import Graph, Node
from moelite.converters.grid import Grid
from moelite.converters.scales import Grids, site_of

Options = Mapping[str, Any]
ENUMS = {"padding": schema.Padding, "fusedActivationFunction": schema.ActivationFunctionType}
SMALL_BUFFER = 1 << 16  # up to this size, equal constants are stored once


class FileWriter:
    """A file under construction. Equal vectors are written once: most zero points and shapes repeat."""

    def __init__(self, size_hint: int = 1 << 16) -> None:
        self.builder = flatbuffers.Builder(size_hint)
        self.subgraphs: list[int] = []
        self._codes: dict[tuple[str, int], int] = {}
        self._shared: dict[Any, int] = {}
        self._buffers = [self.table("Buffer")]

    def table(self, kind: str, /, **fields: Any) -> int:
        getattr(schema, f"{kind}Start")(self.builder)
        for name, value in fields.items():
            getattr(schema, f"{kind}Add{name[0].upper()}{name[1:]}")(self.builder, value)
        return self.builder.EndObject()

    def shared_table(self, kind: str, /, **fields: Any) -> int:
        key = (kind, *fields.items())
        if key not in self._shared:
            self._shared[key] = self.table(kind, **fields)
        return self._shared[key]

    def vector(self, values: Any, dtype: type = np.int32) -> int:
        array: np.ndarray = np.asarray(values, dtype).ravel()
        key = (dtype, array.tobytes())
        if key not in self._shared:
            self._shared[key] = self.builder.CreateNumpyVector(array)
        return self._shared[key]

    def tables(self, offsets: Sequence[int]) -> int:
        self.builder.StartVector(4, len(offsets), 4)
        for offset in reversed(offsets):
            self.builder.PrependUOffsetTRelative(offset)
        return self.builder.EndVector()

    def string(self, text: str) -> int:
        return self.builder.CreateSharedString(text, errors="replace")

    def buffer(self, data: np.ndarray, private: bool = False) -> int:
        raw = np.ascontiguousarray(data).ravel().view(np.uint8)
        key = raw.tobytes() if len(raw) <= SMALL_BUFFER and not private else len(self._buffers)
        if key not in self._shared:
            self.builder.Prep(16, len(raw))  # the schema asks for this alignment, but its Python code does not
            self._buffers.append(self.table("Buffer", data=self.builder.CreateNumpyVector(raw)))
            self._shared[key] = len(self._buffers) - 1
        return self._shared[key]

    def code(self, name: str, version: int) -> int:
        return self._codes.setdefault((name, version), len(self._codes))

    def finish(
        self, inputs: Mapping[str, int], outputs: Mapping[str, int], metadata: Mapping[str, bytes] | None = None
    ) -> bytes:
        """The file, with a signature that gives these names to tensors of the first subgraph."""

        def named(tensors: Mapping[str, int]) -> int:
            return self.tables(
                [self.table("TensorMap", name=self.string(n), tensorIndex=i) for n, i in tensors.items()]
            )

        signature = self.table(
            "SignatureDef", inputs=named(inputs), outputs=named(outputs), signatureKey=self.string("serving_default")
        )
        numbers = [(getattr(schema.BuiltinOperator, name), version) for name, version in self._codes]
        codes = [
            self.table("OperatorCode", builtinCode=n, deprecatedBuiltinCode=min(n, 127), version=v) for n, v in numbers
        ]
        entries = [
            self.table("Metadata", name=self.string(name), buffer=self.buffer(np.frombuffer(data, np.uint8)))
            for name, data in (metadata or {}).items()
        ]
        model = self.table(
            "Model",
            version=3,
            description=self.string("moelite"),
            operatorCodes=self.tables(codes),
            subgraphs=self.tables(self.subgraphs),
            buffers=self.tables(self._buffers),
            metadata=self.tables(entries),
            signatureDefs=self.tables([signature]),
        )
        self.builder.Finish(model, b"TFL3")
        return bytes(memoryview(self.builder.Bytes)[self.builder.Head() :])


class SubgraphWriter:
    def __init__(self, file: FileWriter) -> None:
        self.file, self.index = file, len(file.subgraphs)
        file.subgraphs.append(0)
        self._tensors: list[int] = []
        self._operators: list[int] = []

    def tensor(self, shape: Sequence[int], dtype: Any, grid: Grid | None = None, name: str = "") -> int:
        return self._add(
            shape, dtype, name, **self._quantisation(grid and [grid.scale], grid.zero_point if grid else 0)
        )

    def constant(self, data: np.ndarray, scales: Any = None, zero_point: int = 0, axis: int = 0, name: str = "") -> int:
        """A constant with a name has a buffer of its own, so that it can be changed in the file."""
        buffer = self.file.buffer(data, private=bool(name))
        return self._add(data.shape, data.dtype, name, buffer=buffer, **self._quantisation(scales, zero_point, axis))

    def _quantisation(self, scales: Any, zero_point: int, axis: int = 0) -> dict[str, int]:
        if scales is None:
            return {}
        file = self.file
        vectors = {
            "scale": file.vector(scales, np.float32),
            "zeroPoint": file.vector(np.full(len(scales), zero_point), np.int64),
        }
        return {"quantization": file.shared_table("QuantizationParameters", **vectors, quantizedDimension=axis)}

    def _add(self, shape: Sequence[int], dtype: Any, name: str, **fields: int) -> int:
        kind = getattr(schema.TensorType, np.dtype(dtype).name.upper())
        file = self.file
        self._tensors.append(
            file.table("Tensor", shape=file.vector(shape), type=kind, name=file.string(name), **fields)
        )
        return len(self._tensors) - 1

    def operator(
        self,
        name: str,
        version: int,
        inputs: Sequence[int],
        outputs: Sequence[int],
        options_type: str = "",
        options: Options | None = None,
    ) -> None:
        file = self.file
        fields = {
            "opcodeIndex": file.code(name, version),
            "inputs": file.vector(inputs),
            "outputs": file.vector(outputs),
        }
        if options_type:
            values = {key: getattr(ENUMS[key], v) if key in ENUMS else v for key, v in (options or {}).items()}
            fields["builtinOptionsType"] = getattr(schema.BuiltinOptions, f"{options_type}Options")
            fields["builtinOptions"] = file.shared_table(f"{options_type}Options", **values)
        self._operators.append(file.table("Operator", **fields))

    def graph(self, graph: Graph, grids: Grids, source: int, output_names: Sequence[str] = ()) -> list[int]:
        """Write an integer graph that reads the tensor `source`, and return its output tensors."""
        tensors: dict[Node, int] = {graph.input: source}
        names = dict(zip(graph.outputs, output_names, strict=False))
        for node in graph.nodes:
            grid = grids[node]
            if isinstance(node.op, ops.Constant):
                tensors[node] = self.constant(grid.quantise(node.op.value).numpy(), [grid.scale], grid.zero_point)
            elif node is not graph.input:
                tensors[node] = self.tensor(node.shape, np.int8, grid, names.get(node, node.layer))
                inputs = [tensors[part] for part in node.inputs]
                node.op.write(site_of(node, grids), Operator(self, inputs, tensors[node], node.shape))
        return [tensors[node] for node in graph.outputs]

    def finish(self, inputs: Sequence[int], outputs: Sequence[int], name: str) -> None:
        file = self.file
        file.subgraphs[self.index] = file.table(
            "SubGraph",
            tensors=file.tables(self._tensors),
            operators=file.tables(self._operators),
            inputs=file.vector(inputs),
            outputs=file.vector(outputs),
            name=file.string(name),
        )


@dataclass(frozen=True)
class Operator:
    """What an operator gets to write itself with."""

    subgraph: SubgraphWriter
    inputs: list[int]
    output: int
    shape: ops.Shape

    def constant(self, data: np.ndarray, scales: Any = None, zero_point: int = 0, axis: int = 0) -> int:
        return self.subgraph.constant(data, scales, zero_point, axis)

    def integers(self, values: Sequence[Any]) -> int:
        return self.constant(np.array(values, np.int32))

    def scratch(self, dtype: type, shape: ops.Shape = (), grid: Grid | None = None) -> int:
        return self.subgraph.tensor(shape or self.shape, dtype, grid)

    def emit(
        self,
        name: str,
        version: int,
        inputs: Sequence[int],
        options_type: str = "",
        options: Options | None = None,
        output: int | None = None,
    ) -> None:
        self.subgraph.operator(
            name, version, inputs, [self.output if output is None else output], options_type, options
        )


def write(graph: Graph, grids: Grids) -> bytes:
    convolutions = [node.op for node in graph.nodes if isinstance(node.op, ops.Conv)]
    file = FileWriter(sum(op.weight.numel() + 20 * len(op.bias) for op in convolutions) + 1024 * len(graph.nodes))
    main = SubgraphWriter(file)
    source = main.tensor(graph.input.shape, np.int8, grids[graph.input], "input")
    names = [f"output_{place}" for place in range(len(graph.outputs))]
    outputs = main.graph(graph, grids, source, names)
    main.finish([source], outputs, "main")
    return file.finish({"input": source}, dict(zip(names, outputs, strict=True)))
