"""Helpers for the tests that use a bundle or the command line."""

import hashlib
import json
import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema
from PIL import Image
from torch import nn

from moelite.firmware_harness.flatbuffer import with_constants
from moelite.firmware_harness.routing import routing_constants
from moelite.pipeline import Recipe, load_recipe

STAND_INS = Path(__file__).parent / "stand_ins"
LABELS = [
    "zero", 'say "one"', "back\\slash\\u0022", "три", "四 🐍", "$(touch hit)", "<script>alert(6)</script>",
    "it's ??/ */", "[bold]8[/bold]", "new\nline",
]  # fmt: skip
THREE_EXPERTS = Recipe.model_validate(
    load_recipe("tiny").model_dump()
    | {
        "gate": {"backbone": "plain", "cost": 0.3},
        "experts": [
            {"name": "small", "backbone": "plain", "cost": 0.5},
            {"name": "middle", "backbone": "residual", "cost": 1.0},
            {"name": "large", "backbone": "mobile", "cost": 1.5},
        ],
        "routing": {"epochs": 3, "learning_rate": 0.3, "balance_weight": 5.0},
    }
)


def moelite(*arguments, **options):
    command = [Path(sys.executable).with_name("moelite"), *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, check=False, **options)


def assert_refused(done, words):
    """Exit 2, with one line that names the cause."""
    assert done.returncode == 2 and "Traceback" not in done.stderr, done.stderr
    (line,) = [line for line in done.stderr.splitlines() if line.startswith("Error:")]
    assert words in line


def program(name):
    """A system program. CI has them all; elsewhere a test without its program is skipped."""
    found = shutil.which(name, path=os.environ["PATH"] + ":/usr/sbin")
    if found is None:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{name} is not installed")
    return found


def put_on_path(folder, monkeypatch, name, *command):
    folder.mkdir(exist_ok=True)
    (folder / name).write_text(f'#!/bin/sh\nexec {shlex.join(map(str, command))} "$@"\n')
    (folder / name).chmod(0o755)
    monkeypatch.setenv("PATH", f"{folder}:{os.environ['PATH']}")
    return folder / name


def models(folder):
    """The .tflite files of a bundle, by name."""
    paths = [*folder.glob("*.tflite"), *folder.glob("experts/*.tflite")]
    return {str(path.relative_to(folder)): path.read_bytes() for path in paths}


def save_photos(split, folder):
    for row, label in enumerate(split.labels.tolist()):
        (folder / str(label)).mkdir(parents=True, exist_ok=True)
        Image.fromarray(split.images[row].squeeze().numpy()).save(folder / str(label) / f"{row}.png")
    return folder


def make_users_model():
    return nn.Sequential(
        *(nn.Conv2d(3, 16, 3, padding=1), nn.BatchNorm2d(16), nn.ReLU()),
        *(nn.Conv2d(16, 32, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2)),
        *(nn.Conv2d(32, 16, 3, padding=1), nn.ReLU()),
        *(nn.Flatten(), nn.Dropout(0.1), nn.Linear(16 * 4 * 5, 10), nn.LogSoftmax(1)),
    )


def read_json(path):
    return json.loads(path.read_bytes())


def replace_file(bundle, name, content, manifest=None):
    """With its checksum put right."""
    manifest = manifest or read_json(bundle / "manifest.json")
    (bundle / name).write_bytes(content)
    manifest["sha256"][name] = hashlib.sha256(content).hexdigest()
    (bundle / "manifest.json").write_text(json.dumps(manifest))


def spoiled(content, share=0.5):
    """With the sign changed of some weights of the largest layer; with a share of 0, of just the largest one."""
    changed = bytearray(content)
    model = schema.Model.GetRootAs(changed)
    buffers = [model.Buffers(index) for index in range(model.BuffersLength())]
    weights = max(buffers, key=lambda buffer: buffer.DataLength()).DataAsNumpy().view(np.int8)
    weights[np.argsort(-abs(weights), kind="stable")[: 1 + int(share * len(weights))]] *= -1
    return bytes(changed)


def spoil(bundle, name="experts/large.tflite", share=0.5):
    replace_file(bundle, name, spoiled((bundle / name).read_bytes(), share))


def set_rule(bundle, order, thresholds):
    manifest = read_json(bundle / "manifest.json")
    manifest["routing"] |= {"order": order, "thresholds": thresholds}
    single_file = with_constants((bundle / "model.tflite").read_bytes(), routing_constants(manifest))
    replace_file(bundle, "model.tflite", single_file, manifest)
