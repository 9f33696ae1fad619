"""`moelite tune`: move a bundle along its curve of accuracy against cost, with no training."""

import hashlib
from pathlib import Path
from typing import Any

import numpy as np

from moelite.firmware_harness import files
from moelite.firmware_harness.evaluation import evaluate
from moelite.firmware_harness.flatbuffer import with_constants
from moelite.firmware_harness.outputs import Outputs, read_stored
from moelite.firmware_harness.parity import Parity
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
    if not manifest["gate"]:
        raise BundleError(f"{folder} is one model with no routing to tune. Run `moelite compress` with a new budget.")
    parts = read_networks(folder, manifest)
    validation, test = read_stored(inside(folder, files.VALIDATION), len(parts))

    manifest["routing"]["early_stop"] = True  # a plain top-k bundle has no other way to trade
    dial = Dial(manifest, validation.integers, validation.labels)
    choice = dial.within(limit) if limit else dial.reaching(min_accuracy or 0)
    manifest["routing"] |= {"order": choice.order, "thresholds": choice.thresholds}
    manifest["budget"]["max_macs"] = limit
    single_file = with_constants(read_intact(folder, manifest, files.SINGLE_FILE), routing_constants(manifest))
    manifest["sha256"][files.SINGLE_FILE] = hashlib.sha256(single_file).hexdigest()

    if test is None and (folder / files.PARITY).exists():
        parity = Parity.read(folder / files.PARITY, len(parts))
        outputs = [run_all(Model(content), parity.inputs)[0] for content in parts.values()]
        test = Outputs(outputs, np.asarray(parity.labels), [file.real[0] for file in parity.files])
    report |= evaluate(manifest, test or validation, dial) | {
        "validation_accuracy": choice.accuracy,
        "budget": manifest["budget"],
        "files_digest": files_digest(parts | {files.SINGLE_FILE: single_file}),
    }
    files.write_whole({folder / files.SINGLE_FILE: single_file, folder / files.MANIFEST: files.to_json(manifest)})
    write_report(folder, report)
    return report
