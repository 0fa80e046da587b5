"""Chats recorded elsewhere, with a count of what was read and what was left out."""

from bisect import bisect_right
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

from driftbench_assets.errors import InputError
from driftbench_assets.experiments.erosion.model import Chat, Loss, with_parallel_calls_joined
from driftbench_assets.experiments.erosion.settings import LogFields
from driftbench_assets.experiments.erosion.sources.logs.fields import as_text, customer_key, value_at
from driftbench_assets.experiments.erosion.sources.logs.layouts import read_logged_chats
from driftbench_assets.experiments.erosion.sources.logs.logged import (
    LoggedCall,
    LoggedChat,
    LoggedMessage,
    LoggedResult,
    Notes,
)
from driftbench_assets.experiments.erosion.sources.logs.messages import SHAPE
from driftbench_assets.experiments.erosion.sources.logs.repeats import distinct_chats, origin_of
from driftbench_assets.experiments.erosion.sources.logs.tools import definitions_json
from driftbench_assets.inputs.reply_text import is_blank, reasoning_tags, split_reasoning
from driftbench_assets.llm.types import Message, ToolUse
from driftbench_assets.masking import head
from driftbench_assets.report import wording as w

_AGENT = 'Replies of the role "agent", which may be a person, read as replies of the assistant'


@dataclass(frozen=True)
class ReadLog:
    chats: list[Chat]
    notes: list[str]
    """The chats and turns read, then one line for each cause of leaving something out."""


def read_transcripts(
    path: Path, fields: LogFields | None = None, to_replay: bool = False, reader: Path | None = None
) -> ReadLog:
    """Each assistant message with text is a turn; its prompt is the user's text since the last turn."""
    notes, fields = Notes(), fields or LogFields()
    chats, origins, left_out = [], [], []
    for record in read_logged_chats(path, fields, notes, reader):
        chat, causes = _chat_of(record, to_replay)
        if chat.turn_ends:
            chats.append(chat)
            origins.append(origin_of(record))
            left_out.append(causes)
        else:
            notes.add("Left out, chats in which the assistant says nothing", record.name)
    _check_mostly_whole(chats, path)
    if not any(turn.reply or turn.tool_calls for chat in chats for turn in chat.turns):
        raise InputError(
            f"{path} has no chat in which the assistant says anything. {' '.join([*notes.lines(), SHAPE])}"
        )
    kept = distinct_chats(chats, origins, notes)
    for index, chat in kept.items():
        for cause, count in left_out[index].items():
            notes.add(cause, chat.id, count)
    turns = sum(len(chat.seen_turns) for chat in kept.values())
    read = f"Read {w.count(len(kept), 'chat')} with {w.count(turns, 'turn')}."
    return ReadLog(_with_customers(list(kept.values()), fields.customer, path), [read, *notes.lines()])


def _check_mostly_whole(chats: Sequence[Chat], path: Path) -> None:
    turns = sum(len(chat.turn_ends) for chat in chats)
    losses = [(number, loss) for number, chat in enumerate(chats) for loss in chat.missing if loss.turn]
    if 2 * (incomplete := len({(number, loss.turn) for number, loss in losses})) <= turns:
        return
    cause = Counter(loss.cause for _, loss in losses).most_common(1)[0][0]
    example = next(chats[number].id for number, loss in losses if loss.cause == cause)
    raise InputError(
        f"{path} is mostly incomplete: something is missing from {incomplete:,} of {w.count(turns, 'turn')}. "
        f"The commonest sign is {cause}, as in the chat {head(example, 60)!r}. Export the log with whole "
        "messages and tool calls, or read it with a `reader` of your own."
    )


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


def _chat_of(record: LoggedChat, to_replay: bool) -> tuple[Chat, Counter[str]]:
    """With how many of its messages are in no reply or prompt, for each cause."""
    causes: Counter[str] = Counter()
    examples = 1 + max((n for n, entry in enumerate(record.messages) if entry.is_example), default=-1)
    opening = _messages_of(record.messages[:examples], Counter())[0] if examples else []
    messages, losses = _messages_of(record.messages[examples:], causes)
    ends, missing = _turn_ends(messages), list[Loss]()
    if losses:
        ends, missing = _with_lost_turns(messages, losses)
    chat = Chat(
        record.name,
        (*opening, *messages),
        tuple(end + len(opening) for end in ends),
        record.fields,
        definitions_json(record.tools) if to_replay else None,
        missing=tuple(dict.fromkeys(missing)),
        examples=len(opening),
    )
    for cause in dict.fromkeys(loss.cause for loss in missing):
        causes[f"WARNING, chats that are incomplete, with {cause}"] += 1
    return chat, +causes


class _Gap(NamedTuple):
    loss: Loss
    position: int
    """How many of the chat's messages come before it."""
    ends_turn: bool = False
    """Whether it stands for a whole reply."""


