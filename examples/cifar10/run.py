"""Run a moelite bundle: `Bundle.load(folder).predict(images)`.

Each bundle holds a copy of this file as run.py. It needs Python 3.7, numpy, and ai_edge_litert or tflite_runtime.
As a script, `python run.py IMAGES.npy` prints the label of each image in a uint8 NHWC array.
"""

from __future__ import annotations

import hashlib
import json
import platform
import sys
from pathlib import Path
from typing import Any, NamedTuple, Sequence

import numpy as np

FORMAT_VERSION = 2
NEVER = 255  # no margin of int8 scores passes this threshold
# The gate's scores are raised to this floor. At 127 all are equal, so the experts run as listed: cheapest first.
SCORE_FLOORS = {"gate": -127, "fixed": 127}
EDGE_TPU_LIBRARIES = {"Linux": "libedgetpu.so.1", "Darwin": "libedgetpu.1.dylib", "Windows": "edgetpu.dll"}


class BundleError(ValueError):
    """The bundle or its input cannot be used. The message names the cause."""


def runtime() -> Any:
    try:
        from ai_edge_litert import interpreter
    except ImportError:
        from tflite_runtime import interpreter  # type: ignore[no-redef]
    return interpreter


def edge_tpu_delegate() -> Any:
    try:
        return runtime().load_delegate(EDGE_TPU_LIBRARIES[platform.system()])
    except (ValueError, OSError) as error:
        raise BundleError(f"No Edge TPU could be opened: {' '.join(str(error).split())}") from error


def compiled_name(name: str) -> str:
    """What Coral's compiler calls its output for a file."""
    return f"{Path(name).stem}_edgetpu.tflite"


class Model:
    """One .tflite file in an interpreter. `resolver` names one of the runtime's `OpResolverType`s."""

    def __init__(self, content: bytes, resolver: str = "", threads: int = 1, delegates: Sequence[Any] = ()) -> None:
        module = runtime()
        options = {"experimental_op_resolver_type": getattr(module.OpResolverType, resolver)} if resolver else {}
        self.interpreter = module.Interpreter(
            model_content=content, num_threads=threads, experimental_delegates=list(delegates), **options
        )
        self.interpreter.allocate_tensors()
        self._input = self.interpreter.get_input_details()[0]["index"]
        self._outputs = [details["index"] for details in self.interpreter.get_output_details()]

    def __call__(self, x: np.ndarray) -> list[np.ndarray]:
        self.interpreter.set_tensor(self._input, x)
        self.interpreter.invoke()
        return [self.interpreter.get_tensor(index) for index in self._outputs]


class Prediction(NamedTuple):
    labels: np.ndarray  # class indices
    probabilities: np.ndarray
    experts: list[list[str]]  # for each image, the experts that ran, in order
    scores: np.ndarray  # the int8 logits behind the labels


def inside(folder: Path, name: str) -> Path:
    """A file of the bundle. No manifest can point outside it."""
    path = (folder / name).resolve()
    if Path(name).is_absolute() or ".." in Path(name).parts or folder.resolve() not in path.parents:
        raise BundleError(f"The manifest names a file outside the bundle: {name}")
    if not path.is_file():
        raise BundleError(f"The bundle lacks {name}.")
    return path


def networks(manifest: dict[str, Any]) -> list[dict[str, Any]]:
    """The gate, then the experts. A compressed model is one expert, with no gate and no routing."""
    return [manifest["gate"], *manifest["experts"]] if manifest["gate"] else list(manifest["experts"])


def _is_sound_rule(routing: dict[str, Any], experts: int) -> bool:
    return (
        all(isinstance(number, int) for number in routing["thresholds"] + routing["weights"])
        and 0 < len(routing["thresholds"]) <= experts
        and len(routing["weights"]) == 256
        and routing["weights"][0] > 0 <= min(routing["weights"])
        and routing["order"] in SCORE_FLOORS
    )


def _is_sound(manifest: dict[str, Any]) -> bool:
    listed, experts = networks(manifest), len(manifest["experts"])
    sizes = [manifest["input"][key] for key in ("height", "width", "channels")]
    return (
        all(isinstance(number, int) for number in sizes + [network["macs"] for network in listed])
        and all(isinstance(text, str) for text in manifest["labels"] + [network["name"] for network in listed])
        and all(network["file"] in manifest["sha256"] for network in listed)
        and len(manifest["labels"]) > 1
        and manifest["logit_scale"] > 0
        and (_is_sound_rule(manifest["routing"], experts) if manifest["gate"] else experts == 1)
    )


def read_manifest(folder: Path) -> dict[str, Any]:
    if not (folder / "manifest.json").is_file():
        raise BundleError(f"{folder} is not a bundle: it has no manifest.json.")
    try:
        manifest: dict[str, Any] = json.loads((folder / "manifest.json").read_bytes())
        version = manifest["format_version"]
        sound = version > FORMAT_VERSION or _is_sound(manifest)
    except (ValueError, KeyError, TypeError) as error:
        raise BundleError(f"{folder / 'manifest.json'} is damaged: {error!r}") from error
    if version > FORMAT_VERSION:
        raise BundleError(f"{folder} has format version {version}; this moelite reads {FORMAT_VERSION}. Upgrade it.")
    if not sound:
        raise BundleError(f"{folder / 'manifest.json'} is damaged: its labels, files or routing rule make no sense.")
    return manifest


