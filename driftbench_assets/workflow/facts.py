"""The settings, versions and hashes that a methods paragraph needs, as the `study_facts` table."""

from functools import cache
from importlib.metadata import version

from driftbench_assets.embedding.embed import revision
from driftbench_assets.hashing import digest, text_digest
from driftbench_assets.study.settings import Rule
from driftbench_assets.workflow.workspace import Workspace

_PACKAGES = (
    "driftbench",
    "dagster",
    "duckdb",
    "scipy",
    "sentence-transformers",
    "transformers",
    "anthropic",
    "openai",
)


@cache
def _versions() -> dict[str, str]:
    return {f"version.{package}": version(package) for package in _PACKAGES}


def _in_words(rule: Rule) -> str:
    ((condition, sought),) = rule.model_dump(exclude={"name"}, exclude_none=True).items()
    shown = " or ".join(map(repr, sought)) if isinstance(sought, list) else sought
    return f"{condition.replace('_', ' ')} {shown}"


def study_facts(workspace: Workspace) -> dict[str, str]:
    study, inputs, lock = workspace.study, workspace.inputs, workspace.preregistration.lock
    facts: dict[str, object] = study.model_dump(
        include={"name", "alpha", "seed", "analysis_seed", "budget_usd"}
    )
    facts["presumed_usd"] = workspace.ledger.presumed_usd() if workspace.has_ledger else 0.0
    if lock:
        facts |= {"locked_at": f"{lock.plan.locked_at:%Y-%m-%d %H:%M:%S} UTC", "lock_hash": lock.hashes[0]}
        facts["hash.deviation_log"] = lock.hashes[-1] if lock.log else None
    facts |= {f"model.{name}": f"{model.provider} {model.id}" for name, model in study.models.items()}
    if erosion := study.erosion:
        facts["primary_embedder"] = study.primary_embedder
        facts |= {
            f"erosion.{key}": getattr(erosion, key) for key in ("order", "turns", "max_tokens", "equivalence")
        }
        for name, embedder in study.embedders.items():
            facts[f"embedder.{name}"] = "@".join(filter(None, [embedder.id, revision(embedder)]))
        facts |= {f"rule.{rule.name}": _in_words(rule) for rule in erosion.rules}
        unread = inputs.corpora_to_download
        facts |= {
            f"hash.{name}": digest(inputs.document_hashes(name))
            for name in inputs.corpus_paths
            if name not in unread
        }
        facts["hash.context"] = text_digest(inputs.materials.context)
        facts["hash.script"] = digest(inputs.materials.questions) if erosion.runs else None
        facts |= {f"hash.transcripts.{name}": hashed for name, hashed in inputs.transcript_hashes.items()}
    if schema := study.schema_:
        facts |= {
            f"schema.{key}": getattr(schema, key) for key in ("equivalence", "min_validity", "max_tokens")
        }
        facts["hash.prompts"] = digest(inputs.prompts.prompts.rows())
        facts |= {f"hash.schema.{name}": digest(variant.schema) for name, variant in inputs.variants.items()}
    notes = inputs.notes()
    if workspace.has_ledger and workspace.preregistration.was_removed():
        notes.insert(0, "The ledger shows that this study was locked once, but its lock file is gone.")
    facts |= {f"note.{number}": note for number, note in enumerate(notes, 1)}
    return {name: str(value) for name, value in (facts | _versions()).items() if value is not None}
