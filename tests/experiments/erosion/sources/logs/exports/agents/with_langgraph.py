import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

from desk import PROMPTS, SYSTEM, cancel_booking, save, save_spans, tracing
from langchain.agents import create_agent
from langchain_core.messages import messages_to_dict
from langchain_core.tracers.langchain import LangChainTracer, wait_for_all_tracers
from langchain_openai import ChatOpenAI
from langfuse import Langfuse
from langfuse.langchain import CallbackHandler
from langgraph.checkpoint.memory import InMemorySaver
from langsmith import Client
from openinference.instrumentation.langchain import LangChainInstrumentor
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

runs = {}


class Collector(BaseHTTPRequestHandler):
    """Keeps each run as LangSmith's client posts and then patches it, less what describes the machine."""

    def do_POST(self):
        run = json.loads(self.rfile.read(int(self.headers["content-length"])))
        (run.get("extra") or {}).pop("runtime", None)
        runs.setdefault(run["id"], {}).update({key: value for key, value in run.items() if value is not None})
        self.send_response(200)
        self.end_headers()

    do_PATCH = do_POST

    def log_message(self, *_):
        pass


server = HTTPServer(("127.0.0.1", 0), Collector)
threading.Thread(target=server.serve_forever, daemon=True).start()
url = f"http://127.0.0.1:{server.server_port}"
client = Client(url, api_key="dummy", auto_batch_tracing=False, info={}, omit_traced_runtime_info=True)
provider, spans = tracing()
LangChainInstrumentor().instrument(tracer_provider=provider)
observations = InMemorySpanExporter()
langfuse = Langfuse(
    public_key="dummy",
    secret_key="dummy",
    base_url=url,
    span_exporter=observations,
    tracer_provider=TracerProvider(resource=Resource({"service.name": "desk"})),
)

agent = create_agent(
    ChatOpenAI(model="m"), [cancel_booking], system_prompt=SYSTEM, checkpointer=InMemorySaver()
)
config = {"configurable": {"thread_id": "kayak"}, "metadata": {"thread_id": "kayak"}}
for prompt in PROMPTS:
    callbacks = [LangChainTracer(client=client, project_name="desk"), CallbackHandler()]
    state = agent.invoke(
        {"messages": [{"role": "user", "content": prompt}]}, config | {"callbacks": callbacks}
    )
wait_for_all_tracers()
langfuse.flush()
save("langgraph.langsmith", runs.values())
save_spans("langgraph.openinference", spans)
save_spans("langgraph.langfuse", observations)
save("langgraph.messages", [messages_to_dict(state["messages"])])
