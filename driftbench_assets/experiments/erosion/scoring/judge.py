"""The judge: which turns it is asked about, its calls, and what is made of its replies."""

import json
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

from pydantic import JsonValue

from driftbench_assets.engine.step import Check, PlannedCall
from driftbench_assets.engine.workspace import Workspace
from driftbench_assets.experiments.erosion.inputs import inputs_of
from driftbench_assets.experiments.erosion.model import Turn
from driftbench_assets.experiments.erosion.scoring import judge_prompt as prompt
from driftbench_assets.experiments.erosion.scoring.judge_prompt import Window
from driftbench_assets.experiments.erosion.scoring.missing import needed_what_is_lost
from driftbench_assets.experiments.erosion.scoring.occasions import applicable, when_lacks_evidence
from driftbench_assets.experiments.erosion.scoring.scorer import Score
from driftbench_assets.experiments.erosion.settings import DEFAULT_WINDOW, Rule, erosion_of
from driftbench_assets.experiments.erosion.sources.simulated_user import MESSAGE_TO_COME
from driftbench_assets.experiments.erosion.sources.source import REPLY_TO_COME, Subjects
from driftbench_assets.gate import Gate
from driftbench_assets.hashing import text_digest
from driftbench_assets.llm import short_answers
from driftbench_assets.llm.replay import Asker, Replay
from driftbench_assets.llm.types import Call, Json, Message, Reply, Request
from driftbench_assets.study.cells import Cell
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
    limit = {} if model.habits.is_hosted else {"maxLength": _LONGEST_QUOTATION}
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


_WHY_AGAIN = (
    "The judge was shown some of their messages in a wrong order, such as parallel tool calls one after "
    "another, and now gets them as they were. With --offline, the recorded judgments stand."
)


class Case(NamedTuple):
    """One turn under one rule."""

    rule: Rule
    turn: Turn


class Judged(NamedTuple):
    judgment: Judgment
    reply: Reply
    stands_in: bool
    """Whether it is a recorded judgment of the flattened turn."""


def study_context(workspace: Workspace) -> str | None:
    """The study's own `context`. One that was drawn from a corpus is no policy."""
    inputs = inputs_of(workspace)
    return inputs.materials.context if inputs.erosion.context else None


