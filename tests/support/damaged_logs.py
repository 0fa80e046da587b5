"""Damages valid logs, to check that a reader never gives other tool calls without saying so."""

import json
import random
from itertools import zip_longest

from pydantic.alias_generators import to_camel, to_snake

from driftbench_assets.errors import InputError


def damaged(value, path=()):
    """Each (path, "removed" or a key's new name, copy) with one change, also inside JSON in a string."""
    if isinstance(value, str) and value.startswith(("[{", '{"')):
        for place, change, copy in damaged(json.loads(value), path):
            yield place, change, json.dumps(copy)
    elif isinstance(value, list):
        for index, item in enumerate(value):
            yield (*path, index), "removed", value[:index] + value[index + 1 :]
            for place, change, copy in damaged(item, (*path, index)):
                yield place, change, [*value[:index], copy, *value[index + 1 :]]
    elif isinstance(value, dict):
        for key, item in value.items():
            yield (*path, key), "removed", {k: v for k, v in value.items() if k != key}
            for name in sorted({to_camel(key), to_snake(key), f"{key}_v2", "other"} - value.keys()):
                yield (*path, key), name, {name if k == key else k: v for k, v in value.items()}
            for place, change, copy in damaged(item, (*path, key)):
                yield place, change, value | {key: copy}


def calls_in(found):
    return [call for chat in found.chats for turn in chat.turns for call in turn.tool_calls]


def silent_changes(read, records, undetectable=lambda path, change: False, most=400, seed=0):
    """The changes after which `read(records)` gives other calls, with no chat marked and no refusal.

    A call may lose its result if that was removed, since many valid logs record no results.
    """
    whole = read(records)
    assert calls_in(whole)
    assert not any(chat.missing for chat in whole.chats)
    changes = [one for one in damaged(records) if not undetectable(*one[:2])]
    silent = []
    for path, change, copy in random.Random(seed).sample(changes, min(most, len(changes))):
        try:
            found = read(copy)
        except InputError:
            continue
        pairs = zip_longest(calls_in(whole), calls_in(found))
        is_same = all(_is_same(old, new, change == "removed") for old, new in pairs)
        if not is_same and not any(chat.missing for chat in found.chats):
            silent.append((path, change))
    return silent


def _is_same(old, new, may_lack_result):
    if old is None or new is None or (old.tool, old.arguments) != (new.tool, new.arguments):
        return False
    return old.result == new.result or (may_lack_result and not new.result)
