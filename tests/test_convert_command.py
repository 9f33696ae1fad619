import zipfile

import numpy as np
import pytest
import torch
import torchvision
from bundles import assert_refused, moelite, read_json, spoiled
from converting import Wired, smooth_inputs
from layer_cases import CASES
from PIL import Image
from safetensors.torch import save_file
from torch import nn

from moelite import converters
from moelite.converters import ConversionError, ops
from moelite.converters.pt2 import load_pt2
from moelite.firmware_harness import check
from moelite.firmware_harness.flatbuffer import float_tensors
from moelite.firmware_harness.runner import Model
from moelite.pipeline import BuildError, convert
from moelite.pipeline.terminal import show_conversion


def small():
    return nn.Sequential(
        nn.Conv2d(3, 8, 3, 2),
        nn.BatchNorm2d(8),
        nn.Hardswish(),
        nn.AdaptiveAvgPool2d(2),
        nn.Flatten(),
        nn.Linear(32, 5),
    ).eval()


def shapes(path):
    interpreter = Model(path.read_bytes()).interpreter
    return [tuple(details["shape"]) for details in interpreter.get_input_details() + interpreter.get_output_details()]


@pytest.fixture
def photos(tmp_path, test_images):
    folder = tmp_path / "photos" / "nested"
    folder.mkdir(parents=True)
    for index, pixels in enumerate(test_images[:24]):
        Image.fromarray(pixels).resize((30 + index, 40)).save(folder / f"{index}.{'JPG' if index % 2 else 'png'}")
    (folder / "._0.png").write_bytes(b"resource fork")
    (folder / "notes.txt").write_text("not an image")
    return folder.parent


def test_a_factory_with_weights_and_photos_then_check(tmp_path, photos):
    (tmp_path / "mine.py").write_text(
        "from torch import nn\ndef make(): return nn.Sequential(nn.Conv2d(3, 4, 3), nn.SiLU())"
    )
    torch.save(nn.Sequential(nn.Conv2d(3, 4, 3)).state_dict(), tmp_path / "mine.pth")
    options = [
        "--weights",
        "mine.pth",
        "--calibration",
        photos,
        "--out",
        "new/a.tflite",
        "--mean",
        "0.4,0.5,0.6",
        "--std",
        "0.2",
    ]
    assert_refused(moelite("convert", "mine:make", *options, cwd=tmp_path), "--image-size")
    done = moelite("convert", "mine:make", *options, "--image-size", "12x16", cwd=tmp_path)
    out = tmp_path / "new" / "a.tflite"
    assert done.returncode == 0 and "exact (xnnpack)" in done.stdout and "[0.4, 0.5, 0.6]" in done.stdout
    assert shapes(out) == [(1, 12, 16, 3), (1, 10, 14, 4)]
    assert moelite("check", out, "--target", "host", "--target", "tflm").returncode == 0
    assert len(read_json(out.with_name("a.report.json"))["targets"]) == 3
    out.write_bytes(spoiled(out.read_bytes()))
    assert moelite("check", out).returncode == 1


def test_files_are_exact_on_the_classic_runtime(tmp_path, environment):
    environment("tflite-runtime")
    np.save(tmp_path / "inputs.npy", smooth_inputs((4, 9, 8)))
    names = [
        "product",
        "SiLU",
        "GELU",
        "Hardswish",
        "LeakyReLU",
        "inner_softmax",
        "difference",
        "grouped",
        "centred",
        "bilinear",
    ]
    model = Wired(lambda x, *layers: [layer(x) for layer in layers], *(CASES[name]() for name in names))
    convert(model, tmp_path / "inputs.npy", tmp_path / "a.tflite")
    assert check(tmp_path / "a.tflite", "tflite-runtime", kernels="reference").holds


def test_weights_as_people_save_them_give_one_file(tmp_path, tinted):
    state = torchvision.models.shufflenet_v2_x0_5(num_classes=7).state_dict()
    torch.save(state, tmp_path / "plain.pt")
    torch.save(
        {"epoch": 3, "state_dict": {f"module.{key}": value for key, value in state.items()}}, tmp_path / "trainer.ckpt"
    )
    save_file(state, tmp_path / "a.safetensors")
    contents = set()
    for name in ("plain.pt", "trainer.ckpt", "a.safetensors"):
        result = convert(
            "shufflenet_v2_x0_5", tinted, tmp_path / "a.tflite", weights=tmp_path / name, image_size=[32], samples=8
        )
        contents.add((tmp_path / "a.tflite").read_bytes())
    assert (
        len(contents) == 1
        and shapes(tmp_path / "a.tflite") == [(1, 32, 32, 3), (1, 7)]
        and "0.485" in result.report["input"]
    )


class Payload:
    def __init__(self, path):
        self.path = str(path)

    def __reduce__(self):
        return open, (self.path, "w")


def test_weights_run_no_code(tmp_path, tinted):
    torch.save({"weight": Payload(tmp_path / "hit")}, tmp_path / "bad.pt")
    with pytest.raises(BuildError, match="not plain weights"):
        convert("resnet18", tinted, tmp_path / "a.tflite", weights=tmp_path / "bad.pt")
    assert not (tmp_path / "hit").exists()


