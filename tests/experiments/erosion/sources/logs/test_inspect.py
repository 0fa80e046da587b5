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
