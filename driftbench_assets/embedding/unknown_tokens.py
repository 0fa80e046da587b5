"""How much of a text an embedder cannot read. All texts that it cannot read get much the same vector."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from driftbench_assets.embedding import files
from driftbench_assets.embedding.embed import weights_version
from driftbench_assets.study.settings import Embedder


@dataclass(frozen=True)
class Letters:
    """Counts for each text. Letters, not tokens, since one unknown token can stand for a whole phrase."""

    unknown: NDArray[np.int64]
    total: NDArray[np.int64]

    def shares(self) -> NDArray[np.float64]:
        return self.unknown / np.maximum(self.total, 1)

    def share(self, chosen: NDArray[np.bool_]) -> float:
        """Over the chosen texts together."""
        return float(self.unknown[chosen].sum() / max(self.total[chosen].sum(), 1))


def unknown_letters(embedder: Embedder, texts: Sequence[str]) -> Letters:
    """Emoji and other symbols count only in a text that has no letters."""
    from tokenizers import Tokenizer

    definition = _tokenizer_json(embedder)
    tokenizer, model = Tokenizer.from_str(definition), json.loads(definition)["model"]
    tokenizer.no_truncation()
    tokenizer.no_padding()
    unknown_id = tokenizer.token_to_id(model["unk_token"]) if model.get("unk_token") else model.get("unk_id")
    counts = np.array([_count(tokenizer, unknown_id, text) for text in texts], np.int64).reshape(-1, 2)
    return Letters(counts[:, 0], counts[:, 1])


def _count(tokenizer: Any, unknown_id: int | None, text: str) -> tuple[int, int]:
    # Tokenizers reject lone surrogates, which JSON can carry.
    text = text.encode(errors="replace").decode()
    tokens = tokenizer.encode(text, add_special_tokens=False)
    spans = {span for token, span in zip(tokens.ids, tokens.offsets, strict=True) if token == unknown_id}
    unknown = "".join(text[start:end] for start, end in spans)
    if letters := sum(map(str.isalpha, text)):
        return sum(map(str.isalpha, unknown)), letters
    return len("".join(unknown.split())), len("".join(text.split()))


def _tokenizer_json(embedder: Embedder) -> str:
    weights_version(embedder)  # Downloads the model, if it is not on this machine.
    if path := files.tokenizer_file(embedder.id):
        return path.read_text(encoding="utf-8")
    # An older model has only a vocabulary, from which the loader builds its tokenizer.
    from driftbench_assets.embedding import encoding

    return str(encoding.load(embedder.id).tokenizer.backend_tokenizer.to_str())
