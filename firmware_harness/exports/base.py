"""What the exports share: the bundle's files, and the vectors of their self-tests."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from moelite.firmware_harness.files import PARITY, SINGLE_FILE
from moelite.firmware_harness.parity import Parity
from moelite.firmware_harness.routing import Paths
from moelite.firmware_harness.runner import read_intact, read_manifest, read_networks, to_pixels

VECTORS_PER_ROUTE = 2
NO_VECTORS = f"The bundle has no {PARITY}, so there is no self-test."
VECTORS_ARE_YOURS = "The self-test holds a few of your test images; leave it out of what you ship."


@dataclass(frozen=True)
class Export:
    files: dict[str, bytes]
    notes: list[str]
    outdated: list[str] = field(default_factory=list)  # files of ours that must not outlive an earlier export


@dataclass(frozen=True)
class Vectors:
    pixels: np.ndarray
    scores: np.ndarray
    runs: np.ndarray


@dataclass(frozen=True)
class Source:
    manifest: dict[str, Any]
    parts: dict[str, bytes]
    single_file: bytes
    parity: Parity | None

    @classmethod
    def read(cls, folder: Path) -> "Source":
        manifest = read_manifest(folder)
        parts = read_networks(folder, manifest)
        parity = Parity.read(folder / PARITY, len(parts)) if (folder / PARITY).exists() else None
        return cls(manifest, parts, read_intact(folder, manifest, SINGLE_FILE), parity)

    def vectors(self, kernels: str) -> Vectors | None:
        """PyTorch's answers for a few images on each route: those whose margins are furthest from the thresholds."""
        if self.parity is None:
            return None
        routing = self.manifest["routing"]
        outputs = [file.on(kernels)[0] for file in self.parity.files]
        if routing is None:
            pixels = to_pixels(self.parity.inputs[:VECTORS_PER_ROUTE])
            return Vectors(pixels, outputs[0][:VECTORS_PER_ROUTE], np.ones((len(pixels), 1), int))
        paths = Paths.of(self.manifest, outputs, routing["order"], len(routing["thresholds"]))
        routed = paths.stopped(routing["thresholds"])
        final = np.diff(np.sort(routed.scores.astype(int))[:, -2:])
        clearest = np.argsort(-np.hstack([abs(paths.margins - routing["thresholds"]), final]).min(1), kind="stable")
        routes = routed.experts[clearest]
        rows = np.concatenate([clearest[(routes == r).all(1)][:VECTORS_PER_ROUTE] for r in np.unique(routes, axis=0)])
        return Vectors(to_pixels(self.parity.inputs[rows]), routed.scores[rows], routed.runs(self.manifest)[rows])

    def facts(self) -> dict[str, Any]:
        """What every template needs."""
        manifest = self.manifest
        return {
            **{key: manifest["input"][key] for key in ("height", "width", "channels")},
            "labels": manifest["labels"],
            "gated": bool(manifest["gate"]),
            "experts": sorted(expert["name"] for expert in manifest["experts"]),
            "logit_scale": f"{manifest['logit_scale']:.9e}f",
        }
