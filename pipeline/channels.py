"""Which channels must go together, and their removal, through Torch-Pruning."""

import copy
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import torch
import torch_pruning as tp
from torch import Tensor, nn

from moelite.converters.capture import evaluating
from moelite.pipeline.cost import layer_sizes
from moelite.pipeline.errors import BuildError


@dataclass(frozen=True)
class Slices:
    """The slices of one parameter that belong to a group: `places[i]` along `axis` goes with `channels[i]`."""

    layer: nn.Module
    parameter: nn.Parameter
    axis: int
    places: Tensor
    channels: Tensor

    @property
    def is_weight(self) -> bool:
        return self.parameter is getattr(self.layer, "weight", None)

    def energy(self, count: int) -> Tensor:
        """The sum of squares for each of the group's channels."""
        squares = self.parameter.detach().square().movedim(self.axis, 0)
        per_place = squares.reshape(len(squares), -1).sum(1).cpu()
        return torch.zeros(count).index_add_(0, self.channels, per_place[self.places])


@dataclass(frozen=True)
class Group:
    """The output channels of the layer named `root`, with all that makes or reads the same channels."""

    root: str
    count: int
    slices: tuple[Slices, ...]
    in_classifier: bool


def _dependencies(model: nn.Module, shape: tuple[int, ...]) -> tp.DependencyGraph:
    with torch.enable_grad(), warnings.catch_warnings(action="ignore"):
        # Left to itself, it would first try the input unpacked, which some models accept.
        x = torch.zeros(1, *shape, requires_grad=True)
        return tp.DependencyGraph().build_dependency(model, x, lambda module, x: module(x), verbose=False)


def _coupled(graph: tp.DependencyGraph, root: nn.Module, channels: Sequence[int]) -> tp.Group:
    return graph.get_pruning_group(root, graph.get_pruner_of_module(root).prune_out_channels, list(channels))


def _all_groups(model: nn.Module, shape: tuple[int, ...]) -> list[Group]:
    sizes = layer_sizes(model, shape)
    twin = copy.deepcopy(model)  # tracing changes the mode
    original = dict(zip(twin.modules(), model.modules(), strict=True))
    graph, groups = _dependencies(twin, shape), []
    last, covered = list(sizes)[-1], set[nn.Module]()
    for name, root in twin.named_modules():
        if original[root] not in sizes or original[root] in covered or getattr(root, "groups", 1) > 1:
            continue
        count, slices = sizes[original[root]].outputs, []
        for item in _coupled(graph, root, range(count)):
            layer, is_output = original.get(item.dep.target.module), graph.is_out_channel_pruning_fn(item.dep.handler)
            if layer is not None and item.idxs:
                indices = torch.tensor(item.idxs), torch.tensor(item.root_idxs)
                slices += [
                    Slices(layer, parameter, 0 if is_output else 1, *indices)
                    for parameter in layer.parameters(recurse=False)
                    if (len(parameter) if is_output else parameter.ndim) > 1  # not a shared slope, nor a reader's bias
                ]
        makers = {part.layer for part in slices if part.axis == 0}
        covered |= makers
        fits = all(int(part.places.max()) < part.parameter.shape[part.axis] for part in slices)
        if fits and last not in makers:
            feeds_answer = any(part.layer is last for part in slices)
            groups.append(Group(name, count, tuple(slices), feeds_answer or isinstance(root, nn.Linear)))
    return groups


def masks(groups: Sequence[Group], alive: Sequence[Tensor]) -> dict[nn.Parameter, Tensor]:
    """For each parameter, ones where it is kept and zeros where it makes or reads a dead channel."""
    found: dict[nn.Parameter, Tensor] = {}
    for group, kept in zip(groups, alive, strict=True):
        for part in group.slices:
            mask = found.setdefault(part.parameter, torch.ones_like(part.parameter))
            mask.index_fill_(part.axis, part.places[~kept[part.channels]].to(mask.device), 0)
    return found


def _without(model: nn.Module, shape: tuple[int, ...], dead: Mapping[str, list[int]]) -> nn.Module | None:
    """A copy without these channels, or None if that copy would compute something else."""
    slim = copy.deepcopy(model).eval()
    probe = torch.randn(2, *shape, generator=torch.Generator().manual_seed(0))
    try:
        graph = _dependencies(slim, shape)
        for root, channels in dead.items():
            if channels:
                _coupled(graph, slim.get_submodule(root), channels).prune()
        with evaluating(model), torch.no_grad():
            before, after = model(probe), slim(probe)
    except (RuntimeError, IndexError, ValueError):
        return None
    return slim if before.shape == after.shape and (before - after).norm() <= 1e-3 * before.norm() else None


def prunable_groups(model: nn.Module, shape: tuple[int, ...]) -> list[Group]:
    """The groups whose channels a trial could remove. Those tied to a fixed size, as by a split, are left whole."""

    def passing(groups: list[Group]) -> list[Group]:
        trial = copy.deepcopy(model)
        twins = dict(zip(model.parameters(), trial.parameters(), strict=True))
        alive = [torch.arange(group.count) % 3 != 1 for group in groups]
        for parameter, mask in masks(groups, alive).items():
            twins[parameter].data.mul_(mask)
        dead = {group.root: list(range(1, group.count, 3)) for group in groups}
        if not groups or _without(trial, shape, dead) is not None:
            return groups
        half = len(groups) // 2
        return passing(groups[:half]) + passing(groups[half:]) if half else []

    return passing(_all_groups(model, shape))


def remove_channels(model: nn.Module, shape: tuple[int, ...]) -> nn.Module:
    """A smaller copy of a pruned model, with the same outputs. `shape` is the input's channels, height and width."""
    dead = {}
    for group in prunable_groups(model, shape):
        energy = torch.stack([part.energy(group.count) for part in group.slices]).sum(0)
        dead[group.root] = (energy == 0).nonzero().flatten().tolist()[: group.count - 1]
    slim = _without(model, shape, dead)
    if slim is None:
        raise BuildError(f"Removing the pruned channels of {type(model).__name__} would change its outputs.")
    return slim
