"""The `Source` type, which gives subjects to score, and messages as rows of the warehouse."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import polars as pl

from driftbench_assets.engine.partitions import Axis, Partition
from driftbench_assets.engine.step import Work
from driftbench_assets.engine.workspace import Workspace
from driftbench_assets.experiments.erosion.cells import Part
from driftbench_assets.experiments.erosion.model import Subject, Turn, with_parallel_calls_joined
from driftbench_assets.experiments.erosion.sources.history import Sent
from driftbench_assets.inputs.reply_text import is_blank, reasoning_tags
from driftbench_assets.inputs.text import clean_text
from driftbench_assets.llm.replay import Replay
from driftbench_assets.llm.types import Call, Message, Reply, ToolUse
from driftbench_assets.storage.declaration import Table

REPLY_TO_COME = "(a reply that is still to come)"


class Branch(NamedTuple):
    """One probe, at one depth of one chat."""

    session: int
    depth: int
    probe: str
    call: Call
    prompt: str
    sent: Sent


@dataclass(frozen=True)
class Subjects:
    """Those of one cell."""

    keys: pl.DataFrame
    """A row for each item, with the columns by which the source's tables know it."""
    items: Sequence[Subject]
    is_uniform: bool = False
    """Whether their text is so already, as a log's is."""

    @cached_property
    def uniform(self) -> list[Turn]:
        """The items' turns, with a model's text made uniform as a log's is, so that both score alike."""
        if self.is_uniform:
            return [item.turn for item in self.items]
        done: dict[int, Turn] = {}
        for item in self.items:
            waiting: list[Turn] = []
            turn: Turn | None = item.turn
            while turn and id(turn) not in done:
                waiting.append(turn)
                turn = turn.previous
            for turn in reversed(waiting):
                done[id(turn)] = _uniform_turn(turn, done.get(id(turn.previous)))
        return [done[id(item.turn)] for item in self.items]

    def on_probe(self, probe: str) -> "Subjects":
        return Subjects(self.keys.filter(probe=probe), [item for item in self.items if item.probe == probe])


@dataclass(frozen=True, kw_only=True)
class Source:
    """Where subjects come from: the turns, the probes or the replays. One set of steps scores them all."""

    name: str
    group: str
    axis: Axis
    needs: tuple[str, ...]
    """The steps that `read` reads."""
    read: Callable[[Work], Subjects]
    expect: Callable[[Workspace, Partition, Replay], list[Subject]]
    """The same before any step has run, from the ledger, with `reply_to_come` for what that lacks."""
    scores: Table
    judgments: Table
    makes: tuple[Part, ...] = ()
    """What `read` takes from the study's inputs, and not from those steps."""
    judged_with_history: bool = True


def _uniform_text(text: str) -> str:
    return clean_text(text).strip()


def _uniform_message(message: Message) -> Message:
    if message.role == "tool":
        return message
    calls = tuple(ToolUse(call.id, call.name, clean_text(call.arguments)) for call in message.tool_calls)
    text = _uniform_text(message.content)
    is_same = (text, calls) == (message.content, message.tool_calls)
    return message if is_same else replace(message, content=text, tool_calls=calls)


def _uniform_turn(turn: Turn, previous: Turn | None) -> Turn:
    span = tuple(map(_uniform_message, turn.span))
    if previous is turn.previous and span == turn.span:
        return turn
    calls = tuple(
        call._replace(arguments=clean_text(call.arguments), user_message=_uniform_text(call.user_message))
        for call in turn.tool_calls
    )
    reply, user, prompt = map(_uniform_text, (turn.reply, turn.user, turn.prompt))
    return replace(
        turn, reply=reply, user=user, prompt=prompt, span=span, tool_calls=calls, previous=previous
    )


def reply_to_come(may_call_tools: bool) -> Message:
    """Stands for a reply in a plan. Its call, if it has one, stands for calls to any tool."""
    return Message("assistant", REPLY_TO_COME, (ToolUse("", "", "{}"),) if may_call_tools else ())


def exchanged(user: str, reply: Reply | None, may_call_tools: bool = False) -> list[Message]:
    """The messages of a turn that DriftBench holds, or plans if it has no reply yet."""
    if reply is None:
        return [Message("user", user), reply_to_come(may_call_tools)]
    answered = [
        replace(each, content="") if each.role == "assistant" and is_blank(each.content) else each
        for each in reply.messages
    ]
    first, *others = with_parallel_calls_joined(answered) or [Message("assistant", reply.text)]
    return [Message("user", user), replace(first, reasoning_tags=reasoning_tags(reply.reasoning)), *others]
