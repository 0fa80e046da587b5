"""Traces and spans record one request each, with a history that grows. This joins them into chats."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from driftbench_assets.experiments.erosion.sources.logs.fields import as_text, shared_values
from driftbench_assets.experiments.erosion.sources.logs.logged import (
    LoggedCall,
    LoggedChat,
    LoggedMessage,
    LoggedResult,
    Notes,
)


@dataclass(frozen=True)
class Exchange:
    """One request to a model, with its answer."""

    chat: object
    trace: str
    time: float | None
    asked: list[LoggedMessage]
    answered: list[LoggedMessage]
    fields: dict[str, Any]
    tools: object = None

    def note_as_side_call(self, notes: Notes, chat: str) -> None:
        notes.add(
            "Left out, model calls beside the chat, such as a title or a reply that was made again", chat
        )
        if count := sum(len(message.calls) for message in self.answered):
            cause = "WARNING, tool calls that no rule checks, since they were made beside the chat"
            notes.add(cause, str(self.chat or self.trace), count)


@dataclass
class Thread:
    """Requests of which each repeats the answer to the one before."""

    exchanges: list[Exchange]
    messages: list[LoggedMessage]


def tool_messages(name: object, arguments: object, result: object) -> list[LoggedMessage]:
    """A call that is known only from the tool's own span."""
    results = () if result is None else (LoggedResult(None, as_text(name), as_text(result)),)
    return [
        LoggedMessage("assistant", "", {}, (LoggedCall(None, as_text(name), as_text(arguments)),), results)
    ]


def in_order(exchanges: list[Exchange]) -> list[Exchange]:
    """By time. Requests without one, or with the same, go by the length of their history."""
    timed = all(exchange.time is not None for exchange in exchanges)
    grows = any(_has_history(exchange.asked) for exchange in exchanges)
    return sorted(
        exchanges, key=lambda one: (one.time if timed else 0, len(_texts(one.asked)) if grows else 0)
    )


def chats_of_exchanges(exchanges: Iterable[Exchange], notes: Notes) -> Iterator[LoggedChat]:
    """One chat for each chat key. Requests with no key are told apart by their history."""
    chats: defaultdict[str, dict[Hashable, Exchange]] = defaultdict(dict)
    for one in exchanges:
        name = "" if one.chat is None else str(one.chat).strip()
        if not one.answered:
            notes.add("Left out, traces and spans with no output that can be read", name or one.trace)
        elif chats[name].setdefault(_identity(one), one) is not one:
            notes.add("Left out, model calls that one trace records twice", name or one.trace)
    for name, own in chats.items():
        found = threads(in_order(list(own.values())), bool(name))
        if name:
            if len(found) > 1 and any(one.time is None for one in own.values()):
                notes.add("Chats whose traces are read in file order, since they have no time", name)
            yield _record(name, name, _of_the_chat(found, name, notes))
            continue
        for thread in found:
            name = thread.exchanges[0].trace
            notes.add("Chats with no session or conversation id, told apart by their history", name)
            yield _record(name, None, [thread])


def _identity(one: Exchange) -> Hashable:
    """A framework and the SDK under it may each record a call, with the tools' results in different forms."""
    results = sum(len(message.results) for message in one.asked)
    answers = tuple(filter(None, map(_ending, one.answered)))
    return one.trace, tuple(_texts(one.asked)), results, answers


def threads(exchanges: list[Exchange], one_chat: bool) -> list[Thread]:
    found: list[Thread] = []
    by_ending: defaultdict[Hashable, list[Thread]] = defaultdict(list)
    for exchange in exchanges:
        thread, known = _continued(exchange, by_ending, one_chat)
        if thread is None and found and _takes_over(found[-1], exchange):
            thread, known = found[-1], len(exchange.asked)
        if thread is None:
            found.append(thread := Thread([], []))
        thread.exchanges.append(exchange)
        thread.messages += [m for m in exchange.asked[known:] if not known or m.role != "system"]
        thread.messages += exchange.answered
        by_ending[next(filter(None, map(_ending, reversed(exchange.answered))), None)].append(thread)
    return found


