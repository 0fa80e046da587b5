"""The providers that a study may name. Each has a module of the same name in `llm/providers`."""

from typing import NamedTuple


class Service(NamedTuple):
    """The defaults of a provider that is reached over HTTP."""

    url: str
    url_variable: str
    key_variable: str
    concurrency: int
    domain: str
    """The provider's own servers, which alone get the key in `key_variable`."""
    key_header: tuple[str, str] = ("authorization", "Bearer ")
    """The header that carries a key, and what stands before the key."""


SERVICES = {
    "anthropic": Service(
        "https://api.anthropic.com",
        "ANTHROPIC_BASE_URL",
        "ANTHROPIC_API_KEY",
        32,
        "api.anthropic.com",
        ("x-api-key", ""),
    ),
    "openai": Service("https://api.openai.com/v1", "OPENAI_BASE_URL", "OPENAI_API_KEY", 32, "api.openai.com"),
    # Ollama queues what it cannot run at once.
    "ollama": Service("http://127.0.0.1:11434", "OLLAMA_HOST", "OLLAMA_API_KEY", 4, "ollama.com"),
}
PROVIDERS = (*SERVICES, "local", "python")
