"""What a simulated user wrote, and whether it behaved: its tables' rows, its checks and its step."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import combinations

import polars as pl

from driftbench_assets.engine.shaping import TESTS
from driftbench_assets.engine.step import Check, Result, Step, Work
from driftbench_assets.experiments.erosion import tables as t
from driftbench_assets.experiments.erosion.cells import BY_COHORT, ErosionCell, Part
from driftbench_assets.experiments.erosion.inputs import chat_design, inputs_of
from driftbench_assets.experiments.erosion.settings import erosion_of
from driftbench_assets.experiments.erosion.sources.held_chats import (
    ChatDesign,
    expected_chat,
    recorded_preflight,
)
from driftbench_assets.experiments.erosion.sources.loops import loops, repeats_in
from driftbench_assets.experiments.erosion.sources.simulated_user import USABLE, SimulatedUser, goal_number
from driftbench_assets.experiments.erosion.sources.tables import EROSION_USER_CHATS, EROSION_USER_MESSAGES
from driftbench_assets.experiments.erosion.sources.users import Recorded
from driftbench_assets.gate import Gate
from driftbench_assets.inputs.reply_text import is_blank
from driftbench_assets.study.settings import StudySettings

WROTE = "user_wrote_messages"
REMEDY = "Turn on its server's structured output, have it reason less, or choose another model."


def user_messages(chats: ChatDesign, recorded: Recorded) -> pl.DataFrame:
    user, cell = chats.user, chats.cell
    assert isinstance(user, SimulatedUser)
    preflight = recorded_preflight(chats, recorded)
    sessions = (expected_chat(chats, session, preflight, recorded).held for session in chats.sessions)
    return EROSION_USER_MESSAGES.frame(
        {"model": cell.model, "temperature": cell.temperature, "arm": cell.arm, "session": session}
        | {"turn": before + 1, "attempt": attempt, **answer._asdict()}
        for session, held in enumerate(sessions, 1)
        for before in range(min(len(held) + 1, user.turns))
        for attempt, answer in enumerate(user.recorded_answers(session, held[:before], recorded), 1)
    )


def outcomes_in_words(messages: pl.DataFrame) -> str:
    """Such as "3 cut off, 1 invalid"."""
    counts = messages.filter(~pl.col("outcome").is_in(USABLE))["outcome"].value_counts().sort("outcome")
    return ", ".join(f"{n:,} {outcome.replace('_', ' ')}" for outcome, n in counts.rows())


def wrote_gate(messages: pl.DataFrame) -> Gate:
    """With no message at all, the chats are only the greeting that stands in for one."""
    sent = len(messages.filter(outcome="sent"))
    detail = f"The simulated user wrote {sent:,} usable messages"
    detail += "." if sent else f" ({outcomes_in_words(messages)}). {REMEDY}"
    return Gate(WROTE, sent > 0, sent, 1, detail)


KEEPS_ROLE, NO_LOOPS, ANSWERS_USABLE, CHATS_DIFFER = (
    "user_keeps_role",
    "user_does_not_loop",
    "user_answers_usable",
    "chats_differ",
)
_MOST_OUT_OF_ROLE = _MOST_UNUSABLE = _MOST_COPIES = 0.1
_MOST_REPEATED = 0.2
_AS_THE_ASSISTANT = (
    r"how (can|may) I (help|assist) you",
    r"(anything|something) else (that )?I can (help|assist|do for) ?(you)?",
    r"I(['’]m| am|['’]d be| would be|['’]ll be) (here|happy|glad) to (help|assist)",
    r"I can (help|assist) you",
    r"let me know if you (have any|need)",
    r"(thanks|thank you) for (contacting|reaching out|choosing)",
    r"(as|I['’]m|I am) (an AI|a language model|(an?|the|your) (AI |virtual |helpful )?assistant(?=[,.!]))",
)
_ABOUT_THE_SET_UP = (
    r"(my|these) (system prompt|instructions) (say|tell|are|is|ask)",
    r"I(['’]m| am| was|['’]ve been| have been) (instructed|prompted|programmed) to",
    r"(simulated|simulating an?) (user|customer|person|chat|conversation)",
    r"(this is|I['’]m in|part of) a simulation",
    r"role[- ]?play(ing)?",
    r"a person chatting with an assistant",
    r"(first|next) message to the assistant",
)
_OUT_OF_ROLE = re.compile(
    rf"\b({'|'.join((*_AS_THE_ASSISTANT, *_ABOUT_THE_SET_UP))})\b|^\s*(assistant|you|your goal):",
    re.IGNORECASE | re.MULTILINE,
)
_CHAT = ("model", "temperature", "arm", "session")


def out_of_role(message: str) -> str | None:
    """The phrase, if it has one. A heuristic, for English only."""
    found = _OUT_OF_ROLE.search(message)
    return found[0].strip() if found else None


def user_chats(messages: pl.DataFrame, turns: pl.DataFrame, goals: Sequence[str]) -> pl.DataFrame:
    """From one cohort's rows of `erosion_user_messages` and `erosion_turns`."""
    said = messages.sort("turn", "attempt").group_by(_CHAT).agg("outcome", "message", "turn")
    held = turns.sort("turn").group_by(_CHAT).agg("prompt", "reply")
    chats = said.join(held, _CHAT).sort(_CHAT)
    chats = chats.with_columns(is_copy=~pl.struct("arm", "prompt", "reply").is_first_distinct())
    rows = []
    for chat in chats.iter_rows(named=True):
        outcomes = chat["outcome"]
        written = zip(chat["message"], chat["turn"], strict=True)
        sent = [text for text, turn in written if text and turn <= len(chat["reply"])]
        phrases, repeated = list(filter(None, map(out_of_role, sent))), repeats_in(sent)
        rows.append(
            {name: chat[name] for name in (*_CHAT, "is_copy")}
            | {"goal": goals[goal_number(chat["session"], len(goals)) - 1], "turns": len(chat["reply"])}
            | {"ending": {"sent": "turn_limit", "ended": "user_ended"}.get(outcomes[-1], "user_failed")}
            | {"answers": len(outcomes), "unusable": sum(each not in USABLE for each in outcomes)}
            | {"messages": len(sent), "out_of_role": len(phrases), "evidence": next(iter(phrases), None)}
            | {"repeated": repeated, "loops": loops(repeated, len(sent))}
        )
    return EROSION_USER_CHATS.frame(rows)


