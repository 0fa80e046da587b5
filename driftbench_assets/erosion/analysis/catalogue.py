"""The analyses, one per asset. Every command reads this, so each one's code is imported only to run it."""

from collections.abc import Sequence
from dataclasses import dataclass
from importlib import import_module
from typing import Generic, TypeVar

from driftbench_assets.erosion.analysis.cohort import Cohort, Frames
from driftbench_assets.storage.declaration import Table
from driftbench_assets.storage.tables import erosion_results as t

CONFIRMATORY_FAMILY = ("control_slope", "slope_difference", "final_level")
Subject = TypeVar("Subject")


@dataclass(frozen=True)
class Analysis(Generic[Subject]):
    asset: str
    description: str
    module: str
    """The module of this package whose `run` does the work."""
    tables: tuple[Table, ...] = (t.EROSION_RESULTS,)
    needs_vectors: bool = False

    def run(self, subject: Subject) -> Frames:
        """One frame for each of `tables`, by name."""
        frames: Frames = import_module(f"{__package__}.{self.module}").run(subject)
        return frames


COHORT_ANALYSES: tuple[Analysis[Cohort], ...] = (
    Analysis(
        "erosion_results",
        "Decay, its flattening and the last-turn level, with verdicts and trajectories.",
        "primary",
        (t.EROSION_RESULTS, t.EROSION_VERDICTS, t.EROSION_TRAJECTORIES),
    ),
    Analysis(
        "erosion_contrasts",
        "Filler (H4), amnesia (H5) and every other arm against control, treatment and the floor.",
        "contrasts",
        (t.EROSION_RESULTS, t.EROSION_VERDICTS),
    ),
    Analysis("erosion_evidence", "TOST, Bayes factors, power and minimum detectable effects.", "evidence"),
)

STUDY_ANALYSES: tuple[Analysis[Sequence[Cohort]], ...] = ()
