"""What routing adds to the interpreters' own time, in the Python runner and in the single file, and start-up times."""

import argparse
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image
from timing import medians

from moelite.firmware_harness import Bundle
from moelite.firmware_harness.runner import Model, to_int8, to_pixels


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("bundle", type=Path)
    folder = parser.parse_args().bundle
    bundle, single = Bundle.load(folder), Model((folder / "model.tflite").read_bytes())
    images = to_pixels(np.load(folder / "parity.npz")["inputs"])
    experts = {entry["name"]: model for entry, model in zip(bundle.manifest["experts"], bundle.experts, strict=True)}
    routes = [[bundle.gate, *map(experts.get, ran)] for ran in bundle.predict(images).experts]
    calls = [(model, x) for route, x in zip(routes, to_int8(images)[:, None], strict=True) for model in route]
    times = medians(
        15,
        invoke_alone=lambda: [model.interpreter.invoke() for model, _ in calls],
        parts_that_ran=lambda: [model(x) for model, x in calls],
        predict=lambda: bundle.predict(images),
        predict_one_by_one=lambda: [bundle.predict(x) for x in images[:, None]],
        single_file=lambda: [single(x) for x in images[:, None]],
    )
    for name, value in times.items():
        print(f"{name}: {1e6 * value / len(images):.1f} µs per image")
    sizes = {name: (folder / name).stat().st_size for name in bundle.manifest["sha256"]}
    print(f"model.tflite is {sizes.pop('model.tflite') / sum(sizes.values()) - 1:.1%} larger than its parts")

    with tempfile.TemporaryDirectory() as scratch:
        copy, image = shutil.copytree(folder, Path(scratch, "bundle")), Path(scratch, "image.png")
        Image.fromarray(images[0].squeeze()).save(image)

        def command(*arguments):
            line = [Path(sys.executable).with_name("moelite"), *arguments]
            return lambda: subprocess.run(line, check=True, capture_output=True)

        commands = {
            "check --help": command("check", "--help"),
            "predict": command("predict", copy, image),
            "check --kernels xnnpack": command("check", copy, "--kernels", "xnnpack"),
            "tune": command("tune", copy, "--max-macs", str(2 * bundle.manifest["gate"]["macs"])),
        }
        for name, value in medians(3, **commands).items():
            print(f"moelite {name}: {value:.2f} s")


if __name__ == "__main__":
    main()
