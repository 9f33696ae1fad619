"""moelite, litert-torch and onnx2tf side by side: conversion time, and their files' speed, size and noise."""

import argparse
import json
import statistics
import subprocess
import sys
import time
from pathlib import Path

import conversion_cases
import numpy as np
import torch

from moelite.converters import Grid
from moelite.firmware_harness.comparison import decibels
from moelite.firmware_harness.flatbuffer import float_tensors
from moelite.firmware_harness.probe import run_all
from moelite.firmware_harness.runner import Model

ROUNDS, ROUND_SECONDS = 40, 0.02


def judge(path, inputs, real):
    facts = json.loads(path.with_suffix(".json").read_text())
    if "error" in facts:
        return facts
    content = path.read_bytes()
    try:
        model = Model(content)
        before, after = (
            Grid(*details[0]["quantization"])
            for details in (model.interpreter.get_input_details(), model.interpreter.get_output_details())
        )
        x = before.quantise(inputs.permute(0, 2, 3, 1)).contiguous().numpy()
        y = after.dequantise(torch.from_numpy(run_all(model, x)[0])).numpy().reshape(real.shape)
    except (ValueError, RuntimeError) as error:
        return {"error": f"does not run: {error}"[:100]}
    agreement = 100 * np.mean(y.argmax(1) == real.argmax(1))
    return facts | {
        "content": content,
        "bytes": len(content),
        "dB": decibels(real, y),
        "agreement": agreement,
        "int8": not float_tensors(content),
    }


def time_in_turn(results):
    """Median milliseconds on one thread. The files take turns, each time in a new place in memory."""
    times = [[] for _ in results]
    for _ in range(ROUNDS):
        for result, found in zip(results, times, strict=True):
            interpreter = Model(result["content"]).interpreter
            interpreter.invoke()
            end = time.perf_counter() + ROUND_SECONDS
            while (start := time.perf_counter()) < end:
                interpreter.invoke()
                found.append(1e3 * (time.perf_counter() - start))
    for result, found in zip(results, times, strict=True):
        result["ms"] = statistics.median(found)
        del result["content"]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suite", help=f"{', '.join(conversion_cases.SUITES)}, NAME@SIZE, or a file of models")
    parser.add_argument("--out", type=Path, required=True, help="a folder for the converted files")
    parser.add_argument(
        "--litert-torch", metavar="PYTHON", help="with litert-torch, torchvision, timm, scikit-image and scikit-learn"
    )
    parser.add_argument("--onnx2tf", action="store_true", help="needs `moelite setup onnx2tf`")
    parser.add_argument("--keep-peers", action="store_true", help="use the peers' files that are in --out")
    options = parser.parse_args()
    cases = conversion_cases.names(options.suite)
    pythons = {
        "moelite": sys.executable,
        "litert-torch": options.litert_torch,
        "onnx2tf": options.onnx2tf and sys.executable,
    }
    tools = [tool for tool, python in pythons.items() if python]
    options.out.mkdir(parents=True, exist_ok=True)
    for tool in tools[:1] if options.keep_peers else tools:
        command = [
            pythons[tool],
            Path(__file__).with_name("conversion_worker.py"),
            tool,
            options.out,
            *cases,
        ]
        with (options.out / f"{tool}.log").open("w") as log:
            subprocess.run(command, stdout=log, stderr=log, check=True)

    print(
        "| Model | Tool | Convert (s) | Run (ms) | Size (kB) | Signal to noise (dB) | Same class (%) |\n"
        + "|---" * 7
        + "|"
    )
    rows = []
    for place, case in enumerate(cases):
        model, _, inputs = conversion_cases.make(case)
        with torch.no_grad():
            real = torch.cat([model(batch) for batch in inputs.split(16)]).numpy()
        rows.append(row := {tool: judge(options.out / f"{tool}-{place}.tflite", inputs, real) for tool in tools})
        time_in_turn([result for result in row.values() if "error" not in result])
        for tool, r in row.items():
            figures = r.get("error") or "{seconds:.2f} | {ms:.3f} | {:.0f} | {dB:.1f} | {agreement:.1f}".format(
                r["bytes"] / 1e3, **r
            )
            print(
                f"| {case.rpartition('/')[2]} | {tool}{'' if r.get('int8', True) else ' (has floats)'} | {figures} |",
                flush=True,
            )
    for tool in tools:
        good = sum(row[tool].get("int8", False) and row[tool]["dB"] >= 18 for row in rows)
        print(f"{tool}: {good} of {len(rows)} are fully INT8 at 18 dB or more")
    for tool in tools[1:]:
        if both := [(row["moelite"], row[tool]) for row in rows if "ms" in row["moelite"] and "ms" in row[tool]]:
            convert, run = (statistics.geometric_mean(b[key] / a[key] for a, b in both) for key in ("seconds", "ms"))
            print(f"Against {tool}, over {len(both)} models: conversion {convert:.1f}× faster, files {run:.2f}× faster")


if __name__ == "__main__":
    main()
