"""A log that grows is read, scored and published only where it is new, and gives what a fresh start does."""

import json
import random
import shutil
from datetime import datetime

import pytest

from driftbench_assets.errors import DriftBenchError, InputError
from driftbench_assets.experiments.erosion.settings import LogFields
from driftbench_assets.experiments.erosion.sources.logs import parts
from driftbench_assets.experiments.erosion.sources.logs.transcripts import read_transcripts
from tests.support.scoring import assistant, user


def record(number, turns=2, **fields):
    messages = []
    for turn in range(turns):
        messages += [user(f"Q{number}.{turn}"), *assistant(None, "find"), *assistant(f"A{number}.{turn}")]
    return {"messages": messages, **fields}


def append(path, *records):
    path.parent.mkdir(exist_ok=True)
    with path.open("a") as file:
        file.writelines(json.dumps(each) + "\n" for each in records)


@pytest.fixture
def assembled(monkeypatch):
    """The names of the records that were read."""
    names, real = [], parts.assembled
    monkeypatch.setattr(parts, "assembled", lambda one, *rest: names.append(one.name) or real(one, *rest))
    return names


@pytest.mark.parametrize("seed", range(3))
def test_a_long_file_reads_the_same_in_parts_and_only_its_end_is_read_again(
    tmp_path, monkeypatch, assembled, seed
):
    rng, path = random.Random(seed), tmp_path / "log.jsonl"
    ids = [{}, {"id": "a"}, {"chat_id": "b"}]
    records = [record(rng.randrange(25), rng.randint(1, 3), **rng.choice(ids)) for _ in range(60)]
    append(path, *records)
    whole = read_transcripts(path)
    monkeypatch.setattr(parts, "PART_BYTES", 4000)
    path.unlink()
    append(path, *records[:55])
    read_transcripts(path, folder=tmp_path / "read")
    append(path, *records[55:])
    assembled.clear()
    grown = read_transcripts(path, folder=tmp_path / "read")
    assert 5 <= len(assembled) < 20
    assert (grown.chats, grown.notes, grown.turns_hash) == (whole.chats, whole.notes, whole.turns_hash)


def test_a_fault_deep_in_a_long_file_is_named_by_its_line(tmp_path, monkeypatch):
    monkeypatch.setattr(parts, "PART_BYTES", 4000)
    append(
        path := tmp_path / "log.jsonl", *map(record, range(40)), {"messages": [{"role": "cat"}]}, record(41)
    )
    with pytest.raises(InputError, match=r"line 41 \(chat 41\)"):
        read_transcripts(path)


def test_a_damaged_copy_of_what_was_read_is_made_again(tmp_path):
    append(path := tmp_path / "log.jsonl", record(1))
    chats = read_transcripts(path, folder=tmp_path / "read").chats
    for file in (tmp_path / "read").glob("*.parquet"):
        file.write_bytes(file.read_bytes()[::-1])
    with pytest.raises(DriftBenchError, match="Run again"):
        _ = read_transcripts(path, folder=tmp_path / "read").chats
    assert read_transcripts(path, folder=tmp_path / "read").chats == chats


@pytest.mark.parametrize(
    ("first", "second", "own", "expected"),
    [
        ({"created_at": "2026-11-13T23:30:00-02:00"}, {}, None, [datetime(2026, 11, 14, 1, 30), None]),
        ({"startTime": 1793491200000}, {"time": 0.4}, None, [datetime(2026, 11, 1), None]),
        ({"on": "01/02/2026"}, {"on": "13/02/2026"}, "on", [datetime(2026, 2, 1), datetime(2026, 2, 13)]),
        ({"on": "01/02/2026"}, {"on": "03/02/2026"}, "on", [None, None]),
    ],
)
def test_a_chat_has_the_time_at_which_it_began(tmp_path, first, second, own, expected):
    append(path := tmp_path / "log.jsonl", record(1, **first), record(2, **second))
    log = read_transcripts(path, LogFields(time=own))
    assert [chat.started_at for chat in log.chats] == expected
    assert (None in expected) == ("no time" in " ".join(log.notes))


def test_a_run_scores_only_new_chats_and_publishes_what_a_fresh_start_does(lab, assembled):
    (lab.folder / "rules.py").write_text(
        "def short(turn):\n"
        f"    with open({str(lab.folder / 'scored.txt')!r}, 'a') as file:\n"
        "        print(turn.reply, file=file)\n"
        "    return turn.number < 3\n"
    )
    logs = lab.folder / "logs"
    for day in (1, 2):
        append(logs / f"{day}.jsonl", *(record(n, chat_id=f"c{n}") for n in range(10 * day, 10 * day + 3)))
    erosion = {"transcripts": [{"name": "log", "path": "logs"}]}
    lab.study = {
        "name": "lab",
        "erosion": erosion | {"rules": [{"name": "short", "check": "rules.py:short"}]},
    }
    lab.cli("run")
    (lab.folder / "scored.txt").unlink()
    assembled.clear()
    append(logs / "3.jsonl", record(21, turns=3, chat_id="c21"), record(30, chat_id="c30"))
    lab.cli("run")
    assert assembled == ["c21", "c30"]
    # The continued chat has left the second file's piece, which is scored again. The first file's is not.
    assert {line[:2] for line in (lab.folder / "scored.txt").read_text().split()} == {"A2", "A3"}

    def tables():
        names = ("erosion_chats", "erosion_messages", "erosion_turns", "erosion_scores", "erosion_repeats")
        return [lab.rows(f"FROM {name} ORDER BY ALL") for name in names]

    grown = tables()
    assert len(grown[0]) == 7 and lab.column("SELECT chat_id FROM erosion_turns WHERE turn = 3") == ["c21"]
    shutil.rmtree(lab.warehouse)
    lab.cli("run")
    assert tables() == grown
