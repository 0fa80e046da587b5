"""Attention over the shared KV cache, for a batch whose rows are packed into one sequence without padding."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from transformers import AttentionInterface

from driftbench_assets.llm.providers.local.steps import AbandonedError

NAME = "driftbench_packed"
UNSUPPORTED = ("softcap", "s_aux", "position_bias")
# In units of one query against one key: the cost of reading a key, and of one more call.
KEY_COST = 6
CALL_COST = 1500


@dataclass(frozen=True)
class Run:
    """Consecutive tokens to compute: the last `queries` of those in the slots `path`."""

    path: np.ndarray
    queries: int


@dataclass
class Cache:
    """Keys and values by layer and slot, allocated once."""

    capacity: int
    layers: list[tuple[torch.Tensor, torch.Tensor]] = field(default_factory=list)
    windows: set[int] = field(default_factory=set)
    """The sliding windows that the model's layers have asked for."""


class Group:
    """Runs that share enough of their past to be served by one read of it."""

    def __init__(self, runs: list[Run], position: np.ndarray, device: torch.device) -> None:
        slots = np.unique(np.concatenate([run.path for run in runs]))
        self.slots = torch.from_numpy(slots).to(device)
        self.queries = sum(run.queries for run in runs)
        self._distance = np.full((self.queries, len(slots)), -1, np.int32)
        row = 0
        for run in runs:
            own = np.searchsorted(slots, run.path)
            distance = position[run.path[-run.queries :], None] - position[run.path]
            self._distance[row : row + run.queries, own] = distance
            row += run.queries
        self._masks: dict[tuple[int | None, int], torch.Tensor] = {}

    def mask(self, window: int | None, repeats: int, like: torch.Tensor) -> torch.Tensor:
        if (window, repeats) not in self._masks:
            hidden = (self._distance < 0) | (self._distance >= (window or np.inf))
            mask = like.new_zeros(hidden.shape).masked_fill_(
                torch.from_numpy(hidden).to(like.device), -np.inf
            )
            self._masks[window, repeats] = mask.repeat(repeats, 1)
        return self._masks[window, repeats]


@dataclass
class Batch:
    """One forward pass. The model hands it to `attend` in each layer, in order."""

    cache: Cache
    slots: torch.Tensor
    groups: list[Group]
    abandoned: Callable[[], bool]
    layer: int = 0


def group_runs(runs: list[Run]) -> list[list[Run]]:
    """Joins neighbours while that is cheaper. Sorted sequences put those with a common past side by side."""
    groups: list[list[Run]] = []
    keys = queries = 0
    for run in runs:
        if groups:
            previous = groups[-1][-1].path
            shared = np.count_nonzero(previous[: len(run.path)] == run.path[: len(previous)])
            joined = keys + len(run.path) - int(shared), queries + run.queries
            if _cost(*joined) <= _cost(keys, queries) + _cost(len(run.path), run.queries):
                groups[-1].append(run)
                keys, queries = joined
                continue
        groups.append([run])
        keys, queries = len(run.path), run.queries
    return groups


def _cost(keys: int, queries: int) -> int:
    return CALL_COST + keys * (KEY_COST + queries)


def attend(
    module: torch.nn.Module,
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    attention_mask: torch.Tensor | None,
    *,
    packed_batch: Batch,
    scaling: float | None = None,
    sliding_window: int | None = None,
    **options: Any,
) -> tuple[torch.Tensor, None]:
    """Takes (1, heads, tokens, size) tensors and returns (1, tokens, heads, size)."""
    if packed_batch.abandoned():
        raise AbandonedError
    if attention_mask is not None or any(options.get(name) is not None for name in UNSUPPORTED):
        raise NotImplementedError
    if sliding_window:
        packed_batch.cache.windows.add(sliding_window)
    keys, values = _store(packed_batch, key, value)
    heads, kv_heads = query.shape[1], key.shape[1]
    outputs = []
    sizes = [group.queries for group in packed_batch.groups]
    for group, queries in zip(packed_batch.groups, torch.split(query, sizes, dim=2), strict=True):
        # Heads that share a key head become extra queries of it, so keys are never repeated.
        output = torch.nn.functional.scaled_dot_product_attention(
            queries.reshape(1, kv_heads, -1, query.shape[3]),
            keys.index_select(0, group.slots).transpose(0, 1)[None],
            values.index_select(0, group.slots).transpose(0, 1)[None],
            attn_mask=group.mask(sliding_window, heads // kv_heads, query),
            scale=scaling,
        )
        outputs.append(output.reshape(1, heads, group.queries, -1).transpose(1, 2))
    return torch.cat(outputs, dim=1), None


def _store(batch: Batch, key: torch.Tensor, value: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    cache = batch.cache
    if batch.layer == len(cache.layers):
        keys, values = (new.new_empty(cache.capacity, new.shape[1], new.shape[3]) for new in (key, value))
        cache.layers.append((keys, values))
    keys, values = cache.layers[batch.layer]
    keys.index_copy_(0, batch.slots, key[0].transpose(0, 1))
    values.index_copy_(0, batch.slots, value[0].transpose(0, 1))
    batch.layer += 1
    return keys, values


AttentionInterface.register(NAME, attend)
