"""What each format version stored must keep opening. The images are from scikit-learn's digits."""

import shutil
from pathlib import Path

import pytest
import torch
from bundles import read_json

from moelite.firmware_harness import check, export, tune
from moelite.pipeline import Recipe
from moelite.pipeline.checkpoint import Checkpoint

VERSIONS = sorted((Path(__file__).parent / "stored").iterdir())


@pytest.mark.parametrize("stored", VERSIONS, ids=lambda path: path.name)
def test_a_stored_bundle_recipe_and_checkpoint(stored, tmp_path):
    bundle = shutil.copytree(stored / "bundle", tmp_path / "bundle")
    assert (
        check(bundle).targets[0]["kernels"]["xnnpack"]["accuracy"]
        == read_json(stored / "bundle/report.json")["accuracy"]
    )
    assert tune(bundle, max_macs="20k")["mean_macs"] < 30_000 and check(bundle).holds
    assert export(bundle, "android", tmp_path / "app")
    assert Recipe.model_validate(read_json(bundle / "manifest.json")["recipe"]).train.epochs == 2
    key = torch.load(stored / "checkpoint.pt", weights_only=True)["key"]
    assert Checkpoint(stored / "checkpoint.pt", key).load()["epochs"] == 4
