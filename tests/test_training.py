import copy
from dataclasses import replace

import pytest
import torch
from torch import nn

from moelite.pipeline import BuildError, Run, Training, accuracy, make_backbone, train
from moelite.pipeline.backbones import FAMILIES
from moelite.pipeline.backbones.classic import CLASSICS, make_classic
from moelite.pipeline.training import Objective

SHORT = Training(epochs=3, batch_size=64)


def same_weights(a, b):
    return all(map(torch.equal, a.state_dict().values(), b.state_dict().values()))


@pytest.mark.parametrize("family", FAMILIES)
def test_every_family_learns(digits, family):
    assert (
        accuracy(
            train(make_backbone(family, digits.shape, 10, 24), digits, Training(epochs=10, batch_size=64)),
            digits.validation,
        )
        > 90
    )


def test_the_seed_decides_everything(digits):
    model = nn.Sequential(make_backbone("plain", digits.shape, 10), nn.Dropout(0.1))
    first, again, other = (train(copy.deepcopy(model), digits, SHORT, Run(seed)) for seed in (1, 1, 2))
    assert same_weights(first, again) and not same_weights(first, other)


def test_a_checkpoint_serves_only_the_same_work(digits, tmp_path, monkeypatch):
    model, run, steps = make_backbone("plain", digits.shape, 10), Run(checkpoints=tmp_path), []
    monkeypatch.setattr(Objective, "after_step", lambda self, step, total: steps.append(step))
    first = train(copy.deepcopy(model), digits, SHORT, run)
    assert same_weights(train(copy.deepcopy(model), digits, SHORT, run), first) and len(steps) == 60
    train(copy.deepcopy(model), replace(digits, train=digits.train[1:]), SHORT, run)
    assert len(steps) == 120


def test_a_diverging_loss_stops(digits):
    model = nn.Sequential(nn.Flatten(), nn.Linear(64, 10), nn.Linear(10, 10))
    with pytest.raises(BuildError, match="diverged"):
        train(model, digits, Training(epochs=1, learning_rate=1e30))


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_on_cuda(digits):
    model = train(
        make_backbone("mobile", digits.shape, 10, 24), digits, Training(epochs=10), Run(device=torch.device("cuda"))
    )
    assert accuracy(model, digits.validation) > 85


@pytest.mark.parametrize("name", CLASSICS)
def test_the_published_backbones_take_small_images(name):
    model = make_classic(name, (1, 5, 28), 7).eval()
    assert model(torch.zeros(1, 1, 5, 28)).shape == (1, 7)


def test_part_of_an_epoch_and_small_data_sets(digits, monkeypatch):
    model, steps = make_backbone("plain", digits.shape, 10), []
    monkeypatch.setattr(Objective, "after_step", lambda self, step, total: steps.append((step, total)))
    train(model, digits, Training(epochs=1.25, batch_size=64))
    assert steps[-1] == (25, 25)
    train(model, replace(digits, train=digits.train[:160]), Training(epochs=1))
    assert steps[-1] == (8, 8)


def test_a_batch_in_parts_takes_the_same_step(digits, monkeypatch):
    monkeypatch.setattr(Objective, "allows_bfloat16", False)
    model = nn.Sequential(nn.Flatten(), nn.Linear(64, 10))
    whole = train(copy.deepcopy(model), digits, SHORT)
    monkeypatch.setattr(Objective, "pixels_at_once", 64 * 25)
    assert torch.allclose(train(model, digits, SHORT)[1].weight, whole[1].weight, atol=1e-4)
