"""The `User` that a model plays."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from driftbench_assets.engine.step import PlannedCall
from driftbench_assets.experiments.erosion.sources.simulated import prompt
from driftbench_assets.experiments.erosion.sources.simulated.answers import USABLE, Answer, read_answer
from driftbench_assets.experiments.erosion.sources.users import Exchange, Recorded, UserMessage
from driftbench_assets.llm import short_answers
from driftbench_assets.llm.replay import Asker
from driftbench_assets.llm.types import Call, Message, Request
from driftbench_assets.study.settings import Model

TEMPERATURE = 0.7
MESSAGE_TO_COME = UserMessage("(a message that is still to come)", unknown_tokens=short_answers.ANSWER_TOKENS)
_LEDGER_ARM = "simulated user"
"""In place of the chat's arm, which must not reach even the seed. So all arms share a first message."""


def goal_number(session: int, goals: int) -> int:
    """From 1. It depends on no arm, model or count of sessions."""
    return (session - 1) % goals + 1


def _visible(earlier: Sequence[Exchange]) -> prompt.Visible:
    return [(exchange.message.text, exchange.reply.text) for exchange in earlier]


def _has_left(earlier: Sequence[Exchange]) -> bool:
    return bool(earlier) and earlier[-1].message.is_last


def _message(answers: Sequence[Answer], is_first: bool) -> UserMessage | None:
    """From all the attempts at one message."""
    last, retries = answers[-1], len(answers) - 1
    if last.message:
        return UserMessage(last.message, retries=retries, is_last=last.outcome == "ended")
    return UserMessage(prompt.GREETING, retries=retries) if is_first else None


@dataclass(frozen=True)
class SimulatedUser:
    name: str
    """The study's name for the model."""
    model: Model
    goals: Sequence[str]
    cell: str
    turns: int
    reply_tokens: int
    """The assistant's `max_tokens`."""

    @property
    def varies(self) -> bool:
        return True

    @property
    def preflight_message(self) -> UserMessage:
        return UserMessage(prompt.GREETING)

    async def next_message(
        self, session: int, earlier: Sequence[Exchange], asker: Asker
    ) -> UserMessage | None:
        if _has_left(earlier):
            return None
        answers = []
        for call in self._attempts(session, earlier):
            answers.append(read_answer(await asker.ask(call), may_end=bool(earlier)))
            if answers[-1].outcome in USABLE:
                break
        return _message(answers, is_first=not earlier)

    def recorded_answers(self, session: int, earlier: Sequence[Exchange], recorded: Recorded) -> list[Answer]:
        """The attempts at the next message that the ledger holds."""
        answers = []
        for call in self._attempts(session, earlier):
            if (reply := recorded(call)) is None:
                break
            answers.append(read_answer(reply, may_end=bool(earlier)))
            if answers[-1].outcome in USABLE:
                break
        return answers

    def expected_messages(
        self, session: int, earlier: Sequence[Exchange], recorded: Recorded
    ) -> list[UserMessage]:
        if (left := self.turns - len(earlier)) <= 0 or _has_left(earlier):
            return []
        answers = self.recorded_answers(session, earlier, recorded)
        if not self._is_settled(answers, earlier):
            return [MESSAGE_TO_COME] * left
        message = _message(answers, is_first=not earlier)
        if message is None:
            return []
        return [message] if message.is_last else [message, *[MESSAGE_TO_COME] * (left - 1)]

    def calls_to_make(
        self, session: int, earlier: Sequence[Exchange], recorded: Recorded
    ) -> list[PlannedCall]:
        chat, planned, unknown = list(_visible(earlier)), [], 0
        for ahead, message in enumerate(self.expected_messages(session, earlier, recorded)):
            if message is MESSAGE_TO_COME:
                planned.append(PlannedCall(self._call(session, chat, 1), unknown, waits_for=2 * ahead))
            chat.append((message.text, "."))
            unknown += message.unknown_tokens + self.reply_tokens
        if not planned:
            return []
        failed = sum(each.outcome not in USABLE for each in self.recorded_answers(session, earlier, recorded))
        # Any message may need the retries, and the last costs most.
        return planned + planned[-1:] * max(self._retries_left(earlier) - failed, 0)

    def _retries_left(self, earlier: Sequence[Exchange]) -> int:
        """They are counted by the chat, which keeps the most that it can cost near what it will."""
        return 2 + self.turns // 4 - sum(exchange.message.retries for exchange in earlier)

    def _is_settled(self, answers: Sequence[Answer], earlier: Sequence[Exchange]) -> bool:
        return any(each.outcome in USABLE for each in answers) or len(answers) > self._retries_left(earlier)

    def _attempts(self, session: int, earlier: Sequence[Exchange]) -> Iterator[Call]:
        chat = _visible(earlier)
        return (self._call(session, chat, attempt) for attempt in range(1, self._retries_left(earlier) + 2))

    def _call(self, session: int, chat: prompt.Visible, attempt: int) -> Call:
        goal = self.goals[goal_number(session, len(self.goals)) - 1]
        request = Request(
            (Message("user", prompt.task(goal, chat)),),
            short_answers.temperature(self.model, TEMPERATURE),
            short_answers.max_tokens(self.model),
            prompt.ROLE,
            prompt.answer_schema(may_end=bool(chat)),
        )
        replicate = f"session {session} turn {len(chat) + 1} attempt {attempt}"
        return Call(self.name, self.cell, _LEDGER_ARM, replicate, request)
