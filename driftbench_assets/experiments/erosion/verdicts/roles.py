"""What the lock planned of a cohort's scores, and the role that it gives each verdict."""

from collections.abc import Sequence
from dataclasses import dataclass

import polars as pl

from driftbench_assets.engine.shaping import Basis, amends
from driftbench_assets.experiments.erosion.cells import ErosionCell, Part
from driftbench_assets.experiments.erosion.shaping import SCORE_FAMILY, SETTINGS
from driftbench_assets.experiments.erosion.verdicts.scores import PRIMARY, PlannedFamily, ScoreSpec
from driftbench_assets.experiments.erosion.verdicts.verdict import Verdict
from driftbench_assets.preregistration.lock_file import Lock
from driftbench_assets.preregistration.roles import Role, first_call, role_of


def _named(lock: Lock, prefix: str) -> list[str]:
    return [item.removeprefix(prefix) for item in lock.plan.items if item.startswith(prefix)]


def _cell_item(cell: ErosionCell, arm: str) -> str:
    """The lock's item for another arm of the cell's cohort."""
    return cell.lock_item.removesuffix(cell.arm) + arm


def locked_probes(lock: Lock | None) -> list[str]:
    return _named(lock, "erosion.probes.") if lock else []


def _probe_scores(lock: Lock) -> list[str]:
    """The probes' own conditions, and the primary margin."""
    items = lock.plan.items
    probes = {name: items[f"erosion.probes.{name}"] for name in locked_probes(lock)}
    conditions = [name for name, probe in probes.items() if isinstance(probe, dict) and probe["condition"]]
    primary = items.get("erosion.primary_embedder")
    return [*conditions, *([f"margin:{primary}"] if primary else [])]


def locked_plan(lock: Lock | None, cells: Sequence[ErosionCell], source: str) -> PlannedFamily | None:
    """None where the lock planned no score or no arm here, so that all are treated alike."""
    if lock is None or (source == "probes" and not locked_probes(lock)):
        return None
    scores = _named(lock, "erosion.rules.") + _named(lock, "erosion.scorers.")
    scores += _probe_scores(lock) if source == "probes" else []
    arms = [cells[0].arm] if cells[0].recorded else sorted(_named(lock, _cell_item(cells[0], "")))
    return PlannedFamily(scores, arms) if scores and arms else None


@dataclass(frozen=True)
class Roles:
    lock: Lock | None
    cells: Sequence[ErosionCell]
    turns: pl.DataFrame
    """With arm and called_at."""
    judge: str | None

    def of(self, verdict: Verdict, score: ScoreSpec) -> Role:
        plan = locked_plan(self.lock, self.cells, verdict.source)
        locked = self.lock is not None and SCORE_FAMILY in self.lock.plan.items
        primary = plan.primary if plan and locked and verdict.family == PRIMARY else []
        # Holm's adjustment ties each member of the family to all of its arms.
        tied = {arm for question in primary for arm in question.arms}
        cells = [cell for cell in self.cells if cell.arm in (verdict.arm, verdict.reference, *tied)]
        basis = self._basis(cells, score, on_probes=verdict.source == "probes")
        # So dropping one of them amends it, although that is none of today's cells.
        tied_items = {_cell_item(cells[0], arm) for arm in tied}

        def bears(item: str) -> bool:
            return item in tied_items or amends(SETTINGS, basis, item)

        earliest = first_call(self.turns.filter(pl.col("arm").is_in([cell.arm for cell in cells])))
        in_family = bool(primary) and verdict.verdict != "not_applicable"
        return role_of(self.lock, cells, earliest, in_family=in_family, amends=bears)

    def _basis(self, cells: Sequence[ErosionCell], score: ScoreSpec, on_probes: bool) -> Basis:
        parts = [Part.CHATS, Part.RULES, Part.SCORERS, Part.VERDICTS]
        models = [name for cell in cells for name in cell.models]
        if on_probes:
            parts += [Part.PROBES, Part.PROBE_CONDITIONS, Part.JUDGED_PROBE_CONDITIONS]
        if score.judged:
            parts += [Part.JUDGMENTS, Part.LABELS]
            models += filter(None, [self.judge])
        if score.is_rule:
            parts.append(Part.RULE_VERDICTS)
        elif score.needs_context:
            parts += [Part.CORPORA, Part.MARGINS, Part.MARGIN_VERDICTS]
        only = {
            "models": models,
            "embedders": [score.name.removeprefix("margin:")],
            "erosion.rules": [score.name],
            "erosion.scorers": [score.name],
            "erosion.probes": [*locked_probes(self.lock), score.name],
        }
        return Basis(parts, cells, only)
