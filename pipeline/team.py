"""The processes that torchrun started for one build. They share each batch; only the leader touches the disk."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, TypeVar

import torch
import torch.distributed as dist
from torch import Tensor, nn

PATIENCE = timedelta(hours=6)  # the others wait while the leader writes and checks the bundle

T = TypeVar("T")


@dataclass(frozen=True)
class Team:
    rank: int = 0
    size: int = 1

    @property
    def leads(self) -> bool:
        return self.rank == 0

    def from_leader(self, value: T) -> T:
        box: list[Any] = [value]
        if self.size > 1:
            dist.broadcast_object_list(box, device=torch.device("cpu"))
        return box[0]

    def agrees_on(self, value: object) -> bool:
        return bool(self.average([torch.tensor(float(self.from_leader(value) != value))])[0] == 0)

    @torch.no_grad()
    def average(self, tensors: Sequence[Tensor]) -> Sequence[Tensor]:
        """In place, and in one message."""
        if self.size > 1:
            flat = torch.cat([tensor.flatten() for tensor in tensors]) / self.size
            dist.all_reduce(flat)
            for tensor, mean in zip(tensors, flat.split([tensor.numel() for tensor in tensors]), strict=True):
                tensor.copy_(mean.view(tensor.shape))
        return tensors

    def align(self, module: nn.Module) -> None:
        """Each process gathers its own BatchNorm statistics, and unlike machines round differently."""
        if self.size > 1:
            module.load_state_dict(self.from_leader({key: value.cpu() for key, value in module.state_dict().items()}))


@contextmanager
def join_team() -> Iterator[Team]:
    if int(os.environ.get("WORLD_SIZE", 1)) == 1:
        yield Team()
        return
    if torch.cuda.is_available():
        torch.cuda.set_device(int(os.environ.get("LOCAL_RANK", 0)))
    if is_ours := not dist.is_initialized():
        dist.init_process_group("cpu:gloo,cuda:nccl" if torch.cuda.is_available() else "gloo", timeout=PATIENCE)
    try:
        yield Team(dist.get_rank(), dist.get_world_size())
    finally:
        if is_ours:
            dist.destroy_process_group()
