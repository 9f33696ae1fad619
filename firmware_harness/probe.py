"""Run and time files where they will be deployed. It travels with runner.py, and keeps to Python 3.7 and numpy."""

from __future__ import annotations

import io
import json
import os
import platform
import subprocess
import sys
import time
import zipfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from .runner import NEVER, Bundle, Model, edge_tpu_delegate, runtime, to_pixels

RESOLVERS = {"default": "", "reference": "BUILTIN_REF", "optimised": "BUILTIN_WITHOUT_DEFAULT_DELEGATES"}
WARM_UP_SECONDS, TIMING_SECONDS, FEWEST_TIMINGS, MOST_TIMINGS = 0.05, 0.3, 20, 2000
LARGEST_ARENA = 1 << 30


class MicroModel:
    """A file in TFLite Micro, in the smallest arena that loads it."""

    def __init__(self, content: bytes, outputs: int) -> None:
        import resource

        from tflite_micro.python.tflite_micro import runtime as micro

        def loads(size: int) -> bool:
            """In a child, as some arenas that are too small make it abort."""
            child = os.fork()
            if child == 0:
                try:
                    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
                    micro.Interpreter.from_bytes(content, arena_size=size)
                    os._exit(0)
                finally:
                    os._exit(1)
            return os.waitpid(child, 0)[1] == 0

        too_small, self.arena = 0, 1 << 16
        while not loads(self.arena):
            if self.arena >= LARGEST_ARENA:
                raise RuntimeError("TFLite Micro cannot load the file")
            too_small, self.arena = self.arena, self.arena * 4
        while self.arena - too_small > 16:
            middle = (too_small + self.arena) // 32 * 16
            too_small, self.arena = (too_small, middle) if loads(middle) else (middle, self.arena)
        self.interpreter, self.outputs = micro.Interpreter.from_bytes(content, arena_size=self.arena), outputs

    def __call__(self, x: np.ndarray) -> list[np.ndarray]:
        self.interpreter.set_input(x, 0)
        self.interpreter.invoke()
        return [self.interpreter.get_output(index).copy() for index in range(self.outputs)]


def delegation(model: Model) -> dict[str, Any]:
    """The number of XNNPACK partitions, and the operators left outside them."""
    operators = model.interpreter._get_ops_details()
    partitions = [op for op in operators if op["op_name"] == "DELEGATE"]
    outside = {int(op["outputs"][0]): op for op in operators if op["op_name"] != "DELEGATE"}
    for partition in partitions:
        waiting, boundary = list(partition["outputs"]), set(partition["inputs"])
        while waiting:
            tensor = waiting.pop()
            if tensor in outside and tensor not in boundary:
                waiting += list(outside.pop(tensor)["inputs"])
    return {"partitions": len(partitions), "outside": sorted(op["op_name"] for op in outside.values())}


