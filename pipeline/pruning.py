"""Automated gradual pruning: filters are ranked by magnitude across the network, and masked while it trains."""

import bisect
import itertools
import math
from collections.abc import Set
from dataclasses import replace

import torch
from torch import Tensor, nn

from moelite.pipeline.channels import Group, masks, prunable_groups
from moelite.pipeline.cost import Cost, Weighted, layer_sizes, total_cost
from moelite.pipeline.data import Dataset
from moelite.pipeline.errors import BuildError
from moelite.pipeline.recipe import Pruning
from moelite.pipeline.training import Objective, Run, fit

PRUNING_SHARE = 0.75  # of the stage's steps; in the rest the network recovers
RESOLUTION = 512  # of the search for the sparsity that meets a cost
CLOSE_ENOUGH = 0.95  # of a MAC limit

Ranking = list[tuple[Tensor, Tensor]]
Block = tuple[int, int]  # a group, and how many of its channels are gone once the block is


def scheduled_sparsity(step: int, initial: float, final: float, start: int, updates: int, interval: int) -> float:
    """s_t = s_f + (s_i − s_f)(1 − (t − t0) / (nΔt))³, held between updates."""
    done = min(max(step - start, 0) // interval, updates)
    return final + (initial - final) * (1 - done / updates) ** 3


def magnitudes(group: Group) -> Tensor:
    """Each channel's filter norm, times its BatchNorm gain and the norm of the weights that read it."""
    energies: dict[tuple[bool, int], Tensor] = {}
    for part in group.slices:
        if part.is_weight and not isinstance(part.layer, nn.PReLU):
            kind = (isinstance(part.layer, Weighted), part.axis)
            energies[kind] = energies.get(kind, 0) + part.energy(group.count)
    return torch.stack(list(energies.values())).double().sqrt().prod(0)


class GradualPruning(Objective):
    settings: Pruning
    alive: Tensor

    def __init__(self, model: nn.Module, shape: tuple[int, ...], settings: Pruning, limit: Cost | None = None) -> None:
        super().__init__(model, settings)
        self.groups, self.sizes, self.limit = prunable_groups(model, shape), layer_sizes(model, shape), limit
        self.register_buffer("alive", torch.ones(sum(group.count for group in self.groups), dtype=torch.bool))
        self._masks: dict[nn.Parameter, Tensor] | None = None

    def extra_repr(self) -> str:
        return repr(self.limit)

    def _alive_by_group(self) -> tuple[Tensor, ...]:
        return self.alive.cpu().split([group.count for group in self.groups]) if self.groups else ()

    def _ranked(self) -> Ranking:
        """For each group, its magnitudes relative to their mean, from the smallest, and whose they are."""
        ranked = []
        for group, alive in zip(self.groups, self._alive_by_group(), strict=True):
            sizes = magnitudes(group)
            relative = torch.where(alive, sizes / sizes[alive].mean().clamp(min=1e-300), -1)
            ordered = relative.sort(stable=True)
            ranked.append((ordered.values, ordered.indices))
        return ranked

    def _cuts(self, count: int) -> list[int]:
        """How many channels a layer may lose: it keeps a multiple of `multiple`, and never collapses."""
        step = self.settings.multiple
        fewest = step * max(1, math.ceil(self.settings.min_kept * count / step))
        return [0, *(count - kept for kept in reversed(range(fewest, count, step)))]

    def _choose(self, ranked: Ranking, sparsity: float, final: float, kept: Set[Block] = frozenset()) -> list[Tensor]:
        """The channels that stay alive at this sparsity, on the way to `final`. The blocks `kept` are passed over."""
        own_share = min(self.settings.classifier_sparsity, final) * (sparsity / final if final else 0)
        removed, blocks = [0] * len(self.groups), []
        for at, (group, (sizes, _)) in enumerate(zip(self.groups, ranked, strict=True)):
            cuts = self._cuts(group.count)
            if group.in_classifier:
                removed[at] = max(cut for cut in cuts if cut <= own_share * group.count + 1e-9)
            else:
                cuts = list(itertools.takewhile(lambda cut, at=at: (at, cut) not in kept, cuts))  # type: ignore[misc]
                blocks += [(float(sizes[start:end].mean()), at, end) for start, end in itertools.pairwise(cuts)]
        left = sparsity * sum(group.count for group in self.groups if not group.in_classifier)
        for _, at, end in sorted(blocks):
            if left > 1e-9:
                left, removed[at] = left - (end - removed[at]), end
        pairs = zip(self._alive_by_group(), ranked, removed, strict=True)
        return [alive.index_fill(0, order[:count], False) for alive, (_, order), count in pairs]

    def _cost(self, alive: list[Tensor]) -> Cost:
        sizes = dict(self.sizes)
        for group, kept in zip(self.groups, alive, strict=True):
            for part in group.slices:
                if part.is_weight and part.layer in sizes:
                    size, dead = sizes[part.layer], int((~kept[part.channels]).sum())
                    fewer = {"inputs": size.inputs - dead} if part.axis else {"outputs": size.outputs - dead}
                    sizes[part.layer] = replace(size, **fewer)
        return total_cost(sizes.values())

    def smallest_cost(self) -> Cost:
        return self._cost(self._choose(self._ranked(), 1, 1))

    def cost_within(self, macs: float) -> Cost:
        """About what the model will cost once it is pruned to these MACs, or as near to them as it can be."""
        ranked = self._ranked()
        return self._cost(self._at_notch(ranked, self._least_notch(ranked, Cost(macs))))

    def _at_notch(self, ranked: Ranking, notch: int, kept: Set[Block] = frozenset()) -> list[Tensor]:
        return self._choose(ranked, notch / RESOLUTION, notch / RESOLUTION, kept)

    def _least_notch(self, ranked: Ranking, limit: Cost, kept: Set[Block] = frozenset()) -> int:
        return bisect.bisect_left(
            range(RESOLUTION), True, key=lambda notch: self._cost(self._at_notch(ranked, notch, kept)).within(limit)
        )

    def _target(self, ranked: Ranking) -> tuple[float, set[Block]]:
        """The final sparsity, and the dear blocks to keep because losing them would fall far below the limit."""
        kept: set[Block] = set()
        if (limit := self.limit) is None:
            return self.settings.sparsity, kept
        while True:
            notch = self._least_notch(ranked, limit, kept)
            before, after = (self._at_notch(ranked, at, kept) for at in (max(notch - 1, 0), notch))
            last = {(at, int((~alive).sum())) for at, alive in enumerate(after) if not alive.equal(before[at])}
            overshoots = self._cost(after).macs < CLOSE_ENOUGH * limit.macs < self._cost(before).macs
            smallest = self._cost(self._at_notch(ranked, RESOLUTION, kept | last))
            if not overshoots or last <= kept or not smallest.within(limit):
                return notch / RESOLUTION, kept
            kept |= last

    @torch.no_grad()
    def after_step(self, step: int, steps: int) -> None:
        span = max(1, int(PRUNING_SHARE * steps))
        updates = min(self.settings.updates, span)
        interval = span // updates
        if self.groups and step % interval == 0 and step <= updates * interval:
            ranked = self._ranked()
            final, kept = self._target(ranked)
            initial = min(self.settings.initial_sparsity, final)
            sparsity = scheduled_sparsity(step, initial, final, 0, updates, interval)
            self.alive.copy_(torch.cat(self._choose(ranked, sparsity, final, kept)))
            self._masks = None
        if self._masks is None:
            self._masks = masks(self.groups, self._alive_by_group())
        for parameter, mask in self._masks.items():
            parameter.mul_(mask)


def prune(
    model: nn.Module,
    data: Dataset,
    settings: Pruning | None = None,
    run: Run | None = None,
    name: str = "prune",
    limit: Cost | None = None,
) -> nn.Module:
    """Train a model in place while its weakest channels are set to zero; `remove_channels` then takes them out.

    The target is `settings.sparsity`, or the least sparsity that meets a `limit` such as `Cost(macs=1e6)`.
    """
    objective = GradualPruning(model, data.shape, settings or Pruning(), limit)
    if limit and not (smallest := objective.smallest_cost()).within(limit):
        raise BuildError(
            f"Pruning cannot take this model below {smallest.macs:,.0f} MACs and {smallest.bytes:,.0f} bytes. "
            "Raise the budget, lower prune.min_kept or raise prune.classifier_sparsity."
        )
    fit(objective, data, run or Run(), name)
    return model
