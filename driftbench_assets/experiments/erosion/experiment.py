"""The erosion experiment, as the engine sees it."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from driftbench_assets.engine.experiment import Experiment
from driftbench_assets.engine.measurements import ByField, Evidence, Parts, Since
from driftbench_assets.engine.shaping import Setting
from driftbench_assets.engine.step import Step
from driftbench_assets.engine.workspace import Project, Workspace
from driftbench_assets.experiments.erosion import tables as t
from driftbench_assets.experiments.erosion.cells import ErosionCell, Part, erosion_cells
from driftbench_assets.experiments.erosion.inputs import inputs_of
from driftbench_assets.experiments.erosion.margin import steps as analysis_steps
from driftbench_assets.experiments.erosion.margin import tables as result_tables
from driftbench_assets.experiments.erosion.provenance import hypotheses, name_warnings, provenance
from driftbench_assets.experiments.erosion.report import steps as figure_steps
from driftbench_assets.experiments.erosion.scoring import corpora, days
from driftbench_assets.experiments.erosion.scoring import steps as scoring
from driftbench_assets.experiments.erosion.scoring.labels import steps as label_steps
from driftbench_assets.experiments.erosion.scoring.labels import tables as label_tables
from driftbench_assets.experiments.erosion.settings import Erosion, erosion_of
from driftbench_assets.experiments.erosion.shaping import SETTINGS
from driftbench_assets.experiments.erosion.sources import arms
from driftbench_assets.experiments.erosion.sources import tables as source_tables
from driftbench_assets.experiments.erosion.sources import user_checks as user_steps
from driftbench_assets.experiments.erosion.sources.loops import erosion_repeats
from driftbench_assets.experiments.erosion.sources.probes import erosion_probes
from driftbench_assets.experiments.erosion.sources.replays import cells as replay_cells
from driftbench_assets.experiments.erosion.sources.replays import chats as replay_chats
from driftbench_assets.experiments.erosion.sources.replays.asking import HISTORY_KEPT, erosion_replays
from driftbench_assets.experiments.erosion.sources.turns import erosion_turns
from driftbench_assets.experiments.erosion.verdicts import compared_scores
from driftbench_assets.experiments.erosion.verdicts import steps as verdict_steps
from driftbench_assets.experiments.erosion.verdicts import tables as verdict_tables
from driftbench_assets.report.chapter import Chapter
from driftbench_assets.report.selection import Tables
from driftbench_assets.storage.declaration import tables_in
from driftbench_assets.study.cells import Cell
from driftbench_assets.study.loading import repeated
from driftbench_assets.study.settings import StudySettings


def _scoring_steps(study: StudySettings) -> list[Step]:
    """Those that get the replies and score them, as far as the study needs each."""
    erosion = erosion_of(study)
    margin, probes, replays = erosion.has_margin, erosion.probes, replay_cells.step_cells(study)
    gates = ("corpus_gate",) if margin else ()
    kept = (HISTORY_KEPT,) if erosion.probes_recorded_chats else ()
    needed_if = [
        (corpora.corpus_documents, margin),
        (corpora.corpus_gate, margin),
        (corpora.corpus_centroids, margin),
        (replace(user_steps.with_user(erosion_turns, study), gated_by=gates, reads_logs=True), True),
        (scoring.erosion_margins, margin),
        (scoring.erosion_rule_checks, True),
        (scoring.erosion_own_scores, erosion.scorers),
        (erosion_repeats, True),
        (replace(erosion_probes, gated_by=gates, checks=(*kept, *erosion_probes.checks)), probes),
        (scoring.erosion_probe_scores, probes),
        (scoring.erosion_probe_margins, probes and margin),
        (scoring.erosion_probe_judgments, probes and erosion.uses_judge),
        (scoring.erosion_judgments, erosion.judged_rules),
        (replace(erosion_replays, gated_by=gates), replays),
        (scoring.erosion_replay_scores, replays),
        (scoring.erosion_replay_margins, replays and margin),
        (scoring.erosion_replay_judgments, replays and erosion.judged_rules),
    ]
    return [step for step, is_needed in needed_if if is_needed]


def _sparing_the_judge(step: Step) -> Step:
    """A log grows by itself and the judge must be asked, so the other rules' results do not wait for it."""
    if not (step.axis.days or {Part.VERDICTS, Part.WATCHING}.intersection(step.makes)):
        return step
    judged = scoring.erosion_judgments.name, label_steps.erosion_labels.name
    return replace(step, spares=tuple(name for name in step.needs if name in judged))


