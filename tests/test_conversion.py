"""The converter's Python interface: its inputs, its refusals and its rewrites."""

import copy
import tracemalloc
from dataclasses import replace

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from ai_edge_litert import schema_py_generated as schema
from converting import Wired, assert_converts, float_outputs, run, smooth_inputs
from layer_cases import CASES, conv
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

from moelite.converters import (
    ConversionError,
    Grid,
    UnsupportedLayerError,
    calibrate,
    convert,
    layer_differences,
    layer_noise,
    ops,
)
from moelite.converters.passes.arena import peak_bytes
from moelite.converters.verify import verify
from moelite.firmware_harness.comparison import decibels
from moelite.firmware_harness.flatbuffer import operator_counts
from moelite.firmware_harness.runner import Model

SHAPE = (4, 9, 8)


def counts(model, shape=SHAPE, profile="cpu"):
    return dict(operator_counts(assert_converts(model, shape, profile).to_bytes()))


def signal_to_noise(quantised, model, inputs):
    integers = torch.from_numpy(quantised.simulate(quantised.quantize(inputs)))
    return decibels(
        float_outputs(model, inputs)[0].numpy(), quantised.output_grids[0].dequantise(integers).flatten(1).numpy()
    )


def test_the_file_is_batch_1_channels_last_and_aligned(tmp_path):
    convert(conv(5), smooth_inputs(SHAPE)).save(tmp_path / "model.tflite")
    content = (tmp_path / "model.tflite").read_bytes()
    signature = Model(content).interpreter.get_signature_runner()
    assert signature(input=np.zeros((1, 9, 8, 4), np.int8))["output_0"].shape == (1, 9, 8, 5)
    model, start = schema.Model.GetRootAs(content), np.frombuffer(content, np.uint8).ctypes.data
    assert {(model.Buffers(i).DataAsNumpy().ctypes.data - start) % 16 for i in range(1, model.BuffersLength())} == {0}


def test_the_model_and_the_data_are_left_unchanged():
    model = nn.Sequential(nn.ReLU(inplace=True), conv(), nn.BatchNorm2d(4), nn.Dropout(), nn.BatchNorm2d(4).eval())
    inputs = smooth_inputs(SHAPE)
    before, given = copy.deepcopy(model), inputs.clone()
    content = convert(model, inputs).to_bytes()
    assert [layer.training for layer in model.modules()] == [layer.training for layer in before.modules()]
    assert all(map(torch.equal, model.state_dict().values(), before.state_dict().values())) and torch.equal(
        inputs, given
    )
    assert content == convert(before.eval(), inputs).to_bytes()


def test_every_form_of_the_data_gives_one_file():
    model, inputs = CASES["residual"](), smooth_inputs(SHAPE)
    loader = DataLoader(TensorDataset(inputs, torch.zeros(len(inputs))), batch_size=5)
    forms = [inputs, inputs.numpy(), inputs.double(), iter(inputs.split(7)), loader, inputs.clone().requires_grad_()]
    assert len({convert(model, form).to_bytes() for form in forms} | {convert(model.double(), inputs).to_bytes()}) == 1


@pytest.mark.parametrize("shape", [(1, 5, 12), (3, 20), (7,)])
def test_other_input_shapes(shape):
    assert_converts({3: nn.Conv2d(1, 4, 3, 2), 2: nn.Conv1d(3, 4, 3, 2), 1: nn.Linear(7, 3)}[len(shape)], shape)


@pytest.mark.parametrize("gain", [0, 1e-12, 100])
def test_extreme_weights_still_give_an_exact_file(gain):
    model = Wired(lambda x, a, b: b(F.hardswish(a(x)) * a(x) + x).mean((2, 3)), conv(), conv())
    for parameter in model.layers[0].parameters():
        parameter.data *= gain
    assert_converts(model, least_decibels=10)


