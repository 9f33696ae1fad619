"""What routing buys: the other ways to use a bundle's files, and the costs that its own rule can be tuned to."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from moelite.firmware_harness.routing import Paths
from moelite.firmware_harness.runner import NEVER, networks
from moelite.firmware_harness.thresholds import Dial

CURVE_POINTS = 16

Point = dict[str, Any]  # accuracy, mean and worst MACs, each network's runs per image, and any rule


def _point(
    manifest: dict[str, Any], scores: np.ndarray, labels: np.ndarray, runs: dict[str, float], steps: int
) -> Point:
    macs = {network["name"]: network["macs"] for network in networks(manifest)}
    dearest = sorted(macs[name] for name in runs if name != "gate")[::-1][:steps]
    return {
        "accuracy": 100 * float(np.mean(scores[:, : len(manifest["labels"])].argmax(1) == labels)),
        "macs": sum(macs[name] * share for name, share in runs.items()),
        "worst_macs": macs["gate"] * ("gate" in runs) + sum(dearest),
        "runs": runs,
    }


def _routed(
    manifest: dict[str, Any],
    outputs: Sequence[np.ndarray],
    labels: np.ndarray,
    order: str,
    thresholds: Sequence[int],
    gated: bool = True,
) -> Point:
    routed = Paths.of(manifest, outputs, order, len(thresholds)).stopped(thresholds)
    runs = {"gate": 1.0} if gated else {}
    runs |= {e["name"]: float((routed.experts == at).sum(1).mean()) for at, e in enumerate(manifest["experts"])}
    rule = {"order": order, "thresholds": list(thresholds)}
    return _point(manifest, routed.scores, labels, runs, len(thresholds)) | {"rule": rule}


def alternatives(
    manifest: dict[str, Any], outputs: Sequence[np.ndarray], labels: np.ndarray, dial: Dial
) -> dict[str, Point]:
    names, steps = [network["name"] for network in networks(manifest)], len(manifest["routing"]["thresholds"])
    pairs = zip(names, outputs, strict=True)
    found = {f"{name} alone": _point(manifest, logits, labels, {name: 1.0}, 1) for name, logits in pairs}
    if len(names) > 2:
        everyone = dict.fromkeys(names[1:], 1.0)
        found["all experts"] = _point(manifest, np.sum(outputs[1:], 0), labels, everyone, len(everyone))
    found |= {f"plain top-{k}": _routed(manifest, outputs, labels, "gate", [NEVER] * k) for k in sorted({1, steps})}
    if steps > 1:
        cascade = dial.cascade(manifest["budget"]["max_macs"] or math.inf)
        found["fixed cascade"] = _routed(manifest, outputs, labels, "fixed", cascade.thresholds, gated=False)
    return found


def curve(manifest: dict[str, Any], outputs: Sequence[np.ndarray], labels: np.ndarray, dial: Dial) -> list[Point]:
    budgets = np.geomspace(dial.least_macs + 1, dial.within(math.inf).macs * 1.5, CURVE_POINTS)
    rules = dict.fromkeys((choice.order, tuple(choice.thresholds)) for choice in map(dial.within, budgets))
    return sorted((_routed(manifest, outputs, labels, *rule) for rule in rules), key=lambda point: point["macs"])
