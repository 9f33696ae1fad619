import numpy as np
import pytest
from bundles import assert_refused, moelite, read_json

from moelite.firmware_harness import Bundle, check, summary, tune


def test_a_lower_budget_changes_every_file_together(bundle, test_images):
    before = read_json(bundle / "report.json")
    assert moelite("tune", bundle, "--max-macs", "35k").returncode == 0
    report = read_json(bundle / "report.json")
    assert report["mean_macs"] <= 35_000 < before["mean_macs"]
    assert report["gate_answers"] == np.mean([not ran for ran in Bundle.load(bundle).predict(test_images).experts])
    assert summary.current(report) == [] and "Not checked" in (bundle / "report.html").read_text()
    assert check(bundle, ["host", "tflm"]).holds


def test_tuning_back_restores_the_files(built, bundle):
    tune(bundle, min_accuracy=50)
    assert (bundle / "model.tflite").read_bytes() != (built / "model.tflite").read_bytes()
    tune(bundle, max_macs="90k")
    for name in ("model.tflite", "manifest.json"):
        assert (bundle / name).read_bytes() == (built / name).read_bytes()


def test_without_the_test_images_it_still_reports_the_test_split(bundle, tinted, test_images):
    (bundle / "parity.npz").unlink()
    report = tune(bundle, min_accuracy=90)
    correct = Bundle.load(bundle).predict(test_images).labels == np.load(tinted)["test_labels"]
    assert report["split"] == "test" and report["accuracy"] == pytest.approx(100 * correct.mean())
    assert report["validation_accuracy"] >= 90 and report["mean_macs"] > tune(bundle, min_accuracy=50)["mean_macs"]


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (["--max-macs", "1k"], "fewer than"),
        (["--min-accuracy", 100], "at most"),
        (["--min-accuracy", 0.97], "percent"),
        ([], "Give one"),
    ],
)
def test_the_impossible_changes_nothing(built, bundle, options, words):
    assert_refused(moelite("tune", bundle, *options), words)
    assert (bundle / "manifest.json").read_bytes() == (built / "manifest.json").read_bytes()
