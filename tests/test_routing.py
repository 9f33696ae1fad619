"""PyTorch's outputs, the runner and the single file follow one rule."""

import io
import itertools
import zipfile

import numpy as np
import pytest
from bundles import LABELS, read_json, set_rule
from converting import KERNELS, run

from moelite.firmware_harness import Bundle
from moelite.firmware_harness.parity import Parity, read_npz
from moelite.firmware_harness.routing import Paths, mixing_weights, route
from moelite.firmware_harness.runner import Model
from moelite.firmware_harness.thresholds import Dial

RULES = [
    ("gate", [255, 255, 255]),
    ("gate", [255, -1, -1]),
    ("gate", [30, 40, 30]),
    ("fixed", [25, 35, 45]),
    ("gate", [-1, 9, 9]),
]


def test_the_rule_by_hand():
    manifest = {
        "labels": "abc", "logit_scale": 0.1, "input": dict.fromkeys(("height", "width", "channels"), 1),
        "gate": {"file": "gate", "macs": 1},
        "experts": [{"name": name, "file": name, "macs": 10} for name in "xyz"],
        "routing": {"order": "gate", "thresholds": [5, 5, 5], "weights": mixing_weights(0.1)},
    }  # fmt: skip
    outputs = {"gate": [9, 4, 0, 0, 10, 0], "x": [-100, 60, -1], "y": [20, 17, -2], "z": [0, 0, 127]}
    arrays = {name: np.array([values], np.int8) for name, values in outputs.items()}
    # The gate's margin of 5 does not pass 5. y goes first, with weight 127; x ties with z and follows, with 47.
    result = Bundle(manifest, {name: lambda x, y=y: [y] for name, y in arrays.items()}).predict(
        np.zeros((1, 1, 1, 1), np.uint8)
    )
    assert (result.scores.tolist(), result.experts) == ([[-12, 29, -2]], [["y", "x"]])
    routed = route(manifest, list(arrays.values()))
    assert (routed.scores.tolist(), routed.experts.tolist(), routed.macs.tolist()) == (
        [[-12, 29, -2]],
        [[1, 0, -1]],
        [21],
    )


@pytest.mark.parametrize(("order", "thresholds"), RULES)
def test_all_three_agree(bundle, test_images, order, thresholds):
    set_rule(bundle, order, thresholds)
    manifest, parity = read_json(bundle / "manifest.json"), Parity.read(bundle / "parity.npz", 4)
    result = Bundle.load(bundle).predict(test_images)
    for kernels in KERNELS:
        wanted = route(manifest, [file.on(kernels)[0] for file in parity.files])
        scores, runs = run((bundle / "model.tflite").read_bytes(), test_images, kernels, outputs=2)
        assert np.array_equal(scores, wanted.scores) and np.array_equal(runs, wanted.runs(manifest))
        if kernels == "xnnpack":
            assert np.array_equal(scores, result.scores)
            assert runs.tolist() == [
                [ran.count(name) for name in ("large", "middle", "small")] for ran in result.experts
            ]


def test_an_unchosen_expert_is_never_invoked(bundle, test_images):
    set_rule(bundle, "gate", [30, 40, 30])
    loaded, calls = Bundle.load(bundle), []
    for expert, entry in zip(loaded.experts, loaded.manifest["experts"], strict=True):
        invoke = expert.interpreter.invoke
        expert.interpreter.invoke = lambda name=entry["name"], invoke=invoke: (calls.append(name), invoke())
    experts = loaded.predict(test_images).experts
    assert calls == [name for ran in experts for name in ran]
    assert {len(ran) for ran in experts} == {0, 1, 2, 3} and len({ran[0] for ran in experts if ran}) > 1


def test_the_single_file_has_a_signature_and_labels(built, test_images):
    content = (built / "model.tflite").read_bytes()
    outputs = Model(content).interpreter.get_signature_runner()(image=test_images[:1])
    assert np.array_equal(outputs["scores"], Bundle.load(built).predict(test_images[:1]).scores)
    assert outputs["experts"].shape == (1, 3) and b"TFLITE_METADATA" in content
    labels = zipfile.ZipFile(io.BytesIO(content)).read("labels.txt").decode().splitlines()
    assert labels == [*LABELS[:-1], "new line"]


def test_the_threshold_table_equals_brute_force(built):
    manifest, stored = read_json(built / "manifest.json"), read_npz(built / "validation.npz")
    outputs, labels = [stored[str(place)] for place in range(4)], stored["labels"]
    dial = Dial(manifest, outputs, labels)
    for table in dial.tables:
        paths = Paths.of(manifest, outputs, table.order, 3)
        for at in itertools.product(*(range(0, len(levels), 7) for levels in table.levels)):
            routed = paths.stopped([levels[index] for levels, index in zip(table.levels, at, strict=True)])
            assert (table.accuracy[at], table.macs[at]) == pytest.approx((routed.accuracy(labels), routed.macs.mean()))
    assert all(dial.within(budget).macs <= budget for budget in (40e3, 60e3, 100e3))


@pytest.mark.parametrize(("knows", "order"), [(True, "gate"), (False, "fixed")])
def test_the_gates_order_must_beat_cheap_first(knows, order):
    labels, hard = np.arange(400) % 2, np.arange(400) % 8 < 2
    right = 50 * np.eye(2, dtype=int)[labels]
    cheap = np.where(hard[:, None], right[:, ::-1] // (1 if knows else 10), right)
    scores = 20 * np.eye(2, dtype=int)[hard * 1 if knows else np.ones(400, int)]
    manifest = {
        "logit_scale": 0.1, "gate": {"macs": 1}, "experts": [{"macs": 10}, {"macs": 100}],
        "routing": {"early_stop": True, "thresholds": [255, 255], "weights": mixing_weights(0.1)},
    }  # fmt: skip
    choice = Dial(manifest, [np.hstack([0 * right, scores]), cheap, right], labels).within(45)
    assert (choice.order, choice.accuracy) == (order, 100)