def _messages_of(entries: Sequence[LoggedMessage], causes: Counter[str]) -> tuple[list[Message], list[_Gap]]:
    messages, gaps = list[Message](), list[_Gap]()
    calls, has_replied, unanswered = _Calls(), False, 0
    for entry in entries:
        text, tags = entry.text, ""
        made = tuple(calls.make(call, len(messages)) for call in entry.calls) if entry.calls else ()
        results = [calls.answer(result) for result in entry.results] if entry.results else []
        lost = (*entry.lost, *calls.take_losses()) if entry.lost or calls.losses else ()
        if entry.role == "system":
            causes["Left out, system messages after the first turn"] += has_replied
            messages += [Message("system", text)] if text else []
        elif not (text or made or results):
            causes["Left out, messages with neither text nor a tool call"] += not lost
        elif entry.role == "user":
            unanswered += bool(text)
        elif text:
            reasoning, text = split_reasoning(text)
            tags = reasoning_tags(reasoning) if reasoning else ""
            if is_blank(text):
                text = ""
                causes["Unanswered, replies that are blank or hold only reasoning"] += 1
            else:
                has_replied, unanswered = True, 0
                causes["Replies read without their inline reasoning"] += bool(reasoning)
                causes[_AGENT] += str(entry.fields.get("role")).lower() == "agent"
        is_placeholder = bool(lost) and not (text or made or results)
        start = len(messages)
        if not is_placeholder:
            if made or (entry.role == "assistant" and (text or not results)):
                messages.append(
                    Message("assistant", text if entry.role == "assistant" else "", made, None, tags)
                )
            messages += results
            if entry.role == "user" and (text or not (made or results)):
                messages.append(Message("user", text))
        for loss in lost:
            ends_turn = loss.part == "reply" and not (text and entry.role == "assistant")
            gaps.append(_Gap(loss, len(messages) if ends_turn else start, ends_turn))
            unanswered = 0 if ends_turn else unanswered
    causes["Left out, user messages after the last reply"] = unanswered if has_replied else 0
    return _joined(messages, gaps) if gaps else (with_parallel_calls_joined(messages), gaps)


def _joined(messages: list[Message], gaps: list[_Gap]) -> tuple[list[Message], list[_Gap]]:
    """No calls are joined across a gap."""
    joined, moved = list[Message](), {}
    for start, end in pairwise(sorted({0, len(messages), *(gap.position for gap in gaps)})):
        joined += with_parallel_calls_joined(messages[start:end])
        moved[end] = len(joined)
    return joined, [gap._replace(position=moved.get(gap.position, 0)) for gap in gaps]


def _with_lost_turns(messages: list[Message], gaps: list[_Gap]) -> tuple[tuple[int, ...], list[Loss]]:
    """The turns' ends, with one for each reply that is lost, and each loss in its turn."""
    ends, missing, start, waiting = list[int](), list[Loss](), 0, list[_Gap]()
    for gap in [*gaps, None]:
        waiting += [gap] if gap else []
        if gap and not gap.ends_turn:
            continue
        part = messages[start : gap.position if gap else None]
        own = [start + end for end in (_reply_ends(part)[0] if gap else _turn_ends(part))]
        if not (gap or own) and ends and _reply_ends(part)[1]:  # Results of a lost reply's calls.
            ends[-1] = start + _reply_ends(part)[1]
        # Messages of any kind after the last turn may have had a reply, and calls need a turn to be in.
        late = {each.loss.part for each in waiting if not own or each.position >= own[-1]}
        if gap or "any" in late or (late - {"user"} and not (ends or own)):
            own.append(start + len(part))
        for each in waiting:
            turn = bisect_right(own, each.position) + 1
            is_unanswered = turn > len(own) and each.loss.part == "user" and not (gap or "any" in late)
            turn = len(own) if each.ends_turn else min(turn, len(own))
            missing.append(each.loss._replace(turn=None if is_unanswered else len(ends) + turn))
        ends, start, waiting = ends + own, start + len(part), []
    return tuple(ends), missing


class _Waiting(NamedTuple):
    use: ToolUse
    logged_id: str | None
    message: int


class _Calls:
    """Gives each of a chat's calls an id that its result then has. Logs lack ids, or use them again."""

    def __init__(self) -> None:
        self._waiting: dict[str, _Waiting] = {}
        self._made = 0
        self.losses: list[Loss] = []

    def take_losses(self) -> list[Loss]:
        taken, self.losses = self.losses, []
        return taken

    def make(self, call: LoggedCall, message: int) -> ToolUse:
        self._made += 1
        if not call.tool:
            self.losses.append(Loss("call", "a tool call without a name"))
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
            self.losses.append(Loss("call", "a tool result that answers no call"))
            return Message(
                "tool", result.text, tool_call_id=None if result.id in self._waiting else result.id
            )
        # An earlier message's call may never have been answered.
        call = self._waiting.pop(max(found, key=lambda each: each.message).use.id).use
        return Message("tool", result.text, tool_call_id=call.id)


def _reply_ends(messages: Sequence[Message]) -> tuple[list[int], int]:
    """The end of each reply with the results that follow it, and that of the last other call or result."""
    ends: list[int] = []
    last_call = 0
    for end, message in enumerate(messages, 1):
        if message.role == "assistant" and message.content:
            ends.append(end)
        elif message.role == "tool" and ends and ends[-1] == end - 1:
            ends[-1] = end
        elif message.tool_calls or message.role == "tool":
            last_call = end
    return ends, last_call


def _turn_ends(messages: Sequence[Message]) -> tuple[int, ...]:
    """Calls after the last reply join its turn."""
    ends, last_call = _reply_ends(messages)
    if ends:
        return (*ends[:-1], max(ends[-1], last_call))
    # A chat with no reply is one turn, so that its calls are checked and its silence counts.
    spoken = [end for end, message in enumerate(messages, 1) if message.role == "assistant"]
    was_asked = any(message.role == "user" for message in messages[: max(spoken, default=0)])
    return (max(spoken[-1], last_call),) if spoken and (last_call or was_asked) else ()
