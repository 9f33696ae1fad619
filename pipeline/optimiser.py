"""The optimisers of every stage."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor, nn

MOMENTUM = 0.9
ADAM_SHARE = 0.2  # of the learning rate, which for Muon is a share of the weight's length


def _orthogonalise(matrix: Tensor, precision: torch.dtype) -> Tensor:
    """Push the singular values towards 1 by Newton-Schulz steps."""
    tall = matrix.shape[0] > matrix.shape[1]
    x = matrix.T if tall else matrix
    x = (x / (x.norm() + 1e-12)).to(precision)
    for _ in range(4):
        gram = x @ x.T
        x = torch.addmm(x, torch.addmm(gram, gram, gram, beta=-4.7750, alpha=2.0315), x, beta=3.4445)
    return (x.T if tall else x).float()


class Muon(torch.optim.Optimizer):
    """Orthogonalised momentum for convolutions. Weights keep their length, which BatchNorm cancels anyway."""

    def __init__(self, weights: Iterable[Tensor], lr: float, precision: torch.dtype) -> None:
        super().__init__(weights, {"lr": lr})
        self.precision = precision

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        (group,) = self.param_groups
        for weight in group["params"]:
            if weight.grad is None:
                continue
            if weight not in self.state:
                self.state[weight]["velocity"] = torch.zeros_like(weight)
            velocity = self.state[weight]["velocity"].mul_(MOMENTUM).add_(weight.grad)
            direction = weight.grad.add(velocity, alpha=MOMENTUM).permute(0, 2, 3, 1)
            update = _orthogonalise(direction.flatten(1), self.precision)
            length = weight.norm()
            stride = group["lr"] * length / min(update.shape) ** 0.5
            weight.addcmul_(update.reshape(direction.shape).permute(0, 3, 1, 2), stride, value=-1)
            weight *= length / weight.norm().clamp(min=1e-12)


def make_optimisers(model: nn.Module, learning_rate: float, bfloat16: bool = False) -> list[torch.optim.Optimizer]:
    """Muon for the convolutions that have no bias, as before a BatchNorm; Adam for the rest."""
    trained = [parameter for parameter in model.parameters() if parameter.requires_grad]
    filters = {layer.weight for layer in model.modules() if isinstance(layer, nn.Conv2d) and layer.bias is None}
    optimisers: list[torch.optim.Optimizer] = []
    if for_muon := [parameter for parameter in trained if parameter in filters]:
        optimisers.append(Muon(for_muon, learning_rate, torch.bfloat16 if bfloat16 else torch.float32))
    if for_adam := [parameter for parameter in trained if parameter not in filters]:
        optimisers.append(torch.optim.Adam(for_adam, learning_rate * ADAM_SHARE, betas=(0.9, 0.99), fused=True))
    return optimisers
