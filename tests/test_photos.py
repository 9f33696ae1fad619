"""Folders, CSV files and torch data sets, as people keep them."""

import os
import shutil
import unicodedata

import numpy as np
import pytest
import torch
import torchvision
from bundles import assert_refused, moelite
from PIL import Image
from torch.utils.data import IterableDataset, Subset, TensorDataset
from torchvision.transforms import v2

from moelite.firmware_harness import BundleError
from moelite.firmware_harness.images import read_image
from moelite.pipeline import BuildError, load_data
from moelite.pipeline.data import stored

CLASSES = ("café", "dog", "кот 猫")
PIXELS = np.random.default_rng(0).integers(0, 256, (3, 8, 12, 12, 3), np.uint8)


@pytest.fixture(autouse=True)
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("MOELITE_HOME", str(tmp_path / "home"))


def write_photos(root, classes=CLASSES, pixels=PIXELS):
    for name, images in zip(classes, pixels, strict=False):
        (root / name).mkdir(parents=True)
        for number, image in enumerate(images):
            Image.fromarray(image).save(root / name / f"{number}.png")
    return root


@pytest.fixture
def photos(tmp_path):
    return write_photos(tmp_path / "photos")


def contents(data):
    return data.labels, [
        (s.images[:].numpy().tobytes(), s.labels.tolist()) for s in (data.train, data.validation, data.test)
    ]


def test_a_folder_gives_each_photo_once_with_its_class(photos):
    data = load_data(photos)
    found = {
        image.numpy().tobytes(): label
        for split in (data.train, data.validation, data.test)
        for image, label in zip(split.images[:], split.labels.tolist(), strict=True)
    }
    assert found == {image.tobytes(): label for label, images in enumerate(PIXELS) for image in images}
    assert (data.labels, len(data.train), len(data.test)) == (CLASSES, 18, 3)


def test_an_untidy_folder_gives_what_the_tidy_one_gives(photos, tmp_path):
    untidy = write_photos(tmp_path / "untidy", [unicodedata.normalize("NFD", name) for name in CLASSES])
    dog = untidy / "dog"
    (dog / "0.png").rename(dog / "0.PNG")
    Image.fromarray(PIXELS[1, 1]).convert("RGBA").save(dog / "1.webp", lossless=True)
    (dog / "1.png").unlink()
    (tmp_path / "elsewhere").mkdir()
    (dog / "7.png").rename(tmp_path / "elsewhere" / "7.png")
    (dog / "later").symlink_to(tmp_path / "elsewhere")
    (dog / "loop").symlink_to(dog)
    for junk in (".DS_Store", "dog/._0.png", "dog/Thumbs.db", "dog/@eaDir/0.png", "__MACOSX/dog/0.png", "notes.txt"):
        (untidy / junk).parent.mkdir(exist_ok=True, parents=True)
        (untidy / junk).write_bytes(b"junk")
    (untidy / "empty").mkdir()
    assert contents(load_data(untidy)) == contents(load_data(photos))


def test_given_splits_are_kept_and_a_class_may_be_called_train(tmp_path):
    write_photos(tmp_path / "split" / "Train", pixels=PIXELS[:, :6])
    write_photos(tmp_path / "split" / "valid", CLASSES[:2], PIXELS[:, 6:])
    data = load_data(tmp_path / "split")
    assert (len(data.train), data.validation.labels.tolist(), len(data.test)) == (15, [0, 0, 1, 1], 3)
    assert load_data(write_photos(tmp_path / "vehicles", ("car", "train"))).labels == ("car", "train")


def test_copies_stay_on_one_side(photos):
    for file in list(photos.glob("*/*.png")):
        with Image.open(file) as image:
            image.save(file.with_name(f"copy of {file.stem}.bmp"))
    data = load_data(photos)
    sides = [
        {image.numpy().tobytes() for image in split.images[:]} for split in (data.train, data.validation, data.test)
    ]
    assert sum(map(len, sides)) == 24 and len(data.train) == 36


