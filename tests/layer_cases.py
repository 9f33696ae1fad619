"""A small model for each way in which a supported operator is used. Each takes 4 × 9 × 8 images."""

import torch
import torch.nn.functional as F
from converting import Wired
from torch import nn
from torch.nn import Conv2d, ConvTranspose2d, Linear, Sequential


def conv(outputs=4, **options):
    return Conv2d(4, outputs, **{"kernel_size": 3, "padding": 1} | options)


def after_conv(function):
    return Wired(lambda x, layer: function(3 * layer(x)), conv())


def shuffled_twice(x, first, second, last):
    for layer in (first, second):
        kept, changed = x.chunk(2, 1)
        x = F.channel_shuffle(torch.cat([kept, layer(changed)], 1), 2)
    return last(x)


def add_to_a_slice(x, layer):
    y = layer(x)
    y[:, :4] += x
    return y


def fill_zeros(x):
    y = torch.zeros(len(x), 9, 9, 8)
    later = y[:, 2:]
    y[:, :4] = x
    y[:, 5:] = x.relu()
    return later


def write_through_a_view(x, layer):
    y = layer(x)
    earlier = y[:, 1:3]
    y.view(len(y), -1).relu_()
    y[:, 2] = 0
    return torch.cat([y, earlier], 1)


def dense_block(x, *layers):
    features = [x]
    for layer in layers:
        features.append(layer(torch.cat(features, 1)))
    return torch.cat(features, 1)


def dense_layer(inputs):
    return Sequential(nn.BatchNorm2d(inputs), nn.ReLU(), Conv2d(inputs, 2, 3, padding=1))


def split_attention(x, left, right, attend):
    branches = torch.stack([left(x), right(x)], 1)
    weights = attend(branches.sum(1).mean((2, 3), keepdim=True)).view(len(x), 2, 4, 1, 1).softmax(1)
    return (branches * weights).sum(1)


def spatial_attention(x, layer):
    return x * layer(torch.cat([x.mean(1, keepdim=True), x.max(1, keepdim=True)[0]], 1)).sigmoid()


def channel_attention(x, layer):
    gains = layer(F.adaptive_avg_pool2d(x, 1).squeeze(-1).transpose(-1, -2)).transpose(-1, -2).unsqueeze(-1)
    return x * gains.sigmoid().expand_as(x)


def dead_filters():
    model = Sequential(conv(), nn.ReLU(), conv())
    model[0].weight.data[:2] *= torch.tensor([0, 1e-12]).view(2, 1, 1, 1)
    model[0].bias.data[:2] = 3
    return model


def rows(*layers):
    return Wired(lambda x, inner: inner(x.flatten(2)), Sequential(*layers))


