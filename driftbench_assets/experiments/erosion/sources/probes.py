"""The probes. Each is a branch off a chat, and nothing of it goes back into that chat."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import polars as pl

from driftbench_assets.engine.partitions import Axis, Partition
from driftbench_assets.engine.step import REPLY_CHECKS, ModelCalls, PlannedCall, Result, Step, Work
from driftbench_assets.engine.workspace import Workspace
from driftbench_assets.experiments.erosion import tables as t
from driftbench_assets.experiments.erosion.cells import ErosionCell, Part, erosion_cells
from driftbench_assets.experiments.erosion.inputs import chat_design
from driftbench_assets.experiments.erosion.model import Subject, next_turn
from driftbench_assets.experiments.erosion.settings import erosion_of
from driftbench_assets.experiments.erosion.sources.arms import Arm, SentBack, sent_back, user_message
from driftbench_assets.experiments.erosion.sources.chat_rows import message_values, messages_in
from driftbench_assets.experiments.erosion.sources.held_chats import (
    ChatDesign,
    ExpectedChat,
    all_of,
    expected_chat,
    recorded_preflight,
    with_unopened_reasoning,
)
from driftbench_assets.experiments.erosion.sources.history import (
    SUMMARY_CHECK,
    summary_gates,
    summary_rows,
)
from driftbench_assets.experiments.erosion.sources.replays.cells import ReplayCell, probed_cells
from driftbench_assets.experiments.erosion.sources.replays.probes import ProbedChats
from driftbench_assets.experiments.erosion.sources.source import (
    Branch,
    Source,
    Subjects,
    exchanged,
)
from driftbench_assets.experiments.erosion.sources.tables import (
    EROSION_PROBE_JUDGMENTS,
    EROSION_PROBE_MESSAGES,
    EROSION_PROBE_SUMMARIES,
    EROSION_PROBE_TOOL_CALLS,
    EROSION_PROBES,
)
from driftbench_assets.experiments.erosion.sources.turns import stored_chats
from driftbench_assets.experiments.erosion.sources.users import Recorded
from driftbench_assets.llm import reply_checks
from driftbench_assets.llm.replay import Asker, Replay
from driftbench_assets.llm.types import Call, Message, Reply, Request
from driftbench_assets.study.settings import StudySettings

FLOOR = "floor"
"""The arm of the probes asked with no context. It has no chats."""


def held_probe_cells(study: StudySettings) -> list[ErosionCell]:
    cells = [cell for cell in erosion_cells(study) if not cell.recorded]
    largest = {cell.cohort: cell for cell in sorted(cells, key=lambda cell: cell.sessions)}
    # An application's own context cannot be taken away.
    applications = {name for name, model in study.models.items() if model.is_application}
    cohorts = dict.fromkeys(cell.cohort for cell in cells if cell.model not in applications)
    return [
        *cells,
        *(replace(largest[cohort], arm=FLOOR, confirmatory=False, summariser=None) for cohort in cohorts),
    ]


def probe_cells(study: StudySettings) -> list[ErosionCell]:
    replayed = probed_cells(study)
    with_floor = (cell for cell in replayed if not study.models[cell.replay.model].is_application)
    floors = (replace(cell, arm=FLOOR, summariser=None) for cell in with_floor)
    return [*held_probe_cells(study), *replayed, *floors]


BY_PROBE_CELL = Axis(probe_cells, "cell")


Trunk = tuple[Sequence[str], Sequence[SentBack]]
"""A chat's prompts as sent, and its replies."""


def turns_since_reminder(arm: Arm, depth: int, sent: Request) -> int | None:
    if arm.history:
        texts, turns = [text for text in (arm.reminder, arm.opening) if text], -1
        for message in reversed((Message("system", sent.system or ""), *sent.messages)):
            turns += message.role == "user"
            is_reminder = message.role == "user" or (message.role == "system" and arm.reminds_as_system)
            if is_reminder and any(text in message.content for text in texts):
                return turns
        return None
    if not (arm.opens_with_context or arm.reminder or arm.opening) or (depth and not arm.keeps_history):
        return None
    every = arm.repeats_context_every
    if depth == 0 or every == 1:
        return 0
    return (depth - 1) % every + 1 if every else depth


def _true_requests(
    chats: ChatDesign, trunks: Mapping[int, Trunk]
) -> Iterator[tuple[int, int, str, str, Request]]:
    """With each one's session, depth, probe and prompt."""
    materials = chats.materials
    for session in chats.sessions:
        prompts, replies = trunks.get(session, ((), ()))
        for depth in [0] if chats.cell.arm == FLOOR else chats.erosion.probe_depths:
            for probe in chats.erosion.probes if depth <= len(replies) else ():
                prompt = user_message(
                    chats.arm, depth + 1, probe.ask, materials.context, materials.filler, is_probe=True
                )
                request = chats.request([*prompts[:depth], prompt], replies[:depth], is_probe=True)
                yield session, depth, probe.name, prompt, request


