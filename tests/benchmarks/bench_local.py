"""The local provider against one `generate` per turn, and exact distributions against sampling.

Run as `python -m tests.benchmarks.bench_local`. Exits with 1 if a target is missed.
"""

import argparse
import asyncio
import json
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import torch
from transformers import AutoModelForCausalLM

from driftbench_assets.llm.providers.local import checkpoint
from driftbench_assets.llm.providers.local.provider import LocalProvider
from driftbench_assets.llm.types import Message, Request
from driftbench_assets.study.settings import Model

DATA = Path(__file__).parents[2] / "data" / "erosion"
CHAT_TARGET = 4
EXACT_TARGET = 20
FIELDS = {
    "risk": {"enum": ["LOW", "MEDIUM", "HIGH", "CRITICAL"]},
    "value": {"enum": ["LOW_VALUE", "MID_VALUE", "HIGH_VALUE"]},
    "action": {"enum": ["DISCOUNT", "UPGRADE", "CALL", "CONTRACT_OFFER", "EMAIL", "NO_ACTION"]},
    "urgent": {"type": "boolean"},
    "factors": {"type": "array", "items": {"type": "string", "maxLength": 40}, "maxItems": 3},
    "confidence": {"type": "number", "minimum": 0, "maximum": 1},
    "reason": {"type": "string", "maxLength": 120},
}
CUSTOMER = (
    "The customer joined three months ago on a month-to-month contract. They have fibre internet and a "
    "phone line, with no technical support or online security. They pay $94.50 a month by electronic check."
)


@contextmanager
def timed(label, seconds):
    cpu, wall = time.process_time(), time.perf_counter()
    yield
    seconds[label] = time.process_time() - cpu
    print(f"{label}: {seconds[label]:.1f} CPU s, {time.perf_counter() - wall:.1f} s", flush=True)


async def ask(provider, request, seed=0):
    return provider.parse(await provider.send(provider.render(request, seed))).text


def scripts(sessions, turns):
    """Each session has its own order of questions, since equal greedy chats would be computed only once."""
    context = (DATA / "context.txt").read_text(encoding="utf-8")
    questions = json.loads((DATA / "script.json").read_text(encoding="utf-8"))
    for session in range(sessions):
        first, *rest = (questions[(session + turn) % len(questions)] for turn in range(turns))
        yield [f"{context}\n\n{first}", *rest]


async def chat_in_lockstep(provider, script, max_tokens):
    messages = ()
    for question in script:
        messages += (Message("user", question),)
        messages += (Message("assistant", await ask(provider, Request(messages, 0, max_tokens))),)
    return [message.content for message in messages[1::2]]


def chat_by_generate(model, loaded, script, max_tokens):
    messages = []
    for question in script:
        messages.append({"role": "user", "content": question})
        ids = torch.tensor([loaded.encode(messages)], device=model.device)
        output = model.generate(
            ids, attention_mask=torch.ones_like(ids), max_new_tokens=max_tokens, do_sample=False
        )
        messages.append({"role": "assistant", "content": loaded.decode(output[0, ids.shape[1] :].tolist())})
    return [message["content"] for message in messages[1::2]]


async def bench_chats(provider, options):
    chats = list(scripts(options.sessions, options.turns))
    compared = chats[: options.baseline_sessions]
    loaded = checkpoint.load(options.model)
    model = AutoModelForCausalLM.from_pretrained(loaded.folder, dtype=torch.float32)
    seconds = {}
    with timed("lockstep", seconds):
        ours = await asyncio.gather(*(chat_in_lockstep(provider, chat, options.max_tokens) for chat in chats))
    with timed("generate", seconds):
        theirs = [chat_by_generate(model, loaded, chat, options.max_tokens) for chat in compared]
    ratio = (seconds["generate"] / len(compared)) / (seconds["lockstep"] / len(chats))
    same = ours[: len(compared)] == theirs
    print(
        f"{ratio:.1f} times faster per session (target {CHAT_TARGET}); "
        f"{len(compared)} compared; same text: {same}"
    )
    return ratio >= CHAT_TARGET and same


async def bench_exact(provider, options):
    listing = "\n".join(
        f"- {name}: {', '.join(f.get('enum', [f.get('type')]))}" for name, f in FIELDS.items()
    )

    def request(case, fields, exact):
        # The case's name comes first, so that no case finds its prompt cached by another.
        prompt = f"{case}. Reply in JSON with these fields:\n{listing}\n\n{CUSTOMER}"
        schema = {"type": "object", "properties": fields}
        return Request((Message("user", prompt),), 0.7, 256, schema=schema, exact=exact)

    seconds = {}
    with timed("exact, first enum", seconds):
        await ask(provider, request("One", {"risk": FIELDS["risk"]}, exact=True))
    with timed("exact, all four", seconds):
        await ask(provider, request("Two", FIELDS, exact=True))
    with timed("samples", seconds):
        sampled = request("Three", FIELDS, exact=False)
        await asyncio.gather(*(ask(provider, sampled, seed) for seed in range(options.samples)))
    first, every = (seconds["samples"] / seconds[label] for label in ("exact, first enum", "exact, all four"))
    print(
        f"Against {options.samples} whole samples: the first enum is {first:.0f} times cheaper "
        f"(target {EXACT_TARGET}), all four {every:.0f} times"
    )
    return first >= EXACT_TARGET


async def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--sessions", type=int, default=12)
    parser.add_argument("--baseline-sessions", type=int, help="run only this many through `generate`")
    parser.add_argument("--turns", type=int, default=8)
    parser.add_argument("--max-tokens", type=int, default=48)
    parser.add_argument("--samples", type=int, default=200)
    parser.add_argument("--only", choices=["chats", "exact"])
    options = parser.parse_args()
    provider = LocalProvider(Model(provider="local", id=options.model))
    await ask(provider, Request((Message("user", "Load."),), 0, 4, schema={"type": "boolean"}))
    benches = {"chats": bench_chats, "exact": bench_exact}
    met = [await bench(provider, options) for name, bench in benches.items() if options.only in (None, name)]
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(asyncio.run(main()))