@pytest.mark.parametrize(
    ("sizes", "given", "shape"),
    [
        ([(20, 30)], None, (20, 30)),
        ([(300, 400)], None, (96, 96)),
        ([(40, 50), (60, 40), (44, 48)], None, (40, 40)),
        ([(20, 30)], (8, 10), (8, 10)),
    ],
)
def test_training_sees_what_predict_would(tmp_path, sizes, given, shape):
    pictures = [
        [np.asarray(Image.fromarray(image).resize(sizes[at % len(sizes)][::-1])) for at, image in enumerate(images)]
        for images in PIXELS
    ]
    data = load_data(root := write_photos(tmp_path / "photos", pixels=pictures), given)
    predicted = {read_image(file, (*shape, 3)).tobytes() for file in root.glob("*/*")}
    assert data.shape == (3, *shape) and {image.numpy().tobytes() for image in data.train.images[:]} < predicted


def test_grey_photos_have_one_channel_however_they_are_saved(tmp_path):
    root = write_photos(tmp_path / "photos", pixels=PIXELS[..., 0])
    clean = contents(load_data(root))
    Image.fromarray(PIXELS[1, 0, ..., 0]).convert("RGB").save(root / "dog" / "0.png")
    assert load_data(root).shape == (1, 12, 12) and contents(load_data(root)) == clean


def test_photos_are_decoded_once_and_again_when_one_changes(photos, tmp_path, monkeypatch):
    before, file = load_data(photos), photos / "dog" / "0.png"
    with monkeypatch.context() as patch:
        patch.setattr(stored, "read_images", None)
        assert contents(load_data(photos)) == contents(before)
    times = file.stat().st_atime_ns, file.stat().st_mtime_ns
    Image.fromarray(255 - PIXELS[1, 0]).save(file)
    os.utime(file, ns=times)
    assert contents(load_data(photos)) != contents(before)
    assert len(list((tmp_path / "home").rglob("*.rgb"))) == 1


def test_worker_processes_give_the_same_pixels_and_errors(photos, tmp_path, monkeypatch):
    alone = contents(load_data(photos))
    shutil.rmtree(tmp_path / "home")
    monkeypatch.setattr(stored, "FEWEST_BYTES_FOR_WORKERS", 0)
    monkeypatch.setattr(stored, "FILES_PER_TASK", 5)
    assert contents(load_data(photos)) == alone
    (photos / "dog" / "3.png").write_bytes((photos / "dog" / "3.png").read_bytes()[:200])
    with pytest.raises(BundleError, match=r"dog/3\.png cannot be read as an image: [^\n]*$"):
        load_data(photos)


def write_stack(root):
    pages = [Image.fromarray(image) for image in PIXELS[0]]
    pages[0].save(root / "dog" / "scan.tif", save_all=True, append_images=pages[1:])


def leave_one_class(root):
    for name in CLASSES[1:]:
        shutil.rmtree(root / name)


def misspell_a_class(root):
    shutil.rmtree(root)
    write_photos(root / "train")
    write_photos(root / "test", ["Dog"])


@pytest.mark.parametrize(
    ("spoil", "words"),
    [
        (lambda root: (root / "dog" / "x.jpg").write_bytes(b""), "x.jpg cannot be read"),
        (lambda root: (root / "dog" / "x.HEIC").write_bytes(b"x"), "Convert it to JPEG"),
        (lambda root: (root / "dog" / "x.ppm").write_bytes(b"P6 20000 20000 255 "), "exceeds limit"),
        (lambda root: shutil.copy(root / "dog" / "0.png", root), "0.png has no class"),
        (lambda root: [write_photos(root / name) for name in ("train", "test")], "beside the splits"),
        (write_stack, "3-D data"),
        (leave_one_class, "all of one class"),
        (misspell_a_class, "'Dog'"),
    ],
)
def test_a_bad_folder_gets_one_line(photos, spoil, words):
    spoil(photos)
    with pytest.raises((BuildError, BundleError), match=words) as raised:
        load_data(photos)
    assert "\n" not in str(raised.value)


def test_a_broken_photo_is_named_before_anything_is_written(photos, tmp_path):
    (photos / "dog" / "5.png").write_bytes(b"\x89PNG")
    assert_refused(moelite("build", photos, "--out", tmp_path / "out"), "5.png cannot be read")
    assert not (tmp_path / "out").exists()


