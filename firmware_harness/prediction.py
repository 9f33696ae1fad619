"""`moelite predict`: classify image files."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TypedDict

from moelite.firmware_harness.images import read_image
from moelite.firmware_harness.runner import Bundle


class Answer(TypedDict):
    file: str
    label: str
    probability: float
    experts: list[str]


def predict(bundle: str | Path, images: Sequence[str | Path]) -> list[Answer]:
    loaded, answers = Bundle.load(bundle), []
    with ThreadPoolExecutor() as pool:
        for file, pixels in zip(images, pool.map(lambda path: read_image(path, loaded.shape), images), strict=True):
            result = loaded.predict(pixels[None])
            label, probability = loaded.labels[result.labels[0]], float(result.probabilities.max())
            answers.append(Answer(file=str(file), label=label, probability=probability, experts=result.experts[0]))
    return answers
