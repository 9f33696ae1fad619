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
from moelite.pipeline.data import Dataset, to_inputs
from moelite.pipeline.training import accuracy, predict_logits

NOISE_IMAGES = 16


def in_steps(real: Tensor, grid: Grid) -> np.ndarray:
    return (real / grid.scale + grid.zero_point).numpy()


def expectation(model: QuantizedModel, inputs: np.ndarray, real: Sequence[Tensor]) -> Expected:
    """`real` holds the float model's outputs for the same inputs."""
    integers = {str(kernels): model.simulate_all(inputs, kernels) for kernels in model.distinct_kernels}
    return Expected(list(map(in_steps, real, model.output_grids)), integers, model.slack)


@dataclass(frozen=True)
class Network:
    """A classifier after each stage: "float" first, and last the one that was quantised."""

    name: str
    stages: dict[str, nn.Module]
    quantised: QuantizedModel

    @cached_property
    def content(self) -> bytes:
        return self.quantised.to_bytes()

    def run(self, images: Tensor) -> np.ndarray:
        """The file's outputs in the real runtime."""
        return run_all(Model(self.content), to_int8(images.numpy()))[0]

    def expected(self, images: Tensor) -> Expected:
        real = predict_logits(list(self.stages.values())[-1], images)
        return expectation(self.quantised, to_int8(images.numpy()), [real])

    def describe(self, data: Dataset, test_outputs: np.ndarray) -> dict[str, Any]:
        classes = len(data.labels)
        stages = {
            stage: {
                "accuracy": accuracy(model, data.test, classes),
                "macs": measure(model, data.shape).macs,
                "bytes": sum(parameter.nbytes for parameter in model.parameters()),
            }
            for stage, model in self.stages.items()
        }
        correct = torch.from_numpy(test_outputs[:, :classes].argmax(1)) == data.test.labels
        size = len(self.content)
        stages["int8"] = {"accuracy": 100 * correct.double().mean().item(), "macs": self.quantised.macs, "bytes": size}
        sample = to_inputs(data.validation.balanced_sample(NOISE_IMAGES).images)
        return {"stages": stages, "layer_noise": layer_noise(self.quantised, sample)}
