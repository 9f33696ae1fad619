"""TFLite's app metadata: a second flatbuffer that describes the tensors, and a label file in a ZIP at the end."""

import io
import zipfile
from collections.abc import Sequence

import flatbuffers
import numpy as np

LABEL_FILE = "labels.txt"
RGB, GRAYSCALE, FEATURE, IMAGE, NORMALIZATION, AXIS_LABELS = 1, 2, 1, 2, 1, 2


def describe_classifier(channels: int, mean: float, deviation: float, experts: Sequence[str]) -> bytes:
    """Tables by the field numbers of metadata_schema.fbs, whose Python package cannot be installed beside ours."""
    builder = flatbuffers.Builder(1024)
    text = builder.CreateString

    def table(offsets: dict[int, int], enums: dict[int, int] | None = None) -> int:
        builder.StartObject(8)
        for field, offset in offsets.items():
            builder.PrependUOffsetTRelativeSlot(field, offset, 0)
        for field, value in (enums or {}).items():
            builder.PrependUint8Slot(field, value, 0)
        return int(builder.EndObject())

    def tables(*offsets: int) -> int:
        builder.StartVector(4, len(offsets), 4)
        for offset in reversed(offsets):
            builder.PrependUOffsetTRelative(offset)
        return int(builder.EndVector())

    def number(value: float) -> int:
        return int(builder.CreateNumpyVector(np.array([value], np.float32)))

    picture = table({1: table({}, {0: RGB if channels == 3 else GRAYSCALE})}, {0: IMAGE})
    normalise = table({1: table({0: number(mean), 1: number(deviation)})}, {0: NORMALIZATION})
    image = table({0: text("image"), 1: text("Pixels, 0 to 255."), 3: picture, 4: tables(normalise)})
    feature = table({1: table({})}, {0: FEATURE})
    label_file = table({0: text(LABEL_FILE)}, {2: AXIS_LABELS})
    scores = table({0: text("scores"), 1: text("A logit per class."), 3: feature, 6: tables(label_file)})
    runs = table({0: text("experts"), 1: text(f"Runs of: {', '.join(experts)}."), 3: feature})
    subgraph = table({2: tables(image), 3: tables(scores, runs)})
    builder.Finish(table({0: text("moelite classifier"), 3: tables(subgraph), 7: text("1.0.0")}), b"M001")
    return bytes(builder.Output())


def with_label_file(content: bytes, labels: Sequence[str]) -> bytes:
    file = io.BytesIO(content)
    with zipfile.ZipFile(file, "a") as archive:
        lines = "".join(" ".join(label.splitlines()) + "\n" for label in labels)
        archive.writestr(zipfile.ZipInfo(LABEL_FILE), lines.encode(errors="replace"))
    return file.getvalue()
