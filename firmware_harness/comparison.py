"""Hold a target's outputs against PyTorch's."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from moelite.firmware_harness.files import SINGLE_FILE
from moelite.firmware_harness.parity import Expected
from moelite.firmware_harness.routing import route
from moelite.firmware_harness.subject import Subject
from moelite.firmware_harness.targets.base import ROUTED

SIMULATED = ("xnnpack", "reference", "tflm", "tflite-runtime")
# Other kernels may differ by a floor, plus a multiple of what XNNPACK and the reference differ by on the same file.
RMS_TOLERANCE, LARGEST_TOLERANCE = (0.75, 2), (4, 3)
FEWEST_SAME_ROUTES, FEWEST_SAME_ANSWERS = 0.85, 0.95
# A file that PyTorch cannot simulate is held against the float model instead.
FEWEST_DECIBELS = 10.0


def _distance(ours: Sequence[np.ndarray], theirs: Sequence[np.ndarray]) -> list[np.ndarray]:
    return [np.abs(a.astype(np.float32) - b).ravel() for a, b in zip(ours, theirs, strict=True)]


def _rms(values: Sequence[np.ndarray]) -> float:
    return float(np.sqrt(np.mean(np.concatenate(values) ** 2)))


def decibels(real: np.ndarray, approximate: np.ndarray) -> float:
    """Signal to noise, where the signal is how the real outputs vary between inputs."""
    real = real.astype(np.float64)
    signal, noise = np.sum((real - real.mean(0)) ** 2), np.sum((real - approximate) ** 2)
    return float(10 * np.log10((signal + 1e-12) / (noise + 1e-12)))


def tolerances(expected: Expected) -> tuple[float, float]:
    """For kernels that PyTorch does not simulate: the most RMS difference, and the largest, in steps."""
    usual = _distance(expected.on("xnnpack"), expected.on("reference"))
    largest = max(float(steps.max()) for steps in usual)
    return RMS_TOLERANCE[0] + RMS_TOLERANCE[1] * _rms(usual), LARGEST_TOLERANCE[0] + LARGEST_TOLERANCE[1] * largest


def _compare_file(outputs: list[np.ndarray], expected: Expected, kernels: str) -> dict[str, Any]:
    if [y.shape for y in outputs] != [y.shape for y in expected.real]:
        return {"holds": False, "fault": "its outputs have other shapes"}
    to_float = min(map(decibels, expected.real, outputs))
    if not expected.integers:
        return {
            "holds": to_float >= FEWEST_DECIBELS,
            "float_decibels": to_float,
            "fault": f"it is {to_float:.1f} dB from the float model",
        }
    distance = _distance(outputs, expected.on(kernels))
    largest = max(float(steps.max()) for steps in distance)
    differing = sum(int((steps > slack).sum()) for steps, slack in zip(distance, expected.slack, strict=True))
    holds = differing == 0
    if kernels not in SIMULATED:
        most_rms, most_steps = tolerances(expected)
        holds = _rms(distance) <= most_rms and largest <= most_steps
    return {
        "holds": holds,
        "differing": differing,
        "largest_steps": int(largest),
        "rms_steps": _rms(distance),
        "float_decibels": to_float,
        "fault": f"{differing:,} outputs differ from PyTorch's, by up to {largest:.0f} steps",
    }


def _compare_routing(subject: Subject, outputs: Mapping[str, list[np.ndarray]], kernels: str) -> dict[str, Any]:
    assert subject.manifest is not None
    wanted = route(subject.manifest, [expected.on(kernels)[0] for expected in subject.parity.files])
    own = route(subject.manifest, [outputs[name][0] for name in subject.parts])
    scores, experts = outputs[ROUTED]
    same_routes = float((experts == wanted.experts).all(1).mean())
    same_answers = float((scores.argmax(1) == wanted.scores.argmax(1)).mean())
    faults = []
    if kernels in SIMULATED:
        agrees = same_routes == 1 and np.array_equal(scores, wanted.scores)
    else:
        one = 1 / len(scores)  # in a small sample, one close call is no evidence
        agrees = same_routes >= FEWEST_SAME_ROUTES - one and same_answers >= FEWEST_SAME_ANSWERS - one
    if not agrees:
        faults.append(f"{same_routes:.1%} of routes and {same_answers:.1%} of answers are PyTorch's, and scores differ")
    # Whatever the kernels, the single file must equal its parts on the same ones.
    if SINGLE_FILE in outputs and not all(
        map(np.array_equal, outputs[SINGLE_FILE], [own.scores, own.runs(subject.manifest)])
    ):
        faults.append(f"{SINGLE_FILE} does not give what the gate and the experts give")
    result = {"same_routes": same_routes, "same_answers": same_answers, "faults": faults}
    if subject.parity.labels is not None:
        result["accuracy"] = 100 * float((scores.argmax(1) == subject.parity.labels).mean())
    return result


def compare(subject: Subject, outputs: Mapping[str, list[np.ndarray]], kernels: str) -> dict[str, Any]:
    """The verdict for one kernel set. `faults` is empty if parity holds."""
    pairs = zip(subject.parts, subject.parity.files, strict=True)
    files = {name: _compare_file(outputs[name], expected, kernels) for name, expected in pairs}
    reasons = {name: result.pop("fault") for name, result in files.items()}
    routing = _compare_routing(subject, outputs, kernels) if subject.manifest else {}
    faults = [f"{name}: {reasons[name]}" for name in files if not files[name]["holds"]] + routing.pop("faults", [])
    exact = kernels in SIMULATED and all(expected.integers for expected in subject.parity.files)
    return {"exact": exact, "faults": faults, "files": files, **routing}
