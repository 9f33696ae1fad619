"""The classic tflite-runtime wheel, in its own environment."""

from moelite.firmware_harness.environments import python_of
from moelite.firmware_harness.subject import Subject
from moelite.firmware_harness.targets.base import Measurement, Options
from moelite.firmware_harness.targets.host import kernel_sets
from moelite.firmware_harness.targets.jobs import BOOTSTRAP, run_job


def measure(name: str, subject: Subject, options: Options) -> Measurement:
    command = [options.python or str(python_of("tflite-runtime")), "-I", "-c", BOOTSTRAP]
    return run_job(command, subject, kernel_sets(options), options, "Run `moelite setup tflite-runtime` again.")
