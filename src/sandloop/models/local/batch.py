"""The KV cache of a running batch."""

from collections.abc import Sequence
from typing import Any

import torch
from transformers.cache_utils import DynamicCache, DynamicLayer

from sandloop.models.local.prefixes import Layers

ROOM = 64  # Tokens that can be added before a layer is copied again.


class _RoomyLayer(DynamicLayer):
    """Grows in place. The stock layer is copied for each token, which on a CPU costs as much as the attention."""

    def __init__(self, rows: Sequence[tuple[torch.Tensor, torch.Tensor]]) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.lazy_initialization(*rows[0])
        self._lay_out(rows)

    def update(
        self, key_states: torch.Tensor, value_states: torch.Tensor, *_: Any, **__: Any
    ) -> tuple[torch.Tensor, torch.Tensor]:
        start, end = self._length, self._length + key_states.shape[2]
        if end > self._keys.shape[2]:
            self._lay_out([(self._keys[:, :, :start], self._values[:, :, :start])])
        self._keys[:, :, start:end], self._values[:, :, start:end] = key_states, value_states
        return self._show(end)

    def _lay_out(self, rows: Sequence[tuple[torch.Tensor, torch.Tensor]]) -> None:
        width = max(keys.shape[2] for keys, _ in rows)
        self._keys, self._values = (_right_aligned(tensors, width) for tensors in zip(*rows, strict=True))
        self._show(width)

    def _show(self, length: int) -> tuple[torch.Tensor, torch.Tensor]:
        self._length = length
        self.keys, self.values = shown = self._keys[:, :, :length], self._values[:, :, :length]
        return shown


def _right_aligned(tensors: Sequence[torch.Tensor], width: int) -> torch.Tensor:
    _, heads, _, size = tensors[0].shape
    joined = tensors[0].new_zeros(sum(map(len, tensors)), heads, width + ROOM, size)
    for place, tensor in zip(joined.split([len(tensor) for tensor in tensors]), tensors, strict=True):
        place[:, :, width - tensor.shape[2] : width] = tensor
    return joined


def stack(rows: Sequence[Layers]) -> DynamicCache:
    """One cache for a batch that grows a token at a time, with the shorter rows padded on the left."""
    cache = DynamicCache()
    cache.layers = [_RoomyLayer(layer) for layer in zip(*rows, strict=True)]
    return cache
