"""The fixed-point arithmetic of TFLite's reference kernels, on int64 tensors."""

import math

import torch
from torch import Tensor

INT32_MAX = 2**31 - 1


def round_away(x: Tensor) -> Tensor:
    """Round, with halves away from zero."""
    return (x.double().abs() + 0.5).floor().copysign(x).long()


def multiplier(ratio: Tensor | float) -> tuple[Tensor, Tensor]:
    """A ratio as a 31-bit fraction and a power of two."""
    fraction, exponent = torch.frexp(torch.as_tensor(ratio, dtype=torch.float64))
    mantissa = round_away(fraction * 2**31)
    carried = (mantissa == 2**31).long()
    mantissa, exponent = mantissa >> carried, exponent + carried
    return mantissa * (exponent >= -31), exponent * (exponent >= -31)


def _product(a: Tensor, b: Tensor | int) -> Tensor:
    return (a * b + 2**30) >> 31


def shift_right(x: Tensor, bits: Tensor | int) -> Tensor:
    """Divide by a power of two, with halves away from zero."""
    return x.sign() * ((x.abs() + ((1 << bits) >> 1)) >> bits)


def scale_by(x: Tensor, mantissa: Tensor, exponent: Tensor) -> Tensor:
    """Multiply as the kernels do, rounding twice."""
    return shift_right(_product(x.long() << exponent.clamp(min=0), mantissa), (-exponent).clamp(min=0))


def rescale(x: Tensor, ratio: Tensor | float) -> Tensor:
    return scale_by(x, *multiplier(ratio))


def _fixed(real: float, integer_bits: int = 0) -> int:
    return round(real * 2 ** (31 - integer_bits))


def _exp_of_negative(x: Tensor) -> Tensor:
    """Q4.27 in, Q0.31 out: a Taylor series round −1/8, times exp(−2^k) for each higher bit."""
    quarter = 1 << 25
    remainder = (x & (quarter - 1)) - quarter
    t = (remainder << 4) + (1 << 28)
    t2 = _product(t, t)
    higher = shift_right(_product(shift_right(_product(t2, t2), 2) + _product(t2, t), _fixed(1 / 3)) + t2, 1)
    result = _fixed(math.exp(-1 / 8)) + _product(t + higher, _fixed(math.exp(-1 / 8)))
    for power in range(-2, 4):
        has_bit = (remainder - x) & (1 << (27 + power)) != 0
        result = torch.where(has_bit, _product(result, _fixed(math.exp(-(2.0**power)))), result)
    return result


def fixed_point_logistic(x: Tensor) -> Tensor:
    """Q4.27 in, Q0.31 out, by Newton's division."""
    half_denominator = (_exp_of_negative(-x.abs()) + INT32_MAX + 1) >> 1
    estimate = _fixed(48 / 17, 2) + _product(half_denominator, _fixed(-32 / 17, 2))
    for _ in range(3):
        estimate = estimate + (_product(estimate, _fixed(1, 2) - _product(half_denominator, estimate)) << 2)
    positive = (estimate << 1).clamp(max=INT32_MAX)
    return torch.where(x == 0, 1 << 30, torch.where(x > 0, positive, INT32_MAX - positive))
