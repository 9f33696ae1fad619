"""The one way in which an image file becomes pixels, for training, calibration and prediction."""

from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from moelite.firmware_harness.runner import BundleError

RESIZE = "centre crop to the aspect ratio, then bilinear with antialiasing"
# Not all that Pillow reads: for EPS, it would run Ghostscript on the file.
FORMATS = ("AVIF", "BMP", "GIF", "JPEG", "JPEG2000", "PNG", "PPM", "TIFF", "WEBP")


def prepare_image(image: Image.Image, shape: tuple[int, ...]) -> np.ndarray:
    """Upright, opaque and of this height, width and channel count, as uint8 HWC."""
    height, width, channels = shape
    image = ImageOps.exif_transpose(image)
    if image.mode == "F":
        raise ValueError("its pixels are floats, whose range is unknown")
    if image.mode.startswith("I"):
        image = Image.fromarray(np.round(np.asarray(image).clip(0, 65535) / 257).astype(np.uint8))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    (across, down), ratio = image.size, width / height
    left, top = (across - min(across, ratio * down)) / 2, (down - min(down, across / ratio)) / 2
    # Across and then down, in two calls: in one, the order and so the rounding depend on Pillow's release.
    image = image.convert("RGB" if channels == 3 else "L")
    image = image.resize((width, down), Image.Resampling.BILINEAR, (left, 0, across - left, down))
    image = image.resize((width, height), Image.Resampling.BILINEAR, (0, top, width, down - top))
    return np.asarray(image).reshape(shape)


def read_image(path: str | Path, shape: tuple[int, ...]) -> np.ndarray:
    try:
        with Image.open(path, formats=FORMATS) as image:
            return prepare_image(image, shape)
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        raise BundleError(f"{path} cannot be read as an image: {error}") from error


def find_images(folder: Path) -> list[Path]:
    """The image files below a folder, in order, without the hidden ones that systems leave."""
    suffixes = {suffix for suffix, kind in Image.registered_extensions().items() if kind in FORMATS}
    return sorted(
        path
        for path in folder.rglob("*")
        if path.suffix.lower() in suffixes
        and path.is_file()
        and not any(part.startswith((".", "__MACOSX")) for part in path.relative_to(folder).parts)
    )
