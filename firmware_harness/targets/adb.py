"""An Android device, through adb and the user's copy of TFLite's benchmark_model."""

import contextlib
import re
import secrets
import shlex
import shutil
import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np

from moelite.firmware_harness.errors import CheckError
from moelite.firmware_harness.flatbuffer import input_name
from moelite.firmware_harness.probe import route_all
from moelite.firmware_harness.runner import Bundle, to_pixels
from moelite.firmware_harness.subject import Subject
from moelite.firmware_harness.targets.base import ROUTED, Measurement, Options, call, find_tool, last_words

SCRATCH = "/data/local/tmp"
# The binary's XNNPACK is of an unknown release, so even the CPU gets a tolerance.
DELEGATES = {"cpu": "use_xnnpack", "gpu": "use_gpu", "nnapi": "use_nnapi"}
CURES = {
    "no devices": "Connect a device, with USB debugging on.",
    "more than one device": "Name one, as adb:SERIAL.",
    "not found": "`adb devices` lists the serials.",
    "unauthorized": "Approve this computer on the device.",
    "still authorizing": "Approve this computer on the device.",
    "offline": "Reconnect the device.",
    "permissions": "Give your user access to the USB device.",
}
CLEAN_UP_SECONDS = 20


def _adb(serial: str, timeout: float, *arguments: str | Path) -> str:
    adb = find_tool("adb", "Install Android's platform tools.")
    done = call([adb, *(["-s", serial] if serial else []), *arguments], timeout)
    if done.returncode:
        said = (done.stderr + done.stdout).decode(errors="replace")
        cure = next((cure for sign, cure in CURES.items() if sign in said), "Check the connection, and run again.")
        raise CheckError(f"adb {arguments[0]} failed: {last_words(done).rstrip('.')}. {cure}")
    return done.stdout.decode(errors="replace")


def _lay_out(folder: Path, subject: Subject, files: dict[str, bytes], options: Options) -> None:
    """Files are numbered, so that no name of the user's reaches the device's shell."""
    inputs = subject.parity.inputs
    for index, x in enumerate(inputs):
        (folder / f"int8-{index}").write_bytes(x.tobytes())
        (folder / f"uint8-{index}").write_bytes(to_pixels(x).tobytes())
    script = ["chmod +x benchmark_model"]
    for place, (name, content) in enumerate(files.items()):
        (folder / f"{place}.tflite").write_bytes(content)
        layer = input_name(content)
        flags = {
            "graph": f"{place}.tflite",
            "input_layer": layer,
            "input_layer_shape": ",".join(map(str, (1, *inputs.shape[1:]))),
            "num_threads": options.threads,
            "use_xnnpack": "false",
            DELEGATES[options.delegate]: "true",
            "warmup_min_secs": 0.02,
            "num_runs": 1,
            "min_secs": 0,
        }
        command = shlex.join(["./benchmark_model", *(f"--{flag}={value}" for flag, value in flags.items())])
        source = shlex.quote(f"{layer.replace(':', '::')}:{'int8' if name in subject.parts else 'uint8'}-")
        script.append(
            f"for i in {' '.join(map(str, range(len(inputs))))}; do {command} --input_layer_value_files={source}$i "
            f"--output_filepath=out/{place}-$i >out/{place}-$i.log 2>&1 || exit 0; done"
        )
    (folder / "run.sh").write_bytes("\n".join(script).encode() + b"\n")


def _read_run(stem: Path, like: list[np.ndarray], delegate: str) -> tuple[list[np.ndarray], float, str]:
    """One process's outputs, the microseconds of its one measured run, and its log."""
    log = stem.with_suffix(".log").read_text(errors="replace") if stem.with_suffix(".log").exists() else ""
    if (
        "Failed to apply" in log
        or "will not be executed" in log
        or (log and stem.exists() and " executed by" not in log)
    ):
        raise CheckError(f"The device's {delegate} delegate did not take the model. Choose another --delegate.")
    times = re.findall(r"count=\d+ (?:first=\S+ )?curr=(\S+)", log)
    sizes = [y[0].nbytes for y in like]
    if len(times) < 2 or not stem.exists() or stem.stat().st_size != sum(sizes):
        said = log.strip().splitlines()[-1] if log.strip() else "no output"
        raise CheckError(f"benchmark_model gave no result ({said}). It must be built for the device's processor.")
    parts = np.split(np.frombuffer(stem.read_bytes(), np.uint8), np.cumsum(sizes)[:-1])
    return (
        [part.view(y.dtype).reshape(1, *y.shape[1:]) for part, y in zip(parts, like, strict=True)],
        float(times[-1]),
        log,
    )


