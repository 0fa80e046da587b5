"""The `User` type: whoever writes the next user message of a chat."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

from driftbench_assets.engine.step import PlannedCall
from driftbench_assets.experiments.erosion.sources.arms import script_order
from driftbench_assets.llm.replay import Asker
from driftbench_assets.llm.types import Call, Reply

Recorded = Callable[[Call], Reply | None]
"""Gives the ledger's reply to a call, if it has one."""


class UserMessage(NamedTuple):
    text: str
    """The user's own words. The arm adds any context or filler."""
    script_item: int | None = None
    retries: int = 0
    """How often a model had to be asked again for it."""
    unknown_tokens: int = 0
    """If it only stands for a message that is still to come, the most tokens that this can have."""
    is_last: bool = False
    """The chat ends with its reply."""


class HeldTurn(NamedTuple):
    message: UserMessage
    prompt: str
    """The user message as it was sent."""
    reply: Reply
    extends: bool = True
    """Whether its request held all of the one before."""


class User(Protocol):
    async def next_message(
        self, session: int, earlier: Sequence[HeldTurn], asker: Asker
    ) -> UserMessage | None:
        """None ends the chat. A user that needs a model asks it through `asker`."""

    def expected_messages(
        self, session: int, earlier: Sequence[HeldTurn], recorded: Recorded
    ) -> Sequence[UserMessage]:
        """The most messages that can follow `earlier`, as far as the ledger shows."""

    def calls_to_make(
        self, session: int, earlier: Sequence[HeldTurn], recorded: Recorded
    ) -> list[PlannedCall]:
        """The most calls of its own that those messages can take."""

    @property
    def varies(self) -> bool:
        """Whether its messages are sampled, so that chats differ even where an assistant's replies do not."""

    @property
    def preflight_message(self) -> UserMessage:
        """The one message that the variance pre-flight sends several times."""


@dataclass(frozen=True)
class Script:
    """The same questions in every chat, in a fixed order or in one for each session."""

    questions: Sequence[str]
    order: str
    seed: int

    async def next_message(
        self, session: int, earlier: Sequence[HeldTurn], asker: Asker
    ) -> UserMessage | None:
        return next(iter(self._messages(session)[len(earlier) :]), None)

    def expected_messages(
        self, session: int, earlier: Sequence[HeldTurn], recorded: Recorded
    ) -> list[UserMessage]:
        return self._messages(session)[len(earlier) :]

    def calls_to_make(
        self, session: int, earlier: Sequence[HeldTurn], recorded: Recorded
    ) -> list[PlannedCall]:
        return []

    def _messages(self, session: int) -> list[UserMessage]:
        order = script_order(len(self.questions), self.order, self.seed, session)
        return [UserMessage(self.questions[item - 1], item) for item in order]

    @property
    def varies(self) -> bool:
        return False

    @property
    def preflight_message(self) -> UserMessage:
        return UserMessage(self.questions[0], 1)
