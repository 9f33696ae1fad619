"""`moelite convert`: a named model to one checked .tflite file."""

import tempfile
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_leaves

from moelite import converters
from moelite.converters import ConversionError, Grid, Profile, QuantizedModel
from moelite.converters.capture import evaluating, file_layout
from moelite.converters.onnx_route import convert_via_onnx2tf
from moelite.converters.passes import require_profile
from moelite.firmware_harness import CheckResult, check, files
from moelite.firmware_harness.edge_tpu import require_supported
from moelite.firmware_harness.environments import python_of
from moelite.firmware_harness.flatbuffer import float_tensors
from moelite.firmware_harness.parity import Expected, Parity
from moelite.firmware_harness.probe import run_all
from moelite.firmware_harness.report import write_report
from moelite.firmware_harness.runner import Model
from moelite.pipeline.calibration import Inputs, load_inputs
from moelite.pipeline.errors import BuildError
from moelite.pipeline.records import expectation, in_steps
from moelite.pipeline.sources import from_module, load_model

MOST_CHECKED, FEWEST_CHECKED, CHECKED_MACS = 32, 4, 4e9


def _float_outputs(model: nn.Module, inputs: Tensor) -> list[Tensor]:
    """One input at a time, as the file runs them."""
    with evaluating(model), torch.no_grad():
        runs = [[y for y in tree_leaves(model(x.clone())) if y is not None] for x in inputs.split(1)]
    return [torch.cat([y if y.ndim > 1 and len(y) == 1 else y[None] for y in ys]) for ys in zip(*runs, strict=True)]


def _as_onnx2tf_left_it(real: Tensor, actual: np.ndarray, grid: Grid) -> np.ndarray:
    """It puts an output's channels last or leaves them, as suits the graph; take the form that its file has."""
    forms = [in_steps(y, grid) for y in (real, file_layout(real)) if y.shape == actual.shape]
    return min(forms, key=lambda y: np.abs(y - actual).sum(), default=in_steps(real, grid))


def _directly(model: nn.Module, inputs: Inputs, profile: Profile) -> tuple[QuantizedModel, Parity, dict[str, Any]]:
    quantised = converters.convert(model, inputs.batches(), profile)
    checked = inputs.sample(max(FEWEST_CHECKED, min(MOST_CHECKED, int(CHECKED_MACS / max(quantised.macs, 1)))))
    x = quantised.quantize(checked)
    pairs = zip(_float_outputs(model, checked), quantised.graph.outputs, strict=True)
    real = [(file_layout(y) if y.ndim == 4 else y).reshape(-1, *node.shape[1:]) for y, node in pairs]
    facts = {"mean_macs": quantised.macs, "layer_noise": converters.layer_noise(quantised, checked[:2])}
    return quantised, Parity(x, None, [expectation(quantised, x, real)]), facts


def _via_onnx2tf(model: nn.Module | Path, inputs: Inputs) -> tuple[bytes, Parity]:
    checked = inputs.sample(MOST_CHECKED)
    content, real = convert_via_onnx2tf(model, inputs.sample(inputs.count), checked, python_of("onnx2tf"))
    if floats := float_tensors(content):
        raise ConversionError(f"onnx2tf left a float tensor, {floats[0]}. Replace the layer that makes it.")
    try:
        interpreter = Model(content).interpreter
    except (ValueError, RuntimeError) as error:
        raise ConversionError(f"LiteRT cannot load onnx2tf's file: {' '.join(str(error).split())}") from error
    x = Grid(*interpreter.get_input_details()[0]["quantization"]).quantise(file_layout(checked)).contiguous().numpy()
    grids = [Grid(*details["quantization"]) for details in interpreter.get_output_details()]
    real = real if isinstance(model, Path) else _float_outputs(model, checked)
    steps = list(map(_as_onnx2tf_left_it, real, _run(content, x), grids))
    return content, Parity(x, None, [Expected(steps, {}, [0] * len(steps))])


def _run(content: bytes, x: np.ndarray) -> list[np.ndarray]:
    return run_all(Model(content), x)


def convert(
    model: str | Path | nn.Module,
    calibration: str | Path,
    out: str | Path,
    profile: Profile = "cpu",
    via: str | None = None,
    weights: str | Path | None = None,
    image_size: Sequence[int] | None = None,
    mean: Sequence[float] | None = None,
    std: Sequence[float] | None = None,
    samples: int = 128,
) -> CheckResult:
    """Write `out`, with its parity file and report beside it. If parity fails, nothing is written."""
    out = Path(out)
    require_profile(profile)
    if via not in (None, "onnx2tf"):
        raise BuildError(f"There is no route '{via}'. The only other route is onnx2tf.")
    if out.suffix != ".tflite" or out.is_dir():
        raise BuildError(f"--out must name a .tflite file, not {out}.")
    source = from_module(model) if isinstance(model, nn.Module) else load_model(model, weights)
    inputs = load_inputs(calibration, source, samples, image_size, mean, std)
    quantised, facts = None, dict[str, Any]()
    if via or isinstance(source.model, Path):
        content, parity = _via_onnx2tf(source.model, inputs)
    else:
        quantised, parity, facts = _directly(source.model, inputs, profile)
        content = quantised.to_bytes()
    if profile == "coral":
        require_supported({out.name: content})
    scale, zero_point = Model(content).interpreter.get_input_details()[0]["quantization"]
    facts["input"] = f"int8 = round(x / {scale:.9g}) + {zero_point}, where x is {inputs.description}"

    out.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=out.parent) as scratch:
        staged = Path(scratch, out.name)
        staged.write_bytes(content)
        files.beside(staged, files.PARITY).write_bytes(parity.to_bytes())
        write_report(staged, {"bytes": len(content), **facts, "targets": []})
        result = check(staged, kernels="xnnpack")
        if result.holds:
            for file in Path(scratch).iterdir():
                file.replace(out.with_name(file.name))
        elif quantised and not result.errors:
            differences = converters.layer_differences(quantised, parity.inputs, _run, "xnnpack")
            result = replace(result, report=result.report | {"layer_differences": differences})
    return result
