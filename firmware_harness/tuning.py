"""`moelite tune`: move a bundle along its curve of accuracy against cost, with no training."""

import hashlib
from pathlib import Path
from typing import Any

import numpy as np

from moelite.firmware_harness import files
from moelite.firmware_harness.evaluation import evaluate
from moelite.firmware_harness.flatbuffer import with_constants
from moelite.firmware_harness.parity import Parity, read_npz
from moelite.firmware_harness.probe import run_all
from moelite.firmware_harness.report import files_digest, read_report, write_report
from moelite.firmware_harness.routing import routing_constants
from moelite.firmware_harness.runner import BundleError, Model, inside, read_intact, read_manifest, read_networks
from moelite.firmware_harness.thresholds import Dial
from moelite.firmware_harness.units import Amount, parse_macs


def tune(bundle: str | Path, max_macs: Amount | None = None, min_accuracy: float | None = None) -> dict[str, Any]:
    """Refit the routing rule to a mean cost, or to a validation accuracy in percent. Returns the new report."""
    folder, limit = Path(bundle), parse_macs(max_macs)
    if (limit is None) == (min_accuracy is None):
        raise BundleError("Give one of --max-macs and --min-accuracy.")
    if min_accuracy is not None and not 1 < min_accuracy <= 100:
        raise BundleError(f"--min-accuracy is in percent, such as 97, not {min_accuracy:g}.")
    manifest, report = read_manifest(folder), read_report(folder)
    parts = read_networks(folder, manifest)
    stored = read_npz(inside(folder, files.VALIDATION))
    if not {"labels", *map(str, range(len(parts)))} <= stored.keys():
        raise BundleError(f"{folder / files.VALIDATION} is not this bundle's.")
    outputs, labels = [stored[str(place)] for place in range(len(parts))], stored["labels"]

    manifest["routing"]["early_stop"] = True  # a plain top-k bundle has no other way to trade
    dial = Dial(manifest, outputs, labels)
    choice = dial.within(limit) if limit else dial.reaching(min_accuracy or 0)
    manifest["routing"] |= {"order": choice.order, "thresholds": choice.thresholds}
    manifest["budget"]["max_macs"] = limit
    single_file = with_constants(read_intact(folder, manifest, files.SINGLE_FILE), routing_constants(manifest))
    manifest["sha256"][files.SINGLE_FILE] = hashlib.sha256(single_file).hexdigest()

    real = None
    if (folder / files.PARITY).exists():
        parity = Parity.read(folder / files.PARITY, len(parts))
        outputs = [run_all(Model(content), parity.inputs)[0] for content in parts.values()]
        real, labels = [file.real[0] for file in parity.files], np.asarray(parity.labels)
    report |= evaluate(manifest, outputs, real, labels, dial) | {
        "validation_accuracy": choice.accuracy,
        "budget": manifest["budget"],
        "files_digest": files_digest(parts | {files.SINGLE_FILE: single_file}),
    }
    files.write_whole({folder / files.SINGLE_FILE: single_file, folder / files.MANIFEST: files.to_json(manifest)})
    write_report(folder, report)
    return report
