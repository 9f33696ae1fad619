"""Runs in onnx2tf's own environment: `python onnx_worker.py MODEL.onnx FOLDER`.

It reads calibration.npy and checked.npy (float, channels first), and writes model.tflite and onnx_outputs.npz.
"""

import sys
from pathlib import Path

import numpy as np
import onnx2tf
import onnxruntime
import tensorflow as tf


def main(source: str, folder: Path) -> None:
    calibration = np.load(folder / "calibration.npy", mmap_mode="r")
    session = onnxruntime.InferenceSession(source, providers=["CPUExecutionProvider"])
    (given,) = session.get_inputs()
    checked = np.load(folder / "checked.npy")
    runs = [session.run(None, {given.name: x[None]}) for x in checked]
    np.savez(folder / "onnx_outputs.npz", *map(np.concatenate, zip(*runs, strict=True)))

    model = onnx2tf.convert(
        input_onnx_file_path=source,
        output_folder_path=str(folder / "tensorflow"),
        overwrite_input_shape=[f"{given.name}:{','.join(map(str, (1, *calibration.shape[1:])))}"],
        tflite_backend="tf_converter",
        output_integer_quantized_tflite=True,  # else it pads max pools with a value that no int8 range holds
        disable_model_save=True,
        verbosity="error",
    )
    # In that mode it pads them with zeros, which is not always the same. Sorted, as it may reorder the axes.
    translated = tf.nest.flatten(model(np.moveaxis(checked[:1], 1, -1)))
    for ours, theirs in zip(translated, runs[0], strict=True):
        if np.linalg.norm(np.sort(ours, None) - np.sort(theirs, None)) > 0.01 * np.linalg.norm(theirs) + 1e-4:
            sys.exit("Error: its float model does not compute what the ONNX graph does.")
    # A plain function keeps the outputs in the order of the ONNX graph's.
    function = tf.function(model).get_concrete_function(tf.TensorSpec(model.inputs[0].shape, tf.float32, "input"))
    converter = tf.lite.TFLiteConverter.from_concrete_functions([function])
    converter.optimizations = [tf.lite.Optimize.DEFAULT]
    converter.representative_dataset = lambda: ([np.moveaxis(x, 0, -1)[None]] for x in calibration)
    converter.target_spec.supported_ops = [tf.lite.OpsSet.TFLITE_BUILTINS_INT8]
    converter.inference_input_type = converter.inference_output_type = tf.int8
    (folder / "model.tflite").write_bytes(converter.convert())


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]))
