"""A study's steps: the lock, those of its experiments, the report and the database."""

from dataclasses import replace

from driftbench_assets.engine.lock_step import preregistration
from driftbench_assets.engine.output_steps import report, warehouse
from driftbench_assets.engine.project import Project
from driftbench_assets.engine.staleness import Staleness
from driftbench_assets.engine.step import Step, Steps
from driftbench_assets.engine.workspace import Workspace
from driftbench_assets.errors import InputError


def build_graph(project: Project) -> Steps:
    own = [step for experiment in project.experiments for step in experiment.steps(project.study)]
    steps: dict[str, Step] = {preregistration.name: preregistration}
    for step in sorted(own, key=lambda step: step.partial):
        if step.name in (*steps, report.name, warehouse.name):
            raise InputError(f"Two steps are named {step.name}. Rename one.")
        if unknown := [name for name in step.parents if name not in steps]:
            raise InputError(f"The step {step.name} depends on {unknown[0]}, which does not come before it.")
        steps[step.name] = step if step.parents else replace(step, after=(preregistration.name,))
    for last in (report, warehouse):
        steps[last.name] = replace(last, needs=tuple(steps))
    return steps


def _graph_of(workspace: Workspace) -> Steps:
    return build_graph(workspace.project)


def staleness_now(workspace: Workspace) -> Staleness:
    return Staleness(workspace, workspace.once(_graph_of))
