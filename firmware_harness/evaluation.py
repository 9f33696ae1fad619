"""A bundle's accuracy and cost on its test split."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from moelite.firmware_harness.alternatives import alternatives, curve
from moelite.firmware_harness.outputs import Outputs, rounded
from moelite.firmware_harness.routing import route
from moelite.firmware_harness.thresholds import Dial

MOST_CLASSES_IN_MATRIX = 100


def score(
    names: Sequence[str], answers: np.ndarray, labels: np.ndarray, ran: Mapping[str, np.ndarray]
) -> dict[str, Any]:
    """Overall and for each class. `ran` says, for each expert, on which images it ran."""
    per_class: list[dict[str, Any]] = [
        {
            "label": name,
            "images": int(rows.sum()),
            "accuracy": 100 * float(np.mean(answers[rows] == index)),
            "use": {expert: float(images[rows].mean()) for expert, images in ran.items()},
        }
        for index, name in enumerate(names)
        if (rows := labels == index).any()
    ]
    confusion = None
    if (classes := len(names)) <= MOST_CLASSES_IN_MATRIX:
        confusion = np.bincount(labels * classes + answers, minlength=classes**2).reshape(classes, -1).tolist()
    return {
        "images": len(labels),
        "labels": list(names),
        "accuracy": 100 * float(np.mean(answers == labels)),
        "balanced_accuracy": float(np.mean([row["accuracy"] for row in per_class])),
        "use": {expert: float(images.mean()) for expert, images in ran.items()},
        "per_class": per_class,
        "confusion": confusion,
    }


def evaluate(manifest: dict[str, Any], answered: Outputs, dial: Dial) -> dict[str, Any]:
    """Only the test split has float outputs: without them, the figures are marked as the validation split's."""
    outputs, labels, real = answered
    routed = route(manifest, outputs)
    ran = {expert["name"]: (routed.experts == at).any(1) for at, expert in enumerate(manifest["experts"])}
    dearest = sorted(expert["macs"] for expert in manifest["experts"])[-routed.experts.shape[1] :]
    return score(manifest["labels"], routed.scores.argmax(1), labels, ran) | {
        "split": "test" if real else "validation",
        "float_accuracy": route(manifest, rounded(real)).accuracy(labels) if real else None,
        "mean_macs": float(routed.macs.mean()),
        "worst_macs": manifest["gate"]["macs"] + sum(dearest),
        "gate_answers": float(np.mean(routed.experts[:, 0] < 0)),
        "alternatives": alternatives(manifest, outputs, labels, dial),
        "curve": curve(manifest, outputs, labels, dial),
    }
