"""Fit the routing rule on validation outputs: the experts' order, and each step's threshold."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from moelite.firmware_harness.routing import Paths
from moelite.firmware_harness.runner import NEVER, BundleError, softmax

MOST_COMBINATIONS = 200_000
MOST_LEVELS = 96
# Kept below a MAC budget, as other images route a little differently: 2.5 for the gap between two like samples.
STANDARD_ERRORS = 2.5 * 2**0.5
# Few images are in dispute, so merit counted from their labels alone is mostly noise. It is steadied by what all the
# experts together believe, and by how near the probabilities come, which also moves where no answer does.
LABEL_SHARE, NEARNESS_WEIGHT = 0.25, 0.25
PRICE = 0.001  # in merit, of running the dearest path on every image


@dataclass(frozen=True)
class Choice:
    order: str
    thresholds: list[int]
    accuracy: float
    macs: float
    merit: float


class Table:
    """Accuracy, merit and cost under every combination of thresholds, for one order of the experts."""

    def __init__(
        self, manifest: dict[str, Any], outputs: Sequence[np.ndarray], labels: np.ndarray, order: str, early_stop: bool
    ) -> None:
        routing, scale = manifest["routing"], manifest["logit_scale"]
        paths = Paths.of(manifest, outputs, order, len(routing["thresholds"]))
        self.order, margins = order, paths.margins
        count = min(MOST_LEVELS, int(MOST_COMBINATIONS ** (1 / margins.shape[1])))
        shares = np.linspace(0, 1, count - 2) ** 2  # finer where few images go on
        self.levels = [
            np.unique([-1, *np.quantile(step, shares, method="lower"), NEVER] if early_stop else [NEVER])
            for step in margins.T
        ]
        self._bins = [np.searchsorted(levels, step) for levels, step in zip(self.levels, margins.T, strict=True)]
        answers = paths.scores.argmax(2)
        self.accuracy = 100 * self._mean(answers == labels[:, None])
        self.macs = self._mean(paths.macs)
        variance = np.maximum(self._mean(paths.macs.astype(float) ** 2) - self.macs**2, 0)
        self.safe_macs = self.macs + STANDARD_ERRORS * np.sqrt(variance / len(labels))
        truth = (1 - LABEL_SHARE) * softmax(np.mean(outputs[1:], 0) * scale)
        truth[np.arange(len(labels)), labels] += LABEL_SHARE
        distance = ((softmax(paths.scores * scale) - truth[:, None]) ** 2).sum(2)
        merit = np.take_along_axis(truth, answers, 1) - NEARNESS_WEIGHT * distance
        self.merit = self._mean(merit - PRICE * paths.macs / paths.macs.max())

    def _mean(self, per_step: np.ndarray) -> np.ndarray:
        """An image reaches a step if each margin so far is within its threshold: a cumulative histogram."""
        values, sizes = per_step.astype(float), [len(levels) for levels in self.levels]
        total = np.full(sizes, values[:, 0].sum())
        for step in range(1, len(sizes) + 1):
            gains = np.zeros(sizes[:step])
            np.add.at(gains, tuple(self._bins[:step]), values[:, step] - values[:, step - 1])
            for axis in range(step):
                gains = gains.cumsum(axis)
            total += gains.reshape(gains.shape + (1,) * (len(sizes) - step))
        return total / len(values)

    def best(self, allowed: np.ndarray, value: np.ndarray) -> Choice | None:
        if not allowed.any():
            return None
        at = np.unravel_index(np.argmax(np.where(allowed, value, -np.inf)), value.shape)
        thresholds = [int(levels[index]) for levels, index in zip(self.levels, at, strict=True)]
        return Choice(self.order, thresholds, float(self.accuracy[at]), float(self.macs[at]), float(self.merit[at]))


class Dial:
    """The trade between cost and accuracy that stored outputs allow: the gate's first, then each expert's."""

    def __init__(self, manifest: dict[str, Any], outputs: Sequence[np.ndarray], labels: np.ndarray) -> None:
        # The cheap-first order stands first, so the gate's must beat it. Plain top-k has no use for a fixed one.
        early_stop, self._gate_macs = manifest["routing"]["early_stop"], manifest["gate"]["macs"]
        self._fixed = Table(manifest, outputs, labels, "fixed", early_stop=True)
        self.tables = [*([self._fixed] if early_stop else []), Table(manifest, outputs, labels, "gate", early_stop)]

    @property
    def least_macs(self) -> float:
        return min(float(table.safe_macs.min()) for table in self.tables)

    def within(self, max_macs: float) -> Choice:
        """The most accurate rule within a mean cost."""
        found = [c for table in self.tables if (c := table.best(table.safe_macs <= max_macs, table.merit))]
        if not found:
            raise BundleError(f"This bundle cannot run on fewer than {self.least_macs:,.0f} MACs per image.")
        return max(found, key=lambda choice: choice.merit)

    def cascade(self, max_macs: float) -> Choice:
        """The most accurate rule for the experts alone, from the cheapest, within a cost if they can meet it."""
        macs = np.full(self._fixed.macs.shape, np.inf)
        macs[-1] = self._fixed.safe_macs[-1] - self._gate_macs  # at its last level the gate never answers
        found = self._fixed.best(np.isfinite(macs) & ((macs <= max_macs) | (macs.min() > max_macs)), self._fixed.merit)
        assert found is not None
        return found

    def reaching(self, min_accuracy: float) -> Choice:
        """The cheapest rule with this validation accuracy, in percent."""
        found = [c for table in self.tables if (c := table.best(table.accuracy >= min_accuracy - 1e-9, -table.macs))]
        if not found:
            best = max(float(table.accuracy.max()) for table in self.tables)
            raise BundleError(f"This bundle reaches at most {best:.2f}% on its validation images.")
        return min(found, key=lambda choice: choice.macs)
