import copy

import pytest
import torch
import torch.nn.functional as F
from torch import nn

from moelite.pipeline import Routing, Training, make_backbone, to_inputs, train, train_gate
from moelite.pipeline.gating import NoisyTopK


@pytest.fixture(scope="module")
def trained(digits):
    torch.manual_seed(0)
    return train(make_backbone("plain", digits.shape, 10, 24), digits, Training(epochs=10, batch_size=64))


def shares(classifier, experts, macs, digits, **settings):
    """How often each expert is first, on the validation split."""
    gate = train_gate(
        classifier, experts, macs, digits, Routing(epochs=8, learning_rate=0.3, batch_size=64, top_k=1, **settings)
    )
    first = gate(to_inputs(digits.validation.images))[:, 10:].argmax(1)
    return first.bincount(minlength=len(experts)) / len(first), first


def test_weights_are_a_softmax_over_the_k_best_and_noise_is_for_training():
    router, x = NoisyTopK(4, 4, top_k=2), torch.tensor([[1.0, 3, 0, 2]])
    nn.init.eye_(router.scores.weight)
    assert router.eval()(x)[1][0].tolist() == pytest.approx([0, 0.7310586, 0, 0.2689414])
    noise = router.train()(x.repeat(4000, 1))[0] - x
    assert noise.std().item() == pytest.approx(F.softplus(torch.zeros(())).item(), rel=0.05)


def test_experts_collapse_without_noise_and_balance(trained, digits):
    experts, macs = [trained] * 3, [100, 101, 102]  # all as good, and one a little cheaper
    assert shares(trained, experts, macs, digits, noise=False, balance_weight=0)[0].tolist() == [1, 0, 0]
    assert shares(trained, experts, macs, digits, balance_weight=1)[0].min() > 0.1


def test_the_gate_finds_each_experts_classes(trained, digits):
    experts = [copy.deepcopy(trained) for _ in range(2)]
    experts[0].classifier.bias.data[5:] = -9
    experts[1].classifier.bias.data[:5] = -9
    _, first = shares(trained, experts, [1, 1], digits)
    assert (first == (digits.validation.labels >= 5)).float().mean() > 0.85
