"""Write a bundle's files from quantised networks."""

import hashlib
import math
from collections.abc import Sequence
from importlib import metadata
from pathlib import Path
from typing import Any

import numpy as np

from moelite.converters.routed import write_routed
from moelite.firmware_harness import files
from moelite.firmware_harness.evaluation import evaluate, score
from moelite.firmware_harness.images import RESIZE
from moelite.firmware_harness.outputs import Outputs, to_stored
from moelite.firmware_harness.parity import Parity, most_inputs, spread
from moelite.firmware_harness.report import write_report
from moelite.firmware_harness.routing import mixing_weights, routing_constants
from moelite.firmware_harness.runner import NEVER, networks
from moelite.firmware_harness.thresholds import Dial
from moelite.pipeline.job import Job
from moelite.pipeline.records import Network, Tested, parity_inputs

LIBRARIES = ("moelite", "torch", "torch-pruning", "ai-edge-litert", "numpy")
# Each is the oldest format that can hold it, so that older installations on devices go on reading it.
GATED_FORMAT, ALONE_FORMAT = 1, 2
# The simulator and the reference kernels are slow, so large networks get fewer parity images.
MOST_PARITY_MACS, FEWEST_PARITY_IMAGES = 5e10, 16


def _entry(network: Network, file: str) -> dict[str, Any]:
    return {"name": network.name, "file": file, "macs": network.quantised.macs}


def _manifest(version: int, first: Network, job: Job) -> dict[str, Any]:
    channels, height, width = job.data.shape
    nameless = [e.model_copy(update={"weights": e.weights and Path(e.weights).name}) for e in job.recipe.experts]
    return {
        "format_version": version,
        "labels": list(job.data.labels),
        "input": {"height": height, "width": width, "channels": channels, "resize": RESIZE, "value": "pixel - 128"},
        "profile": first.quantised.profile,
        "logit_scale": first.quantised.output_grids[0].scale,
        "recipe": job.recipe.with_experts(nameless).model_dump(mode="json"),  # bundles ship; local paths must not
        "versions": {name: metadata.version(name) for name in LIBRARIES},
        "budget": job.budget,
        "seed": job.run.seed,
    }


def _write(
    folder: Path, manifest: dict[str, Any], models: dict[str, bytes], everyone: Sequence[Network], job: Job
) -> list[Tested]:
    """The files that every bundle has."""
    affordable = max(FEWEST_PARITY_IMAGES, int(MOST_PARITY_MACS / sum(n.quantised.macs for n in everyone)))
    kept = spread(len(job.data.test), min(affordable, most_inputs(math.prod(job.data.shape))))
    tested = [network.tested(job.data, kept) for network in everyone]
    parity = Parity(parity_inputs(job.data, kept), job.data.test.labels.numpy()[kept], [t.expected for t in tested])
    manifest["sha256"] = {name: hashlib.sha256(content).hexdigest() for name, content in models.items()}
    others = {
        files.MANIFEST: files.to_json(manifest),
        files.PARITY: parity.to_bytes(),
        files.RUNNER: files.runner_source(),
    }
    files.write_whole({folder / name: content for name, content in (models | others).items()})
    return tested


def write_alone(folder: Path, network: Network, job: Job) -> None:
    manifest = _manifest(ALONE_FORMAT, network, job)
    manifest |= {"gate": None, "experts": [_entry(network, files.SINGLE_FILE)], "routing": None}
    (tested,) = _write(folder, manifest, {files.SINGLE_FILE: network.content}, [network], job)
    validated = network.run(job.data.validation).argmax(1) == job.data.validation.labels.numpy()
    report: dict[str, Any] = score(job.data.labels, tested.outputs.argmax(1), job.data.test.labels.numpy(), {}) | {
        "split": "test",
        "float_accuracy": tested.description["stages"]["pruned"]["accuracy"],
        "validation_accuracy": 100 * float(np.mean(validated)),
        "mean_macs": network.quantised.macs,
        "bytes": len(network.content),
        "budget": job.budget,
        "input": "int8 = pixel − 128, {1}×{2}×{0}".format(*job.data.shape),
        "experts": {network.name: tested.description},
        "targets": [],
    }
    write_report(folder, report)


def write_bundle(folder: Path, gate: Network, experts: Sequence[Network], job: Job, dense: Network | None) -> None:
    """Fit the routing rule on the validation split, then write everything. The test split is only reported."""
    everyone, data, manifest = [gate, *experts], job.data, _manifest(GATED_FORMAT, gate, job)
    manifest |= {
        "baseline": dense is not None,
        "gate": _entry(gate, files.GATE),
        "experts": [_entry(expert, f"experts/{expert.name}.tflite") for expert in experts],
        "routing": {
            "early_stop": job.recipe.routing.early_stop,
            "thresholds": [NEVER] * job.recipe.top_k,
            "weights": mixing_weights(manifest["logit_scale"]),
        },
    }
    validation = Outputs([network.run(data.validation) for network in everyone], data.validation.labels.numpy())
    dial = Dial(manifest, validation.integers, validation.labels)
    choice = dial.within(job.budget["max_macs"] or math.inf)
    manifest["routing"] |= {"order": choice.order, "thresholds": choice.thresholds}

    parts = {entry["file"]: n.content for entry, n in zip(networks(manifest), everyone, strict=True)}
    by_name = {expert.name: expert.quantised for expert in experts}
    rule = routing_constants(manifest), manifest["routing"]["weights"]
    single_file = write_routed(gate.quantised, by_name, *rule, data.labels)
    tested = _write(folder, manifest, parts | {files.SINGLE_FILE: single_file}, everyone, job)
    test = Outputs([t.outputs for t in tested], data.test.labels.numpy(), [t.real for t in tested])
    (folder / files.VALIDATION).write_bytes(to_stored(validation, test))

    report = evaluate(manifest, test, dial)
    report |= {
        "validation_accuracy": choice.accuracy,
        "bytes": sum(map(len, parts.values())),
        "budget": job.budget,
        "gate": tested[0].description,
        "experts": {expert.name: t.description for expert, t in zip(experts, tested[1:], strict=True)},
        "targets": [],
    }
    if dense:
        write_alone(folder / files.BASELINE, dense, job)
        checked = job.checked(folder / files.BASELINE)
        latency = checked.targets[0]["latency_us"][files.SINGLE_FILE]["median"]
        report["baseline"] = checked.report["experts"][dense.name]["stages"]["int8"] | {"latency_us": latency}
    write_report(folder, report)
