import shutil
from dataclasses import replace

import numpy as np
import pytest
from bundles import LABELS, THREE_EXPERTS, assert_refused, moelite, read_json

from moelite.firmware_harness import Bundle, summary
from moelite.firmware_harness.flatbuffer import float_tensors
from moelite.pipeline import BuildError, Routing, build, load_recipe
from moelite.pipeline.checkpoint import Checkpoint
from moelite.pipeline.data import Split
from moelite.pipeline.workspace import open_workspace

TINY = load_recipe("tiny")


def models(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.glob("[!.]*/*.tflite")} | {
        path.name: path.read_bytes() for path in folder.glob("*.tflite")
    }


def test_the_report_is_of_the_files(built, tinted, test_images):
    report, result = read_json(built / "report.json"), Bundle.load(built).predict(test_images)
    assert report["accuracy"] == pytest.approx(100 * np.mean(result.labels == np.load(tinted)["test_labels"]))
    assert report["accuracy"] > 90 and report["labels"] == LABELS
    macs = {name: expert["stages"]["int8"]["macs"] for name, expert in report["experts"].items()}
    spent = report["gate"]["stages"]["int8"]["macs"] + np.mean(
        [sum(macs[name] for name in ran) for ran in result.experts]
    )
    assert report["mean_macs"] == pytest.approx(spent) and spent <= 90_000
    for name, expert in report["experts"].items():
        stages = expert["stages"]
        assert stages["pruned"]["macs"] < stages["float"]["macs"]
        assert stages["int8"]["bytes"] == (built / "experts" / f"{name}.tflite").stat().st_size


def test_files_are_integer_exact_and_wholly_in_xnnpack(built):
    (host,) = read_json(built / "report.json")["targets"]
    assert host["parity"] and {name: v["exact"] for name, v in host["kernels"].items()} == {
        "xnnpack": True,
        "reference": True,
    }
    assert len(models(built)) == 5
    for name, content in models(built).items():
        assert not float_tensors(content)
        if name != "model.tflite":
            assert (host["files"][name]["partitions"], host["files"][name]["outside"]) == (1, [])


def test_a_build_interrupted_at_every_checkpoint_gives_the_same_files(digits, tmp_path, monkeypatch):
    recipe = TINY.model_copy(
        update={key: getattr(TINY, key).model_copy(update={"epochs": 2}) for key in ("prune", "quantise", "routing")}
    )
    recipe = recipe.model_copy(update={"experts": recipe.experts[1:]})
    build(digits, tmp_path / "whole", recipe, quiet=True)
    save, stops = Checkpoint.save, []

    def save_and_stop(self, state):
        save(self, state)
        if state["epochs"] == 1:
            stops.append(self.path.stem)
            raise KeyboardInterrupt

    monkeypatch.setattr(Checkpoint, "save", save_and_stop)
    for _ in range(7):
        with pytest.raises(KeyboardInterrupt):
            build(digits, tmp_path / "broken", recipe, quiet=True)
    build(digits, tmp_path / "broken", recipe, quiet=True)
    assert len(set(stops)) == 7 and models(tmp_path / "broken") == models(tmp_path / "whole")


def test_the_test_split_chooses_nothing(digits, tmp_path):
    other = replace(digits, test=Split(255 - digits.test.images[:50], digits.test.labels[:50].flip(0)))
    for name, data in (("a", digits), ("b", other)):
        build(data, tmp_path / name, TINY, max_macs="60k", quiet=True)
    assert models(tmp_path / "a") == models(tmp_path / "b")


def test_size_and_ram_budgets_hold(digits, tmp_path):
    result = build(digits, tmp_path, TINY, max_macs="1M", max_size="30kB", max_ram="29kB", profile="mcu", quiet=True)
    assert [fits for _, fits in summary.budget(result.report)] == [True] * 3
    assert 15_000 < sum(len(content) for name, content in models(tmp_path).items() if name != "model.tflite") <= 30_000


def test_plain_top_k_runs_k_experts_within_the_budget(tinted, test_images, tmp_path):
    recipe = THREE_EXPERTS.model_copy(update={"routing": Routing(epochs=1, top_k=2, early_stop=False)})
    result = build(tinted, tmp_path, recipe, max_macs="100k", quiet=True)
    assert result.holds and result.report["worst_macs"] <= 100_000
    assert {len(ran) for ran in Bundle.load(tmp_path).predict(test_images).experts} == {2}


@pytest.mark.parametrize("option", ["max_macs", "max_size", "max_ram"])
def test_an_impossible_budget_is_refused_before_training(digits, tmp_path, option):
    with pytest.raises(BuildError, match=f"--{option.replace('_', '-')} is too small"):
        build(digits, tmp_path / "out", **{option: "1k"})
    assert not (tmp_path / "out").exists()


def test_a_new_bundle_replaces_the_old_but_not_the_users_files(built, digits, tmp_path):
    out = shutil.copytree(built, tmp_path / "out")
    (out / "experts" / "notes.txt").write_text("mine")
    build(digits, out, TINY, quiet=True)
    assert sorted(path.name for path in (out / "experts").iterdir()) == ["large.tflite", "notes.txt", "small.tflite"]


def test_a_foreign_or_busy_folder_is_left_alone(digits, tmp_path):
    (tmp_path / "manifest.json").write_text("{}")
    assert_refused(moelite("build", "digits", "--out", tmp_path), "files that moelite did not write")
    assert [path.name for path in tmp_path.iterdir()] == ["manifest.json"]
    with open_workspace(tmp_path / "out"), pytest.raises(BuildError, match="Another build"):
        build(digits, tmp_path / "out", TINY, quiet=True)


def test_the_command(tmp_path):
    done = moelite("build", "digits", "--out", tmp_path, "--recipe", "tiny", "--seed", 3)
    assert done.returncode == 0 and "exact (xnnpack)" in done.stdout
    assert f"Accuracy {read_json(tmp_path / 'report.json')['accuracy']:.2f}%" in done.stdout
    assert read_json(tmp_path / "manifest.json")["seed"] == 3
