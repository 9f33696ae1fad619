"""The output folder of a build: never someone else's, never shared, and changed only by a finished build."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock, Timeout

from moelite.firmware_harness.files import MANIFEST, networks
from moelite.firmware_harness.runner import BundleError, inside, read_manifest
from moelite.pipeline.errors import BuildError

WORK = ".moelite"
SYSTEM_FILES = {".DS_Store", "Thumbs.db", "desktop.ini", ".gitkeep"}


@dataclass(frozen=True)
class Workspace:
    out: Path

    @property
    def checkpoints(self) -> Path:
        return self.out / WORK / "checkpoints"

    def new_staging(self) -> Path:
        staging = self.out / WORK / "staging"
        shutil.rmtree(staging, ignore_errors=True)
        staging.mkdir()
        return staging

    def publish(self, staging: Path) -> None:
        """Rename the finished files into place, the manifest last, and drop the experts of an earlier bundle."""
        earlier: set[Path] = set()
        with suppress(BundleError):
            earlier = {inside(self.out, network["file"]) for network in networks(read_manifest(self.out))}
        for file in sorted((path for path in staging.rglob("*") if path.is_file()), key=lambda p: p.name == MANIFEST):
            target = self.out / file.relative_to(staging)
            target.parent.mkdir(exist_ok=True)
            earlier.discard(file.replace(target).resolve())
        for file in earlier:
            file.unlink()
        shutil.rmtree(staging)


def require_ours(out: Path) -> None:
    if out.exists() and not out.is_dir():
        raise BuildError(f"{out} is a file. Give --out a folder.")
    if out.is_dir() and not (out / WORK).is_dir() and {path.name for path in out.iterdir()} - SYSTEM_FILES:
        try:
            read_manifest(out)
        except BundleError:
            raise BuildError(
                f"{out} holds files that moelite did not write. Give --out a new or empty folder."
            ) from None


@contextmanager
def open_workspace(out: Path) -> Iterator[Workspace]:
    require_ours(out)
    (out / WORK).mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(out / WORK / "lock").acquire(blocking=False)
    except Timeout:
        raise BuildError(f"Another build is writing to {out}. Wait for it, or give --out another folder.") from None
    with lock:
        yield Workspace(out)
