"""For Coral: a file per network, compiled together where the compiler is present, and the runner."""

import shlex
import shutil

from moelite.firmware_harness.edge_tpu import COMPILER, compile_together, require_supported
from moelite.firmware_harness.exports.base import Export, Source
from moelite.firmware_harness.files import MANIFEST, RUNNER, runner_source, to_json
from moelite.firmware_harness.runner import compiled_name
from moelite.firmware_harness.targets.base import TIMEOUT_SECONDS


def make(source: Source) -> Export:
    require_supported(source.parts)
    command = shlex.join([COMPILER, "-s", "-o", ".", *(f"./{name}" for name in source.parts)])
    script = (
        f'#!/bin/sh\n# One command, so that the files share the chip\'s cache.\ncd "$(dirname "$0")" && {command}\n'
    )
    files = source.parts | {MANIFEST: to_json(source.manifest), RUNNER: runner_source(), "compile.sh": script.encode()}
    usage = "On the device: run.Bundle.load(folder, edge_tpu=True).predict(images)."
    if shutil.which(COMPILER) is None:
        note = f"{COMPILER} was not found. Run `sh compile.sh` on x86-64 Linux where it is installed."
        return Export(files, [note, usage], list(map(compiled_name, source.parts)))
    compiled, _ = compile_together(source.parts, TIMEOUT_SECONDS)
    return Export(files | {compiled_name(name): content for name, content in compiled.items()}, [usage])
