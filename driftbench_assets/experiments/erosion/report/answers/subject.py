"""One cohort, as the answers speak of it."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

import polars as pl

from driftbench_assets.experiments.erosion.cells import DIAGNOSTIC_ARMS
from driftbench_assets.experiments.erosion.report.labels import judge_drifts
from driftbench_assets.experiments.erosion.report.selection import set_up
from driftbench_assets.report import wording as w
from driftbench_assets.report.selection import Cohort, Row, Tables, cohorts
from driftbench_assets.report.wording import role_of

QUESTION = "erosion"
LIKENESS = "Likeness to your documents"
UNSURE = "Not sure: these chats show neither a fall nor that there is none."
_MANY_LOST = 0.1
_DISPLACES = 0.01
_SCOPES = {
    "on this script": "Every chat had the same questions in the same order, so the topics may be the cause.",
    "observational": "These are logged chats, so the cause is not shown.",
    "on these goals": "A model played the user.",
}


@dataclass(frozen=True)
class Subject:
    tables: Tables
    cohort: Cohort

    @cached_property
    def turns(self) -> pl.DataFrame:
        return self.cohort.rows(self.tables["erosion_turns"])

    @cached_property
    def name(self) -> str:
        return self.cohort.name_among(cohorts(self.tables["erosion_turns"]))

    @property
    def who(self) -> str:
        """To start a sentence."""
        return f"{'The assistant in' if self.cohort.recorded else 'Model'} {w.quoted(self.name)}"

    def under(self, arm: str) -> str:
        """A clause that names the set-up, unless it is the only one and an ordinary one."""
        is_named = self.turns["arm"].n_unique() > 1 or arm in DIAGNOSTIC_ARMS
        return f"with {set_up(self.tables, arm)}, " * is_named

    def hedges(self, row: Row, score: str | None = None, judged: bool = False) -> str:
        """What limits any verdict of this cohort, besides chance."""
        lost = len(self.turns.filter(pl.col("status").is_in(["refused", "empty"]))) / max(len(self.turns), 1)
        scope = row.get("scope")
        return w.sentences(
            _SCOPES.get(scope or "", "") if falls(row) or scope == "on these goals" else "",
            self._judge(row, score) if judged and score else "",
            f"{w.percent(lost)} of replies were refused or empty, which may bias this."
            * (lost >= _MANY_LOST),
            role_of(self.tables, row.get("role")),
        )

    def _judge(self, row: Row, score: str) -> str:
        if row.get("basis") == "corrected":
            return "A model judged the replies, and people's labels corrected it."
        if judge_drifts(self.tables, self.cohort, score):
            return "This is according to the judge, a model that errs more late in a chat."
        return "This is according to the judge, a model that can be wrong."


def points(share: float, up: bool = False) -> str:
    """Without its sign. A limit is rounded `up`, so that it stays true."""
    size = math.ceil(100 * abs(share) - 1e-9) if up else round(100 * abs(share))
    return w.count(size, "percentage point")


def falls(row: Row | None) -> bool:
    """By an amount that may matter."""
    return row is not None and row.get("verdict") == "effect" and not row["within_bound"]


def holds(row: Row | None) -> bool:
    """Any fall is shown to be too small to matter, or there is a rise."""
    if row is None or falls(row):
        return False
    return row["verdict"] in ("effect", "no_effect") or bool(row.get("opposite"))


def deployable(arms: Iterable[str]) -> list[str]:
    """Without the diagnostic arms, unless there are no others."""
    names = list(arms)
    return [arm for arm in names if arm not in DIAGNOSTIC_ARMS] or names


def main_decay(decays: Sequence[Row]) -> Row:
    """The arm to speak of. With many arms one falls by chance, so it takes more to displace control."""
    tested = [row for row in decays if row["verdict"] != "not_applicable"] or decays
    arms = deployable(row["arm"] for row in tested)
    rows = [row for row in tested if row["arm"] in arms]
    control = next((row for row in rows if row["arm"] == "control"), None)
    if control and not falls(control):
        rows = [row for row in rows if falls(row) and row["p_adjusted"] < _DISPLACES] or [control]
    return min(rows, key=lambda row: (row is not control, not falls(row), holds(row), row["estimate"] or 0))


def other_falls(subject: Subject, decays: Sequence[Row], main: Row) -> str:
    arms = [row["arm"] for row in decays if falls(row) and row["arm"] not in DIAGNOSTIC_ARMS]
    if falls(main) or not arms:
        return ""
    set_ups = w.listed(set_up(subject.tables, arm) for arm in arms)
    return f"It seems to fall with {set_ups}, though among several set-ups that may be chance."


def trend(row: Row | None, is_share: bool) -> str:
    """For a decay that is not shown to matter."""
    if row is None or row["verdict"] == "not_applicable":
        return "A change over a chat could not be tested."
    if row.get("opposite"):
        return "It gets better as a chat goes on, not worse."
    if holds(row):
        bound = points(row["bound"], up=True) if is_share else f"{row['bound']:g}"
        return f"Over a chat it changes by less than {bound}."
    return "Whether it gets worse late in a chat is not settled."


def how_settled(row: Row | None, is_share: bool) -> str:
    """For a decay that is not shown to matter."""
    if row is None or row["verdict"] == "not_applicable":
        return "There is too little to test."
    if holds(row):
        return "Sure enough: the chats rule out a fall large enough to matter."
    limit = ""
    if row["ci_low"] < 0 and not (is_share and row["ci_low"] < -0.99):
        size = points(row["ci_low"], up=True) if is_share else w.number(-row["ci_low"])
        limit = f"They rule out only a fall of more than {size}."
    return w.sentences(UNSURE, limit)
