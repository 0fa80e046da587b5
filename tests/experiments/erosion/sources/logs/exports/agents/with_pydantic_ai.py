import json

from desk import PROMPTS, SYSTEM, cancel_booking, save, save_spans, tracing
from pydantic_ai import Agent
from pydantic_ai.models.instrumented import InstrumentationSettings
from pydantic_ai.models.openai import OpenAIChatModel

provider, spans = tracing()
Agent.instrument_all(InstrumentationSettings(tracer_provider=provider))
agent = Agent(OpenAIChatModel("m"), instructions=SYSTEM, tools=[cancel_booking])
history = []
for prompt in PROMPTS:
    result = agent.run_sync(prompt, message_history=history)
    history = result.all_messages()
save_spans("pydantic_ai.otel", spans)
save("pydantic_ai.messages", [json.loads(result.all_messages_json())])
