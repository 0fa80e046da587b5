"""Copies of a chat, which the statistics would take for independent chats."""

from collections import Counter
from dataclasses import replace

from driftbench_assets.experiments.erosion.logs.messages import Chat, Turn
from driftbench_assets.experiments.erosion.logs.notes import Notes


def distinct_chats(chats: list[Chat], chat_keys: list[str | None], notes: Notes) -> dict[int, Chat]:
    """The chats that are neither snapshots nor duplicates, by position, each with an id of its own."""
    paths = _paths(chats)
    snapshots = _snapshots(chats, chat_keys, paths)
    kept: dict[int, Chat] = {}
    seen, kept_contents, ids, kept_names = set(), set(), set(), set()
    uses: Counter[str] = Counter()
    for index, chat in enumerate(chats):
        content, chat_id = (chat.system, paths[index][-1]), chat.id
        keep = index not in snapshots and content not in kept_contents
        # A snapshot takes a number too, as in `a (2)`, since ids are hashed in locks.
        if keep or content not in seen:
            while chat_id in ids:
                uses[chat.id] += 1
                chat_id = f"{chat.id} ({uses[chat.id] + 1})"
            ids.add(chat_id)
        seen.add(content)
        if keep:
            if chat.id in kept_names:
                notes.add("Different chats with one id, told apart by a number", chat_id)
            kept[index] = replace(chat, id=chat_id)
            kept_contents.add(content)
            kept_names.add(chat.id)
        elif index in snapshots:
            notes.add("Left out, snapshots of a chat that a longer record continues", chat.id)
        else:
            notes.add("Left out, chats that repeat an earlier one exactly", chat.id)
    return kept


def _paths(chats: list[Chat]) -> list[list[int]]:
    """For each chat, a number for its first turn, its first two, and so on. Equal openings get one number."""
    numbers: dict[tuple[int, Turn], int] = {}
    paths = []
    for chat in chats:
        path = [0]
        for turn in chat.turns:
            path.append(numbers.setdefault((path[-1], turn), len(numbers) + 1))
        paths.append(path)
    return paths


def _snapshots(chats: list[Chat], chat_keys: list[str | None], paths: list[list[int]]) -> set[int]:
    """The chats that a longer one continues, unless their chat keys say that they are different chats."""
    ends = {path[-1] for path in paths}
    continued = [
        (end, chat.system, key)
        for chat, key, path in zip(chats, chat_keys, paths, strict=True)
        for end in ends.intersection(path[:-1])
    ]
    by_system = {(end, system) for end, system, _ in continued}
    # Under one key the system text may differ, as it does when it holds the time of the request.
    by_key = {(end, key) for end, _, key in continued}
    without_key = {(end, system) for end, system, key in continued if key is None}
    return {
        index
        for index, (chat, key, path) in enumerate(zip(chats, chat_keys, paths, strict=True))
        if (path[-1], chat.system) in (without_key if key else by_system)
        or (key and (path[-1], key) in by_key)
    }
