"""What a candidate is sent for each step. It is part of the ledger's keys."""

from collections import Counter, deque
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

from driftbench_assets.errors import InputError
from driftbench_assets.experiments.erosion.sources.arms import turn_opening, user_message
from driftbench_assets.experiments.erosion.sources.held_chats import all_of
from driftbench_assets.experiments.erosion.sources.history import Sent, extends
from driftbench_assets.experiments.erosion.sources.replays.cells import ARM, ReplayCell
from driftbench_assets.experiments.erosion.sources.replays.chats import RecordedStep, Replayed, ReplayedChat
from driftbench_assets.experiments.erosion.sources.replays.recorded import replicate
from driftbench_assets.experiments.erosion.sources.users import Recorded
from driftbench_assets.llm import requirements
from driftbench_assets.llm.providers.registry import concurrency, make_provider
from driftbench_assets.llm.replay import Asker
from driftbench_assets.llm.types import Call, Message, Reply, Request, ToolUse


class StepCall(NamedTuple):
    chat: ReplayedChat
    step: RecordedStep
    call: Call
    sent: Sent


def call_id(step: int, position: int) -> str:
    """Logs lack ids or use them again. Nine letters and digits suit every service."""
    return f"c{step:05d}{position:03d}"


def _as_history(step: RecordedStep) -> list[Message]:
    calls = [
        ToolUse(call_id(step.number, n), call.name, call.arguments or "{}")
        for n, call in enumerate(step.message.tool_calls, 1)
    ]
    results = [
        Message("tool", result, tool_call_id=call.id)
        for call, result in zip(calls, step.results, strict=True)
        if result is not None
    ]
    return [Message("assistant", step.message.content, tuple(calls)), *results]


def true_requests(replayed: Replayed, chat: ReplayedChat, is_probe: bool = False) -> Iterator[Request]:
    """For each step that is asked, before the arm's `history` shortens it."""
    system, history, spoken = replayed.arm.system or chat.system, list[Message](), 0
    temperature = replayed.replay.temperature
    for step in chat.steps:
        if step.users:
            spoken += 1
            as_probe = is_probe and step.is_asked
            prompt = user_message(replayed.arm, spoken, "\n\n".join(step.users), "", "", as_probe)
            history += turn_opening(replayed.arm, spoken, prompt, as_probe)
        if step.is_asked:
            yield Request(tuple(history), temperature, replayed.max_tokens, system, tools=chat.offer.tools)
        history += _as_history(step)


async def ask_summaries(replayed: Replayed, cell: ReplayCell, asker: Asker) -> None:
    """Afterwards `step_calls` has every summary. They too are known by their history alone."""
    if cell.summariser:
        longest = (deque(true_requests(replayed, chat), maxlen=1)[0] for chat in replayed.chats)
        await all_of(replayed.memory.ask("", request, asker) for request in longest)


def step_calls(
    replayed: Replayed, cell: ReplayCell, recorded: Recorded = lambda call: None
) -> list[StepCall]:
    """A call is known by its history, and not by its chat's name or place, which change with the log.

    Chats that open alike get a sample each: one shared reply would count as many independent ones.
    """
    found, copies = [], Counter[str]()
    for chat in replayed.chats:
        histories = replayed.histories(chat, chat.offer)
        for step, request, history in zip(chat.asked, true_requests(replayed, chat), histories, strict=True):
            copies[history] += 1
            name = replicate(step.number, history, copies[history])
            sent = replayed.memory.expect("", request, recorded)
            found.append(
                StepCall(chat, step, Call(replayed.replay.model, cell.key, ARM, name, sent.request), sent)
            )
    return found


def extending(calls: Sequence[StepCall]) -> list[tuple[int, int, bool]]:
    """Each call's session and step, and whether its request holds all of the call's before."""
    grows = [False, *(extends(one.call.request, other.call.request) for one, other in pairwise(calls))]
    return [(each.chat.session, each.step.number, own) for each, own in zip(calls, grows, strict=True)]


def check_histories(replayed: Replayed, calls: Sequence[StepCall]) -> None:
    """Refuses a history that the provider cannot take, or that its context cannot hold."""
    model, provider = replayed.model, make_provider(replayed.model)
    problems: dict[int, tuple[StepCall, str]] = {}
    for each in calls:
        try:
            provider.render(each.call.request, 0)
        except InputError as error:
            problems.setdefault(
                each.chat.session, (each, f"{error} Mend the log, or take the chat out of it.")
            )
    limit = None if problems else requirements.context_tokens(model)
    for each in {each.chat.session: each for each in calls}.values() if limit else ():
        needed = requirements.count_tokens(model, each.call.request) + replayed.max_tokens
        if limit and needed > limit:
            problems[each.chat.session] = (
                each,
                f"It can need {needed:,} tokens, but the context of {model.id} holds {limit:,}. Lower "
                "`max_tokens`, take the chat out of the log, or set the model's `context_tokens` if it can "
                "take more.",
            )
    if problems:
        (first, why), *others = (problems[session] for session in sorted(problems))
        names = ", ".join(repr(each.chat.id) for each, _ in others[:5]) + ", …" * (len(others) > 5)
        more = f" Other chats that cannot be replayed: {len(others):,} ({names})." if others else ""
        raise InputError(
            f"`{replayed.replay.model}` cannot replay the chat {first.chat.id!r} of "
            f"`{replayed.replay.chats}` at step {first.step.number}. {why}{more}"
        )


async def ask_steps(replayed: Replayed, calls: Sequence[StepCall], asker: Asker) -> list[Reply]:
    """A few chats at a time go step by step, so that a service has each history's start in its cache.

    The local engine shares a prefix between the calls that it holds at once, and so wants a chat's together.
    """
    width = 1 if replayed.model.is_local else concurrency(replayed.model)
    group = {chat.session: rank // width for rank, chat in enumerate(replayed.chats)}
    order = sorted(range(len(calls)), key=lambda n: (group[calls[n].chat.session], calls[n].step.number))
    replies = dict(zip(order, await asker.ask_many(calls[n].call for n in order), strict=True))
    return [replies[n] for n in range(len(calls))]
