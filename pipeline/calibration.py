"""Calibration inputs for `moelite convert`, from a data set, an array or a folder of images."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from moelite.firmware_harness.images import find_images, prepare_image, read_image
from moelite.firmware_harness.parity import read_npz, spread
from moelite.pipeline.data import load_data
from moelite.pipeline.data.loading import height_and_width
from moelite.pipeline.data.torch_datasets import as_picture
from moelite.pipeline.errors import BuildError
from moelite.pipeline.sources import Source

BATCH = 16


@dataclass(frozen=True)
class Inputs:
    """Float NCHW inputs, made only when they are asked for."""

    count: int
    take: Callable[[Sequence[int]], Tensor]
    description: str

    def batches(self) -> Iterator[Tensor]:
        return (self.take(range(start, min(start + BATCH, self.count))) for start in range(0, self.count, BATCH))

    def sample(self, count: int) -> Tensor:
        return self.take(spread(self.count, count).tolist())


def _items(data: str | Path, samples: int) -> np.ndarray | list[Path]:
    path = Path(data)
    if path.is_dir():
        files = find_images(path)
        return [files[row] for row in spread(len(files), samples)]
    if path.suffix.lower() == ".npy":
        try:
            arrays = {"": np.load(path, mmap_mode="r", allow_pickle=False)}
        except (ValueError, EOFError) as error:
            raise BuildError(f"{path} cannot be read as a plain array: {error}") from error
    elif path.is_file():
        arrays = read_npz(path)
    else:
        return load_data(data).train.balanced_sample(samples).images[:].numpy()
    named = [arrays[key] for key in ("train_images", "x_train") if key in arrays]
    found = named or [array for array in arrays.values() if array.ndim > 2]
    if len(found) != 1:
        raise BuildError(f"{path} must hold train_images, x_train, or just one array of images.")
    return np.asarray(found[0][spread(len(found[0]), samples)])


def load_inputs(
    data: str | Path,
    source: Source,
    samples: int,
    size: Sequence[int] | None,
    mean: Sequence[float] | None,
    std: Sequence[float] | None,
) -> Inputs:
    items = _items(data, samples)
    if not len(items):
        raise BuildError(f"{data} holds no images.")
    own_shape: tuple[int, ...] = ()
    if isinstance(items, np.ndarray):
        if items.dtype.kind == "f":
            if size or mean or std:
                raise BuildError(f"{data} holds floats, which are used as they are; leave out the size, mean and std.")
            ready = torch.from_numpy(items.astype(np.float32))
            return Inputs(len(ready), lambda rows: ready[list(rows)], "the calibration floats, channels last")
        own_shape = items.shape[1:] if items.ndim == 4 else (*items.shape[1:], 1)
        if items.dtype != np.uint8 or len(own_shape) != 3 or own_shape[2] not in (1, 3):
            raise BuildError(
                f"{data} must hold uint8 NHWC pixels or float NCHW inputs, not {items.dtype} {items.shape}."
            )
    size = height_and_width(size or source.size or own_shape[:2] or source.usual_size or ())
    channels = source.channels or (own_shape[2] if own_shape else 3)
    shape, mean, std = (*size, channels), tuple(mean or source.mean), tuple(std or source.std)
    shift, divisor = (values.view(-1, 1, 1) for values in replace(source, mean=mean, std=std).normalisation(channels))

    def pixels(row: int) -> np.ndarray:
        item = items[row]
        if isinstance(item, Path):
            return read_image(item, shape)
        return prepare_image(as_picture(item), shape)

    def take(rows: Sequence[int]) -> Tensor:
        with ThreadPoolExecutor() as pool:
            batch = torch.from_numpy(np.stack(list(pool.map(pixels, rows))))
        return (batch.permute(0, 3, 1, 2) / 255 - shift) / divisor

    return Inputs(len(items), take, f"{size[0]}×{size[1]}×{channels}, (pixel / 255 − {list(mean)}) / {list(std)}")
