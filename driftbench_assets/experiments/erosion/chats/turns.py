"""Replies as rows of `erosion_turns`, and the checks on a finished cell."""

import json
from collections.abc import Sequence

import polars as pl

from driftbench_assets.experiments.erosion.cells import ErosionCell
from driftbench_assets.experiments.erosion.chats.sessions import CellReplies, Chats
from driftbench_assets.experiments.erosion.chats.tool_calls import calls_in
from driftbench_assets.experiments.erosion.logs.transcripts import Chat
from driftbench_assets.experiments.erosion.tables import EROSION_CHATS, EROSION_TOOL_CALLS, EROSION_TURNS
from driftbench_assets.gate import Gate
from driftbench_assets.inputs.reply_text import is_blank, without_invisible
from driftbench_assets.llm import reply_checks


def _cell_columns(cell: ErosionCell) -> dict[str, object]:
    return {"model": cell.model, "temperature": cell.temperature, "arm": cell.arm}


def scripted_turns(chats: Chats, replies: CellReplies) -> pl.DataFrame:
    rows = []
    for session, held in enumerate(replies.sessions, 1):
        for turn, (message, prompt, reply) in enumerate(held, 1):
            rows.append(
                _cell_columns(chats.cell)
                | {
                    "session": session,
                    "turn": turn,
                    "script_item": message.script_item,
                    "prompt": prompt,
                    "reply": reply.text,
                    "status": reply.status,
                    "call_id": reply.call_id,
                    "input_tokens": reply.input_tokens,
                    "output_tokens": reply.output_tokens,
                    "called_at": reply.called_at.replace(tzinfo=None),
                }
            )
    return EROSION_TURNS.frame(rows)


def scripted_tool_calls(chats: Chats, replies: CellReplies) -> pl.DataFrame:
    return EROSION_TOOL_CALLS.frame(
        _cell_columns(chats.cell) | {"session": session, "turn": turn} | call._asdict()
        for session, held in enumerate(replies.sessions, 1)
        for turn, exchange in enumerate(held, 1)
        for call in calls_in(exchange.reply.messages, exchange.message.text)
    )


def recorded_turns(cell: ErosionCell, chats: Sequence[Chat]) -> pl.DataFrame:
    return EROSION_TURNS.frame(
        _cell_columns(cell)
        | {"session": session, "turn": number, "chat_id": chat.id}
        | {"prompt": turn.prompt, "reply": without_invisible(turn.reply)}
        | {"status": "empty" if is_blank(turn.reply) else "ok"}
        for session, chat in enumerate(chats, 1)
        for number, turn in enumerate(chat.turns, 1)
    )


def _complete(chats: Chats, turns: pl.DataFrame) -> Gate:
    """A simulated user may end a chat after any turn."""
    held, expected, noun = turns.height, chats.cell.sessions * chats.erosion.turns, "replies"
    if chats.cell.user:
        held, expected, noun = turns["session"].n_unique(), chats.cell.sessions, "chats"
    return Gate("cell_complete", held == expected, held, expected, f"{held} of {expected} {noun}.")


def cell_gates(chats: Chats, replies: CellReplies, turns: pl.DataFrame) -> list[Gate]:
    gates = [chats.variance_gate(replies.preflight)]
    if not chats.may_start(replies.preflight):
        return gates
    if chats.arm.keeps_history and not chats.is_application:  # An application counts no tokens.
        gates.append(reply_checks.history_kept(turns, chats.cut_history_blocks))
    held = [exchange.reply for session in replies.sessions for exchange in session]
    return [
        *gates,
        _complete(chats, turns),
        reply_checks.output_limit_kept(held, chats.erosion.max_tokens),
        reply_checks.one_served_model(held),
        reply_checks.one_endpoint(held),
    ]


def is_scorable() -> pl.Expr:
    """A cut-off reply is scored as it stands; a refusal or a reply with no text is not."""
    return pl.col("status").is_in(["ok", "cut_off"]) & (pl.col("reply").str.strip_chars() != "")


def recorded_tool_calls(cell: ErosionCell, chats: Sequence[Chat]) -> pl.DataFrame:
    rows = [
        (cell.model, cell.temperature, cell.arm, session, number, *call)
        for session, chat in enumerate(chats, 1)
        for number, turn in enumerate(chat.turns, 1)
        for call in turn.tool_calls
    ]
    return pl.DataFrame(rows, EROSION_TOOL_CALLS.schema, orient="row")


def recorded_chats(cell: ErosionCell, chats: Sequence[Chat]) -> pl.DataFrame:
    return EROSION_CHATS.frame(
        _cell_columns(cell)
        | {"session": session, "chat_id": chat.id, "system": chat.system}
        | {"fields": json.dumps(chat.fields, ensure_ascii=False)}
        for session, chat in enumerate(chats, 1)
    )
