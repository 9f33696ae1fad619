"""From what the user gave to a Dataset of one image size."""

import itertools
import statistics
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from rich.console import Console
from torch.utils.data import Dataset as TorchDataset

from moelite.firmware_harness.images import find_images, prepare_image, upright_size
from moelite.firmware_harness.parity import read_npz, spread
from moelite.pipeline.data.arrays import class_numbers, read_arrays
from moelite.pipeline.data.dataset import Dataset, Split
from moelite.pipeline.data.folders import Photo, list_folder
from moelite.pipeline.data.named import is_name, load_named
from moelite.pipeline.data.splitting import SPLIT_NAMES, clean_name, complete, divide, number_classes
from moelite.pipeline.data.stored import store_photos, store_pixels
from moelite.pipeline.data.tables import list_table
from moelite.pipeline.data.torch_datasets import as_picture, class_names, pictures_and_labels
from moelite.pipeline.errors import BuildError

USUAL_SIDE, LARGEST_KEPT_SIDE, LARGEST_SIDE = 96, 128, 4096
IMAGES_FOR_SIZE = 33
TABLE_SUFFIXES = (".csv", ".tsv", ".txt")

DataSource = str | Path | Dataset | TorchDataset[Any] | Mapping[str, TorchDataset[Any]]
ImageSize = int | Sequence[int]
Size = tuple[int, int]
Loaded = tuple[dict[str, Split], Sequence[str] | None]  # the splits that were given, and the classes' names


def height_and_width(size: ImageSize) -> Size:
    sides = [size] if isinstance(size, int) else list(size)
    if len(sides) not in (1, 2) or not 0 < min(sides) <= max(sides) <= LARGEST_SIDE:
        raise BuildError(f"Pass the --image-size, such as 224 or 96x128, up to {LARGEST_SIDE}.")
    return sides[0], sides[-1]


def _suitable_size(sizes: Sequence[Size], usual_side: int) -> Size:
    """The images' own if it is small and nearly all share it; otherwise a square that enlarges few of them."""
    common = statistics.mode(sizes)
    if max(common) <= max(LARGEST_KEPT_SIDE, usual_side) and sizes.count(common) > len(sizes) / 2:
        return common
    return (min(usual_side, statistics.median_low(map(min, sizes))),) * 2


def _from_photos(source: Path, size: Size | None, usual_side: int, console: Console) -> Loaded:
    photos: list[Photo] = sorted(list_folder(source) if source.is_dir() else list_table(source))
    trained = {photo.label for photo in photos if photo.split == "train"}
    for photo in photos:
        if trained and photo.label not in trained:
            raise BuildError(f"The class {photo.label!r} of {photo.path} has no training images. Is it spelt alike?")
    labels, names = number_classes([photo.label for photo in photos], by_value=source.is_file())
    files = [photo.path for photo in photos]
    size = size or _suitable_size([upright_size(files[row]) for row in spread(len(files), IMAGES_FOR_SIZE)], usual_side)
    images = store_photos(source.resolve(), files, size, console)
    return divide(Split(images, labels), [photo.split for photo in photos]), names


def _from_torch(sources: Mapping[str, Any], size: Size | None, usual_side: int) -> Loaded:
    if unknown := sources.keys() - SPLIT_NAMES.keys():
        raise BuildError(f"There is no split {min(unknown)!r}. The splits are train, val and test.")
    given: list[tuple[str, Any]] = []
    items = ((SPLIT_NAMES[name], *pair) for name, source in sources.items() for pair in pictures_and_labels(source))
    with torch.random.fork_rng(devices=[]):  # so that random transforms give the same images again, for resuming
        torch.manual_seed(0)
        first = list(itertools.islice(items, IMAGES_FOR_SIZE))
        if not first:
            raise BuildError("The data set is empty.")
        size = size or _suitable_size([picture.size[::-1] for _, picture, _ in first], usual_side)

        def prepared() -> Iterator[np.ndarray]:
            for split, picture, label in itertools.chain(first, items):
                given.append((split, label))
                yield prepare_image(picture, (*size, 3))

        images = store_pixels(prepared(), size)
    splits, labels = zip(*given, strict=True)
    names = next(filter(None, map(class_names, sources.values())), None)
    if len({label.shape for label in labels}) > 1:
        raise BuildError("The data set's labels differ in length. Multi-label data is not supported.")
    if labels[0].dtype.kind == "U":
        numbers, names = number_classes([clean_name(str(label)) for label in labels])
    else:
        numbers = class_numbers(np.stack(labels), len(labels), "The data set's label array")
    return divide(Split(images, numbers), splits), names


def _resized(splits: Mapping[str, Split], size: Size | None) -> dict[str, Split]:
    if size is None or all(split.images.shape[1:3] == size for split in splits.values()):
        return dict(splits)
    pictures = (as_picture(s.images[row : row + 1][0].numpy()) for s in splits.values() for row in range(len(s)))
    images = store_pixels((prepare_image(picture, (*size, 3)) for picture in pictures), size)
    labels = torch.cat([split.labels for split in splits.values()])
    return divide(Split(images, labels), [name for name, split in splits.items() for _ in range(len(split))])


def load_data(
    source: DataSource, image_size: ImageSize | None = None, usual_side: int = USUAL_SIDE, quiet: bool = True
) -> Dataset:
    """Load a folder, a CSV, an .npz, a data set by name, a torch Dataset, or one for each split in a dict.

    Without `image_size`, arrays keep their size, and photos that are large or unequal are cut to `usual_side`.
    """
    size = None if image_size is None else height_and_width(image_size)
    if isinstance(source, Dataset):
        splits = {"train": source.train, "val": source.validation, "test": source.test}
        return complete(_resized(splits, size), source.labels) if size else source
    if not isinstance(source, str | Path):
        return complete(*_from_torch(source if isinstance(source, Mapping) else {"train": source}, size, usual_side))
    path = Path(source)
    # `build digits --out digits` makes a folder that must not hide the name.
    is_photos = path.is_dir() and (not is_name(str(source)) or bool(find_images(path)))
    if is_photos or (path.is_file() and path.suffix.lower() in TABLE_SUFFIXES):
        return complete(*_from_photos(path, size, usual_side, Console(stderr=True, quiet=quiet)))
    if path.suffix.lower() in (".xlsx", ".xls", ".ods", ".numbers"):
        raise BuildError(f"{path} is a workbook. Save its list of files and labels as CSV.")
    splits, names = read_arrays(read_npz(path) if path.is_file() else load_named(str(source)))
    return complete(_resized(splits, size), names)
