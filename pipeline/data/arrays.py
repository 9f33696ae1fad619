"""Images and labels as arrays, named as MedMNIST or Keras names them."""

from collections.abc import Mapping

import numpy as np
import torch

from moelite.pipeline.data.dataset import Split
from moelite.pipeline.data.splitting import MAX_CLASSES, SPLIT_NAMES
from moelite.pipeline.errors import BuildError

LAYOUTS = (("{}_images", "{}_labels"), ("x_{}", "y_{}"))


def _pixels(images: np.ndarray, key: str) -> torch.Tensor:
    if images.ndim == 3:
        images = images[..., None]
    if images.ndim != 4 or images.shape[3] not in (1, 3) or images.size == 0:
        is_volume = images.ndim == 5 or (images.ndim == 4 and min(images.shape[1:]) > 4)
        kind = "is 3-D data, which is not supported: it has" if is_volume else "has"
        raise BuildError(f"{key} {kind} shape {images.shape}; it must be N×H×W, N×H×W×1 or N×H×W×3.")
    if images.dtype != np.uint8:
        raise BuildError(f"{key} is {images.dtype}. Save the pixels as uint8, from 0 to 255.")
    return torch.from_numpy(np.ascontiguousarray(images))


def class_numbers(labels: np.ndarray, count: int, key: str) -> torch.Tensor:
    """From a number or a one-hot row for each of `count` images."""
    if labels.ndim == 2 and labels.shape[1] > 1 and np.isin(labels, (0, 1)).all() and len(labels) == count:
        if (labels.sum(1) != 1).any():
            raise BuildError(f"{key} is multi-label data, which is not supported: each image needs exactly one class.")
        labels = labels.argmax(1)
    if labels.shape not in ((count,), (count, 1)):
        raise BuildError(f"{key} has shape {labels.shape}; it must hold one class for each of {count} images.")
    if labels.dtype.kind not in "biuf" or not np.isin(labels, np.arange(MAX_CLASSES)).all():
        raise BuildError(f"{key} must be whole numbers from 0 to {MAX_CLASSES - 1}.")
    return torch.from_numpy(labels.astype(np.int64).ravel())


def read_arrays(arrays: Mapping[str, np.ndarray]) -> tuple[dict[str, Split], list[str] | None]:
    """The splits that are there, and the classes' names if they are."""
    keys, splits = {key.lower(): key for key in arrays}, {}
    layout = next((pair for pair in LAYOUTS if any(form.format("train") in keys for form in pair)), LAYOUTS[0])
    for spelling, name in SPLIT_NAMES.items():
        pair = [form.format(spelling) for form in layout]
        if spelling != "train" and not keys.keys() & pair:
            continue
        for key in pair:
            if key not in keys:
                raise BuildError(f"The data has no array {key}; it has: {', '.join(arrays) or 'none'}.")
        images = _pixels(arrays[keys[pair[0]]], pair[0])
        splits[name] = Split(images, class_numbers(arrays[keys[pair[1]]], len(images), pair[1]))
    if "label_names" not in arrays:
        return splits, None
    return splits, [n.decode(errors="replace") if isinstance(n, bytes) else str(n) for n in arrays["label_names"].flat]
