"""The erosion experiment's rows of `study_facts`."""

from driftbench_assets.embedding.embed import revision
from driftbench_assets.engine.workspace import Workspace
from driftbench_assets.experiments.erosion.inputs import inputs_of
from driftbench_assets.experiments.erosion.settings import Rule, erosion_of
from driftbench_assets.hashing import digest, text_digest


def _in_words(rule: Rule) -> str:
    ((condition, sought),) = rule.model_dump(exclude={"name"}, exclude_none=True).items()
    shown = " or ".join(map(repr, sought)) if isinstance(sought, list) else sought
    return f"{condition.replace('_', ' ')} {shown}"


def provenance(workspace: Workspace) -> dict[str, object]:
    study, inputs, erosion = workspace.study, inputs_of(workspace), erosion_of(workspace.study)
    rows: dict[str, object] = {}
    rows["primary_embedder"] = study.primary_embedder
    rows |= {
        f"erosion.{key}": getattr(erosion, key) for key in ("order", "turns", "max_tokens", "equivalence")
    }
    for name, embedder in study.embedders.items():
        rows[f"embedder.{name}"] = "@".join(filter(None, [embedder.id, revision(embedder)]))
    rows |= {f"rule.{rule.name}": _in_words(rule) for rule in erosion.rules}
    unread = inputs.corpora_to_download
    rows |= {
        f"hash.{name}": digest(inputs.document_hashes(name))
        for name in inputs.corpus_paths
        if name not in unread
    }
    rows["hash.context"] = text_digest(inputs.materials.context)
    rows["hash.script"] = digest(inputs.materials.questions) if erosion.runs else None
    rows |= {f"hash.transcripts.{name}": hashed for name, hashed in inputs.transcript_hashes.items()}
    return rows
