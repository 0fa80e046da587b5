"""The calling layer against its latency floor, from the server's first request to its last reply."""

import argparse
import asyncio
import math
import multiprocessing
import tempfile
import time
from dataclasses import replace

from driftbench_assets.llm.caller import Caller
from driftbench_assets.llm.ledger import Ledger
from driftbench_assets.llm.types import Message
from tests.llm.calling import IDS, SCHEMA, call, study_at
from tests.support.stand_in import StandIn


def serve(pipe, latency):
    with StandIn(latency=latency) as server:
        pipe.send(server.url)
        pipe.recv()
        pipe.send(max(seen.answered_at for seen in server.requests) - server.requests[0].received_at)


def measure(label, provider, latency, count, floor, work):
    ours, theirs = multiprocessing.Pipe()
    server = multiprocessing.get_context("spawn").Process(target=serve, args=(theirs, latency), daemon=True)
    server.start()
    study = study_at(ours.recv(), provider, concurrency=64)
    cpu_at_first_reply = []

    async def main(ledger):
        def note(*_):
            if not cpu_at_first_reply:
                cpu_at_first_reply.append(time.process_time())

        async with Caller(study, ledger, on_reply=note) as caller:
            await work(caller)

    with tempfile.TemporaryDirectory() as folder, Ledger(f"{folder}/ledger.sqlite") as ledger:
        asyncio.run(main(ledger))
    cpu = 1000 * (time.process_time() - cpu_at_first_reply[0]) / count
    ours.send("done")
    seconds = ours.recv()
    server.join()
    print(f"{provider:9} {label}: {seconds:.2f} s, {seconds / floor:.2f}x the floor, {cpu:.1f} ms CPU a call")


async def chat(caller, session, turns):
    messages = ()
    for turn in range(turns):
        messages += (Message("user", f"Question {turn}. " * 20),)
        reply = await caller.ask(call(session, messages=messages))
        messages += (Message("assistant", reply.text),)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--calls", type=int, default=4000)
    parser.add_argument("--turns", type=int, default=20)
    parser.add_argument("--providers", nargs="+", default=list(IDS))
    options = parser.parse_args()
    sample = call(text="A customer's profile. " * 30, schema=SCHEMA)

    def samples(caller):
        return caller.ask_many(replace(sample, replicate=str(number)) for number in range(options.calls))

    def chats(caller):
        return asyncio.gather(*(chat(caller, session, options.turns) for session in range(24)))

    for provider in options.providers:
        floor = math.ceil(options.calls / 64) * 0.25
        measure(f"{options.calls} structured calls", provider, 0.25, options.calls, floor, samples)
        measure(f"24 chats of {options.turns} turns", provider, 1.0, 24 * options.turns, options.turns, chats)


if __name__ == "__main__":
    main()
