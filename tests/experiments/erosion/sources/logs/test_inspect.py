import json

import pytest
from backports.zstd import zipfile

from driftbench_assets.errors import InputError
from driftbench_assets.experiments.erosion.sources.logs.transcripts import read_transcripts
from tests.experiments.erosion.sources.logs.test_formats import A2, CASES, OPENAI, assert_sailing
from tests.experiments.erosion.sources.logs.test_logs import turns
from tests.experiments.erosion.sources.logs.test_tool_calls import said

TOOL = {"name": "timetable", "description": "Times.", "parameters": {"type": "object"}}
CHUNKS = {
    "sample": {"id": "a/b", "epoch": 1, "message_refs": [[0, 2], [3, 8]]},
    "metadata": {"a": 1},
    "skeleton": {},
    "messages/0": [*OPENAI[:2], said("user", "For the scorer."), OPENAI[2]],
    "messages/4": [*OPENAI[3:-1], said("assistant", "attachment://1")],
    "attachments/0": ["Times.", A2],
    "events/0": [{"event": "model", "tools": [TOOL | {"description": "attachment://0"}]}],
    "events/stats": {},
}


def chunked(path, without=None):
    with zipfile.ZipFile(path, "w") as archive:
        for name in CHUNKS.keys() - {without}:
            archive.writestr(f"samples/a/b_epoch_1/{name}.json", json.dumps(CHUNKS[name]))
    return read_transcripts(path, to_replay=True)


def test_a_chunked_sample(tmp_path):
    assert_sailing(found := chunked(tmp_path / "log.eval"), "a/b")
    assert (found.chats[0].fields["metadata"], json.loads(found.chats[0].tools)) == ({"a": 1}, [TOOL])


@pytest.mark.parametrize("without", ["messages/0", "messages/4", "sample"])
def test_a_missing_chunk_is_refused(tmp_path, without):
    with pytest.raises(InputError, match="lacks"):
        chunked(tmp_path / "log.eval", without)


def test_examples_are_no_turns():
    assert turns(read_transcripts(CASES / "inspect-few-shot.json")) == [[("Q1", "A1")], [("Q2", "A2")]]


def test_replies_that_an_agent_was_handed_are_turns(read):
    messages = [message | {"source": "input"} for message in OPENAI[:-1]] + OPENAI[-1:]
    assert_sailing(read([{"eval": {}, "samples": [{"id": 1, "input": "Q", "messages": messages}]}]))


def test_the_report_quotes_the_replayed_step_of_a_chat_with_examples(lab):
    given = [{"role": role, "content": "An example.", "source": "input"} for role in ("user", "assistant")]
    own = [{"role": "user", "content": "The real question."}, {"role": "assistant", "content": "Paddle on."}]
    log = {"version": 2, "eval": {}, "samples": [{"id": 1, "epoch": 1, "messages": given + own}]}
    (lab.folder / "log.json").write_text(json.dumps(log))
    lab.study["erosion"] = {
        "transcripts": [{"name": "log", "path": "log.json"}],
        "rules": [{"name": "signs_off", "must_contain": ["Paddle on"]}],
        "replays": [{"name": "again", "chats": "log", "model": "a", "temperature": 0.3}],
    }
    lab.cli("run")
    report = next(lab.warehouse.rglob("report.html")).read_text()
    assert "The real question." in report.partition("Only again breaks signs_off")[2]


def test_a_result_whose_call_is_lost_is_no_part_of_the_examples(tmp_path):
    given = [{"role": role, "content": "An example.", "source": "input"} for role in ("user", "assistant")]
    own = [{"role": "user", "content": "Cancel."}, {"role": "assistant", "content": "Done."}]
    orphan = {"role": "tool", "tool_call_id": "1", "content": "done"}
    samples = [{"id": 1, "epoch": 1, "messages": [*given, own[0], orphan, own[1], *own]}]
    (path := tmp_path / "log.json").write_text(json.dumps({"version": 2, "eval": {}, "samples": samples}))
    assert [(loss.part, loss.turn) for loss in read_transcripts(path).chats[0].missing] == [("call", 1)]
