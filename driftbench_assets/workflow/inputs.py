"""A study's input files, each read once and on first use."""

from functools import cached_property
from pathlib import Path

from driftbench_assets.experiments.erosion.chats.materials import (
    Materials,
    context_from,
    load_materials,
    read_prose,
)
from driftbench_assets.experiments.erosion.logs.transcripts import Transcripts, read_transcripts
from driftbench_assets.experiments.schema.prompts import Prompts, load_prompts
from driftbench_assets.experiments.schema.variants.variants import Variant, load_variants
from driftbench_assets.hashing import digest, text_digest
from driftbench_assets.inputs.corpus import Corpus, check_disjoint, needs_download, read_corpus
from driftbench_assets.study.loading import Project
from driftbench_assets.study.settings import Erosion, Model, Schema


class Inputs:
    def __init__(self, project: Project, offline: bool) -> None:
        self._study, self._downloads, self._offline = project.study, project.downloads, offline
        self._corpora: dict[Path, Corpus] = {}

    @property
    def erosion(self) -> Erosion:
        assert self._study.erosion is not None
        return self._study.erosion

    @property
    def schema(self) -> Schema:
        assert self._study.schema_ is not None
        return self._study.schema_

    @property
    def corpus_paths(self) -> dict[str, Path]:
        return {"institutional": self.erosion.institutional, "generic": self.erosion.generic}

    @property
    def corpora_to_download(self) -> list[str]:
        return [name for name, path in self.corpus_paths.items() if needs_download(path, self._downloads)]

    def corpus(self, name: str) -> Corpus:
        path = self.corpus_paths[name]
        if path not in self._corpora:
            self._corpora[path] = read_corpus(path, self._downloads, self._offline)
        return self._corpora[path]

    @cached_property
    def corpora(self) -> dict[str, Corpus]:
        corpora = {name: self.corpus(name) for name in self.corpus_paths}
        check_disjoint(*corpora.values())
        return corpora

    def document_hashes(self, corpus: str) -> dict[str, str]:
        return {document.name: text_digest(document.text) for document in self.corpus(corpus).documents}

    @cached_property
    def materials(self) -> Materials:
        if self.erosion.context:
            return load_materials(self.erosion, read_prose(self.erosion.context))
        documents = self.corpus("institutional").documents
        return load_materials(self.erosion, context_from([document.text for document in documents]))

    @cached_property
    def transcripts(self) -> dict[str, Transcripts]:
        return {chats.name: read_transcripts(chats.path) for chats in self.erosion.transcripts}

    @cached_property
    def transcript_hashes(self) -> dict[str, str]:
        return {
            name: digest(
                [[chat.id, [[turn.prompt, turn.reply] for turn in chat.turns]] for chat in found.chats]
            )
            for name, found in self.transcripts.items()
        }

    @cached_property
    def variants(self) -> dict[str, Variant]:
        return load_variants(self.schema)

    @cached_property
    def prompts(self) -> Prompts:
        baseline = self.variants["baseline"]
        return load_prompts(self.schema, baseline, self._study.seed, self._downloads, self._offline)

    @property
    def schema_models(self) -> dict[str, Model]:
        return {run.model: self._study.models[run.model] for run in self.schema.runs}

    def notes(self) -> list[str]:
        """What was skipped, merged or split on the way in."""
        erosion = self._erosion_notes() if self._study.erosion else []
        return [*erosion, *(self.prompts.notes if self._study.schema_ else ())]

    def _erosion_notes(self) -> list[str]:
        unread = self.corpora_to_download
        sources = {
            f"The {name} corpus": self.corpus(name).notes for name in self.corpus_paths if name not in unread
        }
        sources |= {f"The chats {name}": found.notes for name, found in self.transcripts.items()}
        return [f"{source}: {note}" for source, notes in sources.items() for note in notes]
