"""What each tensor of a running model stands for, through views and writes in place."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from moelite.converters.errors import NoLoweringError
from moelite.converters.layout import Value, as_value
from moelite.converters.lowerings.movement import cat, slice_


@dataclass
class Memory:
    """One allocation: the tensor that owns it, and how to derive each view of it again after a write."""

    owner: Tensor
    traced: bool = False
    before_write: Tensor | None = None
    views: dict[int, Callable[[], Value] | None] = field(default_factory=dict)


def _address(tensor: Tensor) -> int:
    return tensor.untyped_storage().data_ptr() if tensor.numel() else 0


def _offsets(tensor: Tensor) -> Tensor:
    places = torch.arange(tensor.untyped_storage().nbytes() // tensor.element_size())
    return places.as_strided(tensor.shape, tensor.stride(), tensor.storage_offset())


class TracedTensors:
    def __init__(self) -> None:
        self.values: dict[int, Value] = {}
        self.memories: dict[int, Memory] = {}
        self.alive: list[Tensor] = []  # so that no id or address is used twice

    def is_traced(self, item: Any) -> bool:
        return isinstance(item, Tensor) and _address(item) in self.memories and self.memories[_address(item)].traced

    def _memory(self, tensor: Tensor) -> Memory:
        return self.memories.setdefault(_address(tensor), Memory(tensor))

    def define(self, tensors: Sequence[Tensor], values: Sequence[Value]) -> None:
        """Tensors beyond the values, such as a pool's indices, may exist but not be used."""
        self.alive += tensors
        for tensor in tensors:
            self._memory(tensor).traced = tensor.numel() > 0
        self.values.update(zip(map(id, tensors), values, strict=False))

    def note_views(self, args: Sequence[Any], result: Any, lower: Callable[[], list[Value]] | None) -> None:
        if not args or not isinstance(args[0], Tensor):
            return
        for place, tensor in enumerate(result if isinstance(result, list | tuple) else [result]):
            if isinstance(tensor, Tensor) and tensor is not args[0] and _address(tensor) == _address(args[0]) != 0:
                self.alive.append(tensor)
                self._memory(args[0]).views[id(tensor)] = lower and (lambda at=place: lower()[at])

    def resolve(self, item: Any) -> Any:
        """An operator's argument, with a `Value` for each traced tensor and float32 for each constant."""
        if isinstance(item, list | tuple):
            return [self.resolve(element) for element in item]
        if not isinstance(item, Tensor):
            return item
        memory = self.memories.get(_address(item))
        if memory is None or not memory.traced:
            if memory is not None and memory.before_write is not None:
                item = memory.before_write.as_strided(item.shape, item.stride(), item.storage_offset())
            return item.detach().to("cpu", torch.float32 if item.is_floating_point() else item.dtype)
        if id(item) not in self.values:
            derive = memory.views.get(id(item))
            if derive is None and (item is memory.owner or id(item) not in memory.views):
                raise NoLoweringError("it uses indices or another by-product of an operator")
            self.values[id(item)] = derive() if derive else self._read(memory, item)
        return self.values[id(item)]

    def before_write(self, target: Tensor) -> None:
        """Keep a constant's contents, as the write is about to mix the example image into them."""
        memory = self._memory(target)
        if not memory.traced and target.numel():
            length = target.untyped_storage().nbytes() // target.element_size()
            memory.before_write = target.as_strided((length,), (1,), 0).clone()

    def write(self, target: Tensor, value: Value) -> Value:
        """Record a write in place, and return what the memory's owner now stands for."""
        memory = self._memory(target)
        whole = value
        if target is not memory.owner:
            axis, start, end, order = self._slab(memory.owner, target)
            old = as_value(self.resolve(memory.owner))
            flat = value.reshape(-1)
            middle = Value(flat.node, tuple(order.shape), flat.positions[order])
            before = [slice_(old, axis, 0, start)] if start else []
            after = [slice_(old, axis, end)] if end < old.shape[axis] else []
            whole = cat([*before, middle, *after], axis) if before or after else middle
        for view in memory.views:
            self.values.pop(view, None)
        self.define([memory.owner, target], [whole, value])
        return whole

    def _read(self, memory: Memory, view: Tensor) -> Value:
        """A view that was taken while its owner was still a constant."""
        axis, start, end, order = self._slab(memory.owner, view)
        part = slice_(self.values[id(memory.owner)], axis, start, end)
        return Value(part.node, tuple(view.shape), part.positions.flatten()[order.flatten().argsort()].view(view.shape))

    @staticmethod
    def _slab(owner: Tensor, view: Tensor) -> tuple[int, int, int, Tensor]:
        """The axis, start and end of the owner's slice that the view covers, and each element's place in the view."""
        places = torch.full((owner.untyped_storage().nbytes() // owner.element_size(),), -1)
        places[_offsets(view).flatten()] = torch.arange(view.numel())
        places = places[_offsets(owner)]
        for axis, length in enumerate(owner.shape):
            touched = (places >= 0).movedim(axis, 0).reshape(length, -1).any(1).nonzero()
            start, end = int(touched.min()), int(touched.max()) + 1
            slab = places.narrow(axis, start, end - start)
            if slab.numel() == view.numel() and (slab >= 0).all():
                return axis, start, end, slab
        raise NoLoweringError("it writes in place to a part of a tensor that is not one slice; use torch.cat")
