"""Labelled images, in three splits, from a data set's name or an .npz file."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from moelite.firmware_harness.environments import home
from moelite.firmware_harness.parity import read_npz
from moelite.pipeline.errors import BuildError

PIXEL_SCALE = 1 / 64
HELD_OUT, MOST_HELD_OUT = 0.15, 5000
MAX_CLASSES = 10_000


def to_inputs(pixels: Tensor) -> Tensor:
    """uint8 NHWC pixels as the float NCHW batch that a model takes: (pixel − 128) / 64."""
    return pixels.permute(0, 3, 1, 2).float().sub_(128).mul_(PIXEL_SCALE)


@dataclass(frozen=True)
class Split:
    images: Tensor  # uint8, NHWC
    labels: Tensor  # int64

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, rows: Tensor | slice) -> "Split":
        return Split(self.images[rows], self.labels[rows])

    def rank_in_class(self, seed: int) -> Tensor:
        """Each image's place, from 0, in a shuffle of its own class."""
        shuffled = torch.randperm(len(self), generator=torch.Generator().manual_seed(seed))
        by_class = shuffled[self.labels[shuffled].argsort(stable=True)]
        counts = self.labels.bincount()
        ranks = torch.empty_like(by_class)
        ranks[by_class] = torch.arange(len(self)) - (counts.cumsum(0) - counts)[self.labels[by_class]]
        return ranks

    def balanced_sample(self, count: int, seed: int = 0) -> "Split":
        """`count` images, taken from each class in turn."""
        return self[self.rank_in_class(seed).argsort(stable=True)[:count]]

    def hold_out(self, share: float) -> tuple["Split", "Split"]:
        """The rest, and `share` of each class. The cut is fixed, so that all seeds meet the same test images."""
        counts = self.labels.bincount()
        taken = (counts * min(share, MOST_HELD_OUT / len(self))).round().clamp(min=1).minimum(counts - 1)
        held = self.rank_in_class(seed=0) < taken[self.labels]
        return self[~held], self[held]


@dataclass(frozen=True)
class Dataset:
    train: Split
    validation: Split
    test: Split
    labels: tuple[str, ...]

    @property
    def shape(self) -> tuple[int, int, int]:
        """Channels, height and width."""
        _, height, width, channels = self.train.images.shape
        return channels, height, width

    @cached_property
    def fingerprint(self) -> str:
        """A digest of all that training may see."""
        digest = hashlib.sha256(repr(self.shape).encode())
        for split in (self.train, self.validation):
            digest.update(split.images.contiguous().numpy().data)
            digest.update(split.labels.contiguous().numpy().data)
        return digest.hexdigest()


def load_data(source: str | Path) -> Dataset:
    """Load `digits`, `cifar10`, a 2-D MedMNIST set by name, or an .npz file in the MedMNIST layout."""
    name = str(source)
    if Path(source).is_file():
        return from_arrays(read_npz(Path(source)))
    if name == "digits":
        return _digits()
    if name == "cifar10":
        return _cifar10()
    if name.isalnum() and "mnist" in name.lower():
        return _medmnist(name.lower())
    raise BuildError(f"{name} is not an .npz file, nor digits, cifar10 or a MedMNIST name such as bloodmnist.")


def _digits() -> Dataset:
    from sklearn.datasets import load_digits

    digits = load_digits()
    pixels = np.round(digits.images * (255 / 16)).astype(np.uint8)
    return from_arrays({"train_images": pixels, "train_labels": digits.target})


def _cifar10() -> Dataset:
    from torchvision.datasets import CIFAR10

    try:
        parts = {name: CIFAR10(home(), train=name == "train", download=True) for name in ("train", "test")}
    except (OSError, RuntimeError) as error:
        raise BuildError(f"cifar10 could not be downloaded ({error}). Pass it as an .npz file instead.") from error
    arrays = {f"{name}_images": part.data for name, part in parts.items()}
    arrays |= {f"{name}_labels": np.array(part.targets) for name, part in parts.items()}
    return from_arrays(arrays | {"label_names": np.array(parts["train"].classes)})


def _medmnist(name: str) -> Dataset:
    import medmnist

    usable = [key for key, info in medmnist.INFO.items() if "3d" not in key and "multi-label" not in info["task"]]
    if name not in usable:
        raise BuildError(f"{name} is not a 2-D, single-label MedMNIST set. Those are: {', '.join(usable)}.")
    info = medmnist.INFO[name]
    home().mkdir(parents=True, exist_ok=True)
    try:
        getattr(medmnist, info["python_class"])("val", download=True, root=str(home()))
    except (OSError, RuntimeError) as error:
        raise BuildError(f"{name} could not be downloaded. Fetch {info['url']} and pass the file instead.") from error
    return from_arrays(read_npz(home() / f"{name}.npz") | {"label_names": np.array(list(info["label"].values()))})


def _read_split(arrays: Mapping[str, np.ndarray], name: str) -> Split:
    for key in (f"{name}_images", f"{name}_labels"):
        if key not in arrays:
            raise BuildError(f"The data has no array {key}; it has: {', '.join(arrays) or 'none'}.")
    images, labels = arrays[f"{name}_images"], arrays[f"{name}_labels"]
    if images.ndim == 3:
        images = images[..., None]
    if images.dtype != np.uint8:
        raise BuildError(f"{name}_images is {images.dtype}. Save the pixels as uint8, from 0 to 255.")
    if images.ndim != 4 or images.shape[3] not in (1, 3) or images.size == 0:
        raise BuildError(f"{name}_images has shape {images.shape}; it must be N×H×W, N×H×W×1 or N×H×W×3.")
    if labels.shape not in ((len(images),), (len(images), 1)):
        raise BuildError(
            f"{name}_labels has shape {labels.shape}; it must hold one class for each of {len(images)} images."
        )
    if labels.dtype.kind not in "biuf" or not np.isin(labels, np.arange(MAX_CLASSES)).all():
        raise BuildError(f"{name}_labels must be whole numbers from 0 to {MAX_CLASSES - 1}.")
    return Split(torch.from_numpy(np.ascontiguousarray(images)), torch.from_numpy(labels.astype(np.int64).ravel()))


def from_arrays(arrays: Mapping[str, np.ndarray]) -> Dataset:
    splits = {"train": _read_split(arrays, "train")}
    for name in ("test", "val"):
        if f"{name}_images" in arrays or f"{name}_labels" in arrays:
            splits[name] = _read_split(arrays, name)
        else:
            splits["train"], splits[name] = splits["train"].hold_out(HELD_OUT)
    if len(splits["train"].labels.unique()) < 2:
        raise BuildError("The training images are all of one class; a classifier needs two or more.")
    if not all(map(len, splits.values())):
        raise BuildError("There are too few images to hold out validation and test splits: give 3 or more per class.")
    sizes = {name: tuple(split.images.shape[1:]) for name, split in splits.items()}
    if len(set(sizes.values())) > 1:
        raise BuildError(f"The splits differ in image size: {sizes}.")
    classes = 1 + max(int(split.labels.max()) for split in splits.values())
    names = arrays.get("label_names", np.arange(classes)).ravel()
    if len(names) < classes:
        raise BuildError(f"label_names has {len(names)} entries, but the labels go up to {classes - 1}.")
    labels = tuple(name.decode(errors="replace") if isinstance(name, bytes) else str(name) for name in names)
    return Dataset(splits["train"], splits["val"], splits["test"], labels)
