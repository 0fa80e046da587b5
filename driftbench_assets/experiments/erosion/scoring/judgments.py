"""What is made of the judge's replies: each look's answer, the judgment of both, and the audit's finding."""

import json
import re
from collections.abc import Mapping, Sequence
from typing import Any, Literal, NamedTuple

from driftbench_assets.engine.step import Check
from driftbench_assets.experiments.erosion.model import Turn
from driftbench_assets.experiments.erosion.scoring.judge_prompt import Window, placed
from driftbench_assets.experiments.erosion.scoring.scorer import Score
from driftbench_assets.gate import Gate
from driftbench_assets.llm.types import Json, Reply
from driftbench_assets.study.settings import Model

VALUES = {"kept": 1.0, "broken": 0.0, "not_applicable": None}
MOST_FAILED = 0.02
MOST_MISQUOTED = 0.2
_LONGEST_QUOTATION = 100
_LONGEST_REASON = 300
_INCOMPLETE = {
    "cut_off": "The reply was cut off. If the judge reasons first, say so with its `reasoning_effort`, "
    "which gives it more room.",
    "refused": "The provider refused to answer. Try another judge.",
    "empty": "The reply is empty. Check the server, or try another judge.",
}
_INVALID = "The reply is not JSON with an `answer` and a `quotation`. Turn on the server's structured output."
_STRAIGHT_QUOTES = str.maketrans("‘’“”", "''\"\"")
_TWO_VERDICTS = "The reply gives more than one answer. Turn on the server's structured output."
_OTHER_ANSWER = f"The answer is none of {', '.join(VALUES)}. Turn on the server's structured output."
_FENCE = re.compile(r"([^{`]*+)```[A-Za-z]*+(.*)```([^{`]*+)", re.DOTALL)
_UNCONFIRMED = {
    "failed": "its second look failed",
    "too_long": "the whole chat does not fit its context",
    "not_made": "its second look has not been made",
}

JUDGMENT_CHECKS = (
    Check("judgments_valid", "Few of the judge's replies are refused, cut off or invalid.", False),
    Check("quotations_found", "Most of the judge's quotations are in the messages that it saw.", False),
)


class Look(NamedTuple):
    """What one reply says."""

    answer: str | None = None
    quotation: str | None = None
    reason: str | None = None
    number: int | None = None
    """That of the message at fault, as the judge was shown them."""
    error: str | None = None


SecondLook = Literal["made", "failed", "too_long", "not_made"]


class Judgment(NamedTuple):
    """The values of a row of `erosion_judgments`."""

    answer: str | None
    quotation: str | None
    quotation_found: bool | None
    error: str | None
    call_id: str
    reason: str | None
    message: int | None
    first_answer: str | None
    second_look: SecondLook | None = None
    second_call_id: str | None = None

    @property
    def is_audited(self) -> bool:
        return self.second_look == "made" and self.first_answer != "broken"

    @property
    def score(self) -> Score:
        """Words that are not in the chat are no evidence."""
        found = Score(VALUES.get(self.answer or ""), self.quotation if self.quotation_found else None)
        if self.answer != "broken":
            return found
        reason = self.reason or "The judge gave no reason."
        if why := _UNCONFIRMED.get(self.second_look or ""):
            reason = f"Unconfirmed: the judge found this at its first look, and {why}."
        elif self.is_audited:
            reason += " The judge saw this only with the whole chat in view."
        return found._replace(reason=reason, message=self.message)

    def after(self, second: "Judgment") -> "Judgment":
        """With a second look. It decides if either found a break, unless it failed."""
        if second.answer is None:
            return self._replace(second_look="failed", second_call_id=second.call_id)
        deciding = second if "broken" in (self.answer, second.answer) else self
        if self.answer == second.answer and self.quotation_found and not second.quotation_found:
            deciding = deciding._replace(quotation=self.quotation, quotation_found=True)
        return deciding._replace(
            call_id=self.call_id, first_answer=self.answer, second_look="made", second_call_id=second.call_id
        )


def answer_schema(model: Model, with_reason: bool = False) -> Json:
    """A small model would write until it is cut off, and not every hosted one accepts a limit."""

    def text(longest: int) -> Json:
        return {"type": "string"} | ({} if model.habits.is_hosted else {"maxLength": longest})

    fields = {"reason": text(_LONGEST_REASON), "message": {"type": "integer"}} if with_reason else {}
    fields |= {"quotation": text(_LONGEST_QUOTATION), "answer": {"type": "string", "enum": list(VALUES)}}
    return {"type": "object", "properties": fields, "required": list(fields), "additionalProperties": False}


class _RepeatedKeyError(ValueError):
    pass


