"""Next-token logits from the model's own attention and cache, a sequence at a time, for any architecture."""

import copy
import sys
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from driftbench_assets.llm.providers.local.steps import AbandonedError, Tokens

# Not every recurrent cache takes several tokens at once, so past this many it is quicker to start afresh.
MAX_SINGLE_STEPS = 16


class PlainRunner:
    max_rows = 1
    max_tokens = sys.maxsize

    def __init__(self, model: Any) -> None:
        self._model = model
        self._latest: tuple[Tokens, Any] = ((), None)
        self._last_prefill: tuple[Tokens, Any] = ((), None)
        self._last_prefill_logits = np.empty(0, np.float32)

    def cached_tokens(self, sequence: Tokens) -> int:
        tokens = self._last_prefill[0]
        return len(tokens) if sequence[: len(tokens)] == tokens else 0

    @torch.inference_mode()
    def next_logits(self, sequences: list[Tokens], abandoned: Callable[[], bool]) -> np.ndarray:
        def stop_if_abandoned(*_: object) -> None:
            if abandoned():
                raise AbandonedError

        lists = (module for module in self._model.modules() if isinstance(module, torch.nn.ModuleList))
        hooks = [layer.register_forward_pre_hook(stop_if_abandoned) for layer in next(lists, [self._model])]
        try:
            return np.stack([self._logits(sequence) for sequence in sequences])
        finally:
            for hook in hooks:
                hook.remove()

    def _logits(self, sequence: Tokens) -> np.ndarray:
        if sequence == self._last_prefill[0]:
            return self._last_prefill_logits
        if self._can_extend(self._latest, sequence):
            tokens, cache = self._latest
        elif self._can_extend(self._last_prefill, sequence):
            tokens, cache = copy.deepcopy(self._last_prefill)
        else:
            self._last_prefill_logits, cache = self._forward(sequence, None)
            self._last_prefill = (sequence, cache)
            return self._last_prefill_logits
        self._latest = ((), None)  # Its cache changes in place, and may be left half done.
        for token in sequence[len(tokens) :]:
            logits, cache = self._forward((token,), cache)
        self._latest = (sequence, cache)
        return logits

    def _can_extend(self, known: tuple[Tokens, Any], sequence: Tokens) -> bool:
        tokens, cache = known
        close = 0 < len(sequence) - len(tokens) <= MAX_SINGLE_STEPS
        return cache is not None and close and sequence[: len(tokens)] == tokens

    def _forward(self, tokens: Tokens, cache: Any) -> tuple[np.ndarray, Any]:
        ids = torch.tensor([tokens], device=self._model.device)
        output = self._model(input_ids=ids, cache=cache, use_cache=True, logits_to_keep=1)
        return np.asarray(output.logits[0, -1].float().cpu()), output.get("cache")
