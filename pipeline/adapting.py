"""Make someone else's classifier take our pixels and give logits for the data's classes."""

import copy
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.utils._pytree import tree_leaves

from moelite.pipeline.cost import layer_sizes
from moelite.pipeline.data import PIXEL_SCALE, Dataset
from moelite.pipeline.errors import BuildError
from moelite.pipeline.sources import Source
from moelite.pipeline.training import predict_logits

LUMA = (0.299, 0.587, 0.114)
SQUASHES = (lambda y: y.softmax(1), lambda y: y.log_softmax(1), torch.sigmoid)
HEAD_IMAGES, HEAD_RIDGE, HEAD_GAIN = 1000, 0.5, 8.0


class Normaliser(nn.Module):
    """Our inputs as (pixel / 255 − mean) / std. A padded convolution could not take in a mean for each channel."""

    weight: Tensor
    bias: Tensor

    def __init__(self, channels: int, source: Source) -> None:
        super().__init__()
        wanted = source.channels or channels
        mean, std = source.normalisation(wanted)
        self.groups = channels if channels == wanted else 1
        mix = torch.tensor([LUMA]) if wanted < channels else torch.ones(wanted, 1)
        self.register_buffer("weight", (mix / (255 * PIXEL_SCALE * std[:, None]))[..., None, None])
        self.register_buffer("bias", (128 / 255 - mean) / std)

    def forward(self, x: Tensor) -> Tensor:
        return F.conv2d(x, self.weight, self.bias, groups=self.groups)


class Adapted(nn.Module):
    def __init__(self, normaliser: Normaliser, model: nn.Module) -> None:
        super().__init__()
        self.normaliser, self.model = normaliser, model
        self.head_name, self.ends_at_head = "", False

    @property
    def head(self) -> Any:
        return self.model.get_submodule(self.head_name)

    def around_head(self, x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """What the head takes and gives, and the model's first output."""
        seen: list[Tensor] = []
        with self.head.register_forward_hook(lambda _, given, output: seen.extend((given[0], output))):
            output = tree_leaves(self.model(self.normaliser(x)))[0]
        return seen[-2], seen[-1], output

    def forward(self, x: Tensor) -> Tensor:
        _, logits, output = self.around_head(x)
        return (logits if self.ends_at_head else output).flatten(1)


def _new_head(old: Any, classes: int) -> nn.Module:
    if isinstance(old, nn.Linear):
        return nn.Linear(old.in_features, classes)
    return type(old)(old.in_channels, classes, old.kernel_size, old.stride, old.padding)


def adapt(source: Source, name: str, data: Dataset) -> tuple[Adapted, bool]:
    """A copy for this data, without any last softmax, and whether its head had to be replaced."""
    if not isinstance(source.model, nn.Module) or not source.is_trainable:
        raise BuildError(f"{name} is a frozen graph, which cannot be pruned or trained. Use `moelite convert` for it.")
    model = copy.deepcopy(source.model).cpu().float().requires_grad_().eval()
    if hasattr(model, "AuxLogits"):
        model.AuxLogits = None  # type: ignore[assignment]  # Inception's second head, which small images break
    adapted, (_, height, width) = Adapted(Normaliser(data.shape[0], source), model).eval(), data.shape
    probe = torch.randn(2, *data.shape)
    try:
        layers = list(layer_sizes(nn.Sequential(adapted.normaliser, model), data.shape))
    except Exception as error:
        reason = str(error).partition("\n")[0]
        raise BuildError(f"{name} cannot run on {height}×{width} images ({reason}). Pass its --image-size.") from error
    if not layers:
        raise BuildError(f"{name} has no convolution or linear layer to train.")
    adapted.head_name = next(path for path, layer in model.named_modules() if layer is layers[-1])
    with torch.no_grad():
        _, logits, output = adapted.around_head(probe)
        squashed = (squash(logits.flatten(1)).flatten() for squash in SQUASHES)
        adapted.ends_at_head = logits.numel() == output.numel() and any(y.allclose(output.flatten()) for y in squashed)
        if is_replaced := len(adapted.head.weight) != len(data.labels):
            model.set_submodule(adapted.head_name, _new_head(adapted.head, len(data.labels)))
        try:
            fits = adapted(probe).shape == (len(probe), len(data.labels))
        except RuntimeError:
            fits = False
    if not fits:
        raise BuildError(f"{name} must end in one score for each of {len(data.labels)} classes, from its last layer.")
    return adapted, is_replaced


@torch.no_grad()
def fit_head(model: Adapted, data: Dataset) -> None:
    """By ridge regression on the frozen features: a random head's first gradients would spoil them."""
    head, sample = model.head, data.train.balanced_sample(max(HEAD_IMAGES, 2 * len(data.labels)))
    if head.weight[0, 0].numel() > 1:
        return

    def features(x: Tensor) -> Tensor:
        given = model.around_head(x)[0]
        return given.reshape(len(x), head.weight.shape[1], -1).mean(2)

    model.eval()
    x = predict_logits(features, sample.images).double()
    centred, targets = x - x.mean(0), F.one_hot(sample.labels, len(data.labels)).double()
    gram = centred @ centred.T
    ridge = (HEAD_RIDGE * gram.diagonal().mean() + 1e-9) * torch.eye(len(x))
    weight = HEAD_GAIN * torch.linalg.solve(gram + ridge, targets - targets.mean(0)).T @ centred
    head.weight.copy_(weight.view_as(head.weight))
    if head.bias is not None:
        head.bias.copy_(-weight @ x.mean(0))