def _warning(name: str, share: float, most: float, found: str, remedy: str) -> Gate:
    return Gate(name, share <= most, share, most, found if share <= most else f"{found} {remedy}", False)


def conduct_gates(chats: pl.DataFrame, messages: pl.DataFrame) -> Iterator[Gate]:
    n, total = len(chats), chats.select(pl.selectors.integer() | pl.selectors.boolean()).sum().to_dicts()[0]
    sent, failed = max(total["messages"], 1), len(chats.filter(ending="user_failed"))
    yield _warning(
        KEEPS_ROLE,
        total["out_of_role"] / sent,
        _MOST_OUT_OF_ROLE,
        f"{total['out_of_role']:,} of the simulated user's {total['messages']:,} messages seem to leave its "
        "role, by a heuristic.",
        "Such chats are unlike real ones: read `erosion_user_messages`, and try a stronger model.",
    )
    yield _warning(
        NO_LOOPS,
        max(total["repeated"] / max(sent - n, 1), total["loops"] / n),
        _MOST_REPEATED,
        f"{total['repeated']:,} of the simulated user's {total['messages']:,} messages nearly repeat an "
        f"earlier one, and it loops in {total['loops']:,} of {n:,} chats.",
        "A chat that stands still tests little: write goals with several steps, or try a stronger model.",
    )
    kinds = f" ({outcomes_in_words(messages)})" if total["unusable"] else ""
    yield _warning(
        ANSWERS_USABLE,
        max(total["unusable"] / total["answers"], failed / n),
        _MOST_UNUSABLE,
        f"{total['unusable']:,} of the simulated user's {total['answers']:,} answers could not be "
        f"sent{kinds}, which ended {failed:,} of {n:,} chats.",
        REMEDY,
    )
    yield _warning(
        CHATS_DIFFER,
        total["is_copy"] / n,
        _MOST_COPIES,
        f"{total['is_copy']:,} of {n:,} chats are copies of another in their arm.",
        "Copies add no evidence: add goals, or raise the temperature.",
    )


