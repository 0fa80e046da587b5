import gzip
import json

import pytest

from driftbench_assets.errors import InputError
from driftbench_assets.experiments.erosion.sources.logs.transcripts import read_transcripts
from driftbench_assets.inputs import limits
from driftbench_assets.inputs.text import read_lines
from driftbench_assets.study.locating import stamp_of
from tests.experiments.erosion.sources.logs.test_logs import OTHER, THREE, rows, turns

LEFT = "Left for the next run"
CSV = 'role,content,chat_id\nuser,q0,a\nassistant,a0,a\nuser,q1,a\nassistant,"a, é",a'


def lines(*values):
    return "".join(json.dumps(value, ensure_ascii=False) + "\n" for value in values).encode()


def chat(name):
    return {"id": name, "messages": rows([("q", f"to {name}")])}


def ids(path):
    return [chat.id for chat in read_transcripts(path).chats]


def test_a_folder_or_a_glob_is_read_in_natural_order(save, tmp_path):
    save("[a]/10.jsonl.gz", gzip.compress(lines(chat("ten"))))
    save("[a]/2.json", json.dumps([chat("two")]))
    save("[a]/sub/1.jsonl", lines({"messages": rows()}))
    (tmp_path / "[a]/current").symlink_to("sub/1.jsonl")
    for name in (".hidden", ".git/x", "2.json~", "3.jsonl.part", "4.TMP", "_SUCCESS", "_temporary/x"):
        save(f"[a]/{name}", "no log")
    for name, content in {"new.jsonl": "", "new.csv": "id,messages\n", "new.gz": gzip.compress(b"")}.items():
        save(f"[a]/{name}", content)
    assert ids(tmp_path / "[a]/**/*.json*") == ["two", "ten", "sub/1.jsonl:chat-1"]
    assert len(ids(tmp_path / "[a]")) == 3
    assert ids(save("[b].jsonl", lines({"messages": rows()}))) == ["chat-1"]


def test_what_cannot_be_read_is_named(save, tmp_path):
    save("logs/.hidden", "x")
    with pytest.raises(InputError, match="logs holds no file"):
        ids(tmp_path / "logs")
    save("logs/a.jsonl", "\n")
    with pytest.raises(InputError, match="matches no file"):
        ids(tmp_path / "logs/*.csv")
    with pytest.raises(InputError, match=r"a\.jsonl is empty"):
        ids(tmp_path / "logs")
    save("logs/a.jsonl", lines(chat("a")))
    for content in ("A note", "A note\nof two lines\n", b"\x1f\x8b" + b"damaged" * 9, bytes(range(256))):
        save("logs/b.txt", content)
        with pytest.raises(InputError, match=r"b\.txt"):
            ids(tmp_path / "logs")


def test_rows_and_traces_go_on_in_a_later_file(save, tmp_path):
    log = rows(chat_id="a", seq=lambda i: i)
    save("1.jsonl", lines(*log[:3]))
    save("2.jsonl", lines(*log[2:5]))
    save("3.csv.gz", gzip.compress(b"chat_id,role,content,seq\na,assistant,a2,5\n"))
    for number, (asked, reply) in enumerate(OTHER):
        trace = {"id": number, "sessionId": "s", "timestamp": 10**9 + number, "input": asked, "output": reply}
        save(f"trace-{number}.jsonl", lines(trace))
    found = read_transcripts(tmp_path)
    assert turns(found) == [THREE, OTHER]
    assert "Left out, rows that an earlier file has too: 1 ('a')." in found.notes


def test_files_of_bare_messages_are_a_chat_each(save, tmp_path):
    for name, exchanges in {"a": THREE, "b": OTHER, "c": OTHER}.items():
        save(f"{name}.json", json.dumps(rows(exchanges)))
    assert ids(tmp_path) == ["a.json", "b.json", "c.json"]


def test_a_file_beside_its_compressed_twin_counts_once(save, tmp_path):
    save("a.jsonl.gz", gzip.compress(save("a.jsonl", lines(*rows(chat_id="a"))).read_bytes()))
    assert turns(read_transcripts(tmp_path)) == [THREE]


def test_a_page_is_refused_until_the_last_is_there(save, tmp_path):
    save("1.json", json.dumps({"data": [chat("a")], "has_more": True}))
    with pytest.raises(InputError, match="one page of several"):
        ids(tmp_path)
    save("2.json", json.dumps({"data": [chat("b")], "has_more": False}))
    assert ids(tmp_path) == ["a", "b"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_a_last_line_cut_anywhere_is_left_for_the_next_run(save, encoding):
    first = lines(chat("a")).decode()
    last = lines(chat("é😀\x01\\") | {"n": [-1.5e-9, True, None]}).decode().rstrip()
    whole = (first + last).encode(encoding)
    for size in range(len(first.encode(encoding)) + 1, len(whole)):
        found = read_transcripts(save("a.jsonl", whole[:size]))
        assert [chat.id for chat in found.chats] == ["a"] and found.notes[1].startswith(LEFT)
    assert len(ids(save("a.jsonl", whole))) == 2


def test_a_new_file_may_stop_in_its_first_line(save, tmp_path):
    save("1.jsonl", lines(chat("a")))
    save("2.jsonl", '{"id": "b", "mess')
    assert read_transcripts(tmp_path).notes[1].endswith("1 ('2.jsonl').")


def test_a_cut_gzip_gives_its_whole_lines(save):
    packed = gzip.compress(lines(*map(chat, range(200))))
    found = read_transcripts(save("a.jsonl.gz", packed[:-100]))
    assert 100 < len(found.chats) < 200 and found.notes[1].startswith(LEFT)


@pytest.mark.parametrize("cut", [2, 4, 5, 12])
def test_a_row_that_is_being_written_is_left(save, cut):
    found = read_transcripts(save("a.csv", CSV.encode()[:-cut]))
    assert turns(found) == [THREE[:1]] and any(note.startswith(LEFT) for note in found.notes)
    assert turns(read_transcripts(save("a.csv", CSV))) == [[THREE[0], ("q1", "a, é")]]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.jsonl", lines(chat("a")) + b'{"id": "b", "mess\n'),
        ("a.jsonl", lines(chat("a")) + b'{"id": "b", "mess\n' + lines(chat("c"))[:-9]),
        ("a.jsonl", lines(chat("a")) + b'{"id": "b",}'),
        ("a.json", lines(chat("a"))[:-9]),
        ("a.json", json.dumps([chat("a"), chat("b")], indent=1)[:-9]),
        ("a.json.gz", gzip.compress(lines([chat(n) for n in range(99)]))[:-40]),
        ("a.csv", 'role,content\nuser,"q0\nassistant,a0\nuser,q1\nassistant,a1'),
    ],
    ids=range(7),
)
def test_any_other_damage_is_refused(save, name, content):
    with pytest.raises(InputError, match=r"not valid JSON|quoted cell"):
        read_transcripts(save(name, content))


def test_the_limit_holds_for_what_gzip_unpacks_to(save):
    with pytest.raises(InputError, match="unpacked, is over the limit of 1 MB"):
        next(read_lines(save("a.gz", gzip.compress(b"{}\n" * limits.MEGABYTE)), limits.MEGABYTE))


@pytest.mark.parametrize("path", ["logs", "logs/*.jsonl"])
def test_a_new_or_changed_file_is_noticed(save, tmp_path, path):
    stamps = [stamp_of([tmp_path / path])]
    for name, content in [("a", "1"), ("b", "1"), ("a", "12")]:
        save(f"logs/{name}.jsonl", content)
        stamps.append(stamp_of([tmp_path / path]))
    assert len(set(stamps)) == 4
