"""Small studies and calls for the calling layer's tests."""

import asyncio

from driftbench_assets.llm.caller import Caller
from driftbench_assets.llm.ledger.database import Ledger
from driftbench_assets.llm.types import Call, Message, Request
from driftbench_assets.study.settings import Model, StudySettings

IDS = {"anthropic": "claude-haiku-4-5-20251001", "openai": "gpt-4o-mini", "ollama": "smol"}
PRICE = {"input": 1.0, "output": 5.0}
SCHEMA = {
    "type": "object",
    "properties": {"zone": {"type": "string", "enum": ["low", "high"]}, "alarm": {"type": "boolean"}},
    "required": ["zone", "alarm"],
    "additionalProperties": False,
}


def model_at(url, provider="openai", **settings):
    base_url = f"{url}/v1" if provider == "openai" else url
    return Model(**{"provider": provider, "id": IDS[provider], "base_url": base_url} | settings)


def study_at(url, provider="openai", budget_usd=100.0, **settings):
    return StudySettings(name="s", budget_usd=budget_usd, models={"m": model_at(url, provider, **settings)})


def call(number=0, text=None, cell="cell", model="m", **settings):
    messages = (Message("user", text or f"Question {number}"),)
    request = Request(**{"messages": messages, "temperature": 0.3, "max_tokens": 32} | settings)
    return Call(model, cell, cell, str(number), request)


def calls(count, **settings):
    return [call(number, **settings) for number in range(count)]


def ask(study, location, wanted, batch=False, **options):
    async def main():
        with Ledger(str(location)) as ledger:
            async with Caller(study, ledger, **options) as caller:
                return await caller.ask_many(wanted, batch=batch)

    return asyncio.run(main())