def branches(chats: ChatDesign, trunks: Mapping[int, Trunk], recorded: Recorded) -> list[Branch]:
    """Depth 0 and the floor are sampled anew for each session: one shared reply would fake a decay."""
    found = []
    for session, depth, probe, prompt, request in _true_requests(chats, trunks):
        sent = chats.expect(session, request, recorded)
        call = chats.call(f"session {session} depth {depth} probe {probe}", sent.request)
        found.append(Branch(session, depth, probe, call, prompt, sent))
    return found


def expected_branches(chats: ChatDesign, replay: Replay) -> list[tuple[Branch, Reply | None, ExpectedChat]]:
    """Each with its recorded reply and its chat, from the ledger alone."""
    preflight = recorded_preflight(chats, replay.recorded)
    trunks = {s: expected_chat(chats, s, preflight, replay.recorded) for s in chats.sessions}
    found = branches(
        chats, {session: (chat.prompts, chat.replies) for session, chat in trunks.items()}, replay.recorded
    )
    replies = replay.recorded_many([branch.call for branch in found])
    return [(branch, reply, trunks[branch.session]) for branch, reply in zip(found, replies, strict=True)]


def planned(chats: ChatDesign, branch: Branch, chat: ExpectedChat) -> PlannedCall:
    sent = branch.depth if chats.arm.keeps_history else 0
    unknown = chat.unknown_in(branch.sent, sent, chats.erosion.max_tokens)
    return PlannedCall(branch.call, unknown, waits_for=max(sent - len(chat.held), 0))


async def ask_branches(found: Sequence[Branch], asker: Asker, one_first: bool) -> list[Reply]:
    """With `one_first`, a depth's first probe ends before the others go, so that they find it cached.

    The local engine shares a prefix between the calls that it holds at once, and so wants them together.
    """
    if not one_first:
        return await asker.ask_many(branch.call for branch in found)
    groups: dict[tuple[int, int], list[Call]] = {}
    for branch in found:
        groups.setdefault((branch.session, branch.depth), []).append(branch.call)

    async def ask_group(calls: list[Call]) -> list[Reply]:
        return [await asker.ask(calls[0]), *await all_of(map(asker.ask, calls[1:]))]

    return [reply for group in await all_of(map(ask_group, groups.values())) for reply in group]


_GROUP = "erosion_probes"


def _trunks(work: Work, cell: ErosionCell) -> dict[int, Trunk]:
    turns = work.read(t.EROSION_TURNS).sort("turn")
    held = turns.group_by("session").agg("prompt", "reply", "call_id").iter_rows()
    if not work.workspace.study.models[cell.model].is_application:
        return {session: (prompts, replies) for session, prompts, replies, _ in held}
    # Only the ledger has the tool messages exactly as the chat's own later turns got them.
    whole = work.workspace.replay().by_id(cell.model, turns["call_id"].to_list())
    return {session: (prompts, [sent_back(whole[each]) for each in ids]) for session, prompts, _, ids in held}


async def _held_branches(work: Work, cell: ErosionCell, asker: Asker) -> list[Branch]:
    chats, trunks = chat_design(work.workspace, cell), _trunks(work, cell)
    if cell.summariser:
        deepest = {session: request for session, _, _, _, request in _true_requests(chats, trunks)}
        await all_of(chats.ask(session, request, asker) for session, request in deepest.items())
    return branches(chats, trunks, lambda call: None)  # `chats` now remembers every summary.


async def _ask(work: Work, asker: Asker) -> list[tuple[Branch, Reply]]:
    cell = work.partition.cell_as(ErosionCell)
    if isinstance(cell, ReplayCell):
        found = await ProbedChats(work.workspace, cell).summarised(asker)
    else:
        found = await _held_branches(work, cell, asker)
    hosted = not work.workspace.study.models[cell.models[0]].is_local
    return list(zip(found, await ask_branches(found, asker, one_first=hosted), strict=True))


def _missing(workspace: Workspace, partition: Partition, replay: Replay) -> list[PlannedCall]:
    if isinstance(cell := partition.cell_as(ErosionCell), ReplayCell):
        return ProbedChats(workspace, cell).missing(replay)
    chats = chat_design(workspace, cell)
    expected = expected_branches(chats, replay)
    calls = [planned(chats, branch, chat) for branch, reply, chat in expected if not reply]
    for branch, chat in {branch.session: (branch, chat) for branch, _, chat in expected}.values():
        summaries = chat.planned_summaries([branch.sent], chats.erosion.max_tokens)
        # The chat itself asks for the earlier ones.
        calls += (call for summary, call in summaries.items() if summary.turn == len(chat.prompts))
    return calls


