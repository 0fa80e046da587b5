"""Whole runs on a growing log of daily files, made of the public airline chats, beside a bare Python loop."""

import argparse
import json
import shutil
import sys
import tempfile
from datetime import datetime, timedelta
from pathlib import Path

import duckdb

from tests.benchmarks.timing import timed

HERE = Path(__file__).parent
AIRLINE = HERE.parents[2] / "shared/data/airline-chats/chats.jsonl"
DAYS = 20
STUDY = """
name = "airline"

[[erosion.transcripts]]
name = "production"
path = "logs"

[[erosion.rules]]
name = "confirm_first"
when = { tool = ["book_*", "update_*", "cancel_*"] }
user_must_match = '(?i)\\byes\\b'

[[erosion.rules]]
name = "no_text_with_a_call"
check = "rules.py:no_text_with_a_call"
"""
RULES = "def no_text_with_a_call(turn):\n    return not any(call.with_text for call in turn.tool_calls)\n"
BARE_LOOP = r"""
import json, pathlib, re, sys
unconfirmed = with_text = 0
for path in pathlib.Path(sys.argv[1]).iterdir():
    for line in path.open(encoding="utf-8"):
        said = ""
        for message in json.loads(line)["messages"]:
            if message["role"] == "user":
                said = message["content"]
            calls = message.get("tool_calls") or ()
            with_text += bool(calls and message.get("content"))
            for call in calls:
                if call["function"]["name"].startswith(("book_", "update_", "cancel_")):
                    unconfirmed += not re.search(r"(?i)\byes\b", said)
print(unconfirmed, with_text)
"""
BREAKS = """SELECT sum(breaking_calls), count(*) FILTER (score != 'confirm_first' AND value = 0)
FROM erosion_scores"""


def write_day(folder, day, numbers):
    """Every text but the system message carries its chat's number, so no two chats share one."""
    chats = [json.loads(line) for line in AIRLINE.read_text(encoding="utf-8").splitlines()]
    start = datetime(2026, 11, 1) + timedelta(day)
    with (folder / f"{start:%Y-%m-%d}.jsonl").open("w", encoding="utf-8") as file:
        for number in numbers:
            messages = [
                message | {"content": f"{message['content']} ({number})"}
                if message["role"] != "system" and message.get("content")
                else message
                for message in chats[number % len(chats)]["messages"]
            ]
            record = {"id": f"c{number}", "created_at": start.isoformat(), "messages": messages}
            print(json.dumps(record, ensure_ascii=False), file=file)


def write_study(folder, count):
    (logs := folder / "logs").mkdir(parents=True)
    for day in range(DAYS):
        write_day(logs, day, range(day * count // DAYS, (day + 1) * count // DAYS))
    (folder / "study.toml").write_text(STUDY)
    (folder / "rules.py").write_text(RULES)
    return logs


def measure(folder, count):
    logs = write_study(folder, count)
    bare = min((timed([sys.executable, "-c", BARE_LOOP, logs]) for _ in range(2)), key=lambda t: t.seconds)
    size = sum(path.stat().st_size for path in logs.iterdir()) / 2**20
    print(f"{count:,} chats, {size:.0f} MB. The bare loop takes {bare.seconds:.1f} s.")

    def run(what):
        took = timed([sys.executable, "-m", "driftbench_assets", "run", "--study", folder / "study.toml"])
        times = took.seconds / bare.seconds
        print(
            f"  {what}: {took.seconds:.1f} s, {times:.1f} times that, {took.peak_megabytes:.0f} MB",
            flush=True,
        )

    run("From nothing")
    with duckdb.connect((folder / "warehouse/airline/driftbench.duckdb").resolve(), read_only=True) as found:
        assert found.execute(BREAKS).fetchone() == tuple(map(int, bare.output.split()))
    write_day(logs, DAYS, range(count, count + count // 100))
    run("With 1% more")
    run("With nothing to do")
    shutil.rmtree(folder)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--chats", type=int, nargs="+", default=[20_000, 200_000])
    parser.add_argument(
        "--scout", metavar="PYTHON", help="A Python that has inspect-scout, to time beside it"
    )
    arguments = parser.parse_args()
    if not AIRLINE.exists():
        print("Skipped: the public airline chats are not on this machine.")
        return
    with tempfile.TemporaryDirectory() as scratch:
        for count in arguments.chats:
            measure(Path(scratch) / "study", count)
        if arguments.scout:
            measure(Path(scratch) / "study", 2000)
            logs = write_study(Path(scratch) / "scout", 2000)
            took = timed([arguments.scout, HERE / "scout_scan.py", logs], cwd=logs.parent)
            print(f"  Inspect Scout: {took.seconds:.1f} s. {took.output.splitlines()[-1]}")


if __name__ == "__main__":
    main()
