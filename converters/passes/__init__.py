"""The rewrites that take a captured graph to the operators of the file, in their order."""

from typing import Literal, get_args

from moelite.converters.errors import ConversionError
from moelite.converters.graph import Graph
from moelite.converters.passes.affines import fold_affines, lower_affines
from moelite.converters.passes.arena import order_for_smallest_arena
from moelite.converters.passes.channels import fold_channel_moves
from moelite.converters.passes.coral import lower_for_coral
from moelite.converters.passes.movement import lower_takes, merge_reshapes, narrow_concats
from moelite.converters.passes.padding import fold_pads, lower_padding, trim_dead_taps
from moelite.converters.passes.pools import reorder_pools
from moelite.converters.passes.sharing import separate_grids
from moelite.converters.passes.softmax import expand_inner_softmax
from moelite.converters.passes.xnnpack import convolve_small_means, fold_strides, pad_whole_rows

Profile = Literal["cpu", "coral", "mcu"]
PROFILES: tuple[Profile, ...] = get_args(Profile)

# Each pass, and the profiles that it serves.
PASSES = (
    (merge_reshapes, PROFILES),
    (expand_inner_softmax, PROFILES),
    (fold_pads, PROFILES),
    (trim_dead_taps, PROFILES),
    (reorder_pools, PROFILES),
    (fold_affines, PROFILES),
    (lower_for_coral, ("coral",)),
    (fold_channel_moves, PROFILES),
    (fold_strides, ("cpu",)),
    (convolve_small_means, ("cpu",)),
    (lower_padding, PROFILES),
    (lower_takes, PROFILES),
    (pad_whole_rows, ("cpu",)),
    (merge_reshapes, PROFILES),
    (separate_grids, PROFILES),
    (narrow_concats, PROFILES),
    (lower_affines, PROFILES),
    (order_for_smallest_arena, ("coral", "mcu")),
)


def require_profile(profile: str) -> None:
    if profile not in PROFILES:
        raise ConversionError(f"There is no profile '{profile}'. The profiles are: {', '.join(PROFILES)}.")


def lower(graph: Graph, profile: Profile) -> Graph:
    require_profile(profile)
    for rewrite, profiles in PASSES:
        if profile in profiles:
            graph = rewrite(graph)
    return graph
