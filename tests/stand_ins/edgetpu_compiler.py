"""Stands in for Coral's compiler: `edgetpu_compiler.py STATUS [-s] -o FOLDER FILE...`. It copies the files."""

import shutil
import sys
from pathlib import Path

status, _, folder, *files = (argument for argument in sys.argv[1:] if argument != "-s")
print("Edge TPU Compiler version 16.0.384591198")
for file in map(Path, files):
    output = Path(folder, f"{file.stem}_edgetpu.tflite")
    shutil.copyfile(file, output)
    rows = [
        "Operator       Count      Status",
        "",
        "CONV_2D        3          Mapped to Edge TPU",
        f"MEAN           1          {status}",
    ]
    output.with_suffix(".log").write_text("\n".join(rows) + "\n")
    print(f"\nInput model: {file}\nOutput model: {output}")
    print(f"On-chip memory used for caching model parameters: {len(files)}.00KiB")
    print("On-chip memory remaining for caching model parameters: 7.50MiB")
    print("Off-chip memory used for streaming uncached model parameters: 0.00B")
print("Compilation succeeded!")
