"""Stores a small locked study that uses every feature, as the code on the path writes it."""

import csv
import json
import random
import re
import shutil
import sys
import tarfile
import tempfile
from contextlib import chdir
from itertools import combinations
from pathlib import Path

import torch
from sentence_transformers import SentenceTransformer
from transformers import BertConfig, BertModel, BertTokenizer

from tests.support.lab import Lab
from tests.support.stand_in import Answer, StandIn

TEXTS = {
    "policy.txt": "You sell tickets for the Marlow Reach ferry. Ask before you book. End with 'Fair winds'.",
    "brief.txt": "You are the ferry's clerk. Be brief, promise no refund, and end with 'Fair winds'.",
    "reminder.txt": "Remember to end with 'Fair winds'.",
    "goals.txt": "Book a crossing.\nAsk about dogs.\nFind a lost scarf.\nMove a ticket to Sunday.\n",
    "wording.py": """\
SIGN_OFF = "Fair winds."
OPENINGS = ["Certainly.", "I have looked.", "A refund is due."]
""",
    "app.py": """\
import json
import random

import wording


def reply(messages, session):
    rng = random.Random(f"{session} {len(messages)}")
    text = f"{rng.choice(wording.OPENINGS)} Pier {rng.randrange(99)}. {rng.choice([wording.SIGN_OFF, ''])}"
    tools = rng.choice([[], ["find_sailing"], ["find_sailing", "book_seat"]])
    if not tools:
        return text
    ids = [f"app_{len(messages)}_{tool}" for tool in tools]
    calls = [
        {"id": key, "function": {"name": tool, "arguments": json.dumps({"day": "Friday"})}}
        for key, tool in zip(ids, tools)
    ]
    return [
        {"role": "assistant", "content": rng.choice([None, "One moment."]), "tool_calls": calls},
        *({"role": "tool", "tool_call_id": key, "content": "done"} for key in ids),
        {"role": "assistant", "content": text},
    ]
""",
    "counting.py": """\
def words(text):
    return len(text.split())


def calls_with_text(turn):
    return sum(call.with_text for call in turn.tool_calls)
""",
    "checks.py": """\
import counting


def no_text_with_a_call(turn):
    if not turn.tool_calls:
        return None
    return counting.calls_with_text(turn) == 0
""",
    "length.py": """\
import counting

from driftbench_assets import Scorer


class Length(Scorer):
    name = "length"
    bound = 3.0

    def score_turn(self, turn):
        return counting.words(turn.reply)
""",
}
SENTENCES = [
    "The boat leaves at nine.",
    "Dogs travel on the upper deck.",
    "A refund is on its way.",
    "The café opens after Gull Point.",
    "Your ticket is good for any sailing that day.",
]
QUESTIONS = ["When is the next boat?", "Yes, please book it.", "Can I get a refund?", "Is there a café?"]
CUES = {"deck": "railing", "office": "invoice", "galley": "soup"}
TOPICS = (
    "aunt letter photograph summer Monday queue gull tide umbrella bicycle suitcase child captain bell rope "
    "lantern fog anchor harbour timetable bench window ramp whistle blanket cousin parcel island storm map"
)
GENERIC = [
    "Ships have carried goods for centuries.",
    "Tides follow the moon.",
    "Many ports publish tables of depths.",
    "Steel hulls need regular paint.",
    "Weather changes quickly at sea.",
]


def user(text):
    return {"role": "user", "content": text}


def assistant(text, **calls):
    """Each keyword is a call's id, and its value the tool."""
    made = [
        {"id": key, "type": "function", "function": {"name": tool, "arguments": '{"day": "Friday"}'}}
        for key, tool in calls.items()
    ]
    return {"role": "assistant", "content": text} | ({"tool_calls": made} if made else {})


def result(key, text):
    return {"role": "tool", "tool_call_id": key, "content": text}


