"""The providers that a study may name. Each has a module of the same name in `llm/providers`."""

from typing import NamedTuple


class Service(NamedTuple):
    """The defaults of a provider that is reached over HTTP."""

    url: str
    url_variable: str
    key_variable: str
    concurrency: int


SERVICES = {
    "anthropic": Service("https://api.anthropic.com", "ANTHROPIC_BASE_URL", "ANTHROPIC_API_KEY", 32),
    "openai": Service("https://api.openai.com/v1", "OPENAI_BASE_URL", "OPENAI_API_KEY", 32),
    # Ollama queues what it cannot run at once.
    "ollama": Service("http://127.0.0.1:11434", "OLLAMA_HOST", "OLLAMA_API_KEY", 4),
}
PROVIDERS = (*SERVICES, "local", "python")