def test_ranges_that_the_runtime_gets_wrong_are_refused():
    with pytest.raises(UnsupportedLayerError, match=r"Layer '1'.*too narrow"):
        convert(nn.Sequential(conv(), nn.Hardswish()), 1e4 * smooth_inputs(SHAPE))


@pytest.mark.parametrize(
    ("data", "words"),
    [
        ([], "empty"),
        (torch.zeros(2, *SHAPE, dtype=torch.uint8), "float NCHW"),
        ([torch.zeros(1, *SHAPE), torch.full((1, *SHAPE), torch.nan)], "NaN"),
        ([torch.zeros(1, *SHAPE), torch.zeros(1, 4, 8, 8)], "differ in shape"),
        (torch.zeros(2, 9, 8, 4), r"fails in layer '0' on an input of shape \(1, 9, 8, 4\)"),
    ],
)
def test_bad_calibration_data_is_named(data, words):
    with pytest.raises(ConversionError, match=words):
        convert(nn.Sequential(conv()), data)


def write_a_patch(x):
    x[:, :2, :2] = 0
    return x


@pytest.mark.parametrize(
    ("layer", "words"),
    [
        (Wired(lambda x: x.cumsum(1)), "aten.cumsum"),
        (Wired(lambda x: x if x.mean() else -x), "another path"),
        (Wired(lambda x: x / x.max().item()), "another path"),
        (Wired(lambda x: torch.from_numpy(x.numpy() * 2) + x), "another path"),
        (Wired(lambda x: x + torch.randn_like(x)), "randn_like"),
        (Wired(lambda x: x + torch.rand(1)), "random numbers"),
        (Wired(F.dropout), "at random"),
        (Wired(lambda x: x.long().float()), "int64"),
        (Wired(lambda x: x * x.max(1, keepdim=True)[1]), "indices"),
        (Wired(lambda x: F.conv2d(x, x)), "weights depend on the input"),
        (Wired(lambda x: F.interpolate(x, scale_factor=1.3, mode="bilinear")), "no whole size"),
        (Wired(write_a_patch), "not one slice"),
        (nn.BatchNorm2d(4, track_running_stats=False), "own statistics"),
    ],
)
def test_what_cannot_be_converted_is_refused_by_its_path(layer, words):
    with pytest.raises(UnsupportedLayerError, match=rf"Layer '1\.0' .*{words}.*--via onnx2tf"):
        convert(nn.Sequential(conv(), nn.Sequential(layer)), smooth_inputs(SHAPE))


def test_the_simulator_refuses_other_inputs():
    quantised = convert(conv(), smooth_inputs(SHAPE))
    with pytest.raises(ConversionError, match="int8 batch"):
        quantised.simulate(np.zeros((1, *SHAPE), np.int8))
    with pytest.raises(ConversionError, match="no kernels"):
        quantised.simulate(np.zeros((1, 9, 8, 4), np.int8), "gpu")


def test_the_verifier_names_a_broken_rule():
    quantised = convert(nn.Sequential(conv(), nn.MaxPool2d(2)), smooth_inputs(SHAPE))
    with pytest.raises(UnsupportedLayerError, match=r"Layer '1'.*one scale"):
        verify(quantised.graph, quantised.grids | {quantised.graph.outputs[0]: Grid(1, 0)}, "cpu")


def test_what_is_folded():
    unit = nn.Sequential(nn.ZeroPad2d((0, 1, 0, 1)), nn.Conv2d(8, 8, 3, 2), nn.BatchNorm2d(8), nn.ReLU6())
    assert counts(unit, (8, 8, 8)) == {"CONV_2D": 1}
    assert counts(nn.Sequential(conv(), nn.ChannelShuffle(2), conv(groups=4), nn.Hardsigmoid(), conv())) == {
        "CONV_2D": 2,
        "DEPTHWISE_CONV_2D": 1,
    }
    assert counts(CASES["classifier"]()) == {"CONV_2D": 2, "RESHAPE": 2}
    assert counts(CASES["channels_last_linear"]()) == {"CONV_2D": 1}
    assert counts(Wired(lambda x, a, b: torch.cat([a(x), b(x)], 1).relu(), conv(), conv(2))) == {
        "CONV_2D": 2,
        "CONCATENATION": 1,
    }


