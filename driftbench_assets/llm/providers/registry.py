"""Builds the provider that a model names."""

from collections.abc import Callable

from driftbench_assets.llm.providers.anthropic import AnthropicProvider
from driftbench_assets.llm.providers.ollama import OllamaProvider
from driftbench_assets.llm.providers.openai import OpenAIProvider
from driftbench_assets.llm.types import Provider
from driftbench_assets.study.spec import Model

_SERVED: dict[str, Callable[[Model], Provider]] = {
    "anthropic": AnthropicProvider,
    "openai": OpenAIProvider,
    "ollama": OllamaProvider,
}
# A local model batches whatever waits for it; Ollama queues what it cannot run at once.
_CONCURRENCY = {"anthropic": 32, "openai": 32, "ollama": 4, "local": 256}


def make_provider(model: Model) -> Provider:
    """Loads no SDK and needs no key."""
    if model.provider == "local":
        from driftbench_assets.llm.providers.local.provider import LocalProvider

        return LocalProvider(model)
    return _SERVED[model.provider](model)


def concurrency(model: Model) -> int:
    return model.concurrency or _CONCURRENCY[model.provider]
