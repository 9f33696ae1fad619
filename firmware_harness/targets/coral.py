"""A Coral Edge TPU: on this machine, or as coral:ssh://HOST on a board."""

import sys
from dataclasses import replace

from moelite.firmware_harness.edge_tpu import compile_together, require_supported
from moelite.firmware_harness.subject import Subject
from moelite.firmware_harness.targets.base import Measurement, Options
from moelite.firmware_harness.targets.jobs import BOOTSTRAP, run_job
from moelite.firmware_harness.targets.ssh import remote_python

CURE = "Connect the Edge TPU, install libedgetpu, and name with --python a Python whose tflite_runtime matches it."


def measure(name: str, subject: Subject, options: Options) -> Measurement:
    address = name.partition(":")[2]
    command = remote_python(address, options) if address else [options.python or sys.executable, "-c", BOOTSTRAP]
    require_supported(subject.parts)
    compiled, memory = compile_together(subject.parts, options.timeout)
    measurement = run_job(command, replace(subject, parts=compiled, single_file=None), ["edgetpu"], options, CURE)
    return replace(measurement, files={file: facts | memory[file] for file, facts in measurement.files.items()})
