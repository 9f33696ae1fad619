"""Builds that are killed, changed, short of disk or spread over processes."""

import errno
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from bundles import models, read_json, save_photos

from moelite.firmware_harness import check
from moelite.pipeline import BuildError, build, load_recipe

TWO_EPOCHS = """
macs_per_pixel = 1000
train.batch_size = 32
retrain.batch_size = 32
gate = { backbone = "plain", cost = 0.2, depth = 1 }
experts = [{ name = "only", backbone = "plain" }]
""" + "".join(f"{stage}.epochs = 2\n" for stage in ("train", "prune", "retrain", "quantise", "routing"))
STAGES = [
    "flips", "only.train", "only.prune", "only.retrain", "gate.train", "gate.routing", "gate.quantise", "only.quantise",
]  # fmt: skip


@pytest.fixture
def recipe(tmp_path):
    (tmp_path / "recipe.toml").write_text(TWO_EPOCHS)
    return tmp_path / "recipe.toml"


def checkpoints(out):
    return {path.stem: path.stat().st_mtime_ns for path in (out / ".moelite" / "checkpoints").iterdir()}


def redone(out, work):
    before = checkpoints(out)
    work()
    return {stage for stage, time in checkpoints(out).items() if before.get(stage) != time}


def test_a_build_killed_in_every_stage_gives_the_same_files(digits, recipe, tmp_path):
    photos = save_photos(digits.train[:300], tmp_path / "photos")

    def run(out, *points):
        command = [sys.executable, Path(__file__).with_name("killer.py"), photos, recipe, tmp_path / out, *points]
        return subprocess.check_output(
            command, text=True, env=os.environ | {"MOELITE_HOME": str(tmp_path)}
        ).splitlines()

    points = ["decoding", *STAGES, "writing", "publishing"]
    assert run("broken", *points, "never") == [*(f"{point} -9" for point in points), "never 0"]
    assert run("whole", "never") == ["never 0"]
    assert sorted(checkpoints(tmp_path / "broken")) == sorted(STAGES)
    assert len(models(tmp_path / "whole")) == 3 and models(tmp_path / "broken") == models(tmp_path / "whole")


def test_a_change_redoes_only_the_stages_that_it_reaches(digits, recipe, tmp_path):
    out, first = tmp_path / "out", load_recipe(recipe)
    build(digits, out, first, quiet=True)
    slower = first.model_copy(update={"quantise": first.quantise.model_copy(update={"learning_rate": 0.0001})})
    assert redone(out, lambda: build(digits, out, first, quiet=True)) == set()
    assert redone(out, lambda: build(digits, out, slower, quiet=True)) == {"gate.quantise", "only.quantise"}
    other = type(digits)(digits.train[1:], digits.validation, digits.test, digits.labels)
    assert redone(out, lambda: build(other, out, slower, quiet=True)) >= set(STAGES[1:])


@pytest.mark.parametrize("failing", ["only.prune", "parity.npz"])
def test_a_full_disk_keeps_the_old_bundle_and_resumes(built, digits, recipe, tmp_path, monkeypatch, failing):
    out, write = shutil.copytree(built, tmp_path / "out"), Path.write_bytes

    def fill(path, content):
        if failing in path.name:
            write(path, content[:100])
            raise OSError(errno.ENOSPC, "No space left on device")
        return write(path, content)

    with monkeypatch.context() as patch, pytest.raises(BuildError, match="is full"):
        patch.setattr(Path, "write_bytes", fill)
        build(digits, out, recipe, quiet=True)
    assert models(out) == models(built) and check(out, images=5).holds
    assert "only.train" not in redone(out, lambda: build(digits, out, recipe, quiet=True))
    assert list(read_json(out / "report.json")["experts"]) == ["only"]


def test_the_plan_and_its_time_come_before_any_training(digits, recipe, tmp_path, capsys):
    build(digits, tmp_path / "out", recipe)
    assert re.search(
        r"Plan:\n  only: .*\n  gate: .*\nEstimated time: about [\d.]+ s on \w+.*\nflips", capsys.readouterr().err
    )


def torchrun(*arguments):
    command = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node", "2", "--rdzv-backend", "c10d"]
    command += ["--rdzv-endpoint", "127.0.0.1:0", "--local-addr", "127.0.0.1", *arguments]
    local = os.environ | {"CUDA_VISIBLE_DEVICES": "", "GLOO_SOCKET_IFNAME": "lo"}
    done = subprocess.run(command, capture_output=True, text=True, env=local, check=False, timeout=300)
    assert done.returncode == 0, done.stderr
    return done


def test_two_processes_share_a_build_and_resume_it(recipe, tmp_path):
    def run():
        return torchrun("-m", "moelite.pipeline", "build", "digits", "--recipe", recipe, "--out", tmp_path / "out")

    done, out = run(), tmp_path / "out"
    assert done.stdout.count("Accuracy") == done.stderr.count("in 2 processes") == 1
    first = models(out)
    assert read_json(out / "report.json")["accuracy"] > 85
    (out / ".moelite" / "checkpoints" / "only.retrain.pt").unlink()
    assert redone(out, run) == {"only.retrain"} and models(out) == first


SHARED_STEP = """
import torch
from moelite.pipeline import Augmentation, Run, Training, load_data, train
from moelite.pipeline.team import join_team
with join_team() as team:
    torch.manual_seed(team.rank)
    model = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(64, 10))
    train(model, load_data("digits"), Training(epochs=1), Run(0, Augmentation(shift=0), team=team))
    torch.save(model.state_dict(), f"{team.rank} of {team.size}.pt")
"""


def test_two_processes_compute_the_step_of_one(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("step.py").write_text(SHARED_STEP)
    torchrun("step.py")
    exec(SHARED_STEP, {})
    alone, *shared = (torch.load(f"{name}.pt")["1.weight"] for name in ("0 of 1", "0 of 2", "1 of 2"))
    assert torch.equal(*shared) and (alone - shared[0]).norm() < 0.02 * alone.norm()
