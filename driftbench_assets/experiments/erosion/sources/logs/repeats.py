"""Copies of a chat, which the statistics would take for independent chats."""

from collections import Counter
from collections.abc import Hashable, Iterable, Iterator
from dataclasses import replace
from typing import NamedTuple

from driftbench_assets.experiments.erosion.model import Chat, Turn
from driftbench_assets.experiments.erosion.sources.logs.keys import customer_of, kind_of, with_nested
from driftbench_assets.experiments.erosion.sources.logs.messages import Record, lower_keys
from driftbench_assets.experiments.erosion.sources.logs.notes import Notes

Path = list[int]


class Origin(NamedTuple):
    """What tells apart chats with the same words: the chat key or, without one, the customer and the time."""

    key: str | None
    customer: tuple[str, ...] = ()
    times: tuple[str, ...] = ()


def origin_of(record: Record) -> Origin:
    if record.chat_key:
        return Origin(record.chat_key)
    fields = with_nested(lower_keys(record.fields))
    dated = (fields, record.messages[-1].fields, {"time": record.time})
    times = (str(value) for one in dated for key, value in one.items() if kind_of(key) == "time")
    return Origin(None, customer_of(fields), tuple(sorted(times)))


class _Openings:
    """Numbers the first step of a chat, its first two, and so on. Equal openings get one number."""

    def __init__(self) -> None:
        self._numbers: dict[tuple[int, Hashable], int] = {}

    def path(self, steps: Iterable[Hashable]) -> Path:
        path = [0]
        for step in steps:
            path.append(self._numbers.setdefault((path[-1], step), len(self._numbers) + 1))
        return path


def distinct_chats(chats: list[Chat], origins: list[Origin], notes: Notes) -> dict[int, Chat]:
    """The chats that are neither snapshots nor duplicates, by position, each with an id of its own."""
    openings = _Openings()
    texts = [openings.path((turn.prompt, turn.reply) for turn in chat.turns) for chat in chats]
    events = [openings.path(_events(chat.turns)) for chat in chats]
    chats = list(chats)
    chat_keys = [origin.key for origin in origins]
    # A snapshot has the system text and the customer of the record that continues it.
    owners: list[Hashable] = [(chat.system, one.customer) for chat, one in zip(chats, origins, strict=True)]
    _complete_endings(chats, chat_keys, owners, texts, events)
    snapshots = _snapshots(owners, chat_keys, events, events)
    # Some applications send no earlier tool calls with a request, so only its snapshot has a turn's calls.
    partial = _snapshots(owners, chat_keys, texts, events) | _under_one_key(chat_keys, texts)
    _restore_calls(
        chats,
        [key or owner for key, owner in zip(chat_keys, owners, strict=True)],
        texts,
        partial - snapshots,
    )
    snapshots |= partial
    kept: dict[int, Chat] = {}
    seen, kept_contents, ids, kept_names = set(), set(), set(), set()
    uses: Counter[str] = Counter()
    for index, chat in enumerate(chats):
        content, chat_id = (origins[index], chat.system, events[index][-1]), chat.id
        keep = index not in snapshots and content not in kept_contents
        # A snapshot takes a number too, as in `a (2)`, since ids are hashed in locks.
        if keep or (chat.system, texts[index][-1]) not in seen:
            while chat_id in ids:
                uses[chat.id] += 1
                chat_id = f"{chat.id} ({uses[chat.id] + 1})"
            ids.add(chat_id)
        seen.add((chat.system, texts[index][-1]))
        if keep:
            if chat.id in kept_names:
                notes.add("Different chats with one id, told apart by a number", chat_id)
            kept[index] = chat if chat_id == chat.id else replace(chat, id=chat_id)
            kept_contents.add(content)
            kept_names.add(chat.id)
        elif index in snapshots:
            notes.add("Left out, snapshots of a chat that a longer record continues", chat.id)
        else:
            notes.add("Left out, chats that repeat an earlier one exactly", chat.id)
    return kept


def _events(turns: list[Turn]) -> Iterator[Hashable]:
    """What happened, in order, so that an earlier state of a chat gives the first few of its events."""
    for turn in turns:
        own = [(call.tool, call.arguments) for call in turn.tool_calls if call.with_text]
        reply = (turn.prompt, turn.reply, *own)
        said = False
        for call in turn.tool_calls:
            if not (call.before_reply or said):
                said = True
                yield reply
            if not call.with_text:
                yield (None, call.tool, call.arguments)
            if call.result is not None:
                yield call.result
        if not said:
            yield reply


def _complete_endings(
    chats: list[Chat], keys: list[str | None], owners: list[Hashable], texts: list[Path], events: list[Path]
) -> None:
    """A record that another continues with nothing but calls and results takes those, and keeps its id."""
    fullest: dict[Hashable, int] = {}
    for index in sorted(range(len(chats)), key=lambda index: len(events[index])):
        same = (keys[index], owners[index], texts[index][-1])
        after_reply = 2 * sum(not call.before_reply for call in chats[index].turns[-1].tool_calls)
        fullest |= {(same, end): index for end in events[index][-after_reply - 1 :]}
    for index, chat in enumerate(chats):
        other = fullest[(keys[index], owners[index], texts[index][-1]), events[index][-1]]
        if events[other] != events[index]:
            chats[index], events[index] = (
                replace(chat, messages=chats[other].messages, turn_ends=chats[other].turn_ends),
                events[other],
            )


def _snapshots(
    owners: list[Hashable], keys: list[str | None], short: list[Path], long: list[Path]
) -> set[int]:
    """The chats that a longer one continues, unless their chat keys say that they are different chats."""
    ends = {path[-1] for path in short}
    continued = [
        (end, owner, key)
        for owner, key, own, path in zip(owners, keys, short, long, strict=True)
        for end in ends.intersection(path[:-1]) - {own[-1]}
    ]
    by_owner = {(end, owner) for end, owner, _ in continued}
    by_key = {(end, key) for end, _, key in continued}
    without_key = {(end, owner) for end, owner, key in continued if key is None}
    return {
        index
        for index, (owner, key, path) in enumerate(zip(owners, keys, short, strict=True))
        if (path[-1], owner) in (without_key if key else by_owner)
        # Under one key the system text may differ, as it does when it holds the time of the request.
        or (key and (path[-1], key) in by_key)
    }


def _under_one_key(keys: list[str | None], texts: list[Path]) -> set[int]:
    """The chats whose text a longer one with the same chat key continues."""
    continued = {(key, end) for key, path in zip(keys, texts, strict=True) if key for end in path[:-1]}
    return {index for index, key in enumerate(keys) if (key, texts[index][-1]) in continued}


def _restore_calls(chats: list[Chat], owners: list[Hashable], texts: list[Path], snapshots: set[int]) -> None:
    """Give a turn without calls those that it has in one of these snapshots."""
    known = {
        (owners[index], end): turn
        for index in sorted(snapshots)
        for end, turn in zip(texts[index][1:], chats[index].turns, strict=True)
        if turn.tool_calls
    }
    for index, chat in enumerate(chats if known else ()):
        pairs = zip(texts[index][1:], chat.turns, strict=True)
        turns = [turn if turn.tool_calls else known.get((owners[index], end), turn) for end, turn in pairs]
        if any(new is not old for new, old in zip(turns, chat.turns, strict=True)):
            chats[index] = chat.with_turns(turns)
