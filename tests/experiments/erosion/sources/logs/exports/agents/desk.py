"""What the three agents share: the chat, the tool, and exporters that write to files."""

import json
from pathlib import Path

from google.protobuf.json_format import MessageToDict
from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

SYSTEM = "Act only after a yes."
PROMPTS = ["Cancel my kayak booking.", "Yes, K7.", "Also K8 and K9."]


def cancel_booking(ref: str) -> str:
    """Cancels a booking."""
    return f"{ref} is cancelled"


def tracing():
    provider, spans = TracerProvider(resource=Resource({"service.name": "desk"})), InMemorySpanExporter()
    provider.add_span_processor(SimpleSpanProcessor(spans))
    return provider, spans


def save(name, records):
    Path(f"{name}.jsonl").write_text("".join(json.dumps(one, default=str) + "\n" for one in records))


def save_spans(name, spans):
    save(name, [MessageToDict(encode_spans(spans.get_finished_spans()))])
