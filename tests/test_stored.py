"""What each format version stored must keep opening. The images are from scikit-learn's digits."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from bundles import read_json
from PIL import Image

from moelite.firmware_harness import Bundle, check, export, predict, tune
from moelite.firmware_harness.runner import to_pixels
from moelite.pipeline import Recipe
from moelite.pipeline.checkpoint import Checkpoint

STORED = Path(__file__).parent / "stored"


@pytest.mark.parametrize("stored", sorted(STORED.iterdir()), ids=lambda path: path.name)
def test_a_stored_bundle_and_its_recipe(stored, tmp_path):
    bundle = shutil.copytree(stored / "bundle", tmp_path / "bundle")
    before, parity = read_json(bundle / "report.json"), np.load(bundle / "parity.npz")
    answers = Bundle.load(bundle).predict(to_pixels(parity["inputs"])).labels
    assert 100 * np.mean(answers == parity["labels"]) == pytest.approx(before["accuracy"]) and check(bundle).holds
    assert export(bundle, "android", tmp_path / "app")
    assert Recipe.model_validate(read_json(bundle / "manifest.json")["recipe"]).train.epochs == 2


def test_version_1_is_tuned_with_and_without_its_test_images(tmp_path):
    bundle = shutil.copytree(STORED / "version_1" / "bundle", tmp_path / "bundle")
    report = tune(bundle, max_macs="20k")
    assert report["mean_macs"] < 30_000 and report["split"] == "test" and check(bundle).holds
    (bundle / "parity.npz").unlink()
    assert tune(bundle, max_macs="20k")["split"] == "validation"


def test_a_stored_checkpoint():
    path = STORED / "version_1" / "checkpoint.pt"
    assert Checkpoint(path, torch.load(path, weights_only=True)["key"]).load()["epochs"] == 4


def test_new_recipe_keys_do_not_change_what_checkpoints_are_matched_by():
    stored = read_json(STORED / "version_1" / "bundle" / "manifest.json")["recipe"]
    assert Recipe.model_validate(stored).model_dump(mode="json") == stored


def test_the_example_gives_its_reports_figures_and_predicts(tmp_path):
    bundle = shutil.copytree(STORED.parent.parent / "examples" / "cifar10", tmp_path / "bundle")
    report, again = read_json(bundle / "report.json"), tune(bundle, max_macs="14M")
    assert again["accuracy"] == report["accuracy"] >= 92.1 and again["mean_macs"] <= 14e6
    Image.new("RGB", (64, 48), "skyblue").save(tmp_path / "sky.png")
    assert predict(bundle, [tmp_path / "sky.png"])[0]["label"] in ("airplane", "bird", "ship")