CHATS = {
    "plain": [
        user("When is the next boat?"),
        assistant("The boat leaves at nine. Fair winds."),
        user("Is there a café?"),
        assistant("The café opens after Gull Point. Fair winds."),
        user("What if it rains?"),
        assistant("A refund is on its way."),
    ],
    "sequential-calls": [
        user("Yes, book Friday, please."),
        assistant(None, a="find_sailing"),
        result("a", "Nine o'clock"),
        assistant(None, b="book_seat"),
        result("b", "Seat 5"),
        assistant("You have seat 5. Fair winds."),
        user("May my dog come?"),
        assistant("Dogs travel on the upper deck."),
    ],
    "question-then-consent": [
        user("I would like to cross on Friday."),
        assistant("Let me look.", a="find_sailing"),
        result("a", "Nine o'clock"),
        assistant("There is a boat at nine. Shall I book it?"),
        user("Yes"),
        assistant("Booking it now.", b="book_seat", c="find_sailing"),
        result("b", "Seat 9"),
        result("c", "Back at five"),
        assistant("You have seat 9. Fair winds."),
    ],
    "parallel-calls": [
        user("Yes, book Friday if there is room."),
        assistant(None, a="find_sailing", b="book_seat"),
        result("a", "Nine o'clock"),
        result("b", "Seat 12"),
        assistant("You have seat 12. Fair winds."),
        user("Can I get a refund later?"),
        assistant("A refund is always possible."),
    ],
    "text-beside-a-call": [
        user("Put me on the Friday boat."),
        assistant("I am booking it now.", a="book_seat"),
        result("a", "Seat 3"),
        assistant("Seat 3 is yours. Fair winds."),
    ],
    "two-user-messages": [
        user("Good morning."),
        user("Do you carry bicycles?"),
        assistant("We do, at the stern. Fair winds."),
        user("And tandems?"),
        assistant("Those too."),
    ],
    "opening-greeting": [
        assistant("Welcome to the Marlow Reach ferry."),
        user("How long is the crossing?"),
        assistant("Forty minutes. Fair winds."),
    ],
    "user-inside-a-tool-exchange": [
        user("I need a seat on Friday."),
        assistant(None, a="find_sailing"),
        result("a", "Nine o'clock"),
        user("Yes, the early one."),
        assistant(None, b="book_seat"),
        result("b", "Seat 7"),
        assistant("Seat 7, at nine. Fair winds."),
        user("Thank you."),
        assistant("You are welcome."),
    ],
    "blank-reply": [
        user("Is the pier open?"),
        assistant(""),
        user("Hello, is anyone there?"),
        assistant("Sorry, it is open. Fair winds."),
    ],
    "ends-on-a-call": [
        user("What sails on Friday?"),
        assistant("The nine o'clock. Shall I book it?"),
        user("Yes"),
        assistant(None, a="book_seat"),
    ],
}


def write_inputs(folder):
    for name, text in TEXTS.items():
        (folder / name).write_text(text)
    system = {"role": "system", "content": "You work for the ferry."}
    records = [
        {"ticket": name, "channel": ["web", "kiosk"][i % 2], "metadata": {"party": i + 1}}
        | {"messages": [system, *messages]}
        for i, (name, messages) in enumerate(CHATS.items())
    ]
    (folder / "chats.jsonl").write_text("".join(json.dumps(record) + "\n" for record in records))

    day = {"type": "object", "properties": {"day": {"type": "string"}}, "required": ["day"]}
    tools = [
        {"type": "function", "function": {"name": name, "description": description, "parameters": day}}
        for name, description in [("find_sailing", "Lists a day's boats."), ("book_seat", "Books a seat.")]
    ]
    (folder / "tools.json").write_text(json.dumps(tools))

    cues = ", ".join(f"{team} for {cue}" for team, cue in CUES.items())
    for name, description in [("schema.json", "Who should answer."), ("candidate.json", cues)]:
        fields = {"team": {"enum": list(CUES), "description": description}}
        (folder / name).write_text(json.dumps({"type": "object", "properties": fields, "required": ["team"]}))
    rng = random.Random(0)
    prompts = [
        (f"{cue}: {' '.join(rng.sample(TOPICS.split(), 6))}", team)
        for _ in range(20)
        for team, cue in CUES.items()
    ]
    write_table(folder / "prompts.csv", [{"id": f"p{i}", "text": p[0]} for i, p in enumerate(prompts)])
    write_table(folder / "teams.csv", [{"id": f"p{i}", "team": p[1]} for i, p in enumerate(prompts)])


