"""The erosion experiment's cells, the axes of its assets, and the parts of its work."""

from dataclasses import dataclass
from enum import StrEnum, auto

from driftbench_assets.engine.partitions import Axis
from driftbench_assets.experiments.erosion.settings import erosion_of
from driftbench_assets.study.cells import Cell
from driftbench_assets.study.settings import StudySettings

CONTROL, TREATMENT = "control", "treatment"
NO_CONTEXT = "no_context"
DIAGNOSTIC_ARMS = (NO_CONTEXT, "amnesiac_control")
"""They test the instrument, by withholding the context. Nobody deploys them."""


class Part(StrEnum):
    """The parts of the work, which steps make and settings shape. `shaping.py` says which shapes which."""

    CHATS = auto()
    USER_CHECKS = auto()
    PROBES = auto()
    REPLAYED_CHATS = auto()
    REPLAYS = auto()
    RULES = auto()
    SCORERS = auto()
    JUDGMENTS = auto()
    PROBE_CONDITIONS = auto()
    JUDGED_PROBE_CONDITIONS = auto()
    LABELS = auto()
    CORPORA = auto()
    CORPUS_GATES = auto()
    MARGINS = auto()
    ECHO = auto()
    MARGIN_ANALYSES = auto()
    MAP = auto()
    VERDICTS = auto()
    RULE_VERDICTS = auto()
    MARGIN_VERDICTS = auto()
    FIXES = auto()
    REPLAY_RESULTS = auto()
    WATCHING = auto()


@dataclass(frozen=True)
class ErosionCell(Cell):
    """One arm of one model at one temperature, or one set of recorded chats."""

    experiment = "erosion"
    model: str
    temperature: float | None
    arm: str
    sessions: int = 0
    confirmatory: bool = False
    user: str | None = None
    """The model that plays the user, where no script does."""
    summariser: str | None = None
    """The model that summarises the history, where the arm has one do so."""

    @property
    def condition(self) -> str:
        return self.arm

    @property
    def models(self) -> tuple[str, ...]:
        return (self.model, *filter(None, (self.user, self.summariser)))

    @property
    def data_item(self) -> str | None:
        return f"erosion.transcripts.{self.model}" if self.recorded else None

    @property
    def counterpart(self) -> str | None:
        return None if self.arm in DIAGNOSTIC_ARMS else self.arm

    @property
    def is_arm(self) -> bool:
        return not self.recorded

    @property
    def units(self) -> str:
        return "chats a side" if self.recorded else "sessions per model"


def erosion_cells(study: StudySettings) -> list[ErosionCell]:
    erosion = erosion_of(study)
    user = erosion.user.model if erosion.user else None
    scripted = [
        ErosionCell(
            run.model,
            float(run.temperature),
            arm,
            run.sessions,
            run.confirmatory,
            user,
            erosion.summariser(arm, run.model),
        )
        for run in erosion.runs
        for arm in run.arms
    ]
    return scripted + [ErosionCell(chats.name, None, "observed") for chats in erosion.transcripts]


def deployable_cells(study: StudySettings) -> list[ErosionCell]:
    return [cell for cell in erosion_cells(study) if cell.is_arm and cell.arm not in DIAGNOSTIC_ARMS]


def todays_cell(study: StudySettings) -> ErosionCell:
    """What is taken to be in use: the first `control`, or else the first arm of the first run."""
    return min(deployable_cells(study), key=lambda cell: cell.arm != CONTROL)


BY_CELL = Axis(erosion_cells, "cell")
BY_COHORT = Axis(erosion_cells, "cohort")
BY_CELL_AND_EMBEDDER = Axis(erosion_cells, "cell", by_embedder=True)
BY_COHORT_AND_EMBEDDER = Axis(erosion_cells, "cohort", by_embedder=True)
