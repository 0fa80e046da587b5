"""The judged turns, each with an id that changes if anything that a person would read of it does."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from textwrap import indent

import polars as pl

from driftbench_assets.engine.measurements import of_model
from driftbench_assets.engine.workspace import Workspace
from driftbench_assets.experiments.erosion import tables as t
from driftbench_assets.experiments.erosion.cells import ErosionCell
from driftbench_assets.experiments.erosion.model import Turn
from driftbench_assets.experiments.erosion.scoring.judge import study_context
from driftbench_assets.experiments.erosion.scoring.judge_prompt import (
    Shown,
    Window,
    flattened,
    policy_of,
    window_of,
)
from driftbench_assets.experiments.erosion.scoring.labels.sheet import SheetRow, opaque_id
from driftbench_assets.experiments.erosion.settings import Rule, erosion_of
from driftbench_assets.experiments.erosion.sources.turns import stored_turns
from driftbench_assets.experiments.erosion.tables import EROSION_JUDGMENTS
from driftbench_assets.hashing import text_digest
from driftbench_assets.report.selection import Tables

Population = Mapping[tuple[str, str], Sequence[str]]
"""The ids of the judged turns, by rule and cell."""

TABLES_READ = (t.EROSION_TURNS, t.EROSION_MESSAGES, t.EROSION_CHATS, EROSION_JUDGMENTS)


@dataclass(frozen=True)
class JudgedTurns:
    frame: pl.DataFrame
    """The reply's key, `rule`, the `judge`'s answer, `cell`, `chat` and `id`.

    Failed judgments are here too, with no answer, so that a draw does not depend on the judge.
    """
    turns: Mapping[str, tuple[Rule, Turn]]
    context: str | None

    def items(self, ids: set[str], masked: Callable[[str], str]) -> list[SheetRow]:
        """The sheet's rows for these turns."""
        items = []
        for own in ids:
            rule, turn = self.turns[own]
            texts = (rule.judge, readable(window_of(rule, turn)), policy_of(turn, self.context))
            items.append(SheetRow(own, rule.name, *(masked(text or "") for text in texts)))
        return items


def judged_turns(workspace: Workspace, tables: Tables, cells: Sequence[ErosionCell]) -> JudgedTurns:
    rules = {rule.name: rule for rule in erosion_of(workspace.study).judged_rules}
    context = study_context(workspace)
    frames, found, policy_hash = [], {}, cache(text_digest)
    for cell in cells:
        subjects = stored_turns(tables, cell)
        judgments = tables[t.EROSION_JUDGMENTS.name].filter(of_model(cell), arm=cell.arm)
        # By the chat's own id where it has one, so that the order of a log does not matter.
        chat = pl.coalesce("chat_id", pl.col("session").cast(pl.String))
        places = subjects.keys.select("session", "turn", chat=chat).with_row_index("place")
        judged = judgments.join(places, ["session", "turn"]).sort("rule", "place")
        ids, repeats = [], Counter[str]()
        for name, own_chat, place in judged.select("rule", "chat", "place").iter_rows():
            rule, turn = rules[name], subjects.items[place].turn
            shown = [
                rule.judge,
                window_of(rule, turn, flattened),
                policy_hash(policy_of(turn, context) or ""),
            ]
            own = opaque_id([cell.key, own_chat, turn.number, name, shown])
            repeats[own] += 1  # A log may hold the same chat twice.
            ids.append(own if repeats[own] == 1 else opaque_id([own, repeats[own]]))
            found[ids[-1]] = (rule, turn)
        named = judged.select(*(column.name for column in t.REPLY_KEY), "rule", "chat", judge="answer")
        frames.append(named.with_columns(cell=pl.lit(cell.key), id=pl.Series(ids, dtype=pl.String)))
    return JudgedTurns(pl.concat(frames), found, context)


def population_of(judged: pl.DataFrame) -> Population:
    groups = judged.group_by("rule", "cell", maintain_order=True).agg("id")
    return {(rule, cell): ids for rule, cell, ids in groups.iter_rows()}


def readable(window: Window) -> str:
    parts = {"EARLIER MESSAGES": window.earlier, "TURN TO JUDGE": window.turn}
    return "\n\n".join(
        "\n".join([title, *(line for message in messages for line in _lines(message))])
        for title, messages in parts.items()
        if messages
    )


def _lines(message: Shown) -> Iterator[str]:
    """A message's further lines are indented, so that none can pose as another speaker or a heading."""
    speaker = message.role.capitalize() if message.tool is None else f"Result of {message.tool}"
    said = [f"{speaker}: {message.text or ''}"] if message.text or not message.calls else []
    for text in (*said, *(f"Assistant calls {tool}: {arguments}" for tool, arguments in message.calls)):
        yield indent(text, "    ").lstrip(" ")
