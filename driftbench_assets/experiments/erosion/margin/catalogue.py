"""The analyses, one per asset. Every command reads this, so each one's code is imported only to run it."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from importlib import import_module
from typing import Generic, TypeVar

from driftbench_assets.experiments.erosion.margin import tables as t
from driftbench_assets.experiments.erosion.margin.cohort import Cohort, Frames
from driftbench_assets.storage.declaration import Table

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
    needs_rules: bool = False
    version: int = field(kw_only=True)
    """Raise it when a change to the code changes the output, so that stored results go stale."""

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
        version=1,
    ),
    Analysis(
        "erosion_contrasts",
        "Filler (H4), amnesia (H5) and every other arm against control, treatment and the floor.",
        "contrasts",
        (t.EROSION_RESULTS, t.EROSION_VERDICTS),
        version=1,
    ),
    Analysis(
        "erosion_evidence",
        "TOST, Bayes factors, power and minimum detectable effects.",
        "evidence",
        version=1,
    ),
    Analysis(
        "erosion_mediation",
        "Arm to context residue to margin, bootstrapped over sessions.",
        "mediation",
        version=1,
    ),
    Analysis(
        "erosion_adjustment",
        "The effects adjusted for reply length (A8) and for echo.",
        "adjustment",
        version=1,
    ),
    Analysis("erosion_multiverse", "The mixed model under 16 specifications.", "multiverse", version=1),
    Analysis(
        "erosion_residue",
        "The margin of the accumulated history, and whether it predicts the reply's.",
        "residue",
        (t.EROSION_RESULTS, t.EROSION_RESIDUE_TRAJECTORIES),
        version=1,
    ),
    Analysis(
        "erosion_user_trend",
        "In recorded and simulated chats, the trend of the users' own messages' margins.",
        "user_trend",
        version=1,
    ),
    Analysis(
        "erosion_negative_control",
        "A placebo margin from halves of the generic corpus, and leave-one-out document margins.",
        "negative_control",
        (t.EROSION_RESULTS, t.EROSION_DOCUMENT_MARGINS),
        needs_vectors=True,
        version=1,
    ),
    Analysis(
        "erosion_subsample",
        "The effects over random draws of the institutional documents.",
        "subsample",
        needs_vectors=True,
        version=1,
    ),
    Analysis(
        "erosion_compliance",
        "House-rule compliance by arm and turn, and its correlation with the margin.",
        "compliance",
        (t.EROSION_RESULTS, t.EROSION_COMPLIANCE),
        needs_rules=True,
        version=1,
    ),
    Analysis(
        "erosion_reminders",
        "Margin and compliance against tokens, and the cheapest arm that is no worse than treatment.",
        "reminders",
        (t.EROSION_RESULTS, t.EROSION_REMINDERS),
        needs_rules=True,
        version=1,
    ),
)

STUDY_ANALYSES: tuple[Analysis[Sequence[Cohort]], ...] = (
    Analysis(
        "erosion_between_models",
        "The level effect per model, and between models (H6).",
        "between_models",
        version=1,
    ),
    Analysis(
        "erosion_between_temperatures",
        "Decay, the level effect and variance between temperatures (H7).",
        "between_temperatures",
        version=1,
    ),
    Analysis(
        "erosion_between_embedders", "Agreement between the embedders (A7).", "between_embedders", version=1
    ),
)
