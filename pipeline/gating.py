"""The gate: a small classifier with a second head that scores the experts, trained as a noisy top-k router."""

from collections.abc import Sequence
from dataclasses import replace

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from moelite.pipeline.backbones import Backbone
from moelite.pipeline.data import Dataset
from moelite.pipeline.recipe import Routing
from moelite.pipeline.training import Objective, Run, fit

# Experts are nearly always right on their own training images, which would teach the gate nothing.
HARDER = {"jitter": 0.3, "erase": 0.3}


class NoisyTopK(nn.Module):
    """H = x·W_g + ε·softplus(x·W_noise), with noise in training only."""

    def __init__(self, features: int, experts: int, top_k: int, noise: bool = True) -> None:
        super().__init__()
        self.top_k, self.noisy = top_k, noise
        self.scores, self.noise = (nn.utils.skip_init(nn.Linear, features, experts) for _ in range(2))
        for parameter in self.parameters():
            nn.init.zeros_(parameter)

    def forward(self, features: Tensor) -> tuple[Tensor, Tensor]:
        """The scores, and the mixing weights: a softmax over the k best, zero elsewhere."""
        scores = self.scores(features).float()
        if self.training and self.noisy:
            scores = scores + torch.randn_like(scores) * F.softplus(self.noise(features).float())
        best = scores.topk(self.top_k, dim=1)
        return scores, torch.zeros_like(scores).scatter(1, best.indices, best.values.softmax(1))


def balance_loss(scores: Tensor) -> Tensor:
    """The squared coefficient of variation of the experts' shares of a batch: 0 when they are equal."""
    shares = scores.softmax(1).mean(0)
    return shares.var(correction=0) / shares.mean() ** 2


class Gate(nn.Module):
    """Gives the class logits and then a score per expert, as one vector."""

    def __init__(self, classifier: Backbone, router: NoisyTopK) -> None:
        super().__init__()
        self.features, self.classifier, self.router = classifier.features, classifier.classifier, router

    def forward(self, x: Tensor) -> Tensor:
        heads = (self.classifier, self.router.scores)
        return F.linear(self.features(x), torch.cat([h.weight for h in heads]), torch.cat([h.bias for h in heads]))


class RoutingObjective(Objective):
    settings: Routing
    costs: Tensor

    def __init__(
        self,
        router: NoisyTopK,
        features: nn.Module,
        experts: Sequence[nn.Module],
        macs: Sequence[float],
        settings: Routing,
    ) -> None:
        super().__init__(router, settings)
        self.features, self.experts = features, nn.ModuleList(experts)
        self.register_buffer("costs", torch.tensor(macs, dtype=torch.float32) * len(macs) / sum(macs))

    def forward(self, inputs: Tensor, labels: Tensor) -> Tensor:
        with torch.no_grad():
            features = self.features(inputs)
            logits = torch.stack([expert(inputs).float() for expert in self.experts], 2)
            alone = F.cross_entropy(logits, labels[:, None].expand(-1, len(self.experts)), reduction="none")
        scores, weights = self.model(features)
        mixture = F.cross_entropy((logits * weights[:, None]).sum(2), labels)
        # The best-scored expert runs first and often alone, so its own loss and its cost count too.
        first = (scores.softmax(1) * (alone + self.settings.cost_weight * self.costs)).sum(1).mean()
        return mixture + first + self.settings.balance_weight * balance_loss(scores)


def train_gate(
    classifier: Backbone,
    experts: Sequence[nn.Module],
    macs: Sequence[float],
    data: Dataset,
    settings: Routing | None = None,
    run: Run | None = None,
    name: str = "routing",
) -> Gate:
    """Give a trained classifier a routing head for these experts, which cost `macs` each."""
    settings, run = settings or Routing(), run or Run()
    router = NoisyTopK(classifier.classifier.in_features, len(experts), settings.top_k or len(experts), settings.noise)
    harder = {key: max(value, getattr(run.augmentation, key)) for key, value in HARDER.items()}
    run = replace(run, augmentation=run.augmentation.model_copy(update=harder))
    fit(RoutingObjective(router, classifier.features, experts, macs, settings), data, run, name)
    return Gate(classifier, router).eval()
