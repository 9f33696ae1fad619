"""Coral's Edge TPU: which operators it takes, and its compiler."""

import re
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from ai_edge_litert import schema_py_generated as schema

from moelite.firmware_harness.errors import CheckError
from moelite.firmware_harness.flatbuffer import float_tensors, operators
from moelite.firmware_harness.targets.base import call, find_tool, last_words

COMPILER = "edgetpu_compiler"
# Each operator, and its highest int8 version that is older than Coral's runtime.
OPERATORS = {
    "ADD": 2, "AVERAGE_POOL_2D": 2, "CONCATENATION": 2, "CONV_2D": 3, "DEPTHWISE_CONV_2D": 3, "FULLY_CONNECTED": 4,
    "LOGISTIC": 2, "MAX_POOL_2D": 2, "MEAN": 2, "MUL": 3, "PAD": 2, "QUANTIZE": 2, "RELU": 2, "RELU6": 2, "RESHAPE": 1,
    "RESIZE_BILINEAR": 3, "RESIZE_NEAREST_NEIGHBOR": 3, "SLICE": 2, "SOFTMAX": 2, "SUB": 2, "TRANSPOSE": 2,
}  # fmt: skip
CONVOLUTIONS: dict[str, Any] = {"CONV_2D": schema.Conv2DOptions, "DEPTHWISE_CONV_2D": schema.DepthwiseConv2DOptions}
UNITS = {"B": 1, "KiB": 2**10, "MiB": 2**20}
MEMORY = {"on_chip_bytes": "On-chip memory used for caching", "off_chip_bytes": "Off-chip memory used for streaming"}


def _faults(content: bytes) -> Iterator[str]:
    if float_tensors(content):
        yield "float tensors"
    for name, version, operator in operators(content):
        if version > OPERATORS.get(name, 0):
            yield "a grouped CONV_2D" if name == "CONV_2D" else name
        elif name in CONVOLUTIONS:
            options, table = CONVOLUTIONS[name](), operator.BuiltinOptions()
            options.Init(table.Bytes, table.Pos)
            if options.DilationHFactor() != options.DilationWFactor():
                yield f"a {name} with unequal dilations"


def require_supported(parts: Mapping[str, bytes]) -> None:
    for name, content in parts.items():
        if faults := sorted(set(_faults(content))):
            raise CheckError(f"{name} has {', '.join(faults)}, which the Edge TPU lacks. Make it with --profile coral.")


def compile_together(parts: Mapping[str, bytes], timeout: float) -> tuple[dict[str, bytes], dict[str, dict[str, Any]]]:
    """Compile in one command, so that the files share the chip's cache; earlier ones get it first."""
    compiler = find_tool(COMPILER, "Install Coral's compiler, which runs on x86-64 Linux.")
    compiled, facts = {}, {}
    with tempfile.TemporaryDirectory() as scratch:
        sources = [Path(scratch, f"{place}.tflite") for place in range(len(parts))]
        for source, content in zip(sources, parts.values(), strict=True):
            source.write_bytes(content)
        done = call([compiler, "-o", scratch, *sources], timeout)
        summaries = done.stdout.decode(errors="replace").split("Input model:")[1:]
        if done.returncode or len(summaries) != len(parts):
            raise CheckError(f"{COMPILER} failed: {last_words(done)}")
        for name, source, summary in zip(parts, sources, summaries, strict=True):
            log = source.with_name(f"{source.stem}_edgetpu.log").read_text(errors="replace")
            rows = re.findall(r"^([A-Z][A-Z_0-9]+) +\d+ +(.+?)\s*$", log, re.MULTILINE)
            left = [f"{operator} ({status})" for operator, status in rows if status != "Mapped to Edge TPU"]
            if left or not rows:
                raise CheckError(
                    f"{COMPILER} left operators of {name} on the CPU: {', '.join(left) or 'all'}. Replace those layers."
                )
            compiled[name] = source.with_name(f"{source.stem}_edgetpu.tflite").read_bytes()
            sizes = {key: re.search(rf"{words}[^:]*: ([\d.]+)(\w+)", summary) for key, words in MEMORY.items()}
            facts[name] = {key: round(float(size[1]) * UNITS[size[2]]) for key, size in sizes.items() if size}
    return compiled, facts
