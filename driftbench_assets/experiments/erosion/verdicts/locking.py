"""What a lock holds of the family of confirmatory scores."""

from driftbench_assets.engine.workspace import Workspace
from driftbench_assets.experiments.erosion.settings import erosion_of
from driftbench_assets.preregistration.lock_file import Items, read_lock
from driftbench_assets.study.settings import StudySettings

SCORE_FAMILY = "erosion.score_family"


def locked_items(workspace: Workspace) -> Items:
    """The item names no score: the plan's other items do, so that adding a rule does not amend it."""
    if lock := read_lock(workspace.project.lock_file):
        return {name: value for name, value in lock.items.items() if name == SCORE_FAMILY}
    erosion = erosion_of(workspace.study)
    if not (erosion.rules or erosion.scorers):
        return {}
    return {
        SCORE_FAMILY: {
            "scores": "every rule and scorer in this plan",
            "questions": ["decay:control", "level:treatment:control", "flattening:treatment:control"],
            "without control": "the decay of each arm but no_context and amnesiac_control",
        }
    }


def hypotheses(study: StudySettings) -> list[str]:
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
