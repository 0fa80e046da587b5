"""The corpora, their gate and their centroids."""

import polars as pl

from driftbench_assets.embedding.embed import weights_version
from driftbench_assets.embedding.unknown_tokens import unknown_letters
from driftbench_assets.engine.partitions import BY_EMBEDDER, Partition
from driftbench_assets.engine.step import Check, Result, Settings, Step
from driftbench_assets.engine.work import Work
from driftbench_assets.engine.workspace import Workspace
from driftbench_assets.experiments.erosion.inputs import inputs_of
from driftbench_assets.experiments.erosion.scoring import corpora
from driftbench_assets.experiments.erosion.scoring.corpora import separation_gates
from driftbench_assets.experiments.erosion.scoring.reading_gates import READS_TEXT, corpora_read
from driftbench_assets.experiments.erosion.tables import CORPUS_CENTROIDS, CORPUS_DOCUMENTS, CORPUS_EMBEDDINGS
from driftbench_assets.gate import Gate
from driftbench_assets.inputs.manifest import read_manifest

_GATES = {
    READS_TEXT: "The embedder reads each corpus, with few unknown tokens.",
    "centroid_distance": "The centroids lie at least `gates.centroid_distance` apart.",
    "probe_accuracy": "A linear probe tells the corpora apart with at least `gates.probe_accuracy`.",
    "shuffled_distance": "The centroids lie closer together once the labels are shuffled.",
}


def _sources(workspace: Workspace) -> Settings:
    """A manifest counts by its links, so that loading the definitions downloads nothing."""
    inputs = inputs_of(workspace)
    return {
        f"the {name} corpus": repr(read_manifest(path) or inputs.document_hashes(name))
        for name, path in inputs.corpus_paths.items()
    }


def _contents(workspace: Workspace, partition: Partition) -> Settings:
    return {"a document": [inputs_of(workspace).document_hashes(name) for name in corpora.CORPORA]}


def _gate_settings(workspace: Workspace) -> Settings:
    study = workspace.study
    return {
        "the primary embedder": [
            study.primary_embedder,
            study.embedders[study.primary_embedder].model_dump(),
        ],
        "gates": inputs_of(workspace).erosion.gates.model_dump(),
        "analysis_seed": study.analysis_seed,
    }


def embedder_settings(workspace: Workspace, partition: Partition) -> Settings:
    """The weights count too: vectors from two versions of one id must never meet."""
    embedder = workspace.study.embedders[partition.embedder or workspace.study.primary_embedder]
    return {"the embedder": embedder.model_dump(), "the embedder's weights": weights_version(embedder)}


def _gates(workspace: Workspace, documents: pl.DataFrame, embedder: str) -> list[Gate]:
    study, texts = workspace.study, documents["text"].to_list()
    blocking = embedder == study.primary_embedder
    vectors = workspace.embed(embedder, texts)
    reading = corpora_read(documents, unknown_letters(study.embedders[embedder], texts), blocking)
    institutional, limits = (
        (documents["corpus"] == "institutional").to_numpy(),
        inputs_of(workspace).erosion.gates,
    )
    return [reading, *separation_gates(vectors, institutional, limits, study.analysis_seed, blocking)]


@Step(
    group="erosion_inputs",
    version=1,
    tables=(CORPUS_DOCUMENTS,),
    settings=_sources,
    partition_settings=_contents,
)
def corpus_documents(work: Work) -> Result:
    """The institutional and the generic corpus, read from files or fetched from a manifest."""
    return Result({CORPUS_DOCUMENTS.name: corpora.documents_frame(inputs_of(work.workspace).corpora)})


@Step(
    group="erosion_inputs",
    version=2,
    checks=tuple(Check(name, text, name != "shuffled_distance") for name, text in _GATES.items()),
    needs=("corpus_documents",),
    settings=_gate_settings,
    partition_settings=embedder_settings,
    kinds=("huggingface", "scikitlearn"),
)
def corpus_gate(work: Work) -> Result:
    """Whether the primary embedder reads and separates the corpora. No model is called until it does."""
    primary = work.workspace.study.primary_embedder
    return Result(gates=_gates(work.workspace, work.read(CORPUS_DOCUMENTS), primary), gates_key=primary)


@Step(
    group="erosion_centroids",
    version=2,
    axis=BY_EMBEDDER,
    tables=(CORPUS_CENTROIDS, CORPUS_EMBEDDINGS),
    checks=tuple(Check(name, text, blocking=False) for name, text in _GATES.items()),
    needs=("corpus_documents", "corpus_gate"),
    settings=_gate_settings,
    partition_settings=embedder_settings,
    kinds=("huggingface", "parquet"),
)
def corpus_centroids(work: Work) -> Result:
    """Each corpus's mean embedding. For embedders other than the primary one, the gates only warn."""
    workspace, embedder, documents = work.workspace, work.partition.embedder_name, work.read(CORPUS_DOCUMENTS)
    vectors = workspace.embed(embedder, documents["text"].to_list())
    frames = {
        CORPUS_CENTROIDS.name: corpora.centroids_frame(documents, embedder, vectors),
        CORPUS_EMBEDDINGS.name: corpora.embeddings_frame(documents, embedder, vectors),
    }
    primary = embedder == workspace.study.primary_embedder
    return Result(frames, [] if primary else _gates(workspace, documents, embedder), gates_key=embedder)
