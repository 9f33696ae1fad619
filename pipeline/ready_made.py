"""Experts whose architecture is given, so that only pruning can size them."""

from torch import nn

from moelite.pipeline.backbones.classic import make_classic
from moelite.pipeline.recipe import Expert


def make_ready_made(expert: Expert, shape: tuple[int, int, int], classes: int) -> nn.Module:
    return make_classic(expert.backbone, shape, classes, expert.stem_side)
