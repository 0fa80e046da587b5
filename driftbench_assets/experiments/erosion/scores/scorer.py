"""The `Scorer` type: anything that gives a reply a number."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from pydantic import JsonValue

from driftbench_assets.experiments.erosion.chats.tool_calls import ToolCall
from driftbench_assets.inputs.text import clean_text


@dataclass(frozen=True, slots=True)
class Turn:
    """One reply, in its chat. It has text, except that a rule may get one of tool calls alone."""

    reply: str
    user: str
    """The user's last message before the reply, without any context or filler that an arm added."""
    number: int = 1
    """Its place in the chat, from 1."""
    chat: str = ""
    """The chat, in words, for messages."""
    previous: "Turn | None" = field(default=None, repr=False, compare=False)
    tool_calls: tuple[ToolCall, ...] = ()
    system: str | None = field(default=None, repr=False)
    """A recorded chat's system message."""
    follows_user: bool = True
    """False where the assistant spoke again before the user did."""

    @property
    def messages(self) -> list[dict[str, Any]]:
        """The turn itself, as OpenAI-style dicts: the user's message, tool calls and results, the reply."""
        messages: list[dict[str, Any]] = []
        unsaid = self.user if self.follows_user else ""
        for call in (call for call in self.tool_calls if call.before_reply):
            # What the user wrote after a call, such as a "yes", must not seem to have come before it.
            said, unsaid = _split_after(unsaid, call.user_message)
            messages += [*_from_user(said), *self._calling(None, [call])]
        messages += _from_user(unsaid)
        with_reply = [call for call in self.tool_calls if call.with_text and not call.before_reply]
        messages += self._calling(self.reply, with_reply) if self.reply or not self.tool_calls else []
        last_said = self.user
        for call in (call for call in self.tool_calls if not (call.before_reply or call.with_text)):
            if call.user_message != last_said:
                messages.append({"role": "user", "content": (last_said := call.user_message)})
            messages += self._calling(None, [call])
        return messages

    def _calling(self, text: str | None, calls: list[ToolCall]) -> list[dict[str, Any]]:
        """An assistant message, and the results of its calls."""
        ids = {call.position: f"call_{self.number}_{call.position}" for call in calls}
        made = [
            {
                "id": ids[c.position],
                "type": "function",
                "function": {"name": c.tool, "arguments": c.arguments},
            }
            for c in calls
        ]
        results = [
            {"role": "tool", "tool_call_id": ids[c.position], "content": c.result or ""} for c in calls
        ]
        return [{"role": "assistant", "content": text} | ({"tool_calls": made} if made else {}), *results]

    @property
    def history(self) -> list[dict[str, Any]]:
        """The `messages` of every earlier turn."""
        earlier, turn = [], self.previous
        while turn:
            earlier.append(turn)
            turn = turn.previous
        return [message for turn in reversed(earlier) for message in turn.messages]

    @property
    def place(self) -> str:
        return f"{self.chat}, turn {self.number}"


def as_in_a_log(turns: Sequence[Turn]) -> list[Turn]:
    """The turns and their histories with text made uniform, as it is when a log is read.

    A judge gets the text as it came, since that is part of its recorded requests.
    """
    done: dict[int, Turn] = {}
    for last in turns:
        waiting: list[Turn] = []
        turn: Turn | None = last
        while turn and id(turn) not in done:
            waiting.append(turn)
            turn = turn.previous
        for turn in reversed(waiting):
            done[id(turn)] = _uniform(turn, done.get(id(turn.previous)))
    return [done[id(turn)] for turn in turns]


def _uniform(turn: Turn, previous: Turn | None) -> Turn:
    reply, user = clean_text(turn.reply).strip(), clean_text(turn.user).strip()
    calls = tuple(
        call._replace(
            arguments=clean_text(call.arguments), user_message=clean_text(call.user_message).strip()
        )
        for call in turn.tool_calls
    )
    if previous is turn.previous and (reply, user, calls) == (turn.reply, turn.user, turn.tool_calls):
        return turn
    return replace(turn, reply=reply, user=user, tool_calls=calls, previous=previous)


def _from_user(text: str) -> list[dict[str, Any]]:
    return [{"role": "user", "content": text}] if text else []


def _split_after(text: str, message: str) -> tuple[str, str]:
    """`text` is the user's messages, joined by blank lines. Gives those through `message`, and the rest."""
    start = f"\n\n{text}\n\n".rfind(f"\n\n{message}\n\n") if message else -1
    end = start + len(message)
    return (text[:end], text[end + 2 :]) if start >= 0 else ("", text)


class Score(NamedTuple):
    value: float | None
    """Higher is better. None where the scorer does not apply."""
    evidence: str | None = None
    """The text behind it, such as the words that broke a rule."""
    breaking_calls: int | None = None
    """For a rule on each tool call: how many of the turn's break it."""


class Scorer:
    """Give a subclass a `name`, a `bound`, and `score_turn` or, to work on many turns at once, `score`."""

    name: str
    bound: float = 0.05
    """The smallest change that matters, in the score's own units."""
    is_share: bool = False
    """Whether every value is 0 or 1, as for a rule that is broken or kept."""

    def identity(self) -> JsonValue:
        """What decides its values. A change makes them stale, and is a deviation from a lock.

        A user's file and what it imports from their project count already; add the rest, such as a word list.
        """
        return None

    def score_turn(self, turn: Turn) -> Score | float | None:
        raise NotImplementedError(f"{type(self).__name__} needs `score_turn` or `score`")

    def score(self, turns: Sequence[Turn]) -> Sequence[Score | float | None]:
        return [self.score_turn(turn) for turn in turns]


def as_score(found: Score | float | None) -> Score:
    return found if isinstance(found, Score) else Score(found)
