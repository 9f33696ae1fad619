"""One pass over the calibration data, in memory that does not grow with it."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from moelite.converters import ops
from moelite.converters.capture import file_layout
from moelite.converters.errors import ConversionError
from moelite.converters.graph import Graph, Node

Calibration = Tensor | np.ndarray | Iterable[Any]
KEPT_EXTREMES = 64
VALUES_PER_CHUNK = 1 << 22  # of the largest tensor


def read_batches(calibration: Calibration) -> Iterator[Tensor]:
    """Checked float32 batches. Of a loader's (inputs, labels) pairs, the inputs."""
    shape = None
    for item in [calibration] if isinstance(calibration, Tensor | np.ndarray) else calibration:
        given = item[0] if isinstance(item, tuple | list) and item else item
        batch = torch.tensor(given) if isinstance(given, np.ndarray) else given
        if not isinstance(batch, Tensor) or not batch.is_floating_point() or not 2 <= batch.ndim <= 4:
            found = (
                f"{batch.dtype} of shape {tuple(batch.shape)}" if isinstance(batch, Tensor) else type(batch).__name__
            )
            raise ConversionError(f"Calibration data must be float NCHW batches, as the model takes them, not {found}.")
        shape = shape or batch.shape[1:]
        if batch.shape[1:] != shape:
            raise ConversionError(f"Calibration inputs differ in shape: {tuple(shape)} and {tuple(batch.shape[1:])}.")
        if batch.numel():
            if not all(map(math.isfinite, batch.detach().aminmax())):
                raise ConversionError("The calibration data holds NaN or infinite values.")
            yield batch.detach()


def _chunks(batches: Iterable[Tensor], size: int) -> Iterator[Tensor]:
    """The same chunks, however the data was batched."""
    waiting: list[Tensor] = []
    room = size
    for batch in batches:
        while len(batch):
            waiting.append(batch[:room].to("cpu", torch.float32, copy=True))
            batch, room = batch[room:], room - len(waiting[-1])
            if not room:
                yield torch.cat(waiting)
                waiting, room = [], size
    if waiting:
        yield torch.cat(waiting)


@dataclass
class Extremes:
    """The largest of the images' maxima in each channel, and the same of the negated values."""

    highs: np.ndarray
    lows: np.ndarray
    count: int

    def merged(self, other: "Extremes") -> "Extremes":
        def largest(*parts: np.ndarray) -> np.ndarray:
            joined = np.concatenate(parts)
            if len(joined) <= KEPT_EXTREMES:
                return joined
            return np.partition(joined, -KEPT_EXTREMES, axis=0)[-KEPT_EXTREMES:].copy()

        return Extremes(largest(self.highs, other.highs), largest(self.lows, other.lows), self.count + other.count)


@dataclass
class Observations:
    extremes: dict[Node, Extremes]  # of each node that makes new values
    means: dict[Node, Tensor]  # per channel, of each convolution's input
    first_outputs: list[Tensor]


def _extremes(node: Node, x: Tensor) -> Extremes:
    pixels = x.reshape(len(x), -1, x.shape[-1])
    highs = pixels.amax(1).numpy()
    lows = np.zeros_like(highs[:1]) if node.clamp[0] == 0 else -pixels.amin(1).numpy()
    if not math.isfinite(float(highs.max()) + float(lows.max())):
        raise ConversionError(f"Layer '{node.layer}' gives NaN or infinite values on the calibration data.")
    return Extremes(highs, lows, x.numel())


@torch.no_grad()
def observe(graph: Graph, batches: Iterable[Tensor]) -> Observations:
    seen = Observations({}, {}, [])
    convolved = {node.inputs[0] for node in graph.nodes if isinstance(node.op, ops.Conv)}
    images = 0

    def record(node: Node, x: Tensor) -> Tensor:
        if not node.op.keeps_grid:
            extremes = _extremes(node, x)
            seen.extremes[node] = seen.extremes[node].merged(extremes) if node in seen.extremes else extremes
        if node in convolved:
            mean = x.reshape(len(x), -1, x.shape[-1]).sum(1).sum(0) / (x.numel() // x.shape[-1])
            seen.means[node] = seen.means.get(node, mean).lerp(mean, len(chunk) / images)
        return x

    largest = max(math.prod(node.shape) for node in graph.nodes)
    for chunk in _chunks(batches, max(1, VALUES_PER_CHUNK // largest)):
        images += len(chunk)
        x = record(graph.input, file_layout(chunk).contiguous())
        outputs = graph.run(x, lambda node, *inputs: record(node, node.real(*inputs)))
        seen.first_outputs = seen.first_outputs or [output[:1].clone() for output in outputs]
    return seen