@pytest.mark.parametrize(
    ("model", "words"),
    [
        ("resnet_18", "Did you mean resnet18"),
        ("no.such:thing", "cannot be imported"),
        ("os:getcwd", "not an nn.Module"),
    ],
)
def test_unknown_models_are_named(tmp_path, tinted, model, words):
    with pytest.raises(BuildError, match=words):
        convert(model, tinted, tmp_path / "a.tflite")


@pytest.mark.parametrize(("batch", "dynamic", "decomposed"), [(1, False, False), (3, False, True), (2, True, False)])
def test_a_pt2_converts_as_its_module_does(tmp_path, batch, dynamic, decomposed):
    model = Wired(
        lambda x, a, b: b(a(x).view(x.shape[0], 4, -1).flatten(1).clamp(max=float("inf"))),
        CASES["conv_norm_relu"](),
        nn.Linear(288, 3),
    ).eval()
    inputs = smooth_inputs((4, 9, 8))
    program = torch.export.export(
        model, (inputs[:batch],), dynamic_shapes=({0: torch.export.Dim("n")},) if dynamic else None
    )
    torch.export.save(program.run_decompositions() if decomposed else program, tmp_path / "model.pt2")
    ours, theirs = (converters.convert(source, inputs) for source in (load_pt2(tmp_path / "model.pt2"), model))
    x = ours.quantize(inputs)
    assert np.abs(ours.simulate(x).astype(int) - theirs.simulate(x)).max() <= decomposed
    assert "layers.0.0" in [node.layer for node in ours.graph.nodes]


def test_a_pt2_gives_its_size_and_runs_no_code(tmp_path, photos):
    torch.export.save(torch.export.export(small(), (torch.zeros(1, 3, 14, 10),)), tmp_path / "model.pt2")
    assert convert(tmp_path / "model.pt2", photos, tmp_path / "a.tflite").holds
    assert shapes(tmp_path / "a.tflite") == [(1, 14, 10, 3), (1, 5)]
    for old, new, words in (
        (b'"use_pickle": false', b'"use_pickle": true', "pickle"),
        (b"torch.ops.aten.linear.default", b"torch.os.system", "not a tensor operator"),
    ):
        with zipfile.ZipFile(tmp_path / "model.pt2") as good, zipfile.ZipFile(tmp_path / "bad.pt2", "w") as bad:
            for name in good.namelist():
                bad.writestr(name, good.read(name).replace(old, new))
        with pytest.raises(ConversionError, match=words):
            load_pt2(tmp_path / "bad.pt2")


def test_a_file_that_fails_parity_is_not_written(tmp_path, tinted, monkeypatch, capsys):
    integer = ops.Mul.integer
    monkeypatch.setattr(ops.Mul, "integer", lambda *arguments: integer(*arguments) + 20)
    result = convert(small(), tinted, tmp_path / "out" / "a.tflite")
    show_conversion(result)
    assert result.exit_code == 1 and result.report["layer_differences"][0]["layer"] == "2"
    assert "First layers that differ" in capsys.readouterr().out and not any((tmp_path / "out").iterdir())


@pytest.mark.slow
def test_a_timm_name_brings_its_weights_and_configuration(tmp_path, photos):
    done = moelite("convert", "timm/resnet18.a1_in1k", "--calibration", photos, "--out", tmp_path / "a.tflite")
    assert (
        done.returncode == 0
        and "0.485" in done.stdout
        and shapes(tmp_path / "a.tflite") == [(1, 224, 224, 3), (1, 1000)]
    )


@pytest.mark.slow
def test_the_second_route(tmp_path, tinted, environment):
    environment("onnx2tf")
    model = Wired(lambda x, a, b: (b(y := a(x) @ x.mT), y[:, :2]), nn.Conv2d(3, 3, (3, 1)), small()).eval()
    with pytest.raises(ConversionError, match="--via onnx2tf"):
        convert(model, tinted, tmp_path / "a.tflite")
    result = convert(model, tinted, tmp_path / "a.tflite", via="onnx2tf")
    (verdict,) = result.targets[0]["kernels"].values()
    assert result.holds and not verdict["exact"] and verdict["files"]["a.tflite"]["float_decibels"] > 15
    content = (tmp_path / "a.tflite").read_bytes()
    assert not float_tensors(content) and shapes(tmp_path / "a.tflite") == [(1, 8, 10, 3), (1, 5), (1, 2, 6, 8)]
    (tmp_path / "a.tflite").write_bytes(spoiled(content))
    assert check(tmp_path / "a.tflite").exit_code == 1


@pytest.mark.slow
def test_an_onnx_file(tmp_path, photos, environment):
    environment("onnx2tf")
    torch.onnx.export(
        nn.Sequential(nn.MaxPool2d(3, 1, 1), small()).eval(), (torch.zeros(1, 3, 13, 9),), tmp_path / "model.onnx"
    )
    before = (tmp_path / "model.onnx").read_bytes()
    assert (
        moelite("convert", tmp_path / "model.onnx", "--calibration", photos, "--out", tmp_path / "a.tflite").returncode
        == 0
    )
    assert shapes(tmp_path / "a.tflite") == [(1, 13, 9, 3), (1, 5)] and (tmp_path / "model.onnx").read_bytes() == before