def test_work_that_is_saved():
    assert assert_converts(conv(), (4, 1, 1)).macs == 4 * 4
    assert assert_converts(nn.Sequential(nn.Conv2d(4, 32, 1), nn.AvgPool2d(2)), (4, 8, 8)).macs == 16 * (4 * 4 + 4 * 32)


def test_the_mcu_profile_orders_for_a_smaller_arena():
    def branches(x, keep, widen, narrow):
        return torch.cat([keep(x), narrow(widen(x).relu())], 1)

    model = Wired(branches, conv(16), conv(64), nn.Conv2d(64, 1, 1))
    cpu, mcu = (peak_bytes(assert_converts(model, profile=profile).graph) for profile in ("cpu", "mcu"))
    assert (cpu, mcu) == (72 * (4 + 16 + 64), 72 * (4 + 64 + 1))


def test_quiet_channels_are_equalised():
    model = nn.Sequential(conv(), nn.ReLU(), conv(groups=4))
    gains = torch.tensor([1, 1, 0.01, 0.01])
    model[0].weight.data *= gains.view(4, 1, 1, 1)
    model[0].bias.data *= gains
    model[2].weight.data /= gains.view(4, 1, 1, 1)
    assert_converts(model, least_decibels=18)


def test_bias_correction_helps():
    model, inputs = nn.Sequential(nn.Conv2d(64, 8, 3), nn.AdaptiveAvgPool2d(1)), 2 + 0.3 * torch.randn(64, 64, 8, 8)
    calibrated = calibrate(model, inputs)
    with_it, without = (signal_to_noise(c.freeze(), model, inputs) for c in (calibrated, replace(calibrated, means={})))
    assert with_it > without + 2


def test_a_rare_outlier_does_not_set_the_range():
    inputs = torch.empty(2048, 8, 32, 32).uniform_(-1, 1)
    inputs[0, 0, 0, 0] = 3
    assert convert(nn.Conv2d(8, 1, 1), inputs).input_grid.interval[1] < 2.5


def test_more_data_needs_no_more_memory():
    def peak(batches):
        tracemalloc.start()
        convert(conv(64), (torch.randn(32, 4, 64, 64) for _ in range(batches)))
        size = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return size

    assert peak(40) < 1.2 * peak(4)


def test_the_noisiest_layer_is_named():
    model, inputs = nn.Sequential(nn.Conv2d(4, 4, 1), nn.Conv2d(4, 4, 1), nn.Conv2d(4, 4, 1)), smooth_inputs(SHAPE)
    model[0].bias.data += 30  # the next layer cancels this, and is left with the rounding
    model[1].bias.data -= 30 * model[1].weight.data.sum((1, 2, 3))
    rows = layer_noise(convert(model, inputs), inputs[:8])
    assert [row["layer"] for row in rows] == ["0", "1", "2"]
    assert min(rows, key=lambda row: row["own_decibels"]) == rows[1] and rows[2]["decibels"] < rows[2]["own_decibels"]


def test_the_first_differing_layer_is_named(monkeypatch):
    inputs = smooth_inputs(SHAPE)
    quantised = convert(nn.Sequential(conv(), nn.Sigmoid(), conv()), inputs)
    x = quantised.quantize(inputs[:4])
    assert layer_differences(quantised, x, lambda content, x: run(content, x, "xnnpack"), "xnnpack") == []
    table = ops.Logistic.table
    monkeypatch.setattr(ops.Logistic, "table", lambda *arguments: table(*arguments) + 9)
    rows = layer_differences(quantised, x, lambda content, x: run(content, x, "xnnpack"), "xnnpack")
    assert [(row["layer"], row["operator"]) for row in rows] == [("1", "Logistic"), ("2", "Conv")]
