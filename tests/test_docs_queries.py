"""Every SQL query in the manual gives rows, on a study that has what the manual's examples name."""

import json
import re

import pytest

from driftbench_assets import bundled
from tests.experiments.erosion.sources.replays.candidates import assistant, user, write_log
from tests.support.lab import Lab
from tests.support.stand_in import StandIn
from tests.test_docs import PAGES, relative

_QUERY = re.compile(r'(?s)```sql\n(.*?)```|"((?:SELECT|FROM|WITH) [^"]*)"')
QUERIES = [(page, block or quoted) for page in PAGES for block, quoted in _QUERY.findall(page.read_text())]


def reply(seen):
    if seen.schema:
        return json.dumps({"quotation": "Not in the chat", "answer": "broken"})  # So that a check warns.
    return f"Done: booking {seen.seed}." + (" Welcome to Pedalquince." if len(seen.messages) < 3 else "")


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    with StandIn(reply) as server:
        lab = Lab(tmp_path_factory.mktemp("manual") / "study", server)
        lab.study["models"] = {"llama": lab.model(), "judge": lab.model(id="judge")}
        chats = [
            {"id": f"c{n}", "channel": "web", "messages": [user(f"Cancel {n}."), assistant("Sure? Done.")]}
            for n in range(3)
        ]
        write_log(lab.folder / "chats.jsonl", chats)
        lab.with_erosion(
            turns=2,
            arms={"summarised": {"history": {"summary_every": 1}}},
            runs=[lab.erosion_run("llama", arms=["control", "treatment", "summarised"])],
            transcripts=[{"name": "support", "path": "chats.jsonl"}],
            replays=[{"name": "again", "chats": "support", "model": "llama", "temperature": 0.7}],
            judge="judge",
            rules=[{"name": "confirm_first", "must_contain": ["yes"]}, {"name": "kind", "judge": "Is kind."}],
            scorers=[f"{bundled.ROOT}/tests/extending/reply_length.py:ReplyLength"],
            probes=[{"name": "who", "ask": "Who are you?", "must_contain": ["Pedalquince"]}],
            depths=[2],
        )
        lab.cli("run")
        yield lab


def test_no_query_is_overlooked():
    for page in PAGES:
        started = re.findall(r"```sql\b|driftbench sql [^`]|\.sql\(\"", page.read_text())
        assert len(started) <= sum(page == each for each, _ in QUERIES), relative(page)


@pytest.mark.parametrize(("page", "query"), QUERIES, ids=[relative(page) for page, _ in QUERIES])
def test_a_query_in_the_manual_gives_rows(finished, page, query):
    rows = json.loads(finished.cli("sql", "--format", "json", query).out)
    assert bool(rows) != ("error(" in query)  # An alert raises an error, and has no row until then.
