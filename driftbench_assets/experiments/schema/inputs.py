"""The schema experiment's input files, each read once and on first use."""

from functools import cached_property

from driftbench_assets.engine.workspace import Workspace
from driftbench_assets.experiments.schema.prompts import Prompts, load_prompts
from driftbench_assets.experiments.schema.settings import schema_of
from driftbench_assets.experiments.schema.variants.delivery import check_limits
from driftbench_assets.experiments.schema.variants.variants import Variant, load_variants


class SchemaInputs:
    def __init__(self, workspace: Workspace) -> None:
        self.schema = schema_of(workspace.study)
        self.models = {run.model: workspace.study.models[run.model] for run in self.schema.runs}
        self._workspace = workspace

    @cached_property
    def variants(self) -> dict[str, Variant]:
        return load_variants(self.schema)

    @cached_property
    def prompts(self) -> Prompts:
        workspace, baseline = self._workspace, self.variants["baseline"]
        return load_prompts(
            self.schema, baseline, workspace.study.seed, workspace.project.downloads, workspace.offline
        )

    def check_limits(self) -> None:
        """Whether every model's provider can take every variant."""
        for name, model in self.models.items():
            for variant in self.variants.values():
                check_limits(name, model, variant)


def inputs_of(workspace: Workspace) -> SchemaInputs:
    return workspace.once(SchemaInputs)