def is_intact(manifest: dict[str, Any], name: str, content: bytes) -> bool:
    return bool(hashlib.sha256(content).hexdigest() == manifest["sha256"].get(name))


def read_intact(folder: Path, manifest: dict[str, Any], name: str) -> bytes:
    content = inside(folder, name).read_bytes()
    if not is_intact(manifest, name, content):
        raise BundleError(f"{name} has changed since the bundle was built: its SHA-256 is not the manifest's.")
    return content


def read_networks(folder: Path, manifest: dict[str, Any]) -> dict[str, bytes]:
    """By file name: the gate, then the experts."""
    names = [network["file"] for network in networks(manifest)]
    return {name: read_intact(folder, manifest, name) for name in names}


def to_int8(pixels: np.ndarray) -> np.ndarray:
    """What the files take: pixel − 128."""
    return (pixels ^ np.uint8(128)).view(np.int8)


def to_pixels(inputs: np.ndarray) -> np.ndarray:
    return inputs.view(np.uint8) ^ np.uint8(128)


def softmax(logits: np.ndarray) -> np.ndarray:
    powers = np.exp(logits - logits.max(-1, keepdims=True))
    return powers / powers.sum(-1, keepdims=True)


class Bundle:
    """A gate and its experts. `models` holds, by file name, anything that runs a file as `Model` does."""

    def __init__(self, manifest: dict[str, Any], models: dict[str, Any]) -> None:
        self.manifest, self.labels = manifest, manifest["labels"]
        self.shape = tuple(manifest["input"][key] for key in ("height", "width", "channels"))
        self.gate = manifest["gate"] and models[manifest["gate"]["file"]]
        self.experts = [models[expert["file"]] for expert in manifest["experts"]]
        self._names = [expert["name"] for expert in manifest["experts"]]
        if self.gate:
            routing = manifest["routing"]
            self._thresholds, self._weights = routing["thresholds"], routing["weights"]
            self._floor = SCORE_FLOORS[routing["order"]]

    @classmethod
    def load(cls, folder: str | Path, threads: int = 1, edge_tpu: bool = False) -> Bundle:
        """With `edge_tpu`, run the compiled files of an export for Coral."""
        folder, models = Path(folder), {}
        manifest, delegates = read_manifest(folder), [edge_tpu_delegate()] if edge_tpu else []
        for name, content in read_networks(folder, manifest).items():
            if edge_tpu:
                content = inside(folder, compiled_name(name)).read_bytes()
            models[name] = Model(content, "", threads, delegates)
        return cls(manifest, models)

    def route(self, x: np.ndarray) -> tuple[list[int], list[str]]:
        """The integer scores for one int8 image of batch 1, and the experts that ran."""
        if not self.gate:
            return self.experts[0](x)[0].tolist()[0], list(self._names)
        classes = len(self.labels)
        outputs = self.gate(x)[0].tolist()[0]
        mixed: list[int] = outputs[:classes]
        ran: list[str] = []
        for step, threshold in enumerate(self._thresholds):
            second, first = sorted(mixed)[-2:]
            if first - second > threshold:
                break
            if step == 0:
                scores = [max(score, self._floor) for score in outputs[classes:]]
                order = sorted(range(len(scores)), key=scores.__getitem__, reverse=True)
                sums, total = [0] * classes, 0
            expert = order[step]
            weight = self._weights[scores[order[0]] - scores[expert]]
            sums = [so_far + weight * logit for so_far, logit in zip(sums, self.experts[expert](x)[0].tolist()[0])]
            total += weight
            mixed = [(so_far + total // 2) // total for so_far in sums]
            ran.append(self._names[expert])
        return mixed, ran

    def predict(self, images: np.ndarray) -> Prediction:
        """Classify a uint8 NHWC array of the bundle's image size."""
        images = np.asarray(images)
        if images.shape[1:] == self.shape[:2] and self.shape[2] == 1:
            images = images[..., None]
        if images.dtype != np.uint8 or images.shape[1:] != self.shape:
            wanted = ", ".join(map(str, self.shape))
            raise BundleError(f"Images must be uint8 of shape (N, {wanted}), not {images.dtype} of {images.shape}.")
        routed = [self.route(x) for x in to_int8(np.ascontiguousarray(images))[:, None]]
        scores = np.array([mixed for mixed, _ in routed], np.int8).reshape(len(images), len(self.labels))
        probabilities = softmax(scores * float(self.manifest["logit_scale"]))
        return Prediction(scores.argmax(1), probabilities, [ran for _, ran in routed], scores)


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    try:
        bundle = Bundle.load(Path(__file__).parent)
        for label in bundle.predict(np.load(sys.argv[1], allow_pickle=False)).labels:
            print(bundle.labels[label])
    except (ValueError, OSError) as error:
        sys.exit(str(error))