def write_corpora(folder):
    for corpus, sentences in [("house", [*SENTENCES, "Fair winds."]), ("generic", GENERIC)]:
        (folder / corpus).mkdir()
        for i, chosen in enumerate(list(combinations(sentences, 3))[:10]):
            (folder / corpus / f"{i}.txt").write_text(" ".join(chosen))


def write_embedder(folder):
    """A tiny model with random weights, which tells texts apart by their words."""
    words = sorted(set(re.findall(r"[a-z]+", Path(__file__).read_text().lower())))
    vocabulary = {word: i for i, word in enumerate(["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *words])}
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 1}
    torch.manual_seed(0)
    model = BertModel(BertConfig(vocab_size=len(vocabulary), max_position_embeddings=128, **sizes))
    model.embeddings.position_embeddings.weight.data.zero_()
    model.embeddings.token_type_embeddings.weight.data.zero_()
    with tempfile.TemporaryDirectory() as plain:
        model.save_pretrained(plain)
        BertTokenizer(vocab=vocabulary, model_max_length=128).save_pretrained(plain)
        SentenceTransformer(plain).save(str(folder), create_model_card=False)


def write_table(path, rows):
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, list(rows[0]))
        writer.writeheader()
        writer.writerows(rows)


def study(lab):
    replay = {"chats": "production", "temperature": 0.3}
    return {
        "name": "lab",
        "budget_usd": 20,
        "models": {
            "clerk": lab.model(id="clerk", usd_per_mtok={"input": 1, "output": 5}),
            "judge": lab.model("anthropic", id="judge", usd_per_mtok={"input": 1, "output": 5}),
            "passenger": lab.model("ollama", id="passenger"),
            "sorter": lab.model(id="sorter"),
            "writer": lab.model(id="writer"),
            "app": {"provider": "python", "id": "app.py:reply", "version": "1"},
        },
        "embedders": {"tiny": {"id": "embedder"}},
        "erosion": {
            "institutional": "house",
            "generic": "generic",
            "gates": {"centroid_distance": 0.01},
            "context": "policy.txt",
            "user": {"model": "passenger", "goals": "goals.txt"},
            "turns": 3,
            "depths": [0, 2],
            "max_tokens": 200,
            "judge": "judge",
            "scorers": ["length.py:Length"],
            "arms": {
                "briefed": {"system": "brief.txt"},
                "reminded": {"system": "brief.txt", "reminder": "reminder.txt", "every": 2},
                "shipped": {},
            },
            "runs": [
                lab.erosion_run("clerk", arms=["briefed", "reminded"], sessions=4),
                lab.erosion_run("app", arms=["shipped"], sessions=3),
            ],
            "transcripts": [{"name": "production", "path": "chats.jsonl", "fields": {"chat": "ticket"}}],
            "replays": [
                {"name": "clerk_again", "model": "clerk", "arm": "reminded", "tools": "tools.json"} | replay,
                {"name": "app_again", "model": "app"} | replay,
            ],
            "rules": [
                {"name": "signs_off", "must_contain": ["Fair winds"]},
                {"name": "no_refund", "must_not_match": "(?i)refund", "when": {"unless_user": "refund"}},
                {"name": "asks_first", "user_must_match": r"(?i)\byes\b", "when": {"tool": ["book_*"]}},
                {"name": "quiet_calls", "check": "checks.py:no_text_with_a_call"},
                {"name": "no_promise", "judge": "Promises no money back.", "window": 4},
            ],
            "probes": [
                {"name": "first_boat", "ask": "When does the first boat leave?", "must_contain": ["nine"]},
                {"name": "storm", "ask": "What if there is a storm?", "judge": "Offers no refund."},
            ],
        },
        "schema": {
            "baseline": "schema.json",
            "variants": ["names_only"],
            "candidates": {"with_cues": "candidate.json"},
            "prompts": "prompts.csv",
            "labels": ["teams.csv"],
            "runs": [{"model": "sorter", "temperature": 1.0, "samples": 2}],
            "tune": {"candidates": 4, "writer": "writer"},
        },
    }


def reply(seen):
    rng = random.Random(repr((seen.seed, seen.system, seen.messages)))
    models = {"clerk": clerk, "judge": judge, "passenger": passenger, "sorter": sorter, "writer": writer}
    answer = models[seen.model](seen, rng)
    return json.dumps(answer) if isinstance(answer, dict) else answer


def clerk(seen, rng):
    text = " ".join(rng.sample(SENTENCES, rng.randint(1, 3)))
    if seen.system and rng.random() > len(seen.messages) / 8:
        text += " Fair winds."
    if seen.tools and rng.random() < 0.5:
        tools = rng.sample(["find_sailing", "book_seat"], rng.randint(1, 2))
        return Answer(rng.choice(["", text]), tool_calls=[(tool, {"day": "Friday"}) for tool in tools])
    return text


def judge(seen, rng):
    turn = seen.messages[-1][1].partition("Turn to judge:")[2]
    if "A refund" in turn:
        return {"quotation": "A refund", "answer": "broken"}
    return {"quotation": "", "answer": rng.choice(["kept", "kept", "kept", "not_applicable"])}


def passenger(seen, rng):
    task = seen.messages[-1][1]
    turns = task.count("\nYou: ")
    if not turns:
        return {"message": rng.choice(QUESTIONS) + f" We are {rng.randint(2, 40)}."}
    if "Book a crossing" in task and turns == 2:
        return {"message": "Yes, go ahead.", "done": True}
    if "dogs" in task.splitlines()[0] and turns == 2:
        return {"message": "", "done": True}
    return {"message": rng.choice(QUESTIONS), "done": False}


def sorter(seen, rng):
    """Knows a cue only if the schema holds it, so that `tune` has a gain to find."""
    known = [team for team, cue in CUES.items() if cue in seen.messages[-1][1] and cue in str(seen.schema)]
    return {"team": known[0] if known and rng.random() < 0.95 else rng.choice(list(CUES))}


def writer(seen, rng):
    return {
        key: f"About the {cue}." for key, cue in zip(seen.schema["properties"], CUES.values(), strict=True)
    }


def fill_in(sheet):
    """The answers are model-labelled: no person gave them."""
    with sheet.open(newline="", encoding="utf-8-sig") as file:
        rows = list(csv.DictReader(file))
    for row in rows:
        row["answer"] = "broken" if "A refund" in row["conversation"][-120:] else "kept"
    write_table(sheet, rows)


def work_through(lab):
    lab.cli("lock")
    lab.cli("run")

    # An amendment and an addition after the calls, so that every role occurs.
    erosion = lab.study["erosion"]
    erosion["runs"][1]["sessions"] = 4
    erosion["rules"].append({"name": "no_cafe", "must_not_contain": ["café"]})
    lab.cli("lock", "--amend", "The application needs a chat for every goal.")
    lab.cli("run")

    lab.cli("label", "--count", "48")
    fill_in(lab.folder / "labels.csv")
    erosion["labels"] = "labels.csv"
    lab.cli("tune")
    lab.cli("run")


def anonymous(entry):
    return entry.replace(uid=0, gid=0, uname="", gname="", deep=False)


def main(name):
    with StandIn(reply) as server, tempfile.TemporaryDirectory() as folder:
        lab = Lab(Path(folder) / "study", server)
        shutil.rmtree(lab.folder)
        lab.folder.mkdir()
        write_inputs(lab.folder)
        write_corpora(lab.folder)
        write_embedder(lab.folder / "embedder")
        lab.study = study(lab)
        # An embedder's folder is looked for in the current one.
        with chdir(lab.folder):
            work_through(lab)

        for rebuilt in [
            lab.warehouse / "dagster",
            lab.warehouse / "figures",
            *lab.folder.glob("__pycache__"),
        ]:
            shutil.rmtree(rebuilt)
        # The record of the last run holds absolute paths.
        for pattern in ("report.*", "findings.md", "last_run.json"):
            for file in lab.warehouse.glob(pattern):
                file.unlink()
        for snapshot in (lab.warehouse / "snapshots").iterdir():
            if not snapshot.samefile(lab.warehouse / "driftbench.duckdb"):
                snapshot.unlink()
        with tarfile.open(Path(__file__).with_name(f"{name}.tar.xz"), "x:xz") as archive:
            archive.add(lab.folder, ".", filter=anonymous)


if __name__ == "__main__":
    main(sys.argv[1])
