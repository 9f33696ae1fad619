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
    runs = [session.run(None, {given.name: x[None]}) for x in np.load(folder / "checked.npy")]
    np.savez(folder / "onnx_outputs.npz", *map(np.concatenate, zip(*runs, strict=True)))

    model = onnx2tf.convert(
        input_onnx_file_path=source,
        output_folder_path=str(folder / "tensorflow"),
        overwrite_input_shape=[f"{given.name}:{','.join(map(str, (1, *calibration.shape[1:])))}"],
        tflite_backend="tf_converter",
        disable_model_save=True,
        verbosity="error",
    )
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
