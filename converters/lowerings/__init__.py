"""ATen operators as graph nodes. An operator that PyTorch defines through others needs no lowering of its own."""

from moelite.converters.lowerings import (  # noqa: F401
    activations,
    arithmetic,
    convolution,
    movement,
    normalisation,
    pooling,
    reductions,
    resize,
)
from moelite.converters.lowerings.registry import LOWERINGS

__all__ = ["LOWERINGS"]
