"""TFLite Micro's kernels on this machine: parity, and the smallest arena that loads."""

import importlib.util
import sys

from moelite.firmware_harness.errors import CheckError
from moelite.firmware_harness.subject import Subject
from moelite.firmware_harness.targets.base import Measurement, Options
from moelite.firmware_harness.targets.jobs import BOOTSTRAP, run_job


def measure(name: str, subject: Subject, options: Options) -> Measurement:
    if importlib.util.find_spec("tflite_micro") is None:
        raise CheckError("TFLite Micro is not installed. Run `pip install tflite-micro`, or install the extra mcu.")
    # In a process of its own, as it reports each arena that is too small on standard error.
    cure = "Build or convert with --profile mcu."
    measurement = run_job([sys.executable, "-c", BOOTSTRAP], subject, ["tflm"], options, cure)
    measurement.facts.pop("peak_memory_bytes", None)  # this machine's, not a board's
    return measurement
