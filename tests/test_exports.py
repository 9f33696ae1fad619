import json
import os
import shlex
import struct
import subprocess
import sys

import numpy as np
import pytest
from bundles import LABELS, STAND_INS, assert_refused, moelite, program, put_on_path, read_json, set_rule, spoiled
from converting import run
from PIL import Image

from moelite.firmware_harness import Bundle, export
from moelite.firmware_harness.exports import mcu
from moelite.firmware_harness.flatbuffer import operator_counts
from moelite.firmware_harness.images import prepare_image
from moelite.firmware_harness.runner import to_int8


def with_server(*arguments, **variables):
    server = shlex.join([sys.executable, str(STAND_INS / "interpreter_server.py"), *arguments])
    return os.environ | {"INTERPRETER_SERVER": server} | {name: str(value) for name, value in variables.items()}


@pytest.mark.parametrize("bundle", ["built", "compressed"], indirect=True)
def test_android(bundle, tmp_path):
    if (bundle / "gate.tflite").exists():
        set_rule(bundle, "gate", [30, 40, 30])
    out = tmp_path / "app"
    assert (
        moelite("export", bundle, "--for", "android", "--out", out, "--package", "com.example.vision").returncode == 0
    )
    sources = [*out.rglob("*.java"), *(STAND_INS / "java").iterdir()]
    subprocess.run([program("javac"), "-encoding", "ascii", "-d", out / "classes", *sources], check=True)

    random, sent, pictures = np.random.default_rng(0), b"", []
    for width, height, rotation in [
        (10, 8, 0),
        (640, 480, 90),
        (97, 211, 180),
        (333, 51, 270),
        (5, 3, -90),
        (64, 64, 0),
    ]:
        rgba = np.array(
            Image.fromarray(random.integers(0, 256, (9, 7, 3), np.uint8)).resize((width, height), 0).convert("RGBA")
        )
        if width == height:
            rgba[..., 3] = random.integers(0, 256, (height, width))
        pictures.append(prepare_image(Image.fromarray(rgba).rotate(-rotation, expand=True), (8, 10, 3)))
        sent += struct.pack(">3i", width, height, rotation) + np.roll(rgba, 1, 2).tobytes()
    app = {
        "args": ["java", "-cp", "classes", "com.example.vision.App"],
        "cwd": out,
        "env": with_server(),
        "capture_output": True,
    }
    *labels, lines = (
        subprocess.run(**app, input=struct.pack(">i", len(pictures)) + sent, check=True).stdout.decode().split("\0")
    )
    assert labels == LABELS
    pixels, indices, probabilities, frame_scores = zip(*map(json.loads, lines.splitlines()), strict=True)
    assert np.array_equal(np.array(pixels, np.int8).view(np.uint8).reshape(-1, 8, 10, 3), pictures)
    result = Bundle.load(bundle).predict(np.stack(pictures))
    assert list(indices) == result.labels.tolist() and probabilities == pytest.approx(
        result.probabilities.max(1), rel=1e-5
    )
    assert list(frame_scores[:-1]) == result.scores[:-1].tolist()  # a camera's frames are opaque

    asset = next(out.rglob("model.tflite"))
    asset.write_bytes(spoiled(asset.read_bytes()))
    assert b"AssertionError: Image" in subprocess.run(**app, input=bytes(4), check=False).stderr


