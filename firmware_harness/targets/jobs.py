"""Hand work to probe.py: in this process, or in another Python that a command reaches."""

import io
import json
import re
import zipfile
from collections.abc import Sequence
from importlib import resources
from typing import Any

import numpy as np

from moelite.firmware_harness.errors import CheckError
from moelite.firmware_harness.parity import read_npz
from moelite.firmware_harness.runner import BundleError
from moelite.firmware_harness.subject import Subject
from moelite.firmware_harness.targets.base import Measurement, Options, call, last_words

# The whole remote command. The job comes on standard input, so no user's text meets a shell, and it leaves nothing.
BOOTSTRAP = """
import io, os, sys, tempfile, zipfile
def fail(kind, error, _):
    print(" ".join(str(error).split()) or kind.__name__, file=sys.stderr, flush=True)
    os._exit(1)
sys.excepthook = fail
sys.path = [entry for entry in sys.path if entry]
job = zipfile.ZipFile(io.BytesIO(sys.stdin.buffer.read()))
with tempfile.TemporaryDirectory(prefix="moelite") as folder:
    job.extractall(folder)
    sys.path.insert(0, folder)
    from moelite_job import probe
sys.path.pop(0)
probe.main(job)
"""
# The releases whose kernels PyTorch simulates. Others differ: tflite-runtime 2.11 rounds MEAN in another way.
SIMULATED_LITERT, SIMULATED_CLASSIC = (2, 5), (2, 14)


def make_job(subject: Subject, kernels: Sequence[str], options: Options) -> dict[str, Any]:
    outputs = {name: len(expected.slack) for name, expected in zip(subject.parts, subject.parity.files, strict=True)}
    files = [
        {"name": name, "outputs": outputs.get(name, 2), "takes_pixels": name not in outputs} for name in subject.files
    ]
    return {"files": files, "manifest": subject.manifest, "kernels": list(kernels), "threads": options.threads}


def _true_name(kernels: str, facts: dict[str, Any]) -> str:
    """The kernel set that the runtime really used."""
    package, _, version = facts["runtime"].partition(" ")
    release = tuple(map(int, re.findall(r"\d+", version)[:2]))
    is_litert = package == "ai_edge_litert" and release >= SIMULATED_LITERT
    if kernels == "reference":
        is_classic = package == "tflite_runtime" and release == SIMULATED_CLASSIC
        return "reference" if is_litert else "tflite-runtime" if is_classic else "other-reference"
    if kernels != "default":
        return kernels
    delegated = any(about["partitions"] for about in facts["files"].values())
    return "xnnpack" if is_litert and delegated else "other-xnnpack" if delegated else "optimised"


def to_measurement(facts: dict[str, Any], arrays: dict[str, np.ndarray]) -> Measurement:
    outputs: dict[str, dict[str, list[np.ndarray]]] = {}
    for key, array in arrays.items():
        kernels, _, name = key.rpartition("/")[0].partition("/")
        outputs.setdefault(_true_name(kernels, facts), {}).setdefault(name, []).append(array)
    emulated = facts.pop("emulated", False) or "tflm" in outputs
    runtime, times, files = facts.pop("runtime"), facts.pop("times"), facts.pop("files")
    return Measurement("emulated" if emulated else "measured", runtime, outputs, times, files, facts)


def run_job(
    command: Sequence[str], subject: Subject, kernels: Sequence[str], options: Options, cure: str
) -> Measurement:
    """`command` must run BOOTSTRAP in a Python."""
    packed, inputs = io.BytesIO(), io.BytesIO()
    np.save(inputs, subject.parity.inputs)
    with zipfile.ZipFile(packed, "w") as archive:
        archive.writestr("moelite_job/__init__.py", "")
        for module in ("runner.py", "probe.py"):
            archive.writestr(
                f"moelite_job/{module}", (resources.files("moelite.firmware_harness") / module).read_bytes()
            )
        archive.writestr("job.json", json.dumps(make_job(subject, kernels, options)))
        archive.writestr("inputs.npy", inputs.getvalue())
        for place, content in enumerate(subject.files.values()):
            archive.writestr(f"{place}.tflite", content)
    done = call(command, options.timeout, packed.getvalue())
    if done.returncode:
        raise CheckError(f"The run failed: {last_words(done).rstrip('.')}. {cure}")
    try:
        arrays = read_npz(io.BytesIO(done.stdout))
    except BundleError as error:
        raise CheckError(f"The run gave no result. {cure}") from error
    return to_measurement(json.loads(str(arrays.pop("facts"))), arrays)
