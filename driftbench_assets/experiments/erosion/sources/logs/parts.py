"""Cuts a log into parts that can be read apart, and reads those that were not read before."""

import gc
import hashlib
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict, dataclass, field, replace
from itertools import compress, islice
from pathlib import Path
from typing import NamedTuple

from driftbench_assets.errors import InputError
from driftbench_assets.experiments.erosion.settings import LogFields
from driftbench_assets.experiments.erosion.sources.logs.assembly import assembled
from driftbench_assets.experiments.erosion.sources.logs.batches import Batch, Record, batch_of
from driftbench_assets.experiments.erosion.sources.logs.cache import LogCache
from driftbench_assets.experiments.erosion.sources.logs.files import FileValues
from driftbench_assets.experiments.erosion.sources.logs.layouts import LogFile, joined, read_file
from driftbench_assets.experiments.erosion.sources.logs.logged import LoggedChat, NoteRow, Notes
from driftbench_assets.experiments.erosion.sources.logs.own_reader import OwnReader
from driftbench_assets.experiments.erosion.sources.logs.repeats import origin_of
from driftbench_assets.experiments.erosion.sources.logs.times import start_of
from driftbench_assets.inputs import limits
from driftbench_assets.inputs.folders import existing_part, files_at

BATCH_CHATS = 1500
PART_BYTES = 16 * limits.MEGABYTE
_MOST_SINGLE_FILES, _FILES_TOGETHER = 1000, 200
_BYTES_WORTH_PROCESSES, _MOST_PROCESSES = 64 * limits.MEGABYTE, 4
_BETWEEN_RECORDS = re.compile(rb"\}\r?\n(?=\{)")


class NamedFile(NamedTuple):
    path: Path
    name: str
    """Its path within the log, without `.gz`. Empty where it is the whole log."""
    size: int
    changed: tuple[int, int]

    @property
    def stamp(self) -> object:
        return str(self.path), self.name, self.size, self.changed


class Lines(NamedTuple):
    """Some of a file of JSON Lines, by its bytes. They stay the same while the file grows."""

    start: int
    end: int
    first_number: int
    records: int | None
    """How many. None at the end of the file, whose last line may be unfinished."""
    sha256: str


@dataclass(frozen=True)
class Part:
    files: Sequence[NamedFile]
    lines: Lines | None = None
    joins: bool = False
    """Whether it reads rows and traces too. A chat of those may go on in any later file."""

    @property
    def key(self) -> object:
        return [self.files[0].name, self.lines] if self.lines else [self.joins, [f.stamp for f in self.files]]

    @property
    def size(self) -> int:
        return self.lines.end - self.lines.start if self.lines else sum(file.size for file in self.files)


@dataclass
class Reading:
    """What a part holds."""

    batches: list[Batch] = field(default_factory=list)
    notes: list[NoteRow] = field(default_factory=list)
    empty: list[str] = field(default_factory=list)
    """The error for each empty file, should all be so."""
    pages: list[str] = field(default_factory=list)
    """The same for each file that says that a further page follows."""
    left: list[str] = field(default_factory=list)
    """The paths of the files that must be read in another part: whole, or joined with others."""


@dataclass(frozen=True)
class Log:
    """A log and how it is read."""

    path: Path
    fields: LogFields
    to_replay: bool
    reader: OwnReader | None

    @property
    def key(self) -> object:
        return self.fields.model_dump(), self.to_replay, self.reader and self.reader.identity

    def files(self) -> list[NamedFile]:
        base, found = existing_part(self.path), []
        for path in files_at(self.path):
            name = "" if path == self.path else path.relative_to(base).as_posix().removesuffix(".gz")
            with limits.file_errors(path):
                status = path.stat()
            found.append(NamedFile(path, name, status.st_size, (status.st_mtime_ns, status.st_ctime_ns)))
        return found


