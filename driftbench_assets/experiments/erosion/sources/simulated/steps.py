"""What a simulated user adds to the steps."""

from collections.abc import Sequence
from dataclasses import replace

from driftbench_assets.engine.step import Check, Result, Step
from driftbench_assets.engine.work import Work
from driftbench_assets.experiments.erosion import tables as t
from driftbench_assets.experiments.erosion.cells import BY_COHORT, ErosionCell
from driftbench_assets.experiments.erosion.inputs import chats_of, inputs_of
from driftbench_assets.experiments.erosion.settings import erosion_of
from driftbench_assets.experiments.erosion.sources.simulated import conduct, lengths
from driftbench_assets.experiments.erosion.sources.simulated.messages import WROTE, user_messages, wrote_gate
from driftbench_assets.experiments.erosion.sources.simulated.tables import (
    EROSION_USER_CHATS,
    EROSION_USER_MESSAGES,
)
from driftbench_assets.inputs.reply_text import is_blank
from driftbench_assets.study.settings import StudySettings


def with_user(turns: Step, study: StudySettings) -> Step:
    """`erosion_turns`, which in a study with a simulated user also keeps what that wrote."""
    if not erosion_of(study).user:
        return turns
    return replace(
        turns,
        compute=lambda work: _with_messages(work, turns.compute(work)),
        tables=(*turns.tables, EROSION_USER_MESSAGES),
        checks=(*turns.checks, Check(WROTE, "The simulated user wrote a usable message.")),
    )


def _with_messages(work: Work, held: Result) -> Result:
    cell, messages, gates = work.partition.cell_as(ErosionCell), EROSION_USER_MESSAGES.frame(), [*held.gates]
    if cell.user and len(held.frames[t.EROSION_TURNS.name]):
        messages = user_messages(chats_of(work.workspace, cell), work.workspace.replay().recorded)
        gates.append(wrote_gate(messages))
    ended = messages.filter(outcome="ended").join(
        held.frames[t.EROSION_TURNS.name], ["session", "turn"], "anti"
    )
    frames = {**held.frames, EROSION_USER_MESSAGES.name: messages}
    return Result(
        frames, gates, is_unfinished=work.workspace.offline and not all(map(is_blank, ended["message"]))
    )


@Step(
    group="erosion",
    version=1,
    axis=BY_COHORT,
    tables=(EROSION_USER_CHATS,),
    checks=(
        Check(conduct.KEEPS_ROLE, "Few of the user's messages seem to leave its role.", blocking=False),
        Check(conduct.NO_LOOPS, "Few of the user's messages repeat an earlier one.", blocking=False),
        Check(conduct.ANSWERS_USABLE, "Few of its answers are refused, empty, cut off or invalid.", False),
        Check(conduct.CHATS_DIFFER, "Few chats are copies of another in their arm.", blocking=False),
        Check(lengths.CHECK, "Chats are about as long in every arm.", blocking=False),
    ),
    needs=("erosion_turns",),
    settings=lambda workspace: {"alpha": workspace.study.alpha, "the goals": inputs_of(workspace).goals},
)
def erosion_user_chats(work: Work) -> Result:
    """How each chat with the simulated user ended, and whether that left its role or looped."""
    messages, turns = work.read(EROSION_USER_MESSAGES), work.read(t.EROSION_TURNS)
    if messages.is_empty():
        return Result({EROSION_USER_CHATS.name: EROSION_USER_CHATS.frame()})
    chats = conduct.user_chats(messages, turns, inputs_of(work.workspace).goals)
    gates = [*conduct.conduct_gates(chats, messages), lengths.lengths_gate(turns, work.workspace.study.alpha)]
    return Result({EROSION_USER_CHATS.name: chats}, gates)


def steps(study: StudySettings, earlier: Sequence[Step]) -> list[Step]:
    return [erosion_user_chats] if erosion_of(study).user else []
