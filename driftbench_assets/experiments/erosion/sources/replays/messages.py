"""Both sides' messages as rows, and as subjects."""

import json
from collections.abc import Iterable, Iterator, Sequence
from itertools import takewhile
from typing import Any

from driftbench_assets.experiments.erosion.model import Subject, Turn, next_turn
from driftbench_assets.experiments.erosion.sources.held_chats import with_unopened_reasoning
from driftbench_assets.experiments.erosion.sources.replays.calls import StepCall
from driftbench_assets.experiments.erosion.sources.replays.cells import ReplayCell
from driftbench_assets.experiments.erosion.sources.replays.chats import RecordedStep, Replayed, ReplayedChat
from driftbench_assets.experiments.erosion.sources.source import reply_to_come
from driftbench_assets.inputs.reply_text import is_blank, without_invisible
from driftbench_assets.llm.types import Message, Reply, ToolUse

Row = dict[str, Any]


def _message_columns(text: str, calls: Iterable[ToolUse], status: str) -> Row:
    listed = [{"tool": call.name, "arguments": call.arguments} for call in calls]
    text = "" if is_blank(text) else without_invisible(text)
    if status in ("ok", "empty"):
        status = "ok" if text or listed else "empty"
    return {"reply": text, "tool_calls": json.dumps(listed, ensure_ascii=False), "status": status}


def _candidate_columns(reply: Reply) -> Row:
    """As in a log, a step ends at the first result. An application goes on, with results of its own."""
    step = list(takewhile(lambda message: message.role == "assistant", reply.messages))
    texts = (message.content for message in step if not is_blank(message.content))
    text = "\n\n".join(texts) if len(step) < len(reply.messages) else reply.text
    calls = [call for message in step for call in message.tool_calls]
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
        recorded = _message_columns(step.message.content, step.message.tool_calls, "ok")
        rows.append(place | {"side": "recorded", "user_message": user} | recorded)
        if reply:
            own = _candidate_columns(with_unopened_reasoning(reply, reasoned))
            rows.append(place | {"side": "candidate", "user_message": user} | own)
    return sorted(rows, key=lambda row: (row["session"], row["step"]))


def _users(step: RecordedStep) -> list[Message]:
    return [Message("user", text) for text in step.users]


def _histories(chat: ReplayedChat) -> Iterator[tuple[RecordedStep, Turn | None]]:
    """Each step, and the recorded one before it. Only there do calls have results."""
    previous = None
    for step in chat.steps:
        yield step, previous
        calls = zip(step.message.tool_calls, step.results, strict=True)
        results = [Message("tool", text, tool_call_id=call.id) for call, text in calls if text is not None]
        span = [*_users(step), step.message, *results]
        previous = next_turn(previous, span, "", chat.system, step.results, is_step=True)


def step_subjects(replayed: Replayed, rows: Iterable[Row]) -> list[Subject]:
    """From rows of `erosion_replays`. Nothing in a subject but its name in errors tells its side."""
    places = {
        (chat.session, step.number): (chat.system, step, previous)
        for chat in replayed.chats
        for step, previous in _histories(chat)
    }
    subjects = []
    for row in rows:
        system, step, previous = places[row["session"], row["step"]]
        listed = enumerate(json.loads(row["tool_calls"]), 1)
        calls = tuple(ToolUse(f"call_{step.number}_{n}", c["tool"], c["arguments"]) for n, c in listed)
        span = [*_users(step), Message("assistant", row["reply"], calls)]
        label = f"chat {row['chat_id']!r} ({row['model']}, {row['side']})"
        subjects.append(Subject(next_turn(previous, span, label, system, is_step=True), row["status"]))
    return subjects


def rows_to_come(rows: Sequence[Row]) -> list[Row]:
    """The candidate's rows that `message_rows` left out, for a plan. Each may call any tool."""
    answered = {(row["session"], row["step"]) for row in rows if row["side"] == "candidate"}
    awaited = reply_to_come(may_call_tools=True)
    columns = _message_columns(awaited.content, awaited.tool_calls, "ok")
    return [row | columns for row in rows if (row["session"], row["step"]) not in answered]
