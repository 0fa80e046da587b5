"""What the readers of logs give: chats and messages as a log has them, and notes on what was left out."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

from driftbench_assets.experiments.erosion.model import Loss, LostPart
from driftbench_assets.masking import head

_EXAMPLES = 3
NoteRow = tuple[str, int, list[str]]
"""A cause, how often it occurred, and its first chats."""


class LoggedCall(NamedTuple):
    id: str | None
    tool: str
    arguments: str


class LoggedResult(NamedTuple):
    id: str | None
    tool: str
    text: str


@dataclass(slots=True)  # A frozen one takes five times as long to make, and a log has millions.
class LoggedMessage:
    """A message as a log has it, which may hold text, calls and results at once."""

    role: str
    text: str
    fields: dict[str, Any]
    calls: tuple[LoggedCall, ...] = ()
    results: tuple[LoggedResult, ...] = ()
    lost: tuple[Loss, ...] = ()
    """What could not be read in it, or just before it."""
    is_example: bool = False
    """Whether it was given to the model as history, as a few-shot example is, and so is no turn."""


def lost_message(part: LostPart, cause: str) -> LoggedMessage:
    """Stands where something is known to be missing."""
    return LoggedMessage("lost", "", {}, lost=(Loss(part, cause),))


@dataclass(frozen=True)
class LoggedChat:
    """One chat's messages in order, before copies and snapshots are left out."""

    name: str
    # The value of a key such as `conversation_id`. A plain `id` may name a request rather than a chat.
    chat_key: str | None
    messages: list[LoggedMessage]
    fields: dict[str, Any]
    tools: object = None
    time: float | None = None
    """Of its first request, in a log of traces or spans."""


class Notes:
    """What was left out of a log or changed in it, counted by cause, since it may hold thousands of chats."""

    def __init__(self) -> None:
        self._counts: Counter[str] = Counter()
        self._chats: defaultdict[str, list[str]] = defaultdict(list)

    def add(self, cause: str, chat: str, count: int = 1) -> None:
        self._counts[cause] += count
        examples = self._chats[cause]
        if len(examples) <= _EXAMPLES and chat not in examples:
            examples.append(chat)

    def rows(self) -> list[NoteRow]:
        return [(cause, self._counts[cause], chats) for cause, chats in self._chats.items()]

    def extend(self, rows: Iterable[NoteRow]) -> None:
        for cause, count, chats in rows:
            for place, chat in enumerate(chats):
                self.add(cause, chat, 0 if place else count)

    def lines(self) -> list[str]:
        lines = []
        for cause, chats in sorted(self._chats.items(), key=lambda item: not item[0].startswith("WARNING")):
            shown = [repr(head(chat, 60)) for chat in chats[:_EXAMPLES]]
            if len(chats) > _EXAMPLES:
                shown.append("…")
            lines.append(f"{cause}: {self._counts[cause]:,} ({', '.join(shown)}).")
        return lines
