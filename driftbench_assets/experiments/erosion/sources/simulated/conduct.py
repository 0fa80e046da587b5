"""How the simulated user behaved in each chat, and the warnings that follow from it."""

import re
from collections.abc import Iterator, Sequence

import polars as pl

from driftbench_assets.experiments.erosion.sources.loops import loops, repeats_in
from driftbench_assets.experiments.erosion.sources.simulated.answers import USABLE
from driftbench_assets.experiments.erosion.sources.simulated.messages import REMEDY, outcomes_in_words
from driftbench_assets.experiments.erosion.sources.simulated.tables import EROSION_USER_CHATS
from driftbench_assets.experiments.erosion.sources.simulated.user import goal_number
from driftbench_assets.gate import Gate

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
