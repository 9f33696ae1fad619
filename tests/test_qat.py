import numpy as np
import pytest
import torch
from converting import assert_exact, settled, smooth_inputs
from layer_cases import CASES

from moelite.converters import FakeQuantModel, Grid, calibrate, fake_quantise
from moelite.firmware_harness.runner import Model, to_int8
from moelite.pipeline import (
    BuildError,
    Quantisation,
    Run,
    Training,
    accuracy,
    make_backbone,
    quantise,
    to_inputs,
    train,
)
from moelite.pipeline.fidelity import quantise_faithfully
from moelite.pipeline.qat import QuantisationAware


def test_gradients_pass_the_rounding_but_not_the_ends():
    x = torch.tensor([-100, -0.26, 0.1, 0.74, 100], requires_grad=True)
    y = fake_quantise(x, torch.tensor(0.5), zero_point=3)
    y.sum().backward()
    assert y.tolist() == [-65.5, -0.5, 0, 0.5, 62]
    assert x.grad.tolist() == [0, 1, 1, 1, 0]


@pytest.mark.parametrize(
    "name", ["residual", "Hardswish", "dense_block", "spatial_attention", "classifier", "coordinates"]
)
def test_the_trained_graph_is_the_file(name):
    inputs = smooth_inputs((4, 9, 8))
    student = FakeQuantModel(calibrate(settled(CASES[name](), inputs), inputs))
    student(inputs).square().mean().backward()
    assert all(weight.grad.any() for weight in student.weights) and student.log_stretch.grad.any()
    torch.optim.Adam(student.parameters(), 0.01).step()

    frozen = student.freeze()
    assert {grid.scale for grid in frozen.grids.values()} == set(student.scales().tolist())
    assert not torch.equal(student.scales(), student.initial_scales)
    (grid,) = frozen.output_grids
    assert Model(frozen.to_bytes()).interpreter.get_output_details()[0]["quantization"] == (grid.scale, grid.zero_point)
    steps = np.abs(
        grid.quantise(student(inputs).detach()).numpy().astype(int) - frozen.simulate(frozen.quantize(inputs))
    )
    assert steps.mean() < 0.1 and steps.max() <= 3


def test_the_loss_adds_lambda_times_the_error(digits):
    model, inputs = make_backbone("plain", digits.shape, 10).eval(), to_inputs(digits.train.images[:32])
    student = FakeQuantModel(calibrate(model, inputs))
    without, weighted = (
        QuantisationAware(student, model, Quantisation(error_weight=weight), 10)(inputs, digits.train.labels[:32])
        for weight in (0, 1000)
    )
    assert student.error > 0 and (weighted - without).item() == pytest.approx(1000 * student.error.item(), rel=1e-3)


def test_a_quantised_classifier_takes_pixels_and_keeps_its_accuracy(digits):
    model = train(make_backbone("mobile", digits.shape, 10, 24), digits, Training(epochs=4, batch_size=64))
    quantised, x = quantise(model, digits, output_grid=Grid(0.1, 0)), to_int8(digits.test.images.numpy())
    assert (quantised.input_grid, quantised.output_grids) == (Grid(1 / 64, 0), [Grid(0.1, 0)])
    assert_exact(quantised, x)
    assert (
        100 * np.mean(quantised.simulate(x).argmax(1) == digits.test.labels.numpy())
        > accuracy(model, digits.test) - 1.5
    )


def test_a_network_that_int8_destroys_is_trained_on_and_then_refused(digits, tmp_path):
    model = train(make_backbone("plain", digits.shape, 10), digits, Training(epochs=5, batch_size=64))
    settings, run = Quantisation(epochs=0.1, batch_size=16), Run(checkpoints=tmp_path)
    quantise_faithfully("sound", {"float": model}, digits, settings, run, "cpu", Grid(0.1, 0))
    with pytest.raises(BuildError, match=r"coarse loses \d+ points .* noisiest layer is"):
        quantise_faithfully("coarse", {"float": model}, digits, settings, run, "cpu", Grid(1000.0, 0))
    assert {path.stem for path in tmp_path.iterdir()} == {"sound.quantise", "coarse.quantise", "coarse.recover"}
