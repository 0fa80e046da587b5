"""Chats recorded elsewhere, with a count of what was read and what was left out."""

from dataclasses import dataclass, replace
from pathlib import Path

from driftbench_assets.errors import InputError
from driftbench_assets.experiments.erosion.logs.definitions import as_json
from driftbench_assets.experiments.erosion.logs.messages import SHAPE, UNCHECKED_CALLS, Chat, Turn, to_chat
from driftbench_assets.experiments.erosion.logs.notes import Notes
from driftbench_assets.experiments.erosion.logs.records import read_records
from driftbench_assets.experiments.erosion.logs.repeats import distinct_chats, origin_of
from driftbench_assets.experiments.erosion.settings import LogFields

__all__ = ["Chat", "Transcripts", "Turn", "read_transcripts"]


@dataclass(frozen=True)
class Transcripts:
    chats: list[Chat]
    # The chats and turns read, then one line for each cause of leaving something out.
    notes: list[str]


def read_transcripts(path: Path, fields: LogFields | None = None, to_replay: bool = False) -> Transcripts:
    """Each assistant message with text is a turn; its prompt is the user's text since the last turn."""
    notes = Notes()
    chats, origins, left_out = [], [], []
    for record in read_records(path, fields or LogFields(), notes):
        chat, causes = to_chat(record.name, record.messages, record.fields, to_replay)
        chat = replace(chat, tools=as_json(record.tools)) if to_replay else chat
        if chat.turns:
            chats.append(chat)
            origins.append(origin_of(record))
            left_out.append(causes)
        else:
            notes.add("Left out, chats in which the assistant says nothing", chat.id)
            if causes[UNCHECKED_CALLS]:
                notes.add(UNCHECKED_CALLS, chat.id, causes[UNCHECKED_CALLS])
    if not chats:
        raise InputError(
            f"{path} has no chat in which the assistant says anything. {' '.join([*notes.lines(), SHAPE])}"
        )
    kept = distinct_chats(chats, origins, notes)
    for index, chat in kept.items():
        for cause, count in left_out[index].items():
            notes.add(cause, chat.id, count)
    turns = sum(len(chat.turns) for chat in kept.values())
    read = f"Read {len(kept):,} chat{'s' * (len(kept) > 1)} with {turns:,} turn{'s' * (turns > 1)}."
    return Transcripts(list(kept.values()), [read, *notes.lines()])
