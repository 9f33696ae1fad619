"""The single file: a gate, the routing rule in integer operators, and the experts behind IF branches."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from moelite.converters.app_metadata import describe_classifier, with_label_file
from moelite.converters.grid import Grid
from moelite.converters.quantized import QuantizedModel
from moelite.converters.writer import FileWriter, SubgraphWriter

USED = -128  # the score of an expert that has run; the others' are above it


@dataclass(frozen=True)
class Slot:
    """A tensor of a subgraph."""

    index: int
    shape: tuple[int, ...]
    dtype: Any
    grid: Grid | None


class Program:
    """A subgraph, written operator by operator. Its int8 tensors are on the logits' grid unless told otherwise."""

    def __init__(self, file: FileWriter, logits: Grid) -> None:
        self.writer, self.logits = SubgraphWriter(file), logits

    def new(self, shape: Sequence[int], dtype: Any, grid: Grid | None = None, name: str = "") -> Slot:
        grid = grid or (self.logits if dtype is np.int8 else None)
        return Slot(self.writer.tensor(shape, dtype, grid, name), tuple(shape), dtype, grid)

    def like(self, slot: Slot) -> Slot:
        return self.new(slot.shape, slot.dtype, slot.grid)

    def constant(self, values: Any, dtype: Any = np.int32, name: str = "") -> Slot:
        data, grid = np.array(values, dtype, ndmin=1), self.logits if dtype is np.int8 else None
        index = self.writer.constant(data, grid and [grid.scale], self.logits.zero_point, name=name)
        return Slot(index, data.shape, dtype, grid)

    def op(self, name: str, inputs: Sequence[Slot], result: Slot, options_type: str = "", **options: Any) -> Slot:
        version = 2 if inputs[0].dtype is np.int8 and name not in ("CAST", "RESHAPE") else 1
        self.writer.operator(name, version, [slot.index for slot in inputs], [result.index], options_type, options)
        return result

    def binary(self, name: str, a: Slot, b: Slot) -> Slot:
        dtype = np.bool_ if name in ("EQUAL", "LESS_EQUAL") else np.int32
        options_type = "" if dtype is np.bool_ else name.title()
        return self.op(name, [a, b], self.new(np.broadcast_shapes(a.shape, b.shape), dtype), options_type)

    def cast(self, x: Slot, dtype: Any = np.int32) -> Slot:
        return self.op("CAST", [x], self.new(x.shape, dtype))

    def gather(self, x: Slot, indices: Slot) -> Slot:
        """Along the last axis."""
        return self.op(
            "GATHER", [x, indices], self.new((*x.shape[:-1], *indices.shape), x.dtype), "Gather", axis=len(x.shape) - 1
        )

    def best(self, row: Slot) -> tuple[Slot, Slot]:
        """The index of the first largest value, and that value as int32."""
        index = self.op(
            "ARG_MAX", [row, self.constant(1)], self.new((1,), np.int32), "ArgMax", outputType=schema.TensorType.INT32
        )
        return index, self.cast(self.gather(row, index))

    def without(self, row: Slot, index: Slot) -> Slot:
        is_it = self.binary("EQUAL", self.constant([range(row.shape[1])]), index)
        return self.op("SELECT_V2", [is_it, self.constant(USED, np.int8), row], self.like(row))

    def single(self, x: Slot) -> Slot:
        return self.op("RESHAPE", [x, self.constant(1)], self.new((1,), x.dtype))

    def margin(self, row: Slot) -> Slot:
        index, first = self.best(row)
        return self.binary("SUB", first, self.best(self.without(row, index))[1])

    def call(self, name: str, inputs: Sequence[Slot], outputs: Sequence[Slot], **subgraphs: int) -> None:
        options = {f"{role}SubgraphIndex": index for role, index in subgraphs.items()}
        self.writer.operator(name, 1, [s.index for s in inputs], [s.index for s in outputs], name.title(), options)

    def network(self, model: QuantizedModel, pixels: Slot) -> Slot:
        (index,) = self.writer.graph(model.graph, model.grids, pixels.index)
        return Slot(index, model.graph.outputs[0].shape, np.int8, self.logits)

    def finish(self, inputs: Sequence[Slot], outputs: Sequence[Slot], name: str) -> int:
        self.writer.finish([slot.index for slot in inputs], [slot.index for slot in outputs], name)
        return self.writer.index


def _subgraph(main: Program, name: str, like: Sequence[Slot], body: Callable[..., Sequence[Slot]]) -> int:
    program = Program(main.writer.file, main.logits)
    inputs = [program.like(slot) for slot in like]
    return program.finish(inputs, body(program, *inputs), name)


