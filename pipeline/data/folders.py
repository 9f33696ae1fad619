"""Photos in a folder per class, with or without a folder per split above."""

from pathlib import Path
from typing import NamedTuple

from moelite.firmware_harness.images import find_images
from moelite.pipeline.data.splitting import SPLIT_NAMES, clean_name
from moelite.pipeline.errors import BuildError


class Photo(NamedTuple):
    split: str
    label: str
    path: Path


def _has_splits(root: Path, places: list[tuple[str, ...]]) -> bool:
    """A class may be called train too, beside car and ship."""
    tops = {place[0] for place in places if len(place) > 1}
    others = sorted(top for top in tops if top.casefold() not in SPLIT_NAMES)
    if others and len(tops) - len(others) > 1:
        raise BuildError(f"{root / others[0]} stands beside the splits' folders. Move it into one of them, or away.")
    return bool(tops) and not others


def list_folder(root: Path) -> list[Photo]:
    files = find_images(root)
    places = [file.parts[len(root.parts) :] for file in files]
    depth, photos = int(_has_splits(root, places)), []
    for file, place in zip(files, places, strict=True):
        if len(place) < depth + 2:
            raise BuildError(f"{file} has no class. Put each image in its class's folder, or list them in a CSV.")
        photos.append(Photo(SPLIT_NAMES[place[0].casefold()] if depth else "train", clean_name(place[depth]), file))
    if not photos:
        raise BuildError(f"{root} holds no images.")
    if len({photo.label for photo in photos}) == 1 and all(len(place) > depth + 2 for place in places):
        inner = root.joinpath(*places[0][: depth + 1])
        raise BuildError(f"{root} has only one class folder. If the classes are inside {inner}, pass that.")
    return photos
