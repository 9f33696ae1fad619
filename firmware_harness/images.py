"""The one way in which an image file becomes pixels, for training, calibration and prediction."""

import io
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image, ImageCms, ImageOps

from moelite.firmware_harness.runner import BundleError

RESIZE = "centre crop to the aspect ratio, then bilinear with antialiasing"
# Not all that Pillow reads: for EPS, it would run Ghostscript on the file.
FORMATS = ("AVIF", "BMP", "GIF", "JPEG", "JPEG2000", "PNG", "PPM", "TIFF", "WEBP")
# Found all the same, so that they are refused by name and not silently left out.
UNREADABLE_SUFFIXES = {".heic", ".heif", ".jxl", ".dcm", ".nii"}
SYSTEM_NAMES = (".", "__MACOSX", "@eaDir", "$RECYCLE.BIN", "System Volume Information")


def prepare_image(image: Image.Image, shape: tuple[int, ...]) -> np.ndarray:
    """Upright, opaque and of this height, width and channel count, as uint8 HWC."""
    height, width, channels = shape
    image = ImageOps.exif_transpose(image)
    if image.mode == "F":
        raise ValueError("its pixels are floats, whose range is unknown")
    if image.mode.startswith("I"):
        image = Image.fromarray(np.round(np.asarray(image).clip(0, 65535) / 257).astype(np.uint8))
    if image.mode == "CMYK" and (inks := image.info.get("icc_profile") or b"")[16:20] == b"CMYK":
        image = (
            ImageCms.profileToProfile(image, io.BytesIO(inks), ImageCms.createProfile("sRGB"), outputMode="RGB")
            or image
        )
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    (across, down), ratio = image.size, width / height
    left, top = (across - min(across, ratio * down)) / 2, (down - min(down, across / ratio)) / 2
    # Across and then down, in two calls: in one, the order and so the rounding depend on Pillow's release.
    image = image.convert("RGB" if channels == 3 else "L")
    image = image.resize((width, down), Image.Resampling.BILINEAR, (left, 0, across - left, down))
    image = image.resize((width, height), Image.Resampling.BILINEAR, (0, top, width, down - top))
    return np.asarray(image).reshape(shape)


@contextmanager
def _opened(path: str | Path) -> Iterator[Image.Image]:
    if (suffix := Path(path).suffix.lower()) in UNREADABLE_SUFFIXES:
        raise BundleError(f"{path} cannot be read as an image: {suffix} is not supported. Convert it to JPEG or PNG.")
    try:
        with Image.open(path, formats=FORMATS) as image:
            yield image
    except (OSError, ValueError, SyntaxError, EOFError, Image.DecompressionBombError, ImageCms.PyCMSError) as error:
        raise BundleError(f"{path} cannot be read as an image: {error}") from error


def read_image(path: str | Path, shape: tuple[int, ...]) -> np.ndarray:
    with _opened(path) as image:
        return prepare_image(image, shape)


def read_images(paths: Sequence[Path], shape: tuple[int, ...]) -> np.ndarray:
    """For training, where a stack of slices must not pass for its first one."""
    pixels = np.empty((len(paths), *shape), np.uint8)
    for row, path in enumerate(paths):
        with _opened(path) as image:
            if image.format == "TIFF" and (pages := getattr(image, "n_frames", 1)) > 2:  # a second may be a preview
                raise ValueError(f"it has {pages} pages, and 3-D data is not supported")
            pixels[row] = prepare_image(image, shape)
    return pixels


def upright_size(path: Path) -> tuple[int, int]:
    """Height and width."""
    with _opened(path) as image:
        turned = image.format != "TIFF" and image.getexif().get(ExifTags.Base.Orientation) in (5, 6, 7, 8)
        return image.size if turned else image.size[::-1]  # Pillow has turned a TIFF's already


@cache
def _suffixes() -> set[str]:
    return {suffix for suffix, kind in Image.registered_extensions().items() if kind in FORMATS} | UNREADABLE_SUFFIXES


def is_image_name(name: str) -> bool:
    return f".{name.rpartition('.')[2].lower()}" in _suffixes() and "." in name


def find_images(folder: Path) -> list[Path]:
    """The image files below a folder, in order, through links, and without the ones that systems leave."""

    def below(folder: Path, above: frozenset[Path]) -> Iterator[Path]:
        if (real := folder.resolve()) in above:
            return
        for entry in sorted(os.scandir(folder), key=lambda entry: entry.name):
            if entry.name.startswith(SYSTEM_NAMES):
                continue
            if entry.is_dir():
                yield from below(folder / entry.name, above | {real})
            elif is_image_name(entry.name):
                yield folder / entry.name

    return list(below(folder, frozenset()))
