import inspect
import sys

import pytest
import torch
from converting import Wired, assert_converts
from hypothesis import given, settings
from hypothesis import strategies as st
from layer_cases import CASES, RESHAPING, SHAPE_KEEPING, TABULATED
from torch import nn

from moelite.converters import UnsupportedLayerError
from moelite.converters.capture import capture
from moelite.converters.lowerings import LOWERINGS
from moelite.firmware_harness.edge_tpu import require_supported
from moelite.firmware_harness.probe import delegation
from moelite.firmware_harness.runner import Model

APPROXIMATED = {"GELU": 1e-3}
NOT_ON_CORAL = {*TABULATED, "ELU", "SELU", "in_place"} - {"final_softmax", "final_softmax_of_a_map"}
seeded_examples = settings(max_examples=120, derandomize=True, deadline=None, database=None)


@pytest.mark.parametrize("name", CASES)
def test_on_cpu(name):
    quantised = assert_converts(CASES[name](), tolerance=APPROXIMATED.get(name, 2e-4))
    if name not in TABULATED:
        assert delegation(Model(quantised.to_bytes())) == {"partitions": 1, "outside": []}


@pytest.mark.parametrize("name", CASES)
def test_on_coral(name):
    if name in NOT_ON_CORAL:
        with pytest.raises(UnsupportedLayerError, match="Edge TPU lacks"):
            assert_converts(CASES[name](), profile="coral")
    else:
        quantised = assert_converts(CASES[name](), profile="coral", tolerance=APPROXIMATED.get(name, 2e-4))
        require_supported({name: quantised.to_bytes()})


JOINS = [torch.add, torch.sub, torch.mul, lambda a, b: torch.cat([a, b], 1)[:, 2:6]]
CHAINABLE = SHAPE_KEEPING | {name: TABULATED[name] for name in ("Mish", "inner_softmax", "powers")}
leaves = st.sampled_from(sorted(CHAINABLE))
graphs = st.recursive(leaves, lambda parts: st.tuples(st.integers(0, 2 * len(JOINS)), parts, parts), max_leaves=5)


def assemble(tree):
    if isinstance(tree, str):
        return CHAINABLE[tree]()
    kind, *parts = tree
    if kind >= len(JOINS):
        return nn.Sequential(*map(assemble, parts))
    return Wired(lambda x, a, b: JOINS[kind](a(x.clone()), b(x.clone())), *map(assemble, parts))


@seeded_examples
@given(graphs, leaves, st.sampled_from(sorted(RESHAPING)), st.sampled_from(["cpu", "mcu"]))
def test_random_graphs(tree, first, last, profile):
    torch.manual_seed(0)
    model = nn.Sequential(assemble(first), assemble(tree), RESHAPING[last]())
    # Random chains can lose any amount to rounding; the single cases above hold the noise down.
    assert_converts(model, profile=profile, least_decibels=-float("inf"), tolerance=5e-3)


@seeded_examples
@given(st.data())
def test_random_windows(data):
    torch.manual_seed(0)

    def pair(low, high):
        return data.draw(st.tuples(st.integers(low, high), st.integers(low, high)))

    kernel, stride, dilation, padding, size = pair(1, 5), pair(1, 3), pair(1, 2), pair(0, 3), pair(9, 12)
    margin = tuple(min(amount, length // 2) for amount, length in zip(padding, kernel, strict=True))
    channels, groups = data.draw(st.sampled_from([(1, 1), (3, 1), (3, 3), (4, 2)]))
    ceil_mode, counted = data.draw(st.booleans()), data.draw(st.booleans())
    layers = [
        nn.Conv2d(channels, 6, kernel, stride, padding, dilation, groups),
        nn.ConvTranspose2d(channels, 6, kernel, stride, padding, (0, stride[1] - 1), groups, dilation=dilation),
        nn.MaxPool2d(kernel, stride, margin, dilation, ceil_mode=ceil_mode),
        nn.AvgPool2d(kernel, stride, margin, ceil_mode, counted),
        nn.Upsample(pair(1, 30), mode="bilinear", align_corners=counted),
    ]
    assert_converts(Wired(lambda x, *each: [layer(x) for layer in each], *layers), (channels, *size))


def test_the_cases_reach_every_lowering():
    """So that the random graphs draw on the whole registry."""
    waiting = {inspect.unwrap(lowering).__code__ for lowering in LOWERINGS.values()}
    waiting.remove(LOWERINGS["_native_batch_norm_legit_no_training"].__code__)  # only in a .pt2, whose tests have it
    models = [case() for case in CASES.values()]
    sys.setprofile(lambda frame, *_: waiting.discard(frame.f_code))
    try:
        for model in models:
            capture(model, torch.randn(1, 4, 9, 8))
    finally:
        sys.setprofile(None)
    assert not waiting
