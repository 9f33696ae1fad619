"""The splits, as training reads them."""

import hashlib
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from moelite.pipeline.data.stored import StoredImages

PIXEL_SCALE = 1 / 64
PIXELS_PER_BATCH = 1 << 18

Images = Tensor | StoredImages  # uint8, NHWC. Indexing either gives a tensor.


def to_inputs(pixels: Tensor) -> Tensor:
    """uint8 NHWC pixels as the float NCHW batch that a model takes: (pixel − 128) / 64."""
    return pixels.permute(0, 3, 1, 2).float().sub_(128).mul_(PIXEL_SCALE)


def in_batches(images: Images, most: int = PIXELS_PER_BATCH) -> Iterator[Tensor]:
    count, height, width, _ = images.shape
    size = max(1, min(most, PIXELS_PER_BATCH // (height * width)))
    return (images[start : start + size] for start in range(0, count, size))


@dataclass(frozen=True)
class Split:
    images: Images
    labels: Tensor  # int64

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, rows: Tensor | slice) -> "Split":
        images = self.images.subset(rows) if isinstance(self.images, StoredImages) else self.images[rows]
        return Split(images, self.labels[rows])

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
            for pixels in in_batches(split.images):
                digest.update(pixels.contiguous().numpy().data)
            digest.update(split.labels.contiguous().numpy().data)
        return digest.hexdigest()
