"""TFLite Micro's kernels on this machine: parity, and the smallest arena that loads."""

import importlib.util
import sys

from moelite.firmware_harness.errors import CheckError
from moelite.firmware_harness.subject import Subject
from moelite.firmware_harness.targets.base import TIMEOUT_SECONDS, Measurement, Options, call, last_words
from moelite.firmware_harness.targets.jobs import BOOTSTRAP, run_job

CURE = "Build or convert with --profile mcu."
ARENA_SEARCH = "import sys, moelite.firmware_harness.probe as p; print(p.MicroModel(sys.stdin.buffer.read(), 0).arena)"


def is_installed() -> bool:
    return importlib.util.find_spec("tflite_micro") is not None


def _python() -> list[str]:
    """It runs in a process of its own, as the search for the arena forks, and fills standard error."""
    if not is_installed():
        raise CheckError("TFLite Micro is not installed. Run `pip install tflite-micro`, or install the extra mcu.")
    return [sys.executable, "-P", "-c"]


def smallest_arena(content: bytes) -> int:
    done = call([*_python(), ARENA_SEARCH], TIMEOUT_SECONDS, content)
    if done.returncode:
        raise CheckError(f"{last_words(done)}. {CURE}")
    return int(done.stdout)


def measure(name: str, subject: Subject, options: Options) -> Measurement:
    measurement = run_job([*_python(), BOOTSTRAP], subject, ["tflm"], options, CURE)
    measurement.facts.pop("peak_memory_bytes", None)  # this machine's, not a board's
    return measurement
