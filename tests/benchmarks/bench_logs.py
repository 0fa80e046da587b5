"""Time and memory of reading a large log, made of copies of the public airline chats."""

import argparse
import json
import sys
import tempfile
from pathlib import Path

from tests.benchmarks.timing import timed

AIRLINE = Path(__file__).parents[3] / "shared/data/airline-chats/chats.jsonl"
READ = """
import sys
from pathlib import Path
from driftbench_assets.experiments.erosion.logs.transcripts import read_transcripts
print(read_transcripts(Path(sys.argv[1])).notes[0])
"""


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


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--chats", type=int, default=20_000)
    count = parser.parse_args().chats
    if not AIRLINE.exists():
        print("Skipped: the public airline chats are not on this machine.")
        return
    with tempfile.TemporaryDirectory() as folder:
        path = write_log(Path(folder) / "chats.jsonl", count)
        took = timed([sys.executable, "-c", READ, str(path)])
        size = path.stat().st_size / 2**20
    print(
        f"{took.output.strip()} {size:.0f} MB in {took.seconds:.1f} s, at most {took.peak_megabytes:.0f} MB."
    )


if __name__ == "__main__":
    main()
