import pytest
import torch
from converting import Wired
from torch import nn

from moelite.pipeline import BuildError, Cost, Pruning, make_backbone, prune, remove_channels, to_inputs
from moelite.pipeline.backbones import FAMILIES
from moelite.pipeline.backbones.layers import conv_unit
from moelite.pipeline.cost import measure
from moelite.pipeline.pruning import GradualPruning, scheduled_sparsity

SHAPE = (1, 8, 8)
HALF = Pruning(epochs=1, batch_size=64, sparsity=0.5, classifier_sparsity=0.25, updates=5)


def head(channels):
    return nn.Sequential(
        nn.AdaptiveAvgPool2d(2), nn.Flatten(), nn.Linear(4 * channels, 32), nn.ReLU(), nn.Linear(32, 10)
    )


def joined(function, *layers, channels):
    return nn.Sequential(conv_unit(1, 16), Wired(function, *layers), head(channels))


def split_in_two(x, layer):
    kept, changed = x.split([8, 8], 1)
    return torch.cat([kept, layer(changed)], 1)


MODELS = {
    **{family: lambda family=family: make_backbone(family, SHAPE, 10, 32) for family in FAMILIES},
    "concatenation": lambda: joined(
        lambda x, a, b, c: c(torch.cat([x, a(x), b(x)], 1)),
        conv_unit(16, 24),
        conv_unit(16, 8),
        conv_unit(48, 48, groups=48),
        channels=48,
    ),
    "squeeze_excite": lambda: joined(
        lambda x, a, b: x * b(a(x.mean((2, 3), keepdim=True)).relu()).sigmoid(),
        nn.Conv2d(16, 8, 1),
        nn.Conv2d(8, 16, 1),
        channels=16,
    ),
    "fixed_split": lambda: joined(
        split_in_two, nn.Sequential(conv_unit(8, 32), nn.Sigmoid(), conv_unit(32, 8)), channels=16
    ),
}


def widths(model):
    return [len(layer.weight) for layer in model.modules() if isinstance(layer, nn.Conv2d | nn.Linear)]


def test_the_schedule():
    values = [
        scheduled_sparsity(t, 0.1, 0.7, start=100, updates=4, interval=10)
        for t in (0, 100, 109, 110, 120, 130, 140, 999)
    ]
    assert values == pytest.approx([0.1, 0.1, 0.1, 0.446875, 0.625, 0.690625, 0.7, 0.7])


def test_masks_follow_the_schedule():
    model = nn.Sequential(conv_unit(1, 100), conv_unit(100, 100), conv_unit(100, 4), nn.Flatten(), nn.Linear(256, 10))
    pruning, dead = (
        GradualPruning(model, SHAPE, Pruning(sparsity=0.6, updates=3, multiple=1, classifier_sparsity=0)),
        [],
    )
    for step in range(1, 9):
        pruning.after_step(step, 8)
        dead.append(sum(int((unit[1].weight == 0).sum()) for unit in model[:2]))
    assert dead == [0, 85, 85, 116, 116, 120, 120, 120]


def test_the_weakest_filters_go_wherever_they_are():
    model = nn.Sequential(conv_unit(1, 16), conv_unit(16, 16), conv_unit(16, 4), nn.Flatten(), nn.Linear(256, 10))
    model[1][0].weight.data[4:12] *= 0.01
    GradualPruning(model, SHAPE, Pruning(sparsity=0.25, classifier_sparsity=0)).after_step(1, 1)
    assert model[1][1].weight.tolist() == [1] * 4 + [0] * 8 + [1] * 4 and model[0][1].weight.all()


@pytest.mark.parametrize("name", MODELS)
def test_slimmed_equals_masked(digits, name):
    masked = prune(MODELS[name](), digits, HALF)
    slim, inputs = remove_channels(masked, SHAPE), to_inputs(digits.test.images)
    assert measure(slim, SHAPE).macs < 0.75 * measure(masked, SHAPE).macs
    torch.testing.assert_close(slim(inputs), masked(inputs), atol=1e-4, rtol=1e-4)


def test_no_layer_collapses_and_the_classifier_keeps_more(digits):
    model = nn.Sequential(conv_unit(1, 40), conv_unit(40, 40), head(40))
    masked = prune(model, digits, HALF.model_copy(update={"sparsity": 0.99}))
    assert widths(remove_channels(masked, SHAPE)) == [8, 8, 24, 10]


def test_a_mac_target_is_met_closely(digits):
    model = make_backbone("mobile", SHAPE, 10, 48)
    target = measure(model, SHAPE).macs / 3
    slim = remove_channels(prune(model, digits, HALF, limit=Cost(macs=target)), SHAPE)
    assert 0.9 * target < measure(slim, SHAPE).macs <= target
    with pytest.raises(BuildError, match="cannot take this model below"):
        prune(model, digits, HALF, limit=Cost(macs=100))
