"""Builds from folders of photos, which are made from a data set such as cifar10."""

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from PIL import Image
from timing import print_table, seconds
from torch.utils.data import DataLoader
from torchvision.datasets import ImageFolder
from torchvision.transforms import PILToTensor

from moelite.pipeline import Run, Training, load_data, make_backbone, train

# The default recipe's networks and batches, so its memory, but a few steps of each stage.
BRIEF = "\n".join(f"{stage}.epochs = 0.01" for stage in ("train", "prune", "retrain", "quantise", "routing"))


def save(split, labels, folder, side, suffix):
    for row, label in enumerate(split.labels.tolist()):
        (folder / labels[label]).mkdir(parents=True, exist_ok=True)
        picture = Image.fromarray(split.images[row].squeeze().numpy()).resize((side, side))
        picture.save(folder / labels[label] / f"{row}{suffix}")


def moelite(*arguments):
    """The seconds and the peak bytes of a command."""
    command, usage = [sys.executable, "-m", "moelite.pipeline", *map(str, arguments)], []

    def run():
        _, status, used = os.wait4(subprocess.Popen(command).pid, 0)
        assert status == 0
        usage.append(used)

    return seconds(run), usage[0].ru_maxrss * 1024


def transfer(data, scratch, seed):
    """30 images of each class to learn from, and the whole test split."""
    side, photos = data.shape[1], scratch / "photos"
    save(data.train.balanced_sample(30 * len(data.labels), seed), data.labels, photos / "train", side, ".png")
    save(data.test, data.labels, photos / "test", side, ".png")
    taken, peak = moelite("build", photos, "--pretrained", "--seed", seed, "--out", scratch / "out")
    print(f"The build took {taken / 60:.1f} min and {peak / 1e9:.2f} GB")


def folder_of(count, data, scratch):
    """JPEG files of 96 pixels, from the training and validation images."""
    for name, split in (("a", data.train), ("b", data.validation)):
        share = split[: round(count * len(split) / (len(data.train) + len(data.validation)))]
        save(share, data.labels, scratch / str(count), 96, f"{name}.jpg")
    return scratch / str(count)


def scale(data, scratch, seed):
    """Loading, and an epoch of a network so small that reading the cache would show."""

    def row(count):
        photos = folder_of(count, data, scratch)
        first, again = (seconds(lambda: load_data(photos)) for _ in range(2))
        peer = DataLoader(ImageFolder(photos, PILToTensor()), 128, num_workers=os.cpu_count())
        loaded, peers = load_data(photos), seconds(lambda: sum(1 for _ in peer))
        model = make_backbone("plain", loaded.shape, len(loaded.labels), width=8, depth=1, detailed=False)
        train(model, loaded, Training(epochs=0.05), Run(seed))  # to warm up
        epoch = seconds(lambda: train(model, loaded, Training(epochs=1), Run(seed)))
        times = [f"{value:.1f}" for value in (first, again, peers, epoch)]
        return [f"{count:,}", *times, f"{1e6 * epoch / len(loaded.train):.0f}"]

    print_table(
        ["Photos", "First load (s)", "Again (s)", "ImageFolder (s)", "Epoch (s)", "Per image (µs)"],
        [row(5_000), row(50_000)],
    )


def memory(data, scratch, seed):
    (scratch / "brief.toml").write_text(BRIEF)
    photos = folder_of(50_000, data, scratch)
    _, peak = moelite("build", photos, "--recipe", scratch / "brief.toml", "--seed", seed, "--out", scratch / "out")
    print(f"The build peaked at {peak / 1e9:.2f} GB")


def main():
    suites = {"transfer": transfer, "scale": scale, "memory": memory}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suite", choices=suites)
    parser.add_argument("data")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    data = load_data(options.data)
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["MOELITE_HOME"] = scratch  # so that the decoded photos go too
        suites[options.suite](data, Path(scratch), options.seed)


if __name__ == "__main__":
    main()