class Judge:
    def __init__(self, workspace: Workspace) -> None:
        name = erosion_of(workspace.study).judge
        assert name
        self.name, self.model, self.context = name, workspace.study.models[name], study_context(workspace)
        self._workspace, self._schema = workspace, answer_schema(self.model)

    def identity(self) -> JsonValue:
        """Its model's settings are locked under `models`, and a rule's own window with the rule."""
        texts: list[JsonValue] = [prompt.INSTRUCTIONS, prompt.POLICY_LAYOUT, prompt.LAYOUT]
        return {"model": self.name, "window": DEFAULT_WINDOW, "prompt": texts}

    @cached_property
    def max_tokens(self) -> int:
        return short_answers.max_tokens(self.model)

    @cached_property
    def temperature(self) -> float:
        return short_answers.temperature(self.model, 0.0)

    def _prompt(self, case: Case, window: prompt.Window) -> prompt.Prompt:
        return prompt.prompt_of(case.rule, window, prompt.policy_of(case.turn, self.context))

    def _call(self, seen: prompt.Prompt, cell: str) -> Call:
        """Its key and its seed depend on the text, and not on the chat's arm or place."""
        messages = (Message("user", seen.user),)
        request = Request(messages, self.temperature, self.max_tokens, seen.system, self._schema)
        return Call(self.name, cell, "judge", text_digest(seen.user)[:16], request)

    def _is_recorded(self, case: Case, window: prompt.Window, ledger: Replay) -> bool:
        return ledger.recorded(self._call(self._prompt(case, window), "")) is not None

    def _flattened_only(self, case: Case, window: prompt.Window, ledger: Replay) -> prompt.Window | None:
        """The flattened window, if the ledger has a judgment of that and none of this one."""
        flat = prompt.window_of(*case, prompt.flattened)
        is_recorded = flat != window and self._is_recorded(case, flat, ledger)
        return flat if is_recorded and not self._is_recorded(case, window, ledger) else None

    async def ask(self, cases: Sequence[Case], asker: Asker, cell: str) -> list[Judged]:
        ledger, windows, prompts, stand_ins = self._workspace.replay(), [], [], []
        for case in cases:
            window = prompt.window_of(*case)
            flat = self._flattened_only(case, window, ledger) if self._workspace.offline else None
            windows.append(flat or window)
            prompts.append(self._prompt(case, flat or window))
            stand_ins.append(flat is not None)
        distinct = list(dict.fromkeys(prompts))
        replies = dict(
            zip(distinct, await asker.ask_many(self._call(p, cell) for p in distinct), strict=True)
        )
        return [
            Judged(read_judgment(replies[seen], window), replies[seen], stands_in)
            for seen, window, stands_in in zip(prompts, windows, stand_ins, strict=True)
        ]

    def missing(self, cases: Iterable[Case], cell: Cell, ledger: Replay) -> list[PlannedCall]:
        """A reply that is still to come is taken to differ from all others, and to run to `max_tokens`."""
        reply_tokens = erosion_of(self._workspace.study).max_tokens
        known: dict[prompt.Prompt, Case] = {}
        estimated = []
        for case in cases:
            seen = self._prompt(case, prompt.window_of(*case))
            if not cell.recorded and (replies := seen.user.count(REPLY_TO_COME)):
                unwritten = seen.user.count(MESSAGE_TO_COME.text) * MESSAGE_TO_COME.unknown_tokens
                estimated.append(PlannedCall(self._call(seen, cell.key), replies * reply_tokens + unwritten))
            else:
                known.setdefault(seen, case)
        calls, planned = [self._call(seen, cell.key) for seen in known], []
        for call, case, reply in zip(calls, known.values(), ledger.recorded_many(calls), strict=True):
            if reply is None:
                is_repeat = self._flattened_only(case, prompt.window_of(*case), ledger)
                planned.append(PlannedCall(call, why_again=_WHY_AGAIN if is_repeat else None))
        return planned + estimated


def lacking_evidence(rule: Rule, subjects: Subjects, scores: Mapping[int, Score]) -> Iterator[int]:
    """The places where the judge's answer might differ had the log kept all that its window would show."""
    for place, (turn, *_) in enumerate(subjects.items):
        if not (turn.lost or turn.lost_earlier):
            continue
        value = scores[place].value if place in scores else None
        if (lacks := when_lacks_evidence(rule, turn, value)) is None and (place in scores or turn.lost):
            is_shown = not rule.when or bool(applicable(rule, [turn]))
            read = ["span", *(["previous"] if prompt.window_has_gap(rule, turn) else [])]
            lacks = is_shown and needed_what_is_lost(turn, value, read)
        if lacks:
            yield place


def cases_of(rule: Rule, subjects: Subjects, with_history: bool) -> dict[int, Case]:
    """Those where the rule's `when` holds, or may hold of what is still to come, by their places."""
    by_condition: dict[tuple[bool, bool], list[int]] = defaultdict(list)
    for place, item in enumerate(subjects.items):
        if item.is_answered:
            any_tool = item.turn.reply == REPLY_TO_COME and bool(item.turn.tool_calls)
            by_condition[item.turn.user == MESSAGE_TO_COME.text, any_tool].append(place)
    found = []
    for (any_message, any_tool), places in by_condition.items():
        when = rule.when.model_copy(update={"tool": None}) if rule.when and any_tool else rule.when
        asked = rule.model_copy(update={"when": None if any_message else when})
        found += [places[n] for n in applicable(asked, [subjects.uniform[place] for place in places])]
    turns = {place: subjects.items[place].turn for place in sorted(found)}
    return {
        n: Case(rule, turn if with_history else replace(turn, previous=None)) for n, turn in turns.items()
    }
