"""Knows a judged turn again after its log has grown, or its chat has been moved, renamed or continued."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from driftbench_assets.experiments.erosion.scoring.labels.sheet import opaque_id

_TEXT, _PART = 10, 5


class Trace(NamedTuple):
    """What there is to know a judged turn by."""

    text: str
    """A hash of its cell, its rule, its number and all that a person is shown."""
    chat: str | None
    """Its chat's own id, if it has one."""
    states: Sequence[str]
    """A hash of its chat up to each turn."""

    def _part(self, *value: object) -> str:
        # With the text, so that a sheet does not show which rows are of one chat.
        return opaque_id([self.text, *value])[:_PART]

    def start(self, copy: int = 1) -> str:
        return self.text[:_TEXT] + self._part(self.chat, copy)

    def end(self, state: str) -> str:
        return self._part(state)


def names_of(traces: Iterable[Trace]) -> list[str]:
    """Each is of the turn's text, its chat's id, and its chat's words as they are now."""
    names, copies = [], Counter[object]()
    for trace in traces:
        copies[same := (trace.text, trace.chat, trace.states[-1])] += 1
        names.append(trace.start(copies[same]) + trace.end(trace.states[-1]))
    return names


def followed(known: Iterable[str], traces: Sequence[Trace]) -> list[str]:
    """Each turn's name: the one of `known` that it had, or else a new one. No name goes to other text."""
    names, left = names_of(traces), set(known)
    unplaced = [place for place, name in enumerate(names) if name not in left]
    left -= set(names)

    def match(key_of: Callable[[str], str], keys_of: Callable[[Trace], Iterable[str]]) -> None:
        waiting, texts = defaultdict[str, list[str]](list), {name[:_TEXT] for name in left}
        for name in sorted(left):
            waiting[key_of(name)].append(name)
        for place in unplaced:
            if place in placed or (trace := traces[place]).text[:_TEXT] not in texts:
                continue
            if found := next(filter(None, map(waiting.get, keys_of(trace))), None):
                names[place] = found.pop()
                left.remove(names[place])
                placed.add(place)

    def as_it_was(trace: Trace) -> list[str]:
        return [trace.end(state) for state in reversed(trace.states)]

    placed: set[int] = set()
    # The same chat, continued; its words under another id; and its id with other words elsewhere in it.
    match(lambda name: name, lambda trace: (trace.start() + end for end in as_it_was(trace)))
    match(lambda name: name[:_TEXT] + name[-_PART:], lambda t: (t.text[:_TEXT] + end for end in as_it_was(t)))
    match(lambda name: name[:-_PART], lambda trace: [trace.start()] if trace.chat else [])
    return names
