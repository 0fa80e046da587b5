"""A study's Dagster definitions."""

import warnings

import dagster as dg

from driftbench_assets.orchestration.assets import build_asset
from driftbench_assets.orchestration.resources import PartitionIOManager, StudyResource
from driftbench_assets.study.loading import Project, open_project
from driftbench_assets.workflow.graph import build_graph
from driftbench_assets.workflow.workspace import Workspace


def load_definitions() -> dg.Definitions:
    return build_definitions(open_project(fallback="demo"))


def build_definitions(project: Project, live: Workspace | None = None) -> dg.Definitions:
    """With a `live` workspace, the assets use it and not one of their own. That is how `run` drives them."""
    steps, warehouse = build_graph(project.study), str(project.warehouse)
    for category in (dg.PreviewWarning, dg.BetaWarning):  # Partitioned checks and mappings.
        warnings.filterwarnings("ignore", category=category)
    # Offline, so that loading the definitions downloads nothing.
    with Workspace(project, offline=True) as loaded:
        assets = [build_asset(step, steps, live or loaded, pooled=live is None) for step in steps.values()]
    study = StudyResource(study=str(project.file), warehouse=warehouse)
    return dg.Definitions(
        assets=assets,
        resources={
            "study": dg.ResourceDefinition.hardcoded_resource(live) if live else study,
            "io_manager": PartitionIOManager(warehouse=warehouse),
        },
        # A process per step would cost seconds each, and load every model again.
        executor=dg.in_process_executor,
    )
