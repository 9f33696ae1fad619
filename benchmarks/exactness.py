"""The simulator against each runtime, on a suite of conversion.py: `exactness.py SUITE 2>/dev/null`."""

import sys

import conversion_cases
import numpy as np

from moelite.converters import convert
from moelite.firmware_harness.probe import MicroModel, run_all
from moelite.firmware_harness.runner import Model

RUNTIMES = {
    "xnnpack": Model,
    "reference": lambda content: Model(content, "BUILTIN_REF"),
    "tflm": lambda content: MicroModel(content, outputs=1),
}
MACS_PER_RUNTIME = 2e9

if __name__ == "__main__":
    exact = []
    for case in conversion_cases.names(sys.argv[1]):
        model, calibration, inputs = conversion_cases.make(case)
        quantised = convert(model, calibration)
        x, content = quantised.quantize(inputs[: 1 + int(MACS_PER_RUNTIME / quantised.macs)]), quantised.to_bytes()
        steps = {
            kernels: int(np.abs(run_all(load(content), x)[0].astype(int) - quantised.simulate(x, kernels)).max())
            for kernels, load in RUNTIMES.items()
        }
        exact.append(max(steps.values()) <= quantised.slack[0])
        print(f"{case.rpartition('/')[2]}: largest difference on {len(x)} inputs: {steps}", flush=True)
    print(f"{sum(exact)} of {len(exact)} are exact")
    sys.exit(not all(exact))