# Those that keep the input's shape can be chained at random.
SHAPE_KEEPING = {
    "conv": conv,
    "conv_norm_relu": lambda: Sequential(conv(bias=False), nn.BatchNorm2d(4), nn.ReLU(inplace=True)),
    "grouped": lambda: conv(groups=2),
    "depthwise": lambda: conv(groups=4, kernel_size=5, padding=2),
    "dilated_unequally": lambda: conv(dilation=(2, 3), padding=(2, 3)),
    "same_with_even_kernel": lambda: conv(kernel_size=(2, 4), padding="same"),
    "kernel_wider_than_image": lambda: conv(kernel_size=(1, 19), padding=(0, 9)),
    **{f"{mode}_padding": lambda mode=mode: conv(padding_mode=mode) for mode in ("reflect", "replicate", "circular")},
    "lone_batch_norm": lambda: nn.BatchNorm2d(4, affine=False),
    "norm_before_conv": lambda: Sequential(nn.BatchNorm2d(4), conv(kernel_size=1, padding=0, groups=2)),
    "norm_before_padded_conv": lambda: Sequential(nn.BatchNorm2d(4), conv()),
    "dead_filters": dead_filters,
    "max_pool_same": lambda: nn.MaxPool2d(3, 1, 1),
    "avg_pool_counting_padding": lambda: nn.AvgPool2d(3, 1, 1),
    "avg_pool_skipping_padding": lambda: nn.AvgPool2d(5, 1, 2, count_include_pad=False),
    "residual": lambda: Wired(lambda x, a: F.relu6(a(x).add_(x, alpha=2)), conv()),
    "difference": lambda: Wired(lambda x, a: a(x) - x, conv()),
    "product": lambda: Wired(lambda x, a: x * a(x), conv()),
    "with_itself": lambda: Wired(lambda x: x + x - x * x),
    "numbers": lambda: Wired(lambda x: 1 - (-x / 3 + 0.5) * 2),
    "constants": lambda: Wired(
        lambda x: (x - torch.arange(4.0).view(4, 1, 1)) * torch.linspace(1, 2, 8) + torch.eye(9, 8)
    ),
    "maximum_minimum": lambda: Wired(lambda x, a: torch.maximum(x, a(x)) + torch.minimum(x, torch.tensor(0.3)), conv()),
    "centred": lambda: Wired(lambda x: x - x.mean((2, 3), keepdim=True)),
    "spatial_attention": lambda: Wired(spatial_attention, Conv2d(2, 1, 3, padding=1)),
    "channel_attention": lambda: Wired(channel_attention, nn.Conv1d(1, 1, 3, padding=1)),
    "shuffle": lambda: nn.ChannelShuffle(2),
    "shuffled_twice": lambda: Wired(shuffled_twice, Conv2d(2, 2, 1), Conv2d(2, 2, 1), conv(groups=4)),
    "flip_roll": lambda: Wired(lambda x: x.flip(1, 3).roll((2, -1), (2, 1))),
    "roll_flat": lambda: Wired(lambda x: x.roll(5)),
    "viewed_as_other_image": lambda: Wired(lambda x: x.transpose(1, 2).reshape(-1, 6, 48).mT.reshape(x.shape)),
    "channels_last_linear": lambda: Wired(
        lambda x, a: a(x.permute(0, 2, 3, 1)).relu().permute(0, 3, 1, 2), Linear(4, 4)
    ),
    "linear_on_width": lambda: Linear(8, 8),
    "unlike_parts": lambda: Wired(lambda x: torch.cat([x[:, :1], x[:, 1:2].sigmoid(), F.hardsigmoid(x[:, 2:])], 1)),
    "nothing": lambda: Sequential(nn.Dropout2d(), nn.AlphaDropout(), Wired(lambda x: x.clone().detach().float())),
    "prelu": lambda: Wired(lambda x: F.prelu(x, torch.tensor([0.25, -0.5, 0, 2]))),
    "clamps": lambda: Wired(
        lambda x: x.clamp(0.2, 1.5) + x.clamp_min(-1) + x.clamp_max(-0.5) + x.clip(min=torch.zeros(8))
    ),
    "small_and_negative_slopes": lambda: Wired(lambda x: F.leaky_relu(x, 0.001) + x.abs()),
    **{
        name: lambda name=name: after_conv(getattr(nn, name)())
        for name in ("ReLU", "ReLU6", "Hardtanh", "Hardsigmoid", "Hardswish", "Sigmoid", "Tanh", "SiLU", "LeakyReLU")
    },
    **{
        name: lambda name=name: Sequential(conv(), getattr(nn, name)())
        for name in ("PReLU", "RReLU", "ELU", "SELU", "GELU")
    },
    "in_place": lambda: Sequential(
        conv(), nn.Hardswish(True), nn.SiLU(True), nn.CELU(0.5, True), nn.LeakyReLU(0.2, True)
    ),
}

# They run outside XNNPACK.
TABULATED = {
    **{name: getattr(nn, name) for name in ("Mish", "Softplus", "LogSigmoid", "Softshrink", "Hardshrink", "Softsign")},
    "threshold": lambda: nn.Threshold(0.1, 0.05),
    "smooth_functions": lambda: Wired(lambda x: x.tanh().exp() + x.tanh().expm1() + x.erf() + x.sin() + x.cos()),
    "positive_functions": lambda: Wired(lambda x: (y := x.abs() + 1).log() + y.log1p() + y.sqrt() + y.rsqrt() + 1 / y),
    "powers": lambda: Wired(lambda x: x**2 + x.tanh() ** 3),
    "inner_softmax": lambda: Wired(lambda x: x * x.softmax(1) + x.log_softmax(3)),
    "split_attention": lambda: Wired(split_attention, conv(), conv(), Conv2d(4, 8, 1)),
    "layer_norm": lambda: Wired(lambda x, a, b: (a(x), b(x.flatten(1))), nn.LayerNorm((4, 9, 8)), nn.LayerNorm(288)),
    "layer_norm_of_channels": lambda: Wired(lambda x, a, b: b(a(x).permute(0, 2, 3, 1)), conv(32), nn.LayerNorm(32)),
    "group_and_instance_norm": lambda: Sequential(nn.GroupNorm(2, 4), conv(), nn.InstanceNorm2d(4, affine=True)),
    "spreads": lambda: Wired(lambda x: (x.var((2, 3)), x.std(3, False), x.norm(1, 1), F.normalize(x.flatten(1)))),
    "lp_pool": lambda: nn.LPPool2d(2, 3),
    "local_response_norm": lambda: nn.LocalResponseNorm(3, 0.5),
    "final_softmax": lambda: Sequential(nn.Flatten(), Linear(288, 5), nn.Softmax(1)),
    "final_softmax_of_a_map": lambda: nn.Softmax(2),
    "final_log_softmax": lambda: Sequential(nn.Flatten(), Linear(288, 5), nn.LogSoftmax(-1)),
}

