"""A corpus from a folder, a file, a table or a manifest."""

import os
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from itertools import islice
from pathlib import Path

from driftbench_assets.errors import InputError
from driftbench_assets.inputs import limits
from driftbench_assets.inputs.documents import (
    DOCUMENT_SUFFIXES,
    CorpusDocument,
    passage_length,
    read_document,
    split_passages,
)
from driftbench_assets.inputs.download import linked_documents, read_manifest, unsaved
from driftbench_assets.inputs.tables import TABLE_SUFFIXES, TextTable, read_table
from driftbench_assets.inputs.text import clean_text

MIN_DOCUMENTS = 5
_WANTED_PASSAGES = 10
_SYSTEM_FILES = ("thumbs.db", "desktop.ini", "__macosx")


@dataclass(frozen=True)
class Corpus:
    documents: list[CorpusDocument]
    notes: list[str]
    # The whole documents, where `documents` holds their passages.
    split_from: list[CorpusDocument] = field(default_factory=list)


def read_corpus(path: Path, downloads: Path, offline: bool = False) -> Corpus:
    """Documents in a stable order. Names, sources and notes never depend on where the corpus lies."""
    notes: list[str] = []
    if os.path.isdir(path):  # noqa: PTH112  (Path.is_dir raises where a parent is unreadable)
        documents = _folder_documents(path, notes)
    elif (links := read_manifest(path)) is not None:
        documents, notes = linked_documents(path, links, downloads, offline)
    elif path.suffix.lower() in DOCUMENT_SUFFIXES:
        documents = [CorpusDocument(_name(path.name), read_document(path), _name(path.name))]
    elif path.suffix.lower() in TABLE_SUFFIXES:
        documents = _table_documents(read_table(path, ["text"]))
    else:
        limits.read_bytes(path)  # Raises for a mistyped folder, which has no suffix either.
        raise InputError(
            f"{path} is not a kind of file that a corpus can be. Use a folder, a document "
            f"({', '.join(DOCUMENT_SUFFIXES)}), a table with a text column, or a manifest."
        )
    documents = _named_apart(_distinct(documents, notes))
    if not documents:
        raise InputError(
            f"{path} holds no document with text. {''.join(note + ' ' for note in notes[:3])}"
            f"Add {', '.join(DOCUMENT_SUFFIXES)} files, or give the path of one table or manifest."
        )
    return Corpus(documents, notes) if len(documents) >= MIN_DOCUMENTS else _as_passages(documents, notes)


def needs_download(path: Path, downloads: Path) -> bool:
    """Whether `read_corpus` would use the network."""
    return bool(unsaved(read_manifest(path) or [], downloads))


def check_disjoint(institutional: Corpus, generic: Corpus) -> None:
    """Refuse corpora that share a document, since it would pull their centroids together."""
    house = {_wording(each.text): each.name for each in institutional.documents + institutional.split_from}
    for document in generic.split_from + generic.documents:
        if (name := house.get(_wording(document.text))) is not None:
            raise InputError(
                f"The same text is in both corpora: {name} (institutional) and {document.name} (generic). "
                "Remove it from one of them."
            )


def _name(file_name: str) -> str:
    """The same in every locale, and on macOS, which stores accents apart from their letters."""
    return clean_text(os.fsencode(file_name).decode(errors="replace"))


def _wording(text: str) -> str:
    return " ".join(text.casefold().split())


def _folder_documents(root: Path, notes: list[str]) -> list[CorpusDocument]:
    # Listed first, so that a wrong folder is refused before any file is parsed.
    files = list(islice(_walk(root, {root.resolve()}), limits.MAX_FOLDER_ENTRIES + 1))
    if len(files) > limits.MAX_FOLDER_ENTRIES:
        raise InputError(
            f"{root} holds more than {limits.MAX_FOLDER_ENTRIES:,} files. Choose a smaller folder."
        )
    documents = []
    for path, skipped in files:
        name = _name(path.relative_to(root).as_posix())
        if skipped:
            notes.append(f"Skipped {name}: {skipped}.")
        else:
            documents.append(CorpusDocument(name, read_document(path), name))
    return documents


def _walk(folder: Path, visited: set[Path]) -> Iterator[tuple[Path, str | None]]:
    """Each file, with the reason why it is skipped if it is. Locks depend on this order."""
    try:
        entries = [(path, path.is_dir()) for path in folder.iterdir()]
    except OSError as error:
        raise InputError(f"{folder} cannot be listed: {error.strerror}. Check its rights.") from None
    for path, is_folder in sorted(entries, key=lambda entry: _name(entry[0].name)):
        # These come and go as a folder is browsed or a file is opened, and must not change the notes.
        if path.name.lower() in _SYSTEM_FILES or path.name.startswith(("._", "~$")):
            continue
        if path.name.startswith("."):
            if path.suffix.lower() in DOCUMENT_SUFFIXES:
                yield path, "it is hidden"
        elif is_folder and (path.resolve() in visited or path.resolve() in folder.resolve().parents):
            yield path, "it leads to a folder that is already read, or back up"
        elif is_folder:
            visited.add(path.resolve())
            yield from _walk(path, visited)
        elif not path.is_file():
            yield path, "it is a broken link or not a regular file"
        elif path.suffix.lower() not in DOCUMENT_SUFFIXES:
            yield path, "only .txt, .md, .html, .pdf and .docx files are read from a folder"
        else:
            yield path, None


def _table_documents(table: TextTable) -> list[CorpusDocument]:
    def first_of(row: dict[str, str | None], *names: str) -> str | None:
        return next(filter(None, map(row.get, names)), None)

    file = _name(table.path.name)
    return [
        CorpusDocument(
            name=first_of(row, "id", "name", "document", "title") or f"row {number}",
            text=row["text"] or "",
            source=first_of(row, "source", "url") or file,
            licence=first_of(row, "licence", "license"),
        )
        for number, row in enumerate(table.frame.iter_rows(named=True), 1)
    ]


def _distinct(documents: list[CorpusDocument], notes: list[str]) -> list[CorpusDocument]:
    kept: dict[str, CorpusDocument] = {}
    for document in documents:
        wording = _wording(document.text)
        if not wording:
            hint = " (a scan needs text recognition first)" if document.name.lower().endswith(".pdf") else ""
            notes.append(f"Skipped {document.name}: it is empty of text{hint}.")
        elif wording in kept:
            notes.append(f"Skipped {document.name}: it is a duplicate of {kept[wording].name}.")
        else:
            kept[wording] = document
    return list(kept.values())


def _named_apart(documents: list[CorpusDocument]) -> list[CorpusDocument]:
    """Names are keys in the warehouse, and two rows or two addresses can share one."""
    named: dict[str, CorpusDocument] = {}
    uses: Counter[str] = Counter()
    for document in documents:
        name = document.name
        while name in named:
            uses[document.name] += 1
            name = f"{document.name} ({uses[document.name] + 1})"
        named[name] = replace(document, name=name)
    return list(named.values())


def _as_passages(documents: list[CorpusDocument], notes: list[str]) -> Corpus:
    length = passage_length(sum(len(document.text) for document in documents), _WANTED_PASSAGES)
    passages = [
        replace(document, name=f"{document.name}#{number}", text=text)
        for document in documents
        for number, text in enumerate(split_passages(document.text, length), 1)
    ]
    if len(passages) == len(documents):
        return Corpus(documents, notes)
    passages = _distinct(passages, notes)
    count = "1 document" if len(documents) == 1 else f"{len(documents)} documents"
    notes.append(f"The corpus has only {count}, so it was split into {len(passages)} passages.")
    return Corpus(passages, notes, documents)
