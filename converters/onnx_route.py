"""The second route: ONNX, then onnx2tf and TensorFlow in their own environment."""

import os
import re
import subprocess
import tempfile
import warnings
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from moelite.converters.capture import evaluating
from moelite.converters.errors import ConversionError


def onnx_input_shape(path: Path) -> tuple[int, ...]:
    """Without the batch axis; 0 for a length that is not fixed."""
    import onnx
    from google.protobuf.message import DecodeError

    try:
        graph = onnx.load(path, load_external_data=False).graph
    except DecodeError as error:
        raise ConversionError(f"{path} is not an ONNX file: {error}") from error
    weights = {tensor.name for tensor in graph.initializer}
    inputs = [value for value in graph.input if value.name not in weights]
    if len(inputs) != 1:
        raise ConversionError(f"{path} takes {len(inputs)} inputs; it must take one batch of images.")
    return tuple(length.dim_value for length in inputs[0].type.tensor_type.shape.dim[1:])


def _export(model: nn.Module | Path, example: Tensor, target: Path) -> None:
    """Always to a copy, as onnx2tf overwrites the file that it is given."""
    if isinstance(model, Path):
        import onnx

        onnx.save(onnx.load(model), target)
        return
    try:
        with evaluating(model), warnings.catch_warnings(action="ignore"):
            torch.onnx.export(model, (example,), target, input_names=["input"], opset_version=18, verbose=False)
    except torch.onnx.OnnxExporterError as error:
        reason = str(error.__cause__ or error).strip().splitlines()[0]
        raise ConversionError(f"PyTorch cannot export this model to ONNX: {reason}") from error


def convert_via_onnx2tf(
    model: nn.Module | Path, calibration: Tensor, checked: Tensor, python: Path
) -> tuple[bytes, list[Tensor]]:
    """A fully INT8 file, and the ONNX graph's outputs for the inputs `checked`. `python` is the environment's."""
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        _export(model, calibration[:1], folder / "model.onnx")
        np.save(folder / "calibration.npy", calibration.numpy())
        np.save(folder / "checked.npy", checked.numpy())
        worker = Path(__file__).with_name("onnx_worker.py")
        command: list[str | Path] = [python, "-I", worker, folder / "model.onnx", folder]
        # onnx2tf calls the programs that are installed beside it.
        environment = os.environ | {"PATH": f"{python.parent}{os.pathsep}{os.environ.get('PATH', '')}"}
        done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, check=False)
        if done.returncode:
            lines = re.sub(r"\x1b\[[\d;]*m", "", (done.stdout + done.stderr).decode(errors="replace")).splitlines()
            # Not TensorFlow's own log lines, which report a missing GPU as an error.
            said = [line.strip() for line in lines if not re.match(r"[EWI]\d{4} |\d{4}-\d\d-", line)]
            causes = [line for line in said if re.search(r"error:", line, re.IGNORECASE)] or said[-1:]
            raise ConversionError(f"onnx2tf cannot convert this model: {' '.join(causes[:2])[:500]}")
        with np.load(folder / "onnx_outputs.npz") as outputs:
            return (folder / "model.tflite").read_bytes(), [torch.from_numpy(y) for y in outputs.values()]
