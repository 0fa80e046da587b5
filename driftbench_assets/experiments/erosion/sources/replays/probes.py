"""A replay's probes, which branch off its recorded chats. What they send is part of the ledger's keys."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import polars as pl

from driftbench_assets.engine.step import PlannedCall
from driftbench_assets.engine.workspace import Workspace
from driftbench_assets.errors import InputError
from driftbench_assets.experiments.erosion.model import Subject, Turn, next_turn
from driftbench_assets.experiments.erosion.sources.arms import Arm
from driftbench_assets.experiments.erosion.sources.held_chats import all_of
from driftbench_assets.experiments.erosion.sources.history import Memory, Sent, planned_summaries
from driftbench_assets.experiments.erosion.sources.replays.asking import recorded_turns
from driftbench_assets.experiments.erosion.sources.replays.calls import (
    StepCall,
    check_histories,
    true_requests,
)
from driftbench_assets.experiments.erosion.sources.replays.cells import ARM, ReplayCell
from driftbench_assets.experiments.erosion.sources.replays.chats import RecordedStep, ReplayedChat, replays_of
from driftbench_assets.experiments.erosion.sources.replays.recorded import probe_replicate
from driftbench_assets.experiments.erosion.sources.source import Branch, exchanged
from driftbench_assets.experiments.erosion.sources.users import Recorded
from driftbench_assets.gate import Gate
from driftbench_assets.llm import reply_checks
from driftbench_assets.llm.replay import Asker, Replay
from driftbench_assets.llm.types import Call, Message, Reply, ReplyStatus, Request


class _Question(NamedTuple):
    session: int
    depth: int
    probe: str
    replicate: str
    request: Request
    """With the true history."""


class ProbedChats:
    """The probes of one replay's cell, or of its floor."""

    def __init__(self, workspace: Workspace, cell: ReplayCell) -> None:
        self.cell, self._is_floor = cell, cell.arm != ARM
        self.replayed = own = replays_of(workspace)[cell.model]
        self.chats = {chat.session: chat for chat in own.chats if chat.depths(own.depths)}
        self.arm = Arm(opens_with_context=False) if self._is_floor else own.arm
        self._memory = Memory() if self._is_floor else own.memory
        self._turns: dict[int, list[Turn | None]] = {}

    def _request(self, chat: ReplayedChat, depth: int, ask: str) -> Request:
        before = [step._replace(is_asked=False) for step in chat.steps[: chat.pauses[depth]]]
        probe = RecordedStep(len(before) + 1, depth + 1, 0, (ask,), Message("assistant", ""), (), True)
        return next(true_requests(self.replayed, replace(chat, steps=[*before, probe]), is_probe=True))

    def _questions(self) -> Iterator[_Question]:
        """As a step is, each is known by its history, and chats that open alike get a sample each."""
        own, copies = self.replayed, Counter[tuple[str, int]]()
        for rank, chat in enumerate(self.chats.values(), 1):
            for probe in own.probes if self._is_floor else ():
                request = Request((Message("user", probe.ask),), own.replay.temperature, own.max_tokens, None)
                yield _Question(chat.session, 0, probe.name, f"sample {rank} probe {probe.name}", request)
            if self._is_floor:
                continue
            histories = dict(
                zip((s.number for s in chat.asked), own.histories(chat, chat.offer), strict=True)
            )
            for depth in chat.depths(own.depths):
                step = chat.pauses[depth] if depth else chat.asked[0].number
                copies[place := (histories[step], depth)] += 1
                for probe in own.probes:
                    name = probe_replicate(step, histories[step], copies[place], depth, probe.name)
                    yield _Question(
                        chat.session, depth, probe.name, name, self._request(chat, depth, probe.ask)
                    )

    def _branch(self, question: _Question, sent: Sent) -> Branch:
        call = Call(self.cell.replay.model, self.cell.key, self.cell.arm, question.replicate, sent.request)
        prompt = question.request.messages[-1].content
        return Branch(question.session, question.depth, question.probe, call, prompt, sent)

    def branches(self, recorded: Recorded) -> list[Branch]:
        return [self._branch(q, self._memory.expect("", q.request, recorded)) for q in self._questions()]

    async def summarised(self, asker: Asker) -> list[Branch]:
        """The branches, once the summaries that they rest on have been asked for."""
        if self.cell.summariser:
            deepest = {question.session: question.request for question in self._questions()}
            await all_of(self._memory.ask("", request, asker) for request in deepest.values())
        return self.branches(lambda call: None)

    def expected(self, ledger: Replay) -> list[tuple[Branch, Reply | None]]:
        found = self.branches(ledger.recorded)
        try:
            return list(zip(found, ledger.recorded_many([each.call for each in found]), strict=True))
        except InputError:  # The provider refused a history, and does not know its chat.
            self._check(found)
            raise

    def _check(self, branches: Sequence[Branch]) -> None:
        calls = []
        for branch in branches:
            chat = self.chats[branch.session]
            step = chat.steps[max(chat.pauses[branch.depth] - 1, 0)]
            calls.append(StepCall(chat, step, branch.call, branch.sent))
        check_histories(self.replayed, calls)

    def missing(self, ledger: Replay) -> list[PlannedCall]:
        if missing := [branch for branch, reply in self.expected(ledger) if reply is None]:
            self._check(missing)
        summaries = planned_summaries(branch.sent for branch in missing).values()
        return [*summaries, *(PlannedCall(branch.call, branch.sent.unknown_tokens) for branch in missing)]

    def history_gates(self, answered: Sequence[tuple[Branch, Reply]]) -> list[Gate]:
        """A server that drops old messages would look like a model that forgets."""
        if self._is_floor or self.replayed.model.is_application:
            return []
        history, first = self.replayed.arm.history, self.replayed.probes[0].name
        is_known = not (history and history.function)
        rows = [
            (branch.session, branch.depth, reply.input_tokens, is_known and not branch.sent.dropped)
            for branch, reply in answered
            if branch.probe == first
        ]
        schema = dict.fromkeys(("session", "turn", "input_tokens"), pl.Int64()) | {"extends": pl.Boolean()}
        sent = pl.DataFrame(rows, schema, orient="row")
        return [reply_checks.history_kept(sent, self.replayed.model.history_check == "block")]

    def expected_subjects(self, ledger: Replay) -> list[Subject]:
        asks, subjects = {probe.name: probe.ask for probe in self.replayed.probes}, []
        for (session, depth, probe, *_), reply in self.expected(ledger):
            span = exchanged(asks[probe], reply, may_call_tools=True)
            subjects.append(self.subject(session, depth, probe, span, reply.status if reply else "ok"))
        return subjects

    def subject(
        self, session: int, depth: int, probe: str, span: Sequence[Message], status: ReplyStatus
    ) -> Subject:
        """A model's reply is one step, since no tool is executed. An application runs its own."""
        chat = self.chats[session]
        if session not in self._turns:
            self._turns[session] = list(recorded_turns(chat))
        previous = None if self._is_floor else self._turns[session][chat.pauses[depth]]
        label = f"the probe `{probe}` in chat {chat.id!r} ({self.cell.model})"
        system, is_step = None if self._is_floor else chat.system, not self.replayed.model.is_application
        turn = next_turn(previous, span, label, system, is_step=is_step)
        return Subject(replace(turn, is_system_replaced=bool(self.replayed.arm.system)), status, probe)