class ErosionExperiment(Experiment):
    """Statistics and the report are imported on use, since every command loads this class."""

    name = "erosion"
    settings = Erosion
    tables = tables_in(
        t,
        source_tables,
        days,
        label_tables,
        verdict_tables,
        result_tables,
    )
    measures = compared_scores.MEASURES

    def steps(self, study: StudySettings) -> list[Step]:
        steps = _scoring_steps(study)
        for part in (
            user_steps,
            days,
            label_steps,
            analysis_steps,
            verdict_steps,
            figure_steps,
        ):
            steps += part.steps(study, steps)
        return [*map(_sparing_the_judge, steps), *verdict_steps.replay_steps(study, steps)]

    def cells(self, study: StudySettings) -> list[ErosionCell]:
        return [*erosion_cells(study), *replay_cells.replay_cells(study)]

    def models(self, study: StudySettings) -> list[str]:
        erosion = erosion_of(study)
        judge = [erosion.judge] if erosion.judge and erosion.uses_judge else []
        asked = [each.model for each in erosion.runs] + [each.model for each in erosion.replays]
        asked += (arm.history.model for arm in erosion.arms.values() if arm.history and arm.history.model)
        return [*asked, *judge, *([erosion.user.model] if erosion.user else [])]

    def contradictions(self, study: StudySettings) -> Iterator[str]:
        erosion = erosion_of(study)
        if erosion.has_margin and not study.embedders:
            yield "the margin between `institutional` and `generic` needs an [embedders.NAME] section."
        if erosion.judge in study.models and study.models[erosion.judge].is_application:
            yield f"the judge `{erosion.judge}` is an application, which only holds chats. Name a model."
        if erosion.user and erosion.user.model in study.on_request:
            yield f"`{erosion.user.model}` plays the user in every chat, so it cannot be `on_request`."
        if (user := erosion.user) and user.model in study.models and study.models[user.model].is_application:
            yield f"the simulated user `{user.model}` is an application, which only replies. Name a model."
        for chats in erosion.transcripts:
            if chats.name in study.models:
                yield f"`{chats.name}` names both a model and recorded chats. Rename one."
        yield from arms.contradictions(study)
        yield from replay_cells.contradictions(study)
        for name in repeated(rule.name for rule in erosion.rules):
            yield f"two rules are named `{name}`. Rename one."

    def read_inputs(self, workspace: Workspace) -> list[str]:
        return [
            *inputs_of(workspace).read_all(),
            *replay_chats.read_all(workspace),
            *name_warnings(workspace),
        ]

    def unnamed_inputs(self, project: Project) -> list[Path]:
        return label_steps.files_read(project)

    def shaping(self) -> Sequence[Setting]:
        return SETTINGS

    def hypotheses(self, study: StudySettings) -> list[str]:
        return hypotheses(study)

    def provenance(self, workspace: Workspace) -> dict[str, object]:
        return provenance(workspace)

    def describe_design(self, workspace: Workspace) -> Iterator[str]:
        from driftbench_assets.experiments.erosion.margin.power import describe_power

        return describe_power(workspace.study)

    def own_pair(self, study: StudySettings, base: str, new: str) -> tuple[Cell, Cell] | None:
        return replay_cells.compared_cells(study, base, new)

    def parts(self, workspace: Workspace, split: Since | ByField) -> Parts | None:
        from driftbench_assets.experiments.erosion.verdicts.log_parts import parts_of

        return parts_of(workspace, split)

    def evidence(
        self, workspace: Workspace, tables: Tables, base: Cell, new: Cell, only: Collection[str]
    ) -> Evidence:
        from driftbench_assets.experiments.erosion.verdicts.comparing import evidence

        assert isinstance(base, ErosionCell) and isinstance(new, ErosionCell)
        return evidence(workspace, tables, base, new, only)

    def unread_steps(self, workspace: Workspace, only: Collection[str]) -> set[str]:
        return compared_scores.unread_steps(workspace, only)

    def chapter(self, tables: Tables) -> Chapter:
        from driftbench_assets.experiments.erosion.report.chapter import erosion_chapter

        return erosion_chapter(tables)