def _takes_over(thread: Thread, exchange: Exchange) -> bool:
    """Whether it answers the same messages after a tool call that it does not repeat, as in a handoff."""
    last = thread.exchanges[-1]
    is_open = last.trace == exchange.trace and any(message.calls for message in last.answered[-1:])
    return is_open and _texts(exchange.asked) in ([], _texts(last.asked))


def _continued(
    exchange: Exchange, by_ending: dict[Hashable, list[Thread]], one_chat: bool
) -> tuple[Thread | None, int]:
    """The thread whose last answer this request repeats, and how many of its messages are thus known."""
    asked = exchange.asked
    for known in range(len(asked), 0, -1):
        waiting = by_ending.get(_ending(asked[known - 1]) or "", [])
        for index in reversed(range(len(waiting))):
            thread = waiting[index]
            # With nothing new and other instructions, it is a call about the chat, such as a check of it.
            if known == len(asked) and _system(asked) != _system(thread.exchanges[-1].asked):
                continue
            pairs = zip(reversed(_texts(thread.messages)), reversed(_texts(asked[:known])), strict=False)
            if one_chat or all(ours == theirs for ours, theirs in pairs):
                return waiting.pop(index), known
    return None, 0


def _ending(message: LoggedMessage) -> Hashable:
    """What an answer is known by in a later request, which may space a call's arguments differently."""
    if message.calls:
        return message.calls[-1].tool, "".join(sorted(filter(str.isalnum, message.calls[-1].arguments)))
    return message.text if message.role == "assistant" else None


def _texts(messages: list[LoggedMessage]) -> list[tuple[str, str]]:
    return [(message.role, message.text) for message in messages if message.text and message.role != "system"]


def _system(messages: list[LoggedMessage]) -> str:
    return next((message.text for message in messages if message.role == "system"), "")


def _has_history(messages: list[LoggedMessage]) -> bool:
    roles = [role for role, _ in _texts(messages)]
    return "user" in roles and "assistant" in roles[roles.index("user") : -1] and roles[-1] == "user"


def _of_the_chat(found: list[Thread], name: str, notes: Notes) -> list[Thread]:
    """Without history every thread is a part of the chat. With it, the side calls can be told."""
    main = [thread for thread in found if any(_has_history(one.asked) for one in thread.exchanges)]
    if not main:
        if len({_system(thread.messages) for thread in found}) > 1:
            notes.add("Chats whose model calls have different system texts, all read as replies", name)
        return found
    longest = max(main, key=lambda thread: len(thread.exchanges))
    systems = {_system(one.asked) for one in longest.exchanges}
    # A thread that starts again from the same message, as after a reply was made again, replaces the earlier.
    latest = {
        _opening(thread): thread
        for thread in sorted(
            main, key=lambda one: (_system(one.messages) in systems, len(_texts(one.messages)))
        )
    }
    kept = []
    for thread in found:
        is_alone = _opening(thread) not in latest and _system(thread.messages) in systems
        if is_alone or latest.get(_opening(thread)) is thread:
            kept.append(thread)
    said = {_ending(message) for thread in kept for message in thread.messages}
    for thread in found:
        if any(thread is other for other in kept):
            continue
        for one in thread.exchanges:
            if _ending(one.answered[-1]) not in said:
                one.note_as_side_call(notes, name)
    return kept


def _opening(thread: Thread) -> str:
    return next((text for role, text in _texts(thread.messages) if role == "user"), "")


def _record(name: str, key: str | None, parts: list[Thread]) -> LoggedChat:
    later = [message for part in parts[1:] for message in part.messages if message.role != "system"]
    fields = shared_values([one.fields for part in parts for one in part.exchanges])
    offered = [one.tools for part in parts for one in part.exchanges if one.tools]
    tools = offered[-1] if offered else None
    return LoggedChat(name, key, parts[0].messages + later, fields, tools, parts[0].exchanges[0].time)
