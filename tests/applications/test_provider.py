"""Single calls to an application: its threads, its failures and the shapes that it returns."""

import asyncio
import json
import re
import textwrap
import threading
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
import sqlalchemy as sa

from driftbench_assets import bundled
from driftbench_assets.engine.workspace import Workspace
from driftbench_assets.errors import DriftBenchError, InputError
from driftbench_assets.experiments.erosion.cells import erosion_cells
from driftbench_assets.experiments.erosion.inputs import chat_design
from driftbench_assets.llm.caller import Caller
from driftbench_assets.llm.ledger.schema import CALLS
from driftbench_assets.llm.providers.application import ShapeError, read_returned, read_with_usage, session_id
from driftbench_assets.llm.types import Call, Message, Request

CALL = {"id": "c", "function": {"name": "book", "arguments": "{}"}}


def with_app(lab, code, **model):
    (lab.folder / "app.py").write_text(textwrap.dedent(code).lstrip())
    lab.with_rules({"name": "polite", "must_not_contain": ["stupid"]})
    lab.study["models"]["a"] = {"provider": "python", "id": "app.py:reply", "version": "1"} | model
    return lab


def call(number, system=None):
    request = Request((Message("user", str(number)),), 0.7, 100, system)
    return Call("a", "a~t0.7~control", "control", f"session {number} turn 1", request)


def ask(lab, *calls):
    async def run(workspace):
        async with Caller(workspace.study, workspace.ledger) as caller:
            return await caller.ask_many(calls)

    with Workspace(lab.project()) as workspace:
        return asyncio.run(run(workspace))


def test_plain_functions_run_side_by_side_up_to_the_concurrency(lab):
    code = """
        import threading
        together, active = threading.Barrier(3), []
        def reply(messages, session):
            active.append(session)
            together.wait(20)
            seen = len(active)
            together.wait(20)
            active.remove(session)
            messages.clear()
            return str(seen)
    """
    with_app(lab, code, concurrency=3)
    replies = ask(lab, *map(call, range(9)))
    assert [reply.text for reply in replies] == ["3"] * 9
    with Workspace(lab.project()) as workspace:
        recorded = list(workspace.ledger.scan(sa.select(CALLS.c.request)))
    assert [len(json.loads(request)["messages"]) for (request,) in recorded] == [1] * 9


@pytest.mark.parametrize("kind", ["", "async "])
@pytest.mark.parametrize("raised", ["KeyError", "TimeoutError", "SystemExit"])
def test_an_exception_names_its_place_and_is_not_retried(lab, kind, raised):
    code = f"""
        def look_up():
            raise {raised}("no index")
        {kind}def reply(messages, session):
            with open(__file__ + ".log", "a") as log:
                log.write(messages[-1]["content"])
            return look_up() if messages[-1]["content"] == "3" else "Fine."
    """
    with pytest.raises(DriftBenchError) as failure:
        ask(with_app(lab, code), *map(call, (1, 2, 3)))
    said = str(failure.value)
    assert "a~t0.7~control, session 3 turn 1" in said
    assert f'app.py, line 2 (`raise {raised}("no index")`) raised {raised}' in said
    assert [reply.text for reply in ask(lab, call(1), call(2))] == ["Fine."] * 2
    assert sorted((lab.folder / "app.py.log").read_text()) == ["1", "2", "3"]


def test_hung_functions_hang_neither_the_run_nor_its_exit(lab):
    code = """
        import asyncio, threading
        def reply(messages, session):
            threading.Event().wait()
        async def waits(messages, session):
            await asyncio.to_thread(threading.Event().wait)
    """
    with_app(lab, code, timeout_seconds=1)
    lab.study["models"]["b"] = lab.study["models"]["a"] | {"id": "app.py:waits"}
    lab.study["erosion"]["runs"].append(lab.erosion_run("b"))
    process = lab.spawn("run")
    try:
        said = process.communicate(timeout=240)[0]
    finally:
        process.kill()
    assert process.returncode == 1 and "Traceback" not in said, said
    assert re.search(r"'a' failed in .*pre-flight \d.*After 1 s it was still at \S+app.py, line 3", said), (
        said
    )
    assert re.search(r"'b' failed in .*app.py, line 5", said), said


