"""Decoded images in a file, read a batch at a time, so that they need not fit in memory."""

import hashlib
import os
import tempfile
import weakref
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import IO

import loky
import numpy as np
import torch
from filelock import FileLock
from rich.console import Console
from rich.progress import track
from torch import Tensor

from moelite.firmware_harness.environments import home
from moelite.firmware_harness.images import RESIZE, read_images

FILES_PER_TASK = 32
FEWEST_BYTES_FOR_WORKERS = 4_000_000  # less is decoded before they would have started


class PixelFile:
    """RGB images, and last a byte that says whether all are grey. It is not mapped, as that would count as memory."""

    def __init__(self, file: IO[bytes], size: tuple[int, int]) -> None:
        weakref.finalize(self, file.close)
        self._file, self.size = file, size
        self.count = file.seek(-1, os.SEEK_END) // (3 * size[0] * size[1])
        self.channels = 1 if file.read(1)[0] else 3

    def read(self, rows: list[int]) -> Tensor:
        pixels = np.empty((len(rows), *self.size, 3), np.uint8)
        for image, row in zip(pixels, rows, strict=True):
            self._file.seek(row * image.nbytes)
            self._file.readinto(image)  # type: ignore[attr-defined]
        return torch.from_numpy(pixels[..., : self.channels]).contiguous()


@dataclass(frozen=True)
class StoredImages:
    file: PixelFile
    rows: Tensor

    @classmethod
    def of(cls, file: IO[bytes], size: tuple[int, int]) -> "StoredImages":
        pixels = PixelFile(file, size)
        return cls(pixels, torch.arange(pixels.count))

    @property
    def shape(self) -> tuple[int, int, int, int]:
        return len(self.rows), *self.file.size, self.file.channels

    def __getitem__(self, rows: Tensor | slice) -> Tensor:
        return self.file.read(self.rows[rows].tolist())

    def subset(self, rows: Tensor | slice) -> "StoredImages":
        return replace(self, rows=self.rows[rows])


def _folder() -> Path:
    folder = home() / "images"
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    return folder


def _write(file: IO[bytes], batches: Iterable[np.ndarray]) -> None:
    grey = True
    for pixels in batches:
        grey = grey and bool((pixels == pixels[..., :1]).all())
        file.write(pixels.tobytes())
    file.write(bytes([grey]))


def store_pixels(batches: Iterable[np.ndarray], size: tuple[int, int]) -> StoredImages:
    """In a file that goes when this process does."""
    file = tempfile.TemporaryFile(dir=_folder())  # noqa: SIM115
    _write(file, batches)
    return StoredImages.of(file, size)


def store_photos(source: Path, files: Sequence[Path], size: tuple[int, int], console: Console) -> StoredImages:
    """Decoded on every core, and kept until a file or the size changes. Each source keeps only its newest copy."""
    stats = [file.stat() for file in files]
    state = [(str(file), s.st_size, s.st_mtime_ns, s.st_ctime_ns) for file, s in zip(files, stats, strict=True)]
    owner, key = (hashlib.sha256(ascii(facts).encode()).hexdigest()[:16] for facts in (source, (state, size, RESIZE)))
    path = _folder() / f"{owner}-{key}.rgb"
    with FileLock(_folder() / f"{owner}.lock"):
        if not path.exists():
            for outdated in _folder().glob(f"{owner}-*"):
                outdated.unlink()
            work = sum(s.st_size for s in stats) + len(files) * size[0] * size[1]
            _decode(files, size, path, work >= FEWEST_BYTES_FOR_WORKERS, console)
        return StoredImages.of(path.open("rb"), size)


def _decode(files: Sequence[Path], size: tuple[int, int], path: Path, in_parallel: bool, console: Console) -> None:
    tasks = [files[start : start + FILES_PER_TASK] for start in range(0, len(files), FILES_PER_TASK)]
    unfinished, workers = path.with_suffix(".partial"), loky.ProcessPoolExecutor(loky.cpu_count())
    try:
        with unfinished.open("wb") as file:
            batches = (workers.map if in_parallel else map)(partial(read_images, shape=(*size, 3)), tasks)
            _write(file, track(batches, f"{'decoding':<24}", len(tasks), console=console))
        unfinished.replace(path)
    finally:
        workers.shutdown(kill_workers=True)
        unfinished.unlink(missing_ok=True)
