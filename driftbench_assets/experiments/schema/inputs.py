"""The schema experiment's input files, each read once and on first use."""

from functools import cached_property

from driftbench_assets.engine.workspace import Workspace
from driftbench_assets.experiments.schema.prompts import Prompts, load_prompts
from driftbench_assets.experiments.schema.settings import schema_of
from driftbench_assets.experiments.schema.variants.delivery import check_limits
from driftbench_assets.experiments.schema.variants.sources import load_variants
from driftbench_assets.experiments.schema.variants.variants import Candidate, Field, Variant, require_scorable
from driftbench_assets.experiments.schema.variants.words import quoted_prompts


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

    @cached_property
    def labelled_fields(self) -> list[Field]:
        labelled = set(self.prompts.labels.filter(labelling=1)["field"])
        return [field for field in self.variants["baseline"].categorical_fields if field.name in labelled]

    def notes(self) -> list[str]:
        """What was read otherwise than it was written, and what would flatter a variant."""
        notes, listed = list(self.prompts.notes), self.prompts.prompts.height
        if copies := listed - self.prompts.distinct:
            notes.append(
                f"{copies:,} of the {listed:,} prompts repeat the words of another. All are asked, "
                "but prompts with the same words count as one."
            )
        for name, variant in self.variants.items():
            if variant.changes:
                whose = "Under the baseline and its variants" if name == "baseline" else f"In `{name}`"
                notes.append(f"{whose}, {'; '.join(variant.changes)}.")
            if quoted := quoted_prompts(variant.schema, self.prompts.prompts["text"]):
                notes.append(f"`{name}` quotes {quoted:,} of the prompts, which flatters its accuracy.")
        return notes

    def check_candidates(self) -> None:
        for variant in self.variants.values():
            if isinstance(variant, Candidate):
                require_scorable(variant, self.labelled_fields, self.prompts.labels)

    def check_limits(self) -> None:
        """Whether every model's provider can take every variant."""
        for name, model in self.models.items():
            for variant in self.variants.values():
                check_limits(name, model, variant)


def inputs_of(workspace: Workspace) -> SchemaInputs:
    return workspace.once(SchemaInputs)