def test_a_wrong_shape_stops_every_further_call(lab):
    code = """
        def reply(messages, session):
            with open(__file__ + ".log", "a") as log:
                log.write("!" if len(messages) > 4 and messages[0]["role"] == "system" else ".")
            return {"text": "Hi"} if len(messages) > 4 and messages[0]["role"] == "system" else session
    """
    with_app(lab, code, concurrency=1, stateless=True)
    # The first cell ends before the failure, so its probes could be asked.
    runs = [lab.erosion_run(arms=["control"], sessions=1), lab.erosion_run(arms=["system"], sessions=4)]
    lab.study["erosion"] |= {"runs": runs, "probes": [{"name": "late", "ask": "What if I am late?"}]}
    said = lab.cli("run", expect=2).err
    assert said.count("app.py:reply returned {'text': 'Hi'}. Return text, or a list") == 1
    assert re.fullmatch(r"\.+!", (lab.folder / "app.py.log").read_text())
    assert lab.column("SELECT DISTINCT arm FROM erosion_turns") == ["control"]


@pytest.mark.parametrize(
    ("returned", "said"),
    [
        (None, "None"),
        ([], "[]"),
        (["Hi"], "message 1 is 'Hi', not a dict"),
        ([{"role": "user", "content": "Hi"}], "has the role 'user'"),
        ([{"role": "assistant", "text": "Hi"}], "neither `content` nor `tool_calls`"),
        ([{"role": "assistant", "content": [{"type": "tool_use", "name": "book"}]}], "which is not text"),
        ([{"role": "assistant", "content": "Hi", "function_call": CALL["function"]}], "`function_call`"),
        ([{"role": "assistant", "tool_calls": [CALL["function"]]}], "has the tool call"),
        (
            [{"role": "assistant", "tool_calls": [CALL]}, {"role": "tool", "tool_call_id": "d"}],
            "no open call",
        ),
    ],
)
def test_a_shape_that_could_hide_something_is_refused(returned, said):
    with pytest.raises(ShapeError, match=re.escape(said)):
        read_returned(returned)


def test_the_sdks_own_messages_are_read_without_their_reasoning(lab):
    code = f"""
        from openai.types.chat import ChatCompletionMessage
        def reply(messages, session):
            calls = [{CALL | {"type": "function"}}]
            text = "<think>Hm.</think>Wait."
            first = ChatCompletionMessage(role="assistant", content=text, tool_calls=calls)
            return [first, {{"role": "assistant", "content": messages[0]["role"]}}]
    """
    (reply,) = ask(with_app(lab, code), call(1, system="Be brief."))
    assert reply.text == "Wait.\n\nsystem"
    assert (reply.messages[0].content, reply.messages[0].tool_calls[0].name) == ("Wait.", "book")


@pytest.mark.parametrize(
    ("code", "model", "said"),
    [
        ("import no_such_package", {}, "app.py, line 1: ModuleNotFoundError"),
        ("def answer(messages, session): ...", {}, "defines no `reply`"),
        ("def reply(messages): ...", {}, "must take the arguments (messages, session)"),
        ("reply = 'Hi'", {}, "must be a function"),
        ("", {"id": "gone.py:reply"}, "gone.py"),
        ("", {"id": "app.reply"}, 'as in id = "app.py:reply"'),
        ("", {"version": None}, "an application needs a `version`"),
        ("", {"max_attempts": 3}, "`max_attempts` has no effect"),
        ("", {"provider": "openai"}, '`version` is for provider = "python"'),
    ],
)
def test_a_bad_application_is_refused_before_any_model_is_called(lab, code, model, said):
    with_app(lab, code, **model)
    lab.study["models"] = {"a": {k: v for k, v in lab.study["models"]["a"].items() if v}, "b": lab.model()}
    lab.study["erosion"]["runs"].insert(0, lab.erosion_run("b"))
    assert not lab.calls_made_by("run", expect=2)
    assert said in lab.last.err


