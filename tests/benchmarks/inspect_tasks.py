"""The loads of bench_calls as Inspect AI tasks. Inspect runs this file, in an environment of its own."""

import json
from pathlib import Path

from inspect_ai import Task, task
from inspect_ai.dataset import Sample
from inspect_ai.model import ChatMessageUser, GenerateConfig, ResponseSchema
from inspect_ai.solver import solver
from inspect_ai.util import JSONSchema


@solver
def follow(questions):
    async def solve(state, generate):
        state = await generate(state)
        for question in questions:
            state.messages.append(ChatMessageUser(content=question))
            state = await generate(state)
        return state

    return solve


@task
def chats(folder):
    first, *later = (Path(folder) / "script.txt").read_text().splitlines()
    opening = f"{(Path(folder) / 'context.txt').read_text()}\n\n{first}"
    return Task([Sample(opening, id=number) for number in range(1, 25)], solver=follow(later))


@task
def samples(folder):
    schema = JSONSchema.model_validate(json.loads((Path(folder) / "schema.json").read_text()))
    prompts = [line.partition(",")[2] for line in (Path(folder) / "prompts.csv").read_text().splitlines()[1:]]
    config = GenerateConfig(response_schema=ResponseSchema(name="answer", json_schema=schema, strict=True))
    return Task([Sample(prompt) for prompt in prompts * 80], config=config)
