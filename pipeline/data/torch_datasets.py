"""Any torch Dataset of (image, label) pairs."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch.utils.data import Dataset, IterableDataset

from moelite.pipeline.errors import BuildError


def as_picture(image: Any) -> Image.Image:
    """From a PIL image, or from uint8 or 0..1 pixels: a tensor has its channels first, and an array last."""
    if isinstance(image, Image.Image):
        return image
    if isinstance(image, torch.Tensor):
        image = image.movedim(0, -1) if image.ndim == 3 and len(image) <= 4 else image
        image = (image.float() if image.is_floating_point() else image).numpy(force=True)
    pixels = np.asarray(image)
    if pixels.ndim not in (2, 3) or pixels.shape[2:] not in ((), (1,), (3,), (4,)):
        raise BuildError(
            f"The data set gives an image of shape {pixels.shape}. 3-D data and batches are not supported."
        )
    if pixels.dtype.kind == "f" and 0 <= pixels.min() <= pixels.max() <= 1:
        pixels = np.round(255 * pixels).astype(np.uint8)
    if pixels.dtype != np.uint8:
        raise BuildError(
            f"The data set gives {pixels.dtype} pixels from {pixels.min():g} to {pixels.max():g}. "
            "Give uint8, or floats from 0 to 1: leave out Normalize, and pass mean and std with your model."
        )
    return Image.fromarray(pixels[..., 0] if pixels.shape[2:] == (1,) else pixels)


def pictures_and_labels(source: Any) -> Iterator[tuple[Image.Image, Any]]:
    for item in source if isinstance(source, IterableDataset) else (source[row] for row in range(len(source))):
        if not isinstance(item, tuple | list) or len(item) < 2:
            raise BuildError(f"The data set gives a {type(item).__name__}; it must give (image, label) pairs.")
        yield as_picture(item[0]), np.asarray(item[1])


def class_names(source: Dataset[Any]) -> list[str] | None:
    """As torchvision's data sets keep them, also below a Subset."""
    if hasattr(source, "classes"):
        return list(map(str, source.classes))
    return class_names(source.dataset) if hasattr(source, "dataset") else None
