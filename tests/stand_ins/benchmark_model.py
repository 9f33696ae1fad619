"""Stands in for TFLite's benchmark_model: its flags and its output, round the real interpreter."""

import sys
import time
from pathlib import Path

import numpy as np
from ai_edge_litert.interpreter import Interpreter

flags = dict(argument.removeprefix("--").split("=", 1) for argument in sys.argv[1:])
if flags.get("use_nnapi") == "true":
    print("INFO: Though NNAPI delegate is explicitly applied, the model graph will not be executed by the delegate.")
else:
    delegate = "GPU" if flags.get("use_gpu") == "true" else "XNNPACK"
    outcome = "the model graph will be completely executed by the delegate"
    print(f"INFO: Explicitly applied {delegate} delegate, and {outcome}.")
interpreter = Interpreter(flags["graph"])
interpreter.allocate_tensors()
(details,) = interpreter.get_input_details()
layer, file = flags["input_layer_value_files"].split(":")
assert layer == flags["input_layer"] == details["name"]
shape = [int(length) for length in flags["input_layer_shape"].split(",")]
interpreter.set_tensor(details["index"], np.fromfile(file, details["dtype"]).reshape(shape))
start = time.perf_counter()
interpreter.invoke()
took = round(1e6 * (time.perf_counter() - start)) + 1
outputs = (interpreter.get_tensor(output["index"]).tobytes() for output in interpreter.get_output_details())
Path(flags["output_filepath"]).write_bytes(b"".join(outputs))
print("INFO: count=9 first=900000 curr=800000 min=800000 max=900000 avg=850000 std=5 p5=1 median=2 p95=3")
print(f"INFO: count=1 curr={took} p5={took} median={took} p95={took}")
print(
    f"INFO: Inference timings in us: Init: 1500, First inference: 900000, Warmup (avg): 850000, Inference (avg): {took}"
)
