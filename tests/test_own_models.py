"""Users' models, as experts and through `compress`."""

import copy
import os
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
import torchvision
from bundles import assert_refused, models, moelite, read_json, save_photos
from converting import Wired
from torch import nn

from moelite.firmware_harness import Bundle, check
from moelite.firmware_harness.flatbuffer import float_tensors
from moelite.pipeline import BuildError, Dataset, build, compress, load_data, load_recipe, to_inputs
from moelite.pipeline.adapting import adapt
from moelite.pipeline.data import Split
from moelite.pipeline.ready_made import describe_experts
from moelite.pipeline.recipe import Finetuning
from moelite.pipeline.sources import Source

QUICK = load_recipe("tiny").model_copy(update={"finetune": Finetuning(epochs=2)})


def test_a_trained_model_is_compressed_to_its_budget(compressed, users_model, tinted, test_images):
    report, (content,) = read_json(compressed / "report.json"), models(compressed).values()
    stages, labels = report["experts"]["model"]["stages"], np.load(tinted)["test_labels"]
    with torch.no_grad():
        own = users_model((torch.from_numpy(test_images).permute(0, 3, 1, 2) / 255 - 0.3) / 0.4).argmax(1)
    assert stages["float"]["accuracy"] == pytest.approx(100 * np.mean(own.numpy() == labels))
    assert 90_000 < report["mean_macs"] <= 150_000 < stages["float"]["macs"] / 2
    result = Bundle.load(compressed).predict(test_images)
    assert report["accuracy"] == pytest.approx(100 * np.mean(result.labels == labels))
    assert report["accuracy"] > max(90, stages["float"]["accuracy"] - 3) and not float_tensors(content)
    assert "gate" not in report and "Confusion matrix" in (compressed / "report.html").read_text()


def test_a_compressed_model_is_checked_but_not_tuned(compressed, tmp_path):
    folder = shutil.copytree(compressed, tmp_path / "copy")
    assert check(folder, ["host", "tflm", "ethos-u55-128"]).holds
    assert_refused(moelite("tune", folder, "--max-macs", "10k"), "no routing to tune")


def test_compress_leaves_the_model_as_it_was_and_meets_a_size(users_model, tinted, tmp_path):
    before = copy.deepcopy(users_model.state_dict())
    result = compress(users_model, tinted, tmp_path, QUICK, max_size="11kB", mean=[0.3], std=[0.4], quiet=True)
    assert all(map(torch.equal, before.values(), users_model.state_dict().values()))
    assert 8000 < result.report["bytes"] == (tmp_path / "model.tflite").stat().st_size <= 11_000


def test_the_command_gives_a_users_class_a_new_head(users_model, digits, tmp_path):
    (tmp_path / "mine.py").write_text("from bundles import make_users_model as Net")
    torch.save(users_model.state_dict(), tmp_path / "secret place.pt")
    photos = save_photos(digits.train[digits.train.labels < 3], tmp_path / "photos")
    arguments = ["--expert", f"mine:Net={tmp_path / 'secret place.pt'}", "--mean", 0.3, "--std", 0.4]
    arguments += ["--expert", "plain", "--recipe", "tiny", "--image-size", "8x10", "--out", "out"]
    done = moelite(
        "build", photos, *arguments, cwd=tmp_path, env=os.environ | {"PYTHONPATH": str(Path(__file__).parent)}
    )
    assert done.returncode == 0 and "new head for 3 classes, and will be fine-tuned" in done.stderr
    experts = read_json(tmp_path / "out" / "report.json")["experts"]
    assert sorted(experts) == ["net", "plain"] and experts["net"]["stages"]["int8"]["accuracy"] > 90
    assert str(tmp_path) not in (tmp_path / "out" / "manifest.json").read_text()


def blank(channels, side, classes):
    split = Split(torch.randint(256, (4, side, side, channels), dtype=torch.uint8), torch.arange(4) % 2)
    return Dataset(split, split, split, tuple(map(str, range(classes))))


@pytest.mark.parametrize("ending", [nn.Identity(), nn.Softmax(1), nn.LogSoftmax(1)])
@pytest.mark.parametrize("channels", [1, 3])
def test_an_adapted_model_gives_the_logits_that_it_gave(ending, channels):
    body = nn.Sequential(nn.Conv2d(3, 4, 3, padding=1), nn.Flatten(), nn.Linear(256, 5))
    data, mean, std = blank(channels, 8, 5), (0.2, 0.5, 0.6), (0.1, 0.2, 0.3)
    adapted, is_replaced = adapt(Source(nn.Sequential(body, ending), 3, mean=mean, std=std), "net", data)
    pictures = data.train.images.permute(0, 3, 1, 2).expand(-1, 3, -1, -1) / 255
    wanted = body(torchvision.transforms.functional.normalize(pictures, mean, std))
    assert not is_replaced and torch.allclose(adapted(to_inputs(data.train.images)), wanted, atol=1e-4)


@pytest.mark.parametrize("name", ["squeezenet1_1", "mobilenet_v3_small", "shufflenet_v2_x0_5"])
def test_heads_are_replaced(name):
    adapted, is_replaced = adapt(Source(torchvision.models.get_model(name), 3), name, blank(3, 48, 7))
    assert is_replaced and adapted.train()(torch.randn(2, 3, 48, 48)).shape == (2, 7)


@pytest.mark.parametrize(
    ("layers", "options", "words"),
    [
        ([nn.Conv2d(1, 8, 3), Wired(lambda x: x.cumsum(2)), nn.Flatten(), nn.Linear(288, 10)], {}, "converted.*cumsum"),
        ([nn.Flatten(), nn.Linear(784, 10)], {}, "cannot run on 8×8 images"),
        ([nn.Flatten(), nn.Linear(64, 10)], {}, "No channels of model can be pruned"),
        ([nn.Conv2d(1, 10, 3)], {}, "one score for each of 10 classes"),
        ([nn.Conv2d(1, 32, 3), nn.Flatten(), nn.Linear(1152, 10)], {"max_macs": 500}, "--max-macs is too small"),
        ([nn.Flatten(), nn.Linear(64, 10)], {"sparsity": 70}, "sparsity: Input should be less than 1"),
    ],
)
def test_a_model_that_will_not_do_is_refused_before_training(digits, tmp_path, layers, options, words):
    with pytest.raises(BuildError, match=words):
        compress(nn.Sequential(*layers), digits, tmp_path / "out", quiet=True, **options)
    assert not (tmp_path / "out").exists()


def test_few_photos_bring_the_advice_to_start_pretrained(digits, tmp_path, capsys):
    for size, is_advised in ((8, False), (32, True)):
        with pytest.raises(BuildError, match="too small"):
            build(digits, tmp_path / "out", max_macs=10, image_size=size)
        assert ("--pretrained" in capsys.readouterr().err) == is_advised


@pytest.mark.slow
def test_pretrained_weights_learn_from_few_photos(digits, tmp_path):
    photos = save_photos(digits.train.balanced_sample(200), tmp_path / "photos" / "train").parent
    save_photos(digits.test, photos / "test")
    result = build(load_data(photos), tmp_path / "out", pretrained=True, image_size=64, quiet=True)
    assert result.holds and result.report["accuracy"] > 85


def test_mean_and_std_are_for_the_users_own_experts():
    experts = describe_experts(["timm/resnet18.a1_in1k", "resnet18=mine.pt", "models:Gate"], [0.5], [0.2])
    assert [(e.name, e.mean) for e in experts] == [("resnet18", None), ("resnet18-2", (0.5,)), ("gate-3", (0.5,))]
