"""Chats recorded elsewhere: joins a log's batches, and counts what was read and what was left out."""

import hashlib
import json
import sys
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import replace
from datetime import date
from functools import cached_property
from pathlib import Path
from typing import Any

import polars as pl

from driftbench_assets.errors import InputError
from driftbench_assets.experiments.erosion import tables as t
from driftbench_assets.experiments.erosion.model import Chat
from driftbench_assets.experiments.erosion.settings import LogFields
from driftbench_assets.experiments.erosion.sources.chat_rows import CHAT_TABLES, READ_BACK, Frames, chats_of
from driftbench_assets.experiments.erosion.sources.logs.batches import SUMMARY, Batch, Record, batch_of
from driftbench_assets.experiments.erosion.sources.logs.cache import LogCache, as_file
from driftbench_assets.experiments.erosion.sources.logs.fields import as_text, customer_key, value_at
from driftbench_assets.experiments.erosion.sources.logs.logged import Notes
from driftbench_assets.experiments.erosion.sources.logs.messages import SHAPE
from driftbench_assets.experiments.erosion.sources.logs.own_reader import OwnReader
from driftbench_assets.experiments.erosion.sources.logs.parts import Log, NamedFile, read_parts
from driftbench_assets.experiments.erosion.sources.logs.repeats import Fate, Origin, fates, own_ids, related
from driftbench_assets.experiments.erosion.sources.logs.times import Start, start_times
from driftbench_assets.hashing import digest, digest_of_items
from driftbench_assets.llm.types import Json, Message
from driftbench_assets.masking import head
from driftbench_assets.report import wording as w
from driftbench_assets.storage.declaration import Table

_OF_A_CHAT = ("chat_id", "customer", "started_at", "fields")


class _Store:
    """Gives the rows of chosen records. Each has a `batch`, a `record` there, and the `session` to take."""

    def __init__(self, cache: LogCache, batches: Sequence[Batch]) -> None:
        self._cache, self._batches = cache, batches

    def rows(self, chosen: pl.DataFrame, tables: Sequence[Table]) -> Frames:
        by_batch = chosen.partition_by("batch", as_dict=True).items()
        found = {}
        for table in tables:
            own = ["session", *(name for name in _OF_A_CHAT if name in table.schema and name in chosen)]
            frames = []
            for (batch,), records in by_batch:
                rows = self._cache.frame(self._batches[batch][table.name]).rename({"session": "record"})
                rows = rows.drop(own[1:]).join(
                    records.select("record", *own), "record", maintain_order="left"
                )
                frames.append(rows.drop("record"))
            found[table] = pl.concat(frames).sort("session", maintain_order=True)
        return found

    def chats(self, chosen: pl.DataFrame) -> dict[int, Chat]:
        chats = chats_of(self.rows(chosen, READ_BACK)) if len(chosen) else {}
        offered = chosen.select("session", "tools").drop_nulls().iter_rows()
        return chats | {
            session: replace(chats[session], tools=sys.intern(tools)) for session, tools in offered
        }


