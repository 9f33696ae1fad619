"""The 256 real values that an int8 tensor can stand for."""

import math
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

Interval = tuple[float, float]
UNBOUNDED: Interval = (-math.inf, math.inf)
RELU: Interval = (0.0, math.inf)
RELU6: Interval = (0.0, 6.0)
# Products of two scales must stay normal float32 numbers.
SMALLEST_SCALE = 1e-18


@dataclass(frozen=True)
class Grid:
    """real = scale × (integer − zero_point). The scale is a float32 value, as in the file."""

    scale: float
    zero_point: int

    def __post_init__(self) -> None:
        object.__setattr__(self, "scale", float(np.float32(self.scale)))

    @classmethod
    def covering(cls, low: float, high: float) -> "Grid":
        low, high = min(low, 0.0), max(high, 0.0)
        scale = max((high - low) / 255, SMALLEST_SCALE)
        return cls(scale, round(-128 - low / scale))

    @property
    def interval(self) -> Interval:
        return self.scale * (-128 - self.zero_point), self.scale * (127 - self.zero_point)

    def widened(self, scale: float, limits: Interval) -> "Grid":
        """A grid of this larger scale, or of the largest that stays within `limits`."""
        low = max(limits[0], scale * (-128 - self.zero_point))
        high = min(limits[1], low + 255 * scale)
        return Grid.covering(max(limits[0], high - 255 * scale), high)

    def quantise(self, real: Tensor) -> Tensor:
        return (real / self.scale).round_().add_(self.zero_point).clamp_(-128, 127).to(torch.int8)

    def dequantise(self, integers: Tensor) -> Tensor:
        return (integers.float() - self.zero_point) * self.scale
