"""An Ethos-U accelerator, as Vela estimates it. Nothing runs, so there is no parity."""

import numpy as np

from moelite.firmware_harness.routing import route
from moelite.firmware_harness.subject import Subject
from moelite.firmware_harness.targets.base import ROUTED, Measurement, Options
from moelite.firmware_harness.vela import compile_for


def measure(name: str, subject: Subject, options: Options) -> Measurement:
    files = {file: compile_for(name, content, options.timeout)[1] for file, content in subject.parts.items()}
    times = {file: [facts.pop("estimated_us")] for file, facts in files.items()}
    if subject.manifest:
        ran = route(subject.manifest, [expected.on("tflm")[0] for expected in subject.parity.files]).experts
        gate, *experts = (time for (time,) in times.values())
        times[ROUTED] = (gate + np.where(ran >= 0, np.array(experts)[ran], 0).sum(1)).tolist()
    return Measurement("estimated", "Vela", times=times, files=files)
