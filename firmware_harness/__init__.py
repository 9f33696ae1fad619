"""Bundles on their targets: running, checking, timing, tuning and exporting. Nothing here imports torch."""

from moelite.firmware_harness.checking import CheckResult, check
from moelite.firmware_harness.environments import setup
from moelite.firmware_harness.errors import CheckError
from moelite.firmware_harness.exports import export
from moelite.firmware_harness.prediction import predict
from moelite.firmware_harness.runner import Bundle, BundleError, Prediction
from moelite.firmware_harness.tuning import tune

__all__ = [
    "Bundle",
    "BundleError",
    "CheckError",
    "CheckResult",
    "Prediction",
    "check",
    "export",
    "predict",
    "setup",
    "tune",
]
