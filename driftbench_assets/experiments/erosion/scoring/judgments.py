"""The form of the judge's answer, and what is made of a reply. An invalid one is never asked for again."""

import json
from collections.abc import Sequence
from typing import NamedTuple

from driftbench_assets.engine.step import Check
from driftbench_assets.experiments.erosion.scoring.judge_prompt import Window
from driftbench_assets.experiments.erosion.scoring.scorer import Score
from driftbench_assets.gate import Gate
from driftbench_assets.llm.types import Json, Reply
from driftbench_assets.study.settings import Model

VALUES = {"kept": 1.0, "broken": 0.0, "not_applicable": None}
MOST_FAILED = 0.02
MOST_MISQUOTED = 0.2
_LONGEST_QUOTATION = 100
_INCOMPLETE = {
    "cut_off": "The reply was cut off. If the judge reasons first, say so with its `reasoning_effort`, "
    "which gives it more room.",
    "refused": "The provider refused to answer.",
    "empty": "The reply is empty.",
}
_INVALID = "The reply is not JSON with an `answer` and a `quotation`. Turn on the server's structured output."
_STRAIGHT_QUOTES = str.maketrans("‘’“”", "''\"\"")


JUDGMENT_CHECKS = (
    Check("judgments_valid", "Few of the judge's replies are refused, cut off or invalid.", False),
    Check("quotations_found", "Most of the judge's quotations are in the messages that it saw.", False),
)


class Judgment(NamedTuple):
    """The values of a row of `erosion_judgments`."""

    answer: str | None
    quotation: str | None
    quotation_found: bool | None
    error: str | None
    call_id: str

    @property
    def score(self) -> Score:
        """Words that are not in the chat are no evidence."""
        return Score(VALUES.get(self.answer or ""), self.quotation if self.quotation_found else None)


def answer_schema(model: Model) -> Json:
    """A small model would quote until it is cut off, and not every hosted one accepts a limit."""
    limit = {"maxLength": _LONGEST_QUOTATION} if model.provider in ("local", "ollama") else {}
    return {
        "type": "object",
        "properties": {
            "quotation": {"type": "string", **limit},
            "answer": {"type": "string", "enum": list(VALUES)},
        },
        "required": ["quotation", "answer"],
        "additionalProperties": False,
    }


def read_judgment(reply: Reply, window: Window) -> Judgment:
    if reply.status != "ok":
        return Judgment(None, None, None, _INCOMPLETE[reply.status], reply.call_id)
    try:
        fields = json.loads(reply.text)
        # Anthropic may change the capitals of an enum's value, and JSON can spell half a surrogate pair.
        answer = fields["answer"].lower()
        quotation = fields["quotation"].encode(errors="replace").decode().strip()
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        return Judgment(None, None, None, _INVALID, reply.call_id)
    if answer not in VALUES:
        return Judgment(None, None, None, f"The answer is none of {', '.join(VALUES)}.", reply.call_id)
    found = _occurs(quotation, window) if quotation else None
    return Judgment(answer, quotation or None, found, None, reply.call_id)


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
