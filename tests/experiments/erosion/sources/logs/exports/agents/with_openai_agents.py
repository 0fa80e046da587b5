from agents import Agent, OpenAIChatCompletionsModel, RunConfig, Runner, function_tool, set_trace_processors
from agents.tracing.processors import BatchTraceProcessor, TracingExporter
from desk import PROMPTS, SYSTEM, cancel_booking, save, save_spans, tracing
from openai import AsyncOpenAI
from openinference.instrumentation.openai_agents import OpenAIAgentsInstrumentor

exported = []


class ToList(TracingExporter):
    def export(self, items):
        exported.extend(item.export() for item in items)


set_trace_processors(
    [processor := BatchTraceProcessor(ToList())]
)  # In place of the one that posts to OpenAI.
provider, spans = tracing()
OpenAIAgentsInstrumentor().instrument(tracer_provider=provider, exclusive_processor=False)
model = OpenAIChatCompletionsModel("m", AsyncOpenAI())
agent = Agent("desk", instructions=SYSTEM, model=model, tools=[function_tool(cancel_booking)])
history = []
for prompt in PROMPTS:
    asked = [*history, {"role": "user", "content": prompt}]
    history = Runner.run_sync(agent, asked, run_config=RunConfig(group_id="kayak")).to_input_list()
processor.shutdown()
save("openai_agents.traces", exported)
save_spans("openai_agents.openinference", spans)
save("openai_agents.messages", [history])