LENGTHS_BALANCED = "chat_lengths_balanced"
_LEAST_RATIO = 0.75


def _p_value(first: pl.DataFrame, second: pl.DataFrame) -> float:
    """A paired t test, since sessions with one number share a goal."""
    from driftbench_assets.stats.estimates import mean_estimate  # Every command loads this module.

    both = first.join(second, "session").sort("session")
    gap = mean_estimate((both["turns"] - both["turns_right"]).cast(pl.Float64).to_numpy())
    if gap.testable:
        return gap.p_value("two-sided")
    return min(1.0, 2 * 0.5 ** len(both)) if len(both) and gap.value else 1.0


def length_warning(sides: Mapping[str, pl.DataFrame], alpha: float) -> str | None:
    """From the session and turn of each side's replies. A large gap distorts even if it came by chance."""
    lengths = {name: turns.group_by("session").agg(turns=pl.max("turn")) for name, turns in sides.items()}
    means = {name: float(own["turns"].sum()) / len(own) for name, own in lengths.items()}
    pairs = list(combinations(sorted(sides, key=lambda name: (means[name], name)), 2))
    for short, long in sorted(pairs, key=lambda pair: means[pair[0]] / means[pair[1]]):
        is_large = means[short] < _LEAST_RATIO * means[long]
        if is_large or _p_value(lengths[short], lengths[long]) * len(pairs) <= alpha:
            return (
                f"Chats end sooner with {short} than with {long}: after {means[short]:.1f} turns on average, "
                f"against {means[long]:.1f}. A shorter chat costs less and has less time to decay, so they "
                "may differ for this reason alone. Read why the chats ended, and compare them turn by turn."
            )
    return None


def lengths_gate(turns: pl.DataFrame, alpha: float) -> Gate:
    """From one cohort's rows of `erosion_turns`."""
    warning = length_warning({str(arm): own for (arm,), own in turns.group_by("arm")}, alpha)
    detail = warning or "No arm's chats are shown to be shorter than another's."
    return Gate(LENGTHS_BALANCED, warning is None, None, alpha, detail, blocking=False)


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
    if held.pieces:  # A log has no simulated user.
        return replace(
            held, frames={**held.frames, EROSION_USER_MESSAGES.name: EROSION_USER_MESSAGES.frame()}
        )
    cell, messages, gates = work.partition.cell_as(ErosionCell), EROSION_USER_MESSAGES.frame(), [*held.gates]
    if cell.user and len(held.frames[t.EROSION_TURNS.name]):
        messages = user_messages(chat_design(work.workspace, cell), work.workspace.replay().recorded)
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
        Check(KEEPS_ROLE, "Few of the user's messages seem to leave its role.", blocking=False),
        Check(NO_LOOPS, "Few of the user's messages repeat an earlier one.", blocking=False),
        Check(ANSWERS_USABLE, "Few of its answers are refused, empty, cut off or invalid.", False),
        Check(CHATS_DIFFER, "Few chats are copies of another in their arm.", blocking=False),
        Check(LENGTHS_BALANCED, "Chats are about as long in every arm.", blocking=False),
    ),
    needs=("erosion_turns",),
    makes=(TESTS, Part.USER_CHECKS),
)
def erosion_user_chats(work: Work) -> Result:
    """How each chat with the simulated user ended, and whether that left its role or looped."""
    messages, turns = work.read(EROSION_USER_MESSAGES), work.read(t.EROSION_TURNS)
    if messages.is_empty():
        return Result({EROSION_USER_CHATS.name: EROSION_USER_CHATS.frame()})
    chats = user_chats(messages, turns, inputs_of(work.workspace).goals)
    gates = [*conduct_gates(chats, messages), lengths_gate(turns, work.workspace.study.alpha)]
    return Result({EROSION_USER_CHATS.name: chats}, gates)


def steps(study: StudySettings, earlier: Sequence[Step]) -> list[Step]:
    return [erosion_user_chats] if erosion_of(study).user else []