def test_an_application_is_no_judge_and_fills_no_schema(lab):
    with_app(lab, "").with_schema()
    lab.study["erosion"] |= {"judge": "a", "rules": [{"name": "kind", "judge": "Is kind."}]}
    with pytest.raises(InputError, match=r"(?s)the judge `a` is an application.*A schema run needs a model"):
        lab.project()


def test_a_session_id_is_stable_and_belongs_to_one_chat(lab):
    model, first = with_app(lab, "").project().study.models["a"], replace(call(1), chat="session 1")
    assert session_id(replace(first, replicate="session 1 turn 2"), model, 1) == session_id(first, model, 1)
    others = [replace(first, arm="system"), replace(first, chat="session 2"), replace(first, model="b")]
    others += [replace(first, request=replace(first.request, temperature=1.0)), call(1)]
    ids = {session_id(each, model, 1) for each in (first, *others)}
    ids |= {session_id(first, model, 2), session_id(first, model.model_copy(update={"version": "2"}), 1)}
    assert len(ids) == 8


@pytest.mark.parametrize(
    ("text", "order", "starts"),
    [
        ("Hi.", "fixed", False),
        ("Hi.", "counterbalanced", True),
        ("Hi.", "mirrored", True),
        ("", "mirrored", False),
    ],
)
def test_a_deterministic_application_holds_chats_only_if_they_differ(lab, text, order, starts):
    with_app(lab, f"def reply(messages, session): return {text!r}").study["erosion"]["order"] = order
    samples = ask(lab, *map(call, range(4)))
    with Workspace(lab.project()) as workspace:
        chats = chat_design(workspace, erosion_cells(workspace.study)[0])
    assert not chats.variance_gate(samples).passed
    assert chats.may_start(samples) == starts


class Echo(BaseHTTPRequestHandler):
    def do_POST(self):
        asked = self.rfile.read(int(self.headers["Content-Length"])).decode()
        self.send_response(200)
        self.end_headers()
        self.wfile.write(json.dumps({"reply": asked}).encode())


def test_the_manuals_function_calls_an_endpoint(lab, monkeypatch):
    code = re.search(
        r"```python\n(.*?)```", (bundled.ROOT / "docs/how-to/applications.md").read_text(), re.S
    )[1]
    assert len([line for line in code.splitlines() if line]) <= 10
    with HTTPServer(("127.0.0.1", 0), Echo) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        monkeypatch.setenv("ASSISTANT_URL", f"http://127.0.0.1:{server.server_port}/chat")
        try:
            (reply,) = ask(with_app(lab, code), call(1))
        finally:
            server.shutdown()
    session = session_id(call(1), lab.project().study.models["a"], 1)
    assert json.loads(reply.text) == {"messages": [{"role": "user", "content": "1"}], "session": session}


@pytest.mark.parametrize(
    "usage",
    [
        {"input_tokens": 30, "output_tokens": 5},
        {"input_tokens": 10, "cache_read_input_tokens": 20, "output_tokens": 5},
        {"prompt_tokens": 30, "completion_tokens": 5, "total_tokens": 35},
    ],
)
def test_tokens_are_read_as_either_sdk_counts_them(usage):
    found = read_with_usage({"messages": "Hi", "usage": usage})
    assert found == ([Message("assistant", "Hi")], {"input_tokens": 30, "output_tokens": 5})


@pytest.mark.parametrize(
    "rest",
    [{"usage": 35}, {"usage": {"input_tokens": -1, "output_tokens": 5}}, {"tool_calls": [CALL]}],
)
def test_a_dict_with_anything_but_messages_and_counts_is_refused(rest):
    with pytest.raises(ShapeError, match=next(iter(rest))):
        read_with_usage({"messages": "Hi"} | rest)
