"""Both sides' messages as rows, and as the turns that scorers see."""

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import takewhile
from typing import Any, NamedTuple

from driftbench_assets.experiments.erosion.chats.sessions import with_unopened_reasoning
from driftbench_assets.experiments.erosion.chats.tool_calls import ToolCall
from driftbench_assets.experiments.erosion.logs.sequence import Said, Used
from driftbench_assets.experiments.erosion.replays.calls import StepCall
from driftbench_assets.experiments.erosion.replays.cells import ReplayCell
from driftbench_assets.experiments.erosion.replays.chats import Replayed, ReplayedChat
from driftbench_assets.experiments.erosion.scores.scorer import Turn
from driftbench_assets.inputs.reply_text import is_blank, without_invisible
from driftbench_assets.llm.types import Reply

Row = dict[str, Any]


@dataclass(frozen=True, slots=True)
class StepTurn(Turn):
    """One assistant message. Its `reply` is empty if it only calls tools, and `number` is its step."""

    said: tuple[str, ...] = ()
    """What the user wrote since the step before."""
    in_history: bool = False
    """Only there do calls have results, since nothing ran the candidate's."""

    @property
    def messages(self) -> list[dict[str, Any]]:
        own = self._calling(self.reply or None, list(self.tool_calls))
        return [
            *({"role": "user", "content": text} for text in self.said),
            *own[: None if self.in_history else 1],
        ]

    @property
    def place(self) -> str:
        return f"{self.chat}, step {self.number}"

    def with_its_turns_calls(self) -> "StepTurn":
        """With the recorded calls since the last text too, which belong to a reply's turn."""
        calls, earlier = self.tool_calls, self.previous
        while earlier and not earlier.reply:
            calls, earlier = earlier.tool_calls + calls, earlier.previous
        return replace(self, tool_calls=calls)


class Scorable(NamedTuple):
    row: Row
    turn: StepTurn | None
    """None for a refusal, and for a message with neither text nor a call."""


def _message_columns(text: str, calls: Iterable[tuple[str, str]], status: str) -> Row:
    listed = [{"tool": tool, "arguments": arguments} for tool, arguments in calls]
    text = "" if is_blank(text) else without_invisible(text)
    if status in ("ok", "empty"):
        status = "ok" if text or listed else "empty"
    return {"reply": text, "tool_calls": json.dumps(listed, ensure_ascii=False), "status": status}


def _candidate_columns(reply: Reply) -> Row:
    """As in a log, a step ends at the first result. An application goes on, with results of its own."""
    step = list(takewhile(lambda message: message.role == "assistant", reply.messages))
    texts = (message.content for message in step if not is_blank(message.content))
    text = "\n\n".join(texts) if len(step) < len(reply.messages) else reply.text
    calls = [(call.name, call.arguments) for message in step for call in message.tool_calls]
    return (
        _message_columns(text, calls, reply.status)
        | {"input_tokens": reply.input_tokens, "output_tokens": reply.output_tokens}
        | {"call_id": reply.call_id, "called_at": reply.called_at.replace(tzinfo=None)}
    )


def message_rows(cell: ReplayCell, calls: Sequence[StepCall], replies: Sequence[Reply | None]) -> list[Row]:
    """A step whose reply is still to come has only its recorded row."""
    reasoned, rows, user = [reply for reply in replies if reply and reply.reasoning][:20], [], ""
    for (chat, step, _), reply in zip(calls, replies, strict=True):
        user = step.users[-1] if step.users else user
        place = {
            "model": cell.model,
            "temperature": cell.temperature,
            "arm": cell.arm,
            "session": chat.session,
        }
        place |= {"step": step.number, "turn": step.turn, "chats": cell.replay.chats, "chat_id": chat.id}
        recorded = _message_columns(step.message.text, (call[:2] for call in step.message.calls), "ok")
        rows.append(place | {"side": "recorded", "user_message": user} | recorded)
        if reply:
            own = _candidate_columns(with_unopened_reasoning(reply, reasoned))
            rows.append(place | {"side": "candidate", "user_message": user} | own)
    return sorted(rows, key=lambda row: (row["session"], row["step"]))


def _saying(turn: StepTurn, message: Said) -> StepTurn:
    calls = (
        ToolCall(position, *call, bool(message.text), turn.user, before_reply=not message.text)
        for position, call in enumerate(message.calls, 1)
    )
    return replace(turn, reply=message.text, tool_calls=tuple(calls))


def _openings(chat: ReplayedChat) -> Iterator[StepTurn]:
    """Each step as it stands before the assistant speaks."""
    previous, user = None, ""
    for step in chat.steps:
        user = step.users[-1] if step.users else user
        turn = StepTurn("", user, step.number, "", previous, (), chat.system, bool(step.users), step.users)
        yield turn
        previous = replace(_saying(turn, step.message), in_history=True)


def scorables(replayed: Replayed, rows: Iterable[Mapping[str, Any]]) -> list[Scorable]:
    """From rows of `erosion_replays`. Nothing in a turn but its name in errors tells its side."""
    openings = {(chat.session, turn.number): turn for chat in replayed.chats for turn in _openings(chat)}
    found = []
    for row in rows:
        calls = tuple(Used(call["tool"], call["arguments"], None) for call in json.loads(row["tool_calls"]))
        turn = _saying(openings[row["session"], row["step"]], Said("assistant", row["reply"], calls))
        turn = replace(turn, chat=f"chat {row['chat_id']!r} ({row['model']}, {row['side']})")
        answered = row["status"] in ("ok", "cut_off") and (turn.reply or calls)
        found.append(Scorable(dict(row), turn if answered else None))
    return found
