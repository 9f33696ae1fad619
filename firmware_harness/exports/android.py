"""For Android: the model as an asset, a classifier class, and an instrumented parity test."""

import re

from moelite.firmware_harness.comparison import tolerances
from moelite.firmware_harness.exports.base import NO_VECTORS, VECTORS_ARE_YOURS, Export, Source
from moelite.firmware_harness.runner import BundleError
from moelite.firmware_harness.templating import render


def make(source: Source, package: str) -> Export:
    if not re.fullmatch(r"[A-Za-z_]\w*(\.[A-Za-z_]\w*)*", package, re.ASCII):
        raise BundleError(f"'{package}' is not a Java package name, such as com.example.vision.")
    values = source.facts() | {"package": package}
    code = f"java/{package.replace('.', '/')}"
    files = {
        "moelite.gradle": render("android/moelite.gradle").encode(),
        f"src/main/assets/{package}/model.tflite": source.single_file,
        **{
            f"src/main/{code}/{n}": render(f"android/{n}", **values).encode()
            for n in ("Classifier.java", "Pixels.java")
        },
    }
    test, stored = f"src/androidTest/{code}/ParityTest.java", f"src/androidTest/assets/{package}/vectors.bin"
    notes = ["Copy src/ into your app module, and add the lines of moelite.gradle to its build file."]
    vectors = source.vectors("xnnpack")
    if vectors is None or source.parity is None:
        return Export(files, [*notes, NO_VECTORS], [test, stored])
    tolerance = int(max(tolerances(file)[1] for file in source.parity.files))
    files[test] = render("android/ParityTest.java", count=len(vectors.pixels), tolerance=tolerance, **values).encode()
    rows = zip(vectors.pixels, vectors.scores, vectors.runs.astype("int8"), strict=True)
    files[stored] = b"".join(part.tobytes() for row in rows for part in row)
    return Export(files, [*notes, VECTORS_ARE_YOURS])
