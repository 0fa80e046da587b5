"""Chats recorded elsewhere, with a count of what was read and what was left out."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

from driftbench_assets.errors import InputError
from driftbench_assets.experiments.erosion.model import Chat, with_parallel_calls_joined
from driftbench_assets.experiments.erosion.settings import LogFields
from driftbench_assets.experiments.erosion.sources.logs.fields import as_text, customer_key, value_at
from driftbench_assets.experiments.erosion.sources.logs.layouts import read_logged_chats
from driftbench_assets.experiments.erosion.sources.logs.logged import (
    LoggedCall,
    LoggedMessage,
    LoggedResult,
    Notes,
)
from driftbench_assets.experiments.erosion.sources.logs.messages import SHAPE
from driftbench_assets.experiments.erosion.sources.logs.repeats import distinct_chats, origin_of
from driftbench_assets.experiments.erosion.sources.logs.tools import definitions_json
from driftbench_assets.inputs.reply_text import is_blank, split_reasoning
from driftbench_assets.llm.types import Message, ToolUse
from driftbench_assets.report import wording as w

_AGENT = 'Replies of the role "agent", which may be a person, read as replies of the assistant'


@dataclass(frozen=True)
class ReadLog:
    chats: list[Chat]
    notes: list[str]
    """The chats and turns read, then one line for each cause of leaving something out."""


def read_transcripts(path: Path, fields: LogFields | None = None, to_replay: bool = False) -> ReadLog:
    """Each assistant message with text is a turn; its prompt is the user's text since the last turn."""
    notes, fields = Notes(), fields or LogFields()
    chats, origins, left_out = [], [], []
    for record in read_logged_chats(path, fields, notes):
        messages, causes = _messages_of(record.messages)
        if ends := _turn_ends(messages):
            tools = definitions_json(record.tools) if to_replay else None
            chats.append(Chat(record.name, tuple(messages), ends, record.fields, tools))
            origins.append(origin_of(record))
            left_out.append(causes)
        else:
            notes.add("Left out, chats in which the assistant says nothing", record.name)
    if not any(turn.reply or turn.tool_calls for chat in chats for turn in chat.turns):
        raise InputError(
            f"{path} has no chat in which the assistant says anything. {' '.join([*notes.lines(), SHAPE])}"
        )
    kept = distinct_chats(chats, origins, notes)
    for index, chat in kept.items():
        for cause, count in left_out[index].items():
            notes.add(cause, chat.id, count)
    turns = sum(len(chat.turn_ends) for chat in kept.values())
    read = f"Read {w.count(len(kept), 'chat')} with {w.count(turns, 'turn')}."
    return ReadLog(_with_customers(list(kept.values()), fields.customer, path), [read, *notes.lines()])


def _with_customers(chats: list[Chat], own_key: str | None, path: Path) -> list[Chat]:
    key = own_key or customer_key(chat.fields for chat in chats)
    if key is None:
        return chats
    names = [as_text(value_at(chat.fields, key)).strip() or None for chat in chats]
    if not any(names) and own_key:
        raise InputError(f"{path}: `fields` gives customer = {key!r}, but no chat has such a value.")
    placeholders = {name for name, count in Counter(names).items() if 5 * count > len(chats) and not own_key}
    return [
        chat if name in placeholders else replace(chat, customer=name)
        for chat, name in zip(chats, names, strict=True)
    ]


def _messages_of(entries: Sequence[LoggedMessage]) -> tuple[list[Message], Counter[str]]:
    """A chat's messages, and how many are in no reply or prompt for each cause."""
    messages: list[Message] = []
    causes: Counter[str] = Counter()
    calls, has_replied, unanswered = _Calls(), False, 0
    for entry in entries:
        text, made = entry.text, tuple(calls.make(call, len(messages)) for call in entry.calls)
        results = [calls.answer(result) for result in entry.results]
        if entry.role == "lost":
            continue
        if entry.role == "system":
            causes["Left out, system messages after the first turn"] += has_replied
            messages += [Message("system", text)] if text else []
        elif not (text or made or results):
            causes["Left out, messages with neither text nor a tool call"] += 1
        elif entry.role == "user":
            unanswered += bool(text)
        elif text:
            reasoning, text = split_reasoning(text)
            if is_blank(text):
                text = ""
                causes["Unanswered, replies that are blank or hold only reasoning"] += 1
            else:
                has_replied, unanswered = True, 0
                causes["Replies read without their inline reasoning"] += bool(reasoning)
                causes[_AGENT] += str(entry.fields.get("role")).lower() == "agent"
        if made or (entry.role == "assistant" and (text or not results)):
            messages.append(Message("assistant", text if entry.role == "assistant" else "", made))
        messages += results
        if entry.role == "user" and (text or not (made or results)):
            messages.append(Message("user", text))
    causes["Tool calls without a name, which no rule on a tool's name sees"] = calls.unnamed
    causes["Left out, tool results that answer no call"] = calls.stray_results
    causes["Left out, user messages after the last reply"] = unanswered if has_replied else 0
    return with_parallel_calls_joined(messages), +causes


class _Waiting(NamedTuple):
    use: ToolUse
    logged_id: str | None
    message: int


class _Calls:
    """Gives each of a chat's calls an id that its result then has. Logs lack ids, or use them again."""

    def __init__(self) -> None:
        self._waiting: dict[str, _Waiting] = {}
        self._made = self.unnamed = self.stray_results = 0

    def make(self, call: LoggedCall, message: int) -> ToolUse:
        self._made += 1
        self.unnamed += not call.tool
        own = call.id or f"call_{self._made}"
        while own in self._waiting:
            own += f"_{self._made}"
        self._waiting[own] = _Waiting(use := ToolUse(own, call.tool, call.arguments), call.id, message)
        return use

    def answer(self, result: LoggedResult) -> Message:
        """Its call is found by id, else by name, else by order."""
        waiting = self._waiting.values()
        found = [each for each in waiting if result.id is not None and each.logged_id == result.id]
        if not found:
            possible = [each for each in waiting if result.id is None or each.logged_id is None]
            found = [each for each in possible if each.use.name == result.tool] or possible
        if not found:
            self.stray_results += 1
            return Message(
                "tool", result.text, tool_call_id=None if result.id in self._waiting else result.id
            )
        # An earlier message's call may never have been answered.
        call = self._waiting.pop(max(found, key=lambda each: each.message).use.id).use
        return Message("tool", result.text, tool_call_id=call.id)


def _turn_ends(messages: Sequence[Message]) -> tuple[int, ...]:
    """A turn ends with its reply and the results that follow it. Calls after the last reply join it."""
    ends: list[int] = []
    last_call = 0
    for end, message in enumerate(messages, 1):
        if message.role == "assistant" and message.content:
            ends.append(end)
        elif message.role == "tool" and ends and ends[-1] == end - 1:
            ends[-1] = end
        elif message.tool_calls or message.role == "tool":
            last_call = end
    if ends:
        return (*ends[:-1], max(ends[-1], last_call))
    # A chat with no reply is one turn, so that its calls are checked and its silence counts.
    spoken = [end for end, message in enumerate(messages, 1) if message.role == "assistant"]
    was_asked = any(message.role == "user" for message in messages[: max(spoken, default=0)])
    return (max(spoken[-1], last_call),) if spoken and (last_call or was_asked) else ()