class ReadLog:
    """Its chats stay on disk until they are asked for. They are in pieces, which outlast its growth."""

    def __init__(self, cache: LogCache, joined: Json) -> None:
        self._cache, self._index_file, self._store = cache, joined["index"], _Store(cache, joined["batches"])
        self.notes: list[str] = joined["notes"]
        """The chats and turns read, then one line for each cause of leaving something out."""
        self.pieces: list[str] = joined["pieces"]
        """For each, a hash of all that the warehouse keeps of it."""
        self.days = {date.fromisoformat(day): hashed for day, hashed in joined["days"]}
        """Each day on which a chat began, oldest first, with a hash that changes if one of its chats does."""
        self.version = digest(self.pieces)

    @cached_property
    def _records(self) -> pl.DataFrame:
        return self._cache.frame(self._index_file)

    @property
    def index(self) -> pl.DataFrame:
        """Each chat's `session`, `chat_id`, `customer`, `started_at` and `fields`, without its messages."""
        return self._records.select("session", *_OF_A_CHAT)

    @property
    def definitions(self) -> list[str]:
        """Each distinct `tools` of its chats."""
        return self._records["tools"].drop_nulls().unique().sort().to_list()

    @cached_property
    def chats(self) -> list[Chat]:
        return list(self._each_chat())

    def chats_in(self, sessions: Collection[int]) -> dict[int, Chat]:
        return self._store.chats(self._records.filter(pl.col("session").is_in(list(sessions))))

    def rows_of_piece(self, piece: int, tables: Sequence[Table] = CHAT_TABLES) -> Frames:
        return self._store.rows(self._records.filter(piece=piece), tables)

    def _each_chat(self) -> Iterator[Chat]:
        for piece in range(len(self.pieces)):
            yield from self._store.chats(self._records.filter(piece=piece)).values()

    def once(self, name: object, make: Callable[[], object]) -> Any:
        """A JSON value that is kept until the log changes."""
        return self._cache.once([name, self.version], make)

    # Locks hold these three hashes, so their forms must never change.

    @cached_property
    def turns_hash(self) -> str:
        """Of the ids, prompts and replies."""

        def chats() -> Iterator[object]:
            for piece in range(len(self.pieces)):
                turns = self.rows_of_piece(piece, [t.EROSION_TURNS])[t.EROSION_TURNS]
                by_chat = turns.group_by("chat_id", maintain_order=True).agg("prompt", "reply")
                yield from (
                    (chat_id, list(zip(*texts, strict=True))) for chat_id, *texts in by_chat.iter_rows()
                )

        return str(self.once("turns", lambda: digest_of_items(chats())))

    @cached_property
    def calls_hash(self) -> str:
        """Of the system messages and the tool calls."""
        each = (digest([chat.system, [turn.tool_calls for turn in chat.turns]]) for chat in self._each_chat())
        return str(self.once("calls", lambda: digest_of_items(each)))

    @cached_property
    def messages_hash(self) -> str:
        """Of all that scorers see."""
        each = (digest([chat.turn_ends, list(map(_content, chat.messages))]) for chat in self._each_chat())
        return str(self.once("messages", lambda: digest_of_items(each)))


def _content(message: Message) -> tuple[object, ...]:
    calls = [(call.id, call.name, call.arguments) for call in message.tool_calls]
    return message.role, message.content, calls, message.tool_call_id


def read_transcripts(
    path: Path,
    fields: LogFields | None = None,
    to_replay: bool = False,
    reader: Path | None = None,
    folder: Path | None = None,
) -> ReadLog:
    """`folder` keeps what was read, for the next time."""
    log = Log(path, fields or LogFields(), to_replay, OwnReader(reader) if reader else None)
    cache, files = LogCache(folder), log.files()
    key = [log.key, [file.stamp for file in files]]
    if (joined := cache.get(key)) is None:
        joined, contents = _joined(log, files, cache)
        cache.put(key, joined, contents, [name for batch in joined["batches"] for name in batch.values()])
        cache.remove_unused()
    return ReadLog(cache, joined)


