"""Write a bundle's files from a quantised gate and experts."""

import hashlib
import math
from collections.abc import Sequence
from importlib import metadata
from pathlib import Path
from typing import Any

from moelite.converters.routed import write_routed
from moelite.firmware_harness import files
from moelite.firmware_harness.evaluation import evaluate
from moelite.firmware_harness.images import RESIZE
from moelite.firmware_harness.parity import Parity, to_npz
from moelite.firmware_harness.report import write_report
from moelite.firmware_harness.routing import mixing_weights, routing_constants
from moelite.firmware_harness.runner import FORMAT_VERSION, NEVER, to_int8
from moelite.firmware_harness.thresholds import Dial
from moelite.pipeline.data import Dataset
from moelite.pipeline.recipe import Recipe
from moelite.pipeline.records import Network
from moelite.pipeline.sizing import Budget

LIBRARIES = ("moelite", "torch", "torch-pruning", "ai-edge-litert", "numpy")


def _manifest(gate: Network, experts: Sequence[Network], data: Dataset, recipe: Recipe) -> dict[str, Any]:
    channels, height, width = data.shape
    scale = gate.quantised.output_grids[0].scale
    return {
        "format_version": FORMAT_VERSION,
        "labels": list(data.labels),
        "input": {"height": height, "width": width, "channels": channels, "resize": RESIZE, "value": "pixel - 128"},
        "profile": gate.quantised.profile,
        "logit_scale": scale,
        "gate": {"name": gate.name, "file": files.GATE, "macs": gate.quantised.macs},
        "experts": [{"name": e.name, "file": f"experts/{e.name}.tflite", "macs": e.quantised.macs} for e in experts],
        "routing": {
            "early_stop": recipe.routing.early_stop,
            "thresholds": [NEVER] * recipe.top_k,
            "weights": mixing_weights(scale),
        },
        "recipe": recipe.model_dump(mode="json"),
        "versions": {name: metadata.version(name) for name in LIBRARIES},
    }


def write_bundle(
    folder: Path,
    gate: Network,
    experts: Sequence[Network],
    data: Dataset,
    recipe: Recipe,
    budget: Budget,
    seed: int,
) -> None:
    """Fit the routing rule on the validation split, then write everything. The test split is only reported."""
    everyone = [gate, *experts]
    manifest = _manifest(gate, experts, data, recipe)
    manifest.update(budget=budget, seed=seed)
    validation = [network.run(data.validation.images) for network in everyone]
    dial = Dial(manifest, validation, data.validation.labels.numpy())
    choice = dial.within(budget["max_macs"] or math.inf)
    manifest["routing"] |= {"order": choice.order, "thresholds": choice.thresholds}

    models = {entry["file"]: n.content for entry, n in zip(files.networks(manifest), everyone, strict=True)}
    size = sum(map(len, models.values()))
    by_name = {expert.name: expert.quantised for expert in experts}
    rule = routing_constants(manifest), manifest["routing"]["weights"]
    models[files.SINGLE_FILE] = write_routed(gate.quantised, by_name, *rule, data.labels)
    manifest["sha256"] = {name: hashlib.sha256(content).hexdigest() for name, content in models.items()}

    labels, tested = data.test.labels.numpy(), [network.run(data.test.images) for network in everyone]
    expected = [network.expected(data.test.images) for network in everyone]
    stored = {str(place): outputs for place, outputs in enumerate(validation)}
    contents = models | {
        files.MANIFEST: files.to_json(manifest),
        files.PARITY: Parity(to_int8(data.test.images.numpy()), labels, expected).to_bytes(),
        files.VALIDATION: to_npz(stored | {"labels": data.validation.labels.numpy()}),
        files.RUNNER: files.runner_source(),
    }
    (folder / "experts").mkdir()
    for name, content in contents.items():
        (folder / name).write_bytes(content)

    described = {n.name: n.describe(data, outputs) for n, outputs in zip(everyone, tested, strict=True)}
    report = evaluate(manifest, tested, [file.real[0] for file in expected], labels, dial) | {
        "validation_accuracy": choice.accuracy,
        "bytes": size,
        "budget": budget,
        "gate": described.pop(gate.name),
        "experts": described,
        "targets": [],
    }
    write_report(folder, report)
