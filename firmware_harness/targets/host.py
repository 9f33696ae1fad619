"""This machine's LiteRT."""

from moelite.firmware_harness import probe
from moelite.firmware_harness.errors import CheckError
from moelite.firmware_harness.subject import Subject
from moelite.firmware_harness.targets.base import Measurement, Options
from moelite.firmware_harness.targets.jobs import make_job, to_measurement

KERNELS = {
    None: ["default", "reference"],
    "xnnpack": ["default"],
    "reference": ["reference"],
    "optimised": ["optimised"],
}


def kernel_sets(options: Options) -> list[str]:
    if options.kernels not in KERNELS:
        raise CheckError(f"There are no kernels '{options.kernels}'. They are: {', '.join(filter(None, KERNELS))}.")
    return KERNELS[options.kernels]


def measure(name: str, subject: Subject, options: Options) -> Measurement:
    job = make_job(subject, kernel_sets(options), options)
    try:
        return to_measurement(*probe.measure(job, list(subject.files.values()), subject.parity.inputs))
    except (ValueError, RuntimeError) as error:
        raise CheckError(f"LiteRT could not run a file: {str(error).strip().splitlines()[0]}") from error
