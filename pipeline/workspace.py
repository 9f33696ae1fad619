"""The output folder of a build: never someone else's, never shared, and changed only by a finished build."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock, Timeout

from moelite.firmware_harness.files import BASELINE, BESIDE_MODELS, MANIFEST
from moelite.firmware_harness.runner import BundleError, inside, networks, read_manifest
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
        """Rename the finished files into place, the manifest last, and drop what is left of an earlier bundle."""
        earlier = _bundle_files(self.out)
        for file in sorted((path for path in staging.rglob("*") if path.is_file()), key=lambda p: p.name == MANIFEST):
            target = self.out / file.relative_to(staging)
            target.parent.mkdir(exist_ok=True)
            earlier.discard(file.replace(target).resolve())
        for file in earlier:
            file.unlink()
            with suppress(OSError):
                file.parent.rmdir()
        shutil.rmtree(staging)


def _bundle_files(folder: Path) -> set[Path]:
    try:
        manifest = read_manifest(folder)
        models = [inside(folder, network["file"]) for network in networks(manifest)]
    except BundleError:
        return set()
    own = {*models, *(path for name in BESIDE_MODELS if (path := folder.resolve() / name).is_file())}
    return own | (
        _bundle_files(folder / BASELINE) if manifest.get("baseline") and not (folder / BASELINE).is_symlink() else set()
    )


def require_room_for_baseline(out: Path) -> None:
    if (out / BASELINE).exists() and (out / BASELINE / MANIFEST).resolve() not in _bundle_files(out):
        raise BuildError(f"{out / BASELINE} is not this bundle's baseline, and would be overwritten. Move it away.")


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
        for unfinished in Workspace(out).checkpoints.glob(".*.partial"):
            unfinished.unlink()
        yield Workspace(out)