def _replay(inputs: np.ndarray, outputs: list[np.ndarray]) -> Callable[[np.ndarray], list[np.ndarray]]:
    rows = {x.tobytes(): row for row, x in enumerate(inputs)}
    return lambda x: [y[rows[x.tobytes()], None] for y in outputs]


def _collect(folder: Path, subject: Subject, files: dict[str, bytes], options: Options, device: str) -> Measurement:
    inputs, manifest = subject.parity.inputs, subject.manifest
    likes = [expected.on("reference") for expected in subject.parity.files]
    if manifest:
        likes.append(
            [np.zeros((1, len(manifest["labels"])), np.int8), np.zeros((1, len(manifest["experts"])), np.int32)]
        )
    outputs, times, facts = {}, {}, dict[str, dict[str, float]]()
    for place, name in enumerate(files):
        runs = [_read_run(folder / f"{place}-{row}", likes[place], options.delegate) for row in range(len(inputs))]
        outputs[name] = [np.concatenate(ys) for ys in zip(*(run[0] for run in runs), strict=True)]
        times[name], log = [run[1] for run in runs], runs[0][2]
        facts[name] = {"partly_on_cpu": options.delegate != "cpu" and "partially executed" in log}
        if load := re.search(r"Init: ([\d.e+]+)", log):
            facts[name]["load_ms"] = float(load[1]) / 1e3
        if memory := re.search(r"\(MB\): init=\S+ overall=([\d.]+)", log):
            facts[name]["peak_memory_bytes"] = round(float(memory[1]) * 2**20)
    if manifest:  # the one runner routes, on what the device answered
        outputs[ROUTED] = route_all(Bundle(manifest, {name: _replay(inputs, outputs[name]) for name in files}), inputs)
        parts = np.array([times[name] for name in subject.parts])
        times[ROUTED] = [
            float(parts[0, row] + parts[1 + ran[ran >= 0], row].sum()) for row, ran in enumerate(outputs[ROUTED][1])
        ]
    runtime, by_kernels = f"benchmark_model, {options.delegate}", {f"android-{options.delegate}": outputs}
    emulated = device.startswith("emulator-")
    return Measurement("emulated" if emulated else "measured", runtime, by_kernels, times, facts, {"machine": device})


def measure(name: str, subject: Subject, options: Options) -> Measurement:
    if options.delegate not in DELEGATES:
        raise CheckError(f"There is no delegate '{options.delegate}'. They are: {', '.join(DELEGATES)}.")
    serial = name.partition(":")[2]
    device = _adb(serial, options.timeout, "get-serialno").strip()
    if options.benchmark_model is None or not options.benchmark_model.is_file():
        raise CheckError("Pass --benchmark-model FILE: TFLite's benchmark_model, built for the device.")
    files = subject.files if options.delegate == "cpu" else subject.parts  # accelerators take no branches
    remote = f"{SCRATCH}/moelite-{secrets.token_hex(8)}"
    with tempfile.TemporaryDirectory() as scratch:
        job = Path(scratch, "job")
        job.mkdir()
        shutil.copyfile(options.benchmark_model, job / "benchmark_model")
        _lay_out(job, subject, files, options)
        try:
            _adb(serial, options.timeout, "push", job, remote)
            _adb(serial, options.timeout, "shell", f"cd {remote} && mkdir -p out && sh run.sh")
            _adb(serial, options.timeout, "pull", f"{remote}/out", Path(scratch, "out"))
        finally:
            with contextlib.suppress(CheckError):
                _adb(serial, CLEAN_UP_SECONDS, "shell", f"rm -rf {remote}")
        return _collect(Path(scratch, "out"), subject, files, options, device)
