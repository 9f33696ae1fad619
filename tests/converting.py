"""One call holds the float model, the simulator and the real runtimes against each other."""

import numpy as np
import torch
import torch.nn.functional as F
from tflite_micro.python.tflite_micro import runtime as micro
from torch import nn
from torch.utils._pytree import tree_leaves

from moelite.converters import convert
from moelite.converters.graph import Node
from moelite.firmware_harness.comparison import decibels
from moelite.firmware_harness.flatbuffer import float_tensors
from moelite.firmware_harness.probe import run_all
from moelite.firmware_harness.runner import Model

KERNELS = ("xnnpack", "reference", "tflm")


class Wired(nn.Module):
    """A function of the input and some layers."""

    def __init__(self, function, *layers):
        super().__init__()
        self.function, self.layers = function, nn.ModuleList(layers)

    def forward(self, x):
        return self.function(x, *self.layers)


def smooth_inputs(shape, count=72):
    noise = torch.randn(count, *shape)
    return noise if len(shape) < 3 else 0.5 * noise + F.interpolate(torch.randn(count, shape[0], 2, 2), shape[1:])


def settled(model, inputs):
    """With BatchNorm statistics of these inputs, and gains and shifts as training leaves them."""
    norms = [layer for layer in model.modules() if isinstance(layer, nn.modules.batchnorm._BatchNorm)]
    for layer in norms:
        layer.momentum = None
        if layer.affine:
            nn.init.uniform_(layer.weight, 0.5, 1.5)
            nn.init.uniform_(layer.bias, -0.5, 0.5)
    if norms:
        with torch.no_grad():
            model.train()(inputs.clone())
    return model.eval()


def run(content, x, kernels, outputs=1):
    if kernels != "tflm":
        return run_all(Model(content, "BUILTIN_REF" * (kernels == "reference")), x)
    interpreter = micro.Interpreter.from_bytes(content, arena_size=1 << 24)

    def call(one):
        interpreter.set_input(one, 0)
        interpreter.invoke()
        return [interpreter.get_output(index).copy() for index in range(outputs)]

    return run_all(call, x)


def assert_exact(quantised, x, kernel_sets=KERNELS):
    content = quantised.to_bytes()
    assert not float_tensors(content)
    for kernels in kernel_sets:
        simulated = quantised.simulate_all(x, kernels)
        for ours, theirs, slack in zip(
            simulated, run(content, x, kernels, len(simulated)), quantised.slack, strict=True
        ):
            assert theirs.dtype == np.int8 and ours.shape == theirs.shape
            assert np.abs(ours.astype(int) - theirs).max() <= slack, kernels


@torch.no_grad()
def float_outputs(model, inputs):
    """In the layout of the file's outputs."""
    runs = zip(*(tree_leaves(model(x.clone())) for x in inputs.split(1)), strict=True)
    return [
        torch.stack([(y.movedim(1, -1) if y.ndim == 4 and len(y) == 1 else y).flatten() for y in ys]) for ys in runs
    ]


def assert_converts(model, shape=(4, 9, 8), profile="cpu", least_decibels=18, tolerance=2e-4):
    inputs = smooth_inputs(shape)
    quantised = convert(settled(model, inputs), inputs, profile)
    sample = inputs[-24:]
    x, expected = quantised.quantize(sample), float_outputs(model, sample)
    for ours, theirs in zip(quantised.float_graph.run(sample.movedim(1, -1), Node.real), expected, strict=True):
        assert (ours.flatten(1) - theirs).abs().max() <= tolerance * max(1, theirs.abs().max())
    assert_exact(quantised, np.concatenate([x, quantised.quantize(4 * sample[:4])]))
    for integers, grid, real in zip(quantised.simulate_all(x), quantised.output_grids, expected, strict=True):
        assert decibels(real.numpy(), grid.dequantise(torch.from_numpy(integers)).flatten(1).numpy()) >= least_decibels
    return quantised
