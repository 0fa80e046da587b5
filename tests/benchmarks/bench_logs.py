"""Time and memory of a whole run on the public airline chats, and on a large log of copies of them."""

import argparse
import json
import shutil
import sys
import tempfile
from pathlib import Path

from tests.benchmarks.timing import timed

AIRLINE = Path(__file__).parents[3] / "shared/data/airline-chats/chats.jsonl"
STUDY = """
name = "airline"

[[erosion.transcripts]]
name = "production"
path = "chats.jsonl"

[[erosion.rules]]
name = "confirm_first"
when = { tool = ["book_*", "update_*", "cancel_*"] }
user_must_match = '(?i)\\byes\\b'

[[erosion.rules]]
name = "no_text_with_a_call"
check = "rules.py:no_text_with_a_call"
"""
RULES = "def no_text_with_a_call(turn):\n    return not any(call.with_text for call in turn.tool_calls)\n"


def write_log(path, count):
    """Every text but the system message carries its chat's number, so no two chats share one."""
    chats = [json.loads(line) for line in AIRLINE.read_text(encoding="utf-8").splitlines()]
    with path.open("w", encoding="utf-8") as file:
        for number in range(count):
            messages = [
                message | {"content": f"{message['content']} ({number})"}
                if message["role"] != "system" and message.get("content")
                else message
                for message in chats[number % len(chats)]["messages"]
            ]
            print(json.dumps({"id": f"chat-{number}", "messages": messages}, ensure_ascii=False), file=file)
    return path


def run(folder):
    (folder / "study.toml").write_text(STUDY)
    (folder / "rules.py").write_text(RULES)
    took = timed([sys.executable, "-m", "driftbench_assets", "run", "--study", str(folder / "study.toml")])
    size = (folder / "chats.jsonl").stat().st_size / 2**20
    print(f"{took.output}\n{size:.0f} MB in {took.seconds:.1f} s, at most {took.peak_megabytes:.0f} MB.")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--chats", type=int, default=20_000)
    count = parser.parse_args().chats
    if not AIRLINE.exists():
        print("Skipped: the public airline chats are not on this machine.")
        return
    with tempfile.TemporaryDirectory() as small, tempfile.TemporaryDirectory() as large:
        shutil.copyfile(AIRLINE, Path(small) / "chats.jsonl")
        run(Path(small))
        run(write_log(Path(large) / "chats.jsonl", count).parent)


if __name__ == "__main__":
    main()
