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
        version = 2 if inputs[0].dtype is np.int8 and name != "CAST" else 1
        self.writer.operator(name, version, [slot.index for slot in inputs], [result.index], options_type, options)
        return result

    def binary(self, name: str, a: Slot, b: Slot) -> Slot:
        dtype = np.bool_ if name in ("EQUAL", "GREATER") else np.int32
        options_type = "" if dtype is np.bool_ else name.title()
        return self.op(name, [a, b], self.new(np.broadcast_shapes(a.shape, b.shape), dtype), options_type)

    def cast(self, x: Slot, dtype: Any = np.int32, name: str = "") -> Slot:
        return self.op("CAST", [x], self.new(x.shape, dtype, name=name))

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

    def is_sure(self, row: Slot, threshold: Slot) -> Slot:
        index, first = self.best(row)
        return self.binary("GREATER", self.binary("SUB", first, self.best(self.without(row, index))[1]), threshold)

    def branch(
        self, condition: Slot, then: int, otherwise: int, inputs: Sequence[Slot], outputs: Sequence[Slot]
    ) -> None:
        options = {"thenSubgraphIndex": then, "elseSubgraphIndex": otherwise}
        operands = [slot.index for slot in (condition, *inputs)]
        self.writer.operator("IF", 1, operands, [slot.index for slot in outputs], "If", options)

    def copy(self, x: Slot) -> Slot:
        return self.cast(x, x.dtype)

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
    program.branch(program.binary("EQUAL", chosen, program.constant(first)), this, later, inputs, [logits])
    return logits


def write_routed(
    gate: QuantizedModel,
    experts: Mapping[str, QuantizedModel],
    constants: Mapping[str, int],
    weights: Sequence[int],
    labels: Sequence[str],
) -> bytes:
    """`constants` holds "score_floor" and then each step's threshold, under the names that they get in the file."""
    file, classes = FileWriter(), len(labels)
    main = Program(file, gate.output_grids[0])
    source = main.new(gate.graph.input.shape, np.uint8, Grid(gate.input_grid.scale, 128), "image")
    pixels = main.op("QUANTIZE", [source], main.new(source.shape, np.int8, gate.input_grid))
    heads = main.network(gate, pixels)
    mixed = main.gather(heads, main.constant(range(classes)))
    scores = main.gather(heads, main.constant(range(classes, classes + len(experts))))
    floor = main.constant(constants["score_floor"], np.int8, "score_floor")
    scores = main.op("MAXIMUM", [scores, floor], main.like(scores))
    thresholds = [main.constant(value, name=name) for name, value in constants.items() if name != "score_floor"]
    best_score = main.best(scores)[1]
    state = [main.is_sure(mixed, thresholds[0]), mixed, scores, main.constant([[0] * classes]), main.constant([[0]])]

    def step(p: Program, x: Slot, best: Slot, threshold: Slot, *state: Slot) -> list[Slot]:
        _, _, waiting, sums, total = state
        chosen, score = p.best(waiting)
        logits = p.cast(_run_chosen(p, list(experts.items()), 0, x, chosen))
        weight = p.cast(p.gather(p.constant(weights, np.int8), p.binary("SUB", best, score)))
        # DIV rounds towards zero, so the logits are lifted above it.
        sums = p.binary("ADD", sums, p.binary("MUL", p.binary("ADD", logits, p.constant(128)), weight))
        total = p.binary("ADD", total, weight)
        rounded = p.binary("DIV", p.binary("ADD", sums, p.binary("DIV", total, p.constant(2))), total)
        mixed = p.cast(p.binary("SUB", rounded, p.constant(128)), np.int8)
        return [p.is_sure(mixed, threshold), mixed, p.without(waiting, chosen), sums, total]

    like = [pixels, best_score, thresholds[0], *state]
    go_on = _subgraph(main, "step", like, step)
    stay = _subgraph(main, "stay", like, lambda p, *inputs: [p.copy(slot) for slot in inputs[3:]])
    for place, threshold in enumerate([*thresholds[1:], thresholds[-1]], start=1):
        after = [
            main.new(slot.shape, slot.dtype, name="scores" * (slot is state[1] and place == len(thresholds)))
            for slot in state
        ]
        main.branch(state[0], stay, go_on, [pixels, best_score, threshold, *state], after)
        state = after
    by_name = main.gather(state[2], main.constant(np.argsort(list(experts))))
    runs = main.cast(main.binary("EQUAL", main.cast(by_name), main.constant(USED)), name="experts")
    main.finish([source], [state[1], runs], "main")
    metadata = {
        "TFLITE_METADATA": describe_classifier(source.shape[3], 128, 1 / gate.input_grid.scale, sorted(experts))
    }
    content = file.finish({"image": source.index}, {"scores": state[1].index, "experts": runs.index}, metadata)
    return with_label_file(content, labels)
