"""validation.npz: what the gate and the experts answered, so that `tune` needs neither torch nor the images."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from moelite.firmware_harness.parity import read_npz, to_npz
from moelite.firmware_harness.runner import BundleError


class Outputs(NamedTuple):
    integers: list[np.ndarray]  # the gate's, then each expert's
    labels: np.ndarray
    real: list[np.ndarray] | None = None  # on the test split: the float models', in steps of the same grid


def rounded(real: Sequence[np.ndarray]) -> list[np.ndarray]:
    return [steps.round().clip(-128, 127).astype(np.int8) for steps in real]


def to_stored(validation: Outputs, test: Outputs) -> bytes:
    groups = {"": validation.integers, "test/": test.integers, "float/": rounded(test.real or [])}
    arrays = {f"{prefix}{place}": y for prefix, outputs in groups.items() for place, y in enumerate(outputs)}
    return to_npz(arrays | {"labels": validation.labels, "test/labels": test.labels})


def read_stored(path: Path, count: int) -> tuple[Outputs, Outputs | None]:
    """Of `count` files, on the validation split and, if they are there, on the test split."""
    arrays = read_npz(path)

    def group(prefix: str) -> list[np.ndarray]:
        return [arrays[f"{prefix}{place}"] for place in range(count)]

    try:
        test = Outputs(group("test/"), arrays["test/labels"], group("float/")) if "test/labels" in arrays else None
        return Outputs(group(""), arrays["labels"]), test
    except KeyError as error:
        raise BundleError(f"{path} is not this bundle's.") from error