def _joined(log: Log, files: Sequence[NamedFile], cache: LogCache) -> tuple[Json, dict[str, bytes]]:
    notes, batches, contents = Notes(), list[Batch](), dict[str, bytes]()
    for reading in read_parts(log, files, cache):
        notes.extend(reading.notes)
        batches += reading.batches
    summaries = [
        cache.frame(batch[SUMMARY]).with_columns(batch=n, piece=n) for n, batch in enumerate(batches)
    ]
    if summaries:
        records = pl.concat(summaries).rename({"session": "record"})
        _check_mostly_whole(records, log.path)
    if not (summaries and records["speaks"].any()):
        why = " ".join([*notes.lines(), SHAPE])
        raise InputError(f"{log.path} has no chat in which the assistant says anything. {why}")
    known = _fates(records, _Store(cache, batches))
    if mended := {place: fate.chat for place, fate in known.items() if fate.chat}:
        batch, contents = batch_of(list(map(Record, mended.values())))
        summary = pl.read_parquet(contents[batch[SUMMARY]]).select("content", "seen_turns", record="session")
        places = pl.Series(list(mended), dtype=pl.UInt32)
        moved = summary.with_columns(index=places, batch=len(batches))
        records = records.with_row_index().update(moved, "index").drop("index")
        batches.append(batch)
    if files[0].name:  # A chat that goes on in a later file keeps its id.
        known = {place: fate._replace(takes_number=not fate.left_out) for place, fate in known.items()}
    ids = pl.Series(list(own_ids(records["chat_id"], known, notes)), dtype=pl.String)
    kept = records.with_columns(chat_id=ids).drop_nulls("chat_id")
    left_out = kept.select("chat_id", "causes", "counts").explode("causes", "counts").drop_nulls()
    by_cause = left_out.group_by("causes", maintain_order=True).agg(pl.sum("counts"), pl.head("chat_id", 5))
    notes.extend(by_cause.iter_rows())
    times, untimed = start_times(list(map(Start._make, kept[Start._fields].iter_rows())), log.fields.time)
    index = kept.select("chat_id", "fields", "tools", "batch", "record", "content").with_columns(
        session=pl.int_range(1, pl.len() + 1),
        piece=kept["piece"].rank("dense") - 1,
        customer=pl.Series(_customers(kept["fields"], log), dtype=pl.String),
        started_at=pl.Series(times, dtype=pl.Datetime("us")),
    )
    name, content = as_file(index)
    read = f"Read {w.count(len(kept), 'chat')} with {w.count(int(kept['seen_turns'].sum()), 'turn')}."
    days = _hashes(index.drop_nulls("started_at"), pl.col("started_at").dt.date(), _OF_A_CHAT)
    joined = {"index": name, "batches": batches, "notes": [read, *notes.lines(), *filter(None, [untimed])]}
    joined["pieces"] = list(_hashes(index, pl.col("piece"), ("session", *_OF_A_CHAT)).values())
    return joined | {"days": [(str(day), hashed) for day, hashed in days.items()]}, contents | {name: content}


def _hashes(index: pl.DataFrame, group: pl.Expr, columns: Sequence[str]) -> dict[object, str]:
    """For each group in order, a hash of its chats' messages and of these columns."""
    rows = index.group_by(group=group).agg(pl.struct("content", *columns).hash().sort()).sort("group")
    return {key: hashlib.sha256(repr(hashes).encode()).hexdigest()[:32] for key, hashes in rows.iter_rows()}


def _fates(records: pl.DataFrame, store: _Store) -> dict[int, Fate]:
    """By place, for the records that may repeat each other. Only their chats are loaded."""
    places = related(records["openings"])
    chosen = records.with_columns(session=pl.int_range(pl.len()), tools=None).filter(
        pl.col("session").is_in(places)
    )
    origins = [
        Origin(key, tuple(customer), own_id, tuple(details))
        for key, customer, own_id, details in map(json.loads, chosen["origin"])
    ]
    return dict(zip(places, fates(list(store.chats(chosen).values()), origins), strict=True))


def _check_mostly_whole(records: pl.DataFrame, path: Path) -> None:
    turns, incomplete = (int(records[name].sum()) for name in ("turns", "incomplete_turns"))
    if 2 * incomplete <= turns:
        return
    signs = records.select("chat_id", "signs").explode("signs").drop_nulls()
    cause = Counter(signs["signs"]).most_common(1)[0][0]
    example = signs.filter(signs=cause)["chat_id"][0]
    raise InputError(
        f"{path} is mostly incomplete: something is missing from {incomplete:,} of {w.count(turns, 'turn')}. "
        f"The commonest sign is {cause}, as in the chat {head(example, 60)!r}. Export the log with whole "
        "messages and tool calls, or read it with a `reader` of your own."
    )


def _customers(fields: pl.Series, log: Log) -> list[str | None]:
    own_key = log.fields.customer
    if (key := own_key or customer_key(map(json.loads, fields))) is None:
        return [None] * len(fields)
    names = [as_text(value_at(json.loads(each), key)).strip() or None for each in fields]
    if not any(names) and own_key:
        raise InputError(f"{log.path}: `fields` gives customer = {key!r}, but no chat has such a value.")
    placeholders = {name for name, count in Counter(names).items() if 5 * count > len(names) and not own_key}
    return [None if name in placeholders else name for name in names]