@pytest.mark.parametrize(
    ("bundle", "accelerator"), [("built", None), ("built", "ethos-u55-128"), ("compressed", None)], indirect=["bundle"]
)
def test_mcu(bundle, test_images, tmp_path, monkeypatch, accelerator):
    if is_gated := (bundle / "gate.tflite").exists():
        set_rule(bundle, "gate", [30, 40, 30])
    # No host can run Vela's output, so the C++ router gets the files as they are.
    monkeypatch.setattr(
        mcu, "compile_for", lambda _, content, timeout: (content, {"sram_bytes": 4096, "cpu_operators": 0})
    )
    export(bundle, "mcu", tmp_path / "export", accelerator=accelerator)
    for step in (
        ["-S", STAND_INS / "tflm", "-B", tmp_path / "build", f"-DEXPORT={tmp_path / 'export'}"],
        ["--build", tmp_path / "build"],
    ):
        subprocess.run([program("cmake"), *step], check=True)
    names = list(read_json(bundle / "manifest.json")["sha256"])
    contents = [(bundle / name).read_bytes() for name in (names[:-1] if accelerator else names[-1:])]
    assert (tmp_path / "export" / "moelite.cc").read_text().count("resolver.Add") == len(
        set().union(*map(operator_counts, contents))
    )

    sizes = {f"MODEL_BYTES_{place}": len(content) for place, content in enumerate(contents)}
    environment = with_server("BUILTIN_REF", INPUT_BYTES=test_images[0].nbytes, **sizes)
    printed = subprocess.check_output([tmp_path / "build" / "firmware"], input=test_images.tobytes(), env=environment)
    failures, *labels, lines = printed.decode().split("\0")
    assert (failures, labels) == ("0", LABELS)
    rows = np.loadtxt(lines.splitlines())
    content = (bundle / "model.tflite").read_bytes()
    if is_gated:
        scores, runs = run(content, test_images, "tflm", outputs=2)
    else:
        (scores,), runs = run(content, to_int8(test_images), "tflm"), np.ones((len(test_images), 1))
    assert np.array_equal(rows[:, 0], scores.argmax(1)) and np.array_equal(rows[:, 2:], np.hstack([scores, runs]))
    powers = np.exp(scores * read_json(bundle / "manifest.json")["logit_scale"])
    assert rows[:, 1] == pytest.approx(powers.max(1) / powers.sum(1), abs=1e-5)


def test_ethos_with_the_real_vela(bundle, tmp_path):
    export(bundle, "mcu", tmp_path / "export", accelerator="ethos-u55-128")
    code = (tmp_path / "export" / "moelite.cc").read_text()
    assert code.count("resolver.Add") == 1 and "resolver.AddEthosU();" in code and "kModelCount = 4" in code


def test_coral(bundle, test_images, tmp_path, monkeypatch):
    out = tmp_path / "coral"
    assert "sh compile.sh" in export(bundle, "coral", out)[1]
    put_on_path(
        tmp_path / "bin",
        monkeypatch,
        "edgetpu_compiler",
        sys.executable,
        STAND_INS / "edgetpu_compiler.py",
        "Mapped to Edge TPU",
    )
    subprocess.run(["sh", out / "compile.sh"], check=True)
    by_script = {path.name: path.read_bytes() for path in out.glob("*_edgetpu.tflite")}
    export(bundle, "coral", tmp_path / "direct")
    assert len(by_script) == 4 and by_script == {
        p.name: p.read_bytes() for p in (tmp_path / "direct").glob("*_edgetpu.tflite")
    }
    np.save(out / "images.npy", test_images)
    code = "import run, numpy; print(*run.Bundle.load('.', edge_tpu=True).predict(numpy.load('images.npy')).labels)"
    printed = subprocess.check_output(
        [sys.executable, "-c", code], cwd=out, env=os.environ | {"PYTHONPATH": str(STAND_INS / "edge_tpu")}
    )
    assert np.mean(np.array(printed.split(), int) == Bundle.load(bundle).predict(test_images).labels) > 0.98


def test_only_an_earlier_export_is_overwritten(bundle, tmp_path):
    out = tmp_path / "firmware"
    out.mkdir()
    (out / "CMakeLists.txt").write_text("mine")
    assert_refused(moelite("export", bundle, "--for", "mcu", "--out", out), "moelite did not write it")
    assert [path.read_text() for path in out.iterdir()] == ["mine"]
    export(bundle, "mcu", out / "moelite")
    (bundle / "parity.npz").unlink()
    assert "no self-test" in export(bundle, "mcu", out / "moelite")[-1]
    assert not (out / "moelite" / "moelite_self_test.cc").exists()
