import numpy as np
import pytest
import torch
import torchvision

from moelite.firmware_harness import BundleError
from moelite.pipeline import Augmentation, BuildError, Dataset, Run, choose_flips, load_data, to_inputs
from moelite.pipeline.augment import augment
from moelite.pipeline.data import Split
from moelite.pipeline.survey import screened, train_probe

IMAGES = np.random.default_rng(0).integers(0, 256, (40, 6, 6, 3), np.uint8)
LABELS = np.arange(40) % 4


def test_missing_splits_are_stratified_and_disjoint(digits):
    splits = (digits.train, digits.validation, digits.test)
    assert sum(map(len, splits)) == 1797
    assert len({image.numpy().tobytes() for split in splits for image in split.images}) == 1797
    assert set(digits.test.labels.bincount().tolist()) == {26, 27}


def test_calibration_sample_is_balanced():
    labels = torch.tensor([0] * 90 + [1] * 8 + [2] * 2)
    assert Split(torch.zeros(100, 1, 1, 1), labels).balanced_sample(12).labels.bincount().tolist() == [5, 5, 2]


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"train_images": IMAGES / 255}, "uint8"),
        ({"train_images": IMAGES.transpose(0, 3, 1, 2)}, "N×H×W×3"),
        ({"train_images": np.zeros((40, 6, 6, 6), np.uint8)}, "3-D data"),
        ({"train_labels": LABELS[1:]}, "one class for each"),
        ({"train_labels": np.ones((40, 4))}, "multi-label"),
        ({"train_labels": LABELS - 1}, "whole numbers"),
        ({"train_labels": LABELS + 0.5}, "whole numbers"),
        ({"train_labels": LABELS * 0}, "one class"),
        ({"train_labels": LABELS.astype(object)}, "plain arrays"),
        ({"test_images": IMAGES}, "no array test_labels"),
        ({"test_images": IMAGES[:, :5], "test_labels": LABELS}, "differ in image size"),
        ({"label_names": np.array(["a", "b"])}, "label_names has 2"),
    ],
)
def test_bad_arrays_are_named(tmp_path, change, words):
    np.savez(tmp_path / "data.npz", **{"train_images": IMAGES, "train_labels": LABELS} | change)
    with pytest.raises((BuildError, BundleError), match=words):
        load_data(tmp_path / "data.npz")


def test_the_keras_layout_with_one_hot_labels(tmp_path):
    np.savez(tmp_path / "data.npz", x_train=IMAGES, y_train=np.eye(4)[LABELS], x_test=IMAGES[:4], y_test=LABELS[:4])
    data = load_data(tmp_path / "data.npz", image_size=12)
    assert (data.shape, data.test.labels.tolist(), len(data.train), len(data.labels)) == (
        (3, 12, 12),
        [0, 1, 2, 3],
        32,
        4,
    )


def test_a_bundles_folder_does_not_hide_the_name_of_its_data(digits, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "digits").mkdir()
    assert load_data("digits").fingerprint == digits.fingerprint


@pytest.mark.parametrize("name", ["chestmnist", "organmnist3d", "blodmnist"])
def test_unusable_medmnist_names_list_the_usable(name):
    with pytest.raises(BuildError, match="bloodmnist"):
        load_data(name)


def test_medmnist_gives_its_splits_and_class_names(tmp_path, monkeypatch):
    monkeypatch.setenv("MOELITE_HOME", str(tmp_path))
    monkeypatch.setattr("medmnist.dataset.MedMNIST.download", lambda self: None)
    arrays = {
        f"{s}_{k}": v for s in ("train", "val", "test") for k, v in (("images", IMAGES), ("labels", LABELS[:, None]))
    }
    np.savez(tmp_path / "bloodmnist.npz", **arrays)
    data = load_data("bloodmnist")
    assert (len(data.train), len(data.test), data.labels[0], len(data.labels)) == (40, 40, "basophil", 8)


def test_cifar10_keeps_its_test_split(monkeypatch):
    class Downloaded:
        def __init__(self, root, train, download):
            self.data, self.targets, self.classes = (
                IMAGES[: 40 if train else 8],
                LABELS[: 40 if train else 8].tolist(),
                list("abcd"),
            )

    monkeypatch.setattr(torchvision.datasets, "CIFAR10", Downloaded)
    data = load_data("cifar10")
    assert (len(data.train), len(data.validation), len(data.test), data.labels) == (32, 8, 8, tuple("abcd"))


def test_flips_give_all_eight_symmetries_and_nothing_else():
    image = torch.from_numpy(IMAGES[:1])
    changed = augment(image.repeat(200, 1, 1, 1), Augmentation(flips=("horizontal", "vertical", "diagonal"), shift=0))
    wanted = {to_inputs(x.rot90(k, (1, 2))).numpy().tobytes() for x in (image, image.flip(2)) for k in range(4)}
    assert {x.numpy().tobytes() for x in changed} == wanted


def test_flips_are_chosen_from_the_data(digits):
    def mirrored(split):
        return Split(torch.cat([split.images, split.images.flip(2)]), split.labels.repeat(2))

    either_way = Dataset(mirrored(digits.train), mirrored(digits.validation), digits.test, digits.labels)
    assert choose_flips(digits, Run()) == ()
    assert choose_flips(either_way, Run()) == ("horizontal",)


def test_few_validation_images_allow_only_the_horizontal_flip(digits):
    def blind(x):
        return torch.zeros(len(x), 10)

    few = Dataset(digits.train, digits.validation[:40], digits.test, digits.labels)
    assert len(choose_flips(digits, probe=blind)) == 3 and choose_flips(few, probe=blind) == ("horizontal",)


def test_augmentation_that_hides_the_class_is_screened_out():
    labels = torch.arange(600) % 4
    noise = torch.randint(40, (600, 8, 8, 1))
    by_brightness = Split((100 + 12 * labels[:, None, None, None] + noise).byte(), labels)
    data = Dataset(by_brightness[:400], by_brightness[400:], by_brightness[:1], tuple("abcd"))
    run = Run(augmentation=Augmentation(jitter=0.3, erase=0.01))
    kept = screened(run.augmentation, train_probe(data, run), data, run)
    assert (kept.jitter, kept.erase) == (0, 0.01)
