"""The routing rule on stored outputs, for all images at once. The runner's answers are held against these."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from moelite.firmware_harness.runner import SCORE_FLOORS


def mixing_weights(logit_scale: float) -> list[int]:
    """exp(−gap) in 127ths, for each gap between an expert's score and the best."""
    return [int(weight) for weight in np.round(127 * np.exp(-logit_scale * np.arange(256)))]


@dataclass(frozen=True)
class Paths:
    """What each image would get by stopping after 0, 1, ... k experts."""

    scores: np.ndarray  # images × steps × classes
    macs: np.ndarray  # images × steps
    order: np.ndarray  # images × k

    @classmethod
    def of(cls, manifest: dict[str, Any], outputs: Sequence[np.ndarray], order: str, top_k: int) -> "Paths":
        """From the int8 outputs of the gate, and then of each expert."""
        logits = np.stack(outputs[1:], 1).astype(np.int32)
        own, scores = np.split(outputs[0].astype(np.int32), [logits.shape[2]], axis=1)
        scores = np.maximum(scores, SCORE_FLOORS[order])
        chosen = np.argsort(-scores, axis=1, kind="stable")[:, :top_k]
        gaps = scores.max(1, keepdims=True) - np.take_along_axis(scores, chosen, 1)
        weights = np.array(manifest["routing"]["weights"], np.int32)[gaps][..., None]
        sums, totals = (weights * np.take_along_axis(logits, chosen[..., None], 1)).cumsum(1), weights.cumsum(1)
        costs = np.array([expert["macs"] for expert in manifest["experts"]])[chosen]
        macs = manifest["gate"]["macs"] + np.pad(costs.cumsum(1), ((0, 0), (1, 0)))
        return cls(np.concatenate([own[:, None], (sums + totals // 2) // totals], 1), macs, chosen)

    @property
    def margins(self) -> np.ndarray:
        """Images × k: the margin that each step's threshold is held against."""
        top = np.partition(self.scores[:, :-1], -2, axis=2)
        return np.asarray(top[..., -1] - top[..., -2])

    def stopped(self, thresholds: Sequence[int]) -> "Routed":
        steps = np.cumprod(self.margins <= np.array(thresholds), axis=1)
        rows, stop = np.arange(len(steps)), steps.sum(1)
        return Routed(self.scores[rows, stop].astype(np.int8), np.where(steps, self.order, -1), self.macs[rows, stop])


@dataclass(frozen=True)
class Routed:
    scores: np.ndarray
    experts: np.ndarray  # images × k: the index of the expert run at each step, or −1
    macs: np.ndarray

    def runs(self, manifest: dict[str, Any]) -> np.ndarray:
        """Images × experts, in order of name: how often each ran. The single file's second output."""
        by_name = np.argsort([expert["name"] for expert in manifest["experts"]])
        return np.asarray((self.experts[:, :, None] == by_name).sum(1))

    def accuracy(self, labels: np.ndarray) -> float:
        return 100 * float(np.mean(self.scores.argmax(1) == labels))


def route(manifest: dict[str, Any], outputs: Sequence[np.ndarray]) -> Routed:
    routing = manifest["routing"]
    return Paths.of(manifest, outputs, routing["order"], len(routing["thresholds"])).stopped(routing["thresholds"])


def routing_constants(manifest: dict[str, Any]) -> dict[str, list[int]]:
    """The rule's numbers, by their names in the single file. After the last expert, any margin will do."""
    routing = manifest["routing"]
    first, *later = routing["thresholds"]
    return {"gate_threshold": [first], "score_floor": [SCORE_FLOORS[routing["order"]]], "thresholds": [*later, -1]}
