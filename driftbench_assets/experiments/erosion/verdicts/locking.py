"""What a lock holds of the family of confirmatory scores."""

from pydantic import JsonValue

from driftbench_assets.engine.workspace import Workspace
from driftbench_assets.experiments.erosion.settings import erosion_of
from driftbench_assets.preregistration.lock_file import Items, read_lock
from driftbench_assets.study.settings import StudySettings

SCORE_FAMILY = "erosion.score_family"
_ON_PROBES = "the same questions, as a family of their own, for every score but a further embedder's margin"


def locked_items(workspace: Workspace) -> Items:
    """The item names no score: the plan's other items do, so that adding a rule does not amend it."""
    if lock := read_lock(workspace.project.lock_file):
        return {name: value for name, value in lock.items.items() if name == SCORE_FAMILY}
    erosion = erosion_of(workspace.study)
    if not (erosion.rules or erosion.scorers or erosion.probes):
        return {}
    family: dict[str, JsonValue] = {
        "scores": "every rule and scorer in this plan",
        "questions": ["decay:control", "level:treatment:control", "flattening:treatment:control"],
        "without control": "the decay of each arm but no_context and amnesiac_control",
    }
    if erosion.probes:
        family["on the probes"] = _ON_PROBES
    return {SCORE_FAMILY: family}


def hypotheses(study: StudySettings) -> list[str]:
    erosion = erosion_of(study)
    probes = [
        f"Probes ({', '.join(f'`{probe.name}`' for probe in erosion.probes)}): between the depths "
        f"{', '.join(map(str, erosion.probe_depths))}, each rule, scorer, probe's condition and the primary "
        "margin falls in the control arm, and ends higher and falls less under treatment. With no control, "
        "it falls in each arm. These one-sided tests are a family of their own for Holm's adjustment."
    ]
    return [*_rule_hypotheses(study), *(probes if erosion.probes else [])]


def _rule_hypotheses(study: StudySettings) -> list[str]:
    erosion = erosion_of(study)
    if not (erosion.runs and (erosion.rules or erosion.scorers)):
        return []
    names = [f"`{rule.name}`" for rule in erosion.rules]
    names += ["each of the study's own scorers"] if erosion.scorers else []
    return [
        f"Rules (decay): for {', '.join(names)}, the score falls as the chat goes on: in the control arm "
        "or, with no control, in each arm but no_context and amnesiac_control.",
        "Rules (level and flattening): where both arms run, each of those scores ends higher, and falls "
        "less, under treatment than under control.",
        f"These are one-sided tests, with Holm's adjustment over all of them within each model and "
        f"temperature, at alpha {study.alpha:g}. For a rule, a change of less than "
        f"{100 * erosion.rule_equivalence:g} percentage points counts as no effect.",
    ]