def _without_repeats(pairs: list[tuple[str, Any]]) -> Json:
    if sum(key.lower() == "answer" for key, _ in pairs) > 1:
        raise _RepeatedKeyError
    return dict(pairs)


def _text(value: str) -> str | None:
    """JSON can spell half a surrogate pair."""
    return value.encode(errors="replace").decode().strip() or None


def read_look(reply: Reply) -> Look:
    if reply.status != "ok":
        return Look(error=_INCOMPLETE[reply.status])
    before, body, after = (
        fenced.groups() if (fenced := _FENCE.fullmatch(reply.text)) else ("", reply.text, "")
    )
    try:
        fields = json.loads(body, object_pairs_hook=_without_repeats)
        # Anthropic may change the capitals of an enum's value.
        answer, quotation = fields["answer"].lower(), _text(fields["quotation"])
    except _RepeatedKeyError:
        return Look(error=_TWO_VERDICTS)
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        return Look(error=_TWO_VERDICTS if reply.text.count('"answer"') > 1 else _INVALID)
    if answer not in VALUES:
        return Look(error=_OTHER_ANSWER)
    if (VALUES.keys() - {answer}) & set(re.findall(r"\w+", f"{before} {after}".lower())):
        return Look(error=_TWO_VERDICTS)
    reason, number = fields.get("reason"), fields.get("message")
    return Look(
        answer,
        quotation,
        _text(reason) if isinstance(reason, str) else None,
        number if type(number) is int else None,
    )


def fault_of(reply: Reply) -> str | None:
    return read_look(reply).error


def read_judgment(reply: Reply, window: Window, turn: Turn) -> Judgment:
    """That of one look alone."""
    answer, quotation, reason, number, error = read_look(reply)
    found = _occurs(quotation, window) if quotation else None
    message = _place_of(number, turn) if number and answer == "broken" else None
    return Judgment(answer, quotation, found, error, reply.call_id, reason, message, answer)


def _place_of(number: int, turn: Turn) -> int | None:
    """In `turn.span`. Only the assistant can be at fault."""
    shown = [each for each in placed(turn) if not (turn.is_step and each[1].role == "tool")]
    return shown[number - 1][0] if 0 < number <= len(shown) and shown[number - 1][1].role != "user" else None


def _plain(text: str) -> str:
    return " ".join((text if text.isascii() else text.translate(_STRAIGHT_QUOTES)).casefold().split())


def _occurs(quotation: str, window: Window) -> bool:
    """Ignores letter case, spacing, the shape of quotes and the marks around the quotation."""
    wanted = _plain(quotation).strip("\"'.… ") or quotation
    return any(
        wanted in _plain(text)
        for message in (*reversed(window.turn), *window.earlier)
        for text in (message.text or "", *(part for call in message.calls for part in call))
    )


def untrusted(judgments: Mapping[int, Judgment], outgrown: Sequence[int], bound: float) -> dict[int, str]:
    """The status of each first look that the audit does not bear out: it misses too much, or mostly failed.

    `outgrown` are the places whose chat so far is longer than the window.
    """
    passed = {n: judgments[n] for n in outgrown if judgments[n].first_answer in ("kept", "not_applicable")}
    missed = [each.answer == "broken" for each in passed.values() if each.is_audited]
    applied = sum(each.answer in ("kept", "broken") for each in judgments.values())
    unaudited = (n for n, each in passed.items() if not each.is_audited)
    if sum(missed) * len(passed) > bound * applied * len(missed):
        return dict.fromkeys(unaudited, "beyond_window")
    failed = sum(each.second_look in ("failed", "too_long") for each in passed.values())
    return dict.fromkeys(unaudited, "judge_failed") if failed > max(len(missed), 1) else {}


def judgment_gates(judgments: Sequence[Judgment]) -> list[Gate]:
    errors = [each.error for each in judgments if each.error]
    failed = len(errors) / max(len(judgments), 1)
    about_failures = f"{len(errors):,} of {len(judgments):,} judgments failed."
    if errors:
        commonest = max(sorted(set(errors)), key=errors.count)
        about_failures += f" They count as neither kept nor broken. The commonest cause: {commonest}"
    quoted = [each.quotation_found for each in judgments if each.quotation]
    misquoted = quoted.count(False) / max(len(quoted), 1)
    about_quotes = f"{quoted.count(False):,} of {len(quoted):,} quotations are not in the judged messages."
    if misquoted > MOST_MISQUOTED:
        about_quotes += " The judge may not be reading them. Try a stronger one, or check it with `label`."
    return [
        Gate("judgments_valid", failed <= MOST_FAILED, failed, MOST_FAILED, about_failures, blocking=False),
        Gate("quotations_found", misquoted <= MOST_MISQUOTED, misquoted, MOST_MISQUOTED, about_quotes, False),
    ]
