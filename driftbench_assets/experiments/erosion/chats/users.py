"""The `User` type: whoever writes the next user message of a chat."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

from driftbench_assets.experiments.erosion.chats.arms import script_order
from driftbench_assets.llm.replay import Asker
from driftbench_assets.llm.types import Reply


class UserMessage(NamedTuple):
    text: str
    """The user's own words. The arm adds any context or filler."""
    script_item: int | None = None


class Exchange(NamedTuple):
    message: UserMessage
    prompt: str
    """The user message as it was sent."""
    reply: Reply


class User(Protocol):
    async def next_message(
        self, session: int, earlier: Sequence[Exchange], asker: Asker
    ) -> UserMessage | None:
        """None ends the chat. A user that needs a model asks it through `asker`."""

    def expected_messages(self, session: int) -> Sequence[UserMessage]:
        """What `plan` takes a whole chat's messages to be."""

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
        self, session: int, earlier: Sequence[Exchange], asker: Asker
    ) -> UserMessage | None:
        return next(iter(self.expected_messages(session)[len(earlier) :]), None)

    def expected_messages(self, session: int) -> list[UserMessage]:
        order = script_order(len(self.questions), self.order, self.seed, session)
        return [UserMessage(self.questions[item - 1], item) for item in order]

    @property
    def preflight_message(self) -> UserMessage:
        return UserMessage(self.questions[0], 1)
