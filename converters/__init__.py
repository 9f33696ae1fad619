"""Float PyTorch models to fully INT8 TFLite files, with a simulator that predicts the runtime's integers."""

from moelite.converters.conversion import CalibratedModel, calibrate, convert
from moelite.converters.diagnosis import layer_differences, layer_noise
from moelite.converters.errors import ConversionError, UnsupportedLayerError
from moelite.converters.fake_quant import FakeQuantModel, fake_quantise
from moelite.converters.grid import Grid
from moelite.converters.passes import Profile
from moelite.converters.quantized import QuantizedModel

__all__ = [
    "CalibratedModel",
    "ConversionError",
    "FakeQuantModel",
    "Grid",
    "Profile",
    "QuantizedModel",
    "UnsupportedLayerError",
    "calibrate",
    "convert",
    "fake_quantise",
    "layer_differences",
    "layer_noise",
]
