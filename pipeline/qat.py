"""Quantisation-aware training, on the converter's own graph."""

from collections.abc import Iterable

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from moelite.converters import FakeQuantModel, Grid, Profile, QuantizedModel, calibrate
from moelite.pipeline.data import PIXEL_SCALE, Dataset, to_inputs
from moelite.pipeline.data.dataset import in_batches
from moelite.pipeline.recipe import Quantisation
from moelite.pipeline.training import Distillation, Run, fit, predict_logits

PIXEL_GRID = Grid(PIXEL_SCALE, 0)
CALIBRATION_BATCH = 64


class QuantisationAware(Distillation):
    """The task's loss, distilled from the float model, plus λ times the quantisation error."""

    allows_bfloat16 = False  # its 8 bits of precision would spoil the rounding
    pixels_at_once = 1 << 17  # it keeps five float copies of every tensor
    model: FakeQuantModel
    settings: Quantisation

    def __init__(self, model: FakeQuantModel, teacher: nn.Module, settings: Quantisation, classes: int) -> None:
        super().__init__(model, teacher, settings)
        self.classes = classes

    def extra_repr(self) -> str:
        return repr((self.model.calibrated.profile, list(self.model.calibrated.grids.values())))

    def loss(self, outputs: Tensor, taught: Tensor, labels: Tensor) -> Tensor:
        task = super().loss(outputs[:, : self.classes], taught[:, : self.classes], labels)
        if outputs.shape[1] > self.classes:  # a gate's scores for the experts
            task = task + F.mse_loss(outputs[:, self.classes :], taught[:, self.classes :])
        return task + self.settings.error_weight * self.model.error


def shared_logit_grid(models: Iterable[nn.Module], data: Dataset, settings: Quantisation) -> Grid:
    """One grid for all the models' outputs, so that routing can compare and mix their integers."""
    images = data.train.balanced_sample(settings.calibration_images).images
    largest = torch.stack([predict_logits(model, images).abs().max() for model in models]).max()
    return Grid(max(float(largest), 1.0) / 127, 0)


def quantise(
    model: nn.Module,
    data: Dataset,
    settings: Quantisation | None = None,
    run: Run | None = None,
    name: str = "quantise",
    profile: Profile = "cpu",
    output_grid: Grid | None = None,
) -> QuantizedModel:
    """Calibrate on a class-balanced sample, train with fake quantisers, and freeze. The file takes pixel − 128."""
    settings, run = settings or Quantisation(), run or Run()
    sample = data.train.balanced_sample(settings.calibration_images, run.seed).images
    batches = map(to_inputs, in_batches(sample, CALIBRATION_BATCH))
    student = FakeQuantModel(calibrate(model, batches, profile, PIXEL_GRID, output_grid))
    fit(QuantisationAware(student, model, settings, len(data.labels)), data, run, name)
    return student.freeze()