def _cut(file: NamedFile) -> Iterator[Lines]:
    with limits.file_errors(file.path), file.path.open("rb") as stream:
        start, number, data = 0, 1, stream.read(PART_BYTES)
        while data.startswith(b"{"):
            cut = None
            while not cut and (more := stream.read(PART_BYTES // 16)):
                cut = _BETWEEN_RECORDS.search(data := data + more, PART_BYTES)
                if len(data) > 4 * PART_BYTES:  # It is no file of short lines.
                    return
            own = data[: cut.end()] if cut else data
            count = own.count(b"\n{") + 1
            yield Lines(
                start, start + len(own), number, count if cut else None, hashlib.sha256(own).hexdigest()
            )
            start, number, data = start + len(own), number + count, data[len(own) :]
            data += stream.read(max(PART_BYTES - len(data), 0))


def _parts(log: Log, files: Sequence[NamedFile], cache: LogCache) -> Iterator[Part]:
    together = _FILES_TOGETHER if len(files) > _MOST_SINGLE_FILES else 1
    for start in range(0, len(files), together):
        file, cuts = files[start], list[Lines]()
        is_long = PART_BYTES < file.size <= limits.MAX_LOG_BYTES and file.path.suffix in (".jsonl", ".ndjson")
        if is_long and together == 1 and not log.reader:
            cuts = [Lines(*each) for each in cache.once(["lines", file.stamp], lambda: list(_cut(file)))]  # noqa: B023
        if cuts and cuts[-1].records is None:
            yield from (Part([file], lines) for lines in cuts)
        else:
            yield Part(files[start : start + together], joins=len(files) == 1)


def _files(log: Log, part: Part, reading: Reading, notes: Notes) -> Iterator[LogFile]:
    for path, name, *_ in part.files:
        content = None
        if part.lines:
            with limits.file_errors(path), path.open("rb") as stream:
                stream.seek(part.lines.start)
                content = stream.read(part.size)
        file = FileValues(path, log.fields, content)
        found = read_file(file, name, log.fields, notes, part.lines.first_number if part.lines else 1)
        if not (found.holds_chats or part.joins):
            reading.left.append(str(path))
            continue
        yield found
        if part.lines and part.lines.records not in (None, file.count):
            reading.left.append(str(path))
        if file.is_unfinished:
            cause = "Left for the next run, the last line of a file that is cut short or still being written"
            notes.add(cause, name or path.name)
        if file.empty:
            reading.empty.append(str(file.empty))
        elif file.next_page:
            reading.pages.append(f"{path} is one page of several, as its {file.next_page!r} says.")


def _records(log: Log, chats: Iterable[LoggedChat], notes: Notes) -> Iterator[Record]:
    for logged in chats:
        chat, left_out = assembled(logged, log.to_replay)
        if chat.turn_ends:
            yield Record(chat, origin_of(logged), start_of(logged, log.fields.time), left_out)
        else:
            notes.add("Left out, chats in which the assistant says nothing", logged.name)


def _read(log: Log, part: Part) -> tuple[Reading, dict[str, bytes]] | InputError:
    """An error is returned, so that the first in the log's order is the one that is raised."""
    reading, notes, files = Reading(), Notes(), dict[str, bytes]()
    if reader := log.reader:
        chats = (chat for path, name, *_ in part.files for chat in reader.chats(path, name and f"{name}:"))
    records = _records(
        log,
        chats if reader else joined(_files(log, part, reading, notes), log.path, log.fields, notes),
        notes,
    )
    try:
        while some := list(islice(records, BATCH_CHATS)):
            batch, contents = batch_of(some)
            reading.batches.append(batch)
            files |= contents
    except InputError as error:
        # Read whole, the file may be valid after all, and an error has its true line.
        return (Reading(left=[str(part.files[0].path)]), {}) if part.lines else error
    return replace(reading, notes=notes.rows()), files


def _read_in_worker(log: Log, part: Part) -> tuple[Reading, dict[str, bytes]] | InputError:
    gc.set_threshold(100_000, 20, 20)  # Sweeping a batch's many objects would take a third of the time.
    return _read(log, part)


def _readings(log: Log, parts: Sequence[Part], cache: LogCache) -> list[Reading]:
    found = [cache.get([log.key, part.key]) for part in parts]
    new = [part for part, stored in zip(parts, found, strict=True) if stored is None]
    made = (_read(log, part) for part in new)
    if len(new) > 1 and sum(part.size for part in new) > _BYTES_WORTH_PROCESSES and not log.reader:
        import joblib

        processes = joblib.Parallel(min(joblib.cpu_count(), _MOST_PROCESSES), return_as="generator")
        made = processes(joblib.delayed(_read_in_worker)(log, part) for part in new)
    for place, part in enumerate(parts):
        if found[place] is None:
            if isinstance(result := next(made), InputError):
                raise result
            found[place] = cache.put([log.key, part.key], asdict(result[0]), result[1])
    return [Reading(**each) for each in found]


def read_parts(log: Log, files: Sequence[NamedFile], cache: LogCache) -> list[Reading]:
    """Refuses a log that is empty, or that lacks its last page."""
    parts = list(_parts(log, files, cache))
    readings = _readings(log, parts, cache)
    if left := {path for reading in readings for path in reading.left}:
        kept = (not (part.lines and str(part.files[0].path) in left) for part in parts)
        rest = Part([file for file in files if str(file.path) in left], joins=True)
        readings = [*compress(readings, kept), *_readings(log, [rest], cache)]
    empty, pages = [e for each in readings for e in each.empty], [p for each in readings for p in each.pages]
    if len(empty) == len(files) and not any(each.batches for each in readings):
        raise InputError(empty[0])
    if pages and len(empty) + len(pages) == len(files):
        raise InputError(f"{pages[-1]} Export the other pages too, and give their folder as the `path`.")
    return readings
