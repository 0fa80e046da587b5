"""Makes a `Chat` of a record: pairs calls with results, and finds its turns and what each lacks."""

from bisect import bisect_right
from collections import Counter
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

from driftbench_assets.experiments.erosion.model import Chat, Loss, with_parallel_calls_joined
from driftbench_assets.experiments.erosion.sources.logs.logged import (
    LoggedCall,
    LoggedChat,
    LoggedMessage,
    LoggedResult,
)
from driftbench_assets.experiments.erosion.sources.logs.tools import definitions_json
from driftbench_assets.inputs.reply_text import is_blank, reasoning_tags, split_reasoning
from driftbench_assets.llm.types import Message, ToolUse

_AGENT = 'Replies of the role "agent", which may be a person, read as replies of the assistant'


def assembled(record: LoggedChat, to_replay: bool) -> tuple[Chat, Counter[str]]:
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
        if text and entry.role == "user" and not (entry.calls or entry.results or entry.lost):
            messages.append(Message("user", text))
            unanswered += 1
            continue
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
                if reasoning:
                    causes["Replies read without their inline reasoning"] += 1
                if str(entry.fields.get("role")).lower() == "agent":
                    causes[_AGENT] += 1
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
        if len(waiting) == 1 and result.id in self._waiting and self._waiting[result.id].logged_id:
            return Message("tool", result.text, (), self._waiting.pop(result.id).use.id)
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
