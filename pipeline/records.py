"""What PyTorch says of a converted model, for the parity file and the report."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from moelite.converters import Grid, QuantizedModel, layer_noise
from moelite.firmware_harness.parity import Expected
from moelite.firmware_harness.probe import run_all
from moelite.firmware_harness.runner import Model, to_int8
from moelite.pipeline.cost import measure
from moelite.pipeline.data import Dataset, Split, to_inputs
from moelite.pipeline.data.dataset import in_batches
from moelite.pipeline.training import predict_logits

NOISE_IMAGES = 16


def in_steps(real: Tensor, grid: Grid) -> np.ndarray:
    return (real / grid.scale + grid.zero_point).numpy()


def expectation(model: QuantizedModel, inputs: np.ndarray, real: Sequence[Tensor]) -> Expected:
    """`real` holds the float model's outputs for the same inputs."""
    integers = {str(kernels): model.simulate_all(inputs, kernels) for kernels in model.distinct_kernels}
    return Expected(list(map(in_steps, real, model.output_grids)), integers, model.slack)


def parity_inputs(data: Dataset, rows: np.ndarray) -> np.ndarray:
    return to_int8(data.test.images[torch.from_numpy(rows)].numpy())


@dataclass(frozen=True)
class Tested:
    outputs: np.ndarray  # of the file
    real: np.ndarray  # of the float model, in the same steps
    expected: Expected
    description: dict[str, Any]


@dataclass(frozen=True)
class Network:
    """A classifier after each stage: "float" first, and last the one that was quantised."""

    name: str
    stages: dict[str, nn.Module]
    quantised: QuantizedModel

    @cached_property
    def content(self) -> bytes:
        return self.quantised.to_bytes()

    def run(self, split: Split) -> np.ndarray:
        """The file's outputs in the real runtime."""
        model = Model(self.content)
        return np.concatenate([run_all(model, to_int8(pixels.numpy()))[0] for pixels in in_batches(split.images)])

    def tested(self, data: Dataset, kept: np.ndarray) -> Tested:
        """On the whole test split, and simulated on its rows `kept`."""
        labels, classes, outputs = data.test.labels.numpy(), len(data.labels), self.run(data.test)
        logits = {model: predict_logits(model, data.test.images) for model in dict.fromkeys(self.stages.values())}
        real = list(logits.values())[-1]

        def figures(scores: np.ndarray, macs: float, size: int) -> dict[str, float]:
            return {
                "accuracy": 100 * float(np.mean(scores[:, :classes].argmax(1) == labels)),
                "macs": macs,
                "bytes": size,
            }

        stages = {
            stage: figures(
                logits[model].numpy(), measure(model, data.shape).macs, sum(p.nbytes for p in model.parameters())
            )
            for stage, model in self.stages.items()
        }
        stages["int8"] = figures(outputs, self.quantised.macs, len(self.content))
        sample = to_inputs(data.validation.balanced_sample(NOISE_IMAGES).images[:])
        return Tested(
            outputs,
            in_steps(real, self.quantised.output_grids[0]),
            expectation(self.quantised, parity_inputs(data, kept), [real[kept]]),
            {"stages": stages, "layer_noise": layer_noise(self.quantised, sample)},
        )
