"""The targets on this machine."""

import json
import subprocess
import sys

import pytest
from bundles import assert_refused, moelite, read_json, replace_file, set_rule, spoil, spoiled

from moelite.firmware_harness import check


def test_one_changed_weight_exits_1(bundle):
    assert moelite("check", bundle).returncode == 0
    file = bundle / "experts" / "small.tflite"
    file.write_bytes(spoiled(file.read_bytes(), 0))
    done = moelite("check", bundle)
    assert done.returncode == 1 and "SHA-256" in done.stdout and "outputs differ from PyTorch's" in done.stdout


@pytest.mark.parametrize(
    ("target", "kernels", "exact"),
    [
        ("host", None, {"xnnpack": True, "reference": True}),
        ("host", "optimised", {"optimised": False}),
        ("tflm", None, {"tflm": True}),
        ("tflite-runtime", None, {"optimised": False, "tflite-runtime": True}),
    ],
)
def test_good_passes_and_spoiled_fails(bundle, environment, target, kernels, exact):
    if target == "tflite-runtime":
        environment(target)
    result = check(bundle, target, kernels, threads=2)
    assert result.exit_code == 0
    assert {name: verdict["exact"] for name, verdict in result.targets[0]["kernels"].items()} == exact
    set_rule(bundle, "fixed", [-1, -1, -1])  # an expert is checked even if it is never chosen
    spoil(bundle, share=0.05)
    (entry,) = check(bundle, target, kernels).targets
    assert entry["parity"] is False and all(fault.startswith("experts/large.tflite") for fault in entry["faults"])
    assert len(entry["faults"]) == len(exact)


def test_the_single_file_and_the_rule_are_checked(bundle):
    good = (bundle / "model.tflite").read_bytes()
    set_rule(bundle, "gate", [255, 255, 255])
    spoil(bundle, "model.tflite")
    assert "model.tflite does not give" in check(bundle).targets[0]["faults"][0]
    replace_file(bundle, "model.tflite", good)  # now its thresholds are not the manifest's
    assert check(bundle).exit_code == 1


def test_latency_and_arena(bundle):
    host, micro = check(bundle, ["host", "tflm"]).targets
    assert set(host["latency_us"]) == {*read_json(bundle / "manifest.json")["sha256"], "routed"}
    assert all(0 < times["median"] <= times["p90"] <= times["p99"] for times in host["latency_us"].values())
    assert (host["kind"], micro["kind"], micro["latency_us"]) == ("measured", "emulated", {})
    load = "import sys, tflite_micro as m; m.runtime.Interpreter.from_file(sys.argv[1], arena_size=int(sys.argv[2]))"
    arena = micro["files"]["model.tflite"]["arena_bytes"]
    tries = [
        subprocess.run([sys.executable, "-c", load, bundle / "model.tflite", str(size)]) for size in (arena, arena - 16)
    ]
    assert [done.returncode == 0 for done in tries] == [True, False]


def test_vela_estimates_and_claims_no_parity(bundle):
    result = check(bundle, ["ethos-u55-128", "ethos-u99-1"])
    (entry,) = result.targets
    assert (entry["kind"], entry["parity"], len(entry["files"])) == ("estimated", None, 4)
    assert all(f["cycles"] > 0 < f["sram_bytes"] and f["cpu_operators"] == 0 for f in entry["files"].values())
    assert result.exit_code == 2 and "ethos-u99-1: Vela failed" in result.errors[0]


def test_what_cannot_be_checked_exits_2(bundle, tmp_path, monkeypatch):
    monkeypatch.setenv("MOELITE_HOME", str(tmp_path / "empty"))
    assert_refused(moelite("check", bundle, "--target", "tflite-runtime"), "Run `moelite setup tflite-runtime`")
    assert_refused(moelite("check", bundle, "--target", "phone"), "The targets are: host")
    assert_refused(moelite("check", bundle, "--target", "tflm", "--timeout", 0.01), "Raise --timeout")
    assert_refused(moelite("check", tmp_path), "not a bundle")
    (bundle / "report.json").write_text(json.dumps({"targets": [], "accuracy": 1}))
    assert_refused(moelite("check", bundle), "report.json is damaged")
    (bundle / "parity.npz").unlink()
    assert_refused(moelite("check", bundle), "parity.npz is missing")
    (bundle / "gate.tflite").write_bytes((bundle / "gate.tflite").read_bytes()[:900])
    assert_refused(moelite("check", bundle), "gate.tflite is not a whole")
