"""The operators. Each class holds its float form, scale rule, integer form, cost and flatbuffer options."""

from moelite.converters.ops.activations import Elu, LeakyRelu, Logistic, LogSoftmax, Lookup, Softmax
from moelite.converters.ops.base import Input, Kernels, Op, Shape, Site
from moelite.converters.ops.convolution import Conv, IntegerConv
from moelite.converters.ops.elementwise import Add, Affine, Constant, Mul, Sub
from moelite.converters.ops.movement import CHANNELS, Concat, Pad, Reshape, RowPad, Slice, Take, Transpose
from moelite.converters.ops.pooling import MaxPool, Mean
from moelite.converters.ops.resize import ResizeBilinear
from moelite.converters.ops.windows import Window, Windows

__all__ = [
    "CHANNELS",
    "Add",
    "Affine",
    "Concat",
    "Constant",
    "Conv",
    "Elu",
    "Input",
    "IntegerConv",
    "Kernels",
    "LeakyRelu",
    "LogSoftmax",
    "Logistic",
    "Lookup",
    "MaxPool",
    "Mean",
    "Mul",
    "Op",
    "Pad",
    "Reshape",
    "ResizeBilinear",
    "RowPad",
    "Shape",
    "Site",
    "Slice",
    "Softmax",
    "Sub",
    "Take",
    "Transpose",
    "Window",
    "Windows",
]
