"""The replies to probes, as scorers see them."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import polars as pl

from driftbench_assets.engine.work import Work
from driftbench_assets.experiments.erosion.chats.tool_calls import ToolCall
from driftbench_assets.experiments.erosion.inputs import scorable_chats
from driftbench_assets.experiments.erosion.probes.tables import EROSION_PROBE_TOOL_CALLS, EROSION_PROBES
from driftbench_assets.experiments.erosion.scores.scorer import Turn
from driftbench_assets.experiments.erosion.scores.scoring import CellChats
from driftbench_assets.experiments.erosion.settings import erosion_of


@dataclass(frozen=True, kw_only=True)
class ProbeChats(CellChats):
    """`replies` are rows of `erosion_probes`. Each is the next turn of its chat, at its depth."""

    trunks: CellChats
    asks: Mapping[str, str]
    with_history: bool = True

    @cached_property
    def rows(self) -> pl.DataFrame:
        ordered = (
            self.replies.rename({"depth": "turn"}).sort("session", "turn", "probe").with_row_index("row")
        )
        scorable = self._is_scorable("session", "turn", "probe")
        return ordered.with_columns(scorable=scorable, source=pl.lit("probes"))

    @cached_property
    def turns(self) -> list[Turn]:
        places = self.trunks.rows.select("session", "turn").iter_rows()
        trunk = dict(zip(places, self.trunks.every_turn, strict=True))
        rows = self.rows.filter("scorable").select("model", "arm", "session", "turn", "probe", "reply")
        calls: dict[tuple[int, int, str], list[ToolCall]] = {}
        made = self.tool_calls.sort("position").select("session", "turn", "probe", *ToolCall._fields)
        for session, depth, probe, *values in made.iter_rows():
            calls.setdefault((session, depth, probe), []).append(ToolCall(*values))
        turns = []
        for model, arm, session, depth, probe, reply in rows.iter_rows():
            chat = f"the probe `{probe}` in session {session} ({model}, {arm})"
            previous = trunk.get((session, depth)) if self.with_history else None
            own = tuple(calls.get((session, depth, probe), ()))
            turns.append(Turn(reply, self.asks[probe], depth + 1, chat, previous, own))
        return turns


def probe_chats(work: Work, probe: str | None = None) -> ProbeChats:
    """For a step that needs `erosion_turns` and `erosion_probes`: the replies to every probe, or to one."""
    replies = work.read(EROSION_PROBES)
    asks = {each.name: each.ask for each in erosion_of(work.workspace.study).probes}
    calls = work.read(EROSION_PROBE_TOOL_CALLS).rename({"depth": "turn"})
    return ProbeChats(
        replies.filter(probe=probe) if probe else replies, calls, trunks=scorable_chats(work), asks=asks
    )
