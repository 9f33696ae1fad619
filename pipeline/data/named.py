"""The data sets that have a name."""

import numpy as np

from moelite.firmware_harness.environments import home
from moelite.firmware_harness.parity import read_npz
from moelite.pipeline.errors import BuildError

Arrays = dict[str, np.ndarray]


def is_name(name: str) -> bool:
    return name in ("digits", "cifar10") or (name.isalnum() and "mnist" in name.lower())


def load_named(name: str) -> Arrays:
    if not is_name(name):
        raise BuildError(f"{name} is not a folder or a file, nor digits, cifar10 or a MedMNIST name like bloodmnist.")
    return _digits() if name == "digits" else _cifar10() if name == "cifar10" else _medmnist(name.lower())


def _digits() -> Arrays:
    from sklearn.datasets import load_digits

    digits = load_digits()
    pixels = np.round(digits.images * (255 / 16)).astype(np.uint8)
    return {"train_images": pixels, "train_labels": digits.target}


def _cifar10() -> Arrays:
    from torchvision.datasets import CIFAR10

    try:
        parts = {name: CIFAR10(home(), train=name == "train", download=True) for name in ("train", "test")}
    except (OSError, RuntimeError) as error:
        raise BuildError(f"cifar10 could not be downloaded ({error}). Pass it as an .npz file instead.") from error
    arrays = {f"{name}_images": part.data for name, part in parts.items()}
    arrays |= {f"{name}_labels": np.array(part.targets) for name, part in parts.items()}
    return arrays | {"label_names": np.array(parts["train"].classes)}


def _medmnist(name: str) -> Arrays:
    import medmnist

    usable = [key for key, info in medmnist.INFO.items() if "3d" not in key and "multi-label" not in info["task"]]
    if name not in usable:
        raise BuildError(f"{name} is not a 2-D, single-label MedMNIST set. Those are: {', '.join(usable)}.")
    info = medmnist.INFO[name]
    home().mkdir(parents=True, exist_ok=True)
    try:
        getattr(medmnist, info["python_class"])("val", download=True, root=str(home()))
    except (OSError, RuntimeError) as error:
        raise BuildError(f"{name} could not be downloaded. Fetch {info['url']} and pass the file instead.") from error
    return read_npz(home() / f"{name}.npz") | {"label_names": np.array(list(info["label"].values()))}
