"""Arm's Vela compiler, for Ethos-U accelerators."""

import csv
import re
import tempfile
from pathlib import Path
from typing import Any

from moelite.firmware_harness.errors import CheckError
from moelite.firmware_harness.targets.base import call, find_tool, last_words


def compile_for(accelerator: str, content: bytes, timeout: float) -> tuple[bytes, dict[str, Any]]:
    """The compiled file, and Vela's estimates for it."""
    vela = find_tool("vela", "Run `pip install ethos-u-vela`, or install the extra mcu.")
    with tempfile.TemporaryDirectory() as scratch:
        source = Path(scratch, "model.tflite")
        source.write_bytes(content)
        flags = [f"--accelerator-config={accelerator}", "--output-dir", scratch, "--show-cpu-operations"]
        done = call([vela, source, *flags], timeout)
        summary = next(Path(scratch).glob("model_summary_*.csv"), None)
        said = (done.stdout + done.stderr).decode(errors="replace")
        on_cpu = re.search(r"CPU operators = (\d+)", said)
        if done.returncode or summary is None or on_cpu is None:
            raise CheckError(f"Vela failed: {last_words(done)}")
        (row,) = csv.DictReader(summary.read_text().splitlines())
        flash = sum(float(row[f"{memory}_memory_used"]) for memory in ("on_chip_flash", "off_chip_flash", "dram"))
        return Path(scratch, "model_vela.tflite").read_bytes(), {
            "cycles": round(float(row["cycles_total"])),
            "estimated_us": 1e6 * float(row["inference_time"]),
            "sram_bytes": round(1024 * float(row["sram_memory_used"])),
            "flash_bytes": round(1024 * flash),
            "cpu_operators": int(on_cpu[1]),
            "left_on_cpu": re.findall(r"operator: (\w+), ofm", said),
        }
