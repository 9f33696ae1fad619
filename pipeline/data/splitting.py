"""Number the classes, and make the splits that the data lacks."""

import hashlib
import unicodedata
from collections.abc import Mapping, Sequence

import torch
from torch import Tensor

from moelite.pipeline.data.dataset import Dataset, Images, Split, in_batches
from moelite.pipeline.errors import BuildError

HELD_OUT, MOST_HELD_OUT = 0.15, 5000
MAX_CLASSES = 10_000
SPLIT_NAMES = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation"), "val"),
    **dict.fromkeys(("test", "testing"), "test"),
}


def clean_name(name: str) -> str:
    """macOS spells an accent as two characters, and a file name need not be Unicode at all."""
    return unicodedata.normalize("NFC", name.encode(errors="backslashreplace").decode()).strip()


def number_classes(names: Sequence[str], by_value: bool = False) -> tuple[Tensor, list[str]]:
    """Each image's class, and the classes: sorted as torchvision's ImageFolder does, or numbers `by_value`."""
    classes = sorted(set(names))
    if by_value and all(name.isdecimal() for name in classes):
        classes.sort(key=float)
    if len(classes) > MAX_CLASSES:
        raise BuildError(f"There are {len(classes):,} classes; the limit is {MAX_CLASSES:,}.")
    numbers = {name: number for number, name in enumerate(classes)}
    return torch.tensor([numbers[name] for name in names]), classes


def _originals(images: Images) -> Tensor:
    """For each image, the first one that has the same pixels."""
    first: dict[bytes, int] = {}
    digests = (hashlib.sha256(x.tobytes()).digest() for pixels in in_batches(images) for x in pixels.numpy())
    return torch.tensor([first.setdefault(digest, row) for row, digest in enumerate(digests)])


def hold_out(split: Split) -> tuple[Split, Split]:
    """The rest, and a share of each class with all its copies. The cut is fixed, so every seed meets the same test."""
    originals, copy_of = _originals(split.images).unique(return_inverse=True)
    distinct = Split(originals, split.labels[originals])
    counts = distinct.labels.bincount()
    taken = (counts * min(HELD_OUT, MOST_HELD_OUT / len(distinct))).round().clamp(min=1).minimum(counts - 1)
    held = (distinct.rank_in_class(seed=0) < taken[distinct.labels])[copy_of]
    return split[~held], split[held]


def complete(given: Mapping[str, Split], labels: Sequence[str] | None) -> Dataset:
    """From "train", and any of "val" and "test"."""
    splits = dict(given)
    if "train" not in splits:
        raise BuildError(f"The data has no training split, only: {', '.join(splits) or 'none'}.")
    classes = 1 + max(int(split.labels.max()) for split in splits.values())
    names = tuple(map(str, range(classes)) if labels is None else labels)
    if len(names) < classes:
        raise BuildError(f"label_names has {len(names)} entries, but the labels go up to {classes - 1}.")
    if len(trained := splits["train"].labels.unique()) < 2:
        raise BuildError(f"The training images are all of one class, {names[trained[0]]!r}; a classifier needs two.")
    for name in ("test", "val"):
        if name not in splits:
            splits["train"], splits[name] = hold_out(splits["train"])
    if not all(map(len, splits.values())):
        raise BuildError("There are too few images to hold out validation and test splits: give 3 or more per class.")
    sizes = {name: tuple(split.images.shape[1:]) for name, split in splits.items()}
    if len(set(sizes.values())) > 1:
        raise BuildError(f"The splits differ in image size: {sizes}.")
    return Dataset(splits["train"], splits["val"], splits["test"], names)


def divide(everything: Split, split_names: Sequence[str]) -> dict[str, Split]:
    """By the name of each image's split."""
    return {name: everything[torch.tensor([own == name for own in split_names])] for name in dict.fromkeys(split_names)}
