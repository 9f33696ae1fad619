import shutil
from dataclasses import replace

import numpy as np
import pytest
from bundles import LABELS, THREE_EXPERTS, assert_refused, models, moelite, read_json

from moelite.firmware_harness import Bundle, summary
from moelite.firmware_harness.flatbuffer import float_tensors
from moelite.firmware_harness.runner import Model
from moelite.pipeline import BuildError, Routing, build, load_recipe
from moelite.pipeline.data import Split
from moelite.pipeline.workspace import open_workspace

TINY = load_recipe("tiny")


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


def test_the_comparisons_are_those_of_the_files(built, tinted, test_images):
    report, bundle, labels = read_json(built / "report.json"), Bundle.load(built), np.load(tinted)["test_labels"]
    rows, macs = summary.comparisons(report), {expert["name"]: expert["macs"] for expert in bundle.manifest["experts"]}
    for name in ("plain top-1", "plain top-3", "fixed cascade"):
        manifest = bundle.manifest | {"routing": bundle.manifest["routing"] | rows[name]["rule"]}
        result = Bundle(manifest, {file: Model(content) for file, content in models(built).items()}).predict(
            test_images
        )
        spent = np.mean([sum(map(macs.get, ran)) for ran in result.experts])
        assert all(result.experts) and rows[name]["accuracy"] == pytest.approx(100 * np.mean(result.labels == labels))
        assert rows[name]["macs"] == pytest.approx(spent + manifest["gate"]["macs"] * (name != "fixed cascade"))
    assert rows["all experts"]["worst_macs"] == sum(macs.values()) and rows["this bundle"]["bytes"] == report["bytes"]
    assert rows["large alone"]["bytes"] == len(models(built)["experts/large.tflite"])


def test_the_report_says_when_one_model_would_serve_better(built):
    report = read_json(built / "report.json") | {"accuracy": 99.9}
    dense = {"accuracy": 99.9, "macs": report["mean_macs"], "bytes": 1, "latency_us": 1}
    assert summary.advice(report) is None
    assert summary.advice(report | {"baseline": dense | {"macs": 2 * report["mean_macs"]}}) is None
    assert "the dense baseline does as well" in summary.advice(report | {"baseline": dense})
    assert "gate alone does as well" in summary.advice(
        report | {"accuracy": 0, "mean_macs": report["curve"][0]["macs"]}
    )


def test_a_baseline_is_a_model_of_its_own_and_goes_with_its_bundle(digits, tmp_path):
    report = build(digits, tmp_path, TINY, max_macs="60k", baseline=True, quiet=True).report
    answers = Bundle.load(tmp_path / "baseline").predict(digits.test.images.numpy()).labels
    assert report["baseline"]["accuracy"] == pytest.approx(100 * np.mean(answers == digits.test.labels.numpy()))
    assert (
        45_000 < report["baseline"]["macs"] < 66_000 and "the dense baseline" in (tmp_path / "report.html").read_text()
    )
    assert "baseline" not in build(digits, tmp_path, TINY, max_macs="60k", quiet=True).report
    (tmp_path / "baseline").mkdir()
    with pytest.raises(BuildError, match="would be overwritten"):
        build(digits, tmp_path, TINY, baseline=True, quiet=True)


def test_experts_grow_on_easy_data(digits, tmp_path):
    sizes = [
        {
            name: e["stages"]["pruned"]["macs"]
            for name, e in build(digits, tmp_path, r, quiet=True).report["experts"].items()
        }
        for r in (TINY, TINY.model_copy(update={"growth": 2.0}))
    ]
    assert all(1.5 < sizes[1][name] / sizes[0][name] < 2.6 for name in ("small", "large"))


@pytest.mark.slow
def test_the_published_recipe_divides_each_backbones_macs(digits, tmp_path):
    paper = load_recipe("paper")
    brief = {name: getattr(paper, name).model_copy(update={"epochs": 0.25}) for name in ("train", "prune", "retrain")}
    result = build(digits, tmp_path, paper.model_copy(update=brief), quiet=True)
    ratios = [e["stages"]["float"]["macs"] / e["stages"]["int8"]["macs"] for e in result.report["experts"].values()]
    assert result.holds and len(ratios) == 4 and min(ratios) >= 10.5
    assert {len(ran) for ran in Bundle.load(tmp_path).predict(digits.test.images.numpy()).experts} == {2}
