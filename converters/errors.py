class ConversionError(ValueError):
    """The model or its calibration data cannot be converted. The message names the cause and the way out."""


class UnsupportedLayerError(ConversionError):
    """A layer has no INT8 form. `layer` is its path in the PyTorch model."""

    def __init__(self, layer: str, reason: str) -> None:
        super().__init__(f"Layer '{layer}' cannot be converted: {reason}")
        self.layer, self.reason = layer, reason


class NoLoweringError(Exception):
    """Raised by a lowering, which does not know its layer; the tracer adds that."""
