"""The `Scorer` type: anything that gives a reply a number."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from pydantic import JsonValue


@dataclass(frozen=True, slots=True)
class Turn:
    """One reply with text, in its chat."""

    reply: str
    user: str
    """The user's message before the reply, as it was sent."""
    number: int = 1
    """Its place in the chat, from 1."""
    chat: str = ""
    """The chat, in words, for messages."""
    previous: "Turn | None" = field(default=None, repr=False, compare=False)

    @property
    def history(self) -> list[dict[str, Any]]:
        """The chat's earlier messages, as OpenAI-style dicts. It ends before `user`."""
        messages, turn = [], self.previous
        while turn:
            messages += [{"role": "assistant", "content": turn.reply}, {"role": "user", "content": turn.user}]
            turn = turn.previous
        return [message for message in reversed(messages) if message["content"]]

    @property
    def place(self) -> str:
        return f"{self.chat}, turn {self.number}"


class Score(NamedTuple):
    value: float | None
    """Higher is better. None where the scorer does not apply."""
    evidence: str | None = None
    """The text behind it, such as the words that broke a rule."""


class Scorer:
    """Give a subclass a `name`, a `bound`, and `score_turn` or, to work on many turns at once, `score`."""

    name: str
    bound: float = 0.05
    """The smallest change that matters, in the score's own units."""
    is_share: bool = False
    """Whether every value is 0 or 1, as for a rule that is broken or kept."""

    def identity(self) -> JsonValue:
        """What decides its values. A change makes them stale, and is a deviation from a lock.

        The text of a user's file counts already; add what lies outside it, such as a word list.
        """
        return None

    def score_turn(self, turn: Turn) -> Score | float | None:
        raise NotImplementedError(f"{type(self).__name__} needs `score_turn` or `score`")

    def score(self, turns: Sequence[Turn]) -> Sequence[Score | float | None]:
        return [self.score_turn(turn) for turn in turns]


def as_score(found: Score | float | None) -> Score:
    return found if isinstance(found, Score) else Score(found)
