"""Next-token logits for many sequences at once, computing only the tokens that are not yet cached."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from driftbench_assets.llm.providers.local import attention
from driftbench_assets.llm.providers.local.prefix_tree import PrefixTree
from driftbench_assets.llm.providers.local.steps import Tokens

TOKENS_PER_PASS = 256


class PackedRunner:
    """For a model whose attention has been set to `attention.NAME`."""

    def __init__(self, model: Any, max_rows: int, max_tokens: int) -> None:
        self.max_rows = max_rows
        self.max_tokens = max_tokens
        self._model = model
        self._reset(max_tokens)

    def _reset(self, capacity: int) -> None:
        self._tree = PrefixTree(capacity)
        self.cache = attention.Cache(capacity)

    def cached_tokens(self, sequence: Tokens) -> int:
        return len(self._tree.find(sequence))

    @torch.inference_mode()
    def next_logits(self, sequences: list[Tokens], abandoned: Callable[[], bool]) -> np.ndarray:
        distinct = sorted(set(sequences))
        if sum(map(len, distinct)) > self._tree.capacity and (size := _size(distinct)) > self._tree.capacity:
            self._reset(size + size // 4)  # One request alone is over the budget.
        try:
            logits = self._compute(distinct, abandoned)
        except BaseException:
            self._reset(self.max_tokens)  # The tree lists tokens whose keys were never written.
            raise
        row = {sequence: index for index, sequence in enumerate(distinct)}
        return logits[[row[sequence] for sequence in sequences]]

    def _compute(self, sequences: list[Tokens], abandoned: Callable[[], bool]) -> np.ndarray:
        logits = []
        runs: list[attention.Run] = []
        tokens: list[int] = []
        ends: list[int] = []
        for sequence, (path, found) in zip(sequences, self._tree.place(sequences), strict=True):
            start = min(found, len(sequence) - 1)  # Logits are not cached, so the last token always runs.
            while start < len(sequence):
                if len(tokens) == TOKENS_PER_PASS:
                    logits.append(self._forward(runs, tokens, ends, abandoned))
                    runs, tokens, ends = [], [], []
                stop = min(len(sequence), start + TOKENS_PER_PASS - len(tokens))
                runs.append(attention.Run(path[:stop], stop - start))
                tokens += sequence[start:stop]
                start = stop
            ends.append(len(tokens) - 1)
        logits.append(self._forward(runs, tokens, ends, abandoned))
        return np.concatenate(logits)

    def _forward(
        self, runs: list[attention.Run], tokens: list[int], ends: list[int], abandoned: Callable[[], bool]
    ) -> np.ndarray:
        device = self._model.device
        slots = np.concatenate([run.path[-run.queries :] for run in runs])
        groups = [attention.Group(group, self._tree.position, device) for group in attention.group_runs(runs)]
        output = self._model(
            input_ids=torch.tensor([tokens], device=device),
            position_ids=torch.from_numpy(self._tree.position[slots])[None].to(device),
            use_cache=False,
            logits_to_keep=torch.tensor(ends, dtype=torch.long, device=device),
            packed_batch=attention.Batch(self.cache, torch.from_numpy(slots).to(device), groups, abandoned),
        )
        return np.asarray(output.logits[0].float().cpu())


def _size(ordered: list[Tokens]) -> int:
    """The slots that sorted sequences need, counting what they share once."""
    size = 0
    for previous, sequence in zip([(), *ordered], ordered, strict=False):
        shortest = min(len(previous), len(sequence))
        size += len(sequence) - next((i for i in range(shortest) if previous[i] != sequence[i]), shortest)
    return size
