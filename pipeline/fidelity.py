"""Quantise a network without losing it: train on if INT8 costs accuracy, and refuse if that does not help."""

import math

import numpy as np
from torch import nn

from moelite.converters import Grid, Profile, layer_noise
from moelite.firmware_harness.summary import NOTABLE_LOSS
from moelite.pipeline.data import Dataset, to_inputs
from moelite.pipeline.errors import BuildError
from moelite.pipeline.qat import quantise
from moelite.pipeline.recipe import Quantisation
from moelite.pipeline.records import NOISE_IMAGES, Network
from moelite.pipeline.training import Run, batch_size_for, predict_logits

JUDGING_IMAGES = 500
REFUSED_LOSS = 10  # points of validation accuracy
RECOVERY_STEPS, RECOVERY_FACTOR = 160, 3


def _loss(network: Network, model: nn.Module, data: Dataset) -> float:
    """The points that the file loses against the float model; 0 unless that is beyond two standard errors."""
    sample, classes = data.validation.balanced_sample(JUDGING_IMAGES), len(data.labels)
    real, integer = (
        scores[:, :classes].argmax(1) == sample.labels.numpy()
        for scores in (predict_logits(model, sample.images).numpy(), network.run(sample))
    )
    lost = 100 * (real.astype(float) - integer)
    return float(lost.mean()) if lost.mean() > 2 * np.std(lost) / math.sqrt(len(lost)) else 0.0


def quantise_faithfully(
    name: str,
    stages: dict[str, nn.Module],
    data: Dataset,
    settings: Quantisation,
    run: Run,
    profile: Profile,
    grid: Grid,
) -> Network:
    model = list(stages.values())[-1]

    def attempt(stage: str, settings: Quantisation) -> tuple[float, Network]:
        network = Network(name, stages, quantise(model, data, settings, run, f"{name}.{stage}", profile, grid))
        return run.team.from_leader(_loss(network, model, data)), network

    lost, network = attempt("quantise", settings)
    if lost > NOTABLE_LOSS:
        run.console.print(f"INT8 costs {name} {lost:.0f} points on validation images, so it trains for longer.")
        batches = len(data.train) // batch_size_for(settings, data, run)
        longer = {
            "epochs": max(RECOVERY_FACTOR * settings.epochs, math.ceil(RECOVERY_STEPS / batches)),
            "learning_rate": max(settings.learning_rate, Quantisation().learning_rate),
        }
        again = attempt("recover", settings.model_copy(update=longer))
        lost, network = min(again, (lost, network), key=lambda result: result[0])
    if lost > REFUSED_LOSS:
        noise = layer_noise(network.quantised, to_inputs(data.validation.images[:NOISE_IMAGES]))
        worst = min(noise, key=lambda row: row["own_decibels"])
        raise BuildError(
            f"{name} loses {lost:.0f} points of validation accuracy in INT8; its noisiest layer is {worst['layer']}. "
            "Raise quantise.epochs in a recipe and run this again, or use another backbone."
        )
    return network