RESHAPING = {
    "strided": lambda: Sequential(conv(stride=2), conv(stride=(3, 2), padding=(2, 0))),
    "shrunk_to_one_pixel": lambda: Sequential(conv(stride=9, kernel_size=9, padding=(0, 1)), conv(), conv(stride=2)),
    "only_padding_in_some_windows": lambda: conv(kernel_size=1, padding=2, stride=3),
    "channel_multiplier": lambda: conv(12, groups=4, stride=2),
    "one_channel": lambda: Sequential(conv(1), nn.BatchNorm2d(1), nn.ReLU(), Conv2d(1, 3, 3, 2)),
    "explicit_padding": lambda: Sequential(nn.ZeroPad2d((0, 1, 2, -1)), conv(stride=2), nn.ConstantPad2d(1, 0.7)),
    "padded_channels": lambda: Wired(lambda x: F.pad(x[:, :, ::2, 1::3], (0, 0, 0, 0, 2, 1))),
    "transposed": lambda: Sequential(ConvTranspose2d(4, 3, 4, 2, 1), nn.BatchNorm2d(3), nn.ReLU()),
    "transposed_awkwardly": lambda: ConvTranspose2d(4, 6, (3, 2), (2, 3), (1, 0), (1, 2), groups=2, dilation=(2, 1)),
    "transposed_and_cropped": lambda: ConvTranspose2d(4, 4, 3, 1, 3, groups=4, bias=False),
    "one_dimension": lambda: rows(nn.Conv1d(4, 6, 5, 2, 2), nn.BatchNorm1d(6), nn.MaxPool1d(3, 2, 1), nn.AvgPool1d(2)),
    "one_dimension_resized": lambda: rows(
        nn.ConvTranspose1d(4, 2, 3, 2), nn.AdaptiveAvgPool1d(7), nn.AdaptiveMaxPool1d(3)
    ),
    "one_dimension_upsampled": lambda: rows(
        *(nn.Upsample(n, mode=m) for n, m in ((80, "nearest"), (90, "linear"), (20, "nearest-exact")))
    ),
    "classifier": lambda: Sequential(
        conv(), nn.Flatten(), nn.BatchNorm1d(288), Linear(288, 9), nn.BatchNorm1d(9), nn.ReLU()
    ),
    "matrix_products": lambda: Wired(
        lambda x: torch.addmm(torch.ones(3), x.mean((2, 3)) @ torch.eye(4, 5), torch.eye(5, 3))
    ),
    "max_pool_padded": lambda: nn.MaxPool2d(3, 2, 1),
    "max_pool_after_relu": lambda: Sequential(conv(), nn.ReLU(), nn.MaxPool2d(3, 2, 1), nn.BatchNorm2d(4)),
    "relu_after_max_pool": lambda: Sequential(conv(), nn.MaxPool2d(2), nn.BatchNorm2d(4), nn.ReLU()),
    "max_pool_ceil": lambda: nn.MaxPool2d((2, 3), 2, (1, 0), ceil_mode=True),
    "max_pool_dilated": lambda: Wired(lambda x: F.max_pool2d(x, 3, 1, 1, 2, return_indices=True)[0]),
    "max_pool_of_one": lambda: nn.MaxPool2d(1, 2),
    "avg_pool_ceil": lambda: nn.AvgPool2d(3, 2, 1, ceil_mode=True),
    "avg_pool_ceil_skipping": lambda: nn.AvgPool2d(2, ceil_mode=True, count_include_pad=False),
    "avg_pool_divisor": lambda: nn.AvgPool2d(2, divisor_override=3),
    "wide_mean": lambda: Sequential(conv(256, stride=3), nn.AdaptiveAvgPool2d(1)),
    "avg_pool_whole": lambda: nn.AvgPool2d((9, 8)),
    "pool_after_pointwise": lambda: Sequential(Conv2d(4, 3, 1), nn.AvgPool2d(2)),
    "pool_before_pointwise": lambda: Sequential(nn.AvgPool2d(3, 1, 1), Conv2d(4, 2, 1), nn.ReLU()),
    "pools_without_a_batch": lambda: Wired(lambda x: (F.max_pool2d(x[:, 0], 3, 1, 1), F.avg_pool1d(x.mean((2, 3)), 2))),
    "pools_across_channels": lambda: Sequential(
        nn.MaxPool3d((2, 3, 1), (1, 2, 1), (1, 0, 0)), nn.AvgPool3d(2, ceil_mode=True), nn.AdaptiveAvgPool3d((2, 1, 2))
    ),
    "adaptive_even": lambda: Sequential(nn.AdaptiveAvgPool2d((3, None)), nn.AdaptiveMaxPool2d((1, 4))),
    "adaptive_uneven": lambda: Sequential(nn.AdaptiveMaxPool2d((7, 5)), nn.AdaptiveAvgPool2d((4, 3))),
    "adaptive_larger": lambda: Sequential(nn.AdaptiveAvgPool2d((1, 2)), nn.AdaptiveAvgPool2d(7)),
    "reductions": lambda: Wired(lambda x: (x.sum((2, 3)), x.amax((1, 2)), x.amin(3), x.mean(2), x.min(1)[0], x.max())),
    "flat_reductions": lambda: Wired(
        lambda x: (x.flatten(2).mean(-1), x.view(-1, 2, 2, 9, 8).amax(2), x.view(-1, 72).sum(1))
    ),
    "nearest": lambda: Sequential(
        nn.Upsample(scale_factor=2), nn.Upsample(scale_factor=0.7), nn.Upsample(14, mode="nearest-exact")
    ),
    "bilinear": lambda: Sequential(nn.Upsample(scale_factor=2, mode="bilinear"), nn.Upsample((7, 21), mode="bilinear")),
    "bilinear_on_corners": lambda: Sequential(nn.UpsamplingBilinear2d((13, 5)), nn.UpsamplingBilinear2d((1, 9))),
    "pixel_shuffles": lambda: Sequential(nn.PixelShuffle(2), Conv2d(1, 2, 3, padding=(1, 2)), nn.PixelUnshuffle(3)),
    "splits": lambda: Wired(
        lambda x: (*x.split([1, 3], 1), *x.split(5, 2), x.unbind(3)[2], x[:, -1, 2:-3], x.narrow(3, 1, 2))
    ),
    "indexing": lambda: Wired(lambda x: (x[:, [3, 0, 0]], x.index_select(2, torch.tensor([8, 1])), x[:, ::2])),
    "many_channel_runs": lambda: Wired(lambda x, a: a(x).flip(1), conv(12)),
    "repeats": lambda: Wired(
        lambda x: (x.repeat(1, 2, 1, 3), x[:, :1].expand(-1, 7, -1, -1), x.repeat_interleave(2, 1))
    ),
    "squeezed_batch": lambda: Wired(lambda x, a: a(F.adaptive_avg_pool2d(x, 1).squeeze()), Linear(4, 3)),
    "coordinates": lambda: Wired(
        lambda x, a: a(torch.cat([x, torch.eye(9, 8).expand(len(x), 1, 9, 8)], 1)), Conv2d(5, 3, 1)
    ),
    "broadcast_by_constant": lambda: Wired(lambda x: x[:, :1] * torch.arange(1.0, 4).view(3, 1, 1)),
    "dense_block": lambda: Wired(dense_block, *map(dense_layer, range(4, 18, 2))),
    "glu": lambda: nn.GLU(1),
    "add_to_a_slice": lambda: Wired(add_to_a_slice, conv(6)),
    "fill_zeros": lambda: Wired(fill_zeros),
    "write_through_a_view": lambda: Wired(write_through_a_view, conv()),
    "same_output_twice": lambda: Wired(lambda x, a: {"in": x, "out": (y := a(x)), "again": y}, conv()),
}

CASES = SHAPE_KEEPING | TABULATED | RESHAPING
