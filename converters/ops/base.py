"""What every operator says of itself."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar, Literal

from torch import Tensor

from moelite.converters.grid import RELU6, Grid, Interval

if TYPE_CHECKING:
    from moelite.converters.writer import Operator

Shape = tuple[int, ...]
Kernels = Literal["xnnpack", "reference", "tflm", "tflite-runtime"]


@dataclass(frozen=True)
class Site:
    """An operator's place in an integer graph."""

    inputs: tuple[Grid, ...]
    output: Grid
    clamp: Interval
    input_shapes: tuple[Shape, ...]

    @property
    def input_shape(self) -> Shape:
        return self.input_shapes[0]

    @property
    def activation(self) -> str:
        """The fused activation. Any other bound of the clamp is an end of the output's grid."""
        # The kernels refuse a RELU6 whose 6 is far beyond the grid.
        return (
            "RELU6" if self.clamp == RELU6 and self.output.interval[1] > 6 else "RELU" if self.clamp[0] == 0 else "NONE"
        )


class Op:
    """One TFLite operator. Tensors are NHWC, and their first axis, 1 in the file, takes any batch size here."""

    keeps_grid: ClassVar[bool] = False  # moves values without changing them
    takes_clamp: ClassVar[bool] = False
    per_channel: ClassVar[bool] = False  # does the same to each channel, alone
    on_coral: ClassVar[bool] = True
    own_kernels: ClassVar[tuple[Kernels, ...]] = ()  # beside XNNPACK, the sets that differ from the reference
    smallest_input_scale: ClassVar[float] = 0.0  # below which the fixed-point kernels abort or go wrong
    fixed_grid: ClassVar[Grid | None] = None

    def shape(self, *inputs: Shape) -> Shape:
        return inputs[0]

    def macs(self, output: Shape) -> int:
        return 0

    def real(self, *inputs: Tensor) -> Tensor:
        raise NotImplementedError

    def smallest_scales(self, site: Site) -> tuple[float, float]:
        """Beside the others: the least input scale with which XNNPACK takes it, and twice the least output scale."""
        return 0.0, 0.0

    def integer(self, site: Site, kernels: Kernels, *inputs: Tensor) -> Tensor:
        """The runtime's result before it is clamped. Inputs and result are relative to their zero points."""
        assert self.keeps_grid
        return self.real(*inputs)

    def write(self, site: Site, out: "Operator") -> None:
        raise NotImplementedError


class Input(Op):
    def __init__(self, shape: Shape) -> None:
        self._shape = shape

    def shape(self, *inputs: Shape) -> Shape:
        return self._shape