def _run_chosen(
    program: Program, experts: Sequence[tuple[str, QuantizedModel]], first: int, pixels: Slot, chosen: Slot
) -> Slot:
    """The logits of expert `chosen`, which is among those from `first` on."""
    (name, model), rest = experts[first], experts[first + 1 :]
    if not rest:
        return program.network(model, pixels)
    inputs = [pixels, chosen]
    this = _subgraph(program, name, inputs, lambda p, x, _: [p.network(model, x)])
    later = _subgraph(program, rest[0][0], inputs, lambda p, x, c: [_run_chosen(p, experts, first + 1, x, c)])
    logits = program.new(model.graph.outputs[0].shape, np.int8)
    is_this = program.binary("EQUAL", chosen, program.constant(first))
    program.call("IF", [is_this, *inputs], [logits], **{"then": this, "else": later})
    return logits


def _run_experts(
    program: Program,
    experts: Mapping[str, QuantizedModel],
    constants: Mapping[str, Sequence[int]],
    weights: Sequence[int],
    heads: Slot,
    pixels: Slot,
) -> list[Slot]:
    """The mixture and the runs. A loop, as TFLite Micro reuses no memory in a subgraph that has two callers."""

    def step(p: Program, *state: Slot) -> list[Slot]:
        _, _, waiting, done, sums, total, best, x = state
        chosen, score = p.best(waiting)
        logits = p.cast(_run_chosen(p, list(experts.items()), 0, x, chosen))
        weight = p.cast(p.gather(p.constant(weights, np.int8), p.binary("SUB", best, score)))
        # DIV rounds towards zero, so the logits are lifted above it.
        sums = p.binary("ADD", sums, p.binary("MUL", p.binary("ADD", logits, p.constant(128)), weight))
        total = p.binary("ADD", total, weight)
        rounded = p.binary("DIV", p.binary("ADD", sums, p.binary("DIV", total, p.constant(2))), total)
        mixed = p.cast(p.binary("SUB", rounded, p.constant(128)), np.int8)
        within = p.binary("LESS_EQUAL", p.margin(mixed), p.constant(constants["thresholds"], name="thresholds"))
        go_on = p.gather(p.cast(within, np.int8), done)  # int8 is the only integer that TFLite Micro gathers
        return [go_on, mixed, p.without(waiting, chosen), p.binary("ADD", done, p.constant(1)), sums, total, best, x]

    classes = heads.shape[1] - len(experts)
    scores = program.gather(heads, program.constant(range(classes, heads.shape[1])))
    floor = program.constant(constants["score_floor"], np.int8, "score_floor")
    scores = program.op("MAXIMUM", [scores, floor], program.like(scores))
    start = [program.constant(values, np.int8) for values in ([[1]], [[0] * classes])]
    zeros = [program.constant(values) for values in (0, [[0] * classes], [[0]])]
    state = [*start, scores, *zeros, program.best(scores)[1], pixels]
    cond = _subgraph(
        program, "is_unsure", state, lambda p, go_on, *_: [p.single(p.binary("EQUAL", p.cast(go_on), p.constant(1)))]
    )
    after = list(map(program.like, state))
    program.call("WHILE", state, after, cond=cond, body=_subgraph(program, "step", state, step))
    by_name = program.cast(program.gather(after[2], program.constant(np.argsort(list(experts)))))
    return [after[1], program.cast(program.binary("EQUAL", by_name, program.constant(USED)))]


def write_routed(
    gate: QuantizedModel,
    experts: Mapping[str, QuantizedModel],
    constants: Mapping[str, Sequence[int]],
    weights: Sequence[int],
    labels: Sequence[str],
) -> bytes:
    """`constants` holds "gate_threshold", "score_floor" and "thresholds". The file keeps those names, for tuning."""
    file = FileWriter()
    main = Program(file, gate.output_grids[0])
    source = main.new(gate.graph.input.shape, np.uint8, Grid(gate.input_grid.scale, 128), "image")
    pixels = main.op("QUANTIZE", [source], main.new(source.shape, np.int8, gate.input_grid))
    heads = main.network(gate, pixels)

    def own_answer(p: Program, heads: Slot) -> Slot:
        return p.gather(heads, p.constant(range(len(labels))))

    inputs = [heads, pixels]
    branches = {
        "then": _subgraph(
            main, "experts", inputs, lambda p, *slots: _run_experts(p, experts, constants, weights, *slots)
        ),
        "else": _subgraph(
            main, "gate", inputs, lambda p, h, _: [own_answer(p, h), p.cast(p.constant([[0] * len(experts)], np.int8))]
        ),
    }
    threshold = main.constant(constants["gate_threshold"], name="gate_threshold")
    is_unsure = main.binary("LESS_EQUAL", main.margin(own_answer(main, heads)), threshold)
    scores, runs = (
        main.new((1, len(labels)), np.int8, name="scores"),
        main.new((1, len(experts)), np.int32, name="experts"),
    )
    main.call("IF", [is_unsure, *inputs], [scores, runs], **branches)
    main.finish([source], [scores, runs], "main")
    metadata = {
        "TFLITE_METADATA": describe_classifier(source.shape[3], 128, 1 / gate.input_grid.scale, sorted(experts))
    }
    content = file.finish({"image": source.index}, {"scores": scores.index, "experts": runs.index}, metadata)
    return with_label_file(content, labels)
