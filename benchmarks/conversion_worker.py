"""Convert cases with one tool, in that tool's environment: `conversion_worker.py TOOL FOLDER CASE...`."""

import json
import sys
import time
from pathlib import Path

import conversion_cases
import torch
from torch import nn


def moelite(model, calibration, out):
    from moelite.converters import convert

    convert(model, calibration).save(out)


def onnx2tf(model, calibration, out):
    from moelite.converters.onnx_route import convert_via_onnx2tf
    from moelite.firmware_harness.environments import python_of

    out.write_bytes(convert_via_onnx2tf(model, calibration, calibration[:1], python_of("onnx2tf"))[0])


def litert_torch(model, calibration, out):
    import litert_torch
    from ai_edge_quantizer import Quantizer, recipe
    from ai_edge_quantizer.calibrator import Calibrator
    from ai_edge_quantizer.utils.qsv_utils import min_max_update

    images = calibration.permute(0, 2, 3, 1).contiguous()
    litert_torch.convert(litert_torch.to_channel_last_io(model, args=[0]).eval(), (images[:1],)).export(str(out))
    quantizer = Quantizer(str(out), recipe.static_wi8_ai8())
    # Its default averages each image's range, which clips these inputs.
    calibrator = Calibrator(str(out), num_threads=torch.get_num_threads(), qsv_update_func=min_max_update)
    calibrator.calibrate({"serving_default": [{"args_0": x[None].numpy()} for x in images]}, quantizer._recipe_manager)
    content = bytes(quantizer.quantize(calibrator.get_model_qsvs()).quantized_model)
    out.write_bytes(content)


def main(tool, folder, *cases):
    convert = {"moelite": moelite, "onnx2tf": onnx2tf, "litert-torch": litert_torch}[tool]
    if tool != "onnx2tf":  # imports and first calls are not timed
        convert(
            nn.Sequential(nn.Conv2d(3, 4, 3), nn.ReLU()).eval(), torch.randn(2, 3, 8, 8), Path(folder, "warm.tflite")
        )
    for place, case in enumerate(cases):
        model, calibration, _ = conversion_cases.make(case)
        out, start = Path(folder, f"{tool}-{place}.tflite"), time.perf_counter()
        try:
            convert(model, calibration, out)
            result = {"seconds": time.perf_counter() - start}
        except Exception as error:
            result = {"error": " ".join(f"{type(error).__name__}: {error}".split())[:100]}
        out.with_suffix(".json").write_text(json.dumps(result))


if __name__ == "__main__":
    main(*sys.argv[1:])
