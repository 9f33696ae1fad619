"""`moelite check`: run a bundle or a file on targets, hold the results against PyTorch's, and time them."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import numpy as np

from moelite.firmware_harness.comparison import compare
from moelite.firmware_harness.errors import CheckError
from moelite.firmware_harness.report import files_digest, read_report, write_report
from moelite.firmware_harness.subject import Subject
from moelite.firmware_harness.targets import find_target
from moelite.firmware_harness.targets.base import TIMEOUT_SECONDS, Measurement, Options


@dataclass(frozen=True)
class CheckResult:
    report: dict[str, Any]
    targets: list[dict[str, Any]]  # this check's entries of the report
    errors: list[str]  # of the targets that could not be run

    @property
    def holds(self) -> bool:
        return self.exit_code == 0

    @property
    def exit_code(self) -> int:
        return 1 if any(entry["parity"] is False for entry in self.targets) else 2 if self.errors else 0


def _latency(subject: Subject, measurement: Measurement) -> dict[str, Any]:
    latency = {
        name: dict(
            zip(("median", "p90", "p99"), np.percentile(times, (50, 90, 99)).tolist(), strict=True),
            mean=float(np.mean(times)),
        )
        for name, times in measurement.times.items()
    }
    if not (latency and subject.manifest):
        return {"latency_us": latency}
    gate, *experts = (latency[name]["median"] for name in subject.parts)
    steps = len(subject.manifest["routing"]["thresholds"])
    timed = latency.pop("every step", {"median": 0})["median"]
    return {"latency_us": latency, "worst_path_us": max(timed, gate + sum(sorted(experts)[-steps:]))}


def _check_one(name: str, subject: Subject, options: Options) -> dict[str, Any]:
    target = find_target(name)
    subject = subject.at_most(options.images or target.images or len(subject.parity.inputs))
    measurement = target.measure(name, subject, options)
    kernels = {kernels: compare(subject, outputs, kernels) for kernels, outputs in measurement.outputs.items()}
    faults = [f"{file}: its SHA-256 is not the manifest's" for file in subject.altered]
    faults += [f"{fault} ({kind})" for kind, verdict in kernels.items() for fault in verdict.pop("faults")]
    return {
        "target": name,
        "date": datetime.now(UTC).isoformat(timespec="seconds"),
        "files_digest": files_digest(subject.files),
        "kind": measurement.kind,
        "runtime": measurement.runtime,
        "threads": options.threads,
        "images": len(subject.parity.inputs),
        "parity": False if faults else True if kernels else None,
        "faults": faults,
        "kernels": kernels,
        "files": measurement.files,
        **_latency(subject, measurement),
        **measurement.facts,
    }


def check(
    bundle: str | Path,
    target: str | Sequence[str] = "host",
    kernels: str | None = None,
    threads: int = 1,
    images: int | None = None,
    python: str | None = None,
    benchmark_model: str | Path | None = None,
    delegate: str = "cpu",
    timeout: float = TIMEOUT_SECONDS,
) -> CheckResult:
    """Check a bundle, or a file from `moelite convert`, on each target, and add the results to its report."""
    path, names = Path(bundle), [target] if isinstance(target, str) else list(target)
    if not names or threads < 1 or (images is not None and images < 1):
        raise CheckError("A check needs at least one target, one thread and one image.")
    for name in names:
        find_target(name)
    subject, report = Subject.read(path), read_report(path)
    options = Options(
        kernels, threads, images, python, Path(benchmark_model) if benchmark_model else None, delegate, timeout
    )
    entries, errors = [], []
    for name in names:
        try:
            entries.append(_check_one(name, subject, options))
        except CheckError as error:
            errors.append(f"{name}: {error}")
    if entries:
        report = read_report(path)  # again: another check may have finished meanwhile
        report |= {"files_digest": files_digest(subject.files), "targets": report["targets"] + entries}
        write_report(path, report)
    return CheckResult(report, entries, errors)
