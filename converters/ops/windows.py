"""Sliding windows, as convolutions and pools have them."""

from dataclasses import dataclass, replace

import torch.nn.functional as F
from torch import Tensor


@dataclass(frozen=True)
class Window:
    """A window's walk along one axis."""

    size: int = 1
    stride: int = 1
    before: int = 0
    after: int = 0
    dilation: int = 1

    @property
    def span(self) -> int:
        return (self.size - 1) * self.dilation + 1

    def steps(self, length: int) -> int:
        return (length + self.before + self.after - self.span) // self.stride + 1

    def reaching(self, length: int, steps: int) -> "Window":
        """With just enough padding at the end to take this many steps."""
        return replace(self, after=max(0, (steps - 1) * self.stride + self.span - length - self.before))

    def is_same(self, length: int) -> bool:
        """Whether TFLite's SAME padding gives these very windows."""
        steps = -(-length // self.stride)
        total = max(0, (steps - 1) * self.stride + self.span - length)
        return self.steps(length) == steps and self.before == total // 2

    def unpadded(self) -> "Window":
        return replace(self, before=0, after=0)


Windows = tuple[Window, Window]


def is_padded(windows: Windows) -> bool:
    return any(window.before or window.after for window in windows)


def pad_for(windows: Windows, x: Tensor, value: float = 0) -> Tensor:
    rows, columns = windows
    return F.pad(x, (0, 0, columns.before, columns.after, rows.before, rows.after), value=value)


def window_options(windows: Windows) -> dict[str, int | str]:
    rows, columns = windows
    return {"padding": "SAME" if is_padded(windows) else "VALID", "strideH": rows.stride, "strideW": columns.stride}
