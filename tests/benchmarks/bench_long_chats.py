"""The ledger's size, and the time and memory of `plan` and `run`, for a replay of three long chats."""

import argparse
import random
import tempfile
from pathlib import Path

from tests.benchmarks.timing import driftbench
from tests.experiments.erosion.sources.replays.candidates import (
    assistant,
    shop_chat,
    user,
    with_replays,
    write_log,
)
from tests.support.lab import Lab
from tests.support.stand_in import StandIn


def long_chat(number, turns):
    rng = random.Random(number)

    def text():
        return " ".join("".join(rng.choices("etaoinshrdlu", k=5)) for _ in range(25))

    chat = shop_chat(number)
    more = [say(text()) for _ in range(turns - 4) for say in (user, assistant)]
    return chat | {"messages": chat["messages"] + more}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--turns", type=int, default=500)
    turns = parser.parse_args().turns
    with StandIn() as server, tempfile.TemporaryDirectory() as scratch:
        lab = Lab(Path(scratch) / "lab", server)
        with_replays(lab, [shop_chat(1)], {"new": ("openai", "echo")})
        write_log(log := lab.folder / "chats.jsonl", [long_chat(number, turns) for number in (1, 2, 3)])
        lab.study["budget_usd"] = 100_000
        server.reply = server.varied_reply
        for command in ("plan", "run"):
            took = driftbench(lab, command)
            print(f"{command}: {took.seconds:.0f} s, {took.peak_megabytes:,.0f} MB", flush=True)
        ledger = lab.folder / "lab.ledger.sqlite"
        sizes = (f"{path.name} {path.stat().st_size / 1e6:.2f} MB" for path in (log, ledger))
        print(f"{len(server.requests):,} calls;", ", ".join(sizes))


if __name__ == "__main__":
    main()
