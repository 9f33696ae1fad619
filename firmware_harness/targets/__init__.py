"""The places where files run. Each module has `measure(name, subject, options) -> Measurement`."""

import re
from collections.abc import Callable
from dataclasses import dataclass

from moelite.firmware_harness.errors import CheckError
from moelite.firmware_harness.subject import Subject
from moelite.firmware_harness.targets import adb, coral, ethos, host, ssh, tflite_runtime, tflm
from moelite.firmware_harness.targets.base import Measurement, Options


@dataclass(frozen=True)
class Target:
    form: str
    pattern: str
    measure: Callable[[str, Subject, Options], Measurement]
    images: int | None = None  # how many it checks by default, if not all


TARGETS = (
    Target("host", "host", host.measure),
    Target("tflite-runtime", "tflite-runtime", tflite_runtime.measure, 512),
    Target("tflm", "tflm", tflm.measure, 512),
    Target("ethos-u55-128 and Vela's other names", r"ethos-u\d+-\d+", ethos.measure),
    Target("ssh://[user@]host[:port]", "ssh://.*", ssh.measure, 256),
    Target("adb[:serial]", "adb(:.+)?", adb.measure, 64),
    Target("coral[:ssh://host]", "coral(:ssh://.*)?", coral.measure, 256),
)


def find_target(name: str) -> Target:
    for target in TARGETS:
        if re.fullmatch(target.pattern, name):
            return target
    raise CheckError(f"There is no target '{name}'. The targets are: {'; '.join(t.form for t in TARGETS)}.")
