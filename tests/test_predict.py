import ast
import json
import os
import subprocess
import sys

import numpy as np
import pytest
from bundles import LABELS, assert_refused, moelite, read_json, spoiled
from PIL import Image

from moelite.firmware_harness import Bundle, BundleError, predict, probe, runner, setup
from moelite.firmware_harness.environments import python_of
from moelite.firmware_harness.images import read_image, upright_size


def test_the_command_gives_the_bundles_answers(bundle, test_images, tmp_path):
    files = [tmp_path / f"{index}.png" for index in range(12)]
    for file, pixels in zip(files, test_images, strict=False):
        Image.fromarray(pixels).save(file)
    result = Bundle.load(bundle).predict(test_images[:12])
    assert json.loads(moelite("predict", bundle, *files, "--json").stdout) == [
        {"file": str(file), "label": LABELS[label], "probability": pytest.approx(row.max()), "experts": experts}
        for file, label, row, experts in zip(files, result.labels, result.probabilities, result.experts, strict=True)
    ]
    assert LABELS[result.labels[0]] in moelite("predict", bundle, files[0]).stdout
    assert_refused(moelite("predict", bundle, bundle / "run.py"), "cannot be read as an image")


def test_every_form_of_a_picture_gives_its_pixels_and_its_prediction(built, tmp_path):
    grey = np.random.default_rng(0).integers(0, 256, (8, 10), np.uint8)
    grey[0] = 255
    clean, turned = Image.fromarray(grey), Image.Exif()
    turned[0x0112] = 6
    see_through = np.dstack([grey] * 3 + [np.full_like(grey, 255)])
    see_through[0] = 0
    forms = {
        "rgb.bmp": (clean.convert("RGB"), {}),
        "palette.gif": (clean.convert("P"), {}),
        "alpha.png": (Image.fromarray(see_through), {}),
        "deep.png": (Image.fromarray(grey.astype(np.uint16) * 257), {}),
        "cmyk.tif": (clean.convert("CMYK"), {}),
        "turned.png": (clean.transpose(Image.Transpose.ROTATE_90), {"exif": turned}),
        "turned.tif": (clean.transpose(Image.Transpose.ROTATE_90), {"exif": turned}),
        "big-endian.tif": (
            Image.frombytes("I;16B", clean.size, (grey.astype(">u2") * 257).astype(">u2").tobytes()),
            {},
        ),
        "grey-alpha.png": (Image.fromarray(see_through[..., 2:]), {}),
        "named-wrongly.JPG": (clean, {"format": "PNG"}),
        "bordered.png": (Image.fromarray(np.pad(grey, ((3, 3), (0, 0)))), {}),
    }
    for name, (image, options) in forms.items():
        image.save(tmp_path / name, **options)
        assert np.array_equal(read_image(tmp_path / name, (8, 10, 3)), np.dstack([grey] * 3)), name
        assert name == "bordered.png" or upright_size(tmp_path / name) == (8, 10), name
    answers = predict(built, [tmp_path / name for name in forms])
    assert len({(answer["label"], answer["probability"]) for answer in answers}) == 1


def test_wrong_arrays_are_refused(built, test_images):
    loaded = Bundle.load(built)
    for images in (test_images / 255, test_images[0], test_images[:, :7]):
        with pytest.raises(BundleError, match=r"uint8 of shape \(N, 8, 10, 3\)"):
            loaded.predict(images)
    assert loaded.predict(test_images[:0]).probabilities.shape == (0, 10)


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"format_version": 3}, "format version 3"),
        ({"routing": {}}, "damaged"),
        ({"labels": ["one"]}, "damaged"),
        ({"gate": {"name": "gate", "macs": 1, "file": "../gate.tflite"}}, "outside the bundle"),
    ],
)
def test_bad_manifests_are_refused(bundle, change, words):
    manifest = read_json(bundle / "manifest.json") | change
    manifest["sha256"]["../gate.tflite"] = ""
    (bundle / "manifest.json").write_text(json.dumps(manifest))
    with pytest.raises(BundleError, match=words):
        Bundle.load(bundle)


def test_an_altered_file_is_refused(bundle):
    (bundle / "gate.tflite").write_bytes(spoiled((bundle / "gate.tflite").read_bytes(), 0))
    with pytest.raises(BundleError, match=r"gate\.tflite has changed"):
        Bundle.load(bundle)


def test_the_harness_and_its_commands_import_no_torch():
    code = "import sys, moelite.pipeline.cli; sys.exit(bool({'torch', 'pydantic'} & set(sys.modules)))"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0


def assert_runs_alone(python, bundle, images):
    np.save(bundle / "images.npy", images)
    printed = subprocess.check_output([python, "-I", "-X", "utf8", bundle / "run.py", bundle / "images.npy"], text=True)
    # These runtimes have no int8 XNNPACK.
    manifest = read_json(bundle / "manifest.json")
    models = {
        name: runner.Model((bundle / name).read_bytes(), probe.RESOLVERS["optimised"]) for name in manifest["sha256"]
    }
    result = Bundle(manifest, models).predict(images)
    assert printed == "".join(f"{LABELS[label]}\n" for label in result.labels)


def test_run_py_needs_only_tflite_runtime(bundle, test_images, environment):
    assert_runs_alone(environment("tflite-runtime"), bundle, test_images[:60])
    for module in (runner, probe):
        with open(module.__file__) as file:  # noqa: PTH123
            ast.parse(file.read(), feature_version=(3, 7))


@pytest.mark.slow
def test_python_37(bundle, test_images, tmp_path, monkeypatch):
    monkeypatch.setenv("MOELITE_HOME", str(tmp_path))
    setup("tflite-runtime", os.environ.get("PYTHON_37", "python3.7"))
    assert_runs_alone(python_of("tflite-runtime"), bundle, test_images[:60])
    assert moelite("check", bundle, "--target", "tflite-runtime").returncode == 0
    assert "Python 3.7" in read_json(bundle / "report.json")["targets"][-1]["machine"]
