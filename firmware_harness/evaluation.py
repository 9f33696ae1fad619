"""A bundle's accuracy and cost on its test split, and what its routing buys."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from moelite.firmware_harness.routing import Paths, Routed, route
from moelite.firmware_harness.runner import NEVER
from moelite.firmware_harness.thresholds import Dial

CURVE_POINTS = 16
MOST_CLASSES_IN_MATRIX = 100


def _point(routed: Routed, labels: np.ndarray) -> dict[str, float]:
    return {"accuracy": routed.accuracy(labels), "macs": float(routed.macs.mean())}


def _alternatives(manifest: dict[str, Any], outputs: Sequence[np.ndarray], labels: np.ndarray) -> dict[str, Any]:
    """The other ways to use the same files."""
    experts, classes = manifest["experts"], len(manifest["labels"])

    def alone(logits: np.ndarray, macs: int) -> dict[str, float]:
        return {"accuracy": 100 * float(np.mean(logits[:, :classes].argmax(1) == labels)), "macs": macs}

    found = {"gate alone": alone(outputs[0], manifest["gate"]["macs"])}
    found |= {f"{e['name']} alone": alone(logits, e["macs"]) for e, logits in zip(experts, outputs[1:], strict=True)}
    found["all experts"] = alone(np.sum(outputs[1:], 0), sum(expert["macs"] for expert in experts))
    found["plain top-1"] = _point(Paths.of(manifest, outputs, "gate", 1).stopped([NEVER]), labels)
    return found


def _curve(
    manifest: dict[str, Any], outputs: Sequence[np.ndarray], labels: np.ndarray, dial: Dial
) -> list[dict[str, float]]:
    choices = [
        dial.within(budget)
        for budget in np.geomspace(dial.least_macs + 1, dial.within(math.inf).macs * 1.5, CURVE_POINTS)
    ]
    rules = dict.fromkeys((choice.order, tuple(choice.thresholds)) for choice in choices)
    paths = {
        order: Paths.of(manifest, outputs, order, len(choices[0].thresholds)) for order in {order for order, _ in rules}
    }
    return sorted(
        (_point(paths[order].stopped(thresholds), labels) for order, thresholds in rules), key=lambda p: p["macs"]
    )


def evaluate(
    manifest: dict[str, Any],
    outputs: Sequence[np.ndarray],
    real: Sequence[np.ndarray] | None,
    labels: np.ndarray,
    dial: Dial,
) -> dict[str, Any]:
    """From the runtime's outputs of the gate and each expert, and the float models' in steps of the same grid.

    Only the test split has float outputs: without them, the figures are marked as the validation split's.
    """
    routed, names = route(manifest, outputs), [expert["name"] for expert in manifest["experts"]]
    answers, classes = routed.scores.argmax(1), len(manifest["labels"])
    ran = (routed.experts[:, :, None] == np.arange(len(names))).any(1)
    per_class = [
        {
            "label": label,
            "images": int(rows.sum()),
            "accuracy": 100 * float(np.mean(answers[rows] == index)),
            "use": dict(zip(names, ran[rows].mean(0).tolist(), strict=True)),
        }
        for index, label in enumerate(manifest["labels"])
        if (rows := labels == index).any()
    ]
    confusion = None
    if classes <= MOST_CLASSES_IN_MATRIX:
        confusion = np.bincount(labels * classes + answers, minlength=classes**2).reshape(classes, -1).tolist()
    dearest = sorted(expert["macs"] for expert in manifest["experts"])[-routed.experts.shape[1] :]
    return {
        "split": "test" if real else "validation",
        "images": len(labels),
        "labels": manifest["labels"],
        "accuracy": routed.accuracy(labels),
        "balanced_accuracy": float(np.mean([row["accuracy"] for row in per_class])),
        "float_accuracy": route(manifest, [y.round().clip(-128, 127) for y in real]).accuracy(labels) if real else None,
        "mean_macs": float(routed.macs.mean()),
        "worst_macs": manifest["gate"]["macs"] + sum(dearest),
        "gate_answers": float(np.mean(~ran.any(1))),
        "use": dict(zip(names, ran.mean(0).tolist(), strict=True)),
        "per_class": per_class,
        "confusion": confusion,
        "alternatives": _alternatives(manifest, outputs, labels),
        "curve": _curve(manifest, outputs, labels, dial),
    }
