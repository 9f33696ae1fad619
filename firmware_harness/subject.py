"""What a check examines: a bundle, or one converted file."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from moelite.firmware_harness.errors import CheckError
from moelite.firmware_harness.files import PARITY, SINGLE_FILE, beside
from moelite.firmware_harness.flatbuffer import require_model
from moelite.firmware_harness.parity import Parity
from moelite.firmware_harness.runner import inside, is_intact, networks, read_manifest


@dataclass(frozen=True)
class Subject:
    manifest: dict[str, Any] | None  # if there is routing
    parts: dict[str, bytes]  # by name: the gate and then the experts, or the one file
    single_file: bytes | None
    parity: Parity
    altered: list[str]  # the files whose checksums do not hold

    @property
    def files(self) -> dict[str, bytes]:
        return self.parts | ({SINGLE_FILE: self.single_file} if self.single_file else {})

    def at_most(self, images: int) -> "Subject":
        return replace(self, parity=self.parity.at_most(images))

    @classmethod
    def read(cls, path: Path) -> "Subject":
        if not path.exists():
            raise CheckError(f"{path} does not exist.")
        manifest = read_manifest(path) if path.is_dir() else None
        if manifest:
            names = [*(network["file"] for network in networks(manifest)), SINGLE_FILE]
            files = {name: inside(path, name).read_bytes() for name in names}
        else:
            files = {path.name: path.read_bytes()}
        for name, content in files.items():
            require_model(name, content)
        if not (record := beside(path, PARITY)).is_file():
            raise CheckError(
                f"{record} is missing. It holds PyTorch's outputs; `moelite build` and `convert` write it."
            )
        altered = [name for name, content in files.items() if manifest and not is_intact(manifest, name, content)]
        manifest = manifest if manifest and manifest["gate"] else None
        single_file = files.pop(SINGLE_FILE) if manifest else None
        return cls(manifest, files, single_file, Parity.read(record, len(files)), altered)