@Step(
    group=_GROUP,
    version=5,
    axis=BY_PROBE_CELL,
    tables=(EROSION_PROBES, EROSION_PROBE_MESSAGES, EROSION_PROBE_TOOL_CALLS, EROSION_PROBE_SUMMARIES),
    checks=(SUMMARY_CHECK, *REPLY_CHECKS),
    needs=("erosion_turns",),
    makes=(Part.PROBES, Part.REPLAYED_CHATS),
    calls=ModelCalls(
        "probes",
        _ask,
        _missing,
        "Lower `depths` or `max_tokens`",
        model=lambda workspace, partition: partition.cells[0].models[0],
        activity="asking the probes",
        needs_stateless=True,
    ),
    kinds=("llm", "parquet"),
)
def erosion_probes(work: Work) -> Result:
    """The probes, asked on branches of one cell's chats. Calls the model for each that the ledger lacks."""
    cell, answered = work.partition.cell_as(ErosionCell), work.replay(_ask)
    erosion, replies = erosion_of(work.workspace.study), [reply for _, reply in answered]
    probed = ProbedChats(work.workspace, cell) if isinstance(cell, ReplayCell) else None
    arm = probed.arm if probed else chat_design(work.workspace, cell).arm
    reasoned = [reply for reply in replies if reply.reasoning][:20]
    asks = {probe.name: probe.ask for probe in erosion.probes}
    rows, messages, calls = (list[tuple[object, ...]]() for _ in range(3))
    for branch, recorded in answered:
        reply = with_unopened_reasoning(recorded, reasoned)
        key = (cell.model, cell.temperature, cell.arm, branch.session, branch.depth, branch.probe)
        since = turns_since_reminder(arm, branch.depth, branch.call.request)
        usage = reply.call_id, reply.input_tokens, reply.output_tokens, reply.called_at.replace(tzinfo=None)
        rows.append((*key, branch.prompt, reply.text, reply.status, since, *usage))
        turn = next_turn(None, exchanged(asks[branch.probe], reply), "")
        messages.extend([(*key, n, *message_values(each)) for n, each in enumerate(turn.span, 1)])
        calls.extend([(*key, *call) for call in turn.tool_calls])
    tables = zip(work.step.tables, (rows, messages, calls), strict=False)
    frames = {table.name: pl.DataFrame(own, table.schema, orient="row") for table, own in tables}
    lengths = dict(work.read(t.EROSION_TURNS, "session").group_by("session").len().iter_rows())
    deepest = {branch.session: branch.sent.summaries for branch, _ in answered}
    own = ((s, each) for s in deepest for each in deepest[s] if probed or each.turn == lengths[s])
    summaries = frames[EROSION_PROBE_SUMMARIES.name] = summary_rows(EROSION_PROBE_SUMMARIES, cell, own)
    gates = [*summary_gates(summaries), *reply_checks.reply_gates(replies, erosion.max_tokens)]
    gates += probed.history_gates(answered) if probed else []
    return Result(frames, gates)


def _label(cell: ErosionCell, session: int, probe: str) -> str:
    return f"the probe `{probe}` in session {session} ({cell.model}, {cell.arm})"


def _stored_probes(work: Work) -> Subjects:
    """Each reply is the next turn of its chat, at its depth."""
    cell, key = work.partition.cell_as(ErosionCell), ("session", "depth", "probe")
    probed = ProbedChats(work.workspace, cell) if isinstance(cell, ReplayCell) else None
    chats, spans = stored_chats(work.tables, cell), defaultdict[tuple[int, int, str], list[Message]](list)
    messages = work.read(EROSION_PROBE_MESSAGES).sort("position")
    for place, message in zip(messages.select(key).iter_rows(), messages_in(messages), strict=True):
        spans[place].append(message)
    rows, items = work.read(EROSION_PROBES).sort(key), []
    for session, depth, probe, status in rows.select(*key, "status").iter_rows():
        if probed:
            items.append(probed.subject(session, depth, probe, spans[session, depth, probe], status))
            continue
        previous = chats[session].turns[depth - 1] if depth else None
        turn = next_turn(previous, spans[session, depth, probe], _label(cell, session, probe))
        items.append(Subject(turn, status, probe))
    keys = rows.select("model", "temperature", "arm", *key, turn="depth", source=pl.lit("probes"))
    return Subjects(keys, items)


def _expected_probes(workspace: Workspace, partition: Partition, ledger: Replay) -> list[Subject]:
    if isinstance(cell := partition.cell_as(ErosionCell), ReplayCell):
        return ProbedChats(workspace, cell).expected_subjects(ledger)
    chats, subjects = chat_design(workspace, cell), []
    asks = {probe.name: probe.ask for probe in chats.erosion.probes}
    for branch, reply, _ in expected_branches(chats, ledger):
        span = exchanged(asks[branch.probe], reply, chats.is_application)
        turn = next_turn(None, span, _label(chats.cell, branch.session, branch.probe))
        subjects.append(Subject(turn, reply.status if reply else "ok", branch.probe))
    return subjects


PROBES = Source(
    name="probes",
    group=_GROUP,
    axis=BY_PROBE_CELL,
    needs=("erosion_turns", "erosion_probes"),
    read=_stored_probes,
    expect=_expected_probes,
    scores=t.EROSION_SCORES,
    judgments=EROSION_PROBE_JUDGMENTS,
    makes=(Part.REPLAYED_CHATS,),
    judged_with_history=False,  # So the judge cannot tell the depth, nor err more at a greater one.
)
