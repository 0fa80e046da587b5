import json
import random
from datetime import UTC, datetime, timedelta, timezone
from pathlib import Path

import pytest

from driftbench_assets.errors import InputError
from driftbench_assets.experiments.erosion.sources.logs.transcripts import read_transcripts

LOGS = Path(__file__).parent / "cases"
START = datetime(2026, 1, 31, 23, 59, 58, tzinfo=UTC)
SAILING = [("When do we sail?", "At nine."), ("And back?", "At five.")]
THREE = [("q0", "a0"), ("q1", "a1"), ("q2", "a2")]


def turns(found):
    return [[(turn.prompt, turn.reply) for turn in chat.turns] for chat in found.chats]


def rows(exchanges=THREE, **fields):
    """One row for each message. A field that is a function is given the row's number."""
    said = [pair for texts in exchanges for pair in zip(("user", "assistant"), texts, strict=True)]
    return [
        {"role": role, "content": text} | {k: v(index) if callable(v) else v for k, v in fields.items()}
        for index, (role, text) in enumerate(said)
    ]


def at(index):
    return START + timedelta(seconds=index)


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("newest-first", [SAILING]),
        ("thread-id", [SAILING, [("When do we sail?", "At ten."), SAILING[1]]]),
        ("thinking", [SAILING]),
        (
            "snapshots",
            [
                [
                    ("Move my ticket.", "Which day?"),
                    ("Friday.", "One moment."),
                    ("", "Moved to Friday."),
                    ("Add a bike.", "Checking."),
                    ("", "Bike added."),
                ]
            ],
        ),
    ],
)
def test_sample_logs(name, expected):
    assert turns(read_transcripts(LOGS / f"{name}.jsonl")) == expected


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("created_at", lambda i: at(i).timestamp()),
        ("createdAt", lambda i: str(int(at(i).timestamp() * 1000 ** (i % 3)))),
        ("Timestamp", lambda i: at(i).astimezone(timezone(timedelta(hours=-i))).isoformat()),
        ("@timestamp", lambda i: f"{at(i):%Y-%m-%d %H:%M:%S} UTC"),
        ("date", lambda i: f"{at(i):%a, %d %b %Y %H:%M:%S} GMT"),
        ("sent_at", lambda i: f"{at(i):%d/%m/%Y %H:%M:%S}"),
        ("time", lambda i: f"{at(i):%m/%d/%Y %I:%M:%S %p}"),
        ("ts", lambda i: {"$date": at(i).isoformat()}),
        ("create_time", lambda i: {"_seconds": 1_700_000_000, "_nanoseconds": i * 1_000_000}),
        ("metadata", lambda i: {"timestamp": at(i).isoformat()}),
        ("seq", lambda i: str(i + 8)),
        ("messageIndex", lambda i: i),
        ("turn", lambda i: i // 2),
        ("created_at", lambda i: at(i // 2).isoformat()),
        ("created_at", lambda i: at((i + 1) // 2).isoformat()),
    ],
)
def test_rows_in_any_order_are_read_oldest_first(read, key, value):
    log = rows(chat_id="a", **{key: value})
    assert read(log).notes == ["Read 1 chat with 3 turns."]
    assert read(log[::-1]).notes[1] == "Chats put oldest first by their times or numbers: 1 ('a')."
    for seed in range(20):
        assert turns(read(log)) == turns(read(log[::-1])) == [THREE]
        assert turns(read(random.Random(seed).sample(log, len(log)))) == [THREE]


def test_a_row_number_added_by_an_export_does_not_override_the_times(read):
    log = rows(created_at=lambda i: at(i // 2).isoformat(), index=lambda i: 5 - i)
    assert turns(read(log[::-1])) == [THREE]


def test_falling_ids_and_lists_of_messages_are_turned_round(read):
    assert turns(read(rows(id=lambda i: i)[::-1])) == [THREE]
    assert turns(read([{"messages": rows(created_at=lambda i: at(i).isoformat())[::-1]}])) == [THREE]


def test_rows_without_a_time_keep_their_place(read):
    log = [{"role": "system", "content": "Rules"}, *rows(created_at=lambda i: at(i).isoformat())]
    for arranged in (log[::-1], random.Random(0).sample(log, len(log))):
        found = read(arranged)
        assert (found.chats[0].system, turns(found)) == ("Rules", [THREE])


@pytest.mark.parametrize(
    "fields",
    [
        {"created_at": lambda i: at(i * 10 - 15 * (i % 2)).isoformat()},
        {"time": lambda i: [0, 2.5, 0, 0.4, 0, 1.1][i]},
        {"time": lambda i: f"{at(i):%H:%M:%S}"},
        {"id": lambda i: [7, 3, 9, 1, 8, 2][i]},
        {"index": lambda i: i % 2},
        {"model": lambda i: "ab"[i > 1], "request_id": lambda i: f"r{i // 2}"},
    ],
    ids=["two clocks", "latency", "midnight", "random ids", "index in exchange", "per exchange"],
)
def test_a_log_in_order_is_not_disturbed(read, fields):
    assert turns(read(rows(**fields))) == [THREE]


@pytest.mark.parametrize(
    ("key", "values"),
    [
        ("order_number", [900, 900, 500, 500, 700, 700]),
        ("step", [2, 2, 1, 1, 1, 1]),
        ("step", [0, 3, 0, 1, 0, 2]),
        ("index", [0, 1, 0, 0, 0, 0]),
        ("time", [None, 3.1, None, 2.2, None, 1.5]),
        ("id", [None, 931, None, 522, None, 17]),
        ("id", [931, 500, 217, 3]),
        ("date", ["2026-05-03"] * 2 + ["2026-04-01"] * 2 + ["2026-04-20"] * 2),
        ("created_at", [1_700_000_001, 1_700_000_002, 1_700_000_003, 1_700_000_004, 0, 1_700_000_006]),
    ],
)
def test_a_number_or_date_of_another_meaning_does_not_reorder_a_chat(read, key, values):
    chat = THREE[: len(values) // 2]
    log = rows(chat, chat_id="a", **{key: values.__getitem__})
    assert turns(read(log)) == turns(read([{"messages": log}])) == [chat]
    assert "suggests another" in read(log).notes[1]


@pytest.mark.parametrize("key", ["seq", "id", "created_at"])
def test_a_chat_that_opens_with_a_greeting_is_turned_round_too(read, key):
    said = [{"role": "assistant", "content": "Hello"}, *rows(), {"role": "user", "content": "Bye"}]
    log = [row | {key: 1_700_000_000 + index} for index, row in enumerate(said)]
    assert turns(read(log[::-1])) == [[("", "Hello"), *THREE]]


def test_a_session_is_not_split_silently_or_by_a_loggers_thread(read):
    assert turns(read(rows(session_id="s", thread=lambda i: 1400 + i // 2 % 2))) == [THREE]
    found = read(rows(session_id="s", thread_id=1) + rows(OTHER, session_id="s", thread_id=2))
    assert found.notes[1] == "Sessions read as several chats, by 'thread_id': 1 ('s')."


def test_an_order_that_cannot_be_known_is_reported(read):
    assert "may be newest first" in read(rows()[::-1]).notes[1]
    assert "missing or unreadable" in read(rows(created_at="yesterday")).notes[1]
    with pytest.raises(InputError, match="seem to be newest first"):
        read([*rows()[::-1], {"role": "system", "content": "Rules"}])
    with pytest.raises(InputError, match="the day or the month first"):
        read(rows(date=lambda i: f"{'01/02' if i < 2 else '02/01'}/2026 10:0{i}"))


OTHER = [("r0", "b0"), ("r1", "b1")]


@pytest.mark.parametrize(
    "key", ["thread_id", "sessionId", "Conversation ID", "chatUuid", "conversation", "gen_ai.conversation.id"]
)
def test_any_spelling_of_the_key_tells_chats_apart(read, key):
    a, b = rows(**{key: "a"}), rows(OTHER, **{key: 0})
    for log in ([*a[:3], *b, *a[3:]], [{"messages": a + b}]):
        found = read(log)
        assert ([chat.id for chat in found.chats], turns(found)) == (["a", "0"], [THREE, OTHER])


def test_nested_keys_and_threads_within_a_session(read):
    assert len(read(rows(metadata={"threadId": 1}) + rows(OTHER, metadata={"threadId": 2})).chats) == 2
    assert len(read(rows(session_id="s", thread_id=1) + rows(OTHER, session_id="s", thread_id=2)).chats) == 2
    assert [chat.id for chat in read(rows(thread_id=1, session_id="s")).chats] == ["s"]


def test_chats_under_an_unknown_key_are_not_merged_silently(read):
    with pytest.raises(InputError, match=r"'ticket' divides the rows into 2 groups.*chat_id"):
        read(rows(ticket=1) + rows(OTHER, ticket=2))
    with pytest.raises(InputError, match="numbers start again"):
        read(rows(turn=lambda i: i // 2) + rows(OTHER, turn=lambda i: i // 2))
    assert "'ticket' differs" in read(rows(ticket=lambda i: i // 2)).notes[1]
    assert 'no "chat_id": 4' in read(rows(chat_id="a") + rows(OTHER)).notes[1]


@pytest.mark.parametrize("fields", [{}, {"threadId": "k"}])
def test_any_earlier_state_of_a_chat_is_a_snapshot(read, fields):
    log = [{"id": f"request-{size}", "messages": rows(THREE[:size])} | fields for size in (1, 3)]
    assert turns(read(log)) == turns(read(log[::-1])) == [THREE]


def test_snapshots_under_one_key_may_differ_in_their_system_text(read):
    log = [{"chat_id": "k", "system": f"It is {n} o'clock.", "messages": rows(THREE[:n])} for n in (1, 2, 3)]
    assert turns(read(log)) == [THREE]


def test_different_chats_with_one_opening_stay(read):
    branched = [THREE[0], *OTHER]
    assert turns(read([{"messages": rows(chat)} for chat in (THREE, branched)])) == [THREE, branched]
    log = [("a", THREE[:2]), ("a", THREE), ("b", THREE[:2])]
    assert turns(read([{"thread_id": key, "messages": rows(chat)} for key, chat in log])) == [
        THREE,
        THREE[:2],
    ]


def test_blank_replies_are_no_turns(read):
    found = read([{"id": "a", "messages": rows([("1", "\u200b"), ("2", "<think>Cut off"), ("3", "Yes")])}])
    assert turns(found) == [[("1\n\n2\n\n3", "Yes")]]
    assert found.notes[1:] == ["Unanswered, replies that are blank or hold only reasoning: 2 ('a')."]


def test_notes_count_and_do_not_list(read):
    assert read([{"id": number % 4, "messages": rows()} for number in range(1204)]).notes == [
        "Read 4 chats with 12 turns.",
        "Left out, chats that repeat an earlier one exactly: 1,200 ('0', '1', '2', …).",
    ]


def test_plan_prints_what_was_read_and_left_out(lab):
    lab.with_erosion(transcripts=[{"name": "c", "path": str(LOGS / "snapshots.jsonl")}])
    planned = lab.cli("plan")
    said = " ".join((planned.out + planned.err).split())
    assert "Read 1 chat with 5 turns." in said and "a longer record continues: 2" in said


FAILED = rows([("Hi", "Internal error.")])


@pytest.mark.parametrize(
    "record",
    [
        lambda n: [{"conversation_id": f"c{n}", "messages": FAILED}],
        lambda n: [row | {"thread_id": n} for row in FAILED],
        lambda n: [{"sessionId": f"s{n}", "input": "Hi", "output": "Internal error."}],
        lambda n: [{"id": n, "metadata": {"userId": n}, "messages": FAILED}],
        lambda n: [{"id": n, "created_at": 1_800_000_000 + n, "messages": FAILED}],
        lambda n: [{"id": n, "messages": [row | {"ts": 1_800_000_000 + n} for row in FAILED]}],
        lambda n: [{"id": n, "timestamp": 1_800_000_000 + n, "input": "Hi", "output": "Internal error."}],
    ],
)
def test_customers_who_got_the_same_reply_are_different_chats(read, record):
    assert len(read([value for n in range(300) for value in record(n)]).chats) == 300


RETRIED = rows([("Hi", "Internal error."), ("Again", "Hello")])


@pytest.mark.parametrize("key", ["id", "uuid", "ticket_id", "conversation_sid", "call_id", "case_id", "ref"])
def test_any_id_tells_chats_apart_and_a_longer_chat_takes_only_its_own_snapshot(read, key):
    log = [{key: n, "messages": FAILED} for n in range(300)]
    assert len(read(log).chats) == len(read(log + log).chats) == 300
    found = read([*log, {key: 7, "messages": RETRIED}])
    assert [chat.fields[key] for chat in found.chats] == [*range(7), *range(8, 300), 7]
    assert len(read([*log, {key: "other", "messages": RETRIED}]).chats) >= 300


@pytest.mark.parametrize("key", ["ticket_id", "conversation_sid", "caseNumber"])
def test_a_ticket_is_no_snapshot_of_another_ticket(read, key):
    assert len(read([{key: n, "messages": (FAILED, RETRIED)[n % 2]} for n in range(20)]).chats) == 20


def test_customers_under_one_session_name_are_different_chats(read):
    assert len(read([{"session_id": "web", "user_id": n, "messages": FAILED} for n in range(9)]).chats) == 9


def test_a_log_of_every_request_gives_each_of_several_like_chats_once(read):
    call = {"role": "assistant", "tool_calls": [{"id": "c", "name": "close", "arguments": "{}"}]}
    states = [FAILED, RETRIED, [*RETRIED, call]] * 5 + [FAILED, RETRIED] * 3 + [FAILED] * 2
    found = read([{"id": f"request-{n}", "messages": state} for n, state in enumerate(states)])
    sizes = sorted((len(chat.turns), len(chat.turns[-1].tool_calls)) for chat in found.chats)
    assert sizes == [(1, 0)] * 2 + [(2, 0)] * 3 + [(2, 1)] * 5


@pytest.mark.parametrize("key", ["conversation_id", "customer"])
def test_a_chat_is_a_copy_or_a_snapshot_only_of_its_own(read, key):
    log = [{key: name, "messages": FAILED} for name in "aabc"] + [{key: "c", "messages": RETRIED}]
    assert [(chat.fields[key], len(chat.turns)) for chat in read(log).chats] == [("a", 1), ("b", 1), ("c", 2)]


def test_credentials_among_the_fields_are_not_kept(read):
    names = ["api_key", "OpenAI-API-Key", "accessToken", "password", "client_secret", "http.header.cookie"]
    secrets = dict.fromkeys(names, "hunter2") | {"headers": {"Authorization": ["Bearer hunter2"]}}
    secrets |= {
        "openai_key": "hunter2",
        "used": ["sk-proj-hunter2AAAA1111"],
        "url": "/v1?key=hunter2AAAA1111",
    }
    kept = {"max_tokens": 9, "time_to_first_token": 0.2, "api_key_alias": "web", "chat_id": "a"}
    kept |= {"cache_key": "k1", "email": "me@example.org", "timing": '{"first_token": 0.251234}'}
    fields = secrets | kept | {"metadata": secrets, "params": json.dumps(secrets | {"seed": 1})}
    for log in (
        [fields | {"messages": FAILED}],
        [fields | row for row in FAILED],
        [fields | {"input": "Hi", "output": "Hello"}],
    ):
        (chat,) = read(log).chats
        assert "hunter2" not in json.dumps(chat.fields)
        assert chat.fields.items() >= kept.items() and json.loads(chat.fields["params"])["seed"] == 1
