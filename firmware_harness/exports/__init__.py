"""`moelite export`: what an app or firmware needs of a bundle. Each module gives its files and its notes."""

import json
from pathlib import Path

from moelite.firmware_harness.exports import android, coral, mcu
from moelite.firmware_harness.exports.base import Export, Source
from moelite.firmware_harness.files import to_json, write_whole
from moelite.firmware_harness.runner import BundleError

INDEX = ".moelite-export.json"


def _write(out: Path, made: Export) -> None:
    """Only an earlier export's files are replaced."""
    try:
        earlier = set(json.loads((out / INDEX).read_bytes())) if (out / INDEX).exists() else set()
    except (ValueError, TypeError) as error:
        raise BundleError(f"{out / INDEX} is damaged. Give --out a new folder.") from error
    ours = [*made.files, *made.outdated]
    for name in ours:
        if (out / name).exists() and name not in earlier:
            raise BundleError(f"{out / name} exists, and moelite did not write it. Give --out a new folder.")
    write_whole({out / INDEX: to_json(sorted(earlier.union(ours)))} | {out / n: c for n, c in made.files.items()})
    for name in made.outdated:
        (out / name).unlink(missing_ok=True)


def export(
    bundle: str | Path, destination: str, out: str | Path, package: str = "moelite", accelerator: str | None = None
) -> list[str]:
    """Write the files for android, mcu or coral into `out`. Returns notes for the user."""
    makers = {
        "android": lambda source: android.make(source, package),
        "mcu": lambda source: mcu.make(source, accelerator),
        "coral": coral.make,
    }
    if destination not in makers:
        raise BundleError(f"There is no export for '{destination}'. There are: {', '.join(makers)}.")
    if accelerator and destination != "mcu":
        raise BundleError("--accelerator goes with --for mcu.")
    made = makers[destination](Source.read(Path(bundle)))
    _write(Path(out), made)
    return [f"Wrote {len(made.files)} files to {out}.", *made.notes]