ROWS = [(f"{name}/{number}.png", name) for name in CLASSES for number in range(8)]


def table(form, rows=ROWS):
    return "".join(form.format(*row, back=row[0].replace("/", "\\")) for row in rows)


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ("file,label\n" + table("{},{}\n"), "utf-8"),
        (unicodedata.normalize("NFD", table("{},{}\n")), "utf-8"),
        (table("{},{}\r\n", ROWS[::-1]), "utf-8-sig"),
        ("sep=;\r\nKlasse;Datei\r\n" + table("{1};{back}\r\n") + ";\r\n", "utf-8-sig"),
        ("My photos, by class\n\nid\tImage\tLabel \n" + table("7\t{}\t{} \n"), "utf-16"),
        ('"file", "class", "note"\r' + table('"{}", "{}", "a, b"\r', ROWS + ROWS[:1]), "utf-8"),
    ],
)
def test_a_csv_gives_what_the_folder_gives(photos, text, encoding):
    (photos / "list.csv").write_bytes(text.encode(encoding))
    assert contents(load_data(photos / "list.csv")) == contents(load_data(photos))


def test_a_csv_from_western_windows_with_splits(photos):
    rows = [(*row, "Test" if row[0].endswith("0.png") else "train") for row in ROWS[:16]]
    (photos / "list.csv").write_bytes(table("{};{};{}\r\n", rows).encode("cp1252"))
    data = load_data(photos / "list.csv")
    assert data.labels == CLASSES[:2] and np.array_equal(data.test.images[:], PIXELS[:2, 0])


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (table("{},{}\n") + "dog/9.png,dog\n", "line 25: there is no image"),
        (table("{},{}\n") + "dog/1.png,\n", "line 25: 1.png has no label"),
        (table("{},{}\n") + "dog/1.png,café\n", "Multi-label"),
        (table("{},{}\n", ROWS[1:]) + "café/0.png,café|dog\n", "Multi-label"),
        ("file,cat,dog\n" + table("{},1,0\n"), "Multi-label"),
        (table("{},{}\n", ROWS[1:]) + "café/0.png,Café\n", "only in case"),
        (table("{},{},{back}x\n"), "Head exactly one"),
        ("id,label\n1,dog\n", "no column of image files"),
        (table("{}\n"), "no column of labels"),
        ("", "no column of image files"),
    ],
)
def test_an_unclear_csv_is_refused(photos, text, words):
    (photos / "list.csv").write_text(text)
    with pytest.raises(BuildError, match=words):
        load_data(photos / "list.csv")


class Stream(IterableDataset):
    def __iter__(self):
        return ((image, name) for name, images in zip(CLASSES, PIXELS, strict=True) for image in images)


def test_torch_data_sets_give_what_the_folder_gives(photos):
    wanted, as_floats = contents(load_data(photos)), v2.Compose([v2.ToImage(), v2.ToDtype(torch.float32, scale=True)])
    folder = torchvision.datasets.ImageFolder
    for source in (folder(photos), Subset(folder(photos, as_floats), range(24)), Stream()):
        assert contents(load_data(source)) == wanted
    tensors = TensorDataset(torch.from_numpy(PIXELS).flatten(0, 1).permute(0, 3, 1, 2), torch.arange(24) // 8)
    assert np.array_equal(load_data({"train": folder(photos), "test": tensors}).test.images[:], np.concatenate(PIXELS))


@pytest.mark.parametrize(
    ("images", "labels", "words"),
    [
        (torch.randn(9, 3, 8, 8), torch.arange(9) % 2, "leave out Normalize"),
        (torch.rand(9, 1, 8, 8, 8), torch.arange(9) % 2, "3-D data"),
        (torch.rand(9, 3, 8, 8), torch.ones(9, 2), "multi-label"),
    ],
)
def test_unusable_torch_data_sets_are_named(images, labels, words):
    with pytest.raises(BuildError, match=words):
        load_data(TensorDataset(images, labels))