def time_calls(call: Callable[[np.ndarray], Any], inputs: Sequence[np.ndarray] | np.ndarray) -> list[float]:
    """Microseconds per call, after a warm-up, over inputs taken evenly from all."""
    start, calls = time.perf_counter(), 0
    while calls < 2 or time.perf_counter() - start < WARM_UP_SECONDS:
        call(inputs[calls % len(inputs)])
        calls += 1
    count = min(max(int(calls * TIMING_SECONDS / (time.perf_counter() - start)), FEWEST_TIMINGS), MOST_TIMINGS)
    times = []
    for index in range(count):
        x = inputs[index * len(inputs) // count]
        start = time.perf_counter()
        call(x)
        times.append(1e6 * (time.perf_counter() - start))
    return times


def run_all(model: Callable[[np.ndarray], list[np.ndarray]], inputs: np.ndarray) -> list[np.ndarray]:
    return [np.concatenate(outputs) for outputs in zip(*map(model, inputs[:, None]))]


def route_all(bundle: Bundle, inputs: np.ndarray) -> list[np.ndarray]:
    """The scores, and at each step the index of the expert that ran, or −1."""
    names, steps = [e["name"] for e in bundle.manifest["experts"]], len(bundle.manifest["routing"]["thresholds"])
    routed = [bundle.route(x) for x in inputs[:, None]]
    ran = [[names.index(name) for name in experts] + [-1] * (steps - len(experts)) for _, experts in routed]
    return [np.array([scores for scores, _ in routed], np.int8), np.array(ran)]


def _opener(kernels: str, threads: int) -> Callable[[bytes, int], Any]:
    if kernels == "tflm":
        return MicroModel
    if kernels == "edgetpu":
        delegate = edge_tpu_delegate()
        return lambda content, _: Model(content, threads=threads, delegates=[delegate])
    return lambda content, _: Model(content, RESOLVERS[kernels], threads)


def measure(
    job: dict[str, Any], contents: Sequence[bytes], inputs: np.ndarray
) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    """Facts and outputs for each of the job's kernel sets. The first set is timed, unless it is emulated."""
    facts: dict[str, Any] = {"files": {file["name"]: {} for file in job["files"]}, "times": {}}
    arrays = {}
    for kernels in job["kernels"]:
        open_model, models, calls = _opener(kernels, job["threads"]), {}, {}
        for file, content in zip(job["files"], contents):
            start = time.perf_counter()
            models[file["name"]] = model = open_model(content, file["outputs"])
            about = facts["files"][file["name"]]
            if kernels == "tflm":
                about["arena_bytes"] = model.arena
            else:
                about.setdefault("load_ms", 1e3 * (time.perf_counter() - start))
            if kernels == "default":
                about.update(delegation(model))
            calls[file["name"]] = (model, to_pixels(inputs) if file["takes_pixels"] else inputs)
        outputs = {name: run_all(*call) for name, call in calls.items()}
        if job["manifest"]:
            bundle = Bundle(job["manifest"], models)
            outputs["routed"], calls["routed"] = route_all(bundle, inputs), (bundle.route, inputs)
            never_sure = {**job["manifest"]["routing"], "thresholds": [NEVER] * outputs["routed"][1].shape[1]}
            calls["every step"] = (Bundle({**job["manifest"], "routing": never_sure}, models).route, inputs)
        arrays.update({f"{kernels}/{name}/{i}": y for name, ys in outputs.items() for i, y in enumerate(ys)})
        if kernels == job["kernels"][0] != "tflm":
            facts["times"] = {name: time_calls(call, x[:, None]) for name, (call, x) in calls.items()}
    package = __import__("tflite_micro" if "tflm" in job["kernels"] else runtime().__name__.partition(".")[0])
    facts["runtime"] = f"{package.__name__} {getattr(package, '__version__', '')}".strip()
    facts["machine"] = f"{platform.system()} {platform.machine()}, Python {platform.python_version()}"
    return facts, arrays


def main(archive: zipfile.ZipFile) -> None:
    """Do the job in this archive, and write the result to standard output as an .npz."""
    job = json.loads(archive.read("job.json"))
    contents = [archive.read(f"{place}.tflite") for place in range(len(job["files"]))]
    facts, arrays = measure(job, contents, np.load(io.BytesIO(archive.read("inputs.npy"))))
    if sys.platform == "linux":
        peak = next(line for line in Path("/proc/self/status").read_text().splitlines() if line.startswith("VmHWM"))
        facts["peak_memory_bytes"] = 1024 * int(peak.split()[1])
        # Under user-mode emulation, Python and the system's own programs disagree about the processor.
        facts["emulated"] = subprocess.check_output(["uname", "-m"], text=True).strip() != platform.machine()
    result = io.BytesIO()
    np.savez(result, facts=np.array(json.dumps(facts)), **arrays)  # type: ignore[arg-type]
    sys.stdout.buffer.write(result.getvalue())
