"""Which slot of the KV cache holds which token. Sequences that start alike share those slots."""

import numpy as np

from driftbench_assets.llm.providers.local.steps import Tokens

ROOT = -1


class PrefixTree:
    def __init__(self, capacity: int) -> None:
        self.capacity = capacity
        self.position = np.zeros(capacity, np.int64)
        self._last_used = np.zeros(capacity, np.int64)
        self._clock = 0
        self._slots: dict[tuple[int, int], int] = {}
        self._edges: dict[int, tuple[int, int]] = {}
        self._free = list(reversed(range(capacity)))

    def find(self, sequence: Tokens, start: list[int] | None = None) -> list[int]:
        """The slots of the longest cached prefix. `start` is a part of them that is already known."""
        path = start or []
        slot: int | None = path[-1] if path else ROOT
        for token in sequence[len(path) :]:
            slot = self._slots.get((slot, token))  # type: ignore[arg-type]
            if slot is None:
                break
            path.append(slot)
        return path

    def place(self, sequences: list[Tokens]) -> list[tuple[np.ndarray, int]]:
        """Each sequence's slots, and how many of them it found cached or placed by an earlier sequence."""
        self._clock += 1
        paths = [self.find(sequence) for sequence in sequences]
        for path in paths:
            self._last_used[path] = self._clock
        placed = []
        for sequence, known in zip(sequences, paths, strict=True):
            path = self.find(sequence, known)
            found = len(path)
            self._make_room(len(sequence) - found)
            for token in sequence[found:]:
                slot = self._free.pop()
                self._edges[slot] = (path[-1] if path else ROOT, token)
                self._slots[self._edges[slot]] = slot
                path.append(slot)
            self._last_used[path[found:]] = self._clock
            self.position[path[found:]] = np.arange(found, len(path))
            placed.append((np.array(path), found))
        return placed

    def _make_room(self, needed: int) -> None:
        if needed <= len(self._free):
            return
        used = np.fromiter(self._edges, np.int64)
        idle = used[self._last_used[used] < self._clock]
        # A token is used whenever its descendants are, so this order never evicts a parent before its child.
        idle = idle[np.lexsort((-self.position[idle], self._last_used[idle]))]
        for slot in idle[: max(needed - len(self._free), self.capacity // 32)].tolist():
            del self._slots[self._edges.pop(slot)]
            self._free.append(slot)
