"""Which function lowers which ATen operator."""

from collections.abc import Callable
from typing import Any, TypeVar

Lowering = TypeVar("Lowering", bound=Callable[..., Any])
LOWERINGS: dict[str, Callable[..., Any]] = {}


def lowers(*names: str) -> Callable[[Lowering], Lowering]:
    """Register a function that takes ATen's arguments, with a `Value` for each traced tensor.

    It also serves the in-place forms. The first line of its docstring goes on the page of supported operators.
    """

    def register(function: Lowering) -> Lowering:
        LOWERINGS.update(dict.fromkeys(names, function))
        return function

    return register
